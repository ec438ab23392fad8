package rig

import (
	"slices"
	"strings"
	"sync"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"node-recycler/internal/testenv/helm"
)

// AccountIn returns a kubeconfig for a new ServiceAccount that has the permissions
// of the chart's controller, as if the chart were installed in this namespace.
func (r *Rig) AccountIn(namespace string) string {
	r.T.Helper()
	return r.account(namespace, ObjectName, "", "")
}

// AccountWithout is AccountIn(Namespace) without one verb on one resource, such
// as "create" and "pods/eviction".
func (r *Rig) AccountWithout(verb, resource string) string {
	r.T.Helper()
	return r.account(Namespace, ObjectName+"-no-"+verb+"-"+strings.ReplaceAll(resource, "/", "-"), verb, resource)
}

func (r *Rig) account(namespace, name, deniedVerb, resource string) string {
	r.T.Helper()
	rules := chartRules(r.T)
	r.Grant(r.T, namespace, name, without(rules["ClusterRole"], deniedVerb, resource), without(rules["Role"], deniedVerb, resource))
	return r.KubeconfigFor(r.T, namespace, name)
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
