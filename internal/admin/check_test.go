package admin

import (
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/kube"
)

func notOK(findings []fleet.Finding) []fleet.Finding {
	return slices.DeleteFunc(findings, func(f fleet.Finding) bool { return f.Verdict == fleet.OK })
}

func TestCheckAccessNamesTheMissingRule(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	proxy := c.Proxy(t, c.account("ops", "controller", kube.Rules()))
	client := c.connect(proxy.Kubeconfig, "ops")
	assert.Equal(t, "with every rule", notOK(client.CheckAccess(ctx)), nil)

	rules := slices.DeleteFunc(kube.Rules(), func(r kube.Rule) bool {
		return r.Resource == "pods/eviction" || r.Resource == "volumeattachments" && r.Verb == "watch"
	})
	assert.Equal(t, "without two", notOK(c.connect(c.account("ops", "limited", rules), "ops").CheckAccess(ctx)), []fleet.Finding{{
		Verdict: fleet.Failure, Subject: "rbac: create pods/eviction", Detail: "not allowed in the whole cluster", Stops: fleet.AllWork,
		Fix: `add this rule to the controller's ClusterRole: {apiGroups: [""], resources: ["pods/eviction"], verbs: ["create"]}`,
	}, {
		// The role of release 0.1.0 lacks this one, and must still pass.
		Verdict: fleet.Warning, Subject: "rbac: watch volumeattachments",
		Detail: "not allowed in the whole cluster, so the controller lists them repeatedly while it waits for volumes to detach",
		Fix:    `add this rule to the controller's ClusterRole: {apiGroups: ["storage.k8s.io"], resources: ["volumeattachments"], verbs: ["watch"]}`,
	}})
	assert.Equal(t, "something was written", slices.ContainsFunc(c.Requests(t), testenv.Request.Writes), false)

	proxy.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusBadGateway) })
	findings := client.CheckAccess(ctx)
	assert.Equal(t, "findings in an outage", len(findings), 1)
	assert.Equal(t, "verdict in an outage", findings[0].Verdict, fleet.Failure)
	assert.Equal(t, "work that an outage stops", findings[0].Stops, fleet.ReleaseWork)
}

func TestCheckWorkloadsNamesStrictPDBsAndSingleReplicas(t *testing.T) {
	c := newCluster(t)
	pod := func(ownerKind, name, node string) *corev1.Pod {
		pod := testenv.Running(testenv.Pod(name, node))
		if ownerKind != "" {
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: ownerKind, Name: name, UID: "owner", Controller: new(true)}}
		}
		return pod
	}
	replica := func(deployment, hash, node string) *corev1.Pod {
		pod := pod("ReplicaSet", deployment+"-"+hash, node)
		pod.Labels["pod-template-hash"] = hash
		return pod
	}
	c.AddPods(t, replica("alone", "x", "spot"), replica("rolling", "x", "spot"), replica("rolling", "y", "steady"), replica("safe", "x", "steady"),
		pod("", "bare", "spot"), pod("Job", "job", "spot"), pod("DaemonSet", "logs", "spot"))
	pdbs := c.Admin.PolicyV1().PodDisruptionBudgets("default")
	for name, pods := range map[string]int32{"strict": 1, "fine": 2} {
		pdb := testenv.Must(pdbs.Create(t.Context(), testenv.Budget(name, 1), metav1.CreateOptions{}))(t)
		pdb.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, ExpectedPods: pods, CurrentHealthy: pods, DesiredHealthy: 1, DisruptionsAllowed: pods - 1}
		testenv.Must(pdbs.UpdateStatus(t.Context(), pdb, metav1.UpdateOptions{}))(t)
	}

	var subjects []string
	nodes := []*fleet.Node{{Name: "spot", Scope: fleet.Scope{Managed: true}}, {Name: "steady"}}
	for _, f := range notOK(c.connect(c.account("ops", "controller", kube.Rules()), "ops").CheckWorkloads(t.Context(), nodes)) {
		subjects = append(subjects, f.Subject)
	}
	assert.Equal(t, "subjects", subjects, []string{"disruption budget: default/strict", "single replica: Deployment default/alone", "single replica: Pod default/bare"})
}
