package sim

import (
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const upgrade = "GKE is draining it for an upgrade or a resize"

func (s *testWorld) cloudDrains(slot *slot, why string) {
	s.edit(slot, func(n *fleet.Node) { n.CloudDraining, n.Removing = why, why != "" })
}

func (s *testWorld) announce(slot *slot, effect fleet.Effect, in time.Duration) {
	s.urgent[slot.vm.ID] = true
	s.edit(slot, func(n *fleet.Node) {
		n.Notices = []fleet.Notice{{ID: "event", Kind: fleet.ScheduledEvent, Source: fleet.SourceSQS, Effect: effect, Deadline: s.now.Add(in), Ends: s.now.Add(in + time.Hour)}}
	})
}

// spotWorld has one Spot node, which has no deadline.
func spotWorld(t *testing.T, hours string) (*testWorld, *slot) {
	s := newTestWorld(t, defaults(t, hours, ""), 1)
	slot := s.slots[s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Spot, Scope: managed, Age: time.Hour})[0]]
	s.removePods(slot)
	return s, slot
}

func TestANodeThatTheCloudIsDrainingIsLeftToItButWarnedOfNearItsDeadline(t *testing.T) {
	s, slot := oneNode(t, "", 22*time.Hour)
	s.cloudDrains(slot, upgrade)
	s.ScheduleMaintenance(slot.name, monday.Add(time.Minute))
	s.runTo(115 * time.Minute)
	risks := s.eventsOf(fleet.ReasonNodeAtRisk)
	if len(s.acts) > 0 || len(risks) != 1 || !strings.Contains(risks[0].Message, upgrade) || !strings.Contains(s.Plan().Entries[0].Note, upgrade) {
		t.Errorf("acts %v, note %q\n%s", s.acts, s.Plan().Entries[0].Note, s.tail(""))
	}
}

func TestOurCordonStaysForAsLongAsTheCloudsDrainDependsOnIt(t *testing.T) {
	s, slot := spotWorld(t, "")
	s.place(slot, fleet.Pod{Name: "db", Grace: time.Minute}, time.Second).pdb = "db"
	s.edit(slot, func(n *fleet.Node) { n.Request = fleet.Request{ID: "true"} })
	s.runTo(time.Minute)
	s.cloudDrains(slot, upgrade)
	s.runTo(30 * time.Minute)
	if slot.node.Retiring() || !slot.node.Cordoned {
		t.Fatalf("retiring: %t, cordoned: %t\n%s", slot.node.Retiring(), slot.node.Cordoned, s.tail(""))
	}
	s.edit(slot, func(n *fleet.Node) { n.Request = fleet.Request{} })
	s.cloudDrains(slot, "")
	s.runTo(time.Hour)
	s.want([]string{actUncordon}, timedAct{at: 30 * time.Minute, what: actUncordon})
}

func TestMaintenanceAtShortNoticeLeavesAPodItsGraceAndItsVM(t *testing.T) {
	s, slot := spotWorld(t, "")
	s.urgent[slot.vm.ID] = true
	s.place(slot, fleet.Pod{Name: "training", Grace: 40 * time.Minute}, 30*time.Minute)
	s.ScheduleMaintenance(slot.name, monday.Add(5*time.Minute))
	s.runTo(time.Hour)
	evictions, deletions := s.actsOf(actEvict), s.actsOf(actDeleteVM)
	if evictions[0].grace != 40*time.Minute || evictions[0].at > time.Minute || len(s.actsOf(actDeletePod)) > 0 || len(deletions) != 1 || deletions[0].at < 30*time.Minute {
		t.Errorf("acts: %v", s.acts)
	}
}

func TestAPreemptionLeavesAPodTheGraceThatGKEMayGiveAndReportsIfTheVMStopsFirst(t *testing.T) {
	s, slot := spotWorld(t, "")
	s.urgent[slot.vm.ID] = true
	s.place(slot, fleet.Pod{Name: "web", Grace: 110 * time.Second}, 100*time.Second)
	s.Preempt(slot.name)
	s.runTo(10 * time.Minute)
	s.want(podActs, timedAct{what: actEvict, pod: "web", grace: 110 * time.Second})
	if ended := s.wantEnded(fleet.Drained, true); !strings.Contains(ended.Message, "default/web") {
		t.Errorf("the result is %q", ended.Message)
	}
}

