package kube

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
)

const (
	karpenterNodePool = "karpenter.sh/nodepool"
	karpenterTaint    = "karpenter.sh/disrupted"
	autoscalerTaint   = "ToBeDeletedByClusterAutoscaler"
)

// Reader converts Kubernetes Nodes to fleet.Nodes, according to the settings.
type Reader struct {
	// Scope must not keep the labels. Without it, no node is in scope.
	Scope func(labels map[string]string) fleet.Scope
	// Conditions are those that repair watches besides Ready.
	Conditions []string
	// Providers read the labels that are particular to their clouds.
	Providers []fleet.Provider
	// PoolLabel names a node's pool in place of the clouds' labels, if the node has it.
	PoolLabel string
	// Location is the zone of a time in a mark that names no zone. It is UTC by default.
	Location *time.Location
}

// Node converts a Node. The result refers to no large part of the original.
func (r Reader) Node(full *corev1.Node) *fleet.Node {
	labels, annotations := full.Labels, full.Annotations
	n := &fleet.Node{
		Name:       full.Name,
		UID:        string(full.UID),
		Version:    full.ResourceVersion,
		Created:    full.CreationTimestamp.UTC(),
		ProviderID: full.Spec.ProviderID,
		BootID:     full.Status.NodeInfo.BootID,
		Zone:       cmp.Or(labels[corev1.LabelTopologyZone], labels[corev1.LabelFailureDomainBetaZone]),
		Karpenter:  labels[karpenterNodePool] != "",
	}
	metadata := fleet.Metadata{Labels: labels, Annotations: annotations}
	for _, taint := range full.Spec.Taints {
		metadata.Taints = append(metadata.Taints, taint.Key)
		readTaint(&n.Marks, taint)
		if keepsPodsOff(taint) {
			n.Taints = append(n.Taints, taint.ToString())
		}
	}
	damage := slices.Concat(readAnnotations(n, annotations), r.readNodeProtection(n, "annotation", annotations), r.readNodeProtection(n, "label", labels))
	n.Damage = strings.Join(damage, "; ")
	for _, provider := range r.Providers {
		provider.Describe(n, metadata)
	}
	n.Removing = full.DeletionTimestamp != nil || slices.Contains(metadata.Taints, autoscalerTaint) || slices.Contains(metadata.Taints, karpenterTaint) || n.CloudDraining != ""
	if full.DeletionTimestamp != nil {
		n.Finalizers = full.Finalizers
	}
	if r.Scope != nil && n.Unsupported == "" {
		n.Scope = r.Scope(labels)
	}
	n.Cordoned = full.Spec.Unschedulable
	_, n.Excluded = labels[corev1.LabelNodeExcludeBalancers]
	n.ScaleDown = readScaleDown(annotations)
	r.readConditions(n, full.Status.Conditions)
	if n.Retiring() {
		n.Details = detailsOf(full)
	}
	n.SetPool(cmp.Or(labels[r.PoolLabel], n.Pool))
	n.CustomPool = labels[r.PoolLabel] != ""
	recoverOwned(n, full)
	return n
}

// readScaleDown takes only "true" for true, as the autoscaler does.
func readScaleDown(annotations map[string]string) fleet.ScaleDown {
	value, set := annotations[fleet.ScaleDownAnnotation]
	switch {
	case !set:
		return fleet.ScaleDownUnset
	case value == "true":
		return fleet.ScaleDownDisabled
	}
	return fleet.ScaleDownAllowed
}

func detailsOf(full *corev1.Node) *fleet.Details {
	address := func(kind corev1.NodeAddressType) string {
		if i := slices.IndexFunc(full.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == kind }); i >= 0 {
			return full.Status.Addresses[i].Address
		}
		return ""
	}
	return &fleet.Details{
		Labels: full.Labels, PublicHostname: address(corev1.NodeExternalDNS), PublicIP: address(corev1.NodeExternalIP),
		LocalHostname: cmp.Or(address(corev1.NodeInternalDNS), address(corev1.NodeHostName)), LocalIP: address(corev1.NodeInternalIP),
	}
}

func (r Reader) readConditions(n *fleet.Node, conditions []corev1.NodeCondition) {
	for _, c := range conditions {
		fault := slices.Contains(r.Conditions, string(c.Type))
		if c.Type == corev1.NodeReady {
			n.Ready, n.Unreachable = c.Status == corev1.ConditionTrue, c.Status == corev1.ConditionUnknown
			fault = !n.Ready
			if n.Ready {
				n.ReadySince = c.LastTransitionTime.UTC()
			}
		}
		if c.Type == corev1.NodeNetworkUnavailable {
			n.NetworkUnavailable = c.Status == corev1.ConditionTrue
		}
		if fault {
			// A missing time must not read as "since the year 1".
			since := cmp.Or(c.LastTransitionTime.UTC(), c.LastHeartbeatTime.UTC(), n.Created)
			n.Faults = append(n.Faults, fleet.Fault{Condition: string(c.Type), Status: string(c.Status), Since: since})
		}
	}
}

// readAnnotations reads what we, our agents and operators have stored. One that
// cannot be read is ignored and named in the result.
func readAnnotations(n *fleet.Node, annotations map[string]string) (damage []string) {
	addDamage := func(key string, err error) {
		if err != nil {
			damage = append(damage, fmt.Sprintf("annotation %s: %v", key, err))
		}
	}

	var err error
	if text, ok := annotations[fleet.StateAnnotation]; ok {
		n.State, err = fleet.DecodeState(text)
		n.NewerFormat = errors.Is(err, fleet.ErrNewerFormat)
		addDamage(fleet.StateAnnotation, err)
	}
	n.Request, err = fleet.DecodeRequest(annotations[fleet.RequestAnnotation])
	addDamage(fleet.RequestAnnotation, err)
	n.Legacy = annotations[fleet.LegacyAnnotation]

	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if strings.HasPrefix(key, fleet.NoticesPrefix) {
			notices, err := fleet.DecodeNotices(annotations[key])
			addDamage(key, err)
			n.Notices = append(n.Notices, notices...)
		}
	}
	return damage
}
