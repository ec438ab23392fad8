package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// systemCritical is the priority of system-cluster-critical.
const systemCritical = 2_000_000_000

// due is the age at which a node's retirement starts at once.
const due = 23*time.Hour + 50*time.Minute

// oneNode returns a world with one node, which has no pods.
func oneNode(t *testing.T, hours string, age time.Duration) (*testWorld, *slot) {
	s := newTestWorld(t, defaults(t, hours, ""), 1)
	slot := s.slots[s.pool(1, age)[0]]
	slot.pods = nil
	return s, slot
}

func (s *testWorld) place(slot *slot, spec fleet.Pod, exit time.Duration) *pod {
	p := s.addPod(slot, spec)
	p.exit = exit
	return p
}

// want compares the acts of some sorts, to the second, with those expected.
func (s *testWorld) want(sorts []string, want ...timedAct) {
	s.t.Helper()
	var got []timedAct
	for _, a := range s.acts {
		if a.at, a.node = a.at.Truncate(time.Second), ""; slices.Contains(sorts, a.what) {
			got = append(got, a)
		}
	}
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(timedAct{})); diff != "" {
		s.t.Errorf("acts (-want +got):\n%s\n%s", diff, s.tail(""))
	}
}

var (
	podActs  = []string{actEvict, actDeletePod, actDeleteVM}
	nodeActs = []string{actCordon, actUncordon, actDeleteVM}
)

func TestCriticalPodsLeaveAfterOrdinaryOnesAndOurOwnLast(t *testing.T) {
	s, slot := oneNode(t, "", due)
	s.AddPool(Pool{Name: "other", Size: 1, Zones: []string{"a"}})
	s.edit(s.slots["other-1"], func(n *fleet.Node) { n.Pool = slot.node.Pool })
	s.place(slot, fleet.Pod{Name: "us", Grace: 30 * time.Second, Self: true}, time.Second)
	s.place(slot, fleet.Pod{Name: "dns", Grace: 30 * time.Second, Critical: true, Priority: systemCritical}, 10*time.Second)
	s.place(slot, fleet.Pod{Name: "web", Grace: 30 * time.Second}, 20*time.Second)
	s.place(slot, fleet.Pod{Name: "agent", Grace: 30 * time.Second, StaysOnNode: true}, time.Second)
	s.place(slot, fleet.Pod{Name: "done", Grace: 30 * time.Second, Finished: true}, time.Second)
	s.runTo(10 * time.Minute)
	s.want(podActs,
		timedAct{what: actEvict, pod: "web", grace: 30 * time.Second},
		timedAct{at: 20 * time.Second, what: actEvict, pod: "dns", grace: 30 * time.Second},
		timedAct{at: 30 * time.Second, what: actEvict, pod: "us", grace: 30 * time.Second},
		timedAct{at: 31 * time.Second, what: actDeleteVM})
}

func TestABlockedPodIsDeletedWithItsOwnGraceOrHalfTheDrainLeft(t *testing.T) {
	for _, c := range []struct{ notice, grace, left time.Duration }{
		{120 * time.Second, 60 * time.Second, 60 * time.Second},
		{120 * time.Second, 10 * time.Second, 10 * time.Second},
		{120 * time.Second, time.Hour, 60 * time.Second},
	} {
		s, slot := oneNode(t, "", time.Hour)
		s.urgent = map[string]bool{slot.vm.ID: true}
		s.place(slot, fleet.Pod{Name: "db", Grace: c.grace}, time.Hour).pdb = "db"
		s.edit(slot, func(n *fleet.Node) {
			n.Notices = []fleet.Notice{{Kind: fleet.SpotITN, Source: fleet.SourceIMDS, Deadline: monday.Add(c.notice)}}
		})
		s.runTo(5 * time.Minute)
		s.want([]string{actDeletePod, actDeleteVM}, timedAct{at: c.notice - c.left, what: actDeletePod, pod: "db", grace: c.left})
		if blocked := s.eventsOf(fleet.ReasonDrainBlocked); len(blocked) == 0 || !strings.Contains(blocked[0].Message, "default/db is blocked by disruption budget db") {
			t.Errorf("the block was told as %v", blocked)
		}
	}
}

func TestAForcingDrainCapsGraceAndShortensWhatIsTerminating(t *testing.T) {
	s, slot := oneNode(t, "", due-time.Minute)
	s.Settings.Default.PrepareAhead = 0
	s.place(slot, fleet.Pod{Name: "slow", Grace: time.Hour}, time.Hour)
	s.terminate(slot, s.place(slot, fleet.Pod{Name: "leaving", Grace: 7 * day}, 7*day), 7*day)
	s.runTo(10*time.Minute + 31*time.Second)
	s.want(podActs,
		timedAct{at: time.Minute, what: actEvict, pod: "slow", grace: 9*time.Minute + 30*time.Second},
		timedAct{at: time.Minute, what: actDeletePod, pod: "leaving", grace: 10*time.Minute + 30*time.Second},
		timedAct{at: 10*time.Minute + 30*time.Second, what: actDeleteVM})
}

func TestADrainThatTimesOutUncordonsAndTakesTheLastAllowedStart(t *testing.T) {
	s, slot := oneNode(t, "", 12*time.Hour)
	s.Settings.Default.MaxAge = 12 * time.Hour
	s.AddBlockedPod(slot.name, "db", "db", monday.Add(2*day))
	s.runTo(12 * time.Hour)
	last := 11*time.Hour + 50*time.Minute
	s.want(nodeActs,
		timedAct{what: actCordon}, timedAct{at: 5 * time.Minute, what: actUncordon},
		timedAct{at: last, what: actCordon}, timedAct{at: last + 9*time.Minute + 30*time.Second, what: actDeleteVM})
}

