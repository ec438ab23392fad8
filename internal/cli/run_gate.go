package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"node-recycler/internal/fleet"
	"node-recycler/kube"
)

const (
	// trustCheck is how long a check that has passed vouches for a deletion.
	trustCheck = 10 * time.Minute
	// recheck is how soon one that has failed is repeated.
	recheck = 10 * time.Second
)

// gate runs the permission checks of `check` for the controller, so that it
// cordons nothing that it could not finish. Checks that pass cost no requests
// while nothing is being retired.
type gate struct {
	access *checked
	clouds map[string]*checked // each on a sample node

	mu sync.Mutex
	// places are checked apart, as a role can be confined to some pools or zones.
	places map[place]*checked
}

type place struct{ cloud, pool, zone string }

// at returns the cloud's check for where a node is, or nil for an unknown cloud.
func (g *gate) at(n *fleet.Node) *checked {
	g.mu.Lock()
	defer g.mu.Unlock()
	key := place{n.Cloud(), n.Pool, n.Zone}
	if cloud := g.clouds[key.cloud]; cloud != nil && g.places[key] == nil {
		g.places[key] = &checked{run: cloud.run, log: cloud.log}
	}
	return g.places[key]
}

func newGate(client *kube.Client, c clouds, log *logrus.Entry) *gate {
	access := func(ctx context.Context, _ *fleet.Node) []fleet.Finding { return client.CheckAccess(ctx) }
	g := &gate{access: &checked{run: access, log: log}, clouds: map[string]*checked{}, places: map[place]*checked{}}
	for scheme, cloud := range c.byScheme {
		g.clouds[scheme] = &checked{run: cloud.check, log: log}
	}
	return g
}

// watch checks at once, and again for as long as something fails.
func (g *gate) watch(ctx context.Context, cluster *kube.Cluster) {
	for ok := true; ok; ok = sleep(ctx, recheck) {
		if !g.access.passed() {
			g.access.refresh(ctx, nil, recheck)
		}
		for name, cloud := range g.clouds {
			if cloud.passed() {
				continue
			}
			if n := sampleNode(cluster.Snapshot().Nodes, name); n != nil {
				cloud.refresh(ctx, n, recheck)
			}
		}
	}
}

// preflight says which failed check rules out retiring a node.
func (g *gate) preflight(ctx context.Context, n *fleet.Node, release bool) error {
	if !release {
		// The cloud will not wait, so only a known failure is worth a second look.
		if g.access.stops(fleet.AllWork) != nil {
			g.access.refresh(ctx, nil, time.Second)
		}
		return g.access.stops(fleet.AllWork)
	}
	for _, check := range []*checked{g.access, g.at(n)} {
		if check == nil {
			continue
		}
		trust := trustCheck
		if !check.passed() {
			trust = 0 // the failure may have been another node's alone
		}
		check.refresh(ctx, n, trust)
		if err := check.stops(fleet.ReleaseWork); err != nil {
			return fmt.Errorf("%w to start, as %w", fleet.ErrRefused, err)
		}
	}
	return nil
}

// failure is for /readyz. There is none without a gate.
func (g *gate) failure() error {
	if g == nil {
		return nil
	}
	err := g.access.stops(fleet.ReleaseWork)
	for _, cloud := range g.clouds {
		err = errors.Join(err, cloud.stops(fleet.ReleaseWork))
	}
	return err
}

// checked is one check and its latest failures.
type checked struct {
	run func(context.Context, *fleet.Node) []fleet.Finding
	log *logrus.Entry
	// turn lets one caller run the check, and those who wait use its result.
	turn sync.Mutex

	mu       sync.Mutex
	at       time.Time
	failures []fleet.Finding
}

func (c *checked) latest() (time.Time, []fleet.Finding) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.at, c.failures
}

func (c *checked) passed() bool {
	at, _ := c.latest()
	return !at.IsZero() && c.stops(fleet.ReleaseWork) == nil
}

// refresh runs the check, unless it has finished within trust.
func (c *checked) refresh(ctx context.Context, n *fleet.Node, trust time.Duration) {
	since := time.Now().Add(-trust)
	c.turn.Lock()
	defer c.turn.Unlock()
	at, old := c.latest()
	if at.After(since) {
		return
	}
	failures := slices.DeleteFunc(c.run(ctx, n), noFailure)
	if !slices.EqualFunc(old, failures, func(a, b fleet.Finding) bool { return a.Subject == b.Subject }) {
		logFindings(ctx, c.log, failures)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.at, c.failures = time.Now(), failures
}

func (c *checked) stops(work fleet.Work) error {
	_, failures := c.latest()
	for _, f := range failures {
		if f.Stops >= work {
			return fmt.Errorf("a check has failed: %s: %s", f.Subject, f.Detail)
		}
	}
	return nil
}

func noFailure(f fleet.Finding) bool { return f.Verdict != fleet.Failure }

func logFindings(ctx context.Context, log *logrus.Entry, findings []fleet.Finding) {
	for _, f := range findings {
		entry := log.WithFields(logrus.Fields{"check": f.Subject, "fix": f.Fix})
		switch {
		case ctx.Err() != nil:
		case f.Verdict == fleet.Failure:
			entry.Error("Check failed: " + f.Subject + ": " + f.Detail)
		case f.Verdict == fleet.Warning:
			entry.Warn(f.Subject + ": " + f.Detail)
		}
	}
}
