package cli

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/kube"
)

func (a *app) cleanupCommand() *cobra.Command {
	var stop, uninstalled string
	cmd := &cobra.Command{
		Use: "cleanup", GroupID: clusterCommands, Args: noArgs,
		Short: "On uninstall, undo an installation's cordons, labels and annotations",
		Long: `Undo one installation's cordons, labels and annotations on the nodes, reattach
its detached pods, then delete its placeholders, ConfigMap and Lease. It refuses
while its controller holds the lease, and can safely be run again. Cordons that
others made stay. If SURGE has left a VM, it prints the commands that remove it.

Nodes that another installation owns are left alone. -n may name an installation
that is gone. With no controller in the cluster and no -n, all nodes are cleaned,
except those of an owner whose Lease has a leader or may not be read.`,
		Example: `  node-recycler cleanup --dry-run
  node-recycler cleanup --stop-deployment node-recycler`,
		RunE: a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error {
			return a.cleanup(ctx, cfg, stop, uninstalled)
		}),
	}
	cmd.Flags().StringVar(&stop, "stop-deployment", "", "first scale the controller's Deployment of this `name` to 0, and wait for its pods to go")
	cmd.Flags().StringVar(&uninstalled, "after-uninstall", "", "do nothing while the controller's Deployment of this `name` exists; otherwise first wait for its pods to go")
	cmd.MarkFlagsMutuallyExclusive("stop-deployment", "after-uninstall")
	return withSettings(cmd, []config.Group{config.Cluster}, "dry-run")
}

func (a *app) cleanup(ctx context.Context, cfg *config.Config, stop, uninstalled string) error {
	in, err := a.connect(ctx, cfg)
	if err != nil {
		return err
	}
	var done admin.Cleaned
	if uninstalled != "" {
		done, err = in.CleanupAfterUninstall(ctx, uninstalled)
	} else {
		done, err = in.Cleanup(ctx, stop)
	}
	if done.Installed != "" {
		printf(a.stdout, "Deployment %s/%s exists, so the controller is installed and nothing was cleaned.\n", in.Namespace(), escape(done.Installed))
		return nil
	}
	a.warn(done.Warnings...)
	for _, surge := range done.Surges {
		printf(a.stderr, "warning: %s\n", escapeLines(surge))
	}
	if cfg.DryRun {
		printf(a.stdout, "Dry run: nothing is changed.\n")
	}
	if done.Stopped {
		printf(a.stdout, "Deployment %s/%s has no pods left.\n", in.Namespace(), escape(stop))
	} else if cfg.DryRun && stop != "" {
		printf(a.stdout, "Would scale Deployment %s/%s to 0.\n", in.Namespace(), escape(stop))
	}
	a.printCleaned(done, cfg.DryRun)
	switch {
	case err != nil:
		return err
	case cfg.DryRun:
		printf(a.stdout, "Would delete any ConfigMap and Lease %s/%s.\n", in.Namespace(), kube.Name)
	case len(done.Skipped) > 0 && in.NotFound != nil && cfg.Namespace == "":
		printf(a.stdout, "Cleaned %s.\n", plural(len(done.Nodes), "node"))
	case len(done.Surges) > 0:
		printf(a.stdout, "Cleaned %s, but %s may be left: see the warnings.\n", plural(len(done.Nodes), "node"), plural(len(done.Surges), "extra VM"))
	case len(done.Skipped) > 0:
		printf(a.stdout, "Cleaned %s of the installation in namespace %s.\n", plural(len(done.Nodes), "node"), in.Namespace())
	default:
		printf(a.stdout, "Cleaned %s; no mark of ours is left.\n", plural(len(done.Nodes), "node"))
	}
	return nil
}

func (a *app) printCleaned(done admin.Cleaned, dryRun bool) {
	for _, n := range done.Nodes {
		changes := "removed " + cmp.Or(strings.Join(n.Annotations, ", "), "no annotation")
		if n.IncludeInLoadBalancers {
			changes = "back in load balancers; " + changes
		}
		switch {
		case dryRun && n.Uncordon:
			changes = "would be uncordoned, and lose our marks"
		case dryRun:
			changes = "would lose our annotations"
		case n.Uncordon:
			changes = "uncordoned; " + changes
		}
		printf(a.stdout, "%s: %s\n", escape(n.Name), escape(changes))
	}
	for _, owner := range slices.Sorted(maps.Keys(done.Skipped)) {
		reason := "owned by the installation in namespace " + owner + ". If that is gone, run: node-recycler cleanup -n " + owner
		if owner == "" {
			reason = "the marks name no owner, and may belong to another installation."
		}
		printf(a.stdout, "Leaving %s alone: %s\n", plural(done.Skipped[owner], "node"), escape(reason))
	}
	deleted, reattached := "Deleted", "Reattached"
	if dryRun {
		deleted, reattached = "Would delete", "Would reattach"
	}
	for _, pod := range done.Reattached {
		printf(a.stdout, "%s pod %s to its ReplicaSet.\n", reattached, escape(pod))
	}
	for _, pod := range done.Orphans {
		printf(a.stdout, "%s detached pod %s, which no ReplicaSet would adopt.\n", deleted, escape(pod))
	}
	if done.Placeholders > 0 {
		printf(a.stdout, "%s %s.\n", deleted, plural(done.Placeholders, "placeholder pod"))
	}
	for _, what := range done.Deleted {
		printf(a.stdout, "Deleted %s.\n", what)
	}
}
