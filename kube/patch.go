package kube

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"node-recycler/internal/fleet"
)

// patch is a JSON merge patch of a Node, a pod or a ConfigMap.
type patch struct {
	Metadata patchMetadata     `json:"metadata"`
	Spec     patchSpec         `json:"spec,omitzero"`
	Data     map[string]string `json:"data,omitempty"`
}

type patchMetadata struct {
	// UID and Version, if given, make the patch conditional.
	UID         string `json:"uid,omitempty"`
	Version     string `json:"resourceVersion,omitempty"`
	Labels      edits  `json:"labels,omitempty"`
	Annotations edits  `json:"annotations,omitempty"`
}

type patchSpec struct {
	Unschedulable *bool `json:"unschedulable,omitempty"`
	// Taints replaces the whole list, as a merge patch cannot change one item.
	Taints *[]corev1.Taint `json:"taints,omitempty"`
}

// edits are the keys of a map to set, or with nil to remove.
type edits map[string]*string

// orRemove is the edit that stores text, or removes the key if there is none.
func orRemove(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// nodeGetter reads one Node from the API server.
type nodeGetter func(ctx context.Context, name string) (*corev1.Node, error)

// marksPatch is a conditional patch of these annotations, the cordon, the exclusion label, the autoscaler's
// annotation and our taints. It reads the Node only to change a taint, because n lacks the other taints.
func marksPatch(ctx context.Context, read nodeGetter, n *fleet.Node, want fleet.Marks, annotations edits) (patch, error) {
	p := patch{Metadata: patchMetadata{Version: n.Version, Annotations: annotations}}
	if want.Cordoned != n.Cordoned {
		p.Spec.Unschedulable = &want.Cordoned
	}
	switch {
	case want.Excluded && !n.Excluded:
		p.Metadata.Labels = edits{corev1.LabelNodeExcludeBalancers: new("true")}
	case !want.Excluded && n.Excluded:
		p.Metadata.Labels = edits{corev1.LabelNodeExcludeBalancers: nil}
	}
	switch {
	case want.ScaleDown == fleet.ScaleDownDisabled && n.ScaleDown == fleet.ScaleDownUnset:
		annotations[fleet.ScaleDownAnnotation] = new("true")
	case want.ScaleDown == fleet.ScaleDownUnset && n.ScaleDown == fleet.ScaleDownDisabled:
		annotations[fleet.ScaleDownAnnotation] = nil
	}
	if sameTaints(want, n.Marks) {
		return p, nil
	}
	full, err := read(ctx, n.Name)
	if err != nil {
		return patch{}, err
	}
	if full.ResourceVersion != n.Version {
		return patch{}, fmt.Errorf("change the taints of node %q: %w", n.Name, fleet.ErrConflict)
	}
	p.Spec.Taints = new(withTaints(full.Spec.Taints, n.Marks, want))
	return p, nil
}

// patchRequest names our field manager, by which Reader recognises our marks.
func (c *Client) patchRequest(resource, name string, p patch) *rest.Request {
	body, _ := json.Marshal(p) // A patch holds only strings, booleans and times, so this cannot fail.
	return c.core.RESTClient().Patch(types.MergePatchType).Resource(resource).Name(name).Param("fieldManager", Name).Body(body)
}
