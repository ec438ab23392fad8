package controller

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/wait"

	"node-recycler/internal/admin"
	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
	"node-recycler/internal/report"
	"node-recycler/killer"
	"node-recycler/kube"
)

const (
	maxLoggedWorkloads = 20
	// flushTimeout bounds the last writes of a leader.
	flushTimeout = 2 * time.Second
)

var retryBackoff = backoff.Backoff{First: time.Second, Max: 30 * time.Second}

type wallClock struct{}

func (wallClock) Now() time.Time                         { return time.Now() }
func (wallClock) After(d time.Duration) <-chan time.Time { return time.After(d) }

// lead runs the killer, and everything else that only one replica may run, until ctx ends.
func (c *controller) lead(ctx context.Context, cluster *kube.Cluster) {
	if ctx.Err() != nil {
		return
	}
	c.health.SetStandby(false)
	c.metrics.SetLeader(true)
	defer c.health.SetStandby(true)
	defer c.metrics.SetLeader(false)

	clouds := map[string]fleet.Cloud{}
	for _, p := range c.clouds.Providers {
		clouds[p.Scheme()] = p
	}
	// The metrics come first, so that they already count whatever the log shows.
	sinks := []func(fleet.Event){c.metrics.Record, func(e fleet.Event) { report.LogEvent(c.log, e) }}
	var post func(fleet.Event)
	var background sync.WaitGroup
	defer background.Wait()
	if c.cfg.DryRun {
		c.log.Info("Dry run: planning only")
	} else {
		c.log.WithField("namespace", c.client.Namespace()).Info("Leading")
		events := c.client.Events(ctx)
		defer events.Close()
		sinks = append(sinks, events.Record)
		if c.webhook != nil {
			post = c.webhook.Record
		}
		c.startBackgroundWork(ctx, &background, cluster)
	}

	k := killer.New(killer.Options{
		ReadAlerts: c.alertReader(), NamespacesOn: cluster.NamespacesOn,
		Settings: &c.cfg.Plan, Interval: c.cfg.Interval, DryRun: c.cfg.DryRun,
		Cluster: cluster, Clouds: clouds, Hooks: c.clouds.aws,
		Clock: wallClock{}, Preflight: c.gate.Preflight, NewRequestID: uuid.NewString, Post: post,
		Record: func(e fleet.Event) {
			for _, record := range sinks {
				record(e)
			}
		},
	})
	c.killer.Store(k)
	defer c.killer.Store(nil)
	c.preview.Store(nil)
	c.whilePosting(ctx, k.Run)
	// Once the lease is lost, the next leader may be writing already. It goes on from what is stored.
	if !errors.Is(context.Cause(ctx), kube.ErrLeaseLost) {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if err := k.Flush(last); err != nil {
			c.log.WithError(err).Warn("Stopping without having stored the latest results; the next leader reports them")
		}
	}
}

// whilePosting runs the webhook until a moment after run has returned, so that it posts the events of the shutdown.
func (c *controller) whilePosting(ctx context.Context, run func(context.Context)) {
	if c.webhook != nil {
		var delivering sync.WaitGroup
		delivery, stop := context.WithCancel(context.WithoutCancel(ctx))
		delivering.Go(func() { c.webhook.Run(delivery) })
		defer delivering.Wait()
		defer stop()
	}
	run(ctx)
}

// startBackgroundWork starts what a leader does besides planning and retiring.
func (c *controller) startBackgroundWork(ctx context.Context, background *sync.WaitGroup, cluster *kube.Cluster) {
	nodes := func() []*fleet.Node { return cluster.Snapshot().Nodes }
	background.Go(func() {
		c.retry(ctx, "publish the settings", func(ctx context.Context) error { return c.client.PublishSettings(ctx, c.cfg.Publish()) })
	})
	background.Go(func() {
		c.logFindings(ctx, admin.CheckSelection(c.cfg, c.clouds.Providers, nodes()))
		findings := c.client.CheckSurvey(ctx, c.workloads.survey(ctx, nodes()))
		c.logFindings(ctx, findings[:min(len(findings), maxLoggedWorkloads)])
		if len(findings) > maxLoggedWorkloads {
			c.log.Warn("More workloads have warnings; `node-recycler check` lists them all")
		}
	})
	if queue := c.clouds.queue; queue.URL != "" {
		queue.Log, queue.Count, queue.CountNodes = c.log, c.metrics.CountQueueMessage, c.metrics.SetQueueNodes
		background.Go(func() {
			c.logFindings(ctx, slices.DeleteFunc(c.clouds.CheckQueue(ctx, nodes()), func(f fleet.Finding) bool { return f.Verdict != fleet.Failure }))
		})
		background.Go(func() { c.clouds.aws.Queue(queue, cluster).Run(ctx) })
	}
	if c.cfg.CleanShutdownPods {
		background.Go(func() { wait.UntilWithContext(ctx, c.deleteShutdownPods, c.cfg.Interval) })
	}
}

func (c *controller) deleteShutdownPods(ctx context.Context) {
	pods, err := c.client.SweepShutdownPods(ctx)
	for _, pod := range pods {
		c.log.WithField("pod", pod).Info("Deleted a dead pod that a node shutdown left behind")
	}
	if err != nil && ctx.Err() == nil {
		c.log.WithError(err).Warn("Could not delete the pods that node shutdowns left behind, and will try again")
	}
}

// retry calls try, with backoff, until it succeeds or ctx ends.
func (c *controller) retry(ctx context.Context, action string, try func(context.Context) error) {
	for failures := 1; ; failures++ {
		err := try(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		c.log.WithError(err).Warn("Could not " + action + ", and will try again")
		retryBackoff.Wait(ctx, failures)
	}
}

func (c *controller) logFindings(ctx context.Context, findings []fleet.Finding) {
	if ctx.Err() != nil {
		return // The check was cancelled, so the findings may be wrong.
	}
	for _, f := range findings {
		entry := c.log.WithFields(logrus.Fields{"check": f.Subject, "fix": f.Fix})
		switch f.Verdict {
		case fleet.Failure:
			entry.Error("Check failed: " + f.Subject + ": " + f.Detail)
		case fleet.Warning:
			entry.Warn(f.Subject + ": " + f.Detail)
		}
	}
}
