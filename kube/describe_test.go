package kube

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	clocktest "k8s.io/utils/clock/testing"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

// addDeployment also stands in for the Deployment controller, which writes the status.
func (f *fixture) addDeployment(name, fields string) {
	want := with(f.t, with(f.t, testenv.Deployment(name, 1), "status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1}"), fields)
	deployments := f.Admin.AppsV1().Deployments(want.Namespace)
	d := must(deployments.Create(f.t.Context(), want, metav1.CreateOptions{}))(f.t)
	d.Status = want.Status
	must(deployments.UpdateStatus(f.t.Context(), d, metav1.UpdateOptions{}))(f.t)
}

// replica builds a Ready pod of a Deployment. Its ReplicaSet's hash is "h".
func replica(deployment, node string) *corev1.Pod {
	pod := ownedBy("ReplicaSet", deployment+"-h", running(deployment, node))
	pod.Name, pod.GenerateName, pod.Labels[hashLabel] = "", deployment+"-h-", "h"
	return pod
}

func starting(pod *corev1.Pod) *corev1.Pod {
	pod.Status = corev1.PodStatus{}
	return pod
}

// describeByName describes the pods of node "a", and returns their workloads by name.
func (f *fixture) describeByName(k *Cluster) map[string]fleet.Workload {
	byName := map[string]fleet.Workload{}
	for id, w := range must(k.DescribeWorkloads(f.t.Context(), must(k.ListPods(f.t.Context(), "a"))(f.t)))(f.t).ByID {
		byName[id.Name] = w
	}
	return byName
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
	cases := map[string]struct{ deployment, pod, want string }{
		"plain":     {},
		"shared":    {pod: "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: shared}}]}"},
		"own":       {pod: "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: own}}]}", want: "two nodes cannot share its PersistentVolumeClaim own"},
		"disk":      {pod: "spec: {volumes: [{name: v, gcePersistentDisk: {pdName: d}}]}", want: "its volume v is a disk that two nodes cannot share"},
		"recreate":  {deployment: "spec: {strategy: {type: Recreate}}", want: "its strategy is Recreate"},
		"paused":    {deployment: "spec: {paused: true}", want: "its Deployment is paused"},
		"stuck":     {deployment: stuckRollout},
		"rolling":   {deployment: "status: {replicas: 2}"},
		"labelled":  {deployment: `metadata: {labels: {node-recycler/start-first: "false"}}`, want: "its Deployment has node-recycler/start-first=false"},
		"mistyped":  {pod: `metadata: {annotations: {node-recycler/start-first: "never"}}`, want: `its pod has node-recycler/start-first, whose value "never" is neither true nor false; write one of those`},
		"annotated": {pod: `metadata: {annotations: {node-recycler/start-first: "False"}}`, want: "its pod has node-recycler/start-first=false"},
		"pinned":    {pod: "spec: {nodeSelector: {kubernetes.io/hostname: a}}", want: "its pod is pinned to its node"},
		"node-name": {deployment: "spec: {template: {spec: {nodeName: a}}}", want: "its pod is pinned to its node"},
		"tolerant":  {pod: "spec: {tolerations: [{operator: Exists}]}", want: "it tolerates the cordon, so its copy could start on the same node"},
		"zones":     {pod: avoids("zones", "topology.kubernetes.io/zone"), want: "its pod anti-affinity on topology.kubernetes.io/zone would keep its copy from starting"},
		"hosts":     {pod: avoids("hosts", "kubernetes.io/hostname")},
		"others":    {pod: avoids("db", "topology.kubernetes.io/zone")},
		"adopted":   {pod: "metadata: {generateName: other-}", want: "its pod was not created by its ReplicaSet"},
		"unready":   {pod: "status: {conditions: []}"},
		"service":   {want: "Service canary selects on pod-template-hash"},
		"pdb":       {want: "PDB pdb selects on pod-template-hash"},
	}
	for name, c := range cases {
		f.addDeployment(name, c.deployment)
		f.AddPods(t, with(t, replica(name, "a"), c.pod))
	}
	described := f.describeByName(f.watch())
	equal(t, "workloads", len(described), len(cases))
	for name, c := range cases {
		equal(t, name, described[name].NoCopy, c.want)
	}
}

