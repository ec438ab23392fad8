package gcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"

	"node-recycler/internal/fleet"
)

// alreadyDeleted is the error of a deletion whose VM someone else deleted first. That counts as success.
const alreadyDeleted = "RESOURCE_NOT_FOUND"

// Delete asks for the VM with this id to be deleted, and returns the operation. It fails with
// fleet.ErrGone if no VM has that id. A delete-only role cannot verify that: the id may be out
// of date while the node's VM is still running.
//
// Compute's delete has no precondition, so the request names the VM by its id, which can never
// match a replacement. If Compute rejects the id, the name is used, but only right after a
// look-up has shown that the name still belongs to this VM. With Shrink the group deletes
// the VM, and a group takes only a name.
func (c *Cloud) Delete(ctx context.Context, n *fleet.Node, d fleet.Deletion) (operation string, err error) {
	id := d.InstanceID
	ref, err := parseProviderID(n.ProviderID)
	if err != nil {
		return "", err
	}
	if !isID(id) {
		return "", fmt.Errorf("delete VM %s: %w: %.40q is not an instance id; grant %s so that it can be looked up", ref, fleet.ErrRefused, id, permGet)
	}
	if d.Shrink != "" {
		operation, err = c.shrink(ctx, ref, d)
	} else {
		operation, err = c.sendDelete(ctx, ref.zoneRef, id, d)
		if rejectsID(err) {
			operation, err = c.deleteByName(ctx, ref, d, err)
		}
	}
	if err != nil {
		return "", fmt.Errorf("delete VM %s (id %s): %w", ref, id, err)
	}
	return operation, nil
}

// rejectsID reports whether err may be about the id, rather than about the VM.
func rejectsID(err error) bool {
	e := apiErrorOf(err)
	invalid := e.status == http.StatusBadRequest && errors.Is(e, fleet.ErrRefused) &&
		!e.hasReason("resourceNotReady", "invalidResourceUsage", "resourceInUseByAnotherResource")
	return invalid || errors.Is(e, fleet.ErrGone)
}

func (c *Cloud) deleteByName(ctx context.Context, ref vmRef, d fleet.Deletion, rejection error) (string, error) {
	switch err := c.confirmID(ctx, ref, d.InstanceID); {
	case errors.Is(err, fleet.ErrDenied):
		return "", fmt.Errorf("%w; without %s we cannot check which VM has its name now", rejection, permGet)
	case err != nil:
		return "", err
	}
	return c.sendDelete(ctx, ref.zoneRef, ref.name, d)
}

// confirmID fails with fleet.ErrGone unless the name belongs to the VM with this id.
func (c *Cloud) confirmID(ctx context.Context, ref vmRef, id string) error {
	vm, err := c.get(ctx, ref)
	if err == nil && vm.ID != id {
		return fmt.Errorf("%w: its name now belongs to VM %s", fleet.ErrGone, vm.ID)
	}
	return err
}

func (c *Cloud) sendDelete(ctx context.Context, zone zoneRef, nameOrID string, d fleet.Deletion) (string, error) {
	req := &computepb.DeleteInstanceRequest{Project: zone.project, Zone: zone.zone, Instance: nameOrID, RequestId: optional(d.RequestID)}
	op, err := c.startOperation(ctx, d.Confirm, func(ctx context.Context, api *clients) (*compute.Operation, error) {
		return api.instances.Delete(ctx, req, noRetry())
	})
	if err != nil {
		return "", err
	}
	// Check the result now, because a role that may not poll has no other way to see a failure.
	if _, err := operationResult(op, alreadyDeleted); err != nil {
		return "", err
	}
	return op.GetName(), nil
}

// Poll reports whether a deletion has succeeded.
func (c *Cloud) Poll(ctx context.Context, n *fleet.Node, operation string) (done bool, err error) {
	ref, err := parseProviderID(n.ProviderID)
	if err != nil {
		return false, err
	}
	if m := shrinkPattern.FindStringSubmatch(operation); m != nil {
		return c.pollShrink(ctx, ref, m[1], m[2])
	}
	if !operationPattern.MatchString(operation) {
		return false, fmt.Errorf("%w: %.100q is not the name of an operation", fleet.ErrGone, operation)
	}
	op, err := c.getOperation(ctx, ref.zoneRef, operation)
	if err != nil {
		return false, pollError(fmt.Errorf("get operation %s: %w", operation, err))
	}
	done, err = operationResult(op, alreadyDeleted)
	if err != nil {
		return false, fmt.Errorf("delete VM %s: %w", ref, err)
	}
	return done, nil
}

// pollError removes fleet.ErrRefused. Only the poll was refused, and the deletion may still be running.
func pollError(err error) error {
	if errors.Is(err, fleet.ErrRefused) {
		return errors.New(err.Error())
	}
	return err
}
