package retire

import (
	"cmp"
	"context"
	"slices"
	"time"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
	"node-recycler/killer/queue"
)

const (
	// settlePoll is how often the moved pods are read.
	settlePoll = 3 * time.Second
	// The owners of moved pods may take this many bytes of a Node's 256 KiB of annotations, and
	// of the ledger's 768 KiB. The first is enough for about 1,000 workloads on one node.
	maxOwnerBytesOnNode   = 64 << 10
	maxOwnerBytesInLedger = 256 << 10
	// tooManyOwners is stored in place of owners that do not fit. Their pods cannot be
	// looked up, so the node keeps its place in the budget for all of DRAIN_TIMEOUT.
	tooManyOwners = "*"
)

// ownersOf returns the owners of the pods that a drain will move.
func ownersOf(pods []fleet.Pod) (owners []string) {
	for _, pod := range drain.MovingPods(pods) {
		if !slices.Contains(owners, pod.Owner) {
			owners = append(owners, pod.Owner)
		}
	}
	return ownersWithin(owners, maxOwnerBytesOnNode)
}

// ownersWithin returns all of the owners if they fit in this many bytes, and otherwise tooManyOwners.
func ownersWithin(owners []string, bytes int) []string {
	if len(owners) > 0 && storedSize(owners) > bytes {
		return []string{tooManyOwners}
	}
	return owners
}

func storedSize(owners []string) (bytes int) {
	for _, owner := range owners {
		bytes += len(owner) + len(`"",`)
	}
	return bytes
}

// roomForOwners returns how many bytes the ledger has left for the owners of another record.
func roomForOwners(l *fleet.Ledger) int {
	room := maxOwnerBytesInLedger
	for _, r := range l.Replacements {
		room -= storedSize(r.Moved)
	}
	return room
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
	var pod string
	var readErr error
	ownersKnown := !slices.Contains(r.Moved, tooManyOwners)
	if ownersKnown {
		pod, readErr = o.Workloads.Recovering(ctx, r.Moved, r.MovedAt)
	}
	switch {
	case ownersKnown && pod == "" && (readErr == nil || fleet.Permanent(readErr)):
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
