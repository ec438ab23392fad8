package sim

import (
	"slices"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// These tests are about what happens while the controller is killed or cut off.

func TestAnOutcomeNamesItsOwnVMAfterTheNextHasTakenOverTheNode(t *testing.T) {
	for name, scope := range map[string]fleet.Scope{"never looked up": {Filtered: true}, "looked up only afterwards": managed} {
		for gap, interrupt := range map[string]func(*testWorld){
			"cut off": func(s *testWorld) { s.outage(5 * time.Minute) },
			"killed":  (*testWorld).crash,
		} {
			t.Run(name+", "+gap, func(t *testing.T) {
				s := newTestWorld(t, defaults(t, "", ""), 1)
				s.downtime = 5 * time.Minute
				s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Spot, Scope: scope, KeepsNodes: true})
				vm := s.slots["n-1"].vm.ID
				s.urgent[vm] = true
				s.faults.lookupError = errInjected
				s.Preempt("n-1")
				s.in(3*time.Second, func() { interrupt(s) })
				s.in(time.Minute, func() { s.faults.lookupError = nil })
				// The next VM is looked up before the end of the retirement can be stored.
				s.in(5*time.Minute, func() { s.failRequests("patch Node", failure) })
				s.in(7*time.Minute, func() { s.chooseFault = nil })
				s.runTo(10 * time.Minute)
				if next := s.slots["n-1"].vm.ID; len(s.outcomesOf(next)) > 0 || len(s.outcomesOf(vm, fleet.Cancelled)) != 1 {
					t.Errorf("want the retirement of %s, and nothing of %s: %+v", vm, next, s.outcomes())
				}
			})
		}
	}
}

func TestThatThereWasNoOutageIsStoredAtOnceIfTheLedgerWorksAgain(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.downtime = 10 * time.Minute
	s.AddPool(Pool{Name: "n", Size: 2, Zones: []string{"a"}, Class: fleet.Spot, Scope: managed, Capacity: 4})
	s.AddApp(web, "n-1", "n-2")
	s.runTo(time.Minute)
	s.chooseFault = func(r request) fault {
		if r.name != "update ledger" {
			return noFault
		}
		s.chooseFault = nil
		return failure
	}
	s.urgent[s.slots["n-1"].vm.ID] = true
	s.Preempt("n-1")
	s.in(500*time.Millisecond, s.crash)
	// The next leader cannot tell from the pods that one has served throughout.
	s.in(5*time.Minute, func() { s.rollOut(s.apps["web"]) })
	s.runTo(20 * time.Minute)
	if len(s.actsOf(actEvict)) != 1 || len(s.eventsOf(fleet.ReasonWorkloadDown)) > 0 {
		t.Errorf("want one eviction and no outage\n%s", s.tail(""))
	}
}

func TestAVMThatTakesOverANodeDuringItsDrainIsRetiredInTime(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.Settings.Default.MaxAge, s.Settings.Default.MinAge = 0, 0
	s.downtime, s.faults.deleteOnly = 30*time.Minute, true
	s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, KeepsNodes: true, Age: time.Hour})
	slot := s.slots["n-1"]
	s.runTo(time.Minute)
	s.request(fleet.Request{Now: true}, "n-1")
	s.runUntilFirst(actCordon, time.Second)
	s.crash()
	s.reclaim(slot, slot.vm, Preempted)
	s.runTo(25 * time.Hour)
	if r := s.Report(); r.Expired > 0 || r.Recycled != 1 {
		t.Errorf("%d VMs expired and %d were recycled, want 0 and 1\n%s", r.Expired, r.Recycled, s.tail(""))
	}
}

func TestADrainThatIsResumedLateRemembersThatALastPodHadNoRoom(t *testing.T) {
	for name, interrupt := range map[string]func(*testWorld){
		"cut off": func(s *testWorld) { s.outage(20 * time.Minute) },
		"killed":  (*testWorld).crash,
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := loneMember(t, 1, "")
			s.downtime, s.faults.lag = 20*time.Minute, 5*time.Second
			s.AddPool(Pool{Name: "other", Size: 1, Zones: []string{"a"}, Capacity: 1})
			filler := named("filler", web)
			filler.Pod.Priority = -1
			s.AddApp(filler, "other-1")
			s.runUntilFirst(actEvict, 30*time.Second)
			interrupt(s)
			s.runTo(3 * time.Hour)
			attempt := s.slots["n-1"].node.State.FailedAttempt
			if len(s.actsOf(actEvict)) != 1 || attempt == nil || !slices.Contains(attempt.NoRoomFor, s.apps["db"].id()) {
				t.Errorf("the evictions are %v, and the failed attempt is %+v\n%s", s.actsOf(actEvict), attempt, s.tail(""))
			}
		})
	}
}
