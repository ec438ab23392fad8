package sim

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// eventsAbout returns the events of one reason about one node.
func (s *testWorld) eventsAbout(node string, reason fleet.Reason) []fleet.Event {
	return slices.DeleteFunc(s.eventsOf(reason), func(e fleet.Event) bool { return e.Node == nil || e.Node.Name != node })
}

// oldAndYoung returns a pool of ten. The cloud takes n-01 after four hours, and the others much later.
func oldAndYoung(t *testing.T) *testWorld {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.pool(10, time.Hour)
	old := s.slots["n-01"]
	old.vm.life.Ending = Removed
	s.startVM(old, monday.Add(-20*time.Hour))
	s.register(old, old.vm.Started)
	return s
}

func (s *testWorld) cordonByHand(name string) {
	s.cordonedByOthers[s.slots[name].node.UID] = true
	s.edit(s.slots[name], func(n *fleet.Node) { n.Cordoned = true })
}

func TestWhateverHoldsANodeIsReportedHoursBeforeItIsLost(t *testing.T) {
	for cause, hold := range map[string]func(*testWorld){
		"n-05 is cordoned by someone else": func(s *testWorld) { s.cordonByHand("n-05") },
		"n-05 is not Ready":                func(s *testWorld) { s.killKubelet("n-05") },
		"cordoned by someone else":         func(s *testWorld) { s.cordonByHand("n-01") },
		"paused":                           func(s *testWorld) { s.steer(fleet.Steering{Paused: true}) },
		"marked do-not-disrupt":            func(s *testWorld) { s.edit(s.slots["n-01"], func(n *fleet.Node) { n.DoNotDisrupt = true }) },
		"its VM cannot be looked up": func(s *testWorld) {
			s.faults.lookupError = errors.New("503")
			s.in(4*time.Hour, func() { s.faults.lookupError = nil })
		},
		"halted by a late replacement": func(s *testWorld) {
			s.urgent = map[string]bool{s.slots["n-05"].vm.ID: true}
			s.slots["n-05"].noReplacement = true
			s.edit(s.slots["n-05"], func(n *fleet.Node) { n.Request = fleet.Request{ID: "now", Now: true, At: s.now} })
		},
	} {
		t.Run(cause, func(t *testing.T) {
			s := oldAndYoung(t)
			s.runTo(10 * time.Minute)
			if warnings := s.eventsOf(fleet.ReasonNodeAtRisk); len(warnings) > 0 {
				t.Fatalf("a healthy pool got %q", warnings[0].Message)
			}
			hold(s)
			warnedBy := 30 * time.Minute
			if s.faults.lookupError != nil {
				warnedBy += s.Interval // the failure shows only at the next lookup
			}
			s.runTo(warnedBy)
			if atRisk := s.eventsAbout("n-01", fleet.ReasonNodeAtRisk); len(atRisk) != 1 || !strings.Contains(atRisk[0].Message, cause) {
				t.Fatalf("the events are\n%s", s.tail("n-01"))
			}
			if e := s.Plan().Entries[0]; !e.Start.IsZero() || !e.AtRisk {
				t.Errorf("the plan shows a start at %s: %s", e.Start, e.Note)
			}
			s.runTo(5 * time.Hour)
			lost := s.eventsAbout("n-01", fleet.ReasonNodeLost)
			// The second warning is about the next VM.
			if len(lost) != 1 || !strings.Contains(lost[0].Message, "at its deadline") || len(s.eventsAbout("n-01", fleet.ReasonNodeAtRisk)) > 2 {
				t.Errorf("the events are\n%s", s.tail("n-01"))
			}
		})
	}
}

func TestANodeWhoseVMWasNeverLookedUpIsNotLostInSilence(t *testing.T) {
	s, _ := oneNode(t, "", 20*time.Hour)
	s.faults.lookupError = errors.New("503")
	s.runTo(20 * time.Minute)
	if atRisk := s.eventsOf(fleet.ReasonNodeAtRisk); len(atRisk) != 1 || !atRisk[0].Deadline.Equal(monday.Add(4*time.Hour)) {
		t.Fatalf("the events are\n%s", s.tail("n-1"))
	}
	s.runTo(4*time.Hour + 10*time.Minute)
	s.faults.lookupError = nil
	s.runTo(5 * time.Hour)
	if len(s.eventsOf(fleet.ReasonNodeLost)) != 1 {
		t.Errorf("the events are\n%s", s.tail("n-1"))
	}
}

func TestUnderADeleteOnlyRoleAVMThatWasRebuiltDuringAnOutageIsRetiredInTime(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.faults.deleteOnly, s.downtime = true, 3*time.Hour
	s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Age: 23 * time.Hour, KeepsNodes: true})
	s.runTo(time.Minute)
	s.crash()
	s.runTo(30 * time.Hour)
	if r := s.Report(); r.Expired != 1 || r.Recycled != 1 {
		t.Errorf("%d VMs expired and %d were recycled, want one each\n%s", r.Expired, r.Recycled, s.tail(""))
	}
}

