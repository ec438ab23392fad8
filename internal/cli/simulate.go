package cli

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/sim"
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
	return a.build(command{
		use: "simulate", heading: inspectCommands,
		short: "Show what these settings would do to a pool",
		long: `Run the controller with these settings on one simulated pool of preemptible
nodes that were created together. Drains take 30 to 90 s, a new VM starts 2 minutes
after a deletion, and the cloud takes every VM at 24 hours.`,
		example: `  node-recycler simulate --nodes 100 --days 30 -w "22:00 - 02:00"
  node-recycler simulate --spot --max-age 7d -w "Sat, Sun" --days 28`,
		flags: func(f *pflag.FlagSet) {
			f.IntVar(&o.nodes, "nodes", 20, "how many nodes the pool has")
			f.IntVar(&o.days, "days", 7, "how many days to simulate")
			f.StringVar(&o.from, "from", "", "the `time` at which the nodes are created (default now)")
			f.Uint64Var(&o.seed, "seed", 1, "chooses the lengths of the drains")
			f.BoolVar(&o.spot, "spot", false, "use Spot VMs, which have no 24 h limit")
			f.StringVar(&o.pool, "pool", "", "`name` of the override in the file to use")
			o.json.addTo(f)
		},
		groups: []config.Group{config.General, config.Calendar, config.Planning}, extraSettings: []string{"drain-timeout", "max-age"},
		run: func(ctx context.Context, cfg *config.Config, _ []string) error { return a.simulate(ctx, cfg, o) },
	})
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
