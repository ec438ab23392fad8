package cli

import (
	"context"
	"fmt"
	"io"
	"math"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/sim"
	"node-recycler/windows"
)

const (
	maxSimulatedNodes = 5000
	maxSimulatedDays  = 366
	// progressInterval is the time between lines of progress.
	progressInterval = 2 * time.Second
	// minSimulatedInterval keeps a short INTERVAL, which changes no result, from
	// slowing a run down.
	minSimulatedInterval = time.Hour
)

type simulateOptions struct {
	nodes, days int
	from, pool  string
	seed        uint64
	spot        bool
	json        jsonOutput
}

func (a *app) simulateCommand() *cobra.Command {
	var o simulateOptions
	cmd := &cobra.Command{
		Use: "simulate", GroupID: inspectCommands, Args: noArgs,
		Short: "Show what these settings would do to a pool",
		Long: `Run the controller with these settings on one simulated pool of preemptible
nodes that were created together. Drains take 30 to 90 s, a new VM starts 2 minutes
after a deletion, and the cloud takes every VM at 24 hours.`,
		Example: `  node-recycler simulate --nodes 100 --days 30 -w "22:00 - 02:00"
  node-recycler simulate --spot --max-age 7d -w "Sat, Sun" --days 28`,
		RunE: a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error { return a.simulate(ctx, cfg, o) }),
	}
	f := cmd.Flags()
	f.IntVar(&o.nodes, "nodes", 20, "how many nodes the pool has")
	f.IntVar(&o.days, "days", 7, "how many days to simulate")
	f.StringVar(&o.from, "from", "", "the `time` at which the nodes are created (default now)")
	f.Uint64Var(&o.seed, "seed", 1, "chooses the lengths of the drains")
	f.BoolVar(&o.spot, "spot", false, "use Spot VMs, which have no 24 h limit")
	f.StringVar(&o.pool, "pool", "", "`name` of the override in the file to use")
	o.json.addTo(f)
	return withSettings(cmd, []config.Group{config.General, config.Calendar, config.Planning}, "drain-timeout", "max-age")
}

func (a *app) simulate(ctx context.Context, cfg *config.Config, o simulateOptions) error {
	if o.nodes < 1 || o.nodes > maxSimulatedNodes {
		return input.Errorf("--nodes: %d is out of range; give 1 to %d", o.nodes, maxSimulatedNodes)
	}
	if o.days < 1 || o.days > maxSimulatedDays {
		return input.Errorf("--days: %d is out of range; give 1 to %d", o.days, maxSimulatedDays)
	}
	policy, err := policyNamed(cfg, o.pool)
	if err != nil {
		return err
	}
	from, err := a.parseTime(policy.Calendar.Location(), "--from", o.from)
	if err != nil {
		return err
	}
	a.warn(cfg.Warnings...)
	a.warn(policy.Calendar.Warnings(from, policy.DrainTimeout)...)

	// A simulation allocates a lot and keeps little, so it is faster with fewer collections.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	warned := map[fleet.Reason]bool{}
	world := sim.New(sim.Options{
		Settings: &cfg.Plan, Interval: max(cfg.Interval, minSimulatedInterval), Start: from, Seed: o.seed,
		Record: func(e fleet.Event) {
			if e.Warning && !e.Transient && !warned[e.Reason] {
				warned[e.Reason] = true
				a.warn(fmt.Sprintf("%s, first on %s: %s", e.Reason, input.FormatTime(e.Time, policy.Calendar.Location()), e.Message))
			}
		},
	})
	pool := sim.Pool{
		Name: "node", Size: o.nodes, Zones: []string{"a", "b", "c"}, Class: fleet.Preemptible,
		Scope: fleet.Scope{Filtered: true, Managed: true, Override: o.pool},
	}
	if o.spot {
		pool.Class = fleet.Spot
	}
	world.AddPool(pool)

	lastProgress := a.now()
	for end := from.Add(time.Duration(o.days) * input.Day); world.Now().Before(end); {
		if err := world.RunUntil(ctx, fleet.Earliest(world.Now().Add(time.Minute), end)); err != nil {
			return err
		}
		if a.now().Sub(lastProgress) > progressInterval {
			lastProgress = a.now()
			printf(a.stderr, "simulated %.1f of %s\n", world.Now().Sub(from).Hours()/24, plural(o.days, "day"))
		}
	}
	if o.json {
		return printSimulationJSON(a.stdout, world.Report())
	}
	printf(a.stdout, "%s for %s, from %s\n\n", plural(o.nodes, "node"), plural(o.days, "day"), input.FormatTime(from, policy.Calendar.Location()))
	printSimulation(a.stdout, world.Report(), policy.Calendar)
	return nil
}

