package killer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/queue"
	"node-recycler/killer/retire"
)

// Hooks answers Auto Scaling lifecycle actions. Both methods fail with
// fleet.ErrGone if the action has been completed or has expired.
type Hooks interface {
	Heartbeat(ctx context.Context, hook fleet.Hook) error
	Complete(ctx context.Context, hook fleet.Hook) error
}

// hookTask sends heartbeats for one lifecycle action in the ledger, and completes
// it. It reads the node's progress from the cache, so it needs no running retirement.
type hookTask struct {
	*retire.Options
	hook  fleet.Hook
	hooks Hooks

	nextHeartbeat    time.Time
	failedHeartbeats int
}

func newHookTask(o *retire.Options, hooks Hooks, hook fleet.Hook) *hookTask {
	return &hookTask{Options: o, hook: hook, hooks: hooks, nextHeartbeat: hook.Seen.Add(o.Settings.Notices.HeartbeatInterval)}
}

func (t *hookTask) step(ctx context.Context) (time.Time, error) {
	now, same := t.Now(), func(hook fleet.Hook) bool { return hook.Key() == t.hook.Key() }
	if !slices.ContainsFunc(t.Ledger.Ledger().Hooks, same) {
		return queue.Finished, nil
	}
	n := t.Nodes.Node(t.hook.Node)
	if !plan.IsHookFor(t.hook, n) {
		n = nil
	}
	due, expires := t.Settings.CompleteHookAt(t.hook, n, now), t.hook.Expires()
	var err error
	if active := now.Before(expires); active && fleet.CompareTimes(due, now) <= 0 {
		err = t.complete(ctx, n)
	} else if active {
		if next, active := t.heartbeat(ctx, n); active {
			return fleet.Earliest(next, due, expires), nil
		}
	}
	if err == nil {
		err = t.Ledger.UpdateLedger(ctx, func(l *fleet.Ledger) { l.Hooks = slices.DeleteFunc(l.Hooks, same) })
	}
	t.Events.Retrying(ctx, n, "complete lifecycle hook "+t.hook.Name+" for "+t.hook.Instance, err)
	return queue.Finished, err
}

func (t *hookTask) complete(ctx context.Context, n *fleet.Node) error {
	if err := t.hooks.Complete(ctx, t.hook); err != nil {
		return fleet.IgnoreGone(err)
	}
	t.Events.Emit(n, fleet.Event{
		Reason: fleet.ReasonHookCompleted, Kind: fleet.ASGLifecycle, Source: fleet.SourceSQS,
		Message: fmt.Sprintf("Sent CONTINUE to lifecycle hook %s for %s", t.hook.Name, t.hook.Instance),
	})
	return nil
}

// heartbeat keeps a terminate hook from timing out while its node drains. It
// returns when the next is due, and whether the action is still active.
func (t *hookTask) heartbeat(ctx context.Context, n *fleet.Node) (next time.Time, active bool) {
	now, interval := t.Now(), t.Settings.Notices.HeartbeatInterval
	if t.hook.Launch || !t.Settings.HoldsHook(t.hook, n, now) {
		return time.Time{}, true
	}
	if now.Before(t.nextHeartbeat) {
		return t.nextHeartbeat, true
	}
	switch err := t.hooks.Heartbeat(ctx, t.hook); {
	case err == nil:
		t.failedHeartbeats, t.nextHeartbeat = 0, now.Add(interval)
	case errors.Is(err, fleet.ErrGone):
		if n.Phase() == fleet.Draining {
			t.Events.Emit(n, fleet.Event{Reason: fleet.ReasonNodeProblem, Warning: true, Kind: fleet.ASGLifecycle, Source: fleet.SourceSQS, Message: fmt.Sprintf(
				"Lifecycle hook %s has ended before the drain, so the instance stops now. Check that HEARTBEAT_INTERVAL (%s) is well below the hook's timeout, and that nothing else completes the hook",
				t.hook.Name, interval)})
		}
		return time.Time{}, false
	default:
		// The hook may time out before another whole interval has passed.
		t.Events.Retrying(ctx, n, "send a heartbeat to lifecycle hook "+t.hook.Name, err)
		t.failedHeartbeats++
		t.nextHeartbeat = now.Add(min(queue.Backoff(t.failedHeartbeats, err), interval))
	}
	return t.nextHeartbeat, true
}
