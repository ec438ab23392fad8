package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"node-recycler/internal/fleet"
)

// ReadSnapshot reads the Nodes and the ledger once, without watching.
func (c *Client) ReadSnapshot(ctx context.Context) (fleet.Snapshot, error) {
	nodes, err := c.ListNodes(ctx)
	if err != nil {
		return fleet.Snapshot{}, err
	}
	ledger, err := c.ReadLedger(ctx)
	return fleet.Snapshot{Nodes: nodes, Ledger: ledger}, err
}

// ListNodes reads every Node, sorted by name.
func (c *Client) ListNodes(ctx context.Context) ([]*fleet.Node, error) {
	var nodes []*fleet.Node
	if err := c.EachNode(ctx, func(full *corev1.Node) { nodes = append(nodes, c.reader.Node(full)) }); err != nil {
		return nil, err
	}
	slices.SortFunc(nodes, func(a, b *fleet.Node) int { return strings.Compare(a.Name, b.Name) })
	return nodes, nil
}

// GetNode reads one Node. It may fail with fleet.ErrGone.
func (c *Client) GetNode(ctx context.Context, name string) (*fleet.Node, error) {
	full, err := c.GetFullNode(ctx, name)
	if err != nil {
		return nil, err
	}
	return c.reader.Node(full), nil
}

// Annotate sets an annotation that operators write on a Node. An empty text removes it.
func (c *Client) Annotate(ctx context.Context, node, key, text string) error {
	if err := checkNodeName(node); err != nil {
		return err
	}
	_, err := c.patchNode(ctx, node, patch{Metadata: patchMetadata{Annotations: edits{key: orRemove(text)}}})
	return err
}

// NodeNames returns the names of the Nodes that match a label selector.
func (c *Client) NodeNames(ctx context.Context, selector string) (names []string, err error) {
	err = EachPage(ctx, c, "list nodes", metav1.ListOptions{LabelSelector: selector}, c.core.Nodes().List, func(page *corev1.NodeList) {
		for _, n := range page.Items {
			names = append(names, n.Name)
		}
	})
	return names, err
}

// UpdateNotices changes one writer's notices annotation on a Node, and nothing
// else. change may be called more than once. Nothing is written if it changes
// nothing, and an annotation left without notices is removed.
func (c *Client) UpdateNotices(ctx context.Context, node, annotation string, change func(n *fleet.Node, old []fleet.Notice) []fleet.Notice) error {
	_, err := c.updateNotices(ctx, c.GetFullNode, node, annotation, change)
	return err
}

func (c *Client) updateNotices(ctx context.Context, read nodeGetter,
	node, annotation string, change func(*fleet.Node, []fleet.Notice) []fleet.Notice,
) (full *corev1.Node, err error) {
	if !strings.HasPrefix(annotation, fleet.NoticesPrefix) {
		return nil, fmt.Errorf("%w: annotation %q is not for notices", fleet.ErrRefused, annotation)
	}
	refuse := func(err error) error {
		return fmt.Errorf("annotation %s of node %q: %w: %w", annotation, node, fleet.ErrRefused, err)
	}
	err = OnConflict(ctx, func() error {
		full, err = read(ctx, node)
		if err != nil {
			return err
		}
		// The annotation has only this writer, so damaged text is replaced.
		old, damage := fleet.DecodeNotices(full.Annotations[annotation])
		if errors.Is(damage, fleet.ErrNewerFormat) {
			return refuse(damage)
		}
		var text string
		if notices := change(c.reader.Node(full), old); len(notices) > 0 {
			text, err = fleet.EncodeNotices(notices)
			if err != nil {
				return refuse(err)
			}
		}
		if stored, ok := full.Annotations[annotation]; text == stored && ok == (text != "") {
			return nil
		}
		full, err = c.patchNode(ctx, node, patch{Metadata: patchMetadata{
			Version: full.ResourceVersion, Annotations: edits{annotation: orRemove(text)},
		}})
		return err
	})
	return full, err
}

// Unmark undoes the cordon and the exclusion of n, if they are ours, and removes
// our taint, our state and these annotations. It fails with fleet.ErrConflict if the
// Node is no longer at n.Version.
func (c *Client) Unmark(ctx context.Context, n *fleet.Node, annotations []string) error {
	p, err := marksPatch(ctx, c.GetFullNode, n, n.Unmarked(), edits{fleet.StateAnnotation: nil})
	if err != nil {
		return err
	}
	for _, key := range annotations {
		p.Metadata.Annotations[key] = nil
	}
	_, err = c.patchNode(ctx, n.Name, p)
	return err
}

// EachNode lists the Nodes a page at a time.
func (c *Client) EachNode(ctx context.Context, visit func(*corev1.Node)) error {
	return EachPage(ctx, c, "list nodes", metav1.ListOptions{}, c.core.Nodes().List, func(page *corev1.NodeList) {
		for i := range page.Items {
			visit(&page.Items[i])
		}
	})
}

// GetFullNode reads one Node as the API server has it.
func (c *Client) GetFullNode(ctx context.Context, name string) (*corev1.Node, error) {
	if err := checkNodeName(name); err != nil {
		return nil, err
	}
	return get(ctx, c, fmt.Sprintf("get node %q", name), c.core.Nodes().Get, name)
}

func (c *Client) patchNode(ctx context.Context, name string, p patch) (*corev1.Node, error) {
	return send[*corev1.Node](ctx, c, fmt.Sprintf("patch node %q", name), c.patchRequest("nodes", name, p))
}

// checkNodeName keeps an invalid name out of URLs and selectors. An empty
// name would select the pods that are not scheduled.
func checkNodeName(name string) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("node %q: %w: no Node can have such a name", name, fleet.ErrGone)
	}
	return nil
}
