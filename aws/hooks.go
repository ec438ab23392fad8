package aws

import (
	"context"
	"fmt"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"node-recycler/internal/fleet"
)

// Heartbeat restarts the timeout of a lifecycle action.
func (c *Cloud) Heartbeat(ctx context.Context, hook fleet.Hook) error {
	r, err := c.region(ctx, hook.Region)
	if err == nil {
		_, err = call(ctx, r, r.scaling.RecordLifecycleActionHeartbeat, &autoscaling.RecordLifecycleActionHeartbeatInput{
			AutoScalingGroupName: &hook.Group, LifecycleHookName: &hook.Name,
			InstanceId: &hook.Instance, LifecycleActionToken: token(hook),
		})
	}
	if err != nil {
		return fmt.Errorf("send a heartbeat to hook %q for instance %s: %w", hook.Name, hook.Instance, err)
	}
	return nil
}

// Complete lets the launch or the termination continue.
func (c *Cloud) Complete(ctx context.Context, hook fleet.Hook) error {
	r, err := c.region(ctx, hook.Region)
	if err == nil {
		_, err = call(ctx, r, r.scaling.CompleteLifecycleAction, &autoscaling.CompleteLifecycleActionInput{
			AutoScalingGroupName: &hook.Group, LifecycleHookName: &hook.Name,
			InstanceId: &hook.Instance, LifecycleActionToken: token(hook),
			LifecycleActionResult: sdk.String("CONTINUE"),
		})
	}
	if err != nil {
		return fmt.Errorf("complete hook %q for instance %s: %w", hook.Name, hook.Instance, err)
	}
	return nil
}

// token returns nil for an empty token, because AWS accepts a missing token but not an empty one.
func token(hook fleet.Hook) *string {
	if hook.Token == "" {
		return nil
	}
	return &hook.Token
}
