package controller

import (
	"context"
	"errors"
	"io"

	"github.com/sirupsen/logrus"

	"node-recycler/internal/admin"
	"node-recycler/internal/agent"
	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/report"
)

// process is what the controller and the agent have in common.
type process struct {
	cfg     *config.Config
	log     *logrus.Entry
	metrics *report.Metrics
	health  *report.Health
	client  admin.Client
}

func newProcess(cfg *config.Config, logs io.Writer, version string, metrics *report.Metrics) (p *process, err error) {
	level, _ := logrus.ParseLevel(cfg.LogLevel) // config accepts only levels that logrus knows
	p = &process{cfg: cfg, metrics: metrics, health: report.NewHealth()}
	p.log = report.NewLogger(logs, cfg.LogFormat == "json", level, version)
	p.client, err = Connect(cfg, p.log, p.observe)
	return p, err
}

func (p *process) observe(call fleet.Call) {
	p.metrics.Observe(call)
	p.health.Observe(call)
}

// serve answers probes and scrapes for as long as work runs.
func (p *process) serve(ctx context.Context, page *report.PageOptions, work func(context.Context) error) error {
	server, err := report.Listen(report.ServerOptions{
		Address: p.cfg.MetricsAddress, MetricsPath: p.cfg.MetricsPath, Metrics: p.metrics, Health: p.health, Page: page,
		Public: p.cfg.PublicStatusPage,
	})
	if err != nil {
		return err
	}
	p.log.WithFields(logrus.Fields{"address": server.Addr().String(), "api": p.client.Host()}).Info("Started")
	for _, warning := range p.cfg.Warnings {
		p.log.Warn(warning)
	}
	ctx, stop := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(ctx)
		stop()
	}()
	err = work(ctx)
	stop()
	err = errors.Join(err, <-served)
	if err == nil {
		p.log.Info("Stopped")
	}
	return err
}

// RunAgent runs the agent of one node until ctx ends.
func RunAgent(ctx context.Context, cfg *config.Config, logs io.Writer, version string) error {
	if cfg.NodeName == "" {
		return input.Errorf("NODE_NAME is not set; give the name of the Node that this agent runs on, from the pod's spec.nodeName")
	}
	p, err := newProcess(cfg, logs, version, report.NewAgentMetrics(version))
	if err != nil {
		return err
	}
	health := &agent.Health{}
	p.health.Require("notices", health.Err)
	return p.serve(ctx, nil, func(ctx context.Context) error {
		return agent.Run(ctx, agent.Options{
			Node: cfg.NodeName, Feeds: NewClouds(cfg, nil).feeds, Store: p.client, Log: p.log, DryRun: cfg.DryRun, Health: health,
		})
	})
}
