package gcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"

	"node-recycler/internal/fleet"
)

// Delete asks for the VM with this id to be deleted, and returns the operation. It fails with
// fleet.ErrGone if no VM has that id. A delete-only role cannot verify that: the id may be out
// of date while the node's VM is still running.
//
// Compute's delete has no precondition, so the request names the VM by its id, which can never
// match a replacement. If Compute rejects the id, the name is used, but only right after a
// look-up has shown that the name still belongs to this VM.
func (c *Cloud) Delete(ctx context.Context, n *fleet.Node, d fleet.Deletion) (operation string, err error) {
	id := d.InstanceID
	ref, err := parseProviderID(n.ProviderID)
	if err != nil {
		return "", err
	}
	if !isID(id) {
		return "", fmt.Errorf("delete VM %s: %w: %.40q is not an instance id; grant %s so that it can be looked up", ref, fleet.ErrRefused, id, permGet)
	}
	operation, err = c.sendDelete(ctx, ref.zoneRef, id, d)
	if rejectsID(err) {
		operation, err = c.deleteByName(ctx, ref, d, err)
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
	vm, err := c.get(ctx, ref)
	switch {
	case errors.Is(err, fleet.ErrDenied):
		return "", fmt.Errorf("%w; without %s we cannot check which VM has its name now", rejection, permGet)
	case err != nil:
		return "", err
	case vm.ID != d.InstanceID:
		return "", fmt.Errorf("%w: its name now belongs to VM %s", fleet.ErrGone, vm.ID)
	}
	return c.sendDelete(ctx, ref.zoneRef, ref.name, d)
}

func (c *Cloud) sendDelete(ctx context.Context, zone zoneRef, nameOrID string, d fleet.Deletion) (string, error) {
	req := &computepb.DeleteInstanceRequest{Project: zone.project, Zone: zone.zone, Instance: nameOrID}
	if d.RequestID != "" {
		req.RequestId = &d.RequestID
	}
	op, err := call(ctx, c, "", func(ctx context.Context, api *clients) (*compute.Operation, error) {
		if err := d.Confirm(); err != nil {
			return nil, notSentError{err}
		}
		return api.instances.Delete(ctx, req, noRetry())
	})
	if err != nil {
		return "", err
	}
	// Check the result now, because a role that may not poll has no other way to see a failure.
	if _, err := operationResult(op.Proto()); err != nil {
		return "", err
	}
	if op.Name() == "" {
		return "", errors.New("the response names no operation")
	}
	return op.Name(), nil
}

// Poll reports whether a deletion has succeeded.
func (c *Cloud) Poll(ctx context.Context, n *fleet.Node, operation string) (done bool, err error) {
	ref, err := parseProviderID(n.ProviderID)
	if err != nil {
		return false, err
	}
	if !operationPattern.MatchString(operation) {
		return false, fmt.Errorf("%w: %.100q is not the name of an operation", fleet.ErrGone, operation)
	}
	op, err := c.getOperation(ctx, ref.zoneRef, operation)
	if err != nil {
		err = fmt.Errorf("get operation %s: %w", operation, err)
		if errors.Is(err, fleet.ErrRefused) {
			// Only the poll was refused, and the deletion may still be running, so remove ErrRefused.
			err = errors.New(err.Error())
		}
		return false, err
	}
	if done, err = operationResult(op); err != nil {
		return false, fmt.Errorf("delete VM %s: %w", ref, err)
	}
	return done, nil
}

func (c *Cloud) getOperation(ctx context.Context, zone zoneRef, name string) (*computepb.Operation, error) {
	return call(ctx, c, "", func(ctx context.Context, api *clients) (*computepb.Operation, error) {
		return api.operations.Get(ctx, &computepb.GetZoneOperationRequest{Project: zone.project, Zone: zone.zone, Operation: name}, noRetry())
	})
}

// operationResult reads a deletion's operation. DONE alone does not mean success. A VM that
// someone else deleted first counts as deleted.
func operationResult(op *computepb.Operation) (done bool, err error) {
	if op.GetStatus() != computepb.Operation_DONE {
		return false, nil
	}
	var failures []string
	listed := op.GetError().GetErrors()
	for _, e := range listed {
		if e.GetCode() != "RESOURCE_NOT_FOUND" {
			failures = append(failures, e.GetCode()+": "+e.GetMessage())
		}
	}
	if status := op.GetHttpErrorStatusCode(); len(listed) == 0 && (status >= http.StatusBadRequest || op.GetError() != nil) {
		failures = append(failures, fmt.Sprintf("HTTP %d %s", status, op.GetHttpErrorMessage()))
	}
	if len(failures) > 0 {
		return false, fmt.Errorf("%w: the operation failed: %s", fleet.ErrRefused, oneLine(strings.Join(failures, "; ")))
	}
	return true, nil
}
