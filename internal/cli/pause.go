package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

const maxReason = 1000

type pauseOptions struct {
	length, timeout time.Duration
	reason          string
	pools           []string
}

func (a *app) pauseCommand() *cobra.Command {
	var o pauseOptions
	cmd := &cobra.Command{
		Use: "pause", GroupID: controlCommands, Args: noArgs,
		Short: "Stop voluntary retirements and repair, including drains in progress",
		Long: `Stop voluntary retirements and repair, including drains in progress. Cloud
notices are still acted on, so scheduled maintenance still deletes a managed VM,
and the cloud still takes preemptible VMs at 24 hours.`,
		Example: `  node-recycler pause --for 2h --reason "database failover"
  node-recycler pause --pool db --pool cache`,
		PreRunE: o.readPools,
		RunE:    a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error { return a.pause(ctx, cfg, o) }),
	}
	f := cmd.Flags()
	f.Var((*durationFlag)(&o.length), "for", "end the pause by itself after this long (default until resumed)")
	f.StringArrayVar(&o.pools, "pool", nil, "pause only the pool with this `name`; repeat it for several")
	f.StringVar(&o.reason, "reason", "", "`text` that plan and the status page show")
	addTimeout(f, &o.timeout)
	return withSettings(cmd, []config.Group{config.Cluster})
}

func (a *app) pause(ctx context.Context, cfg *config.Config, o pauseOptions) error {
	if len(o.reason) > maxReason {
		return input.Errorf("--reason is longer than the limit of %d bytes; shorten it", maxReason)
	}
	in, err := a.connectToController(ctx, cfg)
	if err != nil {
		return err
	}
	s := fleet.Steering{Paused: true, At: a.now().UTC(), Reason: strings.Join(strings.Fields(o.reason), " "), By: in.User(ctx)}
	if o.length > 0 {
		s.Until = s.At.Add(o.length)
	}
	if err := checkPools(ctx, in, o.pools); err != nil {
		return err
	}
	pauses, zone := o.commands(s), in.Config.Location()
	if _, err := in.Steer(ctx, pauses, o.timeout); err != nil {
		return err
	}
	if len(o.pools) == 0 {
		printf(a.stdout, "Paused %s.\n", escape(describePause(s, zone)))
	}
	for _, pool := range o.pools {
		printf(a.stdout, "Paused pool %s %s.\n", escape(pool), escape(describePause(s, zone)))
	}

	// The pause is in force even if this fails.
	snapshot, err := in.Snapshot(ctx)
	if err != nil {
		a.warn("cannot tell how many nodes will expire meanwhile: " + err.Error())
		return nil
	}
	res := plan.Preview(&in.Config.Plan, snapshot, s.At)
	for _, pause := range pauses {
		if len(pauses) > 1 {
			printf(a.stdout, "Pool %s: ", escape(pause.Pool))
		}
		printf(a.stdout, "%s\n", describeExpiring(res, pause, zone))
	}
	return nil
}

// readPools refuses an empty name, so that a script's unset variable does not pause or resume all pools.
func (o *pauseOptions) readPools(*cobra.Command, []string) error {
	var pools []string
	for _, name := range o.pools {
		pools = append(pools, input.Trim(name))
	}
	if slices.Contains(pools, "") {
		return errors.New("--pool is empty; name a pool, or leave the flag out for all")
	}
	slices.Sort(pools)
	o.pools = slices.Compact(pools)
	return nil
}

// commands returns a copy of command for each --pool. With no --pool, the one command is for all pools.
func (o *pauseOptions) commands(command fleet.Steering) []fleet.Steering {
	if len(o.pools) == 0 {
		return []fleet.Steering{command}
	}
	var commands []fleet.Steering
	for _, pool := range o.pools {
		command.Pool = pool
		commands = append(commands, command)
	}
	return commands
}

