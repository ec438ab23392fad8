package killer

import (
	"context"
	"errors"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/queue"
	"node-recycler/killer/retire"
)

// groupPoll is how often a group with an awaited replacement is read.
const groupPoll = 30 * time.Second

// groupWatcher asks the clouds about the groups whose replacements are awaited.
type groupWatcher struct{ *retire.Options }

func awaitsGroup(r fleet.Replacement) bool { return r.By == "" && r.Group != "" }

func (w groupWatcher) step(ctx context.Context) (time.Time, error) {
	next, checked := queue.Finished, map[string]bool{}
	for _, r := range w.Ledger.Ledger().Replacements {
		if !awaitsGroup(r) || checked[r.Group] {
			continue
		}
		next = w.Now().Add(groupPoll)
		if w.Now().Before(fleet.Earliest(r.Since.Add(groupPoll), r.Due)) {
			next = fleet.Earliest(next, r.Due)
			continue
		}
		checked[r.Group] = true
		w.Events.Retrying(ctx, nil, "check the size of group "+r.Group, w.check(ctx, r))
	}
	return next, nil
}

// check stops the wait for a replacement that its group no longer wants. Either the group's size
// has fallen, or it has all its nodes and they can run pods, although none of them counts as the replacement.
// An autoscaler also lowers the size when no VM can be had. That is a loss, and halts the pool.
func (w groupWatcher) check(ctx context.Context, r fleet.Replacement) error {
	cloud := w.VMs.Cloud(r.Cloud)
	size, err := cloud.GroupSize(ctx, r.Group)
	gone := errors.Is(err, fleet.ErrGone) // a group that is gone has the size 0
	switch {
	case r.Size == 0 && fleet.Permanent(err):
		return nil // the role may not read groups
	case err != nil && !gone:
		return err
	}
	fell, cluster := size < r.Size, w.Nodes.Snapshot()
	if !fell && usableIn(r.Group, cluster) >= size {
		return w.Ledger.UpdateLedger(ctx, func(l *fleet.Ledger) {
			plan.RecordReplacements(l, cluster.Nodes, w.Now())
			l.Replacements = slices.DeleteFunc(l.Replacements, func(o fleet.Replacement) bool { return o.By == "" && o.SameVM(r) })
		})
	}
	if r.Failure == "" && !gone && (fell || !w.Now().Add(groupPoll).Before(r.Due)) {
		r.Failure, err = cloud.GroupFailure(ctx, r.Group, r.Since)
		if fleet.Permanent(err) {
			w.Events.Skipped(nil, fleet.ReasonLimitedRole, "the cloud's reason why a group cannot get a VM", err)
			// Without it, pods that have found no other node show that the VM is still needed.
			if pod, err := w.Workloads.Recovering(ctx, r.Moved, r.MovedAt); pod != "" || err != nil && !fleet.Permanent(err) {
				return err
			}
		} else if fleet.IgnoreGone(err) != nil {
			return err
		}
	}
	return w.Ledger.UpdateLedger(ctx, func(l *fleet.Ledger) {
		for i, o := range l.Replacements {
			if gone && o.Group == r.Group {
				l.Replacements[i].Failure, l.Replacements[i].Problem = "", "" // someone has deleted the group
			} else if r.Failure != "" && awaitsGroup(o) && o.Group == r.Group && (o.SameVM(r) || o.Size > size) {
				l.Replacements[i].Failure = r.Failure
				if fell {
					l.Replacements[i].Due = fleet.Earliest(o.Due, w.Now())
				}
			}
		}
		l.Replacements = plan.DropUnwanted(l.Replacements, cluster.Nodes, r.Group, size)
	})
}

// usableIn counts the nodes of a group that can run pods and are staying. The Node of a deleted VM
// looks Ready for a while, so it does not count while its replacement is awaited.
func usableIn(group string, cluster fleet.Snapshot) (usable int) {
	unproven := map[string]bool{}
	for _, r := range cluster.Ledger.Replacements {
		if r.By == "" {
			unproven[r.Node] = true
		}
	}
	for _, t := range plan.PendingReplacements(cluster.Ledger.Replacements, cluster.Nodes) {
		unproven[t.Node.Name] = true
	}
	canRunPods := func(n *fleet.Node) bool {
		member := n.State.VM.Group == group && n.KnowsVM() && !n.State.VM.Assumed
		return member && n.Ready && !n.NetworkUnavailable && !n.Retiring() && !n.Removing
	}
	for _, n := range cluster.Nodes {
		if canRunPods(n) {
			usable++
		}
	}
	// These are few, so this is faster than a search for each node of the cluster.
	for name := range unproven {
		if n := plan.Named(cluster.Nodes, name); n != nil && canRunPods(n) {
			usable--
		}
	}
	return usable
}
