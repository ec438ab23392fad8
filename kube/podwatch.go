package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"node-recycler/internal/fleet"
)

// podWatch is the watch on the pods of a node that is being drained.
type podWatch struct {
	*watcher[trimmedPod]
	stop context.CancelFunc
}

// WatchPods returns a node's pods from a cache. The first call fills that and
// starts a watch. While the watch is broken, each call asks the API server.
func (k *Cluster) WatchPods(ctx context.Context, node string) ([]fleet.Pod, error) {
	w, err := k.watchPods(ctx, node)
	if err != nil {
		return nil, err
	}
	return podsAt(w.values(), time.Now()), nil
}

func (k *Cluster) watchPods(ctx context.Context, node string) (w *podWatch, err error) {
	running, ok := k.podWatches.Load(node)
	if !ok {
		return k.startPodWatch(ctx, node)
	}
	w = running.(*podWatch)
	if w.stale() != nil {
		_, err = w.list(backgroundUnlessUrgent(ctx), "")
	}
	return w, err
}

func (k *Cluster) startPodWatch(ctx context.Context, node string) (*podWatch, error) {
	if err := checkNodeName(node); err != nil {
		return nil, err
	}
	trim := func(o metav1.Object) *trimmedPod { return k.trimPod(o.(*corev1.Pod)) }
	api := cache.NewListWatchFromClient(k.core.RESTClient(), "pods", metav1.NamespaceAll, onNode(node))
	w := &podWatch{watcher: newWatcher(k.Client, fmt.Sprintf("pods of node %q", node), api, trim, sameValue)}
	w.pageSize = largePageSize
	// Any version will do, as the watch brings the rest. The API server then answers
	// from its cache, which is indexed by node, so many drains can begin at once.
	from, err := w.list(ctx, "0")
	if err != nil {
		return nil, err
	}
	w.staleChanged = func() { k.podsChanged(node) }
	w.changed = func(*trimmedPod) { k.podsChanged(node) }

	watching, stop := context.WithCancel(fleet.WithPriority(k.ctx, fleet.Background))
	w.stop = stop
	if _, exists := k.podWatches.LoadOrStore(node, w); exists {
		stop()
	}
	go w.run(watching, from)
	return w, nil
}

// watchedPod returns the pod's entry in the watch of its node. That has no value if no watch has the pod.
func (k *Cluster) watchedPod(pod fleet.Pod) entry[trimmedPod] {
	for _, w := range k.podWatches.Range {
		if e := w.(*podWatch).entry(pod.Key()); e.uid == pod.UID {
			return e
		}
	}
	return entry[trimmedPod]{}
}

// putPod stores the reply to one of our own requests in the watches of the pod's node and of its namespace.
func (k *Cluster) putPod(pod *corev1.Pod) {
	if w, ok := k.podWatches.Load(pod.Spec.NodeName); ok {
		w.(*podWatch).put(pod)
	}
	k.replicas.put(pod)
}

// refreshPod reads a pod from the API server into the caches. It may fail with fleet.ErrGone.
func (k *Cluster) refreshPod(ctx context.Context, pod fleet.Pod) (*corev1.Pod, error) {
	full, err := k.findPod(ctx, pod.Namespace, pod.Name)
	if err == nil && string(full.UID) != pod.UID {
		err = fmt.Errorf("find pod %s: %w", pod.Key(), fleet.ErrGone)
	}
	if errors.Is(err, fleet.ErrGone) {
		for _, w := range k.podWatches.Range {
			w.(*podWatch).tombstone(pod.Key(), pod.UID)
		}
	}
	if err != nil {
		return nil, err
	}
	k.putPod(full)
	return full, nil
}

// UnwatchPods ends the watch on a node's pods, if there is one.
func (k *Cluster) UnwatchPods(node string) {
	if w, ok := k.podWatches.LoadAndDelete(node); ok {
		w.(*podWatch).stop()
	}
}
