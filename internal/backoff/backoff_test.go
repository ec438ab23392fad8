package backoff

import (
	"context"
	"math"
	"testing"
	"time"
)

func TestTheDelayDoublesUpToTheMaximum(t *testing.T) {
	b := Backoff{First: time.Second, Max: 30 * time.Second}
	for failures, seconds := range map[int]int{0: 1, 1: 1, 2: 2, 3: 4, 5: 16, 6: 30, 7: 30, math.MaxInt: 30} {
		if got := b.Delay(failures); got != time.Duration(seconds)*time.Second {
			t.Errorf("after %d failures: got %s, want %ds", failures, got, seconds)
		}
	}
}

func TestWaitEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	if !(Backoff{First: time.Nanosecond, Max: time.Nanosecond}).Wait(ctx, 1) {
		t.Error("Wait reported that a live context had ended")
	}
	cancel()
	if (Backoff{First: time.Hour, Max: time.Hour}).Wait(ctx, 1) {
		t.Error("Wait reported that a cancelled context was live")
	}
}
