package retire

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// disrupted warns that pods could not be moved safely. The next write of the
// retirement's progress stores them, so that its result names them too.
func (n *node) disrupted(message string, disruptions ...fleet.Disruption) {
	e := n.event(disruptions[0].Reason, message)
	e.Warning, e.Disruptions = true, disruptions
	// An interruption often shortens the grace of many pods, so only its result goes to the webhook.
	e.Transient = e.Reason == fleet.ReasonGraceShortened && e.Kind.AlwaysForces()
	n.emit(e)
	n.unsaved = withDisruptions(n.unsaved, disruptions)
}

// withDisruptions returns list with those of more that are new, as far as they fit.
func withDisruptions(list, more []fleet.Disruption) []fleet.Disruption {
	for _, d := range more {
		fits := d.Reason == fleet.ReasonWorkloadDown || len(withReason(list, d.Reason)) < fleet.MaxDisruptions
		if fits && !slices.Contains(list, d) {
			list = append(slices.Clip(list), d)
		}
	}
	return list
}

func disruptionOf(reason fleet.Reason, pod fleet.Pod) fleet.Disruption {
	return fleet.Disruption{Reason: reason, Block: fleet.Block{Pod: pod.Key()}, Workload: pod.Workload}
}

func withReason(list []fleet.Disruption, reason fleet.Reason) []fleet.Disruption {
	return slices.DeleteFunc(slices.Clone(list), func(d fleet.Disruption) bool { return d.Reason != reason })
}

// podNames lists the pods, each with what blocked it.
func podNames(list []fleet.Disruption) string {
	names := make([]string, len(list))
	for i, d := range list {
		names[i] = "pod " + d.Pod
		if d.By != "" {
			names[i] += " (blocked by " + d.By + ")"
		}
	}
	return strings.Join(names, ", ")
}

// describeDisruptions returns the sentences that follow the message of a result.
func describeDisruptions(list []fleet.Disruption) (text string) {
	for _, part := range []struct {
		reason fleet.Reason
		title  string
	}{
		{fleet.ReasonPodsNotDrained, "Not drained"},
		{fleet.ReasonBudgetOverridden, "Deleted despite a PDB"},
		{fleet.ReasonPodDeleted, "Removed by force"},
		{fleet.ReasonJobInterrupted, "Stopped before they had finished"},
		{fleet.ReasonGraceShortened, "Given less than their grace period"},
		{fleet.ReasonNoRoom, "Had no room on another node"},
	} {
		if pods := withReason(list, part.reason); len(pods) > 0 {
			text += ". " + part.title + ": " + podNames(pods)
			if len(pods) == fleet.MaxDisruptions {
				text += ", and perhaps more"
			}
		}
	}
	return text
}

// reportBlock warns of a pod that is blocked, and once more if that lasts.
func (d *drainStage) reportBlock(n *node, request drain.Request, blocker fleet.Blocker, last attempt, terms plan.Terms) {
	text := fleet.Block{Pod: request.Pod.Key(), By: blocker.By}.String()
	if advice := drain.PDBAdvice(request.Pod, d.described.PDBs[request.Pod.UID]); blocker.IsPDB && advice != "" {
		text += ". " + advice
	}
	e := n.event(fleet.ReasonDrainBlocked, "")
	length := fleet.Earliest(terms.Timeout, terms.Deadline).Sub(terms.Started)
	switch {
	case blocker.IsPDB && request.TakesTurns:
		return
	case blocker != last.Blocker:
		e.Message, e.Transient = "Waiting: "+text, true
	case !d.escalated && n.now().Sub(last.First) >= min(escalateAfter, length/4):
		e.Message, d.escalated = "Still waiting: "+text, true
	default:
		return
	}
	e.Warning = true
	n.emit(e)
}

