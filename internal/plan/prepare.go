package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// Preparation is what the prepare stage has found out about a node.
type Preparation struct {
	// Estimated means that its pods have been read. Empty, Needs and Blocked are known only then.
	Estimated bool
	Empty     bool
	Needs     time.Duration // how long its drain is expected to take
	// Blocked is a pod that is not expected to leave when it is asked to, if there is one.
	Blocked fleet.Block

	// Since is when the wait for room began. Ready means that there is room, or that
	// we are not allowed to make any.
	Since time.Time
	Ready bool
}

// schedulerTime is how long the scheduler is given to look at new placeholders.
const schedulerTime = 3 * time.Second

// startEarlier moves the start back, within its window, if the node's pods need
// more than DRAIN_TIMEOUT.
func (p *pass) startEarlier(c *candidate) {
	needs := p.Preparations[c.entry.Node.Name].Needs
	if needs == 0 {
		return
	}
	extra := seconds(needs - p.settings.DrainTimeout(c.entry.Node, c.kind()))
	if extra <= 0 || c.start == never || c.shift == later || !c.kind().Spaced() {
		return
	}
	window, _ := c.allowed.around(c.start)
	if c.lastStart != never {
		c.lastStart -= extra
	}
	if start := max(c.start-extra, window.first, c.earliest); start < c.start {
		c.start, c.latest = start, start
		c.note += fmt.Sprintf("; its pods need about %d minutes to move", (needs+time.Minute-1)/time.Minute)
	}
}

// prepare chooses the nodes whose pods are looked at, and those that get room. Only
// as many get room as the budget can take next, because each may cost a new node.
func (p *pass) prepare(pool *pool) {
	if p.Preparations == nil {
		return
	}
	// Stored local volumes are looked at until they are gone.
	for _, e := range pool.members {
		e.Estimate = len(e.Node.State.LocalVolumes) > 0 && !e.Node.Retiring() && p.settings.Owns(e.Node)
	}
	var soon []*candidate
	for i := range pool.candidates {
		c := &pool.candidates[i]
		if c.start == never || c.entry.Node.Retiring() {
			continue
		}
		if c.kind() == fleet.ExtraVM || c.entry.Node.CordonedAhead() || c.spaced && c.policy.PrepareAhead > 0 && p.reached(c.start-seconds(c.policy.PrepareAhead)) {
			c.entry.Estimate = true
		}
		// A node holds no room during the backoff after a failed attempt.
		retry := retryAfterFailure(c.entry.Node, c.kind(), c.deadline != never && c.deadline > p.now) - seconds(retryPause)
		if p.wantsRoom(c) && p.reached(max(c.start-seconds(c.policy.RoomTimeout), retry)) && p.onHold(c) == nil {
			soon = append(soon, c)
		}
	}
	slices.SortStableFunc(soon, p.compareTurns)
	taken := pool.Out
	for _, c := range soon {
		n, since := c.entry.Node, p.Preparations[c.entry.Node.Name].Since
		// A node keeps its room for a while when another one uses up the budget.
		keeps := !since.IsZero() && !p.reached(at(since.Add(c.policy.RoomTimeout)))
		// One that is due does not wait for the last retirement's pods, because it may have to start without them.
		free := p.budgetFor(c) - taken
		if c.start > p.now {
			free -= pool.settling
		}
		switch {
		case c.entry.MakeRoom:
		case c.entry.out, !since.IsZero() && p.Holdoffs[n.Name].Why != "": // one that fails to start holds up no other
			c.entry.MakeRoom = true
		case keeps, free > 0, c.ignoresBudgetAt() != never && p.reached(c.ignoresBudgetAt()-seconds(c.policy.RoomTimeout)):
			c.entry.MakeRoom = true
			taken++
		}
	}
}

// reached reports whether t has come, and otherwise plans again then.
func (p *pass) reached(t instant) bool {
	p.wakeAtInstant(t)
	return t <= p.now
}

func (p *pass) wantsRoom(c *candidate) bool {
	n := c.entry.Node
	return c.policy.MakeRoom && !n.Karpenter && !p.ignoresBudget(c) &&
		!p.settings.Notices.cordonsOnly(c.kind()) && !p.Holdoffs[n.Name].Permanent
}

// waitsForWorkloads says why a candidate that could start is better off waiting, for
// room or for the pods that the last retirement moved. It never waits for so long
// that this costs a node its window or its deadline.
func (p *pass) waitsForWorkloads(pool *pool, c *candidate) string {
	n := c.entry.Node
	if p.Preparations == nil || p.ignoresBudget(c) {
		return ""
	}
	var why string
	found, until := p.Preparations[n.Name], never
	switch {
	case !c.entry.out && pool.Out+pool.settling >= p.budgetFor(c) && pool.settling > 0,
		!c.entry.out && p.cluster.out+p.cluster.settling >= p.cluster.budget && p.cluster.settling > 0:
		why = "the pods of the last retirement are not Ready yet"
	case !p.wantsRoom(c) || found.Ready:
		return ""
	case !c.entry.MakeRoom:
		why = "another node of the pool goes first"
	default:
		why, until = "making room for its pods", at(cmp.Or(found.Since, p.Now).Add(c.policy.RoomTimeout))
	}
	window, _ := c.allowed.around(p.now)
	until = min(until, window.last-seconds(windowEndMargin), c.overBudgetAt)
	if c.deadline != never {
		until = min(until, c.deadline-seconds(max(c.policy.DrainTimeout, found.Needs)+c.policy.SafetyMargin/2))
	}
	if until > p.now {
		until = min(until, p.neededBy(pool, c)-pool.turnaround(c.policy))
	}
	if c.entry.MakeRoom && !found.Ready {
		pool.scheduledBy = max(pool.scheduledBy, at(cmp.Or(found.Since, p.Now).Add(schedulerTime)))
	}
	// Even a late node lets the scheduler answer, or the drain would have to guess whether there is room. No other goes ahead of it meanwhile.
	until = max(until, min(pool.scheduledBy, window.last-seconds(schedulerTime), c.deadline-seconds(time.Minute), c.overBudgetAt))
	if until < never/2 && p.reached(until) {
		return ""
	}
	return why
}
