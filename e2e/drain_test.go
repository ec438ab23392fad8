package e2e

import (
	"bytes"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

// watchWriter delays the events of a watch that contain the text, until caughtUp is closed.
type watchWriter struct {
	http.ResponseWriter
	request  *http.Request
	text     string
	caughtUp <-chan struct{}
}

func (w watchWriter) Write(event []byte) (int, error) {
	if bytes.Contains(event, []byte(w.text)) {
		select {
		case <-w.caughtUp:
		case <-w.request.Context().Done():
		}
	}
	return w.ResponseWriter.Write(event)
}

// Unwrap lets the proxy flush each event.
func (w watchWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// bindPodAfterCordon starts a controller, and binds the pod "late-pod" to the empty
// node once the controller watches its pods. The watch does not show that pod until
// the controller has listed the pods again, as if the watch had fallen behind.
func bindPodAfterCordon(r *rig.Rig, node string) *rig.Process {
	r.T.Helper()
	var watching, bound atomic.Bool
	listed := make(chan struct{})
	catchUp := sync.OnceFunc(func() { close(listed) })
	proxy := r.Proxy(r.T, r.Account)
	proxy.Intercept(func(w http.ResponseWriter, request *http.Request, server http.Handler) {
		switch {
		case !strings.HasSuffix(request.URL.Path, "/pods"):
		case request.URL.Query().Get("watch") == "true":
			watching.Store(true)
			w = watchWriter{w, request, "late-pod", listed}
		case bound.Load():
			defer catchUp()
		}
		server.ServeHTTP(w, request)
	})
	p := r.Start("KUBECONFIG=" + proxy.Kubeconfig)
	p.Eventually("a watch of the node's pods", func() bool { return watching.Load() || !r.Retirement(node).Drained.IsZero() })
	r.AddPod("late-pod", node)
	bound.Store(true)
	return p
}

func TestAPodBoundJustAfterTheCordonIsEvictedBeforeTheVMIsDeleted(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Add(due("old"))
	bindPodAfterCordon(r, "old").AwaitEnd("old", fleet.Recycled)
	assert.Equal(t, "evictions", r.Evictions(), []string{"late-pod 201"})
	for _, eviction := range r.Writes("pods/eviction") {
		assert.InOrder(t, "the eviction, then the deletion of the VM", eviction.Time, r.Compute.Deletions()[0].Requested)
	}
}
