package kube

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
)

// addVolumes attaches "data" and "logs" to node a, and "other" to node b. A
// DaemonSet's pod uses "logs".
func (f *fixture) addVolumes() {
	t, ctx := f.t, f.t.Context()
	for volume, node := range map[string]string{"data": "a", "logs": "a", "other": "b"} {
		must(f.Admin.StorageV1().VolumeAttachments().Create(ctx, &storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: volume},
			Spec:       storagev1.VolumeAttachmentSpec{Attacher: "disk.example.com", NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume}},
		}, metav1.CreateOptions{}))(t)
	}
	must(f.Admin.CoreV1().PersistentVolumeClaims("default").Create(ctx, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "claim"},
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName: "logs", AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{"storage": resource.MustParse("1Gi")}},
		},
	}, metav1.CreateOptions{}))(t)
	daemon := ownedBy("DaemonSet", "logs", running("logs", "a"))
	daemon.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "claim"}}}}
	f.AddPods(t, daemon)
	f.awaitServerCache()
}

func (f *fixture) detach(volume string) {
	ok(f.t, f.Admin.StorageV1().VolumeAttachments().Delete(f.t.Context(), volume, metav1.DeleteOptions{}))
}

func TestWaitingForVolumesTakesOneListAndThenAWatch(t *testing.T) {
	f, ctx := newFixture(t, "a"), t.Context()
	f.addVolumes()
	k := f.watch()
	must(k.WatchPods(ctx, "a"))(t)
	for range 3 {
		equal(t, "volumes, without the DaemonSet's", must(k.Attached(ctx, "a"))(t), []string{"data"})
	}
	f.detach("data")
	f.eventually("the volume to be detached", func() bool { return len(must(k.Attached(ctx, "a"))(t)) == 0 })

	equal(t, "lists of attachments", f.count("list", "volumeattachments"), 1)
	equal(t, "lists of pods", f.count("list", "pods"), 1)
	equal(t, "reads of the claim", f.count("get", "persistentvolumeclaims"), 1)
	equal(t, "reads of the Node", f.count("get", "nodes"), 0)
}

func TestVolumesAreNotReportedFromACacheThatCannotBeWatched(t *testing.T) {
	f, ctx := newFixture(t, "a"), t.Context()
	f.addVolumes()
	withoutWatch := slices.DeleteFunc(Rules(), func(r Rule) bool { return r.Resource == "volumeattachments" && r.Verb == "watch" })
	f.client = f.connect(f.account("without-watch", withoutWatch))
	k := f.watch()
	f.eventually("the missing right to be reported", func() bool { return errors.Is(errorOf(k.Attached(ctx, "a")), fleet.ErrDenied) })
}

func TestAFailedListOfAttachmentsIsReportedAndTriedAgain(t *testing.T) {
	f, ctx := newFixture(t, "a"), t.Context()
	f.addVolumes()
	k := f.watch()
	f.proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/volumeattachments") {
			rw.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		server.ServeHTTP(rw, r)
	})
	errorContains(t, errorOf(k.Attached(ctx, "a")), "list volumeattachments")

	f.proxy.Intercept(nil)
	f.eventually("the volumes to be read", func() bool {
		volumes, _ := k.Attached(ctx, "a")
		return slices.Equal(volumes, []string{"data"})
	})
}
