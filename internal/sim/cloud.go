package sim

import (
	"context"
	"fmt"
	"time"

	"node-recycler/internal/fleet"
)

// operationLife is how long the cloud remembers a request id and its operation.
const operationLife = time.Hour

type operation struct{ done, failed bool }

func (c *controller) vmOf(n *fleet.Node) (fleet.VM, error) {
	switch vm := c.slots[n.Name].vm; {
	case c.faults.lookupError != nil:
		return fleet.VM{}, c.faults.lookupError
	case c.faults.deleteOnly:
		return fleet.VM{}, fleet.ErrDenied
	case vm == nil:
		return fleet.VM{}, fleet.ErrGone
	default:
		return vm.VM, nil
	}
}

func (c *controller) LookupAll(_ context.Context, nodes []*fleet.Node, found func(*fleet.Node, fleet.VM, error)) {
	failure := c.call(request{name: "list VMs", cloud: true}, func() error { return nil })
	for _, n := range nodes {
		if vm, err := c.vmOf(n); failure == nil {
			found(n, vm, err)
		} else {
			found(n, fleet.VM{}, failure)
		}
	}
}

func (c *controller) Lookup(_ context.Context, n *fleet.Node) (fleet.VM, error) {
	if err := c.call(request{name: "get VM", cloud: true}, func() error { return nil }); err != nil {
		return fleet.VM{}, err
	}
	return c.vmOf(n)
}

// Delete goes by name alone, the worst that a cloud could do, so that nothing
// but the controller's own care protects a replacement. Only a role that cannot
// look first has to rely on the id.
func (c *controller) Delete(_ context.Context, n *fleet.Node, d fleet.Deletion) (string, error) {
	if err := d.Confirm(); err != nil {
		return "", err
	}
	id, requestID := d.InstanceID, d.RequestID
	err := c.call(request{name: "delete VM", write: true, cloud: true}, func() error {
		s := c.slots[n.Name]
		switch {
		case c.operations[requestID] != nil:
			return nil
		case s.vm == nil, c.faults.deleteOnly && s.vm.ID != id:
			return fleet.ErrGone
		}
		c.observe(act{what: actDeleteVM, slot: s, marks: n.Marks})
		op := &operation{failed: c.faults.failDeletions > 0}
		c.operations[requestID] = op
		c.in(operationLife, func() { delete(c.operations, requestID) })
		if op.failed {
			c.faults.failDeletions--
			c.in(deletionTime, func() { op.done = true })
			return nil
		}
		vm := s.vm
		vm.deleting, vm.Running = true, false
		vm.life.Fate, vm.life.End = Recycled, c.now
		c.in(deletionTime, func() {
			if op.done = true; s.vm == vm {
				c.stopVM(s, rebuildTime-deletionTime)
			}
		})
		return nil
	})
	if err != nil {
		return "", err
	}
	return requestID, nil
}

func (c *controller) Poll(_ context.Context, _ *fleet.Node, name string) (bool, error) {
	if err := c.call(request{name: "get operation", cloud: true}, func() error { return nil }); err != nil {
		return false, err
	}
	switch op := c.operations[name]; {
	case c.faults.deleteOnly:
		return false, fleet.ErrDenied
	case op == nil:
		return false, fleet.ErrGone
	case op.done && op.failed:
		return false, fmt.Errorf("%w: the operation failed", fleet.ErrRefused)
	default:
		return op.done, nil
	}
}

func (c *controller) GroupSize(_ context.Context, group string) (int, error) {
	if err := c.call(request{name: "get group", cloud: true}, func() error { return nil }); err != nil {
		return 0, err
	}
	return c.groups[group], nil
}
