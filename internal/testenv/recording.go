package testenv

import (
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// Change is one state of an object.
type Change[T metav1.Object] struct {
	Object T
	// Initial means that the object was like this when the recording began.
	Initial, Deleted bool
	Seen             time.Time
}

// Recording keeps every change to the objects of one resource, until the test ends.
type Recording[T metav1.Object] struct {
	t   testing.TB
	api *cache.ListWatch

	mu  sync.Mutex
	all []Change[T]
}

// Record starts a Recording of all namespaces.
func Record[T metav1.Object](t testing.TB, client cache.Getter, resource string) *Recording[T] {
	t.Helper()
	rec := &Recording[T]{t: t, api: cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything())}
	objects, version := rec.list()
	for _, o := range objects {
		rec.all = append(rec.all, Change[T]{Object: o, Initial: true, Seen: time.Now()})
	}
	events := Must(watchtools.NewRetryWatcherWithContext(t.Context(), version, rec.api))(t)
	go func() {
		for e := range events.ResultChan() {
			if o, ok := e.Object.(T); ok {
				rec.mu.Lock()
				rec.all = append(rec.all, Change[T]{Object: o, Deleted: e.Type == watch.Deleted, Seen: time.Now()})
				rec.mu.Unlock()
			}
		}
	}()
	return rec
}

func (rec *Recording[T]) list() (objects []T, version string) {
	t := rec.t
	t.Helper()
	list := Must(rec.api.ListWithContext(t.Context(), metav1.ListOptions{}))(t)
	for _, o := range Must(meta.ExtractList(list))(t) {
		objects = append(objects, o.(T))
	}
	return objects, list.(metav1.ListInterface).GetResourceVersion()
}

// Changes returns the changes so far, once they include the present state of every object.
func (rec *Recording[T]) Changes() (all []Change[T]) {
	rec.t.Helper()
	objects, _ := rec.list()
	Eventually(rec.t, "the watch to catch up", func() bool {
		rec.mu.Lock()
		defer rec.mu.Unlock()
		all = slices.Clone(rec.all)
		return !slices.ContainsFunc(objects, func(o T) bool {
			return !slices.ContainsFunc(all, func(c Change[T]) bool { return c.Object.GetResourceVersion() == o.GetResourceVersion() })
		})
	})
	return all
}

// RecordPods starts a Recording of all pods.
func (c *Cluster) RecordPods(t testing.TB) *Recording[*corev1.Pod] {
	t.Helper()
	return Record[*corev1.Pod](t, c.Admin.CoreV1().RESTClient(), "pods")
}

// Serving reports whether a pod is Ready and not terminating.
func Serving(pod *corev1.Pod) bool { return PodReady(pod) && pod.DeletionTimestamp == nil }

// FewestServing returns the fewest pods with the label app=name that were Serving at any one time.
func FewestServing(changes []Change[*corev1.Pod], name string) (fewest int) {
	serving := map[types.UID]bool{}
	for _, c := range changes {
		if c.Object.Labels["app"] != name {
			continue
		}
		delete(serving, c.Object.UID)
		if !c.Deleted && Serving(c.Object) {
			serving[c.Object.UID] = true
		}
		if c.Initial || len(serving) < fewest {
			fewest = len(serving)
		}
	}
	return fewest
}
