// Package controller owns the running process, as a controller or as an agent. It
// builds the adapters from the settings, serves the probes and holds the Lease.
// It must not know the command line, or decide anything about a node.
package controller

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"node-recycler/internal/config"
	"node-recycler/internal/controller/gate"
	"node-recycler/internal/plan"
	"node-recycler/internal/report"
	"node-recycler/killer"
	"node-recycler/kube"
)

// previewMaxAge is how long a standby reuses the plan that it shows.
const previewMaxAge = time.Second

// controller is one replica. It is a standby, except while it holds the Lease.
type controller struct {
	*process
	clouds  Clouds
	webhook *report.Webhook // nil if there is none

	cluster atomic.Pointer[kube.Cluster]  // nil until the cache is filled
	killer  atomic.Pointer[killer.Killer] // nil on a standby
	gate    atomic.Pointer[gate.Gate]     // nil on a standby and in a dry run
	preview atomic.Pointer[plan.Result]   // the plan that a standby shows
}

// Run runs one replica of the controller until ctx ends.
func Run(ctx context.Context, cfg *config.Config, logs io.Writer, version string) (err error) {
	c := &controller{}
	if c.process, err = newProcess(cfg, logs, version, report.NewMetrics(version, c.plan)); err != nil {
		return err
	}
	if c.webhook, err = NewWebhook(cfg, c.log, c.metrics.CountDelivery); err != nil {
		return err
	}
	cfg.Plan.Installation = c.client.Namespace()
	c.clouds = NewClouds(cfg, c.observe)
	c.health.SetStandby(true)
	c.health.Require("cache", func() error {
		if c.cluster.Load() == nil {
			return errors.New("not synced with the API server")
		}
		return nil
	})
	c.health.Require("permissions", func() error {
		if g := c.gate.Load(); g != nil {
			return g.Ready()
		}
		return nil
	})
	c.health.Stuck = func() error {
		if k := c.killer.Load(); k != nil {
			return k.Stuck()
		}
		return nil
	}
	page := &report.PageOptions{Latest: c.plan, Version: version}
	if cfg.DryRun {
		page.Banner = "Dry run: this is only a plan, and nothing is done."
	}
	return c.serve(ctx, page, c.run)
}

func (c *controller) run(ctx context.Context) error {
	for _, warning := range c.cfg.CalendarWarnings(time.Now()) {
		c.log.Warn(warning)
	}
	if c.webhook != nil {
		// The webhook stops last, so that it can post the events of the shutdown.
		var delivering sync.WaitGroup
		delivery, stop := context.WithCancel(context.WithoutCancel(ctx))
		delivering.Go(func() { c.webhook.Run(delivery) })
		defer delivering.Wait()
		defer stop()
	}
	for {
		if err := c.standByThenLead(ctx); !errors.Is(err, kube.ErrLeaseLost) {
			return err
		}
		c.log.Warn("Lost the lease; standing by")
	}
}

// standByThenLead fills a cache, waits for the Lease, and leads until the Lease
// is lost or ctx ends.
func (c *controller) standByThenLead(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	ifLeading := func(notify func(*killer.Killer, string)) func(string) {
		return func(node string) {
			if k := c.killer.Load(); k != nil {
				notify(k, node)
			}
		}
	}
	cluster := c.client.Watch(ctx, ifLeading((*killer.Killer).Changed), ifLeading((*killer.Killer).PodsChanged))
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
		// The cache may not have the previous leader's last writes yet.
		c.retry(ctx, "catch up with the cluster", cluster.CatchUp)
		c.lead(ctx, cluster)
	})
}

// plan returns the leader's own plan. A standby computes one from its cache.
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
	if res == nil || time.Since(res.Now) > previewMaxAge {
		res = plan.Preview(&c.cfg.Plan, cluster.Snapshot(), time.Now().UTC())
		c.preview.Store(res)
	}
	return res
}
