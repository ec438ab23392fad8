package plan

import (
	"cmp"
	"time"

	"node-recycler/internal/fleet"
)

// heartbeatOvertime is how much longer than DRAIN_TIMEOUT we hold a terminate hook
// by default, so that a blocked pod does not hold an instance for two days.
const heartbeatOvertime = 15 * time.Minute

// CompleteHookAt returns when to send CONTINUE to a lifecycle hook, or zero if that
// is not known yet. n is the Node of the hook's instance, or nil if it has none.
func (s *Settings) CompleteHookAt(hook fleet.Hook, n *fleet.Node, now time.Time) time.Time {
	switch {
	case hook.Launch && (n == nil || !n.Ready):
		return time.Time{}
	case hook.Launch, n == nil, !n.Scope.Filtered, !s.Notices.ActsOn(fleet.ASGLifecycle, fleet.SourceSQS):
		return now
	}
	switch r := n.State.Retirement; {
	case r == nil, r.Phase != fleet.Waiting && r.Phase != fleet.Releasing:
	case !n.Cordoned && r.RequestID == "": // new pods may have come, and it will be drained again
	case !r.Drained.IsZero():
		return r.Drained.Add(s.Notices.HookDelay)
	case s.Notices.CordonOnly:
		return r.Started.Add(s.Notices.HookDelay)
	}
	return time.Time{}
}

// HoldsHook reports whether a terminate hook still gets heartbeats. n is nil if its instance has no Node.
func (s *Settings) HoldsHook(hook fleet.Hook, n *fleet.Node, now time.Time) bool {
	if n == nil {
		return false // there is nothing to drain
	}
	drainBegun := n.Retiring() && n.State.Retirement.Kind == fleet.ASGLifecycle
	return s.Notices.HeartbeatUntil == 0 && drainBegun || !now.After(hook.Seen.Add(s.hookHold(n)))
}

// hookHold is how long our heartbeats hold a terminate hook for pods that are blocked.
func (s *Settings) hookHold(n *fleet.Node) time.Duration {
	return cmp.Or(s.Notices.HeartbeatUntil, s.DrainTimeout(n, fleet.ASGLifecycle)+s.Notices.HookDelay+heartbeatOvertime)
}

// IsHookFor reports whether a Node, which may be nil, belongs to the hook's instance. When a replacement
// takes over a Node, the cloud can name the new instance before the watch shows it on the Node.
func IsHookFor(hook fleet.Hook, n *fleet.Node) bool {
	return n != nil && (n.InstanceID == hook.Instance || n.KnowsVM() && n.State.VM.ID == hook.Instance)
}
