package kube

import (
	"context"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	logtest "github.com/sirupsen/logrus/hooks/test"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"node-recycler/internal/fleet"
)

// Left to itself, the reflector would repeat both of these watches without a new list.
func TestAWatchThatDoesNotReachTheServerIsStaleAndNeedsANewList(t *testing.T) {
	f := newFixture(t)
	for want, open := range map[string]cache.WatchFuncWithContext{
		"the connection was closed": func(context.Context, metav1.ListOptions) (watch.Interface, error) { return watch.NewEmptyWatch(), nil },
		"connection refused":        func(context.Context, metav1.ListOptions) (watch.Interface, error) { return nil, syscall.ECONNREFUSED },
	} {
		nodes, ended := newWatcher[int](f.client, "nodes", &cache.ListWatch{WatchFuncWithContext: open}, nil, nil), make(chan struct{})
		go func() {
			defer close(ended)
			nodes.listAndWatch(t.Context(), "1")
		}()
		f.await("the reflector to stop", ended)
		errorContains(t, nodes.stale(), want)
	}
}

// stubWatcher returns a watcher that has no API server, and its log.
func stubWatcher(open func() (watch.Interface, error)) (*watcher[int], *logtest.Hook) {
	log, logs := logtest.NewNullLogger()
	api := &cache.ListWatch{WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return open() }}
	return newWatcher[int](&Client{log: log, observe: func(fleet.Call) {}}, "nodes", api, nil, nil), logs
}

func TestThreeWatchesInARowThatEndEarlyCauseOneWarning(t *testing.T) {
	for name, end := range map[string]func(*watch.RaceFreeFakeWatcher){
		"closed":      (*watch.RaceFreeFakeWatcher).Stop,
		"error event": func(w *watch.RaceFreeFakeWatcher) { w.Error(&apierrors.NewServiceUnavailable("no").ErrStatus) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var lifetime time.Duration
				nodes, logs := stubWatcher(func() (watch.Interface, error) {
					stream := watch.NewRaceFreeFake()
					time.AfterFunc(lifetime, func() { end(stream) })
					lifetime = 0
					return stream, nil
				})
				levelsAfter := func(lifetimes ...time.Duration) (levels []string) {
					logs.Reset()
					for _, lifetime = range lifetimes {
						nodes.listAndWatch(t.Context(), "1")
					}
					for _, entry := range logs.AllEntries() {
						levels = append(levels, entry.Level.String())
					}
					return levels
				}
				equal(t, "log while some watches last", levelsAfter(0, 0, time.Hour, time.Hour, 0), nil)
				equal(t, "log after the third in a row", levelsAfter(0), []string{"warning"})
				equal(t, "log after more", levelsAfter(0, 0, 0, 0), nil)
				equal(t, "log after a watch that lasts", levelsAfter(time.Hour), []string{"info"})
				equal(t, "log when the fault returns", levelsAfter(0, 0), []string{"warning"})
			})
		})
	}
}

func TestARateLimitedWatchIsTriedAgainWithinFiveSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		last, longest := time.Now(), time.Duration(0)
		nodes, _ := stubWatcher(func() (watch.Interface, error) {
			last, longest = time.Now(), max(longest, time.Since(last))
			return nil, apierrors.NewTooManyRequests("busy", 0)
		})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		nodes.listAndWatch(ctx, "1")
		if longest < 2*time.Second || longest > 5*time.Second {
			t.Errorf("the longest wait was %s, want 2 to 5 seconds", longest)
		}
	})
}
