package killer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// hookOvertime is how long past a drain's time heartbeats go on, so that a
	// drain which cannot even start does not hold an instance for two days.
	hookOvertime = 15 * time.Minute
)

// answer is the task of one lifecycle action that we owe. It reads how far the
// node has come from the cache, so it needs no retirement to be running.
type answer struct {
	*Killer
	hook     fleet.Hook
	beat     time.Time
	failures int
	retryAt  time.Time
}

func (a *answer) step(ctx context.Context) (time.Time, error) {
	now := a.now()
	if !slices.ContainsFunc(a.Cluster.Ledger().Hooks, a.is) {
		return finished, nil
	}
	if now.Before(a.retryAt) {
		return a.retryAt, nil
	}
	n := a.Cluster.Node(a.hook.Node)
	if n != nil && n.InstanceID != a.hook.Instance {
		n = nil
	}
	due, expires := a.due(n, now), a.hook.Expires()
	var err error
	switch {
	case !now.Before(expires):
	case !due.IsZero() && !now.Before(due):
		if err = a.Hooks.Complete(ctx, a.hook); err == nil {
			a.emit(n, fleet.Event{
				Reason: fleet.ReasonHookCompleted, Kind: fleet.ASGLifecycle, Source: fleet.SourceSQS,
				Message: fmt.Sprintf("Sent CONTINUE to lifecycle hook %s for %s", a.hook.Name, a.hook.Instance),
			})
		}
	default:
		next, active := a.heartbeat(ctx, n)
		if active {
			return fleet.Earliest(next, due, expires), nil
		}
	}
	if err = ignoreGone(err); err == nil {
		err = a.Cluster.UpdateLedger(ctx, func(l *fleet.Ledger) { l.Hooks = slices.DeleteFunc(l.Hooks, a.is) })
	}
	if err != nil {
		a.retrying(ctx, n, "complete lifecycle hook "+a.hook.Name+" for "+a.hook.Instance, err)
		a.failures++
		a.retryAt = a.now().Add(backoff(a.failures, err))
		return a.retryAt, nil
	}
	return finished, nil
}

func (a *answer) is(hook fleet.Hook) bool { return hook.Key() == a.hook.Key() }

// due is when to send CONTINUE, or zero if that cannot be said yet.
func (a *answer) due(n *fleet.Node, now time.Time) time.Time {
	policy := &a.Settings.Notices
	switch {
	case a.hook.Launch && (n == nil || !n.Ready):
		return time.Time{}
	case a.hook.Launch, n == nil, !n.Scope.Filtered, !policy.ActsOn(fleet.ASGLifecycle, fleet.SourceSQS):
		return now
	}
	switch r := n.State.Retirement; {
	case r == nil, r.Phase != fleet.Waiting && r.Phase != fleet.Releasing:
	case !r.Drained.IsZero():
		return r.Drained.Add(policy.HookDelay)
	case policy.CordonOnly:
		return r.Started.Add(policy.HookDelay)
	}
	return time.Time{}
}

// heartbeat keeps a terminate hook from timing out while its node drains. It
// returns when the next is due, and whether the action is still active.
func (a *answer) heartbeat(ctx context.Context, n *fleet.Node) (time.Time, bool) {
	policy := &a.Settings.Notices
	if a.hook.Launch {
		return time.Time{}, true
	}
	limit := policy.HeartbeatUntil
	if limit == 0 {
		limit = a.Settings.DrainTimeout(n, fleet.ASGLifecycle) + policy.HookDelay + hookOvertime
	}
	now := a.now()
	if now.Sub(a.hook.Seen) > limit {
		return time.Time{}, true
	}
	if !now.Before(a.beat.Add(policy.HeartbeatInterval)) {
		a.beat = now
		err := a.Hooks.Heartbeat(ctx, a.hook)
		if err != nil && ignoreGone(err) == nil {
			return time.Time{}, false
		}
		a.retrying(ctx, n, "send a heartbeat to lifecycle hook "+a.hook.Name, err)
	}
	return a.beat.Add(policy.HeartbeatInterval), true
}