// reportStopped records a pod that has been told to stop, and warns if it was not moved safely.
func (d *drainStage) reportStopped(n *node, request sentRequest, deleted bool, blocker fleet.Blocker, terms plan.Terms) {
	pod := request.Pod
	if !pod.Terminating() {
		how := "Evicted"
		if deleted {
			how = "Deleted"
		}
		kind := cmp.Or(terms.Notice.Kind, n.progress().Kind) // the notice may have ended since the request
		e := n.event(fleet.ReasonPodEviction, fmt.Sprintf("%s pod %s from node %s, because %s", how, pod.Key(), n.name, kind.Why()))
		e.Pod, n.stopped = &pod, append(n.stopped, pod.Key())
		n.emit(e)
	}
	if request.MayBeLast {
		n.mayBeDown(pod, request.at)
	} else {
		n.outcomes.SparePodStopped(n.RetirementID(), pod, request.at)
	}
	delete(n.outcome.risked, pod.Key())
	for _, h := range n.harmsOf(request.Request, deleted, blocker, terms) {
		if h.Reason == fleet.ReasonBudgetOverridden {
			e := n.event(fleet.ReasonPodDeleted, describeDeletion(request.Request))
			e.Warning = true
			n.emit(e)
		}
		if h.message == "" {
			n.unsaved = withDisruptions(n.unsaved, []fleet.Disruption{h.Disruption})
		} else {
			n.disrupted(h.message, h.Disruption)
		}
	}
}

// harm is a disruption, and the message of its warning. That is empty if the warning has come before the request.
type harm struct {
	fleet.Disruption
	message string
}

// harmsOf describes what a request has done to a pod that it told to stop.
func (n *node) harmsOf(request drain.Request, deleted bool, blocker fleet.Blocker, terms plan.Terms) (harms []harm) {
	pod := request.Pod
	add := func(reason fleet.Reason, by fleet.Blocker, message string) {
		d := disruptionOf(reason, pod)
		d.By, d.PDB = by.By, by.PDB
		harms = append(harms, harm{d, message})
	}
	if request.NoRoom {
		add(fleet.ReasonNoRoom, fleet.Blocker{}, "")
	}
	if request.Unfinished {
		add(fleet.ReasonJobInterrupted, fleet.Blocker{}, describeUnfinished(pod))
	}
	held := fleet.Blocker{By: request.HeldBy}
	shortened := request.Grace+graceTolerance < pod.Grace && terms.PodGrace == 0
	switch {
	case deleted && blocker.IsPDB:
		add(fleet.ReasonBudgetOverridden, blocker, "Deleted pod "+pod.Key()+" although it was blocked by "+blocker.By)
	case deleted:
		add(fleet.ReasonPodDeleted, blocker, describeDeletion(request))
	case pod.Protected != "" && request.HeldBy != "":
		add(fleet.ReasonPodDeleted, held, "Evicted pod "+pod.Key()+" despite "+request.HeldBy+", as its VM is about to stop")
	case request.HeldBy != "" && !request.NoRoom:
		add(fleet.ReasonPodDeleted, held, "Evicted pod "+pod.Key()+" because the time had run out, although it was waiting for "+request.HeldBy)
	case shortened && n.Unreachable:
		add(fleet.ReasonGraceShortened, fleet.Blocker{}, "Pod "+pod.Key()+" stops with its VM and gets no grace period, as no kubelet answers on its node")
	case shortened:
		add(fleet.ReasonGraceShortened, fleet.Blocker{},
			fmt.Sprintf("Gave pod %s only %s of its grace period of %s, as the drain has to end by then", pod.Key(), request.Grace, pod.Grace))
	}
	return harms
}

func describeUnfinished(pod fleet.Pod) string {
	if pod.Workload.Kind == fleet.KindPod {
		return "Stopped pod " + pod.Key() + ", which has no controller, so nothing will start it again"
	}
	return "Stopped pod " + pod.Key() + " of " + pod.Workload.String() + " before it had finished"
}

func describeDeletion(request drain.Request) string {
	return fmt.Sprintf("Deleted pod %s with %s of grace, as it could not be evicted in time", request.Pod.Key(), request.Grace)
}

