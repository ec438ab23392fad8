package kube

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

func deploymentID(name string) fleet.WorkloadID {
	return fleet.WorkloadID{Namespace: "default", Kind: fleet.KindDeployment, Name: name}
}

func (f *fixture) awaitReplicas(k *Cluster, watcher string, ids ...fleet.WorkloadID) (replicas map[fleet.WorkloadID][]fleet.Replica) {
	f.eventually("the replicas to be read", func() bool {
		replicas = k.WatchReplicas(watcher, ids)
		return len(replicas) == len(ids)
	})
	return replicas
}

// awaitPodsChanged makes a change, and waits until a watcher is told of it.
func (f *fixture) awaitPodsChanged(watcher, what string, change func()) {
	f.t.Helper()
	f.podsChanged.take()
	change()
	f.eventually("word of "+what, func() bool { return slices.Contains(f.podsChanged.all(), watcher) })
}

func TestWatchReplicasFollowsAWorkloadOnAllNodes(t *testing.T) {
	f := newFixture(t)
	web, none := deploymentID("web"), deploymentID("none")
	serving := f.AddPods(t, with(t, replica("web", "b"), "{metadata: {name: serving}, spec: {containers: [{name: c, image: i, lifecycle: {preStop: {exec: {command: [sleep]}}}}]}}"))[0]
	f.AddPods(t, replica("other", "b"), with(t, replica("web", "b"), "status: {phase: Failed}"))
	k := f.watch()
	_, release := f.hold("/namespaces/default/pods")
	equal(t, "before they are read", k.WatchReplicas("a", []fleet.WorkloadID{web, none}), nil)
	f.awaitPodsChanged("a", "the list", release)

	since, _ := readySince(serving)
	first := fleet.Replica{Name: "serving", UID: string(serving.UID), Node: "b", Created: serving.CreationTimestamp.Time, ReadySince: since, PreStop: true}
	equal(t, "at first", f.awaitReplicas(k, "a", web, none), map[fleet.WorkloadID][]fleet.Replica{web: {first}, none: {}})

	f.editPod(f.AddPods(t, with(t, starting(replica("web", "")), "metadata: {name: waiting}"))[0], noNodeFound, "status")
	ok(t, f.Admin.CoreV1().Pods("default").Delete(t.Context(), "serving", metav1.DeleteOptions{}))
	f.eventually("a terminating pod and an unschedulable one", func() bool {
		replicas := f.awaitReplicas(k, "a", web)[web]
		if !slices.IsSortedFunc(replicas, fleet.NewestFirst) {
			t.Errorf("the newest is not first: %+v", replicas)
		}
		sortReplicas(replicas) // both may have been created in the same second
		return len(replicas) == 2 && replicas[0].Terminating && replicas[1].Unschedulable == "no room" && !replicas[1].Ready()
	})

	f.proxy.Cut()
	f.eventually("the workload to be missing while the watch is broken", func() bool { return len(k.WatchReplicas("a", []fleet.WorkloadID{web})) == 0 })
}

func TestAWatcherIsToldOfChangesToItsWorkloads(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web, deployments := deploymentID("web"), f.Admin.AppsV1().Deployments("default")
	f.addDeployment("web", "")
	k := f.watch()
	equal(t, "a Deployment that has not been read wants pods", k.WantsPods(deploymentID("unknown")), true)
	f.awaitReplicas(k, "a", web)
	f.eventually("the watches", func() bool { return closed(k.objects.deployments.synced) && closed(k.objects.pdbs.synced) })
	equal(t, "it wants pods", k.WantsPods(web), true)
	equal(t, "a Deployment that is gone wants pods", k.WantsPods(deploymentID("unknown")), false)

	f.awaitPodsChanged("a", "a new pod", func() { f.AddPods(t, starting(replica("web", "b"))) })
	f.awaitPodsChanged("a", "the scaling", func() {
		must(deployments.Patch(ctx, "web", types.MergePatchType, []byte(`{"spec":{"replicas":0}}`), metav1.PatchOptions{}))(t)
	})
	f.eventually("it to want no pods", func() bool { return !k.WantsPods(web) })
	f.awaitPodsChanged("a", "a PDB", func() { f.addPDB(testenv.Budget("web", 1), 1, 1, 0) })
}

func TestWatchersShareANamespacesWatchUntilTheLastHasGone(t *testing.T) {
	f := newFixture(t)
	k := f.watch()
	k.replicas.linger = 0
	f.awaitReplicas(k, "a", deploymentID("web"))
	f.awaitReplicas(k, "", deploymentID("db"))
	k.WatchReplicas("a", nil)
	f.awaitPodsChanged("", "a new pod", func() { f.AddPods(t, replica("web", "b"), replica("db", "b")) })
	equal(t, "the watcher that has gone is told", slices.Contains(f.podsChanged.all(), "a"), false)
	equal(t, "lists", f.count("list", "pods"), 1)

	k.WatchReplicas("", nil)
	f.eventually("the watch to stop", func() bool {
		k.replicas.mu.Lock()
		defer k.replicas.mu.Unlock()
		return len(k.replicas.namespaces) == 0
	})
}

func TestAPodStaysInItsWorkloadWhileItIsDetachedAndGivenBack(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	full := f.AddPods(t, replica("web", "a"))[0]
	k, web := f.watch(), deploymentID("web")
	f.awaitReplicas(k, "a", web)
	ok(t, k.Detach(ctx, k.trimPod(full).pod))
	equal(t, "detached at once", f.awaitReplicas(k, "a", web)[web][0].Detached, true)

	f.editPod(full, `{"metadata":{"ownerReferences":null}}`)
	f.editPod(full, `{"metadata":{"labels":{"pod-template-hash":"h","node-recycler/detached":null}}}`)
	f.eventually("a replica that is neither detached nor adopted", func() bool {
		replicas := f.awaitReplicas(k, "a", web)[web]
		return len(replicas) == 1 && !replicas[0].Detached
	})
}

func TestNoRequestIsRepeatedForAHundredNamespaces(t *testing.T) {
	const count = 100
	f, ctx := newFixture(t), t.Context()
	var ids []fleet.WorkloadID
	for i := range count {
		namespace := fmt.Sprint("team-", i)
		f.Namespace(t, namespace)
		f.addDeployment("web", "metadata: {namespace: "+namespace+"}")
		pod := with(t, replica("web", "a"), "{metadata: {namespace: "+namespace+"}, spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}}")
		ids = append(ids, f.addPod(pod).Workload)
	}
	k := f.watch()
	pods := must(k.ListPods(ctx, "a"))(t)
	var requests record[string]
	f.proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, server http.Handler) {
		requests.add(r.URL.Path + " " + r.URL.Query().Get("watch"))
		time.Sleep(50 * time.Millisecond)
		server.ServeHTTP(rw, r)
	})
	began := time.Now()
	for range 3 {
		equal(t, "workloads", len(must(k.DescribeWorkloads(ctx, pods))(t).ByID), count)
		f.awaitReplicas(k, "a", ids...)
	}
	t.Logf("known after %s", time.Since(began))
	const want = 3*count + 2*6 // Each namespace has a claim, a list and a watch. Six other resources have a list and a watch.
	f.eventually("every watch", func() bool { return len(requests.all()) >= want })
	equal(t, "requests", len(requests.all()), want)
	equal(t, "different requests", len(slices.Compact(slices.Sorted(slices.Values(requests.all())))), want)
}
