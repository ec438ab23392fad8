package plan

import (
	"cmp"
	"slices"

	"node-recycler/internal/fleet"
)

// clusterUnhealthy is the least share of a cluster that may be unhealthy before
// it counts as an outage, however strict a pool's own threshold is.
var clusterUnhealthy = Share{Value: 20, Percent: true}

// admit fills in the entries. It starts the candidates that are due, the most
// urgent of the whole cluster first, until the budgets are used up.
func (p *pass) admit(pools []*pool) {
	var due []*candidate
	for _, pool := range pools {
		var shown *candidate
		for i := range pool.candidates {
			c := &pool.candidates[i]
			if shown == nil || shown.entry != c.entry || c.before(shown) {
				shown = c
				if c.fillEntry(c.note); c.entry.MakeRoom && !p.Preparations[c.entry.Node.Name].Ready {
					c.entry.Note += "; making room for its pods"
				}
			}
			if c.start <= p.now {
				due = append(due, c)
			}
			p.wakeAtInstant(c.goesAt())
			p.wakeAtInstant(c.overBudgetAt)
		}
	}
	slices.SortStableFunc(due, p.compareDue)
	for _, c := range due {
		e := c.entry
		if e.StartNow || p.Starting[e.Node.Name] {
			continue
		}
		why := p.whyWait(c.pool, c)
		if why == "" {
			p.startNow(c)
			continue
		}
		if e.Kind == c.kind() {
			c.fillEntry("waiting: " + why)
			e.Waiting = true
		}
		// Plan again when the window closes, in case the wait lasts longer than that.
		window, _ := c.allowed.around(p.now)
		p.wakeAtInstant(window.last + 1)
	}
}

func (p *pass) startNow(c *candidate) {
	e, pool := c.entry, c.pool
	if c.fillEntry(c.note); c.kind() == fleet.Expiry && p.overBudget(c) {
		e.Note += "; over the pool's budget, as ON_MISSED_BUDGET=recycle"
	}
	if !c.kind().AlwaysForces() {
		if by := p.neededBy(pool, c); by != never {
			// If the others would have to start earlier to leave it another turn, it cannot go after them.
			e.Limit, e.NoLaterTurn = (by - seconds(rebuildTime)).time(), p.neededByAll(pool, c.policy, nil) < by
		}
	}
	e.StartNow, e.IgnoresCalendar, e.OnlyIfEmpty = true, c.ignoresCalendar || c.overBudgetAt <= p.now, c.early
	if !e.out && c.kind() != fleet.ExtraVM {
		pool.Out++
	}
	p.cluster.out++
}

// compareDue orders the candidates that are due, the most urgent first.
func (p *pass) compareDue(a, b *candidate) int {
	return cmp.Or(cmp.Compare(p.urgency(b), p.urgency(a)), cmp.Compare(a.deadline, b.deadline), cmp.Compare(a.start, b.start))
}

// compareTurns orders any candidates as they will be admitted.
func (p *pass) compareTurns(a, b *candidate) int {
	if order := cmp.Compare(max(a.start, p.now), max(b.start, p.now)); order != 0 {
		return order
	}
	return p.compareDue(a, b)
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
	e.Start, e.Deadline = c.start.time(), c.deadline.time()
	e.Note, e.Missed, e.Held, e.Waiting = note, c.missed, false, false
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
	if hold := p.onHold(c); hold != nil {
		return hold.why
	}
	if p.overBudget(c) && !p.reached(c.ignoresBudgetAt()) {
		return poolBudgetUsed
	}
	if p.needsBudget(c) && p.cluster.out >= p.cluster.budget && !p.reached(c.lastSafeStart) {
		return clusterBudgetUsed
	}
	return p.waitsForWorkloads(pool, c)
}

const (
	poolBudgetUsed    = "the pool's budget (MAX_UNAVAILABLE) is used up"
	clusterBudgetUsed = "the cluster's budget (CLUSTER_MAX_UNAVAILABLE) is used up"

	checkTheGroup = "Check the group's quota and capacity; `node-recycler resume` stops the wait"
	checkTheNode  = "Repair that node, or correct its group's template and run `node-recycler recycle --now` for it; `node-recycler resume` stops the wait"

	ledgerDamaged, repairTheLedger = "the ConfigMap is damaged", "Repair it as the LedgerDamaged warning says"
)

