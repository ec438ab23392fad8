package kube

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
)

const (
	// steadyWatch is how long a watch must last to show that watching works.
	steadyWatch = time.Minute
	// endsToWarn is how many watches must end in a row, with no steady one between them, to cause a warning.
	endsToWarn = 3
)

// rateLimitBackoff is the reflector's delay after a 429, at most 5 seconds with its jitter.
// The default grows to a minute, in which a 30-second preemption notice could pass unseen.
var rateLimitBackoff = wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Steps: 4, Cap: 4 * time.Second, Jitter: 0.25}

var errWatchEnded = errors.New("the watch has ended")

// watcher keeps a store up to date with client-go's reflector, and knows when it is not.
type watcher[T any] struct {
	store[T]
	client   *Client
	what     string // such as "nodes"
	api      *cache.ListWatch
	pageSize int64
	// staleChanged is called when the watch stops working, and when it works again.
	staleChanged func()
	// lazy means that it is part of a lazyWatch, so no interruption depends on it.
	lazy bool

	failure    atomic.Pointer[error]
	lastWorked atomic.Pointer[time.Time] // when the latest run of failures began
	filled     atomic.Bool               // a list has succeeded
	synced     chan struct{}             // closed once a watch has been opened
	ends       atomic.Int64              // watches that have ended since the last steady one
	warned     bool
}

func newWatcher[T any](c *Client, what string, api *cache.ListWatch, trim func(metav1.Object) *T, same func(a, b *T) bool) *watcher[T] {
	return &watcher[T]{
		store:  store[T]{trim: trim, same: same, changed: func(*T) {}, index: map[string][]*T{}},
		client: c, what: what, api: api, pageSize: pageSize, staleChanged: func() {}, synced: make(chan struct{}),
	}
}

func sameValue[T any](a, b *T) bool { return reflect.DeepEqual(a, b) }

// list stores every object, and returns the version to watch from. It holds one
// page of full objects at a time, and may run beside the watch. The read is
// consistent if minVersion is empty.
func (w *watcher[T]) list(ctx context.Context, minVersion string) (version string, err error) {
	listed, known := map[string]bool{}, w.advance("")
	getPage := func(ctx context.Context, opts metav1.ListOptions) (metav1.ListInterface, error) {
		page, err := w.api.ListWithContext(ctx, opts)
		if err != nil {
			return nil, err
		}
		return meta.ListAccessor(page)
	}
	err = EachPage(ctx, w.client, "list "+w.what, metav1.ListOptions{ResourceVersion: minVersion, Limit: w.pageSize}, getPage, func(page metav1.ListInterface) {
		if version == "" && older(page.GetResourceVersion(), known) {
			w.forgetVersions()
		}
		version = cmp.Or(version, page.GetResourceVersion())
		_ = meta.EachListItem(page.(runtime.Object), func(item runtime.Object) error { // This fails only for what is not a list.
			listed[keyOf(item.(metav1.Object))] = true
			w.put(item.(metav1.Object))
			return nil
		})
	})
	if err == nil {
		w.finishList(listed, version)
		w.filled.Store(true)
	}
	return version, err
}

// run calls listAndWatch again and again until ctx ends.
func (w *watcher[T]) run(ctx context.Context, from string) {
	for failures := 1; ctx.Err() == nil; failures, from = failures+1, "" {
		began := time.Now()
		w.listAndWatch(ctx, from)
		if time.Since(began) > steadyWatch {
			failures = 1
		}
		w.retryDelay().Wait(ctx, failures)
	}
}

func (w *watcher[T]) retryDelay() backoff.Backoff {
	delay := backoff.Backoff{First: 250 * time.Millisecond, Max: 10 * time.Second}
	if w.lazy && errors.Is(w.stale(), fleet.ErrDenied) {
		delay.Max = 5 * time.Minute // Each attempt may list everything, and a role seldom changes.
	}
	return delay
}

// pagedListWatch turns off streaming lists, so that the reflector uses our list
// on every API server. Its own lists would hold all the full objects at once.
type pagedListWatch struct{ *cache.ListWatch }

func (pagedListWatch) IsWatchListSemanticsUnSupported() bool { return true }

// listAndWatch watches from a version, or from a new list, until another list is needed.
func (w *watcher[T]) listAndWatch(ctx context.Context, from string) {
	list := func(ctx context.Context, _ metav1.ListOptions) (_ runtime.Object, err error) {
		version := from
		if version == "" {
			version, err = w.list(ctx, "")
		}
		return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}, err
	}
	source := pagedListWatch{&cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: w.open}}
	steady := time.AfterFunc(steadyWatch, func() {
		if w.ends.Swap(0) >= endsToWarn && w.stale() == nil {
			w.client.log.Infof("Watching %s again", w.what)
		}
	})
	defer steady.Stop()
	err := cache.NewReflectorWithOptions(source, nil, &w.store, cache.ReflectorOptions{Name: w.what, Backoff: &rateLimitBackoff}).ListAndWatchWithContext(ctx)
	if ctx.Err() != nil {
		return
	}
	// The reflector returns nil if a watch was accepted, and then closed at once or ended with an error event.
	if err == nil && w.ends.Add(1) == endsToWarn {
		w.client.log.Warnf("Watches of %s keep ending early, so changes are seen late; check the API server and any proxy in front of it", w.what)
	}
	w.setFailure(cmp.Or(err, errWatchEnded))
}

// open starts one watch request.
func (w *watcher[T]) open(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	bounded, cancel := context.WithTimeout(ctx, seconds(*opts.TimeoutSeconds)+requestTimeout)
	unanswered := time.AfterFunc(requestTimeout, cancel)
	defer unanswered.Stop()
	stream, err := w.api.WatchWithContext(bounded, opts)
	// client-go returns an empty watch, and no error, after a timeout or a reset.
	if reflect.TypeOf(stream) == reflect.TypeOf(watch.NewEmptyWatch()) {
		err = errors.New("the connection was closed")
	}
	err = w.client.recordResult(ctx, "watch "+w.what, err)
	if err == nil && !closed(w.synced) {
		close(w.synced)
	}
	if utilnet.IsConnectionRefused(err) {
		// The reflector would keep watching from the same version, but etcd may be
		// restored while the server is down. Without the cause, it lists again.
		err = errors.New(err.Error())
	}
	if ctx.Err() == nil {
		w.setFailure(err)
	}
	return stream, err
}

// stale returns the reason why the store may lack others' changes, or nil.
func (w *watcher[T]) stale() error {
	if err := w.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// setFailure records the latest result. It warns once, until the watch works again.
func (w *watcher[T]) setFailure(err error) {
	wasStale := w.stale() != nil
	if !wasStale {
		w.lastWorked.Store(new(time.Now()))
	}
	w.failure.Store(&err)
	switch routine := errors.Is(err, errWatchEnded) || expired(err); {
	case err == nil && w.warned:
		w.warned = false
		w.client.log.Infof("Watching %s again", w.what)
	case err != nil && !routine && !w.warned:
		w.warned = true
		w.client.log.WithError(err).Warnf("Cannot watch %s; trying again", w.what)
	}
	if wasStale != (err != nil) {
		w.staleChanged()
	}
}
