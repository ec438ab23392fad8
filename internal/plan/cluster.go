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
	// Ledger has the replacements matched with the nodes that have come.
	Ledger fleet.Ledger
	// Stale means that a watch is broken, so others' changes may be missing.
	Stale bool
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
	// estafetteUntil is when estafette stops counting as running.
	estafetteUntil time.Time

	// plain has the Node of each of Nodes.
	plain []*fleet.Node
	// wholeNow is Now, rounded down to a whole second.
	wholeNow   time.Time
	prepares   bool
	calendars  *calendars
	lastStarts lastStarts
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

	members []*Node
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

// node is find for the Node itself.
func (c *Cluster) node(name string) *fleet.Node { return Named(c.plain, name) }

// Snapshot returns the Nodes themselves. The caller must not change the list.
func (c *Cluster) Snapshot() fleet.Snapshot {
	return fleet.Snapshot{Nodes: c.plain, Ledger: c.Ledger, Stale: c.Stale}
}

func findNode(nodes []*Node, name string) (int, bool) {
	return slices.BinarySearchFunc(nodes, name, func(n *Node, name string) int { return cmp.Compare(n.Name, name) })
}

// with returns another cluster under the same settings. It is not counted yet.
func (c *Cluster) with(nodes []*Node, plain []*fleet.Node, ledger fleet.Ledger, stale bool, now time.Time) *Cluster {
	return &Cluster{
		Settings: c.Settings, prepares: c.prepares, calendars: c.calendars,
		Nodes: nodes, plain: plain, Ledger: ledger, Stale: stale, Now: now, wholeNow: roundDown(now),
	}
}

// count sorts the nodes into pools, and counts what is out.
func (c *Cluster) count() {
	for rest := c.Nodes; len(rest) > 0; {
		// The nodes of a pool mostly have similar names, so they come in long runs.
		pool, length := c.addPool(rest[0].Pool, rest[0].Policy), 0
		for ; length < len(rest) && rest[length].Pool == pool.Name; length++ {
			c.countNode(pool, rest[length])
		}
		pool.members, rest = append(pool.members, rest[:length]...), rest[length:]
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
		largest = max(largest, c.largestBudget(pool))
	}
	c.Budget = cmp.Or(c.Settings.ClusterMaxUnavailable.Of(size), max(defaultClusterBudget.Of(size), largest))
}

// defaultClusterBudget applies unless a pool's own budget is larger.
var defaultClusterBudget = Share{Value: 10, Percent: true}

// largestBudget returns the largest budget that any node of the pool has, if there is a reason to retire it.
func (c *Cluster) largestBudget(pool *Pool) (largest int) {
	var counted *Policy
	for _, n := range pool.members {
		if n.Policy != counted && len(c.noticesToSchedule(n)) > 0 {
			counted, largest = n.Policy, max(largest, n.Policy.MaxUnavailable.Of(pool.Size))
		}
	}
	return largest
}

func (c *Cluster) addPool(name string, policy *Policy) *Pool {
	i, found := c.findPool(name)
	if !found {
		c.Pools = slices.Insert(c.Pools, i, &Pool{Name: name, Policy: policy, measured: secondLongest(c.Ledger.Turnarounds[name])})
	}
	return c.Pools[i]
}

func (c *Cluster) countNode(pool *Pool, n *Node) {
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
	pool.Size++
	if n.Scope.Managed {
		pool.Managed++
	}
	if n.out {
		pool.Out++
	}
	if len(n.Faults) > 0 && n.Policy.Repair.watches(n.Node) {
		pool.Unhealthy++
	}
}

// countReplacement counts a deleted VM as out until its replacement has come, and then as settling until its pods have recovered.
func (c *Cluster) countReplacement(r fleet.Replacement) {
	if r.By != "" {
		if i, found := c.findPool(r.Pool); found && len(r.Moved) > 0 {
			c.Pools[i].settling++
			c.settling++
		}
		return
	}
	pool, n, late := c.addPool(r.Pool, &c.Settings.Default), c.node(r.Node), r.Late(c.Now)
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
