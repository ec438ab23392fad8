package plan

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// stayOpen is the share of a pool that is never cordoned ahead, so that new pods have somewhere to go.
var stayOpen = Share{Value: 10, Percent: true}

// markAhead chooses the nodes that get the soft taint, and those that are cordoned without a
// retirement. Both keep new pods off a node that goes soon, by our act or by the cloud's.
func (p *pass) markAhead(pool *pool) {
	var cordon []*candidate
	for i := range pool.candidates {
		c := &pool.candidates[i]
		e, n := c.entry, c.entry.Node
		paused := c.kind().Optional() && p.Ledger.Steering.PausedAt(p.Now)
		if e.Kind != c.kind() || c.start == never && !c.missed || c.kind().AlwaysForces() || n.Retiring() || paused {
			continue
		}
		// Karpenter would take the taint for a hard one, and add nodes because of it.
		e.Taint = !n.Karpenter && p.goesWithin(c, c.policy.PrepareAhead, n.Tainted)
		// After the last attempt has failed, the node stays cordoned until the cloud takes it.
		givenUp := c.missed && n.CordonedAhead() && n.State.FailedAttempt != nil
		if !e.StartNow && !p.out(pool, n) && !overruled(n) && (givenUp || p.goesWithin(c, c.policy.CordonAhead, n.CordonedAhead())) {
			cordon = append(cordon, c)
		}
	}
	slices.SortStableFunc(cordon, func(a, b *candidate) int { return cmp.Compare(p.expectedEnd(a), p.expectedEnd(b)) })
	most := max(pool.Size-pool.Out-stayOpen.Of(pool.Size), 0)
	// A cordon that is to be lifted counts until it has been.
	spare := most
	for _, e := range pool.members {
		if e.Node.CordonedAhead() && !e.StartNow && !p.out(pool, e.Node) {
			spare--
		}
	}
	for _, c := range cordon[:min(len(cordon), most)] {
		if e := c.entry; e.Node.CordonedAhead() {
			e.Cordon = true
		} else if spare--; spare >= 0 && !p.Stale {
			e.Cordon = true
		}
	}
}

// expectedEnd is the node's expected start, or else the cloud's deadline. It may be never.
func (p *pass) expectedEnd(c *candidate) instant {
	if c.entry.expected == never && c.deadline > p.now {
		return c.deadline
	}
	return c.entry.expected
}

// goesWithin reports whether a node needs a mark that comes this long before its end. A node
// that has the mark keeps it if the forecast moves a little. One that is due gets no new mark.
func (p *pass) goesWithin(c *candidate, ahead time.Duration, marked bool) bool {
	end := p.expectedEnd(c)
	if ahead == 0 || end == never {
		return false
	}
	if marked {
		return end-2*seconds(ahead) <= p.now
	}
	return p.reached(end-seconds(ahead)) && end > p.now
}

// overruled reports whether a person has removed a cordon of ours from this VM's node.
func overruled(n *fleet.Node) bool {
	return n.State.AheadUndone || n.State.FailedAttempt != nil && n.State.FailedAttempt.Uncordoned
}

// startEmptyNodes brings forward the start of each node that was cordoned ahead and has no pods
// left. Both the VM and its replacement must get half a life, or that would recycle for nothing.
func (p *pass) startEmptyNodes(pool *pool) {
	for i := range pool.candidates {
		c := &pool.candidates[i]
		n := c.entry.Node
		if !c.spaced || c.kind() != fleet.Expiry || !n.CordonedAhead() || !p.Preparations[n.Name].Empty || c.ignoresCalendar {
			continue
		}
		born := at(n.State.VM.Started)
		life := c.target - born
		t := c.allowed.after(max(p.now, c.earliest, born+life/2))
		if t >= c.start || c.allowed.before(t+life-seconds(c.policy.SafetyMargin+c.policy.DrainTimeout)) < t+life/2 {
			continue
		}
		// It gives way to the nodes that need the budget for their deadlines.
		if t+pool.turnaround(c.policy) < p.neededBy(pool, c) {
			c.start, c.early, c.note = t, true, "it was cordoned ahead, and has no pods left"
		}
	}
}
