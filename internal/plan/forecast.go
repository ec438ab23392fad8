package plan

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// overrun is how much longer something that is already late is expected to take.
	overrun = time.Minute
)

// Outlook is what is expected to happen to all nodes.
type Outlook struct {
	// Expectations are by node name. A node has none if it is not expected to differ from its schedule.
	Expectations map[string]Expectation
	// AtRisk are the nodes that the cloud is expected to take undrained. A warning says why.
	AtRisk    map[*Node]bool
	Summaries []PoolSummary
	Warnings  []Warning
	Rolls     []Roll
	// Next is when the same cluster may get other warnings. It is zero for never.
	Next time.Time
}

// Expectation is when a node will really start.
type Expectation struct {
	// start may be never. Otherwise kind is that of the candidate that starts then.
	start time.Time
	kind  fleet.Kind
	// delays has, for each candidate that is delayed, the cause that is expected to end last.
	delays map[fleet.Kind]*Hold
}

// forecaster is one run of Forecast.
type forecaster struct {
	*Cluster
	Outlook
	admission Admission
	timer     *timer
	// expected has the start of each node that has got one so far.
	expected map[*Node]time.Time
	// busy is the cluster's budget, and budgets are the pools'.
	busy    busyUntil
	budgets map[*Pool]*poolBudget
	// rollBack is as in Cluster, for the nodes that have got a start so far.
	rollBack time.Time
}

// poolBudget is the forecast's view of a pool's budget.
type poolBudget struct {
	busy busyUntil
	// stuck describes the nodes that are out, and that we are not retiring.
	stuck         []string
	warnedOfTaint bool
}

// busyUntil holds the times, in order, at which the nodes that use a budget give it back.
type busyUntil []time.Time

// free returns when a budget of this size next has room.
func (b busyUntil) free(budget int) time.Time {
	if len(b) < max(budget, 1) {
		return longAgo
	}
	return b[len(b)-max(budget, 1)]
}

func (b *busyUntil) use(until time.Time) {
	i, _ := slices.BinarySearchFunc(*b, until, time.Time.Compare)
	*b = slices.Insert(*b, i, until)
}

// turn is a candidate's place in the forecast.
type turn struct {
	*Candidate
	// at is when it first needs a place in the budget.
	at time.Time
	// hold is the one of its holds that lasts the longest, or nil.
	hold *Hold
}

// Forecast plays all candidates through in order, against everything that is known to hold them or to use
// the budgets. It then warns of the nodes that would be too late (risk.go), and of other problems (warnings.go).
func Forecast(cluster *Cluster, admission Admission) Outlook {
	f := &forecaster{
		Cluster: cluster, admission: admission, timer: newTimer(cluster.Now), rollBack: cluster.rollBack,
		expected: make(map[*Node]time.Time, len(cluster.Nodes)), budgets: map[*Pool]*poolBudget{},
		Outlook: Outlook{Expectations: map[string]Expectation{}, AtRisk: map[*Node]bool{}},
	}
	for _, pool := range cluster.Pools {
		f.budgets[pool] = f.budgetOf(pool)
	}
	for _, t := range f.turns() {
		if _, starts := f.expected[t.node]; !starts {
			start, delay := f.expectedStart(t)
			f.expect(t.Candidate, start, delay)
		}
	}
	for _, pool := range cluster.Pools {
		f.Summaries = append(f.Summaries, f.warnOfPool(pool))
	}
	f.warnOfCluster()
	f.Rolls = f.rolls()
	f.Next = orZero(f.timer.next)
	return f.Outlook
}

// turns returns the candidates that have not started, in order. One that is held has its turn after
// the hold, so that it keeps no other node waiting until then.
func (f *forecaster) turns() []turn {
	turns := make([]turn, 0, len(f.Nodes))
	for c := range candidatesOf(f.Nodes) {
		if _, starts := f.expected[c.node]; starts || isNever(c.start) {
			continue
		}
		t := turn{Candidate: c, at: maxTime(c.start, f.wholeNow), hold: firstWith(f.holds(c), Delays, FailsStart)}
		if t.hold != nil && t.hold.Until.After(t.at) {
			t.at = f.nextStart(c, roundUp(t.hold.Until))
		}
		turns = append(turns, t)
	}
	slices.SortFunc(turns, f.compare)
	if f.spreadRoll(turns) {
		slices.SortFunc(turns, f.compare)
	}
	return turns
}