// needsBudget reports whether starting c takes a place in the budgets.
func (p *pass) needsBudget(c *candidate) bool {
	return !p.ignoresBudget(c) && !c.entry.out
}

func (p *pass) overBudget(c *candidate) bool {
	return p.needsBudget(c) && c.pool.Out >= p.budgetFor(c)
}

// ignoresBudgetAt returns when c stops waiting for its pool's budget. It may be never.
func (c *candidate) ignoresBudgetAt() instant {
	if c.kind() == fleet.Expiry && c.policy.RecycleOnMissedBudget {
		return c.lastSafeStart
	}
	return c.overBudgetAt
}

// obstacle is something that keeps a retirement from starting.
type obstacle struct {
	why string
	// fix says what a person can do about it, as a whole sentence.
	fix string
	// until is when it is expected to end. It may be never.
	until instant
}

// onHold says why a retirement that is our own choice must not begin, or returns nil.
func (p *pass) onHold(c *candidate) *obstacle {
	kind, request, pause := c.kind(), &c.entry.Node.Request, c.pool.pause
	if c.notice.Effect == fleet.Failing {
		return p.holdsEarlyStart(c)
	}
	// If there are several, the one that lasts the longest is returned.
	longest := p.localDataHold(c)
	if !kind.Optional() || kind == fleet.ExtraVM && c.ignoresCalendar {
		return longest
	}
	add := func(why, fix string, until instant) {
		if longest == nil || until > longest.until {
			longest = &obstacle{why, fix, until}
		}
	}
	if pause != nil && !request.IgnoresPause(kind) {
		add("paused", "Run `"+pause.ResumeCommand()+"`", orNever(pause.Until))
	}
	if p.Ledger.Damage != "" {
		add(ledgerDamaged, repairTheLedger, never)
	}
	if until := c.entry.Node.PostponedUntil(p.Now); until.After(p.Now) && kind.Voluntary() && !request.Forces(kind) {
		p.wakeAt(until)
		add("marked do-not-disrupt until "+c.policy.clock(until), removeTheMark, notBefore(until))
	}
	switch {
	case kind == fleet.Unhealthy && longest == nil && c.start <= p.now:
		if why := p.repairBlocked(c.pool, c.policy); why != "" {
			add(why, "Look for a common cause", never)
		}
	case p.ignoresBudget(c):
	case c.pool.Late > 0:
		halt := c.pool.halt(never)
		add(halt.why, halt.fix, halt.until)
	case p.estafetteUntil.After(p.Now):
		add("estafette-gke-preemptible-killer is still running", "Uninstall it", notBefore(p.estafetteUntil))
	}
	return longest
}

// halt describes why a pool with a late replacement is halted.
func (pool *pool) halt(until instant) *obstacle {
	if pool.bad != nil {
		return &obstacle{"the pool is halted by a replacement that cannot run pods: " + pool.bad.Problem, checkTheNode, until}
	}
	return &obstacle{"the pool is halted by a late replacement", checkTheGroup, until}
}

// holdsEarlyStart returns what keeps a node on failing hardware for now. To leave it early
// is our own choice, so what holds voluntary work delays that, but only until the event is near.
func (p *pass) holdsEarlyStart(c *candidate) *obstacle {
	n, pause := c.entry.Node, c.pool.pause
	switch until := n.PostponedUntil(p.Now); {
	case n.DoNotDisrupt:
		return &obstacle{"marked do-not-disrupt", removeTheMark, c.overBudgetAt}
	case len(n.State.LocalVolumes) > 0:
		return localDataObstacle(n, c.overBudgetAt)
	case until.After(p.Now):
		p.wakeAt(until)
		return &obstacle{"marked do-not-disrupt until " + c.policy.clock(until), removeTheMark, min(notBefore(until), c.overBudgetAt)}
	case pause != nil:
		return &obstacle{"paused", "Run `" + pause.ResumeCommand() + "`", min(orNever(pause.Until), c.overBudgetAt)}
	case c.pool.Late > 0:
		return c.pool.halt(c.overBudgetAt)
	case p.Ledger.Damage != "":
		return &obstacle{ledgerDamaged, repairTheLedger, c.overBudgetAt}
	}
	return nil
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
