package sim

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// progressDeadline is how long a Deployment's rollout may take.
const progressDeadline = 10 * time.Minute

func (c *controller) DescribeWorkloads(ctx context.Context, pods []fleet.Pod) (fleet.Workloads, error) {
	if slices.ContainsFunc(pods, func(p fleet.Pod) bool { return !c.described[p.Workload] }) {
		if err := c.call(ctx, request{name: "list workloads"}, nil); err != nil {
			return fleet.Workloads{}, err
		}
	}
	found := fleet.Workloads{ByID: map[fleet.WorkloadID]fleet.Workload{}, PDBs: map[string]fleet.PDB{}}
	for _, target := range pods {
		c.described[target.Workload] = true
		found.ByID[target.Workload] = c.describeWorkload(c.appOf(target.Workload))
		if pdb, guarded := c.describePDB(c.podsByUID[target.UID]); guarded {
			found.PDBs[target.UID] = pdb
		}
	}
	return found, nil
}

func (w *World) describeWorkload(a *app) fleet.Workload {
	if a == nil {
		return fleet.Workload{NoCopy: "it is not a Deployment"}
	}
	found := fleet.Workload{NoCopy: a.whyNoCopy(), Webhook: a.Webhook}
	found.HasStrategy = a.hasStrategy()
	if !found.HasStrategy || a.deleted {
		return found
	}
	strategy := a.strategy()
	found.Replicas, found.MaxUnavailable, found.MaxSurge, found.MinReady = a.replicas, strategy.MaxUnavailable, strategy.MaxSurge, a.MinReady
	found.RollingOut = a.oldReplicas > 0 && w.now.Sub(a.rolloutStarted) < progressDeadline
	if a.oldReplicas > 0 && !found.RollingOut {
		found.NoCopy = "its rollout is past its progress deadline"
	}
	if a.overQuota {
		found.CreateError, found.OverQuota = "exceeded quota: "+a.Name, true
	}
	return found
}

func (a *app) whyNoCopy() string {
	switch {
	case a.Kind != fleet.KindDeployment:
		return "it is not a Deployment"
	case a.Pod.ToleratesCordon:
		return "its pods tolerate the cordon"
	}
	return a.NoCopy
}

// describePDB returns what a pod's PDB allows, and whether the API server would ask it.
func (w *World) describePDB(p *pod) (fleet.PDB, bool) {
	if p == nil {
		return fleet.PDB{}, false
	}
	if a := p.app; a != nil && a.hasPDB() {
		allowed := count(a.pods, (*pod).ready) - a.desiredHealthy()
		atBest := cmp.Or(a.MaxDisrupted, a.replicas-a.MinAvailable)
		return fleet.PDB{Name: a.Name, Allowed: max(allowed, 0), AtBest: max(atBest, 0)}, p.ready() || p.blocked(w.now)
	}
	pdb := fleet.PDB{Name: p.pdb}
	if !p.blockedUntil.IsZero() {
		pdb.AtBest = 1
	}
	if !p.blocked(w.now) {
		pdb.Allowed = 1
	}
	return pdb, p.pdb != ""
}

func (c *controller) WantsPods(id fleet.WorkloadID) bool {
	a := c.appOf(id)
	return a == nil || !a.hasStrategy() || a.replicas > 0
}

func (c *controller) HasExpendablePods(ctx context.Context) (bool, error) {
	if err := c.call(ctx, request{name: "list expendable pods"}, nil); err != nil {
		return false, err
	}
	return c.hasExpendablePods(), nil
}

func (w *World) hasExpendablePods() bool {
	for _, p := range w.podsByUID {
		if p.slot != nil && p.Priority < 0 {
			return true
		}
	}
	return false
}

func (c *controller) UndoDetach(ctx context.Context, target fleet.Pod) error {
	return c.withPod(ctx, "reattach pod", target, func(_ *slot, p *pod) error {
		c.setDetached(p, false)
		return nil
	})
}

func (c *controller) Detach(ctx context.Context, target fleet.Pod) error {
	return c.withPod(ctx, "detach pod", target, func(s *slot, p *pod) error {
		if p.Detached || p.Terminating() {
			return fleet.ErrConflict
		}
		c.observe(act{what: actDetach, slot: s, marks: s.node.Marks, pod: p})
		c.setDetached(p, true)
		return nil
	})
}

func (w *World) setDetached(p *pod, detached bool) {
	p.Detached = detached
	w.podsChanged(p.slot)
	w.reconcile(p.app)
}

func (s *slot) detachedPods() []*pod {
	return slices.DeleteFunc(slices.Clone(s.pods), func(p *pod) bool { return !p.Detached || p.Terminating() })
}

func (c *controller) Reattach(ctx context.Context, node string) error {
	return c.call(ctx, request{name: "reattach pods", write: true}, func() error {
		for _, p := range c.slots[node].detachedPods() {
			c.setDetached(p, false)
		}
		return nil
	})
}

func (c *controller) NodesWithDetachedPods(ctx context.Context) ([]string, error) {
	if err := c.call(ctx, request{name: "list detached pods"}, nil); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.slots)), func(name string) bool { return len(c.slots[name].detachedPods()) == 0 }), nil
}

func (c *controller) LastLocalBackend(ctx context.Context, pods []fleet.Pod) (string, error) {
	if err := c.call(ctx, request{name: "list Services"}, nil); err != nil {
		return "", err
	}
	leaves := func(p *pod) bool {
		return slices.ContainsFunc(pods, func(other fleet.Pod) bool { return other.UID == p.UID })
	}
	stays := func(p *pod) bool { return p.ready() && !leaves(p) && !p.slot.node.Excluded }
	for _, name := range slices.Sorted(maps.Keys(c.apps)) {
		if a := c.apps[name]; a.Local && slices.ContainsFunc(a.pods, func(p *pod) bool { return p.ready() && leaves(p) }) && !slices.ContainsFunc(a.pods, stays) {
			return name, nil
		}
	}
	return "", nil
}

func (c *controller) Recovering(ctx context.Context, owners []string, since time.Time) (string, error) {
	if err := c.call(ctx, request{name: "list moved pods"}, nil); err != nil {
		return "", err
	}
	for _, owner := range owners {
		a := c.apps[owner]
		if a == nil {
			continue
		}
		for _, p := range a.pods {
			if p.starting() && !p.Created.Before(since) {
				return p.Key(), nil
			}
		}
	}
	return "", nil
}

func (c *controller) HasLoadBalancers(ctx context.Context) (bool, error) {
	return c.loadBalancers, c.call(ctx, request{name: "list Services"}, nil)
}
