package plan

import (
	"cmp"
	"slices"
	"time"
)

// This file is the part of Admit that waits for room, and for the pods that the last retirement moved.

// schedulerTime is how long the scheduler is given to look at new placeholders.
const schedulerTime = 3 * time.Second

// chooseRoom chooses the nodes that get room. Only as many get it as the budget can take next, because each may cost a new node.
func (a *admitter) chooseRoom(near []*Node) {
	var soon []*Candidate
	for c := range candidatesOf(near) {
		if !a.prepares || isNever(c.start) || c.node.Retiring() {
			continue
		}
		// A node holds no room during the backoff after a failed attempt.
		from := maxTime(c.start.Add(-c.node.Policy.RoomTimeout), c.retryAfterFailure(a.wholeNow).Add(-retryPause))
		if a.wantsRoom(c) && a.timer.reached(from) && a.mayStartSoon(c) {
			soon = append(soon, c)
		}
	}
	slices.SortStableFunc(soon, func(x, y *Candidate) int { return compareTurns(x, y, a.wholeNow) })

	given, givenToRoll := map[*Pool]int{}, false
	for _, c := range soon {
		n, pool, timeout := c.node, a.pool(c.node.Pool), c.node.Policy.RoomTimeout
		if a.Room[n] || givenToRoll && a.waitsForGap(c) {
			continue
		}
		// One that is out already, or that fails to start, holds up no other.
		hasRoom := !n.Preparation.Since.IsZero()
		if n.out || hasRoom && n.failure().Why != "" {
			a.Room[n] = true
			continue
		}
		// One that is due does not wait for the last retirement's pods, because it may have to start without them.
		free := a.budgetFor(c) - pool.Out - given[pool]
		if !c.dueAt(a.wholeNow) {
			free -= pool.settling
		}
		// A node keeps its room for a while when another one uses up the budget.
		keeps := hasRoom && !a.timer.reached(n.Preparation.Since.Add(timeout))
		if keeps || free > 0 || a.timer.reached(c.ignoresBudgetAt().Add(-timeout)) {
			a.Room[n] = true
			given[pool]++
			givenToRoll = givenToRoll || n.Request.Gap > 0
		}
	}
}

// mayStartSoon reports whether nothing holds a candidate, or only a soft hold that ends while room is made.
// A node that goes at the end of that hold may have no time left to wait for room.
func (a *admitter) mayStartSoon(c *Candidate) bool {
	hold := a.firstHold(c, Delays)
	return hold == nil || hold.Soft && !hold.Until.IsZero() && a.timer.reached(hold.Until.Add(-c.node.Policy.RoomTimeout))
}

func (a *admitter) wantsRoom(c *Candidate) bool {
	n := c.node
	return n.Policy.MakeRoom && !n.Karpenter && !c.ignoresBudget() && !a.Settings.Notices.cordonsOnly(c.kind()) && !n.failure().Permanent
}

// waitForWorkloads says why a candidate that could start is better off waiting, or returns nil.
// It never waits for so long that this costs a node its window or its deadline.
func (a *admitter) waitForWorkloads(c *Candidate) *Hold {
	if !a.prepares || c.ignoresBudget() {
		return nil
	}
	n, pool, found := c.node, a.pool(c.node.Pool), c.node.Preparation
	since := cmp.Or(found.Since, a.Now)
	poolSettles := pool.settling > 0 && a.outIn(pool)+pool.settling >= a.budgetFor(c)
	clusterSettles := a.settling > 0 && a.outInCluster()+a.settling >= a.Budget
	var why string
	until := never
	switch {
	case !n.out && (poolSettles || clusterSettles):
		why = "the pods of the last retirement are not Ready yet"
	case !a.wantsRoom(c) || found.Ready:
		return nil
	case !a.Room[n]:
		why = "another node of the pool goes first"
	default:
		why, until = "making room for its pods", roundDown(since.Add(n.Policy.RoomTimeout))
	}

	window, _ := c.allowed.around(a.wholeNow)
	until = minTime(until, window.last.Add(-windowEndMargin), c.forcedAt, c.deadline.Add(-max(n.Policy.DrainTimeout, found.Needs)-n.Policy.SafetyMargin/2))
	if until.After(a.wholeNow) {
		until = minTime(until, a.neededByOthers(c).Add(-pool.turnaround(n.Policy)))
	}
	// Even a late node lets the scheduler answer, or the drain would have to guess whether there is room. No other goes ahead of it meanwhile.
	if a.Room[n] && !found.Ready {
		a.answeredBy[pool] = maxTime(a.answeredBy[pool], since.Add(schedulerTime))
	}
	until = maxTime(until, minTime(a.answeredBy[pool], window.last.Add(-schedulerTime), c.deadline.Add(-time.Minute), c.forcedAt))
	if a.timer.reached(until) {
		return nil
	}
	return &Hold{Why: why}
}
