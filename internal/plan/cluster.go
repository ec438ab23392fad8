package plan

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// Cluster is all nodes at one time, counted by pool. It is never changed once the Planner has returned it.
type Cluster struct {
	Settings *Settings
	Now      time.Time
	// Its Ledger has the replacements matched with the nodes that have come.
	Facts
	Nodes []*Node // by name
	Pools []*Pool // by name

	// Budget is shared by all pools. Out counts only our own retirements against it,
	// because a node that is out in one pool for good must not hold up the others.
	Budget, Out int
	Unhealthy   int
	// PendingReplacements counts the new nodes that do not count as replacements yet.
	PendingReplacements int
	// settling counts the replaced nodes whose moved pods have not recovered yet.
	settling int
	// rollBack is when the last node that is out for a roll with a gap is expected to be replaced. It is zero if none is
	// out, and never if its replacement is late.
	rollBack time.Time
	// estafetteUntil is when estafette stops counting as running.
	estafetteUntil time.Time

	// active are the nodes that do not rest (resting.go), by name. In a plan for all nodes, none rests.
	active []*Node
	// wholeNow is Now, rounded down to a whole second.
	wholeNow  time.Time
	prepares  bool
	calendars *calendars
	hours     *namespaceHours
	// lastStarts is changed by the next update, so only the Planner may use it.
	lastStarts lastStarts
}

// Facts are what is known of the whole cluster, besides its nodes.
type Facts struct {
	Ledger fleet.Ledger
	// Stale means that a watch is broken, so others' changes may be missing.
	Stale      bool
	Alerts     fleet.Alerts
	Namespaces fleet.Namespaces
}

// Pool is the state of one pool.
type Pool struct {
	Name    string
	Policy  *Policy // that of its first node
	Size    int     // awaited replacements included
	Managed int
	Budget  int
	Out     int

	Awaited   int // replacements
	Late      int // awaited for too long; one is enough to halt voluntary retirements
	Unhealthy int

	// members are its active nodes.
	members []*Node
	// policies are those of its nodes that there is a reason to retire.
	policies []*Policy
	// settling counts the replaced nodes whose moved pods have not recovered yet.
	settling int
	// measured is how long its retirements have used the budget, or 0 if none has been measured.
	measured time.Duration
	// bad is the first of its late records whose replacement has come and cannot run pods, or nil.
	bad *fleet.Replacement
	// otherOwner is the installation that the whole pool is left to, or "".
	otherOwner string
	// shared means that it has a node that is not ours.
	shared bool
	// tainted are its members that are in service and have a taint.
	tainted   []*Node
	peerLists []peerList
}

// pool returns the pool of this name. It is empty if there is none.
func (c *Cluster) pool(name string) *Pool {
	if i, found := c.findPool(name); found {
		return c.Pools[i]
	}
	return &Pool{Name: name, Policy: &c.Settings.Default}
}

func (c *Cluster) findPool(name string) (int, bool) {
	return slices.BinarySearchFunc(c.Pools, name, func(p *Pool, name string) int { return cmp.Compare(p.Name, name) })
}

// find returns the node of this name, or nil.
func (c *Cluster) find(name string) *Node {
	if i, found := findNode(c.Nodes, name); found {
		return c.Nodes[i]
	}
	return nil
}

// Node is find for the Node itself.
func (c *Cluster) Node(name string) *fleet.Node {
	if n := c.find(name); n != nil {
		return n.Node
	}
	return nil
}

// membersOf returns all nodes of a pool, including those that rest.
func (c *Cluster) membersOf(pool *Pool) []*Node {
	if len(c.active) == len(c.Nodes) {
		return pool.members
	}
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return n.Pool != pool.Name })
}

func compareNames(a, b *Node) int { return cmp.Compare(a.Name, b.Name) }

func findNode(nodes []*Node, name string) (int, bool) {
	return slices.BinarySearchFunc(nodes, name, func(n *Node, name string) int { return cmp.Compare(n.Name, name) })
}

// with returns another cluster under the same settings. It is not counted yet.
func (c *Cluster) with(nodes, active []*Node, facts Facts, now time.Time) *Cluster {
	return &Cluster{
		Settings: c.Settings, prepares: c.prepares, calendars: c.calendars, hours: c.hours.current(c, facts.Namespaces.List, now),
		Nodes: nodes, active: active, Facts: facts, Now: now, wholeNow: roundDown(now),
	}
}

