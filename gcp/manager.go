package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"

	"node-recycler/internal/fleet"
)

const (
	// policyMaxAge is how long one read of a group, or its failure, serves the lookups of its VMs.
	policyMaxAge = 10 * time.Second
	// maxGroupErrors is how many of a group's errors are read.
	maxGroupErrors = 5000
)

// groupPolicy says whether a group rebuilds its VMs.
type groupPolicy struct {
	notRebuilt string
	err        error // only if the group has never been read
	at         time.Time
}

// withGroupPolicy adds to a managed node's VM why its group would not rebuild it.
func (c *Cloud) withGroupPolicy(ctx context.Context, n *fleet.Node, vm fleet.VM, err error) (fleet.VM, error) {
	ref, inGroup := parseGroup(vm.Group)
	if err != nil || !inGroup || !n.Scope.Managed {
		return vm, err
	}
	c.mu.Lock()
	policy, known := c.policies[ref]
	c.mu.Unlock()
	if time.Since(policy.at) >= policyMaxAge {
		manager, err := c.getGroup(ctx, ref)
		switch {
		case ctx.Err() != nil:
			return fleet.VM{}, ctx.Err()
		case err == nil:
			policy = groupPolicy{notRebuilt: whyNotRebuilt(manager)}
		case errors.Is(err, fleet.ErrGone):
			policy = groupPolicy{notRebuilt: "its instance group no longer exists"}
		case errors.Is(err, fleet.ErrDenied):
			policy.err = nil // the permission check warns of that
		case !known || policy.err != nil:
			policy.err = fmt.Errorf("get instance group %s: %w", ref.name, err)
		}
		policy.at = time.Now()
		c.mu.Lock()
		c.policies[ref] = policy
		c.mu.Unlock()
	}
	if policy.err != nil {
		return fleet.VM{}, policy.err
	}
	vm.NotRebuilt = cmp.Or(vm.NotRebuilt, policy.notRebuilt)
	return vm, nil
}

func whyNotRebuilt(manager *computepb.InstanceGroupManager) string {
	switch {
	case manager.GetInstanceLifecyclePolicy().GetDefaultActionOnFailure() == "DO_NOTHING":
		return "its instance group has repairs turned off, so it would not rebuild the VM"
	case manager.GetTargetSizePolicy().GetMode() == "BULK":
		return "its instance group creates VMs only all at once"
	}
	return ""
}

// GroupSize returns the target size of a managed instance group.
func (c *Cloud) GroupSize(ctx context.Context, group string) (int, error) {
	ref, ok := parseGroup(group)
	if !ok {
		return 0, fmt.Errorf("%w: %q is not a managed instance group", fleet.ErrRefused, group)
	}
	manager, err := c.getGroup(ctx, ref)
	if err == nil && manager.TargetSize == nil {
		// A missing size must not be read as 0, which means that the group was scaled down.
		err = errors.New("the response has no targetSize")
	}
	if err != nil {
		return 0, fmt.Errorf("get instance group %s: %w", ref.name, err)
	}
	return int(manager.GetTargetSize()), nil
}

func (c *Cloud) getGroup(ctx context.Context, ref groupRef) (*computepb.InstanceGroupManager, error) {
	return call(ctx, c, "targetSize,instanceLifecyclePolicy,targetSizePolicy", func(ctx context.Context, api *clients) (*computepb.InstanceGroupManager, error) {
		if ref.regional {
			return api.regionalGroups.Get(ctx, &computepb.GetRegionInstanceGroupManagerRequest{Project: ref.project, Region: ref.location, InstanceGroupManager: ref.name}, noRetry())
		}
		return api.zonalGroups.Get(ctx, &computepb.GetInstanceGroupManagerRequest{Project: ref.project, Zone: ref.location, InstanceGroupManager: ref.name}, noRetry())
	})
}

// GroupFailure returns an error that a group has had in creating a VM, at since or later.
func (c *Cloud) GroupFailure(ctx context.Context, group string, since time.Time) (string, error) {
	ref, ok := parseGroup(group)
	if !ok {
		return "", fmt.Errorf("%w: %q is not a managed instance group", fleet.ErrRefused, group)
	}
	failure, err := call(ctx, c, "", func(ctx context.Context, api *clients) (string, error) {
		list, err := c.listGroupErrors(ctx, api, ref)
		if err != nil {
			return "", err
		}
		read := 0
		for item, err := range list.All() { // Google promises no order
			read++
			if err != nil || read > maxGroupErrors {
				return "", err
			}
			action := item.GetInstanceActionDetails().GetAction()
			if !firstTime(item.GetTimestamp()).Before(wholeSeconds(since)) && action != "DELETING" && action != "ABANDONING" {
				return oneLine(item.GetError().GetCode() + ": " + item.GetError().GetMessage()), nil
			}
		}
		return "", nil
	})
	if err != nil {
		return "", fmt.Errorf("list the errors of instance group %s: %w", ref.name, err)
	}
	return failure, nil
}

// listGroupErrors cannot use the shared clients, because their lists do not return when ctx ends.
func (c *Cloud) listGroupErrors(ctx context.Context, api *clients, ref groupRef) (*compute.InstanceManagedByIgmErrorIterator, error) {
	options := c.session.clientOptions(listTransport{ctx, api.transport})
	if ref.regional {
		client, err := compute.NewRegionInstanceGroupManagersRESTClient(ctx, options...)
		if err != nil {
			return nil, err
		}
		return client.ListErrors(ctx, &computepb.ListErrorsRegionInstanceGroupManagersRequest{Project: ref.project, Region: ref.location, InstanceGroupManager: ref.name}, noRetry()), nil
	}
	client, err := compute.NewInstanceGroupManagersRESTClient(ctx, options...)
	if err != nil {
		return nil, err
	}
	return client.ListErrors(ctx, &computepb.ListErrorsInstanceGroupManagersRequest{Project: ref.project, Zone: ref.location, InstanceGroupManager: ref.name}, noRetry()), nil
}
