package plan

import (
	"slices"

	"node-recycler/internal/fleet"
)

// This file tells the changes that the forecast has expected from those that need a new one. A change is routine if
// it is a step in the life of a node that has no problem: the node comes, is prepared, is retired, and goes.

// scheduleIfRoutine schedules the cluster's fresh nodes, and reports whether the last forecast is still good.
func (p *Planner) scheduleIfRoutine(cluster *Cluster, fresh []*Node, changes Changes) bool {
	last := p.cluster
	cluster.count(p.resting)
	if !sameConditions(last, cluster) {
		return false
	}
	var replaced []*Node
	schedules := Schedule(cluster, fresh)
	for i, n := range fresh {
		var before NodeSchedule
		if old := last.find(n.Name); old != nil {
			before, replaced = old.schedule, append(replaced, old)
		}
		if !p.continues(before, &schedules[i], cluster) {
			return false
		}
	}
	for _, name := range changes.Gone {
		if old := last.find(name); old != nil {
			replaced = append(replaced, old)
		}
	}
	cluster.setSchedules(fresh, schedules, last.lastStarts.without(replaced))

	for _, old := range replaced {
		n := cluster.find(old.Name)
		if n == nil || len(n.schedule.Candidates) == 0 {
			delete(p.expectations, old.Name)
		}
		if !n.same(old) && !p.isRoutine(old, last) {
			return false
		}
	}
	return !slices.ContainsFunc(fresh, func(n *Node) bool { return !n.same(last.find(n.Name)) && !p.isRoutine(n, cluster) })
}

// same reports whether a node was scheduled again only because time has passed. Either may be nil.
func (n *Node) same(other *Node) bool {
	return n != nil && other != nil && n.Node == other.Node && *n.Findings == *other.Findings && n.role == other.role && slices.Equal(n.namespaces, other.namespaces)
}

// sameConditions compares what holds whole pools.
func sameConditions(a, b *Cluster) bool {
	late := func(c *Cluster) []fleet.Replacement {
		return slices.DeleteFunc(slices.Clone(c.Ledger.Replacements), func(r fleet.Replacement) bool { return !r.Late(c.Now) })
	}
	sameRecord := func(a, b fleet.Replacement) bool {
		return a.SameVM(b) && a.Problem == b.Problem && a.Failure == b.Failure
	}
	samePool := func(a, b *Pool) bool {
		return a.Name == b.Name && a.Late == b.Late && a.otherOwner == b.otherOwner && (a.measured == 0) == (b.measured == 0)
	}
	sameRoll := a.rollBack.IsZero() == b.rollBack.IsZero() && a.Ledger.Roll.Out == b.Ledger.Roll.Out
	sameFacts := a.Alerts.Equal(b.Alerts) && a.hours == b.hours && a.Namespaces.State == b.Namespaces.State
	return sameRoll && sameFacts && a.Stale == b.Stale && a.Ledger.Damage == b.Ledger.Damage && a.Ledger.Steering.ID == b.Ledger.Steering.ID &&
		a.estafetteUntil.Equal(b.estafetteUntil) && slices.EqualFunc(late(a), late(b), sameRecord) && slices.EqualFunc(a.Pools, b.Pools, samePool)
}

// continues reports whether a node's new schedule follows from its last one. If it has the same starts, it takes
// over how far the pool's other nodes have brought them forward, because Schedule was not given those nodes.
func (p *Planner) continues(before NodeSchedule, after *NodeSchedule, cluster *Cluster) bool {
	old := slices.DeleteFunc(slices.Clone(before.Candidates), func(c Candidate) bool { return c.onlyIfEmpty })
	switch {
	case len(after.Candidates) == 0: // its retirement has begun
		return true
	case len(old) == 0: // it is new, and the next forecast is in time for it
		return !slices.ContainsFunc(after.Candidates, func(c Candidate) bool { return c.dueAt(p.nextForecast) })
	case len(old) != len(after.Candidates):
		return false
	}
	if before.Plan != after.Plan {
		return false
	}
	for i := range old {
		was, c := &old[i], &after.Candidates[i]
		sameStart := c.kind().Spaced() || c.start.Equal(was.start) || c.dueAt(cluster.wholeNow) && was.dueAt(cluster.wholeNow)
		// An attempt can begin and fail between two updates.
		failedSince := c.retryAfterFailure(cluster.wholeNow).After(was.start)
		if failedSince || c.kind() != was.kind() || c.note != was.note || !c.deadline.Equal(was.deadline) || !sameStart {
			return false
		}
		if c.spaced || c.kind() == fleet.ScheduledEvent {
			c.start, c.forcedAt = minTime(c.start, was.start), minTime(c.forcedAt, was.forcedAt)
			c.lastSafeStart, c.softHoldsEnd = minTime(c.lastSafeStart, was.lastSafeStart), minTime(c.softHoldsEnd, was.softHoldsEnd)
		}
	}
	return true
}

// isRoutine reports whether a node is as the forecast expects any node to be.
func (p *Planner) isRoutine(n *Node, c *Cluster) bool {
	timer := newTimer(c.Now)
	switch {
	case !n.owned:
		return !n.Scope.Filtered
	case len(c.problemsOf(n, timer)) > 0:
		return false
	case n.Phase() == fleet.Draining:
		return c.riskInDrain(n, timer) == nil && !timer.next.Before(p.nextForecast)
	case n.Retiring():
		return n.Phase() != fleet.Waiting
	}
	isNew := n.role.pending || c.Now.Sub(n.Created) < n.Policy.ReplacementTimeout
	if n.out && !n.Starting && !n.role.awaited && (!isNew || n.Cordoned) || n.failure().Why != "" || n.Preparation.Blocked.Pod != "" {
		return false
	}
	return !slices.ContainsFunc(n.schedule.Candidates, func(candidate Candidate) bool {
		return candidate.kind() != fleet.Expiry || isNever(candidate.start) || firstWith(c.holds(&candidate), Delays, FailsStart) != nil
	})
}
