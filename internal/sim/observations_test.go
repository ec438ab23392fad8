package sim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/windows"
)

// observations are what the test itself has seen. The checks use them in place of anything
// that the controller reports.
type observations struct {
	// faultless means that the world is a random one that only operators disturb.
	faultless bool

	// vms are those that have had a Node, in the order in which they joined the cluster.
	vms []*seenVM
	// unavailableSince is since when each node has been missing, not Ready or cordoned.
	unavailableSince map[string]time.Time
	// closedSince is since when each node has taken no new pods. It includes a cordon of CORDON_AHEAD.
	closedSince map[string]time.Time
	// cordonedByOthers holds the UIDs of Nodes that a person has cordoned.
	cordonedByOthers map[string]bool
	// urgent holds the VMs that the cloud or a person has called for, for the rest of their lives.
	urgent map[string]bool
	// noticed is the maintenance that the cloud has announced for each VM, even if it was later moved.
	noticed map[string][]fleet.Notice
	// postponedAt is when each node was last postponed.
	postponedAt map[string]time.Time
	// steering is what operators have paused, and steered is when that last changed.
	steering fleet.Steering
	steered  time.Time

	crashes []time.Time
	// outages are the times in which the API server answered nothing. They may overlap.
	outages []windows.Span
	// hangs are the times in which a request got no answer, and hungUntil is the end of the last.
	hangs     []windows.Span
	hungUntil time.Time
	// ledgerFails means that this controller's last write of the ledger had no effect.
	ledgerFails bool
	// failedRequests are the times at which any request failed.
	failedRequests []time.Time
	// These are when a request about a Node last failed, and one that tells a pod to stop.
	nodeRequestFailed, podRequestFailed time.Time
	// answeredDeletions holds the VMs of which the controller has learned that their deletion was accepted.
	answeredDeletions map[string]bool
	// posts are the leaders that have posted each outcome, and recordedPosts the outcomes that the ledger has had as posted.
	posts         map[string][]*controller
	recordedPosts map[string]bool

	// postedAsClean are the outcomes that have been posted with no warning.
	postedAsClean map[string]bool

	seenApps map[*app]*seenApp
	// changing are the apps whose owners are about to undo a change.
	changing map[*app]bool
	// stops are the pods of apps that we have stopped, and stoppedWithVM those whose VM we deleted while they served.
	stops         map[*pod]*harm
	stoppedWithVM map[*pod]bool
	// takenWithVM is when the cloud stopped each pod's VM.
	takenWithVM map[*pod]time.Time
	// strays are the detached pods for which a check is due.
	strays map[*pod]bool

	// harmsOfLeader have been done since the controller was last killed.
	harmsOfLeader []*harm
	harms         []*harm
	losses        []loss
	localVolumes  []*localVolume
	surges        []addedVM
	cordons       []cordon
	forecasts     []forecast
	// surprises are the times of the changes that no plan could foresee.
	surprises []time.Time
}

func newObservations() observations {
	return observations{
		unavailableSince: map[string]time.Time{}, cordonedByOthers: map[string]bool{}, urgent: map[string]bool{},
		noticed: map[string][]fleet.Notice{}, postponedAt: map[string]time.Time{}, closedSince: map[string]time.Time{},
		posts: map[string][]*controller{}, recordedPosts: map[string]bool{}, postedAsClean: map[string]bool{}, answeredDeletions: map[string]bool{},
		seenApps: map[*app]*seenApp{}, changing: map[*app]bool{}, stops: map[*pod]*harm{}, stoppedWithVM: map[*pod]bool{}, strays: map[*pod]bool{},
		takenWithVM: map[*pod]time.Time{},
	}
}

// seenVM is the test's record of one VM.
type seenVM struct {
	*machine
	slot *slot
	// joined is when it registered the Node with nodeUID, or took that Node over.
	joined  time.Time
	nodeUID string
	// seemsStarted is the earliest start that a role which cannot look up VMs may assume for it.
	seemsStarted time.Time
	// cordoned is when we last cordoned it for a retirement, and retiring means that the cordon still stands.
	cordoned time.Time
	retiring bool
	// voluntary means that nothing called for that retirement, and wasOut that the node was unavailable before it.
	voluntary, wasOut bool
	// wasHealthy means that its node had no fault when we deleted it.
	wasHealthy bool
	// shrank means that its deletion lowered the size of its group, so no replacement comes.
	shrank bool
	// inRoll means that its request had a gap at that cordon, and at its deletion if that has come.
	inRoll bool
}

// seen returns the record of the last VM that has had a slot's Node. That VM may be gone.
func (s *testWorld) seen(slot *slot) *seenVM {
	for _, vm := range slices.Backward(s.vms) {
		if vm.slot == slot {
			return vm
		}
	}
	return nil
}

// predecessor returns the VM that had the slot before this one, or nil.
func (s *testWorld) predecessor(vm *seenVM) *seenVM {
	for _, earlier := range slices.Backward(s.vms[:slices.Index(s.vms, vm)]) {
		if earlier.slot == vm.slot {
			return earlier
		}
	}
	return nil
}

