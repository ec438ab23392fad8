package rig

import (
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
)

// WantCordons checks which Nodes were ever cordoned, in any order.
func (r *Rig) WantCordons(want ...string) {
	r.T.Helper()
	names, _ := r.Cordons()
	assert.SameElements(r.T, "cordons", names, want...)
}

// WantVMDeletions checks for which VMs a deletion was ever sent to Compute, in any order.
func (r *Rig) WantVMDeletions(want ...string) {
	r.T.Helper()
	var sent []string
	for _, q := range r.Compute.Requests(gce.Delete) {
		sent = append(sent, q.VM)
	}
	assert.SameElements(r.T, "VM deletions sent", sent, want...)
}

// WantNoDisruption checks that nothing was ever cordoned, evicted or deleted.
func (r *Rig) WantNoDisruption() {
	r.T.Helper()
	r.WantCordons()
	r.WantVMDeletions()
	assert.Equal(r.T, "writes to pods", r.Writes("pods", "pods/eviction"), nil)
	assert.Equal(r.T, "Node deletions", r.RequestsTo("delete", "nodes"), nil)
}

// WantInService ends the test unless each Node exists, accepts pods and load
// balancer traffic, and has no retirement.
func (r *Rig) WantInService(names ...string) {
	r.T.Helper()
	for _, name := range names {
		n := r.Node(name)
		if n == nil {
			r.T.Fatalf("Node %s is gone", name)
		} else if retirement := r.State(name).Retirement; n.Spec.Unschedulable || Excluded(n) || retirement != nil {
			r.T.Fatalf("Node %s: cordoned %t, excluded from load balancers %t, retirement %+v", name, n.Spec.Unschedulable, Excluded(n), retirement)
		}
	}
}

// WantRunning ends the test if the pod is gone or terminating.
func (r *Rig) WantRunning(name string) {
	r.T.Helper()
	if pod := r.Pod(name); pod == nil || pod.DeletionTimestamp != nil {
		r.T.Fatalf("pod %s was evicted or deleted", name)
	}
}

// WantNoForbiddenWrite checks that RBAC has refused no write.
func (r *Rig) WantNoForbiddenWrite() {
	r.T.Helper()
	testenv.WantNoneForbidden(r.T, r.APIRequests())
}
