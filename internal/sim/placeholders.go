package sim

import (
	"context"
	"slices"

	"node-recycler/internal/fleet"
)

type placeholder struct {
	fleet.Placeholder
	// owner is the node that it holds room for, and host the one that it is bound to.
	owner, host *slot
}

func (w *World) placeholderChanged(h *placeholder) {
	w.deliver(func(c *controller) { c.killer.Changed(h.owner.name) })
}

func (w *World) removePlaceholder(h *placeholder) {
	w.placeholders = without(w.placeholders, h)
	w.placeholderChanged(h)
	w.scheduleSoon(h.owner.pool)
}

func (c *controller) Placeholders(node string) (found []fleet.Placeholder) {
	for _, h := range c.placeholders {
		if h.owner.name == node {
			h.Bound, h.Placed = h.host != nil, h.host.takesPods()
			h.Problem, h.Why = "", ""
			if h.Unschedulable {
				h.Why = noNodeFits
			}
			if h.Bound && !h.Placed {
				h.Problem = "is on a node that takes no pods"
			}
			found = append(found, h.Placeholder)
		}
	}
	return found
}

func (c *controller) NodesWithPlaceholders() (nodes []string) {
	for _, h := range c.placeholders {
		nodes = append(nodes, h.owner.name)
	}
	return nodes
}

func (c *controller) MakeRoom(ctx context.Context, n *fleet.Node, pods []fleet.Pod) error {
	s := c.slots[n.Name]
	for _, p := range pods {
		if i := slices.IndexFunc(c.placeholders, func(h *placeholder) bool { return h.For == p.UID }); i >= 0 {
			h := c.placeholders[i]
			if h.host == nil || h.host.takesPods() {
				continue
			}
			if err := c.deletePlaceholder(ctx, h); err != nil {
				return err
			}
		}
		err := c.call(ctx, request{name: "create placeholder", write: true}, func() error {
			if s.node == nil {
				return fleet.ErrGone
			}
			h := &placeholder{Placeholder: fleet.Placeholder{For: p.UID, Created: c.now}, owner: s}
			c.placeholders = append(c.placeholders, h)
			c.placeholderChanged(h)
			c.scheduleSoon(s.pool)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *controller) FreeRoom(ctx context.Context, node string, keep []fleet.Pod) (failure error) {
	for _, h := range slices.Clone(c.placeholders) {
		if h.owner.name == node && !slices.ContainsFunc(keep, func(p fleet.Pod) bool { return p.UID == h.For }) {
			if err := c.deletePlaceholder(ctx, h); err != nil {
				failure = err
			}
		}
	}
	return failure
}

func (c *controller) deletePlaceholder(ctx context.Context, h *placeholder) error {
	return c.call(ctx, request{name: "delete placeholder", write: true}, func() error {
		c.removePlaceholder(h)
		return nil
	})
}
