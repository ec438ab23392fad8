package sim

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"node-recycler/internal/fleet"
)

// operationLife is how long the cloud remembers a request id and its operation.
const operationLife = time.Hour

// cloudWithoutSurge is the same cloud, except that it cannot add a VM to a group.
type cloudWithoutSurge struct{ fleet.Cloud }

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

func (c *controller) LookupAll(ctx context.Context, nodes []*fleet.Node, found func(*fleet.Node, fleet.VM, error)) {
	failure := c.call(ctx, request{name: "list VMs", cloud: true}, nil)
	for _, n := range nodes {
		if c.faults.skipsUnmanaged && !n.Scope.Managed {
			continue
		}
		if vm, err := c.vmOf(n); failure == nil {
			found(n, vm, err)
		} else {
			found(n, fleet.VM{}, failure)
		}
	}
}

func (c *controller) Lookup(ctx context.Context, n *fleet.Node) (fleet.VM, error) {
	if err := c.call(ctx, request{name: "get VM", cloud: true}, nil); err != nil {
		return fleet.VM{}, err
	}
	return c.vmOf(n)
}

// Delete ignores the instance id and deletes by name, so only the controller's own checks
// protect a replacement. The id is used only under a role that cannot look up VMs.
func (c *controller) Delete(ctx context.Context, n *fleet.Node, d fleet.Deletion) (string, error) {
	if err := d.Confirm(); err != nil {
		return "", err
	}
	id, requestID := d.InstanceID, d.RequestID
	err := c.call(ctx, request{name: "delete VM", write: true, cloud: true}, func() error {
		s := c.slots[n.Name]
		switch {
		case c.operations[requestID] != nil:
			return nil
		case s.vm == nil, c.faults.deleteOnly && s.vm.ID != id:
			return fleet.ErrGone
		}
		c.observe(act{what: actDeleteVM, slot: s, marks: n.Marks, shrinks: d.Shrink != ""})
		op := &operation{failed: c.faults.failDeletions > 0}
		c.operations[requestID] = op
		c.in(operationLife, func() { delete(c.operations, requestID) })
		if op.failed {
			c.faults.failDeletions--
			c.in(deletionTime, func() { op.done = true })
			return nil
		}
		if d.Shrink != "" {
			c.shrinkGroup(s)
		}
		c.deleteVM(s, Recycled)
		c.in(deletionTime, func() { op.done = true })
		return nil
	})
	if err != nil {
		return "", err
	}
	if c.faults.deletionAnswered != nil {
		c.faults.deletionAnswered(id)
	}
	return requestID, nil
}

func (c *controller) Poll(ctx context.Context, _ *fleet.Node, name string) (bool, error) {
	if err := c.call(ctx, request{name: "get operation", cloud: true}, nil); err != nil {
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

func (c *controller) GroupSize(ctx context.Context, group string) (int, error) {
	if err := c.call(ctx, request{name: "get group", cloud: true}, nil); err != nil {
		return 0, err
	}
	return c.groups[group], nil
}

func (c *controller) GroupFailure(ctx context.Context, group string, since time.Time) (string, error) {
	if err := cmp.Or(c.call(ctx, request{name: "list group errors", cloud: true}, nil), c.faults.groupErrorsDenied); err != nil || c.groupFailed[group].Before(since) {
		return "", err
	}
	return "the zone has no capacity", nil
}

func (c *controller) Heartbeat(ctx context.Context, hook fleet.Hook) error {
	return c.answerHook(ctx, hook, actHeartbeat)
}

func (c *controller) Complete(ctx context.Context, hook fleet.Hook) error {
	return c.answerHook(ctx, hook, actCompleteHook)
}

func (c *controller) answerHook(ctx context.Context, hook fleet.Hook, what string) error {
	return c.call(ctx, request{name: what, write: true, cloud: true}, func() error {
		answer := c.lifecycleActions[hook.Key()]
		if answer == nil {
			return fleet.ErrGone
		}
		c.observe(act{what: what, slot: c.slots[hook.Node], instance: hook.Instance})
		answer(what)
		return nil
	})
}