type simulationJSON struct {
	Recycled      int              `json:"recycled"`
	Reclaimed     int              `json:"reclaimed"`
	OutsideWindow int              `json:"outsideWindow"`
	MeanLifeHours float64          `json:"meanLifeHours"`
	Retirements   []retirementJSON `json:"retirements"`
}

type retirementJSON struct {
	Node  string    `json:"node"`
	Born  time.Time `json:"born"`
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
}

func printSimulationJSON(w io.Writer, r sim.Report) error {
	out := simulationJSON{
		Recycled: r.Recycled, Reclaimed: r.Expired, OutsideWindow: r.OutsideWindow,
		MeanLifeHours: math.Round(r.MeanLife.Hours()*1000) / 1000, Retirements: []retirementJSON{},
	}
	for _, life := range r.Lives {
		if life.Ending == sim.Recycled {
			out.Retirements = append(out.Retirements, retirementJSON{life.Node, life.Born, life.Start.Truncate(time.Second), life.End.Truncate(time.Second)})
		}
	}
	slices.SortStableFunc(out.Retirements, func(a, b retirementJSON) int { return a.Start.Compare(b.Start) })
	return writeJSON(w, out)
}

// printSimulation draws each day as a row, and prints the totals.
func printSimulation(w io.Writer, r sim.Report, calendar *windows.Calendar) {
	zone := calendar.Location()
	cellOf := func(t time.Time) time.Time { return wallClockTime(t.In(zone)).Truncate(gridCell) }
	starts, losses := map[time.Time]int{}, map[time.Time]int{}
	for _, life := range r.Lives {
		switch life.Ending {
		case sim.Recycled:
			starts[cellOf(life.Start)]++
		case sim.Expired:
			losses[cellOf(life.End)]++
		}
	}

	printf(w, "           00    03    06    09    12    15    18    21     recycled  lost\n")
	onClock := func(wall time.Time) time.Time {
		return time.Date(wall.Year(), wall.Month(), wall.Day(), wall.Hour(), wall.Minute(), 0, 0, zone)
	}
	for day := cellOf(r.From).Truncate(input.Day); onClock(day).Before(r.To); day = day.Add(input.Day) {
		var line strings.Builder
		recycled, lost := 0, 0
		for cell := day; cell.Sub(day) < input.Day; cell = cell.Add(gridCell) {
			t := onClock(cell)
			end := t.Add(gridCell)
			allowed := end.After(r.From) && t.Before(r.To) && len(calendar.Spans(t, end)) > 0
			line.WriteByte(cellMark(starts[cell], losses[cell], allowed))
			recycled, lost = recycled+starts[cell], lost+losses[cell]
		}
		printf(w, "%-11s%s %8d %5d\n", day.Format("Mon _2 Jan"), line.String(), recycled, lost)
	}
	printf(w, "\nEach mark is half an hour in %s:  . allowed   1-9 starts   # more   x lost to the cloud\n\n", zone)

	printf(w, "%-34s%d\n", "Recycled", r.Recycled)
	printf(w, "%-34s%d\n", "Lost to the 24 h limit", r.Expired)
	printf(w, "%-34s%d\n", "Outside the allowed hours", r.OutsideWindow)
	printf(w, "%-34s%d\n", "Most starts in 10 minutes", r.Busiest)
	if r.MeanLife > 0 {
		printf(w, "%-34s%.1f h\n", "Mean life", r.MeanLife.Hours())
	}
}

func cellMark(starts, lost int, allowed bool) byte {
	switch {
	case lost > 0:
		return 'x'
	case starts > 9:
		return '#'
	case starts > 0:
		return "0123456789"[starts]
	case allowed:
		return '.'
	}
	return ' '
}
