package cli

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"node-recycler/internal/backoff"
	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
	"node-recycler/internal/report"
	"node-recycler/internal/sim"
)

const (
	demoHours = "09:00 - 12:00, 20:00 - 24:00"
	demoZone  = "Europe/Amsterdam"
	demoDays  = 3

	// With --serve, the simulated clock advances at each frame, by less while a node is retiring.
	demoFrame       = 250 * time.Millisecond
	demoStep        = 4 * time.Second
	demoMaxPerFrame = 5 * time.Minute
)

func (a *app) demoCommand() *cobra.Command {
	var serve bool
	var address string
	cmd := &cobra.Command{
		Use: "demo", GroupID: inspectCommands, Args: noArgs, ValidArgsFunction: cobra.NoFileCompletions,
		Short: "Simulate a few days of a small cluster; needs no cluster, credentials or network",
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.started = true
			if serve {
				return a.serveDemo(cmd.Context(), address)
			}
			return a.playDemo(cmd.Context())
		},
	}
	cmd.Flags().BoolVar(&serve, "serve", false, "show it live on the status page")
	cmd.Flags().StringVar(&address, "listen", "", "loopback `address` to serve on (default METRICS_LISTEN_ADDRESS's port, or 127.0.0.1:9001)")
	return cmd
}

// demo is a simulated cluster that prints its events as they happen.
type demo struct {
	*sim.World
	app *app
	cfg *config.Config
	day string
}

// newDemo ignores the user's settings, so that the demo is always the same.
func (a *app) newDemo() (*demo, error) {
	variables := map[string]string{"WHITELIST_HOURS": demoHours, "TIMEZONE": demoZone, "START_FIRST": "true"}
	cfg, err := config.Load(new(pflag.FlagSet), func(name string) string { return variables[name] })
	if err != nil {
		return nil, err
	}
	year, month, day := a.now().In(cfg.Location()).Date()
	on := func(days, hour, minute int) time.Time {
		return time.Date(year, month, day+days, hour, minute, 0, 0, cfg.Location()).UTC()
	}

	d := &demo{app: a, cfg: cfg}
	d.World = sim.New(sim.Options{Settings: &cfg.Plan, Interval: cfg.Interval, Start: on(0, 8, 30), Seed: 1, Record: d.printEvent})
	zones, managed := []string{"zone-a", "zone-b"}, fleet.Scope{Filtered: true, Managed: true}
	web := d.AddPool(sim.Pool{Name: "web", Size: 4, Zones: zones, Class: fleet.Preemptible, Scope: managed, Age: 20 * time.Hour, Capacity: 1, MaxSize: 5})
	batch := d.AddPool(sim.Pool{Name: "batch", Size: 3, Zones: zones, Class: fleet.Preemptible, Scope: managed, Age: 9 * time.Hour})
	gpu := d.AddPool(sim.Pool{Name: "gpu", Size: 1, Zones: zones, Scope: fleet.Scope{Filtered: true}, Age: 12 * input.Day})

	pod := fleet.Pod{Grace: 30 * time.Second}
	d.AddApp(sim.App{Name: "shop", Pod: pod, Startup: 20 * time.Second, Exit: 10 * time.Second, MinAvailable: 2}, web[0], web[2], web[3])
	d.AddApp(sim.App{Name: "search", Pod: pod, Startup: time.Minute, Exit: 10 * time.Second}, web[1])
	d.ScheduleMaintenance(gpu[0], on(1, 13, 0))
	d.At(on(0, 8, 31), func() {
		for _, e := range d.Plan().Entries {
			if e.Node.Name == web[0] {
				d.AddBlockedPod(web[0], "checkout-0", "checkout", e.Start.Add(3*time.Minute))
			}
		}
	})
	d.At(on(0, 15, 40), func() { d.Preempt(batch[1]) })

	printf(a.stdout, `Google stops a preemptible VM after 24 hours, so nodes created together stop together.
This is the real controller retiring them before that, in a simulated cluster:

  web     4 preemptible nodes, created together 20 hours ago; full, with an autoscaler
  batch   3 preemptible nodes, created together 9 hours ago
  gpu     1 ordinary node, with host maintenance tomorrow at 13:00
  WHITELIST_HOURS=%q  TIMEZONE=%s  START_FIRST=true
`, demoHours, demoZone)
	return d, nil
}

