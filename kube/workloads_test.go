package kube

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

// addDeployment stands in for the Deployment controller. The ReplicaSet's hash is "h".
func (f *fixture) addDeployment(name, fields string) {
	ctx, apps := f.t.Context(), f.Admin.AppsV1()
	want := with(f.t, with(f.t, testenv.Deployment(name, 1), "status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1}"), fields)
	d := must(apps.Deployments("default").Create(ctx, want, metav1.CreateOptions{}))(f.t)
	d.Status = want.Status
	must(apps.Deployments("default").UpdateStatus(ctx, d, metav1.UpdateOptions{}))(f.t)
	owner := metav1.NewControllerRef(d, appsv1.SchemeGroupVersion.WithKind("Deployment"))
	if name == "argo" {
		owner.Kind, owner.UID = "Rollout", "rollout"
	}
	must(apps.ReplicaSets("default").Create(ctx, &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: name + "-h", OwnerReferences: []metav1.OwnerReference{*owner}},
		Spec:       appsv1.ReplicaSetSpec{Selector: d.Spec.Selector, Template: d.Spec.Template},
	}, metav1.CreateOptions{}))(f.t)
}

// replica builds a Ready pod of the ReplicaSet that addDeployment creates.
func replica(deployment, node string) *corev1.Pod {
	pod := ownedBy("ReplicaSet", deployment+"-h", running(deployment, node))
	pod.Name, pod.GenerateName, pod.Labels[hashLabel] = "", deployment+"-h-", "h"
	return pod
}

func starting(pod *corev1.Pod) *corev1.Pod {
	pod.Status = corev1.PodStatus{}
	return pod
}

func (f *fixture) addService(name, spec string) {
	service := with(f.t, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}}, "spec: {ports: [{port: 80}], "+spec+"}")
	must(f.Admin.CoreV1().Services("default").Create(f.t.Context(), service, metav1.CreateOptions{}))(f.t)
}

func TestACopyStartsFirstOnlyIfThatIsSafe(t *testing.T) {
	f := newFixture(t)
	f.addClaim("own", "accessModes: [ReadWriteOnce, ReadOnlyMany]")
	f.addClaim("shared", "accessModes: [ReadWriteMany]")
	f.addService("canary", "selector: {app: service, pod-template-hash: h}")
	f.addPDB(with(t, testenv.Budget("pdb", 1), "spec: {selector: {matchLabels: {pod-template-hash: h}}}"), 1, 1, 0)
	avoids := func(app, topology string) string {
		return "spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {app: " + app + "}}, topologyKey: " + topology + "}]}}}"
	}
	for name, c := range map[string]struct{ deployment, pod, want string }{
		"plain":      {},
		"shared":     {pod: "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: shared}}]}"},
		"own":        {pod: "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: own}}]}", want: "two nodes cannot share its PersistentVolumeClaim own"},
		"recreate":   {deployment: "spec: {strategy: {type: Recreate}}", want: "its strategy is Recreate"},
		"no-surge":   {deployment: "spec: {strategy: {rollingUpdate: {maxSurge: 0%, maxUnavailable: 1}}}", want: "its maxSurge is 0"},
		"paused":     {deployment: "spec: {paused: true}", want: "its Deployment is paused"},
		"rolling":    {deployment: "status: {replicas: 2}", want: "its Deployment is in the middle of a rollout"},
		"edited":     {deployment: "status: {observedGeneration: 0}", want: "its Deployment is in the middle of a rollout"},
		"labelled":   {deployment: `metadata: {labels: {node-recycler/start-first: "false"}}`, want: "its Deployment has node-recycler/start-first=false"},
		"mistyped":   {pod: `metadata: {annotations: {node-recycler/start-first: "never"}}`, want: `its pod has node-recycler/start-first, whose value "never" is neither true nor false; write one of those`},
		"annotated":  {pod: `metadata: {annotations: {node-recycler/start-first: "False"}}`, want: "its pod has node-recycler/start-first=false"},
		"pinned":     {pod: "spec: {nodeSelector: {kubernetes.io/hostname: a}}", want: "its pod is pinned to its node"},
		"node-name":  {deployment: "spec: {template: {spec: {nodeName: a}}}", want: "its pod is pinned to its node"},
		"tolerant":   {pod: "spec: {tolerations: [{operator: Exists}]}", want: "it tolerates the cordon, so its copy could start on the same node"},
		"zones":      {pod: avoids("zones", "topology.kubernetes.io/zone"), want: "its pod anti-affinity on topology.kubernetes.io/zone would keep its copy from starting"},
		"hosts":      {pod: avoids("hosts", "kubernetes.io/hostname")},
		"others":     {pod: avoids("db", "topology.kubernetes.io/zone")},
		"adopted":    {pod: "metadata: {generateName: other-}", want: "its pod was not created by its ReplicaSet"},
		"unready":    {pod: "status: {conditions: []}", want: "its pod is not Ready"},
		"argo":       {want: notOfDeployment},
		"service":    {want: "Service canary selects on pod-template-hash"},
		"pdb":        {want: "PDB pdb selects on pod-template-hash"},
		"controller": {want: "it is this controller"},
	} {
		f.addDeployment(name, c.deployment)
		pod := f.AddPods(t, with(t, replica(name, "a"), c.pod))[0]
		if name == "controller" {
			f.client.podNamespace, f.client.podName = pod.Namespace, pod.Name
		}
		equal(t, name, must(f.client.NewWorkloadReader().WhyNotStartFirst(t.Context(), pod))(t), c.want)
	}
}

