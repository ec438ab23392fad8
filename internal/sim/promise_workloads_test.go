package sim

import (
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// roundedGrace is how much of a grace period may be lost without a report.
const roundedGrace = 5 * time.Second

// These checks are about the promise that pods are stopped in their own way.
var (
	daemonSetPodsStay    = newCheck("DaemonSet and mirror pods stay, unless they ask to be evicted", describeAct)
	graceIsNeverZero     = newCheck("no pod gets grace 0 while its VM may run", describeAct)
	onlyStartFirstCopies = newCheck("only a Deployment's pod is detached, and only with START_FIRST", describeAct)
	podsAreEvicted       = newCheck("pods leave by eviction, with their own grace", describeAct,
		excuse[act]{
			name:    "the drain may force",
			reason:  "The cloud is about to do the same, or ON_DRAIN_TIMEOUT asks for it. The pod has to be reported.",
			applies: func(s *testWorld, a act) bool { return s.mayForce(a.slot, s.lastMomentOfDrain(a)) },
		})
	vmIsDrainedFirst = newCheck("a VM is deleted only after its pods have stopped", describeAct,
		cameDespiteCordon,
		excuse[act]{
			name:   "the drain may force",
			reason: "Its time has run out. The pod has to be reported.",
			applies: func(s *testWorld, a act) bool {
				return a.what == actDeleteVM && a.slot.node.Cordoned && s.mayForce(a.slot, s.now)
			},
		})
	hookWaitsForDrain = newCheck("a hook is completed only after each pod was told to stop", describeAct,
		cameDespiteCordon,
		excuse[act]{
			name:    "the request to delete the pod has just failed",
			reason:  "The drain's time has run out. The pod has to be reported.",
			applies: func(s *testWorld, _ act) bool { return s.now.Sub(s.podRequestFailed) <= s.maxDelay() },
		})
)

var cameDespiteCordon = excuse[act]{
	name:    "the pod came in spite of the cordon",
	reason:  "It tolerates the cordon or names its node, so it could come back after every eviction.",
	applies: func(s *testWorld, a act) bool { return s.cameDespiteCordon(a.pod) },
}

// cameDespiteCordon reports whether a pod that a cordon does not keep away has come since its node was cordoned.
func (s *testWorld) cameDespiteCordon(p *pod) bool {
	n := p.slot.node
	since := fleet.Latest(s.unavailableSince[n.Name], s.seen(p.slot).cordoned)
	// An interruption's drain goes on if someone lifts its cordon, so it counts from the notice.
	for _, notice := range s.cloudNotices(p.slot) {
		if p.ToleratesCordon && notice.Kind.Immediate() {
			since = fleet.Earliest(since, notice.Seen)
		}
	}
	return n.Cordoned && !since.IsZero() && (p.app == nil || p.ToleratesCordon) && !p.Started.Before(since)
}

// mayForce reports whether a drain whose last moment is last may override a PDB or cut a grace period.
func (s *testWorld) mayForce(slot *slot, last time.Time) bool {
	policy := s.Settings.For(slot.node)
	if s.needsRepair(slot) || policy.OnDrainTimeout == plan.Force {
		return true
	}
	var cloudActs time.Time
	for _, notice := range s.cloudNotices(slot) {
		if notice.Kind.Immediate() {
			return true
		}
		cloudActs = fleet.Earliest(cloudActs, notice.Deadline)
	}
	if policy.OnDrainTimeout == plan.Auto || !cloudActs.IsZero() {
		cloudActs = fleet.Earliest(cloudActs, s.deadline(slot))
	}
	return !cloudActs.IsZero() && cloudActs.Sub(last) <= policy.ForceWithin
}

// lastMomentOfDrain returns the latest time at which a drain that forces a pod out can end.
func (s *testWorld) lastMomentOfDrain(a act) time.Time {
	if a.grace != a.pod.Grace && !s.isBlocked(a.pod) && !a.slot.node.Unreachable {
		return s.now.Add(a.grace + time.Second) // it ends with the grace period that was cut
	}
	// It is the last attempt, so there is no time for this attempt, a pause and another one.
	return s.now.Add(2*s.Settings.For(a.slot.node).DrainTimeout + 90*time.Second)
}

func (s *testWorld) isBlocked(p *pod) bool { return p.blocked(s.now) && !p.Terminating() }

func (s *testWorld) checkWorkloads(a act) {
	if a.pod != nil {
		daemonSetPodsStay.expect(s, a, !a.pod.StaysOnNode || a.pod.EvictedLast)
	}
	if !a.slot.hasOwnNode() {
		return // the pods have stopped with their VM
	}
	switch a.what {
	case actDetach:
		onlyStartFirstCopies.expect(s, a, s.Settings.For(a.slot.node).StartFirst && a.pod.app.Kind == fleet.KindDeployment)
	case actEvict, actDeletePod:
		s.checkPodRemoval(a)
	case actDeleteVM, actRemoveVM:
		if a.slot.kubelet() {
			s.checkNoWorkloadNeedsVM(a)
			s.checkVMIsDrained(a)
		}
		if a.what == actDeleteVM {
			s.noteVMDeleted(a.slot)
		}
	case actCompleteHook:
		if a.instance == a.slot.vm.ID {
			s.checkHook(a)
		}
	}
}

func (s *testWorld) checkPodRemoval(a act) {
	p := a.pod
	overridesMark := a.what == actEvict && p.Protected != ""
	graceIsNeverZero.expect(s, a, a.grace > 0)
	podsAreEvicted.expect(s, a, a.what == actEvict && !overridesMark && a.grace == p.Grace)
	switch {
	case s.isBlocked(p) && a.what == actEvict:
		return // it is refused
	case s.isBlocked(p):
		s.noteHarm("deleted despite its PDB", p, fleet.ReasonBudgetOverridden, fleet.ReasonPodDeleted, fleet.ReasonPodsNotDrained)
	case a.what == actDeletePod && !p.Terminating(), overridesMark, a.grace+roundedGrace < p.Grace:
		s.noteHarm("forced out, or given less than its grace", p, anyForce...)
	}
	if !p.Terminating() {
		s.checkStop(a)
		s.noteStop(a)
	}
}

func (s *testWorld) checkVMIsDrained(a act) {
	var running []*pod
	for _, p := range a.slot.pods {
		hasHadItsGrace := p.Terminating() && !p.Deletion.After(s.now.Add(roundedGrace))
		// A pinned pod can run nowhere else, and the controller's own pod is left only if it has nowhere to go.
		if !p.StaysOnNode && !p.Finished && !p.Pinned && !p.Self && !hasHadItsGrace {
			running = append(running, p)
			h := s.noteHarm("stopped with its VM", p, anyForce...)
			h.wasLeaving = p.Terminating() && s.cameDespiteCordon(p)
		}
	}
	vmIsDrainedFirst.expectAtMost(s, 0, forEachPod(a, running))
	for _, stop := range forEachPod(a, s.runningPods(a.slot)) {
		s.checkStop(stop)
		s.noteStop(stop)
	}
}

func (s *testWorld) checkHook(a act) {
	running := s.runningPods(a.slot)
	hookWaitsForDrain.expectAtMost(s, 0, forEachPod(a, running))
	for _, p := range running {
		if !s.cameDespiteCordon(p) {
			h := s.noteHarm("left running", p, fleet.ReasonPodsNotDrained)
			h.at = s.podRequestFailed // the drain has ended before the hook is completed
		}
	}
}

// forEachPod returns an act as it concerns each of the pods.
func forEachPod(a act, pods []*pod) (acts []act) {
	for _, p := range pods {
		a.pod = p
		acts = append(acts, a)
	}
	return acts
}
