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
	// takesEffectWithin is how long an accepted termination may leave no trace on
	// the instance before it counts as failed. AWS's reads lag its writes.
	takesEffectWithin = 5 * time.Minute
	// glance bounds the look before a termination, which must not push it out of its window.
	glance = 5 * time.Second
)

// Delete has the instance's group terminate and replace it. AWS takes no request
// id, so the instance's own state tells whether an earlier request got through.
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

func (r *region) terminate(ctx context.Context, n *fleet.Node, at place, confirm func() error) error {
	alreadyTerminating := func() bool {
		ctx, cancel := context.WithTimeout(ctx, glance)
		defer cancel()
		i, err := r.instanceAt(ctx, n, at)
		return errors.Is(err, fleet.ErrGone) || err == nil && i.leaving()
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

// Poll reports whether the instance is terminated. A terminate hook can put that
// off for as long as it waits.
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
	i, err := r.instanceAt(ctx, n, at)
	switch {
	case errors.Is(err, fleet.ErrGone):
		return true, nil
	case errors.Is(err, fleet.ErrRefused):
		// From Poll, that would say that the termination itself has failed.
		return false, errors.New(err.Error())
	case err != nil:
		return false, err
	case i.leaving(), i.group != "" && i.lifecycle == "": // with its state unknown, it may be waiting on a hook
	case time.Since(accepted) > takesEffectWithin:
		return false, fmt.Errorf("%w: instance %s is still %s, although its termination was accepted at %s: see its group's activity history",
			fleet.ErrRefused, id, i.state, stamp)
	}
	return false, nil
}

func (c *Cloud) regionOf(ctx context.Context, n *fleet.Node) (*region, place, error) {
	at, err := locate(n)
	if err != nil {
		return nil, at, err
	}
	r, err := c.region(ctx, at.region)
	return r, at, err
}
