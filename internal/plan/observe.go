package plan

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// Observe returns the node with what only we can remember about it in its state: since when
// it is unhealthy, when a do-not-disrupt mark ends, and that a person has removed our cordon.
// It returns n itself if the state has all of that.
func (s *Settings) Observe(n *fleet.Node, watchingSince, now time.Time) *fleet.Node {
	var unhealthy []fleet.FaultStart
	if n.Scope.Managed && s.For(n).Repair.Enabled {
		for _, f := range n.Faults {
			if _, watched := s.For(n).Repair.toleration(f); watched {
				unhealthy = append(unhealthy, observeFault(n, f, watchingSince))
			}
		}
	}
	var postponed fleet.Postponement
	if n.Postponed.For > 0 && (n.Scope.Managed || n.Scope.Filtered && len(n.Notices) > 0) {
		postponed = fleet.Postponement{For: n.Postponed.For, Until: n.EndOfDurationMark(now)}
	}
	undone := n.State.Owned.Ahead && !n.Cordoned
	if !undone && postponed == n.State.Postponed && slices.Equal(unhealthy, n.State.Unhealthy) {
		return n
	}
	c := *n
	c.State.Unhealthy, c.State.Postponed = unhealthy, postponed
	if undone {
		c.State.AheadUndone, c.State.Owned = true, fleet.Owned{ScaleDown: n.State.Owned.ScaleDown}
	}
	return &c
}

// observeFault returns what to store about a fault. If its condition changed while we
// were not watching, the node may have been healthy before that, so the time starts again.
func observeFault(n *fleet.Node, f fleet.Fault, watchingSince time.Time) fleet.FaultStart {
	start := fleet.FaultStart{Condition: f.Condition, Since: f.Since, Changed: f.Since}
	seen := slices.ContainsFunc(n.State.Unhealthy, func(s fleet.FaultStart) bool { return s.Condition == f.Condition && s.Changed.Equal(f.Since) })
	if seen || f.Since.After(watchingSince) {
		start.Since = faultStart(n, f)
	}
	return start
}

// faultStart returns since when the fault's condition has been unhealthy, in any status.
func faultStart(n *fleet.Node, f fleet.Fault) time.Time {
	for _, stored := range n.State.Unhealthy {
		if stored.Condition == f.Condition {
			return fleet.Earliest(stored.Since, f.Since)
		}
	}
	return f.Since
}
