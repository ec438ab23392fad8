package sim

import (
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// givenBackWithin is how long a pod may stay detached for nothing, once the watch has shown that.
const givenBackWithin = 5 * time.Second

// These checks are about the promise that a retirement costs an application no more than its own rollout.
var (
	enoughPodsStay = newCheck("a workload keeps as many available pods as in its own rollout", describeStop,
		onlyOldPodsAreMissing, drainMustFinish, appChangeNotSeen, cameDespiteCordon)
	lastPodNeedsRoom = newCheck("a workload's last Ready pod is stopped only if there is room for the next", describeStop,
		drainMustFinish, appChangeNotSeen, cameDespiteCordon, justTakenOver,
		excuse[act]{
			name:    "MAKE_ROOM is off",
			reason:  "Only a placeholder can show that there is no room before the pod has gone.",
			applies: func(s *testWorld, a act) bool { return !s.Settings.For(a.slot.node).MakeRoom },
		},
		excuse[act]{
			name:    "pods with a negative priority run",
			reason:  "A real pod may preempt them and a placeholder may not, so its failure is not believed.",
			applies: func(s *testWorld, _ act) bool { return s.hasExpendablePods() },
		})
	vmStaysForPendingPod = newCheck("a VM is not deleted while a workload that its drain took down has no room", describeStop,
		drainMustFinish, appChangeNotSeen,
		excuse[act]{
			name:   "the replacement had a node when the drain ended, and has lost it since",
			reason: "A drain that has ended is not taken up again.",
			applies: func(s *testWorld, a act) bool {
				displaced := s.currentDowntime(a.pod.app).displaced
				return !displaced.IsZero() && !s.shownAt(displaced).Before(a.slot.node.State.Retirement.Drained)
			},
		},
		excuse[act]{
			name:   "an earlier attempt took it down and gave up, and a person's cordon has kept the pod from coming back",
			reason: "This VM is of no use to the pod, and its replacement is.",
			applies: func(s *testWorld, a act) bool {
				n := a.slot.node
				return s.cordonedByOthers[n.UID] && s.currentDowntime(a.pod.app).cause.at.Before(n.State.Retirement.Started)
			},
		})
	detachedPodIsReturned = newCheck("a pod that is detached for nothing stops or goes back within seconds", describeStray,
		excuse[stray]{
			name:   "the controller was down, or a request has failed",
			reason: "It is checked again until the controller has had its time.",
			applies: func(s *testWorld, p stray) bool {
				failedLately := func(t time.Time) bool { return s.now.Sub(t) <= longestBackoff }
				return s.wasAway(p.since, s.now) || slices.ContainsFunc(s.failedRequests, failedLately)
			},
		},
		excuse[stray]{
			name:   "an interruption has just taken over the drain",
			reason: "That reads no workload, and evicts every pod after LOAD_BALANCER_DELAY.",
			applies: func(s *testWorld, p stray) bool {
				return slices.ContainsFunc(s.cloudNotices(p.slot), func(n fleet.Notice) bool {
					return n.Kind.Immediate() && p.since.Sub(s.shownAt(n.Seen)) <= s.Settings.Default.LoadBalancerDelay
				})
			},
		})
)

// longestBackoff is how long the controller may wait after a request has failed.
const longestBackoff = time.Minute

var drainMustFinish = excuse[act]{
	name:    "the drain must finish",
	reason:  "It forces, or the cloud takes the VM before it can be tried again. What that costs has to be reported.",
	applies: func(s *testWorld, a act) bool { return s.mustFinish(a.slot) },
}

var onlyOldPodsAreMissing = excuse[act]{
	name:   "its copy is available, and the workload lacks only pods from before the drain that are not Ready",
	reason: "The drain has replaced the one pod that it stops, and no further copy would repair the others.",
	applies: func(s *testWorld, a act) bool {
		app := a.pod.app
		others := slices.DeleteFunc(slices.Clone(app.pods), func(p *pod) bool { return p == a.pod || p.Terminating() })
		available := count(others, func(p *pod) bool { return s.isUp(p) && s.now.Sub(p.readySince) >= app.MinReady })
		broken := count(others, func(p *pod) bool { return !s.isUp(p) && !p.Detached && p.Created.Before(s.seen(a.slot).cordoned) })
		return a.pod.Detached && available > 0 && available+broken >= app.replicas
	},
}

var appChangeNotSeen = excuse[act]{
	name:    "the watch has not shown what someone else has done to the workload",
	reason:  "The controller reads a workload's pods from its cache.",
	applies: func(s *testWorld, a act) bool { return s.isUnseen(s.seenApp(a.pod.app).disturbed) },
}

// mustFinish reports whether a node's drain may stop a pod that would have to wait in another drain.
func (s *testWorld) mustFinish(slot *slot) bool {
	policy := s.Settings.For(slot.node)
	nextAttemptEnds := s.now.Add(2*policy.DrainTimeout + 90*time.Second)
	if s.mayForce(slot, nextAttemptEnds) || slot.node.Request.Force {
		return true
	}
	deadline := s.deadline(slot)
	for _, notice := range s.cloudNotices(slot) {
		deadline = fleet.Earliest(deadline, notice.Deadline)
	}
	if deadline.IsZero() {
		return false
	}
	// The allowed time that is left has to hold another attempt, and a turn for each other node whose deadline it also has to meet.
	turn := s.longestTurnaround(slot.pool)
	others := count(s.vms, func(vm *seenVM) bool {
		return vm.slot != slot && vm.life.Ending == "" && !vm.Deadline().IsZero() && allowedTime(policy.Calendar, deadline, vm.Deadline()) <= turn*time.Duration(len(s.slots))
	})
	return allowedTime(policy.Calendar, s.now, deadline) <= time.Duration(others+2)*turn
}

func (s *testWorld) skipsWaits(slot *slot) bool {
	return s.needsRepair(slot) || slices.ContainsFunc(s.cloudNotices(slot), func(n fleet.Notice) bool { return n.Kind.Immediate() })
}

func describeStop(s *testWorld, a act) string {
	return fmt.Sprintf("%s\n%s", s.describeApp(a.pod.app), describeAct(s, a))
}

func (s *testWorld) describeApp(a *app) string {
	text := fmt.Sprintf("%s is %+v, and has the pods", a.id(), s.describeWorkload(a))
	for _, r := range a.describeReplicas() {
		text += fmt.Sprintf("\n  %+v", r)
	}
	return text
}

// canHaveCopy reports whether a copy of an app's pod can start before that pod stops.
func (s *testWorld) canHaveCopy(a *app) bool {
	quotaIsFull := a.Quota > 0 && len(a.pods) >= a.Quota
	return s.Settings.Default.StartFirst && a.whyNoCopy() == "" && a.strategy().MaxSurge > 0 && a.oldReplicas == 0 && !quotaIsFull
}

// leastAvailable is how many available pods an app has to keep.
func (s *testWorld) leastAvailable(a *app) int {
	lastOfSeveral := min(a.replicas-1, 1)
	switch {
	case !a.hasStrategy():
		return lastOfSeveral
	case s.canHaveCopy(a), a.Kind == fleet.KindDeployment && a.strategy().MaxUnavailable >= a.replicas:
		return a.replicas - a.strategy().MaxUnavailable
	}
	return max(a.replicas-max(a.strategy().MaxUnavailable, 1), lastOfSeveral)
}

// hasRoomFor reports whether another node could run a pod's replacement now.
func (s *testWorld) hasRoomFor(p *pod) bool {
	return slices.ContainsFunc(p.app.pool.slots, func(other *slot) bool {
		staying := count(other.pods, func(q *pod) bool { return q.Owner != "" && !q.OfDaemonSet && q.Priority >= min(p.Priority, 0) })
		return other != p.slot && p.fits(other) && staying < other.pool.Capacity
	})
}

// checkStop judges an act that stops a pod which was running.
func (s *testWorld) checkStop(a act) {
	p := a.pod
	if p.RunsToEnd || p.Workload.Kind == fleet.KindPod {
		s.noteHarm("cut short", p, fleet.ReasonJobInterrupted)
	}
	if p.app == nil || !s.isUp(p) || p.app.replicas == 0 {
		return
	}
	others := slices.DeleteFunc(slices.Clone(p.app.pods), func(other *pod) bool { return other == p || other.Terminating() || !s.isUp(other) })
	available := count(others, func(other *pod) bool { return s.now.Sub(other.readySince) >= p.app.MinReady })
	wasAvailable := s.now.Sub(p.readySince) >= p.app.MinReady
	enoughStay := available >= s.leastAvailable(p.app) || !wasAvailable && len(others) > 0
	enoughPodsStay.expect(s, a, enoughStay)
	// An interruption or a repair does not wait for workloads, so it reports only their outages.
	if !enoughStay && !s.skipsWaits(a.slot) && !appChangeNotSeen.applies(s, a) && !onlyOldPodsAreMissing.applies(s, a) && !p.Self {
		s.noteHarm("stopped although its workload needed it", p, fleet.ReasonNoRoom, fleet.ReasonPodDeleted, fleet.ReasonBudgetOverridden, fleet.ReasonPodsNotDrained)
	}
	if len(others) == 0 {
		lastPodNeedsRoom.expect(s, a, s.hasRoomFor(p))
	}
}

// checkNoWorkloadNeedsVM judges the deletion of a VM by the workloads whose last pod this retirement has stopped.
func (s *testWorld) checkNoWorkloadNeedsVM(deletion act) {
	vm := s.seen(deletion.slot)
	for _, a := range s.allApps() {
		d := s.currentDowntime(a)
		tookDown := d != nil && d.cause != nil && d.cause.vm == vm && !d.start.Before(vm.cordoned)
		if tookDown && len(a.pods) > 0 {
			deletion.pod = a.pods[0]
			vmStaysForPendingPod.expect(s, deletion, slices.ContainsFunc(a.pods, func(p *pod) bool { return !p.Terminating() && !p.unschedulable }))
		}
	}
}

// currentDowntime returns nil unless the app is down.
func (s *testWorld) currentDowntime(a *app) *downtime {
	for _, d := range s.seenApp(a).downtimes {
		if d.end.IsZero() {
			return d
		}
	}
	return nil
}

// stray is a detached pod whose Deployment wants no pods, or whose node is not being retired.
type stray struct {
	*pod
	since time.Time
}

func describeStray(s *testWorld, p stray) string {
	return fmt.Sprintf("pod %s since %s: %s\n%s", p.Name, p.since.Format(time.DateTime), s.describeApp(p.app), s.tail(p.slot.name))
}

func (p *pod) isStray() bool {
	isDetached := p.Detached && !p.Terminating() && slices.Contains(p.app.pods, p)
	return isDetached && p.slot.hasOwnNode() && (p.app.replicas == 0 || !p.slot.node.Retiring())
}

// watchStrays checks each stray among the pods, when the controller has had the time to deal with it.
func (s *testWorld) watchStrays(pods []*pod) {
	for _, p := range pods {
		if !p.isStray() || s.strays[p] {
			continue
		}
		s.strays[p] = true
		found := stray{p, s.now}
		s.in(s.faults.lag+givenBackWithin, func() {
			detachedPodIsReturned.expect(s, found, !p.isStray())
			delete(s.strays, p)
			s.watchStrays([]*pod{p})
		})
	}
}
