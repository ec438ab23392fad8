package gcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"node-recycler/internal/fleet"
)

// startOperation sends a request that changes something. confirm, if it is not nil, is called
// right before the request, and can prevent it.
func (c *Cloud) startOperation(ctx context.Context, confirm func() error, send func(context.Context, *compute.Service) (*compute.Operation, error)) (*compute.Operation, error) {
	op, err := call(ctx, c, "", func(ctx context.Context, api *compute.Service) (*compute.Operation, error) {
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
	case !operationPattern.MatchString(op.Name):
		return nil, errors.New("the response names no operation")
	}
	return op, nil
}

// optional returns a parameter of a request, or none if its value is empty.
func optional(name, value string) []googleapi.CallOption {
	if value == "" {
		return nil
	}
	return []googleapi.CallOption{googleapi.QueryParameter(name, value)}
}

func (c *Cloud) getOperation(ctx context.Context, zone zoneRef, name string) (*compute.Operation, error) {
	return call(ctx, c, "", func(ctx context.Context, api *compute.Service) (*compute.Operation, error) {
		return api.ZoneOperations.Get(zone.project, zone.zone, name).Context(ctx).Do()
	})
}

// operationResult reads an operation. DONE alone does not mean success. Errors with the
// harmless codes are ignored.
func operationResult(op *compute.Operation, harmless ...string) (done bool, err error) {
	if op.Status != "DONE" {
		return false, nil
	}
	var failures []string
	listed := orEmpty(op.Error).Errors
	for _, e := range listed {
		if e := orEmpty(e); !slices.Contains(harmless, e.Code) {
			failures = append(failures, e.Code+": "+e.Message)
		}
	}
	if status := op.HttpErrorStatusCode; len(listed) == 0 && (status >= http.StatusBadRequest || op.Error != nil) {
		failures = append(failures, fmt.Sprintf("HTTP %d %s", status, op.HttpErrorMessage))
	}
	if len(failures) > 0 {
		return false, fmt.Errorf("%w: the operation failed: %s", fleet.ErrRefused, oneLine(strings.Join(failures, "; ")))
	}
	return true, nil
}