func (f *forecaster) compare(a, b turn) int {
	if order := a.at.Compare(b.at); order != 0 {
		return order
	}
	return cmp.Or(compareTurns(a.Candidate, b.Candidate, a.at), cmp.Compare(a.node.Name, b.node.Name), cmp.Compare(a.kind(), b.kind()))
}

func (f *forecaster) expect(c *Candidate, start time.Time, delay *Hold) {
	if !isNever(start) {
		f.expected[c.node] = start
	}
	if delay == nil && len(c.node.schedule.Candidates) == 1 {
		return
	}
	e, ok := f.Expectations[c.node.Name]
	if !ok {
		e.delays = map[fleet.Kind]*Hold{}
	}
	e.start, e.kind, e.delays[c.kind()] = start, c.kind(), delay
	f.Expectations[c.node.Name] = e
}

// budgetOf notes when each node that uses a pool's budget now will give it back.
func (f *forecaster) budgetOf(pool *Pool) *poolBudget {
	budget, turnaround, soon := &poolBudget{}, pool.likelyTurnaround(pool.Policy), f.wholeNow.Add(overrun)
	for _, r := range f.Ledger.Replacements {
		if n := f.find(r.Node); r.Pool == pool.Name && r.By == "" && (n == nil || n.role.awaited) {
			back := maxTime(roundDown(cmp.Or(r.Started, r.Since)).Add(turnaround), soon)
			budget.busy.use(back)
			if !r.Late(f.Now) {
				f.busy.use(back)
			}
		}
	}
	for _, n := range pool.members {
		admitted := f.admission.starts(n)
		if admitted || n.Starting {
			f.expected[n] = f.wholeNow
		}
		if admitted && n.Request.Gap > 0 {
			f.rollBack = maxTime(f.rollBack, f.wholeNow.Add(turnaround))
		}
		// A node whose replacement is awaited has been counted above, by its record.
		isMember := !onlyFinalizersLeft(n.Node) && (!n.role.besideOldNode || n.Retiring())
		if !admitted && !n.out || n.role.awaited || !isMember {
			continue
		}
		back, why := f.backInService(n, turnaround)
		budget.busy.use(maxTime(back, soon))
		if admitted || n.beingRetired() {
			f.busy.use(maxTime(back, soon))
		}
		if why != "" {
			budget.stuck = append(budget.stuck, n.Name+" "+why)
		}
	}
	return budget
}

// backInService returns when a node that is out, or its replacement, is expected back. If that is not up to us, it also says why the node is out.
func (f *forecaster) backInService(n *Node, turnaround time.Duration) (back time.Time, why string) {
	r, ifRetiredNow := n.State.Retirement, f.wholeNow.Add(turnaround)
	switch {
	case f.admission.starts(n) || n.Starting:
		return ifRetiredNow, ""
	case r != nil && r.Phase != fleet.Waiting:
		return roundDown(r.Started).Add(turnaround), ""
	case n.CloudDraining != "" && r == nil:
		return ifRetiredNow, "is left to the cloud's own drain"
	case r != nil && r.Kind.Immediate(), n.Removing:
		return ifRetiredNow, ""
	case r != nil:
		return minTime(orNever(r.For).Add(turnaround), never), "is cordoned until the cloud acts"
	case n.Cordoned && !n.CordonedAhead():
		return never, "is cordoned by someone else"
	case n.Ready:
		return f.readyAgain(n, turnaround), "cannot run pods"
	}
	return f.readyAgain(n, turnaround), "is not Ready"
}

