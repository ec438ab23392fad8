// Package sim runs the real controller against an in-memory cluster and cloud on a virtual
// clock. The world keeps its own record of what happens, and never asks the planner. The
// same options always give the same history.
package sim

import (
	"cmp"
	"container/heap"
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"node-recycler/internal/controller/gate"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer"
)

// maxSpins is how often the controller may step at one instant, per node.
const maxSpins = 1000

// Options describe a world.
type Options struct {
	Settings *plan.Settings
	Interval time.Duration
	Start    time.Time
	Seed     uint64
	// Boot is the time from a VM's deletion until its replacement is Ready, and Drain how long
	// pods take to stop, give or take half. If they are 0, they are DefaultBoot and DefaultDrain.
	Boot, Drain time.Duration
	// Record, if set, takes the controller's events.
	Record func(fleet.Event)
}

// World is a cluster, a cloud and one controller. It is not safe for concurrent use.
type World struct {
	Options
	now    time.Time
	timers timers
	rand   *rand.Rand
	serial int

	slots        map[string]*slot
	poolSizes    int            // summed, without the VMs that are added later
	groups       map[string]int // target sizes
	claims       map[string]fleet.Claim
	apps         map[string]*app
	podsByUID    map[string]*pod
	placeholders []*placeholder
	operations   map[string]*operation
	// lifecycleActions take the answers to the open hooks, by fleet.Hook.Key.
	lifecycleActions map[string]func(answer string)
	ledger           fleet.Ledger
	alerts           []string
	namespaces       []fleet.Namespace
	// history is nil unless a test wants it kept, because each write takes as long as many steps.
	history       *[]byte
	lives         []*Life
	outside       int
	loadBalancers bool
	// groupFailed is when each group last failed to get a VM.
	groupFailed map[string]time.Time

	controller *controller
	faults     faults
}

// New returns a world with no nodes.
func New(o Options) *World {
	if o.Record == nil {
		o.Record = func(fleet.Event) {}
	}
	o.Boot, o.Drain = cmp.Or(o.Boot, DefaultBoot), cmp.Or(o.Drain, DefaultDrain)
	return &World{
		Options: o, now: o.Start.UTC(),
		rand:  rand.New(rand.NewPCG(o.Seed, 0)),
		slots: map[string]*slot{}, groups: map[string]int{}, groupFailed: map[string]time.Time{}, apps: map[string]*app{},
		podsByUID: map[string]*pod{}, claims: map[string]fleet.Claim{}, operations: map[string]*operation{},
	}
}

// Now is the virtual time.
func (w *World) Now() time.Time { return w.now }

// After makes the world a killer.Clock. It is never called, because RunUntil calls Step
// itself.
func (w *World) After(time.Duration) <-chan time.Time { return nil }

// At calls run at a virtual time.
func (w *World) At(t time.Time, run func()) {
	w.serial++
	heap.Push(&w.timers, timer{t, w.serial, run})
}

func (w *World) in(d time.Duration, run func()) { w.At(w.now.Add(d), run) }

// Plan returns the controller's plan as of now.
func (w *World) Plan() *plan.Result {
	if w.controller == nil {
		return nil
	}
	return w.controller.killer.Plan()
}

// RunUntil lets the time pass.
func (w *World) RunUntil(ctx context.Context, end time.Time) error {
	for spins := 0; ctx.Err() == nil; spins++ {
		next := w.stepController(ctx)
		if !next.After(w.now) {
			if spins > maxSpins*(len(w.slots)+1) {
				return errors.New("the controller never comes to rest at " + w.now.Format(time.RFC3339))
			}
			continue
		}
		if !w.now.Before(end) {
			return nil
		}
		if len(w.timers) > 0 {
			next = fleet.Earliest(next, w.timers[0].at)
		}
		w.advance(fleet.Earliest(next, end))
		spins = 0
	}
	return ctx.Err()
}

// stepController starts a controller if one is due, and lets it work.
func (w *World) stepController(ctx context.Context) time.Time {
	if w.controller == nil {
		// A new controller has to list the cluster before it can act.
		if ready := fleet.Latest(w.faults.downUntil, w.faults.outageUntil); w.now.Before(ready) {
			return ready
		}
		w.controller = w.newController()
	}
	c := w.controller
	if next := c.killer.Step(ctx); !c.dead {
		return next
	}
	return w.now
}

// deadlineKey holds a context's deadline in virtual time.
type deadlineKey struct{}

func (w *World) newController() *controller {
	c := &controller{
		World: w, ledger: w.ledger, watched: map[string]bool{}, versions: map[string]int{},
		namespaces: w.namespaces, namespacesOn: map[string][]string{},
		watchers: map[string][]*app{}, replicas: map[*app]*replicaCache{}, described: map[fleet.WorkloadID]bool{},
	}
	for _, s := range w.slots {
		c.cache(s.name, s.node, s.version)
		c.namespacesOn[s.name] = w.namespacesOn(s)
	}
	check := func(context.Context) []fleet.Finding { return w.faults.findings }
	permissions := gate.New(gate.Options{Access: check, Now: w.Now, Report: func([]fleet.Finding) {}})
	c.killer = killer.New(killer.Options{
		Settings: w.Settings, Interval: w.Interval, Sequential: true,
		Cluster: c, Clouds: map[string]fleet.Cloud{"gce": c, "aws": cloudWithoutSurge{c}}, Hooks: c, Clock: w,
		Preflight: permissions.Preflight, ReadAlerts: c.alertReader(),
		NamespacesOn: func(node string) []string { return c.namespacesOn[node] },
		WithTimeout: func(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
			return context.WithValue(ctx, deadlineKey{}, w.now.Add(d)), func() {}
		},
		NewRequestID: func() string { return w.newID("request") },
		Post:         c.webhook(),
		Record: func(e fleet.Event) {
			if !c.dead {
				w.Record(e)
			}
		},
	})
	return c
}

// advance moves the clock to t, and runs the timers that are due on the way.
func (w *World) advance(t time.Time) {
	for len(w.timers) > 0 && !w.timers[0].at.After(t) {
		a := w.timers[0]
		heap.Pop(&w.timers)
		w.now = fleet.Latest(w.now, a.at)
		a.run()
	}
	w.now = fleet.Latest(w.now, t)
}

func (w *World) newID(prefix string) string {
	w.serial++
	return prefix + "-" + strconv.Itoa(w.serial)
}

func (w *World) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.rand.Int64N(int64((most-least)/time.Second)+1))*time.Second
}

type timer struct {
	at     time.Time
	serial int
	run    func()
}

// timers is a heap, ordered by time.
type timers []timer

func (a timers) Len() int      { return len(a) }
func (a timers) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a timers) Less(i, j int) bool {
	return a[i].at.Before(a[j].at) || a[i].at.Equal(a[j].at) && a[i].serial < a[j].serial
}
func (a *timers) Push(x any) { *a = append(*a, x.(timer)) }
func (a *timers) Pop() any {
	(*a)[len(*a)-1] = timer{}
	*a = (*a)[:len(*a)-1]
	return nil
}
