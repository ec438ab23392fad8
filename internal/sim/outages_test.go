package sim

import (
	"slices"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// failInTurn gives the first requests of one name these faults, one each.
func (s *testWorld) failInTurn(name string, faults ...fault) {
	s.chooseFault = func(r request) fault {
		if r.name != name || len(faults) == 0 {
			return noFault
		}
		next := faults[0]
		faults = faults[1:]
		return next
	}
}

// wantOutagesAfter checks the pods that the history's outages name. The world itself checks their seconds.
func (s *testWorld) wantOutagesAfter(pods ...string) {
	s.t.Helper()
	var got []string
	for _, o := range s.outcomes() {
		for _, d := range o.Outages() {
			got = append(got, d.Pod)
		}
	}
	if !slices.Equal(got, pods) {
		s.t.Errorf("the outages name %v, want %v\n%s", got, pods, s.tail(""))
	}
}

// loneApp returns a world with one new node, which has the only pod of an app.
func loneApp(t *testing.T, a App) (*testWorld, *slot) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	slot := s.slots[s.fullPool(1, 3, time.Hour)[0]]
	s.AddApp(a, slot.name)
	s.runTo(time.Minute)
	s.urgent[slot.vm.ID] = true
	return s, slot
}

func TestAnOutageIsKeptIfItsReplacementIsEvictedBeforeAnyLeaderHasReadThePods(t *testing.T) {
	for name, c := range map[string]struct {
		preStop   bool
		evictions []fault
	}{
		"the replacement has a preStop hook":          {true, []fault{crashAfter}},
		"two leaders are killed before they evict it": {false, []fault{crashAfter, crashBefore, crashBefore}},
	} {
		t.Run(name, func(t *testing.T) {
			tolerant := web
			tolerant.Pod.ToleratesCordon, tolerant.PreStop = true, c.preStop
			s, slot := loneApp(t, tolerant)
			s.faults.lag, s.downtime = 20*time.Second, 15*time.Second
			s.failInTurn("evict pod", c.evictions...)
			s.terminateWithHook(slot)
			s.runTo(20 * time.Minute)
			s.wantOutagesAfter("default/web-0", "default/web-1")
		})
	}
}

func TestAPodThatBecomesReadyWhileItsEvictionIsOnItsWayHasAnOutage(t *testing.T) {
	s, slot := loneApp(t, web)
	s.terminate(slot, s.apps["web"].pods[0], time.Second)
	s.runTo(time.Minute + web.Startup/2)
	s.chooseFault = func(r request) fault {
		if r.name == "evict pod" {
			s.hang(t.Context())
		}
		return noFault
	}
	s.terminateWithHook(slot)
	s.runTo(20 * time.Minute)
	s.wantOutagesAfter("default/web-1")
}

func TestAPodOnAVMThatTheLastLeaderHasDeletedDoesNotHideAnOutage(t *testing.T) {
	s := pastMaxAge(t, 2, 3)
	tolerant := web
	tolerant.Pod.ToleratesCordon = true
	s.chooseFault = func(request) fault {
		if s.slots["n-1"].node.Phase() == fleet.Releasing {
			s.AddApp(tolerant, "n-1", "n-2") // too late for the drain
			s.chooseFault = nil
		}
		return noFault
	}
	s.runUntilFirst(actDeleteVM, 2*time.Second)
	s.crash()
	s.urgent[s.slots["n-2"].vm.ID] = true
	s.Preempt("n-2")
	s.runTo(20 * time.Minute)
	s.wantOutagesAfter("default/web-1")
}

func TestARefusedEvictionIsNotBlamedForAnOutageIfTheNodeCannotBeWrittenAfterIt(t *testing.T) {
	s := pastMaxAge(t, 2, 1)
	s.downtime = 5 * time.Minute
	s.AddApp(guarded(ofKind(fleet.KindStatefulSet, web), 1), "n-1")
	s.chooseFault = func(r request) fault {
		if len(s.actsOf(actEvict)) > 0 && (r.name == "patch Node" || r.name == "get Node") {
			return failure
		}
		return noFault
	}
	s.runUntilFirst(actEvict, 30*time.Second)
	s.crash()
	s.chooseFault = nil
	p := s.apps["web"].pods[0]
	s.terminate(p.slot, p, p.Grace)
	s.runTo(20 * time.Minute)
	s.wantOutagesAfter()
}

