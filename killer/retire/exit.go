package retire

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/vmcache"
)

// exitMarks returns the marks for a Node that outlives its retirement. successor
// is the VM that has taken over the Node, if we know it.
func exitMarks(n *node, stop plan.Stop, successor fleet.VM) fleet.Marks {
	marks := n.Unmarked()
	switch {
	case stop.Reason == plan.NodeReused:
		marks.State, marks.Request = fleet.State{}, fleet.Request{}
		if successor.Known() {
			marks.State = n.WithVM(successor).Unmarked().State
		}
	case stop.Reason == plan.VMRestarted && n.State.VM.Assumed && n.InstanceID != n.State.VM.ID:
		// Only the retirement shows how early the new VM may have started, so that is stored as it ends.
		marks = n.WithVM(vmcache.Assume(n.Node, n.now())).Unmarked()
	case stop.Reason == plan.VMReplaced:
		marks.Request = fleet.Request{}
	case stop.Reason == plan.Uncordoned:
		marks.State.FailedAttempt = failedAttempt(marks, n.progress().Kind, stop.String(), n.now())
		marks.State.FailedAttempt.Uncordoned, marks.Request = true, fleet.Request{}
	case stop.Result() == fleet.Failed:
		marks.State.FailedAttempt = failedAttempt(marks, n.progress().Kind, stop.String(), n.now())
	}
	if stop.Reason == plan.NoRoom {
		for _, last := range n.progress().LastPods {
			if attempt := marks.State.FailedAttempt; !slices.Contains(attempt.NoRoomFor, last.Workload) {
				attempt.NoRoomFor = append(attempt.NoRoomFor, last.Workload)
			}
		}
	}
	// The planner decides when these marks go. A node that is still about to go must not take new pods meanwhile.
	if stop.Result() == fleet.Failed {
		marks.Tainted = n.Tainted
	}
	expiryTimedOut := stop.Reason == plan.DrainTimedOut && n.progress().Kind == fleet.Expiry
	goesSoon := expiryTimedOut && (n.terms().Last || n.settings.For(n.Node).CordonAhead > 0) || stop.Reason == plan.Held && n.CloudDraining != ""
	if goesSoon && n.Cordoned && n.State.Owned.Cordon {
		marks.Cordoned, marks.State.Owned = true, fleet.Owned{Cordon: true, Ahead: true}
		marks = n.WithScaleDownDisabled(marks)
	}
	return marks
}

// failedAttempt counts one more failure. A new request from an operator starts the count again.
func failedAttempt(marks fleet.Marks, kind fleet.Kind, why string, now time.Time) *fleet.FailedAttempt {
	attempt := &fleet.FailedAttempt{Count: 1, Kind: kind, At: now, Why: why, Request: marks.Request.ID}
	if last := marks.State.FailedAttempt; last != nil && last.Request == attempt.Request {
		attempt.Count, attempt.NoRoomFor = attempt.Count+last.Count, slices.Clone(last.NoRoomFor)
	}
	return attempt
}

// exitEvents returns the events that report the end of a retirement.
func exitEvents(n *node, stop plan.Stop, marks fleet.Marks) (events []fleet.Event) {
	result, why := stop.Result(), stop.String()
	switch {
	case marks.State.Owned.Ahead:
		why += "; it stays cordoned, because it still goes soon"
	case stop.Reason == plan.NodeDeleted:
		events = append(events, n.event(fleet.ReasonNodeDeleted, "Node deleted"))
	case !n.gone && result != fleet.Recycled && n.Cordoned && n.State.Owned.Cordon:
		events = append(events, n.event(fleet.ReasonUncordoned, "Uncordoned: "+why))
	}
	switch {
	case n.Phase() == fleet.Waiting: // the result was reported when the wait began
		return events
	case result == fleet.Recycled && n.progress().RequestID == "":
		return append(events, n.ended(fleet.Vanished, "Retirement ended: someone else deleted the VM, and "+why))
	case result == fleet.Recycled:
		return append(events, n.ended(result, "Recycled: the VM is deleted, and "+why))
	case n.gone:
		return append(events, n.ended(result, "Retirement ended: "+why))
	}
	return append(events, n.ended(result, "Retirement stopped: "+why))
}
