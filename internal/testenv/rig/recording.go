package rig

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"node-recycler/internal/testenv"
)

// change is one state of an object.
type change[T metav1.Object] struct {
	object T
	// initial means that the object was like this when the recording began.
	initial, deleted bool
	seen             time.Time
}

// recording keeps every change to the objects of one resource, until the test ends.
type recording[T metav1.Object] struct {
	r   *Rig
	api *cache.ListWatch

	mu  sync.Mutex
	all []change[T]
}

func record[T metav1.Object](r *Rig, client cache.Getter, resource string) *recording[T] {
	r.T.Helper()
	rec := &recording[T]{r: r, api: cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything())}
	objects, version := rec.list()
	for _, o := range objects {
		rec.all = append(rec.all, change[T]{object: o, initial: true, seen: time.Now()})
	}
	events := testenv.Must(watchtools.NewRetryWatcherWithContext(r.T.Context(), version, rec.api))(r.T)
	go func() {
		for e := range events.ResultChan() {
			if o, ok := e.Object.(T); ok {
				rec.mu.Lock()
				rec.all = append(rec.all, change[T]{object: o, deleted: e.Type == watch.Deleted, seen: time.Now()})
				rec.mu.Unlock()
			}
		}
	}()
	return rec
}

func (rec *recording[T]) list() (objects []T, version string) {
	t := rec.r.T
	t.Helper()
	list := testenv.Must(rec.api.ListWithContext(t.Context(), metav1.ListOptions{}))(t)
	for _, o := range testenv.Must(meta.ExtractList(list))(t) {
		objects = append(objects, o.(T))
	}
	return objects, list.(metav1.ListInterface).GetResourceVersion()
}

// changes returns the changes so far, once they include the present state of every object.
func (rec *recording[T]) changes() (all []change[T]) {
	rec.r.T.Helper()
	objects, _ := rec.list()
	rec.r.Eventually("the watch to catch up", func() bool {
		rec.mu.Lock()
		defer rec.mu.Unlock()
		all = slices.Clone(rec.all)
		return !slices.ContainsFunc(objects, func(o T) bool {
			return !slices.ContainsFunc(all, func(c change[T]) bool { return c.object.GetResourceVersion() == o.GetResourceVersion() })
		})
	})
	return all
}
