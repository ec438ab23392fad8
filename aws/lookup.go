package aws

import (
	"context"
	"errors"
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"node-recycler/internal/fleet"
)

// Lookup returns the node's instance. On AWS a replacement has another id and
// another Node, so it is never returned in its place.
func (c *Cloud) Lookup(ctx context.Context, n *fleet.Node) (vm fleet.VM, err error) {
	c.survey(ctx, []*fleet.Node{n}, func(_ *fleet.Node, found fleet.VM, failure error) { vm, err = found, failure })
	return vm, err
}

// LookupAll looks up the managed nodes, and no others: a cluster without any needs
// no credentials.
func (c *Cloud) LookupAll(ctx context.Context, nodes []*fleet.Node, found func(*fleet.Node, fleet.VM, error)) {
	c.survey(ctx, slices.DeleteFunc(slices.Clone(nodes), func(n *fleet.Node) bool { return !n.Scope.Managed }), found)
}

// target is a node whose providerID has been read.
type target struct {
	node *fleet.Node
	at   place
}

func (c *Cloud) survey(ctx context.Context, nodes []*fleet.Node, found func(*fleet.Node, fleet.VM, error)) {
	byRegion := map[string][]target{}
	for _, n := range nodes {
		at, err := locate(n)
		if err != nil {
			found(n, fleet.VM{}, err)
			continue
		}
		byRegion[at.region] = append(byRegion[at.region], target{n, at})
	}
	for name, targets := range byRegion {
		r, err := c.region(ctx, name)
		s := surveyor{region: r, replaces: map[string]bool{}}
		for batch := range slices.Chunk(targets, batchSize) {
			// What failed one batch would fail the next, perhaps slowly.
			if err == nil {
				err = s.batch(ctx, batch, found)
			}
			if err != nil {
				for _, t := range batch {
					found(t.node, fleet.VM{}, err)
				}
			}
		}
	}
}

// surveyor asks about each group once in a survey.
type surveyor struct {
	*region
	replaces map[string]bool // by the group's name
}

// batch reports every target, or fails and reports none.
func (s surveyor) batch(ctx context.Context, targets []target, found func(*fleet.Node, fleet.VM, error)) error {
	ids := make([]string, len(targets))
	for k, t := range targets {
		ids[k] = t.at.instance
	}
	instances, err := s.inspect(ctx, ids)
	if err != nil {
		return err
	}
	for _, i := range instances {
		if err := s.learnGroup(ctx, i); err != nil {
			return err
		}
	}
	for _, t := range targets {
		if i, err := s.pick(instances, t.node, t.at); err != nil {
			found(t.node, fleet.VM{}, err)
		} else {
			found(t.node, s.vm(i), nil)
		}
	}
	return nil
}

func (s surveyor) learnGroup(ctx context.Context, i instance) error {
	if _, known := s.replaces[i.group]; known || !i.counted() || i.terminated() {
		return nil
	}
	g, err := s.group(ctx, i.group)
	gone := errors.Is(err, fleet.ErrGone)
	// A role that may not read groups takes the instance's tag at its word.
	if err != nil && !gone && !errors.Is(err, fleet.ErrDenied) {
		return err
	}
	s.replaces[i.group] = !gone && g.halted == ""
	return nil
}

func (s surveyor) vm(i instance) fleet.VM {
	vm := fleet.VM{
		ID: i.id, Started: i.launched,
		Running: i.state == ec2types.InstanceStateNameRunning && !i.leaving(),
	}
	if i.spot {
		vm.Class = fleet.Spot
	}
	if i.counted() && s.replaces[i.group] {
		vm.Group = s.name + "/" + i.group
	}
	return vm
}
