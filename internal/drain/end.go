package drain

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// interruptedAfter is how far past its end a drain has to be found before
	// we conclude that no controller was working on it.
	interruptedAfter = 30 * time.Second
	// firstReadWithin is how long the pods of a workload may take to be read after a gap.
	firstReadWithin = time.Minute
	// quietWait is how long a pod may wait for another of its workload before it is shown as blocked.
	quietWait = 30 * time.Second
)

// progressed is the time from which DRAIN_TIMEOUT counts. A pod that is known to start slowly is given longer.
func (d *decision) progressed() time.Time {
	progressed := d.Progressed
	var extra time.Duration
	for _, m := range d.moves {
		if m.pod.RunsToEnd && m.pod.Protected == "" {
			progressed = fleet.Latest(progressed, d.Attempts[m.pod.UID].First) // until then it was not blocked, but running
		}
		if m.action == wait || m.action == evict && d.pdbRefuses(m.pod) && d.Workloads.PDBs[m.pod.UID].AtBest > 0 {
			extra = max(extra, (startup(m.pod)+m.of.MinReady)*3/2-max(d.DrainTimeout, time.Minute))
		}
	}
	if progressed.IsZero() {
		return time.Time{}
	}
	return progressed.Add(extra)
}

// timeout is when the drain gives up if nothing more happens. It is zero if it may not.
func (d *decision) timeout() time.Time {
	if d.Timeout.IsZero() {
		return d.Timeout
	}
	return fleet.Latest(d.Timeout, d.progressed().Add(d.DrainTimeout))
}

// stalled reports whether DRAIN_TIMEOUT applies. It does not while a pod that we have evicted is stopping,
// or if the only pods left wait for one that is stopping or for their own work to end.
func (d *decision) stalled() bool {
	evicted := slices.ContainsFunc(d.stopping, func(p fleet.Pod) bool {
		return !p.Terminating() || !p.Deletion.Add(-p.DeletionGrace).Before(d.Started.Truncate(time.Second))
	})
	waits := slices.ContainsFunc(d.moves, func(m move) bool {
		return m.action != evict || d.blocked(m) || d.Attempts[m.pod.UID].Asked
	})
	return !evicted && (waits || d.step.Waiting)
}

// checkEnd ends a drain that has run out of time, or that waiting cannot help.
func (d *decision) checkEnd() {
	for _, m := range d.moves {
		if m.action == waitForRoom {
			d.step.Shortages = append(d.step.Shortages, m.noRoom)
		}
	}
	d.step.End = d.end()
}

func (d *decision) end() End {
	end, noRoomAt := d.Deadline, d.givesUpForRoomAt()
	if d.stalled() {
		end = fleet.Earliest(end, d.timeout())
	}
	switch {
	case len(d.moves) > 0 && d.now.Sub(end) > interruptedAfter:
		return Interrupted
	case d.Force, len(d.Pods) == 0 && !d.step.Waiting, !d.reached(fleet.Earliest(end, noRoomAt)):
		return 0
	case len(d.step.Shortages) > 0:
		return NoRoom
	case len(d.moves) == 0 && d.awaitsFirstRead():
		return 0
	}
	return TimedOut
}

// awaitsFirstRead reports whether a drain that has just been resumed has yet to see what has become of a last pod's replacement.
func (d *decision) awaitsFirstRead() bool {
	unread := func(last fleet.LastPod) bool {
		_, listed := d.Replicas[last.Workload]
		return !listed
	}
	return d.step.Waiting && slices.ContainsFunc(d.LastPods, unread) && !d.reached(d.Resumed.Add(firstReadWithin))
}

// givesUpForRoomAt is when a drain that may not force stops waiting for room. It is zero if it waits for none.
func (d *decision) givesUpForRoomAt() (at time.Time) {
	for _, s := range d.step.Shortages {
		yields := slices.ContainsFunc(d.moves, func(m move) bool { return m.noRoom == s && d.mayGiveWay(m) })
		if !yields {
			at = fleet.Earliest(at, d.roomWaitEnds(s))
		}
	}
	return at
}

// describe says which pods are blocked, and what then happens.
func (d *decision) describe() {
	step := &d.step
	if progressed := d.progressed(); d.timeout().After(d.Timeout) {
		step.Progressed = progressed
	}
	for _, m := range d.moves {
		by := d.blockedBy(m)
		if by == "" {
			continue
		}
		block := fleet.Block{Pod: m.pod.Key(), By: by}
		step.Blocked = append(step.Blocked, block)
		if d.Force && fleet.CompareTimes(d.forceAt(m), step.Outlook.At) < 0 {
			step.Outlook.Deletes, step.Outlook.At = block, d.forceAt(m)
		}
	}
	for _, s := range step.Shortages {
		if !slices.ContainsFunc(d.moves, func(m move) bool { return m.noRoom == s }) {
			step.Blocked = append(step.Blocked, fleet.Block{Pod: s.Pod, By: noRoom(s.Why)})
		}
	}
	step.Outlook.Blocked = len(step.Blocked)
	if len(step.Blocked) > 0 && !d.Force {
		step.Outlook.At = d.givesUpAt()
	}
	step.Outlook.At = step.Outlook.At.Truncate(time.Second)
	if step.End != 0 {
		step.Cause = d.cause()
	}
}

// blockedBy says what keeps a pod, as in fleet.Block. It is empty for a wait that is normal, or that will give way.
func (d *decision) blockedBy(m move) string {
	last := d.Attempts[m.pod.UID]
	switch {
	case last.Blocker.By != "" && (m.action == evict || d.givesWay(m) || m.pod.Protected != ""):
		return last.Blocker.By
	case m.action == evict, d.mayGiveWay(m):
		return ""
	case m.action != waitForRoom && m.of.history.CreateError != "" && m.of.starting == 0:
		return cannotCreate(m.of.history.CreateError)
	case m.action == waitForRoom, d.step.End != 0, d.reached(cmp.Or(d.Progressed, d.Started).Add(quietWait)):
		return m.why
	}
	return ""
}

// givesUpAt is when a drain that may not force ends, unless its blocked pods leave. It is
// zero while that depends on when another pod has stopped or started.
func (d *decision) givesUpAt() time.Time {
	certain, timeout := fleet.Earliest(d.Deadline, d.Closes, d.givesUpForRoomAt()), d.timeout()
	if fleet.CompareTimes(certain, timeout) <= 0 {
		return certain
	}
	othersMove := slices.ContainsFunc(d.moves, d.blocked) && slices.ContainsFunc(d.moves, func(m move) bool {
		return !d.blocked(m) && (m.pod.Detached || d.MustFinish)
	})
	if len(d.stopping) > 0 || othersMove {
		return time.Time{}
	}
	return timeout
}

// cause names a pod that kept the drain from ending.
func (d *decision) cause() string {
	if s := d.step.Shortages; d.step.End == NoRoom {
		return fleet.Block{Pod: s[0].Pod, By: noRoom(s[0].Why)}.String()
	}
	if len(d.step.Blocked) > 0 {
		return d.step.Blocked[0].String()
	}
	if len(d.Pods) == 0 {
		return "the replacement of an evicted pod has no node"
	}
	i := max(slices.IndexFunc(d.Pods, fleet.Pod.Terminating), 0)
	return "pod " + d.Pods[i].Key() + " has not left"
}
