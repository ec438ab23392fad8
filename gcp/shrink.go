package gcp

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"node-recycler/internal/fleet"
)

// shrinkPattern matches what Delete returns with Shrink: the VM's id, and the group's operation
// if there is one. It is stored on the Node.
var shrinkPattern = regexp.MustCompile(`^shrink/([0-9]+)/(` + operationSyntax + `)?$`)

// shrink has the VM's group delete it, which lowers the group's size.
func (c *Cloud) shrink(ctx context.Context, vm vmRef, d fleet.Deletion) (string, error) {
	group, err := parseZonalGroup(d.Shrink)
	if err != nil {
		return "", err
	}
	m, err := c.listMembers(ctx, group)
	if errors.Is(err, fleet.ErrGone) {
		m = nil // only the look-up below can say that the VM is gone
	} else if err != nil {
		return "", err
	}
	// The request takes only a name, so this look-up comes last.
	if err := c.confirmID(ctx, vm, d.InstanceID); err != nil {
		return "", err
	}
	handle := "shrink/" + d.InstanceID + "/"
	switch {
	case group.location == vm.zone && m[vm.name] == "DELETING":
		return handle, nil
	case group.location != vm.zone || !m.has(vm.name):
		// The group would skip the VM and report success.
		return "", fmt.Errorf("%w: it is not a member of instance group %s", fleet.ErrRefused, group.name)
	}
	op, err := c.deleteMember(ctx, group, vm.name, d.RequestID, d.Confirm)
	if e := apiErrorOf(err); errors.Is(e, fleet.ErrGone) {
		return "", fmt.Errorf("%w: %s", fleet.ErrRefused, e.message) // the group is gone, and the VM may not be
	}
	if err == nil {
		_, err = operationResult(op)
	}
	if err != nil {
		return "", err
	}
	return handle + op.GetName(), nil
}

// pollShrink reports whether the VM with this id is gone. A group's operation is done as soon
// as the deletion is scheduled, so it is read only to wait for that, and to see a failure.
func (c *Cloud) pollShrink(ctx context.Context, vm vmRef, id, operation string) (bool, error) {
	var unreadable error
	if operation != "" {
		switch op, err := c.getOperation(ctx, vm.zoneRef, operation); {
		case errors.Is(err, fleet.ErrGone), errors.Is(err, fleet.ErrDenied):
			unreadable = fmt.Errorf("get operation %s: %w", operation, err)
		case err != nil:
			return false, pollError(fmt.Errorf("get operation %s: %w", operation, err))
		default:
			if scheduled, err := operationResult(op); err != nil {
				return false, fmt.Errorf("delete VM %s: %w", vm, err)
			} else if !scheduled {
				return false, nil
			}
		}
	}
	switch err := c.confirmID(ctx, vm, id); {
	case errors.Is(err, fleet.ErrGone):
		return true, nil
	case err != nil:
		return false, pollError(err)
	}
	return false, unreadable
}
