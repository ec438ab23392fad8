// Package demo runs the real controller in a small simulated cluster, and prints or serves what
// happens. It must not import a cloud's SDK or client-go, which take minutes to compile.
package demo

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"

	"node-recycler/internal/config"
	"node-recycler/internal/display"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/sim"
)

const (
	hours    = "09:00 - 12:00, 20:00 - 24:00"
	timeZone = "Europe/Amsterdam"
	length   = 3 * input.Day
	// alertmanager only turns the hold on. The simulator answers in its place.
	alertmanager = "http://alertmanager.monitoring:9093"
	searchHours  = "09:00-18:00"
)

// Options hold the demo's flags, and what it needs from the program that runs it.
type Options struct {
	Out     io.Writer
	Getenv  func(string) string
	Now     func() time.Time
	Version string
	// Next is printed at the end, and holds the commands to try next.
	Next string

	serve  bool
	listen string
}

// AddFlags adds --serve and --listen.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.serve, "serve", false, "show it live on the status page")
	flags.StringVar(&o.listen, "listen", "", "loopback `address` to serve on (default METRICS_LISTEN_ADDRESS's port, or 127.0.0.1:9001)")
}

// Run prints three simulated days. With --serve, it serves the status page until ctx ends.
func (o *Options) Run(ctx context.Context) error {
	if o.serve {
		return o.servePage(ctx)
	}
	if o.listen != "" {
		_, _ = fmt.Fprint(o.Out, "--listen has no effect without --serve.\n\n")
	}
	return o.play(ctx)
}

// demo is a simulated cluster that prints its events as they happen.
type demo struct {
	*sim.World
	out io.Writer
	cfg *config.Config
	day string
	// history is encoded as a controller stores it. The ledger alone does not keep the pods of past retirements.
	history atomic.Pointer[[]byte]
}

// newDemo ignores the user's settings, so that the demo is always the same.
func (o *Options) newDemo() (*demo, error) {
	variables := map[string]string{"WHITELIST_HOURS": hours, "TIMEZONE": timeZone, "ALERTMANAGER_URL": alertmanager}
	cfg, err := config.Load(new(pflag.FlagSet), func(name string) string { return variables[name] })
	if err != nil {
		return nil, err
	}
	year, month, day := o.Now().In(cfg.Location()).Date()
	on := func(days, hour, minute int) time.Time {
		return time.Date(year, month, day+days, hour, minute, 0, 0, cfg.Location()).UTC()
	}

	d := &demo{out: o.Out, cfg: cfg}
	d.World = sim.New(sim.Options{Settings: &cfg.Plan, Interval: cfg.Interval, Start: on(0, 8, 30), Seed: 1, Drain: 10 * time.Second, Record: d.record})
	zones, managed := []string{"zone-a", "zone-b"}, fleet.Scope{Filtered: true, Managed: true}
	web := d.AddPool(sim.Pool{Name: "web", Size: 4, Zones: zones, Class: fleet.Preemptible, Scope: managed, Age: 20 * time.Hour, Capacity: 1, MaxSize: 5})
	batch := d.AddPool(sim.Pool{Name: "batch", Size: 3, Zones: zones, Class: fleet.Preemptible, Scope: managed, Age: 9 * time.Hour})
	gpu := d.AddPool(sim.Pool{Name: "gpu", Size: 1, Zones: zones, Scope: fleet.Scope{Filtered: true}, Age: 12 * input.Day})

	pod := fleet.Pod{Grace: 30 * time.Second}
	d.AddApp(sim.App{Name: "shop", Pod: pod, Startup: 20 * time.Second, Exit: 10 * time.Second, MinAvailable: 2}, web[0], web[2], web[3])
	pod.Namespace = "search"
	d.AddApp(sim.App{Name: "search", Pod: pod, Startup: time.Minute, Exit: 10 * time.Second}, web[1])
	d.ScheduleMaintenance(gpu[0], on(1, 13, 0))
	d.At(on(0, 8, 31), func() {
		for _, e := range d.Plan().Entries {
			if e.Node.Name == web[0] {
				d.AddBlockedPod(web[0], "checkout-0", "checkout", e.Start.Add(3*time.Minute))
			}
		}
	})
	d.At(on(0, 10, 40), func() { d.SetAlerts("CheckoutErrors") })
	d.At(on(0, 11, 2), func() {
		d.SetAlerts()
		d.printLine(d.Now(), "", "The alert CheckoutErrors is resolved")
	})
	d.At(on(0, 15, 40), func() { d.Preempt(batch[1]) })
	d.At(on(1, 15, 0), func() {
		d.SetAvoidHours("search", searchHours)
		d.printLine(d.Now(), "", fmt.Sprintf("A team annotates its namespace search with %s=%q", fleet.AvoidHoursAnnotation, searchHours))
	})
	d.At(on(1, 15, 1), d.printMovedStarts)

	d.printf(`Google stops a preemptible VM after 24 hours, so nodes created together stop together.
This is the real controller retiring them before that, in a simulated cluster:

  web     4 preemptible nodes, created together 20 hours ago; full, with an autoscaler
  batch   3 preemptible nodes, created together 9 hours ago
  gpu     1 ordinary node, with host maintenance tomorrow at 13:00
  WHITELIST_HOURS=%q  TIMEZONE=%s  ALERTMANAGER_URL=%s
`, hours, timeZone, alertmanager)
	return d, nil
}

