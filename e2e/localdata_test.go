package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

// addPodWithLocalVolume adds a pod, a claim and a volume that are all named after their node.
func addPodWithLocalVolume(r *rig.Rig, node string) {
	t, api := r.T, r.Admin.CoreV1()
	size, modes := corev1.ResourceList{"storage": resource.MustParse("1Gi")}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	onNode := []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}}
	testenv.Must(api.PersistentVolumes().Create(t.Context(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: size, AccessModes: modes, PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/data"}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: onNode}}}},
		},
	}, metav1.CreateOptions{}))(t)
	testenv.Must(api.PersistentVolumeClaims("default").Create(t.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: node, AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}},
	}, metav1.CreateOptions{}))(t)
	r.AddReplica(node, node, func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: node}}}}
	})
}

func TestALocalVolumeKeepsItsVMUntilItIsDisposableOrTheRequestIsForced(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	for _, node := range []string{"db", "cache"} {
		r.AddNode(node, time.Hour)
		addPodWithLocalVolume(r, node)
	}
	controller := r.StartForCommands(noScheduler)

	r.RunAsOperator("recycle", "db")
	assert.Contains(t, r.AwaitEvent("db", "LocalData").Message, "pod default/db", "claim default/db", fleet.DisposableData)
	assert.Contains(t, r.RunAsOperator("plan"), "waiting: pod default/db has data on a local volume")
	assert.Contains(t, r.RunAsAdmin("check").Stdout, "local volume: default/db", "local volume: default/cache")
	_, page := controller.Get("/")
	assert.Contains(t, page, "pod default/db has data on a local volume")
	assert.Equal(t, "warnings in the metrics", controller.Metric("node_recycler_warnings_total", "reason=LocalData"), 1)
	r.WantNoDisruption()

	r.RunAsOperator("recycle", "cache", "--now")
	r.AwaitEvent("cache", "LocalData")
	mark := []byte(`{"metadata":{"annotations":{"` + fleet.DisposableData + `":"true"}}}`)
	testenv.Must(r.Admin.CoreV1().PersistentVolumeClaims("default").Patch(t.Context(), "cache", types.MergePatchType, mark, metav1.PatchOptions{}))(t)
	assert.Equal(t, "the severity of the result", controller.AwaitEnd("cache", fleet.Recycled).Severity, "info")

	assert.Contains(t, r.RunAsOperator("recycle", "db", "--now", "--force", "--wait"), "Local data was lost: claim default/db of pod default/db")
	r.WantVMDeletions("cache", "db")
}
