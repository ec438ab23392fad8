package plan

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// minOpen is the share of a pool that is never cordoned ahead, so that new pods have somewhere to go.
var minOpen = Share{Value: 10, Percent: true}

// markAhead chooses the nodes that get the soft taint, and those that are cordoned without a
// retirement. Both keep new pods off a node that goes soon, by our act or by the cloud's.
func (p *pass) markAhead(pool *pool) {
	// The cloud may have found the node cordoned by us, so its drain depends on our cordon.
	for _, e := range pool.members {
		e.Cordon = e.Node.CloudDraining != "" && e.Node.CordonedAhead()
		e.Empty = p.Preparations[e.Node.Name].Empty
	}
	var cordon []*candidate
	for i := range pool.candidates {
		c := &pool.candidates[i]
		e, n := c.entry, c.entry.Node
		paused := pool.pause != nil && c.kind().Optional()
		if e.Kind != c.kind() || c.start == never && !c.missed || c.kind().AlwaysForces() || n.Retiring() || paused || n.CloudDraining != "" {
			continue
		}
		// Karpenter would take the taint for a hard one, and add nodes because of it.
		e.Taint = !n.Karpenter && (n.Scope.Managed || c.spaced) && p.goesWithin(c, c.policy.PrepareAhead, n.Tainted)
		// After the last attempt has failed, the node stays cordoned until the cloud takes it.
		givenUp := c.missed && n.CordonedAhead() && n.State.FailedAttempt != nil
		switch {
		case e.StartNow, uncordonedByHand(n), !givenUp && !p.goesWithin(c, c.policy.CordonAhead, n.CordonedAhead()):
		case !e.out:
			cordon = append(cordon, c)
		case !n.Ready:
			e.Cordon = n.CordonedAhead()
		}
	}
	if len(cordon) > 0 {
		slices.SortStableFunc(cordon, func(a, b *candidate) int { return cmp.Compare(p.expectedEnd(a), p.expectedEnd(b)) })
		p.cordonAhead(pool, cordon)
	}
}

// cordonAhead cordons the candidates in order. It keeps minOpen of the pool open, and one
// node in each zone that has several, because a pod with a disk cannot leave its zone.
func (p *pass) cordonAhead(pool *pool, candidates []*candidate) {
	most := max(pool.Size-pool.Out-minOpen.Of(pool.Size), 0)
	spare := most
	inZone, openInZone := map[string]int{}, map[string]int{}
	for _, e := range pool.members {
		inZone[e.Node.Zone]++
		if e.StartNow || e.out {
			continue
		}
		openInZone[e.Node.Zone]++
		// A cordon that is to be lifted counts until it has been.
		if e.Node.CordonedAhead() {
			spare--
		}
	}
	for _, c := range candidates {
		e, zone := c.entry, c.entry.Node.Zone
		tainted, taintedInZone := openTaintedPeers(e)
		if most <= tainted || inZone[zone] > 1 && openInZone[zone]-taintedInZone == 1 {
			e.KeptOpen = true
			continue
		}
		most--
		openInZone[zone]--
		if !e.Node.CordonedAhead() {
			spare--
		}
		e.Cordon = e.Node.CordonedAhead() || spare >= tainted && !p.Stale
	}
}

// openTaintedPeers counts the nodes that seem open, but whose taints may keep e's pods off.
func openTaintedPeers(e *Entry) (inPool, inZone int) {
	for _, peer := range e.taintedPeers {
		if peer.StartNow || peer.Cordon {
			continue
		}
		inPool++
		if peer.Node.Zone == e.Node.Zone {
			inZone++
		}
	}
	return inPool, inZone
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

// uncordonedByHand reports whether a person has removed a cordon of ours from this VM's node.
func uncordonedByHand(n *fleet.Node) bool {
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
