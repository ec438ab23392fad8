package gcp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
	"google.golang.org/api/iterator"

	"node-recycler/internal/fleet"
)

const (
	// pageSize limits the memory that LookupAll uses. Each VM comes with its start-up scripts,
	// because a field mask cannot select the one metadata item that we read. With this size,
	// 5,000 VMs take about 70 requests, and a page of VMs with Google's largest metadata is about 40 MB.
	pageSize = 75
	// maxPages stops a list that would never end, at 250,000 VMs in one zone.
	maxPages = 250_000 / pageSize
	// maxGets is the most VMs that are read one by one. For more, listing their zone is cheaper.
	maxGets = 4
)

// LookupAll looks up the VMs of all the nodes, managed or not. It reads one zone at a time, so
// that only one page of VMs is in memory.
func (c *Cloud) LookupAll(ctx context.Context, nodes []*fleet.Node, found func(*fleet.Node, fleet.VM, error)) {
	zones := map[zoneRef]*zoneLookup{}
	foundVM := func(n *fleet.Node, vm fleet.VM, err error) {
		vm, err = c.withGroupPolicy(ctx, n, vm, err)
		found(n, vm, err)
	}
	for _, n := range nodes {
		ref, err := parseProviderID(n.ProviderID)
		if err != nil {
			found(n, fleet.VM{}, err)
			continue
		}
		z := zones[ref.zoneRef]
		if z == nil {
			z = &zoneLookup{cloud: c, zone: ref.zoneRef, wanted: map[string][]*fleet.Node{}, found: foundVM}
			zones[ref.zoneRef] = z
		}
		z.wanted[ref.name] = append(z.wanted[ref.name], n)
	}
	for _, z := range zones {
		z.run(ctx)
	}
}

// zoneLookup is the part of LookupAll for one zone.
type zoneLookup struct {
	cloud  *Cloud
	zone   zoneRef
	wanted map[string][]*fleet.Node // by VM name, until reported
	found  func(*fleet.Node, fleet.VM, error)
}

func (z *zoneLookup) run(ctx context.Context) {
	if len(z.wanted) > maxGets {
		err := z.list(ctx)
		getMayWork := errors.Is(err, fleet.ErrDenied) || apiErrorOf(err).status == http.StatusNotFound
		switch {
		case err != nil && !getMayWork:
			z.failRemaining(fmt.Errorf("list the VMs of %s: %w", z.zone, err))
		case err == nil && len(z.wanted) > maxGets:
			z.failRemaining(fmt.Errorf("%w: the VM is not listed in %s", fleet.ErrGone, z.zone))
		}
	}
	z.getRemaining(ctx)
}

func (z *zoneLookup) list(ctx context.Context) error {
	token := ""
	for range maxPages {
		instances, next, err := z.cloud.listPage(ctx, z.zone, pageSize, token)
		if err != nil {
			return err
		}
		for _, instance := range instances {
			if name := instance.GetName(); z.wanted[name] != nil {
				vm, err := toVM(vmRef{z.zone, name}, instance)
				z.report(name, vm, err)
			}
		}
		token = next
		if token == "" || len(z.wanted) == 0 {
			return nil
		}
	}
	return fmt.Errorf("there are more than the limit of %d pages", maxPages)
}

// getRemaining reads the VMs that are still wanted, a few at a time. If a whole batch fails, as
// it does under a delete-only role, the other VMs are not requested.
func (z *zoneLookup) getRemaining(ctx context.Context) {
	for names := range slices.Chunk(slices.Sorted(maps.Keys(z.wanted)), maxGets) {
		vms, errs := make([]fleet.VM, len(names)), make([]error, len(names))
		var wg sync.WaitGroup
		for i, name := range names {
			wg.Go(func() { vms[i], errs[i] = z.cloud.get(ctx, vmRef{z.zone, name}) })
		}
		wg.Wait()
		for i, name := range names {
			z.report(name, vms[i], errs[i])
		}
		if !slices.ContainsFunc(errs, answered) {
			z.failRemaining(fmt.Errorf("not looked up, because other VMs in its zone cannot be read: %w", errs[0]))
			return
		}
	}
}

func (z *zoneLookup) report(name string, vm fleet.VM, err error) {
	for _, n := range z.wanted[name] {
		z.found(n, vm, err)
	}
	delete(z.wanted, name)
}

func (z *zoneLookup) failRemaining(err error) {
	for name := range z.wanted {
		z.report(name, fleet.VM{}, err)
	}
}

// answered reports whether a read was allowed and carried out.
func answered(err error) bool { return err == nil || errors.Is(err, fleet.ErrGone) }

func (c *Cloud) listPage(ctx context.Context, zone zoneRef, size int, token string) (instances []*computepb.Instance, next string, err error) {
	fields := "nextPageToken,items." + strings.ReplaceAll(instanceFields, ",", ",items.")
	next, err = call(ctx, c, fields, func(ctx context.Context, api *clients) (string, error) {
		// The shared client cannot be used, because its List does not return when ctx ends.
		client, err := compute.NewInstancesRESTClient(ctx, c.session.clientOptions(listTransport{ctx, api.transport})...)
		if err != nil {
			return "", err
		}
		all := client.List(ctx, &computepb.ListInstancesRequest{Project: zone.project, Zone: zone.zone}, noRetry())
		return iterator.NewPager(all, size, token).NextPage(&instances)
	})
	return instances, next, err
}