// readyAgain returns when a node that is not Ready is expected back. Most are only starting, or
// being rebuilt. One that takes longer than REPLACEMENT_TIMEOUT is expected to need a repair.
func (f *forecaster) readyAgain(n *Node, turnaround time.Duration) time.Time {
	since := n.Created
	if i := slices.IndexFunc(n.Faults, func(f fleet.Fault) bool { return f.Condition == "Ready" }); i >= 0 {
		since = faultStart(n.Node, n.Faults[i])
	}
	if !f.timer.reached(since.Add(n.Policy.ReplacementTimeout)) {
		return roundDown(since.Add(rebuildTime))
	}
	_, repair, unhealthy := n.Policy.Repair.due(n.Node)
	if unhealthy && n.Policy.Repair.Enabled && n.Scope.Managed && !f.timer.reached(roundUp(repair).Add(time.Second)) {
		return roundDown(repair).Add(turnaround)
	}
	return never
}

// expectedStart returns when a candidate will start, or never, and the cause of its delay that ends last. It takes its places in the budgets.
func (f *forecaster) expectedStart(c turn) (start time.Time, delay *Hold) {
	pool, policy := f.pool(c.node.Pool), c.node.Policy
	budget := f.budgets[pool]
	start = maxTime(c.start, f.wholeNow)
	wait := func(hold *Hold) {
		if hold != nil && orNever(hold.Until).After(start) {
			start, delay = orNever(hold.Until), hold
		}
	}
	wait(c.hold)
	if f.waitsForGap(c.Candidate) {
		wait(gapHold(minTime(f.rollBack.Add(c.node.Request.Gap), c.softHoldsEnd)))
	}
	if c.needsBudget() {
		if free := budget.busy.free(policy.MaxUnavailable.Of(pool.Size)); free.After(start) {
			wait(budget.hold(minTime(free, c.ignoresBudgetAt())))
		}
		wait(f.taintsHold(c.Candidate, pool))
	}
	// A start that its own pool delays is too uncertain to keep other pools waiting.
	onTime := delay == nil
	if free := f.busy.free(f.Budget); c.needsBudget() && free.After(start) {
		wait(&Hold{Why: clusterBudgetUsed, Fix: "Raise CLUSTER_MAX_UNAVAILABLE", Until: orZero(minTime(free, c.lastSafeStart))})
	}
	if delay != nil && !isNever(start) {
		start = f.nextStart(c.Candidate, start)
	}
	if delay != nil && c.deadline.After(f.wholeNow) && !start.Before(c.deadline) {
		return never, delay
	}
	back := start.Add(pool.likelyTurnaround(policy))
	if c.node.Request.Gap > 0 && !isNever(start) {
		f.rollBack = maxTime(f.rollBack, back)
	}
	if c.needsBudget() {
		budget.busy.use(back)
		if onTime {
			f.busy.use(back)
		}
	}
	return start, delay
}

// nextStart returns a candidate's first start from t on. That is outside the allowed hours in the same cases as in Schedule.
func (f *forecaster) nextStart(c *Candidate, t time.Time) time.Time {
	next := c.allowed.after(t)
	if next.After(c.lastStart) || isNever(next) {
		next = c.allowedByOperator().after(t)
	}
	if next.After(c.lastStart) {
		next = c.permitted.after(t)
	}
	switch {
	case !next.After(c.lastStart):
		return next
	case c.kind() == fleet.ScheduledEvent:
		return maxTime(t, c.lastStart)
	case c.node.Policy.RecycleOnMissedWindow:
		// c.lastStart is in the last window, which may close long before the deadline.
		return minTime(next, maxTime(t, c.lastStart, f.pool(c.node.Pool).lastSafeStart(c.node.Policy, c.node.born(), c.deadline)))
	}
	return next
}

func (b *poolBudget) hold(until time.Time) *Hold {
	if len(b.stuck) == 0 {
		return &Hold{Why: poolBudgetUsed, Fix: "Raise MAX_UNAVAILABLE, widen the allowed hours, or set ON_MISSED_BUDGET=recycle", Until: orZero(until)}
	}
	why := poolBudgetUsed + ": " + nameSome(b.stuck)
	return &Hold{Why: why, Fix: "Uncordon or replace the nodes that are out, raise MAX_UNAVAILABLE, or set ON_MISSED_BUDGET=recycle", Until: orZero(until)}
}
