package kube

import (
	"net/http"
	"sync/atomic"
	"testing"

	"node-recycler/internal/fleet"
)

func TestRetryAfterRepeatsAReadButNotADisruptiveRequest(t *testing.T) {
	f, ctx := newFixture(t, "a"), t.Context()
	k, pod := f.watch(), f.addPod(running("web", "a"))
	var rejectNext atomic.Bool
	f.proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, server http.Handler) {
		if !rejectNext.Swap(false) {
			server.ServeHTTP(rw, r)
			return
		}
		rw.Header().Set("Retry-After", "0")
		rw.WriteHeader(http.StatusTooManyRequests)
	})
	rejectNext.Store(true)
	n := must(k.GetNode(ctx, "a"))(t)

	for name, send := range map[string]func() error{
		"Evict":      func() error { return k.Evict(ctx, pod, 0) },
		"DeletePod":  func() error { return k.DeletePod(ctx, pod, 0) },
		"Mark":       func() error { return errorOf(k.Mark(ctx, n, draining(n))) },
		"DeleteNode": func() error { return k.DeleteNode(ctx, n) },
	} {
		rejectNext.Store(true)
		t.Run(name, func(t *testing.T) { errorIs(t, send(), fleet.ErrRateLimited) })
	}
	equal(t, "writes", f.writes(), nil)
}

func TestA404FromAProxyDoesNotMeanThatTheNodeIsGone(t *testing.T) {
	f, ctx := newFixture(t, "a"), t.Context()
	k := f.watch()
	f.proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, _ http.Handler) { http.NotFound(rw, r) })
	if _, err := k.Refresh(ctx, "a"); fleet.IgnoreGone(err) == nil {
		t.Errorf("got error %v, want a failure that is tried again", err)
	}

	f.proxy.Intercept(nil)
	ok(t, k.CatchUp(ctx))
	equal(t, "nodes", names(k.Snapshot().Nodes), []string{"a"})
}