// expectRequests stores the node's pods, and the harm that these requests may do, before they are sent.
// A process that is killed right after a request cannot record its effect.
func (d *drainStage) expectRequests(ctx context.Context, n *node, pods []fleet.Pod, requests []drain.Request, terms plan.Terms) {
	n.outcome.add(ranOn(pods)...)
	wait := d.noteRisks(n, requests, terms)
	n.expectUnseenEnd()
	if wait {
		n.awaitExpected(ctx)
	}
}

// noteRisks remembers the harm that these requests may do. It reports whether any of them may stop a pod.
func (d *drainStage) noteRisks(n *node, requests []drain.Request, terms plan.Terms) (mayStop bool) {
	for _, request := range requests {
		pod, last := request.Pod, d.attempts[request.Pod.UID]
		// An eviction that is repeated in vain must not cost a write each time.
		sameAsRefused := last.Blocker.By != "" && last.PDBAllowed == request.PDBAllows && !request.Delete
		if !request.Stops() || sameAsRefused {
			continue
		}
		var risked []fleet.Disruption
		for _, h := range n.harmsOf(request, request.Delete && !pod.Terminating(), d.lastBlocker(request), terms) {
			risked = append(risked, h.Disruption)
		}
		if request.MayBeLast {
			down := disruptionOf(fleet.ReasonWorkloadDown, pod)
			down.Since = n.now()
			risked = append(risked, down)
		}
		n.outcome.risked[pod.Key()] = risked
		mayStop = true
	}
	return mayStop
}

// lastBlocker is what is known to keep a pod before a request for it has been answered.
func (d *drainStage) lastBlocker(request drain.Request) fleet.Blocker {
	return cmp.Or(d.attempts[request.Pod.UID].Blocker, fleet.Blocker{By: request.HeldBy})
}

// reportUnanswered does what reportStopped does, for the requests that seemed to fail
// but have had their effect. pods are all that are on the node.
func (d *drainStage) reportUnanswered(n *node, pods []fleet.Pod, terms plan.Terms) {
	d.unanswered = slices.DeleteFunc(d.unanswered, func(r sentRequest) bool {
		if i := slices.IndexFunc(pods, func(p fleet.Pod) bool { return p.UID == r.Pod.UID }); i >= 0 {
			pod := pods[i]
			if !pod.Terminating() || pod.DeletionGrace > r.Grace {
				return false
			}
			// The request may have arrived late, or a rollout may have stopped the pod instead. The pod has served
			// until then. Its timestamp is rounded down to a second, so the end of that second is taken.
			if stopped := pod.Deletion.Add(-pod.DeletionGrace); r.MayBeLast && stopped.After(r.at) {
				r.at = fleet.Earliest(stopped.Add(time.Second), n.now())
			}
		}
		d.reportStopped(n, r, r.Delete && !r.Pod.Terminating(), d.lastBlocker(r.Request), terms)
		return true
	})
}

// reportReadyMeanwhile follows the workloads of the pods that became Ready while the request that stopped them was on its way.
func (d *drainStage) reportReadyMeanwhile(n *node, pods []fleet.Pod) {
	for _, pod := range pods {
		a := d.attempts[pod.UID]
		if a.stoppedUnready.IsZero() || !pod.Ready() || pod.Self || !drain.NeedsReplicas(pod) {
			continue
		}
		n.mayBeDown(pod, fleet.Latest(a.stoppedUnready, pod.Created.Add(pod.Startup)))
		a.stoppedUnready = time.Time{}
		d.attempts[pod.UID] = a
	}
}

func (d *drainStage) reportNotDrained(n *node, running []fleet.Pod) {
	var pods []fleet.Disruption
	for _, pod := range running {
		pods = append(pods, disruptionOf(fleet.ReasonPodsNotDrained, pod))
		if drain.Serves(pod) {
			n.mayBeDown(pod, n.now())
			d.noteOutageIsFollowed(pod)
		}
	}
	if len(pods) > 0 {
		n.disrupted("The drain has run out of time, and could neither evict nor delete "+podNames(pods)+
			". They stop with the VM. The Retrying warnings before this one have the error", pods...)
	}
}

