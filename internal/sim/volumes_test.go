package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// localVolume is a volume on one VM, and the StatefulSet's pod that uses it.
type localVolume struct {
	slot       *slot
	vm         *machine
	pod        fleet.Pod
	disposable bool
	markedAt   time.Time
	// deleted means that we have asked for its VM's deletion while the data was wanted.
	deleted bool
}

func (v *localVolume) running() *pod {
	i := slices.IndexFunc(v.slot.pods, func(p *pod) bool { return p.Name == v.pod.Name })
	if i < 0 {
		return nil
	}
	return v.slot.pods[i]
}

// addLocalVolume starts a pod with a local volume. Whenever the pod has gone, it comes back as soon as its node takes pods.
func (s *testWorld) addLocalVolume(slot *slot) *localVolume {
	name := fmt.Sprint("db-", len(s.localVolumes))
	claim := "default/data-" + name
	v := &localVolume{slot: slot, vm: slot.vm, pod: fleet.Pod{Namespace: "default", Name: name, Grace: 30 * time.Second, Claims: []string{claim}}}
	s.localVolumes, s.claims[claim] = append(s.localVolumes, v), fleet.Claim{Volume: "pv-" + name, Local: true}
	slot.vm.statefulPods = append(slot.vm.statefulPods, v.pod)
	s.addPod(slot, v.pod)
	s.noteSurpriseInPods()
	var restart func()
	restart = func() {
		if slot.vm != v.vm || v.disposable {
			return
		}
		if slot.takesPods() && v.running() == nil {
			s.addPod(slot, v.pod)
		}
		s.in(time.Minute, restart)
	}
	s.in(time.Minute, restart)
	return v
}

func (s *testWorld) markDisposable(v *localVolume) {
	claim := s.claims[v.pod.Claims[0]]
	claim.Policy = fleet.DataDisposable
	s.claims[v.pod.Claims[0]], v.disposable, v.markedAt = claim, true, cmp.Or(v.markedAt, s.now)
	s.noteSurpriseInPods()
}

// volumeWorld has two nodes without a deadline, and a local volume on the first.
func volumeWorld(t *testing.T) (*testWorld, *localVolume) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.spotPool(Pool{Size: 2})
	v := s.addLocalVolume(s.slots["n-1"])
	s.runTo(time.Minute)
	return s, v
}

// wantLocalData checks that there was one LocalData warning, with these parts.
func (s *testWorld) wantLocalData(parts ...string) fleet.Event {
	s.t.Helper()
	warnings := s.eventsOf(fleet.ReasonLocalData)
	if len(warnings) != 1 {
		s.t.Fatalf("%d LocalData warnings\n%s", len(warnings), s.tail(""))
	}
	for _, part := range parts {
		if !strings.Contains(warnings[0].Message, part) {
			s.t.Errorf("the warning lacks %q: %s", part, warnings[0].Message)
		}
	}
	return warnings[0]
}

func (s *testWorld) wantDataLost(want bool) {
	s.t.Helper()
	lost := func(d fleet.Disruption) bool { return d.Reason == fleet.ReasonLocalData }
	got := slices.ContainsFunc(s.eventsOf(fleet.ReasonEnded), func(e fleet.Event) bool { return slices.ContainsFunc(e.Disruptions, lost) })
	if got != want {
		s.t.Fatalf("a result says that data was lost: %t, want %t\n%s", got, want, s.tail(""))
	}
}

func TestALocalVolumeKeepsItsVMUntilItIsMarkedDisposable(t *testing.T) {
	for name, makeDue := range map[string]func(*testWorld){
		"a request":      func(s *testWorld) { s.request(fleet.Request{}, "n-1", "n-2") },
		"a request, now": func(s *testWorld) { s.request(fleet.Request{Now: true}, "n-1", "n-2") },
		"MAX_AGE":        func(s *testWorld) { s.Settings.Default.MaxAge = 4 * time.Hour; s.crash() },
		"a forcing drain": func(s *testWorld) {
			s.Settings.Default.OnDrainTimeout = plan.Force
			s.request(fleet.Request{}, "n-1", "n-2")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, v := volumeWorld(t)
			makeDue(s)
			s.runTo(4 * time.Hour)
			s.wantRecycled(1)
			s.wantLocalData("default/db-0", "default/data-db-0", fleet.DisposableData, "--force")
			if !s.lastCordon(v.slot).IsZero() || v.slot.node.Tainted {
				t.Errorf("the node was cordoned or is tainted\n%s", s.tail("n-1"))
			}
			preview := plan.Preview(s.Settings, fleet.Snapshot{Nodes: []*fleet.Node{v.slot.node}}, s.now).Entries[0]
			if !preview.Held() || !strings.Contains(preview.Note, "local volume") {
				t.Errorf("the plan shows %+v", preview)
			}
			s.markDisposable(v)
			s.runTo(4*time.Hour + 10*time.Minute)
			s.wantRecycled(2)
			s.wantDataLost(false)
		})
	}
}

