package sim

import (
	"slices"
	"strconv"
	"time"

	"node-recycler/internal/fleet"
)

// App describes a Deployment or a StatefulSet. Its pods run in one pool.
type App struct {
	Name        string
	StatefulSet bool
	// Pod is the template. Startup is how long a pod takes to become Ready on its node,
	// and Exit how long it takes to stop.
	Pod           fleet.Pod
	Startup, Exit time.Duration
	// MinAvailable, unless it is 0, gives it a PDB.
	MinAvailable int
	// Local means that its Service sends external traffic only to local pods.
	Local bool
}

type app struct {
	App
	pool     *Pool
	replicas int
	// pods include those that are pending, detached or terminating.
	pods    []*pod
	created int
}

// AddApp adds an app with one Ready pod for each node that is named.
func (w *World) AddApp(spec App, nodes ...string) {
	a := &app{App: spec, pool: w.slots[nodes[0]].pool, replicas: len(nodes)}
	w.apps[a.Name] = a
	w.reconcile(a)
	for i, p := range a.pods {
		w.bind(p, w.slots[nodes[i]])
		p.Startup = a.Startup
	}
}

// reconcile is the controller of the app's ReplicaSet or StatefulSet.
func (w *World) reconcile(a *app) {
	// A StatefulSet replaces a pod only when the old one is gone.
	owned := slices.DeleteFunc(slices.Clone(a.pods), func(p *pod) bool { return p.Detached || p.Terminating() && !a.StatefulSet })
	for range a.replicas - len(owned) {
		p := &pod{Pod: a.Pod, app: a, exit: a.Exit}
		p.Namespace, p.Name, p.Owner, p.Created = "default", a.nextName(), a.Name, w.now
		a.pods, a.pool.pending = append(a.pods, p), append(a.pool.pending, p)
		w.scheduleSoon(a.pool)
	}
	if len(owned) > a.replicas {
		// A ReplicaSet removes a pod that is not Ready first, and otherwise the newest.
		p := owned[len(owned)-1]
		if i := slices.IndexFunc(owned, func(p *pod) bool { return !p.ready() }); i >= 0 {
			p = owned[i]
		}
		w.terminate(p.slot, p, p.Grace)
	}
}

func (a *app) nextName() string {
	if a.StatefulSet {
		a.created = 0
	}
	for {
		name := a.Name + "-" + strconv.Itoa(a.created)
		if a.created++; !slices.ContainsFunc(a.pods, func(p *pod) bool { return p.Name == name }) {
			return name
		}
	}
}

func (p *pod) ready() bool { return p.Startup > 0 && !p.Terminating() && p.slot.kubelet() }

// starting reports whether the pod is expected to become Ready.
func (p *pod) starting() bool { return !p.Terminating() && !p.ready() }

// blocked reports whether a PDB refuses the pod's eviction now.
func (p *pod) blocked(now time.Time) bool {
	if a := p.app; a != nil && a.MinAvailable > 0 {
		return count(a.pods, func(other *pod) bool { return other != p && other.ready() }) < a.MinAvailable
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
