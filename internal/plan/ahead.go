package plan

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// This file decides what happens to a node ahead of its start.

// minOpen is the share of a pool that is never cordoned ahead, so that new pods have somewhere to go.
var minOpen = Share{Value: 10, Percent: true}

// markAhead chooses the nodes whose pods are looked at, those that get the soft taint, and those that are cordoned
// without a retirement. Both marks keep new pods off a node that goes soon, by our act or by the cloud's.
func (c *Cluster) markAhead(drafts []draft, admission Admission, timer *timer) {
	toCordon := map[*Pool][]*draft{}
	for i := range drafts {
		d, n := &drafts[i], drafts[i].node
		d.Announce = c.needsAnnouncement(d, timer)
		d.Estimate = c.needsEstimate(n, timer) || d.Announce
		if n.CloudDraining != "" {
			// The cloud may have found the node cordoned by us, so its drain depends on our cordon.
			d.Cordon = n.CordonedAhead()
			continue
		}
		if !c.getsMarks(d) {
			continue
		}
		// Karpenter would take the taint for a hard one, and add nodes because of it.
		d.Taint = !n.Karpenter && (n.Scope.Managed || d.shown.spaced) && c.goesWithin(d, n.Policy.PrepareAhead, n.Tainted, timer)
		// After the last attempt has failed, the node stays cordoned until the cloud takes it.
		givenUp := d.Missed && n.CordonedAhead() && n.State.FailedAttempt != nil
		if d.StartNow || uncordonedByHand(n.Node) || !givenUp && !c.goesWithin(d, n.Policy.CordonAhead, n.CordonedAhead(), timer) {
			continue
		}
		if n.out {
			d.Cordon = !n.Ready && n.CordonedAhead()
		} else {
			toCordon[c.pool(n.Pool)] = append(toCordon[c.pool(n.Pool)], d)
		}
	}
	for pool, wanting := range toCordon {
		slices.SortStableFunc(wanting, func(a, b *draft) int { return c.expectedEnd(a).Compare(c.expectedEnd(b)) })
		c.cordonAhead(pool, wanting, admission)
	}
}

func (c *Cluster) needsEstimate(n *Node, timer *timer) bool {
	if !c.prepares || n.Retiring() || !n.owned {
		return false
	}
	ahead := n.Policy.PrepareAhead
	soon := func(c Candidate) bool {
		return !isNever(c.start) && (c.kind() == fleet.ExtraVM || n.CordonedAhead() || c.spaced && ahead > 0 && timer.reached(c.start.Add(-ahead)))
	}
	// Stored local volumes are looked at until they are gone.
	return len(n.State.LocalVolumes) > 0 || slices.ContainsFunc(n.schedule.Candidates, soon)
}

// needsAnnouncement reports whether a node's pods are to be told that they will be moved.
func (c *Cluster) needsAnnouncement(d *draft, timer *timer) bool {
	ahead := d.node.Policy.PrepareAhead
	drains := d.shown != nil && !d.Kind.AlwaysForces() && !c.Settings.Notices.cordonsOnly(d.Kind)
	waits := !d.StartNow && !d.node.Retiring() && !d.Start.IsZero()
	return c.prepares && ahead > 0 && drains && waits && timer.reached(d.Start.Add(-ahead))
}

func (c *Cluster) getsMarks(d *draft) bool {
	if d.shown == nil || isNever(d.shown.goesAt()) || d.Kind.AlwaysForces() || d.node.Retiring() {
		return false
	}
	// An operator who pauses expects us to leave the nodes as they were.
	return !d.Kind.Optional() || !c.Ledger.Steering.For(d.node.Pool, c.Now).PausedAt(c.Now)
}

