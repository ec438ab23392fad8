package kube

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"node-recycler/internal/fleet"
)

// PDB is what we keep of a PodDisruptionBudget.
type PDB struct {
	Name string
	// NeverAllows says why the PDB can never allow the eviction of a ready pod.
	// It is empty if the PDB can, now or later.
	NeverAllows string

	namespace string
	selector  labels.Selector
	// allowsUnready means that a pod that is not ready can always be evicted.
	allowsUnready bool

	minAvailable, maxUnavailable *intstr.IntOrString
	// current means that its status is up to date. Until then, the API server allows no eviction.
	current               bool
	allowed, expectedPods int
}

func trimPDB(pdb *policyv1.PodDisruptionBudget) *PDB {
	selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
	if err != nil {
		selector = labels.Nothing() // That is how the API server treats an invalid selector.
	}
	policy, status := pdb.Spec.UnhealthyPodEvictionPolicy, pdb.Status
	kept := &PDB{
		Name: pdb.Name, NeverAllows: neverAllows(pdb), namespace: pdb.Namespace, selector: selector,
		minAvailable: pdb.Spec.MinAvailable, maxUnavailable: pdb.Spec.MaxUnavailable,
		current: status.ObservedGeneration == pdb.Generation, expectedPods: int(status.ExpectedPods),
		allowsUnready: policy != nil && *policy == policyv1.AlwaysAllow ||
			status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy,
	}
	if kept.current {
		kept.allowed = max(0, int(status.DisruptionsAllowed))
	}
	return kept
}

func (p *PDB) selects(podLabels labels.Set) bool { return p.selector.Matches(podLabels) }

// PDBs holds the cluster's PDBs by namespace.
type PDBs map[string][]*PDB

// ListPDBs reads every PDB from the API server.
func (c *Client) ListPDBs(ctx context.Context) (PDBs, error) {
	return c.listPDBs(ctx, metav1.NamespaceAll)
}

func (c *Client) listPDBs(ctx context.Context, namespace string) (PDBs, error) {
	pdbs := PDBs{}
	err := EachPage(ctx, c, "list poddisruptionbudgets", metav1.ListOptions{Limit: largePageSize}, c.policy.PodDisruptionBudgets(namespace).List,
		func(page *policyv1.PodDisruptionBudgetList) {
			for _, pdb := range page.Items {
				pdbs[pdb.Namespace] = append(pdbs[pdb.Namespace], trimPDB(&pdb))
			}
		})
	return pdbs, err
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
func (p PDBs) Blocking(pod *corev1.Pod) []*PDB {
	matching := p.selecting(pod.Namespace, pod.Labels)
	if !guarded(new(Client).trimPod(pod).pod, matching) || len(matching) == 1 && matching[0].NeverAllows == "" {
		return nil
	}
	return matching
}

func (p PDBs) selecting(namespace string, podLabels map[string]string) (matching []*PDB) {
	for _, pdb := range p[namespace] {
		if pdb.selector.Matches(labels.Set(podLabels)) {
			matching = append(matching, pdb)
		}
	}
	return matching
}

// guarded reports whether the eviction of the pod depends on the PDBs that select it.
func guarded(pod fleet.Pod, pdbs []*PDB) bool {
	if pod.StaysOnNode && !pod.EvictedLast || pod.Finished || pod.Terminating() || pod.Pending {
		return false
	}
	return len(pdbs) > 1 || len(pdbs) == 1 && (pod.Ready() || !pdbs[0].allowsUnready)
}

// allowsOf returns how many evictions the PDB would allow if it had this many pods, and all were healthy.
func (p *PDB) allowsOf(pods int) int {
	switch {
	case p.maxUnavailable != nil:
		return min(pods, roundedUp(p.maxUnavailable, pods))
	case p.minAvailable != nil:
		return max(0, pods-roundedUp(p.minAvailable, pods))
	}
	return 0 // The disruption controller expects no pods of such a PDB, and then allows nothing.
}

func (p *PDB) hasTooFewPods() bool {
	return p.current && p.minAvailable != nil && p.expectedPods > 0 && roundedUp(p.minAvailable, p.expectedPods) > p.expectedPods
}

// PDBNames returns the names of the PDBs, separated by commas.
func PDBNames(pdbs []*PDB) string {
	names := make([]string, len(pdbs))
	for i, pdb := range pdbs {
		names[i] = pdb.Name
	}
	return strings.Join(names, ", ")
}
