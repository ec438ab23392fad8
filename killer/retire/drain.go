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

// drain is the stage that gets the pods off the node by the deadline. What to ask
// of which pod, and in which order, is decided by plan.Terms.DrainStep.
type drain struct {
	pods      Pods
	room      Room
	workloads workloadCache
	localData *localData

	attempts map[string]attempt // by pod UID
	// unanswered holds each pod's last request, if that ended in an error. It may have arrived all the same.
	unanswered []plan.PodRequest
	// lacksRoom outlasts the placeholders, which are deleted during the drain.
	lacksRoom map[string]bool
	// rounds counts, by owner, how often its pods have come straight back after an eviction.
	rounds map[string]int
	// left is how many pods there were at the last step, and progressed is when one last went.
	left       int
	progressed time.Time
	// These say which warnings have been sent.
	escalated, keptSelf bool
}

func newDrain(o *Options, localData *localData, unanswered []plan.PodRequest) drain {
	return drain{
		pods: o.Pods, room: o.Room, workloads: workloadCache{api: o.Workloads, known: map[string]fleet.OldWorkload{}, refused: map[string]bool{}},
		attempts: map[string]attempt{}, rounds: map[string]int{}, lacksRoom: map[string]bool{}, unanswered: unanswered, localData: localData,
	}
}

func (d *drain) run(ctx context.Context, n *node, terms plan.Terms) (result, error) {
	if n.now().Before(terms.Evict) {
		return waitUntil(terms.Evict), nil // load balancers are still sending traffic
	}
	pods, err := d.pods.WatchPods(ctx, n.name)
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
	if len(pods) == 0 || !n.now().Before(terms.Deadline) && !terms.Notice.Kind.Immediate() && len(terms.StillStopping(pods, n.now())) == 0 {
		if pods, err = d.pods.ListPods(fleet.WithPriority(ctx, fleet.Background), n.name); err != nil {
			return result{}, fmt.Errorf("list its pods: %w", err)
		}
		if pods = d.remaining(n, terms, pods); len(pods) == 0 {
			return result{done: true}, nil
		}
	}
	if res, ends, err := d.checkTime(ctx, n, terms, pods); ends {
		return res, err
	}
	// An evicted pod no longer shows that the VM has its data, so that is stored first.
	if !terms.Notice.Kind.Immediate() && len(d.localData.uncheckedClaims(pods)) > 0 {
		if changed, err := d.localData.checkInRetirement(ctx, n, pods); changed || err != nil {
			return n.again(err)
		}
	}
	// Without its workload a pod could be evicted too early, so only a drain that must end goes on.
	if err := d.workloads.refresh(ctx, n, terms, pods); err != nil {
		n.retrying(ctx, "read its pods' workloads", err)
		if half := terms.Started.Add(terms.Deadline.Sub(terms.Started) / 2); !terms.Force || n.now().Before(half) {
			return waitUntil(fleet.Earliest(n.now().Add(retryBlocked), terms.Deadline)), nil
		}
	}
	return d.move(ctx, n, terms, pods)
}

// checkTime reports whether the step ends here, because the drain has run out of time.
func (d *drain) checkTime(ctx context.Context, n *node, terms plan.Terms, pods []fleet.Pod) (res result, ends bool, err error) {
	if len(pods) < d.left {
		d.progressed = n.now()
	}
	d.left = len(pods)
	// The wait for a new pod that is known to be slow does not count as being blocked.
	progressed := d.progressed
	if slices.ContainsFunc(pods, func(p fleet.Pod) bool { return p.Detached }) {
		progressed = fleet.Latest(progressed, terms.Started)
	}
	if !progressed.IsZero() {
		progressed = progressed.Add(plan.SlowStart(d.workloads.changing, max(n.settings.DrainTimeout(n.Node, terms.Notice.Kind), time.Minute)))
	}
	switch progress, reason := n.progress(), terms.Expired(pods, n.now()); {
	case terms.MustBeEmpty:
		res.stop = notEmpty(pods[0])
	case reason == 0:
		return res, false, nil
	case !terms.Timeout.IsZero() && progressed.After(progress.Progressed):
		// DRAIN_TIMEOUT counts from the last pod that left. That is stored only when it matters.
		progress.Progressed = progressed
		res, err = n.again(n.save(ctx, progress))
	case reason == plan.DrainTimedOut:
		res.stop = plan.Stop{Reason: reason, Detail: "the drain timed out: " + d.cause(pods)}
	case progress.IgnoresCalendar:
		res, err = n.again(n.restartDrain(ctx, terms))
	default:
		res = stopFor(reason)
	}
	return res, true, err
}

// notEmpty stops the retirement of a node that may go only while it has no pod to evict.
func notEmpty(pod fleet.Pod) plan.Stop {
	return plan.Stop{Reason: plan.Exempt, Detail: "pod " + pod.Key() + " was scheduled on it, so it has to wait for allowed time"}
}