// lastCordon returns when we last cordoned a slot's Node for a retirement, or zero.
func (s *testWorld) lastCordon(slot *slot) (last time.Time) {
	for _, vm := range s.vms {
		if vm.slot == slot {
			last = fleet.Latest(last, vm.cordoned)
		}
	}
	return last
}

// allSlots returns the slots in the order of their names.
func (s *testWorld) allSlots() (slots []*slot) {
	for _, name := range slices.Sorted(maps.Keys(s.slots)) {
		slots = append(slots, s.slots[name])
	}
	return slots
}

// allApps returns the apps in the order of their names.
func (s *testWorld) allApps() (apps []*app) {
	for _, name := range slices.Sorted(maps.Keys(s.apps)) {
		apps = append(apps, s.apps[name])
	}
	return apps
}

// hasOwnNode reports whether the slot has a VM, and a Node that belongs to that VM.
func (s *slot) hasOwnNode() bool { return s.vm != nil && s.node != nil && s.vm.ID == s.node.InstanceID }

// noteNode takes each change of a Node.
func (s *testWorld) noteNode(slot *slot) {
	n := slot.node
	keepSince := func(since map[string]time.Time, ended bool) {
		if ended {
			delete(since, slot.name)
		} else if since[slot.name].IsZero() {
			since[slot.name] = s.now
		}
	}
	keepSince(s.unavailableSince, n != nil && n.Ready && !n.NetworkUnavailable && (!n.Cordoned || n.CordonedAhead()))
	keepSince(s.closedSince, slot.takesPods())
	s.watchStrays(slot.pods)

	vm := s.seen(slot)
	switch {
	case slot.hasOwnNode() && (vm == nil || vm.machine != slot.vm):
		s.noteJoin(slot)
	case vm != nil && n != nil && (!n.Cordoned || n.CordonedAhead()):
		vm.retiring = false
	}
}

func (s *testWorld) noteJoin(slot *slot) {
	last, n := s.seen(slot), slot.node
	vm := &seenVM{machine: slot.vm, slot: slot, joined: s.now, nodeUID: n.UID, seemsStarted: slot.vm.Started}
	// On a Node that it has taken over, a VM may have started as soon as the last one was drained or was due to expire.
	if last != nil && last.nodeUID == n.UID {
		vm.seemsStarted = fleet.Earliest(vm.seemsStarted, last.seemsStarted.Add(fleet.PreemptibleLife))
		if last.retiring {
			vm.seemsStarted = fleet.Earliest(vm.seemsStarted, last.cordoned)
		}
	}
	s.vms = append(s.vms, vm)
}

// noteAct takes each of the controller's acts, after the checks.
func (s *testWorld) noteAct(a act) {
	timed := timedAct{at: s.now.Sub(monday), what: a.what, node: a.slot.name, grace: a.grace}
	if a.pod != nil {
		timed.pod = a.pod.Name
	}
	s.acts = append(s.acts, timed)

	vm := s.seen(a.slot)
	switch a.what {
	case actCordon:
		s.cordons = append(s.cordons, cordon{vm, s.now, len(s.runningPods(a.slot)) == 0, s.longestDrain(a.slot) > 0, deadlineIsNear.applies(s, a)})
		vm.cordoned, vm.retiring, vm.inRoll = s.now, true, a.slot.node.Request.Gap > 0
		vm.voluntary, vm.wasOut = s.isVoluntary(a.slot), s.isOut(a.slot)
	case actDeleteVM:
		unready := func(p *pod) bool { return p.OfDaemonSet && !p.Ready() }
		vm.shrank, vm.inRoll = a.shrinks, vm.inRoll && a.slot.node.Request.Gap > 0
		vm.wasHealthy = a.slot.kubelet() && vm.problem == "" && s.now.Sub(vm.Started) > time.Minute && !slices.ContainsFunc(a.slot.pods, unready)
	}
}

// noteRequest takes each request of a living controller, with the fault that it is about to get.
func (s *testWorld) noteRequest(r request, f fault) {
	if f != noFault {
		s.failedRequests = append(s.failedRequests, s.now)
	}
	switch r.name {
	case "update ledger":
		s.noteRecordedPosts()
		if f != crashBefore {
			s.ledgerFails = f == failure || f == timeout
		}
	case "evict pod", "delete pod":
		if f != noFault {
			s.podRequestFailed = s.now
		}
	case "get Node", "patch Node":
		if f != noFault {
			s.nodeRequestFailed = s.now
		}
	}
}

func (s *testWorld) noteSteering(steering fleet.Steering) {
	s.steering, s.steered = steering, s.now
	s.noteSurprise()
}

