package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// Postpone marks a node do-not-disrupt until a time, or with the zero time removes the mark. It waits
// until a drain that the mark stops has stopped, and returns the node's entry in the plan.
func (in *Installation) Postpone(ctx context.Context, name string, until time.Time, now func() time.Time, timeout time.Duration) (plan.Entry, error) {
	snapshot, err := in.Snapshot(ctx)
	if err != nil {
		return plan.Entry{}, err
	}
	n, err := in.node(snapshot.Nodes, name)
	switch {
	case err != nil:
		return plan.Entry{}, err
	case n.DoNotDisrupt:
		return plan.Entry{}, fmt.Errorf("%s is marked do-not-disrupt with no end; to change that, first remove its annotation or label %s (or karpenter.sh/do-not-disrupt)", name, fleet.DoNotDisrupt)
	case !until.IsZero() && n.Phase() == fleet.Releasing:
		return plan.Entry{}, fmt.Errorf("it is too late to postpone: the VM of %s is being deleted", name)
	}
	var mark string
	if !until.IsZero() {
		mark = until.UTC().Format(time.RFC3339)
	}
	if err := in.Annotate(ctx, name, fleet.DoNotDisrupt, mark); err != nil {
		return plan.Entry{}, err
	}

	i := slices.Index(snapshot.Nodes, n)
	err = poll(ctx, timeout, func(ctx context.Context) (bool, error) {
		latest, err := in.GetNode(ctx, name)
		if err != nil {
			return false, err
		}
		snapshot.Nodes[i] = latest
		r := latest.State.Retirement
		return mark == "" || r == nil || !r.Kind.Voluntary() || latest.Request.Forces(r.Kind), nil
	})
	if err != nil {
		return plan.Entry{}, fmt.Errorf("%s is marked, but its retirement has not stopped: %w", name, in.notAcknowledged(err, timeout))
	}
	return plan.Preview(&in.Config.Plan, snapshot, now()).Entries[i], nil
}
