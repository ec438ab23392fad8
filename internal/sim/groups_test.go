package sim

import (
	"context"
	"slices"

	"node-recycler/internal/fleet"
)

// Only tests use SURGE, so only in tests is the simulated cloud a fleet.Surger.

const (
	actAddVM    = "add VM"
	actRemoveVM = "remove VM"
)

// callGroup makes a request about a group, and passes on the slots that it has ever had.
func (c *controller) callGroup(ctx context.Context, name string, write bool, group string, send func([]*slot) error) error {
	return c.call(ctx, request{name: name, write: write, cloud: true}, func() error {
		for _, s := range c.slots {
			if s.group() == group && !c.faults.deleteOnly {
				return send(slices.DeleteFunc(slices.Clone(s.pool.slots), func(s *slot) bool { return s.group() != group }))
			}
		}
		return fleet.ErrDenied
	})
}

func (c *controller) GroupVMs(ctx context.Context, group string) ([]string, error) {
	var names []string
	err := c.callGroup(ctx, "list group", false, group, func(slots []*slot) error {
		for _, s := range slots {
			if !s.removed {
				names = append(names, s.name)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return names, nil
}

func (c *controller) AddVM(ctx context.Context, group, name, requestID string) error {
	return c.callGroup(ctx, actAddVM, true, group, func(slots []*slot) error {
		if s := c.slots[name]; c.operations[requestID] == nil && (s == nil || s.vacant()) {
			c.operations[requestID] = &operation{done: true}
			c.in(operationLife, func() { delete(c.operations, requestID) })
			c.growGroup(slots[0].pool, name, slots[0].zone)
			c.observe(act{what: actAddVM, slot: c.slots[name]})
		}
		return nil
	})
}

func (c *controller) RemoveVM(ctx context.Context, group, name string, confirm func() error) error {
	if err := confirm(); err != nil {
		return err
	}
	return c.callGroup(ctx, actRemoveVM, true, group, func([]*slot) error {
		s := c.slots[name]
		if s == nil || s.removed {
			return fleet.ErrGone
		}
		c.observe(act{what: actRemoveVM, slot: s, shrinks: true})
		if c.shrinkGroup(s); s.vm != nil && !s.vm.deleting {
			c.deleteVM(s, Removed)
		}
		return nil
	})
}

// vacant reports whether nothing is left of the slot but its name.
func (s *slot) vacant() bool { return s.removed && s.vm == nil && s.node == nil }
