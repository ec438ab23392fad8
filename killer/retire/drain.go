package retire

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const (
	// minDrain is the least time from the cordon to the end of a drain. The scheduler
	// may have chosen the node for a pod before the cordon, and bind the pod after it.
	minDrain = 5 * time.Second
	// longGap is a time between two steps that shows that the drain could not be worked on.
	longGap = 2 * recheck
	// maxBlocks is how many blocked pods are stored for people to see. The outlook counts all of them.
	maxBlocks = 10
)

// drainStage gets the pods off the node by the deadline. It reads what drain.Decide needs
// (workloads.go, room.go), sends the requests that it returns (evict.go), and reports their effects (disruptions.go).
type drainStage struct {
	evictions *Evictions
	room      drainRoom

	// described and replicas are what was last read of the pods' workloads.
	described fleet.Workloads
	replicas  map[fleet.WorkloadID][]fleet.Replica
	history   map[fleet.WorkloadID]drain.History

	attempts map[string]attempt // by pod UID
	// unanswered holds each pod's last request, if that ended in an error. It may have arrived all the same.
	unanswered []sentRequest
	// rounds counts, by owner, how often its pods have come straight back after an eviction.
	rounds map[string]int
	// left and shortages count the pods of the last step, and those of them that had no room.
	left, shortages int
	// progressed and resumed are as in drain.State. lastRun is when the last step began.
	progressed, resumed, lastRun time.Time
	// mayNotDetach means that we lack the right that START_FIRST needs.
	mayNotDetach bool
	// keptSelf means that our own pod stays until the VM stops.
	keptSelf bool
	// escalated means that a blocked pod has been reported to the webhook.
	escalated bool
}

func newDrain(o *Options, unanswered []sentRequest) drainStage {
	return drainStage{
		evictions: o.Evictions, room: newDrainRoom(o), unanswered: unanswered,
		history: map[fleet.WorkloadID]drain.History{}, attempts: map[string]attempt{}, rounds: map[string]int{},
	}
}

func (d *drainStage) run(ctx context.Context, n *node, terms plan.Terms) (result, error) {
	if n.now().Sub(d.lastRun) > longGap {
		d.resumed = n.now()
	}
	d.lastRun = n.now()
	if n.now().Before(terms.Evict) {
		return waitUntil(terms.Evict), nil // load balancers are still sending traffic
	}
	pods, err := n.pods.WatchPods(ctx, n.name)
	if err != nil {
		return result{}, fmt.Errorf("read its pods: %w", err)
	}
	pods = d.remaining(n, terms, pods)
	earliestEnd := fleet.Earliest(fleet.Latest(terms.Started, n.cordonedAt).Add(minDrain), terms.Deadline)
	if len(pods) == 0 && n.now().Before(earliestEnd) && !n.Unreachable {
		return waitUntil(earliestEnd), nil
	}
	// The cache may lag, so the drain ends only on a fresh list. That can be slow, so
	// it never comes before the last requests for an urgent notice.
	waiting := len(pods) == 0 && d.decide(n, terms, nil).Waiting
	overdue := !n.now().Before(terms.Deadline) && !terms.Notice.Kind.Immediate() && len(terms.StillStopping(pods, n.now())) == 0
	if !waiting && (len(pods) == 0 || overdue) {
		pods, err = n.pods.ListPods(fleet.WithPriority(ctx, fleet.Background), n.name)
		if err != nil {
			return result{}, fmt.Errorf("list its pods: %w", err)
		}
		pods = d.remaining(n, terms, pods)
		if len(pods) == 0 {
			return result{done: true}, nil
		}
	}
	if terms.MustBeEmpty && len(pods) > 0 {
		return result{stop: notEmpty(pods[0])}, nil
	}
	// An evicted pod no longer shows that the VM has its data, so that is stored first.
	if !terms.Notice.Kind.Immediate() && len(n.localData.uncheckedClaims(pods)) > 0 {
		if changed, err := n.localData.checkInRetirement(ctx, n, pods, false); changed || err != nil {
			return n.again(err)
		}
	}
	if !terms.SkipsWaits {
		d.describeWorkloads(ctx, n, pods)
		d.room.read(ctx, n, pods, d.withoutCopy(terms, pods), d.shortages > 0)
	}
	return d.move(ctx, n, terms, pods)
}

// notEmpty stops the retirement of a node that may go only while it has no pod to evict.
func notEmpty(pod fleet.Pod) plan.Stop {
	return plan.Stop{Reason: plan.Held, Detail: "pod " + pod.Key() + " was scheduled on it, so it has to wait for allowed time"}
}

