package plan

import (
	"cmp"
	"slices"
)

// setLastStarts works out, from the latest deadline backwards, when each candidate has to
// start so that it and the nodes after it are in time. A stored start that is later than
// that moves forward a little, because the pool's retirements have been measured to need it.
func (p *pass) setLastStarts(pool *pool) {
	pool.byLastStart = make([]*candidate, 0, pool.spaced)
	for i := range pool.candidates {
		if c := &pool.candidates[i]; c.spaced && c.deadline != never && c.deadline > p.now {
			c.lastStart = max(c.permitted.before(c.lastStart), c.start)
			pool.byLastStart = append(pool.byLastStart, c)
		}
	}
	slices.SortFunc(pool.byLastStart, func(a, b *candidate) int {
		if a.lastStart != b.lastStart {
			return cmp.Compare(a.lastStart, b.lastStart)
		}
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.entry.Node.Name, b.entry.Node.Name))
	})
	next := never
	for _, c := range slices.Backward(pool.byLastStart) {
		inTime := c.permitted.before(min(c.lastStart, next-pool.pace(c.policy)))
		if inTime < c.start && pool.measured > 0 {
			window, _ := c.allowed.around(c.start)
			c.start = min(c.start, max(inTime, c.start-pool.measured, window.first, c.earliest))
		}
		c.lastSafeStart = max(inTime, c.start)
		next = c.lastSafeStart
	}
}

// neededBy returns when c's place in the budget has to be free again, so that the
// pool's other nodes can start in time for their deadlines. It may be never.
func (p *pass) neededBy(pool *pool, c *candidate) instant {
	return p.neededByAll(pool, c.policy, c.entry)
}

// neededByAll is neededBy for all of the pool's nodes that have not started, except one, which may be nil.
func (p *pass) neededByAll(pool *pool, policy *Policy, except *Entry) instant {
	// The first of them can use the budget's other places.
	by, ahead := never, instant(1+pool.Out-policy.MaxUnavailable.Of(pool.Size))
	for _, other := range pool.byLastStart {
		if other.entry == except || other.entry.StartNow {
			continue
		}
		if ahead >= 0 {
			by = min(by, other.lastStart-ahead*pool.pace(policy))
		}
		ahead++
	}
	return by
}
