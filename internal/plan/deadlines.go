package plan

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// This file is the one place that says how late a start may be.

// lastSafeStart leaves a whole DRAIN_TIMEOUT, and then SAFETY_MARGIN.
func (pool *Pool) lastSafeStart(policy *Policy, born, deadline time.Time) time.Time {
	return pool.startBefore(policy, born, deadline, policy.DrainTimeout+policy.SafetyMargin)
}

// startBefore returns the start that reserves some time before the end of a VM's life. If the settings reserve most
// of that life, the replacement would be due again at once. We then go by how long the pool's retirements really take.
func (pool *Pool) startBefore(policy *Policy, born, end time.Time, reserve time.Duration) time.Time {
	if half := divide(end.Sub(born), 2); reserve > half && half > 0 {
		reserve = min(max(pool.turnaround(policy), longDrain), half)
	}
	return roundDown(end.Add(-reserve))
}

// lastSafeStartForEvent is lastSafeStart for a scheduled event, which has a DRAIN_TIMEOUT of its own and does not come again.
func (s *Settings) lastSafeStartForEvent(n *fleet.Node, deadline time.Time) time.Time {
	return roundDown(deadline.Add(-s.DrainTimeout(n, fleet.ScheduledEvent) - s.For(n).SafetyMargin))
}

// setLastSafeStarts works out, from the latest deadline backwards, when each of a pool's nodes has to
// start so that it and the nodes after it are in time. A stored start that is later than
// that moves forward a little, because the pool's retirements have been measured to need it.
func setLastSafeStarts(pool *Pool, choices []*choice, now time.Time) {
	var inOrder []*choice
	for _, c := range choices {
		if c.spaced && c.hasDeadlineAfter(now) {
			c.lastStart = maxTime(c.permitted.before(c.lastStart), c.start)
			inOrder = append(inOrder, c)
		}
	}
	slices.SortFunc(inOrder, func(a, b *choice) int { return compareLastStarts(&a.Candidate, &b.Candidate) })
	next := never
	for _, c := range slices.Backward(inOrder) {
		inTime := c.permitted.before(minTime(c.lastStart, next.Add(-pool.pace(c.policy))))
		if inTime.Before(c.start) && pool.measured > 0 {
			window, _ := c.allowed.around(c.start)
			c.start = minTime(c.start, maxTime(inTime, c.start.Add(-pool.measured), window.first, c.earliest))
		}
		c.lastSafeStart = maxTime(inTime, c.start)
		next = c.lastSafeStart
	}
}

func compareLastStarts(a, b *Candidate) int {
	if order := a.lastStart.Compare(b.lastStart); order != 0 {
		return order
	}
	return cmp.Or(a.start.Compare(b.start), cmp.Compare(a.node.Name, b.node.Name))
}

// setForcedStarts spreads out the times at which a pool's scheduled events stop waiting for the
// budget, so that nodes with the same event do not all exceed it together.
func setForcedStarts(pool *Pool, choices []*choice) {
	var events []*choice
	for _, c := range choices {
		if c.kind() == fleet.ScheduledEvent && !isNever(c.start) {
			events = append(events, c)
		}
	}
	slices.SortStableFunc(events, func(a, b *choice) int { return cmp.Or(a.forcedAt.Compare(b.forcedAt), a.start.Compare(b.start)) })
	next, behind := never, (*Node)(nil)
	for _, c := range slices.Backward(events) {
		if c.node != behind {
			next = minTime(c.forcedAt, next.Add(-pool.pace(c.policy)))
		}
		behind = c.node
		if c.spaced {
			c.forcedAt = maxTime(next, c.start)
		} else {
			// Another notice is planned earlier, so this one starts only at its last allowed moment.
			c.forcedAt = minTime(c.forcedAt, maxTime(next, c.earliest))
			c.start = c.forcedAt
			if last := c.allowed.before(c.forcedAt); !last.Before(c.earliest) {
				c.start = last
			}
		}
	}
}

// lastStarts are the candidates that have a last safe start, in the order of compareLastStarts.
type lastStarts []*Candidate

// without removes the candidates of these nodes.
func (l lastStarts) without(nodes []*Node) lastStarts {
	for c := range candidatesOf(nodes) {
		if i, found := slices.BinarySearchFunc(l, c, compareLastStarts); found && c.spaced {
			l = slices.Delete(l, i, i+1)
		}
	}
	return l
}

// with adds the candidates of these nodes.
func (l lastStarts) with(nodes []*Node) lastStarts {
	for c := range candidatesOf(nodes) {
		if !isNever(c.lastSafeStart) {
			i, _ := slices.BinarySearchFunc(l, c, compareLastStarts)
			l = slices.Insert(l, i, c)
		}
	}
	return l
}

// neededBy returns when a place in a pool's budget has to be free again, so that its nodes can start in time
// for their deadlines. out is how many are out now, and skip names the nodes that do not count. It may be never.
func (l lastStarts) neededBy(pool *Pool, policy *Policy, out int, skip func(*Node) bool) time.Time {
	// The first of them can use the budget's other places.
	by, ahead, pace := never, 1+out-policy.MaxUnavailable.Of(pool.Size), pool.pace(policy)
	for i, c := range l {
		// Even if all the rest had this last start, they would not need the place earlier.
		if c.lastStart.Add(-time.Duration(ahead+len(l)-i) * pace).After(by) {
			break
		}
		if c.node.Pool != pool.Name || skip(c.node) {
			continue
		}
		if ahead >= 0 {
			by = minTime(by, c.lastStart.Add(-time.Duration(ahead)*pace))
		}
		ahead++
	}
	return by
}