func TestAProtectedPodIsEvictedAtOnceOnASpotWarning(t *testing.T) {
	s, slot := spotWorld(t, "")
	s.urgent[slot.vm.ID] = true
	s.place(slot, fleet.Pod{Name: "job", Grace: 5 * time.Second, Protected: "its annotation"}, time.Second)
	s.Preempt(slot.name)
	s.runTo(time.Minute)
	s.want(podActs, timedAct{what: actEvict, pod: "job", grace: 5 * time.Second})
}

func TestAVMOutlastsTheConnectionsOfLoadBalancers(t *testing.T) {
	for has, want := range map[bool]time.Duration{false: 5 * time.Second, true: 30 * time.Second} {
		s, _ := oneNode(t, "", due)
		s.loadBalancers = has
		s.runTo(time.Minute)
		s.want([]string{actDeleteVM}, timedAct{at: want, what: actDeleteVM})
	}
}

func TestAGroupThatShrinksForLackOfVMsHaltsThePool(t *testing.T) {
	for name, denied := range map[string]error{"with the cloud's reason": nil, "by its Pending pods": fleet.ErrDenied} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorld(t, defaults(t, "", ""), 1)
			s.Settings.Default.MaxAge, s.Settings.Default.MakeRoom = 2*time.Hour, false
			nodes := s.AddPool(Pool{Name: "n", Size: 3, Zones: []string{"a"}, Class: fleet.Spot, Scope: managed, Age: day, Capacity: 1})
			s.AddApp(App{Name: "web", Strategy: &Strategy{MaxUnavailable: 1}, Pod: fleet.Pod{Grace: time.Second}, Startup: time.Second}, nodes...)
			s.faults.stockOutUntil, s.faults.groupErrorsDenied = monday.Add(day), denied
			s.afterEach(actDeleteVM, func() {
				deleted := s.slots[s.acts[len(s.acts)-1].node]
				s.in(3*time.Minute, func() { s.shrinkGroup(deleted) })
			})
			s.runTo(6 * time.Hour)
			late := s.eventsOf(fleet.ReasonReplacementLate)
			if len(s.actsOf(actDeleteVM)) != 1 || len(late) != 1 || denied == nil && (!strings.Contains(late[0].Message, "no capacity") || late[0].Time.After(monday.Add(6*time.Minute))) {
				t.Errorf("deleted %v\n%s", s.actsOf(actDeleteVM), s.tail(""))
			}
		})
	}
}

func TestFailingHardwareIsLeftAtTheFirstAllowedTimeAndARebootLateAndWithItsVM(t *testing.T) {
	const eventIn = 5*day + 12*time.Hour
	for name, c := range map[string]struct {
		effect       fleet.Effect
		doNotDisrupt bool
		pause        time.Duration
		cordon       time.Duration
		deleted      int
	}{
		"failing":                 {effect: fleet.Failing, cordon: 2 * time.Hour, deleted: 1},
		"failing, paused":         {effect: fleet.Failing, pause: day, cordon: day + 2*time.Hour, deleted: 1},
		"failing, do-not-disrupt": {effect: fleet.Failing, doNotDisrupt: true, cordon: eventIn - 10*time.Minute},
		"reboot":                  {effect: fleet.Reboots, cordon: 5*day + 2*time.Hour + 53*time.Minute + 55*time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			s, slot := spotWorld(t, "02:00-03:00")
			s.edit(slot, func(n *fleet.Node) { n.DoNotDisrupt = c.doNotDisrupt })
			if s.announce(slot, c.effect, eventIn); c.pause > 0 {
				s.pauseAt(0, c.pause)
			}
			s.runTo(eventIn)
			if s.want([]string{actCordon}, timedAct{at: c.cordon, what: actCordon}); len(s.actsOf(actDeleteVM)) != c.deleted {
				t.Errorf("deleted %v", s.actsOf(actDeleteVM))
			}
		})
	}
}

func TestATerminateHookIsHeldForAPodsWholeGracePeriod(t *testing.T) {
	s, slot := spotWorld(t, "")
	s.urgent[slot.vm.ID] = true
	s.place(slot, fleet.Pod{Name: "job", Grace: time.Hour}, 50*time.Minute)
	s.terminateWithHook(slot)
	s.runTo(2 * time.Hour)
	s.want([]string{actEvict, actDeletePod, actCompleteHook}, timedAct{what: actEvict, pod: "job", grace: time.Hour}, timedAct{at: 50 * time.Minute, what: actCompleteHook})
}

