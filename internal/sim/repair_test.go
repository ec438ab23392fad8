package sim

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// setReady gives a node's Ready condition a new status.
func (s *testWorld) setReady(name, status string) {
	s.edit(s.slots[name], func(n *fleet.Node) {
		if n.Ready, n.Faults = status == "True", nil; !n.Ready {
			n.Faults = []fleet.Fault{{Condition: "Ready", Status: status, Since: s.now}}
		}
	})
}

// In each case the node is not Ready from minute 1, and something happens at minute 2.
func TestRepairCountsOnlyTheTimeForWhichANodeIsKnownToBeUnhealthy(t *testing.T) {
	recoverAndFailAgain := func(s *testWorld) {
		s.in(13*time.Minute, func() { s.setReady("n-01", "True") })
		s.in(29*time.Minute, func() { s.setReady("n-01", "False") })
	}
	for name, c := range map[string]struct {
		happens  func(*testWorld)
		repaired bool
	}{
		"its status changes, and later the controller restarts": {func(s *testWorld) {
			s.in(13*time.Minute, func() { s.setReady("n-01", "Unknown") })
			s.in(20*time.Minute, s.crash)
		}, true},
		"it recovers for a while when no controller runs": {func(s *testWorld) {
			s.downtime = 30 * time.Minute
			s.crash()
			recoverAndFailAgain(s)
		}, false},
		"it recovers for a while when it is cordoned for a notice": {func(s *testWorld) {
			s.edit(s.slots["n-01"], func(n *fleet.Node) {
				n.Notices = []fleet.Notice{{Kind: fleet.Rebalance, Source: fleet.SourceSQS, ID: "r", Seen: s.now}}
			})
			recoverAndFailAgain(s)
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorld(t, defaults(t, "", ""), 1)
			s.faults.observe = nil
			s.Settings.Default.Repair.Enabled, s.Settings.Notices.RebalanceCordon = true, true
			s.pool(10, time.Hour)
			s.runTo(time.Minute)
			s.setReady("n-01", "False")
			s.runTo(2 * time.Minute)
			c.happens(s)
			s.runTo(35 * time.Minute)
			repairs := count(s.eventsOf(fleet.ReasonStarted), func(e fleet.Event) bool { return e.Kind == fleet.Unhealthy })
			if (repairs > 0) != c.repaired {
				t.Errorf("the events are\n%s", s.tail("n-01"))
			}
		})
	}
}