// move sends the requests that are due, and stores what has come of them.
func (d *drainStage) move(ctx context.Context, n *node, terms plan.Terms, pods []fleet.Pod) (result, error) {
	now := n.now()
	if terms.Force && n.Unreachable {
		terms.Deadline = fleet.Earliest(terms.Deadline, now) // there is no kubelet to use the time
	}
	step := d.decide(n, terms, pods)
	d.room.warn(n, terms, step)
	if step.End != 0 {
		return d.giveUp(ctx, n, terms, step)
	}
	if err := d.beforeRequests(ctx, n, terms, pods, step); err != nil {
		for _, request := range step.Requests {
			d.evictions.cancel(request.Pod)
		}
		return result{}, err
	}
	next := d.evict(ctx, n, step, terms)
	n.expectUnseenEnd() // the answers have settled some risks, and errors may delay the next step for long
	if step.KeepsSelf {
		d.keepSelf(n, pods)
		return n.again(nil)
	}
	if terms.Force && !now.Before(terms.Deadline) {
		if d.endsAtDeadline(ctx, n, terms, pods, step, now) {
			return result{done: ctx.Err() == nil}, ctx.Err()
		}
		return waitUntil(now.Add(retryBlocked)), d.storeProgress(ctx, n, terms, drain.Step{})
	}

	added, surgeAt := d.room.addVM(ctx, n, terms, step.Shortages)
	if added || len(step.Shortages) < d.shortages {
		d.progressed = n.now()
	}
	d.shortages = len(step.Shortages)
	// The answers may have changed which pods are blocked, and which are due.
	if len(step.Requests) > 0 {
		step = d.decideAgain(n, terms, pods)
	}
	// A failure does not hold up the drain, because the next step stores the same.
	n.retrying(ctx, "record what blocks the drain", d.storeProgress(ctx, n, terms, step))
	// No watch reports that another drain's eviction was refused, or that another node is lost.
	pause := recheck
	if step.Waiting || slices.ContainsFunc(pods, func(p fleet.Pod) bool { return !p.Terminating() && !p.RunsToEnd }) {
		pause = retryBlocked
	}
	// A drain that is resumed after its deadline may still have to wait for a workload to be read.
	if terms.Deadline.After(now) {
		pause = min(pause, terms.Deadline.Sub(now))
	}
	return waitUntil(fleet.Earliest(next, step.Next, step.NextForce, surgeAt, now.Add(pause))), nil
}

// beforeRequests stores what has to be known if this process is killed right after them.
func (d *drainStage) beforeRequests(ctx context.Context, n *node, terms plan.Terms, pods []fleet.Pod, step drain.Step) error {
	stored, progress := n.State.Retirement, n.progress()
	for _, request := range step.Requests {
		pod, last := request.Pod, fleet.LastPod{Pod: request.Pod.Key(), Workload: request.Pod.Workload}
		progress.StartedFirst = progress.StartedFirst || request.Detach
		// The replacement of a pod that is tied to this node gets no other, however long we wait.
		awaited := request.MayBeLast && !terms.MustFinish && !pod.Pinned && !n.localData.tiesToNode(pod)
		if awaited && !slices.Contains(progress.LastPods, last) {
			progress.LastPods = append(slices.Clip(progress.LastPods), last)
		}
	}
	if progress.StartedFirst != stored.StartedFirst || len(progress.LastPods) > len(stored.LastPods) {
		if err := n.save(ctx, progress); err != nil {
			return err
		}
	}
	d.expectRequests(ctx, n, pods, step.Requests, terms)
	if !terms.Notice.Kind.Immediate() {
		d.room.free(ctx, n, pods, step.Requests)
	}
	return nil
}

// giveUp ends a drain that cannot go on.
func (d *drainStage) giveUp(ctx context.Context, n *node, terms plan.Terms, step drain.Step) (result, error) {
	switch {
	case step.End == drain.TimedOut:
		return result{stop: plan.Stop{Reason: plan.DrainTimedOut, Detail: "the drain timed out: " + step.Cause}}, nil
	case step.End == drain.NoRoom && d.room.stockOut != "":
		return result{stop: plan.Stop{Reason: plan.NoRoom, Detail: step.Cause + ", and the cloud has no VM for SURGE (" + d.room.stockOut + ")"}}, nil
	case step.End == drain.NoRoom:
		return result{stop: plan.Stop{Reason: plan.NoRoom, Detail: step.Cause}}, nil
	case n.progress().IgnoresCalendar:
		return n.again(n.restartDrain(ctx, terms))
	}
	return stopFor(plan.Interrupted), nil
}