const stuckRollout = `status: {replicas: 2, conditions: [{type: Progressing, status: "False", reason: ProgressDeadlineExceeded}]}`

func TestADeploymentIsReadAsItsControllerReadsIt(t *testing.T) {
	f := newFixture(t)
	spread := func(fields string) string {
		return "spec: {template: {spec: {topologySpreadConstraints: [{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {}, " + fields + "}]}}}"
	}
	cases := map[string]struct {
		fields string
		want   fleet.Workload
	}{
		"quarters":  {"spec: {replicas: 10, minReadySeconds: 7}", fleet.Workload{Replicas: 10, MaxSurge: 3, MaxUnavailable: 2, MinReady: 7 * time.Second}},
		"both-zero": {"spec: {replicas: 3, strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}}}", fleet.Workload{Replicas: 3, MaxUnavailable: 1}},
		"recreate":  {"spec: {replicas: 3, strategy: {type: Recreate}}", fleet.Workload{Replicas: 3, MaxUnavailable: 3}},
		"rolling":   {"status: {replicas: 2}", fleet.Workload{Replicas: 1, MaxSurge: 1, RollingOut: true}},
		"stuck":     {stuckRollout, fleet.Workload{Replicas: 1, MaxSurge: 1}},
		"scaled":    {"{spec: {replicas: 2}, status: {observedGeneration: 0}}", fleet.Workload{Replicas: 2, MaxSurge: 1}},
		"deleted":   {"metadata: {finalizers: [example.com/hold]}", fleet.Workload{}},
		"refused": {`status: {conditions: [{type: ReplicaFailure, status: "True", reason: FailedCreate, message: no webhook}]}`,
			fleet.Workload{Replicas: 1, MaxSurge: 1, CreateError: "no webhook"}},
		"by-zone":     {spread("topologyKey: zone"), fleet.Workload{Replicas: 1, MaxSurge: 1, SpreadsByZone: true}},
		"by-host":     {spread("topologyKey: kubernetes.io/hostname"), fleet.Workload{Replicas: 1, MaxSurge: 1}},
		"by-revision": {spread("topologyKey: zone, matchLabelKeys: [pod-template-hash]"), fleet.Workload{Replicas: 1, MaxSurge: 1}},
	}
	for name, c := range cases {
		f.addDeployment(name, c.fields)
		f.AddPods(t, replica(name, "a"))
	}
	ok(t, f.Admin.AppsV1().Deployments("default").Delete(t.Context(), "deleted", metav1.DeleteOptions{}))
	described := f.describeByName(f.watch())
	for name, c := range cases {
		c.want.HasStrategy, c.want.NoCopy = true, described[name].NoCopy
		equal(t, name, described[name], c.want)
	}
}

func TestPodsThatShareADiskAreKnownAlsoIfTheyHaveNoCopyAnyway(t *testing.T) {
	f := newFixture(t)
	f.addClaim("disk", "accessModes: [ReadWriteOnce]")
	f.addDeployment("pair", "spec: {replicas: 2, paused: true}")
	f.AddPods(t, with(t, replica("pair", "a"), "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: disk}}]}"))
	equal(t, "only one node can run them", f.describeByName(f.watch())["pair"].OneNodeOnly, true)
}

func TestOtherWorkloadsHaveNoCopy(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	must(f.Admin.AppsV1().StatefulSets("default").Create(ctx, testenv.StatefulSetLike(testenv.Deployment("db", 3)), metav1.CreateOptions{}))(t)
	f.AddPods(t, ownedBy("StatefulSet", "db", running("db", "a")), running("bare", "a"), replica("orphaned", "a"))
	k := f.watch()
	ok(t, k.Detach(ctx, f.addPod(replica("deleted", "a"))))
	equal(t, "workloads", f.describeByName(k), map[string]fleet.Workload{
		"db":       {HasStrategy: true, Replicas: 3, MaxUnavailable: 1, NoCopy: "it is a StatefulSet"},
		"bare":     {NoCopy: "it does not belong to a Deployment"},
		"orphaned": {NoCopy: "its Deployment does not exist"},
		"deleted":  {HasStrategy: true, NoCopy: "its Deployment does not exist"},
	})
	half := with(t, &appsv1.StatefulSet{}, "spec: {replicas: 5, updateStrategy: {rollingUpdate: {maxUnavailable: 50%}}}")
	equal(t, "half of a StatefulSet of five", trimStatefulSet(half).workload.MaxUnavailable, 2)
}

