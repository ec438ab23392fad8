package retire

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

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
		if !slices.Contains(list, d) && len(withReason(list, d.Reason)) < fleet.MaxDisruptions {
			list = append(slices.Clip(list), d)
		}
	}
	return list
}

func withReason(list []fleet.Disruption, reason fleet.Reason) []fleet.Disruption {
	return slices.DeleteFunc(slices.Clone(list), func(d fleet.Disruption) bool { return d.Reason != reason })
}

// podNames lists the pods, each with what blocked it.
func podNames(list []fleet.Disruption) string {
	names := make([]string, len(list))
	for i, d := range list {
		if names[i] = "pod " + d.Pod; d.By != "" {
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
		{fleet.ReasonGraceShortened, "Given less than their grace period"},
		{fleet.ReasonNoRoom, "Had no room on another node"},
	} {
		if pods := withReason(list, part.reason); len(pods) > 0 {
			if text += ". " + part.title + ": " + podNames(pods); len(pods) == fleet.MaxDisruptions {
				text += ", and perhaps more"
			}
		}
	}
	return text
}

// reportBlock warns of a pod that is blocked, and once more if that lasts.
func (d *drain) reportBlock(n *node, block fleet.Block, last attempt, terms plan.Terms) {
	e := n.event(fleet.ReasonDrainBlocked, "")
	switch length := fleet.Earliest(terms.Timeout, terms.Deadline).Sub(terms.Started); {
	case block.By == "":
		return
	case block.By != last.BlockedBy:
		e.Message, e.Transient = "Waiting: "+block.String(), true
	case !d.escalated && n.now().Sub(last.since) >= min(escalateAfter, length/4):
		e.Message, d.escalated = "Still waiting: "+block.String(), true
	default:
		return
	}
	e.Warning = true
	n.emit(e)
}

// reportStopped records a pod that has been told to stop, and warns if it was not moved safely.
func (d *drain) reportStopped(n *node, request plan.PodRequest, deleted bool, blockedBy string, terms plan.Terms) {
	pod := request.Pod
	if !pod.Terminating() {
		how := "Evicted"
		if deleted {
			how = "Deleted"
		}
		e := n.event(fleet.ReasonPodEviction, fmt.Sprintf("%s pod %s from node %s, because %s", how, pod.Key(), n.name, terms.Notice.Kind.Why()))
		e.Pod, n.stopped = &pod, append(n.stopped, pod.Key())
		n.emit(e)
	}
	// Another pod may have taken the room that this one had at the cordon.
	noRoom := fleet.Disruption{Reason: fleet.ReasonNoRoom, Block: fleet.Block{Pod: pod.Key()}}
	if request.NoRoom && !slices.Contains(n.progress().Disruptions, noRoom) {
		n.disrupted("No other node has room for a copy of pod "+pod.Key()+", which may be down until this node is replaced", noRoom)
	}
	delete(n.outcome.risked, pod.Key())
	disruption, message, harms := n.harmOf(request, deleted, blockedBy, terms)
	if disruption.Reason == fleet.ReasonBudgetOverridden {
		e := n.event(fleet.ReasonPodDeleted, describeDeletion(request))
		e.Warning = true
		n.emit(e)
	}
	if harms {
		n.disrupted(message, disruption)
	}
}

// harmOf describes the disruption of a pod that a request has told to stop, if there is one.
func (n *node) harmOf(request plan.PodRequest, deleted bool, blockedBy string, terms plan.Terms) (_ fleet.Disruption, message string, harms bool) {
	pod := request.Pod
	disruption := fleet.Disruption{Reason: fleet.ReasonPodDeleted, Block: fleet.Block{Pod: pod.Key(), By: blockedBy}}
	_, byPDB := disruption.ByPDB()
	switch {
	case deleted && byPDB:
		disruption.Reason, message = fleet.ReasonBudgetOverridden, "Deleted pod "+pod.Key()+" although it was blocked by "+blockedBy
	case deleted:
		message = describeDeletion(request)
	case pod.Protected != "" && request.HeldBy != "":
		disruption.By, message = request.HeldBy, "Evicted pod "+pod.Key()+" despite "+request.HeldBy+", as its VM is about to stop"
	case request.HeldBy != "":
		disruption.By, message = request.HeldBy, "Evicted pod "+pod.Key()+" before its copy was available, as the time had run out"
	case request.Grace+graceTolerance < pod.Grace && terms.PodGrace == 0:
		disruption.Reason, disruption.By = fleet.ReasonGraceShortened, ""
		message = fmt.Sprintf("Gave pod %s only %s of its grace period of %s, as the drain has to end by then", pod.Key(), request.Grace, pod.Grace)
		if n.Unreachable {
			message = "Pod " + pod.Key() + " stops with its VM and gets no grace period, as no kubelet answers on its node"
		}
	}
	return disruption, message, message != ""
}

func describeDeletion(request plan.PodRequest) string {
	return fmt.Sprintf("Deleted pod %s with %s of grace, as it could not be evicted in time", request.Pod.Key(), request.Grace)
}

// expectRequests stores the node's pods, and the harm that these requests may do, before they are sent.
// A process that is killed right after a request cannot record its effect.
func (d *drain) expectRequests(ctx context.Context, n *node, pods []fleet.Pod, requests []plan.PodRequest, terms plan.Terms) {
	n.outcome.add(ranOn(pods)...)
	wait := false
	for _, request := range requests {
		if request.Detach || !request.Evict && !request.Delete {
			continue
		}
		pod := request.Pod
		blockedBy := cmp.Or(d.attempts[pod.UID].BlockedBy, request.HeldBy)
		if disruption, _, harms := n.harmOf(request, request.Delete && !pod.Terminating(), blockedBy, terms); harms {
			n.outcome.risked[pod.Key()] = disruption
		}
		wait = true
	}
	n.expectUnseenEnd()
	if wait {
		n.awaitExpected(ctx)
	}
}

// reportUnanswered does what reportStopped does, for the requests that seemed to fail
// but have had their effect. pods are all that are on the node.
func (d *drain) reportUnanswered(n *node, pods []fleet.Pod, terms plan.Terms) {
	d.unanswered = slices.DeleteFunc(d.unanswered, func(r plan.PodRequest) bool {
		if slices.ContainsFunc(pods, func(p fleet.Pod) bool { return p.UID == r.Pod.UID && (!p.Terminating() || p.DeletionGrace > r.Grace) }) {
			return false
		}
		d.reportStopped(n, r, r.Delete && !r.Pod.Terminating(), cmp.Or(d.attempts[r.Pod.UID].BlockedBy, r.HeldBy), terms)
		return true
	})
}

func (d *drain) reportNotDrained(n *node, running []fleet.Pod) {
	var pods []fleet.Disruption
	for _, pod := range running {
		pods = append(pods, fleet.Disruption{Reason: fleet.ReasonPodsNotDrained, Block: fleet.Block{Pod: pod.Key()}})
	}
	if len(pods) > 0 {
		n.disrupted("The drain has run out of time, and could neither evict nor delete "+podNames(pods)+
			". They stop with the VM. The Retrying warnings before this one have the error", pods...)
	}
}

// reportRunningPods warns of the pods that have come in spite of the cordon, and are about to stop
// with the VM. A pinned pod can run nowhere else, so it is left out like a DaemonSet's.
func (r *release) reportRunningPods(ctx context.Context, n *node, cached []fleet.Pod) {
	unreported := func(pods []fleet.Pod) (list []fleet.Disruption) {
		for _, pod := range pods {
			d := fleet.Disruption{Reason: fleet.ReasonPodsNotDrained, Block: fleet.Block{Pod: pod.Key()}}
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
	pods, err := r.pods.ListPods(ctx, n.name)
	if err != nil {
		pods, err = r.pods.WatchPods(ctx, n.name)
	}
	if err != nil {
		pods = cached
	}
	if list := unreported(pods); len(list) > 0 {
		n.disrupted("The cordon did not keep away "+podNames(list)+". Such a pod is not evicted again, and stops with the VM. "+
			"Check whether it tolerates the taint node.kubernetes.io/unschedulable", list...)
	}
}

// reportCutShort warns of pods that kept their grace period, but whose VM stopped first.
func (d *drain) reportCutShort(n *node, stopping []fleet.Pod) {
	var pods []fleet.Disruption
	for _, pod := range stopping {
		pods = append(pods, fleet.Disruption{Reason: fleet.ReasonGraceShortened, Block: fleet.Block{Pod: pod.Key()}})
	}
	if len(pods) > 0 {
		n.disrupted("The node stopped before the end of the grace period of "+podNames(pods), pods...)
	}
}

// withoutRoom returns the pods whose placeholders are not placed, and when the first of those was created.
func withoutRoom(placeholders []fleet.Placeholder, pods []fleet.Pod) (missing []fleet.Disruption, since time.Time) {
	for _, pod := range pods {
		if i := slices.IndexFunc(placeholders, func(p fleet.Placeholder) bool { return p.For == pod.UID && !p.Placed }); i >= 0 {
			missing = append(missing, fleet.Disruption{Reason: fleet.ReasonNoRoom, Block: fleet.Block{Pod: pod.Key()}})
			since = fleet.Earliest(since, placeholders[i].Created)
		}
	}
	return missing, since
}

func noRoomEvent(entry *plan.Entry, missing []fleet.Disruption) fleet.Event {
	e := entry.Event(fleet.ReasonNoRoom, "No other node has room for "+podNames(missing)+
		", which may be down until this node is replaced. Add capacity, let an autoscaler add it, or set SURGE")
	e.Warning, e.Disruptions = true, missing
	return e
}
