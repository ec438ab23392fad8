package gcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"

	"node-recycler/internal/fleet"
)

// startOperation sends a request that changes something. confirm, if it is not nil, is called
// right before the request, and can prevent it.
func (c *Cloud) startOperation(ctx context.Context, confirm func() error, send func(context.Context, *clients) (*compute.Operation, error)) (*computepb.Operation, error) {
	op, err := call(ctx, c, "", func(ctx context.Context, api *clients) (*compute.Operation, error) {
		if confirm != nil {
			if err := confirm(); err != nil {
				return nil, notSentError{err}
			}
		}
		return send(ctx, api)
	})
	switch {
	case err != nil:
		return nil, err
	case !operationPattern.MatchString(op.Name()):
		return nil, errors.New("the response names no operation")
	}
	return op.Proto(), nil
}

// optional returns nil for an empty text, so that the SDK leaves the parameter out.
func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func (c *Cloud) getOperation(ctx context.Context, zone zoneRef, name string) (*computepb.Operation, error) {
	return call(ctx, c, "", func(ctx context.Context, api *clients) (*computepb.Operation, error) {
		return api.operations.Get(ctx, &computepb.GetZoneOperationRequest{Project: zone.project, Zone: zone.zone, Operation: name}, noRetry())
	})
}

// operationResult reads an operation. DONE alone does not mean success. Errors with the
// harmless codes are ignored.
func operationResult(op *computepb.Operation, harmless ...string) (done bool, err error) {
	if op.GetStatus() != computepb.Operation_DONE {
		return false, nil
	}
	var failures []string
	listed := op.GetError().GetErrors()
	for _, e := range listed {
		if !slices.Contains(harmless, e.GetCode()) {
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
