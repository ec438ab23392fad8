package asg

import (
	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
)

// ManagedTag is the tag that the queue looks for by default.
const ManagedTag = "aws-node-termination-handler/managed"

const image = "ami-12345678"

// Group is an Auto Scaling group. moto replaces its instances at once.
type Group struct {
	Name string
	aws  *AWS
}

// Group makes a group whose instances have tags with these keys.
func (a *AWS) Group(size int, tags ...string) Group {
	a.t.Helper()
	name := unique("group")
	_, err := a.Scaling.CreateLaunchConfiguration(a.t.Context(), &autoscaling.CreateLaunchConfigurationInput{
		LaunchConfigurationName: &name, ImageId: sdk.String(image), InstanceType: sdk.String("m5.large"),
	})
	a.must(err)
	in := &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: &name, LaunchConfigurationName: &name, AvailabilityZones: []string{Zone},
		MinSize: sdk.Int32(0), MaxSize: sdk.Int32(1000), DesiredCapacity: sdk.Int32(int32(size)),
	}
	for _, key := range tags {
		in.Tags = append(in.Tags, types.Tag{Key: &key, Value: sdk.String("true"), PropagateAtLaunch: sdk.Bool(true)})
	}
	_, err = a.Scaling.CreateAutoScalingGroup(a.t.Context(), in)
	a.must(err)
	return Group{Name: name, aws: a}
}

// Instances returns the ids of the group's members now.
func (g Group) Instances() []string {
	g.aws.t.Helper()
	var ids []string
	for _, i := range g.describe().Instances {
		ids = append(ids, sdk.ToString(i.InstanceId))
	}
	return ids
}

// Desired returns the group's desired capacity.
func (g Group) Desired() int {
	g.aws.t.Helper()
	return int(sdk.ToInt32(g.describe().DesiredCapacity))
}

func (g Group) describe() *types.AutoScalingGroup {
	g.aws.t.Helper()
	out, err := g.aws.Scaling.DescribeAutoScalingGroups(g.aws.t.Context(), &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{g.Name}})
	g.aws.must(err)
	return &out.AutoScalingGroups[0]
}

// LoneInstance starts an instance that is in no group, and returns its id.
func (a *AWS) LoneInstance() string {
	a.t.Helper()
	out, err := a.EC2.RunInstances(a.t.Context(), &ec2.RunInstancesInput{ImageId: sdk.String(image), MinCount: sdk.Int32(1), MaxCount: sdk.Int32(1)})
	a.must(err)
	return sdk.ToString(out.Instances[0].InstanceId)
}

// State returns an instance's state in EC2, such as "running" or "terminated".
func (a *AWS) State(instance string) string {
	a.t.Helper()
	out, err := a.EC2.DescribeInstances(a.t.Context(), &ec2.DescribeInstancesInput{InstanceIds: []string{instance}})
	a.must(err)
	return string(out.Reservations[0].Instances[0].State.Name)
}

// ProviderID is that of the Node of an instance.
func ProviderID(instance string) string { return "aws:///" + Zone + "/" + instance }
