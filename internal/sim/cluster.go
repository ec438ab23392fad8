package sim

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"node-recycler/internal/fleet"
	"node-recycler/killer"
)

// controller is one process's connection to the world: its cache and clients.
type controller struct {
	*World
	killer *killer.Killer
	dead   bool
	// replyLost is set during a request whose reply does not reach the cache.
	replyLost bool

	nodes        []*fleet.Node
	versions     map[string]int
	ledger       fleet.Ledger
	namespaces   []fleet.Namespace
	namespacesOn map[string][]string
	watched      map[string]bool
	// watchers has the apps that each watcher of replicas asks for.
	watchers map[string][]*app
	replicas map[*app]*replicaCache
	// described are the workloads that it has read.
	described map[fleet.WorkloadID]bool
}

func (c *controller) find(name string) (int, bool) {
	return slices.BinarySearchFunc(c.nodes, name, func(n *fleet.Node, name string) int { return cmp.Compare(n.Name, name) })
}

// cache stores a version of a Node unless it has a later one, and reports whether it did.
func (c *controller) cache(name string, n *fleet.Node, version int) bool {
	if c.replyLost || version <= c.versions[name] {
		return false
	}
	c.versions[name] = version
	switch i, found := c.find(name); {
	case found && n != nil:
		c.nodes[i] = n
	case found:
		c.nodes = slices.Delete(c.nodes, i, i+1)
	case n != nil:
		c.nodes = slices.Insert(c.nodes, i, n)
	}
	return true
}

func (c *controller) Snapshot() fleet.Snapshot {
	return fleet.Snapshot{Nodes: slices.Clone(c.nodes), Ledger: c.ledger, Stale: c.Stale(), Namespaces: fleet.Namespaces{List: c.namespaces}}
}

func (c *controller) Stale() bool { return c.now.Before(c.faults.outageUntil.Add(c.faults.lag)) }

func (c *controller) Ledger() fleet.Ledger { return c.ledger }

func (c *controller) Node(name string) *fleet.Node {
	if i, found := c.find(name); found {
		return c.nodes[i]
	}
	return nil
}

func (c *controller) Refresh(ctx context.Context, name string) (*fleet.Node, error) {
	s := c.slots[name]
	err := c.call(ctx, request{name: "get Node"}, func() error {
		if c.cache(name, s.node, s.version) {
			c.killer.Changed(name)
		}
		if s.node == nil {
			return fleet.ErrGone
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s.node, nil
}

// writeNode replaces a Node with what change returns, on the API server's conditions.
func (c *controller) writeNode(ctx context.Context, name string, n *fleet.Node, change func(*slot) *fleet.Node) error {
	s := c.slots[n.Name]
	return c.call(ctx, request{name: name, write: true}, func() error {
		switch {
		case s.node == nil:
			c.cache(s.name, nil, s.version)
			return fleet.ErrGone
		case s.node.Version != n.Version:
			return fleet.ErrConflict
		}
		c.publish(s, change(s))
		c.cache(s.name, s.node, s.version)
		return nil
	})
}

func (c *controller) Mark(ctx context.Context, n *fleet.Node, want fleet.Marks) (*fleet.Node, error) {
	marked := *n
	if c.faults.persist != nil {
		want.State = c.faults.persist(want.State)
	}
	marked.Marks, marked.Damage = want, ""
	err := c.writeNode(ctx, "patch Node", n, func(s *slot) *fleet.Node {
		switch {
		case marked.CordonedAhead() && !n.Cordoned:
			c.observe(act{what: actCordonAhead, slot: s, marks: want})
		case want.Cordoned && !n.Cordoned, marked.Retiring() && n.CordonedAhead():
			c.observe(act{what: actCordon, slot: s, marks: want})
		case n.Cordoned && !want.Cordoned:
			c.observe(act{what: actUncordon, slot: s, marks: want})
			c.addDefaultPod(s)
		}
		if marked.Retiring() && !n.Retiring() && s.vm != nil {
			s.vm.life.Start = c.now
		}
		return &marked
	})
	if err != nil {
		return nil, err
	}
	return &marked, nil
}

func (c *controller) DeleteNode(ctx context.Context, n *fleet.Node) error {
	return c.writeNode(ctx, "delete Node", n, func(s *slot) *fleet.Node {
		c.observe(act{what: actDeleteNode, slot: s, marks: n.Marks})
		if s.finalizer != "" {
			held := *n
			held.Removing, held.Finalizers = true, []string{s.finalizer}
			return &held
		}
		return nil
	})
}

func (c *controller) UpdateLedger(ctx context.Context, change func(*fleet.Ledger)) error {
	return c.call(ctx, request{name: "update ledger", write: true}, func() error {
		ledger := c.World.ledger.Clone()
		ledger.Removed = false
		change(&ledger)
		// As with a real cluster, an update that changes nothing is not written, so it leads to no new plan.
		if reflect.DeepEqual(&ledger, &c.World.ledger) && reflect.DeepEqual(&ledger, &c.ledger) {
			return nil
		}
		c.World.ledger = ledger
		if c.replyLost {
			c.publishLedger()
		} else {
			c.ledger = ledger
			c.killer.Changed("")
		}
		return nil
	})
}

func (w *World) publishLedger() {
	w.deliver(func(c *controller) {
		c.ledger = w.ledger
		c.killer.Changed("")
	})
}

func (c *controller) ReadHistory(ctx context.Context) (data []byte, err error) {
	if c.history == nil {
		return nil, nil
	}
	if err := c.call(ctx, request{name: "get history"}, nil); err != nil {
		return nil, err
	}
	return *c.history, nil
}

func (c *controller) UpdateHistory(ctx context.Context, change func([]byte) ([]byte, error)) error {
	if c.history == nil {
		return nil
	}
	return c.call(ctx, request{name: "update history", write: true}, func() error {
		data, err := change(*c.history)
		if err == nil {
			*c.history = data
		}
		return err
	})
}

// webhook returns nil if there is none.
func (c *controller) webhook() func(fleet.Event) {
	if c.faults.post == nil {
		return nil
	}
	return func(e fleet.Event) { c.faults.post(c, e) }
}

// Parallel makes the requests one by one, so that a history can be repeated.
func (c *controller) Parallel(ctx context.Context, n int, request func(context.Context, int)) {
	for i := range n {
		request(ctx, i)
	}
}
