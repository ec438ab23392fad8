package kube

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// expendableMaxAge is how long one answer of HasExpendablePods is relied on.
const expendableMaxAge = 5 * time.Minute

// expendablePods is the last answer of HasExpendablePods.
type expendablePods struct {
	found bool
	at    time.Time
}

// HasExpendablePods reports whether a pod with a negative priority runs anywhere, placeholders aside. An
// ordinary pod can preempt it and a placeholder cannot, so there may be room although a placeholder finds none.
func (k *Cluster) HasExpendablePods(ctx context.Context) (bool, error) {
	if last := k.expendable.Load(); last != nil && time.Since(last.at) < expendableMaxAge {
		return last.found, nil
	}
	expendable := func(pod corev1.Pod) bool { return priorityOf(&pod) < 0 && !isPlaceholder(&pod) }
	opts := metav1.ListOptions{FieldSelector: "status.phase=" + string(corev1.PodRunning), Limit: largePageSize}
	found := false
	err := EachPage(backgroundUnlessUrgent(ctx), k.Client, "list running pods", opts, k.core.Pods(metav1.NamespaceAll).List, func(page *corev1.PodList) {
		if slices.ContainsFunc(page.Items, expendable) {
			found, page.Continue = true, ""
		}
	})
	if err == nil {
		k.expendable.Store(&expendablePods{found, time.Now()})
	}
	return found, err
}
