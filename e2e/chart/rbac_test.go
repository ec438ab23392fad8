package chart

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/helm"
	"node-recycler/kube"
)

func permission(verb, group, resource, name string, local bool) string {
	words := []string{verb, strings.TrimSuffix(resource+"."+group, "."), name}
	if local {
		words = append(words, "(local)")
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// granted lists all that the manifest's bindings give a ServiceAccount.
func granted(t *testing.T, m helm.Manifest, namespace, account string) []string {
	t.Helper()
	var permissions []string
	for _, kind := range []string{"Role", "ClusterRole"} {
		rules := map[string][]rbacv1.PolicyRule{}
		for _, role := range helm.All[rbacv1.Role](t, m, kind) {
			rules[role.Name] = role.Rules
		}
		for _, binding := range helm.All[rbacv1.RoleBinding](t, m, kind+"Binding") {
			if !slices.Contains(binding.Subjects, rbacv1.Subject{Kind: "ServiceAccount", Name: account, Namespace: namespace}) {
				continue
			}
			for _, rule := range rules[binding.RoleRef.Name] {
				for _, verb := range rule.Verbs {
					permissions = append(permissions, permission(verb,
						strings.Join(rule.APIGroups, ","), strings.Join(rule.Resources, ","), strings.Join(rule.ResourceNames, ","), kind == "Role"))
				}
			}
		}
	}
	return slices.Sorted(slices.Values(permissions))
}

func TestEachAccountHasWhatItNeedsAndNoMore(t *testing.T) {
	t.Parallel()
	needed := func(features ...kube.Feature) (permissions []string) {
		for _, r := range kube.Rules(append(features, kube.MakeRoom)...) {
			permissions = append(permissions, permission(r.Verb, r.Group, r.Resource, r.Name, r.Local))
		}
		return slices.Sorted(slices.Values(permissions))
	}
	m, noCopies := helm.Render(t, "agent: {enabled: true}"), helm.Render(t, "config: {startFirst: false}")
	assert.Equal(t, "controller", granted(t, m, "ops", "node-recycler"), needed(kube.StartFirst))
	assert.Equal(t, "controller without START_FIRST", granted(t, noCopies, "ops", "node-recycler"), needed())
	assert.Equal(t, "agent", granted(t, m, "ops", "node-recycler-agent"), []string{"get nodes", "patch nodes"})
}

func TestTheCleanupHasOnlyTheRightsThatItNeeds(t *testing.T) {
	t.Parallel()
	cleanup := granted(t, helm.Render(t, "config: {startFirst: false}"), "ops", "node-recycler-cleanup")
	assert.Contains(t, strings.Join(cleanup, ","), "create events", "delete pods (local)", "list pods (local)")
	assert.Equal(t, "its rights on Deployments", regexp.MustCompile(`\w+ deployments[^,]*`).FindAllString(strings.Join(cleanup, ","), -1), []string{"list deployments.apps (local)"})
	added := without(granted(t, helm.Render(t, ""), "ops", "node-recycler-cleanup"), cleanup)
	assert.Equal(t, "what START_FIRST adds for cleanup", added, []string{"delete pods", "get replicasets.apps", "list pods", "patch pods"})

	// Without roles, a hook would fail.
	for _, object := range helm.Render(t, "{rbac: {enable: false}, agent: {enabled: true}}") {
		if kind := object.GetKind(); strings.Contains(kind, "Role") || kind == "Job" {
			t.Errorf("without RBAC, the chart has the %s %s", kind, object.GetName())
		}
	}
}

// limits lists the requests that the manifest's bound policies limit for a ServiceAccount, such as "CREATE pods".
func limits(t *testing.T, m helm.Manifest, account string) (requests []string) {
	t.Helper()
	for _, policy := range helm.All[admissionv1.ValidatingAdmissionPolicy](t, m, "ValidatingAdmissionPolicy") {
		bound := slices.Contains(objectsOf(m), "ValidatingAdmissionPolicyBinding "+policy.Name)
		if bound && strings.Contains(policy.Spec.MatchConditions[0].Expression, `:ops:`+account+`"`) {
			rule := policy.Spec.MatchConstraints.ResourceRules[0]
			requests = append(requests, string(rule.Operations[0])+" "+rule.Resources[0])
		}
	}
	return requests
}

func TestARightComesWithItsPolicyOrNotAtAll(t *testing.T) {
	t.Parallel()
	type outcome struct{ Granted, Limited bool }
	both, neither := outcome{true, true}, outcome{}
	old := []string{"--kube-version", "1.29.8-gke.1"}
	for name, tc := range map[string]struct {
		values        string
		args          []string
		create, patch outcome
	}{
		"Kubernetes 1.30":                {"", []string{"--kube-version", "1.30.0-gke.1"}, both, both},
		"Kubernetes 1.29":                {"", old, neither, neither},
		"a class of one's own, on 1.29":  {"placeholders: {priorityClass: {name: low}}", old, neither, neither},
		"a cluster that serves none":     {"", []string{"--api-versions", "apps/v1/Deployment"}, neither, neither},
		"no PriorityClass":               {"priorityClass: {create: false}", nil, neither, both},
		"no MAKE_ROOM":                   {"extraEnv: {MAKE_ROOM: false}", nil, neither, both},
		"roles of one's own":             {"rbac: {enable: false}", nil, outcome{Limited: true}, outcome{Limited: true}},
		"roles of one's own, on 1.29":    {"rbac: {enable: false}", old, neither, neither},
		"the policy is turned off":       {"placeholders: {admissionPolicy: false}", nil, outcome{Granted: true}, both},
		"the policy is turned off, 1.29": {"placeholders: {admissionPolicy: false}", old, outcome{Granted: true}, neither},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := helm.Render(t, tc.values, tc.args...)
			of := func(account, right, request string) outcome {
				return outcome{slices.Contains(granted(t, m, "ops", account), right), slices.Contains(limits(t, m, account), request)}
			}
			assert.Equal(t, "create pods", of("node-recycler", "create pods (local)", "CREATE pods"), tc.create)
			assert.Equal(t, "patch pods", of("node-recycler", "patch pods", "UPDATE pods"), tc.patch)
			assert.Equal(t, "the Job's patch pods", of("node-recycler-cleanup", "patch pods", "UPDATE pods"), outcome{tc.patch.Granted, tc.patch.Granted})
			assert.Equal(t, "placeholders have a class", controller(t, m).Env["PLACEHOLDER_PRIORITY_CLASS"] != "", tc.create != neither)
		})
	}

	assert.Equal(t, "the agent's policy", limits(t, helm.Render(t, "{agent: {enabled: true}, rbac: {enable: false}}"), "node-recycler-agent"), []string{"UPDATE nodes"})
	_, err := helm.Template(t, "agent: {enabled: true}", old...)
	assert.Contains(t, fmt.Sprint(err), "The agent needs Kubernetes 1.30")
}

func TestArgoCDAndHelmsHooksCreateEachPolicyBeforeAnyRight(t *testing.T) {
	t.Parallel()
	for _, object := range helm.Render(t, "agent: {enabled: true}") {
		annotations := object.GetAnnotations()
		if strings.Contains(annotations["helm.sh/hook"], "pre-install") {
			continue // The trial policy comes before everything else.
		}
		order, want := annotations["argocd.argoproj.io/sync-wave"], map[bool]string{true: "-1", false: ""}
		if annotations["helm.sh/hook"] == "post-delete" {
			order, want = annotations["helm.sh/hook-weight"], map[bool]string{true: "-2", false: "-1"}
		}
		isPolicy := strings.HasPrefix(object.GetKind(), "ValidatingAdmissionPolicy")
		if isPolicy || strings.Contains(object.GetKind(), "Role") {
			assert.Equal(t, "the order of "+object.GetKind()+" "+object.GetName(), order, want[isPolicy])
		}
	}
}
