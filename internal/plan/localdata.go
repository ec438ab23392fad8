package plan

import (
	"time"

	"node-recycler/internal/fleet"
)

// ProtectsLocalData reports whether a local volume would keep this kind of retirement from starting or going on now.
func (s *Settings) ProtectsLocalData(n *fleet.Node, kind fleet.Kind, now time.Time) bool {
	if !kind.Voluntary() || !kind.DeletesVM() || n.Request.Forces(kind) {
		return false
	}
	end := s.deadlineNearAt(n, now)
	return end.IsZero() || now.Before(end)
}

// deadlineNearAt returns when the cloud's deadline is so near that keeping the VM no
// longer saves its data or its pods. It returns zero if that time never comes.
func (s *Settings) deadlineNearAt(n *fleet.Node, now time.Time) time.Time {
	deadline, forceWithin := n.State.VM.Deadline(), s.For(n).ForceWithin
	// If a VM outlives a deadline that was taken from the age of its Node, that deadline was wrong.
	wrong := n.State.VM.Assumed && deadline.Before(now)
	if deadline.IsZero() || wrong || forceWithin == 0 {
		return time.Time{}
	}
	return deadline.Add(-forceWithin)
}

// WaitsForLocalData reports whether the node has a local volume that is protected from this kind of retirement.
func (s *Settings) WaitsForLocalData(n *fleet.Node, kind fleet.Kind, now time.Time) bool {
	return len(n.State.LocalVolumes) > 0 && s.ProtectsLocalData(n, kind, now)
}
