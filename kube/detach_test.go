package kube

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"node-recycler/internal/fleet"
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
			!isDetached(&pods[0]) && pods[0].Annotations[hashAnnotation] == ""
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
		pods := slices.DeleteFunc(podsOf("rolled"), func(p corev1.Pod) bool { return isDetached(&p) })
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

func TestDetachChangesOnlyThePodThatWasSeen(t *testing.T) {
	f, ctx := newFixture(t, "a"), t.Context()
	pod := f.addPod(replica("web", "a"))
	f.awaitServerCache()
	k := f.watch()
	must(k.WatchPods(ctx, "a"))(t)
	errorIs(t, f.connect(f.account("limited", Rules())).Watch(ctx, f.changed.add, f.changed.add).Detach(ctx, pod), fleet.ErrDenied)

	other := pod
	other.UID = "another"
	errorIs(t, k.Detach(ctx, other), fleet.ErrGone)
	ok(t, k.Detach(ctx, pod))
	errorIs(t, k.Detach(ctx, pod), fleet.ErrConflict)
}

func TestADetachedPodIsHiddenFromArgoCDAndGetsItsOwnOptionsBack(t *testing.T) {
	const sync, compare = "argocd.argoproj.io/sync-options", "argocd.argoproj.io/compare-options"
	f, ctx := newFixtureWith(t, testenv.Options{Controllers: true, Scheduler: true}, "a"), t.Context()
	f.Kubelet(t)
	k := f.watch()
	for app, c := range map[string]struct{ own, detached keyValues }{
		"plain": {nil, keyValues{sync: "Prune=false", compare: "IgnoreExtraneous"}},
		"own":   {keyValues{sync: "Prune=false", compare: ""}, keyValues{sync: "Prune=false,Prune=false", compare: "IgnoreExtraneous,"}},
	} {
		d := testenv.Deployment(app, 1)
		d.Spec.Template.Annotations = c.own
		pod := f.runLonePod(k, d)
		annotations := func() keyValues { return must(k.findPod(ctx, pod.Namespace, pod.Name))(t).Annotations }
		ok(t, k.Detach(ctx, pod))
		c.detached[hashAnnotation] = pod.Labels[hashLabel]
		equal(t, app+", detached", annotations(), c.detached)
		ok(t, k.UndoDetach(ctx, pod))
		equal(t, app+", given back", annotations(), c.own)
	}
}

// runLonePod creates a Deployment of one pod on node "a", and then lets no copy of that pod become Ready.
func (f *fixture) runLonePod(k *Cluster, d *appsv1.Deployment) (pod fleet.Pod) {
	ctx := f.t.Context()
	f.edit("a", `{"spec":{"unschedulable":false}}`)
	must(f.Admin.AppsV1().Deployments("default").Create(ctx, d, metav1.CreateOptions{}))(f.t)
	f.eventually("the pod to be Ready", func() bool {
		pod = f.watchedPodOf(k, d.Name)
		return pod.Ready()
	})
	f.edit("a", `{"spec":{"unschedulable":true}}`)
	return pod
}

func (f *fixture) watchedPodOf(k *Cluster, deployment string) fleet.Pod {
	for _, pod := range must(k.WatchPods(f.t.Context(), "a"))(f.t) {
		if pod.Workload.Name == deployment {
			return pod
		}
	}
	return fleet.Pod{}
}

func TestAPodThatIsGivenBackCanBeEvictedUnderItsPDB(t *testing.T) {
	f, ctx := newFixtureWith(t, testenv.Options{Controllers: true, Scheduler: true}, "a"), t.Context()
	f.Kubelet(t)
	k, pdb := f.watch(), testenv.Budget("web", 0)
	pdb.Spec.MinAvailable, pdb.Spec.MaxUnavailable = nil, new(intstr.FromInt32(1))
	must(f.Admin.PolicyV1().PodDisruptionBudgets("default").Create(ctx, pdb, metav1.CreateOptions{}))(t)
	pod := f.runLonePod(k, testenv.Deployment("web", 1))
	describe := func() fleet.Workloads {
		return must(k.DescribeWorkloads(ctx, []fleet.Pod{f.watchedPodOf(k, "web")}))(t)
	}
	f.eventually("the PDB to allow an eviction", func() bool { return describe().PDBs[pod.UID].Allowed == 1 })

	// No controller computes the quota's usage, so the test says that it is used up.
	quotas := f.Admin.CoreV1().ResourceQuotas("default")
	quota := with(t, &corev1.ResourceQuota{}, `{metadata: {name: full}, spec: {hard: {pods: 1}}, status: {hard: {pods: 1}, used: {pods: 1}}}`)
	must(quotas.Create(ctx, quota, metav1.CreateOptions{}))(t)
	t.Cleanup(func() { ok(t, quotas.Delete(context.Background(), quota.Name, metav1.DeleteOptions{})) })
	must(quotas.UpdateStatus(ctx, quota, metav1.UpdateOptions{}))(t)
	f.eventually("the quota to be in force", func() bool {
		_, err := f.Admin.CoreV1().Pods("default").Create(ctx, testenv.Pod("probe", ""), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return apierrors.IsForbidden(err)
	})

	ok(t, k.Detach(ctx, pod))
	f.eventually("the copy to be refused, and the PDB to count no pod", func() bool {
		return describe().ByID[pod.Workload].OverQuota && describe().PDBs[pod.UID] == fleet.PDB{Name: "web", AtBest: 1}
	})
	if _, blocked := errors.AsType[*fleet.BlockedError](k.Evict(ctx, pod, 0)); !blocked {
		t.Fatal("the PDB did not block the eviction of the detached pod")
	}

	ok(t, k.UndoDetach(ctx, pod))
	equal(t, "the pod, at once", f.watchedPodOf(k, "web"), pod)
	f.eventually("the eviction to be allowed", func() bool { return k.Evict(ctx, pod, 0) == nil })
}

func TestUndoDetachDeletesAPodWhoseReplicaSetIsGone(t *testing.T) {
	f, ctx := newFixture(t, "a"), t.Context()
	pod := f.addPod(replica("web", "a"))
	f.awaitServerCache()
	k := f.watch()
	f.hold("watch=true")
	must(k.WatchPods(ctx, "a"))(t)
	ok(t, k.Detach(ctx, pod))
	equal(t, "detached, with no word from the watch", f.watchedPodOf(k, "web").Detached, true)
	ok(t, k.UndoDetach(ctx, pod))
	equal(t, "terminating, with no word from the watch", f.watchedPodOf(k, "web").Terminating(), true)
}
