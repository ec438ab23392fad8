package kube

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"node-recycler/internal/fleet"
)

// criticalPriority is that of system-cluster-critical; no user class reaches it.
const criticalPriority = 2_000_000_000

// trimmedPod is a fleet.Pod whose protection may run out.
type trimmedPod struct {
	pod            fleet.Pod
	protectedUntil time.Time
}

func (c *Client) trimPod(full *corev1.Pod) *trimmedPod {
	t := &trimmedPod{pod: fleet.Pod{
		Namespace:       intern(full.Namespace),
		Name:            full.Name,
		UID:             string(full.UID),
		Created:         full.CreationTimestamp.UTC(),
		Grace:           corev1.DefaultTerminationGracePeriodSeconds * time.Second,
		StaysOnNode:     StaysOnNode(full),
		Finished:        Finished(full),
		Critical:        critical(full),
		Self:            c.IsSelf(full),
		ToleratesCordon: toleratesCordon(full),
	}}
	if grace := full.Spec.TerminationGracePeriodSeconds; grace != nil {
		t.pod.Grace = seconds(*grace)
	}
	if full.DeletionTimestamp != nil {
		t.pod.Deletion = full.DeletionTimestamp.UTC()
	}
	if grace := full.DeletionGracePeriodSeconds; grace != nil {
		t.pod.DeletionGrace = seconds(*grace)
	}
	t.pod.Protected, t.protectedUntil = protection(full)
	return t
}

// seconds stops at 68 years, so that a grace of "for ever" overflows nothing.
func seconds(n int64) time.Duration { return time.Duration(min(n, math.MaxInt32)) * time.Second }

// IsSelf reports whether this process runs in the pod.
func (c *Client) IsSelf(pod *corev1.Pod) bool {
	return pod.Name == c.podName && pod.Namespace == c.podNamespace
}

// StaysOnNode reports whether the pod is a DaemonSet's or a mirror pod, which no drain removes.
func StaysOnNode(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	owner := metav1.GetControllerOfNoCopy(pod)
	return mirror || owner != nil && owner.Kind == "DaemonSet"
}

// Finished reports whether the pod has succeeded or failed.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func critical(pod *corev1.Pod) bool {
	class := pod.Spec.PriorityClassName
	return class == "system-cluster-critical" || class == "system-node-critical" ||
		pod.Spec.Priority != nil && *pod.Spec.Priority >= criticalPriority
}

func toleratesCordon(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		key := t.Key == corev1.TaintNodeUnschedulable || t.Key == "" && t.Operator == corev1.TolerationOpExists
		return key && t.Value == "" && (t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
	})
}

// protection returns the annotation that asks not to disrupt the pod, and when
// that runs out, if it does.
func protection(pod *corev1.Pod) (string, time.Time) {
	for _, key := range [...]string{fleet.DoNotDisrupt, karpenterDoNotDisrupt} {
		if fleet.IsTrue(pod.Annotations[key]) {
			return key, time.Time{}
		}
	}
	if strings.EqualFold(strings.TrimSpace(pod.Annotations[autoscalerSafeToEvict]), "false") {
		return autoscalerSafeToEvict + "=false", time.Time{}
	}
	for _, key := range [...]string{fleet.DoNotDisrupt, karpenterDoNotDisrupt} {
		if d, err := time.ParseDuration(strings.TrimSpace(pod.Annotations[key])); err == nil && d > 0 {
			if pod.Status.StartTime == nil {
				return key, time.Time{} // its time has yet to begin
			}
			return key, pod.Status.StartTime.UTC().Add(d)
		}
	}
	return "", time.Time{}
}

// podsAt returns the pods as they stand now, in a stable order.
func podsAt(trimmed []*trimmedPod, now time.Time) []fleet.Pod {
	pods := make([]fleet.Pod, len(trimmed))
	for i, t := range trimmed {
		pods[i] = t.pod
		if !t.protectedUntil.IsZero() && !now.Before(t.protectedUntil) {
			pods[i].Protected = ""
		}
	}
	slices.SortFunc(pods, func(a, b fleet.Pod) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return pods
}

// onNode selects a node's pods. One page holds them all.
func onNode(node string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String(), Limit: 500}
}

