package plan

import (
	"fmt"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// retryPause separates the attempts on a node that has a cloud deadline.
	retryPause = time.Minute
	// Without one, the pause after a setback doubles from firstBackoff.
	firstBackoff = 10 * time.Minute
	maxBackoff   = 6 * time.Hour
	// overruledPause is how long we keep off a node that a person uncordoned.
	overruledPause = time.Hour
)

// drift says which way a claim may be moved to keep its distance from others.
type drift uint8

const (
	fixed drift = iota
	earlier
	later
)

// claim is one notice's bid for a start.
type claim struct {
	entry  *Entry
	notice *fleet.Notice
	policy *Policy
	open   openings
	note   string

	// start is the best one at first, and the chosen one after spacing. It lies
	// between earliest and latest, or is never.
	start, earliest, latest instant
	// deadline is the cloud's, and target what start was chosen for.
	deadline, target instant
	// expected is when a claim that queues for the budget should get its turn.
	expected instant
	// last is when a scheduled event must start, whatever the budget says.
	last instant

	drift   drift
	slotted bool // it is the node's one start that is spaced and stored
	unbound bool
	overdue bool
	missed  bool
}

func (c *claim) kind() fleet.Kind { return c.notice.Kind }

// allows reports whether t would do as the claim's start.
func (c *claim) allows(t instant) bool {
	_, open := c.open.around(t)
	return open && c.earliest <= t && t <= c.latest
}

// collect adds a node's claims to its pool's, and describes a node with none.
func (p *pass) collect(pool *pool, e *Entry) {
	n := e.Node
	p.warnNode(pool, n)
	if !p.settings.Owns(n) {
		p.leaveAlone(pool, e)
		return
	}
	e.OtherOwnsPool = pool.otherOwner != ""
	r := n.State.Retirement
	if r != nil {
		p.describeRetiring(e)
		pool.taken = append(pool.taken, at(r.Started))
		// A node that only waits cordoned may still expire, or need repair.
		if r.Phase != fleet.Waiting || r.Kind.Immediate() {
			return
		}
	}
	first, slot := len(pool.claims), -1
	for notice := range p.settings.notices(n, p.Now) {
		if r != nil && (notice.Kind == r.Kind || notice.Kind == fleet.Rebalance || notice.Kind.Immediate()) {
			continue
		}
		p.wakeAt(notice.Ends)
		pool.claims = append(pool.claims, claim{entry: e, notice: notice})
		c := &pool.claims[len(pool.claims)-1]
		p.stake(pool, c)
		if notice.Kind.Spaced() && c.start != never && (slot < 0 || c.start < pool.claims[slot].start) {
			slot = len(pool.claims) - 1
		}
	}
	if slot >= 0 {
		pool.claims[slot].slotted = true
	}
	if len(pool.claims) == first && r == nil {
		e.Note = p.idleNote(n)
	}
}

// stake works out the best start for a notice, as if the node were alone.
func (p *pass) stake(pool *pool, c *claim) {
	n, kind := c.entry.Node, c.kind()
	c.policy, c.open = p.settings.For(n), always
	c.start, c.latest, c.deadline, c.target, c.last = never, never, never, never, never
	if deadline := c.notice.Deadline; !deadline.IsZero() {
		c.deadline = at(deadline)
	} else if deadline := n.State.VM.Deadline(); !kind.FromCloud() && !deadline.IsZero() {
		c.deadline = at(deadline)
	}
	if c.note = exemption(n, kind); c.note != "" {
		return
	}
	if !kind.FromCloud() && pool.otherOwner != "" {
		c.note = ownedBy(pool.otherOwner)
		return
	}
	if !kind.FromCloud() && !n.KnowsVM() {
		c.note = p.unknownVM(n)
		return
	}
	if followsCalendar(n, kind, c.policy) || kind == fleet.ScheduledEvent {
		c.open = p.openingsFor(c.policy.Calendar, p.settings.DrainTimeout(n, kind))
	} else {
		c.unbound = true
	}
	c.earliest = max(p.now, restUntil(n, kind, c.deadline != never && c.deadline > p.now))

	switch kind {
	case fleet.Expiry:
		p.claimExpiry(c)
	case fleet.ScheduledEvent:
		p.claimScheduled(c)
	case fleet.Unhealthy:
		fault, when, _ := c.policy.Repair.due(n)
		c.earliest = max(c.earliest, notBefore(when))
		c.soonest(fmt.Sprintf("%s has been %s since %s", fault.Condition, fault.Status, c.policy.clock(fault.Since)))
	case fleet.Manual:
		c.soonest("asked for by an operator")
	case fleet.Rebalance:
		c.soonest("the cloud recommends leaving it")
	default:
		c.soonest("the cloud is taking it")
	}
	if c.notice.Detail != "" {
		c.note += " (" + c.notice.Detail + ")"
	}
	if s := n.State.FailedAttempt; s != nil && (s.Kind == kind || c.start > p.now && c.start == c.earliest) {
		c.note += "; the last attempt was given up: " + s.Why
	}
}

// soonest claims the first allowed start.
func (c *claim) soonest(note string) {
	if c.start, c.note = c.open.after(c.earliest), note; c.start == never {
		c.note += ", but no window is long enough for a drain"
	}
}

// followsCalendar reports whether every step of a retirement has to be in a window.
func followsCalendar(n *fleet.Node, kind fleet.Kind, policy *Policy) bool {
	switch kind {
	case fleet.Manual:
		return !n.Request.Now
	case fleet.Unhealthy:
		return policy.Repair.KeepWindows
	}
	return kind.Voluntary()
}

// restUntil is how long a setback keeps a kind of retirement off a node. What
// stopped one kind would stop the others too, unless they force.
func restUntil(n *fleet.Node, kind fleet.Kind, hasDeadline bool) instant {
	s := n.State.FailedAttempt
	switch {
	case s == nil, kind.Immediate(), kind == fleet.Unhealthy && s.Kind != kind:
		return longAgo
	case kind == fleet.Manual && (s.Uncordoned || s.Request != n.Request.ID):
		return longAgo // asked for since
	case s.Uncordoned && kind.Voluntary():
		return at(s.At.Add(overruledPause))
	case kind == fleet.ScheduledEvent, kind == fleet.Expiry && hasDeadline:
		return at(s.At.Add(retryPause))
	}
	return at(s.At.Add(min(firstBackoff<<min(max(s.Count-1, 0), 10), maxBackoff)))
}
