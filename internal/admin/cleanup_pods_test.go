package admin

import (
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/kube"
)

// replicaOf builds a Ready pod of the ReplicaSet that addDeployment creates.
func replicaOf(deployment, name string) *corev1.Pod {
	pod := testenv.Running(testenv.Pod(deployment, "spot"))
	pod.Name, pod.GenerateName, pod.Labels["pod-template-hash"] = name, deployment+"-h-", "h"
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: deployment + "-h", UID: "owner", Controller: new(true)}}
	return pod
}

// addDeployment stands in for the Deployment controller.
func (c cluster) addDeployment(d *appsv1.Deployment) {
	ctx, apps := c.t.Context(), c.Admin.AppsV1()
	d = testenv.Must(apps.Deployments(d.Namespace).Create(ctx, d, metav1.CreateOptions{}))(c.t)
	d.Status.ObservedGeneration = d.Generation
	testenv.Must(apps.Deployments(d.Namespace).UpdateStatus(ctx, d, metav1.UpdateOptions{}))(c.t)
	owner := metav1.NewControllerRef(d, appsv1.SchemeGroupVersion.WithKind("Deployment"))
	testenv.Must(apps.ReplicaSets(d.Namespace).Create(ctx, &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: d.Name + "-h", OwnerReferences: []metav1.OwnerReference{*owner}},
		Spec:       appsv1.ReplicaSetSpec{Selector: d.Spec.Selector, Template: d.Spec.Template},
	}, metav1.CreateOptions{}))(c.t)
}

func TestCleanupDeletesOurPlaceholdersAndReattachesOurPods(t *testing.T) {
	c := newCluster(t)
	placeholder := func(namespace string) *corev1.Pod {
		c.Namespace(t, namespace)
		pod := testenv.Pod("placeholder", "spot")
		pod.Namespace, pod.Labels["node-recycler/placeholder"] = namespace, "true"
		return pod
	}
	detached := func(deployment, name, by string) *corev1.Pod {
		pod := replicaOf(deployment, name)
		delete(pod.Labels, "pod-template-hash")
		pod.Labels["node-recycler/detached"], pod.Annotations["node-recycler/pod-template-hash"] = by, "h"
		return pod
	}
	hashes := func() map[string]string {
		byPod := map[string]string{}
		for _, pod := range testenv.Must(c.Admin.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{}))(t).Items {
			if pod.DeletionTimestamp == nil {
				byPod[pod.Namespace+"/"+pod.Name] = pod.Labels["pod-template-hash"]
			}
		}
		return byPod
	}
	c.addDeployment(testenv.Deployment("web", 1))
	c.AddPods(t, placeholder("ops"), placeholder("other"), detached("web", "ours", "ops"), detached("web", "theirs", "other"), detached("gone", "orphan", "ops"))
	c.install("ops", "{}")
	before := hashes()

	onlyLocalPods := slices.DeleteFunc(slices.Clone(jobRules), func(r kube.Rule) bool { return r.Resource == "pods" && !r.Local })
	done := testenv.Must(c.find(c.account("ops", "limited", onlyLocalPods), "-n", "ops", "--dry-run").Cleanup(t.Context(), ""))(t)
	assert.Contains(t, fmt.Sprint(done.Warnings), "detached pods may be left")

	job := c.account("ops", "cleanup", jobRules)
	for _, dryRun := range []bool{true, false} {
		assert.Equal(t, "pods after a dry run", hashes(), before)
		done := testenv.Must(c.find(job, "-n", "ops", fmt.Sprint("--dry-run=", dryRun)).Cleanup(t.Context(), ""))(t)
		assert.Equal(t, "done", fmt.Sprint(done.Placeholders, done.Reattached, done.Orphans), "1 [default/ours] [default/orphan]")
	}
	assert.Equal(t, "pods", hashes(), map[string]string{"default/ours": "h", "default/theirs": "", "other/placeholder": ""})

	c.AddNodes(t, drainingNode(t, "spot", "other", fleet.Owned{}))
	testenv.Must(c.find(c.Kubeconfig).Cleanup(t.Context(), ""))(t)
	assert.Equal(t, "pods after a cleanup with no controller anywhere", hashes(), map[string]string{"default/ours": "h", "default/theirs": "h"})
}

func TestCleanupOnlyWarnsOfAPodThatHasOurLabelButNoSavedHash(t *testing.T) {
	c, pod := newCluster(t), testenv.Pod("copied", "spot")
	pod.Labels["node-recycler/detached"] = "ops"
	c.AddPods(t, pod)
	c.install("ops", "{}")
	done := testenv.Must(c.find(c.Kubeconfig, "-n", "ops").Cleanup(t.Context(), ""))(t)
	assert.Contains(t, fmt.Sprint(done.Warnings), "default/copied", "remove that label")
}

func TestCleanupSaysHowToFinishASurgeAndRecordsThat(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	nodes := c.AddNodes(t, testenv.Node("old"), testenv.Node("extra"))
	c.install("ops", "{}")
	surge := fleet.Surge{Node: "old", UID: string(nodes[0].UID), Cloud: "gce", Group: "projects/123/zones/z/instanceGroupManagers/g", OldVM: "old", ExtraVM: "extra"}
	c.addSurge(surge)

	const want = `SURGE asked for VM extra beside VM old, so group g may be one VM too large. To check:
  gcloud compute instance-groups managed list-instances g --project test-project --zone z
Only if that lists both, and neither is DELETING:
  kubectl drain extra --ignore-daemonsets --delete-emptydir-data
  gcloud compute instance-groups managed delete-instances g --project test-project --zone z --instances extra`
	noEvents := slices.DeleteFunc(slices.Clone(jobRules), func(r kube.Rule) bool { return r.Resource == "events" })
	_, err := c.find(c.account("ops", "limited", noEvents), "-n", "ops").Cleanup(ctx, "")
	assert.Contains(t, fmt.Sprint(err), "the ConfigMap is kept", want)

	job := c.account("ops", "cleanup", jobRules)
	for _, dryRun := range []bool{true, false} {
		assert.Equal(t, "surges", testenv.Must(c.find(job, "-n", "ops", fmt.Sprint("--dry-run=", dryRun)).Cleanup(ctx, ""))(t).Surges, []string{want})
	}
	var recorded []string
	for _, e := range testenv.Must(c.Admin.CoreV1().Events("default").List(ctx, metav1.ListOptions{FieldSelector: "reason=ExtraVMLeft"}))(t).Items {
		recorded = append(recorded, e.Type+": "+e.Message)
	}
	assert.Equal(t, "events", recorded, []string{"Warning: " + want})

	assert.Contains(t, describeSurge(surge, []*fleet.Node{preemptibleNode("extra", 0)}), "DELETING:\n  gcloud", "--instances old")
	assert.Contains(t, describeSurge(surge, nil), "DELETING:\n  gcloud", "--project 123", "--instances extra")
}