// count sorts the nodes into pools, and counts what is out. rest has the nodes that are not active.
func (c *Cluster) count(rest resting) {
	for _, sum := range rest.pools {
		pool := c.addPool(sum.Name, sum.Policy)
		pool.Size, pool.Managed, pool.policies = sum.Size, sum.Managed, sum.policies
	}
	for _, n := range c.active {
		c.countNode(c.addPool(n.Pool, n.Policy), n)
	}
	for _, r := range c.Ledger.Replacements {
		c.countReplacement(r)
	}
	size, largest := 0, 0
	for _, pool := range c.Pools {
		pool.Budget = pool.Policy.MaxUnavailable.Of(pool.Size)
		pool.otherOwner = c.otherOwner(pool)
		pool.findTaintedPeers()
		c.Unhealthy += pool.Unhealthy
		size += pool.Size
		for _, policy := range pool.policies {
			largest = max(largest, policy.MaxUnavailable.Of(pool.Size))
		}
	}
	c.Budget = cmp.Or(c.Settings.ClusterMaxUnavailable.Of(size), max(defaultClusterBudget.Of(size), largest))
}

// defaultClusterBudget applies unless a pool's own budget is larger.
var defaultClusterBudget = Share{Value: 10, Percent: true}

func (c *Cluster) addPool(name string, policy *Policy) *Pool {
	i, found := c.findPool(name)
	if !found {
		c.Pools = slices.Insert(c.Pools, i, &Pool{Name: name, Policy: policy, measured: secondLongest(c.Ledger.Turnarounds[name])})
	}
	return c.Pools[i]
}

func (c *Cluster) countNode(pool *Pool, n *Node) {
	pool.members = append(pool.members, n)
	if !slices.Contains(pool.policies, n.Policy) && len(c.noticesToSchedule(n)) > 0 {
		pool.policies = append(pool.policies, n.Policy)
	}
	if !n.out && len(n.Taints) > 0 && !n.role.besideOldNode {
		pool.tainted = append(pool.tainted, n)
	}
	pool.shared = pool.shared || !n.owned
	if seen := n.State.EstafetteSeen; !seen.IsZero() {
		c.estafetteUntil = maxTime(c.estafetteUntil, seen.Add(estafetteHold))
	}
	if n.role.pending {
		c.PendingReplacements++
	}
	if onlyFinalizersLeft(n.Node) {
		return
	}
	if retiresInRoll(n.Node) {
		c.countRoll(pool, n.State.Retirement.Started)
	} else if n.Starting && n.Request.Gap > 0 {
		c.countRoll(pool, c.Now)
	}
	if n.beingRetired() && !n.role.awaited {
		c.Out++
	}
	if n.role.besideOldNode {
		// It is no member yet, but a retirement of its own uses the budget.
		if n.Retiring() && n.State.Retirement.Kind != fleet.ExtraVM || n.Starting && !n.role.unwanted {
			pool.Out++
		}
		return
	}
	pool.addMember(n, 1)
	if n.out {
		pool.Out++
	}
	if len(n.Faults) > 0 && n.Policy.Repair.watches(n.Node) {
		pool.Unhealthy++
	}
}

// addMember adds a node to the pool's size, or with -1 takes it away.
func (pool *Pool) addMember(n *Node, count int) {
	pool.Size += count
	if n.Scope.Managed {
		pool.Managed += count
	}
}

// countReplacement counts a deleted VM as out until its replacement has come, and then as settling until its pods have recovered.
func (c *Cluster) countReplacement(r fleet.Replacement) {
	if awaitedByRoll(r) {
		c.countRoll(c.pool(r.Pool), cmp.Or(r.Started, r.Since))
	}
	if awaitedByRoll(r) && r.Late(c.Now) {
		c.rollBack = never
	}
	if r.By != "" {
		if i, found := c.findPool(r.Pool); found && len(r.Moved) > 0 {
			c.Pools[i].settling++
			c.settling++
		}
		return
	}
	pool, n, late := c.addPool(r.Pool, &c.Settings.Default), c.Node(r.Node), r.Late(c.Now)
	if !isAwaited(r, n) {
		if late && takenOverUnchecked(r, n) {
			pool.Late++
		}
		return
	}
	pool.Awaited++
	if late {
		pool.Late++
	} else {
		c.Out++
	}
	if late && pool.bad == nil && r.Problem != "" {
		pool.bad = &r
	}
	if n == nil || n.Pool != r.Pool || onlyFinalizersLeft(n) {
		pool.Size++
		pool.Out++
		// Otherwise repairs whose replacements never come could empty the pool.
		if late || r.Kind == fleet.Unhealthy {
			pool.Unhealthy++
		}
	}
}

// isAwaited reports whether the record's VM is deleted and not replaced yet. n is the Node of its name, or nil.
func isAwaited(r fleet.Replacement, n *fleet.Node) bool { return r.By == "" && !stillLeaving(r, n) }
