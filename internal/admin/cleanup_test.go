package admin

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/kube"
)

// jobRules are the rules of the chart's cleanup Job, and those that --stop-deployment needs.
var jobRules = []kube.Rule{
	{Verb: "get list patch", Resource: "nodes"},
	{Verb: "get delete", Resource: "configmaps", Local: true, Name: kube.Name},
	{Verb: "get delete", Resource: "configmaps", Local: true, Name: kube.HistoryName},
	{Verb: "get delete", Group: "coordination.k8s.io", Resource: "leases", Local: true, Name: kube.Name},
	{Verb: "get list", Group: "apps", Resource: "deployments", Local: true},
	{Verb: "get patch", Group: "apps", Resource: "deployments/scale", Local: true},
	{Verb: "list delete", Resource: "pods", Local: true},
	{Verb: "create", Resource: "events"},
	{Verb: "list patch delete", Resource: "pods"},
	{Verb: "get", Group: "apps", Resource: "replicasets"},
}

// drainingNode is cordoned and excluded from load balancers. owned says which of the two we did.
func drainingNode(t *testing.T, name, owner string, owned fleet.Owned) *corev1.Node {
	node := testenv.Node(name)
	node.Spec.Unschedulable = true
	node.Labels[corev1.LabelNodeExcludeBalancers] = "true"
	state := fleet.State{Owner: owner, Owned: owned, Retirement: &fleet.Retirement{Phase: fleet.Draining, Started: testNow}}
	node.Annotations = map[string]string{fleet.StateAnnotation: testenv.Must(fleet.EncodeState(state))(t)}
	return node
}

func (c cluster) node(name string) *corev1.Node {
	return testenv.Must(c.Admin.CoreV1().Nodes().Get(c.t.Context(), name, metav1.GetOptions{}))(c.t)
}

func cleanedNames(done Cleaned) (names []string) {
	for _, n := range done.Nodes {
		names = append(names, n.Name)
	}
	return names
}

func TestCleanupUndoesOurMarksAndNoOthers(t *testing.T) {
	c := newCluster(t)
	ours, damaged := drainingNode(t, "ours", "ops", fleet.Owned{Cordon: true, Exclusion: true}), drainingNode(t, "damaged", "ops", fleet.Owned{})
	ours.Annotations[fleet.AgentNotices], ours.Annotations[fleet.RequestAnnotation], ours.Annotations[fleet.DoNotDisrupt] = "{}", "true", "true"
	damaged.Annotations[fleet.StateAnnotation] = "{"
	c.AddNodes(t, ours, damaged, drainingNode(t, "theirs", "ops", fleet.Owned{}), testenv.Node("untouched"))
	c.install("ops", "{}")
	job := c.account("ops", "cleanup", jobRules)

	done := testenv.Must(c.find(job, "-n", "ops").Cleanup(t.Context(), ""))(t)
	assert.Equal(t, "cleaned", cleanedNames(done), []string{"damaged", "ours", "theirs"})
	assert.Equal(t, "removed", done.Nodes[1].Annotations, []string{fleet.AgentNotices, fleet.RequestAnnotation, fleet.StateAnnotation})
	assert.Equal(t, "reported as undone", done.Nodes[1].Uncordon && done.Nodes[1].IncludeInLoadBalancers && !done.Nodes[2].Uncordon, true)
	assert.Equal(t, "deleted", done.Deleted, []string{"configmap ops/node-recycler"})
	assert.Contains(t, fmt.Sprint(done.Warnings), "no lease can be read", "kubectl uncordon damaged")
	assert.Equal(t, "our node", kube.Reader{}.Node(c.node("ours")).Marks, fleet.Marks{})
	assert.Equal(t, "its annotations", c.node("ours").Annotations, map[string]string{fleet.DoNotDisrupt: "true"})
	assert.Equal(t, "their node", kube.Reader{}.Node(c.node("theirs")).Marks, fleet.Marks{Cordoned: true, Excluded: true})
	assert.Equal(t, "a second run", testenv.Must(c.find(job, "-n", "ops").Cleanup(t.Context(), ""))(t), Cleaned{})
}

