package cli

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/sirupsen/logrus"

	"node-recycler/internal/controller/gate"
	"node-recycler/internal/fleet"
	"node-recycler/internal/report"
	"node-recycler/killer"
	"node-recycler/kube"
)

const (
	// longestRetry is the longest wait between attempts at what a leader must do.
	longestRetry       = 30 * time.Second
	maxLoggedWorkloads = 20
)

type wallClock struct{}

func (wallClock) Now() time.Time                         { return time.Now() }
func (wallClock) After(d time.Duration) <-chan time.Time { return time.After(d) }

// lead runs the killer, and all else that only one replica may, until ctx ends.
func (c *controller) lead(ctx context.Context, cluster *kube.Cluster) {
	if ctx.Err() != nil {
		return
	}
	c.health.SetStandby(false)
	c.metrics.SetLeader(true)
	defer c.health.SetStandby(true)
	defer c.metrics.SetLeader(false)

	sinks := []func(fleet.Event){report.NewEventLog(c.log).Record, c.metrics.Record}
	checks := map[string]func(context.Context, *fleet.Node) []fleet.Finding{}
	for scheme, cloud := range c.clouds.byScheme {
		checks[scheme] = cloud.check
	}
	gate := gate.New(gate.Options{Access: c.client.CheckAccess, Clouds: checks, Now: time.Now, Report: func(f []fleet.Finding) { logFindings(ctx, c.log, f) }})
	var side sync.WaitGroup
	defer side.Wait()
	if c.cfg.DryRun {
		c.log.Info("Dry run: planning only")
	} else {
		c.log.WithField("namespace", c.client.Namespace()).Info("Leading")
		events := c.client.Events(ctx)
		defer events.Close()
		if sinks = append(sinks, events.Record); c.webhook != nil {
			sinks = append(sinks, c.webhook.Record)
		}
		c.gate.Store(gate)
		defer c.gate.Store(nil)
		c.startSideWork(ctx, &side, cluster, gate)
	}

	k := killer.New(killer.Options{
		Settings: &c.cfg.Plan, Interval: c.cfg.Interval, DryRun: c.cfg.DryRun,
		Cluster: cluster, Clouds: c.clouds.forKiller(), Hooks: c.clouds.aws,
		Clock: wallClock{}, Preflight: gate.Preflight, NewRequestID: uuid.NewString,
		Record: func(e fleet.Event) {
			for _, record := range sinks {
				record(e)
			}
		},
	})
	c.killer.Store(k)
	defer c.killer.Store(nil)
	c.preview.Store(nil)
	k.Run(ctx)
}

// startSideWork starts what a leader does besides planning and retiring.
func (c *controller) startSideWork(ctx context.Context, side *sync.WaitGroup, cluster *kube.Cluster, g *gate.Gate) {
	side.Go(func() {
		for ok := true; ok; ok = sleep(ctx, gate.Interval) {
			g.Check(ctx, func() []*fleet.Node { return cluster.Snapshot().Nodes })
		}
	})
	side.Go(func() {
		c.insist(ctx, "publish the settings", func(ctx context.Context) error { return c.client.PublishSettings(ctx, c.cfg.Publish()) })
	})
	side.Go(func() {
		nodes := cluster.Snapshot().Nodes
		logFindings(ctx, c.log, checkSelection(c.cfg, c.clouds, nodes))
		findings := c.client.CheckWorkloads(ctx, nodes)
		logFindings(ctx, c.log, findings[:min(len(findings), maxLoggedWorkloads)])
		if len(findings) > maxLoggedWorkloads {
			c.log.Warn("More workloads need a look: `node-recycler check` lists them all")
		}
	})
	if c.cfg.Queue.URL != "" {
		options := queueOptions(c.cfg)
		options.Log, options.Count = c.log, c.metrics.CountQueueMessage
		side.Go(func() {
			logFindings(ctx, c.log, slices.DeleteFunc(c.clouds.aws.CheckQueue(ctx, options), noFailure))
		})
		side.Go(func() { c.clouds.aws.Queue(options, cluster).Run(ctx) })
	}
	if c.cfg.CleanShutdownPods {
		side.Go(func() { c.sweep(ctx) })
	}
}

func (c *controller) sweep(ctx context.Context) {
	for ok := true; ok; ok = sleep(ctx, c.cfg.Interval) {
		pods, err := c.client.SweepShutdownPods(ctx)
		for _, pod := range pods {
			c.log.WithField("pod", pod).Info("Deleted a dead pod that a node shutdown left behind")
		}
		if err != nil && ctx.Err() == nil {
			c.log.WithError(err).Warn("Could not clean up after node shutdowns, and will try again")
		}
	}
}

// insist does something, with backoff, until it succeeds or ctx ends.
func (c *controller) insist(ctx context.Context, doing string, do func(context.Context) error) {
	for wait := time.Second; ; wait = min(2*wait, longestRetry) {
		err := do(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		c.log.WithError(err).Warn("Could not " + doing + ", and will try again")
		sleep(ctx, wait)
	}
}

// sleep waits, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func noFailure(f fleet.Finding) bool { return f.Verdict != fleet.Failure }

func logFindings(ctx context.Context, log *logrus.Entry, findings []fleet.Finding) {
	for _, f := range findings {
		entry := log.WithFields(logrus.Fields{"check": f.Subject, "fix": f.Fix})
		switch {
		case ctx.Err() != nil:
		case f.Verdict == fleet.Failure:
			entry.Error("Check failed: " + f.Subject + ": " + f.Detail)
		case f.Verdict == fleet.Warning:
			entry.Warn(f.Subject + ": " + f.Detail)
		}
	}
}
