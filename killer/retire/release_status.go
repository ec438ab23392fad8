package retire

import (
	"context"
	"errors"
	"fmt"

	"node-recycler/internal/fleet"
)

// vmStatus is what has become of the VM that is being released.
type vmStatus int

const (
	vmExists vmStatus = iota
	vmDeleting
	vmGone
	// vmAssumedGone is for a role that may only delete, and so cannot confirm it.
	vmAssumedGone
)

var errOperationFailed = errors.New("the deletion of its VM failed")

// status asks the cloud about the deletion, or else about the VM. It returns the
// VM only with vmExists.
func (r *release) status(ctx context.Context, n *node) (vmStatus, fleet.VM, error) {
	operation := n.progress().Operation
	if operation != "" {
		switch done, err := n.vms.Cloud(n.Cloud()).Poll(ctx, n.Node, operation); {
		case done:
			return vmGone, fleet.VM{}, nil
		case err == nil:
			return vmDeleting, fleet.VM{}, nil
		case errors.Is(err, fleet.ErrRefused):
			return vmExists, fleet.VM{}, fmt.Errorf("%w: %w", errOperationFailed, err)
		case !errors.Is(err, fleet.ErrGone) && !errors.Is(err, fleet.ErrDenied):
			return vmExists, fleet.VM{}, fmt.Errorf("follow the deletion of its VM: %w", err)
		}
	}
	switch vm, err := n.vms.Lookup(ctx, n.Node); {
	case fleet.IgnoreGone(err) != nil:
		return vmExists, fleet.VM{}, fmt.Errorf("look up its VM: %w", err)
	case err != nil, vm.ID != n.State.VM.ID && !vm.Assumed:
		return vmGone, fleet.VM{}, nil
	case vm.Assumed && (vm.ID != n.State.VM.ID || operation != ""):
		return vmAssumedGone, fleet.VM{}, nil
	default:
		return vmExists, vm, nil
	}
}

// recordGone remembers that the VM is gone, and reports it if we deleted it.
func (r *release) recordGone(n *node, status vmStatus) {
	r.gone = status
	if n.progress().RequestID == "" || r.unsent {
		return
	}
	message := "VM deleted"
	if status == vmAssumedGone {
		message = "VM deletion accepted; the role cannot confirm it"
	}
	n.emit(n.event(fleet.ReasonVMDeleted, message))
}
