package kube

import (
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/testenv"
)

func TestReattachLeavesTheDeploymentWholeWithNoOrphan(t *testing.T) {
	f, ctx := newFixtureWith(t, testenv.Options{Controllers: true, Scheduler: true}, "a"), t.Context()
	f.Kubelet(t)
	k, deployments := f.watch(), f.Admin.AppsV1().Deployments("default")
	podsOf := func(app string) []corev1.Pod {
		return must(f.Admin.CoreV1().Pods("default").List(ctx, metav1.ListOptions{LabelSelector: "app=" + app}))(t).Items
	}
	whole := func(app, image string) bool {
		pods := podsOf(app)
		return len(pods) == 1 && ready(&pods[0]) && len(pods[0].OwnerReferences) == 1 && pods[0].Spec.Containers[0].Image == image &&
			!IsDetached(&pods[0]) && pods[0].Annotations[hashAnnotation] == ""
	}
	detach := func(k *Cluster, app string) {
		must(deployments.Create(ctx, testenv.Deployment(app, 1), metav1.CreateOptions{}))(t)
		f.eventually("the first pod", func() bool { return whole(app, "registry.example/app") })
		ok(t, k.Detach(ctx, k.trimPod(&podsOf(app)[0]).pod))
		f.eventually("a copy, and the release of the first pod", func() bool {
			pods := podsOf(app)
			return len(pods) == 2 && slices.ContainsFunc(pods, func(p corev1.Pod) bool { return len(p.OwnerReferences) == 0 })
		})
	}
	remove := func(app string) {
		ok(t, deployments.Delete(ctx, app, metav1.DeleteOptions{}))
		testenv.Eventually(t, "only the detached pod to be left", func() bool { return len(podsOf(app)) == 1 })
	}
	for _, app := range []string{"same", "rolled", "deleted"} {
		detach(k, app)
	}
	detach(f.client.In("other").Watch(ctx, f.changed.add, f.changed.add), "theirs")
	equal(t, "nodes", must(k.NodesWithDetachedPods(ctx))(t), []string{"a"})

	newImage := `{"spec":{"template":{"spec":{"containers":[{"name":"main","image":"new"}]}}}}`
	must(deployments.Patch(ctx, "rolled", types.MergePatchType, []byte(newImage), metav1.PatchOptions{}))(t)
	f.eventually("the rollout", func() bool {
		pods := slices.DeleteFunc(podsOf("rolled"), func(p corev1.Pod) bool { return IsDetached(&p) })
		return len(pods) == 1 && pods[0].Spec.Containers[0].Image == "new"
	})
	remove("deleted")
	ok(t, k.Reattach(ctx, "a"))
	f.eventually("each Deployment to be whole", func() bool {
		return whole("same", "registry.example/app") && whole("rolled", "new") && len(podsOf("deleted")) == 0
	})
	equal(t, "nodes afterwards", must(k.NodesWithDetachedPods(ctx))(t), nil)
	equal(t, "another installation's", len(must(f.client.In("other").DetachedPods(ctx))(t)), 1)

	detach(k, "late")
	f.proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPatch {
			remove("late")
		}
		server.ServeHTTP(rw, r)
	})
	ok(t, k.Reattach(ctx, "a"))
	f.eventually("the pod of a Deployment that was deleted during the patch to go", func() bool { return len(podsOf("late")) == 0 })
}
