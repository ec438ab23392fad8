package plan

import (
	"errors"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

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
	return !deadline.IsZero() && !now.Before(deadline.Add(-fleet.AtDeadline))
}

// WeDeleted reports whether we have deleted the node's VM. The ledger records that, as a replacement to wait for.
// An extra VM gets no replacement, so only its Node records the deletion. latest is the Node of that name now, or nil.
func WeDeleted(n, latest *fleet.Node, ledger fleet.Ledger) bool {
	sameVM := latest != nil && latest.UID == n.UID && latest.State.VM.ID == n.State.VM.ID
	if sameVM && latest.Retiring() && latest.State.Retirement.Kind == fleet.ExtraVM && latest.State.Retirement.RequestID != "" {
		return true
	}
	return slices.ContainsFunc(ledger.Replacements, fleet.Replacement{UID: n.UID, Instance: n.State.VM.ID}.SameVM)
}

// EndWasReported reports whether one of the outcomes already says how the node's VM ended.
func EndWasReported(n *fleet.Node, outcomes []fleet.Outcome) bool {
	return slices.ContainsFunc(outcomes, func(o fleet.Outcome) bool {
		// An earlier VM of this name may have been reported after this one had started.
		if o.Node != n.Name || o.Started.Before(n.StoredOrAssumedVM().Started) {
			return false
		}
		switch {
		case o.Result == fleet.Lost, o.Result == fleet.Recycled:
			return true
		case n.Retiring(): // the Node shows by itself whether the drain was enough
			return false
		case o.Result == fleet.Drained: // after any other drain, the VM may have gone back into service
			return o.Kind.Immediate()
		}
		return o.Result == fleet.Undrained && (o.Kind.Immediate() || o.Kind.DeletesVM())
	})
}

// Watched returns what a later leader needs to tell that the node was lost. It is zero if that
// could not be told: only on Compute Engine does a VM that the cloud takes come back under its name.
func (s *Settings) Watched(n *fleet.Node, now time.Time) fleet.WatchedVM {
	vm := &n.State.VM
	canBeTaken := vm.Class != fleet.Standard || !vm.Deadline().IsZero()
	if !canBeTaken || n.Cloud() != "gce" || !n.Scope.Managed || !s.CouldBeLost(n, now) {
		return fleet.WatchedVM{}
	}
	return fleet.WatchedVM{Node: n.Name, Pool: n.Pool, ProviderID: n.ProviderID, ID: vm.ID, Started: vm.Started, Deadline: vm.Deadline(), Assumed: vm.Assumed}
}

// AsWatched returns a node with all that is known of a watched VM. Its class adds no deadline to the stored one.
func AsWatched(vm fleet.WatchedVM) *fleet.Node {
	n := &fleet.Node{Name: vm.Node, Pool: vm.Pool, ProviderID: vm.ProviderID, InstanceID: vm.ID, Ready: true, Scope: fleet.Scope{Filtered: true, Managed: true}}
	n.State.VM = fleet.VM{ID: vm.ID, Started: vm.Started, Class: fleet.Spot, Terminates: vm.Deadline, Assumed: vm.Assumed}
	return n
}

// LostUnseen reports whether a watched VM, whose Node went while no controller ran, was taken by the cloud.
// A scale-down looks the same, so it counts only if its deadline has passed or another VM has its name.
func LostUnseen(last, latest *fleet.Node, vm fleet.VM, err error, now time.Time) bool {
	if fleet.Permanent(err) && latest != nil {
		return latest.InstanceID != last.InstanceID
	}
	nameIsBack := err == nil && (vm.Running || vm.ID != last.InstanceID)
	return Lost(last, latest, vm, err, now) && (nameIsBack || endedAtDeadline(last, now))
}

// LostPods returns those of the pods that are bound to a node's name which ran on the VM that was lost.
// latest and vm are as for Lost. known is false if their objects may have been removed.
func LostPods(last, latest *fleet.Node, vm fleet.VM, pods []fleet.Pod) (names []string, known bool) {
	var replaced time.Time
	if vm.Started.After(last.StoredOrAssumedVM().Started) {
		replaced = vm.Started
	}
	sameBoot := latest != nil && latest.UID == last.UID && latest.BootID == last.BootID
	if latest != nil && latest.UID != last.UID {
		replaced = fleet.Earliest(replaced, latest.Created)
	}
	if replaced.IsZero() && latest != nil && !sameBoot {
		return nil, false // the new boot's pods cannot be told from the old one's
	}
	for _, pod := range pods {
		finishedEarlier := pod.Finished && (!pod.Disrupted || pod.Started.Before(last.StoredOrAssumedVM().Started))
		if !pod.StaysOnNode && !finishedEarlier && !pod.Started.IsZero() && fleet.CompareTimes(pod.Started, replaced) < 0 {
			names = append(names, pod.Key())
		}
	}
	return names, sameBoot || len(names) > 0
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
	e := fleet.Event{Reason: fleet.ReasonNodeLost, Warning: true, OutcomeID: n.LossID(), Result: fleet.Lost, Start: Entry{Node: n}.Born(), Deadline: n.Deadline(),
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
