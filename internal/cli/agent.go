package cli

import (
	"context"

	"github.com/spf13/cobra"

	"node-recycler/internal/agent"
	"node-recycler/internal/config"
	"node-recycler/internal/report"
)

func (a *app) agentCommand() *cobra.Command {
	return a.build(command{
		use: "agent", heading: serveCommands,
		short:  "Copy the metadata server's notices onto this machine's Node",
		groups: []config.Group{config.Cluster, config.Logging},
		also:   []string{"node-name", "dry-run", "metrics-listen-address", "metrics-path"},
		run:    func(ctx context.Context, cfg *config.Config, _ []string) error { return a.agent(ctx, cfg) },
	})
}

func (a *app) agent(ctx context.Context, cfg *config.Config) error {
	if cfg.NodeName == "" {
		return badInput("NODE_NAME is not set; give the name of the Node that this agent runs on, from the pod's spec.nodeName")
	}
	p, err := a.newProcess(cfg, report.NewAgentMetrics(buildVersion()))
	if err != nil {
		return err
	}
	health := &agent.Health{}
	p.health.Require("notices", health.Err)
	return p.serve(ctx, nil, func(ctx context.Context) error {
		return agent.Run(ctx, agent.Options{
			Node: cfg.NodeName, Feeds: newClouds(cfg, nil).feeds, Store: p.client, Log: p.log, DryRun: cfg.DryRun, Health: health,
		})
	})
}
