package kube

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"node-recycler/internal/fleet"
)

// disruptionBudget is a PodDisruptionBudget, trimmed.
type disruptionBudget struct {
	name     string
	selector labels.Selector
	// never says why it cannot allow the eviction of a ready pod, if it cannot.
	never string
	// letsUnreadyGo means that a pod that is not ready needs none of the budget.
	letsUnreadyGo bool
}

// disruptionBudgets are kept by namespace.
type disruptionBudgets map[string][]disruptionBudget

func (b disruptionBudgets) add(pdb *policyv1.PodDisruptionBudget) {
	selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
	if err != nil {
		return // the API server takes it to match nothing
	}
	policy, status := pdb.Spec.UnhealthyPodEvictionPolicy, pdb.Status
	b[pdb.Namespace] = append(b[pdb.Namespace], disruptionBudget{
		name: pdb.Name, selector: selector, never: neverAllows(pdb),
		letsUnreadyGo: policy != nil && *policy == policyv1.AlwaysAllow ||
			status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy,
	})
}

// neverAllows is sure or silent: a budget that is only spent for now is not named.
func neverAllows(pdb *policyv1.PodDisruptionBudget) string {
	spec, status := pdb.Spec, pdb.Status
	current := status.ObservedGeneration == pdb.Generation
	switch {
	case current && status.DisruptionsAllowed > 0:
		return ""
	case spec.MaxUnavailable != nil && (*spec.MaxUnavailable == intstr.FromInt32(0) || spec.MaxUnavailable.StrVal == "0%"):
		return "maxUnavailable is 0"
	case spec.MinAvailable == nil:
		return ""
	case spec.MinAvailable.StrVal == "100%", current && status.ExpectedPods > 0 && status.DesiredHealthy >= status.ExpectedPods:
		return "minAvailable " + spec.MinAvailable.String() + " is all of its pods"
	}
	return ""
}

// barring returns the budgets that will never let the pod be evicted: one that
// allows nothing, or several of any kind, which the API server refuses to weigh.
func (b disruptionBudgets) barring(pod *corev1.Pod) []disruptionBudget {
	if resident(pod) || finished(pod) || pod.Status.Phase == corev1.PodPending || pod.DeletionTimestamp != nil {
		return nil
	}
	var matching []disruptionBudget
	for _, budget := range b[pod.Namespace] {
		if budget.selector.Matches(labels.Set(pod.Labels)) {
			matching = append(matching, budget)
		}
	}
	if len(matching) == 1 && (matching[0].never == "" || matching[0].letsUnreadyGo && !ready(pod)) {
		return nil
	}
	return matching
}

func ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (c *Client) listBudgets(ctx context.Context) (disruptionBudgets, error) {
	budgets := disruptionBudgets{}
	err := eachPage(ctx, c, "list poddisruptionbudgets", metav1.ListOptions{Limit: 500}, c.policy.PodDisruptionBudgets(metav1.NamespaceAll).List,
		func(page *policyv1.PodDisruptionBudgetList) {
			for i := range page.Items {
				budgets.add(&page.Items[i])
			}
		})
	return budgets, err
}

// Unevictable returns the node's pods that their budgets can never let go.
func (c *Client) Unevictable(ctx context.Context, node string) ([]fleet.Block, error) {
	budgets, err := c.listBudgets(ctx)
	if err != nil || len(budgets) == 0 {
		return nil, err
	}
	var blocks []fleet.Block
	err = c.eachPodOn(ctx, node, func(pod *corev1.Pod) {
		switch barring := budgets.barring(pod); {
		case len(barring) == 1:
			blocks = append(blocks, fleet.Block{Pod: keyOf(pod), By: "disruption budget " + barring[0].name})
		case len(barring) > 1:
			blocks = append(blocks, fleet.Block{Pod: keyOf(pod), By: severalBudgets + " (" + budgetNames(barring) + ")"})
		}
	})
	if err != nil {
		return nil, err
	}
	return blocks, nil
}

func budgetNames(budgets []disruptionBudget) string {
	names := make([]string, len(budgets))
	for i, budget := range budgets {
		names[i] = budget.name
	}
	return strings.Join(names, ", ")
}
