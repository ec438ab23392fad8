package kube

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// addVolumes attaches "data" and "logs" to node a, and "other" to node b. A
// DaemonSet's pod uses "logs".
func (w *world) addVolumes() {
	t, ctx := w.t, w.t.Context()
	for volume, node := range map[string]string{"data": "a", "logs": "a", "other": "b"} {
		must(w.Admin.StorageV1().VolumeAttachments().Create(ctx, &storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: volume},
			Spec:       storagev1.VolumeAttachmentSpec{Attacher: "disk.example.com", NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume}},
		}, metav1.CreateOptions{}))(t)
	}
	must(w.Admin.CoreV1().PersistentVolumeClaims("default").Create(ctx, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "claim"},
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName: "logs", AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{"storage": resource.MustParse("1Gi")}},
		},
	}, metav1.CreateOptions{}))(t)
	daemon := ownedBy("DaemonSet", "logs", running("logs", "a"))
	daemon.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "claim"}}}}
	w.AddPods(t, daemon)
	w.awaitServerCache()
}

func (w *world) detach(volume string) {
	ok(w.t, w.Admin.StorageV1().VolumeAttachments().Delete(w.t.Context(), volume, metav1.DeleteOptions{}))
}

func TestAttachmentsAreListedOnlyForANodeThatMayHaveVolumes(t *testing.T) {
	w, ctx := newWorld(t, "b"), t.Context()
	w.addVolumes()
	k := w.watch()
	equal(t, "volumes", must(k.Attached(ctx, "b"))(t), nil)
	equal(t, "lists", w.count("list", "volumeattachments"), 0)

	w.edit("b", `{"status":{"volumesInUse":["kubernetes.io/csi/disk^other"]}}`, "status")
	equal(t, "volumes once the Node has one in use", must(k.Attached(ctx, "b"))(t), []string{"other"})
}

func TestWaitingForVolumesTakesOneListAndThenAWatch(t *testing.T) {
	w, ctx := newWorld(t, "a"), t.Context()
	w.addVolumes()
	k := w.watch()
	must(k.WatchPods(ctx, "a"))(t)
	for range 3 {
		equal(t, "volumes, without the DaemonSet's", must(k.Attached(ctx, "a"))(t), []string{"data"})
	}
	w.detach("data")
	w.eventually("the volume to be detached", func() bool { return len(must(k.Attached(ctx, "a"))(t)) == 0 })

	equal(t, "lists of attachments", w.count("list", "volumeattachments"), 1)
	equal(t, "lists of pods", w.count("list", "pods"), 1)
	equal(t, "reads of the claim", w.count("get", "persistentvolumeclaims"), 1)
	equal(t, "reads of the Node", w.count("get", "nodes"), 0)
}

func TestWaitingForVolumesWorksWithoutPermissionToWatchThem(t *testing.T) {
	w, ctx := newWorld(t, "a"), t.Context()
	w.addVolumes()
	released := slices.DeleteFunc(Rules(), func(r Rule) bool { return r.Resource == "volumeattachments" && r.Verb == "watch" })
	w.client = must(Connect(Options{Kubeconfig: w.account("released", released), Namespace: home, Log: w.client.log}))(t)
	k := w.watch()
	must(k.WatchPods(ctx, "a"))(t)
	w.eventually("a warning", func() bool {
		return slices.Equal(must(k.Attached(ctx, "a"))(t), []string{"data"}) && len(w.warnings()) > 0
	})
	must(k.Attached(ctx, "a"))(t)
	equal(t, "lists", w.count("list", "volumeattachments"), 1)

	w.detach("data")
	w.eventually("the volume to be detached", func() bool {
		k.attachments.listed.Store(new(time.Now().Add(-attachmentsRelist)))
		return len(must(k.Attached(ctx, "a"))(t)) == 0 && w.count("watch", "volumeattachments") > 2
	})
	equal(t, "warnings", len(w.warnings()), 1)
}
