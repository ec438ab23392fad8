package plan

import (
	"slices"
	"time"

	"node-recycler/internal/drain"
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
	// Evict is when the drain begins to send requests.
	Evict time.Time
	// Last means that no window is left for another attempt before the cloud's deadline.
	Last bool
	drain.Terms

	// imminent means that the cloud may act at any moment, so there is no later attempt.
	imminent bool
}

// Terms derives the terms for a retiring node. It is called again before every
// request, so that nothing is done because of an earlier answer.
// The node and the steering are the latest ones. The rest of the cluster is as it was last counted.
func (c *Cluster) Terms(n *fleet.Node, steering fleet.Steering, now time.Time) Terms {
	latest := *c
	latest.Ledger.Steering, latest.Now = steering, now
	return latest.terms(n)
}

func (c *Cluster) terms(n *fleet.Node) Terms {
	s, now := c.Settings, c.Now
	r, policy, vm := n.State.Retirement, s.For(n), n.State.VM
	t := Terms{CordonOnly: true, Terms: drain.Terms{
		Started: r.Started, CordonedAgain: r.CordonedAgain, Limit: r.Limit, NoRoomSince: r.NoRoomSince, StartFirst: policy.StartFirst, RoomTimeout: policy.RoomTimeout,
	}}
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
		if why := c.mustStop(n, notice); why.Stopped() {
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
	t.SkipsWaits, t.Abrupt, t.DrainTimeout = kind.AlwaysForces(), kind.Abrupt(), s.DrainTimeout(n, kind)
	t.MustBeEmpty = kind == fleet.ExtraVM && r.IgnoresCalendar
	s.setDeadline(&t, n, limit, now)
	// A drain that has no timeout because other nodes need the budget still gives up, if it can go after them.
	t.MustFinish = t.Force || t.Last || t.Timeout.IsZero() && r.NoLaterTurn
	if followsCalendar(n, kind, policy) && !r.IgnoresCalendar {
		t.Closes = windowCloses(policy.Calendar, now)
	}
	t.Evict = r.Started
	if n.Excluded && !n.Unreachable && !kind.Abrupt() {
		t.Evict = r.Started.Add(min(policy.LoadBalancerDelay, s.DrainTimeout(n, kind)/2, t.Deadline.Sub(r.Started)/2))
	}
	return t
}

const (
	// registrationTime is how much older than its Node a VM may be, if only the Node's age is known.
	registrationTime = 2 * time.Minute
	// longestDrain ends a drain that nothing else limits.
	longestDrain = 7 * day
)

// windowCloses returns the end of the window that is open now, or zero if that is more than a day away.
func windowCloses(calendar *windows.Calendar, now time.Time) time.Time {
	horizon := now.Add(day).Truncate(time.Second)
	if open := calendar.Spans(now, horizon); len(open) > 0 && open[0].End.Before(horizon) {
		return open[0].End
	}
	return time.Time{}
}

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
		switch holdsHook := kind == fleet.ASGLifecycle && policy.OnDrainTimeout != Force; {
		case holdsHook && policy.OnDrainTimeout == Abort:
			t.Deadline, t.LeastGrace = endBy(r.Started.Add(longestDrain)), fleet.HookLife
		case holdsHook && t.Notice.Source != fleet.SourceSQS:
			t.LeastGrace = fleet.HookLife // the hook's timeout is not known, and the queue may yet have us hold it
		case holdsHook:
			// Unless HEARTBEAT_UNTIL ends them, our heartbeats go on while a pod is stopping.
			t.Deadline = endBy(t.Notice.Seen.Add(s.hookHold(n) - s.Notices.HookDelay))
			if s.Notices.HeartbeatUntil == 0 {
				t.LeastGrace, t.WaitsForGrace = fleet.HookLife, true
			}
		}
		if t.Deadline.Equal(cloudActs) { // no hook holds a VM past the cloud's deadline, so pods have to stop by then
			t.LeastGrace, t.WaitsForGrace = leastGrace, false
		}
		return
	}

	last := r.Started.Add(longestDrain)
	if !t.imminent {
		last = fleet.Earliest(last, r.Limit)
	}
	t.Timeout = fleet.Latest(r.Started, r.Progressed).Add(length)
	if !cloudActs.IsZero() {
		last = fleet.Earliest(last, cloudActs.Add(-drain.ReleaseTime))
		if n.State.VM.Assumed {
			last = fleet.Earliest(last, cloudActs.Add(-drain.ReleaseTime-registrationTime))
		}
	}
	t.Deadline = endBy(last)
	if cloudActs.IsZero() {
		return
	}

	open := []windows.Span{{Start: now, End: cloudActs}}
	if followsCalendar(n, kind, policy) && !r.IgnoresCalendar {
		open = policy.Calendar.Spans(now, cloudActs)
	}
	retry := fleet.Latest(fleet.Earliest(t.Timeout, t.Deadline), now).Add(retryPause)
	fits := func(w windows.Span) bool { return w.End.Sub(fleet.Latest(w.Start, retry)) >= length+drain.ReleaseTime }
	t.Last = t.imminent || !slices.ContainsFunc(open, fits)
	if policy.OnDrainTimeout == Abort && kind.Voluntary() {
		return
	}
	if !t.Last && fleet.CompareTimes(retry.Add(length), r.Limit) <= 0 {
		return // another attempt fits, and other nodes do not need the budget by then
	}
	if len(open) > 0 {
		t.Deadline = endBy(fleet.Earliest(last, open[0].End.Add(-drain.ReleaseTime)))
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
		return started && !postponed || !now.Before(s.lastSafeStartForEvent(n, notice.Deadline))
	default:
		return started || notice.Kind.Immediate()
	}
}

// mustStop says why a retirement for this notice must not go on.
func (c *Cluster) mustStop(n *fleet.Node, notice *fleet.Notice) Stop {
	r, policy, kind := n.State.Retirement, c.Settings.For(n), notice.Kind
	subject := Subject{Node: newNode(c.Settings, n, noFindings, role{}), Notice: notice, Pool: c.pool(n.Pool), Cluster: c, IgnoresCalendar: r.IgnoresCalendar}
	// Soft holds stop no drain, except one that began early for a scheduled event.
	subject.SoftHoldsEnd = r.Started
	if kind == fleet.ScheduledEvent && !r.IgnoresCalendar {
		subject.SoftHoldsEnd = c.Settings.lastSafeStartForEvent(n, notice.Deadline)
	}
	for _, hold := range Holds(&subject) {
		if hold.StopsDrain {
			return Stop{Held, hold.Why}
		}
	}
	if !kind.FromCloud() && (!n.KnowsVM() || n.State.VM.Started.After(r.Started)) {
		return Stop{Reason: VMRestarted}
	}
	leftTheCalendar := r.IgnoresCalendar && (kind == fleet.ExtraVM || kind == fleet.Expiry && policy.RecycleOnMissedWindow)
	if followsCalendar(n, kind, policy) && !leftTheCalendar && !subject.waitsForCloud() && !policy.Calendar.Allowed(c.Now) {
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
