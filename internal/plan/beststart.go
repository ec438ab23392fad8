package plan

import (
	"fmt"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
)

// This file chooses the best start for one notice, as if its node were alone.

const (
	// retryPause separates the attempts on a node that has a cloud deadline.
	retryPause = time.Minute
	// For any other node, the pause after a failed attempt doubles from firstBackoff.
	firstBackoff = 10 * time.Minute
	maxBackoff   = 6 * time.Hour
	// uncordonPause is how long we leave a node alone after a person has uncordoned it.
	uncordonPause = time.Hour
)

// beforeExpiry chooses the start that gives a VM its longest life.
func (c *choice) beforeExpiry(now time.Time) {
	born := c.node.born()
	c.earliest = maxTime(c.earliest, roundUp(born.Add(c.policy.MinAge)))
	if isNever(c.deadline) {
		c.beforeMaxAge(born)
		return
	}
	byAge := *c
	c.beforeDeadline(born, now)
	if c.policy.MaxAge == 0 || c.failedBefore() {
		return
	}
	// MAX_AGE may bring the start forward, but never put the deadline at risk.
	byAge.beforeMaxAge(born)
	if limit := minTime(c.start, c.deadline); byAge.start.Before(limit) {
		byAge.latest, byAge.lastStart = minTime(byAge.latest, limit), c.lastStart
		*c = byAge
	}
}

func (c *choice) beforeDeadline(born, now time.Time) {
	earliest, latest := c.earliest, c.pool.lastSafeStart(c.policy, born, c.deadline)
	c.target, c.lastStart = c.deadline, latest
	c.skipUselessStarts(born, latest)
	if c.policy.Preferred != nil && c.allowed.before(latest).Before(c.earliest) {
		c.allowed, c.earliest = c.permitted, earliest
		c.skipUselessStarts(born, latest)
	}
	if c.lateAsAllowed(latest) {
		c.note = "ahead of the cloud's deadline"
		if latest.Sub(c.start) > windowEndMargin {
			c.note = "in the last window before the cloud's deadline"
		}
		return
	}
	first := c.allowed.after(c.earliest)
	switch {
	case first.After(latest) && c.policy.RecycleOnMissedWindow:
		c.earliest = earliest
		c.ignoreCalendar(latest, "just before the cloud's deadline, as ON_MISSED_WINDOW=recycle")
	case first.Before(c.deadline):
		c.pin(first, "as soon as allowed: the cloud's deadline is close")
	case !c.deadline.After(now) && !isNever(first):
		c.pin(c.allowed.after(earliest), "as soon as allowed: the cloud's deadline has passed")
	case c.allowed.after(earliest).Before(c.deadline):
		c.missed, c.note = true, "left to the cloud: its replacement would not live to the next window either"
	default:
		c.missed, c.note = true, "left to the cloud: no allowed start before its deadline"
	}
}

func (c *choice) beforeMaxAge(born time.Time) {
	c.target = roundUp(born.Add(c.policy.MaxAge))
	latest := c.pool.startBefore(c.policy, born, c.target, c.policy.DrainTimeout)
	c.skipUselessStarts(born, latest)
	if !c.failedBefore() && c.lateAsAllowed(latest) {
		c.note = "reaches MAX_AGE"
		return
	}
	c.soonest("has reached MAX_AGE by then")
	c.shift = later
}

// beforeScheduledEvent plans backwards from a scheduled event.
func (c *choice) beforeScheduledEvent(settings *Settings, now time.Time) {
	last := now // an event with no deadline has begun
	if !isNever(c.deadline) {
		last = settings.lastSafeStartForEvent(c.node.Node, c.deadline)
	}
	c.target, c.lastStart = c.deadline, last
	if c.allowed.after(c.earliest).After(last) {
		c.allowed = c.permitted
	}
	first := c.allowed.after(c.earliest)
	// Failing hardware has no date to wait for, so a failed attempt is followed by a backoff.
	soonest := c.allowed.after(maxTime(c.earliest, backoffEnd(c.node.State.FailedAttempt)))
	switch {
	case first.After(last):
		c.ignoreCalendar(last, "ahead of a scheduled event: no allowed start is left before it")
	case c.notice.Effect == fleet.Failing && !soonest.After(last):
		c.earliest, c.latest = soonest, minTime(last, soonest.Add(day))
		c.start, c.shift, c.note = soonest, later, "at the first allowed time, as its hardware is failing"
	case settings.Notices.ScheduledEarly && !c.failedBefore():
		c.start, c.latest, c.shift, c.note = first, last, later, "at the first allowed time before a scheduled event"
	case c.lateAsAllowed(last):
		c.note = "ahead of a scheduled event"
	default:
		c.pin(first, "ahead of a scheduled event")
	}
	c.forcedAt = maxTime(last, c.earliest)
}

