package kube

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/testenv"
)

func TestAPodsWorkloadIsItsDeploymentOrElseItsController(t *testing.T) {
	const ofReplicaSet = `ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-h, controller: true}]`
	for metadata, want := range map[string]string{
		``: "Pod shop/pod",
		ofReplicaSet + `, labels: {pod-template-hash: h}`: "Deployment shop/web",
		ofReplicaSet: "ReplicaSet shop/web-h",
		`generateName: web-h-, labels: {node-recycler/detached: ops}, annotations: {node-recycler/pod-template-hash: h}`: "Deployment shop/web",
		`ownerReferences: [{apiVersion: batch/v1, kind: Job, name: nightly, controller: true}]`:                          "Job shop/nightly",
		`ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, controller: true}]`:                        "StatefulSet shop/db",
		`ownerReferences: [{apiVersion: apps.kruise.io/v1beta1, kind: StatefulSet, name: db, controller: true}]`:         "StatefulSet.apps.kruise.io shop/db",
	} {
		pod := with(t, &corev1.Pod{}, "metadata: {namespace: shop, name: pod, "+metadata+"}")
		equal(t, metadata, new(Client).trimPod(pod).pod.Workload.String(), want)
	}
}

func TestRecoveringNamesANewPodThatIsNotReady(t *testing.T) {
	f := newFixture(t)
	pods := f.AddPods(t, starting(replica("web", "a")), replica("fine", "a"), ownedBy("Job", "batch", testenv.Pod("batch", "a")),
		ownedBy("StatefulSet", "db", with(t, testenv.Pod("db-0", "a"), "metadata: {labels: {statefulset.kubernetes.io/pod-name: db-0}}")))
	recovering := func(i int, after time.Duration) string {
		owners := []string{f.client.trimPod(pods[i]).pod.Owner}
		return must(f.client.Recovering(t.Context(), owners, pods[i].CreationTimestamp.Add(after)))(t)
	}
	equal(t, "created in the same second", recovering(0, time.Millisecond), keyOf(pods[0]))
	equal(t, "created earlier", recovering(0, time.Second), "")
	equal(t, "Ready", recovering(1, 0), "")
	equal(t, "a Job", recovering(2, 0), "")
	equal(t, "a StatefulSet", recovering(3, 0), "default/db-0")
}
