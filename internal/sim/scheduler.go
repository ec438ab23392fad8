package sim

import (
	"cmp"
	"slices"
	"time"
)

// schedulingTime is how long the scheduler takes to react to a change.
const schedulingTime = 200 * time.Millisecond

// noNodeFits is the scheduler's message about a pod that it cannot bind.
const noNodeFits = "0 nodes are available: Insufficient cpu"

// placeholderPriority is the priority of our placeholders. The autoscaler ignores pods with a lower one.
const placeholderPriority = -10

// scheduleSoon has the scheduler look at a pool, if anything waits for a node there.
func (w *World) scheduleSoon(pool *Pool) {
	if !pool.scheduling && len(pool.pending)+len(w.placeholders) > 0 {
		pool.scheduling = true
		w.in(schedulingTime, func() { w.schedule(pool) })
	}
}

// schedule binds the pending pods, and then the placeholders, which have a lower priority.
func (w *World) schedule(pool *Pool) {
	pool.scheduling = false
	pending := slices.Clone(pool.pending)
	slices.SortStableFunc(pending, func(a, b *pod) int { return cmp.Compare(b.Priority, a.Priority) })
	for _, p := range pending {
		s := w.emptiest(pool, p.fits)
		if s == nil {
			s = w.preempt(pool, p)
		}
		if s != nil {
			w.bind(p, s)
		} else if !p.unschedulable {
			p.unschedulable = true
			w.appChanged(p.app)
		}
	}
	unplaced := len(pool.pending)
	for _, h := range w.placeholders {
		if h.host != nil || h.owner.pool != pool {
			continue
		}
		h.host = w.emptiest(pool, func(s *slot) bool { return s != h.owner && s.takesPods() })
		if h.host == nil {
			unplaced++
		}
		if h.Unschedulable != (h.host == nil) || h.host != nil {
			h.Unschedulable = h.host == nil
			w.placeholderChanged(h)
		}
	}
	w.scaleUp(pool, unplaced)
}

// fits reports whether an app's pod may run on a node, if that has room.
func (p *pod) fits(s *slot) bool {
	if p.app.OnePerNode && slices.ContainsFunc(s.pods, func(other *pod) bool { return other.app == p.app }) {
		return false
	}
	return s.takesPods() || p.ToleratesCordon && s.runsPods()
}

// preempt removes a placeholder, or else a pod with a negative priority, to make room for a pod. It returns that node, or nil.
func (w *World) preempt(pool *Pool, p *pod) *slot {
	for _, h := range w.placeholders {
		if p.Priority > placeholderPriority && h.host != nil && h.host.pool == pool && p.fits(h.host) {
			w.removePlaceholder(h)
			return h.host
		}
	}
	for _, s := range pool.slots {
		i := slices.IndexFunc(s.pods, func(victim *pod) bool { return victim.Priority < min(p.Priority, 0) })
		if i >= 0 && p.fits(s) {
			w.removePod(s, s.pods[i])
			return s
		}
	}
	return nil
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

// emptiest returns the fitting node with the most room, or nil if none has any. As in the real
// scheduler, a PreferNoSchedule taint weighs more than the room that is left.
func (w *World) emptiest(pool *Pool, fits func(*slot) bool) (best *slot) {
	least := 2 * pool.Capacity
	for _, s := range pool.slots {
		used := w.used(s)
		if used >= pool.Capacity || !fits(s) {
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
	p.slot, p.Started, p.unschedulable = s, w.now, false
	s.pods, s.pool.pending = append(s.pods, p), without(s.pool.pending, p)
	w.podsChanged(s)
	w.appChanged(p.app)
	w.in(p.app.Startup, func() {
		if p.Startup > 0 || p.Terminating() || !s.kubelet() || s.vm.deleting || !slices.Contains(s.pods, p) {
			return
		}
		p.Startup, p.readySince = w.now.Sub(p.Created), w.now
		w.podsChanged(s)
		w.appChanged(p.app)
		w.in(p.app.MinReady, func() { w.reconcile(p.app) })
	})
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
