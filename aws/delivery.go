package aws

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"node-recycler/internal/fleet"
)

const (
	// maxHooks keeps the ledger small enough for a ConfigMap. Further hooks stay on the queue.
	maxHooks = 1000
	// optionalLookupTimeout is how long a notice waits for a look-up that it does not depend on.
	optionalLookupTimeout = 2 * time.Second
)

// delivery handles one receipt of one message. It decides which of the instances that the
// message names are ours, and stores their notices and lifecycle actions.
type delivery struct {
	*Queue
	region      *region
	log         logrus.FieldLogger
	now         time.Time
	redelivered bool // the message has been received before

	cluster   fleet.Snapshot
	nodes     map[string]*fleet.Node // by instance id; those named that pass FILTERS
	instances map[string]instance    // EC2's descriptions of those nodes
}

func (d *delivery) process(ctx context.Context, body string, sent time.Time) (result, error) {
	reports, err := parseMessage(body, sent)
	if err != nil {
		d.log.WithError(err).Warn("Deleting a malformed message")
		return malformed, nil
	}
	if len(reports) == 0 {
		d.log.Debug("Deleting a message that holds no notice")
		return ignored, nil
	}
	if slices.ContainsFunc(reports, report.urgent) {
		ctx = fleet.WithPriority(ctx, fleet.Urgent) // an urgent notice does not wait for a worker
	} else {
		select {
		case d.busy <- struct{}{}:
			defer func() { <-d.busy }()
		case <-time.After(d.opts.VisibilityTimeout): // SQS now delivers the message again
			return failed, fmt.Errorf("all %d workers are busy with other messages", workers)
		case <-ctx.Done():
			return failed, ctx.Err()
		}
	}
	if err := d.findInstances(ctx, reports); err != nil {
		return failed, err
	}
	// A failure for one instance must not stop the notices of the others.
	results, errs := make([]result, len(reports)), make([]error, len(reports))
	for k, r := range reports {
		results[k], errs[k] = d.apply(ctx, r)
	}
	for _, outcome := range []result{failed, left, stored, dropped} {
		if slices.Contains(results, outcome) {
			return outcome, errors.Join(errs...)
		}
	}
	return ignored, nil
}

// findInstances finds the Nodes and the instances that the reports are about.
func (d *delivery) findInstances(ctx context.Context, reports []report) error {
	named := make(map[string]bool, len(reports))
	for _, r := range reports {
		named[r.instance] = true
	}
	d.cluster, d.nodes = d.store.Snapshot(), map[string]*fleet.Node{}
	var ids []string
	for _, n := range d.cluster.Nodes {
		// An instance that joined the cluster twice has two Nodes. Use the newer one.
		if other := d.nodes[n.InstanceID]; named[n.InstanceID] && n.Scope.Filtered && (other == nil || n.Created.After(other.Created)) {
			d.nodes[n.InstanceID] = n
			ids = append(ids, n.InstanceID)
		}
	}

	needTags := d.opts.ManagedTag != "" && !d.isOurTerminateHook(reports[0])
	if !needTags {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, optionalLookupTimeout)
		defer cancel()
	}
	var err error
	if d.instances, err = d.region.describe(ctx, ids); err != nil && needTags {
		return fmt.Errorf("read tags for CHECK_TAG_BEFORE_DRAINING: %w", err)
	}
	return nil
}

// isOurTerminateHook reports whether this is a terminate hook for an instance that the ledger
// records as ours. Such a hook is stored even if the Node or the tag no longer exists.
func (d *delivery) isOurTerminateHook(r report) bool {
	l := &d.cluster.Ledger
	return r.hook != nil && !r.hook.Launch &&
		(slices.ContainsFunc(l.Replacements, func(old fleet.Replacement) bool { return old.Instance == r.instance }) ||
			slices.ContainsFunc(l.Hooks, func(h fleet.Hook) bool { return h.Instance == r.instance }))
}

