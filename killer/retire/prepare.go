package retire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const (
	// estimateAgain is how often the pods of a node are read while its start is near.
	estimateAgain = 10 * time.Minute
	// prepareTimeout bounds one step, because the cordon has to wait for it.
	prepareTimeout = 30 * time.Second
	// schedulerTimeout is how long the scheduler may take to look at any placeholder.
	schedulerTimeout = 30 * time.Second
	// surgeAfter is how long a placeholder has to be unschedulable before a VM is added.
	surgeAfter = 5 * time.Second
)

// prepare is the stage before the cordon. It finds out how long the drain will take, tells the
// owners of the pods, and gets room for the pods. It disturbs no pod, so it needs no window.
//
// It stores no phase, because the placeholders themselves record it. The planner
// decides when it begins and ends, from what the stage reports.
type prepare struct {
	surge surge

	estimatedAt time.Time
	owners      ownerNotices
	// These are about the present wait for room.
	refused, announced bool
	replacer           replacer
}

func (p *prepare) run(ctx context.Context, n *node, _ plan.Terms) (result, error) {
	if _, urgent := n.urgentNotice(); urgent {
		return waitUntil(n.now().Add(time.Second)), nil // the cordon is about to follow, and must not wait for a request
	}
	ctx, cancel := n.withTimeout(ctx, prepareTimeout)
	defer cancel()
	order, found := &n.orders.Entry, &n.findings.Preparation
	if !n.orders.Prepares() {
		wake := p.owners.tell(n)
		return result{wake: wake, idle: wake.IsZero()}, n.room.FreeRoom(ctx, n.name, nil)
	}

	var errs [3]error
	wake := n.now().Add(estimateAgain)
	if order.Estimate && (!found.Estimated || n.now().Sub(p.estimatedAt) >= estimateAgain) {
		errs[0] = p.estimate(ctx, n, order.Node, found)
	}
	tellAgain := p.owners.tell(n)
	if order.MakeRoom && !waitsForLocalData(n, order.Kind) {
		if found.Since.IsZero() {
			found.Since, p.refused, p.announced, p.surge.done = n.now(), false, false, false
			p.replacer = replacer{}
		}
		wake, errs[1] = p.makeRoom(ctx, n, order, found)
	} else {
		found.Since, found.Ready = time.Time{}, false
		errs[1] = n.room.FreeRoom(ctx, n.name, nil)
	}
	var nextPoll time.Time
	nextPoll, errs[2] = n.localData.poll(ctx, n)
	return waitUntil(fleet.Earliest(wake, tellAgain, nextPoll)), errors.Join(errs[:]...)
}

// waitsForLocalData looks at the latest Node, which the planner may not have seen yet.
func waitsForLocalData(n *node, kind fleet.Kind) bool {
	latest := n.nodes.Node(n.name)
	return latest != nil && n.settings.WaitsForLocalData(latest, kind, n.now())
}

// estimate reads the pods, and finds out how long the drain will take.
func (p *prepare) estimate(ctx context.Context, n *node, latest *fleet.Node, found *plan.Preparation) error {
	pods, err := n.pods.ListPods(ctx, n.name)
	if err != nil {
		return fmt.Errorf("list its pods: %w", err)
	}
	if _, err := n.localData.checkAhead(ctx, n, pods); err != nil {
		return err
	}
	pods = drain.Terms{Started: n.now()}.PodsToDrain(latest, pods, n.now())
	workloads, err := n.workloads.DescribeWorkloads(ctx, pods)
	if err != nil && !fleet.Permanent(err) { // the drain warns of that
		return fmt.Errorf("read its pods' workloads: %w", err)
	}
	startFirst := n.settings.For(latest).StartFirst
	p.estimatedAt, found.Estimated, found.Empty = n.now(), true, len(pods) == 0
	found.Needs, found.Blocked = drain.Needs(pods, workloads, startFirst), drain.FirstBlocked(pods, workloads, startFirst)
	p.owners.read(n, latest, pods, workloads)
	return nil
}

// makeRoom keeps one placeholder for each pod that will move, and returns when to look again.
func (p *prepare) makeRoom(ctx context.Context, n *node, order *plan.Entry, found *plan.Preparation) (time.Time, error) {
	wake := n.now().Add(recheck)
	pods, err := n.pods.WatchPods(ctx, n.name)
	if err != nil {
		return wake, fmt.Errorf("read its pods: %w", err)
	}
	// A node that has to stay needs no room, so the planner decides again first.
	if changed, err := n.localData.checkAhead(ctx, n, pods); changed || err != nil {
		return n.now().Add(surgeAfter), err
	}
	var replaceAt time.Time
	pods = drain.PodsToMakeRoomFor(pods)
	if !p.refused {
		var due []fleet.Pod
		due, replaceAt = p.replacer.due(n, order.Node, pods, n.room.Placeholders(n.name))
		err = cmp.Or(p.ignored(n), n.room.MakeRoom(ctx, order.Node, due))
		p.replacer.record(due, err)
		if fleet.Permanent(err) {
			n.events.Skipped(order.Node, fleet.ReasonNoRoom, "placeholders (MAKE_ROOM)", err)
			p.refused, err = true, nil
		}
	}
	if p.refused {
		pods = nil
	}
	err = errors.Join(err, n.room.FreeRoom(ctx, n.name, pods))

	placed, unschedulableSince := map[string]bool{}, time.Time{}
	for _, placeholder := range n.room.Placeholders(n.name) {
		placed[placeholder.For] = placeholder.Placed
		found.Since = fleet.Earliest(found.Since, placeholder.Created)
		if placeholder.Unschedulable {
			unschedulableSince = fleet.Earliest(unschedulableSince, placeholder.Created)
		}
	}
	allPlaced := !slices.ContainsFunc(pods, func(pod fleet.Pod) bool { return !placed[pod.UID] })
	found.Ready = allPlaced || !unschedulableSince.IsZero() && besideKarpenter(n)
	// A placeholder that is placed proves nothing for a pod with constraints that it cannot express.
	proven := allPlaced && !slices.ContainsFunc(pods, func(pod fleet.Pod) bool { return pod.Constrained })

	switch {
	case proven && len(pods) > 0 && !p.announced:
		p.announced = true
		e := order.Event(fleet.ReasonRoomFound, "There is room on other nodes for all of its pods")
		e.Took = n.now().Sub(found.Since)
		n.events.Emit(order.Node, e)
	case len(pods) == 0:
		wake = n.now().Add(estimateAgain) // the watch reports a new pod
	case !found.Ready:
		wake = n.now().Add(surgeAfter) // a placeholder's node may become Ready without any change to the placeholder
		if n.settings.For(order.Node).Surge && !unschedulableSince.IsZero() && n.now().Sub(unschedulableSince) >= surgeAfter {
			err = errors.Join(err, p.surge.addVM(ctx, n, order))
		}
	}
	return fleet.Earliest(wake, replaceAt), err
}

// ignored fails if the scheduler has neither bound nor rejected any of the node's
// placeholders, for example because a queueing system holds them. They then tell us nothing.
func (p *prepare) ignored(n *node) error {
	placeholders := n.room.Placeholders(n.name)
	answered := func(p fleet.Placeholder) bool {
		return p.Bound || p.Unschedulable || n.now().Sub(p.Created) < schedulerTimeout
	}
	if len(placeholders) == 0 || slices.ContainsFunc(placeholders, answered) {
		return nil
	}
	return fmt.Errorf("%w: the scheduler has not looked at them for %s", fleet.ErrRefused, schedulerTimeout)
}