func TestUnderADeleteOnlyRoleAVMThatReplacedAPreemptedOneDuringAnOutageIsRetiredInTime(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.faults.deleteOnly, s.downtime = true, 3*time.Hour
	s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Age: time.Hour, KeepsNodes: true})
	s.runTo(time.Minute)
	s.Preempt("n-1")
	s.runTo(time.Minute + 10*time.Second)
	s.crash()
	s.runTo(30 * time.Hour)
	if r := s.Report(); r.Expired != 0 || r.Recycled != 1 {
		t.Errorf("%d VMs expired and %d were recycled, want 0 and 1\n%s", r.Expired, r.Recycled, s.tail(""))
	}
}

func TestAPauseThatEndsInTimeIsNoRisk(t *testing.T) {
	s := oldAndYoung(t)
	s.steer(fleet.Steering{Paused: true, Until: monday.Add(3 * time.Hour)})
	s.runTo(5 * time.Hour)
	if s.wantEnded(fleet.Recycled, false); len(s.eventsOf(fleet.ReasonNodeAtRisk))+len(s.eventsOf(fleet.ReasonNodeLost)) > 0 {
		t.Errorf("the events are\n%s", s.tail(""))
	}
}

func TestOnMissedBudgetRecycleGoesOverTheBudgetAtTheLastSafeStart(t *testing.T) {
	s := oldAndYoung(t)
	s.Settings.Default.RecycleOnMissedBudget = true
	s.cordonByHand("n-05")
	s.runTo(5 * time.Hour)
	s.want([]string{actCordon}, timedAct{at: 230 * time.Minute, what: actCordon})
	if s.wantEnded(fleet.Recycled, false); len(s.eventsAbout("n-01", fleet.ReasonNodeAtRisk)) > 0 || !strings.Contains(s.tail("n-01"), "over the pool's budget") {
		t.Errorf("the events are\n%s", s.tail("n-01"))
	}
}

func TestAnEarlyLossIsReportedOnceIfPodsWereNotMoved(t *testing.T) {
	for name, c := range map[string]struct {
		happens func(*testWorld, *slot)
		reports int
	}{
		"no agent": {func(s *testWorld, slot *slot) { s.reclaim(slot, slot.vm, Preempted) }, 1},
		"no agent, and a restart after the report": {func(s *testWorld, slot *slot) {
			slot.noReplacement = true
			s.reclaim(slot, slot.vm, Preempted)
			s.in(10*time.Minute, s.crash)
		}, 1},
		"no agent, while no controller runs": {func(s *testWorld, slot *slot) {
			s.downtime, slot.noReplacement = 10*time.Minute, true
			s.crash()
			s.reclaim(slot, slot.vm, Preempted)
		}, 1},
		"an agent, and a pod that is too slow": {func(s *testWorld, slot *slot) {
			s.place(slot, fleet.Pod{Name: "db", Grace: 5 * time.Minute}, 5*time.Minute)
			s.Preempt(slot.name)
		}, 1},
		"an agent, and a pod that leaves in time": {func(s *testWorld, slot *slot) {
			s.place(slot, fleet.Pod{Name: "web", Grace: 10 * time.Second}, time.Second)
			s.Preempt(slot.name)
		}, 0},
		"a reboot, and later the autoscaler removes it": {func(s *testWorld, slot *slot) {
			s.edit(slot, func(n *fleet.Node) { n.BootID = "rebooted" })
			s.in(30*time.Minute, func() { s.edit(slot, func(n *fleet.Node) { n.Removing = true }) })
			s.in(31*time.Minute, func() {
				s.shrinkGroup(slot)
				s.deleteVM(slot, Removed)
			})
		}, 0},
		"a dead kubelet on a VM that runs": {func(s *testWorld, slot *slot) { s.killKubelet(slot.name) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s, slot := oneNode(t, "", time.Hour)
			s.urgent = map[string]bool{slot.vm.ID: true}
			s.runTo(time.Minute)
			c.happens(s, slot)
			s.runTo(time.Hour)
			if len(s.eventsOf(fleet.ReasonNodeLost)) != c.reports {
				t.Errorf("want %d losses, but the events are\n%s", c.reports, s.tail(""))
			}
		})
	}
}

func TestANodePastItsAssumedDeadlineIsWarnedOfBeforeItsCordon(t *testing.T) {
	s, slot := oneNode(t, "", 23*time.Hour)
	s.faults.deleteOnly, s.downtime = true, time.Hour
	s.runTo(time.Second)
	s.crash()
	s.failRequests("patch Node", failure)
	s.runTo(time.Hour + 10*time.Second)
	if len(s.eventsOf(fleet.ReasonNodeAtRisk)) == 0 {
		t.Errorf("there is no warning after the assumed deadline %s\n%s", slot.node.Deadline(), s.tail(""))
	}
}
