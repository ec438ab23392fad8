package cli

import (
	"context"

	"github.com/spf13/cobra"

	"node-recycler/internal/config"
	"node-recycler/internal/controller"
	"node-recycler/kube"
)

func (a *app) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: defaultCommand, GroupID: clusterCommands, Args: noArgs,
		Short: "Run the controller (the default)",
		RunE: a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error {
			return controller.Run(ctx, cfg, a.stdout, buildVersion())
		}),
	}
	return withSettings(cmd, config.Groups)
}

func (a *app) agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "agent", GroupID: clusterCommands, Args: noArgs,
		Short: "Copy the metadata server's notices onto this machine's Node",
		RunE: a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error {
			return controller.RunAgent(ctx, cfg, a.stdout, buildVersion())
		}),
	}
	return withSettings(cmd, []config.Group{config.Cluster, config.Logging}, "node-name", "dry-run", "metrics-listen-address", "metrics-path")
}

// placeholderCommand is what a placeholder pod runs. It reads no settings.
func placeholderCommand() *cobra.Command {
	return &cobra.Command{
		Use: kube.PlaceholderCommand, Hidden: true, Args: noArgs,
		Short: "Do nothing until a signal comes",
		Run:   func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() },
	}
}
