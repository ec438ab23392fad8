package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"node-recycler/internal/fleet"
)

// The indexes of placeholders.
const (
	forNodeIndex = "for"
	onNodeIndex  = "on"
)

// placeholder is what we keep of a placeholder pod.
type placeholder struct {
	name, uid       string
	forNode, forPod string
	onNode          string // empty until it is bound
	created         time.Time

	finished, terminating, unschedulable bool
}

func trimPlaceholder(o metav1.Object) *placeholder {
	pod := o.(*corev1.Pod)
	return &placeholder{
		name: pod.Name, uid: string(pod.UID), forNode: pod.Annotations[forNodeAnnotation], forPod: pod.Annotations[forPodAnnotation],
		onNode: pod.Spec.NodeName, created: pod.CreationTimestamp.UTC(),
		finished: Finished(pod), terminating: pod.DeletionTimestamp != nil, unschedulable: unschedulable(pod),
	}
}

// room is the cache of this installation's placeholders.
type room struct {
	*watcher[placeholder]
	indexing sync.Mutex
	index    cache.ThreadSafeStore // of those that are not terminating

	pullSecrets atomic.Pointer[[]corev1.LocalObjectReference]
}

func (c *Client) newRoom(changed func(node string)) *room {
	api := cache.NewFilteredListWatchFromClient(c.core.RESTClient(), "pods", c.namespace, func(o *metav1.ListOptions) { o.LabelSelector = PlaceholderSelector })
	r := &room{
		watcher: newWatcher(c, "placeholder pods", api, trimPlaceholder, func(a, b *placeholder) bool { return *a == *b }),
		index: cache.NewThreadSafeStore(cache.Indexers{
			forNodeIndex: func(p any) ([]string, error) { return strings.Fields(p.(*placeholder).forNode), nil },
			onNodeIndex:  func(p any) ([]string, error) { return strings.Fields(p.(*placeholder).onNode), nil },
		}, cache.Indices{}),
	}
	r.changed = func(key string) {
		if node := r.reindex(key); node != "" {
			changed(node)
		}
	}
	return r
}

// reindex updates the index from the store, and returns the node that the placeholder is or was for.
func (r *room) reindex(key string) (node string) {
	r.indexing.Lock()
	defer r.indexing.Unlock()
	if p := r.get(key); p != nil && !p.terminating {
		r.index.Update(key, p)
		return p.forNode
	}
	if old, ok := r.index.Get(key); ok {
		r.index.Delete(key)
		return old.(*placeholder).forNode
	}
	return ""
}

// find returns the placeholders that an index has for a node, sorted by name.
func (r *room) find(index, node string) []*placeholder {
	items, _ := r.index.ByIndex(index, node) // This fails only for an unknown index.
	found := make([]*placeholder, len(items))
	for i, item := range items {
		found[i] = item.(*placeholder)
	}
	slices.SortFunc(found, func(a, b *placeholder) int { return strings.Compare(a.name, b.name) })
	return found
}

// Placeholders returns, from the cache, those that hold room for a node's pods.
func (k *Cluster) Placeholders(node string) []fleet.Placeholder {
	var all []fleet.Placeholder
	for _, p := range k.room.find(forNodeIndex, node) {
		host := k.Node(p.onNode)
		placed := !p.finished && takesPods(host) && host.Ready
		all = append(all, fleet.Placeholder{For: p.forPod, Created: p.created, Placed: placed, Unschedulable: p.unschedulable})
	}
	return all
}

func takesPods(n *fleet.Node) bool { return n != nil && !n.Cordoned && !n.Removing }

// NodesWithPlaceholders returns, from the cache, the nodes that have any.
func (k *Cluster) NodesWithPlaceholders() []string {
	return slices.Sorted(slices.Values(k.room.index.ListIndexFuncValues(forNodeIndex)))
}

