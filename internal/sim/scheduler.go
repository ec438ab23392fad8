package sim

import (
	"slices"
	"time"
)

// schedulingTime is how long the scheduler takes to react to a change.
const schedulingTime = 200 * time.Millisecond

// scheduleSoon has the scheduler look at a pool, if anything waits for a node there.
func (w *World) scheduleSoon(pool *Pool) {
	if !pool.scheduling && len(pool.pending)+len(w.placeholders) > 0 {
		pool.scheduling = true
		w.in(schedulingTime, func() { w.schedule(pool) })
	}
}

// schedule binds the pending pods, and then the placeholders, which have a lower priority.
func (w *World) schedule(pool *Pool) {
	for _, p := range slices.Clone(pool.pending) {
		s := w.emptiest(pool, nil, p.ToleratesCordon)
		if i := slices.IndexFunc(w.placeholders, func(h *placeholder) bool { return h.host.takesPods() && h.host.pool == pool }); s == nil && i >= 0 {
			s = w.placeholders[i].host
			w.removePlaceholder(w.placeholders[i])
		}
		if p.unschedulable = s == nil; s != nil {
			w.bind(p, s)
		}
	}
	unplaced := len(pool.pending)
	for _, h := range w.placeholders {
		if h.host != nil || h.owner.pool != pool {
			continue
		}
		if h.host = w.emptiest(pool, h.owner, false); h.host == nil {
			unplaced++
		}
		if h.Unschedulable != (h.host == nil) || h.host != nil {
			h.Unschedulable = h.host == nil
			w.placeholderChanged(h)
		}
	}
	pool.scheduling = false
	w.scaleUp(pool, unplaced)
}

func (s *slot) takesPods() bool { return s.runsPods() && !s.node.Cordoned }

// runsPods reports whether the node takes a pod that tolerates a cordon.
func (s *slot) runsPods() bool {
	return s != nil && s.node != nil && s.node.Ready && !s.node.Removing && len(s.node.Taints) <= len(s.pool.Taints) && !s.node.NetworkUnavailable
}

// used counts the pods that have an owner and the placeholders on a node.
func (w *World) used(s *slot) int {
	return count(s.pods, func(p *pod) bool { return p.Owner != "" && !p.OfDaemonSet }) + count(w.placeholders, func(h *placeholder) bool { return h.host == s })
}

// emptiest returns the node with the most room, or nil if none has any. As in the real
// scheduler, a PreferNoSchedule taint weighs more than the room that is left.
func (w *World) emptiest(pool *Pool, except *slot, toleratesCordon bool) (best *slot) {
	least := 2 * pool.Capacity
	for _, s := range pool.slots {
		used := w.used(s)
		if used >= pool.Capacity || s == except || !s.runsPods() || s.node.Cordoned && !toleratesCordon {
			continue
		}
		if s.node.Tainted {
			used += pool.Capacity
		}
		if used < least {
			best, least = s, used
		}
	}
	return best
}

func (w *World) bind(p *pod, s *slot) {
	p.slot, p.UID, p.Started = s, w.newID(s.name+"/pod"), w.now
	s.pods, s.pool.pending = append(s.pods, p), without(s.pool.pending, p)
	w.podsChanged(s)
	w.in(p.app.Startup, func() {
		if p.Startup == 0 {
			p.Startup = w.now.Sub(p.Created)
			w.podsChanged(s)
		}
	})
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
