package kube

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"node-recycler/internal/fleet"
)

// patch is a JSON merge patch of a Node, a pod or a ConfigMap.
type patch struct {
	Metadata patchMetadata     `json:"metadata"`
	Spec     *patchSpec        `json:"spec,omitempty"`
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
	Unschedulable bool `json:"unschedulable"`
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

// marksPatch is a conditional patch of these annotations, the cordon and the exclusion label.
func marksPatch(n *fleet.Node, want fleet.Marks, annotations edits) patch {
	p := patch{Metadata: patchMetadata{Version: n.Version, Annotations: annotations}}
	if want.Cordoned != n.Cordoned {
		p.Spec = &patchSpec{Unschedulable: want.Cordoned}
	}
	switch {
	case want.Excluded && !n.Excluded:
		p.Metadata.Labels = edits{corev1.LabelNodeExcludeBalancers: new("true")}
	case !want.Excluded && n.Excluded:
		p.Metadata.Labels = edits{corev1.LabelNodeExcludeBalancers: nil}
	}
	return p
}

// patchRequest names our field manager, by which Reader recognises our marks.
func (c *Client) patchRequest(resource, name string, p patch) *rest.Request {
	body, _ := json.Marshal(p) // A patch holds only strings and booleans, so this cannot fail.
	return c.core.RESTClient().Patch(types.MergePatchType).Resource(resource).Name(name).Param("fieldManager", Name).Body(body)
}
