package kube

import (
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"node-recycler/internal/fleet"
)

// WhyNotStartFirst says why it is not safe to start a copy of the pod before the
// pod is evicted. It returns "" if that is safe.
func (r *WorkloadReader) WhyNotStartFirst(ctx context.Context, pod *corev1.Pod) (string, error) {
	o := ownerOf(pod)
	switch {
	case o.deployment() == "":
		return notOfDeployment, nil
	case IsDetached(pod):
		return "its pod is already detached", nil
	case pod.GenerateName != o.name+"-": // ownerOf needs that once the pod is detached.
		return "its pod was not created by its ReplicaSet", nil
	case r.client.IsSelf(pod):
		return "it is this controller", nil
	case optOut(pod) != "":
		return "its pod has " + optOut(pod), nil
	case pinned(&pod.Spec):
		return "its pod is pinned to its node", nil
	case slices.ContainsFunc(pod.Spec.Tolerations, matchesCordon):
		return "it tolerates the cordon, so its copy could start on the same node", nil
	}
	if topology := avoidsItself(pod); topology != "" {
		return "its pod anti-affinity on " + topology + " would keep its copy from starting", nil
	}
	for _, check := range []func(context.Context, *corev1.Pod) (string, error){r.excludedByDeployment, r.excludedByVolumes, r.excludedBySelectors} {
		if why, err := check(ctx, pod); why != "" || err != nil {
			return why, err
		}
	}
	if !active(pod) || !ready(pod) {
		return "its pod is not Ready", nil
	}
	return "", nil
}

// copyCanCome reports whether the Deployment of a detached pod wants a pod, and its ReplicaSet may create one.
func (r *WorkloadReader) copyCanCome(ctx context.Context, o owner) (bool, error) {
	d, err := r.deployment(ctx, o)
	if err != nil || d.DeletionTimestamp != nil || d.Spec.Replicas != nil && *d.Spec.Replicas == 0 {
		return false, fleet.IgnoreGone(err)
	}
	replicaSet, err := r.replicaSet(ctx, o)
	if err != nil {
		return true, fleet.IgnoreGone(err) // After a rollout, another ReplicaSet creates the copy.
	}
	return !slices.ContainsFunc(replicaSet.Status.Conditions, func(c appsv1.ReplicaSetCondition) bool {
		return c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue
	}), nil
}

func (r *WorkloadReader) excludedByDeployment(ctx context.Context, pod *corev1.Pod) (string, error) {
	o := ownerOf(pod)
	replicaSet, err := r.replicaSet(ctx, o)
	var d *appsv1.Deployment
	if err == nil {
		d, err = r.deployment(ctx, o)
	}
	switch {
	case errors.Is(err, fleet.ErrGone), err == nil && !metav1.IsControlledBy(replicaSet, d):
		return notOfDeployment, nil
	case err != nil:
		return "", err
	case optOut(d) != "":
		return "its Deployment has " + optOut(d), nil
	case d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return "its strategy is Recreate", nil
	case d.Spec.Strategy.RollingUpdate != nil && roundedUp(d.Spec.Strategy.RollingUpdate.MaxSurge, 1) == 0:
		return "its maxSurge is 0", nil
	case d.Spec.Template.Spec.NodeName != "":
		return "its pod is pinned to its node", nil
	case d.Spec.Paused:
		return "its Deployment is paused", nil
	case d.DeletionTimestamp != nil:
		return "its Deployment is being deleted", nil
	case d.Status.ObservedGeneration < d.Generation, d.Status.UpdatedReplicas < d.Status.Replicas:
		return "its Deployment is in the middle of a rollout", nil
	}
	return "", nil
}

func (r *WorkloadReader) excludedByVolumes(ctx context.Context, pod *corev1.Pod) (string, error) {
	for _, v := range pod.Spec.Volumes {
		if v.AWSElasticBlockStore != nil || v.GCEPersistentDisk != nil && !v.GCEPersistentDisk.ReadOnly {
			return "its volume " + v.Name + " is a disk that two nodes cannot share", nil
		}
		if v.PersistentVolumeClaim == nil {
			continue
		}
		name := v.PersistentVolumeClaim.ClaimName
		claim, err := r.claim(ctx, pod.Namespace, name)
		if fleet.IgnoreGone(err) != nil {
			return "", err
		}
		if err != nil || !shareable(claim.Spec.AccessModes) {
			return "two nodes cannot share its PersistentVolumeClaim " + name, nil
		}
	}
	return "", nil
}

// excludedBySelectors finds a Service or a PDB that would no longer select the pod once it is detached.
func (r *WorkloadReader) excludedBySelectors(ctx context.Context, pod *corev1.Pod) (string, error) {
	pdbs, err := r.pdbsOf(ctx, pod.Namespace, pod.Labels)
	if err != nil {
		return "", err
	}
	for _, pdb := range pdbs {
		requirements, _ := pdb.selector.Requirements()
		if slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Key() == hashLabel }) {
			return "PDB " + pdb.Name + " selects on " + hashLabel, nil
		}
	}
	services, err := r.servicesOf(ctx, pod.Namespace, pod.Labels)
	if err != nil {
		return "", err
	}
	for _, s := range services {
		if _, ok := s.Spec.Selector[hashLabel]; ok {
			return "Service " + s.Name + " selects on " + hashLabel, nil
		}
	}
	return "", nil
}
