package rig

import (
	"slices"
	"strings"
	"sync"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"node-recycler/internal/testenv/helm"
)

// AccountWithout returns a kubeconfig for a ServiceAccount that has the chart's
// rights, less one verb on one resource, such as "create" and "pods/eviction".
func (r *Rig) AccountWithout(verb, resource string) string {
	r.t.Helper()
	rules := chartRules(r.t)
	name := "node-recycler"
	if verb != "" {
		name += "-no-" + verb + "-" + strings.ReplaceAll(resource, "/", "-")
	}
	r.Grant(r.t, Namespace, name, without(rules["ClusterRole"], verb, resource), without(rules["Role"], verb, resource))
	return r.KubeconfigFor(r.t, Namespace, name)
}

func without(rules []rbacv1.PolicyRule, verb, resource string) []rbacv1.PolicyRule {
	var kept []rbacv1.PolicyRule
	for _, rule := range rules {
		if slices.Contains(rule.Resources, resource) {
			rule.Verbs = slices.DeleteFunc(slices.Clone(rule.Verbs), func(v string) bool { return v == verb })
		}
		if len(rule.Verbs) > 0 {
			kept = append(kept, rule)
		}
	}
	return kept
}

// renderedRules caches the result of chartRules, because Helm is slow to start.
var renderedRules struct {
	sync.Mutex
	byKind map[string][]rbacv1.PolicyRule
}

// chartRules returns the controller's rules, by the kind of role that holds them.
func chartRules(t testing.TB) map[string][]rbacv1.PolicyRule {
	t.Helper()
	renderedRules.Lock()
	defer renderedRules.Unlock()
	if renderedRules.byKind == nil {
		m := helm.Render(t, "", "--show-only", "templates/rbac.yaml")
		renderedRules.byKind = map[string][]rbacv1.PolicyRule{
			"Role": helm.One[rbacv1.Role](t, m, "Role").Rules, "ClusterRole": helm.One[rbacv1.ClusterRole](t, m, "ClusterRole").Rules,
		}
	}
	return renderedRules.byKind
}