// EachPod lists pods a page at a time. An error begins with what.
func (c *Client) EachPod(ctx context.Context, what, namespace string, opts metav1.ListOptions, visit func(*corev1.Pod)) error {
	return EachPage(ctx, c, what, opts, c.core.Pods(namespace).List, func(page *corev1.PodList) {
		for i := range page.Items {
			visit(&page.Items[i])
		}
	})
}

// eachPodOn makes a consistent read, for which an older API server reads every
// pod of the cluster from etcd.
func (c *Client) eachPodOn(ctx context.Context, node string, visit func(*corev1.Pod)) error {
	if err := checkNodeName(node); err != nil {
		return err
	}
	return c.EachPod(backgroundUnlessUrgent(ctx), fmt.Sprintf("list pods of node %q", node), metav1.NamespaceAll, onNode(node), visit)
}

// ListPods reads a node's pods from the API server.
func (c *Client) ListPods(ctx context.Context, node string) ([]fleet.Pod, error) {
	var pods []*trimmedPod
	if err := c.eachPodOn(ctx, node, func(pod *corev1.Pod) { pods = append(pods, c.trimPod(pod)) }); err != nil {
		return nil, err
	}
	return podsAt(pods, time.Now()), nil
}

// podWatches are the watches on the nodes that are being drained.
type podWatches struct {
	ctx     context.Context // the Cluster's: a watch outlives the call that starts it
	changed func(node string)

	mu     sync.Mutex
	byNode map[string]*podWatch
}

type podWatch struct {
	watcher[trimmedPod, *corev1.PodList]
	stop context.CancelFunc
	// hadClaims means that some pod seen here had a persistent volume.
	hadClaims atomic.Bool
}

func (p *podWatches) get(node string) *podWatch {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byNode[node]
}

// WatchPods returns a node's pods from a cache. The first call fills that and
// starts a watch. While the watch is broken, each call asks the API server.
func (k *Cluster) WatchPods(ctx context.Context, node string) ([]fleet.Pod, error) {
	var err error
	w := k.pods.get(node)
	if w == nil {
		w, err = k.startPodWatch(ctx, node)
	} else if w.broken() != nil {
		_, err = w.list(ctx)
	}
	if err != nil {
		return nil, err
	}
	return podsAt(w.values(), time.Now()), nil
}

func (k *Cluster) startPodWatch(ctx context.Context, node string) (*podWatch, error) {
	if err := checkNodeName(node); err != nil {
		return nil, err
	}
	w := &podWatch{}
	trim := func(o metav1.Object) *trimmedPod {
		pod := o.(*corev1.Pod)
		if len(claims(pod)) > 0 {
			w.hadClaims.Store(true)
		}
		return k.trimPod(pod)
	}
	// The first list is the call's result, and no change.
	w.mirror = newMirror(trim, func(a, b *trimmedPod) bool { return *a == *b }, func(string) {})
	w.client, w.what, w.api, w.opts = k.Client, fmt.Sprintf("pods of node %q", node), k.core.Pods(metav1.NamespaceAll), onNode(node)
	// Any version will do, as the watch brings the rest. That lets every API server
	// answer from its index by node, so many drains can begin at once.
	w.opts.ResourceVersion = "0"
	from, err := w.list(ctx)
	if err != nil {
		return nil, err
	}
	w.opts.ResourceVersion = ""
	w.turned = func() { k.pods.changed(node) }
	w.changed = func(string) { k.pods.changed(node) }

	k.pods.mu.Lock()
	defer k.pods.mu.Unlock()
	if k.pods.byNode[node] == nil {
		var watching context.Context
		watching, w.stop = context.WithCancel(k.pods.ctx)
		k.pods.byNode[node] = w
		go w.run(watching, from, func() {})
	}
	return w, nil
}

// UnwatchPods ends the watch on a node's pods, if there is one.
func (k *Cluster) UnwatchPods(node string) {
	k.pods.mu.Lock()
	defer k.pods.mu.Unlock()
	if w := k.pods.byNode[node]; w != nil {
		w.stop()
		delete(k.pods.byNode, node)
	}
}
