package cli

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/kube"
)

func (a *app) cleanupCommand() *cobra.Command {
	var deployment string
	return a.build(command{
		use: "cleanup", heading: clusterCommands,
		short: "On uninstall, undo an installation's cordons, labels and annotations",
		long: `Undo one installation's cordons, labels and annotations on the nodes, then delete
its ConfigMap and Lease. It refuses while its controller holds the lease, and can
safely be run again. Cordons that others made stay.

Nodes that another installation owns are left alone. -n may name an installation
that is gone. With no controller in the cluster and no -n, all nodes are cleaned.`,
		example: `  node-recycler cleanup --dry-run
  node-recycler cleanup --stop-deployment node-recycler`,
		flags: func(f *pflag.FlagSet) {
			f.StringVar(&deployment, "stop-deployment", "", "first scale the controller's Deployment of this `name` to 0, and wait for its pods to go")
		},
		groups: []config.Group{config.Cluster}, extraSettings: []string{"dry-run"},
		run: func(ctx context.Context, cfg *config.Config, _ []string) error {
			return a.cleanup(ctx, cfg, deployment)
		},
	})
}

func (a *app) cleanup(ctx context.Context, cfg *config.Config, deployment string) error {
	in, err := a.connect(ctx, cfg)
	if err != nil {
		return err
	}
	done, err := in.Cleanup(ctx, deployment)
	a.warn(done.Warnings...)
	if cfg.DryRun && err == nil {
		a.printCleanupDryRun(done, in.Namespace(), deployment)
		return nil
	}
	if done.Stopped {
		printf(a.stdout, "Deployment %s/%s has no pods left.\n", in.Namespace(), escape(deployment))
	}
	for _, n := range done.Nodes {
		var changes string
		if n.Uncordon {
			changes += "uncordoned; "
		}
		if n.IncludeInLoadBalancers {
			changes += "back in load balancers; "
		}
		printf(a.stdout, "%s: %sremoved %s\n", escape(n.Name), changes, escape(strings.Join(n.Annotations, ", ")))
	}
	a.printSkipped("Left", done.Skipped)
	for _, what := range done.Deleted {
		printf(a.stdout, "Deleted %s.\n", what)
	}
	if err == nil && len(done.Skipped) == 0 {
		printf(a.stdout, "Cleaned %s; no mark of ours is left.\n", plural(len(done.Nodes), "node"))
	} else if err == nil {
		printf(a.stdout, "Cleaned %s of the installation in namespace %s.\n", plural(len(done.Nodes), "node"), in.Namespace())
	}
	return err
}

func (a *app) printCleanupDryRun(done admin.Cleaned, namespace, deployment string) {
	printf(a.stdout, "Dry run: nothing is changed.\n")
	if deployment != "" {
		printf(a.stdout, "Would scale Deployment %s/%s to 0.\n", namespace, escape(deployment))
	}
	for _, n := range done.Nodes {
		if n.Uncordon {
			printf(a.stdout, "%s: would be uncordoned, and lose our marks\n", escape(n.Name))
		} else {
			printf(a.stdout, "%s: would lose our annotations\n", escape(n.Name))
		}
	}
	a.printSkipped("Would leave", done.Skipped)
	printf(a.stdout, "Would delete any ConfigMap and Lease %s/%s.\n", namespace, kube.Name)
}

func (a *app) printSkipped(verb string, skipped map[string]int) {
	for _, owner := range slices.Sorted(maps.Keys(skipped)) {
		reason := "owned by the installation in namespace " + owner + ". If that is gone, run: node-recycler cleanup -n " + owner
		if owner == "" {
			reason = "the marks name no owner, and may belong to another installation."
		}
		printf(a.stdout, "%s %s alone: %s\n", verb, plural(skipped[owner], "node"), escape(reason))
	}
}
