package plan

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// builtAlike reports whether two nodes are expected to have the same taints and DaemonSets. That holds
// for a cloud's node pool, which may have a group in each zone. POOL_LABEL may join groups that differ.
func builtAlike(a, b *fleet.Node) bool {
	if a.Pool != b.Pool {
		return false
	}
	if a.Unlabelled || b.Unlabelled || a.CustomPool || b.CustomPool {
		return a.State.VM.Group != "" && a.State.VM.Group == b.State.VM.Group
	}
	return true
}

// extraTaint returns a taint of n that is not among the expected ones, or "".
func extraTaint(n *fleet.Node, expected []string) string {
	for _, taint := range n.Taints {
		if !slices.Contains(expected, taint) {
			return taint
		}
	}
	return ""
}

// peerList is the result of taintedPeers for the nodes that are built like one node, and have its taints.
type peerList struct {
	of    *Node
	peers []*Node
}

// findTaintedPeers prepares the answers of taintedPeers. Nodes that are built alike and have
// the same taints share one list, so that a large pool is not compared node by node.
func (pool *Pool) findTaintedPeers() {
	if len(pool.tainted) == 0 {
		return
	}
	for _, n := range pool.members {
		// A node whose group is not known is built like no other.
		if pool.peerListOf(n) != nil || !builtAlike(n.Node, n.Node) {
			continue
		}
		list := peerList{of: n}
		for _, peer := range pool.tainted {
			if builtAlike(n.Node, peer.Node) && extraTaint(peer.Node, n.Taints) != "" {
				list.peers = append(list.peers, peer)
			}
		}
		pool.peerLists = append(pool.peerLists, list)
	}
}

func (pool *Pool) peerListOf(n *Node) *peerList {
	for i, list := range pool.peerLists {
		if builtAlike(n.Node, list.of.Node) && slices.Equal(n.Taints, list.of.Taints) {
			return &pool.peerLists[i]
		}
	}
	return nil
}

// taintedPeers returns the nodes that are built like n and are not out, but have a taint that it
// lacks. Its pods may be unable to run there, so they count as out for its retirement.
func (pool *Pool) taintedPeers(n *Node) []*Node {
	if list := pool.peerListOf(n); list != nil {
		return list.peers
	}
	return nil
}

// taintsCountUntil returns when a node's tainted peers stop counting as out. A taint may be harmless,
// so it does not keep a node that the cloud is about to take anyway. It may be never.
func (c *Cluster) taintsCountUntil(n *Node) time.Time {
	return orNever(c.Settings.deadlineNearAt(n.Node, c.Now))
}

// taintsHold returns how long c waits for the budget because of its tainted peers, or nil. A peer is
// expected to keep its taint, unless it is still starting or is retired first.
func (f *forecaster) taintsHold(c *Candidate, pool *Pool) *Hold {
	places, budget := c.node.Policy.MaxUnavailable.Of(pool.Size), f.budgets[pool]
	var named *Node
	for _, peer := range pool.taintedPeers(c.node) {
		if _, goesFirst := f.expected[peer]; places > 0 && !goesFirst && f.timer.reached(peer.born().Add(c.node.Policy.ReplacementTimeout)) {
			named = peer
			places--
		}
	}
	if named == nil {
		return nil
	}
	free := never
	if places > 0 {
		free = budget.busy.free(places)
	}
	taint, until := extraTaint(named.Node, c.node.Taints), minTime(free, c.ignoresBudgetAt(), f.taintsCountUntil(c.node))
	hold := &Hold{
		Why:   poolBudgetUsed + ": node " + named.Name + " has the taint " + taint + ", which node " + c.node.Name + " does not have",
		Fix:   "Repair or recycle the tainted node. If the taint is meant to be there, add it to the pool's other nodes or raise MAX_UNAVAILABLE",
		Until: orZero(until),
	}
	if isNever(free) && until.After(f.wholeNow) && f.timer.reached(c.start) && !budget.warnedOfTaint {
		budget.warnedOfTaint = true
		f.warn(Warning{Reason: fleet.ReasonNodeProblem, Node: named.Node, Pool: pool.Name, Cause: taint, Message: "A retirement has to wait, because " + hold.Why + ". " + hold.Fix})
	}
	return hold
}
