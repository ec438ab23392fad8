package sim

import (
	"cmp"
	"slices"

	"node-recycler/internal/fleet"
)

// SetAvoidHours annotates a Namespace. With "", it removes the annotation.
func (w *World) SetAvoidHours(namespace, rules string) {
	list := slices.DeleteFunc(slices.Clone(w.namespaces), func(n fleet.Namespace) bool { return n.Name == namespace })
	if rules != "" {
		list = append(list, fleet.Namespace{Name: namespace, UID: namespace, AvoidHours: rules})
	}
	slices.SortFunc(list, func(a, b fleet.Namespace) int { return cmp.Compare(a.Name, b.Name) })
	w.namespaces = list
	w.deliver(func(c *controller) {
		c.namespaces = list
		c.killer.Changed("")
		for _, n := range c.nodes {
			c.cacheNamespacesOn(n.Name)
		}
	})
}

// namespacesOn names the annotated Namespaces that have a pod on a node which a drain would move.
func (w *World) namespacesOn(s *slot) (names []string) {
	for _, namespace := range w.namespaces {
		if slices.ContainsFunc(s.pods, func(p *pod) bool { return p.Namespace == namespace.Name && !p.OfDaemonSet && !p.Terminating() }) {
			names = append(names, namespace.Name)
		}
	}
	return names
}

func (c *controller) cacheNamespacesOn(node string) {
	if names := c.World.namespacesOn(c.slots[node]); !slices.Equal(names, c.namespacesOn[node]) {
		c.namespacesOn[node] = names
		c.killer.NamespacesChanged(node)
		if c.faults.namespacesChanged != nil {
			c.faults.namespacesChanged()
		}
	}
}
