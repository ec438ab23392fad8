package e2e

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

const secondNamespace = "second"

func startSecondInstallation(r *rig.Rig, env ...string) *rig.Process {
	r.T.Helper()
	return r.StartWithoutLease(append(env, "KUBECONFIG="+r.AccountIn(secondNamespace), "POD_NAMESPACE="+secondNamespace)...)
}

func onlyPool(pool string) string { return "FILTERS=cloud.google.com/gke-nodepool: " + pool }

// nodesWrittenBy returns the Nodes that the installation in a namespace has tried to change.
func nodesWrittenBy(r *rig.Rig, namespace string) []string {
	r.T.Helper()
	names := map[string]bool{}
	for _, q := range r.Writes("nodes") {
		if strings.HasPrefix(q.User, "system:serviceaccount:"+namespace+":") {
			names[q.Name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func TestTheSecondInstallationLeavesASharedPoolAloneAndSaysWhy(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("young", time.Hour)
	first := r.StartWithoutLease(onlyPool(testenv.Pool))
	r.AwaitPhase("young", fleet.Planned)

	second := startSecondInstallation(r)
	second.AwaitPlan("left alone")
	assert.Contains(t, second.Plan()["young"].Note, "left alone: the installation in namespace "+rig.Namespace)
	second.AwaitLog(rig.Entry{Severity: "warning", Reason: fleet.ReasonNodeProblem, Message: "namespace " + rig.Namespace})

	// A new node of the pool has no owner yet, and is also left to the first installation.
	r.AddNode("old", rig.Due)
	first.AwaitEnd("old", fleet.Recycled)
	r.WantVMDeletions("old")
	for _, e := range r.NodeHistory() {
		if n := e.Object.(*corev1.Node); n.Name != rig.Unrelated && strings.Contains(n.Annotations[fleet.StateAnnotation], `"owner":"`+secondNamespace) {
			t.Errorf("the second installation has owned Node %s", n.Name)
		}
	}
	assert.Equal(t, "the second wrote to the first's Node", slices.Contains(nodesWrittenBy(r, secondNamespace), "young"), false)
	assert.Equal(t, "the second installation's retirements", second.Logs(rig.Entry{Reason: fleet.ReasonStarted}), nil)
	assert.Equal(t, "the first installation's warnings", first.Logs(rig.Entry{Reason: fleet.ReasonNodeProblem}), nil)
}
