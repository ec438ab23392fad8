package plan

import (
	"node-recycler/internal/fleet"
)

// Owns reports whether this installation may change a node's state and marks.
// State that names no owner belongs to whichever installation's FILTERS it passes.
func (s *Settings) Owns(n *fleet.Node) bool {
	switch {
	case n.NewerFormat:
		return false
	case s.Installation == "":
		return true
	case n.State.Owner != "":
		return n.State.Owner == s.Installation
	}
	return n.Scope.Filtered || n.State.Empty()
}

// MarksToStore returns the marks for a node that is not retiring, and whether
// they differ from those of the Node as it is stored.
func (s *Settings) MarksToStore(e *Entry, stored *fleet.Node) (fleet.Marks, bool) {
	n, plan := e.Node, e.Plan
	if n.Scope.Managed && !n.KnowsVM() {
		// Nothing can be planned yet, and a start from estafette's annotation must not be lost.
		n, plan = stored, stored.State.Plan
	}
	marks := n.Unmarked()
	state, old := &marks.State, &stored.State
	marks.Tainted = e.Taint
	if e.Cordon {
		marks.Cordoned, state.Owned = true, fleet.Owned{Cordon: true, Ahead: true}
	}
	// A cordoned node loses pods, until the autoscaler would evict the rest. It may remove an empty node.
	if e.Cordon && !e.Empty {
		marks = n.WithScaleDownDisabled(marks)
	}
	state.Plan, state.AckedRequest, state.Owner = plan, n.Request.ID, ""
	if (n.Scope.Managed && !e.OtherOwnsPool || plan != fleet.Plan{} || e.Cordon) && !state.Empty() {
		state.Owner = s.Installation
	}
	changed := state.Plan != old.Plan || state.AckedRequest != old.AckedRequest || state.Owner != old.Owner || state.Owned != old.Owned
	return marks, changed || marks.Tainted != stored.Tainted || marks.NoticeTaint != stored.NoticeTaint || n != stored
}

// otherOwner returns the installation that this one leaves a pool to, or "". Each
// has its own ledger, so two that shared a pool would go over its budget. The pool
// belongs to the one that owns more of the nodes that we would manage.
func (c *Cluster) otherOwner(pool *Pool) string {
	ours := c.Settings.Installation
	if ours == "" || !pool.shared {
		return ""
	}
	best, owned := ours, map[string]int{}
	for _, n := range pool.members {
		owner := n.State.Owner
		if owner == "" || !n.Scope.Managed {
			continue
		}
		owned[owner]++
		if owned[owner] > owned[best] || owned[owner] == owned[best] && owner < best {
			best = owner
		}
	}
	if best == ours {
		return ""
	}
	return best
}

func managedBy(namespace string) string {
	return "the installation in namespace " + namespace + " manages it"
}