func (d *delivery) apply(ctx context.Context, r report) (result, error) {
	log := d.log.WithField("instance", r.instance)
	if r.notice != nil {
		log = log.WithField("kind", r.notice.Kind)
	}
	n := d.nodes[r.instance]
	switch {
	case d.isOurTerminateHook(r):
	case n == nil:
		return d.handleUnknown(log, r, "no node that passes FILTERS runs on the instance"), nil
	case d.opts.ManagedTag != "" && !slices.Contains(d.instances[r.instance].tags, d.opts.ManagedTag):
		return d.handleUnknown(log, r, "the instance lacks the tag "+d.opts.ManagedTag), nil
	}
	if d.outOfDate(r, n) {
		log.Info("Ignoring a notice that has ended, or is from before the instance's last start")
		return ignored, nil
	}

	// Store the notice first, so that a problem with the ledger never delays a drain.
	if n != nil && r.notice != nil {
		log = log.WithField("node", n.Name)
		if err := d.storeNotice(ctx, n.Name, r); err != nil {
			return failed, err
		}
	}
	if r.hook != nil {
		log = log.WithField("hook", r.hook.Name)
		if err := d.storeHook(ctx, n, *r.hook); err != nil {
			return failed, err
		}
	}
	log.Log(d.level(), "Stored a notice or a lifecycle action from the queue")
	return stored, nil
}

func (d *delivery) handleUnknown(log *logrus.Entry, r report, why string) result {
	cacheUnreliable := d.cluster.Stale || r.hook != nil && d.cluster.Ledger.Damage != ""
	joining := r.hook != nil && r.hook.Launch && d.now.Sub(r.issued) < fleet.LaunchHookLife
	if d.opts.DeleteIfNodeNotFound && !cacheUnreliable && !joining {
		log.Info("Dropping a message: " + why)
		return dropped
	}
	log.Log(d.level(), "Leaving a message on the queue: "+why)
	return left
}

// level logs a redelivery at debug level, because a message can come back for days.
func (d *delivery) level() logrus.Level {
	if d.redelivered {
		return logrus.DebugLevel
	}
	return logrus.InfoLevel
}

// outOfDate reports whether a notice has ended, or is from before the instance's last start.
// Launch hooks and cancellations are never out of date, because late ones do no harm.
func (d *delivery) outOfDate(r report, n *fleet.Node) bool {
	if r.notice == nil || r.notice.Cancelled {
		return false
	}
	started := d.instances[r.instance].launched
	if started.IsZero() && n != nil && !n.State.VM.Assumed {
		started = n.State.VM.Started
	}
	return canBeDropped(*r.notice, d.now) || r.issued.Before(started.Truncate(time.Second))
}

func (d *delivery) storeNotice(ctx context.Context, node string, r report) error {
	err := d.store.UpdateNotices(ctx, node, fleet.QueueNotices, func(n *fleet.Node, old []fleet.Notice) []fleet.Notice {
		if n.InstanceID != r.instance { // the Node's name now belongs to another instance
			return old
		}
		return withNotice(n, old, *r.notice, d.now)
	})
	if err != nil && !errors.Is(err, fleet.ErrGone) {
		return fmt.Errorf("store a notice on node %s: %w", node, err)
	}
	return nil
}

func (d *delivery) storeHook(ctx context.Context, n *fleet.Node, hook fleet.Hook) error {
	hook.Region, hook.Seen = d.region.name, d.now
	if n != nil {
		hook.Node = n.Name
	}
	var kept bool
	err := d.store.UpdateLedger(ctx, func(l *fleet.Ledger) {
		kept = slices.ContainsFunc(l.Hooks, func(h fleet.Hook) bool { return h.Key() == hook.Key() })
		if !kept && len(l.Hooks) < maxHooks {
			l.Hooks, kept = append(l.Hooks, hook), true
		}
	})
	if err == nil && !kept {
		err = fmt.Errorf("the limit of %d pending lifecycle actions is reached", maxHooks)
	}
	if err != nil {
		return fmt.Errorf("store the lifecycle action of instance %s: %w", hook.Instance, err)
	}
	return nil
}
