package sim

import (
	"slices"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
)

func TestANewLeaderKeepsTheStoredStartsAndWritesToNoNode(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.pool(3, 12*time.Hour)
	s.runTo(time.Minute)
	assert.Equal(t, "writes of the first leader", s.writes, 3)
	s.crash()
	s.runTo(time.Hour)
	assert.Equal(t, "writes of both leaders", s.writes, 3)
}

func TestANodeThatIsNotManagedGetsNoState(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Scope: fleet.Scope{Filtered: true}, Age: due})
	s.runTo(time.Hour)
	assert.Equal(t, "writes", s.writes, 0)
}

func TestAnEarlyCordonLeavesTheNodeInLoadBalancersAndIsLiftedDuringAPause(t *testing.T) {
	s := oldAndYoung(t)
	s.Settings.Default.CordonAhead = 3 * time.Hour
	slot := s.slots["n-01"]
	s.pauseAt(time.Hour, 10*time.Minute)
	for i, want := range []bool{true, false, true} {
		s.runTo(55*time.Minute + time.Duration(i)*10*time.Minute)
		if n := slot.node; n.Cordoned != want || n.Excluded || n.Retiring() {
			t.Errorf("at %s the marks are %+v\n%s", s.now, n.Marks, s.tail(slot.name))
		}
	}
}

func TestPlaceholdersAreRemovedWhenTheirRetirementIsNoLongerWanted(t *testing.T) {
	waitingForRoom := func(t *testing.T) *testWorld {
		s := newTestWorld(t, defaults(t, "", ""), 1)
		_, names := s.spotPool(Pool{Size: 2, Capacity: 1})
		s.AddApp(web, names...)
		s.request(fleet.Request{}, "n-1")
		s.runTo(time.Minute)
		assert.Equal(t, "placeholders at first", len(s.placeholders), 1)
		return s
	}
	t.Run("during a pause", func(t *testing.T) {
		s := waitingForRoom(t)
		s.pauseAt(2*time.Minute, time.Hour)
		s.runTo(3 * time.Minute)
		assert.Equal(t, "placeholders during the pause", len(s.placeholders), 0)
		s.steer(fleet.Steering{})
		s.runTo(4 * time.Minute)
		assert.Equal(t, "placeholders after the pause", len(s.placeholders), 1)
		s.want(nodeActs)
	})
	t.Run("by the next leader", func(t *testing.T) {
		s := waitingForRoom(t)
		s.downtime = time.Minute
		s.crash()
		s.edit(s.slots["n-1"], func(n *fleet.Node) { n.Request = fleet.Request{} })
		s.runTo(3 * time.Minute)
		assert.Equal(t, "placeholders", len(s.placeholders), 0)
		s.want(nodeActs)
	})
}

func TestADrainThatTimesOutNamesThePodAndItsPDB(t *testing.T) {
	s, slot := spotNode(t)
	s.AddBlockedPod(slot.name, "db", "db", monday.Add(day))
	s.runTo(6 * time.Minute)
	assert.Contains(t, s.wantEnded(fleet.Failed, true).Message, "timed out", "pod default/db", "disruption budget db")
}

func TestABlockedPodThatIsDeletedForAPreemptionIsReported(t *testing.T) {
	s, slot := spotWorld(t, "")
	s.urgent[slot.vm.ID] = true
	s.place(slot, fleet.Pod{Name: "db", Grace: 10 * time.Second}, time.Second).pdb = "db"
	s.Preempt(slot.name)
	s.runTo(warningTime)
	deleted := s.eventsOf(fleet.ReasonPodDeleted)
	if len(deleted) != 1 {
		t.Fatalf("want one event about a deleted pod\n%s", s.tail(""))
	}
	assert.Contains(t, deleted[0].Message, "default/db")
}

func TestADeletionThatTimesOutIsRepeatedWithTheSameRequestID(t *testing.T) {
	s, slot := oneNode(t, "", due)
	var ids []string
	s.chooseFault = func(r request) fault {
		if r.name != "delete VM" {
			return noFault
		}
		if ids = append(ids, slot.node.State.Retirement.RequestID); len(ids) < 3 {
			return timeout
		}
		return noFault
	}
	s.runTo(5 * time.Minute)
	if s.wantEnded(fleet.Recycled, false); len(ids) != 3 || len(slices.Compact(slices.Clone(ids))) != 1 {
		t.Errorf("the request ids are %q, want the same one three times", ids)
	}
}

func TestADeletionThatWasAcceptedIsFinishedAfterTheWindowHasClosed(t *testing.T) {
	s, _ := oneNode(t, "00:00-00:06", 12*time.Hour)
	s.failRequests("get operation", failure)
	s.afterEach(actDeleteVM, func() {
		s.downtime = 10 * time.Minute
		s.crash()
		s.chooseFault = nil
	})
	s.slots["n-1"].pool.KeepsNodes, s.faults.stockOutUntil = true, monday.Add(day)
	s.runTo(12 * time.Minute)
	s.wantEnded(fleet.Recycled, false)
	assert.Equal(t, "deletions of the VM", len(s.actsOf(actDeleteVM)), 1)
	assert.Equal(t, "deletions of the Node", len(s.actsOf(actDeleteNode)), 1)
}

