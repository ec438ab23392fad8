package kube

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"

	"node-recycler/internal/fleet"
)

const (
	// criticalPriority is the priority of system-cluster-critical, which is above any user's class.
	criticalPriority = 2_000_000_000
	// autoscalerEvictsDaemon is the annotation with which a DaemonSet's pod asks to be evicted from a node that is removed.
	autoscalerEvictsDaemon = "cluster-autoscaler.kubernetes.io/enable-ds-eviction"
)

// trimmedPod is what we keep of a pod.
type trimmedPod struct {
	pod             fleet.Pod
	claims          []string
	argoAnnotations map[string]string
}

func (c *Client) trimPod(full *corev1.Pod) *trimmedPod {
	t := &trimmedPod{claims: claims(full), argoAnnotations: argoAnnotations(full.Annotations), pod: fleet.Pod{
		Namespace:       full.Namespace,
		Name:            full.Name,
		UID:             string(full.UID),
		Labels:          full.Labels,
		Owner:           ownerOf(full).String(),
		Workload:        workloadOf(full),
		Priority:        priorityOf(full),
		Created:         full.CreationTimestamp.UTC(),
		Grace:           corev1.DefaultTerminationGracePeriodSeconds * time.Second,
		StaysOnNode:     staysOnNode(full),
		OfDaemonSet:     ownerOf(full).kind == "DaemonSet",
		EvictedLast:     ownerOf(full).kind == "DaemonSet" && full.Annotations[autoscalerEvictsDaemon] == "true",
		RunsToEnd:       runsToEnd(full),
		Constrained:     constrained(&full.Spec),
		Claims:          persistentClaims(full),
		DataPolicy:      dataPolicyOf(full.Annotations),
		NoCopy:          whyPodHasNoCopy(full),
		Pending:         full.Status.Phase == corev1.PodPending,
		Finished:        Finished(full),
		Disrupted:       slices.ContainsFunc(full.Status.Conditions, isDisruptionTarget),
		Critical:        critical(full),
		Self:            c.IsSelf(full),
		ToleratesCordon: slices.ContainsFunc(full.Spec.Tolerations, matchesCordon),
		Pinned:          pinned(&full.Spec),
		Detached:        isDetached(full) && full.Labels[detachedLabel] == c.namespace,
	}}
	if full.Status.StartTime != nil {
		t.pod.Started = full.Status.StartTime.UTC()
	}
	if since, ok := readySince(full); ok {
		t.pod.Startup = max(time.Second, since.Sub(t.pod.Created)) // Both times are whole seconds, and 0 means not Ready.
	}
	if grace := full.Spec.TerminationGracePeriodSeconds; grace != nil {
		t.pod.Grace = seconds(*grace)
	}
	if full.DeletionTimestamp != nil {
		t.pod.Deletion = full.DeletionTimestamp.UTC()
	}
	if grace := full.DeletionGracePeriodSeconds; grace != nil {
		t.pod.DeletionGrace = seconds(*grace)
	}
	if !isPlaceholder(full) && hasRun(full) {
		t.pod.Protected, t.pod.ProtectedUntil = c.reader.podProtection(full)
	}
	return t
}

func isDisruptionTarget(c corev1.PodCondition) bool {
	return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
}

// seconds is limited to 68 years, so that a huge grace period cannot overflow.
func seconds(n int64) time.Duration { return time.Duration(min(n, math.MaxInt32)) * time.Second }

// IsSelf reports whether this process runs in the pod.
func (c *Client) IsSelf(pod *corev1.Pod) bool {
	return pod.Name == c.podName && pod.Namespace == c.podNamespace
}

// staysOnNode reports whether the pod is a DaemonSet's pod, a mirror pod or a placeholder, which no drain removes.
func staysOnNode(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	owner := metav1.GetControllerOfNoCopy(pod)
	return mirror || isPlaceholder(pod) || owner != nil && owner.Kind == "DaemonSet"
}

// Finished reports whether the pod has succeeded or failed.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func runsToEnd(pod *corev1.Pod) bool {
	return pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
}

func active(pod *corev1.Pod) bool { return !Finished(pod) && pod.DeletionTimestamp == nil }

func readySince(pod *corev1.Pod) (time.Time, bool) {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue {
			return c.LastTransitionTime.Time, true
		}
	}
	return time.Time{}, false
}

func ready(pod *corev1.Pod) bool {
	_, ok := readySince(pod)
	return ok
}

