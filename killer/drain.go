package killer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const (
	// lapse is how far past its deadline a drain must be found for us to
	// conclude that nobody was attending to it.
	lapse = 30 * time.Second
	// detachPoll is how often volume attachments are read.
	detachPoll = time.Second
)

// drain gets the pods off the node by the deadline.
func (r *retirement) drain(ctx context.Context, terms plan.Terms) (time.Time, error) {
	if r.now().Before(terms.Evict) {
		return terms.Evict, nil // load balancers are still sending
	}
	pods, err := r.remaining(ctx, terms, r.Cluster.WatchPods)
	if err == nil && !terms.Notice.Kind.Immediate() && (len(pods) == 0 || !r.now().Before(terms.Deadline)) {
		// A verdict is not taken from a cache, unless the VM is going anyway: on
		// older clusters this read scans every pod, and notices come by the hundred.
		pods, err = r.remaining(ctx, terms, r.Cluster.ListPods)
	}
	if err != nil {
		return finished, fmt.Errorf("read its pods: %w", err)
	}

	now := r.now()
	unasked := slices.ContainsFunc(pods, func(p fleet.Pod) bool { return !p.Terminating() })
	switch {
	case len(pods) == 0:
		return r.detach(ctx, terms)
	case unasked && now.Sub(terms.Deadline) > lapse && r.progress().IgnoresCalendar:
		// Pods must not pay with their grace for an outage of ours.
		return r.restart(ctx, terms)
	case unasked && now.Sub(terms.Deadline) > lapse:
		return r.undo(ctx, fleet.Cancelled, "the drain was interrupted for too long")
	case !terms.Force && !now.Before(terms.Deadline):
		return r.undo(ctx, fleet.Failed, "the drain timed out: "+r.holdup(pods))
	}

	if terms.Force && r.node.Unreachable {
		terms.Deadline = fleet.Earliest(terms.Deadline, now) // no kubelet will use the time
	}
	next := r.evict(ctx, pods, terms)
	if terms.Force && !now.Before(terms.Deadline) {
		return r.detach(ctx, terms)
	}
	if progress, blocked := r.progress(), r.blocked(pods); !slices.Equal(blocked, progress.Blocked) {
		progress.Blocked = blocked
		if _, err := r.save(ctx, progress); err != nil {
			// It is only for people to read, and the deadline will not wait.
			r.retrying(ctx, r.node, "record what blocks the drain", err)
		}
	}
	return fleet.Earliest(next, terms.Deadline), nil
}

// remaining returns the pods that the drain still has to deal with.
func (r *retirement) remaining(ctx context.Context, terms plan.Terms, read func(context.Context, string) ([]fleet.Pod, error)) ([]fleet.Pod, error) {
	pods, err := read(ctx, r.name)
	started := r.progress().Started
	return slices.DeleteFunc(slices.Clone(pods), func(p fleet.Pod) bool {
		// What tolerates the cordon may come straight back, as often as we like.
		returned := p.ToleratesCordon && p.Created.After(started)
		// Only a kubelet can finish a deletion. A forcing drain still shortens it.
		abandoned := r.node.Unreachable && p.Terminating() && !terms.Force
		return p.StaysOnNode || p.Finished || returned || abandoned
	}), err
}

// holdup names a pod that kept a drain from ending.
func (r *retirement) holdup(pods []fleet.Pod) string {
	if blocked := r.blocked(pods); len(blocked) > 0 {
		return describe(blocked[0])
	}
	i := max(slices.IndexFunc(pods, fleet.Pod.Terminating), 0)
	return "pod " + pods[i].Key() + " has not left"
}

// podNames lists the pods that are about to be moved, for those who are told.
func (r *retirement) podNames(ctx context.Context) []string {
	pods, _ := r.Cluster.WatchPods(ctx, r.name) // the drain reports any failure
	var names []string
	for _, p := range pods {
		if !p.StaysOnNode && !p.Finished {
			names = append(names, p.Key())
		}
	}
	return names
}

// detach gives the volumes of the pods that have left a while to follow them,
// as a disk that is still attached to a deleted VM takes minutes to free. Then
// the drain is over.
func (r *retirement) detach(ctx context.Context, terms plan.Terms) (time.Time, error) {
	progress, now := r.progress(), r.now()
	if progress.Phase == fleet.Draining {
		progress.Drained, progress.Blocked = now, nil
	}
	limit := fleet.Earliest(progress.Drained.Add(r.Settings.For(r.node).VolumeDetachTimeout), terms.Deadline)
	if now.Before(limit) && !r.node.Unreachable {
		volumes, err := r.Cluster.Attached(ctx, r.name)
		r.retrying(ctx, r.node, "read its volume attachments", err)
		switch {
		case len(volumes) == 0 && (err == nil || lasting(err)):
		case progress.Phase == fleet.Detaching:
			return fleet.Earliest(now.Add(detachPoll), limit), nil
		default:
			progress.Phase = fleet.Detaching
			return r.save(ctx, progress)
		}
	}

	drained := r.event(fleet.ReasonDrained, "Drained")
	progress.Drained, drained.Took = now, now.Sub(progress.Started)
	if !terms.Release {
		return r.park(ctx, progress, fleet.Drained, "Drained; the VM is the cloud's to deal with", drained)
	}
	progress.Phase = fleet.Releasing
	return r.save(ctx, progress, drained)
}
