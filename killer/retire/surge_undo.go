package retire

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/killer/queue"
)

// surgeUndo restores the size of a group once its surge is no longer in use.
type surgeUndo struct {
	surge
	options     *Options
	record      fleet.Surge
	unusedSince time.Time
}

// UndoSurge returns the task that follows one record in the ledger until it is removed.
func UndoSurge(o *Options, record fleet.Surge) queue.Step {
	u := &surgeUndo{surge: newSurge(o), options: o, record: record}
	return func(ctx context.Context) (time.Time, error) {
		next, err := u.step(ctx)
		o.Events.Retrying(ctx, nil, "restore the size of group "+record.Group, err)
		return next, err
	}
}

func (u *surgeUndo) step(ctx context.Context) (time.Time, error) {
	records, now := u.ledger.Ledger().Surges, u.options.Now()
	i := slices.IndexFunc(records, u.record.Same)
	if i < 0 {
		return queue.Finished, nil
	}
	u.record = records[i]
	next := now.Add(surgeUnusedFor / 2)
	if u.inUse() {
		u.unusedSince = time.Time{}
		return next, u.setUnwanted(ctx, time.Time{})
	}
	u.unusedSince = fleet.Earliest(u.unusedSince, now)
	if now.Sub(u.unusedSince) < surgeUnusedFor {
		return next, nil
	}

	hasOld, hasExtra, err := u.members(ctx, u.record)
	if err == nil && hasOld && hasExtra {
		err = u.recordArrival(ctx)
	}
	switch {
	case err != nil, hasOld && !hasExtra && u.record.RequestID != "" && now.Sub(u.record.Sent) < surgeArrival:
		return next, err
	case !hasOld || !hasExtra:
		return next, u.ledger.UpdateLedger(ctx, func(l *fleet.Ledger) {
			l.Surges = slices.DeleteFunc(l.Surges, func(s fleet.Surge) bool { return s.Same(u.record) && s.Sent.Equal(u.record.Sent) })
			// A VM that was to be rebuilt, and has left the group instead, is not waited for.
			l.Replacements = slices.DeleteFunc(l.Replacements, func(r fleet.Replacement) bool {
				left := hasExtra && r.Node == u.record.OldVM || hasOld && r.Node == u.record.ExtraVM
				return left && r.By == "" && r.Group == u.record.Group && !r.Since.Equal(u.record.Since)
			})
		})
	case u.vmWithoutNode() == "":
		// Both may run pods, so the planner has the extra one drained.
		return now.Add(recheck), u.setUnwanted(ctx, cmp.Or(u.record.Unwanted, now))
	}
	return next, u.remove(ctx, u.vmWithoutNode())
}

// inUse reports whether the retirement that the VM was added for is coming or under way.
func (u *surgeUndo) inUse() bool {
	n := u.nodes.Node(u.record.Node)
	return n != nil && n.UID == u.record.UID && n.State.VM.ID == u.record.Instance && len(n.Finalizers) == 0 &&
		(n.Retiring() || u.options.Expected(n.Name))
}

// vmWithoutNode names one of the two VMs that runs no pod because it has no Node, or returns "".
func (u *surgeUndo) vmWithoutNode() string {
	switch old, extra := u.nodesOf(u.record); {
	case u.nodes.Stale(), shrinking(extra):
		return ""
	case extra == nil:
		return u.record.ExtraVM
	case old == nil:
		return u.record.OldVM
	}
	return ""
}

func (u *surgeUndo) remove(ctx context.Context, name string) error {
	cloud, err := u.cloud(u.record.Cloud)
	if err != nil {
		return err
	}
	// The watch can lag behind a Node that has just registered. On GKE it has its VM's name.
	if _, err := u.nodes.Refresh(ctx, name); !errors.Is(err, fleet.ErrGone) {
		return err
	}
	err = cloud.RemoveVM(ctx, u.record.Group, name, func() error {
		if u.inUse() || u.vmWithoutNode() != name {
			return fleet.ErrConflict
		}
		return nil
	})
	if err == nil {
		u.options.Events.Emit(nil, fleet.Event{Reason: fleet.ReasonVMRemoved, Pool: u.record.Pool,
			Message: "Removed VM " + name + ", which has no Node, so that its group is back at the size it had before SURGE"})
	}
	return err
}

func (u *surgeUndo) recordArrival(ctx context.Context) error {
	if u.record.RequestID == "" {
		return nil
	}
	return u.ledger.UpdateLedger(ctx, func(l *fleet.Ledger) {
		if i := slices.IndexFunc(l.Surges, u.record.Same); i >= 0 && l.Surges[i].Sent.Equal(u.record.Sent) {
			l.Surges[i].RequestID = ""
		}
	})
}

func (u *surgeUndo) setUnwanted(ctx context.Context, since time.Time) error {
	if u.record.Unwanted.Equal(since) {
		return nil
	}
	return u.ledger.UpdateLedger(ctx, func(l *fleet.Ledger) {
		if i := slices.IndexFunc(l.Surges, u.record.Same); i >= 0 {
			l.Surges[i].Unwanted = since
		}
	})
}
