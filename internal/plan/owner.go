package plan

import (
	"fmt"
	"slices"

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
func (p *pass) otherOwner(pool *pool) string {
	ours := p.settings.Installation
	if !slices.ContainsFunc(pool.members, func(e *Entry) bool { return e.Node.State.Owner != "" && e.Node.State.Owner != ours }) {
		return ""
	}
	best, owned := ours, map[string]int{}
	for _, e := range pool.members {
		if owner := e.Node.State.Owner; owner != "" && e.Node.Scope.Managed {
			if owned[owner]++; owned[owner] > owned[best] || owned[owner] == owned[best] && owner < best {
				best = owner
			}
		}
	}
	if best == ours || ours == "" {
		return ""
	}
	return best
}

func ownedBy(namespace string) string {
	return "left alone: the installation in namespace " + namespace + " manages it"
}

// leaveAlone explains a node that this installation does not own. It warns if we
// would otherwise have acted on the node.
func (p *pass) leaveAlone(pool *pool, e *Entry) {
	n := e.Node
	switch owner := n.State.Owner; {
	case n.NewerFormat:
		e.Note = "left alone: a later release of node-recycler wrote its state"
	case !n.Scope.Filtered:
		e.Note = p.idleNote(n)
		if owner == "" && n.Cordoned && n.State.Owned.Cordon {
			p.warnProblem(n, n.Pool, "node-recycler cordoned this node, but it does not pass our FILTERS and its state names no owner. "+
				"If no other installation is retiring it, run: kubectl uncordon "+n.Name)
		}
	default:
		if e.Note = ownedBy(owner); n.Scope.Managed || len(n.Notices) > 0 {
			pool.sharedWith = owner
		}
	}
}

func (p *pass) warnShared(pool *pool) {
	if pool.sharedWith != "" {
		p.warnProblem(nil, pool.Name, fmt.Sprintf(
			"The installation in namespace %[1]s also selects nodes of %[2]s, so this one leaves them alone. Give the two different FILTERS; or, if that one is gone, run `node-recycler cleanup -n %[1]s`",
			pool.sharedWith, poolName(pool.Name)))
	}
}
