package kube

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"node-recycler/internal/fleet"
)

func urgent(ctx context.Context) context.Context { return fleet.WithPriority(ctx, fleet.Urgent) }

func TestEachPriorityHasItsOwnLimitAndTheLeaseHasNone(t *testing.T) {
	f := newFixture(t, "slow", "fast")
	arrived, _ := f.hold("/nodes/slow")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var started atomic.Int64
	var callers sync.WaitGroup
	for _, priority := range []fleet.Priority{fleet.Background, fleet.Normal} {
		callers.Go(func() {
			f.client.Parallel(fleet.WithPriority(ctx, priority), 100, func(ctx context.Context, _ int) {
				started.Add(1)
				errorIs(t, errorOf(f.client.GetNode(ctx, "slow")), context.Canceled)
			})
		})
	}
	const limit = 8 + 32
	f.eventually("every slot to be in use", func() bool { return arrived.Load() >= limit })

	must(f.client.GetNode(urgent(ctx), "fast"))(t)
	ok(t, f.client.Lead(ctx, func(context.Context) {}))
	equal(t, "calls started", started.Load(), limit)
	cancel()
	callers.Wait()
	equal(t, "calls started after the cancellation", started.Load(), 200)
}

func TestAnUrgentRequestIsSentWhileOtherUrgentRequestsHang(t *testing.T) {
	f := newFixture(t)
	hanging, other := f.addPod(running("hanging", "a")), f.addPod(running("other", "b"))
	arrived, release := f.hold("/hanging/eviction")
	var ended atomic.Int64
	var caller sync.WaitGroup
	defer caller.Wait()
	defer release()
	caller.Go(func() {
		f.client.Parallel(urgent(t.Context()), 110, func(ctx context.Context, _ int) {
			_ = f.client.Evict(ctx, hanging, 0)
			ended.Add(1)
		})
	})
	f.eventually("the evictions to hang", func() bool { return arrived.Load() == 110 || ended.Load() > 0 })

	ok(t, f.client.Evict(urgent(t.Context()), other, 0))
	equal(t, "hanging evictions that ended first", ended.Load(), 0)
}

func TestListPodsIsBackgroundWorkUnlessItIsUrgent(t *testing.T) {
	f := newFixture(t)
	arrived, release := f.hold("slow")
	var callers sync.WaitGroup
	defer callers.Wait()
	defer release()
	for range 20 {
		callers.Go(func() { _, _ = f.client.ListPods(t.Context(), "slow") })
	}
	f.eventually("the lists to be sent", func() bool { return arrived.Load() >= 8 })

	must(f.client.ListPods(urgent(t.Context()), "fast"))(t)
	equal(t, "lists sent at once", arrived.Load(), 8)
}

func TestASlowRequestForTheLeaseIsNoticed(t *testing.T) {
	f := newFixture(t)
	_, release := f.hold("/leases")
	startCandidate(t, f.client, time.Minute)
	f.eventually("the lease to count as slow", f.client.limiter.leaseIsSlow.Load)
	release()
	f.eventually("the lease to count as fast", func() bool { return !f.client.limiter.leaseIsSlow.Load() })
}

// The next two tests run on synctest's clock, so their sleeps take no time.

func TestSlowUrgentRequestsKeepTheirSlotsWhileTheLeaseIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Client{limiter: newLimiter()}
		c.limiter.leaseIsSlow.Store(true)
		var started atomic.Int64
		go c.Parallel(urgent(t.Context()), 100, func(ctx context.Context, _ int) {
			started.Add(1)
			<-ctx.Done()
		})
		time.Sleep(10*slowRequest + time.Millisecond)
		equal(t, "calls started while the lease is slow", started.Load(), 64)
		c.limiter.leaseIsSlow.Store(false)
		time.Sleep(slowRequest)
		equal(t, "calls started afterwards", started.Load(), 100)
	})
}

func TestOneRequestDoesNotWaitForAllOfAnotherNodesEvictions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, ctx := &Client{limiter: newLimiter()}, urgent(t.Context())
		var started atomic.Int64
		var evictions sync.WaitGroup
		defer evictions.Wait()
		evictions.Go(func() {
			c.Parallel(ctx, 5000, func(context.Context, int) {
				started.Add(1)
				time.Sleep(10 * time.Millisecond)
			})
		})
		synctest.Wait()
		c.Parallel(ctx, 1, func(context.Context, int) {
			if n := started.Load(); n > 2*64 {
				t.Errorf("%d evictions were sent first", n)
			}
		})
	})
}
