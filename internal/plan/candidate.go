package plan

import (
	"fmt"
	"iter"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// retryPause separates the attempts on a node that has a cloud deadline.
	retryPause = time.Minute
	// For any other node, the pause after a failed attempt doubles from firstBackoff.
	firstBackoff = 10 * time.Minute
	maxBackoff   = 6 * time.Hour
	// uncordonPause is how long we leave a node alone after a person has uncordoned it.
	uncordonPause = time.Hour
)

// shift says which way a candidate may be moved to keep its distance from others.
type shift uint8

const (
	fixed shift = iota
	earlier
	later
)

// candidate is the start that one notice of one node asks for.
type candidate struct {
	entry  *Entry
	pool   *pool
	notice *fleet.Notice
	policy *Policy
	// allowed are the starts that it chooses from. permitted has those in AVOID_HOURS too.
	allowed, permitted allowedStarts
	note               string

	// start is the best one at first, and the chosen one after spacing. It lies
	// between earliest and latest, or is never.
	start, earliest, latest instant
	// deadline is when the cloud acts. target is the deadline or MAX_AGE that start is for.
	deadline, target instant
	// lastStart is the last start that is safe for its deadline. lastSafeStart is earlier than that
	// if the pool's other nodes need the budget by then.
	lastStart, lastSafeStart instant
	// overBudgetAt is when a scheduled event starts even if the budget is used up.
	overBudgetAt instant

	shift           shift
	spaced          bool // it is the node's one start that is spaced and stored
	ignoresCalendar bool
	exempt          bool // the node must not have this kind of retirement
	early           bool // it has been brought forward, because the node is empty
	retries         bool // it follows a failed attempt, so it keeps only the least gap from the others
	missed          bool
	// turn is its place in the forecast's order, and delay is what the forecast expects it to wait for.
	turn  instant
	delay *obstacle
}

func (c *candidate) kind() fleet.Kind { return c.notice.Kind }

// allows reports whether the candidate may start at t.
func (c *candidate) allows(t instant) bool {
	_, open := c.allowed.around(t)
	return open && c.earliest <= t && t <= c.latest
}

// collect adds a node's candidates to its pool's, and describes a node with none.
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
		// A node that is waiting for the cloud may still expire, or need repair.
		if r.Phase != fleet.Waiting || r.Kind.Immediate() {
			return
		}
	}
	first, slot := len(pool.candidates), -1
	for notice := range p.notices(n) {
		if r != nil && (notice.Kind == r.Kind || notice.Kind == fleet.Rebalance || notice.Kind.Immediate()) {
			continue
		}
		p.wakeAt(notice.Ends)
		pool.candidates = append(pool.candidates, candidate{entry: e, pool: pool, notice: notice})
		c := &pool.candidates[len(pool.candidates)-1]
		p.chooseStart(pool, c)
		p.startEarlier(c)
		if notice.Kind.Spaced() && c.start != never && (slot < 0 || c.start < pool.candidates[slot].start) {
			slot = len(pool.candidates) - 1
		}
	}
	if slot >= 0 {
		pool.candidates[slot].spaced = true
		pool.spaced++
	}
	if len(pool.candidates) == first && r == nil {
		e.Note = p.idleNote(n)
	}
}

// notices yields a node's own notices, and the one that follows from the ledger.
func (p *pass) notices(n *fleet.Node) iter.Seq[*fleet.Notice] {
	return func(yield func(*fleet.Notice) bool) {
		if !n.Scope.Managed || !p.unwanted(n) || yield(&extraVM) {
			p.settings.notices(n, p.Now)(yield)
		}
	}
}

// chooseStart works out the best start for a notice, as if the node were alone.
func (p *pass) chooseStart(pool *pool, c *candidate) {
	n, kind := c.entry.Node, c.kind()
	c.policy, c.allowed, c.permitted = p.settings.For(n), always, always
	c.lastStart, c.lastSafeStart = never, never
	c.start, c.latest, c.deadline, c.target, c.overBudgetAt = never, never, never, never, never
	if deadline := c.notice.Deadline; !deadline.IsZero() {
		c.deadline = at(deadline)
	} else if deadline := n.State.VM.Deadline(); !kind.FromCloud() && !deadline.IsZero() {
		c.deadline = at(deadline)
	}
	if c.note = exemption(n, kind); c.note != "" {
		c.exempt = true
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
	// An extra VM that has no pods can go at any time, because that disturbs nothing.
	emptyExtra := kind == fleet.ExtraVM && p.Preparations[n.Name].Empty
	if followsCalendar(n, kind, c.policy) && !emptyExtra || kind == fleet.ScheduledEvent {
		c.permitted = p.allowedStartsFor(c.policy.Calendar, p.settings.DrainTimeout(n, kind))
		if c.allowed = c.permitted; c.policy.Preferred != nil {
			c.allowed = p.allowedStartsFor(c.policy.Preferred, p.settings.DrainTimeout(n, kind))
		}
	} else {
		c.ignoresCalendar = true
	}
	c.earliest = max(p.now, retryAfterFailure(n, kind, c.deadline != never && c.deadline > p.now))

	switch kind {
	case fleet.Expiry:
		p.chooseExpiryStart(c)
	case fleet.ScheduledEvent:
		p.chooseScheduledStart(c)
	case fleet.Unhealthy:
		fault, when, _ := c.policy.Repair.due(n)
		c.earliest = max(c.earliest, notBefore(when))
		c.soonest(fmt.Sprintf("%s has been %s since %s", fault.Condition, fault.Status, c.policy.clock(fault.Since)))
	case fleet.Manual:
		c.soonest("asked for by an operator")
	case fleet.ExtraVM:
		c.soonest("SURGE added it for a retirement that did not happen")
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

// soonest chooses the first allowed start.
func (c *candidate) soonest(note string) {
	if c.start, c.note = c.allowed.after(c.earliest), note; c.start == never {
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

// retryAfterFailure returns the earliest start after a failed attempt. It applies to other
// kinds too, unless they force, because the same pods would block them.
func retryAfterFailure(n *fleet.Node, kind fleet.Kind, hasDeadline bool) instant {
	s := n.State.FailedAttempt
	switch {
	case s == nil, kind.Immediate(), kind == fleet.Unhealthy && s.Kind != kind:
		return distantPast
	case kind == fleet.Manual && (s.Uncordoned || s.Request != n.Request.ID):
		return distantPast // an operator has asked again since the failure
	case s.Uncordoned && kind.Voluntary():
		return at(s.At.Add(uncordonPause))
	case kind == fleet.ScheduledEvent, kind == fleet.Expiry && hasDeadline:
		return at(s.At.Add(retryPause))
	}
	return backoffEnd(s)
}

// backoffEnd returns the end of the pause after a failed attempt, which may be nil.
func backoffEnd(s *fleet.FailedAttempt) instant {
	if s == nil {
		return distantPast
	}
	return at(s.At.Add(min(firstBackoff<<min(max(s.Count-1, 0), 10), maxBackoff)))
}
