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
	// These two limit the memory that LookupAll uses. Each VM comes with its start-up scripts,
	// because a field mask cannot select the one metadata item that we read. With this page size,
	// 5,000 VMs take about 70 requests.
	parallelZones = 2
	pageSize      = 75
	// maxPages stops a list that would never end, at 250,000 VMs in one zone.
	maxPages = 250_000 / pageSize
	// few VMs are cheaper to get one by one than by listing all of their zone.
	few = 4
)

// LookupAll looks up the VMs of all the nodes, managed or not, zone by zone.
func (c *Cloud) LookupAll(ctx context.Context, nodes []*fleet.Node, found func(*fleet.Node, fleet.VM, error)) {
	var mu sync.Mutex
	inTurn := func(n *fleet.Node, vm fleet.VM, err error) {
		mu.Lock()
		defer mu.Unlock()
		found(n, vm, err)
	}

	zones := map[zoneRef]*zoneSurvey{}
	for _, n := range nodes {
		ref, err := parseProviderID(n.ProviderID)
		if err != nil {
			found(n, fleet.VM{}, err)
			continue
		}
		s := zones[ref.zoneRef]
		if s == nil {
			s = &zoneSurvey{cloud: c, zone: ref.zoneRef, wanted: map[string][]*fleet.Node{}, found: inTurn}
			zones[ref.zoneRef] = s
		}
		s.wanted[ref.name] = append(s.wanted[ref.name], n)
	}

	var wg sync.WaitGroup
	slots := make(chan struct{}, parallelZones)
	for _, s := range zones {
		slots <- struct{}{}
		wg.Go(func() {
			s.run(ctx)
			<-slots
		})
	}
	wg.Wait()
}

// zoneSurvey is one zone's part of a survey.
type zoneSurvey struct {
	cloud  *Cloud
	zone   zoneRef
	wanted map[string][]*fleet.Node // by VM name, until reported
	found  func(*fleet.Node, fleet.VM, error)
}

func (s *zoneSurvey) run(ctx context.Context) {
	if len(s.wanted) > few {
		err := s.list(ctx)
		getMayWork := errors.Is(err, fleet.ErrDenied) || answer(err).status == http.StatusNotFound
		switch {
		case err != nil && !getMayWork:
			s.failRest(fmt.Errorf("list the VMs of %s: %w", s.zone, err))
		case err == nil && len(s.wanted) > few:
			s.failRest(fmt.Errorf("%w: the VM is not listed in %s", fleet.ErrGone, s.zone))
		}
	}
	s.getRest(ctx)
}

func (s *zoneSurvey) list(ctx context.Context) error {
	token := ""
	for range maxPages {
		instances, next, err := s.cloud.listPage(ctx, s.zone, pageSize, token)
		if err != nil {
			return err
		}
		for _, instance := range instances {
			if name := instance.GetName(); s.wanted[name] != nil {
				vm, err := toVM(vmRef{s.zone, name}, instance)
				s.report(name, vm, err)
			}
		}
		if token = next; token == "" || len(s.wanted) == 0 {
			return nil
		}
	}
	return fmt.Errorf("there are more than the limit of %d pages", maxPages)
}

// getRest gets the VMs that are still wanted, a few at a time. When all of
// those fail, as under a delete-only role, the others are not asked for.
func (s *zoneSurvey) getRest(ctx context.Context) {
	for names := range slices.Chunk(slices.Sorted(maps.Keys(s.wanted)), few) {
		vms, errs := make([]fleet.VM, len(names)), make([]error, len(names))
		var wg sync.WaitGroup
		for i, name := range names {
			wg.Go(func() { vms[i], errs[i] = s.cloud.get(ctx, vmRef{s.zone, name}) })
		}
		wg.Wait()
		for i, name := range names {
			s.report(name, vms[i], errs[i])
		}
		if !slices.ContainsFunc(errs, answered) {
			s.failRest(fmt.Errorf("not asked, as other VMs of its zone cannot be read: %w", errs[0]))
			return
		}
	}
}

func (s *zoneSurvey) report(name string, vm fleet.VM, err error) {
	for _, n := range s.wanted[name] {
		s.found(n, vm, err)
	}
	delete(s.wanted, name)
}

func (s *zoneSurvey) failRest(err error) {
	for name := range s.wanted {
		s.report(name, fleet.VM{}, err)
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
