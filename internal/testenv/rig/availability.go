package rig

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/testenv"
)

// Availability records what the clients of workloads would see.
type Availability struct {
	r         *Rig
	endpoints *testenv.Recording[*discoveryv1.EndpointSlice]
	pods      *testenv.Recording[*corev1.Pod]
}

// WatchAvailability starts to record. Call it after Deploy.
func (r *Rig) WatchAvailability(workloads ...Workload) *Availability {
	r.T.Helper()
	for _, w := range workloads {
		r.Eventually("the endpoints of "+w.Name, func() bool {
			ofService := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + w.Name}
			list := testenv.Must(r.Admin.DiscoveryV1().EndpointSlices(w.namespace()).List(r.T.Context(), ofService))(r.T)
			return slices.ContainsFunc(list.Items, func(s discoveryv1.EndpointSlice) bool { return hasReadyEndpoint(&s) })
		})
	}
	return &Availability{
		r:         r,
		endpoints: testenv.Record[*discoveryv1.EndpointSlice](r.T, r.Admin.DiscoveryV1().RESTClient(), "endpointslices"),
		pods:      r.RecordPods(r.T),
	}
}

// Downtime waits until a workload is whole and its Service has a Ready endpoint, and
// returns for how long in all the Service's EndpointSlices listed none.
func (a *Availability) Downtime(w Workload) (total time.Duration) {
	a.r.T.Helper()
	a.r.AwaitWhole(w)
	a.r.Eventually("an endpoint of "+w.Name, func() bool {
		var downSince time.Time
		total = 0
		ready := map[string]bool{}
		for _, c := range a.endpoints.Changes() {
			if c.Object.Labels[discoveryv1.LabelServiceName] != w.Name {
				continue
			}
			delete(ready, c.Object.Name)
			if !c.Deleted && hasReadyEndpoint(c.Object) {
				ready[c.Object.Name] = true
			}
			switch {
			case len(ready) == 0 && downSince.IsZero():
				downSince = c.Seen
			case len(ready) > 0 && !downSince.IsZero():
				total, downSince = total+c.Seen.Sub(downSince), time.Time{}
			}
		}
		return len(ready) > 0
	})
	return total
}

func hasReadyEndpoint(s *discoveryv1.EndpointSlice) bool {
	return slices.ContainsFunc(s.Endpoints, func(e discoveryv1.Endpoint) bool { return e.Conditions.Ready != nil && *e.Conditions.Ready })
}

// FewestReady returns the fewest pods of a workload that were Ready and not terminating.
func (a *Availability) FewestReady(w Workload) int {
	a.r.T.Helper()
	return testenv.FewestServing(a.pods.Changes(), w.Name)
}
