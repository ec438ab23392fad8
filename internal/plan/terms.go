package plan

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/windows"
)

// Terms are what a node's live notices require of its retirement right now.
type Terms struct {
	// Notice is the most urgent of the notices that the retirement serves.
	Notice fleet.Notice
	// Stop says why the retirement must not go on. If it is set, no other field is.
	Stop Stop

	CordonOnly bool
	// Release means that we delete the VM and the Node.
	Release bool
	// Force means that the drain overrides PDBs in order to end by Deadline.
	Force bool

	// The drain began at Started, sends evictions from Evict on, and ends by Deadline.
	Started, Evict, Deadline time.Time
	// Timeout is when a drain that is blocked gives up, to be tried again later. It is
	// zero in the last attempt.
	Timeout time.Time
	// Last means that no window is left for another attempt before the cloud's deadline.
	Last bool
	// NoRoom means that we have waited for room for long enough to expect none.
	NoRoom bool
	// MustBeEmpty means that the node may go only if it has no pod to evict.
	MustBeEmpty bool
	// PodGrace, if set, is used in place of each pod's own grace period.
	PodGrace time.Duration
	// LeastGrace is how much of its grace period a pod keeps, even if that ends after Deadline.
	LeastGrace time.Duration

	// imminent means that the cloud may act at any moment, so there is no later attempt.
	imminent bool
	// waitsForGrace means that the cloud waits for pods that are stopping at Deadline.
	waitsForGrace bool
}

// Terms derives the terms for a retiring node. It is called again before every
// request, so that nothing is done because of an earlier answer.
func (s *Settings) Terms(n *fleet.Node, steering fleet.Steering, now time.Time) Terms {
	r, policy, vm := n.State.Retirement, s.For(n), n.State.VM
	t := Terms{Started: r.Started, CordonOnly: true}
	cloudActs := vm.Deadline()
	if vm.Assumed && cloudActs.Before(r.Started) {
		cloudActs = time.Time{} // the Node is older than its VM, so its age gives no deadline
	}
	// A deadline that has already passed makes the drain force, but does not shorten it.
	ifAhead := func(deadline time.Time) time.Time {
		if deadline.After(r.Started) {
			return deadline
		}
		return time.Time{}
	}
	limit, stop := ifAhead(cloudActs), Stop{Reason: NoticeEnded}
	if vm.Known() && !n.KnowsVM() {
		stop.Reason = VMRestarted // A new boot is what has ended the notices of the old one.
	}
	preferred := r.Kind // among kinds that are equally urgent
	if n.Request.Force {
		preferred = fleet.Manual
	}
	for notice := range s.notices(n, now) {
		kind := notice.Kind
		if !s.serves(n, notice, now) {
			continue
		}
		if why := s.mustStop(n, notice, steering, now); why.Stopped() {
			stop = why
			continue
		}
		if chosen := t.Notice.Kind; chosen == "" || kind.Urgency() > chosen.Urgency() || kind.Urgency() == chosen.Urgency() && kind == preferred {
			t.Notice = *notice
		}
		deadline := notice.Deadline
		if notice.Effect == fleet.Imminent { // the drain starts for its earliest time, and overrides no PDB before its latest
			deadline, t.imminent = deadline.Add(fleet.ImminentSpan), true
		}
		cloudActs, limit = fleet.Earliest(cloudActs, deadline), fleet.Earliest(limit, ifAhead(deadline))
		cordonOnly := s.Notices.cordonsOnly(kind)
		t.CordonOnly = t.CordonOnly && cordonOnly
		t.Release = t.Release || !cordonOnly && releases(n, notice, now)
		t.LeastGrace = max(t.LeastGrace, notice.CloudGrace())
		// A request forces only once the drain has restarted for it, so that pods have their time to stop.
		requested := n.Request.Forces(kind) && kind == r.Kind && n.State.AckedRequest == n.Request.ID
		t.Force = t.Force || requested || policy.forces(notice, cloudActs, r.Started)
	}
	kind := t.Notice.Kind
	switch {
	case kind == "":
		return Terms{Stop: stop}
	case kind.Optional() && !n.Cordoned:
		return Terms{Stop: Stop{Reason: Uncordoned}}
	}
	t.Release = t.Release && !kind.Immediate()
	if kind.FromCloud() {
		t.PodGrace = s.Notices.PodGrace
	}
	t.NoRoom = !r.NoRoomSince.IsZero() && now.Sub(r.NoRoomSince) >= min(policy.RoomTimeout, NewNodeTime)
	t.MustBeEmpty = kind == fleet.ExtraVM && r.IgnoresCalendar
	s.setDeadline(&t, n, limit, now)
	if t.Evict = r.Started; n.Excluded && !n.Unreachable && !kind.Abrupt() {
		t.Evict = r.Started.Add(min(policy.LoadBalancerDelay, s.DrainTimeout(n, kind)/2, t.Deadline.Sub(r.Started)/2))
	}
	return t
}

