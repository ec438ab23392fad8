package kube

import (
	"context"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"node-recycler/internal/fleet"
)

const hashLabel = appsv1.DefaultDeploymentUniqueLabelKey

// owner is a pod's controller. Its text is stored in the ledger, as fleet.Pod.Owner.
type owner struct {
	namespace, kind, name string
	hash                  string // the pod-template-hash of a ReplicaSet that has one
}

// ownerOf returns the zero owner for a pod without a controller. A detached pod has lost
// its ownerReference, but a ReplicaSet gives its own name to its pods as their generateName.
func ownerOf(pod *corev1.Pod) owner {
	if isDetached(pod) {
		return owner{pod.Namespace, "ReplicaSet", strings.TrimSuffix(pod.GenerateName, "-"), pod.Annotations[hashAnnotation]}
	}
	ref := metav1.GetControllerOfNoCopy(pod)
	if ref == nil {
		return owner{}
	}
	o := owner{namespace: pod.Namespace, kind: ref.Kind, name: ref.Name}
	if o.kind == "ReplicaSet" {
		o.hash = pod.Labels[hashLabel]
	}
	return o
}

// workloadOf returns what the pod belongs to. A pod does not name its Deployment, so that is read from the name of its ReplicaSet.
func workloadOf(pod *corev1.Pod) fleet.WorkloadID {
	o, ref := ownerOf(pod), metav1.GetControllerOfNoCopy(pod)
	switch {
	case o.name == "":
		return fleet.WorkloadID{Namespace: pod.Namespace, Kind: fleet.KindPod, Name: pod.Name}
	case o.kind == fleet.KindStatefulSet && ref.APIVersion != appsv1.SchemeGroupVersion.String():
		// OpenKruise has a kind of the same name, which we cannot read.
		kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
		return fleet.WorkloadID{Namespace: pod.Namespace, Kind: kind.String(), Name: o.name}
	}
	return o.workload()
}

func (o owner) workload() fleet.WorkloadID {
	if name := o.deployment(); name != "" {
		return fleet.WorkloadID{Namespace: o.namespace, Kind: fleet.KindDeployment, Name: name}
	}
	return fleet.WorkloadID{Namespace: o.namespace, Kind: o.kind, Name: o.name}
}

// String returns namespace/kind/name, followed by /hash if there is one.
func (o owner) String() string {
	return strings.TrimRight(strings.Join([]string{o.namespace, o.kind, o.name, o.hash}, "/"), "/")
}

func parseOwner(text string) owner {
	parts := strings.Split(text+"///", "/")
	return owner{parts[0], parts[1], parts[2], parts[3]}
}

// deployment returns the name of the Deployment that would give a ReplicaSet this name, or "".
func (o owner) deployment() string {
	if name, ok := strings.CutSuffix(o.name, "-"+o.hash); ok && o.hash != "" {
		return name
	}
	return ""
}

// selector matches all of the owner's pods, and may match others.
func (o owner) selector() string {
	switch {
	case o.hash != "":
		return hashLabel + "=" + o.hash
	case o.kind == "StatefulSet":
		return appsv1.StatefulSetPodNameLabel
	}
	return ""
}

// Recovering returns the namespace/name of a pod of one of these owners that was created
// at since or later, and is not Ready yet. It ignores Jobs, and returns "" if there is none.
func (c *Client) Recovering(ctx context.Context, owners []string, since time.Time) (string, error) {
	since = since.Truncate(time.Second) // A creation time has no fractions of a second.
	recovering := func(pod *corev1.Pod) bool {
		o := ownerOf(pod)
		return !pod.CreationTimestamp.Time.Before(since) && active(pod) && !ready(pod) && o.name != "" && o.kind != "Job" && slices.Contains(owners, o.String())
	}
	listed := map[string]bool{}
	for _, text := range owners {
		o := parseOwner(text)
		list := o.namespace + "/" + o.selector()
		if o.name == "" || o.kind == "Job" || listed[list] {
			continue
		}
		listed[list] = true
		if pod, err := c.firstPod(backgroundUnlessUrgent(ctx), o.namespace, o.selector(), recovering); err != nil {
			return "", err
		} else if pod != nil {
			return keyOf(pod), nil
		}
	}
	return "", nil
}
