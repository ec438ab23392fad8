package plan

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// rebuildTime is our guess at how long a group takes to replace a VM.
	rebuildTime = 5 * time.Minute
	// cohortSpan is how close targets must be for zones to take turns.
	cohortSpan = 2 * time.Minute
	// packingPercent of a pool's usable time is filled with gaps. The rest
	// leaves holes for the nodes that come out of turn.
	packingPercent = 70
)

// turnaround is how long one retirement is expected to use up budget.
func (p *Policy) turnaround() instant { return seconds(p.DrainTimeout + rebuildTime) }

// pace is the least gap between starts that a pool's budget can sustain.
func (pool *pool) pace(policy *Policy) instant {
	budget := instant(max(policy.MaxUnavailable.Of(pool.Size), 1))
	return (policy.turnaround() + budget - 1) / budget
}

// batch is what claims must share for their starts to be interchangeable.
type batch struct {
	policy  *Policy
	kind    fleet.Kind
	drift   drift
	unbound bool
}

// space gives each slotted claim its start: the stored one if that is still
// good, or else the nearest to its best that keeps a gap from the others.
func (p *pass) space(pool *pool) {
	var order []batch
	var overdue []*claim
	batches := map[batch][]*claim{}
	slotted := 0
	for i := range pool.claims {
		c := &pool.claims[i]
		if !c.slotted {
			continue
		}
		slotted++
		if c.overdue {
			overdue = append(overdue, c)
		}
		if p.keepStored(c) || c.drift == fixed {
			pool.taken = append(pool.taken, c.start)
			continue
		}
		b := batch{c.policy, c.kind(), c.drift, c.unbound}
		if batches[b] == nil {
			order = append(order, b)
		}
		batches[b] = append(batches[b], c)
	}
	// Claims with a deadline to meet choose first.
	slices.SortStableFunc(order, func(a, b batch) int { return cmp.Compare(a.drift, b.drift) })
	slots := slots{taken: pool.taken}
	for _, b := range order {
		claims := interleaveZones(batches[b])
		gap := p.gap(claims[len(claims)-1], max(slotted, pool.Managed+pool.Awaited))
		slots.place(claims, gap, pool.pace(b.policy))
	}
	p.queue(pool, overdue)
	p.paceScheduled(pool)
}

// keepStored takes over the stored start, unless it has become invalid. One
// that has passed is due for as long as its own window stays open.
func (p *pass) keepStored(c *claim) bool {
	stored := c.entry.Node.State.Plan
	adopted := stored.For.IsZero() && c.kind() == fleet.Expiry
	if stored.Start.IsZero() || stored.Kind != c.kind() || stored.IgnoresCalendar != c.unbound ||
		!adopted && !stored.For.Equal(c.target.time()) {
		return false
	}
	start := at(stored.Start)
	window, _ := c.open.around(max(start, p.now))
	if !c.allows(max(start, p.now)) || start < window.first {
		return false
	}
	c.start = start
	return true
}

// gap is MIN_GAP, shrunk so that all of a pool's starts fit into one life.
func (p *pass) gap(c *claim, nodes int) instant {
	return min(seconds(c.policy.MinGap), p.usable(c)*packingPercent/100/instant(nodes))
}

// usable is how much time for starts a node's life holds, from its window on.
func (p *pass) usable(c *claim) instant {
	life := seconds(day)
	if c.kind() == fleet.Expiry {
		life = c.target - at(c.entry.Born())
	}
	window, _ := c.open.around(c.start)
	return c.open.usable(max(window.first, p.now), life)
}

// interleaveZones sorts claims by target. Among those whose targets are as good
// as equal the zones take turns, so that one zone is not emptied first.
func interleaveZones(claims []*claim) []*claim {
	slices.SortStableFunc(claims, func(a, b *claim) int { return cmp.Compare(a.target, b.target) })
	for rest := claims; len(rest) > 0; {
		size, mixed := 1, false
		for ; size < len(rest) && rest[size].target-rest[0].target <= seconds(cohortSpan); size++ {
			mixed = mixed || rest[size].entry.Node.Zone != rest[0].entry.Node.Zone
		}
		if mixed {
			takeTurns(rest[:size])
		}
		rest = rest[size:]
	}
	return claims
}

func takeTurns(cohort []*claim) {
	first := cohort[0].start
	var zones [][]*claim
	index := map[string]int{}
	for _, c := range cohort {
		// The order is about to change, so all must make do with the same start.
		if c.drift == earlier && c.allows(first) {
			c.start = first
		}
		zone := c.entry.Node.Zone
		if _, ok := index[zone]; !ok {
			index[zone] = len(zones)
			zones = append(zones, nil)
		}
		zones[index[zone]] = append(zones[index[zone]], c)
	}
	cohort = cohort[:0]
	for turn := 0; len(zones) > 0; turn++ {
		for _, zone := range zones {
			cohort = append(cohort, zone[turn])
		}
		zones = slices.DeleteFunc(zones, func(zone []*claim) bool { return len(zone) == turn+1 })
	}
}

// queue estimates when claims that are all late get their turn at the budget.
func (p *pass) queue(pool *pool, overdue []*claim) {
	slices.SortStableFunc(overdue, func(a, b *claim) int { return cmp.Compare(a.deadline, b.deadline) })
	for i, c := range overdue {
		rounds := instant(i / max(pool.Budget, 1))
		turn := c.open.after(max(c.start, p.now) + rounds*c.policy.turnaround())
		if rounds > 0 && c.kind() == fleet.Expiry && turn != never && (turn < c.deadline || c.deadline <= p.now) {
			c.expected = turn
		}
	}
}

// paceScheduled staggers the instants at which scheduled events stop waiting
// for the budget, so that nodes that share an event never break it all at once.
func (p *pass) paceScheduled(pool *pool) {
	var events []*claim
	for i := range pool.claims {
		if c := &pool.claims[i]; c.kind() == fleet.ScheduledEvent {
			events = append(events, c)
		}
	}
	slices.SortStableFunc(events, func(a, b *claim) int {
		return cmp.Or(cmp.Compare(a.last, b.last), cmp.Compare(a.start, b.start))
	})
	next, behind := never, (*Entry)(nil)
	for _, c := range slices.Backward(events) {
		if c.entry != behind {
			next = min(c.last, next-pool.pace(c.policy))
		}
		behind = c.entry
		if c.slotted {
			c.last = max(next, c.start)
		} else {
			// Another notice has the node's slot; this one is only its backstop.
			c.last = min(c.last, max(next, c.earliest))
			c.start = c.last
		}
	}
}