const (
	// NewNodeTime is how long an autoscaler may take to add a node.
	NewNodeTime = 3 * time.Minute
	// lastMomentLead is what the last attempt leaves for the release, before the
	// cloud's deadline or the close of the window.
	lastMomentLead = 30 * time.Second
	// registrationTime is how much older than its Node a VM may be, if only the Node's age is known.
	registrationTime = 2 * time.Minute
	// longestDrain ends a drain that nothing else limits.
	longestDrain = 7 * day
)

// setDeadline decides when the drain ends, and whether it forces as the last attempt.
// cloudActs is the cloud's deadline, or zero if there is none ahead.
func (s *Settings) setDeadline(t *Terms, n *fleet.Node, cloudActs, now time.Time) {
	r, policy, kind := n.State.Retirement, s.For(n), t.Notice.Kind
	length := s.DrainTimeout(n, kind)
	// endBy never gives a drain less than DRAIN_TIMEOUT, unless the cloud does.
	endBy := func(last time.Time) time.Time {
		return fleet.Earliest(fleet.Latest(r.Started.Add(length), last), cloudActs)
	}
	if t.Force {
		t.Deadline = endBy(time.Time{})
		leastGrace := t.LeastGrace
		switch {
		case kind != fleet.ASGLifecycle || policy.OnDrainTimeout == Force:
		case policy.OnDrainTimeout == Abort:
			t.Deadline, t.LeastGrace = endBy(r.Started.Add(longestDrain)), fleet.HookLife
		case t.Notice.Source != fleet.SourceSQS:
			t.LeastGrace = fleet.HookLife // the hook's timeout is not known, and the queue may yet have us hold it
		default:
			// Unless HEARTBEAT_UNTIL ends them, our heartbeats go on while a pod is stopping.
			if t.Deadline = endBy(t.Notice.Seen.Add(s.hookHold(n) - s.Notices.HookDelay)); s.Notices.HeartbeatUntil == 0 {
				t.LeastGrace, t.waitsForGrace = fleet.HookLife, true
			}
		}
		if t.Deadline.Equal(cloudActs) { // no hook holds a VM past the cloud's deadline, so pods have to stop by then
			t.LeastGrace, t.waitsForGrace = leastGrace, false
		}
		return
	}

	last := r.Started.Add(longestDrain)
	if !t.imminent {
		last = fleet.Earliest(last, r.Limit)
	}
	t.Timeout = fleet.Latest(r.Started, r.Progressed).Add(length)
	if !cloudActs.IsZero() {
		last = fleet.Earliest(last, cloudActs.Add(-lastMomentLead))
		if n.State.VM.Assumed {
			last = fleet.Earliest(last, cloudActs.Add(-lastMomentLead-registrationTime))
		}
	}
	if t.Deadline = endBy(last); cloudActs.IsZero() {
		return
	}

	open := []windows.Span{{Start: now, End: cloudActs}}
	if followsCalendar(n, kind, policy) && !r.IgnoresCalendar {
		open = policy.Calendar.Spans(now, cloudActs)
	}
	retry := fleet.Latest(fleet.Earliest(t.Timeout, t.Deadline), now).Add(retryPause)
	fits := func(w windows.Span) bool { return w.End.Sub(fleet.Latest(w.Start, retry)) >= length+lastMomentLead }
	if t.Last = t.imminent || !slices.ContainsFunc(open, fits); policy.OnDrainTimeout == Abort && kind.Voluntary() {
		return
	}
	if !t.Last && fleet.CompareTimes(retry.Add(length), r.Limit) <= 0 {
		return // another attempt fits, and other nodes do not need the budget by then
	}
	if len(open) > 0 {
		t.Deadline = endBy(fleet.Earliest(last, open[0].End.Add(-lastMomentLead)))
	}
	t.Timeout, t.Force = time.Time{}, policy.ForceWithin > 0 && cloudActs.Sub(t.Deadline) <= policy.ForceWithin
}

