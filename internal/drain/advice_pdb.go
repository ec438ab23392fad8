package drain

import (
	"fmt"

	"node-recycler/internal/fleet"
)

// PDBAdvice says what the owner of a pod can change so that its PDB allows its eviction.
// It is a whole sentence, or "" if the PDB will allow that once its other pods are Ready.
func PDBAdvice(pod fleet.Pod, pdb fleet.PDB) string {
	switch {
	case pdb.Name == "":
		return ""
	case pdb.Several:
		return fmt.Sprintf("Change the selectors of the PDBs %s in namespace %s, so that each pod has one PDB.", pdb.Name, pod.Namespace)
	case !pod.Ready():
		return fmt.Sprintf("Repair pod %s, or set unhealthyPodEvictionPolicy: AlwaysAllow in PDB %s, so that a pod that is not Ready can be evicted.", pod.Key(), pdb.Name)
	case pdb.AtBest == 0:
		return fmt.Sprintf("Change PDB %s/%s so that it allows one pod to be unavailable, for example with maxUnavailable: 1 and at least two replicas.", pod.Namespace, pdb.Name)
	}
	return ""
}
