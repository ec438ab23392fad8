package killer

import (
	"testing"
	"time"

	"node-recycler/internal/plan"
	"node-recycler/windows"
)

// The loop and the retirement are tested in internal/sim and e2e.

type stoppedClock struct{ now time.Time }

func (c *stoppedClock) Now() time.Time                       { return c.now }
func (c *stoppedClock) After(time.Duration) <-chan time.Time { return nil }

func TestALoopThatHasStoppedRunningIsStuck(t *testing.T) {
	calendar, err := windows.Parse("", "", "UTC")
	if err != nil {
		t.Fatal(err)
	}
	clock := &stoppedClock{time.Unix(0, 0)}
	k := New(Options{Settings: &plan.Settings{Default: plan.Policy{Calendar: calendar}}, Clock: clock, Cluster: struct{ Cluster }{}})
	if clock.now = clock.now.Add(2 * maxWait); k.Stuck() != nil {
		t.Errorf("after two waits: %v", k.Stuck())
	}
	if clock.now = clock.now.Add(stuckAfter); k.Stuck() == nil {
		t.Error("it is still healthy after minutes without a step")
	}
}
