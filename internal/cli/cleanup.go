package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/kube"
)

// leaseLapse is time enough for the lease of a leader that was killed to run out.
const leaseLapse = 45 * time.Second

func (a *app) cleanupCommand() *cobra.Command {
	var deployment string
	return a.build(command{
		use: "cleanup", heading: serveCommands,
		short: "On uninstall, undo every cordon, label and annotation of ours",
		long: `Undo every cordon, label and annotation of ours on every node, then delete the
ConfigMap and the Lease. Others' cordons stay. It can safely be run again.

It refuses while a controller holds the lease.`,
		example: `  node-recycler cleanup --dry-run
  node-recycler cleanup --stop-deployment node-recycler`,
		flags: func(f *pflag.FlagSet) {
			f.StringVar(&deployment, "stop-deployment", "", "first scale the controller's Deployment of this `name` to 0, and wait for its pods to go")
		},
		groups: []config.Group{config.Cluster}, also: []string{"dry-run"},
		run: func(ctx context.Context, cfg *config.Config, _ []string) error {
			return a.cleanup(ctx, cfg, deployment)
		},
	})
}

func (a *app) cleanup(ctx context.Context, cfg *config.Config, deployment string) error {
	r, err := a.connect(ctx, cfg)
	if err != nil {
		return err
	}
	if cfg.DryRun {
		return a.previewCleanup(ctx, r, deployment)
	}
	if err := a.stopController(ctx, r, deployment); err != nil {
		return err
	}
	done, err := r.Cleanup(ctx)
	for _, n := range done.Nodes {
		printf(a.stdout, "%s: %s\n", safe(n.Name), safe(describeCleaned(n)))
		if n.Doubt != "" {
			a.warn(n.Name + ": " + n.Doubt)
		}
	}
	for _, what := range done.Deleted {
		printf(a.stdout, "Deleted %s.\n", what)
	}
	if err != nil {
		return fmt.Errorf("the cleanup is not complete; mend this and run it again: %w", err)
	}
	printf(a.stdout, "Cleaned %s; no mark of ours is left.\n", counted(len(done.Nodes), "node"))
	return nil
}

// stopController fails if a controller is seen to be acting afterwards.
func (a *app) stopController(ctx context.Context, r *remote, deployment string) error {
	if errors.Is(r.absent, kube.ErrNoController) {
		// A mistyped -n must not clean the nodes from under a controller elsewhere.
		if other, err := r.FindController(ctx, ""); other.Live || errors.Is(err, kube.ErrSeveralControllers) {
			return fmt.Errorf("the controller is not in namespace %s but in another, so nothing was cleaned; leave out -n to find it", r.Namespace())
		}
	}
	if deployment != "" {
		if err := r.StopDeployment(ctx, deployment); err != nil {
			return err
		}
		printf(a.stdout, "Deployment %s/%s has no pods left.\n", r.Namespace(), safe(deployment))
	} else if errors.Is(r.absent, fleet.ErrDenied) || r.controller.NoLease {
		a.warn("no lease can be read, so a controller may still be running, and would mark the nodes again")
	}
	if !r.controller.Live {
		return nil
	}
	err := errTimedOut
	if deployment != "" {
		err = await(ctx, leaseLapse, func(ctx context.Context) (bool, error) {
			now, err := r.FindController(ctx, r.Namespace())
			return !now.Live, err
		})
	}
	if errors.Is(err, errTimedOut) {
		return fmt.Errorf("a controller in namespace %s still holds the lease (%s), so nothing was cleaned; stop it first, or name its Deployment with --stop-deployment",
			r.Namespace(), r.controller.Leader)
	}
	return err
}

func describeCleaned(n kube.CleanedNode) string {
	var acts []string
	if n.Uncordoned {
		acts = append(acts, "uncordoned")
	}
	if n.Included {
		acts = append(acts, "back in load balancers")
	}
	return strings.Join(append(acts, "removed "+strings.Join(n.Annotations, ", ")), "; ")
}

func (a *app) previewCleanup(ctx context.Context, r *remote, deployment string) error {
	nodes, err := r.ListNodes(ctx)
	if err != nil {
		return err
	}
	printf(a.stdout, "Dry run: nothing is changed.\n")
	if deployment != "" {
		printf(a.stdout, "Would scale Deployment %s/%s to 0.\n", r.Namespace(), safe(deployment))
	} else if r.controller.Live {
		a.warn("a controller holds the lease, so a real cleanup would refuse; stop it first, or pass --stop-deployment")
	}
	for _, n := range nodes {
		noticed := slices.ContainsFunc(n.Notices, func(c fleet.Notice) bool { return c.Source != fleet.SourceGKELabel })
		switch {
		case n.Cordoned && !n.Unmarked().Cordoned:
			printf(a.stdout, "%s: would be uncordoned, and lose our marks\n", safe(n.Name))
		case !n.State.Empty() || n.Request.ID != "" || n.Damage != "" || n.NewerFormat || noticed:
			printf(a.stdout, "%s: would lose our annotations\n", safe(n.Name))
		}
	}
	printf(a.stdout, "Would delete any ConfigMap and Lease %s/%s.\n", r.Namespace(), kube.Name)
	return nil
}
