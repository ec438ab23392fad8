package drain

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// decision is one call of Decide.
type decision struct {
	Terms
	State
	now time.Time

	podsByUID map[string]fleet.Pod
	// moves has one for each pod that has not been told to stop, and stopping has the other pods.
	moves    []move
	stopping []fleet.Pod
	// underPDB counts the evictions that have been decided, by the PDB's namespace/name.
	underPDB map[string]int
	// ranks has each pod's place in the order, by its UID.
	ranks map[string]rank
	// mayGiveUp has the workloads whose pods will make the drain give up, unless something changes.
	mayGiveUp []fleet.WorkloadID
	step      Step
}

// Decide says what a drain does now.
func Decide(terms Terms, state State, now time.Time) Step {
	d := &decision{Terms: terms, State: state, now: now, podsByUID: map[string]fleet.Pod{}, underPDB: map[string]int{}, ranks: map[string]rank{}}
	d.decideWorkloads()
	d.awaitReplacements()
	d.checkEnd()
	if d.step.End == 0 {
		d.findBlockers()
		d.requestMoves()
		d.shortenGrace()
	}
	d.describe()
	return d.step
}

// leaving reports whether a pod has been told to stop. The cache may not show that yet.
func (d *decision) leaving(pod fleet.Pod) bool {
	a := d.Attempts[pod.UID]
	return pod.Terminating() || a.Accepted && d.now.Before(a.RetryAt)
}

// reached reports whether a time has come, and otherwise has the drain look again then.
func (d *decision) reached(t time.Time) bool {
	if d.now.Before(t) {
		d.wake(t)
		return false
	}
	return true
}

func (d *decision) wake(t time.Time) {
	if t.After(d.now) {
		d.step.Next = fleet.Earliest(d.step.Next, t)
	}
}

// decideWorkloads makes one decision for each workload that has a pod here.
func (d *decision) decideWorkloads() {
	var running []fleet.Pod
	for _, pod := range d.Pods {
		d.podsByUID[pod.UID] = pod
		if d.leaving(pod) {
			d.stopping = append(d.stopping, pod)
		} else {
			running = append(running, pod)
		}
	}
	for _, pods := range byWorkload(running) {
		d.moves = append(d.moves, d.decide(d.workloadOf(pods[0].Workload, pods))...)
	}
}

// byWorkload groups pods, and keeps their order. An operator may own both servers and pods that finish by themselves.
func byWorkload(pods []fleet.Pod) (groups [][]fleet.Pod) {
	for _, pod := range pods {
		i := slices.IndexFunc(groups, func(group []fleet.Pod) bool {
			other := group[0]
			return other.Workload == pod.Workload && other.RunsToEnd == pod.RunsToEnd && other.EvictedLast == pod.EvictedLast
		})
		if i < 0 {
			groups = append(groups, []fleet.Pod{pod})
		} else {
			groups[i] = append(groups[i], pod)
		}
	}
	return groups
}

// awaitReplacements keeps the VM while a workload is down, and its next pod has no node. If
// none comes, the drain gives up, and that pod can run here again.
func (d *decision) awaitReplacements() {
	if d.MustFinish {
		return
	}
	for _, last := range d.LastPods {
		w := d.workloadOf(last.Workload, nil)
		if len(w.available) > 0 || w.starting > 0 && !w.unscheduled {
			continue
		}
		_, listed := d.Replicas[last.Workload]
		if w.pending != nil {
			d.step.Shortages = append(d.step.Shortages, w.shortage(last.Pod))
			d.mayGiveUp = append(d.mayGiveUp, last.Workload)
		}
		// A workload that has been deleted gets no replacement.
		d.step.Waiting = d.step.Waiting || !listed || w.pending != nil || w.replacing || !d.reached(d.Progressed.Add(creationTime))
	}
}

// requestMoves adds a request for each move whose time has come.
func (d *decision) requestMoves() {
	for _, m := range d.moves {
		request, ok := d.request(m)
		if ok && request.Pod.Self && request.Stops() && d.keepsSelf(m) {
			d.step.KeepsSelf = true
			continue
		}
		if ok && d.due(request) {
			d.step.Requests = append(d.step.Requests, request)
		}
	}
	for i, request := range d.step.Requests {
		d.step.Requests[i].MayBeLast = request.Stops() && d.mayBeLast(request.Pod)
	}
}