func TestCleanupUndoesOurCordonAfterItsStateWasRemoved(t *testing.T) {
	c := newCluster(t)
	c.AddNodes(t, testenv.Node("ours"))
	cordon := []byte(`{"spec":{"unschedulable":true}}`)
	testenv.Must(c.Admin.CoreV1().Nodes().Patch(t.Context(), "ours", types.MergePatchType, cordon, metav1.PatchOptions{FieldManager: kube.Name}))(t)

	done := testenv.Must(c.find(c.account("ops", "cleanup", jobRules), "-n", "ops").Cleanup(t.Context(), ""))(t)
	assert.Equal(t, "cleaned", cleanedNames(done), []string{"ours"})
	assert.Equal(t, "cordoned", c.node("ours").Spec.Unschedulable, false)
}

func TestCleanupUndoesWhatWasDoneAheadOfARetirement(t *testing.T) {
	c := newCluster(t)
	soft, theirs := corev1.Taint{Key: fleet.SoftTaint, Effect: corev1.TaintEffectPreferNoSchedule}, corev1.Taint{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}
	cordoned, tainted := testenv.Node("cordoned"), testenv.Node("only-tainted")
	cordoned.Spec.Unschedulable, cordoned.Spec.Taints, tainted.Spec.Taints = true, []corev1.Taint{soft, theirs}, []corev1.Taint{soft}
	cordoned.Annotations[fleet.StateAnnotation] = testenv.Must(fleet.EncodeState(fleet.State{Owner: "ops", Owned: fleet.Owned{Cordon: true, ScaleDown: true}}))(t)
	cordoned.Annotations[fleet.ScaleDownAnnotation], tainted.Annotations[fleet.ScaleDownAnnotation] = "true", "true"
	c.AddNodes(t, cordoned, tainted)

	done := testenv.Must(c.find(c.account("ops", "cleanup", jobRules), "-n", "ops").Cleanup(t.Context(), ""))(t)
	assert.Equal(t, "cleaned", cleanedNames(done), []string{"cordoned", "only-tainted"})
	assert.Equal(t, "reported as undone", done.Nodes[0].Uncordon && done.Nodes[1].Tainted, true)
	assert.Equal(t, "cordoned", c.node("cordoned").Spec.Unschedulable, false)
	assert.Equal(t, "its taints", c.node("cordoned").Spec.Taints, []corev1.Taint{theirs})
	assert.Equal(t, "the other node's taints", c.node("only-tainted").Spec.Taints, nil)
	assert.Equal(t, "our annotation for the autoscaler", c.node("cordoned").Annotations[fleet.ScaleDownAnnotation], "")
	assert.Equal(t, "someone else's", c.node("only-tainted").Annotations[fleet.ScaleDownAnnotation], "true")
}

func TestCleanupLeavesTheNodesOfAnotherInstallationAlone(t *testing.T) {
	for name, tc := range map[string]struct {
		installed []string // the namespaces that have a controller; the one in b leads
		job       bool     // with the rules of the chart's Jobs in namespace a
		namespace string
		cleaned   []string
		skipped   map[string]int
	}{
		"one of two":                               {[]string{"a", "b"}, false, "a", []string{"of-a"}, map[string]int{"b": 1, "": 1}},
		"one that is gone while another runs":      {[]string{"b"}, false, "a", []string{"of-a"}, map[string]int{"b": 1, "": 1}},
		"the Job before an uninstall":              {[]string{"a", "b"}, true, "a", []string{"of-a"}, map[string]int{"b": 1, "": 1}},
		"the Job after an uninstall":               {[]string{"b"}, true, "a", []string{"of-a"}, map[string]int{"b": 1, "": 1}},
		"no namespace, and no right to look":       {[]string{"b"}, true, "", []string{"of-a"}, map[string]int{"b": 1, "": 1}},
		"the only one that is left":                {[]string{"a"}, false, "", []string{"of-a", "of-nobody"}, map[string]int{"b": 1}},
		"a namespace, and no controller anywhere":  {nil, false, "a", []string{"of-a", "of-nobody"}, map[string]int{"b": 1}},
		"no namespace, and no controller anywhere": {nil, false, "", []string{"of-a", "of-b", "of-nobody"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			c, owned := newCluster(t), fleet.Owned{Cordon: true}
			nodes := c.AddNodes(t, drainingNode(t, "of-a", "a", owned), drainingNode(t, "of-b", "b", owned), drainingNode(t, "of-nobody", "", owned))
			for _, namespace := range tc.installed {
				if c.install(namespace, "{}"); namespace == "b" {
					c.lead(namespace)
				}
			}
			kubeconfig := c.Kubeconfig
			if tc.job {
				kubeconfig = c.account("a", "cleanup", jobRules)
			}
			for _, dryRun := range []bool{true, false} {
				done := testenv.Must(c.find(kubeconfig, "--namespace="+tc.namespace, fmt.Sprint("--dry-run=", dryRun)).Cleanup(t.Context(), ""))(t)
				assert.Equal(t, "cleaned", cleanedNames(done), tc.cleaned)
				assert.Equal(t, "skipped", done.Skipped, tc.skipped)
				for _, before := range nodes {
					now, want := c.node(before.Name), !dryRun && slices.Contains(tc.cleaned, before.Name)
					assert.Equal(t, before.Name+" is uncordoned", !now.Spec.Unschedulable, want)
					assert.Equal(t, before.Name+" is changed", now.ResourceVersion != before.ResourceVersion, want)
				}
			}
			if slices.Contains(tc.installed, "b") {
				assert.Equal(t, "the leader in b", c.find(c.Kubeconfig, "-n", "b").leader, "pod_1")
			}
		})
	}
}

