package sim

import (
	"cmp"
	"context"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

type pod struct {
	fleet.Pod
	app           *app  // nil if it has no owner
	slot          *slot // nil while it is pending
	unschedulable bool
	// revision is that of its app's template.
	revision   int
	readySince time.Time
	// exit is how long it takes to stop, if its grace lets it.
	exit time.Duration
	// pdb refuses its eviction until blockedUntil, or always if that is zero.
	pdb          string
	blockedUntil time.Time
}

func (w *World) addPod(s *slot, spec fleet.Pod) *pod {
	spec.Started = w.now
	p := &pod{Pod: spec, slot: s, exit: w.between(w.Drain/2, w.Drain*3/2)}
	w.admit(p)
	s.pods = append(s.pods, p)
	w.podsChanged(s)
	return p
}

// admit gives a new pod what the API server does.
func (w *World) admit(p *pod) {
	p.Namespace, p.UID, p.Created = cmp.Or(p.Namespace, "default"), w.newID("pod"), w.now
	w.podsByUID[p.UID] = p
}

// addDefaultPod gives a pod to an empty node, if its pool has no apps.
func (w *World) addDefaultPod(s *slot) {
	if count(s.pods, func(p *pod) bool { return !p.OfDaemonSet }) == 0 && s.pool.Capacity == 0 {
		w.addPod(s, fleet.Pod{Name: "app", Grace: 2 * w.Drain})
	}
}

func (w *World) podsChanged(s *slot) {
	if len(w.namespaces) > 0 {
		w.deliver(func(c *controller) { c.cacheNamespacesOn(s.name) })
	}
	if w.controller != nil && w.controller.watched[s.name] {
		w.deliver(func(c *controller) { c.killer.PodsChanged(s.name) })
	}
}

func (w *World) removePod(s *slot, p *pod) {
	delete(w.podsByUID, p.UID)
	if s != nil {
		s.pods = without(s.pods, p)
		w.podsChanged(s)
	}
	if a := p.app; a != nil {
		a.pods, a.pool.pending = without(a.pods, p), without(a.pool.pending, p)
		w.reconcile(a)
		w.scheduleSoon(a.pool)
	}
}

// removePods removes everything that is bound to a node.
func (w *World) removePods(s *slot) {
	for len(s.pods) > 0 {
		w.removePod(s, s.pods[0])
	}
	for _, h := range slices.Clone(w.placeholders) {
		if h.host == s || h.owner == s && s.node == nil {
			w.removePlaceholder(h)
		}
	}
}

// terminate deletes a pod as the API server does. A second deletion can only shorten the
// grace period.
func (w *World) terminate(s *slot, p *pod, grace time.Duration) {
	since := w.now
	switch {
	case grace == 0, s == nil:
		w.removePod(s, p)
		return
	case p.Terminating() && grace >= p.DeletionGrace:
		return
	case p.Terminating():
		since = p.Deletion.Add(-p.DeletionGrace)
	default:
		// A stop that is under way is not cut short, so only the first grace counts.
		w.in(min(p.exit, grace), func() {
			if s.kubelet() {
				w.removePod(s, p)
			}
		})
	}
	p.Deletion, p.DeletionGrace = since.Add(grace).Truncate(time.Second), grace
	if p.Deletion.Before(w.now) {
		p.Deletion, p.DeletionGrace = w.now.Truncate(time.Second), time.Second
	}
	w.podsChanged(s)
	if p.app != nil {
		w.reconcile(p.app)
	}
}

func (c *controller) ListPods(ctx context.Context, node string) (pods []fleet.Pod, err error) {
	err = c.call(ctx, request{name: "list pods"}, nil)
	if err != nil {
		return nil, err
	}
	return c.podsOn(node), nil
}

func (c *controller) PollPods(ctx context.Context, node string) ([]fleet.Pod, error) {
	return c.ListPods(ctx, node)
}

func (c *controller) podsOn(node string) []fleet.Pod {
	var pods []fleet.Pod
	for _, p := range c.slots[node].pods {
		described := p.Pod
		if !p.seemsReady() {
			described.Startup = 0
		}
		pods = append(pods, described)
	}
	return pods
}

func (c *controller) WatchPods(ctx context.Context, node string) ([]fleet.Pod, error) {
	if c.watched[node] {
		return c.podsOn(node), nil
	}
	pods, err := c.ListPods(ctx, node)
	c.watched[node] = err == nil
	return pods, err
}

func (c *controller) UnwatchPods(node string) { delete(c.watched, node) }

// withPod makes a request of the pod with this UID.
func (c *controller) withPod(ctx context.Context, name string, target fleet.Pod, do func(*slot, *pod) error) error {
	return c.call(ctx, request{name: name, write: true}, func() error {
		p := c.podsByUID[target.UID]
		if p == nil || p.slot.node == nil || !slices.Contains(p.slot.pods, p) {
			return fleet.ErrGone
		}
		return do(p.slot, p)
	})
}

func (c *controller) Evict(ctx context.Context, target fleet.Pod, grace time.Duration) error {
	return c.withPod(ctx, "evict pod", target, func(s *slot, p *pod) error {
		if grace == 0 {
			grace = p.Grace
		}
		c.observe(act{what: actEvict, slot: s, marks: s.node.Marks, pod: p, grace: grace})
		if p.blocked(c.now) && !p.Terminating() {
			return &fleet.BlockedError{Blocker: fleet.BlockedByPDB(cmp.Or(p.pdb, p.Owner))}
		}
		c.terminate(s, p, grace)
		return nil
	})
}

func (c *controller) DeletePod(ctx context.Context, target fleet.Pod, grace time.Duration) error {
	return c.withPod(ctx, "delete pod", target, func(s *slot, p *pod) error {
		c.observe(act{what: actDeletePod, slot: s, marks: s.node.Marks, pod: p, grace: grace})
		c.terminate(s, p, grace)
		return nil
	})
}

func (c *controller) Attached(ctx context.Context, node string) (volumes []string, err error) {
	if c.now.Before(c.slots[node].attachedUntil) {
		volumes = []string{"disk"}
	}
	return volumes, c.call(ctx, request{name: "list attachments"}, nil)
}
