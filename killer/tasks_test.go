package killer

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// The retirement itself is tested in internal/sim and e2e.

type stoppedClock struct{ now time.Time }

func (c *stoppedClock) Now() time.Time                       { return c.now }
func (c *stoppedClock) After(time.Duration) <-chan time.Time { return nil }

func TestATaskThatHangsDelaysNoOtherAndIsNotRunTwice(t *testing.T) {
	k := New(Options{Settings: &plan.Settings{}, Clock: &stoppedClock{time.Unix(0, 0)}})
	hang, done := make(chan struct{}), make(chan struct{})
	runs := 0
	k.tasks.ensure(taskKey{retireJob, "a"}, func() stepFunc {
		return func(context.Context) (time.Time, error) { runs++; <-hang; return finished, nil }
	})
	k.tasks.ensure(taskKey{retireJob, "b"}, func() stepFunc {
		return func(context.Context) (time.Time, error) { close(done); return finished, nil }
	})
	k.tasks.launch(t.Context())
	<-done
	k.Changed("a")
	k.tasks.launch(t.Context())
	close(hang)
	k.tasks.running.Wait()
	if runs != 1 || k.tasks.nextDue().IsZero() {
		t.Errorf("ran %d times; the change that came meanwhile makes it due at %s", runs, k.tasks.nextDue())
	}
}

func TestBackoff(t *testing.T) {
	for err, want := range map[error][]int{
		errors.New("timeout"): {1, 2, 4, 8, 16, 30, 30, 30, 30},
		fleet.ErrDenied:       {1, 2, 4, 8, 16, 32, 64, 120, 120},
		fleet.ErrConflict:     {0, 0, 0, 1, 2, 4, 8, 16, 30},
	} {
		var got []int
		for i := range want {
			got = append(got, int(backoff(i+1, err)/time.Second))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%v: got %v seconds, want %v", err, got, want)
		}
	}
}

func TestALoopThatStopsTurningIsStuck(t *testing.T) {
	clock := &stoppedClock{time.Unix(0, 0)}
	k := New(Options{Settings: &plan.Settings{}, Clock: clock})
	if clock.now = clock.now.Add(2 * pulse); k.Stuck() != nil {
		t.Errorf("after two pulses: %v", k.Stuck())
	}
	if clock.now = clock.now.Add(stuckAfter); k.Stuck() == nil {
		t.Error("still healthy after minutes of silence")
	}
}
