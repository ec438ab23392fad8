package kube

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// patch is a JSON merge patch of a Node or a ConfigMap.
type patch struct {
	Metadata patchMetadata `json:"metadata"`
	Spec     *patchSpec    `json:"spec,omitempty"`
	Data     edits         `json:"data,omitempty"`
}

type patchMetadata struct {
	// Version, if given, makes the patch conditional.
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

type patchable[T any] interface {
	Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (T, error)
}

func sendPatch[T any](ctx context.Context, c *Client, api patchable[T], resource, name string, p patch) (T, error) {
	what := fmt.Sprintf("patch %s %q", resource, name)
	body, err := json.Marshal(p)
	if err != nil {
		var none T
		return none, fmt.Errorf("%s: %w", what, err)
	}
	return Fetch(ctx, c, what, func(ctx context.Context) (T, error) {
		return api.Patch(ctx, name, types.MergePatchType, body, metav1.PatchOptions{})
	})
}
