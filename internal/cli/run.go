package cli

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"node-recycler/internal/config"
	"node-recycler/internal/controller/gate"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/internal/report"
	"node-recycler/killer"
	"node-recycler/kube"
)

// previewLife is how long a standby reuses the plan that it shows.
const previewLife = time.Second

func (a *app) runCommand() *cobra.Command {
	return a.build(command{
		use: defaultCommand, heading: serveCommands,
		short:  "Run the controller (the default)",
		groups: config.Groups(),
		run:    func(ctx context.Context, cfg *config.Config, _ []string) error { return a.run(ctx, cfg) },
	})
}

// process is what the commands that run in a cluster have in common.
type process struct {
	cfg     *config.Config
	log     *logrus.Entry
	metrics *report.Metrics
	health  *report.Health
	client  *kube.Client
}

func (a *app) newProcess(cfg *config.Config, metrics *report.Metrics) (*process, error) {
	level, err := logrus.ParseLevel(cfg.LogLevel)
	if err != nil {
		return nil, badInput("LOG_LEVEL: %w", err)
	}
	p := &process{cfg: cfg, metrics: metrics, health: report.NewHealth()}
	p.log = report.NewLogger(a.stdout, cfg.LogFormat == "json", level, buildVersion())
	options := kubeOptions(cfg)
	options.Log, options.Observe = p.log, p.observe
	if p.client, err = kube.Connect(options); err != nil {
		return nil, inputError{err}
	}
	return p, nil
}

func (p *process) observe(call fleet.Call) {
	p.metrics.Observe(call)
	p.health.Observe(call)
}

// serve answers probes and scrapes for as long as work runs.
func (p *process) serve(ctx context.Context, page *report.PageOptions, work func(context.Context) error) error {
	keepMemoryLean()
	server, err := report.Listen(report.ServerOptions{
		Address: p.cfg.MetricsAddress, MetricsPath: p.cfg.MetricsPath, Metrics: p.metrics, Health: p.health, Page: page,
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
	if err = errors.Join(err, <-served); err == nil {
		p.log.Info("Stopped")
	}
	return err
}

// controller is one replica: a standby, and for some terms the leader.
type controller struct {
	*process
	clouds  clouds
	webhook *report.Webhook // nil for none

	// Each is nil until there is one: a filled cache, and while leading the rest.
	cluster atomic.Pointer[kube.Cluster]
	killer  atomic.Pointer[killer.Killer]
	gate    atomic.Pointer[gate.Gate]
	preview atomic.Pointer[plan.Result]
}

func (a *app) run(ctx context.Context, cfg *config.Config) (err error) {
	c := &controller{}
	if c.process, err = a.newProcess(cfg, report.NewMetrics(buildVersion(), c.plan)); err != nil {
		return err
	}
	c.clouds = newClouds(cfg, c.observe)
	if cfg.Webhook.URL != "" {
		options := webhookOptions(cfg)
		options.Log, options.Count = c.log, c.metrics.CountDelivery
		if c.webhook, err = report.NewWebhook(options); err != nil {
			return inputError{err}
		}
	}
	c.health.SetStandby(true)
	c.health.RequireCache(func() bool { return c.cluster.Load() != nil })
	c.health.Require("permissions", func() error {
		if g := c.gate.Load(); g != nil {
			return g.Ready()
		}
		return nil
	})
	c.health.SetLiveness(func() error {
		if k := c.killer.Load(); k != nil {
			return k.Stuck()
		}
		return nil
	})
	page := &report.PageOptions{Latest: c.plan, Version: buildVersion()}
	if cfg.DryRun {
		page.Banner = "Dry run: this is only a plan, and nothing is done."
	}
	return c.serve(ctx, page, c.work)
}

func (c *controller) work(ctx context.Context) error {
	for _, warning := range c.cfg.CalendarWarnings(time.Now()) {
		c.log.Warn(warning)
	}
	if c.webhook != nil {
		var delivering sync.WaitGroup
		delivery, stop := context.WithCancel(context.WithoutCancel(ctx))
		delivering.Go(func() { c.webhook.Run(delivery) })
		defer delivering.Wait()
		defer stop()
	}
	for {
		if err := c.term(ctx); !errors.Is(err, kube.ErrLeaseLost) {
			return err
		}
		c.log.Warn("Lost the lease; standing by")
	}
}

// term fills a cache, waits for the lease, and leads until that or ctx ends.
func (c *controller) term(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	toLeader := func(tell func(*killer.Killer, string)) func(string) {
		return func(node string) {
			if k := c.killer.Load(); k != nil {
				tell(k, node)
			}
		}
	}
	cluster := c.client.Watch(ctx, toLeader((*killer.Killer).Changed), toLeader((*killer.Killer).PodsChanged))
	if cluster.WaitSynced(ctx) != nil {
		return nil //nolint:nilerr // it fails only when we are told to stop
	}
	c.cluster.Store(cluster)
	defer c.cluster.Store(nil)
	if c.cfg.DryRun || !c.cfg.LeaderElect {
		c.lead(ctx, cluster)
		return nil
	}
	c.log.Info("Standing by for the lease")
	return c.client.Lead(ctx, func(ctx context.Context) {
		// The cache may lag behind the last leader's final writes.
		c.insist(ctx, "catch up with the cluster", cluster.CatchUp)
		c.lead(ctx, cluster)
	})
}

// plan is the leader's own plan, or on a standby the same from the cache.
func (c *controller) plan() *plan.Result {
	if k := c.killer.Load(); k != nil {
		if res := k.Plan(); res != nil {
			return res
		}
	}
	cluster := c.cluster.Load()
	if cluster == nil {
		return nil
	}
	res := c.preview.Load()
	if res == nil || time.Since(res.Now) > previewLife {
		res = plan.Preview(&c.cfg.Plan, cluster.Snapshot(), time.Now().UTC())
		c.preview.Store(res)
	}
	return res
}
