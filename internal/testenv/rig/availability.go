package rig

import (
	"math"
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
	nodes     *recording[*corev1.Node]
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
		nodes:     record[*corev1.Node](r, r.Admin.CoreV1().RESTClient(), "nodes"),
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
	return a.fewest(w, nil)
}

// FewestInLoadBalancer is FewestReady, without the pods on nodes that were excluded from load balancers.
func (a *Availability) FewestInLoadBalancer(w Workload) int {
	a.r.T.Helper()
	return a.fewest(w, a.nodes.changes())
}

// fewest replays the changes to pods and Nodes in the order in which etcd stored them.
func (a *Availability) fewest(w Workload, nodes []change[*corev1.Node]) int {
	a.r.T.Helper()
	fewest := int(w.replicas())
	nodeOfReadyPod, excluded := map[string]string{}, map[string]bool{}
	count := func() {
		n := 0
		for _, node := range nodeOfReadyPod {
			if !excluded[node] {
				n++
			}
		}
		fewest = min(fewest, n)
	}
	replayNodesUpTo := func(revision int64) {
		for ; len(nodes) > 0 && nodes[0].revision < revision; nodes = nodes[1:] {
			excluded[nodes[0].object.Name] = nodes[0].deleted || Excluded(nodes[0].object)
			if !nodes[0].initial {
				count()
			}
		}
	}
	for _, c := range a.pods.changes() {
		if c.object.Labels["app"] != w.Name {
			continue
		}
		replayNodesUpTo(c.revision)
		delete(nodeOfReadyPod, c.object.Name)
		if !c.deleted && serving(c.object) {
			nodeOfReadyPod[c.object.Name] = c.object.Spec.NodeName
		}
		if !c.initial {
			count()
		}
	}
	replayNodesUpTo(math.MaxInt64)
	return fewest
}

func setMember(set map[string]bool, key string, member bool) {
	if delete(set, key); member {
		set[key] = true
	}
}
