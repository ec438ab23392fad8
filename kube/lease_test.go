package kube

import (
	"context"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

type candidate struct {
	stop                     context.CancelFunc
	leading, stopped, finish chan struct{}
	result                   chan error
}

func runFor(t *testing.T, c *Client, renew time.Duration) *candidate {
	ctx, stop := context.WithCancel(t.Context())
	p := &candidate{stop, make(chan struct{}), make(chan struct{}), make(chan struct{}), make(chan error, 1)}
	c.lease = leaseTiming{duration: time.Hour, renew: renew, retry: 50 * time.Millisecond}
	go func() {
		p.result <- c.Lead(ctx, func(ctx context.Context) {
			close(p.leading)
			<-ctx.Done()
			close(p.stopped)
			select {
			case <-p.finish:
			case <-t.Context().Done():
			}
		})
	}()
	return p
}

func (w *world) await(what string, c chan struct{}) {
	w.t.Helper()
	w.eventually(what, func() bool { return closed(c) })
}

func TestTheLeaseIsHandedOverOnlyAfterTheLeaderHasFinished(t *testing.T) {
	w := newWorld(t)
	first := runFor(t, w.client, 30*time.Minute)
	w.await("the first to lead", first.leading)
	second := runFor(t, w.connect(w.account("standby", Rules())), 30*time.Minute)

	first.stop()
	w.await("the first to be told to stop", first.stopped)
	looks := w.count("get", "leases")
	w.eventually("the standby to look a few more times", func() bool { return w.count("get", "leases") > looks+3 })
	for _, r := range w.Requests(t) {
		if r.Writes() && r.User == "system:serviceaccount:ops:standby" {
			t.Errorf("the standby wrote: %+v", r)
		}
	}
	close(first.finish)
	ok(t, <-first.result)
	w.await("the second to lead", second.leading)
	second.stop()
	close(second.finish)
	ok(t, <-second.result)
}

func TestALeaderStopsOnSightOfAnother(t *testing.T) {
	w := newWorld(t)
	p := runFor(t, w.client, 30*time.Minute)
	close(p.finish)
	w.await("it to lead", p.leading)
	must(w.Admin.CoordinationV1().Leases(home).Patch(t.Context(), Name, types.MergePatchType, []byte(`{"spec":{"holderIdentity":"other"}}`), metav1.PatchOptions{}))(t)
	w.await("it to stop", p.stopped)
	fails(t, <-p.result, ErrLeaseLost)
	equal(t, "holder", must(w.client.Leader(t.Context()))(t), "other")
}

func TestALeaderThatCannotRenewStops(t *testing.T) {
	w := newWorld(t)
	p := runFor(t, w.client, 300*time.Millisecond)
	close(p.finish)
	w.await("it to lead", p.leading)
	w.proxy.Cut()
	w.await("it to stop", p.stopped)
	fails(t, <-p.result, ErrLeaseLost)
}
