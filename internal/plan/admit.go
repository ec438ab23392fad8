package plan

import (
	"cmp"
	"slices"

	"node-recycler/internal/fleet"
)

// clusterUnhealthy is the least share of a cluster that may be unhealthy before
// it counts as an outage, however strict a pool's own threshold is.
var clusterUnhealthy = Share{Value: 20, Percent: true}

// admit fills in the pool's entries. It starts the candidates that are due, the most
// urgent first, until the budget is used up.
func (p *pass) admit(pool *pool) {
	var due []*candidate
	var shown *candidate
	for i := range pool.candidates {
		c := &pool.candidates[i]
		if shown == nil || shown.entry != c.entry || c.before(shown) {
			shown = c
			if c.fillEntry(c.note); c.entry.MakeRoom && !p.Preparations[c.entry.Node.Name].Ready {
				c.entry.Note += "; making room for its pods"
			}
		}
		if c.spaced {
			c.entry.Plan = fleet.Plan{Kind: c.kind(), Start: c.start.time(), For: c.target.time(), IgnoresCalendar: c.ignoresCalendar}
		}
		if c.start <= p.now {
			due = append(due, c)
		}
		p.wakeAt(c.goesAt().time())
		if c.overBudgetAt != never {
			p.wakeAt(c.overBudgetAt.time())
		}
	}
	slices.SortStableFunc(due, p.compareDue)
	for _, c := range due {
		e := c.entry
		if e.StartNow || p.Starting[e.Node.Name] {
			continue
		}
		if why := p.whyWait(pool, c); why != "" {
			if e.Kind == c.kind() {
				c.fillEntry("waiting: " + why)
			}
			// Plan again when the window closes, in case the wait lasts longer than that.
			window, _ := c.allowed.around(p.now)
			p.wakeAt(min(window.last+1, never).time())
			continue
		}
		c.expected = 0
		c.fillEntry(c.note)
		e.StartNow, e.IgnoresCalendar = true, c.ignoresCalendar || c.overBudgetAt <= p.now
		if !c.kind().AlwaysForces() {
			if by := p.neededBy(pool, c); by != never {
				e.Limit = (by - seconds(rebuildTime)).time()
			}
		}
		if !p.out(pool, e.Node) && c.kind() != fleet.ExtraVM {
			pool.Out++
		}
	}
}

// compareDue orders the candidates that are due, the most urgent first.
func (p *pass) compareDue(a, b *candidate) int {
	return cmp.Or(cmp.Compare(p.urgency(b), p.urgency(a)), cmp.Compare(a.deadline, b.deadline), cmp.Compare(a.start, b.start))
}

// urgency puts the candidates that ignore the budget first, so that the others see how
// much of it is really left.
func (p *pass) urgency(c *candidate) int {
	if c.overBudgetAt <= p.now || c.kind() == fleet.Manual && c.ignoresCalendar {
		return 1
	}
	return 2 * c.kind().Urgency()
}

// before reports whether c takes the node out of service earlier than other.
func (c *candidate) before(other *candidate) bool {
	return c.goesAt() < other.goesAt()
}

// goesAt is the candidate's start, or the cloud's deadline if it has no start.
func (c *candidate) goesAt() instant {
	if c.missed {
		return c.deadline
	}
	return c.start
}

// fillEntry describes c in the node's entry.
func (c *candidate) fillEntry(note string) {
	e := c.entry
	if e.Node.Retiring() && c.start > c.earliest {
		return
	}
	e.Kind, e.Source, e.NoticeID = c.kind(), c.notice.Source, c.notice.ID
	e.Start, e.Deadline = max(c.start, c.expected).time(), c.deadline.time()
	e.Note, e.Missed = note, c.missed
}

// whyWait says why a candidate that is due cannot begin.
func (p *pass) whyWait(pool *pool, c *candidate) string {
	n, kind := c.entry.Node, c.kind()
	if t, ok := p.Holdoffs[n.Name]; ok && t.Kind == kind && p.Now.Before(t.Until) {
		p.wakeAt(t.Until)
		return t.Why
	}
	if kind.Immediate() || c.overBudgetAt <= p.now {
		return ""
	}
	if notice, ok := p.settings.UrgentNotice(n, p.Now); ok && fleet.CompareTimes(p.Now, notice.Deadline) < 0 {
		p.wakeAt(notice.Deadline)
		return "the cloud is taking it"
	}
	if p.Stale {
		return "the API server cannot be watched"
	}
	if why := p.onHold(pool, c); why != "" {
		return why
	}
	if !p.ignoresBudget(c) && !p.out(pool, n) && pool.Out >= c.policy.MaxUnavailable.Of(pool.Size) {
		return "the pool's budget (MAX_UNAVAILABLE) is used up"
	}
	return p.waitsForWorkloads(pool, c)
}

// onHold says why a retirement that is our own choice must not begin.
func (p *pass) onHold(pool *pool, c *candidate) string {
	switch kind := c.kind(); {
	case !kind.Optional(), kind == fleet.ExtraVM && c.ignoresCalendar:
	case p.Ledger.Steering.PausedAt(p.Now):
		return "paused"
	case p.Ledger.Damage != "":
		return "the ConfigMap is damaged"
	case kind == fleet.Unhealthy:
		return p.repairBlocked(pool, c.policy)
	case p.ignoresBudget(c):
	case p.estafetteUntil.After(p.Now):
		return "estafette-gke-preemptible-killer is still running"
	case pool.Late > 0:
		return "the pool is halted by a late replacement"
	}
	return ""
}

func (p *pass) ignoresBudget(c *candidate) bool {
	return c.kind().AlwaysForces() || c.kind() == fleet.ExtraVM || c.kind() == fleet.Manual && c.entry.Node.Request.Now
}

// repairBlocked says why repair must wait: so many nodes are unhealthy that they are
// unlikely to be the cause themselves.
func (p *pass) repairBlocked(pool *pool, policy *Policy) string {
	limit, size := policy.Repair.MaxUnhealthy, len(p.Nodes)
	switch {
	case pool.Unhealthy > limit.Of(pool.Size):
		pool.RepairBlocked = true
		return "repair is blocked: too much of the pool is unhealthy (REPAIR_MAX_UNHEALTHY)"
	case p.unhealthy > max(limit.Of(size), clusterUnhealthy.Of(size)), size > 1 && p.unhealthy >= size:
		pool.RepairBlocked = true
		return "repair is blocked: too much of the cluster is unhealthy (REPAIR_MAX_UNHEALTHY)"
	}
	return ""
}
