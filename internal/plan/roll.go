package plan

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// This file has the gap of "recycle --gap", and the part of Forecast that sums up the rolls.
// All nodes whose request has a gap go one at a time, so a command that is run again continues its roll.

func keepsGap(s *Subject) *Hold {
	gap, cluster := s.Node.Request.Gap, s.Cluster
	switch {
	case gap == 0:
		return nil
	case isNever(cluster.rollBack):
		return &Hold{Why: "the replacement for the roll's last node is late", Fix: checkTheGroup, Soft: true}
	case cluster.Ledger.Roll.Out || !cluster.rollBack.IsZero():
		return gapHold(maxTime(cluster.rollBack, cluster.wholeNow.Add(overrun)).Add(gap))
	}
	return gapHold(cluster.Ledger.Roll.Ended.Add(gap))
}

func gapHold(until time.Time) *Hold {
	return &Hold{Why: "the gap after the roll's last node (--gap)", Until: orZero(roundUp(until)), Soft: true}
}

// waitsForGap reports whether another node of a roll would keep this candidate waiting.
func (c *Cluster) waitsForGap(candidate *Candidate) bool {
	return candidate.node.Request.Gap > 0 && c.subject(candidate).softHoldsApply()
}

// countRoll notes a retirement that has a gap.
func (c *Cluster) countRoll(pool *Pool, started time.Time) {
	c.rollBack = fleet.Latest(c.rollBack, roundDown(started).Add(pool.likelyTurnaround(pool.Policy)))
}

// RollIsOut reports whether a node whose request has a gap is being retired, or its replacement or its pods are awaited.
func RollIsOut(records []fleet.Replacement, nodes []*fleet.Node) bool {
	return slices.ContainsFunc(records, awaitedByRoll) || slices.ContainsFunc(nodes, retiresInRoll)
}

// RollIsOut is the function of that name for the whole cluster.
func (c *Cluster) RollIsOut() bool {
	return slices.ContainsFunc(c.Ledger.Replacements, awaitedByRoll) || slices.ContainsFunc(c.active, func(n *Node) bool { return retiresInRoll(n.Node) })
}

func awaitedByRoll(r fleet.Replacement) bool { return r.HasGap && !Settled(r) }

func retiresInRoll(n *fleet.Node) bool {
	return n.Request.Gap > 0 && n.Retiring() && n.Phase() != fleet.Waiting && !onlyFinalizersLeft(n)
}

// spreadRoll gives each request that has a gap a turn after the one before it. The turns are in order.
// Otherwise a roll would seem to use the budget during its gaps.
func (f *forecaster) spreadRoll(turns []turn) (moved bool) {
	back := f.rollBack
	for i := range turns {
		t := &turns[i]
		if t.kind() != fleet.Manual || !f.waitsForGap(t.Candidate) || t.hold != nil && t.hold.Until.IsZero() {
			continue
		}
		if hold := gapHold(back.Add(t.node.Request.Gap)); hold.Until.After(t.at) {
			t.at, t.hold, moved = f.nextStart(t.Candidate, hold.Until), hold, true
		}
		if t.at.Before(t.deadline) {
			back = t.at.Add(f.pool(t.node.Pool).likelyTurnaround(t.node.Policy))
		}
	}
	return moved
}

// rolls sums up the nodes that are left of each roll.
func (f *forecaster) rolls() (rolls []Roll) {
	for _, n := range f.Nodes {
		request := n.Request
		if !request.Roll && request.Gap == 0 || !n.owned || onlyFinalizersLeft(n.Node) {
			continue
		}
		i := slices.IndexFunc(rolls, func(r Roll) bool { return r.Request.ID == request.ID })
		if i < 0 {
			i, rolls = len(rolls), append(rolls, Roll{Request: request})
		}
		roll, start := &rolls[i], f.expectedOrNever(n)
		if n.beingRetired() && n.Retiring() {
			start = roundDown(n.State.Retirement.Started)
		}
		roll.Left++
		if isNever(start) {
			roll.Held++
		}
		roll.Ends = maxTime(roll.Ends, start.Add(f.pool(n.Pool).likelyTurnaround(n.Policy)), f.wholeNow.Add(overrun))
	}
	for i := range rolls {
		rolls[i].Ends = orZero(rolls[i].Ends)
	}
	slices.SortFunc(rolls, func(a, b Roll) int {
		return cmp.Or(a.Request.At.Compare(b.Request.At), cmp.Compare(a.Request.ID, b.Request.ID))
	})
	return rolls
}
