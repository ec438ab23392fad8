package kube

import (
	"context"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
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
