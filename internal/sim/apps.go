package sim

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"node-recycler/internal/fleet"
)

// App describes a workload whose controller replaces its pods. They run in one pool.
type App struct {
	Name string
	// Kind is its controller's. If it is empty, the app is a Deployment.
	Kind string
	// Strategy is a Deployment's. If it is nil, both numbers are 25% of the replicas.
	Strategy *Strategy
	// NoCopy is why a Deployment's pod can have no copy, if there is a reason.
	NoCopy string
	// Pod is the template. Startup is how long a pod takes to become Ready on its node,
	// and Exit how long it takes to stop.
	Pod           fleet.Pod
	Startup, Exit time.Duration
	MinReady      time.Duration
	// PreStop means that a pod serves until it has stopped. Otherwise it serves until it is told to stop.
	PreStop bool
	// OnePerNode gives its pods a required anti-affinity to each other.
	OnePerNode bool
	// MinAvailable or MaxDisrupted, unless it is 0, gives it a PDB. MaxDisrupted is the PDB's maxUnavailable.
	MinAvailable, MaxDisrupted int
	// Quota, unless it is 0, is how many pods its ResourceQuota allows.
	Quota int
	// Local means that its Service sends external traffic only to local pods.
	Local bool
	// Webhook names the admission webhook that it serves, if there is one.
	Webhook string
}

// Strategy is a Deployment's rolling update, in pods.
type Strategy struct{ MaxUnavailable, MaxSurge int }

type app struct {
	App
	pool     *Pool
	replicas int
	deleted  bool
	// pods include those that are pending, detached or terminating.
	pods    []*pod
	created int
	// overQuota means that the quota has refused the last pod that its controller tried to create.
	overQuota bool

	// revision counts its rollouts. During one, the earlier ReplicaSet still wants oldReplicas pods.
	revision, oldReplicas int
	rolloutStarted        time.Time
}

// AddApp adds an app with one Ready pod for each node that is named.
func (w *World) AddApp(spec App, nodes ...string) {
	spec.Kind = cmp.Or(spec.Kind, fleet.KindDeployment)
	a := &app{App: spec, pool: w.slots[nodes[0]].pool, replicas: len(nodes)}
	w.apps[a.Name] = a
	for _, node := range nodes {
		p := w.createPod(a, 0)
		w.bind(p, w.slots[node])
		p.Startup, p.readySince = a.Startup, w.now.Add(-a.MinReady)
	}
	w.appChanged(a)
}

func (a *app) id() fleet.WorkloadID {
	return fleet.WorkloadID{Namespace: cmp.Or(a.Pod.Namespace, "default"), Kind: a.Kind, Name: a.Name}
}

func (a *app) hasStrategy() bool {
	return a.Kind == fleet.KindDeployment || a.Kind == fleet.KindStatefulSet
}

// strategy rounds a percentage as Kubernetes does: maxUnavailable down, and maxSurge up.
func (a *app) strategy() Strategy {
	switch {
	case a.Kind != fleet.KindDeployment:
		return Strategy{MaxUnavailable: 1}
	case a.Strategy != nil:
		return *a.Strategy
	}
	return Strategy{MaxUnavailable: a.replicas / 4, MaxSurge: (a.replicas + 3) / 4}
}

// reconcile does the work of the app's controllers.
func (w *World) reconcile(a *app) {
	a.overQuota = false
	strategy := a.strategy()
	available := count(a.pods, func(p *pod) bool { return p.revision == a.revision && !p.Detached && p.available(w.now) })
	a.oldReplicas = min(a.oldReplicas, max(a.replicas-strategy.MaxUnavailable-available, 0))
	w.keepReplicas(a, a.revision-1, a.oldReplicas)
	w.keepReplicas(a, a.revision, min(a.replicas, a.replicas+strategy.MaxSurge-a.oldReplicas))
	w.appChanged(a)
}

// keepReplicas is the controller of one ReplicaSet, or of a StatefulSet.
func (w *World) keepReplicas(a *app, revision, replicas int) {
	owned := slices.DeleteFunc(slices.Clone(a.pods), func(p *pod) bool {
		return p.Detached || (p.revision == a.revision) != (revision == a.revision)
	})
	running := slices.DeleteFunc(slices.Clone(owned), (*pod).terminating)
	if len(running) > replicas {
		// A ReplicaSet removes a pod that is not Ready first, and otherwise the newest. That reconciles the app again.
		p := running[len(running)-1]
		if i := slices.IndexFunc(running, func(p *pod) bool { return !p.ready() }); i >= 0 {
			p = running[i]
		}
		w.terminate(p.slot, p, p.Grace)
		return
	}
	missing := replicas - len(running)
	if a.Kind == fleet.KindStatefulSet {
		missing = replicas - len(owned) // it replaces a pod only when the old one is gone
	}
	for range missing {
		if a.Quota > 0 && len(a.pods) >= a.Quota {
			a.overQuota = true
			return
		}
		w.createPod(a, revision)
	}
}

func (w *World) createPod(a *app, revision int) *pod {
	p := &pod{Pod: a.Pod, app: a, revision: revision, exit: a.Exit}
	p.Name, p.Owner, p.Workload, p.Constrained = a.nextName(), a.Name, a.id(), a.OnePerNode
	w.admit(p)
	a.pods, a.pool.pending = append(a.pods, p), append(a.pool.pending, p)
	w.scheduleSoon(a.pool)
	return p
}

func (a *app) nextName() string {
	if a.Kind == fleet.KindStatefulSet {
		a.created = 0
	}
	for {
		name := a.Name + "-" + strconv.Itoa(a.created)
		a.created++
		if !slices.ContainsFunc(a.pods, func(p *pod) bool { return p.Name == name }) {
			return name
		}
	}
}

func (p *pod) terminating() bool { return p.Terminating() }

// ready reports whether the pod really works, and has not been told to stop.
func (p *pod) ready() bool { return p.Startup > 0 && !p.Terminating() && p.slot.kubelet() }

// available reports whether an app's pod has been ready for its minReadySeconds.
func (p *pod) available(now time.Time) bool {
	return p.ready() && now.Sub(p.readySince) >= p.app.MinReady
}

// starting reports whether the pod is expected to become Ready.
func (p *pod) starting() bool { return !p.Terminating() && !p.ready() }

func (a *app) hasPDB() bool { return a.MinAvailable+a.MaxDisrupted > 0 }

// desiredHealthy is how many pods its PDB keeps.
func (a *app) desiredHealthy() int {
	if a.MaxDisrupted == 0 {
		return a.MinAvailable
	}
	// A maxUnavailable is counted from the pods' controller. If no pod has one, the PDB allows nothing.
	if !slices.ContainsFunc(a.pods, func(p *pod) bool { return !p.Detached }) {
		return len(a.pods)
	}
	return max(a.replicas-a.MaxDisrupted, 0)
}

// blocked reports whether a PDB refuses the pod's eviction now.
func (p *pod) blocked(now time.Time) bool {
	if a := p.app; a != nil && a.hasPDB() {
		return count(a.pods, func(other *pod) bool { return other != p && other.ready() }) < a.desiredHealthy()
	}
	return p.pdb != "" && (p.blockedUntil.IsZero() || now.Before(p.blockedUntil))
}

func count[T any](list []T, matches func(T) bool) (n int) {
	for _, item := range list {
		if matches(item) {
			n++
		}
	}
	return n
}
