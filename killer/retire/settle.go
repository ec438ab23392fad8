package retire

import (
	"cmp"
	"context"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/queue"
)

const (
	// settlePoll is how often the moved pods are read.
	settlePoll = 3 * time.Second
	// maxMoved is how many owners of moved pods are stored for one node.
	maxMoved = 50
	// maxSettling is how many records in the ledger get them, so that the others still fit.
	maxSettling = 100
)

// ownersOf returns the owners of the pods that a drain will move.
func ownersOf(pods []fleet.Pod) (owners []string) {
	for _, pod := range plan.MovingPods(pods) {
		if !slices.Contains(owners, pod.Owner) && len(owners) < maxMoved {
			owners = append(owners, pod.Owner)
		}
	}
	return owners
}

// Settling reports whether a node has been replaced, and its moved pods are waited for.
func Settling(r fleet.Replacement) bool { return r.By != "" && len(r.Moved) > 0 }

// Settle returns the last stage of every retirement. The Nodes are gone by then, so it
// is one task that works from the ledger. It frees a node's place in the budget once
// the moved pods are Ready, or DRAIN_TIMEOUT after the replacement was.
func Settle(o *Options) queue.Step {
	return func(ctx context.Context) (next time.Time, _ error) {
		for _, r := range o.Ledger.Ledger().Replacements {
			if Settling(r) {
				o.Events.Retrying(ctx, nil, "wait for the pods that were moved from "+r.Node, settle(ctx, o, r))
				next = o.Now().Add(settlePoll)
			}
		}
		return next, nil
	}
}

func settle(ctx context.Context, o *Options, r fleet.Replacement) error {
	pod, readErr := o.Workloads.Recovering(ctx, r.Moved, r.MovedAt)
	switch {
	case pod == "" && (readErr == nil || fleet.Permanent(readErr)):
		r.Moved = nil
	case r.SettleBy.IsZero():
		nodes := o.Nodes.Snapshot().Nodes
		policy := &o.Settings.Default
		if i := slices.IndexFunc(nodes, func(n *fleet.Node) bool { return n.UID == r.By }); i >= 0 {
			policy = o.Settings.For(nodes[i])
		}
		r.SettleBy = o.Now().Add(policy.DrainTimeout)
	case o.Now().Before(r.SettleBy):
		return readErr
	default:
		r.Moved = nil
	}
	err := o.Ledger.UpdateLedger(ctx, func(l *fleet.Ledger) {
		if i := slices.IndexFunc(l.Replacements, r.SameVM); i >= 0 {
			l.Replacements[i].Moved, l.Replacements[i].SettleBy = r.Moved, r.SettleBy
		}
	})
	if err == nil && r.Moved == nil && pod != "" {
		o.Events.Emit(nil, fleet.Event{Reason: fleet.ReasonNodeProblem, Warning: true, Pool: r.Pool, Pods: []string{pod},
			Message: "Pod " + pod + ", which replaces one from " + r.Node + ", is not Ready within DRAIN_TIMEOUT. The pool's retirements go on without waiting for it"})
	}
	return cmp.Or(err, readErr)
}
