package rig

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
)

// OperatorAccount returns a kubeconfig whose namespace is not the controller's. It
// has only the permissions that the manual lists for an operator's commands.
func (r *Rig) OperatorAccount() string {
	r.T.Helper()
	if r.operator == "" {
		core := []string{""}
		r.Grant(r.T, "shop", "on-call", []rbacv1.PolicyRule{
			{APIGroups: core, Resources: []string{"nodes"}, Verbs: []string{"get", "list", "patch"}},
			{APIGroups: core, Resources: []string{"configmaps"}, Verbs: []string{"list"}},
			{APIGroups: core, Resources: []string{"configmaps"}, Verbs: []string{"get", "patch"}, ResourceNames: []string{ObjectName}},
		}, nil)
		r.operator = r.KubeconfigFor(r.T, "shop", "on-call")
	}
	return r.operator
}

// StartCommand starts a command with a kubeconfig and no other setting.
func (r *Rig) StartCommand(kubeconfig string, args ...string) *Process {
	r.T.Helper()
	return r.Spawn([]string{"KUBECONFIG=" + kubeconfig}, args...)
}

// RunAsAdmin runs a command to its end, as the cluster's administrator.
func (r *Rig) RunAsAdmin(args ...string) Result {
	r.T.Helper()
	return r.StartCommand(r.Kubeconfig, args...).Wait()
}

// StartAsOperator starts a command with the OperatorAccount.
func (r *Rig) StartAsOperator(args ...string) *Process {
	r.T.Helper()
	return r.StartCommand(r.OperatorAccount(), args...)
}

// RunAsOperator returns the output of a command, which must succeed without a warning.
func (r *Rig) RunAsOperator(args ...string) string {
	r.T.Helper()
	result := r.StartAsOperator(args...).Wait()
	if result.Code != 0 || result.Stderr != "" {
		r.T.Fatalf("%v: %s", args, result)
	}
	return result.Stdout
}

// WantFailure waits for a command, and checks that it exits with code 1 and that
// its standard error contains the parts.
func (p *Process) WantFailure(parts ...string) {
	p.t.Helper()
	result := p.Wait()
	if result.Code != 1 {
		p.t.Errorf("want exit 1, got %s", result)
	}
	assert.Contains(p.t, result.Stderr, parts...)
}

// PlanRow is one node in the plan.
type PlanRow struct {
	Name, Pool, Note string
	Kind             fleet.Kind
	Source           fleet.Source
	Phase            fleet.Phase
	Start, Deadline  time.Time
}

// Plan returns the rows of "plan -o json" with these arguments, by node.
func (r *Rig) Plan(args ...string) map[string]PlanRow {
	r.T.Helper()
	return parsePlan(r.T, r.RunAsOperator(append([]string{"plan", "-o", "json"}, args...)...))
}

// Plan returns the rows of the plan that a controller serves, by node.
func (p *Process) Plan() map[string]PlanRow {
	p.t.Helper()
	if status, text := p.Get("/api/v1/plan"); status == http.StatusOK {
		return parsePlan(p.t, text)
	}
	return nil
}

func parsePlan(t testing.TB, text string) map[string]PlanRow {
	t.Helper()
	var plan struct{ Nodes []PlanRow }
	if err := json.Unmarshal([]byte(text), &plan); err != nil {
		t.Fatalf("read the plan: %v: %s", err, text)
	}
	rows := map[string]PlanRow{}
	for _, row := range plan.Nodes {
		rows[row.Name] = row
	}
	return rows
}

// AwaitPlan waits until the plan that a controller serves contains the text.
func (p *Process) AwaitPlan(text string) {
	p.t.Helper()
	p.Eventually("the plan to say "+text, func() bool {
		_, plan := p.Get("/api/v1/plan")
		return strings.Contains(plan, text)
	})
}
