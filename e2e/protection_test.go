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

func TestAPodThatIsSafeToEvictOnCompletionBlocksUntilItEnds(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddNode("old", rig.Due)
	job := r.AddPod("job", "old", func(pod *corev1.Pod) {
		pod.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "on-completion"
	})
	controller := r.Start(neverForce)
	r.AwaitBlocked("old")
	assert.Contains(t, r.Retirement("old").Blocked[0].String(), "default/job", "safe-to-evict=on-completion")
	assert.Equal(t, "evictions", r.Evictions(), nil)

	job.Status.Phase = corev1.PodSucceeded
	testenv.Must(r.Admin.CoreV1().Pods(job.Namespace).UpdateStatus(t.Context(), job, metav1.UpdateOptions{}))(t)
	controller.AwaitEnd("old", fleet.Recycled)
}

func TestDoNotDisruptPostponesANodeAndAValueThatCannotBeReadIsReported(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	for name, value := range map[string]string{"two-hours": "2h", "two-seconds": "2s", "mistyped": "ture"} {
		r.Add(rig.Machine{Name: name, Age: 4 * time.Hour, Pool: name, Node: annotated(fleet.DoNotDisrupt, value)})
	}
	began := fromNow(0)
	controller := r.Start("MAX_AGE=3h", "MIN_GAP=0")

	controller.AwaitLog(rig.Entry{Severity: "warning", Host: "mistyped", Message: `node-recycler/do-not-disrupt: "ture" cannot be read`})
	started := controller.AwaitLog(rig.Entry{Reason: fleet.ReasonStarted, Host: "two-seconds"}).Time
	assert.InOrder(t, "the end of the mark, then the start", began.Add(2*time.Second), started)
	controller.AwaitEnd("two-seconds", fleet.Recycled)
	controller.AwaitReconciles()
	r.WantCordons("two-seconds")
	assert.Equal(t, "warnings about the value", len(controller.Logs(rig.Entry{Reason: fleet.ReasonNodeProblem, Host: "mistyped"})), 1)
	assert.InOrder(t, "the end of the mark, then the planned start", began.Add(2*time.Hour), controller.Plan()["two-hours"].Start)
}
