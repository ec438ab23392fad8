package kube

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func TestRequestsInFlightAreBoundedAndTheLeaseGoesPastThem(t *testing.T) {
	w := newWorld(t, "a")
	held, release := context.WithCancel(t.Context())
	var arrived atomic.Int64
	w.proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.Contains(r.URL.Path, "/nodes/") {
			arrived.Add(1)
			<-held.Done()
		}
		server.ServeHTTP(rw, r)
	})
	var asking sync.WaitGroup
	defer asking.Wait()
	defer release()
	for range maxInFlight + 20 {
		asking.Go(func() { _, _ = w.client.GetNode(t.Context(), "a") })
	}
	w.eventually("the requests to pile up", func() bool { return arrived.Load() >= maxInFlight })

	ok(t, w.client.Lead(t.Context(), func(context.Context) {
		equal(t, "requests sent by the time we lead", arrived.Load(), int64(maxInFlight))
	}))
}
