package kube

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"node-recycler/internal/fleet"
)

// Workloads describes pods of one node, by their UID. It reads Deployments only with
// startFirst. If it may not read something, it returns the rest together with fleet.ErrDenied.
func (k *Cluster) Workloads(ctx context.Context, node string, pods []fleet.Pod, startFirst bool) (map[string]fleet.Workload, error) {
	r, workloads := k.NewWorkloadReader(), make(map[string]fleet.Workload, len(pods))
	var denied error
	for _, pod := range pods {
		var w fleet.Workload
		if pod.Detached {
			w.Deployment = pod.Namespace + "/" + parseOwner(pod.Owner).deployment()
		}
		if !pod.StaysOnNode && !pod.Finished && !pod.Terminating() {
			ofPDB, pdbErr := r.describePDB(ctx, pod, &w)
			var ofDeployment []*corev1.Pod
			var deploymentErr error
			if startFirst {
				ofDeployment, deploymentErr = k.describeDeployment(ctx, r, node, pod, &w)
			}
			for _, err := range []error{pdbErr, deploymentErr} {
				if err != nil && !errors.Is(err, fleet.ErrDenied) {
					return nil, err
				}
				denied = cmp.Or(denied, err)
			}
			w.Unschedulable = waitsOnlyForRoom(slices.Concat(ofPDB, ofDeployment))
		}
		workloads[pod.UID] = w
	}
	return workloads, denied
}

// describePDB fills in what the pod's PDB allows, and returns the pods of that PDB.
func (r *WorkloadReader) describePDB(ctx context.Context, pod fleet.Pod, w *fleet.Workload) ([]*corev1.Pod, error) {
	pdbs, err := r.pdbsOf(ctx, pod.Namespace, pod.Labels)
	if err != nil || len(pdbs) == 0 {
		return nil, err
	}
	members, err := r.selectPods(ctx, pod.Namespace, pdbs[0].selector.String())
	full := withUID(members, pod.UID)
	if err != nil || full == nil || !guarded(full, pdbs) {
		return nil, err
	}
	w.PDB = pod.Namespace + "/" + PDBNames(pdbs)
	if len(pdbs) == 1 {
		w.Allowed, w.AtBest = pdbs[0].allows(members)
	}
	return members, nil
}

// describeDeployment fills in the pod's Deployment, if the pod is detached or
// could be, and returns the pods of that Deployment.
func (k *Cluster) describeDeployment(ctx context.Context, r *WorkloadReader, node string, pod fleet.Pod, w *fleet.Workload) ([]*corev1.Pod, error) {
	o := parseOwner(pod.Owner)
	if o.deployment() == "" {
		return nil, nil
	}
	d, err := r.deployment(ctx, o)
	if err != nil {
		return nil, fleet.IgnoreGone(err)
	}
	selected, err := r.selectPods(ctx, d.Namespace, metav1.FormatLabelSelector(d.Spec.Selector))
	full := withUID(selected, pod.UID)
	if err != nil || full == nil {
		return nil, err
	}
	if full.Labels[detachedLabel] != k.namespace {
		if why, err := r.WhyNotStartFirst(ctx, full); why != "" || err != nil {
			return nil, err
		}
	}
	w.Deployment = keyOf(d)
	var members []*corev1.Pod
	for _, p := range selected {
		if ownerOf(p).deployment() != d.Name || IsDetached(p) {
			continue
		}
		members = append(members, p)
		if p.Spec.NodeName != node && takesPods(k.Node(p.Spec.NodeName)) && available(p, d.Spec.MinReadySeconds) {
			w.Elsewhere++
		}
	}
	return members, nil
}

func withUID(pods []*corev1.Pod, uid string) *corev1.Pod {
	if i := slices.IndexFunc(pods, func(p *corev1.Pod) bool { return string(p.UID) == uid }); i >= 0 {
		return pods[i]
	}
	return nil
}

func available(pod *corev1.Pod, minReadySeconds int32) bool {
	since, ok := readySince(pod)
	return ok && active(pod) && (minReadySeconds == 0 || time.Since(since) >= seconds(int64(minReadySeconds)))
}

// waitsOnlyForRoom reports whether one of the pods is unschedulable, and no other is starting.
func waitsOnlyForRoom(pods []*corev1.Pod) (waits bool) {
	for _, pod := range pods {
		if active(pod) && !ready(pod) {
			if !unschedulable(pod) {
				return false
			}
			waits = true
		}
	}
	return waits
}

// LastLocalBackend returns the namespace/name of a Service that sends external traffic only to
// local pods, and whose Ready pods on nodes in the load balancers are all among these pods.
func (k *Cluster) LastLocalBackend(ctx context.Context, _ string, pods []fleet.Pod) (string, error) {
	r, leaving := k.NewWorkloadReader(), map[string]bool{}
	for _, pod := range pods {
		leaving[pod.UID] = true
	}
	serving := func(p *corev1.Pod) bool { return active(p) && ready(p) }
	staying := func(p *corev1.Pod) bool {
		n := k.Node(p.Spec.NodeName)
		return serving(p) && !leaving[string(p.UID)] && n != nil && !n.Excluded && !n.Removing
	}
	for _, pod := range pods {
		services, err := r.servicesOf(ctx, pod.Namespace, pod.Labels)
		if err != nil {
			return "", err
		}
		for _, s := range services {
			if s.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal {
				continue
			}
			backends, err := r.selectPods(ctx, s.Namespace, labels.FormatLabels(s.Spec.Selector))
			if err != nil {
				return "", err
			}
			if full := withUID(backends, pod.UID); full != nil && serving(full) && !slices.ContainsFunc(backends, staying) {
				return keyOf(&s), nil
			}
		}
	}
	return "", nil
}
