package aws

import (
	"cmp"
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
	// joinTime is how long a message waits on the queue for its instance to become a Node.
	joinTime = 5 * time.Minute
)

// eksHooks are the lifecycle hooks that EKS puts on a managed node group, and answers itself.
var eksHooks = []string{"Terminate-LC-Hook", "Launch-LC-Hook"}

// delivery handles one receipt of one message. It decides which of the instances that the
// message names are ours, and stores their notices and lifecycle actions.
type delivery struct {
	*Queue
	region      *region
	log         logrus.FieldLogger
	now, sent   time.Time
	redelivered bool // the message has been received before

	cluster   fleet.Snapshot
	nodes     map[string]*fleet.Node // by instance id; those that the message names
	instances map[string]instance    // EC2's descriptions of them
	lookupErr error
}

func (d *delivery) process(ctx context.Context, body string) (result, error) {
	reports, err := parseMessage(body, d.sent)
	if err != nil {
		d.log.WithError(err).Warn("Deleting a malformed message")
		return malformed, nil
	}
	d.findNodes(reports)
	for _, r := range reports {
		if n := d.nodes[r.instance]; r.started && n != nil && n.Scope.Filtered {
			if err := d.endInterruptions(ctx, n, r.issued); err != nil {
				return failed, err
			}
		}
	}
	reports = slices.DeleteFunc(reports, d.needsNothing)
	if len(reports) == 0 {
		d.log.Debug("Deleting a message that holds no notice for us")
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

// findNodes finds the Nodes that the reports are about.
func (d *delivery) findNodes(reports []report) {
	d.cluster, d.nodes = d.store.Snapshot(), map[string]*fleet.Node{}
	for _, r := range reports {
		d.nodes[r.instance] = nil
	}
	for _, n := range d.cluster.Nodes {
		// An instance that joined the cluster twice has two Nodes. Use the newer one.
		if other, named := d.nodes[n.InstanceID]; named && (other == nil || n.Created.After(other.Created)) {
			d.nodes[n.InstanceID] = n
		}
	}
}

// needsNothing is also true for a hook of EKS, unless we have drained the node and asked for its termination.
func (d *delivery) needsNothing(r report) bool {
	return r.notice == nil && r.hook == nil || r.hook != nil && slices.Contains(eksHooks, r.hook.Name) && (r.hook.Launch || !d.weTerminated(r.instance))
}

// findInstances asks EC2 about the instances. A failure matters only if a Node's tag is not known.
func (d *delivery) findInstances(ctx context.Context, reports []report) error {
	var ids []string
	needTags := false
	for _, r := range reports {
		switch n := d.nodes[r.instance]; {
		case n != nil && n.Scope.Filtered:
			tagged, _ := d.inventory.isTagged(r.instance)
			ids, needTags = append(ids, r.instance), needTags || !tagged && d.opts.ManagedTag != "" && !d.isOurTerminateHook(r)
		case n == nil && (r.hook != nil || d.opts.ManagedTag != "" && !d.redelivered && r.notice.Kind != fleet.StateChange):
			ids = append(ids, r.instance)
		}
	}
	if !needTags {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cmp.Or(d.opts.LookupTimeout, 2*time.Second))
		defer cancel()
	}
	d.instances, d.lookupErr = d.region.describe(ctx, ids)
	if d.lookupErr != nil && needTags {
		return fmt.Errorf("read tags for CHECK_TAG_BEFORE_DRAINING: %w", d.lookupErr)
	}
	for id, i := range d.instances {
		if d.nodes[id] != nil {
			d.inventory.record(i, d.opts.ManagedTag)
		} else if reports[0].hook != nil {
			select { // the inventory says whether it is ours
			case <-d.inventory.scanned:
			case <-ctx.Done():
				d.lookupErr = ctx.Err()
			}
		}
	}
	return nil
}

func (d *delivery) weTerminated(instance string) bool {
	return slices.ContainsFunc(d.cluster.Ledger.Replacements, func(old fleet.Replacement) bool { return old.Instance == instance })
}

// isOurTerminateHook reports whether this is a terminate hook that is ours without a Node or a tag
// to show it. The ledger names the instance, or it is one of this cluster that has no Node.
func (d *delivery) isOurTerminateHook(r report) bool {
	if r.hook == nil || r.hook.Launch {
		return false
	}
	i, described := d.instances[r.instance]
	return d.weTerminated(r.instance) || slices.ContainsFunc(d.cluster.Ledger.Hooks, func(h fleet.Hook) bool { return h.Instance == r.instance }) ||
		d.nodes[r.instance] == nil && !d.cluster.Stale && described && i.has(d.opts.ManagedTag) && d.inventory.inCluster(i)
}

func (d *delivery) apply(ctx context.Context, r report) (result, error) {
	log := d.log.WithField("instance", r.instance)
	if r.notice != nil {
		log = log.WithField("kind", r.notice.Kind)
	}
	n := d.nodes[r.instance]
	tagged, known := d.inventory.isTagged(r.instance)
	if !d.isOurTerminateHook(r) {
		if n == nil || !n.Scope.Filtered || d.opts.ManagedTag != "" && !known {
			return d.handleUnknown(log, r), nil
		}
		if d.opts.ManagedTag != "" && !tagged {
			log.WithField("node", n.Name).Warn("Dropping a message about a node whose instance lacks the tag " + d.opts.ManagedTag + " (MANAGED_TAG)")
			return dropped, nil
		}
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

// handleUnknown leaves a message on the queue only while its instance may still turn out to be ours.
// Most such messages are other clusters', and they would crowd out our own.
func (d *delivery) handleUnknown(log *logrus.Entry, r report) result {
	i, described := d.instances[r.instance]
	untagged := described && !i.has(d.opts.ManagedTag)
	var wait time.Duration
	switch {
	case d.cluster.Stale, r.hook != nil && (d.cluster.Ledger.Damage != "" || d.lookupErr != nil && !fleet.Permanent(d.lookupErr)):
		wait = maxRetention
	case r.hook != nil && r.hook.Launch && !untagged:
		wait = r.issued.Add(fleet.LaunchHookLife).Sub(d.sent)
	case r.hook != nil && r.hook.Launch: // its tags may come later
		wait = joinTime
	case untagged, d.opts.DeleteIfNodeNotFound, r.notice.Kind == fleet.StateChange:
		wait = 0
	default:
		wait = joinTime
	}
	const why = "no node that passes FILTERS runs on the instance"
	if wait > 0 && d.now.Sub(d.sent) < wait {
		log.Log(d.level(), "Leaving a message on the queue: "+why)
		return left
	}
	log.Info("Dropping a message: " + why)
	return dropped
}

// level logs a redelivery at debug level, because a message comes back many times.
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
	if i, described := d.instances[r.instance]; described {
		r.notice.Group, r.notice.Class = cmp.Or(r.notice.Group, truncate(i.group)), i.class()
	}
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
