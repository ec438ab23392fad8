package retire

import (
	"context"
	"fmt"
	"slices"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// expectReplacement records in the ledger that the node's pool is short of a VM.
func (r *release) expectReplacement(ctx context.Context, n *node, pods []fleet.Pod, groupSize int) error {
	if n.progress().Kind.Surplus() {
		return nil
	}
	cluster := n.nodes.Snapshot()
	var peer *fleet.Node
	if !n.Ready {
		peer = plan.ReadyPeer(n.Node, cluster.Nodes)
	}
	if peer != nil {
		peerPods, err := n.pods.PollPods(ctx, peer.Name)
		if err != nil {
			return fmt.Errorf("list the pods of node %s, to compare the replacement with: %w", peer.Name, err)
		}
		pods = slices.Concat(pods, peerPods)
	}
	record := n.settings.ExpectReplacement(n.Node, pods, cluster, groupSize, n.now())
	err := n.ledger.UpdateLedger(ctx, func(l *fleet.Ledger) {
		if r.unsent {
			l.Replacements = slices.DeleteFunc(l.Replacements, record.SameVM)
		}
		// Keep the record of a deletion that may have arrived, as its replacement may have come already.
		if i := slices.IndexFunc(l.Replacements, record.SameVM); i >= 0 {
			l.Replacements[i].Due = record.Due
		} else {
			record.Moved = ownersWithin(record.Moved, roomForOwners(l))
			l.Replacements = append(l.Replacements, record)
			l.Roll.Out = l.Roll.Out || record.HasGap // the gap counts from when this ends, so it must not go unnoticed
		}
	})
	if err != nil {
		return fmt.Errorf("record the awaited replacement: %w", err)
	}
	return nil
}

// cancelReplacement removes the record of a deletion that did not happen.
func (r *release) cancelReplacement(ctx context.Context, n *node) error {
	ledger, ours := n.ledger.Ledger(), fleet.Replacement{UID: n.UID, Instance: n.State.VM.ID}
	// While releasing, the cache may lack a record whose write got no answer.
	if ledger.Damage != "" || n.Phase() != fleet.Releasing && !slices.ContainsFunc(ledger.Replacements, ours.SameVM) {
		return nil
	}
	err := n.ledger.UpdateLedger(ctx, func(l *fleet.Ledger) { l.Replacements = slices.DeleteFunc(l.Replacements, ours.SameVM) })
	if err != nil && !fleet.Permanent(err) {
		return fmt.Errorf("remove the record of its replacement: %w", err)
	}
	return nil
}
