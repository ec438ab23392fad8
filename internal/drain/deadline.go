package drain

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// NewNodeTime is how long an autoscaler may take to add a node.
	NewNodeTime = 3 * time.Minute
	// ReleaseTime is what a drain leaves for the deletion of the VM, before the cloud's deadline or the close of the window.
	ReleaseTime = 30 * time.Second
	// preemptionTime is how long the scheduler may call a new pod unschedulable before it has preempted another for it.
	preemptionTime = 10 * time.Second
	// selfGrace is how long the controller's own pod needs to hand over to another replica.
	selfGrace = 5 * time.Second
	// holdSlack is how much more than its grace period is left for a pod that has waited.
	holdSlack = 2 * time.Second
)

// finishBy is when the last pod has to be gone.
func (d *decision) finishBy() time.Time {
	end := d.Deadline
	if !d.Closes.IsZero() {
		end = fleet.Earliest(end, fleet.Latest(d.Closes.Add(-ReleaseTime), d.Started.Add(d.DrainTimeout)))
	}
	if d.MustFinish {
		end = fleet.Earliest(end, d.timeout())
	}
	return end
}

// finishingEnds is until when a pod that finishes by itself may run. That costs no other node its place in the budget.
func (d *decision) finishingEnds(pod fleet.Pod) time.Time {
	end := fleet.Earliest(d.finishBy(), d.Limit).Add(-d.wantedGrace(pod) - holdSlack)
	return fleet.Earliest(end, d.Started.Add(d.DrainTimeout))
}

// orderEnds is until when a pod waits for those that go before it, in a drain that must finish.
func (d *decision) orderEnds(m move) time.Time {
	if d.SkipsWaits || d.rankOf(m.pod).group > jobs {
		return d.lastMoment(m, 0, 1).Add(-holdSlack)
	}
	return d.finishBy().Add(-d.needs(m.of) - holdSlack)
}

// lastMoment is when a pod has to be told to stop. That leaves it its grace period, or half of the drain if that
// is less. If it is one of all pods that take turns, it also leaves time for those that go later.
func (d *decision) lastMoment(m move, later, all int) time.Time {
	end := d.finishBy()
	length, grace := end.Sub(d.Started), d.wantedGrace(m.pod)
	lead := min(max(grace, time.Second), length/2)
	if m.pod.Self {
		lead = min(lead, selfGrace)
	}
	if d.WaitsForGrace {
		lead = 0 // the hook is held for the pod's grace period too
	}
	turn := min(min(grace, longestGrace)+startup(m.pod), (length-lead)/time.Duration(2*max(all, 1)))
	return end.Add(-lead - time.Duration(later)*turn)
}

// lastMomentAmong is lastMoment for a pod that takes turns with those that peer selects.
func (d *decision) lastMomentAmong(m move, peer func(move) bool) time.Time {
	var all, later int
	for _, other := range d.moves {
		if !peer(other) {
			continue
		}
		all++
		if other.pod.Name > m.pod.Name {
			later++
		}
	}
	return d.lastMoment(m, later, all)
}

// givesWay reports whether a pod is evicted although its workload would have it wait.
func (d *decision) givesWay(m move) bool {
	if !d.mayGiveWay(m) {
		return false
	}
	takesTurns := func(other move) bool { return other.of == m.of && other.action == wait && m.of.method != CopyFirst }
	last := d.lastMomentAmong(m, takesTurns).Add(-holdSlack)
	return d.reached(last) || m.action == waitForRoom && d.expectsNoRoom(m.noRoom) && d.othersGoneFor(m)
}

// mayGiveWay reports whether the drain would rather stop a pod too early than give up. It
// does not take a workload down for lack of room unless that lets it finish.
func (d *decision) mayGiveWay(m move) bool {
	if d.Force || !d.MustFinish || m.action != waitForRoom {
		return d.MustFinish
	}
	return !d.pdbNeedsRoom(m) && !slices.ContainsFunc(d.moves, d.refused)
}

// expectsNoRoom reports whether we have waited for room for so long that only this VM's replacement
// is expected to bring any. In a stock-out that will not come either, so the VM is kept while it can be.
func (d *decision) expectsNoRoom(s Shortage) bool {
	return d.StockOut == "" && d.reached(d.roomWaitEnds(s))
}

// roomWaitEnds is ROOM_TIMEOUT after the wait began. An autoscaler may have ignored the placeholders, so a real
// pod gets time for a new node too. The wait is shorter if other nodes need this one's place in the budget.
func (d *decision) roomWaitEnds(s Shortage) time.Time {
	since, newNode := fleet.Earliest(d.NoRoomSince, s.Since), d.newNodeTime()
	end := fleet.Latest(since.Add(d.RoomTimeout), s.Since.Add(newNode))
	if !d.Limit.IsZero() {
		end = fleet.Earliest(end, fleet.Latest(d.Limit, since.Add(newNode)))
	}
	// The cloud would take those nodes undrained, so they do not wait for an autoscaler that may not exist.
	if d.MustFinish && !d.Surged {
		end = fleet.Earliest(end, d.Limit)
	}
	return fleet.Latest(end, s.Since.Add(preemptionTime))
}

func (d *decision) newNodeTime() time.Duration { return min(NewNodeTime, d.RoomTimeout) }

// othersGoneFor reports whether the node's other pods will have gone by the time that this one has, if it is told to stop now.
// A pod that has no room is down until this VM is replaced, so it goes as late as it can without delaying that.
func (d *decision) othersGoneFor(m move) bool {
	for _, other := range d.moves {
		goesNow := other.action == waitForRoom && d.expectsNoRoom(other.noRoom) || other.of == m.of
		if !goesNow && d.rankOf(other.pod).group <= jobs {
			return false
		}
	}
	for _, pod := range d.stopping {
		if pod.Terminating() && !d.reached(pod.Deletion.Add(-d.wantedGrace(m.pod)-time.Second)) {
			return false
		}
	}
	return true
}

// forceAt is when a forcing drain deletes a pod that it could not evict. The pods
// that one PDB blocks go one after another, if their replacements have room.
func (d *decision) forceAt(m move) time.Time {
	by := d.Attempts[m.pod.UID].Blocker
	if !by.IsPDB {
		return d.lastMoment(m, 0, 1)
	}
	// Only this VM's replacement could satisfy the PDB, so waiting cannot help.
	if m.action == waitForRoom && d.pdbNeedsRoom(m) && m.of.pending != nil {
		if d.expectsNoRoom(m.noRoom) && d.othersGoneFor(m) {
			return fleet.Earliest(d.now, d.lastMoment(m, 0, 1))
		}
		return d.lastMoment(m, 0, 1)
	}
	pdb := d.Workloads.PDBs[m.pod.UID].Name
	return d.lastMomentAmong(m, func(other move) bool {
		samePDB := d.Attempts[other.pod.UID].Blocker == by || pdb != "" && d.Workloads.PDBs[other.pod.UID].Name == pdb
		return other.pod.Namespace == m.pod.Namespace && samePDB
	})
}
