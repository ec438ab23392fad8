package kube

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
)

// slowRequest is how long a request may take before it counts as slow.
const slowRequest = time.Second

// limiter bounds the requests in flight, apart from watches and the lease's.
// The API server queues all of one account's requests together, so without a
// bound the renewal of the lease could wait until the lease is lost.
//
// Each priority has its own slots, which are handed out in order of arrival.
type limiter struct {
	slots       map[fleet.Priority]chan struct{}
	leaseIsSlow atomic.Bool
}

func newLimiter() *limiter {
	return &limiter{slots: map[fleet.Priority]chan struct{}{
		fleet.Background: make(chan struct{}, 8),
		fleet.Normal:     make(chan struct{}, 32),
		fleet.Urgent:     make(chan struct{}, 64),
	}}
}

// hasSlot is the key of a context whose requests already have a slot.
type hasSlot struct{}

// acquire waits for a slot at the priority of ctx, or until ctx ends.
func (l *limiter) acquire(ctx context.Context) (release func()) {
	if ctx.Value(hasSlot{}) != nil {
		return func() {}
	}
	priority := fleet.PriorityOf(ctx)
	select {
	case l.slots[priority] <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	if priority != fleet.Urgent {
		return func() { <-l.slots[priority] }
	}
	// A slow urgent request gives its slot back, so that a webhook that hangs
	// cannot delay other urgent work. If the lease is slow too, the API server is
	// overloaded and more requests would make it worse, so the slot is kept.
	inFlight, release := context.WithCancel(context.Background())
	go func() {
		for keep := true; keep; {
			keep = backoff.Sleep(inFlight, slowRequest) && l.leaseIsSlow.Load()
		}
		<-l.slots[priority]
	}()
	return release
}

// timeLease records whether a request for the lease is slow, until done is called.
func (l *limiter) timeLease() (done func()) {
	timer := time.AfterFunc(slowRequest, func() { l.leaseIsSlow.Store(true) })
	return func() { l.leaseIsSlow.Store(!timer.Stop()) }
}

// Parallel calls request for 0 to n-1 concurrently, each once it has a slot, and
// returns when all the calls have. It waits for one slot at a time, so that
// concurrent callers take turns. Once ctx has ended, the remaining calls start at once.
func (c *Client) Parallel(ctx context.Context, n int, request func(ctx context.Context, i int)) {
	var calls sync.WaitGroup
	withSlot := context.WithValue(ctx, hasSlot{}, true)
	for i := range n {
		release := c.limiter.acquire(ctx)
		calls.Go(func() {
			defer release()
			request(withSlot, i)
		})
	}
	calls.Wait()
}

// backgroundUnlessUrgent is for reads that cost the API server a lot.
func backgroundUnlessUrgent(ctx context.Context) context.Context {
	if fleet.PriorityOf(ctx) == fleet.Urgent {
		return ctx
	}
	return fleet.WithPriority(ctx, fleet.Background)
}
