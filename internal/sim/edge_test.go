package sim

import (
	"context"
	"slices"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// These tests are about rare combinations of events.

func TestTheNextVMIsStoredAlthoughTheNodeStillHasTheOldOnesUrgentNotice(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Spot, Scope: managed, KeepsNodes: true})
	slot := s.slots["n-1"]
	s.runTo(time.Minute)
	old := slot.vm.ID
	s.urgent[old] = true
	s.Preempt("n-1")
	// The next VM has started, and its kubelet has not registered yet.
	s.runTo(time.Minute + warningTime + s.Boot - bootTime + time.Second)
	s.crash()
	s.runTo(time.Minute + warningTime + s.Boot - time.Second)
	if n := slot.node; n.InstanceID != old || n.Retiring() || n.State.VM.ID != slot.vm.ID {
		t.Errorf("the Node runs on %s, and its state is %+v\n%s", n.InstanceID, n.State, s.tail(""))
	}
}

func TestMarksThatWereDecidedBeforeAPauseAreNotWrittenAfterIt(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.Settings.Default.CordonAhead = 3 * time.Hour
	s.pool(4, 22*time.Hour)
	s.chooseFault = func(r request) fault {
		if r.name != "patch Node" {
			return noFault
		}
		s.chooseFault = nil
		s.pause("", time.Time{})
		return timeout
	}
	s.runTo(10 * time.Minute)
	if cordons := s.actsOf(actCordonAhead); len(cordons) > 0 {
		t.Errorf("it cordoned %v", cordons)
	}
}

func TestAVMThatTakesOverANodeWhileNoControllerRunsIsRetiredInTime(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.downtime, s.faults.deleteOnly = 30*time.Minute, true
	s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, KeepsNodes: true, Age: time.Hour})
	slot := s.slots["n-1"]
	s.runTo(time.Minute)
	s.crash()
	s.reclaim(slot, slot.vm, Preempted)
	s.runTo(25 * time.Hour)
	if r := s.Report(); r.Expired > 0 || r.Recycled != 1 {
		t.Errorf("%d VMs expired and %d were recycled, want 0 and 1\n%s", r.Expired, r.Recycled, s.tail(""))
	}
}

func TestAPodThatToleratesTheCordonIsEvictedIfItCameWhileSomeoneHadUncordonedTheNode(t *testing.T) {
	s, slot := oneNode(t, "", time.Hour)
	s.place(slot, fleet.Pod{Name: "slow", Grace: time.Minute}, time.Minute)
	s.urgent[slot.vm.ID] = true
	s.terminateWithHook(slot)
	s.runUntilFirst(actEvict, 10*time.Second)
	s.edit(slot, func(n *fleet.Node) { n.Cordoned = false })
	s.place(slot, fleet.Pod{Name: "tolerant", Grace: time.Second, ToleratesCordon: true}, time.Second)
	s.runTo(2 * time.Minute)
	if !slices.ContainsFunc(s.actsOf(actEvict), func(a timedAct) bool { return a.pod == "tolerant" }) {
		t.Errorf("it was not evicted\n%s", s.tail(""))
	}
}

func TestANewLeaderGivesTheUrgentPriorityToADrainThatItTakesOver(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.downtime = 2 * time.Second
	s.AddPool(Pool{Name: "n", Size: 2, Zones: []string{"a"}, Class: fleet.Spot, Scope: managed, Capacity: 4})
	s.AddApp(web, "n-1", "n-2")
	s.runTo(time.Minute)
	var urgent []bool
	s.faults.intercept = func(ctx context.Context, c *controller, r request, send func() error) error {
		err := s.send(ctx, c, r, send)
		if r.name == "evict pod" && !c.dead {
			urgent = append(urgent, fleet.PriorityOf(ctx) == fleet.Urgent)
		}
		if len(s.crashes) == 0 && s.slots["n-1"].node.Retiring() {
			s.crash()
		}
		return err
	}
	s.urgent[s.slots["n-1"].vm.ID] = true
	s.Preempt("n-1")
	s.runTo(2 * time.Minute)
	if !slices.Equal(urgent, []bool{true}) {
		t.Errorf("the evictions were urgent: %v", urgent)
	}
}

func TestAStartThatHasFailedOnceIsNotShownAsTheHoldAfterItsBackoff(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	nodes := s.fullPool(2, 1, time.Hour)
	s.AddApp(web, nodes...)
	s.runTo(time.Minute)
	s.faults.lookupError = errInjected
	s.request(fleet.Request{Now: true}, nodes[1])
	s.runTo(time.Minute + 500*time.Millisecond)
	s.faults.lookupError = nil
	s.request(fleet.Request{}, nodes[1])
	s.runTo(2 * time.Minute)
	if leader, preview := s.Plan().Entry(nodes[1]).Note, s.preview(true).Entry(nodes[1]).Note; preview != leader {
		t.Errorf("the leader says %q, and the preview %q", leader, preview)
	}
}
