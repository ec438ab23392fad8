package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// A scenario is one retirement of the node n-1, which is over within two hours.
type scenario struct {
	name  string
	hours string
	set   func(s *testWorld)
	// abandoned means that the scenario keeps us from deleting the VM.
	abandoned bool
	// events have to be among those of a run without faults.
	events []fleet.Reason
}

// surging is a full pool in which n-1 gets its extra VM at about 00:40, and is due at 00:50.
func surging(s *testWorld) {
	s.Settings.Default.Surge = true
	s.AddApp(web, s.fullPool(1, 1, 23*time.Hour)...)
}

// pauseAt has an operator pause at a time.
func (s *testWorld) pauseAt(d, length time.Duration) {
	s.At(monday.Add(d), func() { s.pause("", s.now.Add(length)) })
}

var scenarios = []scenario{
	{name: "an expiry", set: func(s *testWorld) {
		s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Age: 23 * time.Hour})
		s.AddBlockedPod("n-1", "db", "db", monday.Add(51*time.Minute))
		s.slots["n-1"].attachedUntil = monday.Add(52 * time.Minute)
	}},
	{name: "an expiry whose replacement takes over the Node", set: func(s *testWorld) {
		s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Age: 23 * time.Hour, KeepsNodes: true})
		s.downtime = 4 * time.Minute
	}},
	{name: "an expiry whose first deletion fails", set: func(s *testWorld) {
		s.pool(1, 23*time.Hour)
		s.faults.failDeletions = 1
	}},
	{name: "an expiry under a delete-only role", set: func(s *testWorld) {
		s.pool(1, 23*time.Hour)
		s.faults.deleteOnly = true
	}},
	{name: "an expiry that a crash carries past its window", hours: "00:00-00:10, 01:00-01:30", set: func(s *testWorld) {
		s.Settings.Default.MaxAge = 2 * day
		s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Spot, Scope: managed, Age: 2 * day})
		s.downtime = 20 * time.Minute
	}},
	{name: "an expiry whose state someone removes during the drain", set: func(s *testWorld) {
		s.pool(1, 23*time.Hour)
		s.in(50*time.Minute+20*time.Second, func() { s.removeState(s.slots["n-1"]) })
	}},
	{name: "a repair", set: func(s *testWorld) {
		s.Settings.Default.Repair.Enabled = true
		s.pool(2, time.Hour)
		s.killKubelet("n-1")
	}},
	{name: "an expiry with placeholders and an autoscaler", events: []fleet.Reason{fleet.ReasonRoomFound}, set: func(s *testWorld) {
		s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Age: 23 * time.Hour, Capacity: 2, MaxSize: 2})
		s.AddApp(guarded(web, 1), "n-1", "n-1")
	}},
	{name: "an expiry with SURGE and START_FIRST", events: []fleet.Reason{fleet.ReasonVMAdded, fleet.ReasonStartedFirst}, set: func(s *testWorld) {
		surging(s)
	}},
	{name: "a surge in a stock-out", events: []fleet.Reason{fleet.ReasonVMAdded, fleet.ReasonNoRoom}, set: func(s *testWorld) {
		surging(s)
		s.Settings.Default.RoomTimeout, s.faults.stockOutUntil = time.Minute, monday.Add(55*time.Minute)
	}},
	{name: "a surge that is abandoned in a stock-out", abandoned: true, events: []fleet.Reason{fleet.ReasonVMRemoved}, set: func(s *testWorld) {
		surging(s)
		s.faults.stockOutUntil = monday.Add(55 * time.Minute)
		s.pauseAt(41*time.Minute, time.Hour)
	}},
	{name: "a surge that is abandoned while the extra VM is empty", abandoned: true, events: []fleet.Reason{fleet.ReasonVMDeleted}, set: func(s *testWorld) {
		surging(s)
		s.pauseAt(43*time.Minute, time.Hour)
	}},
	{name: "a surge that is abandoned after a pod has moved", abandoned: true, events: []fleet.Reason{fleet.ReasonUncordoned, fleet.ReasonVMDeleted}, set: func(s *testWorld) {
		s.Settings.Default.Surge = true
		s.AddApp(App{Name: "slow", Pod: fleet.Pod{Grace: 3 * time.Minute}, Startup: time.Second, Exit: time.Hour}, s.fullPool(1, 1, 23*time.Hour)...)
		s.pauseAt(52*time.Minute, 20*time.Minute)
	}},
	{name: "a surge whose Node vanishes", abandoned: true, events: []fleet.Reason{fleet.ReasonVMRemoved}, set: func(s *testWorld) {
		surging(s)
		s.in(43*time.Minute, func() { s.deleteNodeAndVM(s.slots["n-1"]) })
	}},
	{name: "a copy that is started first and then not needed", abandoned: true, events: []fleet.Reason{fleet.ReasonStartedFirst, fleet.ReasonUncordoned}, set: func(s *testWorld) {
		s.AddApp(App{Name: "slow", Pod: web.Pod, Startup: 3 * time.Minute}, s.fullPool(2, 1, 23*time.Hour)[0])
		s.pauseAt(50*time.Minute+20*time.Second, time.Hour)
	}},
}

