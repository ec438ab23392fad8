package kube

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
)

func evictionPlanned(namespace string, pod int, id string) fleet.Event {
	name := fmt.Sprint("web-", pod)
	return fleet.Event{
		Reason: fleet.ReasonEvictionPlanned, Node: &fleet.Node{Name: "a"}, Pod: &fleet.Pod{Namespace: namespace, Name: name, UID: name},
		ID: id, Message: id,
	}
}

// messagesIn counts the Events of a namespace by their message.
func (f *fixture) messagesIn(namespace string) map[string]int {
	counts := map[string]int{}
	for _, e := range must(f.Admin.CoreV1().Events(namespace).List(f.t.Context(), metav1.ListOptions{}))(f.t).Items {
		counts[e.Message]++
	}
	return counts
}

func TestEachPodOfAFullNodeGetsOneEvictionPlannedFromTwoLeaders(t *testing.T) {
	f := newFixture(t)
	f.Namespace(t, "shop")
	for _, last := range []string{"first leader", "second leader"} {
		r := f.client.Events(t.Context())
		for pod := range 110 {
			r.Record(evictionPlanned("shop", pod, "noon"))
		}
		r.Record(evictionPlanned("shop", 0, last))
		f.eventually("the last Event of the "+last, func() bool { return f.messagesIn("shop")[last] == 1 })
		r.Close()
	}
	equal(t, "events", f.messagesIn("shop"), map[string]int{"noon": 110, "first leader": 1, "second leader": 1})
	equal(t, "requests", len(f.Requests(t)), f.count("create", "events"))
	equal(t, "warnings", f.warnings(), nil)
}

func TestEvictionPlannedDelaysNoOtherEventAndNoShutdown(t *testing.T) {
	f := newFixture(t)
	f.Namespace(t, "bank")
	inFlight, _ := f.hold("POST /api/v1/namespaces/shop/events")
	r := f.client.Events(t.Context())
	r.flush = time.Hour
	for pod := range plannedEventQueue + 10 {
		r.Record(evictionPlanned("shop", pod, "noon"))
	}
	f.eventually("the first to be sent", func() bool { return inFlight.Load() > 0 })
	r.Record(fleet.Event{Reason: fleet.ReasonPodEviction, Node: &fleet.Node{Name: "b"}, Pod: &fleet.Pod{Namespace: "bank", Name: "db"}, Message: "Evicted"})
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		r.Close()
	}()
	f.await("the Recorder to close", closed)
	equal(t, "the drain's events", f.messagesIn("bank"), map[string]int{"Evicted": 1})
	equal(t, "requests for EvictionPlanned", inFlight.Load(), 1)
	equal(t, "warnings", f.warnings(), []string{"Dropping Kubernetes Events: the API server is not keeping up"})
}

func TestEvictionPlannedIsSentAgainAfterAServerError(t *testing.T) {
	f := newFixture(t)
	f.Namespace(t, "shop")
	var failed atomic.Bool
	f.proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, server http.Handler) {
		if failed.Swap(true) {
			server.ServeHTTP(rw, r)
		} else {
			rw.WriteHeader(http.StatusInternalServerError)
		}
	})
	r := f.client.Events(t.Context())
	defer r.Close()
	r.Record(evictionPlanned("shop", 0, "noon"))
	f.eventually("the Event", func() bool { return f.messagesIn("shop")["noon"] == 1 })
}