// printf ignores a failed write, because there is nowhere to report it.
func (d *demo) printf(format string, args ...any) { _, _ = fmt.Fprintf(d.out, format, args...) }

// describe returns the text of an event, or "" if it is not shown. It shows every step at first, and later only the ends of expiries.
func (d *demo) describe(e fleet.Event) string {
	detailed := e.Time.Sub(d.Start) < 4*time.Hour || e.Kind != fleet.Expiry
	switch {
	case e.Reason == fleet.ReasonEnded && e.Warning, e.Reason == fleet.ReasonStartedFirst && detailed,
		e.Reason == fleet.ReasonUncordoned, e.Reason == fleet.ReasonDrainBlocked && e.Transient,
		e.Reason == fleet.ReasonMissedWindow, e.Reason == fleet.ReasonNodeAtRisk && !e.Transient, e.Reason == fleet.ReasonNodeLost, e.Reason == fleet.ReasonHeldByAlert:
		return e.Message
	case e.Reason == fleet.ReasonRoomFound && detailed:
		return "room for its pods is ready on another node, after " + input.ShortDuration(e.Took)
	case e.Reason == fleet.ReasonStarted && detailed:
		return "cordoned for " + string(e.Kind) + ", and draining"
	case e.Reason == fleet.ReasonEnded && e.Result == fleet.Recycled:
		return "recycled at " + input.ShortDuration(e.Start.Sub(e.Node.State.VM.Started)) + " old: drained, VM deleted, Node deleted"
	case e.Reason == fleet.ReasonEnded && e.Result == fleet.Drained:
		return "drained in " + input.ShortDuration(e.Took) + ", ahead of the cloud"
	}
	return ""
}

func (d *demo) record(e fleet.Event) {
	d.printEvent(e)
	if outcome, ended := e.Outcome(); ended {
		d.remember(outcome)
	}
}

func (d *demo) printEvent(e fleet.Event) {
	switch text := d.describe(e); {
	case text != "" && e.Node != nil:
		d.printLine(e.Time, e.Node.Name, text)
	case text != "":
		d.printLine(e.Time, "", text)
	}
}

// printMovedStarts prints the starts that the hours of a namespace have moved.
func (d *demo) printMovedStarts() {
	for _, e := range d.Plan().Entries {
		if e.Plan.Namespaces != 0 {
			d.printLine(d.Now(), e.Node.Name, "planned for "+e.Start.In(d.cfg.Location()).Format("Monday 15:04")+": "+e.Note)
		}
	}
}

func (d *demo) printLine(at time.Time, node, text string) {
	local := at.In(d.cfg.Location())
	if day := local.Format("Monday 2 January"); day != d.day {
		d.day = day
		d.printf("\n%s\n", day)
	}
	d.printf("  %s  %-8s %s\n", local.Format("15:04"), node, text)
}

func (o *Options) play(ctx context.Context) error {
	d, err := o.newDemo()
	if err != nil {
		return err
	}
	if err := d.RunUntil(ctx, d.Start.Add(length)); err != nil {
		return err
	}
	d.printf("\n%s", display.Simulation(d.Report(), &d.cfg.Plan.Default))
	d.printf("\nNext:%s", o.Next)
	return nil
}
