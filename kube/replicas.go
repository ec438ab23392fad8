package kube

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"node-recycler/internal/fleet"
)

// namespaceLinger is how long a namespace's pods are still watched when nobody asks for them. The next drain often does.
const namespaceLinger = time.Minute

var unfinishedPods = fields.AndSelectors(
	fields.OneTermNotEqualSelector("status.phase", string(corev1.PodSucceeded)),
	fields.OneTermNotEqualSelector("status.phase", string(corev1.PodFailed)),
)

// workloadPod is what we keep of each pod of a namespace.
type workloadPod struct {
	fleet.Replica
	workload fleet.WorkloadID
	// givenBack means that it is no longer detached, and its ReplicaSet has not adopted it yet.
	givenBack bool
	runsToEnd bool
}

func replicaOf(pod *corev1.Pod) fleet.Replica {
	since, isReady := readySince(pod)
	if isReady && since.IsZero() {
		since = pod.CreationTimestamp.Time
	}
	hasPreStop := func(c corev1.Container) bool { return c.Lifecycle != nil && c.Lifecycle.PreStop != nil }
	return fleet.Replica{
		Name: pod.Name, UID: string(pod.UID), Node: pod.Spec.NodeName,
		Created:       pod.CreationTimestamp.UTC(),
		ReadySince:    since.UTC(),
		Unschedulable: whyUnschedulable(pod),
		Terminating:   pod.DeletionTimestamp != nil,
		Detached:      isDetached(pod),
		PreStop:       slices.ContainsFunc(pod.Spec.Containers, hasPreStop),
		Sleep:         preStopSleep(pod),
	}
}

// preStopSleep returns the longest sleep among a pod's preStop hooks, or 0 if one of them does something else.
func preStopSleep(pod *corev1.Pod) (longest time.Duration) {
	for _, c := range pod.Spec.Containers {
		if c.Lifecycle == nil || c.Lifecycle.PreStop == nil {
			continue
		}
		if c.Lifecycle.PreStop.Sleep == nil {
			return 0
		}
		longest = max(longest, seconds(c.Lifecycle.PreStop.Sleep.Seconds))
	}
	return longest
}

func sortReplicas(replicas []fleet.Replica) {
	slices.SortFunc(replicas, func(a, b fleet.Replica) int { return strings.Compare(a.Name, b.Name) })
}

// namespaceWatch is the watch on the pods of one namespace.
type namespaceWatch struct {
	*lazyWatch[workloadPod]
	stop context.CancelFunc

	// The lock of replicaWatches guards these.
	wantedBy map[string][]fleet.WorkloadID // by watcher
	unused   *time.Timer                   // set while wantedBy is empty
}

func (w *namespaceWatch) trimPod(full *corev1.Pod) *workloadPod {
	pod := &workloadPod{Replica: replicaOf(full), workload: workloadOf(full), runsToEnd: runsToEnd(full)}
	// A pod that is given back has no controller for a moment. Its workload must not seem to have lost it.
	old := w.get(keyOf(full))
	if pod.workload.Kind == fleet.KindPod && old != nil && old.UID == pod.UID && (old.Detached || old.givenBack) {
		pod.workload, pod.givenBack = old.workload, true
	}
	return pod
}

func workloadKey(id fleet.WorkloadID) string { return id.Kind + "/" + id.Name }

func (w *namespaceWatch) replicasOf(id fleet.WorkloadID) []fleet.Replica {
	replicas := []fleet.Replica{}
	for _, pod := range w.find(workloadKey(id)) {
		// An operator may also own pods that make a backup or the like, and those serve nothing.
		if !pod.runsToEnd {
			replicas = append(replicas, pod.Replica)
		}
	}
	slices.SortFunc(replicas, func(a, b fleet.Replica) int { return cmp.Or(fleet.NewestFirst(a, b), cmp.Compare(a.Name, b.Name)) })
	return replicas
}

// replicaWatches shares one watch of each namespace between all who ask for its pods.
type replicaWatches struct {
	client  *Client
	changed func(watcher string)
	linger  time.Duration

	mu         sync.Mutex
	namespaces map[string]*namespaceWatch
}

// newReplicaWatches also tells the watchers when the objects of their workloads change.
func (c *Client) newReplicaWatches(objects *workloadObjects, changed func(watcher string)) *replicaWatches {
	r := &replicaWatches{client: c, changed: changed, linger: namespaceLinger, namespaces: map[string]*namespaceWatch{}}
	for _, controllers := range []*lazyWatch[controller]{objects.deployments, objects.statefulSets} {
		controllers.changed = func(c *controller) { r.workloadChanged(c.id) }
		controllers.staleChanged = r.allChanged
	}
	objects.pdbs.changed = func(p *disruptionBudget) { r.namespaceChanged(p.namespace) }
	return r
}

