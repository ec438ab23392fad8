package kube

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// nodeTerms are the terms of a required node affinity. A node has to match one of
// them. If there are none, every node matches.
type nodeTerms []corev1.NodeSelectorTerm

func requiredTerms(spec *corev1.PodSpec) nodeTerms {
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil {
		return termsOf(a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	return nil
}

// termsOf leaves out empty terms, which match no node.
func termsOf(selector *corev1.NodeSelector) nodeTerms {
	if selector == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(selector.NodeSelectorTerms), func(t corev1.NodeSelectorTerm) bool {
		return len(t.MatchExpressions)+len(t.MatchFields) == 0
	})
}

func requirement(key string, operator corev1.NodeSelectorOperator, value string) []corev1.NodeSelectorRequirement {
	return []corev1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: []string{value}}}
}

// and returns the terms that a node matches if it matches both t and other.
func (t nodeTerms) and(other nodeTerms) nodeTerms {
	if len(t) == 0 || len(other) == 0 {
		return slices.Concat(t, other)
	}
	var both nodeTerms
	for _, a := range t {
		for _, b := range other {
			both = append(both, corev1.NodeSelectorTerm{
				MatchExpressions: slices.Concat(a.MatchExpressions, b.MatchExpressions),
				MatchFields:      slices.Concat(a.MatchFields, b.MatchFields),
			})
		}
	}
	return both
}

// oneNode reports whether every term asks for the same single node, by its name or its hostname label.
func (t nodeTerms) oneNode() bool {
	names := map[string]bool{}
	for _, term := range t {
		requirements := slices.Concat(term.MatchExpressions, term.MatchFields)
		i := slices.IndexFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
			return (r.Key == corev1.LabelHostname || r.Key == metav1.ObjectNameField) && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1
		})
		if i < 0 {
			return false
		}
		names[requirements[i].Values[0]] = true
	}
	return len(names) == 1
}

// pinned reports whether only one node can meet the node selector or the required affinity.
func pinned(spec *corev1.PodSpec) bool {
	return spec.NodeSelector[corev1.LabelHostname] != "" || requiredTerms(spec).oneNode()
}

// constrained reports whether the pod needs something of a node that a placeholder cannot ask for.
func constrained(spec *corev1.PodSpec) bool {
	affinity := cmp.Or(spec.Affinity, &corev1.Affinity{})
	hasHostPort := func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.HostPort != 0 })
	}
	return affinity.PodAffinity != nil && len(affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0 ||
		affinity.PodAntiAffinity != nil && len(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0 ||
		slices.ContainsFunc(spec.TopologySpreadConstraints, isHardSpread) ||
		slices.ContainsFunc(spec.Containers, hasHostPort) ||
		slices.ContainsFunc(spec.InitContainers, hasHostPort) ||
		len(spec.ResourceClaims) > 0
}

func isHardSpread(c corev1.TopologySpreadConstraint) bool {
	return c.WhenUnsatisfiable == corev1.DoNotSchedule
}

// otherNodes matches every node but this one. The cluster autoscaler gives a new hostname
// label to the node that it simulates, so it can still add one for these terms.
func otherNodes(node *corev1.Node) nodeTerms {
	if hostname := node.Labels[corev1.LabelHostname]; hostname != "" {
		return nodeTerms{{MatchExpressions: requirement(corev1.LabelHostname, corev1.NodeSelectorOpNotIn, hostname)}}
	}
	return notNamed(node.Name)
}

// notNamed takes one name, because the API server accepts only one value in a requirement on a field.
func notNamed(node string) nodeTerms {
	return nodeTerms{{MatchFields: requirement(metav1.ObjectNameField, corev1.NodeSelectorOpNotIn, node)}}
}

// sameZone matches the nodes in this node's zone, or all nodes if it has none.
func sameZone(node *corev1.Node) nodeTerms {
	for _, key := range [...]string{corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone} {
		if zone := node.Labels[key]; zone != "" {
			return nodeTerms{{MatchExpressions: requirement(key, corev1.NodeSelectorOpIn, zone)}}
		}
	}
	return nil
}