// whyUnschedulable returns the scheduler's message if it has found no node for the pod, not even by preemption.
func whyUnschedulable(pod *corev1.Pod) string {
	if pod.Spec.NodeName != "" || pod.Status.NominatedNodeName != "" {
		return ""
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			return cmp.Or(c.Message, "the scheduler gives no reason")
		}
	}
	return ""
}

func priorityOf(pod *corev1.Pod) int32 { return ptr.Deref(pod.Spec.Priority, 0) }

func critical(pod *corev1.Pod) bool {
	class := pod.Spec.PriorityClassName
	return class == "system-cluster-critical" || class == "system-node-critical" || priorityOf(pod) >= criticalPriority
}

func matchesCordon(t corev1.Toleration) bool {
	key := t.Key == corev1.TaintNodeUnschedulable || t.Key == "" && t.Operator == corev1.TolerationOpExists
	return key && t.Value == "" && (t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
}

// podsAt returns the pods, sorted, without the protections that have expired by now.
func podsAt(trimmed []*trimmedPod, now time.Time) []fleet.Pod {
	pods := make([]fleet.Pod, len(trimmed))
	for i, t := range trimmed {
		pods[i] = t.pod
		if !t.pod.ProtectedUntil.IsZero() && !now.Before(t.pod.ProtectedUntil) {
			pods[i].Protected, pods[i].ProtectedUntil = "", time.Time{}
		}
	}
	slices.SortFunc(pods, func(a, b fleet.Pod) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return pods
}

func onNode(node string) fields.Selector { return fields.OneTermEqualSelector("spec.nodeName", node) }

// EachPod lists pods a page at a time. An error begins with what.
func (c *Client) EachPod(ctx context.Context, what, namespace string, opts metav1.ListOptions, visit func(*corev1.Pod)) error {
	return EachPage(ctx, c, what, opts, c.core.Pods(namespace).List, func(page *corev1.PodList) {
		for i := range page.Items {
			visit(&page.Items[i])
		}
	})
}

// firstPod returns the first pod that matches, or nil. It keeps no other pod, and reads no further page.
func (c *Client) firstPod(ctx context.Context, namespace, selector string, matches func(*corev1.Pod) bool) (found *corev1.Pod, err error) {
	opts := metav1.ListOptions{LabelSelector: selector, Limit: largePageSize}
	err = EachPage(ctx, c, "list pods in namespace "+namespace, opts, c.core.Pods(namespace).List, func(page *corev1.PodList) {
		for i := range page.Items {
			if matches(&page.Items[i]) {
				found, page.Continue = &page.Items[i], ""
				return
			}
		}
	})
	return found, err
}

// findPod reads one pod with a list, because the controller may not get pods. It may fail with fleet.ErrGone.
func (c *Client) findPod(ctx context.Context, namespace, name string) (found *corev1.Pod, err error) {
	what := "find pod " + namespace + "/" + name
	opts := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}
	err = c.EachPod(ctx, what, namespace, opts, func(pod *corev1.Pod) { found = pod })
	if err == nil && found == nil {
		err = fmt.Errorf("%s: %w", what, fleet.ErrGone)
	}
	return found, err
}

// eachPodOn makes a consistent read, for which an older API server reads every
// pod of the cluster from etcd.
func (c *Client) eachPodOn(ctx context.Context, node string, visit func(*corev1.Pod)) error {
	return c.eachPodOnAt(ctx, node, "", visit)
}

func (c *Client) eachPodOnAt(ctx context.Context, node, resourceVersion string, visit func(*corev1.Pod)) error {
	if err := checkNodeName(node); err != nil {
		return err
	}
	opts := metav1.ListOptions{FieldSelector: onNode(node).String(), Limit: largePageSize, ResourceVersion: resourceVersion}
	return c.EachPod(backgroundUnlessUrgent(ctx), fmt.Sprintf("list pods of node %q", node), metav1.NamespaceAll, opts, visit)
}

// ListPods reads a node's pods from the API server.
func (c *Client) ListPods(ctx context.Context, node string) ([]fleet.Pod, error) {
	return c.listPodsAt(ctx, node, "")
}

// PollPods reads a node's pods from the API server's cache, which is cheap and may lag a little.
func (c *Client) PollPods(ctx context.Context, node string) ([]fleet.Pod, error) {
	return c.listPodsAt(ctx, node, "0")
}

func (c *Client) listPodsAt(ctx context.Context, node, resourceVersion string) ([]fleet.Pod, error) {
	var pods []*trimmedPod
	if err := c.eachPodOnAt(ctx, node, resourceVersion, func(pod *corev1.Pod) { pods = append(pods, c.trimPod(pod)) }); err != nil {
		return nil, err
	}
	return podsAt(pods, time.Now()), nil
}