func TestANodeThatIsNotManagedIsUncordonedWhenItsEventIsOver(t *testing.T) {
	const event, reboot = 10 * time.Minute, 20 * time.Minute
	for rebooted, uncordon := range map[bool]time.Duration{true: reboot, false: event + time.Hour} {
		s := newTestWorld(t, defaults(t, "", ""), 1)
		slot := s.slots[s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Scope: fleet.Scope{Filtered: true}})[0]]
		s.announce(slot, fleet.Reboots, event)
		s.edit(slot, func(n *fleet.Node) { n.Notices[0].BootID = n.BootID })
		if rebooted {
			s.in(reboot, func() { s.edit(slot, func(n *fleet.Node) { n.BootID = "rebooted" }) })
		}
		s.runTo(2 * time.Hour)
		s.want(nodeActs, timedAct{what: actCordon}, timedAct{at: uncordon, what: actUncordon})
	}
}

func TestARebalanceRecommendationDoesOnlyWhatWasAskedForWithinTheBudget(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.faults.observe = s.noteAct // the promises know nothing of rebalance recommendations
	for _, name := range s.AddPool(Pool{Name: "n", Size: 2, Zones: []string{"a"}, Class: fleet.Spot, Scope: fleet.Scope{Filtered: true}, Age: time.Hour}) {
		s.edit(s.slots[name], func(n *fleet.Node) {
			n.Notices = []fleet.Notice{{ID: "rebalance", Kind: fleet.Rebalance, Source: fleet.SourceIMDS, Seen: s.now}}
		})
	}
	acts := []string{actCordon, actUncordon, actEvict, actDeleteVM}
	s.runTo(time.Minute)
	s.want(acts)

	s.Settings.Notices.RebalanceCordon = true
	s.crash()
	s.runTo(2 * time.Minute)
	cordon := timedAct{at: time.Minute, what: actCordon}
	s.want(acts, cordon)
	s.wantEnded(fleet.Cordoned, false)

	s.Settings.Notices.Rebalance = true
	s.crash()
	s.runTo(time.Hour)
	s.want(acts, cordon, timedAct{at: 2 * time.Minute, what: actEvict, pod: "app", grace: 2 * time.Minute})
	assert.Contains(t, s.Plan().Entries[1].Note, "budget (MAX_UNAVAILABLE) is used up")
}

// scaledIn returns a node with a terminate hook, and a pod that takes this long to exit.
func scaledIn(t *testing.T, exit time.Duration) (*testWorld, *slot) {
	s, slot := spotWorld(t, "")
	s.urgent[slot.vm.ID] = true
	s.place(slot, fleet.Pod{Name: "job", Grace: time.Hour}, exit)
	s.terminateWithHook(slot)
	return s, slot
}

func TestTheDelayOfAHookIsCountedFromTheEndOfTheDrain(t *testing.T) {
	s, _ := scaledIn(t, 2*time.Minute)
	s.Settings.Notices.HookDelay = 30 * time.Second
	s.runTo(10 * time.Minute)
	s.want([]string{actCompleteHook}, timedAct{at: 150 * time.Second, what: actCompleteHook})
	assert.Equal(t, "events about the completion", len(s.eventsOf(fleet.ReasonHookCompleted)), 1)
}

func TestAHookIsCompletedWhenItsNodeVanishesDuringTheDrain(t *testing.T) {
	s, slot := scaledIn(t, 10*time.Minute)
	s.in(30*time.Second, func() { s.publish(slot, nil) })
	s.runTo(40 * time.Second)
	s.want([]string{actCompleteHook}, timedAct{at: 30 * time.Second, what: actCompleteHook})
	if ended := s.eventsOf(fleet.ReasonEnded); len(ended) != 1 || ended[0].Result != fleet.Vanished {
		t.Errorf("the events are\n%s", s.tail(""))
	}
}

func TestAHookThatEndsDuringTheDrainIsWarnedOf(t *testing.T) {
	s, _ := scaledIn(t, 10*time.Minute)
	s.in(30*time.Second, func() { clear(s.lifecycleActions) })
	s.runTo(2 * time.Minute)
	s.wantOneProblem("HEARTBEAT_INTERVAL")
}

func TestCordonOnlyEvictsNothingAndStillCompletesTheHook(t *testing.T) {
	s, _ := scaledIn(t, time.Second)
	s.faults.observe = s.noteAct // the promises know nothing of CORDON_ONLY
	s.Settings.Notices.CordonOnly = true
	s.runTo(time.Second)
	s.want([]string{actCordon, actEvict, actDeletePod, actCompleteHook}, timedAct{what: actCordon}, timedAct{what: actCompleteHook})
	s.wantEnded(fleet.Cordoned, false)
}

func TestCordonOnlyEvictsNothingForAPreemption(t *testing.T) {
	s := preempted(t)
	s.Settings.Notices.CordonOnly = true
	s.runTo(warningTime - time.Second)
	s.want([]string{actCordon, actEvict, actDeletePod}, timedAct{what: actCordon})
	s.wantEnded(fleet.Cordoned, false)
}

func TestARetirementGoesOnWithAWarningIfTheSchedulerIgnoresItsPlaceholders(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	pool, _ := s.spotPool(Pool{Size: 2, Capacity: 1})
	s.AddApp(web, "n-1")
	s.runTo(time.Minute)
	pool.scheduling = true // no further pass of the scheduler is started
	s.request(fleet.Request{}, "n-1")
	s.runTo(2 * time.Minute)
	s.want([]string{actCordon}, timedAct{at: 90 * time.Second, what: actCordon})
	warnings := s.eventsOf(fleet.ReasonNoRoom)
	if len(warnings) != 1 {
		t.Fatalf("want one warning\n%s", s.tail(""))
	}
	assert.Contains(t, warnings[0].Message, "the scheduler has not looked")
}
