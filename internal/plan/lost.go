package plan

import (
	"errors"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// atDeadline is how near to a VM's deadline its end must be to count as caused by that.
const atDeadline = 5 * time.Minute

// StillInService reports whether n is a later version of last on the same VM, and nothing shows
// that the cloud has taken it. A retirement that expects the VM to go is followed to its end.
func StillInService(last, n *fleet.Node) bool {
	before, vm := &last.State.VM, &n.State.VM
	sameVM := !before.Known() || before.ID == vm.ID && before.Started.Equal(vm.Started) && n.KnowsVM()
	if n.UID != last.UID || n.BootID != last.BootID || !sameVM {
		return false
	}
	r := n.State.Retirement
	if r != nil && r.Kind.Immediate() {
		return n.Ready || r.Phase != fleet.Waiting
	}
	return n.Ready || r != nil && r.Phase != fleet.Draining
}

// CouldBeLost reports whether it is a loss if the VM of a node in this state goes. It is none
// if we have drained the node, or if someone else has chosen to remove it.
func (s *Settings) CouldBeLost(n *fleet.Node, now time.Time) bool {
	r := n.State.Retirement
	switch {
	case !s.Owns(n), n.Removing:
		return false
	case r != nil && r.Kind == fleet.SpotITN:
		// A drain in the last seconds is no success if we should have come first, or if it harmed a pod.
		return r.Drained.IsZero() || len(r.Disruptions) > 0 || endedAtDeadline(n, now)
	case r != nil:
		return r.Drained.IsZero() && (n.Scope.Managed || r.Kind.FromCloud()) && r.Kind != fleet.Unhealthy
	}
	theirCordon := n.Cordoned && !n.State.Owned.Cordon
	return n.Scope.Managed && (n.State.VM.Known() && !theirCordon || endedAtDeadline(n, now))
}

func endedAtDeadline(n *fleet.Node, now time.Time) bool {
	deadline := n.Deadline()
	return !deadline.IsZero() && !now.Before(deadline.Add(-atDeadline))
}

// WeDeleted reports whether the ledger records our deletion of the node's VM.
func WeDeleted(n *fleet.Node, ledger fleet.Ledger) bool {
	return slices.ContainsFunc(ledger.Replacements, fleet.Replacement{UID: n.UID, Instance: n.State.VM.ID}.SameVM)
}

// EndWasReported reports whether a node is out of service, and the ledger already says how its VM ended.
func EndWasReported(n *fleet.Node, ledger fleet.Ledger) bool {
	return !StillInService(n, n) && slices.ContainsFunc(ledger.Recent, func(o fleet.Outcome) bool {
		return o.Node == n.Name && o.Ended.After(n.State.VM.Started) && o.Result != fleet.Failed && o.Result != fleet.Cancelled
	})
}

// Lost reports whether the VM that last ran on has stopped. latest is the Node of that
// name now, or nil. vm and err are the cloud's answer; if it may not be asked, the Nodes decide.
func Lost(last, latest *fleet.Node, vm fleet.VM, err error, now time.Time) bool {
	before := last.StoredOrAssumedVM()
	switch {
	case errors.Is(err, fleet.ErrGone):
		return true
	case err == nil:
		replaced := before.ID != "" && vm.ID != before.ID || !before.Assumed && vm.Started.After(before.Started)
		// A VM that was created a moment ago may still be starting.
		return replaced || !vm.Running && (last.Ready || now.Sub(vm.Started) > rebuildTime)
	}
	replaced := latest == nil || latest.UID != last.UID || latest.InstanceID != last.InstanceID
	return replaced || last.Retiring() && last.State.Retirement.Kind.Immediate() || endedAtDeadline(last, now) && !latest.Ready
}

// LostEvent reports the loss of a node that was last seen in this state.
func (s *Settings) LostEvent(n *fleet.Node, now time.Time) fleet.Event {
	e := fleet.Event{Reason: fleet.ReasonNodeLost, Warning: true, Result: fleet.Lost, Start: Entry{Node: n}.Born(), Deadline: n.Deadline(),
		Message: "Lost: its VM was preempted, stopped or deleted before the node was drained"}
	if endedAtDeadline(n, now) {
		e.Kind, e.Source = fleet.Expiry, fleet.SourceAge
		e.Message = "Lost: the cloud took its VM at its deadline, " + s.For(n).clock(e.Deadline) + ", before we had retired it"
	} else if r := n.State.Retirement; r != nil && r.Kind.FromCloud() {
		e.Kind, e.Source = r.Kind, r.Source
		e.Message = "Lost: the cloud took its VM before all of its pods had been moved safely"
	}
	return e
}
