package kube

import (
	"cmp"
	"context"
	"errors"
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

// placeholder is what we keep of a placeholder pod.
type placeholder struct {
	name, uid       string
	forNode, forPod string
	onNode          string // empty until it is bound
	avoids          string // the other nodes that it may not be bound to, separated by spaces
	created         time.Time
	reason          string // why it has finished, if the kubelet says
	unschedulable   string // the scheduler's message

	finished, terminating bool
}

func trimPlaceholder(o metav1.Object) *placeholder {
	pod := o.(*corev1.Pod)
	return &placeholder{
		name: pod.Name, uid: string(pod.UID), forNode: pod.Annotations[forNodeAnnotation], forPod: pod.Annotations[forPodAnnotation],
		onNode: pod.Spec.NodeName, avoids: pod.Annotations[avoidsAnnotation], created: pod.CreationTimestamp.UTC(),
		reason: pod.Status.Reason, finished: Finished(pod), terminating: pod.DeletionTimestamp != nil, unschedulable: whyUnschedulable(pod),
	}
}

// holdsRoomFor returns the node that the placeholder is for, or "" if it is terminating.
func (p *placeholder) holdsRoomFor() string {
	if p.terminating {
		return ""
	}
	return p.forNode
}

// room is the cache of this installation's placeholders.
type room struct {
	*watcher[placeholder]
	// creating has the nodes whose placeholders are being created or replaced, and so may have none just now.
	creating sync.Map

	pullSecrets atomic.Pointer[[]corev1.LocalObjectReference]
}

func (c *Client) newRoom(changed func(node string)) *room {
	api := cache.NewFilteredListWatchFromClient(c.core.RESTClient(), "pods", c.namespace, func(o *metav1.ListOptions) { o.LabelSelector = PlaceholderSelector })
	r := &room{watcher: newWatcher(c, "placeholder pods", api, trimPlaceholder, sameValue)}
	r.indexKey = (*placeholder).holdsRoomFor
	r.changed = func(p *placeholder) {
		if p.forNode != "" {
			r.notify(p.forNode, changed)
		}
	}
	return r
}

// notify reports a node, and the nodes whose placeholders are bound to it, because it decides whether those are placed.
func (r *room) notify(node string, changed func(node string)) {
	changed(node)
	for _, p := range r.values() {
		if p.onNode == node && !p.terminating {
			changed(p.forNode)
		}
	}
}

// leaving returns the nodes that are no room for others, because they need room for their own pods.
func (r *room) leaving() (nodes []string) {
	for node := range r.creating.Range {
		nodes = append(nodes, node.(string))
	}
	return slices.Compact(slices.Sorted(slices.Values(append(nodes, r.indexKeys()...))))
}

// forNode returns the placeholders that hold room for a node's pods, sorted by name.
func (r *room) forNode(node string) []*placeholder {
	found := r.find(node)
	slices.SortFunc(found, func(a, b *placeholder) int { return strings.Compare(a.name, b.name) })
	return found
}

// Placeholders returns, from the cache, those that hold room for a node's pods.
func (k *Cluster) Placeholders(node string) []fleet.Placeholder {
	var all []fleet.Placeholder
	leaving := k.room.leaving()
	for _, p := range k.room.forNode(node) {
		problem := k.problemOf(p, leaving)
		all = append(all, fleet.Placeholder{
			For: p.forPod, Created: p.created, Bound: p.onNode != "", Placed: p.onNode != "" && problem == "", Problem: problem,
			Unschedulable: p.unschedulable != "", Why: p.unschedulable,
		})
	}
	return all
}

// problemOf says why a placeholder holds no room although it is not waiting for a node, or returns "".
func (k *Cluster) problemOf(p *placeholder, leaving []string) string {
	if p.finished {
		return "has failed on node " + p.onNode + " (" + cmp.Or(p.reason, "no reason is given") + ")"
	}
	if why := whyNoRoom(k.Node(p.onNode), leaving); why != "" && p.onNode != "" {
		return "was scheduled on node " + p.onNode + ", which " + why
	}
	return ""
}

// whyNoRoom says why pods should not move to a node, or returns "".
func whyNoRoom(n *fleet.Node, leaving []string) string {
	switch {
	case n == nil:
		return "is gone"
	case n.Removing:
		return "is being removed"
	case n.Cordoned:
		return "is cordoned"
	case !n.Ready:
		return "is not Ready"
	case slices.Contains(leaving, n.Name):
		return "is about to be drained too"
	}
	return ""
}

func isRoom(n *fleet.Node, leaving []string) bool { return whyNoRoom(n, leaving) == "" }

// NodesWithPlaceholders returns, from the cache, the nodes that have any.
func (k *Cluster) NodesWithPlaceholders() []string { return k.room.indexKeys() }

// MakeRoom gives each of these pods of a node a placeholder, unless it has one. It replaces
// one that holds no room. It stops at the first error.
func (k *Cluster) MakeRoom(ctx context.Context, n *fleet.Node, pods []fleet.Pod) error {
	if len(pods) > 0 && k.placeholder.PriorityClass == "" {
		return unusableClass("PLACEHOLDER_PRIORITY_CLASS is not set, so they could preempt other pods")
	}
	ctx = backgroundUnlessUrgent(ctx)
	// One list decides what is replaced and what the replacements avoid, so none goes back to the same node.
	leaving := slices.DeleteFunc(k.room.leaving(), func(node string) bool { return node == n.Name })
	defer k.room.creating.Delete(n.Name)
	missing := map[string]bool{}
	for _, pod := range pods {
		p := k.room.get(k.namespace + "/" + placeholderName(pod.UID))
		if p != nil && (p.terminating || !k.needsReplacing(ctx, p, leaving)) {
			continue
		}
		k.room.creating.Store(n.Name, true)
		missing[pod.UID] = true
		if p != nil {
			if err := k.removePlaceholder(ctx, p); err != nil {
				return err
			}
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return k.createPlaceholders(ctx, n.Name, missing, leaving)
}

// needsReplacing reports whether the placeholder has failed, is on a node that is no
// room, or is unschedulable and avoids a node that has become room again.
func (k *Cluster) needsReplacing(ctx context.Context, p *placeholder, leaving []string) bool {
	switch {
	case p.finished:
		return true
	case p.onNode == "":
		return p.unschedulable != "" && slices.ContainsFunc(strings.Fields(p.avoids), func(node string) bool { return isRoom(k.Node(node), leaving) })
	}
	host := k.Node(p.onNode)
	if host == nil || !host.Ready {
		// The node may be so new that the cache does not yet show it as Ready.
		var err error
		host, err = k.Refresh(ctx, p.onNode)
		if err != nil {
			return errors.Is(err, fleet.ErrGone)
		}
	}
	return !isRoom(host, leaving)
}

func (k *Cluster) createPlaceholders(ctx context.Context, nodeName string, podUIDs map[string]bool, avoid []string) error {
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
			created, err := k.core.Pods(k.namespace).Create(ctx, k.newPlaceholder(pod, node, avoid, volumes, pullSecrets), metav1.CreateOptions{FieldManager: Name})
			if err == nil {
				k.room.put(created)
			}
			if apierrors.IsAlreadyExists(err) {
				return nil // The watch will report it.
			}
			return k.placeholder.refusal(err)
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
	unwanted := slices.DeleteFunc(k.room.forNode(node), func(p *placeholder) bool {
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
