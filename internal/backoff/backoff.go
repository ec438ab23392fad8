// Package backoff spaces out the attempts at something that keeps failing. It
// knows nothing of what is being attempted.
package backoff

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// jitter is the largest share by which Wait makes a delay longer.
const jitter = 0.2

// Backoff is a delay that starts at First and doubles up to Max.
type Backoff struct{ First, Max time.Duration }

// Delay returns the delay after this many failures in a row. It has no jitter,
// so that the simulator can repeat a history exactly.
func (b Backoff) Delay(failures int) time.Duration {
	steps := wait.Backoff{Duration: b.First, Factor: 2, Cap: b.Max, Steps: failures}
	for ; failures > 1 && steps.Steps > 0; failures-- {
		steps.Step()
	}
	return steps.Duration
}

// Wait sleeps for Delay plus jitter. It reports false if ctx ended first.
func (b Backoff) Wait(ctx context.Context, failures int) bool {
	return Sleep(ctx, wait.Jitter(b.Delay(failures), jitter))
}

// Sleep waits for d. It reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