// serves reports whether the node's retirement is for this notice. Any other
// notice is still waiting for its own planned start.
func (s *Settings) serves(n *fleet.Node, notice *fleet.Notice, now time.Time) bool {
	r, policy := n.State.Retirement, s.For(n)
	switch started := r.Kind == notice.Kind; notice.Kind {
	case fleet.Manual:
		return started || n.Request.Now || n.Request.Force
	case fleet.Unhealthy:
		_, when, _ := policy.Repair.due(n)
		return started && !now.Before(when)
	case fleet.ScheduledEvent:
		postponed := notice.Deadline.After(r.For.Add(time.Second))
		return started && !postponed || s.isNear(n, notice, now)
	default:
		return started || notice.Kind.Immediate()
	}
}

// isNear reports whether the last safe start for a scheduled event has come.
func (s *Settings) isNear(n *fleet.Node, notice *fleet.Notice, now time.Time) bool {
	return !now.Add(s.For(n).SafetyMargin + s.DrainTimeout(n, notice.Kind)).Before(notice.Deadline)
}

// mustStop says why a retirement for this notice must not go on.
func (s *Settings) mustStop(n *fleet.Node, notice *fleet.Notice, steering fleet.Steering, now time.Time) Stop {
	r, policy, kind := n.State.Retirement, s.For(n), notice.Kind
	if why := exemption(n, kind); why != "" {
		return Stop{Exempt, why}
	}
	if kind.Voluntary() && n.PostponedUntil(now).After(now) && !n.Request.Forces(kind) {
		return Stop{Exempt, "marked do-not-disrupt"}
	}
	if s.WaitsForLocalData(n, kind, now) {
		return Stop{Exempt, fleet.DescribeLocalVolumes(n.State.LocalVolumes)}
	}
	switch {
	case !kind.FromCloud() && (!n.KnowsVM() || n.State.VM.Started.After(r.Started)):
		return Stop{Reason: VMRestarted}
	case notice.Effect == fleet.Failing && r.Phase != fleet.Waiting && !s.isNear(n, notice, now) && steering.For(n.Pool, now).PausedAt(now):
		return Stop{Reason: Paused}
	case !kind.Optional(), r.Phase == fleet.Waiting && r.Kind == kind, kind == fleet.ExtraVM && r.IgnoresCalendar:
	case steering.For(n.Pool, now).PausedAt(now) && !n.Request.IgnoresPause(kind):
		return Stop{Reason: Paused}
	case kind == fleet.Expiry && r.IgnoresCalendar && policy.RecycleOnMissedWindow:
	case followsCalendar(n, kind, policy) && !policy.Calendar.Allowed(now):
		return Stop{Reason: WindowClosed}
	}
	return Stop{}
}

// releases reports whether a notice has us delete the VM. A cloud's notice
// still drains a node whose VM we may not delete.
func releases(n *fleet.Node, notice *fleet.Notice, now time.Time) bool {
	vm := n.State.VM
	if !notice.Kind.FromCloud() {
		return notice.Kind.DeletesVM()
	}
	kept := notice.Effect == fleet.Reboots || n.DoNotDisrupt || n.PostponedUntil(now).After(now) || len(n.State.LocalVolumes) > 0
	return notice.Kind.DeletesVM() && !kept && n.Scope.Managed && n.KnowsVM() && vm.ID != "" && notRebuilt(n, vm) == ""
}

// forces reports whether a notice makes a drain that began at started force, even
// if it is not the last attempt.
func (p *Policy) forces(notice *fleet.Notice, cloudActs, started time.Time) bool {
	switch {
	case p.OnDrainTimeout == Abort && notice.Kind.Voluntary():
		return false
	case p.OnDrainTimeout == Force, notice.Kind.AlwaysForces():
		return true
	case notice.Kind == fleet.ScheduledEvent && notice.Deadline.IsZero():
		return true // the event has begun
	}
	return !cloudActs.IsZero() && !cloudActs.After(started)
}