// checkPools refuses a misspelt pool, whose pause would hold nothing.
func checkPools(ctx context.Context, in *admin.Installation, pools []string) error {
	if len(pools) == 0 {
		return nil
	}
	nodes, err := in.ListNodes(ctx)
	if err != nil {
		return err
	}
	for _, pool := range pools {
		if err := admin.CheckPool(nodes, pool); err != nil {
			return err
		}
	}
	return nil
}

// describePause completes "paused ...".
func describePause(s fleet.Steering, zone *time.Location) string {
	if s.Until.IsZero() {
		return "until resumed" + s.Details()
	}
	return "until " + input.FormatTime(s.Until, zone) + s.Details()
}

// describeExpiring says how many VMs the cloud will take before a pause ends.
func describeExpiring(res *plan.Result, pause fleet.Steering, zone *time.Location) string {
	count, first := res.Expiring(pause.Pool, pause.Until)
	if count == 0 {
		return "No node will expire meanwhile."
	}
	when := "meanwhile"
	if pause.Until.IsZero() {
		when = "unless you resume in time"
	}
	return fmt.Sprintf("%s will expire %s, and be taken by the cloud with no planned drain; the first on %s.",
		plural(count, "node"), when, input.FormatTime(first, zone))
}

func (a *app) resumeCommand() *cobra.Command {
	var o pauseOptions
	cmd := &cobra.Command{
		Use: "resume", GroupID: controlCommands, Args: noArgs, PreRunE: o.readPools,
		Short: "End a pause, and stop waiting for late replacements",
		RunE:  a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error { return a.resume(ctx, cfg, o) }),
	}
	cmd.Flags().StringArrayVar(&o.pools, "pool", nil, "end the pause of the pool with this `name`, which a resume without it leaves in force; repeat it for several")
	addTimeout(cmd.Flags(), &o.timeout)
	return withSettings(cmd, []config.Group{config.Cluster})
}

func (a *app) resume(ctx context.Context, cfg *config.Config, o pauseOptions) error {
	in, err := a.connectToController(ctx, cfg)
	if err != nil {
		return err
	}
	before, err := in.ReadLedger(ctx)
	if err != nil {
		return err
	}
	now := a.now().UTC()
	wasPaused := func(pool string) bool {
		return slices.ContainsFunc(before.Steering.InForce(now), func(s fleet.Steering) bool { return s.Pool == pool })
	}
	// A pool that is paused or halted may have no node left.
	unknown := slices.DeleteFunc(slices.Clone(o.pools), func(pool string) bool {
		return wasPaused(pool) || slices.ContainsFunc(before.Replacements, func(r fleet.Replacement) bool { return r.Pool == pool })
	})
	if err := checkPools(ctx, in, unknown); err != nil {
		return err
	}
	resumes := o.commands(fleet.Steering{At: now})
	after, err := in.Steer(ctx, resumes, o.timeout)
	if err != nil {
		return err
	}
	for _, resume := range resumes {
		printf(a.stdout, "%s\n", escape(describeResume(resume.Pool, wasPaused(resume.Pool))))
	}
	for _, r := range before.Replacements {
		if r.Late(now) && (len(o.pools) == 0 || slices.Contains(o.pools, r.Pool)) {
			printf(a.stdout, "No longer waiting for the replacement of %s.\n", escape(r.Node))
		}
	}
	for _, s := range after.InForce(now) {
		paused := "the controller"
		if s.Pool != "" {
			paused = "pool " + s.Pool
		}
		printf(a.stdout, "%s\n", escape(fmt.Sprintf(`But %s is still paused %s. "%s" ends that.`, paused, describePause(s, in.Config.Location()), s.ResumeCommand())))
	}
	return nil
}

// describeResume says what a resume did to the pause of one pool, or of all if pool is empty.
func describeResume(pool string, wasPaused bool) string {
	switch {
	case pool == "" && wasPaused:
		return "Resumed."
	case pool == "":
		return "Resumed; it was not paused."
	case wasPaused:
		return "Resumed pool " + pool + "."
	}
	return "Pool " + pool + " had no pause of its own."
}