// printEvent prints an event: every step at first, and later only the ends of expiries.
func (d *demo) printEvent(e fleet.Event) {
	if e.Node == nil {
		return
	}
	detailed := e.Time.Sub(d.Start) < 4*time.Hour || e.Kind != fleet.Expiry
	text := e.Message
	switch {
	case e.Reason == fleet.ReasonRoomFound && detailed:
		text = "room for its pods is ready on another node, after " + shortDuration(e.Took)
	case e.Reason == fleet.ReasonStartedFirst && detailed:
	case e.Reason == fleet.ReasonStarted && detailed:
		text = "cordoned for " + string(e.Kind) + ", and draining"
	case e.Reason == fleet.ReasonEnded && e.Result == fleet.Recycled:
		text = "recycled at " + shortDuration(e.Start.Sub(e.Node.State.VM.Started)) + " old: drained, VM deleted, Node deleted"
	case e.Reason == fleet.ReasonEnded && e.Result == fleet.Drained:
		text = "drained in " + shortDuration(e.Took) + ", ahead of the cloud"
	case e.Reason == fleet.ReasonUncordoned, e.Reason == fleet.ReasonDrainBlocked && e.Transient, e.Reason == fleet.ReasonMissedWindow:
	case e.Reason == fleet.ReasonNodeAtRisk && !e.Transient, e.Reason == fleet.ReasonNodeLost:
	default:
		return
	}
	local := e.Time.In(d.cfg.Location())
	if day := local.Format("Monday 2 January"); day != d.day {
		d.day = day
		printf(d.app.stdout, "\n%s\n", day)
	}
	printf(d.app.stdout, "  %s  %-8s %s\n", local.Format("15:04"), e.Node.Name, text)
}

func (a *app) playDemo(ctx context.Context) error {
	d, err := a.newDemo()
	if err != nil {
		return err
	}
	if err := d.RunUntil(ctx, d.Start.Add(demoDays*input.Day)); err != nil {
		return err
	}
	printf(a.stdout, "\n")
	printSimulation(a.stdout, d.Report(), &d.cfg.Plan.Default)
	printf(a.stdout, `
Next:
  node-recycler demo --serve                              watch this on the status page
  node-recycler simulate --nodes 50 -w "22:00 - 06:00"    try your own hours
  kubectl get nodes -o json | node-recycler plan -f -     plan for your own nodes
`)
	return nil
}

// demoAddress keeps the demo on loopback, whatever a controller would listen on.
func (a *app) demoAddress(given string) (string, error) {
	if given == "" {
		_, port, _ := net.SplitHostPort(a.getenv("METRICS_LISTEN_ADDRESS"))
		given = ":" + cmp.Or(port, "9001")
	}
	host, port, err := net.SplitHostPort(given)
	if host == "" || host == "localhost" {
		host = "127.0.0.1"
	}
	if err != nil || !net.ParseIP(host).IsLoopback() {
		return "", input.Errorf("--listen: %s is not a loopback address; write one such as 127.0.0.1:9001", input.Quote(given))
	}
	return net.JoinHostPort(host, port), nil
}

func (a *app) serveDemo(ctx context.Context, address string) error {
	address, err := a.demoAddress(address)
	if err != nil {
		return err
	}
	var shown atomic.Pointer[plan.Result]
	metrics := report.NewMetrics(buildVersion(), shown.Load)
	metrics.SetLeader(true)
	server, err := report.Listen(report.ServerOptions{Address: address, Metrics: metrics, Page: &report.PageOptions{
		Latest: shown.Load, Refresh: time.Second, Version: buildVersion(), Banner: "Demo: a simulated cluster on a fast clock.",
	}})
	if err != nil {
		return err
	}
	d, err := a.newDemo()
	if err != nil {
		return errors.Join(err, server.Close())
	}
	printf(a.stdout, "\nThe status page is at http://%s/ until you press Ctrl-C.\n", server.Addr())
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx) }()
	for d.nextFrame(ctx) == nil {
		shown.Store(d.Plan())
		backoff.Sleep(ctx, demoFrame)
	}
	return <-served
}

// nextFrame advances by demoMaxPerFrame, but stops at any step in which a node is retiring.
func (d *demo) nextFrame(ctx context.Context) error {
	retiring := func(e plan.Entry) bool { return e.Node.Retiring() && e.Node.Phase() != fleet.Waiting }
	for range demoMaxPerFrame / demoStep {
		if err := d.RunUntil(ctx, d.Now().Add(demoStep)); err != nil || slices.ContainsFunc(d.Plan().Entries, retiring) {
			return err
		}
	}
	return nil
}