// TestARetirementFinishesDespiteAFaultAtAnyRequest plays each scenario once for every request that
// it makes and every way in which that request can go wrong.
func TestARetirementFinishesDespiteAFaultAtAnyRequest(t *testing.T) {
	faults := map[fault]string{
		failure: "fails", timeout: "times out", lostReply: "loses its reply", crashBefore: "is cut off by a crash", crashAfter: "is followed by a crash",
	}
	for _, p := range scenarios {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			requests := p.play(t, -1, noFault)
			if len(requests) < 10 {
				t.Fatalf("a retirement cannot take only %v", requests)
			}
			for i, r := range requests {
				// A poll is replayed only the first three times in a row.
				if i >= 3 && !r.write && slices.Equal(requests[i-3:i], []request{r, r, r}) {
					continue
				}
				for f, how := range faults {
					if !t.Run(fmt.Sprintf("request %d, %s, %s", i, r.name, how), func(t *testing.T) { p.play(t, i, f) }) {
						return
					}
				}
			}
		})
	}
}

func (p scenario) play(t *testing.T, nth int, f fault) (requests []request) {
	s := newTestWorld(t, defaults(t, p.hours, ""), 1)
	s.downtime, s.faults.lag = 15*time.Second, time.Second
	p.set(s)
	s.chooseFault = func(r request) fault {
		if requests = append(requests, r); len(requests)-1 == nth {
			return f
		}
		return noFault
	}
	first := s.slots["n-1"].vm
	s.runTo(2 * time.Hour)

	s.checkNothingIsLeftBehind()
	s.checkEachOutcomeWasRecordedOnce()
	for _, reason := range p.events {
		if f == noFault && len(s.eventsOf(reason)) == 0 {
			t.Errorf("there is no event %s\n%s", reason, s.tail(""))
		}
	}
	for _, slot := range s.slots {
		if n := slot.node; slot.removed != (n == nil) || s.isExtra(slot) {
			t.Errorf("%s is extra, lacks its Node, or has left one behind\n%s", slot.name, s.tail(""))
		} else if n != nil && (n.Cordoned || n.Excluded || n.Retiring() || n.State.VM.ID != slot.vm.ID || n.State.Plan.Start.IsZero()) {
			t.Errorf("%s should be schedulable and planned afresh, but is %+v\n%s", slot.name, n, s.tail(""))
		}
	}
	for _, a := range s.apps {
		if ready := count(a.pods, (*pod).ready); ready != a.replicas || len(a.pods) != a.replicas {
			t.Errorf("%s has %d pods, and %d are Ready\n%s", a.Name, len(a.pods), ready, s.tail(""))
		}
	}
	if p.abandoned {
		return requests
	}
	if first.life.Ending != Recycled {
		t.Errorf("the VM ended as %q\n%s", first.life.Ending, s.tail(""))
	}
	if r := s.Report(); r.Recycled != 1 || r.OutsideWindow != 0 {
		t.Errorf("%d VMs were deleted, %d outside the window\n%s", r.Recycled, r.OutsideWindow, s.tail(""))
	}
	if len(s.ledger.Replacements) > 0 {
		t.Errorf("still awaiting %+v", s.ledger.Replacements)
	}
	if ended := len(s.eventsOf(fleet.ReasonEnded)); f != crashBefore && f != crashAfter && ended != 1 {
		t.Errorf("told of %d endings\n%s", ended, s.tail(""))
	}
	return requests
}
