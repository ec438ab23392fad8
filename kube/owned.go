package kube

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
)

// recoverOwned finds our cordon, our exclusion label and our annotation for the autoscaler in the Node's
// managedFields, for when someone has removed the state that recorded them.
func recoverOwned(n *fleet.Node, full *corev1.Node) {
	if n.Retiring() || n.NewerFormat {
		return
	}
	owned := &n.State.Owned
	owned.Cordon = owned.Cordon || n.Cordoned && onlyWeManage(full, "spec", "unschedulable")
	owned.Exclusion = owned.Exclusion || n.Excluded && onlyWeManage(full, "metadata", "labels", corev1.LabelNodeExcludeBalancers)
	owned.ScaleDown = owned.ScaleDown || n.ScaleDown == fleet.ScaleDownDisabled && onlyWeManage(full, "metadata", "annotations", fleet.ScaleDownAnnotation)
}

// onlyWeManage reports whether our field manager, and no other, owns the field at this path.
func onlyWeManage(full *corev1.Node, path ...string) (ours bool) {
	for _, entry := range full.ManagedFields {
		var fields map[string]any
		if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		for _, name := range path {
			fields, _ = fields["f:"+name].(map[string]any)
		}
		if fields != nil && entry.Manager != Name {
			return false
		}
		ours = ours || fields != nil
	}
	return ours
}
