package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
)

const (
	// detachedLabel holds the namespace of the installation that has detached the pod.
	detachedLabel = "node-recycler/detached"
	// hashAnnotation holds the pod-template-hash label that a detached pod had.
	hashAnnotation = "node-recycler/pod-template-hash"

	// adoptionChecks bounds the wait for a ReplicaSet to adopt a pod, to about 3 seconds.
	adoptionChecks = 7
)

// ErrCannotReattach means that a pod has our label, but does not say which ReplicaSet it had.
var ErrCannotReattach = fmt.Errorf("%w: it has label %s, but no annotation %s or no generateName; remove that label, or delete the pod",
	fleet.ErrRefused, detachedLabel, hashAnnotation)

// isDetached reports whether any installation has detached the pod.
func isDetached(pod *corev1.Pod) bool { return pod.Labels[detachedLabel] != "" }

// Detach takes a pod from its ReplicaSet, in one patch. It fails with fleet.ErrGone if the
// pod is gone, and with fleet.ErrConflict if it has changed since WatchPods last showed it.
func (k *Cluster) Detach(ctx context.Context, pod fleet.Pod) error {
	cached := k.watchedPod(pod)
	if cached.value == nil {
		full, err := k.refreshPod(ctx, pod)
		if err != nil {
			return err
		}
		cached = entry[trimmedPod]{value: k.trimPod(full), version: full.ResourceVersion}
	}
	hash := pod.Labels[hashLabel]
	if hash == "" || cached.value.pod.Labels[hashLabel] != hash {
		return fmt.Errorf("detach pod %s: %w: it does not have the expected label %s", pod.Key(), fleet.ErrConflict, hashLabel)
	}
	annotations := withArgoOptions(cached.value.argoAnnotations)
	annotations[hashAnnotation] = &hash
	full, err := k.patchPod(ctx, "detach", pod.Namespace, pod.Name, patchMetadata{
		UID: pod.UID, Version: cached.version, Labels: edits{hashLabel: nil, detachedLabel: &k.namespace}, Annotations: annotations,
	})
	if err == nil {
		k.putPod(full)
	}
	return err
}

func (c *Client) patchPod(ctx context.Context, action, namespace, name string, metadata patchMetadata) (*corev1.Pod, error) {
	return Fetch(ctx, c, action+" pod "+namespace+"/"+name, func(ctx context.Context) (*corev1.Pod, error) {
		pod := &corev1.Pod{}
		err := c.patchRequest("pods", name, patch{Metadata: metadata}).Namespace(namespace).Do(ctx).Into(pod)
		if cause, ok := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid); replaced(err) || ok && cause.Field == "metadata.uid" {
			return nil, fleet.ErrGone
		}
		return pod, admissionError(err)
	})
}

// DetachedPods reads the pods that this installation has detached, except those that are terminating.
func (c *Client) DetachedPods(ctx context.Context) ([]*corev1.Pod, error) {
	return c.detachedPods(ctx, "")
}

func (c *Client) detachedPods(ctx context.Context, fieldSelector string) (pods []*corev1.Pod, err error) {
	opts := metav1.ListOptions{LabelSelector: detachedLabel + "=" + c.namespace, FieldSelector: fieldSelector}
	err = c.EachPod(backgroundUnlessUrgent(ctx), "list detached pods", metav1.NamespaceAll, opts, func(pod *corev1.Pod) {
		if pod.DeletionTimestamp == nil {
			pods = append(pods, pod)
		}
	})
	return pods, err
}

// NodesWithDetachedPods asks the API server which nodes have pods that this installation has detached.
func (c *Client) NodesWithDetachedPods(ctx context.Context) ([]string, error) {
	pods, err := c.DetachedPods(ctx)
	var nodes []string
	for _, pod := range pods {
		nodes = append(nodes, pod.Spec.NodeName)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes), err
}

// Reattach calls ReattachPod for each pod that this installation has detached on the node.
func (k *Cluster) Reattach(ctx context.Context, node string) error {
	if err := checkNodeName(node); err != nil {
		return err
	}
	pods, err := k.detachedPods(ctx, onNode(node).String())
	for _, pod := range pods {
		reattached, failure := k.reattach(ctx, pod)
		if reattached != nil {
			k.putPod(reattached)
		}
		err = cmp.Or(err, failure)
	}
	return err
}

