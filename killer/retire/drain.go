package retire

import (
	"context"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// minDrain is the least time from the cordon to the end of a drain. The scheduler
// may have chosen the node for a pod before the cordon, and bind the pod after it.
const minDrain = 5 * time.Second

// drain is the stage that gets the pods off the node by the deadline.
type drain struct {
	pods Pods

	attempts map[string]plan.PodAttempt // by pod UID
	refusals map[string]refusal         // by pod UID
	// escalated means that the warning about a long block has been sent.
	escalated bool
}

func (d *drain) run(ctx context.Context, n *node, terms plan.Terms) (result, error) {
	if n.now().Before(terms.Evict) {
		return waitUntil(terms.Evict), nil // load balancers are still sending traffic
	}
	pods, err := d.pods.WatchPods(ctx, n.name)
	if err != nil {
		return result{}, fmt.Errorf("read its pods: %w", err)
	}
	pods = terms.PodsToDrain(n.Node, pods)
	earliestEnd := fleet.Earliest(fleet.Latest(terms.Started, n.cordonedAt).Add(minDrain), terms.Deadline)
	if len(pods) == 0 && n.now().Before(earliestEnd) && !n.Unreachable {
		return waitUntil(earliestEnd), nil
	}
	// The cache may lag, so the drain ends only on a fresh list. That can be slow, so
	// it never comes before the last requests for an urgent notice.
	if len(pods) == 0 || !n.now().Before(terms.Deadline) && !terms.Notice.Kind.Immediate() {
		if pods, err = d.pods.ListPods(fleet.WithPriority(ctx, fleet.Background), n.name); err != nil {
			return result{}, fmt.Errorf("list its pods: %w", err)
		}
		if pods = terms.PodsToDrain(n.Node, pods); len(pods) == 0 {
			return result{done: true}, nil
		}
	}

	now := n.now()
	switch reason := terms.Expired(pods, now); {
	case reason == plan.Interrupted && n.progress().IgnoresCalendar:
		return n.again(n.restartDrain(ctx, terms))
	case reason == plan.Interrupted:
		return stopFor(reason), nil
	case reason == plan.DrainTimedOut:
		return result{stop: plan.Stop{Reason: reason, Detail: "the drain timed out: " + d.cause(pods)}}, nil
	}

	if terms.Force && n.Unreachable {
		terms.Deadline = fleet.Earliest(terms.Deadline, now) // there is no kubelet to use the time
	}
	next := d.evict(ctx, n, pods, terms)
	if terms.Force && !now.Before(terms.Deadline) {
		return result{done: ctx.Err() == nil}, ctx.Err()
	}
	if progress, blocked := n.progress(), d.blocked(pods); !slices.Equal(blocked, progress.Blocked) {
		progress.Blocked = blocked
		// The list is only for people to read, so a failure does not hold up the drain.
		n.retrying(ctx, "record what blocks the drain", n.save(ctx, progress))
	}
	return waitUntil(fleet.Earliest(next, terms.Deadline)), nil
}

// cause names a pod that kept the drain from ending.
func (d *drain) cause(pods []fleet.Pod) string {
	if blocked := d.blocked(pods); len(blocked) > 0 {
		return blocked[0].String()
	}
	i := max(slices.IndexFunc(pods, fleet.Pod.Terminating), 0)
	return "pod " + pods[i].Key() + " has not left"
}
