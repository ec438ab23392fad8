package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/rig"
)

func TestPodsThatAShutdownLeftAreCleanedUpAtEachIntervalAndOnlyWhenAsked(t *testing.T) {
	r := rig.New(t, rig.Options{NoKubelet: true})
	r.AddUnrelatedNode()
	addDeadPod := func(name string) {
		pod := testenv.Pod(name, rig.Unrelated)
		pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Terminated", Message: "Pod was terminated in response to imminent node shutdown."}
		r.AddPods(t, pod)
	}
	addDeadPod("first")

	controller := r.StartForCommands(everySecond)
	controller.AwaitReconciles()
	if r.Pod("first") == nil {
		t.Fatal("cleaned up without CLEAN_SHUTDOWN_PODS")
	}
	controller.Stop()

	controller = r.StartForCommands(everySecond, "CLEAN_SHUTDOWN_PODS=true")
	controller.AwaitLog(rig.Entry{Message: "Deleted a dead pod"}) // This is logged after all pods have been checked.
	addDeadPod("second")
	r.Eventually("both pods to be gone", func() bool { return r.Pod("first") == nil && r.Pod("second") == nil })
}
