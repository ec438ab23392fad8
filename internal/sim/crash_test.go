package sim

import (
	"fmt"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// A scenario is one retirement of the node n-1, which is over within two hours.
type scenario struct {
	name  string
	hours string
	set   func(s *testWorld)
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
}

// TestARetirementFinishesDespiteAFaultAtAnyRequest plays each scenario once for every request that
// it makes and every way in which that request can go wrong.
func TestARetirementFinishesDespiteAFaultAtAnyRequest(t *testing.T) {
	faults := map[fault]string{
		failure: "fails", timeout: "times out", lostReply: "loses its reply", crashBefore: "is cut off by a crash", crashAfter: "is followed by a crash",
	}
	for _, p := range scenarios {
		t.Run(p.name, func(t *testing.T) {
			requests := p.play(t, -1, noFault)
			if len(requests) < 10 {
				t.Fatalf("a retirement cannot take only %v", requests)
			}
			for i, r := range requests {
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

	if first.life.Ending != Recycled {
		t.Errorf("the VM ended as %q\n%s", first.life.Ending, s.tail(""))
	}
	if r := s.Report(); r.Recycled != 1 || r.OutsideWindow != 0 {
		t.Errorf("%d VMs were deleted, %d outside the window\n%s", r.Recycled, r.OutsideWindow, s.tail(""))
	}
	slot := s.slots["n-1"]
	if n := slot.node; n == nil || n.Cordoned || n.Excluded || n.Retiring() || n.State.VM.ID != slot.vm.ID || n.State.Plan.Start.IsZero() {
		t.Errorf("the replacement should be schedulable and planned afresh, but is %+v\n%s", n, s.tail(""))
	}
	if len(s.ledger.Replacements) > 0 {
		t.Errorf("still awaiting %+v", s.ledger.Replacements)
	}
	if ended := len(s.eventsOf(fleet.ReasonEnded)); f != crashBefore && f != crashAfter && ended != 1 {
		t.Errorf("told of %d endings\n%s", ended, s.tail(""))
	}
	return requests
}
