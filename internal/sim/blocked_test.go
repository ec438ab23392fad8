package sim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// spotNode returns a world with one Spot node that is past MAX_AGE, and has no pods.
func spotNode(t *testing.T) (*testWorld, *slot) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.Settings.Default.MaxAge = day
	s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Spot, Scope: managed, Age: 2 * day, Capacity: 1})
	return s, s.slots["n-1"]
}

// afterEach calls react a second after each act of one sort.
func (s *testWorld) afterEach(what string, react func()) {
	observe := s.faults.observe
	s.faults.observe = func(a act) {
		if observe(a); a.what == what {
			s.in(time.Second, react)
		}
	}
}

func TestAPDBThatAnOperatorLiftsAfterTheCordonDoesNotKeepTheNode(t *testing.T) {
	s, slot := spotNode(t)
	primary := s.place(slot, fleet.Pod{Name: "primary", Grace: time.Minute}, time.Second)
	primary.pdb = "primary"
	s.afterEach(actCordon, func() { s.in(time.Minute, func() { primary.pdb = "" }) })
	s.runTo(3 * time.Minute)
	s.wantEnded(fleet.Recycled, false)
}

func TestAPodThatHasBeenTerminatingForHoursDoesNotHoldTheDrain(t *testing.T) {
	s, slot := spotNode(t)
	s.place(slot, fleet.Pod{Name: "stuck", Grace: time.Minute, Deletion: monday.Add(-8 * time.Hour), DeletionGrace: time.Minute}, day)
	s.place(slot, fleet.Pod{Name: "web", Grace: time.Minute}, 10*time.Second)
	s.runTo(time.Minute)
	s.wantEnded(fleet.Recycled, false)
}

func TestAPodThatComesStraightBackIsEvictedTwice(t *testing.T) {
	s, slot := spotNode(t)
	add := func() {
		s.place(slot, fleet.Pod{Name: "pinned", Owner: "pinned", Grace: time.Minute, Pinned: true}, 2*time.Second)
	}
	add()
	s.afterEach(actEvict, add)
	s.runTo(time.Minute)
	if s.wantEnded(fleet.Recycled, false); len(s.actsOf(actEvict)) != 2 {
		t.Errorf("the evictions are %v", s.actsOf(actEvict))
	}
}

func TestAPodThatToleratesTheCordonAndComesBackIsReportedAsNotDrained(t *testing.T) {
	s, slot := spotNode(t)
	spec := fleet.Pod{Name: "web-1", Grace: time.Minute, ToleratesCordon: true}
	s.place(slot, spec, 2*time.Second)
	s.afterEach(actEvict, func() {
		spec.Name = "web-2"
		s.place(slot, spec, 2*time.Second)
	})
	s.runTo(time.Minute)
	if ended := s.wantEnded(fleet.Undrained, true); !strings.Contains(ended.Message, "Not drained: pod default/web-2") {
		t.Errorf("the events are\n%s", s.tail(""))
	}
}

func TestAFailingListOfThePodsThatCameBackDoesNotDelayTheDeletion(t *testing.T) {
	s, slot := spotNode(t)
	s.afterEach(actCordon, func() { s.place(slot, fleet.Pod{Name: "web", Grace: time.Minute, ToleratesCordon: true}, time.Second) })
	s.chooseFault = func(r request) fault {
		if r.name == "list pods" && len(s.eventsOf(fleet.ReasonDrained)) > 0 && len(s.actsOf(actDeleteVM)) == 0 {
			return failure
		}
		return noFault
	}
	s.runTo(time.Minute)
	s.wantEnded(fleet.Undrained, true)
}

func TestMorePodsThanAreStoredAreReportedAsNotDrainedOnce(t *testing.T) {
	s, slot := oneNode(t, "", due)
	for i := range fleet.MaxDisruptions + 1 {
		s.place(slot, fleet.Pod{Name: fmt.Sprint("web-", i), Grace: time.Second}, time.Second)
	}
	s.chooseFault = func(r request) fault {
		if r.name == "evict pod" || r.name == "delete pod" {
			return failure
		}
		return noFault
	}
	s.runTo(15 * time.Minute)
	if warnings := s.eventsOf(fleet.ReasonPodsNotDrained); len(warnings) != 1 {
		t.Errorf("want one warning\n%s", s.tail(""))
	}
}

func TestPodsThatCameBackOnlyBecauseSomeoneUncordonedTheNodeAreAllEvicted(t *testing.T) {
	s, slot := oneNode(t, "", time.Hour)
	s.urgent = map[string]bool{slot.vm.ID: true}
	added := 0
	add := func() {
		added++
		s.place(slot, fleet.Pod{Name: fmt.Sprint("web-", added), Owner: "web", Grace: time.Minute}, 2*time.Second)
	}
	add()
	s.afterEach(actEvict, func() {
		if added < 3 {
			s.edit(slot, func(n *fleet.Node) { n.Cordoned = false })
			add()
		}
	})
	s.terminateWithHook(slot)
	s.runTo(time.Minute)
	if len(s.actsOf(actEvict)) != 3 {
		t.Errorf("the evictions are %v", s.actsOf(actEvict))
	}
}

func TestPodsThatCouldNotBeToldToStopAreReportedByName(t *testing.T) {
	s, slot := oneNode(t, "", due)
	s.place(slot, fleet.Pod{Name: "web", Grace: time.Minute}, time.Second)
	s.chooseFault = func(r request) fault {
		if r.name == "evict pod" || r.name == "delete pod" {
			return failure
		}
		return noFault
	}
	s.runTo(15 * time.Minute)
	if ended := s.wantEnded(fleet.Undrained, true); !strings.Contains(ended.Message, "Not drained: pod default/web") || len(s.eventsOf(fleet.ReasonDrained)) > 0 {
		t.Errorf("the events are\n%s", s.tail(""))
	}
}

func TestAnOverrideWhoseReplyIsLostIsReported(t *testing.T) {
	s, slot := oneNode(t, "", due)
	s.place(slot, fleet.Pod{Name: "db", Grace: time.Minute}, time.Second).pdb = "db"
	s.failRequests("delete pod", lostReply)
	s.runTo(15 * time.Minute)
	if s.wantEnded(fleet.Recycled, true); len(s.eventsOf(fleet.ReasonBudgetOverridden)) != 1 {
		t.Errorf("the events are\n%s", s.tail(""))
	}
}

func TestABlockedPodKeepsItsPDBUntilOurHoldOnATerminateHookEnds(t *testing.T) {
	s, slot := oneNode(t, "", time.Hour)
	s.urgent, s.Settings.Notices.HeartbeatUntil = map[string]bool{slot.vm.ID: true}, 30*time.Minute
	s.place(slot, fleet.Pod{Name: "db", Grace: time.Minute}, time.Hour).pdb = "db"
	s.terminateWithHook(slot)
	s.runTo(40 * time.Minute)
	s.want([]string{actDeletePod, actCompleteHook},
		timedAct{at: 29 * time.Minute, what: actDeletePod, pod: "db", grace: time.Minute}, timedAct{at: 30 * time.Minute, what: actCompleteHook})
	s.wantEnded(fleet.Drained, true)
}
