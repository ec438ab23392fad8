package admin

import (
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/kube"
)

func TestCheckNamesTheWorkloadsAtRisk(t *testing.T) {
	c := newCluster(t)
	recreated := testenv.Deployment("db", 1)
	recreated.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	for _, d := range []*appsv1.Deployment{recreated, testenv.Deployment("web", 1), testenv.Deployment("crashing", 2)} {
		c.addDeployment(d)
	}
	crashing := func(name string) *corev1.Pod {
		pod := replicaOf("crashing", name)
		pod.Status.Conditions = nil
		return pod
	}
	c.AddPods(t, replicaOf("db", "db"), replicaOf("web", "web"), crashing("one"), crashing("two"), testenv.Running(testenv.Pod("unmanaged", "steady")))
	pdbs := c.Admin.PolicyV1().PodDisruptionBudgets("default")
	pdb := testenv.Must(pdbs.Create(t.Context(), testenv.Budget("crashing", 1), metav1.CreateOptions{}))(t)
	pdb.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, ExpectedPods: 2, DesiredHealthy: 1}
	testenv.Must(pdbs.UpdateStatus(t.Context(), pdb, metav1.UpdateOptions{}))(t)

	nodes := []*fleet.Node{
		{Name: "new", Created: time.Now(), Scope: fleet.Scope{Managed: true}},
		{Name: "spot", Created: time.Now().Add(-time.Hour), Scope: fleet.Scope{Managed: true}},
		{Name: "steady"},
	}
	check := func(in *Installation) (subjects []string, text string) {
		for _, f := range in.CheckWorkloads(t.Context(), nodes) {
			subjects = append(subjects, string(f.Verdict)+" "+f.Subject)
			text += f.Detail + " " + f.Fix + "\n"
		}
		return subjects, text
	}
	without := func(name string, denied func(kube.Rule) bool) *Installation {
		return c.find(c.account("ops", name, slices.DeleteFunc(kube.Rules(kube.StartFirst), denied)))
	}
	controller := c.account("ops", "controller", kube.Rules(kube.StartFirst))

	subjects, text := check(c.find(controller))
	want := []string{"ok workloads", "warn not Ready: Deployment default/crashing", "warn single replica: Deployment default/db", "ok local volumes"}
	assert.Equal(t, "by default", subjects, want)
	assert.Contains(t, text, "1 of 3 on managed nodes", "unhealthyPodEvictionPolicy: AlwaysAllow", "because its strategy is Recreate")

	withoutCopies := slices.Insert(slices.Clone(want), 3, "warn single replica: Deployment default/web")
	subjects, text = check(c.find(controller, "--start-first=false"))
	assert.Equal(t, "without START_FIRST", subjects, withoutCopies)
	assert.Contains(t, text, "set START_FIRST=true")

	subjects, text = check(without("no-patch", func(r kube.Rule) bool { return r.Verb == "patch" && r.Resource == "pods" }))
	assert.Equal(t, "without its right", subjects, withoutCopies)
	assert.Contains(t, text, "START_FIRST lacks the right to patch pods")

	subjects, text = check(without("no-pdbs", func(r kube.Rule) bool { return r.Resource == "poddisruptionbudgets" }))
	assert.Equal(t, "without the right to read PDBs", subjects[0], "warn workloads")
	assert.Contains(t, text, "checked only in part", "poddisruptionbudgets")

	subjects, text = check(without("no-pods", func(r kube.Rule) bool { return r.Resource == "pods" }))
	assert.Equal(t, "without the right to read pods", subjects, []string{"warn workloads"})
	assert.Equal(t, "it says that nothing was checked", strings.HasPrefix(text, "not checked"), true)

	small := c.find(controller)
	small.mostSurveyedNodes = 1
	subjects, text = check(small)
	assert.Equal(t, "with memory for one node", subjects, append([]string{"warn workloads"}, want[1:]...))
	assert.Contains(t, text, "the youngest 1 of the managed nodes are left out")
}

func TestCheckWarnsOfAPDBThatNoCopyCanMeetButNotOfAMarkThatEnds(t *testing.T) {
	c := newCluster(t)
	c.addDeployment(testenv.Deployment("short", 1))
	c.addDeployment(testenv.Deployment("marked", 1))
	marked := replicaOf("marked", "marked")
	marked.Annotations = map[string]string{fleet.DoNotDisrupt: time.Now().Add(time.Hour).Format(time.RFC3339)}
	c.AddPods(t, replicaOf("short", "short"), marked)
	pdbs := c.Admin.PolicyV1().PodDisruptionBudgets("default")
	pdb := testenv.Must(pdbs.Create(t.Context(), testenv.Budget("short", 2), metav1.CreateOptions{}))(t)
	pdb.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, ExpectedPods: 1, CurrentHealthy: 1, DesiredHealthy: 2}
	testenv.Must(pdbs.UpdateStatus(t.Context(), pdb, metav1.UpdateOptions{}))(t)

	var subjects []string
	for _, f := range notOK(c.find(c.Kubeconfig).CheckWorkloads(t.Context(), []*fleet.Node{preemptibleNode("spot", 0)})) {
		subjects = append(subjects, f.Subject)
	}
	assert.Equal(t, "warnings", subjects, []string{"disruption budget: Deployment default/short"})
}
