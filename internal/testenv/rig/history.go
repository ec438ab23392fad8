package rig

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"node-recycler/internal/testenv"
)

// APIRequests returns the requests that ServiceAccounts have sent to the API server.
func (r *Rig) APIRequests() []testenv.Request {
	r.T.Helper()
	return slices.DeleteFunc(r.Requests(r.T), func(q testenv.Request) bool {
		return !strings.HasPrefix(q.User, "system:serviceaccount:")
	})
}

// RequestsTo returns the APIRequests with this verb and resource.
func (r *Rig) RequestsTo(verb, resource string) []testenv.Request {
	r.T.Helper()
	return slices.DeleteFunc(r.APIRequests(), func(q testenv.Request) bool { return q.Verb != verb || q.Resource != resource })
}

// Writes returns the APIRequests that change one of the resources, or any
// resource if none is given.
func (r *Rig) Writes(resources ...string) []testenv.Request {
	r.T.Helper()
	return slices.DeleteFunc(r.APIRequests(), func(q testenv.Request) bool {
		return !q.Writes() || len(resources) > 0 && !slices.Contains(resources, q.Resource)
	})
}

// DeletedVMs returns the names of the VMs that were really deleted, in order.
func (r *Rig) DeletedVMs() []string { return r.Compute.DeletedNames() }

// Watch follows a core resource from now on. It passes a resource version, because
// with an older etcd the API server cannot tell that its idle cache is current.
func (r *Rig) Watch(resource string) watch.Interface {
	r.T.Helper()
	get := func() *rest.Request { return r.Admin.CoreV1().RESTClient().Get().Resource(resource) }
	list := testenv.Must(meta.ListAccessor(testenv.Must(get().Do(r.T.Context()).Get())(r.T)))(r.T)
	return testenv.Must(get().Param("watch", "true").Param("resourceVersion", list.GetResourceVersion()).Watch(r.T.Context()))(r.T)
}

// NodeHistory returns every change to a Node so far.
func (r *Rig) NodeHistory() []watch.Event {
	r.T.Helper()
	// Once the watch delivers the deletion of this Node, it has delivered all earlier changes.
	const marker = "end-of-history"
	r.AddNodes(r.T, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: marker}})
	r.DeleteNode(marker)
	for e := range r.nodeWatch.ResultChan() {
		n, ok := e.Object.(*corev1.Node)
		switch {
		case !ok:
			r.T.Fatalf("watch the nodes: %v", e.Object)
		case n.Name != marker:
			r.nodeHistory = append(r.nodeHistory, e)
		case e.Type == watch.Deleted:
			return r.nodeHistory
		}
	}
	r.T.Fatal("the watch of the nodes has ended")
	return nil
}

// Cordons returns the name of a Node for each time that one became cordoned, and
// the largest number of Nodes that were cordoned at the same time.
func (r *Rig) Cordons() (names []string, most int) {
	r.T.Helper()
	cordoned := map[string]bool{}
	for _, e := range r.NodeHistory() {
		n := e.Object.(*corev1.Node)
		if !n.Spec.Unschedulable || e.Type == watch.Deleted {
			delete(cordoned, n.Name)
		} else if !cordoned[n.Name] {
			cordoned[n.Name], names = true, append(names, n.Name)
		}
		most = max(most, len(cordoned))
	}
	return names, most
}
