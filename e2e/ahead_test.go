package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

func TestTheSoftTaintSteersANewPodToAYoungNodeUntilAPauseOrACleanup(t *testing.T) {
	r := rig.New(t, rig.Options{Workloads: true})
	theirs := corev1.Taint{Key: "dedicated", Value: "jobs", Effect: corev1.TaintEffectNoSchedule}
	soft := corev1.Taint{Key: fleet.SoftTaint, Effect: corev1.TaintEffectPreferNoSchedule}
	r.Add(rig.Machine{Name: "old", Age: 23*time.Hour + 15*time.Minute, Node: func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{theirs} }})
	r.AddUnrelatedNode()
	// The young node is busy, so that the scheduler prefers the old one.
	r.AddPod("busy", rig.Unrelated, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse("3"), "memory": resource.MustParse("12Gi")}
	})
	schedule := func(name string) (node string) {
		return r.AddPod(name, "", func(pod *corev1.Pod) {
			pod.Spec.Tolerations = []corev1.Toleration{{Key: theirs.Key, Operator: corev1.TolerationOpExists}}
		}).Spec.NodeName
	}
	awaitTaints := func(what string, want ...corev1.Taint) {
		t.Helper()
		r.Eventually(what, func() bool { return slices.Equal(r.Node("old").Spec.Taints, want) })
	}
	assert.Equal(t, "the node of a pod before the taint", schedule("first"), "old")

	controller := r.StartForCommands()
	awaitTaints("the soft taint", theirs, soft)
	// The scheduler may see a pod before it sees the taint.
	r.Eventually("a new pod to go to the young node", func() bool {
		defer r.RemovePod("second")
		return schedule("second") == rig.Unrelated
	})

	r.RunAsOperator("pause")
	awaitTaints("a pause to remove the soft taint", theirs)
	r.RunAsOperator("resume")
	awaitTaints("the soft taint to come back", theirs, soft)

	controller.Stop()
	assert.Contains(t, r.RunAsAdmin("cleanup").String(), "exit 0", "old: ")
	assert.Equal(t, "taints after the cleanup", r.Node("old").Spec.Taints, []corev1.Taint{theirs})
	r.WantCordons()
}
