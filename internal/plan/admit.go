package plan

import (
	"cmp"
	"slices"

	"node-recycler/internal/fleet"
)

// clusterUnhealthy is the least share of a cluster that may be unhealthy before
// it counts as an outage, however strict a pool's own threshold is.
var clusterUnhealthy = Share{Value: 20, Percent: true}

// admit fills in the pool's entries, and lets the claims that are due begin, in
// order of urgency and as far as the budget goes.
func (p *pass) admit(pool *pool) {
	var due []*claim
	var shown *claim
	for i := range pool.claims {
		c := &pool.claims[i]
		if shown == nil || shown.entry != c.entry || c.outshines(shown) {
			shown = c
			c.show(c.note)
		}
		if c.slotted {
			c.entry.Plan = fleet.Plan{Kind: c.kind(), Start: c.start.time(), For: c.target.time(), IgnoresCalendar: c.unbound}
		}
		if c.start <= p.now {
			due = append(due, c)
		}
		p.wakeAt(c.happens().time())
		if c.last != never {
			p.wakeAt(c.last.time())
		}
	}
	slices.SortStableFunc(due, func(a, b *claim) int {
		return cmp.Or(cmp.Compare(p.urgency(b), p.urgency(a)), cmp.Compare(a.deadline, b.deadline), cmp.Compare(a.start, b.start))
	})
	for _, c := range due {
		e := c.entry
		if e.StartNow || p.Starting[e.Node.Name] {
			continue
		}
		if why := p.hold(pool, c); why != "" {
			if e.Kind == c.kind() {
				c.show("waiting: " + why)
			}
			// What it waits for may outlast its window.
			window, _ := c.open.around(p.now)
			p.wakeAt(min(window.last+1, never).time())
			continue
		}
		c.expected = 0
		c.show(c.note)
		e.StartNow, e.IgnoresCalendar = true, c.unbound || c.last <= p.now
		if !p.out(pool, e.Node) {
			pool.Out++
		}
	}
}

// urgency puts the claims that take no heed of the budget first, so that the
// others find out what is really left of it.
func (p *pass) urgency(c *claim) int {
	if c.last <= p.now || c.kind() == fleet.Manual && c.unbound {
		return 1
	}
	return 2 * c.kind().Urgency()
}

// outshines reports whether c says more about what happens next than other.
func (c *claim) outshines(other *claim) bool {
	return c.happens() < other.happens()
}

// happens is when the node goes by this claim, by our hand or the cloud's.
func (c *claim) happens() instant {
	if c.missed {
		return c.deadline
	}
	return c.start
}

// show makes c the claim that the node's entry tells of.
func (c *claim) show(note string) {
	e := c.entry
	if e.Node.Retiring() && c.start > c.earliest {
		return
	}
	e.Kind, e.Source, e.NoticeID = c.kind(), c.notice.Source, c.notice.ID
	e.Start, e.Deadline = max(c.start, c.expected).time(), c.deadline.time()
	e.Note, e.Missed = note, c.missed
}

// hold says why a claim that is due cannot begin.
func (p *pass) hold(pool *pool, c *claim) string {
	n, kind := c.entry.Node, c.kind()
	if t, ok := p.Holdoffs[n.Name]; ok && t.Kind == kind && p.Now.Before(t.Until) {
		p.wakeAt(t.Until)
		return t.Why
	}
	if kind.Immediate() || c.last <= p.now {
		return ""
	}
	if p.Stale {
		return "the API server cannot be watched"
	}
	if kind.Optional() {
		switch {
		case p.Ledger.Steering.PausedAt(p.Now):
			return "paused"
		case p.Ledger.Damage != "":
			return "the ConfigMap is damaged"
		case kind == fleet.Unhealthy:
			return p.breaker(pool, c.policy)
		case kind == fleet.Manual && n.Request.Now:
			return ""
		case p.rival.After(p.Now):
			return "estafette-gke-preemptible-killer is still running"
		case pool.Late > 0:
			return "the pool is halted by a late replacement"
		}
	}
	if !p.out(pool, n) && pool.Out >= c.policy.MaxUnavailable.Of(pool.Size) {
		return "the pool's budget (MAX_UNAVAILABLE) is used up"
	}
	return ""
}

// breaker blocks repair when so much is unhealthy that the nodes themselves are
// unlikely to be the cause.
func (p *pass) breaker(pool *pool, policy *Policy) string {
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
