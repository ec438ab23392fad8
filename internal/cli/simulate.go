package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"node-recycler/internal/config"
	"node-recycler/internal/display"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/sim"
)

const (
	maxSimulatedNodes = 5000
	maxSimulatedDays  = 366
	maxSimulatedBoot  = time.Hour
	maxSimulatedDrain = 12 * time.Hour
	// maxRecyclesPerNodeDay is where a warning begins. A preemptible node needs about one.
	maxRecyclesPerNodeDay = 1.3
	// progressInterval is the time between lines of progress.
	progressInterval = 2 * time.Second
)

type simulateOptions struct {
	nodes, days int
	from, pool  string
	boot, drain time.Duration
	seed        uint64
	spot        bool
	json        jsonOutput
}

func (a *app) simulateCommand() *cobra.Command {
	o := simulateOptions{boot: sim.DefaultBoot, drain: sim.DefaultDrain}
	cmd := &cobra.Command{
		Use: "simulate", GroupID: inspectCommands, Args: noArgs,
		Short: "Show what these settings would do to a pool",
		Long: `Run the controller with these settings on one simulated pool of preemptible
nodes that were created together. The cloud takes every VM at 24 hours. Set
--boot-time and --drain-time to what your cluster takes.`,
		Example: `  node-recycler simulate --nodes 100 --days 30 -w "22:00 - 02:00"
  node-recycler simulate --spot --max-age 7d -w "Sat, Sun" --days 28`,
		RunE: a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error { return a.simulate(ctx, cfg, o) }),
	}
	f := cmd.Flags()
	f.IntVar(&o.nodes, "nodes", 20, "how many nodes the pool has")
	f.IntVar(&o.days, "days", 7, "how many days to simulate")
	f.StringVar(&o.from, "from", "", "the `time` at which the nodes are created (default now)")
	f.Var((*durationFlag)(&o.boot), "boot-time", "time from a VM's deletion until its replacement is Ready, "+rangeText(sim.MinBoot, maxSimulatedBoot))
	f.Var((*durationFlag)(&o.drain), "drain-time", "how long pods take to stop, give or take half, "+rangeText(time.Second, maxSimulatedDrain))
	f.Uint64Var(&o.seed, "seed", 1, "chooses the lengths of the drains")
	f.BoolVar(&o.spot, "spot", false, "use Spot VMs, which have no 24 h limit")
	f.StringVar(&o.pool, "pool", "", "`name` of the override in the file to use")
	o.json.addTo(f)
	return withSettings(cmd, []config.Group{config.General, config.Calendar, config.Planning}, "drain-timeout", "cordon-ahead")
}

func rangeText(least, most time.Duration) string {
	return input.FormatDuration(least) + " to " + input.FormatDuration(most)
}

func (o simulateOptions) check() error {
	switch {
	case o.nodes < 1 || o.nodes > maxSimulatedNodes:
		return input.Errorf("--nodes: %d is out of range; give 1 to %d", o.nodes, maxSimulatedNodes)
	case o.days < 1 || o.days > maxSimulatedDays:
		return input.Errorf("--days: %d is out of range; give 1 to %d", o.days, maxSimulatedDays)
	case o.boot < sim.MinBoot || o.boot > maxSimulatedBoot:
		return input.Errorf("--boot-time: %s is out of range; give %s (a bare number is seconds)", input.FormatDuration(o.boot), rangeText(sim.MinBoot, maxSimulatedBoot))
	case o.drain < time.Second || o.drain > maxSimulatedDrain:
		return input.Errorf("--drain-time: %s is out of range; give %s", input.FormatDuration(o.drain), rangeText(time.Second, maxSimulatedDrain))
	}
	return nil
}

func (a *app) simulate(ctx context.Context, cfg *config.Config, o simulateOptions) error {
	if err := o.check(); err != nil {
		return err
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
	a.warn(config.CalendarWarningsOf(policy, from)...)

	warned := map[fleet.Reason]bool{}
	world := sim.New(sim.Options{
		Settings: &cfg.Plan, Interval: cfg.Interval, Start: from, Seed: o.seed, Boot: o.boot, Drain: o.drain,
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
	result := world.Report()
	defer a.warn(simulationWarnings(result, o.days)...)
	if o.json {
		return printSimulationJSON(a.stdout, result, policy)
	}
	printf(a.stdout, "%s for %s, from %s\n\n", plural(o.nodes, "node"), plural(o.days, "day"), input.FormatTime(from, policy.Calendar.Location()))
	printf(a.stdout, "%s", display.Simulation(result, policy))
	return nil
}

func simulationWarnings(r sim.Report, days int) (warnings []string) {
	if r.Expired > 0 {
		warnings = append(warnings, fmt.Sprintf(
			"the cloud took %s undrained; widen the allowed hours, move the hours that are only a preference to AVOID_HOURS, or raise MAX_UNAVAILABLE", plural(r.Expired, "node")))
	}
	// Spreading nodes that were created together may take one more recycle for each.
	if r.RecyclesPerNodeDay > max(maxRecyclesPerNodeDay, 1+1/float64(days)) {
		warnings = append(warnings, fmt.Sprintf(
			"each node was recycled %.1f times a day, although once is enough for a preemptible VM; widen the allowed hours, raise MAX_AGE if it is set, or lower SAFETY_MARGIN and DRAIN_TIMEOUT", r.RecyclesPerNodeDay))
	}
	return warnings
}
