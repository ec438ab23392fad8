package retire

import (
	"context"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const (
	// detachPoll is how often the cache of VolumeAttachments is read.
	detachPoll = time.Second
	// connectionDraining is how long Google's load balancers keep using the connections to a node that they have dropped.
	connectionDraining = 30 * time.Second
)

// detach is the stage that gives volumes and load balancers time to let go. A disk
// that is still attached when its VM is deleted takes minutes to become free.
func detach(ctx context.Context, n *node, terms plan.Terms) (result, error) {
	progress, policy, now := n.progress(), n.settings.For(n.Node), n.now()
	excluded := progress.Started
	if progress.ExcludesLate {
		excluded = progress.Drained
		if marks := n.Marks; !marks.Excluded && !marks.State.Owned.Exclusion {
			marks.Excluded, marks.State.Owned.Exclusion = true, true
			return n.again(n.write(ctx, n.Node, marks))
		}
		if until := fleet.Earliest(progress.Drained.Add(policy.LoadBalancerDelay), terms.Deadline); now.Before(until) {
			return waitUntil(until), nil
		}
	}
	// The VM stops as soon as we delete it, or complete its terminate hook.
	stopsNext := terms.Release || terms.Notice.Kind.HasHook()
	if until := fleet.Earliest(excluded.Add(connectionDraining), terms.Deadline); now.Before(until) && n.State.Owned.Exclusion && stopsNext && !n.Unreachable {
		// Any node may forward the connections of any Service of type LoadBalancer or NodePort.
		if found, err := n.workloads.HasLoadBalancers(ctx); found || err != nil && !fleet.Permanent(err) {
			return waitUntil(until), nil
		}
	}
	limit := fleet.Earliest(progress.Drained.Add(policy.VolumeDetachTimeout), terms.Deadline)
	if now.Before(limit) && !n.Unreachable {
		volumes, err := n.pods.Attached(ctx, n.name)
		n.retrying(ctx, "read its volume attachments", err)
		if len(volumes) > 0 || err != nil && !fleet.Permanent(err) {
			return waitUntil(fleet.Earliest(now.Add(detachPoll), limit)), nil
		}
	}
	if len(withReason(progress.Disruptions, fleet.ReasonPodsNotDrained)) > 0 {
		return result{done: true}, nil
	}
	drained := n.event(fleet.ReasonDrained, "Drained")
	drained.Took = now.Sub(progress.Started)
	return result{done: true, events: []fleet.Event{drained}}, nil
}
