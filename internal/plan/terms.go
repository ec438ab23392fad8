package plan

import (
	"time"

	"node-recycler/internal/fleet"
)

// Terms are what a node's live notices ask of its retirement right now.
type Terms struct {
	// Notice is the most urgent of them.
	Notice fleet.Notice
	// Stop, if set, says why nothing calls for the retirement any more. Then no
	// other field is set.
	Stop string

	CordonOnly bool
	// Release means that the VM and the Node are ours to delete.
	Release bool
	// Force means that the drain overrides disruption budgets to end on time.
	Force bool

	// The drain sends evictions from Evict on, and ends by Deadline.
	Evict, Deadline time.Time
	// PodGrace, if set, stands in for each pod's own grace.
	PodGrace time.Duration
}

// Terms derives the terms for a retiring node. Every step asks anew, so that
// nothing is ever done on the strength of an earlier answer.
func (s *Settings) Terms(n *fleet.Node, steering fleet.Steering, now time.Time) Terms {
	r, policy, vm := n.State.Retirement, s.For(n), n.State.VM
	t := Terms{Stop: "its notice has ended", CordonOnly: true}
	cloudActs, immediate := vm.Deadline(), false
	if vm.Assumed && cloudActs.Before(r.Started) {
		cloudActs = time.Time{} // the Node has outlived the VM that it was born on
	}
	// A deadline that has passed makes a drain force, but cannot cut it short.
	ahead := func(deadline time.Time) time.Time {
		if deadline.After(r.Started) {
			return deadline
		}
		return time.Time{}
	}
	limit := ahead(cloudActs)
	var governing *fleet.Notice
	for c := range s.notices(n, now) {
		if !s.drives(n, c, now) {
			continue
		}
		if why := s.forbids(n, c.Kind, steering, now); why != "" {
			t.Stop = why
			continue
		}
		if governing == nil || rank(c.Kind) > rank(governing.Kind) || rank(c.Kind) == rank(governing.Kind) && c.Kind == r.Kind {
			governing = c
		}
		cloudActs, limit = fleet.Earliest(cloudActs, c.Deadline), fleet.Earliest(limit, ahead(c.Deadline))
		immediate = immediate || c.Kind.Immediate()
		cordonOnly := c.Kind.FromCloud() && s.Notices.CordonOnly || c.Kind == fleet.Rebalance && !s.Notices.Rebalance
		t.CordonOnly = t.CordonOnly && cordonOnly
		t.Release = t.Release || !cordonOnly && releases(n, c.Kind)
		t.Force = t.Force || policy.forces(c, cloudActs, r.Started)
	}
	if governing == nil {
		return Terms{Stop: t.Stop}
	}
	t.Notice, t.Stop = *governing, ""
	t.Release = t.Release && !immediate
	if governing.Kind.FromCloud() {
		t.PodGrace = s.Notices.PodGrace
	}

	t.Evict, t.Deadline = r.Started, fleet.Earliest(r.Started.Add(s.DrainTimeout(n, governing.Kind)), limit)
	if n.Excluded && !n.Unreachable && (!immediate || governing.Kind == fleet.ASGLifecycle) {
		t.Evict = r.Started.Add(min(policy.LoadBalancerDelay, t.Deadline.Sub(r.Started)/2))
	}
	return t
}

// drives reports whether a live notice is one that the retirement serves. Any
// other is still waiting for its own planned start.
func (s *Settings) drives(n *fleet.Node, c *fleet.Notice, now time.Time) bool {
	r, policy := n.State.Retirement, s.For(n)
	switch c.Kind {
	case fleet.Manual:
		return r.Kind == c.Kind || n.Request.Now
	case fleet.Unhealthy:
		_, when, _ := policy.Repair.due(n)
		return r.Kind == c.Kind && !now.Before(when)
	case fleet.ScheduledEvent:
		lead := policy.SafetyMargin + s.DrainTimeout(n, c.Kind)
		postponed := c.Deadline.After(r.For.Add(time.Second))
		return r.Kind == c.Kind && !postponed || !now.Add(lead).Before(c.Deadline)
	}
	return r.Kind == c.Kind || c.Kind.Immediate()
}

// forbids says why a kind of retirement must not go on.
func (s *Settings) forbids(n *fleet.Node, kind fleet.Kind, steering fleet.Steering, now time.Time) string {
	r, policy := n.State.Retirement, s.For(n)
	if why := exemption(n, kind); why != "" {
		return why
	}
	switch {
	case !kind.FromCloud() && !n.KnowsVM():
		return "the VM has restarted"
	case !kind.Voluntary() && kind != fleet.Unhealthy, r.Phase == fleet.Waiting && r.Kind == kind:
		return ""
	case steering.PausedAt(now):
		return "paused"
	case kind == fleet.Expiry && r.IgnoresCalendar && policy.RecycleOnMissedWindow:
		return ""
	case bound(n, kind, policy) && !policy.Calendar.Allowed(now):
		return "the window has closed"
	}
	return ""
}

func releases(n *fleet.Node, kind fleet.Kind) bool {
	if kind == fleet.ScheduledEvent {
		vm := n.State.VM
		return n.Scope.Managed && n.KnowsVM() && vm.ID != "" && vm.Group != "" && !vm.Protected
	}
	return !kind.FromCloud()
}

// forces reports whether a notice makes a drain that began at started force.
func (p *Policy) forces(c *fleet.Notice, cloudActs, started time.Time) bool {
	switch {
	case p.OnDrainTimeout == Abort && c.Kind.Voluntary():
		return false
	case p.OnDrainTimeout == Force, c.Kind.Immediate(), c.Kind == fleet.Unhealthy:
		return true
	case c.Kind == fleet.ScheduledEvent && c.Deadline.IsZero():
		return true // it is under way
	}
	return !cloudActs.IsZero() && cloudActs.Sub(started) <= p.ForceWithin
}
