package drain

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// shortDrain is a drain that has no time to evict critical pods after the others.
	shortDrain = time.Minute
	// schedulingTime is the longest that other pods wait for the scheduler to look at a copy.
	schedulingTime = 30 * time.Second
	// admissionTime is how long a webhook's last backend stays after the other pods, so that it can admit their replacements.
	admissionTime = 2 * time.Second
)

// Pods leave in this order, so that a pod goes after those that may need it.
const (
	servers = iota // from the lowest priority up
	jobs
	webhookBackends
	daemonSetPods
	ownPod
)

// rank is a pod's place in the order.
type rank struct {
	group    int
	priority int32
}

func (r rank) compare(other rank) int {
	return cmp.Or(cmp.Compare(r.group, other.group), cmp.Compare(r.priority, other.priority))
}

// findBlockers finds the workloads that hold all others.
func (d *decision) findBlockers() {
	for _, m := range d.moves {
		if d.blocked(m) && (!d.MustFinish || m.action == waitForRoom && !d.mayGiveWay(m)) {
			d.mayGiveUp = append(d.mayGiveUp, m.of.id)
		}
	}
}

func (d *decision) rankOf(pod fleet.Pod) rank {
	r, known := d.ranks[pod.UID]
	if !known {
		r = d.findRank(pod)
		d.ranks[pod.UID] = r
	}
	return r
}

func (d *decision) findRank(pod fleet.Pod) rank {
	w := d.Workloads.ByID[pod.Workload]
	switch method := MethodOf(pod, w, d.StartFirst); {
	case pod.Self:
		return rank{group: ownPod}
	case method == AfterAllOthers:
		return rank{group: daemonSetPods}
	case d.SkipsWaits && pod.Critical && d.Deadline.Sub(d.Started) > shortDrain:
		return rank{priority: 1}
	case d.SkipsWaits:
		return rank{}
	case method == AfterFinishing:
		return rank{group: jobs}
	case w.Webhook != "" && d.lastBackend(pod):
		return rank{group: webhookBackends}
	}
	return rank{priority: pod.Priority}
}

// lastBackend reports whether the pod's webhook has no other backend when the pod's turn comes.
func (d *decision) lastBackend(pod fleet.Pod) bool {
	m := d.moveOf(pod.UID)
	if m.action == evict && m.of.known {
		return m.of.mustStay() == 0
	}
	return m.action == waitForRoom
}

// pdbRefuses reports whether the pod's PDB allows no eviction now.
func (d *decision) pdbRefuses(pod fleet.Pod) bool {
	pdb, ok := d.Workloads.PDBs[pod.UID]
	return ok && pdb.Allowed == 0
}

// takesTurns reports whether a refusal by the pod's PDB only means that another pod is on its way.
func (d *decision) takesTurns(m move) bool {
	pdb, ok := d.Workloads.PDBs[m.pod.UID]
	if !ok || pdb.AtBest == 0 && !m.pod.Detached {
		return false
	}
	return pdb.Allowed > 0 || m.of.inMotion() || m.of.justReady
}

// refused reports whether someone else keeps a pod that its workload would let go.
func (d *decision) refused(m move) bool {
	last := d.Attempts[m.pod.UID]
	switch {
	case m.pod.Protected != "":
		return true
	case m.action != evict:
		return false
	case last.Blocker.By != "" && !last.Blocker.IsPDB:
		return true
	}
	return (d.pdbRefuses(m.pod) || last.Blocker.IsPDB) && !d.takesTurns(m)
}

// blocked reports whether a pod may never leave, so that the drain may have to give up.
func (d *decision) blocked(m move) bool {
	w := m.of
	cannotCreate := m.action != evict && cmp.Or(w.CreateError, w.history.CreateError) != "" && w.starting == 0
	waitsForBrokenPod := m.action == wait && w.method != CopyFirst && w.broken > 0 && !w.inMotion()
	return d.refused(m) || m.action == waitForRoom || cannotCreate || waitsForBrokenPod
}

// heldByOthers reports whether a pod waits for other pods of the node, or for its own work to end.
func (d *decision) heldByOthers(m move) bool {
	// A pod that is not Ready may be what the others of its workload wait for.
	unblocks := !m.pod.Ready() && m.of.broken > 0 && slices.Contains(d.mayGiveUp, m.of.id)
	switch {
	case unblocks:
		return false
	case d.refused(m):
		return false // it is really asked, so that an operator that watches evictions can act
	case d.Attempts[m.pod.UID].Asked && m.action == evict:
		return false
	case !d.blocked(m) && !m.pod.Detached && len(d.mayGiveUp) > 0:
		return true // a drain that gives up has then disturbed as few pods as it can
	case m.action == detach:
		return false
	case m.pod.RunsToEnd && !d.SkipsWaits && !d.reached(d.finishingEnds(m.pod)):
		return true
	}
	return d.outOfTurn(m) && (!d.MustFinish || !d.reached(d.orderEnds(m)))
}

// outOfTurn reports whether a pod that goes earlier is still there. One that is blocked is not waited for.
func (d *decision) outOfTurn(m move) bool {
	own := d.rankOf(m.pod)
	earlier := func(pod fleet.Pod) bool { return d.rankOf(pod).compare(own) < 0 }
	for _, other := range d.moves {
		// Those that others need stay for as long as any of the others does.
		if earlier(other.pod) && (!d.blocked(other) || own.group > jobs || d.SkipsWaits) {
			return true
		}
		if !m.pod.Detached && other.of != m.of && d.awaitsScheduler(other) {
			return true // its replacement could take the room that the other pod needs
		}
	}
	return slices.ContainsFunc(d.stopping, earlier) || own.group == webhookBackends && !d.reached(d.Progressed.Add(admissionTime))
}

// awaitsScheduler reports whether the scheduler has yet to say if there is room for a pod's copy or its placeholder.
func (d *decision) awaitsScheduler(m move) bool {
	if m.awaitsPlaceholder {
		return true
	}
	w := m.of
	unanswered := m.action == detach || m.action == wait && m.pod.Detached && (w.owned < w.Replicas || w.unscheduled)
	first := d.Attempts[m.pod.UID].First
	if m.pod.Detached {
		first = cmp.Or(first, d.Started) // an earlier leader has detached it
	}
	return unanswered && (first.IsZero() || !d.reached(first.Add(schedulingTime)))
}
