package kube

import (
	"strings"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"node-recycler/internal/fleet"
)

// disruptionBudget is what we keep of a PodDisruptionBudget.
type disruptionBudget struct {
	name      string
	namespace string
	selector  labels.Selector
	// allowsUnready means that a pod that is not ready can always be evicted.
	allowsUnready bool

	minAvailable, maxUnavailable *intstr.IntOrString
	// current means that its status is up to date. Until then, the API server allows no eviction.
	current               bool
	allowed, expectedPods int
}

func trimPDB(pdb *policyv1.PodDisruptionBudget) *disruptionBudget {
	selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
	if err != nil {
		selector = labels.Nothing() // That is how the API server treats an invalid selector.
	}
	policy, status := pdb.Spec.UnhealthyPodEvictionPolicy, pdb.Status
	kept := &disruptionBudget{
		name: pdb.Name, namespace: pdb.Namespace, selector: selector,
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

func (p *disruptionBudget) selects(podLabels labels.Set) bool { return p.selector.Matches(podLabels) }

// guarded reports whether the eviction of the pod depends on the PDBs that select it.
func guarded(pod fleet.Pod, pdbs []*disruptionBudget) bool {
	if pod.StaysOnNode && !pod.EvictedLast || pod.Finished || pod.Terminating() || pod.Pending {
		return false
	}
	return len(pdbs) > 1 || len(pdbs) == 1 && (pod.Ready() || !pdbs[0].allowsUnready)
}

// allowsOf returns how many evictions the PDB would allow if it had this many pods, and all were healthy.
func (p *disruptionBudget) allowsOf(pods int) int {
	switch {
	case p.maxUnavailable != nil:
		return min(pods, roundedUp(p.maxUnavailable, pods))
	case p.minAvailable != nil:
		return max(0, pods-roundedUp(p.minAvailable, pods))
	}
	return 0 // The disruption controller expects no pods of such a PDB, and then allows nothing.
}

func (p *disruptionBudget) hasTooFewPods() bool {
	return p.current && p.minAvailable != nil && p.expectedPods > 0 && roundedUp(p.minAvailable, p.expectedPods) > p.expectedPods
}

// pdbNames returns the names of the PDBs, separated by commas.
func pdbNames(pdbs []*disruptionBudget) string {
	names := make([]string, len(pdbs))
	for i, pdb := range pdbs {
		names[i] = pdb.name
	}
	return strings.Join(names, ", ")
}
