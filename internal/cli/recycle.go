package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

type recycleOptions struct {
	now, wait, cancel bool
	timeout           time.Duration
}

func (a *app) recycleCommand() *cobra.Command {
	var o recycleOptions
	cmd := &cobra.Command{
		Use: "recycle NODE", GroupID: controlCommands,
		Short: "Retire one node, at the first allowed time or now",
		Long: `Ask the controller to drain a managed node and delete its VM, at the first allowed
time within the pool's budget. It waits for a pause to end, even with --now.

If the controller does not acknowledge the request, the request is withdrawn.`,
		Example: `  node-recycler recycle gke-prod-batch-1a2b --now --wait
  node-recycler recycle gke-prod-batch-1a2b --cancel`,
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) != 1 || nodeName(args[0]) == "":
				return errors.New(`recycle takes the name of one node; "node-recycler plan" lists them`)
			case o.cancel && o.now:
				return errors.New("--cancel and --now contradict each other; pass one")
			}
			return nil
		},
		RunE: a.withConfig(func(ctx context.Context, cfg *config.Config, args []string) error {
			return a.recycle(ctx, cfg, nodeName(args[0]), o)
		}),
	}
	f := cmd.Flags()
	f.BoolVar(&o.now, "now", false, "start at once, whatever the windows and MAX_UNAVAILABLE say, and without waiting for room")
	f.BoolVar(&o.wait, "wait", false, "show progress until the node is gone")
	f.BoolVar(&o.cancel, "cancel", false, "withdraw the request, and stop its drain")
	addTimeout(f, &o.timeout)
	return withSettings(cmd, []config.Group{config.Cluster})
}

// nodeName also accepts what "kubectl get nodes -o name" prints.
func nodeName(arg string) string {
	return strings.TrimPrefix(strings.ToLower(input.Trim(arg)), "node/")
}

func (a *app) recycle(ctx context.Context, cfg *config.Config, name string, o recycleOptions) error {
	in, err := a.connectToController(ctx, cfg)
	if err != nil {
		return err
	}
	r, err := in.Recycling(ctx, name, o.timeout)
	if err != nil {
		return err
	}
	if o.cancel {
		return a.cancelRecycle(ctx, r)
	}
	now, zone := a.now(), in.Config.Location()
	entry, err := r.Request(ctx, o.now, now)
	if err != nil {
		return err
	}
	printf(a.stdout, "%s\n", escape(describeStart(entry, r.Before.Ledger.Steering, r.RoomTimeout(), now, zone)))
	if !o.wait {
		return nil
	}
	return r.Follow(ctx, a.now, func(progress string) {
		printf(a.stdout, "%s  %s\n", a.now().In(zone).Format(time.TimeOnly), escape(progress))
	})
}

// describeStart says when the requested node will be recycled.
func describeStart(e plan.Entry, steering fleet.Steering, roomTimeout time.Duration, now time.Time, zone *time.Location) string {
	switch name := e.Node.Name; {
	case steering.PausedAt(now):
		return fmt.Sprintf(`%s will be recycled, but not yet: the controller is paused %s. "node-recycler resume" ends that.`, name, describePause(steering, zone))
	case e.AtRisk:
		return fmt.Sprintf(`%s is to be recycled, but the cloud may take it first, on %s (%s). "node-recycler plan" says what to do.`, name, input.FormatTime(e.Deadline, zone), e.Note)
	case e.StartNow && roomTimeout > 0:
		return fmt.Sprintf("%s is being recycled now. It first waits up to %s for room for its pods; --now would not.", name, input.FormatDuration(roomTimeout))
	case e.StartNow:
		return name + " is being recycled now."
	case e.Start.After(now):
		return fmt.Sprintf("%s will be recycled on %s, in %s (%s). --now would not wait for a window.", name, input.FormatTime(e.Start, zone), shortDuration(e.Start.Sub(now)), e.Note)
	}
	return fmt.Sprintf("%s will be recycled (%s).", e.Node.Name, e.Note)
}

func (a *app) cancelRecycle(ctx context.Context, r *admin.Recycling) error {
	switch n, err := r.Cancel(ctx); {
	case err != nil:
		return err
	case r.Node.Request.ID == "":
		printf(a.stdout, "Nobody has asked to recycle %s. To stop a retirement that has another cause, use pause.\n", n.Name)
	case n.Retiring():
		printf(a.stdout, "The request is withdrawn, but %s is still retiring, for %s.\n", n.Name, escape(string(n.State.Retirement.Kind)))
	default:
		printf(a.stdout, "The request to recycle %s is withdrawn.\n", n.Name)
	}
	return nil
}
