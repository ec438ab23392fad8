package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/api/compute/v1"

	"node-recycler/internal/fleet"
)

const (
	// policyMaxAge is how long one read of a group, or its failure, serves the lookups of its VMs.
	policyMaxAge = 10 * time.Second
	// maxErrorPages is how many pages of a group's errors are read. A page has up to 500.
	maxErrorPages = 10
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

func whyNotRebuilt(manager *compute.InstanceGroupManager) string {
	switch {
	case orEmpty(manager.InstanceLifecyclePolicy).DefaultActionOnFailure == "DO_NOTHING":
		return "its instance group has repairs turned off, so it would not rebuild the VM"
	case orEmpty(manager.TargetSizePolicy).Mode == "BULK":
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
	if err == nil && manager.Name == "" {
		// An empty response must not be read as a size of 0, which means that the group was scaled down.
		err = errors.New("the response describes no group")
	}
	if err != nil {
		return 0, fmt.Errorf("get instance group %s: %w", ref.name, err)
	}
	return int(manager.TargetSize), nil
}

func (c *Cloud) getGroup(ctx context.Context, ref groupRef) (*compute.InstanceGroupManager, error) {
	return call(ctx, c, "name,targetSize,instanceLifecyclePolicy,targetSizePolicy", func(ctx context.Context, api *compute.Service) (*compute.InstanceGroupManager, error) {
		if ref.regional {
			return api.RegionInstanceGroupManagers.Get(ref.project, ref.location, ref.name).Context(ctx).Do()
		}
		return api.InstanceGroupManagers.Get(ref.project, ref.location, ref.name).Context(ctx).Do()
	})
}

// GroupFailure returns an error that a group has had in creating a VM, at since or later.
func (c *Cloud) GroupFailure(ctx context.Context, group string, since time.Time) (string, error) {
	ref, ok := parseGroup(group)
	if !ok {
		return "", fmt.Errorf("%w: %q is not a managed instance group", fleet.ErrRefused, group)
	}
	token := ""
	for range maxErrorPages {
		page, err := c.listGroupErrors(ctx, ref, token)
		if err != nil {
			return "", fmt.Errorf("list the errors of instance group %s: %w", ref.name, err)
		}
		for _, item := range page.Items { // Google promises no order
			item = orEmpty(item)
			action, failure := orEmpty(item.InstanceActionDetails).Action, orEmpty(item.Error)
			if !firstTime(item.Timestamp).Before(wholeSeconds(since)) && action != "DELETING" && action != "ABANDONING" {
				return oneLine(failure.Code + ": " + failure.Message), nil
			}
		}
		token = page.NextPageToken
		if token == "" {
			break
		}
	}
	return "", nil
}

func (c *Cloud) listGroupErrors(ctx context.Context, ref groupRef, token string) (*compute.InstanceGroupManagersListErrorsResponse, error) {
	return call(ctx, c, "", func(ctx context.Context, api *compute.Service) (*compute.InstanceGroupManagersListErrorsResponse, error) {
		if ref.regional {
			page, err := api.RegionInstanceGroupManagers.ListErrors(ref.project, ref.location, ref.name).Context(ctx).Do(optional("pageToken", token)...)
			return (*compute.InstanceGroupManagersListErrorsResponse)(page), err
		}
		return api.InstanceGroupManagers.ListErrors(ref.project, ref.location, ref.name).Context(ctx).Do(optional("pageToken", token)...)
	})
}