func TestWithoutADeadlineAFailedDrainBacksOff(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.Settings.Default.MaxAge = time.Hour
	s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Spot, Scope: managed, Age: day})
	s.AddBlockedPod("n-1", "db", "db", monday.Add(day))
	s.runTo(90 * time.Minute)
	s.want([]string{actCordon, actDeleteVM},
		timedAct{what: actCordon}, timedAct{at: 15 * time.Minute, what: actCordon},
		timedAct{at: 40 * time.Minute, what: actCordon}, timedAct{at: 85 * time.Minute, what: actCordon})
}

func TestADrainThatMayGiveUpAndIsSureToBlockLeavesTheOtherPodsAlone(t *testing.T) {
	for name, block := range map[string]func(*pod){
		"a budget that never allows": func(p *pod) { p.pdb = "db" },
		"do-not-disrupt":             func(p *pod) { p.Protected = fleet.DoNotDisrupt },
	} {
		t.Run(name, func(t *testing.T) {
			s, slot := spotNode(t)
			s.place(slot, fleet.Pod{Name: "web", Grace: time.Minute}, time.Second)
			block(s.place(slot, fleet.Pod{Name: "db", Grace: time.Minute}, time.Second))
			s.runTo(time.Hour)
			if slices.ContainsFunc(s.acts, func(a timedAct) bool { return a.pod == "web" }) || len(s.actsOf(actCordon)) == 0 {
				t.Errorf("want a cordon and no eviction of web, got %v\n%s", s.acts, s.tail(""))
			}
		})
	}
}

func TestLoadBalancersAndVolumesAreWaitedForWithinBounds(t *testing.T) {
	for attached, deleted := range map[time.Duration]time.Duration{50 * time.Second: 50 * time.Second, time.Hour: 100 * time.Second} {
		s, slot := oneNode(t, "", due)
		s.Settings.Default.LoadBalancerDelay = 30 * time.Second
		s.place(slot, fleet.Pod{Name: "db", Grace: time.Minute}, 10*time.Second)
		slot.attachedUntil = monday.Add(attached)
		s.runTo(time.Second)
		if !slot.node.Excluded {
			t.Error("the node is not excluded from load balancers")
		}
		s.runTo(10 * time.Minute)
		s.want(podActs, timedAct{at: 30 * time.Second, what: actEvict, pod: "db", grace: time.Minute}, timedAct{at: deleted, what: actDeleteVM})
	}
}

func TestAPersonCanStopAVoluntaryDrain(t *testing.T) {
	for name, stop := range map[string]func(*testWorld, *slot){
		"by uncordoning": func(s *testWorld, slot *slot) { s.edit(slot, func(n *fleet.Node) { n.Cordoned = false }) },
		"by annotating":  func(s *testWorld, slot *slot) { s.edit(slot, func(n *fleet.Node) { n.DoNotDisrupt = true }) },
		"by pausing":     func(s *testWorld, _ *slot) { s.steer(fleet.Steering{Paused: true}) },
	} {
		t.Run(name, func(t *testing.T) {
			s, slot := oneNode(t, "", due)
			s.place(slot, fleet.Pod{Name: "web", Grace: time.Minute}, time.Minute)
			s.runTo(10 * time.Second)
			stop(s, slot)
			s.runTo(9 * time.Minute)
			s.want([]string{actCordon, actDeleteVM}, timedAct{what: actCordon})
			if n := slot.node; n.Cordoned || n.Excluded || n.Retiring() {
				t.Errorf("marks are left: %+v", n.Marks)
			}
		})
	}
}

func TestAnOutageOfOursDoesNotCostPodsTheirGrace(t *testing.T) {
	s, slot := oneNode(t, "", 12*time.Hour)
	s.Settings.Default.MaxAge, s.Settings.Default.OnDrainTimeout = 12*time.Hour, plan.Force
	s.Settings.Default.LoadBalancerDelay, s.downtime = 10*time.Second, 20*time.Minute
	s.place(slot, fleet.Pod{Name: "db", Grace: time.Minute}, time.Second)
	s.runTo(5 * time.Second)
	s.crash()
	s.runTo(time.Hour)
	if evictions := s.actsOf(actEvict); len(evictions) != 1 || evictions[0].grace != time.Minute {
		t.Errorf("evictions: %v", evictions)
	}
}

func TestARepairWaitsForNothingThatOnlyTheKubeletCanDo(t *testing.T) {
	s := newTestWorld(t, defaults(t, "12:00-13:00", ""), 1)
	s.Settings.Default.Repair.Enabled = true
	s.pool(3, time.Hour)
	slot := s.slots["n-1"]
	slot.pods, slot.attachedUntil = nil, monday.Add(day)
	s.killKubelet("n-1")
	s.terminate(slot, s.place(slot, fleet.Pod{Name: "db-0", Grace: 7 * day}, day), 7*day)
	s.runTo(time.Hour)
	end := unreachableAfter + 30*time.Minute
	s.want(podActs,
		timedAct{at: end, what: actDeletePod, pod: "db-0", grace: end},
		timedAct{at: end, what: actDeleteVM},
		timedAct{at: end + 21*time.Second, what: actDeletePod, pod: "db-0"})
}
