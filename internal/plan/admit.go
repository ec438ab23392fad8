package plan

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// Admission says what happens now to the nodes whose start is near.
type Admission struct {
	// Starts are the nodes that begin their retirement.
	Starts map[*Node]Start
	// Waits says what each of the other candidates that are due is waiting for.
	Waits map[*Candidate]*Hold
	// Room are the nodes whose pods get placeholders.
	Room map[*Node]bool
	// Next is when the same nodes may be admitted differently. It is zero for never.
	Next time.Time

	// exceedsBudget means that some node starts although its pool's or the cluster's budget is used up.
	exceedsBudget bool
	// placesTaken counts the starts that take a place in each pool's budget.
	placesTaken map[*Pool]int
}

// Start is the beginning of a retirement.
type Start struct {
	candidate *Candidate
	// overBudget means that its pool's budget was used up.
	overBudget bool
	// limit is when a long drain has to end, because the pool's other nodes then need the budget. It is zero if they never do.
	limit time.Time
	// askAlerts is as in Orders.
	askAlerts bool
	// noLaterTurn means that if this attempt fails, there is no time for another after those nodes.
	noLaterTurn bool
}

// admitter is one run of Admit.
type admitter struct {
	*Cluster
	Admission
	timer *timer
	// answeredBy is when kube-scheduler will have looked at the placeholders of a pool's nodes that are due.
	answeredBy map[*Pool]time.Time
}

// Admit starts the candidates that are due and that nothing holds, the most urgent of the whole
// cluster first, until the budgets are used up. It looks only at the nodes whose start is near.
func Admit(cluster *Cluster, near []*Node) Admission {
	a := &admitter{
		Cluster: cluster, timer: newTimer(cluster.Now), answeredBy: map[*Pool]time.Time{},
		Admission: Admission{Starts: map[*Node]Start{}, Waits: map[*Candidate]*Hold{}, Room: map[*Node]bool{}, placesTaken: map[*Pool]int{}},
	}
	a.chooseRoom(near)

	var due []*Candidate
	for c := range candidatesOf(near) {
		a.timer.wakeAt(c.forcedAt)
		if a.timer.reached(c.start) {
			due = append(due, c)
		}
	}
	slices.SortStableFunc(due, func(x, y *Candidate) int { return compareTurns(x, y, a.wholeNow) })
	for _, c := range due {
		if a.starts(c.node) || c.node.Starting {
			continue
		}
		hold := a.whyWait(c)
		if hold == nil {
			a.start(c)
			continue
		}
		a.Waits[c] = hold
		// It needs a new start if the wait lasts longer than its window.
		window, _ := c.allowed.around(a.wholeNow)
		a.timer.wakeAt(window.last.Add(time.Second))
	}
	a.Next = orZero(a.timer.next)
	return a.Admission
}

func (a Admission) starts(n *Node) bool {
	_, starts := a.Starts[n]
	return starts
}

const (
	poolBudgetUsed    = "the pool's budget (MAX_UNAVAILABLE) is used up"
	clusterBudgetUsed = "the cluster's budget (CLUSTER_MAX_UNAVAILABLE) is used up"
)

// whyWait says why a candidate that is due cannot begin, or returns nil.
func (a *admitter) whyWait(c *Candidate) *Hold {
	if hold := a.firstHold(c, Delays, DelaysBriefly, NoStart); hold != nil {
		return hold
	}
	switch {
	case c.kind().Immediate() || c.forced(a.wholeNow):
		return nil
	case a.overBudget(c) && !a.timer.reached(c.ignoresBudgetAt()):
		return &Hold{Why: poolBudgetUsed}
	case c.needsBudget() && a.outInCluster() >= a.Budget && !a.timer.reached(c.lastSafeStart):
		return &Hold{Why: clusterBudgetUsed}
	}
	if a.wouldMakeAnotherLate(c) {
		return &Hold{Why: "another node of the pool needs the budget for its deadline"}
	}
	return a.waitForWorkloads(c)
}

// wouldMakeAnotherLate reports whether a candidate that can wait would still use the budget when a node that cannot
// wait needs it. The starts that are for deadlines are planned together, so they need no such check.
func (a *admitter) wouldMakeAnotherLate(c *Candidate) bool {
	if !c.needsBudget() || !c.kind().Voluntary() || c.kind().FromCloud() || c.isForDeadline() {
		return false
	}
	pool := a.pool(c.node.Pool)
	by, turnaround := a.neededByOthers(c), pool.turnaround(c.node.Policy)
	if !by.Before(a.wholeNow.Add(turnaround)) || !c.lastStart.After(by.Add(turnaround)) {
		return false
	}
	// At its last start, the other node may still wait a moment for the scheduler.
	return !a.timer.reached(by) || a.answeredBy[pool].After(a.Now)
}

// firstHold returns the first of a candidate's holds that has one of these effects, and has Admit run again when it ends.
func (a *admitter) firstHold(c *Candidate, effects ...Effect) *Hold {
	hold := firstWith(a.holds(c), effects...)
	if hold != nil {
		a.timer.wakeAt(hold.Until)
	}
	return hold
}

func (a *admitter) start(c *Candidate) {
	pool, start := a.pool(c.node.Pool), Start{candidate: c, overBudget: a.overBudget(c)}
	if by := a.neededByOthers(c); !c.kind().AlwaysForces() && !isNever(by) {
		start.limit = by.Add(-rebuildTime)
		// If the budget is needed earlier once this node counts among those that still have to start, a second attempt does not fit.
		start.noLaterTurn = a.lastStarts.neededBy(pool, c.node.Policy, a.outIn(pool), a.starts).Before(by)
	}
	start.askAlerts = c.node.Policy.HoldAlerts != "" && a.subject(c).softHoldsApply()
	if c.node.Request.Gap > 0 {
		// The roll's other nodes have to wait from now on. The caller's Cluster must not change.
		a.Cluster = new(*a.Cluster)
		a.countRoll(pool, a.Now)
	}
	a.exceedsBudget = a.exceedsBudget || start.overBudget || c.needsBudget() && a.outInCluster() >= a.Budget
	a.Starts[c.node] = start
	if !c.node.out && c.kind() != fleet.ExtraVM {
		a.placesTaken[pool]++
	}
}

// neededByOthers returns when the pool's other nodes need c's place in the budget. It may be never.
func (a *admitter) neededByOthers(c *Candidate) time.Time {
	pool := a.pool(c.node.Pool)
	return a.lastStarts.neededBy(pool, c.node.Policy, a.outIn(pool), func(n *Node) bool { return n == c.node || a.starts(n) })
}

// outIn and outInCluster include the nodes that have just been admitted.
func (a *admitter) outIn(pool *Pool) int { return pool.Out + a.placesTaken[pool] }
func (a *admitter) outInCluster() int    { return a.Out + len(a.Starts) }

func (a *admitter) overBudget(c *Candidate) bool {
	return c.needsBudget() && a.outIn(a.pool(c.node.Pool)) >= a.budgetFor(c)
}

// budgetFor returns how many nodes of c's pool may be out, besides those that have a taint which its node lacks (taints.go).
func (a *admitter) budgetFor(c *Candidate) int {
	pool := a.pool(c.node.Pool)
	budget, peers := c.node.Policy.MaxUnavailable.Of(pool.Size), pool.taintedPeers(c.node)
	if len(peers) == 0 || a.timer.reached(a.taintsCountUntil(c.node)) {
		return budget
	}
	return budget - len(peers)
}
