package rig

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"node-recycler/internal/testenv"
)

// AccountWithout returns a kubeconfig for a ServiceAccount that has the chart's
// rights, less one verb on one resource, such as "create" and "pods/eviction".
func (r *Rig) AccountWithout(verb, resource string) string {
	r.t.Helper()
	rules := testenv.Must(chartRules())(r.t)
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

// chartRules are the controller's rules, by the kind of role that holds them.
var chartRules = sync.OnceValues(func() (map[string][]rbacv1.PolicyRule, error) {
	root, err := moduleRoot()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("helm", "template", "node-recycler", filepath.Join(root, "chart"), "--show-only", "templates/rbac.yaml")
	var complaints bytes.Buffer
	cmd.Env, cmd.Stderr = []string{"KUBECONFIG=" + os.DevNull}, &complaints
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("helm template: %w: %s", err, &complaints)
	}
	rules := map[string][]rbacv1.PolicyRule{}
	for document := range bytes.SplitSeq(out, []byte("\n---\n")) {
		var role rbacv1.Role
		if err := yaml.Unmarshal(document, &role); err != nil {
			return nil, fmt.Errorf("read the chart's roles: %w", err)
		}
		rules[role.Kind] = append(rules[role.Kind], role.Rules...)
	}
	return rules, nil
})
