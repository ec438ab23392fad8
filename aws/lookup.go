package aws

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"node-recycler/internal/fleet"
)

// Lookup returns the node's instance. On AWS a replacement has another id and
// another Node, so it is never returned in its place.
func (c *Cloud) Lookup(ctx context.Context, n *fleet.Node) (vm fleet.VM, err error) {
	c.lookupNodes(ctx, []*fleet.Node{n}, func(_ *fleet.Node, found fleet.VM, failure error) { vm, err = found, failure })
	return vm, err
}

// LookupAll looks up only the managed nodes, so that a cluster without any needs no credentials.
func (c *Cloud) LookupAll(ctx context.Context, nodes []*fleet.Node, found func(*fleet.Node, fleet.VM, error)) {
	c.lookupNodes(ctx, slices.DeleteFunc(slices.Clone(nodes), func(n *fleet.Node) bool { return !n.Scope.Managed }), found)
}

// target is a node whose providerID has been read.
type target struct {
	node *fleet.Node
	at   location
}

func (c *Cloud) lookupNodes(ctx context.Context, nodes []*fleet.Node, found func(*fleet.Node, fleet.VM, error)) {
	byRegion := map[string][]target{}
	for _, n := range nodes {
		at, err := parseProviderID(n)
		if err != nil {
			found(n, fleet.VM{}, err)
			continue
		}
		byRegion[at.region] = append(byRegion[at.region], target{n, at})
	}
	for name, targets := range byRegion {
		r, err := c.region(ctx, name)
		l := regionLookup{region: r, replaces: map[string]bool{}}
		for batch := range slices.Chunk(targets, batchSize) {
			// After one batch has failed, skip the others. They would fail too, perhaps slowly.
			if err == nil {
				err = l.batch(ctx, batch, found)
			}
			if err != nil {
				for _, t := range batch {
					found(t.node, fleet.VM{}, err)
				}
			}
		}
	}
}

// regionLookup looks up the instances of one region, and asks about each group only once.
type regionLookup struct {
	*region
	replaces map[string]bool // by the group's name
}

// batch reports every target, or fails and reports none.
func (l regionLookup) batch(ctx context.Context, targets []target, found func(*fleet.Node, fleet.VM, error)) error {
	ids := make([]string, len(targets))
	for k, t := range targets {
		ids[k] = t.at.instance
	}
	instances, err := l.describeWithLifecycle(ctx, ids)
	if err != nil {
		return err
	}
	for _, i := range instances {
		if err := l.lookupGroup(ctx, i); err != nil {
			return err
		}
	}
	for _, t := range targets {
		if i, err := l.instanceOf(instances, t.node, t.at); err != nil {
			found(t.node, fleet.VM{}, err)
		} else {
			found(t.node, l.vm(i), nil)
		}
	}
	return nil
}

func (l regionLookup) lookupGroup(ctx context.Context, i instance) error {
	if _, known := l.replaces[i.group]; known || !i.groupReplacesIt() || i.terminated() {
		return nil
	}
	g, err := l.group(ctx, i.group)
	gone := errors.Is(err, fleet.ErrGone)
	// If the role may not read groups, trust the instance's tag.
	if err != nil && !gone && !errors.Is(err, fleet.ErrDenied) {
		return err
	}
	l.replaces[i.group] = !gone && g.cannotLaunch == ""
	return nil
}

func (l regionLookup) vm(i instance) fleet.VM {
	vm := fleet.VM{
		ID: i.id, Started: i.launched,
		Running: i.state == ec2types.InstanceStateNameRunning && !i.terminating(),
	}
	if i.spot {
		vm.Class = fleet.Spot
	}
	if i.groupReplacesIt() && l.replaces[i.group] {
		vm.Group = l.name + "/" + i.group
	}
	return vm
}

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

// describe asks EC2 about instances, and leaves out those that EC2 does not know. It uses a
// filter, because a request with a list of ids fails if one is unknown.
func (r *region) describe(ctx context.Context, ids []string) (map[string]instance, error) {
	found := make(map[string]instance, len(ids))
	for batch := range slices.Chunk(ids, batchSize) {
		in := &ec2.DescribeInstancesInput{Filters: []ec2types.Filter{{Name: sdk.String("instance-id"), Values: batch}}}
		for more := true; more; more = sdk.ToString(in.NextToken) != "" {
			out, err := call(ctx, r, r.ec2.DescribeInstances, in)
			if err != nil {
				return nil, fmt.Errorf("look up instances in %s: %w", r.name, err)
			}
			for _, reservation := range out.Reservations {
				for _, full := range reservation.Instances {
					found[sdk.ToString(full.InstanceId)] = trimInstance(&full)
				}
			}
			in.NextToken = out.NextToken
		}
	}
	return found, nil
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
