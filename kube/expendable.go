package kube

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// expendableMaxAge is how long one answer of HasExpendablePods is relied on.
const expendableMaxAge = 5 * time.Minute

// expendablePods is the last read of HasExpendablePods. Its result is set when done is closed.
type expendablePods struct {
	began time.Time
	done  chan struct{}
	found bool
	err   error
}

func (e *expendablePods) outdated() bool {
	return e == nil || closed(e.done) && (e.err != nil || time.Since(e.began) >= expendableMaxAge)
}

// HasExpendablePods reports whether a pod with a negative priority runs anywhere, placeholders aside. An
// ordinary pod can preempt it and a placeholder cannot, so there may be room although a placeholder finds none.
func (k *Cluster) HasExpendablePods(ctx context.Context) (bool, error) {
	// The list can be long. All drains share it, and it goes on when one of them stops waiting.
	last, next := k.expendable.Load(), &expendablePods{began: time.Now(), done: make(chan struct{})}
	if last.outdated() && k.expendable.CompareAndSwap(last, next) {
		go func() {
			defer close(next.done)
			next.found, next.err = k.findExpendablePod()
		}()
	}
	read := k.expendable.Load()
	select {
	case <-ctx.Done():
		return false, fmt.Errorf("list running pods: %w", ctx.Err())
	case <-read.done:
		return read.found, read.err
	}
}

func (k *Cluster) findExpendablePod() (bool, error) {
	expendable := func(pod corev1.Pod) bool { return priorityOf(&pod) < 0 && !isPlaceholder(&pod) }
	opts := metav1.ListOptions{FieldSelector: "status.phase=" + string(corev1.PodRunning), Limit: largePageSize}
	found := false
	err := EachPage(backgroundUnlessUrgent(k.ctx), k.Client, "list running pods", opts, k.core.Pods(metav1.NamespaceAll).List, func(page *corev1.PodList) {
		if slices.ContainsFunc(page.Items, expendable) {
			found, page.Continue = true, ""
		}
	})
	return found, err
}
