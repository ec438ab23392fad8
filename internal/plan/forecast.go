package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// overrun is how much longer something that is already late is expected to take.
	overrun = time.Minute
	// shortOutage is how long a cloud may fail to answer before that counts as a risk.
	shortOutage = 15 * time.Minute
	// maxNamed is how many nodes one message names.
	maxNamed = 3
)

// busyUntil holds the times, in order, at which the nodes that use a budget give it back.
type busyUntil []instant

// free returns when a budget of this size next has room.
func (b busyUntil) free(budget int) instant {
	if len(b) < max(budget, 1) {
		return distantPast
	}
	return b[len(b)-max(budget, 1)]
}

func (b *busyUntil) use(until instant) {
	if last := len(*b) - 1; last < 0 || (*b)[last] <= until {
		*b = append(*b, until)
		return
	}
	i, _ := slices.BinarySearch(*b, until)
	*b = slices.Insert(*b, i, until)
}

// forecast plays the candidates through in order, against everything that is known to hold
// them or to use the budgets, and gives each entry the start that it will really get.
func (p *pass) forecast(pools []*pool) {
	var cluster busyUntil
	waiting := make([]*candidate, 0, len(p.Nodes))
	for _, pool := range pools {
		p.forecastOut(pool, &cluster)
		for i := range pool.candidates {
			if c := &pool.candidates[i]; c.start != never && !c.entry.StartNow && !p.Starting[c.entry.Node.Name] {
				c.turn = p.turn(c)
				waiting = append(waiting, c)
			}
		}
	}
	slices.SortStableFunc(waiting, func(a, b *candidate) int {
		if a.turn != b.turn {
			return cmp.Compare(a.turn, b.turn)
		}
		return p.compareTurns(a, b)
	})
	for _, c := range waiting {
		if e := c.entry; e.expected == never {
			e.expected = p.expectedStart(c, &cluster)
			p.showForecast(c)
		}
	}
}

// turn returns when c first needs a place in the budget. If c is held, that is its first allowed start after the hold.
func (p *pass) turn(c *candidate) instant {
	t := max(c.start, p.now)
	if hold := p.onHold(c); hold != nil && hold.until > t && hold.until != never {
		return c.nextStart(hold.until)
	}
	return t
}

// forecastOut notes when each node that uses a budget now will give it back.
func (p *pass) forecastOut(pool *pool, cluster *busyUntil) {
	turnaround, soon := pool.likelyTurnaround(pool.Policy), p.now+seconds(overrun)
	for _, r := range p.Ledger.Replacements {
		if r.Pool == pool.Name && r.By == "" && pool.awaited[r.Node] {
			back := max(at(cmp.Or(r.Started, r.Since))+turnaround, soon)
			pool.busy.use(back)
			if !r.Late(p.Now) {
				cluster.use(back)
			}
		}
	}
	for _, e := range pool.members {
		n := e.Node
		if e.StartNow || p.Starting[n.Name] {
			e.expected = p.now
		}
		if !e.StartNow && !e.out || pool.awaited[n.Name] || onlyFinalizersLeft(n) || p.besideOldNode(n) && !n.Retiring() {
			continue
		}
		back, why := p.now+turnaround, ""
		switch r := n.State.Retirement; {
		case e.expected == p.now:
			back = p.now + turnaround
		case r != nil && r.Phase != fleet.Waiting:
			back = at(r.Started) + turnaround
		case n.CloudDraining != "" && r == nil:
			why = "is left to the cloud's own drain"
		case r != nil && r.Kind.Immediate(), n.Removing:
		case r != nil:
			back, why = min(orNever(r.For)+turnaround, never), "is cordoned until the cloud acts"
		case n.Cordoned && !n.CordonedAhead():
			back, why = never, "is cordoned by someone else"
		case n.Ready:
			back, why = p.readyAgain(n, turnaround), "cannot run pods"
		default:
			back, why = p.readyAgain(n, turnaround), "is not Ready"
		}
		pool.busy.use(max(back, soon))
		if e.StartNow || p.beingRetired(n) {
			cluster.use(max(back, soon))
		}
		if why != "" {
			pool.stuck = append(pool.stuck, n.Name+" "+why)
		}
	}
}

// readyAgain returns when a node that is not Ready is expected back. Most are only starting, or
// being rebuilt. One that takes longer than REPLACEMENT_TIMEOUT is expected to need a repair.
func (p *pass) readyAgain(n *fleet.Node, turnaround instant) instant {
	policy, since := p.settings.For(n), n.Created
	if i := slices.IndexFunc(n.Faults, func(f fleet.Fault) bool { return f.Condition == "Ready" }); i >= 0 {
		since = faultStart(n, n.Faults[i])
	}
	if !p.reached(at(since.Add(policy.ReplacementTimeout))) {
		return at(since.Add(rebuildTime))
	}
	if _, when, ok := policy.Repair.due(n); ok && policy.Repair.Enabled && n.Scope.Managed && !p.reached(notBefore(when)+1) {
		return at(when) + turnaround
	}
	return never
}

