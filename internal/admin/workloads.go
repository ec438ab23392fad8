package admin

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
	"node-recycler/kube"
)

// memoryPerNode is how much of GOMEMLIMIT a survey may count on for each node. A pod takes about 2 KiB.
const memoryPerNode = 512 << 10

// mostSurveyedNodes keeps a survey in the controller's pod within its memory limit. Without GOMEMLIMIT, it limits nothing.
func mostSurveyedNodes() int {
	return int(min(debug.SetMemoryLimit(-1)/memoryPerNode, math.MaxInt32))
}

// Workloads is what drains would do to the workloads on some nodes.
type Workloads struct {
	AtRisk []drain.Advice
	Safe   int

	// err says what could not be read. If that was denied, the rest has been judged without it, as a drain would.
	err error
	// failed means that nothing has been judged.
	failed bool
	// leftOut counts the managed nodes for which there is no memory.
	leftOut int
	claims  []claimInUse
}

// SurveyWorkloads reads all pods of the cluster, and judges the workloads on those of the nodes that are managed.
func (c Client) SurveyWorkloads(ctx context.Context, nodes []*fleet.Node) Workloads {
	nodes, leftOut := oldestManaged(nodes, c.mostSurveyedNodes)
	if len(nodes) == 0 {
		return Workloads{leftOut: leftOut}
	}
	var survey drain.Survey
	chosen := map[string]bool{}
	for _, n := range nodes {
		policy := c.Settings.For(n)
		chosen[n.Name] = true
		survey.Nodes = append(survey.Nodes, drain.SurveyedNode{
			Name: n.Name, StartFirst: policy.StartFirst, DrainTimeout: policy.DrainTimeout, CordonAhead: policy.CordonAhead,
		})
	}
	if slices.Contains(Features(c.Settings), kube.StartFirst) {
		allowed, err := c.allows(ctx, kube.Rule{Verb: "patch", Resource: "pods"})
		if err != nil {
			return Workloads{err: fmt.Errorf("the right to patch pods is not known: %w", err), failed: true}
		}
		survey.DetachDenied = !allowed
	}
	read, err := c.Client.SurveyWorkloads(ctx, func(node string) bool { return chosen[node] })
	found := Workloads{err: err, failed: read.Pods == nil, leftOut: leftOut}
	survey.Workloads, survey.Replicas = read.Workloads, read.Replicas
	for i := range survey.Nodes {
		node := &survey.Nodes[i]
		node.Pods = read.Pods[node.Name]
		found.claims = append(found.claims, claimsInUse(node.Name, node.Pods)...)
	}
	found.AtRisk, found.Safe = drain.Advise(survey, time.Now())
	return found
}

// oldestManaged returns the managed nodes, the oldest first, and how many did not fit within most.
func oldestManaged(nodes []*fleet.Node, most int) (managed []*fleet.Node, leftOut int) {
	managed = slices.DeleteFunc(slices.Clone(nodes), func(n *fleet.Node) bool { return !n.Scope.Managed })
	slices.SortStableFunc(managed, func(a, b *fleet.Node) int { return a.Created.Compare(b.Created) })
	leftOut = max(len(managed)-most, 0)
	return managed[:len(managed)-leftOut], leftOut
}

// findings has a warning for each workload at risk, and one line for all the others.
func (w Workloads) findings() []fleet.Finding {
	summary := fleet.Finding{Verdict: fleet.Warning, Subject: "workloads", Detail: w.Limitation()}
	switch {
	case errors.Is(w.err, fleet.ErrDenied):
		summary.Fix = "run the check with the rights that its rbac lines name"
	case w.err != nil:
		summary.Fix = "run the check again"
	case w.leftOut > 0:
		summary.Fix = "run the check outside the pod, or raise resources.limits.memory"
	default:
		summary.Verdict = fleet.OK
		summary.Detail = fmt.Sprintf("%d of %d on managed nodes can be moved safely", w.Safe, w.Safe+len(w.AtRisk))
	}
	findings := []fleet.Finding{summary}
	for _, a := range w.AtRisk {
		findings = append(findings, fleet.Finding{
			Verdict: fleet.Warning, Subject: a.Risk.String() + ": " + a.Workload.String(), Detail: a.Problem + " " + a.Move, Fix: a.Fix,
		})
	}
	return findings
}

// Limitation says what has not been read, or is "". It completes "the workloads were".
func (w Workloads) Limitation() string {
	if w.failed {
		return "not checked: " + w.err.Error()
	}
	var gaps []string
	if w.leftOut > 0 {
		gaps = append(gaps, fmt.Sprintf("the youngest %d of the managed nodes are left out, to stay within GOMEMLIMIT", w.leftOut))
	}
	if w.err != nil {
		gaps = append(gaps, w.err.Error())
	}
	if len(gaps) == 0 {
		return ""
	}
	return "checked only in part: " + strings.Join(gaps, "; ")
}

// CheckWorkloads names the workloads at risk and the local volumes on managed nodes. It changes nothing.
func (c Client) CheckWorkloads(ctx context.Context, nodes []*fleet.Node) []fleet.Finding {
	return c.CheckSurvey(ctx, c.SurveyWorkloads(ctx, nodes))
}

// CheckSurvey is CheckWorkloads for a survey that has been made.
func (c Client) CheckSurvey(ctx context.Context, workloads Workloads) []fleet.Finding {
	if workloads.failed {
		return workloads.findings()
	}
	return append(workloads.findings(), c.checkLocalVolumes(ctx, workloads.claims)...)
}
