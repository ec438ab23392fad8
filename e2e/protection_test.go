package e2e

import (
	"testing"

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