// cloudNotices returns what the cloud has announced for a slot's VM, and has not ended.
func (s *testWorld) cloudNotices(slot *slot) []fleet.Notice {
	if slot.vm == nil {
		return nil
	}
	notices := slices.Concat(s.noticed[slot.vm.ID], slot.vm.Notices)
	if slot.node != nil {
		notices = append(notices, slot.node.Notices...)
	}
	return slices.DeleteFunc(notices, func(n fleet.Notice) bool {
		return n.Instance != "" && n.Instance != slot.vm.ID || !n.Ends.IsZero() && s.now.After(n.Ends)
	})
}

// cloudCallsFor reports whether the cloud is taking a slot's VM, or will soon.
func (s *testWorld) cloudCallsFor(slot *slot) bool {
	return !slot.hasOwnNode() || s.urgent[slot.vm.ID] || len(s.cloudNotices(slot)) > 0
}

// needsRepair reports whether REPAIR applies to a slot's node.
func (s *testWorld) needsRepair(slot *slot) bool {
	repair := s.Settings.Default.Repair
	return repair.Enabled && slot.node != nil && slices.ContainsFunc(slot.node.Faults, func(f fleet.Fault) bool { return s.now.Sub(f.Since) >= repair.After })
}

// isVoluntary reports whether the calendar and the budget bind a retirement of the slot's node now.
func (s *testWorld) isVoluntary(slot *slot) bool {
	return !s.cloudCallsFor(slot) && !s.needsRepair(slot) && !slot.node.Request.Now
}

// deadline returns when the cloud takes a slot's VM, or zero. Under a delete-only role, it is the
// earliest time that the controller may assume.
func (s *testWorld) deadline(slot *slot) time.Time {
	vm := s.seen(slot)
	if s.faults.deleteOnly && vm.Class == fleet.Preemptible {
		return vm.seemsStarted.Add(fleet.PreemptibleLife)
	}
	return vm.Deadline()
}

// isUnseen reports whether the watch may not have delivered a change yet.
func (s *testWorld) isUnseen(changed time.Time) bool {
	if s.isInOutage(changed) {
		changed = s.faults.outageUntil
	}
	return s.now.Sub(changed) <= s.faults.lag
}

func (s *testWorld) isInOutage(t time.Time) bool {
	return slices.ContainsFunc(s.outages, func(o windows.Span) bool { return !t.Before(o.Start) && t.Before(o.End) })
}

// shownAt returns when a running controller can have acted on a change. The simulator runs its
// tasks one by one, so a request that hangs delays all of them.
func (s *testWorld) shownAt(changed time.Time) time.Time {
	for _, outage := range s.outages {
		if !changed.Before(outage.Start) && changed.Before(outage.End) {
			changed = outage.End
		}
	}
	shown := changed.Add(s.faults.lag)
	for _, hang := range s.hangs {
		if !shown.Before(hang.Start.Add(-time.Second)) && shown.Before(hang.End) {
			shown = hang.End
		}
	}
	return shown
}

// hungBefore returns since when one request after another had got no answer at a time, or else that time.
func (s *testWorld) hungBefore(t time.Time) time.Time {
	for _, hang := range slices.Backward(s.hangs) {
		if t.After(hang.Start) && !t.After(hang.End) {
			t = hang.Start
		}
	}
	return t
}

// wasDown reports whether there was a moment between two times at which no controller was running.
func (s *testWorld) wasDown(from, to time.Time) bool {
	return slices.ContainsFunc(s.crashes, func(crash time.Time) bool { return !crash.After(to) && !crash.Add(s.downtime).Before(from) })
}

// wasAway is like wasDown, but also counts a time in which the API server answered nothing.
func (s *testWorld) wasAway(from, to time.Time) bool {
	return s.wasDown(from, to) || slices.ContainsFunc(s.outages, func(o windows.Span) bool { return !o.Start.After(to) && o.End.After(from) })
}

// wasBlind reports whether the controller may have had no view of the cluster at some moment between two times.
func (s *testWorld) wasBlind(from, to time.Time) bool {
	return s.wasAway(from, s.shownAt(to)) || !s.shownAt(from).Before(to)
}

// maxDelay is how long the controller can act on a plan that lacks another's change. The
// simulator runs its tasks one by one, so each request that hangs delays all of them.
func (s *testWorld) maxDelay() time.Duration {
	if s.now.Sub(s.hungUntil) < time.Minute {
		return s.faults.lag + 4*callTimeout
	}
	return s.faults.lag + time.Second
}

// runningPods returns the pods that a drain has to remove, and that have not been told to stop.
func (s *testWorld) runningPods(slot *slot) []*pod {
	return slices.DeleteFunc(slices.Clone(slot.pods), func(p *pod) bool { return p.StaysOnNode || p.Finished || p.Terminating() })
}

func describeAct(s *testWorld, a act) string {
	if a.pod != nil {
		return fmt.Sprintf("%s: pod %s, created at %s, on %s\n%s", a.what, a.pod.Name, a.pod.Created.Format(time.DateTime), a.slot.name, s.tail(a.slot.name))
	}
	return a.what + ": " + describeSlot(s, a.slot)
}

func describeSlot(s *testWorld, slot *slot) string { return slot.name + "\n" + s.tail(slot.name) }
