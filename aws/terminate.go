package aws

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"node-recycler/internal/fleet"
)

const (
	// terminationTimeout is how long an accepted termination may have no visible effect before it
	// counts as failed. AWS's reads can be behind its writes.
	terminationTimeout = 5 * time.Minute
	// lookupTimeout limits the look-up before a termination, so that it delays the termination little.
	lookupTimeout = 5 * time.Second
)

// Delete asks the instance's group to terminate and replace it. AWS takes no request id, so the
// instance's state is used to see whether an earlier request succeeded.
func (c *Cloud) Delete(ctx context.Context, n *fleet.Node, d fleet.Deletion) (operation string, err error) {
	id := d.InstanceID
	r, at, err := c.regionOf(ctx, n)
	if err != nil {
		return "", err
	}
	if id != at.instance {
		return "", fmt.Errorf("%w: node %s runs on instance %s, not %q", fleet.ErrRefused, n.Name, at.instance, id)
	}
	if err := r.terminate(ctx, n, at, d.Confirm); err != nil {
		return "", fmt.Errorf("terminate instance %s: %w", id, err)
	}
	return id + "@" + time.Now().UTC().Format(time.RFC3339), nil
}

func (r *region) terminate(ctx context.Context, n *fleet.Node, at location, confirm func() error) error {
	alreadyTerminating := func() bool {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		i, err := r.lookupInstance(ctx, n, at)
		return errors.Is(err, fleet.ErrGone) || err == nil && i.terminating()
	}
	if alreadyTerminating() {
		return nil
	}
	// Nothing slow may happen after confirm, so fetch the credentials first, and do not let the SDK retry.
	if err := r.authenticate(ctx); err != nil {
		return err
	}
	if err := confirm(); err != nil {
		return err
	}
	_, err := call(ctx, r, r.scaling.TerminateInstanceInAutoScalingGroup,
		&autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: &at.instance, ShouldDecrementDesiredCapacity: sdk.Bool(false)},
		func(o *autoscaling.Options) { o.Retryer = sdk.NopRetryer{} })
	switch {
	case err == nil, alreadyTerminating():
		return nil
	case errors.Is(err, fleet.ErrGone): // the group is gone, but the instance may still be running
		return fmt.Errorf("%w: %s", fleet.ErrRefused, err.Error())
	}
	return err
}

// Poll reports whether the instance is terminated. A terminate hook delays that until it is completed.
func (c *Cloud) Poll(ctx context.Context, n *fleet.Node, operation string) (done bool, err error) {
	r, at, err := c.regionOf(ctx, n)
	if err != nil {
		return false, err
	}
	id, stamp, _ := strings.Cut(operation, "@")
	accepted, err := time.Parse(time.RFC3339, stamp)
	if err != nil || id != at.instance {
		return false, fmt.Errorf("operation %q on instance %s: %w", operation, at.instance, fleet.ErrGone)
	}
	i, err := r.lookupInstance(ctx, n, at)
	switch {
	case errors.Is(err, fleet.ErrGone):
		return true, nil
	case errors.Is(err, fleet.ErrRefused):
		// Remove ErrRefused, because from Poll it means that the termination itself has failed.
		return false, errors.New(err.Error())
	case err != nil:
		return false, err
	case i.terminating(), i.group != "" && i.lifecycle == "": // if its state is unknown, it may be waiting on a hook
		return false, nil
	case time.Since(accepted) > terminationTimeout:
		return false, fmt.Errorf("%w: instance %s is still %s, although its termination was accepted at %s: see its group's activity history",
			fleet.ErrRefused, id, i.state, stamp)
	}
	return false, nil
}

func (c *Cloud) regionOf(ctx context.Context, n *fleet.Node) (*region, location, error) {
	at, err := parseProviderID(n)
	if err != nil {
		return nil, at, err
	}
	r, err := c.region(ctx, at.region)
	return r, at, err
}
