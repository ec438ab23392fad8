package cli

import (
	"context"

	"github.com/spf13/cobra"

	"node-recycler/internal/config"
	"node-recycler/internal/controller"
)

func (a *app) runCommand() *cobra.Command {
	return a.build(command{
		use: defaultCommand, heading: clusterCommands,
		short:  "Run the controller (the default)",
		groups: config.Groups,
		run: func(ctx context.Context, cfg *config.Config, _ []string) error {
			return controller.Run(ctx, cfg, a.stdout, buildVersion())
		},
	})
}

func (a *app) agentCommand() *cobra.Command {
	return a.build(command{
		use: "agent", heading: clusterCommands,
		short:         "Copy the metadata server's notices onto this machine's Node",
		groups:        []config.Group{config.Cluster, config.Logging},
		extraSettings: []string{"node-name", "dry-run", "metrics-listen-address", "metrics-path"},
		run: func(ctx context.Context, cfg *config.Config, _ []string) error {
			return controller.RunAgent(ctx, cfg, a.stdout, buildVersion())
		},
	})
}
