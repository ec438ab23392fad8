package kube

import (
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
)

// movingPod is what we keep of a pod that a drain would move.
type movingPod struct{ node string }

// trimMovingPod returns nil for a pod that has no node yet, or that no drain would move.
func trimMovingPod(full *corev1.Pod) *movingPod {
	if full.Spec.NodeName == "" || !active(full) || staysOnNode(full) {
		return nil
	}
	return &movingPod{node: full.Spec.NodeName}
}

// movingPodsWatch is the watch on the pods of one annotated namespace.
type movingPodsWatch struct {
	*lazyWatch[movingPod]
	stop context.CancelFunc
}

// newMovingPodsWatch returns a watch that records in onNodes which nodes have a namespace's pods, until ctx ends.
func (c *Client) newMovingPodsWatch(ctx context.Context, namespace string, onNodes *namespacesByNode) *lazyWatch[movingPod] {
	api := cache.NewListWatchFromClient(c.core.RESTClient(), "pods", namespace, unfinishedPods)
	w := newLazyWatch(c, "pods for the avoid-hours of namespace "+namespace, api, trimMovingPod)
	w.indexKey = func(pod *movingPod) string { return pod.node }
	w.changed = func(pod *movingPod) { onNodes.set(ctx, pod.node, namespace, len(w.find(pod.node)) > 0) }
	return w
}

// namespacesByNode knows which annotated namespaces have a movingPod on each node. It is safe for concurrent use.
type namespacesByNode struct {
	// changed is called, with no lock held, for a node whose namespaces have changed.
	changed func(node string)

	mu sync.Mutex
	// names has the sorted names by node. A slice is replaced and never changed, so callers may keep it.
	names map[string][]string
}

func newNamespacesByNode(changed func(node string)) *namespacesByNode {
	return &namespacesByNode{changed: changed, names: map[string][]string{}}
}

func (b *namespacesByNode) get(node string) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.names[node]
}

func (b *namespacesByNode) all() map[string][]string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.names)
}

// set records whether a namespace has a pod on a node. It does nothing once the watch that calls it has ended,
// so that a late call cannot undo removeNamespace.
func (b *namespacesByNode) set(watching context.Context, node, namespace string, hasPod bool) {
	b.mu.Lock()
	changed := watching.Err() == nil && b.setLocked(node, namespace, hasPod)
	b.mu.Unlock()
	if changed {
		b.changed(node)
	}
}

// removeNamespace removes a namespace from all nodes. Its watch must have been stopped.
func (b *namespacesByNode) removeNamespace(namespace string) {
	var changed []string
	b.mu.Lock()
	for node := range b.names {
		if b.setLocked(node, namespace, false) {
			changed = append(changed, node)
		}
	}
	b.mu.Unlock()
	for _, node := range changed {
		b.changed(node)
	}
}

func (b *namespacesByNode) setLocked(node, namespace string, hasPod bool) (changed bool) {
	names := b.names[node]
	i, hadPod := slices.BinarySearch(names, namespace)
	switch {
	case hasPod == hadPod:
		return false
	case hasPod:
		b.names[node] = slices.Concat(names[:i], []string{namespace}, names[i:])
	case len(names) == 1:
		delete(b.names, node)
	default:
		b.names[node] = slices.Concat(names[:i], names[i+1:])
	}
	return true
}
