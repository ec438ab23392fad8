package kube

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// PDB is what we keep of a PodDisruptionBudget.
type PDB struct {
	Name string
	// NeverAllows says why the PDB can never allow the eviction of a ready pod.
	// It is empty if the PDB can, now or later.
	NeverAllows string

	selector labels.Selector
	// allowsUnready means that a pod that is not ready can always be evicted.
	allowsUnready bool

	minAvailable, maxUnavailable *intstr.IntOrString
	status                       *policyv1.PodDisruptionBudgetStatus // nil if it is not current
}

// PDBs holds the cluster's PDBs by namespace.
type PDBs map[string][]PDB

// ListPDBs reads every PDB from the API server.
func (c *Client) ListPDBs(ctx context.Context) (PDBs, error) {
	return c.listPDBs(ctx, metav1.NamespaceAll)
}

func (c *Client) listPDBs(ctx context.Context, namespace string) (PDBs, error) {
	pdbs := PDBs{}
	err := EachPage(ctx, c, "list poddisruptionbudgets", metav1.ListOptions{Limit: largePageSize}, c.policy.PodDisruptionBudgets(namespace).List,
		func(page *policyv1.PodDisruptionBudgetList) {
			for i := range page.Items {
				pdbs.add(&page.Items[i])
			}
		})
	return pdbs, err
}

func (p PDBs) add(pdb *policyv1.PodDisruptionBudget) {
	selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
	if err != nil {
		return // The API server treats an invalid selector as one that matches no pod.
	}
	policy, status := pdb.Spec.UnhealthyPodEvictionPolicy, pdb.Status
	kept := PDB{
		Name: pdb.Name, NeverAllows: neverAllows(pdb), selector: selector,
		minAvailable: pdb.Spec.MinAvailable, maxUnavailable: pdb.Spec.MaxUnavailable,
		allowsUnready: policy != nil && *policy == policyv1.AlwaysAllow ||
			status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy,
	}
	if status.ObservedGeneration == pdb.Generation {
		kept.status = &status
	}
	p[pdb.Namespace] = append(p[pdb.Namespace], kept)
}

// neverAllows gives a reason only if it is certain. A PDB that allows no
// disruption at the moment may allow one later.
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

// Blocking returns the PDBs that will never let the pod be evicted. That is
// either one PDB that allows nothing, or several of any kind, because the API
// server refuses to evict a pod that has more than one.
func (p PDBs) Blocking(pod *corev1.Pod) []PDB {
	matching := p.selecting(pod.Namespace, pod.Labels)
	if !guarded(pod, matching) || len(matching) == 1 && matching[0].NeverAllows == "" {
		return nil
	}
	return matching
}

func (p PDBs) selecting(namespace string, podLabels map[string]string) (matching []PDB) {
	for _, pdb := range p[namespace] {
		if pdb.selector.Matches(labels.Set(podLabels)) {
			matching = append(matching, pdb)
		}
	}
	return matching
}

// guarded reports whether the eviction of the pod depends on the PDBs that select it.
func guarded(pod *corev1.Pod, pdbs []PDB) bool {
	if StaysOnNode(pod) || !active(pod) || pod.Status.Phase == corev1.PodPending {
		return false
	}
	return len(pdbs) > 1 || len(pdbs) == 1 && (ready(pod) || !pdbs[0].allowsUnready)
}

// allows returns how many evictions the PDB allows now, and how many it would if all of its pods
// were healthy. While its status is not current, the API server allows none, and
// expected stands in for its count of pods.
func (p PDB) allows(expected int) (now, atBest int) {
	if p.status != nil {
		now = max(0, int(p.status.DisruptionsAllowed))
		return now, max(now, int(p.status.ExpectedPods-p.status.DesiredHealthy))
	}
	if p.maxUnavailable != nil {
		return 0, min(expected, scaled(p.maxUnavailable, expected))
	}
	return 0, max(0, expected-scaled(p.minAvailable, expected))
}

// PDBNames returns the names of the PDBs, separated by commas.
func PDBNames(pdbs []PDB) string {
	names := make([]string, len(pdbs))
	for i, pdb := range pdbs {
		names[i] = pdb.Name
	}
	return strings.Join(names, ", ")
}
