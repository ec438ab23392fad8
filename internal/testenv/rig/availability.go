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
	endpoints *recording[*discoveryv1.EndpointSlice]
	pods      *recording[*corev1.Pod]
}

// WatchAvailability starts to record. Call it after Deploy.
func (r *Rig) WatchAvailability(workloads ...Workload) *Availability {
	r.T.Helper()
	for _, w := range workloads {
		r.Eventually("the endpoints of "+w.Name, func() bool {
			ofService := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + w.Name}
			list := testenv.Must(r.Admin.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).List(r.T.Context(), ofService))(r.T)
			return slices.ContainsFunc(list.Items, func(s discoveryv1.EndpointSlice) bool { return hasReadyEndpoint(&s) })
		})
	}
	return &Availability{
		r:         r,
		endpoints: record[*discoveryv1.EndpointSlice](r, r.Admin.DiscoveryV1().RESTClient(), "endpointslices"),
		pods:      record[*corev1.Pod](r, r.Admin.CoreV1().RESTClient(), "pods"),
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
		for _, c := range a.endpoints.changes() {
			if c.object.Labels[discoveryv1.LabelServiceName] != w.Name {
				continue
			}
			setMember(ready, c.object.Name, !c.deleted && hasReadyEndpoint(c.object))
			switch {
			case len(ready) == 0 && downSince.IsZero():
				downSince = c.seen
			case len(ready) > 0 && !downSince.IsZero():
				total, downSince = total+c.seen.Sub(downSince), time.Time{}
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
	fewest, ready := int(w.replicas()), map[string]bool{}
	for _, c := range a.pods.changes() {
		if c.object.Labels["app"] != w.Name {
			continue
		}
		setMember(ready, c.object.Name, !c.deleted && serving(c.object))
		if !c.initial {
			fewest = min(fewest, len(ready))
		}
	}
	return fewest
}

func setMember(set map[string]bool, key string, member bool) {
	if delete(set, key); member {
		set[key] = true
	}
}
