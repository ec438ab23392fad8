package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
)

// maxMembers stops a list that would never end. It is well above the size of any group.
const maxMembers = 50_000

// pollBackoff spaces the reads of a group's operation.
var pollBackoff = backoff.Backoff{First: 50 * time.Millisecond, Max: 2 * time.Second}

// members holds a group's current action on each of its VMs, by the VM's name.
type members map[string]string

// has reports whether the VM counts towards the group's target size.
func (m members) has(name string) bool {
	action, listed := m[name]
	return listed && action != "DELETING" && action != "ABANDONING"
}

func parseZonalGroup(text string) (groupRef, error) {
	ref, ok := parseGroup(text)
	switch {
	case !ok:
		return ref, fmt.Errorf("%w: %.200q is not a managed instance group", fleet.ErrRefused, text)
	case ref.regional:
		return ref, fmt.Errorf("%w: instance group %s is regional, and SURGE works only with zonal groups; turn it off for this pool", fleet.ErrRefused, ref.name)
	}
	return ref, nil
}

func (g groupRef) zone() zoneRef { return zoneRef{g.project, g.location} }

// GroupVMs returns the names of a zonal group's VMs, without those that it is removing.
func (c *Cloud) GroupVMs(ctx context.Context, group string) ([]string, error) {
	ref, err := parseZonalGroup(group)
	if err != nil {
		return nil, err
	}
	m, err := c.listMembers(ctx, ref)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m)), func(name string) bool { return !m.has(name) }), err
}

func (c *Cloud) listMembers(ctx context.Context, ref groupRef) (members, error) {
	const fields = "nextPageToken,managedInstances.name,managedInstances.instance,managedInstances.currentAction"
	found, err := call(ctx, c, fields, func(ctx context.Context, api *clients) (members, error) {
		// The shared client cannot be used, because its lists do not return when ctx ends.
		client, err := compute.NewInstanceGroupManagersRESTClient(ctx, c.session.clientOptions(listTransport{ctx, api.transport})...)
		if err != nil {
			return nil, err
		}
		req := &computepb.ListManagedInstancesInstanceGroupManagersRequest{Project: ref.project, Zone: ref.location, InstanceGroupManager: ref.name}
		found := members{}
		for member, err := range client.ListManagedInstances(ctx, req, noRetry()).All() {
			if err != nil {
				return nil, err
			}
			name := cmp.Or(member.GetName(), path.Base(member.GetInstance()))
			if !namePattern.MatchString(name) {
				return nil, errors.New("the response has a VM without a valid name")
			}
			found[name] = member.GetCurrentAction()
			if len(found) > maxMembers {
				return nil, fmt.Errorf("there are more than the limit of %d VMs", maxMembers)
			}
		}
		return found, nil
	})
	if err != nil {
		return nil, fmt.Errorf("list the VMs of instance group %s: %w", ref.name, err)
	}
	return found, nil
}

// AddVM has a zonal group create a VM with this name, and raises its size by one.
func (c *Cloud) AddVM(ctx context.Context, group, name, requestID string) error {
	err := c.setMembership(ctx, group, name, true, func(ref groupRef) (*computepb.Operation, error) {
		return c.startOperation(ctx, nil, func(ctx context.Context, api *clients) (*compute.Operation, error) {
			return api.zonalGroups.CreateInstances(ctx, &computepb.CreateInstancesInstanceGroupManagerRequest{
				Project: ref.project, Zone: ref.location, InstanceGroupManager: ref.name, RequestId: optional(requestID),
				InstanceGroupManagersCreateInstancesRequestResource: &computepb.InstanceGroupManagersCreateInstancesRequest{
					Instances: []*computepb.PerInstanceConfig{{Name: &name}},
				},
			}, noRetry())
		})
	})
	if err != nil {
		return fmt.Errorf("add VM %.63s to its group: %w", name, err)
	}
	return nil
}

// RemoveVM has a zonal group delete the VM with this name, and lowers its size by one. It does
// nothing if the group has no such VM, or is already removing it.
func (c *Cloud) RemoveVM(ctx context.Context, group, name string, confirm func() error) error {
	err := c.setMembership(ctx, group, name, false, func(ref groupRef) (*computepb.Operation, error) {
		return c.deleteMember(ctx, ref, name, "", confirm)
	})
	if err != nil {
		return fmt.Errorf("remove VM %.63s from its group: %w", name, err)
	}
	return nil
}

func (c *Cloud) deleteMember(ctx context.Context, ref groupRef, name, requestID string, confirm func() error) (*computepb.Operation, error) {
	return c.startOperation(ctx, confirm, func(ctx context.Context, api *clients) (*compute.Operation, error) {
		return api.zonalGroups.DeleteInstances(ctx, &computepb.DeleteInstancesInstanceGroupManagerRequest{
			Project: ref.project, Zone: ref.location, InstanceGroupManager: ref.name, RequestId: optional(requestID),
			InstanceGroupManagersDeleteInstancesRequestResource: &computepb.InstanceGroupManagersDeleteInstancesRequest{
				Instances: []string{"zones/" + ref.location + "/instances/" + name}, SkipInstancesOnValidationError: new(true),
			},
		}, noRetry())
	})
}

// setMembership calls send unless the VM's membership is already as wanted, and waits until the
// group has scheduled the change. It lists the members first, because Google does not document
// what a second request for the same name does to the group's size.
func (c *Cloud) setMembership(ctx context.Context, group, name string, wanted bool, send func(groupRef) (*computepb.Operation, error)) error {
	ref, err := parseZonalGroup(group)
	if err != nil {
		return err
	}
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%w: that is not a valid name for a VM", fleet.ErrRefused)
	}
	asWanted := func(ctx context.Context) (bool, error) {
		m, err := c.listMembers(ctx, ref)
		return err == nil && m.has(name) == wanted, err
	}
	if done, err := asWanted(ctx); done || err != nil {
		return err
	}
	op, err := send(ref)
	if err == nil {
		err = c.awaitChange(ctx, ref.zone(), op, asWanted)
	}
	if errors.Is(err, fleet.ErrRefused) {
		// An earlier request may have taken effect meanwhile, or this one in spite of its error.
		switch done, listErr := asWanted(ctx); {
		case done:
			return nil
		case listErr != nil:
			return unknownOutcome(fmt.Errorf("%w; %w", err, listErr))
		}
	}
	return err
}

// awaitChange waits until a group's operation is done. Whenever the operation cannot be read,
// it asks tookEffect instead.
func (c *Cloud) awaitChange(ctx context.Context, zone zoneRef, op *computepb.Operation, tookEffect func(context.Context) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	name := op.GetName()
	for polls := 1; ; polls++ {
		if done, err := operationResult(op); done || err != nil {
			return err
		}
		if !backoff.Sleep(ctx, pollBackoff.Delay(polls)) {
			return fmt.Errorf("wait for operation %s: %w", name, ctx.Err())
		}
		if read, err := c.getOperation(ctx, zone, name); err == nil {
			op = read
		} else if done, err := tookEffect(ctx); done {
			return nil
		} else if err != nil && ctx.Err() == nil {
			return unknownOutcome(err)
		}
	}
}

// unknownOutcome removes the errors of package fleet, which would say that nothing was done.
func unknownOutcome(err error) error { return errors.New("the outcome is not known: " + err.Error()) }
