package kube

import (
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

func TestFindingTheController(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	laptop := w.connect(w.Kubeconfig).In("default")
	fails(t, errorOf(laptop.FindController(ctx, "")), ErrNoController)

	ok(t, w.client.PublishSettings(ctx, "a: 1"))
	ok(t, w.client.PublishSettings(ctx, "a: 1"))
	equal(t, "writes", w.writes(), []string{"create configmaps"})
	equal(t, "controller", must(laptop.FindController(ctx, ""))(t), Controller{Namespace: home, Settings: "a: 1", NoLease: true})
	w.await("a leader", runFor(t, w.client, time.Minute).leading)
	equal(t, "live", must(laptop.FindController(ctx, ""))(t).Live, true)

	ok(t, laptop.PublishSettings(ctx, "b: 2"))
	says(t, errorOf(laptop.FindController(ctx, "")), "in namespaces default, ops: choose one with -n")
	equal(t, "chosen", must(laptop.FindController(ctx, "default"))(t).Settings, "b: 2")
	equal(t, "found without listing", must(w.client.FindController(ctx, ""))(t).Namespace, home)
	says(t, errorOf(w.client.In("web").FindController(ctx, "")), "name its namespace with -n")
	says(t, laptop.In("nowhere").PublishSettings(ctx, "c: 3"), `there is no namespace "nowhere"`)
}

func TestCleanupUndoesOurMarksAndNoOthers(t *testing.T) {
	w, ctx := newWorld(t, "damaged", "ours", "theirs", "untouched"), t.Context()
	w.edit("theirs", `{"spec":{"unschedulable":true},"metadata":{"labels":{"`+corev1.LabelNodeExcludeBalancers+`":"x"}}}`)
	w.edit("ours", `{"metadata":{"annotations":{"node-recycler/notices-agent":"{}","node-recycler/do-not-disrupt":"true"}}}`)
	w.edit("damaged", `{"spec":{"unschedulable":true},"metadata":{"annotations":{"node-recycler/state":"{"}}}`)
	ok(t, w.client.SetRequest(ctx, "ours", "true"))
	ok(t, w.client.PublishSettings(ctx, "{}"))
	k := w.watch()
	for _, name := range []string{"ours", "theirs"} {
		must(k.Mark(ctx, k.Node(name), draining(k.Node(name))))(t)
	}
	hook := w.connect(w.account("cleanup", []Rule{
		{Verb: "list", Resource: "nodes"}, {Verb: "get", Resource: "nodes"}, {Verb: "patch", Resource: "nodes"},
		{Verb: "delete", Resource: "configmaps", Local: true, Name: Name},
		{Verb: "delete", Group: "coordination.k8s.io", Resource: "leases", Local: true, Name: Name},
	}))

	state := []string{fleet.StateAnnotation}
	equal(t, "report", must(hook.Cleanup(ctx))(t), Cleaned{Deleted: []string{"configmap ops/node-recycler"}, Nodes: []CleanedNode{
		{Name: "damaged", Annotations: state, Doubt: "its state could not be read, so its cordon was left: if that was ours, run kubectl uncordon damaged"},
		{Name: "ours", Annotations: []string{fleet.AgentNotices, fleet.RequestAnnotation, fleet.StateAnnotation}, Uncordoned: true, Included: true},
		{Name: "theirs", Annotations: state},
	}})
	equal(t, "our node", Reader{}.Node(w.node("ours")).Marks, fleet.Marks{})
	equal(t, "its annotations", keysWithPrefix(w.node("ours").Annotations, fleet.Prefix), []string{fleet.DoNotDisrupt})
	equal(t, "their node", Reader{}.Node(w.node("theirs")).Marks, fleet.Marks{Cordoned: true, Excluded: true})
	equal(t, "a second run", must(hook.Cleanup(ctx))(t), Cleaned{})
}

func TestStopDeploymentWaitsForItsPods(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	deployments := w.Admin.AppsV1().Deployments("default")
	must(deployments.Create(ctx, testenv.Deployment("app", 2), metav1.CreateOptions{}))(t)
	pod := w.addPod(running("app", "a"))
	hook := w.connect(w.account("cleanup", []Rule{
		{Verb: "get", Group: "apps", Resource: "deployments"}, {Verb: "patch", Group: "apps", Resource: "deployments/scale"}, {Verb: "list", Resource: "pods"},
	})).In("default")
	ok(t, hook.StopDeployment(ctx, "missing"))

	stopped := make(chan error, 1)
	go func() { stopped <- hook.StopDeployment(ctx, "app") }()
	w.eventually("a second look at the pods", func() bool { return w.count("list", "pods") > 1 })
	equal(t, "replicas", *must(deployments.Get(ctx, "app", metav1.GetOptions{}))(t).Spec.Replicas, 0)
	ok(t, w.client.DeletePod(ctx, pod, 0))
	ok(t, <-stopped)
}

func troubles(findings []fleet.Finding) []fleet.Finding {
	return slices.DeleteFunc(findings, func(f fleet.Finding) bool { return f.Verdict == fleet.OK })
}

func TestCheckAccessNamesTheMissingRule(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	equal(t, "with every rule", troubles(w.client.CheckAccess(ctx)), nil)

	rules := slices.DeleteFunc(Rules(), func(r Rule) bool { return r.Resource == "pods/eviction" })
	equal(t, "without eviction", troubles(w.connect(w.account("limited", rules)).CheckAccess(ctx)), []fleet.Finding{{
		Verdict: fleet.Failure, Subject: "rbac: create pods/eviction", Detail: "not allowed in the whole cluster", Stops: fleet.AllWork,
		Fix: `add this rule to the controller's ClusterRole: {apiGroups: [""], resources: ["pods/eviction"], verbs: ["create"]}`,
	}})
	equal(t, "writes", w.writes(), nil)

	w.proxy.Intercept(func(rw http.ResponseWriter, _ *http.Request, _ http.Handler) { rw.WriteHeader(http.StatusBadGateway) })
	findings := w.client.CheckAccess(ctx)
	equal(t, "findings in an outage", len(findings), 1)
	equal(t, "verdict in an outage", findings[0].Verdict, fleet.Failure)
	equal(t, "work that an outage stops", findings[0].Stops, fleet.ReleaseWork)
}

func TestCheckWorkloadsNamesWhatWillHurt(t *testing.T) {
	w := newWorld(t)
	replica := func(deployment, hash, node string) *corev1.Pod {
		pod := ownedBy("ReplicaSet", deployment+"-"+hash, running(deployment+"-"+hash, node))
		pod.Labels["pod-template-hash"] = hash
		return pod
	}
	w.AddPods(t, replica("alone", "x", "spot"), replica("rolling", "x", "spot"), replica("rolling", "y", "steady"), replica("safe", "x", "steady"),
		running("bare", "spot"), ownedBy("Job", "job", running("job", "spot")), ownedBy("DaemonSet", "logs", running("logs", "spot")))
	w.addBudget(testenv.Budget("strict", 1), 1, 1, 0)
	w.addBudget(testenv.Budget("fine", 1), 2, 1, 1)

	var subjects []string
	for _, f := range troubles(w.client.CheckWorkloads(t.Context(), []*fleet.Node{{Name: "spot", Scope: fleet.Scope{Managed: true}}, {Name: "steady"}})) {
		subjects = append(subjects, f.Subject)
	}
	equal(t, "subjects", subjects, []string{"disruption budget: default/strict", "single replica: Deployment default/alone", "single replica: Pod default/bare"})
}
