package aws

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"

	"node-recycler/internal/fleet"
)

const (
	// batchSize is the most ids that DescribeAutoScalingInstances takes.
	batchSize = 50
	// groupTag is set and removed by Auto Scaling; nobody else can write it.
	groupTag = "aws:autoscaling:groupName"
)

// instance is what we keep of EC2's and Auto Scaling's descriptions of one instance.
type instance struct {
	id       string
	state    ec2types.InstanceStateName
	launched time.Time // its last start
	spot     bool
	tags     []string // keys only
	group    string
	// lifecycle is its state in the group, or "" if that is not known.
	lifecycle string
}

// has reports whether the instance has the tag with this key. Every instance has the tag "".
func (i instance) has(tag string) bool { return tag == "" || slices.Contains(i.tags, tag) }

func (i instance) class() fleet.Class {
	if i.spot {
		return fleet.Spot
	}
	return fleet.Standard
}

func (i instance) terminated() bool { return i.state == ec2types.InstanceStateNameTerminated }

// terminating reports whether a termination has begun. An instance that waits on a
// hook is still "running" to EC2.
func (i instance) terminating() bool {
	switch i.lifecycle {
	case "Terminating", "Terminating:Wait", "Terminating:Proceed", "Terminated":
		return true
	}
	return i.terminated() || i.state == ec2types.InstanceStateNameShuttingDown
}

// groupReplacesIt is false for an instance on standby, in a warm pool, retained or being detached.
func (i instance) groupReplacesIt() bool {
	inService := i.lifecycle == "" || i.lifecycle == "InService" || strings.HasPrefix(i.lifecycle, "Pending")
	return i.group != "" && (inService || i.terminating())
}

// describe asks EC2 about instances, and leaves out those that EC2 does not know. It names their
// ids, because a request with only a filter fails during an outage of any zone.
func (r *region) describe(ctx context.Context, ids []string) (map[string]instance, error) {
	found := make(map[string]instance, len(ids))
	for batch := range slices.Chunk(slices.Clone(ids), batchSize) {
		err := r.describeInto(ctx, found, &ec2.DescribeInstancesInput{InstanceIds: batch})
		// One unknown id fails the whole request. It is sent again without the ids that the error
		// names, and then as a filter, in case the error has not named all of them.
		if unknown := unknownInstances(err); len(unknown) > 0 {
			batch = slices.DeleteFunc(batch, func(id string) bool { return slices.Contains(unknown, id) })
			err = nil
			if len(batch) > 0 {
				err = r.describeInto(ctx, found, &ec2.DescribeInstancesInput{InstanceIds: batch})
			}
		}
		if len(unknownInstances(err)) > 0 {
			err = r.describeInto(ctx, found, &ec2.DescribeInstancesInput{Filters: []ec2types.Filter{{Name: sdk.String("instance-id"), Values: batch}}})
		}
		if err != nil {
			return nil, fmt.Errorf("look up instances in %s: %w", r.name, err)
		}
	}
	return found, nil
}

func (r *region) describeInto(ctx context.Context, found map[string]instance, in *ec2.DescribeInstancesInput) error {
	in.IncludeManagedResources = sdk.Bool(true)
	for more := true; more; more = sdk.ToString(in.NextToken) != "" {
		out, err := call(ctx, r, r.describeInstances, in)
		if err != nil {
			return err
		}
		for _, reservation := range out.Reservations {
			for _, full := range reservation.Instances {
				found[sdk.ToString(full.InstanceId)] = trimInstance(&full)
			}
		}
		in.NextToken = out.NextToken
	}
	return nil
}

var instanceIDsPattern = regexp.MustCompile(`i-[0-9a-z]+`)

// unknownInstances returns the ids that an error of EC2 says it does not know.
func unknownInstances(err error) []string {
	if api, ok := errors.AsType[smithy.APIError](err); ok && strings.HasPrefix(api.ErrorCode(), "InvalidInstanceID") {
		return instanceIDsPattern.FindAllString(api.ErrorMessage(), -1)
	}
	return nil
}

func trimInstance(full *ec2types.Instance) instance {
	i := instance{
		id:       sdk.ToString(full.InstanceId),
		launched: sdk.ToTime(full.LaunchTime).UTC(),
		spot:     full.InstanceLifecycle == ec2types.InstanceLifecycleTypeSpot,
	}
	if full.State != nil {
		i.state = full.State.Name
	}
	for _, tag := range full.Tags {
		i.tags = append(i.tags, sdk.ToString(tag.Key))
		if sdk.ToString(tag.Key) == groupTag {
			i.group = sdk.ToString(tag.Value)
		}
	}
	return i
}

// describeWithLifecycle is describe for one batch, plus each instance's state in its group. If
// the role may not read that state, only the group's tag is used.
func (r *region) describeWithLifecycle(ctx context.Context, ids []string) (map[string]instance, error) {
	found, err := r.describe(ctx, ids)
	if err != nil {
		return nil, err
	}
	if err := r.addLifecycles(ctx, found); err != nil && !errors.Is(err, fleet.ErrDenied) {
		return nil, err
	}
	return found, nil
}

func (r *region) addLifecycles(ctx context.Context, instances map[string]instance) error {
	in := &autoscaling.DescribeAutoScalingInstancesInput{}
	for id, i := range instances {
		if i.group != "" && !i.terminated() {
			in.InstanceIds = append(in.InstanceIds, id)
		}
	}
	for more := len(in.InstanceIds) > 0; more; more = sdk.ToString(in.NextToken) != "" {
		out, err := call(ctx, r, r.scaling.DescribeAutoScalingInstances, in)
		if err != nil {
			return fmt.Errorf("look up Auto Scaling instances in %s: %w", r.name, err)
		}
		for _, member := range out.AutoScalingInstances {
			if i, ok := instances[sdk.ToString(member.InstanceId)]; ok {
				i.lifecycle = sdk.ToString(member.LifecycleState)
				instances[i.id] = i
			}
		}
		in.NextToken = out.NextToken
	}
	return nil
}

// instanceOf returns a node's instance from those found, or says why there is none. EC2 lists a
// terminated instance for about an hour, so a missing instance whose Node is Ready means that we
// asked in the wrong account or region.
func (r *region) instanceOf(found map[string]instance, n *fleet.Node, at location) (instance, error) {
	i, listed := found[at.instance]
	switch {
	case listed && i.terminated():
		return i, fmt.Errorf("instance %s is terminated: %w", at.instance, fleet.ErrGone)
	case listed:
		return i, nil
	case at.region != "" && at.region != r.name:
		return i, fmt.Errorf("%w: instance %s is in %s, but AWS_REGION is %s", fleet.ErrRefused, at.instance, at.region, r.name)
	case n.Ready:
		return i, fmt.Errorf("%w: node %s is Ready, but EC2 knows no instance %s in %s: are the credentials for another account?",
			fleet.ErrRefused, n.Name, at.instance, r.name)
	}
	return i, fmt.Errorf("instance %s: %w", at.instance, fleet.ErrGone)
}

func (r *region) lookupInstance(ctx context.Context, n *fleet.Node, at location) (instance, error) {
	found, err := r.describeWithLifecycle(ctx, []string{at.instance})
	if err != nil {
		return instance{}, err
	}
	return r.instanceOf(found, n, at)
}