func TestCleanupWithoutANamespaceSkipsAnOwnerThatHasALeader(t *testing.T) {
	c, owned := newCluster(t), fleet.Owned{Cordon: true}
	c.AddNodes(t, drainingNode(t, "of-a", "a", owned), drainingNode(t, "of-b", "b", owned), drainingNode(t, "of-nobody", "", owned))
	c.lead("b")
	noLeases := c.account("default", "operator", append([]kube.Rule{{Verb: "list", Resource: "configmaps"}}, jobRules...))
	done := testenv.Must(c.find(noLeases).Cleanup(t.Context(), ""))(t)
	assert.Equal(t, "skipped when no Lease can be read", done.Skipped, map[string]int{"a": 1, "b": 1, "": 1})

	done = testenv.Must(c.find(c.Kubeconfig).Cleanup(t.Context(), ""))(t)
	assert.Equal(t, "cleaned", cleanedNames(done), []string{"of-a"})
	assert.Equal(t, "skipped", done.Skipped, map[string]int{"b": 1, "": 1})
	assert.Equal(t, "of-b is cordoned", c.node("of-b").Spec.Unschedulable, true)
}

func TestCleanupRefusesANamespaceThatIsProbablyMistyped(t *testing.T) {
	c, owned := newCluster(t), fleet.Owned{Cordon: true}
	nodes := c.AddNodes(t, drainingNode(t, "of-a", "a", owned), drainingNode(t, "of-b", "b", owned), drainingNode(t, "of-nobody", "", owned))
	c.install("b", "{}")
	c.lead("b")

	for _, deployment := range []string{"", "app"} {
		done, err := c.find(c.Kubeconfig, "-n", "typo").Cleanup(t.Context(), deployment)
		assert.Equal(t, "error", fmt.Sprint(err), "nothing of ours is in namespace typo, and a different installation is in b, so nothing was cleaned")
		assert.Equal(t, "it exits 2", input.IsInvalid(err), false)
		assert.Equal(t, "done", done, Cleaned{})
	}
	done := testenv.Must(c.find(c.Kubeconfig, "-n", "typo", "--dry-run").Cleanup(t.Context(), ""))(t)
	assert.Contains(t, fmt.Sprint(done.Warnings), "a different installation is in b", "a real cleanup would refuse")
	assert.Equal(t, "cleaned", cleanedNames(done), nil)
	assert.Equal(t, "skipped", done.Skipped, map[string]int{"a": 1, "b": 1, "": 1})
	for _, before := range nodes {
		assert.Equal(t, before.Name+" is cordoned", c.node(before.Name).Spec.Unschedulable, true)
		assert.Equal(t, before.Name+"'s version", c.node(before.Name).ResourceVersion, before.ResourceVersion)
	}
	assert.Equal(t, "the leader in b", c.find(c.Kubeconfig, "-n", "b").leader, "pod_1")
}

