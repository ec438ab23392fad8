package kube

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	minBackoff = 250 * time.Millisecond
	maxBackoff = 10 * time.Second
	// minWatchLife to twice as long is what we ask the server to keep a watch for.
	minWatchLife = 5 * time.Minute
	// A watch that ends sooner than this has failed.
	shortWatch = time.Second
)

var errHungUp = errors.New("the connection was closed")

type objectList interface {
	metav1.ListInterface
	runtime.Object
}

type watchable[L objectList] interface {
	List(ctx context.Context, opts metav1.ListOptions) (L, error)
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
}

// watcher keeps a mirror up to date.
type watcher[T any, L objectList] struct {
	*mirror[T]
	client *Client
	what   string // "nodes"
	api    watchable[L]
	opts   metav1.ListOptions
	// turned is called when the watch breaks, and when it works again.
	turned func()

	failure atomic.Pointer[error]
}

// broken returns why others' changes may be missing, if they may.
func (w *watcher[T, L]) broken() error {
	if err := w.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// list reads everything afresh, and returns the version to watch from. It may
// run beside the watch.
func (w *watcher[T, L]) list(ctx context.Context) (string, error) {
	var at string
	keys, known := map[string]bool{}, w.known()
	err := EachPage(ctx, w.client, "list "+w.what, w.opts, w.api.List, func(page L) {
		if at == "" {
			at = page.GetResourceVersion()
			w.rewind(known, parseVersion(at))
		}
		// This fails only for what is not a list.
		_ = meta.EachListItem(page, func(item runtime.Object) error {
			if o, ok := item.(metav1.Object); ok {
				keys[keyOf(o)] = true
				w.put(o)
			}
			return nil
		})
	})
	if err != nil {
		return "", err
	}
	w.listed(keys, parseVersion(at))
	return at, nil
}

// run follows changes from a version, or from a new list, until ctx ends. It
// calls synced whenever a watch has been opened.
func (w *watcher[T, L]) run(ctx context.Context, from string, synced func()) {
	for backoff := minBackoff; ; {
		var err error
		began := time.Now()
		if from == "" {
			from, err = w.list(ctx)
		}
		if err == nil {
			from, err = w.follow(ctx, from, synced)
		}
		if ctx.Err() != nil {
			return
		}
		if err == nil || time.Since(began) > time.Minute {
			backoff = minBackoff
		}
		if err == nil {
			continue
		}
		w.fail(err)
		wait := backoff - rand.N(backoff/4)
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			wait = max(wait, min(time.Duration(seconds)*time.Second, time.Minute))
		}
		if !sleep(ctx, wait) {
			return
		}
		backoff = min(2*backoff, maxBackoff)
	}
}

// follow runs one watch to its end, and returns where the next should begin:
// "" if there must be a list first.
func (w *watcher[T, L]) follow(ctx context.Context, from string, synced func()) (string, error) {
	life := minWatchLife + rand.N(minWatchLife)
	bounded, cancel := context.WithTimeout(ctx, life+requestTimeout)
	defer cancel()
	what := "watch " + w.what

	stream, err := w.open(bounded, cancel, from, life)
	if err = w.client.recordResult(ctx, what, err); err != nil {
		if apierrors.IsTooManyRequests(err) {
			return from, err // a list would only add to its load
		}
		// The server may have lost its history, or been restored, while it was away.
		return "", err
	}
	defer stream.Stop()
	w.mend()
	synced()

	opened := time.Now()
	for event := range stream.ResultChan() {
		o, ok := event.Object.(metav1.Object)
		if !ok {
			return "", w.client.recordResult(ctx, what, apierrors.FromObject(event.Object))
		}
		if event.Type != watch.Bookmark {
			w.watched(o, event.Type == watch.Deleted)
		}
		from = o.GetResourceVersion()
	}
	if time.Since(opened) < shortWatch {
		return from, fmt.Errorf("%s: %w", what, errHungUp)
	}
	return from, nil
}

func (w *watcher[T, L]) open(ctx context.Context, cancel func(), from string, life time.Duration) (watch.Interface, error) {
	opts := w.opts
	opts.Limit, opts.ResourceVersion, opts.AllowWatchBookmarks = 0, from, true
	opts.TimeoutSeconds = new(int64(life.Seconds()))

	unanswered := time.AfterFunc(requestTimeout, cancel)
	defer unanswered.Stop()
	stream, err := w.api.Watch(ctx, opts)
	if err != nil {
		return nil, err
	}
	// client-go hides a timeout or a reset behind a watch that has already ended.
	if _, ok := stream.(*watch.StreamWatcher); !ok {
		stream.Stop()
		return nil, errHungUp
	}
	return stream, nil
}

func (w *watcher[T, L]) fail(err error) {
	first := w.failure.Swap(&err) == nil
	log := w.client.log.WithError(err)
	if first && !expired(err) {
		log.Warnf("Cannot watch %s; trying again", w.what)
	} else {
		log.Debugf("Cannot watch %s; trying again", w.what)
	}
	if first {
		w.turned()
	}
}

func (w *watcher[T, L]) mend() {
	if err := w.failure.Swap(nil); err != nil {
		if !expired(*err) {
			w.client.log.Infof("Watching %s again", w.what)
		}
		w.turned()
	}
}