func TestATerminateHookOverridesAPDBOnlyAtTheEndOfItsHoldAndNeverUnderAbort(t *testing.T) {
	for mode, want := range map[plan.OnDrainTimeout][]timedAct{
		plan.Auto:  {{at: 20 * time.Minute, what: actDeletePod, pod: "db", grace: 10 * time.Minute}},
		plan.Abort: nil,
	} {
		s, slot := spotWorld(t, "")
		s.urgent[slot.vm.ID], s.Settings.Default.OnDrainTimeout = true, mode
		s.place(slot, fleet.Pod{Name: "db", Grace: 10 * time.Minute}, time.Minute).pdb = "db"
		s.terminateWithHook(slot)
		s.runTo(time.Hour)
		s.want([]string{actDeletePod}, want...)
	}
}

func TestATerminateHookDoesNotHoldABlockedPodUntilTheCloudStopsTheVM(t *testing.T) {
	s, slot := spotWorld(t, "")
	s.place(slot, fleet.Pod{Name: "db", Grace: time.Minute}, time.Second).pdb = "db"
	s.terminateWithHook(slot)
	hook := slot.node.Notices[0]
	s.announce(slot, fleet.Failing, 7*time.Minute)
	s.edit(slot, func(n *fleet.Node) { n.Notices = append(n.Notices, hook) })
	s.runTo(time.Hour)
	s.want([]string{actDeletePod}, timedAct{at: 6 * time.Minute, what: actDeletePod, pod: "db", grace: time.Minute})
}

func TestGooglesLastWarningStartsTheDrainAtOnceButKeepsToAPDBForItsWholeHour(t *testing.T) {
	s, slot := spotWorld(t, "02:00-03:00")
	s.place(slot, fleet.Pod{Name: "db", Grace: time.Minute}, time.Second).pdb = "db"
	s.announce(slot, fleet.Imminent, 5*time.Minute)
	s.runTo(time.Hour)
	s.want([]string{actCordon, actUncordon, actDeletePod},
		timedAct{what: actCordon}, timedAct{at: 58*time.Minute + 30*time.Second, what: actDeletePod, pod: "db", grace: time.Minute})
}

func TestTheAgentsNoticeOfATerminateHookCutsNoGrace(t *testing.T) {
	s, slot := spotWorld(t, "")
	s.urgent[slot.vm.ID] = true
	s.place(slot, fleet.Pod{Name: "job", Grace: time.Hour}, 50*time.Minute)
	s.edit(slot, func(n *fleet.Node) {
		n.Notices = []fleet.Notice{{ID: "lifecycle", Kind: fleet.ASGLifecycle, Source: fleet.SourceIMDS}}
	})
	s.runTo(time.Hour)
	s.want(podActs, timedAct{what: actEvict, pod: "job", grace: time.Hour})
}

func TestAPauseOrAHaltedPoolKeepsFailingHardwareWhoseEventIsFarOff(t *testing.T) {
	for name, hold := range map[string]func(*testWorld){
		"pause": func(s *testWorld) { s.pauseAt(time.Minute, day) },
		"halt": func(s *testWorld) {
			s.ledger.Replacements = []fleet.Replacement{{Node: "gone", Pool: "n", Since: monday, Due: monday}}
		},
	} {
		s, slot := spotWorld(t, "")
		s.Settings.Default.MaxUnavailable = plan.Share{Value: 2}
		s.place(slot, fleet.Pod{Name: "web", Grace: 3 * time.Minute}, 2*time.Minute)
		hold(s)
		s.announce(slot, fleet.Failing, 14*day)
		if s.runTo(time.Hour); len(s.actsOf(actDeleteVM)) > 0 || slot.node.Cordoned {
			t.Errorf("%s: %v", name, s.acts)
		}
	}
}

func TestAVMThatWouldNotComeBackAloneIsDrainedForMaintenanceButNeverDeleted(t *testing.T) {
	for name, mark := range map[string]func(*testWorld, *slot){
		"by its labels": func(s *testWorld, slot *slot) {
			s.edit(slot, func(n *fleet.Node) { n.Undeletable = "it is in a slice" })
		},
		"by its group": func(_ *testWorld, slot *slot) { slot.vm.NotRebuilt = "repairs are off" },
	} {
		s, slot := spotWorld(t, "")
		s.Settings.Default.MaxAge, s.urgent[slot.vm.ID] = time.Hour, true
		mark(s, slot)
		s.ScheduleMaintenance(slot.name, monday.Add(time.Hour))
		if s.runTo(time.Hour); len(s.actsOf(actDeleteVM)) > 0 || len(s.actsOf(actCordon)) != 1 || s.actsOf(actCordon)[0].at != 50*time.Minute {
			t.Errorf("%s: %v", name, s.acts)
		}
	}
}
