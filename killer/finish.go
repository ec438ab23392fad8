package killer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// finish clears up after a VM that is gone: its pod objects, then its Node. If
// a replacement has taken the Node over, only our marks go.
func (r *retirement) finish(ctx context.Context) (time.Time, error) {
	n := r.node
	if r.confirmed && n.KnowsVM() {
		if err := r.clearPods(ctx); err != nil {
			return finished, fmt.Errorf("clear its pods: %w", err)
		}
	}
	vm, err := r.lookup(ctx, n)
	if ignoreGone(err) != nil {
		return finished, fmt.Errorf("look for a replacement: %w", err)
	}
	successor := err == nil && vm.ID != n.State.VM.ID && (vm.Running || vm.Assumed)
	if successor || !n.KnowsVM() {
		marks := n.Unmarked()
		marks.State, marks.Request = fleet.State{}, fleet.Request{}
		if successor {
			marks.State = n.WithVM(vm).Unmarked().State
		}
		return r.now(), r.write(ctx, n, marks, r.outcome("its replacement has taken over the Node"))
	}

	if r.nodeDeleted {
		return r.now().Add(pulse), nil // a finalizer holds it
	}
	if err := ignoreGone(r.Cluster.DeleteNode(ctx, n)); err != nil {
		r.doubt = &doubt{retirement: n.State.Retirement}
		return finished, fmt.Errorf("delete the Node: %w", err)
	}
	r.nodeDeleted = true
	r.replan()
	return r.now(), nil
}

// clearPods drops the pod objects that a dead kubelet can never finish, so that
// StatefulSets need not wait to start them elsewhere.
func (r *retirement) clearPods(ctx context.Context) error {
	pods, err := r.Cluster.ListPods(ctx, r.name)
	pods = slices.DeleteFunc(pods, func(p fleet.Pod) bool { return !p.Terminating() })
	errs := make([]error, len(pods))
	r.routine.each(len(pods), func(i int) { errs[i] = ignoreGone(r.Cluster.DeletePod(ctx, pods[i], 0)) })
	if err = errors.Join(err, errors.Join(errs...)); lasting(err) {
		return nil // Kubernetes collects them a minute after the Node
	}
	return err
}

// outlive ends a retirement whose Node is gone. The cloud's own controller often
// removes it before a deletion of ours has been confirmed.
func (r *retirement) outlive(ctx context.Context) (time.Time, error) {
	progress := r.progress()
	if progress.RequestID != "" && !r.gone && r.now().Sub(progress.Drained) < patience {
		vm, underWay, err := r.fate(ctx)
		if err != nil && !lasting(err) {
			return finished, err
		}
		if underWay || err == nil && !r.gone && !vm.Running && !vm.Assumed {
			return r.nextPoll(), nil
		}
	}
	switch {
	case r.gone:
		r.emit(r.node, r.event(fleet.ReasonNodeDeleted, "Node deleted"))
		r.emit(r.node, r.outcome("its Node is deleted"))
	case progress.Phase != fleet.Waiting:
		r.emit(r.node, r.ended(fleet.Vanished, "Retirement ended: someone else removed the node"))
	}
	r.forget()
	return r.now(), nil
}

func (r *retirement) outcome(fate string) fleet.Event {
	if r.progress().RequestID == "" {
		return r.ended(fleet.Vanished, "Retirement ended: someone else deleted the VM, and "+fate)
	}
	return r.ended(fleet.Recycled, "Recycled: the VM is deleted, and "+fate)
}