func TestARepairOrAForcedRequestDeletesALocalVolumeAndSaysSo(t *testing.T) {
	for name, force := range map[string]func(*testWorld){
		"forced": func(s *testWorld) { s.request(fleet.Request{Force: true}, "n-1") },
		"repair": func(s *testWorld) { s.Settings.Default.Repair.Enabled = true; s.killKubelet("n-1") },
	} {
		for _, readError := range []error{nil, fleet.ErrDenied, errInjected} {
			t.Run(fmt.Sprint(name, " ", readError), func(t *testing.T) {
				s, _ := volumeWorld(t)
				s.faults.claimsError = readError
				force(s)
				s.runTo(time.Hour)
				s.wantRecycled(1)
				s.wantDataLost(true)
			})
		}
	}
}

func TestALocalVolumeIsKeptUntilTheCloudsDeadlineIsNear(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.Settings.Default.MaxAge = 12 * time.Hour
	v := s.addLocalVolume(s.slots[s.pool(1, 0)[0]])
	s.runTo(23*time.Hour - time.Second)
	s.wantRecycled(0)
	s.wantLocalData("takes this VM at Tue 3 Mar 00:00", "kept until Mon 2 Mar 23:00")
	s.runTo(day)
	s.wantRecycled(1)
	s.wantDataLost(true)
	if len(v.slot.node.State.LocalVolumes) > 0 {
		t.Errorf("the replacement has inherited %v", v.slot.node.State.LocalVolumes)
	}
}

func TestALocalVolumeThatNoWindowCanSaveIsLeftToTheCloudWithAWarning(t *testing.T) {
	s := newTestWorld(t, defaults(t, "18:00-20:00", ""), 1)
	s.addLocalVolume(s.slots[s.pool(1, 0)[0]])
	s.runTo(19*time.Hour + 30*time.Minute)
	s.wantLocalData()
	if risks := s.eventsOf(fleet.ReasonNodeAtRisk); len(risks) != 1 || !strings.Contains(risks[0].Message, "local volume") {
		t.Errorf("the risks are %+v", risks)
	}
	s.runTo(day + time.Hour)
	s.wantRecycled(0)
}

func TestAPodThatComesLateKeepsTheVM(t *testing.T) {
	for _, phase := range []fleet.Phase{fleet.Draining, fleet.Detaching} {
		t.Run(string(phase), func(t *testing.T) {
			s := newTestWorld(t, defaults(t, "", ""), 1)
			s.spotPool(Pool{Size: 2})
			slot := s.slots["n-1"]
			slot.attachedUntil = monday.Add(time.Hour)
			s.runTo(time.Minute)
			s.request(fleet.Request{}, "n-1")
			for slot.node.Phase() != phase && s.now.Before(slot.attachedUntil) {
				s.runTo(s.now.Sub(monday) + time.Second)
			}
			first := s.addLocalVolume(slot).running()
			s.runTo(time.Hour)
			s.wantRecycled(0)
			s.wantLocalData()
			if slot.node.Cordoned || first.Terminating() || len(s.actsOf(actCordon)) != 1 {
				t.Errorf("the node is cordoned, or the pod was evicted\n%s", s.tail(""))
			}
		})
	}
}

func TestAVolumeThatCannotBeReadKeepsTheVM(t *testing.T) {
	for _, readError := range []error{fleet.ErrDenied, errInjected} {
		s, v := volumeWorld(t)
		s.claims[v.pod.Claims[0]], v.disposable = fleet.Claim{Volume: "zonal"}, true
		s.faults.claimsError = readError
		s.request(fleet.Request{}, "n-1")
		s.runTo(time.Hour)
		if len(s.actsOf(actCordon)) > 0 {
			t.Fatalf("%v: the node was cordoned", readError)
		}
		if fleet.Permanent(readError) {
			s.wantLocalData("could not be read", "get persistentvolumeclaims and persistentvolumes")
		}
		s.faults.claimsError = nil
		s.runTo(2 * time.Hour)
		s.wantRecycled(1)
		s.wantDataLost(false)
	}
}

func TestALocalVolumeCountsWhileItsPodRestartsAndNotForLonger(t *testing.T) {
	s, v := volumeWorld(t)
	s.request(fleet.Request{}, "n-1")
	s.runTo(time.Hour)
	// A second pod calls the same volume disposable, which must not count while the first is away.
	s.addPod(v.slot, fleet.Pod{Name: "backup", Grace: time.Minute, Claims: v.pod.Claims, DataPolicy: fleet.DataDisposable})
	v.disposable = true // the pod is not started again
	s.removePod(v.slot, v.running())
	s.runTo(time.Hour + 4*time.Minute)
	s.crash()
	s.runTo(time.Hour + 8*time.Minute)
	if len(s.actsOf(actCordon)) > 0 {
		t.Fatalf("the node was cordoned\n%s", s.tail(""))
	}
	s.runTo(time.Hour + 20*time.Minute)
	s.wantRecycled(1)
}

