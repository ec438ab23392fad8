package kube

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"node-recycler/internal/input"
)

// startFirstKey is the annotation or label that excludes a pod or a Deployment, with the value "false".
const startFirstKey = "node-recycler/start-first"

// The reasons for fleet.Workload.NoCopy that are given in several places.
const (
	notOfDeployment = "it does not belong to a Deployment"
	isStatefulSet   = "it is a StatefulSet"
	isPinned        = "its pod is pinned to its node"
)

// whyDeploymentHasNoCopy says what in a Deployment rules out a copy of its pods, or returns "".
func whyDeploymentHasNoCopy(d *appsv1.Deployment) string {
	switch {
	case d.DeletionTimestamp != nil:
		return "its Deployment is being deleted"
	case optOut(d) != "":
		return "its Deployment has " + optOut(d)
	case d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return "its strategy is Recreate"
	case d.Spec.Template.Spec.NodeName != "":
		return isPinned
	case d.Spec.Paused:
		return "its Deployment is paused"
	}
	return ""
}

// whyPodHasNoCopy says what in a Deployment's pod rules out a copy of it, or returns "".
// It reads the pod and not the template, because people and admission webhooks change pods.
func whyPodHasNoCopy(pod *corev1.Pod) string {
	o := ownerOf(pod)
	switch {
	case o.deployment() == "":
		return ""
	case pod.GenerateName != o.name+"-": // ownerOf needs that once the pod is detached.
		return "its pod was not created by its ReplicaSet"
	case optOut(pod) != "":
		return "its pod has " + optOut(pod)
	case pinned(&pod.Spec):
		return isPinned
	case slices.ContainsFunc(pod.Spec.Tolerations, matchesCordon):
		return "it tolerates the cordon, so its copy could start on the same node"
	}
	if topology := avoidsItself(pod); topology != "" {
		return "its pod anti-affinity on " + topology + " would keep its copy from starting"
	}
	for _, v := range pod.Spec.Volumes {
		if v.AWSElasticBlockStore != nil || v.GCEPersistentDisk != nil && !v.GCEPersistentDisk.ReadOnly {
			return "its volume " + v.Name + " is a disk that two nodes cannot share"
		}
	}
	return ""
}

// optOut returns the mark that excludes the object, or "". A value that cannot be read excludes it too.
func optOut(o metav1.Object) string {
	for _, marks := range [...]map[string]string{o.GetAnnotations(), o.GetLabels()} {
		value, ok := marks[startFirstKey]
		switch yes, err := input.Bool(value); {
		case ok && err != nil:
			return startFirstKey + ", whose value " + err.Error()
		case ok && !yes:
			return startFirstKey + "=false"
		}
	}
	return ""
}

// avoidsItself returns a topology key, other than the hostname, on which the pod's
// required anti-affinity matches the pod itself. Any namespace selector counts as a match.
func avoidsItself(pod *corev1.Pod) string {
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		for _, term := range a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			ownNamespace := len(term.Namespaces) == 0 || term.NamespaceSelector != nil || slices.Contains(term.Namespaces, pod.Namespace)
			if ownNamespace && term.TopologyKey != corev1.LabelHostname && selects(term.LabelSelector, pod.Labels) {
				return term.TopologyKey
			}
		}
	}
	return ""
}

func selects(selector *metav1.LabelSelector, podLabels labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(podLabels)
}

// whySelectorsAllowNoCopy names one of a pod's PDBs and Services that would no longer select it once it is detached.
func whySelectorsAllowNoCopy(pdbs []*disruptionBudget, services []*service) string {
	for _, pdb := range pdbs {
		requirements, _ := pdb.selector.Requirements()
		if slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Key() == hashLabel }) {
			return "PDB " + pdb.name + " selects on " + hashLabel
		}
	}
	for _, s := range services {
		if s.selector.Has(hashLabel) {
			return "Service " + s.name + " selects on " + hashLabel
		}
	}
	return ""
}