func TestWorkloadsSaysWhatEachPDBAllows(t *testing.T) {
	f, ctx := newFixture(t, "a"), t.Context()
	member := func(app, name string) *corev1.Pod { return with(t, running(app, "a"), "metadata: {name: "+name+"}") }
	f.AddPods(t, member("spent", "spent-0"), member("spent", "spent-1"), starting(member("spent", "pending")),
		member("new", "new-0"), member("new", "new-1"), running("twice", "a"), running("free", "a"))
	f.addPDB(testenv.Budget("spent", 1), 3, 1, 1)
	must(f.Admin.PolicyV1().PodDisruptionBudgets("default").Create(ctx, testenv.Budget("new", 1), metav1.CreateOptions{}))(t)
	f.addPDB(testenv.Budget("twice", 0), 1, 0, 1)
	f.addPDB(with(t, testenv.Budget("twice", 0), "metadata: {name: again}"), 1, 0, 1)

	k := f.watch()
	pods := must(k.ListPods(ctx, "a"))(t)
	f.calls.take()
	workloads, got := must(k.Workloads(ctx, "a", pods, false))(t), map[string]fleet.OldWorkload{}
	for _, pod := range pods {
		got[pod.Name] = workloads[pod.UID]
	}
	spent, unprocessed := fleet.OldWorkload{PDB: "default/spent", Allowed: 1, AtBest: 2}, fleet.OldWorkload{PDB: "default/new", AtBest: 1}
	equal(t, "workloads", got, map[string]fleet.OldWorkload{
		"spent-0": spent, "spent-1": spent, "pending": {}, "new-0": unprocessed, "new-1": unprocessed, "twice": {PDB: "default/again, twice"}, "free": {},
	})
	equal(t, "requests: the PDBs, the pods of three, and the pod that is not Ready", len(f.calls.all()), 5)
}

func TestWorkloadsFollowsTheCopyOfADetachedPod(t *testing.T) {
	f, ctx := newFixture(t, "a", "b", "cordoned"), t.Context()
	f.edit("cordoned", `{"spec":{"unschedulable":true}}`)
	f.addDeployment("web", "spec: {minReadySeconds: 500}")
	f.addPDB(testenv.Budget("web", 1), 1, 1, 0)
	const longReady = `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True","lastTransitionTime":"2020-01-01T00:00:00Z"}]}}`
	f.AddPods(t, with(t, replica("web", "a"), longReady), with(t, replica("web", "cordoned"), longReady))
	f.awaitServerCache()
	k := f.watch()
	watched := func() fleet.Pod { return must(k.WatchPods(ctx, "a"))(t)[0] }
	workload := func() fleet.OldWorkload {
		return must(k.Workloads(ctx, "a", []fleet.Pod{watched()}, true))(t)[watched().UID]
	}
	want := fleet.OldWorkload{PDB: "default/web", Deployment: "default/web"}
	equal(t, "before", workload(), want)

	before := watched()
	released := f.connect(f.account("released", Rules())).Watch(ctx, f.changed.add, f.changed.add)
	partial, err := released.Workloads(ctx, "a", []fleet.Pod{before}, true)
	errorIs(t, err, fleet.ErrDenied)
	equal(t, "without the right to read Deployments", partial[before.UID], fleet.OldWorkload{PDB: "default/web"})
	errorIs(t, released.Detach(ctx, before), fleet.ErrDenied)

	other := before
	other.UID = "another"
	errorIs(t, k.Detach(ctx, other), fleet.ErrGone)
	ok(t, k.Detach(ctx, before))
	equal(t, "detached at once", watched().Detached, true)
	errorIs(t, k.Detach(ctx, before), fleet.ErrConflict)
	f.editPod(running(before.Name, ""), `{"metadata":{"ownerReferences":null}}`)
	equal(t, "owner", must(k.ListPods(ctx, "a"))(t)[0].Owner, before.Owner)

	newPod := f.AddPods(t, starting(replica("web", "")))[0]
	equal(t, "with a new copy", workload(), want)
	f.editPod(newPod, noNodeFound, "status")
	equal(t, "unschedulable", workload().Unschedulable, true)
	f.editPod(newPod, `{"status":{"nominatedNodeName":"b"}}`, "status")
	equal(t, "while the copy preempts a placeholder", workload(), want)
	f.bind(newPod, "b")
	f.editPod(newPod, strings.Replace(longReady, "2020-01-01T00:00:00Z", time.Now().UTC().Format(time.RFC3339), 1), "status")
	equal(t, "before minReadySeconds", workload(), want)
	f.editPod(newPod, longReady, "status")
	equal(t, "available elsewhere", workload().Elsewhere, 1)
	ok(t, f.Admin.CoreV1().Pods("default").Delete(ctx, newPod.Name, metav1.DeleteOptions{}))
	equal(t, "once the copy is terminating", workload(), want)
}