func TestAnUnansweredEvictionBeforeTheCordonIsStoredWithTheRetirement(t *testing.T) {
	s, slot := spotWorld(t, "")
	s.Settings.Default.LoadBalancerDelay = 20 * time.Second // so the drain does not look at the pods at once
	s.place(slot, fleet.Pod{Name: "batch", Grace: 10 * time.Second, RunsToEnd: true}, time.Second)
	s.runTo(time.Minute)
	s.chooseFault = func(r request) fault {
		switch r.name {
		case "patch Node", "evict pod":
			return lostReply
		case "update ledger":
			s.chooseFault = nil
			return crashAfter
		}
		return noFault
	}
	s.urgent[slot.vm.ID] = true
	s.terminateWithHook(slot)
	s.runTo(20 * time.Minute)
	named := func(o fleet.Outcome) bool {
		return slices.ContainsFunc(o.Disruptions, func(d fleet.Disruption) bool { return d.Reason == fleet.ReasonJobInterrupted })
	}
	if len(s.crashes) != 1 || !slices.ContainsFunc(s.outcomes(), named) {
		t.Errorf("after %d kills, the history has %+v\n%s", len(s.crashes), s.outcomes(), s.tail(""))
	}
}

func TestAWorkloadThatIsScaledToZeroWhileItsLastPodStillServesHasNoOutageUnderTheNextLeader(t *testing.T) {
	slow := web
	slow.PreStop, slow.Exit = true, 25*time.Second
	s, slot := loneApp(t, slow)
	s.place(slot, fleet.Pod{Name: "batch", Grace: 5 * time.Minute}, 5*time.Minute) // keeps the drain going
	s.terminateWithHook(slot)
	s.runUntilFirst(actEvict, 12*time.Second)
	s.scale(s.apps["web"], 0)
	s.runTo(3 * time.Minute)
	s.scale(s.apps["web"], 1)
	s.crash()
	s.runTo(20 * time.Minute)
	s.wantOutagesAfter()
}

func TestAPodThatCannotBeToldToStopIsDownFromWhenTheCloudTakesItsVM(t *testing.T) {
	s, slot := loneApp(t, web)
	s.chooseFault = func(r request) fault {
		if r.name == "evict pod" || r.name == "delete pod" {
			return failure
		}
		return noFault
	}
	s.Preempt(slot.name)
	s.runTo(20 * time.Minute)
	s.wantOutagesAfter("default/web-0")
}

func TestATerminatingPodWhoseKubeletIsDeadIsDownFromWhenItsVMIsDeleted(t *testing.T) {
	slow := web
	slow.PreStop, slow.Exit = true, 25*time.Second
	s, slot := loneApp(t, slow)
	s.ScheduleMaintenance(slot.name, s.now.Add(10*time.Minute))
	s.noticed[slot.vm.ID] = slot.vm.Notices
	s.runUntilFirst(actEvict, 20*time.Second)
	s.killKubelet(slot.name)
	s.runTo(30 * time.Minute)
	s.wantOutagesAfter("default/web-0")
}

func TestAnOutageCountsFromTheDeletionThatSucceedsIfTheWatchShowedThePodAsNotReadyAtAnEarlierOne(t *testing.T) {
	tolerant := web
	tolerant.Pod.ToleratesCordon = true
	s, slot := loneApp(t, tolerant)
	s.faults.lag, s.faults.failDeletions = 20*time.Second, 2
	s.ScheduleMaintenance(slot.name, s.now.Add(10*time.Minute))
	s.noticed[slot.vm.ID] = slot.vm.Notices
	s.runTo(30 * time.Minute)
	s.wantOutagesAfter("default/web-0", "default/web-1")
}

func TestAPodThatCannotBeToldToStopServesUntilTheLifecycleHookIsCompleted(t *testing.T) {
	s, slot := loneApp(t, web)
	s.Settings.Notices.HookDelay, s.faults.lag = 10*time.Second, 20*time.Second
	s.chooseFault = func(r request) fault {
		if r.name == "evict pod" || r.name == "delete pod" {
			return failure
		}
		return noFault
	}
	s.terminateWithHook(slot)
	s.runTo(time.Hour)
	s.wantOutagesAfter("default/web-0")
}