// WatchReplicas returns, from a cache, the pods of these workloads on all nodes. It never waits: a workload is missing
// from the result until its pods have been read, and while its watch is broken. Each call replaces what watcher
// watches, and no ids end that. podsChanged gets watcher when one of these workloads has been read, and when its
// pods, its Deployment or StatefulSet, or a PDB of its namespace change.
func (k *Cluster) WatchReplicas(watcher string, ids []fleet.WorkloadID) map[fleet.WorkloadID][]fleet.Replica {
	watches := k.replicas.want(k.ctx, watcher, ids)
	replicas := make(map[fleet.WorkloadID][]fleet.Replica, len(ids))
	for _, id := range ids {
		k.objects.pdbs.start(k.ctx)
		if controllers := k.objects.controllersOf(id.Kind); controllers != nil {
			controllers.start(k.ctx)
		}
		if w := watches[id.Namespace]; w.current() {
			replicas[id] = w.replicasOf(id)
		}
	}
	return replicas
}

// want records what a watcher watches, and returns the watches of those namespaces.
func (r *replicaWatches) want(ctx context.Context, watcher string, ids []fleet.WorkloadID) map[string]*namespaceWatch {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range r.namespaces {
		delete(w.wantedBy, watcher)
	}
	watches := map[string]*namespaceWatch{}
	for _, id := range ids {
		if r.namespaces[id.Namespace] == nil {
			r.namespaces[id.Namespace] = r.startWatch(ctx, id.Namespace)
		}
		w := r.namespaces[id.Namespace]
		w.wantedBy[watcher] = append(w.wantedBy[watcher], id)
		watches[id.Namespace] = w
	}
	for namespace, w := range r.namespaces {
		switch used := len(w.wantedBy) > 0; {
		case used && w.unused != nil:
			w.unused.Stop()
			w.unused = nil
		case !used && w.unused == nil:
			w.unused = time.AfterFunc(r.linger, func() { r.stopIfUnused(namespace) })
		}
	}
	return watches
}

func (r *replicaWatches) startWatch(ctx context.Context, namespace string) *namespaceWatch {
	ctx, stop := context.WithCancel(fleet.WithPriority(ctx, fleet.Background))
	w := &namespaceWatch{stop: stop, wantedBy: map[string][]fleet.WorkloadID{}}
	api := cache.NewListWatchFromClient(r.client.core.RESTClient(), "pods", namespace, unfinishedPods)
	w.lazyWatch = newLazyWatch(r.client, "pods in namespace "+namespace, api, w.trimPod)
	w.indexKey = func(pod *workloadPod) string { return workloadKey(pod.workload) }
	w.changed = func(pod *workloadPod) { r.workloadChanged(pod.workload) }
	w.staleChanged = func() { r.namespaceChanged(namespace) }
	w.start(ctx)
	return w
}

func (r *replicaWatches) stopIfUnused(namespace string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w := r.namespaces[namespace]; w != nil && len(w.wantedBy) == 0 {
		w.stop()
		delete(r.namespaces, namespace)
	}
}

// put stores the reply to one of our own requests, if the pod's namespace is watched.
func (r *replicaWatches) put(pod *corev1.Pod) {
	r.mu.Lock()
	w := r.namespaces[pod.Namespace]
	r.mu.Unlock()
	if w != nil && !Finished(pod) {
		w.put(pod)
	}
}

func (r *replicaWatches) workloadChanged(id fleet.WorkloadID) {
	r.notify(id.Namespace, func(wanted []fleet.WorkloadID) bool { return slices.Contains(wanted, id) })
}

func (r *replicaWatches) namespaceChanged(namespace string) {
	r.notify(namespace, func([]fleet.WorkloadID) bool { return true })
}

func (r *replicaWatches) allChanged() {
	r.mu.Lock()
	namespaces := slices.Collect(maps.Keys(r.namespaces))
	r.mu.Unlock()
	for _, namespace := range namespaces {
		r.namespaceChanged(namespace)
	}
}

// notify calls changed, with no lock held, for the watchers of a namespace that the change concerns.
func (r *replicaWatches) notify(namespace string, concerns func(wanted []fleet.WorkloadID) bool) {
	var watchers []string
	r.mu.Lock()
	if w := r.namespaces[namespace]; w != nil {
		for watcher, wanted := range w.wantedBy {
			if concerns(wanted) {
				watchers = append(watchers, watcher)
			}
		}
	}
	r.mu.Unlock()
	for _, watcher := range watchers {
		r.changed(watcher)
	}
}