// expectedStart returns when c will start, or never, and takes its places in the budgets.
func (p *pass) expectedStart(c *candidate, cluster *busyUntil) instant {
	n, pool := c.entry.Node, c.pool
	t := max(c.start, p.now)
	wait := func(o *obstacle) {
		if o != nil && o.until > t {
			t, c.delay = o.until, o
		}
	}
	if failed, ok := p.Holdoffs[n.Name]; ok && failed.Kind == c.kind() && failed.Permanent {
		wait(&obstacle{failed.Why, runCheck, never})
	}
	if !c.kind().FromCloud() {
		wait(p.lookupsFail(n))
	}
	wait(p.onHold(c))
	needsBudget := p.needsBudget(c)
	if free := pool.busy.free(c.policy.MaxUnavailable.Of(pool.Size)); needsBudget && free > t {
		wait(pool.budgetObstacle(min(free, c.ignoresBudgetAt())))
	}
	if needsBudget {
		wait(p.forecastTaints(c))
	}
	// A start that its own pool delays is too uncertain to keep other pools waiting.
	onTime := c.delay == nil
	if needsBudget && cluster.free(p.cluster.budget) > t {
		wait(&obstacle{clusterBudgetUsed, "Raise CLUSTER_MAX_UNAVAILABLE", min(cluster.free(p.cluster.budget), c.lastSafeStart)})
	}
	if c.delay != nil && t != never {
		t = c.nextStart(t)
	}
	if c.delay != nil && c.deadline > p.now && t >= c.deadline {
		return never
	}
	back := t + pool.likelyTurnaround(c.policy)
	if needsBudget {
		pool.busy.use(back)
		if onTime {
			cluster.use(back)
		}
	}
	return t
}

// lookupsFail returns an obstacle if the node's VM could not be looked up for so long
// that it is no longer expected to work again by itself.
func (p *pass) lookupsFail(n *fleet.Node) *obstacle {
	failed := p.Holdoffs[n.Name]
	if failed.LookupsFailSince.IsZero() || !p.reached(at(failed.LookupsFailSince.Add(shortOutage))) {
		return nil
	}
	return &obstacle{failed.Why, runCheck, never}
}

// nextStart returns the first start from t on, and leaves the calendar where the planner would.
func (c *candidate) nextStart(t instant) instant {
	next := c.allowed.after(t)
	if next > c.lastStart {
		next = c.permitted.after(t)
	}
	if next > c.lastStart && c.kind() == fleet.ScheduledEvent {
		return max(t, c.lastStart)
	}
	if next > c.lastStart && c.policy.RecycleOnMissedWindow {
		// c.lastStart is in the last window, which may close long before the deadline.
		return min(next, max(t, c.lastStart, c.deadline-seconds(c.policy.SafetyMargin+c.policy.DrainTimeout)))
	}
	return next
}

func (pool *pool) budgetObstacle(until instant) *obstacle {
	if len(pool.stuck) == 0 {
		return &obstacle{poolBudgetUsed, "Raise MAX_UNAVAILABLE, widen the allowed hours, or set ON_MISSED_BUDGET=recycle", until}
	}
	why := poolBudgetUsed + ": " + strings.Join(pool.stuck[:min(len(pool.stuck), maxNamed)], ", ")
	if len(pool.stuck) > maxNamed {
		why += ", and more"
	}
	return &obstacle{why, "Uncordon or replace the nodes that are out, raise MAX_UNAVAILABLE, or set ON_MISSED_BUDGET=recycle", until}
}

// showForecast puts c's expected start into the entry. If the notice that the entry shows
// has no start, or is held until after c's, c takes its place.
func (p *pass) showForecast(c *candidate) {
	e, alsoHeld := c.entry, ""
	// The forecast takes a node's notices in the order of their turns. So if the entry's notice was due before c, it is held.
	overtakes := e.Start.IsZero() || max(at(e.Start), p.now) < c.start
	switch {
	case e.Node.Retiring() && c.start > c.earliest, e.Kind != c.kind() && (e.expected == never || !overtakes):
		return
	case e.Kind != c.kind() && e.expected > orNever(e.Deadline):
		return
	case e.Kind != c.kind():
		if e.Held {
			alsoHeld = "; " + string(e.Kind) + " is " + e.Note
		}
		c.fillEntry(c.note)
	}
	switch {
	case c.delay == nil:
	case e.expected == never, c.start <= p.now:
		e.Start, e.Note = e.expected.time(), "waiting: "+c.delay.why
		e.Held, e.Waiting = e.expected == never, true
	case e.expected >= c.start+seconds(overrun):
		e.Start, e.Note = e.expected.time(), e.Note+"; delayed: "+c.delay.why
	}
	e.Note += alsoHeld
}