// skipUselessStarts rules out starts in the window in which the VM was created, if the
// replacement would not live until the next window either. Otherwise a node would be
// recycled again and again on a Friday, and still be lost on Saturday.
func (c *choice) skipUselessStarts(born, latest time.Time) {
	window, ok := c.allowed.around(c.allowed.before(latest))
	if !ok || !latest.After(window.last) || born.Before(window.first) {
		return
	}
	next, life := c.allowed.after(window.last.Add(time.Second)), max(latest.Sub(born), 0)
	c.earliest = maxTime(c.earliest, next.Add(-life))
}

// soonest chooses the first allowed start.
func (c *choice) soonest(note string) {
	c.start, c.note = c.allowed.after(c.earliest), note
	if isNever(c.start) {
		c.note += ", but no window is long enough for a drain"
	}
}

// lateAsAllowed chooses the last allowed start up to latest, if there is one.
func (c *choice) lateAsAllowed(latest time.Time) bool {
	start := c.allowed.before(latest)
	if start.Before(c.earliest) {
		return false
	}
	c.start, c.latest, c.shift = start, latest, earlier
	if c.failedBefore() {
		// Keep it late, so that whatever blocked the drain has time to end.
		c.earliest, c.retries = maxTime(c.earliest, roundDown(start.Add(-c.policy.ForceWithin))), true
	}
	return true
}

// ignoreCalendar chooses the last start up to latest, whatever the calendar says.
func (c *choice) ignoreCalendar(latest time.Time, note string) {
	c.allowed, c.permitted, c.ignoresCalendar, c.note = always, always, true, note
	if !c.lateAsAllowed(latest) {
		c.pin(c.earliest, note)
	}
}

// pin chooses a start that is already late, so spacing must not move it.
func (c *choice) pin(start time.Time, note string) {
	c.start, c.earliest, c.latest, c.note = start, start, start, note
}

// allowForSlowPods moves the start back, within its window, if the node's pods need more than DRAIN_TIMEOUT.
func (c *choice) allowForSlowPods(needs, drainTimeout time.Duration) {
	extra := needs - drainTimeout
	if extra <= 0 || isNever(c.start) || c.shift == later || !c.kind().Spaced() {
		return
	}
	// To go further outside the allowed hours is worth it only if the pods then get all of their time.
	if c.ignoresCalendar && c.start.Add(-extra).Before(c.earliest) {
		return
	}
	if !isNever(c.lastStart) {
		c.lastStart = roundDown(c.lastStart.Add(-extra))
	}
	window, _ := c.allowed.around(c.start)
	if start := maxTime(roundDown(c.start.Add(-extra)), window.first, c.earliest); start.Before(c.start) {
		c.start, c.latest = start, start
		c.note += fmt.Sprintf("; its pods need about %d minutes to move", (needs+time.Minute-1)/time.Minute)
	}
}

func (c *Candidate) failedBefore() bool {
	last := c.node.State.FailedAttempt
	return last != nil && last.Kind == c.kind()
}

// retryAfterFailure returns the earliest start after a failed attempt. It applies to other
// kinds too, unless they force, because the same pods would block them.
func (c *Candidate) retryAfterFailure(now time.Time) time.Time {
	last, kind := c.node.State.FailedAttempt, c.kind()
	switch {
	case last == nil, kind.Immediate(), kind == fleet.Unhealthy && last.Kind != kind:
		return longAgo
	case kind == fleet.Manual && (last.Uncordoned || last.Request != c.node.Request.ID):
		return longAgo // an operator has asked again since the failure
	case last.Uncordoned && kind.Voluntary():
		return roundDown(last.At.Add(uncordonPause))
	case kind == fleet.ScheduledEvent, kind == fleet.Expiry && c.hasDeadlineAfter(now):
		return roundDown(last.At.Add(retryPause))
	}
	return backoffEnd(last)
}

// backoffEnd returns the end of the pause after a failed attempt, which may be nil.
func backoffEnd(last *fleet.FailedAttempt) time.Time {
	if last == nil {
		return longAgo
	}
	return roundDown(last.At.Add(backoff.Backoff{First: firstBackoff, Max: maxBackoff}.Delay(last.Count)))
}
