package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

const maxReason = 1000

type pauseOptions struct {
	length, timeout time.Duration
	reason          string
}

func (a *app) pauseCommand() *cobra.Command {
	var o pauseOptions
	cmd := &cobra.Command{
		Use: "pause", GroupID: controlCommands, Args: noArgs,
		Short: "Stop voluntary retirements and repair, including drains in progress",
		Long: `Stop voluntary retirements and repair, including drains in progress. Cloud
notices are still acted on, so scheduled maintenance still deletes a managed VM,
and the cloud still takes preemptible VMs at 24 hours.`,
		Example: `  node-recycler pause --for 2h --reason "database failover"`,
		RunE:    a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error { return a.pause(ctx, cfg, o) }),
	}
	f := cmd.Flags()
	f.Var((*durationFlag)(&o.length), "for", "end the pause by itself after this long (default until resumed)")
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
	s := fleet.Steering{Paused: true, At: a.now().UTC(), Reason: strings.Join(strings.Fields(o.reason), " ")}
	if o.length > 0 {
		s.Until = s.At.Add(o.length)
	}
	if err := in.Steer(ctx, s, o.timeout); err != nil {
		return err
	}
	printf(a.stdout, "Paused %s.\n", escape(describePause(s, in.Config.Location())))

	// The pause is in force even if this fails.
	snapshot, err := in.Snapshot(ctx)
	if err != nil {
		a.warn("cannot tell how many nodes will expire meanwhile: " + err.Error())
		return nil
	}
	printf(a.stdout, "%s\n", describeExpiring(plan.Preview(&in.Config.Plan, snapshot, s.At), s.Until, in.Config.Location()))
	return nil
}

// describeExpiring says how many VMs the cloud will take before a pause ends.
func describeExpiring(res *plan.Result, until time.Time, zone *time.Location) string {
	count, first := res.Expiring(until)
	if count == 0 {
		return "No node will expire meanwhile."
	}
	when := "meanwhile"
	if until.IsZero() {
		when = "unless you resume in time"
	}
	return fmt.Sprintf("%s will expire %s, and be taken by the cloud with no planned drain; the first on %s.",
		plural(count, "node"), when, input.FormatTime(first, zone))
}

func (a *app) resumeCommand() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use: "resume", GroupID: controlCommands, Args: noArgs,
		Short: "End a pause, and stop waiting for late replacements",
		RunE:  a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error { return a.resume(ctx, cfg, timeout) }),
	}
	addTimeout(cmd.Flags(), &timeout)
	return withSettings(cmd, []config.Group{config.Cluster})
}

func (a *app) resume(ctx context.Context, cfg *config.Config, timeout time.Duration) error {
	in, err := a.connectToController(ctx, cfg)
	if err != nil {
		return err
	}
	before, err := in.ReadLedger(ctx)
	if err != nil {
		return err
	}
	now := a.now().UTC()
	if err := in.Steer(ctx, fleet.Steering{At: now}, timeout); err != nil {
		return err
	}
	if before.Steering.PausedAt(now) {
		printf(a.stdout, "Resumed.\n")
	} else {
		printf(a.stdout, "Resumed; it was not paused.\n")
	}
	for _, r := range before.Replacements {
		if r.Late(now) {
			printf(a.stdout, "No longer waiting for the replacement of %s.\n", escape(r.Node))
		}
	}
	return nil
}
