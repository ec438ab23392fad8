package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

// setCondition gives a node a condition that it has had for some time.
func setCondition(r *rig.Rig, node string, kind corev1.NodeConditionType, status corev1.ConditionStatus, since time.Duration) {
	r.EditStatus(node, func(n *corev1.Node) {
		c := corev1.NodeCondition{Type: kind, Status: status, LastTransitionTime: metav1.NewTime(time.Now().Add(-since))}
		if kind == corev1.NodeReady {
			n.Status.Conditions[0] = c
		} else {
			n.Status.Conditions = append(n.Status.Conditions, c)
		}
	})
}

func TestADeadNodesVMIsDeletedBeforeItsPodObjects(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("dead", time.Hour)
	r.Add(rig.Machine{Name: "recently-unready", Age: time.Hour, Pool: "other"})
	for _, name := range []string{"a", "b", "c", "d"} {
		r.AddNode(name, time.Hour)
	}
	r.SetStockout(testenv.Pool, true)
	const week = 7 * 24 * 3600
	r.AddPod("db-0", "dead", grace(week), ownedBy("StatefulSet"))
	r.Kubelets.SetDead("dead", true)
	assert.NoError(t, r.Admin.CoreV1().Pods("default").Delete(t.Context(), "db-0", metav1.DeleteOptions{}))
	setCondition(r, "dead", corev1.NodeReady, corev1.ConditionUnknown, 30*time.Minute)
	setCondition(r, "recently-unready", corev1.NodeReady, corev1.ConditionFalse, 20*time.Minute)
	r.Compute.HoldOperations()
	// A drain that waited for the kubelet would take longer than the test waits.
	p := r.Start("REPAIR=true", "DRAIN_TIMEOUT=30m", "BLACKLIST_HOURS="+hours(-time.Hour, time.Hour))

	r.Eventually("the deletion to be accepted", func() bool { return r.Retirement("dead").Operation != "" })
	pod := r.Pod("db-0")
	if pod == nil {
		t.Fatal("the pod object is gone while its VM may run")
	}
	if left := *pod.DeletionGracePeriodSeconds; left < 1 || left > 1800 {
		t.Errorf("the pod has %d s of grace, want it fitted to the drain", left)
	}

	r.Compute.ReleaseOperations()
	assert.Equal(t, "the kind", p.AwaitEnd("dead", fleet.Recycled).Kind, fleet.Unhealthy)
	assert.Equal(t, "the pod object", r.Pod("db-0"), nil)
	r.WantCordons("dead")
	r.WantVMDeletions("dead")
}

func TestRepairOfAConditionFromTheFileIsBlockedByAnOutageUntilTheThresholdIsRaised(t *testing.T) {
	r := rig.New(t, rig.Options{})
	names := []string{"a", "b", "c", "d"}
	for _, name := range names {
		r.Add(rig.Machine{Name: name, Age: time.Hour, Pool: name})
		r.SetStockout(name, true)
	}
	unhealthy := names[:3]
	for _, name := range unhealthy {
		setCondition(r, name, "KernelDeadlock", corev1.ConditionTrue, time.Hour)
	}
	file := "CONFIG_FILE=" + testenv.WriteFile(t, "file", "repair: true\nrepairConditions: [{condition: KernelDeadlock, status: 'True', after: 5m}]")

	p := r.Start(file)
	p.AwaitLog(rig.Entry{Severity: "warning", Reason: fleet.ReasonRepairBlocked, Message: "REPAIR_MAX_UNHEALTHY"})
	p.AwaitPlan("too much of the cluster")
	p.Eventually("the gauge of a blocked repair", func() bool { return p.Metric("node_recycler_repair_blocked", "pool=a") == 1 })
	r.WantNoDisruption()
	p.Stop()

	p = r.Start(file, "REPAIR_MAX_UNHEALTHY=75%")
	for _, name := range unhealthy {
		p.AwaitEnd(name, fleet.Recycled)
	}
	r.WantVMDeletions(unhealthy...)
}
