package plan

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// Observe returns the node with what only we can remember about it in its state: since when
// it is unhealthy, when a do-not-disrupt mark ends, and that a person has removed our cordon.
// It returns n itself if the state has all of that.
func (s *Settings) Observe(n *fleet.Node, now time.Time) *fleet.Node {
	var unhealthy []fleet.FaultStart
	if n.Scope.Managed && s.For(n).Repair.Enabled {
		for _, f := range n.Faults {
			if _, watched := s.For(n).Repair.toleration(f); watched {
				unhealthy = append(unhealthy, fleet.FaultStart{Condition: f.Condition, Since: faultStart(n, f)})
			}
		}
	}
	var postponed fleet.Postponement
	if n.Postponed.For > 0 && (n.Scope.Managed || n.Scope.Filtered && len(n.Notices) > 0) {
		postponed = fleet.Postponement{For: n.Postponed.For, Until: n.PostponedUntil(now)}
	}
	undone := n.State.Owned.Ahead && !n.Cordoned
	if !undone && postponed == n.State.Postponed && slices.Equal(unhealthy, n.State.Unhealthy) {
		return n
	}
	c := *n
	if c.State.Unhealthy, c.State.Postponed = unhealthy, postponed; undone {
		c.State.AheadUndone, c.State.Owned = true, fleet.Owned{}
	}
	return &c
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