func TestDescribeWorkloadsSaysWhatEachPDBAllows(t *testing.T) {
	f, ctx := newFixture(t, "a"), t.Context()
	member := func(app, name string) *corev1.Pod {
		return ownedBy("Rollout", app, with(t, running(app, "a"), "metadata: {name: "+name+"}"))
	}
	f.AddPods(t, member("spent", "spent-0"), starting(member("spent", "pending")), member("new", "new-0"), member("new", "new-1"),
		running("twice", "a"), running("free", "a"), with(t, replica("copied", "a"), "metadata: {name: copied}"))
	f.addPDB(testenv.Budget("spent", 1), 3, 1, 1)
	must(f.Admin.PolicyV1().PodDisruptionBudgets("default").Create(ctx, testenv.Budget("new", 1), metav1.CreateOptions{}))(t)
	f.addPDB(testenv.Budget("twice", 0), 1, 0, 1)
	f.addPDB(with(t, testenv.Budget("twice", 0), "metadata: {name: again}"), 1, 0, 1)
	f.AddPods(t, with(t, running("lenient", "a"), "status: {conditions: []}"), with(t, running("strict", "a"), "status: {conditions: []}"))
	f.addPDB(with(t, testenv.Budget("lenient", 2), "spec: {unhealthyPodEvictionPolicy: AlwaysAllow}"), 1, 2, 0)
	f.addPDB(testenv.Budget("strict", 2), 1, 2, 0)
	f.addDeployment("copied", "")
	f.addPDB(testenv.Budget("copied", 1), 2, 1, 1) // It counts a detached pod and its copy.

	k := f.watch()
	pods := must(k.ListPods(ctx, "a"))(t)
	described, got := must(k.DescribeWorkloads(ctx, pods))(t), map[string]fleet.PDB{}
	for _, pod := range pods {
		if pdb, guarded := described.PDBs[pod.UID]; guarded {
			got[pod.Name] = pdb
		}
	}
	equal(t, "PDBs", got, map[string]fleet.PDB{
		"spent-0": {Name: "spent", Allowed: 1, AtBest: 2},
		"new-0":   {Name: "new", AtBest: 1},
		"new-1":   {Name: "new", AtBest: 1},
		"twice":   {Name: "again, twice", Several: true},
		"strict":  {Name: "strict", TooFewPods: true},
		"copied":  {Name: "copied", Allowed: 1},
	})
}

