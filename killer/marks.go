package killer

import (
	"context"
	"errors"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
	"node-recycler/killer/events"
	"node-recycler/killer/retire"
)

// taintsToWarn is how many times in a row a node has to be tainted before a warning.
const taintsToWarn = 3

// taintBackoff spaces out the soft taint of a node from which another tool keeps removing it.
var taintBackoff = backoff.Backoff{First: time.Second, Max: 10 * time.Minute}

// storeMarks writes the plan and the marks of a node that is not retiring. It returns when a taint that has to wait is due.
func (k *Killer) storeMarks(ctx context.Context, orders *retire.Orders, memory *nodeMemory) (taintDue time.Time, _ error) {
	if !orders.Taint {
		memory.taints = backoff.Repeats{}
	}
	if !orders.StoreMarks {
		return taintDue, nil
	}
	n, entry := k.nodes.Node(orders.Node.Name), orders.Entry
	if n == nil || !n.Same(orders.Stored) || k.options.Cluster.Ledger().Steering.ID != orders.SteeringID {
		return taintDue, nil // the change brings new orders
	}
	if due := memory.taints.Due(taintBackoff, k.now()); entry.Taint && !n.Tainted && k.now().Before(due) {
		entry.Taint, taintDue = false, due
	}
	marks, changed := k.options.Settings.MarksToStore(&entry, orders.Stored)
	if !changed {
		return taintDue, nil
	}

	ctx = fleet.WithPriority(ctx, fleet.Background)
	if _, err := k.nodes.Mark(ctx, n, marks); err != nil {
		if errors.Is(err, fleet.ErrConflict) {
			_, _ = k.nodes.Refresh(ctx, n.Name) // if this fails, the watch brings the change
		}
		k.events.RetryingShared(ctx, n, "store the plan", fleet.IgnoreGone(err))
		return taintDue, fleet.IgnoreGone(err)
	}
	k.replan()
	if marks.Tainted && !n.Tainted && memory.taints.Add(k.now()) >= taintsToWarn && k.events.IsNew(events.Key{What: fleet.SoftTaint}) {
		k.events.Emit(n, fleet.Event{Reason: fleet.ReasonNodeProblem, Warning: true, Message: "Someone keeps removing the taint " + fleet.SoftTaint +
			" from this node, and perhaps from others. It is added again, with backoff. Make the tool that manages taints ignore it, or set PREPARE_AHEAD=0"})
	}
	k.reportMarks(orders, n, marks)
	return taintDue, nil
}

// reportMarks reports a change of the cordon or of the plan. n is the node before the write.
func (k *Killer) reportMarks(e *retire.Orders, n *fleet.Node, marks fleet.Marks) {
	switch {
	case marks.Cordoned && !n.Cordoned:
		k.events.Emit(e.Node, e.Event(fleet.ReasonCordonedAhead, "Cordoned ahead (CORDON_AHEAD); no pod is evicted before its start"))
	case n.CordonedAhead() && e.KeptOpen:
		k.events.Emit(e.Node, e.Event(fleet.ReasonUncordoned, "Uncordoned: its pool needs a node that takes new pods"))
	case n.CordonedAhead() && !marks.Cordoned:
		k.events.Emit(e.Node, e.Event(fleet.ReasonUncordoned, "Uncordoned: it is no longer expected to go soon ("+e.Note+")"))
	case n.Cordoned && !marks.Cordoned:
		k.events.Emit(n, fleet.Event{Reason: fleet.ReasonUncordoned, Warning: true,
			Message: "Uncordoned: node-recycler had cordoned it, but someone has removed that retirement from the annotation " + fleet.StateAnnotation})
	}
	// A node that is due and only waits for room is about to be reported as started.
	before, stored := n.State.Plan, marks.State.Plan
	before.Settings = stored.Settings
	if !stored.Start.IsZero() && stored != before && (!e.MakeRoom || stored.Start.After(k.now())) {
		k.events.Emit(e.Node, e.Event(fleet.ReasonPlanned, "Planned: "+e.Note))
	}
}