// request returns what to ask of a pod, or false if it waits.
func (d *decision) request(m move) (Request, bool) {
	pod := m.pod
	r := Request{Pod: pod, Grace: d.grace(pod, d.now), PDBAllows: !d.pdbRefuses(pod), TakesTurns: d.takesTurns(m)}
	if d.Force {
		forceAt := d.forceAt(m)
		r.Delete = !d.now.Before(forceAt)
		if !r.Delete {
			d.step.NextForce = fleet.Earliest(d.step.NextForce, forceAt)
		}
	}
	switch {
	case m.action == undoDetach && !r.Delete:
		return Request{Pod: pod, UndoDetach: true, NoCopy: m.noCopy}, true
	case !r.Delete && d.heldByOthers(m):
		return r, false
	case m.action == detach && !r.Delete && !d.givesWay(m):
		return Request{Pod: pod, Detach: true}, true
	case pod.Protected != "":
		r.HeldBy, r.Evict = pod.Protected, d.Abrupt
	case m.action == evict, m.action == undoDetach:
		r.Evict = true
	case r.Delete || d.givesWay(m):
		r.Evict, r.NoRoom, r.HeldBy = true, m.action == waitForRoom, cmp.Or(m.why, forCopy)
	default:
		return r, false
	}
	r.Unfinished = m.of.method == AfterFinishing
	return r, true
}

// due reports whether a request may be sent now, or has to wait for the pause after the last.
func (d *decision) due(r Request) bool {
	last := d.Attempts[r.Pod.UID]
	nowForces := r.Delete && !last.Final
	nowAllowed := r.Evict && r.PDBAllows && last.Asked && !last.PDBAllowed
	firstEviction := r.Evict && !last.Asked
	return nowForces || nowAllowed || firstEviction || d.reached(last.RetryAt)
}

// shortenGrace deletes again, in a forcing drain, each pod whose grace period would outlast the drain.
func (d *decision) shortenGrace() {
	for _, pod := range d.stopping {
		r := Request{Pod: pod, Grace: d.grace(pod, d.now), Delete: true}
		switch {
		case !pod.Terminating():
			d.wake(d.Attempts[pod.UID].RetryAt)
		case !d.Force || r.Grace+time.Second >= pod.DeletionGrace:
			d.wake(pod.Deletion.Add(stuckAfter))
		case d.due(r):
			d.step.Requests = append(d.step.Requests, r)
		}
	}
}

// mayBeLast reports whether a pod that serves may leave its workload with none, once this step's requests have succeeded.
func (d *decision) mayBeLast(pod fleet.Pod) bool {
	w := d.moveOf(pod.UID).of
	if !Serves(pod) {
		return false
	}
	left := len(w.available)
	for _, r := range d.step.Requests {
		if r.Stops() && w.available[r.Pod.UID] {
			left--
		}
	}
	return left == 0 || d.SkipsWaits
}

// Serves reports whether a pod is Ready, and is of a workload that is down while it has no such pod.
// No other pod need follow a Job's or one with no controller, and we cannot observe our own absence.
func Serves(pod fleet.Pod) bool {
	return pod.Ready() && !pod.Terminating() && !pod.Self && NeedsReplicas(pod)
}

// NeedsReplicas reports whether the decision for a pod depends on the other pods of its workload.
func NeedsReplicas(pod fleet.Pod) bool {
	return !pod.StaysOnNode && MethodOf(pod, fleet.Workload{}, false) != AfterFinishing
}

// moveOf returns the move of a pod. Its workload is empty if there is no such move.
func (d *decision) moveOf(uid string) move {
	if i := slices.IndexFunc(d.moves, func(m move) bool { return m.pod.UID == uid }); i >= 0 {
		return d.moves[i]
	}
	return move{of: &workload{}}
}

// keepsSelf reports whether the controller's own pod may have nowhere to go. Evicting it could
// leave no controller to finish the retirement, and the node cordoned for good.
func (d *decision) keepsSelf(m move) bool {
	placeholder := d.Placeholders[m.pod.UID]
	switch {
	case m.of.availableElsewhere() > 0:
		return false
	case m.action == waitForRoom:
		return true
	}
	return !placeholder.Placed && (placeholder.Unschedulable || !d.OtherNode)
}