func TestALocalVolumeCountsWhileItsNodeIsNotReady(t *testing.T) {
	s, v := volumeWorld(t)
	s.Settings.Default.Repair.Enabled = true
	s.request(fleet.Request{}, "n-1")
	s.runTo(10 * time.Minute)
	s.killKubelet("n-1")
	s.runTo(12 * time.Minute)
	s.removePod(v.slot, v.running())
	s.runTo(time.Hour)
	s.wantRecycled(1)
	s.wantDataLost(true)
}

func TestAnAnnotationOnThePodMakesItsVolumeDisposable(t *testing.T) {
	for claimPolicy, recycled := range map[fleet.DataPolicy]int{fleet.DataUnmarked: 1, fleet.DataKept: 0} {
		s, v := volumeWorld(t)
		s.request(fleet.Request{}, "n-1")
		s.runTo(time.Hour)
		s.claims[v.pod.Claims[0]] = fleet.Claim{Volume: "pv-db-0", Local: true, Policy: claimPolicy}
		v.running().DataPolicy, v.disposable = fleet.DataDisposable, true
		s.runTo(time.Hour + 10*time.Minute)
		s.wantRecycled(recycled)
	}
}

func TestMaintenanceDrainsANodeWithALocalVolumeAndKeepsItsVM(t *testing.T) {
	s, v := volumeWorld(t)
	s.urgent[v.vm.ID] = true
	s.ScheduleMaintenance("n-1", monday.Add(2*time.Hour))
	s.runTo(2*time.Hour - 2*time.Minute)
	if v.running() != nil || v.slot.node.Phase() != fleet.Waiting {
		t.Fatalf("the node is not drained\n%s", s.tail(""))
	}
	// The pod has been evicted, and its data is still there.
	s.request(fleet.Request{Now: true}, "n-1")
	s.runTo(2*time.Hour - time.Second)
	s.wantRecycled(0)
}

// drainedVolumeWorld is a volumeWorld in which a person has drained the first node, so that its pod is Pending.
func drainedVolumeWorld(t *testing.T) (*testWorld, *localVolume) {
	s, v := volumeWorld(t)
	s.cordonByHand("n-1")
	s.removePod(v.slot, v.running())
	s.runTo(20 * time.Minute)
	return s, v
}

func TestALocalVolumeKeepsACordonedNodeThatItsPodCannotComeBackTo(t *testing.T) {
	for name, release := range map[string]func(*testWorld, *localVolume){
		"the claim is annotated": (*testWorld).markDisposable,
		"the Pending pod is annotated": func(_ *testWorld, v *localVolume) {
			v.vm.statefulPods[0].DataPolicy, v.disposable = fleet.DataDisposable, true
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, v := drainedVolumeWorld(t)
			s.request(fleet.Request{}, "n-1")
			s.runTo(4 * time.Hour)
			s.wantRecycled(0)
			s.wantLocalData("default/db-0", "default/data-db-0")
			release(s, v)
			s.runTo(5 * time.Hour)
			s.wantRecycled(1)
			s.wantDataLost(false)
		})
	}
}

func TestAForcedRequestNamesTheVolumeOfAPendingPod(t *testing.T) {
	s, _ := drainedVolumeWorld(t)
	s.request(fleet.Request{Force: true}, "n-1")
	s.runTo(time.Hour)
	s.wantRecycled(1)
	s.wantDataLost(true)
}

func TestADrainWaitsForAClaimThatANewLeaderCannotRead(t *testing.T) {
	for name, failsFor := range map[string]time.Duration{"for a moment": time.Second, "for good": day} {
		t.Run(name, func(t *testing.T) {
			s, v := volumeWorld(t)
			s.claims[v.pod.Claims[0]], v.disposable = fleet.Claim{Volume: "zonal"}, true
			s.removePod(v.slot, v.running())
			v.pod.Grace = 3 * time.Minute
			s.place(v.slot, v.pod, 2*time.Minute)
			s.request(fleet.Request{}, "n-1")
			runUntil := func(done func() bool) {
				for !done() && s.now.Sub(monday) < time.Hour {
					s.runTo(s.now.Sub(monday) + 100*time.Millisecond)
				}
			}
			runUntil(func() bool { return v.running().Terminating() })
			s.crash()
			s.faults.claimsError = errInjected
			runUntil(func() bool { return len(s.eventsOf(fleet.ReasonRetrying)) > 0 })
			s.in(failsFor, func() { s.faults.claimsError = nil })
			s.runTo(2 * time.Hour)
			if len(s.eventsOf(fleet.ReasonLocalData)) > 0 || len(s.outcomes()) != 1 || v.slot.node.Cordoned {
				t.Errorf("there is a false warning, another attempt or a cordon\n%s", s.tail("n-1"))
			}
		})
	}
}