func TestTheJobAfterAnUninstallSucceedsBesideAnotherInstallation(t *testing.T) {
	c := newCluster(t)
	c.AddNodes(t, drainingNode(t, "theirs", kube.Name, fleet.Owned{Cordon: true}))
	c.install(kube.Name, "{}")
	c.lead(kube.Name)
	// The second account is for a cluster that gives the Job more rights than the chart does.
	for _, kubeconfig := range []string{c.account("a", "cleanup", jobRules), c.Kubeconfig} {
		cfg := settings(t, "--pod-namespace", "a")
		in := testenv.Must(c.connect(kubeconfig, "a").Find(t.Context(), cfg, func(*config.Config) kube.Reader { return kube.Reader{} }))(t)
		assert.Equal(t, "done", testenv.Must(in.CleanupAfterUninstall(t.Context(), "app"))(t), Cleaned{Skipped: map[string]int{kube.Name: 1}})
	}
}

func TestCleanupLeavesANodeThatAnotherInstallationTakesMeanwhile(t *testing.T) {
	c := newCluster(t)
	c.AddNodes(t, drainingNode(t, "node", "a", fleet.Owned{Cordon: true}))
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, fleet.StateAnnotation, drainingNode(t, "", "b", fleet.Owned{Cordon: true}).Annotations[fleet.StateAnnotation])
	proxy, once := c.Proxy(t, c.account("a", "cleanup", jobRules)), sync.Once{}
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPatch {
			once.Do(func() {
				if _, err := c.Admin.CoreV1().Nodes().Patch(t.Context(), "node", types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
					t.Error(err)
				}
			})
		}
		server.ServeHTTP(w, r)
	})
	done := testenv.Must(c.find(proxy.Kubeconfig, "-n", "a").Cleanup(t.Context(), ""))(t)
	assert.Equal(t, "skipped", done.Skipped, map[string]int{"b": 1})
	assert.Equal(t, "cordoned", c.node("node").Spec.Unschedulable, true)
}

func TestCleanupRefusesWhileTheLeaseIsHeldEvenWithoutAConfigMap(t *testing.T) {
	c := newCluster(t)
	c.AddNodes(t, drainingNode(t, "node", "ops", fleet.Owned{Cordon: true}))
	c.lead("ops")
	_, err := c.find(c.Kubeconfig, "-n", "ops").Cleanup(t.Context(), "")
	assert.Contains(t, fmt.Sprint(err), "still holds the lease (pod_1), so nothing was cleaned")
	done := testenv.Must(c.find(c.Kubeconfig, "-n", "ops", "--dry-run").Cleanup(t.Context(), ""))(t)
	assert.Contains(t, fmt.Sprint(done.Warnings), "a real cleanup would refuse")
	assert.Equal(t, "cordoned", c.node("node").Spec.Unschedulable, true)
}

func TestCleanupWaitsForThePodsOfTheDeployment(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	deployments := c.Admin.AppsV1().Deployments("default")
	testenv.Must(deployments.Create(ctx, testenv.Deployment("app", 2), metav1.CreateOptions{}))(t)
	c.AddPods(t, testenv.Running(testenv.Pod("app", "a")))
	in := c.find(c.account("default", "cleanup", jobRules), "-n", "default")
	testenv.Must(in.Cleanup(ctx, "missing"))(t)

	podLists := func() int {
		return len(slices.DeleteFunc(c.Requests(t), func(r testenv.Request) bool { return r.Verb != "list" || r.Resource != "pods" }))
	}
	before, stopped := podLists(), make(chan error, 1)
	go func() {
		_, err := in.Cleanup(ctx, "app")
		stopped <- err
	}()
	testenv.Eventually(t, "a second list of the pods", func() bool { return podLists() > before+1 })
	assert.Equal(t, "replicas", *testenv.Must(deployments.Get(ctx, "app", metav1.GetOptions{}))(t).Spec.Replicas, 0)
	assert.NoError(t, c.Admin.CoreV1().Pods("default").Delete(ctx, "app", *metav1.NewDeleteOptions(0)))
	assert.NoError(t, <-stopped)
}
