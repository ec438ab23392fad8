package rig

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
)

// RunGroups makes the default pool behave as GKE's does. The pods of a deleted VM are
// gone with it. Rebuilding or adding a VM takes this long, and then it has a Ready Node.
func (r *Rig) RunGroups(rebuild time.Duration) {
	r.Compute.UpdateGroup(testenv.Pool, func(g *gce.Group) { g.RebuildAfter = rebuild })
	r.Compute.OnDelete(func(vm gce.VM) { r.RemovePodsOn(r.T, vm.Name) })
	r.Compute.OnReplace(func(_, vm gce.VM) { r.register(vm) })
	r.Compute.OnCreate(r.register)
}

// register creates the Node of a VM that still exists. As on GKE, it first deletes
// the Node of an earlier VM of that name.
func (r *Rig) register(vm gce.VM) {
	if now, ok := r.Compute.VM(vm.Name); !ok || now.ID != vm.ID {
		return
	}
	// A request that is cancelled could still land, in the next test's cluster.
	ctx, nodes := context.WithoutCancel(r.T.Context()), r.Admin.CoreV1().Nodes()
	if err := nodes.Delete(ctx, vm.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		r.T.Error(err)
	}
	if _, err := nodes.Create(ctx, NodeOf(vm), metav1.CreateOptions{}); err != nil {
		r.T.Error(err)
	}
}

// GroupSize returns the target size of the default pool's group.
func (r *Rig) GroupSize() int { return r.Compute.GroupSize(testenv.Pool) }

// Nodes returns all Nodes.
func (r *Rig) Nodes() []corev1.Node {
	r.T.Helper()
	return testenv.Must(r.Admin.CoreV1().Nodes().List(r.T.Context(), metav1.ListOptions{}))(r.T).Items
}