// UndoDetach calls ReattachPod for one pod, if this installation has detached it. WatchPods shows the result at once.
func (k *Cluster) UndoDetach(ctx context.Context, pod fleet.Pod) error {
	full, err := k.refreshPod(ctx, pod)
	if err != nil || full.Labels[detachedLabel] != k.namespace || full.DeletionTimestamp != nil {
		return fleet.IgnoreGone(err)
	}
	if _, err := k.reattach(ctx, full); err != nil {
		return err
	}
	_, err = k.refreshPod(ctx, pod)
	return fleet.IgnoreGone(err)
}

// ReattachPod gives a detached pod back to its ReplicaSet, which then removes the pod that it
// has too many. If no ReplicaSet would adopt the pod, it deletes the pod.
func (c *Client) ReattachPod(ctx context.Context, pod *corev1.Pod) (deleted bool, err error) {
	reattached, err := c.reattach(ctx, pod)
	return reattached == nil && err == nil, err
}

// reattach returns the patched pod, or nil if the pod is deleted.
func (c *Client) reattach(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	replicaSet := ownerOf(pod)
	if deleted, err := c.deleteIfOrphan(ctx, pod, replicaSet); deleted || err != nil {
		return nil, err
	}
	annotations := withoutArgoOptions(pod.Annotations)
	annotations[hashAnnotation] = nil
	pod, err := c.patchPod(ctx, "reattach", pod.Namespace, pod.Name, patchMetadata{
		UID: string(pod.UID), Labels: edits{hashLabel: orRemove(replicaSet.hash), detachedLabel: nil}, Annotations: annotations,
	})
	if err != nil {
		return nil, fleet.IgnoreGone(err)
	}
	// The ReplicaSet may be deleted before it adopts the pod, which no longer has our label.
	delay := backoff.Backoff{First: 50 * time.Millisecond, Max: time.Second}
	for checks := 1; checks <= adoptionChecks && metav1.GetControllerOfNoCopy(pod) == nil && delay.Wait(ctx, checks); checks++ {
		latest, err := c.findPod(ctx, pod.Namespace, pod.Name)
		if err != nil || latest.UID != pod.UID || metav1.GetControllerOfNoCopy(latest) != nil {
			return pod, fleet.IgnoreGone(err)
		}
		if deleted, err := c.deleteIfOrphan(ctx, latest, replicaSet); deleted || err != nil {
			return nil, err
		}
	}
	return pod, nil
}

// Orphaned reports whether no ReplicaSet would adopt a detached pod, so that ReattachPod would delete it.
func (c *Client) Orphaned(ctx context.Context, pod *corev1.Pod) (bool, error) {
	return c.orphaned(ctx, pod, ownerOf(pod))
}

func (c *Client) orphaned(ctx context.Context, pod *corev1.Pod, o owner) (bool, error) {
	if o.name == "" || o.hash == "" {
		return false, fmt.Errorf("reattach pod %s: %w", keyOf(pod), ErrCannotReattach)
	}
	if Finished(pod) {
		return true, nil
	}
	replicaSet, err := c.getReplicaSet(ctx, o)
	if err != nil {
		return errors.Is(err, fleet.ErrGone), fleet.IgnoreGone(err)
	}
	return replicaSet.DeletionTimestamp != nil, nil
}

func (c *Client) deleteIfOrphan(ctx context.Context, pod *corev1.Pod, o owner) (bool, error) {
	if orphaned, err := c.orphaned(ctx, pod, o); !orphaned {
		return false, err
	}
	return true, fleet.IgnoreGone(c.deletePod(ctx, c.trimPod(pod).pod, metav1.NewPreconditionDeleteOptions(string(pod.UID))))
}

func (c *Client) getReplicaSet(ctx context.Context, o owner) (*appsv1.ReplicaSet, error) {
	return get(ctx, c, "get replicaset "+o.namespace+"/"+o.name, c.api.AppsV1().ReplicaSets(o.namespace).Get, o.name)
}
