package plan

import (
	"time"

	"node-recycler/internal/fleet"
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
	// PodGrace, if set, is used in place of each pod's own grace period.
	PodGrace time.Duration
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
	for notice := range s.notices(n, now) {
		kind := notice.Kind
		if !s.serves(n, notice, now) {
			continue
		}
		if why := s.mustStop(n, kind, steering, now); why.Stopped() {
			stop = why
			continue
		}
		if chosen := t.Notice.Kind; chosen == "" || kind.Urgency() > chosen.Urgency() || kind.Urgency() == chosen.Urgency() && kind == r.Kind {
			t.Notice = *notice
		}
		cloudActs, limit = fleet.Earliest(cloudActs, notice.Deadline), fleet.Earliest(limit, ifAhead(notice.Deadline))
		cordonOnly := kind.FromCloud() && s.Notices.CordonOnly || kind == fleet.Rebalance && !s.Notices.Rebalance
		t.CordonOnly = t.CordonOnly && cordonOnly
		t.Release = t.Release || !cordonOnly && releases(n, kind)
		t.Force = t.Force || policy.forces(notice, cloudActs, r.Started)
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
	t.Evict, t.Deadline = r.Started, fleet.Earliest(r.Started.Add(s.DrainTimeout(n, kind)), limit)
	if n.Excluded && !n.Unreachable && !kind.SkipsLoadBalancerDelay() {
		t.Evict = r.Started.Add(min(policy.LoadBalancerDelay, t.Deadline.Sub(r.Started)/2))
	}
	return t
}

// serves reports whether the node's retirement is for this notice. Any other
// notice is still waiting for its own planned start.
func (s *Settings) serves(n *fleet.Node, notice *fleet.Notice, now time.Time) bool {
	r, policy := n.State.Retirement, s.For(n)
	switch started := r.Kind == notice.Kind; notice.Kind {
	case fleet.Manual:
		return started || n.Request.Now
	case fleet.Unhealthy:
		_, when, _ := policy.Repair.due(n)
		return started && !now.Before(when)
	case fleet.ScheduledEvent:
		lead := policy.SafetyMargin + s.DrainTimeout(n, notice.Kind)
		postponed := notice.Deadline.After(r.For.Add(time.Second))
		return started && !postponed || !now.Add(lead).Before(notice.Deadline)
	default:
		return started || notice.Kind.Immediate()
	}
}

// mustStop says why a retirement of this kind must not go on.
func (s *Settings) mustStop(n *fleet.Node, kind fleet.Kind, steering fleet.Steering, now time.Time) Stop {
	r, policy := n.State.Retirement, s.For(n)
	if why := exemption(n, kind); why != "" {
		return Stop{Exempt, why}
	}
	switch {
	case !kind.FromCloud() && (!n.KnowsVM() || n.State.VM.Started.After(r.Started)):
		return Stop{Reason: VMRestarted}
	case !kind.Optional(), r.Phase == fleet.Waiting && r.Kind == kind:
	case steering.PausedAt(now):
		return Stop{Reason: Paused}
	case kind == fleet.Expiry && r.IgnoresCalendar && policy.RecycleOnMissedWindow:
	case followsCalendar(n, kind, policy) && !policy.Calendar.Allowed(now):
		return Stop{Reason: WindowClosed}
	}
	return Stop{}
}

// releases reports whether a notice has us delete the VM. A cloud's notice
// still drains a node whose VM we may not delete.
func releases(n *fleet.Node, kind fleet.Kind) bool {
	vm := n.State.VM
	return kind.DeletesVM() && (!kind.FromCloud() || n.Scope.Managed && n.KnowsVM() && vm.ID != "" && notRebuilt(vm) == "")
}

// forces reports whether a notice makes a drain that began at started force.
func (p *Policy) forces(notice *fleet.Notice, cloudActs, started time.Time) bool {
	switch {
	case p.OnDrainTimeout == Abort && notice.Kind.Voluntary():
		return false
	case p.OnDrainTimeout == Force, notice.Kind.AlwaysForces():
		return true
	case notice.Kind == fleet.ScheduledEvent && notice.Deadline.IsZero():
		return true // the event has begun
	}
	return !cloudActs.IsZero() && cloudActs.Sub(started) <= p.ForceWithin
}