// move sends the requests that are due, and stores what has come of them.
func (d *drain) move(ctx context.Context, n *node, terms plan.Terms, pods []fleet.Pod) (result, error) {
	now := n.now()
	if terms.Force && n.Unreachable {
		terms.Deadline = fleet.Earliest(terms.Deadline, now) // there is no kubelet to use the time
	}
	step := d.plan(n, terms, pods)
	if step.GiveUp.Stopped() {
		return result{stop: step.GiveUp}, nil
	}
	if progress := n.progress(); !progress.StartedFirst && slices.ContainsFunc(step.Requests, func(r plan.PodRequest) bool { return r.Detach }) {
		progress.StartedFirst = true
		return n.again(n.save(ctx, progress))
	}
	d.expectRequests(ctx, n, pods, step.Requests, terms)
	next := d.evict(ctx, n, step, terms)
	outlook := terms.Outlook(d.known(n, pods), n.progress(), d.progressed)
	running := slices.DeleteFunc(slices.Clone(pods), func(p fleet.Pod) bool { return p.Terminating() || d.attempts[p.UID].accepted })
	if terms.Force && !now.Before(terms.Deadline) {
		stopping := terms.StillStopping(pods, now)
		// A pod that was told to stop in this step is not terminating in the list yet.
		justStopped := terms.LeastGrace > 0 && slices.ContainsFunc(step.Requests, func(r plan.PodRequest) bool { return !r.Pod.Terminating() && d.attempts[r.Pod.UID].accepted })
		if n.Unreachable || len(stopping) == 0 && !justStopped {
			if ctx.Err() == nil {
				d.reportUnanswered(n, running, terms) // there is no later step to find out
				d.reportNotDrained(n, running)
				d.reportCutShort(n, stopping)
			}
			return result{done: ctx.Err() == nil}, ctx.Err()
		}
		terms.Deadline, next = now.Add(retryBlocked), time.Time{}
	}

	if !terms.Notice.Kind.Immediate() {
		// The pods that replace the others need the room that the placeholders hold.
		waiting := slices.DeleteFunc(running, func(p fleet.Pod) bool { return p.Detached })
		n.retrying(ctx, "delete its placeholders", d.room.FreeRoom(ctx, n.name, waiting))
	}
	stored, progress := n.State.Retirement, n.progress()
	progress.Blocked, progress.Outlook = d.blocked(pods), outlook
	if !slices.Equal(stored.Blocked, progress.Blocked) || stored.Outlook != outlook || len(stored.Disruptions) < len(progress.Disruptions) {
		// The lists are only for people to read, so a failure does not hold up the drain.
		n.retrying(ctx, "record what blocks the drain", n.save(ctx, progress))
	}
	if next = fleet.Earliest(next, terms.Deadline, now.Add(recheck)); terms.Timeout.After(now) {
		next = fleet.Earliest(next, terms.Timeout)
	}
	return waitUntil(next), nil
}

func (d *drain) plan(n *node, terms plan.Terms, pods []fleet.Pod) plan.DrainStep {
	step := terms.DrainStep(d.known(n, pods), n.now())
	d.workloads.changing = step.Hard
	return step
}

func (d *drain) known(n *node, pods []fleet.Pod) plan.Drain {
	known := plan.Drain{Pods: pods, Workloads: d.workloads.known, Attempts: map[string]plan.PodAttempt{}, LacksRoom: d.lacksRoom}
	for _, pod := range pods {
		known.Attempts[pod.UID] = d.attempts[pod.UID].PodAttempt
	}
	for _, placeholder := range d.room.Placeholders(n.name) {
		d.lacksRoom[placeholder.For] = !placeholder.Placed
	}
	return known
}

// remaining returns those of the node's pods that the drain still has to remove.
func (d *drain) remaining(n *node, terms plan.Terms, pods []fleet.Pod) []fleet.Pod {
	d.reportUnanswered(n, pods, terms)
	return slices.DeleteFunc(terms.PodsToDrain(n.Node, pods, n.now()), func(p fleet.Pod) bool {
		if _, seen := d.attempts[p.UID]; !seen {
			d.attempts[p.UID] = attempt{round: d.rounds[p.Owner]}
		}
		// One pod may have been bound late. A second one shows that its owner always puts it here.
		return p.Owner != "" && d.attempts[p.UID].round >= 2 || p.Self && !p.Terminating() && d.keepsSelf(n, p)
	})
}

// forgetRounds resets the counts after someone has uncordoned the node. A pod that came
// while it was uncordoned does not show that its owner ignores a cordon.
func (d *drain) forgetRounds() {
	clear(d.rounds)
	for uid, a := range d.attempts {
		a.round = 0
		d.attempts[uid] = a
	}
}

// keepsSelf reports whether our own pod may have nowhere to go. Evicting it could then
// leave no controller to finish the retirement, and the node cordoned for good.
func (d *drain) keepsSelf(n *node, self fleet.Pod) bool {
	if d.keptSelf {
		return true
	}
	placed := slices.ContainsFunc(d.room.Placeholders(n.name), func(p fleet.Placeholder) bool { return p.For == self.UID && p.Placed })
	if lacks, had := d.lacksRoom[self.UID]; had && !lacks {
		placed = true // Another pod has preempted the placeholder, and ours can preempt that pod in turn.
	}
	schedulable := func(other *fleet.Node) bool {
		// A taint or the pod's node selector may keep it off other pools. They count only if the cloud is taking the VM now.
		suits := other.Pool == n.Pool || n.progress().Kind.Immediate()
		return other.Name != n.name && other.Ready && !other.Cordoned && suits
	}
	if placed || d.attempts[self.UID].accepted || n.progress().NoRoomSince.IsZero() && slices.ContainsFunc(n.nodes.Snapshot().Nodes, schedulable) {
		return false
	}
	d.keptSelf = true
	n.disrupted("The controller's own pod "+self.Key()+" may have no other node to go to, so it is not evicted, and stops with the VM",
		fleet.Disruption{Reason: fleet.ReasonNoRoom, Block: fleet.Block{Pod: self.Key()}})
	return true
}

// cause names a pod that kept the drain from ending.
func (d *drain) cause(pods []fleet.Pod) string {
	if blocked := d.blocked(pods); len(blocked) > 0 {
		return blocked[0].String()
	}
	i := max(slices.IndexFunc(pods, fleet.Pod.Terminating), 0)
	return "pod " + pods[i].Key() + " has not left"
}
