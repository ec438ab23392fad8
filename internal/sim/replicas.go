package sim

import (
	"maps"
	"slices"

	"node-recycler/internal/fleet"
)

// replicaCache is the controller's copy of one app's pods. It lags as the cache of Nodes does.
type replicaCache struct {
	replicas []fleet.Replica
	// read means that it has been filled since its watch began or broke, and reading that this is under way.
	read, reading bool
}

// seemsReady reports whether the pod's Ready condition is true. That outlasts its VM, until its node is marked.
func (p *pod) seemsReady() bool {
	return p.Startup > 0 && p.slot.node != nil && !p.slot.node.Unreachable
}

func (a *app) describeReplicas() []fleet.Replica {
	replicas := make([]fleet.Replica, len(a.pods))
	for i, p := range a.pods {
		r := fleet.Replica{Name: p.Name, UID: p.UID, Created: p.Created, Terminating: p.Terminating(), Detached: p.Detached, PreStop: a.PreStop}
		if p.slot != nil {
			r.Node = p.slot.name
		}
		if p.seemsReady() {
			r.ReadySince = p.readySince
		}
		if p.unschedulable {
			r.Unschedulable = noNodeFits
		}
		replicas[i] = r
	}
	slices.SortStableFunc(replicas, fleet.NewestFirst)
	return replicas
}

// appChanged has to be called after each change of an app, or of one of its pods.
func (w *World) appChanged(a *app) {
	if w.faults.appChanged != nil {
		w.faults.appChanged(a)
	}
	if w.controller != nil && w.controller.replicas[a] != nil {
		w.deliverReplicas(a, w.controller.replicas[a])
	}
}

// appsChangedOn calls appChanged for the apps that have a pod on a node.
func (w *World) appsChangedOn(s *slot) {
	for _, p := range s.pods {
		if p.app != nil {
			w.appChanged(p.app)
		}
	}
}

func (w *World) deliverReplicas(a *app, cache *replicaCache) {
	replicas := a.describeReplicas()
	w.deliver(func(c *controller) {
		*cache = replicaCache{replicas: replicas, read: true}
		for _, watcher := range c.watchersOf(a) {
			c.killer.PodsChanged(watcher)
		}
	})
}

func (c *controller) watchersOf(a *app) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.watchers)), func(watcher string) bool { return !slices.Contains(c.watchers[watcher], a) })
}

// appOf returns nil if the workload is not an app.
func (w *World) appOf(id fleet.WorkloadID) *app {
	if a := w.apps[id.Name]; a != nil && a.id() == id {
		return a
	}
	return nil
}

func (c *controller) WatchReplicas(watcher string, ids []fleet.WorkloadID) map[fleet.WorkloadID][]fleet.Replica {
	before := c.watchers[watcher]
	delete(c.watchers, watcher)
	found := map[fleet.WorkloadID][]fleet.Replica{}
	for _, id := range ids {
		a := c.appOf(id)
		if a == nil {
			found[id] = nil
			continue
		}
		c.watchers[watcher] = append(c.watchers[watcher], a)
		if cache := c.watchApp(a); cache.read {
			found[id] = slices.Clone(cache.replicas)
		}
	}
	for _, a := range before {
		if len(c.watchersOf(a)) == 0 {
			delete(c.replicas, a)
		}
	}
	return found
}

// watchApp returns an app's cache, and has it filled if it is new or its watch is broken.
func (c *controller) watchApp(a *app) *replicaCache {
	if c.replicas[a] == nil {
		c.replicas[a] = &replicaCache{}
	}
	cache := c.replicas[a]
	if c.now.Before(c.faults.outageUntil) {
		cache.read = false
	}
	if !cache.read && !cache.reading {
		cache.reading = true
		c.deliverReplicas(a, cache)
	}
	return cache
}
