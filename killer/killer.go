// Package killer is the controller: a loop that plans for the whole fleet, and
// the retirement that carries out each plan. It reaches the cluster, the clouds
// and the time only through the interfaces in ports.go, and reports only by
// fleet.Event. It is not offered as a library.
//
// The loop (pass.go) decides and never waits for I/O. All I/O happens in tasks
// (tasks.go): step functions that say when they next want to run. To follow a
// node on its way out, read begin.go, retirement.go, drain.go, evict.go,
// release.go and finish.go.
package killer

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const (
	// pulse is the longest that the loop waits, so that silence means trouble.
	pulse      = 30 * time.Second
	stuckAfter = 4 * pulse
	// Changes come in bursts, so a pass waits a moment for the rest: longer if
	// passes are slow, so that on a large fleet they leave time for the work.
	leastGather = 10 * time.Millisecond
	mostGather  = 100 * time.Millisecond
)

// Options are what a Killer works with.
type Options struct {
	Settings *plan.Settings
	// Interval is how often the clouds are surveyed, and all is planned anew.
	Interval time.Duration
	DryRun   bool

	Cluster Cluster
	Clouds  map[string]fleet.Cloud // by fleet.Node.Cloud
	Hooks   Hooks
	Clock   Clock

	// Preflight says why a retirement of this node could not be finished.
	Preflight func(ctx context.Context, n *fleet.Node, release bool) error
	// Record takes every event. It must not block.
	Record func(fleet.Event)
	// NewRequestID returns a random UUID.
	NewRequestID func() string
	// Sequential runs everything within Step, in a fixed order, for simulation.
	Sequential bool
}

// Killer plans and retires nodes. All that it holds can be lost: what matters
// is on the Nodes and in the ledger.
type Killer struct {
	Options

	tasks     *tasks
	sightings sightings
	starts    starts
	backlog   backlog
	outcomes  outcomes
	// Evictions for a notice that cannot wait never queue behind other work. Wider
	// lanes would only queue at the API server, ahead of our own lease.
	urgent, routine, bulk lane

	wake     chan struct{}
	dirty    atomic.Bool
	latest   atomic.Pointer[plan.Result]
	lastStep atomic.Int64

	// The rest belongs to the loop.
	planner            *plan.Planner
	announced          announced
	steering           string
	nextPass, nextTick time.Time
	gather             time.Duration
}

// New returns a Killer that has not done anything yet.
func New(o Options) *Killer {
	k := &Killer{Options: o, planner: plan.New(o.Settings), wake: make(chan struct{}, 1)}
	k.tasks = &tasks{clock: o.Clock, sequential: o.Sequential, stepped: k.signal, missed: k.replan, all: map[taskKey]*task{}}
	if !o.Sequential {
		k.urgent, k.routine, k.bulk = make(lane, 128), make(lane, 32), make(lane, 8)
	}
	k.sightings.maintenance = o.Settings.Notices.Scheduled
	k.lastStep.Store(o.Clock.Now().Unix())
	return k
}

// Run works until ctx ends, and returns once nothing is in flight any more.
func (k *Killer) Run(ctx context.Context) {
	defer k.tasks.running.Wait()
	for ctx.Err() == nil {
		next := k.Step(ctx)
		select {
		case <-ctx.Done():
		case <-k.wake:
		case <-k.Clock.After(min(next.Sub(k.Clock.Now()), pulse)):
		}
	}
}

// Step does what is due, and returns when it next has to be called.
func (k *Killer) Step(ctx context.Context) time.Time {
	now := k.now()
	k.lastStep.Store(now.Unix())
	if !now.Before(k.nextPass) {
		k.dirty.Store(false)
		k.nextPass = k.pass(now)
		k.gather = min(max(4*k.now().Sub(now), leastGather), mostGather)
	}
	k.tasks.launch(ctx)
	if k.dirty.Load() {
		k.nextPass = fleet.Earliest(k.nextPass, k.now().Add(k.gather))
	}
	return fleet.Earliest(k.nextPass, k.tasks.nextDue())
}

// Changed tells the loop that a Node has changed, or with "" the ledger.
func (k *Killer) Changed(node string) {
	k.tasks.hurry(taskKey{retireJob, node})
	k.replan()
}

// PodsChanged tells a node's drain that its pods have changed.
func (k *Killer) PodsChanged(node string) {
	k.tasks.hurry(taskKey{retireJob, node})
	k.signal()
}

// Plan returns the plan as of now, or nil before the first.
func (k *Killer) Plan() *plan.Result {
	latest := k.latest.Load()
	if latest == nil {
		return nil
	}
	// Whatever changes a plan, time included, makes the loop plan again.
	res := *latest
	res.Now = k.now()
	return &res
}

// Stuck returns an error if the loop has stopped turning.
func (k *Killer) Stuck() error {
	if silent := k.now().Sub(time.Unix(k.lastStep.Load(), 0)); silent > stuckAfter {
		return fmt.Errorf("the loop has not turned for %s", silent.Round(time.Second))
	}
	return nil
}

func (k *Killer) now() time.Time { return k.Clock.Now().UTC() }

func (k *Killer) replan() {
	k.dirty.Store(true)
	k.signal()
}

func (k *Killer) signal() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// lane bounds how many requests of one sort are in flight. A nil lane runs them
// one by one.
type lane chan struct{}

// each calls f for 0 to n-1, and returns when all calls have.
func (l lane) each(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		if l == nil {
			f(i)
			continue
		}
		l <- struct{}{}
		wg.Go(func() {
			defer func() { <-l }()
			f(i)
		})
	}
	wg.Wait()
}