func TestOnlyAWebhookThatSeesNewPodsIsNamed(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	configuration := func(app, rule string) string {
		f.addService(app, "selector: {app: "+app+"}")
		f.AddPods(t, running(app, "a"))
		// The object selector matches nothing, so the API server never calls the webhook.
		return `{metadata: {name: for-` + app + `}, webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], failurePolicy: Ignore,
			objectSelector: {matchLabels: {never: "true"}}, clientConfig: {service: {namespace: default, name: ` + app + `}}, rules: [{apiVersions: ["*"], ` + rule + `}]}]}`
	}
	api := f.Admin.AdmissionregistrationV1()
	mutating, validating := api.MutatingWebhookConfigurations(), api.ValidatingWebhookConfigurations()
	t.Cleanup(func() {
		ok(t, mutating.DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		ok(t, validating.DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	injector := configuration("injector", `apiGroups: [""], resources: [pods], operations: [CREATE]`)
	must(mutating.Create(ctx, with(t, &admissionv1.MutatingWebhookConfiguration{}, injector), metav1.CreateOptions{}))(t)
	for app, rule := range map[string]string{
		"policy":    `apiGroups: ["*"], resources: ["*"], operations: ["*"]`,
		"updates":   `apiGroups: [""], resources: [pods], operations: [UPDATE]`,
		"evictions": `apiGroups: [""], resources: [pods/eviction], operations: [CREATE]`,
		"operator":  `apiGroups: [example.com], resources: ["*"], operations: [CREATE]`,
	} {
		must(validating.Create(ctx, with(t, &admissionv1.ValidatingWebhookConfiguration{}, configuration(app, rule)), metav1.CreateOptions{}))(t)
	}
	webhooks := map[string]string{}
	for name, w := range f.describeByName(f.watch()) {
		webhooks[name] = w.Webhook
	}
	equal(t, "webhooks", webhooks, map[string]string{"injector": "for-injector", "policy": "for-policy", "updates": "", "evictions": "", "operator": ""})
}

func TestDescribeWorkloadsReturnsTheRestOfWhatItMayNotRead(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.addDeployment("web", "")
	f.addClaim("shared", "accessModes: [ReadWriteMany]")
	f.addPDB(testenv.Budget("web", 0), 1, 0, 1)
	pod := f.addPod(with(t, replica("web", "a"), "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: shared}}]}"))
	for resource, want := range map[string]string{
		"deployments":                   "its Deployment cannot be read",
		"services":                      "its Services and PDBs cannot be read",
		"persistentvolumeclaims":        "its PersistentVolumeClaim shared cannot be read",
		"mutatingwebhookconfigurations": "",
	} {
		rules := slices.DeleteFunc(Rules(), func(r Rule) bool { return r.Resource == resource })
		k := f.connect(f.account("no-"+resource, rules)).Watch(ctx, f.changed.add, f.changed.add)
		described, err := k.DescribeWorkloads(ctx, []fleet.Pod{pod})
		errorIs(t, err, fleet.ErrDenied)
		equal(t, "without "+resource, described.ByID[pod.Workload].NoCopy, want)
		equal(t, "a strategy without "+resource, described.ByID[pod.Workload].HasStrategy, resource != "deployments")
		equal(t, "the PDB without "+resource, described.PDBs[pod.UID].Allowed, 1)
		equal(t, "it wants pods without "+resource, k.WantsPods(pod.Workload), true)
	}
}

func TestWorkloadsAreNotDescribedFromACacheWhoseWatchStaysBroken(t *testing.T) {
	f := newFixture(t)
	pods, k := []fleet.Pod{f.addPod(replica("web", "a"))}, f.watch()
	must(k.DescribeWorkloads(t.Context(), pods))(t)
	f.proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/deployments") {
			http.Error(rw, "broken", http.StatusInternalServerError)
			return
		}
		server.ServeHTTP(rw, r)
	})
	f.proxy.Cut()
	f.addDeployment("web", "")
	f.eventually("an error", func() bool { return errorOf(k.DescribeWorkloads(t.Context(), pods)) != nil })
	f.proxy.Intercept(func(rw http.ResponseWriter, r *http.Request, server http.Handler) { server.ServeHTTP(rw, r) })
	f.eventually("the Deployment", func() bool {
		described, err := k.DescribeWorkloads(t.Context(), pods)
		return err == nil && described.ByID[pods[0].Workload].HasStrategy
	})
}

func TestWhatMayBeListedButNotWatchedIsNotTrustedAndSeldomListed(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.addDeployment("web", "")
	pods := []fleet.Pod{f.addPod(replica("web", "a"))}
	rules := slices.DeleteFunc(Rules(), func(r Rule) bool { return r.Resource == "deployments" && r.Verb == "watch" })
	k := f.connect(f.account("no-watch", rules)).Watch(ctx, f.changed.add, f.changed.add)
	f.eventually("the denial", func() bool { return errorOf(k.DescribeWorkloads(ctx, pods)) != nil })
	described, err := k.DescribeWorkloads(ctx, pods)
	errorIs(t, err, fleet.ErrDenied)
	equal(t, "the workload", described.ByID[pods[0].Workload], fleet.Workload{NoCopy: "its Deployment cannot be read"})
	equal(t, "the longest time between lists", k.objects.deployments.retryDelay().Max, 5*time.Minute)
}

func TestAMissingClaimIsSoonReadAgain(t *testing.T) {
	f, clock := newFixture(t), clocktest.NewFakeClock(noon)
	f.client.claims = cache.NewLRUExpireCacheWithClock(rememberedClaims, clock)
	f.addDeployment("web", "")
	f.AddPods(t, with(t, replica("web", "a"), "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: late}}]}"))
	k := f.watch()
	web := f.describeByName(k)["web"]
	equal(t, "why it has no copy", web.NoCopy, "its PersistentVolumeClaim late does not exist")
	equal(t, "only one node can run it", web.OneNodeOnly, false)
	f.addClaim("late", "accessModes: [ReadWriteMany]")
	clock.Step(time.Minute)
	equal(t, "why it has no copy a minute later", f.describeByName(k)["web"].NoCopy, "")
}

func TestASurveyDoesNotCountPodsThatRunToTheirEndAsReplicas(t *testing.T) {
	f := newFixture(t)
	f.AddPods(t, ownedBy("Cluster", "db", running("db", "a")), ownedBy("Cluster", "db", with(t, running("backup", "b"), "spec: {restartPolicy: Never}")))
	survey := must(f.client.SurveyWorkloads(t.Context(), func(node string) bool { return node == "a" }))(t)
	equal(t, "replicas", len(survey.Replicas[survey.Pods["a"][0].Workload]), 1)
}

func TestASlowReadOfWorkloadsGoesOnAfterItsCallerHasLeft(t *testing.T) {
	f := newFixture(t)
	f.addDeployment("web", "")
	pods, k := []fleet.Pod{f.addPod(replica("web", "a"))}, f.watch()
	equal(t, "lists before the first need", f.count("list", "deployments")+f.count("list", "services"), 0)
	arrived, release := f.hold("/deployments")
	impatient, leave := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- errorOf(k.DescribeWorkloads(impatient, pods)) }()
	f.eventually("the list", func() bool { return arrived.Load() == 1 })
	leave()
	errorIs(t, <-result, context.Canceled)
	release()
	equal(t, "replicas", must(k.DescribeWorkloads(t.Context(), pods))(t).ByID[pods[0].Workload].Replicas, 1)
	equal(t, "lists", f.count("list", "deployments")+f.count("list", "services"), 2)
}

