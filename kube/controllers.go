package kube

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"node-recycler/internal/fleet"
)

// controller is what we keep of a Deployment or a StatefulSet.
type controller struct {
	id fleet.WorkloadID
	// workload has all that the object itself says. Its pods, their claims and their Services add the rest.
	workload  fleet.Workload
	podLabels labels.Set
}

func trimDeployment(d *appsv1.Deployment) *controller {
	c := &controller{
		id:        fleet.WorkloadID{Namespace: d.Namespace, Kind: fleet.KindDeployment, Name: d.Name},
		workload:  fleet.Workload{HasStrategy: true, NoCopy: whyDeploymentHasNoCopy(d)},
		podLabels: d.Spec.Template.Labels,
	}
	if d.DeletionTimestamp != nil {
		return c
	}
	w := &c.workload
	w.Replicas = int(ptr.Deref(d.Spec.Replicas, 1))
	w.MaxSurge, w.MaxUnavailable = rolloutLimits(d.Spec.Strategy, w.Replicas)
	w.MinReady = seconds(int64(d.Spec.MinReadySeconds))
	w.RollingOut = hasEarlierPods(d) && !d.Spec.Paused && !pastProgressDeadline(d)
	w.CreateError = createError(d)
	w.OverQuota = strings.Contains(w.CreateError, "exceeded quota")
	w.SpreadsByZone = spreadsByZone(&d.Spec.Template)
	return c
}

// rolloutLimits rounds as the Deployment controller does.
func rolloutLimits(strategy appsv1.DeploymentStrategy, replicas int) (maxSurge, maxUnavailable int) {
	if strategy.RollingUpdate == nil || replicas == 0 {
		return 0, replicas
	}
	maxSurge = roundedUp(strategy.RollingUpdate.MaxSurge, replicas)
	maxUnavailable = roundedDown(strategy.RollingUpdate.MaxUnavailable, replicas)
	if maxSurge == 0 && maxUnavailable == 0 {
		return 0, 1
	}
	return maxSurge, min(maxUnavailable, replicas)
}

// hasEarlierPods does not compare generations, because a change of the replicas alone also makes a new one.
func hasEarlierPods(d *appsv1.Deployment) bool { return d.Status.UpdatedReplicas < d.Status.Replicas }

func pastProgressDeadline(d *appsv1.Deployment) bool {
	return slices.ContainsFunc(d.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
		return c.Type == appsv1.DeploymentProgressing && c.Reason == "ProgressDeadlineExceeded"
	})
}

// createError reads the condition that a Deployment copies from its ReplicaSets.
func createError(d *appsv1.Deployment) string {
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue && c.Reason == "FailedCreate" {
			return cmp.Or(c.Message, c.Reason)
		}
	}
	return ""
}

func spreadsByZone(template *corev1.PodTemplateSpec) bool {
	return slices.ContainsFunc(template.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		countsDetached := selects(c.LabelSelector, template.Labels) && !slices.Contains(c.MatchLabelKeys, hashLabel)
		return isHardSpread(c) && c.TopologyKey != corev1.LabelHostname && countsDetached
	})
}

func trimStatefulSet(s *appsv1.StatefulSet) *controller {
	c := &controller{
		id:        fleet.WorkloadID{Namespace: s.Namespace, Kind: fleet.KindStatefulSet, Name: s.Name},
		workload:  fleet.Workload{HasStrategy: true, NoCopy: isStatefulSet},
		podLabels: s.Spec.Template.Labels,
	}
	if s.DeletionTimestamp != nil {
		return c
	}
	w := &c.workload
	w.Replicas = int(ptr.Deref(s.Spec.Replicas, 1))
	w.MinReady = seconds(int64(s.Spec.MinReadySeconds))
	w.MaxUnavailable = 1
	if rolling := s.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
		w.MaxUnavailable = max(1, roundedDown(rolling.MaxUnavailable, w.Replicas))
	}
	return c
}

// roundedUp returns a count, or a percentage of total. It returns 0 for a missing or invalid value.
func roundedUp(value *intstr.IntOrString, total int) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(value, total, true)
	return n
}

// roundedDown is roundedUp with the other rounding.
func roundedDown(value *intstr.IntOrString, total int) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(value, total, false)
	return n
}
