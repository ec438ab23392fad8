package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/rig"
)

// setCondition gives a node a condition that it has had for some time.
func (s *scene) setCondition(node string, kind corev1.NodeConditionType, status corev1.ConditionStatus, since time.Duration) {
	s.EditStatus(node, func(n *corev1.Node) {
		c := corev1.NodeCondition{Type: kind, Status: status, LastTransitionTime: metav1.NewTime(time.Now().Add(-since))}
		if kind == corev1.NodeReady {
			n.Status.Conditions[0] = c
		} else {
			n.Status.Conditions = append(n.Status.Conditions, c)
		}
	})
}

func TestADeadNodesVMGoesBeforeItsPodObjects(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddBystander()
	s.AddNode("dead", time.Hour)
	s.Add(rig.Machine{Name: "ailing", Age: time.Hour, Pool: "other"})
	for _, name := range []string{"a", "b", "c", "d"} {
		s.AddNode(name, time.Hour)
	}
	s.stockout(testenv.Pool, true)
	const week = 7 * 24 * 3600
	s.AddPod("db-0", "dead", grace(week), ownedBy("StatefulSet"))
	s.Kubelets.SetDead("dead", true)
	must(t, s.Admin.CoreV1().Pods("default").Delete(t.Context(), "db-0", metav1.DeleteOptions{}))
	s.setCondition("dead", corev1.NodeReady, corev1.ConditionUnknown, 30*time.Minute)
	s.setCondition("ailing", corev1.NodeReady, corev1.ConditionFalse, 20*time.Minute)
	s.Compute.HoldOperations()
	// A drain that waited for the kubelet would outlast the test.
	p := s.Start("REPAIR=true", "DRAIN_TIMEOUT=30m", "BLACKLIST_HOURS="+hours(-time.Hour, time.Hour))

	s.Eventually("the deletion to be accepted", func() bool { return s.retirement("dead").Operation != "" })
	p.AwaitPasses()
	pod := s.Pod("db-0")
	if pod == nil {
		t.Fatal("the pod object is gone while its VM may run")
	}
	if left := *pod.DeletionGracePeriodSeconds; left < 1 || left > 1800 {
		t.Errorf("the pod has %d s of grace, want it fitted to the drain", left)
	}

	s.Compute.ReleaseOperations()
	equal(t, "the kind", awaitEnd(p, "dead", fleet.Recycled).Kind, fleet.Unhealthy)
	equal(t, "the pod object", s.Pod("db-0"), nil)
	s.wantCordons("dead")
	s.wantDeletions("dead")
}

func TestRepairIsBlockedByAnOutageUntilTheThresholdIsRaised(t *testing.T) {
	for name, test := range map[string]struct {
		pools     [4]string
		sick      int
		condition corev1.NodeConditionType
		status    corev1.ConditionStatus
		why       string
	}{
		"half of a pool":              {[4]string{"p", "p", "p", "p"}, 2, corev1.NodeReady, corev1.ConditionFalse, "too much of the pool"},
		"three quarters of a cluster": {[4]string{"p", "q", "r", "s"}, 3, "KernelDeadlock", corev1.ConditionTrue, "too much of the cluster"},
	} {
		t.Run(name, func(t *testing.T) {
			s := stage(t, rig.Options{})
			names := []string{"a", "b", "c", "d"}
			for i, name := range names {
				s.Add(rig.Machine{Name: name, Age: time.Hour, Pool: test.pools[i]})
				s.stockout(test.pools[i], true)
			}
			sick := names[:test.sick]
			for _, name := range sick {
				s.setCondition(name, test.condition, test.status, time.Hour)
			}
			file := "CONFIG_FILE=" + writeFile(t, "repair: true\nrepairConditions: [{condition: KernelDeadlock, status: 'True', after: 5m}]")
			p := s.Start(file)

			p.AwaitLog(rig.Entry{Severity: "warning", Reason: fleet.ReasonRepairBlocked, Message: "REPAIR_MAX_UNHEALTHY"})
			s.awaitNote(p, test.why)
			p.AwaitPasses()
			equal(t, "blocked", p.Metric("node_recycler_repair_blocked", "pool=p"), 1)
			s.wantNoHarm()
			p.Stop()

			p = s.Start(file, "REPAIR_MAX_UNHEALTHY=75%")
			for _, name := range sick {
				awaitEnd(p, name, fleet.Recycled)
			}
			s.wantDeletions(sick...)
		})
	}
}