// endsAtDeadline reports whether a forcing drain that has reached its deadline is over, and then names the pods that are left.
func (d *drainStage) endsAtDeadline(ctx context.Context, n *node, terms plan.Terms, pods []fleet.Pod, step drain.Step, now time.Time) bool {
	stopping := terms.StillStopping(pods, now)
	// A pod that was told to stop in this step is not terminating in the list yet.
	justStopped := terms.LeastGrace > 0 && slices.ContainsFunc(step.Requests, func(r drain.Request) bool {
		return !r.Pod.Terminating() && d.attempts[r.Pod.UID].Accepted
	})
	if !n.Unreachable && (len(stopping) > 0 || justStopped) {
		return false
	}
	if ctx.Err() == nil {
		running := slices.DeleteFunc(slices.Clone(pods), func(p fleet.Pod) bool { return p.Terminating() || p.EvictedLast || d.attempts[p.UID].Accepted })
		d.reportUnanswered(n, running, terms) // there is no later step to find out
		d.reportNotDrained(n, running)
		d.reportCutShort(n, stopping)
	}
	return true
}

// storeProgress stores the blocked pods, new disruptions, and a later start of DRAIN_TIMEOUT once that matters.
func (d *drainStage) storeProgress(ctx context.Context, n *node, terms plan.Terms, step drain.Step) error {
	stored, progress := n.State.Retirement, n.progress()
	progress.Blocked, progress.Outlook = step.Blocked[:min(len(step.Blocked), maxBlocks)], step.Outlook
	progress.Progressed = fleet.Latest(progress.Progressed, step.Progressed)
	// The terms follow from the stored time, and they decide whether this is the last attempt.
	extends := progress.Progressed.After(stored.Progressed) && (len(step.Blocked) > 0 || !n.now().Before(terms.Timeout))
	if extends || !slices.Equal(stored.Blocked, progress.Blocked) || stored.Outlook != step.Outlook || len(stored.Disruptions) < len(progress.Disruptions) {
		return n.save(ctx, progress)
	}
	return nil
}

// remaining returns those of the node's pods that the drain still has to remove.
func (d *drainStage) remaining(n *node, terms plan.Terms, pods []fleet.Pod) []fleet.Pod {
	d.reportUnanswered(n, pods, terms)
	d.reportReadyMeanwhile(n, pods)
	// A pod that has stopped without a request of ours is no longer a risk.
	maps.DeleteFunc(n.outcome.risked, func(pod string, _ []fleet.Disruption) bool { return !d.mayStop(pods, pod) })
	pods = slices.DeleteFunc(terms.PodsToEvict(n.Node, pods, n.now()), func(p fleet.Pod) bool {
		if _, seen := d.attempts[p.UID]; !seen {
			d.attempts[p.UID] = attempt{round: d.rounds[p.Owner]}
		}
		// One pod may have been bound late. A second one shows that its owner always puts it here.
		return p.Owner != "" && d.attempts[p.UID].round >= 2 || p.Self && !p.Terminating() && d.keptSelf
	})
	if len(pods) < d.left {
		d.progressed = n.now()
	}
	d.left = len(pods)
	return pods
}

// mayStop reports whether a request of ours may still stop the pod with this namespace/name.
func (d *drainStage) mayStop(pods []fleet.Pod, key string) bool {
	return runs(pods, key) || slices.ContainsFunc(d.unanswered, func(r sentRequest) bool { return r.Pod.Key() == key })
}

// forgetRounds resets the counts after someone has uncordoned the node. A pod that came
// while it was uncordoned does not show that its owner ignores a cordon.
func (d *drainStage) forgetRounds() {
	clear(d.rounds)
	for uid, a := range d.attempts {
		a.round = 0
		d.attempts[uid] = a
	}
}

// keepSelf leaves our own pod on the node.
func (d *drainStage) keepSelf(n *node, pods []fleet.Pod) {
	self := pods[slices.IndexFunc(pods, func(p fleet.Pod) bool { return p.Self })]
	d.keptSelf = true
	n.disrupted("The controller's own pod "+self.Key()+" may have no other node to go to, so it is not evicted, and stops with the VM",
		disruptionOf(fleet.ReasonNoRoom, self))
}