// cordonAhead cordons the nodes in order. It keeps minOpen of the pool open, and one
// node in each zone that has several, because a pod with a disk cannot leave its zone.
func (c *Cluster) cordonAhead(pool *Pool, drafts []*draft, admission Admission) {
	most := max(pool.Size-pool.Out-admission.placesTaken[pool]-minOpen.Of(pool.Size), 0)
	spare := most
	inZone, openInZone := map[string]int{}, map[string]int{}
	for _, n := range c.membersOf(pool) {
		inZone[n.Zone]++
		if n.out || admission.starts(n) {
			continue
		}
		openInZone[n.Zone]++
		// A cordon that is to be lifted counts until it has been.
		if n.CordonedAhead() {
			spare--
		}
	}
	cordoned := map[*Node]bool{}
	for _, d := range drafts {
		n := d.node
		// These nodes seem open, but their taints may keep n's pods off.
		tainted, taintedInZone := 0, 0
		for _, peer := range pool.taintedPeers(n) {
			if admission.starts(peer) || cordoned[peer] {
				continue
			}
			tainted++
			if peer.Zone == n.Zone {
				taintedInZone++
			}
		}
		if most <= tainted || inZone[n.Zone] > 1 && openInZone[n.Zone]-taintedInZone == 1 {
			d.KeptOpen = true
			continue
		}
		most--
		openInZone[n.Zone]--
		if !n.CordonedAhead() {
			spare--
		}
		d.Cordon = n.CordonedAhead() || spare >= tainted && !c.Stale
		cordoned[n] = d.Cordon
	}
}

// expectedEnd is the node's expected start, or else the cloud's deadline. It may be never.
func (c *Cluster) expectedEnd(d *draft) time.Time {
	if isNever(d.expected) && d.shown.deadline.After(c.wholeNow) {
		return d.shown.deadline
	}
	return d.expected
}

// goesWithin reports whether a node needs a mark that comes this long before its end. A node
// that has the mark keeps it if the forecast moves a little. One that is due gets no new mark.
func (c *Cluster) goesWithin(d *draft, ahead time.Duration, marked bool, timer *timer) bool {
	end := c.expectedEnd(d)
	if ahead == 0 || isNever(end) {
		return false
	}
	if marked {
		return end.Sub(c.wholeNow) <= 2*ahead
	}
	return timer.reached(end.Add(-ahead)) && end.After(c.wholeNow)
}

// uncordonedByHand reports whether a person has removed a cordon of ours from this VM's node.
func uncordonedByHand(n *fleet.Node) bool {
	return n.State.AheadUndone || n.State.FailedAttempt != nil && n.State.FailedAttempt.Uncordoned
}

func (n *Node) emptiedAhead() bool { return n.CordonedAhead() && n.Preparation.Empty }

// earlyStart returns one more candidate for a node that was cordoned ahead and has no pods left.
// Both the VM and its replacement must get half a life, or that would recycle for nothing.
func (c *Cluster) earlyStart(n *Node) (early Candidate, ok bool) {
	expiry := n.firstCandidate(fleet.Expiry)
	if !n.emptiedAhead() || expiry == nil || !expiry.spaced || expiry.ignoresCalendar {
		return Candidate{}, false
	}
	pool, life := c.pool(n.Pool), expiry.target.Sub(n.born())
	half := divide(life, 2)
	start := expiry.allowed.after(maxTime(c.wholeNow, expiry.earliest, n.born().Add(half)))
	replacementsStart := expiry.allowed.before(pool.lastSafeStart(n.Policy, start, start.Add(life)))
	if !start.Before(expiry.start) || replacementsStart.Before(start.Add(half)) {
		return Candidate{}, false
	}
	// It gives way to the nodes that need the budget for their deadlines.
	neededBy := c.lastStarts.neededBy(pool, n.Policy, pool.Out, func(other *Node) bool { return other == n })
	early = *expiry
	early.start, early.spaced, early.onlyIfEmpty, early.note = start, false, true, "it was cordoned ahead, and has no pods left"
	return early, start.Add(pool.turnaround(n.Policy)).Before(neededBy)
}
