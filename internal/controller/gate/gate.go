// Package gate owns the permission checks that come before a retirement, so that
// the controller does not cordon a node that it could not finish retiring. The
// simulator runs it too: it must not know any cloud SDK or Kubernetes client,
// read the wall clock, or start a goroutine.
package gate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// Interval is how often Check should be called.
	Interval = 10 * time.Second
	// maxAge is how long Preflight relies on a check that passed.
	maxAge = 10 * time.Minute
)

// Options are the checks that a Gate runs. Each must return when its ctx ends.
type Options struct {
	// Access checks the permissions in Kubernetes. If it cannot reach the API
	// server, its finding must stop fleet.ReleaseWork only: the outage may be over
	// by the time a cloud notice arrives.
	Access func(context.Context) []fleet.Finding
	// Clouds check the permissions on one node's VM, by the scheme of its providerID.
	Clouds map[string]func(context.Context, *fleet.Node) []fleet.Finding
	Now    func() time.Time
	// Report is called with a check's failures when they differ from its last ones.
	Report func([]fleet.Finding)
}

// Gate keeps the last result of each check. It is safe for concurrent use.
type Gate struct {
	options Options
	access  *check
	clouds  map[string]*check // by scheme, each run on a sample node
	checked atomic.Bool       // Check has run to its end

	mu sync.Mutex
	// Each place has its own check, because a role can be limited to some pools or zones.
	places map[place]*check
}

type place struct{ cloud, pool, zone string }

// New returns a Gate that has checked nothing yet.
func New(o Options) *Gate {
	g := &Gate{options: o, clouds: map[string]*check{}, places: map[place]*check{}}
	g.access = newCheck(func(ctx context.Context, _ *fleet.Node) []fleet.Finding { return o.Access(ctx) })
	for scheme, run := range o.Clouds {
		g.clouds[scheme] = newCheck(run)
	}
	return g
}

// Check runs the checks that have not passed yet. Call it at the start, and then
// every Interval. Once they have passed it makes no request and does not call
// nodes; a cloud whose first node joins after that is left to Preflight.
func (g *Gate) Check(ctx context.Context, nodes func() []*fleet.Node) {
	defer func() { g.checked.CompareAndSwap(false, ctx.Err() == nil) }()
	if !g.access.passed() {
		g.refresh(ctx, g.access, nil)
	}
	if g.cloudFailure() == nil && slices.ContainsFunc(slices.Collect(maps.Values(g.clouds)), (*check).passed) {
		return
	}
	all := nodes()
	for _, scheme := range slices.Sorted(maps.Keys(g.clouds)) {
		if c, n := g.clouds[scheme], SampleNode(all, scheme); n != nil && !c.passed() {
			g.refresh(ctx, c, n)
		}
	}
}

// SampleNode returns a managed node on a cloud, or nil if there is none. It
// prefers one whose VM is not about to be deleted.
func SampleNode(nodes []*fleet.Node, scheme string) (sample *fleet.Node) {
	for _, n := range nodes {
		if n.Scope.Managed && n.Cloud() == scheme {
			sample = n
			if n.Ready && !n.Cordoned && !n.Removing {
				break
			}
		}
	}
	return sample
}

// Preflight returns the failed check that rules out retiring n, or the error of
// ctx. release says that the retirement will delete the VM. Without it the node
// has a cloud notice, which cannot wait, so the answer comes from the last result.
func (g *Gate) Preflight(ctx context.Context, n *fleet.Node, release bool) error {
	if !release {
		return g.access.failure(fleet.AllWork)
	}
	for _, c := range []*check{g.access, g.placeCheck(n)} {
		if c == nil {
			continue
		}
		g.refresh(ctx, c, n)
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := c.failure(fleet.ReleaseWork); err != nil {
			return fmt.Errorf("%w to start, as %w", fleet.ErrRefused, err)
		}
	}
	return nil
}

// Ready returns the failures that make /readyz fail. It makes no request.
func (g *Gate) Ready() error {
	if !g.checked.Load() {
		return errors.New("not checked yet")
	}
	return errors.Join(g.access.failure(fleet.ReleaseWork), g.cloudFailure())
}

func (g *Gate) cloudFailure() (err error) {
	for _, scheme := range slices.Sorted(maps.Keys(g.clouds)) {
		err = errors.Join(err, g.clouds[scheme].failure(fleet.ReleaseWork))
	}
	return err
}

// placeCheck returns the check for n's pool and zone, or nil if its cloud is unknown.
func (g *Gate) placeCheck(n *fleet.Node) *check {
	g.mu.Lock()
	defer g.mu.Unlock()
	key := place{n.Cloud(), n.Pool, n.Zone}
	if run := g.options.Clouds[key.cloud]; run != nil && g.places[key] == nil {
		g.places[key] = newCheck(run)
	}
	return g.places[key]
}

// refresh runs a check unless it passed within maxAge. A failure is not reused
// later, because it may have been about one node only.
func (g *Gate) refresh(ctx context.Context, c *check, n *fleet.Node) {
	old := c.last.Load()
	if c.passed() && g.options.Now().Sub(old.at) < maxAge {
		return
	}
	select {
	case c.running <- struct{}{}:
		defer func() { <-c.running }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil || c.last.Load() != old {
		return // cancelled, or another caller ran the check while we waited
	}
	failures := slices.DeleteFunc(slices.Clone(c.run(ctx, n)), func(f fleet.Finding) bool { return f.Verdict != fleet.Failure })
	if ctx.Err() != nil {
		return // a cancelled check says nothing about the permissions
	}
	c.last.Store(&result{at: g.options.Now(), failures: failures})
	if !slices.EqualFunc(old.failures, failures, func(a, b fleet.Finding) bool { return a.Subject == b.Subject }) {
		g.options.Report(failures)
	}
}

type check struct {
	run     func(context.Context, *fleet.Node) []fleet.Finding
	running chan struct{} // a lock for which a caller can stop waiting
	last    atomic.Pointer[result]
}

type result struct {
	at       time.Time // zero if the check has never run
	failures []fleet.Finding
}

func newCheck(run func(context.Context, *fleet.Node) []fleet.Finding) *check {
	c := &check{run: run, running: make(chan struct{}, 1)}
	c.last.Store(&result{})
	return c
}

func (c *check) passed() bool {
	return !c.last.Load().at.IsZero() && c.failure(fleet.ReleaseWork) == nil
}

// failure returns the first failure in the last result that stops this work.
func (c *check) failure(work fleet.Work) error {
	for _, f := range c.last.Load().failures {
		if f.Stops >= work {
			return fmt.Errorf("a check has failed: %s: %s", f.Subject, f.Detail)
		}
	}
	return nil
}
