package e2e

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

// shortNotice is shorter than the timeout of a request to the API server, so a
// controller that waits for a hanging request misses the deadline.
const shortNotice = 14 * time.Second

// awaitStoppedBefore waits until a pod is terminating, and checks that the request
// that caused it arrived before the deadline. It needs Options.NoKubelet.
func awaitStoppedBefore(r *rig.Rig, pod string, deadline time.Time) {
	r.T.Helper()
	r.AwaitTerminating(pod)
	writes := r.Writes("pods", "pods/eviction")
	first := writes[slices.IndexFunc(writes, func(q testenv.Request) bool { return q.Name == pod })]
	assert.InOrder(r.T, pod+" is told to stop, then the deadline", first.Time, deadline)
}

func TestAPreemptionDoesNotWaitForAHangingPermissionCheck(t *testing.T) {
	r := rig.New(t, rig.Options{NoKubelet: true})
	r.AddNode("old", time.Hour)
	r.AddPod("web", "old")
	p := r.Start()
	r.AwaitPhase("old", fleet.Planned)
	p.Eventually("the permission check at the start", func() bool { return len(r.Compute.Requests(gce.GetGroup)) > 0 })

	// Before a retirement, the permission check is the first to read the VM.
	r.Compute.Inject(gce.Fault{Verb: gce.Get, Hang: true})
	r.Annotate("old", fleet.RequestAnnotation, "now")
	p.Eventually("a request to hang", func() bool {
		return slices.ContainsFunc(r.Compute.Requests(gce.Get), func(q gce.Request) bool { return q.Status == 0 })
	})

	// The permission check would time out after 10 s.
	awaitStoppedBefore(r, "web", r.Preempt("old", 9*time.Second))
	assert.Equal(t, "the kind", p.AwaitLog(rig.Entry{Reason: fleet.ReasonStarted}).Kind, fleet.SpotITN)
}

func TestHangingEvictionsDelayNeitherTheirOwnPodsNorAnotherPreemptedNode(t *testing.T) {
	r := rig.New(t, rig.Options{NoKubelet: true})
	r.AddNode("full", time.Hour)
	r.AddNode("other", time.Hour)
	pods := make([]*corev1.Pod, 110)
	for i := range pods {
		pods[i] = testenv.Running(testenv.Pod(fmt.Sprint("hanging-", i), "full"))
	}
	r.AddPods(t, pods...)
	r.AddPod("web", "other")
	proxy := r.Proxy(t, r.Account)
	// Deletions are timed here, and there is no lease to slow them down, so that the API server's speed does not matter.
	var firstDeleted sync.Map // of time.Time, by pod
	held, _ := proxy.Hold(func(request *http.Request) bool {
		if request.Method == http.MethodDelete {
			firstDeleted.LoadOrStore(path.Base(request.URL.Path), time.Now())
		}
		return strings.Contains(request.URL.Path, "/hanging-") && strings.HasSuffix(request.URL.Path, "/eviction")
	})
	p := r.Start("KUBECONFIG="+proxy.Kubeconfig, noLease)
	r.AwaitPhase("full", fleet.Planned)

	deadline := r.Preempt("full", shortNotice)
	p.Eventually("an eviction to hang", func() bool { return held() > 0 })
	r.Preempt("other", time.Until(deadline))
	awaitStoppedBefore(r, "web", deadline)
	assert.Equal(t, "evictions that arrived", r.Evictions(), []string{"web 201"})

	var inTime int
	p.Eventually("every pod to be deleted", func() bool {
		late := time.Now().After(deadline)
		inTime = 0
		for _, pod := range pods {
			if at, ok := firstDeleted.Load(pod.Name); ok && at.(time.Time).Before(deadline) {
				inTime++
			}
		}
		return inTime == len(pods) || late
	})
	assert.Equal(t, "pods deleted before the deadline", inTime, len(pods))

	// A deletion that is still on its way would arrive in the next test's cluster.
	for _, pod := range pods {
		r.AwaitTerminating(pod.Name)
	}
	p.Stop()
}
