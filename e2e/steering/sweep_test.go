package steering

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/rig"
)

func TestOnlyPodsThatAShutdownLeftAreCleanedUpAndOnlyWhenAsked(t *testing.T) {
	w := newWorld(t, rig.Options{NoKubelet: true})
	const shutdown = "Pod was terminated in response to imminent node shutdown."
	failed := func(name, reason, message string) *corev1.Pod {
		pod := testenv.Pod(name, "bystander")
		pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: reason, Message: message}
		return pod
	}
	ofJob := failed("of-a-job", "Terminated", shutdown)
	ofJob.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: "report", UID: "1", Controller: new(true)}}
	kept := w.AddPods(t,
		ofJob, failed("crashed", "", ""), failed("evicted", "Evicted", "The node was low on resource: memory."),
		failed("terminated-otherwise", "Terminated", "by a person"), testenv.Running(testenv.Pod("running", "bystander")),
	)
	w.AddPods(t, failed("shut-down", "Terminated", shutdown))

	controller := w.start()
	controller.AwaitPasses()
	if w.Pod("shut-down") == nil {
		t.Fatal("cleaned up without CLEAN_SHUTDOWN_PODS")
	}
	controller.Stop()

	controller = w.start("CLEAN_SHUTDOWN_PODS=true")
	controller.AwaitLog(rig.Entry{Message: "Deleted a dead pod"}) // logged once the sweep is over
	w.AddPods(t, failed("turned-away", "NodeShutdown", "Pod was rejected: Pod was rejected as the node is shutting down."))
	w.Eventually("both to be gone", func() bool { return w.Pod("shut-down") == nil && w.Pod("turned-away") == nil })
	for _, pod := range kept {
		if now := w.Pod(pod.Name); now == nil || now.DeletionTimestamp != nil {
			t.Errorf("%s was deleted", pod.Name)
		}
	}
}
