package plan

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// This file says when soft holds give way. That is never after the last safe start of deadlines.go.

// setSoftHoldsEnds works out, from the latest backwards, how long a soft hold may keep each expiry that has a deadline.
// No two nodes come closer together than they were planned, or than the budgets need at their slowest. So a hold never costs a node.
// A node that was held past its window gets no later start than that either, or a hold that ends would use up the margin.
func setSoftHoldsEnds(cluster *Cluster, choices [][]choice) {
	var byStart []*choice
	for i := range choices {
		for j := range choices[i] {
			if c := &choices[i][j]; !isNever(c.start) && !isNever(c.deadline) && c.kind().Spaced() {
				byStart = append(byStart, c)
			}
		}
	}
	byLimit := slices.Clone(byStart)
	slices.SortFunc(byStart, func(a, b *choice) int { return latestFirst(a, b, a.holdFrom(), b.holdFrom()) })
	slices.SortFunc(byLimit, func(a, b *choice) int { return latestFirst(a, b, a.holdLimit(), b.holdLimit()) })

	nextInCluster, nextInPool := never, map[*Pool]time.Time{}
	endFor := func(c *choice) time.Time {
		slowest := c.pool.slowestTurnaround(c.policy)
		inPool, inCluster := cmp.Or(nextInPool[c.pool], never).Add(-c.pool.slowestPace(c.policy)), nextInCluster.Add(-pace(slowest, cluster.Budget))
		return maxTime(c.holdFrom(), c.permitted.before(minTime(c.holdLimit(), inPool, inCluster)))
	}
	set := func(c *choice) {
		c.softHoldsEnd = endFor(c)
		nextInCluster, nextInPool[c.pool] = minTime(nextInCluster, c.softHoldsEnd), fleet.Earliest(nextInPool[c.pool], c.softHoldsEnd)
	}
	for _, c := range byStart {
		// A node that was planned earlier than c may be held until after it, if there is time for that.
		for ; len(byLimit) > 0 && isNever(c.softHoldsEnd); byLimit = byLimit[1:] {
			other := byLimit[0]
			if !isNever(other.softHoldsEnd) {
				continue
			}
			if endFor(other).Before(c.holdFrom().Add(other.pool.slowestPace(other.policy))) {
				break
			}
			set(other)
		}
		if isNever(c.softHoldsEnd) {
			set(c)
		}
		c.bringForward(c.softHoldsEnd)
	}
}

func latestFirst(a, b *choice, ofA, ofB time.Time) int {
	if order := ofB.Compare(ofA); order != 0 {
		return order
	}
	return cmp.Or(b.start.Compare(a.start), cmp.Compare(b.node.Name, a.node.Name))
}

// isHeldPastWindow reports whether a soft hold has kept an expiry from its stored start. It is for one that gets a new start.
func (c *choice) isHeldPastWindow(cluster *Cluster) bool {
	stored := c.node.State.Plan
	if c.kind() != fleet.Expiry || stored.Kind != fleet.Expiry || !stored.For.Equal(c.target) || !stored.Start.Before(cluster.wholeNow) {
		return false
	}
	return slices.ContainsFunc(cluster.holds(&c.Candidate), func(hold Hold) bool { return hold.Soft && hold.Effect == Delays })
}

// bringForward moves the start to a permitted time, if that is earlier.
func (c *choice) bringForward(start time.Time) {
	if !start.Before(c.start) {
		return
	}
	c.start = start
	if !c.allowed.has(start) {
		c.allowed, c.operatorAllows = c.permitted, allowedStarts{}
	}
}

// holdFrom is the start that a soft hold delays.
func (c *choice) holdFrom() time.Time {
	if c.heldPastWindow {
		return minTime(c.start, c.permitted.after(c.earliest))
	}
	return c.start
}

// holdLimit is the latest that a soft hold may keep a start, if no other node is held.
func (c *Candidate) holdLimit() time.Time {
	if c.kind() != fleet.Expiry || isNever(c.lastSafeStart) {
		return c.start
	}
	return c.lastSafeStart
}