func TestASurveyFindsWhatADrainWouldAndWatchesNothing(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.addDeployment("web", "spec: {replicas: 2}")
	f.addPDB(testenv.Budget("web", 1), 2, 1, 1)
	f.AddPods(t, replica("web", "a"), replica("web", "b"), replica("elsewhere", "b"))
	survey := must(f.client.SurveyWorkloads(ctx, func(node string) bool { return node == "a" }))(t)
	equal(t, "requests: the pods twice, and six other lists", len(f.calls.all()), 8)

	k := f.watch()
	pods := must(k.ListPods(ctx, "a"))(t)
	equal(t, "survey", survey, Survey{
		Pods:      map[string][]fleet.Pod{"a": pods},
		Workloads: must(k.DescribeWorkloads(ctx, pods))(t),
		Replicas:  f.awaitReplicas(k, "a", pods[0].Workload),
	})
	equal(t, "replicas", len(survey.Replicas[pods[0].Workload]), 2)
}

func TestExpendablePodsAreRunningPodsOfOthersWithANegativePriority(t *testing.T) {
	f, ctx := newRoomFixture(t), t.Context()
	const low = "spec: {priorityClassName: room}"
	f.AddPods(t, running("ordinary", "a"), with(t, testenv.Pod("pending", ""), low),
		with(t, with(t, running("placeholder", "a"), low), `metadata: {labels: {node-recycler/placeholder: "true"}}`))
	k := f.watch()
	equal(t, "at first", must(k.HasExpendablePods(ctx))(t), false)
	f.AddPods(t, with(t, running("pause", "a"), low))
	equal(t, "the remembered answer", must(k.HasExpendablePods(ctx))(t), false)
	k.expendable.Load().began = time.Now().Add(-expendableMaxAge)
	equal(t, "later", must(k.HasExpendablePods(ctx))(t), true)
}