func TestADetachedPodDoesNotWaitForACopyThatCannotCome(t *testing.T) {
	f, ctx := newFixture(t, "a"), t.Context()
	k := f.watch()
	for name, fields := range map[string]string{"fine": "", "gone": "", "quota": "", "zero": "spec: {replicas: 0}", "deleting": "metadata: {finalizers: [example.com/hold]}"} {
		f.addDeployment(name, fields)
		ok(t, k.Detach(ctx, f.addPod(replica(name, "a"))))
	}
	apps := f.Admin.AppsV1()
	ok(t, apps.Deployments("default").Delete(ctx, "gone", metav1.DeleteOptions{}))
	ok(t, apps.Deployments("default").Delete(ctx, "deleting", metav1.DeleteOptions{}))
	full := with(t, &appsv1.ReplicaSet{}, `{metadata: {name: quota-h}, status: {conditions: [{type: ReplicaFailure, status: "True"}]}}`)
	must(apps.ReplicaSets("default").UpdateStatus(ctx, full, metav1.UpdateOptions{}))(t)

	waiting := ""
	for _, w := range must(k.Workloads(ctx, "a", must(k.ListPods(ctx, "a"))(t), true))(t) {
		waiting += w.Deployment
	}
	equal(t, "Deployments that are waited for", waiting, "default/fine")
}

func TestALargeHealthyWorkloadCostsAFewRequests(t *testing.T) {
	f, ctx := newFixture(t, "a", "b"), t.Context()
	f.addDeployment("web", "status: {replicas: 3000, updatedReplicas: 3000, readyReplicas: 3000, availableReplicas: 3000}")
	f.addPDB(testenv.Budget("web", 2900), 3000, 2900, 100)
	f.addService("web", "type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: web}")
	pods, k := []fleet.Pod{f.addPod(replica("web", "a"))}, f.watch()
	// Each list of the workload's pods has 30 pages.
	var pages atomic.Int64
	f.proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.URL.Path != "/api/v1/namespaces/default/pods" {
			server.ServeHTTP(rw, r)
			return
		}
		page := with(t, &corev1.PodList{Items: []corev1.Pod{*replica("web", "b")}}, "{apiVersion: v1, kind: PodList}")
		if pages.Add(1)%30 != 0 {
			page.Continue = "more"
		}
		rw.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(rw).Encode(page)
	})
	requests := func(read func()) int {
		f.calls.take()
		read()
		return len(f.calls.take())
	}
	describe := func() {
		equal(t, "workload", must(k.Workloads(ctx, "a", pods, true))(t)[pods[0].UID], fleet.OldWorkload{PDB: "default/web", Allowed: 100, AtBest: 100})
	}
	equal(t, "requests: the PDBs and the Deployment", requests(describe), 2)
	equal(t, "requests: the Services and one page", requests(func() { must(k.LastLocalBackend(ctx, pods))(t) }), 2)

	for i := range 3000 / mostPodsOnANode {
		f.AddNodes(t, with(t, testenv.Node(fmt.Sprint("cordoned-", i)), "spec: {unschedulable: true}"))
	}
	f.changes()
	equal(t, "requests if all of its pods could be on cordoned nodes: one page more", requests(describe), 3)
}

func TestLastLocalBackendCountsOnlyReadyPodsInTheLoadBalancers(t *testing.T) {
	f, ctx := newFixture(t, "a", "b", "excluded"), t.Context()
	f.edit("excluded", `{"metadata":{"labels":{"node.kubernetes.io/exclude-from-external-load-balancers":"true"}}}`)
	f.addService("ingress", "type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: ingress}")
	f.addService("web", "type: LoadBalancer, selector: {app: web}")
	f.AddPods(t, replica("web", "a"), replica("ingress", "a"), replica("ingress", "a"), replica("ingress", "excluded"), starting(replica("ingress", "b")))
	k := f.watch()
	pods := must(k.ListPods(ctx, "a"))(t)
	equal(t, "at first", must(k.LastLocalBackend(ctx, pods))(t), "default/ingress")
	f.AddPods(t, replica("ingress", "b"))
	equal(t, "with a backend elsewhere", must(k.LastLocalBackend(ctx, pods))(t), "")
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

func TestRulesAskOnlyForWhatTheFeaturesNeed(t *testing.T) {
	added := func(features ...Feature) (rules []string) {
		for _, r := range Rules(features...) {
			if !slices.Contains(Rules(), r) {
				rules = append(rules, r.Verb+" "+r.Resource)
				equal(t, "lacking it is only a warning", r.Fallback != "" && r.Stops == Rule{}.Stops, true)
			}
		}
		return rules
	}
	equal(t, "MAKE_ROOM", added(MakeRoom), []string{"create pods"})
	equal(t, "START_FIRST", added(StartFirst), []string{"patch pods", "get replicasets", "get deployments"})
}