// MakeRoom gives each of these pods of a node a placeholder, unless it has one. It replaces one
// that has failed, or is bound to a node that is gone or cordoned. It stops at the first error.
func (k *Cluster) MakeRoom(ctx context.Context, n *fleet.Node, pods []fleet.Pod) error {
	ctx = backgroundUnlessUrgent(ctx)
	missing := map[string]bool{}
	for _, pod := range pods {
		p := k.room.get(k.namespace + "/" + placeholderName(pod.UID))
		if p != nil && !p.terminating && k.holdsNoRoom(ctx, p) {
			if err := k.removePlaceholder(ctx, p); err != nil {
				return err
			}
			p = nil
		}
		if p == nil {
			missing[pod.UID] = true
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return k.createPlaceholders(ctx, n.Name, missing)
}

// holdsNoRoom reports whether the placeholder has failed, or is on a node that takes no pods.
func (k *Cluster) holdsNoRoom(ctx context.Context, p *placeholder) bool {
	if p.finished || p.onNode == "" {
		return p.finished
	}
	host := k.Node(p.onNode)
	if host == nil {
		// The node may be so new that the cache does not have it yet.
		var err error
		if host, err = k.Refresh(ctx, p.onNode); err != nil {
			return errors.Is(err, fleet.ErrGone)
		}
	}
	return !takesPods(host)
}

func (k *Cluster) createPlaceholders(ctx context.Context, nodeName string, podUIDs map[string]bool) error {
	var pods []*corev1.Pod
	err := k.eachPodOn(ctx, nodeName, func(pod *corev1.Pod) {
		if podUIDs[string(pod.UID)] {
			pods = append(pods, pod)
		}
	})
	if err != nil || len(pods) == 0 {
		return err
	}
	node, err := k.GetFullNode(ctx, nodeName)
	if err != nil {
		return err
	}
	// Karpenter ignores a pod that a Node owns. We would find no room, although it adds some for the real pods.
	if node.Labels[karpenterNodePool] != "" {
		return fmt.Errorf("%w: Karpenter adds no node for a placeholder; set MAKE_ROOM=false for its pools", fleet.ErrRefused)
	}
	pullSecrets, err := k.ownPullSecrets(ctx)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		volumes, err := k.volumeTerms(ctx, pod, node)
		if err != nil {
			return err
		}
		err = k.Do(ctx, "create a placeholder for pod "+keyOf(pod), func(ctx context.Context) error {
			created, err := k.core.Pods(k.namespace).Create(ctx, k.newPlaceholder(pod, node, volumes, pullSecrets), metav1.CreateOptions{FieldManager: Name})
			if err == nil {
				k.room.put(created)
			}
			if apierrors.IsAlreadyExists(err) {
				return nil // The watch will report it.
			}
			return admissionError(err)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// ownPullSecrets returns the image pull secrets of this process's pod, which it reads once.
func (k *Cluster) ownPullSecrets(ctx context.Context) ([]corev1.LocalObjectReference, error) {
	if known := k.room.pullSecrets.Load(); known != nil {
		return *known, nil
	}
	if k.podName == "" || k.podNamespace != k.namespace {
		return nil, nil
	}
	self, err := k.findPod(ctx, k.podNamespace, k.podName)
	if err != nil {
		return nil, fleet.IgnoreGone(err)
	}
	k.room.pullSecrets.Store(new(self.Spec.ImagePullSecrets))
	return self.Spec.ImagePullSecrets, nil
}

// FreeRoom deletes a node's placeholders, except those for the pods in keep.
func (k *Cluster) FreeRoom(ctx context.Context, node string, keep []fleet.Pod) error {
	unwanted := slices.DeleteFunc(k.room.find(forNodeIndex, node), func(p *placeholder) bool {
		return slices.ContainsFunc(keep, func(pod fleet.Pod) bool { return pod.UID == p.forPod })
	})
	errs := make([]error, len(unwanted))
	k.Parallel(ctx, len(unwanted), func(ctx context.Context, i int) { errs[i] = k.removePlaceholder(ctx, unwanted[i]) })
	return cmp.Or(errs...)
}

func (k *Cluster) removePlaceholder(ctx context.Context, p *placeholder) error {
	pod := fleet.Pod{Namespace: k.namespace, Name: p.name, UID: p.uid}
	if err := fleet.IgnoreGone(k.DeletePod(ctx, pod, 0)); err != nil {
		return err
	}
	k.room.tombstone(pod.Key(), pod.UID)
	return nil
}

// ListPlaceholders reads this installation's placeholders from the API server.
func (c *Client) ListPlaceholders(ctx context.Context) (pods []fleet.Pod, err error) {
	err = c.EachPod(ctx, "list placeholder pods", c.namespace, metav1.ListOptions{LabelSelector: PlaceholderSelector}, func(pod *corev1.Pod) {
		pods = append(pods, c.trimPod(pod).pod)
	})
	return pods, err
}
