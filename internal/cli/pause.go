package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

const maxReason = 1000

type pauseOptions struct {
	length, patience time.Duration
	reason           string
}

func (a *app) pauseCommand() *cobra.Command {
	var o pauseOptions
	return a.build(command{
		use: "pause", heading: steerCommands,
		short: "Stop voluntary retirements and repair, drains under way included",
		long: `Stop voluntary retirements and repair, drains under way included. Cloud notices
are still acted on, so scheduled maintenance still deletes a managed VM, and the
cloud still takes preemptible VMs at 24 hours.`,
		example: `  node-recycler pause --for 2h --reason "database failover"`,
		flags: func(f *pflag.FlagSet) {
			f.Var((*durationFlag)(&o.length), "for", "end the pause by itself after this long (default until resumed)")
			f.StringVar(&o.reason, "reason", "", "`text` that plan and the status page show")
			addPatience(f, &o.patience)
		},
		groups: []config.Group{config.Cluster},
		run:    func(ctx context.Context, cfg *config.Config, _ []string) error { return a.pause(ctx, cfg, o) },
	})
}

func (a *app) pause(ctx context.Context, cfg *config.Config, o pauseOptions) error {
	if len(o.reason) > maxReason {
		return input.Errorf("--reason is longer than the limit of %d bytes; shorten it", maxReason)
	}
	r, err := a.connectToController(ctx, cfg)
	if err != nil {
		return err
	}
	s := fleet.Steering{Paused: true, At: a.now().UTC(), Reason: strings.Join(strings.Fields(o.reason), " ")}
	if o.length > 0 {
		s.Until = s.At.Add(o.length)
	}
	if err := r.steer(ctx, "pause", s, o.patience); err != nil {
		return err
	}
	printf(a.stdout, "Paused %s.\n", safe(describePause(s, r.cfg.Location())))

	// The pause stands, whether or not its cost can be told.
	snapshot, err := r.snapshot(ctx)
	if err != nil {
		a.warn("cannot tell how many nodes will expire meanwhile: " + err.Error())
		return nil
	}
	printf(a.stdout, "%s\n", pauseCost(plan.Preview(&r.cfg.Plan, snapshot, s.At), s.Until, r.cfg.Location()))
	return nil
}

// pauseCost says how many VMs the cloud will take before a pause ends.
func pauseCost(res *plan.Result, until time.Time, zone *time.Location) string {
	count, first := res.Expiring(until)
	if count == 0 {
		return "No node will expire meanwhile."
	}
	when := "meanwhile"
	if until.IsZero() {
		when = "unless you resume in time"
	}
	return fmt.Sprintf("%s will expire %s, and be taken by the cloud with no planned drain; the first on %s.",
		counted(count, "node"), when, moment(first, zone))
}

func (a *app) resumeCommand() *cobra.Command {
	var patience time.Duration
	return a.build(command{
		use: "resume", heading: steerCommands,
		short:  "End a pause, and stop waiting for late replacements",
		flags:  func(f *pflag.FlagSet) { addPatience(f, &patience) },
		groups: []config.Group{config.Cluster},
		run:    func(ctx context.Context, cfg *config.Config, _ []string) error { return a.resume(ctx, cfg, patience) },
	})
}

func (a *app) resume(ctx context.Context, cfg *config.Config, patience time.Duration) error {
	r, err := a.connectToController(ctx, cfg)
	if err != nil {
		return err
	}
	before, err := r.ReadLedger(ctx)
	if err != nil {
		return err
	}
	now := a.now().UTC()
	if err := r.steer(ctx, "resume", fleet.Steering{At: now}, patience); err != nil {
		return err
	}
	if before.Steering.PausedAt(now) {
		printf(a.stdout, "Resumed.\n")
	} else {
		printf(a.stdout, "Resumed; it was not paused.\n")
	}
	for _, late := range before.Replacements {
		if late.By == "" && !now.Before(late.Due) {
			printf(a.stdout, "No longer waiting for the replacement of %s.\n", safe(late.Node))
		}
	}
	return nil
}

// steer stores a pause or a resume, and waits for the controller to heed it.
func (r *remote) steer(ctx context.Context, verb string, s fleet.Steering, patience time.Duration) error {
	id, err := r.Steer(ctx, s)
	if err != nil {
		return fmt.Errorf("store the %s: %w", verb, err)
	}
	var ledger fleet.Ledger
	err = await(ctx, patience, func(ctx context.Context) (_ bool, err error) {
		ledger, err = r.ReadLedger(ctx)
		return ledger.AckedSteering == id || ledger.Steering.ID != id || ledger.Damage != "", err
	})
	switch {
	case err != nil:
		return fmt.Errorf("the %s is stored, and a controller will heed it when it runs, but %w", verb, r.unanswered(err, patience))
	case ledger.Steering.ID != id:
		return fmt.Errorf(`the %s was stored, but someone has replaced it since; "node-recycler plan" shows whether the controller is paused`, verb)
	case ledger.Damage != "":
		return fmt.Errorf("the %s is stored, but cannot be acknowledged, and voluntary work waits either way: %s", verb, ledger.Damage)
	}
	return nil
}
