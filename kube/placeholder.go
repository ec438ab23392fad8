package kube

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"node-recycler/internal/fleet"
)

const (
	placeholderLabel  = "node-recycler/placeholder"
	forNodeAnnotation = "node-recycler/for-node"
	forPodAnnotation  = "node-recycler/for-pod"
	avoidsAnnotation  = "node-recycler/avoids-nodes"

	// PlaceholderSelector is the label selector of placeholders.
	PlaceholderSelector = placeholderLabel + "=true"
	// PlaceholderCommand is the argument of a placeholder's container. The pause image ignores it.
	PlaceholderCommand = "placeholder"
	nonRootUser        = 65532
)

// PlaceholderOptions say how the pods that hold room are made.
type PlaceholderOptions struct{ Image, PriorityClass string }

// unusableClass returns the error for a PriorityClass with which no placeholders are made.
func unusableClass(problem string) error {
	return fmt.Errorf("%w: %s; set PLACEHOLDER_PRIORITY_CLASS to a class with the value -10 and preemptionPolicy Never, or set MAKE_ROOM=false", fleet.ErrRefused, problem)
}

// refusal converts the API server's answer to a new placeholder. It says what to do if the PriorityClass is the cause.
// It has to read the message: the Priority admission plugin answers with a plain Forbidden that has no
// cause or field, as RBAC and quotas do, and the controller has no right to read PriorityClasses.
// If the wording changes, the pod is still refused, and only the advice is lost.
func (o PlaceholderOptions) refusal(err error) error {
	switch {
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "no PriorityClass with name"):
		return unusableClass(fmt.Sprintf("their PriorityClass %q does not exist", o.PriorityClass))
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "value of PreemptionPolicy"):
		return unusableClass(fmt.Sprintf("their PriorityClass %q would let them preempt other pods", o.PriorityClass))
	}
	return admissionError(err)
}

func isPlaceholder(pod *corev1.Pod) bool { return pod.Labels[placeholderLabel] == "true" }

func placeholderName(podUID string) string { return Name + "-placeholder-" + podUID }

// newPlaceholder returns a pod that needs the same room as pod, on any node but its own and those in avoid.
func (c *Client) newPlaceholder(pod *corev1.Pod, node *corev1.Node, avoid []string, volumes nodeTerms, pullSecrets []corev1.LocalObjectReference) *corev1.Pod {
	terms := requiredTerms(&pod.Spec).and(volumes).and(otherNodes(node))
	for _, name := range avoid {
		terms = terms.and(notNamed(name))
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: c.namespace, Name: placeholderName(string(pod.UID)),
			Labels: map[string]string{
				placeholderLabel: "true",

				"sidecar.istio.io/inject":         "false",
				"istio.io/dataplane-mode":         "none",
				"kuma.io/sidecar-injection":       "disabled",
				"admission.datadoghq.com/enabled": "false",
			},
			Annotations: map[string]string{
				forNodeAnnotation: node.Name,
				forPodAnnotation:  string(pod.UID),
				avoidsAnnotation:  strings.Join(avoid, " "),
				// A node that was added for placeholders looks unneeded, and must stay until the pods come.
				autoscalerSafeToEvict: "false",
				karpenterDoNotDisrupt: "true",

				"sidecar.istio.io/inject":                "false",
				"linkerd.io/inject":                      "disabled",
				"consul.hashicorp.com/connect-inject":    "false",
				"appmesh.k8s.aws/sidecarInjectorWebhook": "disabled",
				"sidecar.opentelemetry.io/inject":        "false",
			},
			// "kubectl drain" refuses to evict a pod that has no controller.
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}},
		},
		Spec: corev1.PodSpec{
			NodeSelector: pod.Spec.NodeSelector,
			Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms},
			}},
			Tolerations: placeholderTolerations(pod, node),
			// Admission refuses a pod whose preemptionPolicy is not that of its class, so no placeholder can ever preempt.
			PreemptionPolicy:              new(corev1.PreemptNever),
			PriorityClassName:             c.placeholder.PriorityClass,
			TerminationGracePeriodSeconds: new(int64(0)),
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			ImagePullSecrets:              pullSecrets,
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(nonRootUser)), RunAsGroup: new(int64(nonRootUser)),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name: "placeholder", Image: c.placeholder.Image, Args: []string{PlaceholderCommand},
				Resources: placeholderResources(pod),
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
					Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		},
	}
}

// placeholderResources returns the requests that the scheduler counts for the pod. Huge
// pages and extended resources need a limit that equals the request.
func placeholderResources(pod *corev1.Pod) corev1.ResourceRequirements {
	r := corev1.ResourceRequirements{Requests: resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}), Limits: corev1.ResourceList{}}
	for name, quantity := range r.Requests {
		if name != corev1.ResourceCPU && name != corev1.ResourceMemory && name != corev1.ResourceEphemeralStorage {
			r.Limits[name] = quantity
		}
	}
	return r
}

// placeholderTolerations returns the pod's tolerations, without those that would let it be bound to a node that is
// cordoned or not Ready. In place of one that tolerates every taint, it tolerates the taints of the pod's node.
func placeholderTolerations(pod *corev1.Pod, node *corev1.Node) []corev1.Toleration {
	tolerations := slices.DeleteFunc(slices.Clone(pod.Spec.Tolerations), func(t corev1.Toleration) bool {
		notReady := t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable
		return matchesCordon(t) || notReady && t.Effect != corev1.TaintEffectNoExecute
	})
	if slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == "" && matchesCordon(t) }) {
		for _, taint := range node.Spec.Taints {
			if !strings.HasPrefix(taint.Key, "node.kubernetes.io/") && taint.Key != autoscalerTaint && taint.Effect != corev1.TaintEffectPreferNoSchedule {
				tolerations = append(tolerations, corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect})
			}
		}
	}
	return tolerations
}

// volumeTerms matches the nodes that can use the pod's PersistentVolumes. It leaves out
// a local volume, because no node that is added could ever use that.
func (c *Client) volumeTerms(ctx context.Context, pod *corev1.Pod, node *corev1.Node) (nodeTerms, error) {
	var all nodeTerms
	var seen []nodeTerms // Equal terms are added once, because each addition multiplies their number.
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim == nil {
			continue
		}
		terms, err := c.claimTerms(ctx, node.Name, pod.Namespace, v.PersistentVolumeClaim.ClaimName)
		if errors.Is(err, fleet.ErrDenied) {
			terms = sameZone(node)
		} else if fleet.IgnoreGone(err) != nil {
			return nil, err
		}
		if !slices.ContainsFunc(seen, func(t nodeTerms) bool { return reflect.DeepEqual(t, terms) }) {
			all, seen = all.and(terms), append(seen, terms)
		}
	}
	return all, nil
}

func (c *Client) claimTerms(ctx context.Context, node, namespace, name string) (nodeTerms, error) {
	claim, err := c.getClaim(ctx, namespace, name)
	if err != nil || claim.Spec.VolumeName == "" {
		return nil, err
	}
	volume, err := c.getVolume(ctx, claim.Spec.VolumeName)
	if err != nil || volume.Spec.NodeAffinity == nil || isLocal(volume, node) {
		return nil, err
	}
	return termsOf(volume.Spec.NodeAffinity.Required), nil
}

func (c *Client) getClaim(ctx context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, error) {
	return get(ctx, c, "get persistentvolumeclaim "+namespace+"/"+name, c.core.PersistentVolumeClaims(namespace).Get, name)
}