// noteOutageIsFollowed keeps a request that got no answer from starting a second outage for the same pod.
func (d *drainStage) noteOutageIsFollowed(pod fleet.Pod) {
	for i, request := range d.unanswered {
		if request.Pod.UID == pod.UID {
			d.unanswered[i].MayBeLast = false
		}
	}
}

// reportRunningPods warns of the pods that have come in spite of the cordon, and are about to stop
// with the VM. A pinned pod can run nowhere else, so it is left out like a DaemonSet's.
func (r *release) reportRunningPods(ctx context.Context, n *node, cached []fleet.Pod) {
	unreported := func(pods []fleet.Pod) (list []fleet.Disruption) {
		for _, pod := range pods {
			d := disruptionOf(fleet.ReasonPodsNotDrained, pod)
			running := !pod.StaysOnNode && !pod.Finished && !pod.Terminating()
			if running && !pod.Pinned && !pod.Self && !slices.Contains(n.progress().Disruptions, d) {
				list = append(list, d)
			}
		}
		return list
	}
	// Once the stored list is full, it no longer shows which pods have been reported.
	listIsFull := len(withReason(n.progress().Disruptions, fleet.ReasonPodsNotDrained)) == fleet.MaxDisruptions
	if n.Unreachable || listIsFull || len(unreported(cached)) == 0 {
		return
	}
	// The cache may not show the last evictions yet. It is used only if the list fails, because a report must not
	// delay the deletion. A list can take long to fail, so the cache is then read again.
	pods, err := n.pods.ListPods(ctx, n.name)
	if err != nil {
		pods, err = n.pods.WatchPods(ctx, n.name)
	}
	if err != nil {
		pods = cached
	}
	if list := unreported(pods); len(list) > 0 {
		n.disrupted("The cordon did not keep away "+podNames(list)+". Such a pod is not evicted again, and stops with the VM. "+
			"Check whether it tolerates the taint node.kubernetes.io/unschedulable", list...)
	}
}

// reportLastPods has the outage of each pod that came in spite of the cordon count from now.
// It is called before the outcome is stored, and again right before the deletion, as a pod may become Ready in between.
func (r *release) reportLastPods(ctx context.Context, n *node, vm fleet.VM) {
	if !vm.Running {
		return // an earlier request has stopped them
	}
	pods, _ := n.pods.WatchPods(ctx, n.name) // the watch is running, so this reads its cache
	// A pod that became Ready after an earlier call must not seem to end an outage of one that still runs beside it.
	byReadyTime := func(a, b fleet.Pod) int { return a.Created.Add(a.Startup).Compare(b.Created.Add(b.Startup)) }
	for _, pod := range slices.SortedStableFunc(slices.Values(pods), byReadyTime) {
		// The cache may not show the last evictions yet.
		left := pod.Created.After(n.progress().Started) || slices.Contains(n.progress().Disruptions, disruptionOf(fleet.ReasonPodsNotDrained, pod))
		if left && drain.Serves(pod) && !pod.Pinned {
			n.mayBeDown(pod, n.now())
			r.lastPods = append(r.lastPods, pod)
		}
	}
}

// withdrawLastPods undoes reportLastPods, once it is known that no deletion is under way.
func (r *release) withdrawLastPods(n *node) {
	for _, pod := range r.lastPods {
		n.outcomes.PodKeepsRunning(pod)
	}
	r.lastPods = nil
}

// reportCutShort warns of pods that kept their grace period, but whose VM stopped first.
func (d *drainStage) reportCutShort(n *node, stopping []fleet.Pod) {
	var pods []fleet.Disruption
	for _, pod := range stopping {
		pods = append(pods, disruptionOf(fleet.ReasonGraceShortened, pod))
	}
	if len(pods) > 0 {
		n.disrupted("The node stopped before the end of the grace period of "+podNames(pods), pods...)
	}
}
