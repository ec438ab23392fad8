package kube

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"node-recycler/internal/fleet"
)

// staleLimit is how long a store is still relied on when its watch has stopped working.
const staleLimit = 3 * time.Second

// lazyWatch is a watcher that makes no request until it is needed. It then runs in the
// background, so a caller that stops waiting for it loses nothing that has been read.
type lazyWatch[T any] struct {
	*watcher[T]
	started  sync.Once
	answered chan struct{} // closed once the first list has succeeded or failed
}

// newLazyWatch trims objects of the API type O to a T.
func newLazyWatch[O metav1.Object, T any](c *Client, what string, api *cache.ListWatch, trim func(O) *T) *lazyWatch[T] {
	trimObject := func(o metav1.Object) *T { return trim(o.(O)) }
	w := newWatcher(c, what, api, trimObject, sameValue)
	w.lazy = true
	return &lazyWatch[T]{watcher: w, answered: make(chan struct{})}
}

// newClusterWatch returns a lazyWatch of all objects of a resource.
func newClusterWatch[O metav1.Object, T any](c *Client, group rest.Interface, resource string, trim func(O) *T) *lazyWatch[T] {
	api := cache.NewListWatchFromClient(group, resource, metav1.NamespaceAll, fields.Everything())
	return newLazyWatch(c, resource, api, trim)
}

// start keeps the store up to date until ctx ends. Only the first call does anything.
func (w *lazyWatch[T]) start(ctx context.Context) {
	w.started.Do(func() { go w.listAndRun(ctx) })
}

func (w *lazyWatch[T]) listAndRun(ctx context.Context) {
	from, err := w.list(ctx, "")
	if err != nil {
		from = ""
	}
	if ctx.Err() == nil {
		w.setFailure(err)
	}
	close(w.answered)
	w.staleChanged()
	w.run(ctx, from)
}

// await waits for the first list. It returns an error unless the store can be relied on.
func (w *lazyWatch[T]) await(ctx context.Context) error {
	if !closed(w.answered) {
		select {
		case <-w.answered:
		case <-ctx.Done():
			return fmt.Errorf("list %s: %w", w.what, ctx.Err())
		}
	}
	err := w.stale()
	switch {
	case errors.Is(err, fleet.ErrDenied):
		return err
	case w.filled.Load() && (err == nil || time.Since(*w.lastWorked.Load()) < staleLimit):
		return nil
	case err == nil:
		return fmt.Errorf("list %s: %w", w.what, errWatchEnded)
	}
	return err
}

// current reports whether the store has been filled, and its watch works.
func (w *lazyWatch[T]) current() bool { return w.filled.Load() && w.stale() == nil }

// readable reports whether the store has been filled, and we have the rights to keep it up to date.
func (w *lazyWatch[T]) readable() bool {
	return w.filled.Load() && !errors.Is(w.stale(), fleet.ErrDenied)
}
