package retire

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// deleteNode removes the pod objects and the Node of a VM that is gone. It keeps
// a Node that a replacement has taken over.
func (r *release) deleteNode(ctx context.Context, n *node) (result, error) {
	if r.gone == vmGone && n.KnowsVM() {
		if err := r.removeTerminatingPods(ctx, n); err != nil {
			return result{}, fmt.Errorf("remove its pod objects: %w", err)
		}
	}
	vm, err := n.vms.Lookup(ctx, n.Node)
	switch {
	case fleet.IgnoreGone(err) != nil:
		return result{}, fmt.Errorf("look for a replacement: %w", err)
	case err == nil && vm.ID != n.State.VM.ID && (vm.Running || vm.Assumed):
		r.successor = vm
		return stopFor(plan.NodeReused), nil
	case !n.KnowsVM():
		return stopFor(plan.NodeReused), nil
	case r.nodeDeleted:
		return waitUntil(n.now().Add(recheck)), nil // a finalizer holds it, and the plan says which
	}
	if err := fleet.IgnoreGone(n.nodes.DeleteNode(ctx, n.Node)); err != nil {
		n.pending = &pendingWrite{retirement: n.State.Retirement}
		return result{}, fmt.Errorf("delete the Node: %w", err)
	}
	r.nodeDeleted = true
	n.replan()
	return n.again(nil)
}

// removeTerminatingPods removes the pod objects that no kubelet will ever finish,
// so that their StatefulSets can start them elsewhere at once.
func (r *release) removeTerminatingPods(ctx context.Context, n *node) error {
	pods, err := n.pods.ListPods(ctx, n.name)
	pods = slices.DeleteFunc(pods, func(p fleet.Pod) bool { return !p.Terminating() })
	errs := make([]error, len(pods))
	n.pods.Parallel(ctx, len(pods), func(ctx context.Context, i int) {
		// A new boot means that a kubelet runs on the Node again.
		if latest := n.nodes.Node(n.name); latest == nil || latest.BootID == n.BootID {
			errs[i] = fleet.IgnoreGone(n.pods.DeletePod(ctx, pods[i], 0))
		}
	})
	err = errors.Join(err, errors.Join(errs...))
	if fleet.Permanent(err) {
		return nil // Kubernetes removes them a minute after the Node
	}
	return err
}

// afterNodeGone decides how a retirement ends whose Node is gone. The cloud's own
// controller often removes the Node before our deletion of the VM is confirmed.
func (r *release) afterNodeGone(ctx context.Context, n *node) (result, error) {
	r.nodeGoneAt = fleet.Earliest(r.nodeGoneAt, n.now())
	if n.progress().RequestID != "" && r.gone == vmExists && n.now().Sub(r.nodeGoneAt) < giveUpAfter {
		switch status, vm, err := r.status(ctx, n); {
		case fleet.Permanent(err):
			return stopFor(plan.NodeRemoved), nil
		case err != nil:
			return result{}, err
		case status == vmDeleting, status == vmExists && !vm.Running && !vm.Assumed:
			return r.poll(n), nil
		case status != vmExists:
			r.recordGone(n, status)
		}
	}
	if r.gone == vmExists {
		return stopFor(plan.NodeRemoved), nil
	}
	return stopFor(plan.NodeDeleted), nil
}
