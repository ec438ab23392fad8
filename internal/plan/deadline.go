package plan

import "node-recycler/internal/fleet"

// claimExpiry claims the start that gives a VM its longest life.
func (p *pass) claimExpiry(c *claim) {
	n := c.entry.Node
	born := at(n.State.VM.Started)
	c.earliest = max(c.earliest, born+seconds(c.policy.MinAge))
	if c.deadline == never {
		c.beforeMaxAge(born)
		return
	}
	if c.policy.MaxAge == 0 || failedBefore(n, fleet.Expiry) {
		c.beforeDeadline(born, p.now)
		return
	}
	// MAX_AGE may bring the start forward, but never put the deadline at risk.
	byAge := *c
	c.beforeDeadline(born, p.now)
	byAge.beforeMaxAge(born)
	if limit := min(c.start, c.deadline); byAge.start < limit {
		byAge.latest = min(byAge.latest, limit)
		*c = byAge
	}
}

func (c *claim) beforeDeadline(born, now instant) {
	c.target = c.deadline
	latest := c.deadline - seconds(c.policy.SafetyMargin+c.policy.DrainTimeout)
	earliest := c.earliest
	c.skipFutile(born, latest)
	if c.lateAsAllowed(latest) {
		c.note = "ahead of the cloud's deadline"
		if c.start < latest-seconds(cushion) {
			c.note = "in the last window before the cloud's deadline"
		}
		return
	}
	first := c.open.after(c.earliest)
	switch {
	case first > latest && c.policy.RecycleOnMissedWindow:
		c.earliest = earliest
		c.regardless(latest, "just before the cloud's deadline, as ON_MISSED_WINDOW=recycle")
	case first < c.deadline:
		c.pin(first, "as soon as allowed: the cloud's deadline is close")
	case c.deadline <= now && first != never:
		c.pin(c.open.after(earliest), "as soon as allowed: the cloud's deadline has passed")
	default:
		c.missed, c.note = true, "left to the cloud: no allowed start before its deadline"
		if c.open.after(earliest) < c.deadline {
			c.note = "left to the cloud: its replacement would not live to the next window either"
		}
	}
}

func (c *claim) beforeMaxAge(born instant) {
	c.target = born + seconds(c.policy.MaxAge)
	latest := c.target - seconds(c.policy.DrainTimeout)
	c.skipFutile(born, latest)
	if c.earliest <= latest && !failedBefore(c.entry.Node, fleet.Expiry) && c.lateAsAllowed(latest) {
		c.note = "reaches MAX_AGE"
		return
	}
	c.soonest("has reached MAX_AGE by then")
	c.drift = later
}

// claimScheduled plans backwards from a scheduled event.
func (p *pass) claimScheduled(c *claim) {
	c.target, c.last = c.deadline, p.now
	if c.deadline != never {
		c.last = c.deadline - seconds(c.policy.SafetyMargin+p.settings.DrainTimeout(c.entry.Node, fleet.ScheduledEvent))
	}
	first := c.open.after(c.earliest)
	switch {
	case first > c.last:
		c.regardless(c.last, "ahead of a scheduled event: no allowed start is left before it")
	case p.settings.Notices.ScheduledEarly && !failedBefore(c.entry.Node, fleet.ScheduledEvent):
		c.start, c.latest, c.drift, c.note = first, c.last, later, "at the first allowed time before a scheduled event"
	case c.lateAsAllowed(c.last):
		c.note = "ahead of a scheduled event"
	default:
		c.pin(first, "ahead of a scheduled event")
	}
	c.last = max(c.last, c.earliest)
}

// skipFutile rules out the starts in a node's own window of birth whose
// replacement would not live to the next window. Without it, the same slot
// would be recycled over and over on a Friday, and die on Saturday anyway.
func (c *claim) skipFutile(born, latest instant) {
	window, ok := c.open.around(c.open.before(latest))
	if !ok || latest <= window.last || born < window.first {
		return
	}
	next := c.open.after(window.last + 1)
	c.earliest = max(c.earliest, min(next-(latest-born), next))
}

// lateAsAllowed claims the last allowed start up to latest, if there is one.
func (c *claim) lateAsAllowed(latest instant) bool {
	start := c.open.before(latest)
	if start < c.earliest {
		return false
	}
	c.start, c.latest, c.drift = start, latest, earlier
	if failedBefore(c.entry.Node, c.kind()) {
		// Whatever blocked the drain gets all the time that there is.
		c.earliest, c.drift = start, fixed
	}
	return true
}

// regardless claims the last start up to latest, whatever the calendar says.
func (c *claim) regardless(latest instant, note string) {
	c.open, c.unbound = always, true
	if c.note = note; !c.lateAsAllowed(latest) {
		c.pin(c.earliest, note)
	}
}

// pin claims one start that is late already, so that spacing must not move it.
func (c *claim) pin(start instant, note string) {
	c.start, c.earliest, c.latest, c.overdue, c.note = start, start, start, true, note
}

func failedBefore(n *fleet.Node, kind fleet.Kind) bool {
	return n.State.FailedAttempt != nil && n.State.FailedAttempt.Kind == kind
}
