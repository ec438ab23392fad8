package sim

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// otherKind is a controller that is neither a Deployment nor a StatefulSet.
const otherKind = "CloneSet"

// scale is an owner's change of an app's replicas. It also creates a deleted app again.
func (s *testWorld) scale(a *app, replicas int) {
	a.replicas, a.deleted = replicas, false
	s.noteOwnersChange(a)
}

// deleteApp is an owner's deletion of an app. The garbage collector leaves a detached pod alone.
func (s *testWorld) deleteApp(a *app) {
	a.replicas, a.deleted = 0, true
	s.noteOwnersChange(a)
}

// rollOut gives a Deployment a new template, unless it is in a rollout already.
func (s *testWorld) rollOut(a *app) {
	if a.Kind == fleet.KindDeployment && a.oldReplicas == 0 {
		a.revision++
		a.oldReplicas, a.rolloutStarted = a.replicas, s.now
		s.noteOwnersChange(a)
	}
}

func (s *testWorld) noteOwnersChange(a *app) {
	seen := s.seenApp(a)
	seen.disturbed = s.now
	if a.replicas == 0 {
		seen.scaledToZero = append(seen.scaledToZero, s.now)
		for _, p := range a.pods {
			delete(s.stops, p) // its owner no longer wants it, so an outage that follows is not our doing
		}
	}
	s.noteSurpriseInPods()
	s.reconcile(a)
}

// runJob starts a Job's only pod, which finishes after a time unless it is stopped first.
func (s *testWorld) runJob(slot *slot, name string, length time.Duration) *pod {
	id := fleet.WorkloadID{Namespace: "default", Kind: "Job", Name: name}
	return s.runFor(slot, fleet.Pod{Name: name, Owner: name, Workload: id, RunsToEnd: true}, length)
}

// runBarePod starts a pod with no controller, which its owner deletes after a time.
func (s *testWorld) runBarePod(slot *slot, name string, length time.Duration) *pod {
	id := fleet.WorkloadID{Namespace: "default", Kind: fleet.KindPod, Name: name}
	return s.runFor(slot, fleet.Pod{Name: name, Workload: id}, length)
}

func (s *testWorld) runFor(slot *slot, spec fleet.Pod, length time.Duration) *pod {
	spec.Grace, spec.Startup = 30*time.Second, time.Second
	p := s.place(slot, spec, 2*time.Second)
	s.in(length, func() {
		if slices.Contains(slot.pods, p) && slot.kubelet() {
			s.removePod(slot, p)
			s.scheduleSoon(slot.pool)
		}
	})
	return p
}
