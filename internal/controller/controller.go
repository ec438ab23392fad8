// Package controller owns the running process, as a controller or as an agent. It
// builds the adapters from the settings, serves the probes and holds the Lease.
// It must not know the command line, or decide anything about a node.
package controller

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"node-recycler/internal/backoff"
	"node-recycler/internal/config"
	"node-recycler/internal/controller/gate"
	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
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
	gate    *gate.Gate
	// patience is how long a leader goes without credentials before it gives way. It doubles each time.
	patience time.Duration

	cluster atomic.Pointer[kube.Cluster]  // nil until the cache is filled
	killer  atomic.Pointer[killer.Killer] // nil on a standby
	preview atomic.Pointer[plan.Result]   // the plan that a standby shows
	// previewing makes requests that come together share one preview. Any pod can send them.
	previewing sync.Mutex
	workloads  *workloadSurveys
}

// Run runs one replica of the controller until ctx ends.
func Run(ctx context.Context, cfg *config.Config, logs io.Writer, version string) (err error) {
	c := &controller{patience: firstPatience}
	c.process, err = newProcess(cfg, logs, version, report.NewMetrics(version, c.plan))
	if err != nil {
		return err
	}
	c.webhook, err = NewWebhook(cfg, c.log, c.metrics.CountDelivery)
	if err != nil {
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
	checks := map[string]func(context.Context, *fleet.Node) []fleet.Finding{}
	for _, p := range c.clouds.Providers {
		checks[p.Scheme()] = p.Check
	}
	c.gate = gate.New(gate.Options{
		Access: c.checkAccess, Clouds: checks, Now: time.Now, Report: func(failures []fleet.Finding) { c.logFindings(ctx, failures) },
	})
	if !cfg.DryRun {
		c.health.Require("permissions", c.gate.Ready)
	}
	c.health.Stuck = func() error {
		if k := c.killer.Load(); k != nil {
			return k.Stuck()
		}
		return nil
	}
	c.workloads = newWorkloadSurveys(c.client.SurveyWorkloads)
	past := &history.Cache{Source: c.client}
	page := &report.PageOptions{Latest: c.plan, History: past.Read, Workloads: c.workloads.latest, Version: version}
	if cfg.DryRun {
		page.Banner = "Dry run: this is only a plan, and nothing is done."
		page.DryRun = c.describeDryRun
	}
	return c.serve(ctx, page, c.run)
}

// checkAccess checks the permissions in Kubernetes, and the credentials for the queue.
func (c *controller) checkAccess(ctx context.Context) []fleet.Finding {
	queue := slices.DeleteFunc(c.clouds.CheckQueue(ctx, nil), func(f fleet.Finding) bool { return f.Stops == fleet.NoWork })
	return append(c.client.CheckAccess(ctx), queue...)
}

func (c *controller) run(ctx context.Context) error {
	for _, warning := range c.cfg.CalendarWarnings(time.Now()) {
		c.log.Warn(warning)
	}
	for {
		switch err := c.standByThenLead(ctx); {
		case errors.Is(err, kube.ErrLeaseLost):
			c.log.Warn("Lost the lease; standing by")
		case errors.Is(err, errNoCredentials):
			c.log.Warn("Gave up the lease, as this replica has no usable cloud credentials and another may have")
			backoff.Sleep(ctx, takeoverTime)
		default:
			return err
		}
	}
}

// standByThenLead fills a cache, waits for the Lease, and leads until the Lease
// is lost or ctx ends.
func (c *controller) standByThenLead(ctx context.Context) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ifLeading := func(notify func(*killer.Killer, string)) func(string) {
		return func(node string) {
			if k := c.killer.Load(); k != nil {
				notify(k, node)
			}
		}
	}
	changed := ifLeading((*killer.Killer).Changed)
	cluster := c.client.Watch(ctx, changed, ifLeading((*killer.Killer).PodsChanged))
	cluster.WatchNamespaces(func() { changed("") }, ifLeading((*killer.Killer).NamespacesChanged))
	if cluster.WaitSynced(ctx) != nil {
		return nil //nolint:nilerr // it fails only when we are told to stop
	}
	c.cluster.Store(cluster)
	defer c.cluster.Store(nil)
	nodes := func() []*fleet.Node { return cluster.Snapshot().Nodes }
	background.Go(func() { c.workloads.repeatWhileShown(ctx, nodes) })
	// A standby checks its permissions too, so that a rollout with a bad key does not look ready.
	if !c.cfg.DryRun {
		background.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) { c.gate.Check(ctx, nodes) }, gate.Interval)
		})
	}
	if c.cfg.DryRun || !c.cfg.LeaderElect {
		c.lead(ctx, cluster)
		return nil
	}
	c.log.Info("Standing by for the lease")
	err := c.client.Lead(ctx, func(ctx context.Context) {
		// The cache may not have the previous leader's last writes yet.
		c.retry(ctx, "catch up with the cluster", cluster.CatchUp)
		background.Go(func() { stop(c.awaitLackOfCredentials(ctx, cluster)) })
		c.lead(ctx, cluster)
	})
	if err == nil && errors.Is(context.Cause(ctx), errNoCredentials) {
		return errNoCredentials
	}
	return err
}

// describeDryRun returns what a command in this pod needs to make the same plan.
func (c *controller) describeDryRun() *fleet.DryRun {
	run := &fleet.DryRun{Settings: c.cfg.Publish(), VMs: map[string]fleet.VM{}}
	if res := c.plan(); res != nil {
		for _, e := range res.Entries {
			if e.Node.KnowsVM() {
				run.VMs[e.Node.UID] = e.Node.State.VM
			}
		}
	}
	return run
}

// plan returns the leader's own plan. A standby computes one from its cache.
func (c *controller) plan() *plan.Result {
	if k := c.killer.Load(); k != nil {
		if res := k.Plan(); res != nil {
			c.preview.Store(nil)
			return res
		}
	}
	cluster := c.cluster.Load()
	if cluster == nil {
		return nil
	}
	c.previewing.Lock()
	defer c.previewing.Unlock()
	res := c.preview.Load()
	if res == nil || time.Since(res.Now) > previewMaxAge {
		snapshot := cluster.Snapshot()
		snapshot.NamespacesOn = cluster.NamespacesOnAll()
		// If no other replica held the Lease, a standby would take it.
		snapshot.HasLeader = c.cfg.LeaderElect && !c.cfg.DryRun
		res = plan.Preview(&c.cfg.Plan, snapshot, time.Now().UTC())
		c.preview.Store(res)
	}
	return res
}
