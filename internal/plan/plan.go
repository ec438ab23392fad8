// Package plan decides when each node is retired, and on what terms (terms.go).
// It does no I/O and never reads the clock.
//
// A plan is made in four steps. Each live notice becomes a candidate for a start
// (candidate.go, deadline.go). Candidates that can wait are spaced out within their pool
// and the cluster (space.go). Those that are nearly due are prepared (prepare.go), and those
// that are due are started, or get a reason to wait (admit.go). For the others, a forecast
// says when they will really start (forecast.go), which decides the warnings (risk.go) and
// the marks that come ahead of a start (ahead.go).
package plan

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// Planner makes plans under fixed settings. It remembers nothing but the
// calendars' spans, so the same input always gives the same result. It is not
// safe for concurrent use.
type Planner struct {
	settings  *Settings
	day       instant
	allowed   map[allowedKey]allowedStarts
	checksums map[*Policy]uint32
}

// Input is everything that a plan depends on, besides the settings.
type Input struct {
	fleet.Snapshot
	Now time.Time
	// Starting names the nodes whose cordon may have been written by now.
	Starting map[string]bool
	// Holdoffs say, by node name, what the controller could not do.
	Holdoffs map[string]Holdoff
	// Preparations are by node name. If the map is nil, nothing is prepared or waited for.
	Preparations map[string]Preparation
}

// Holdoff is a recent failure. With a Kind, starting that kind of retirement failed, and
// it has to wait. Without one, the VM could not be looked up.
type Holdoff struct {
	Kind  fleet.Kind
	Until time.Time
	Why   string
	// Permanent means that trying again is unlikely to help, and Denied that a permission is missing.
	Permanent, Denied bool
	// LookupsFailSince is zero unless the last lookup of the VM failed.
	LookupsFailSince time.Time
}

// HoldoffFor describes a failure. why is the text for people.
func HoldoffFor(err error, why string) Holdoff {
	return Holdoff{Why: why, Permanent: fleet.Permanent(err), Denied: errors.Is(err, fleet.ErrDenied)}
}

// New returns a Planner.
func New(settings *Settings) *Planner {
	return &Planner{settings: settings, checksums: settings.checksums()}
}

// Preview plans without access to the cloud. For a node whose VM is not stored yet, it
// uses the age and the labels of the Node.
func Preview(settings *Settings, snapshot fleet.Snapshot, now time.Time) *Result {
	snapshot.Nodes = slices.Clone(snapshot.Nodes)
	for i, n := range snapshot.Nodes {
		if n = Adopt(n, now); n.Scope.Managed && !n.KnowsVM() && !n.Retiring() {
			n = n.WithVM(n.AssumedVM())
		}
		snapshot.Nodes[i] = n
	}
	return New(settings).Plan(Input{Snapshot: snapshot, Now: now})
}

// pass is one run of the planner.
type pass struct {
	*Planner
	Input
	now instant
	res *Result
	// next is the earliest instant that has been passed to wakeAtInstant.
	next instant
	// estafetteUntil is when estafette stops counting as running.
	estafetteUntil time.Time
	// unhealthy counts the unhealthy nodes in the whole cluster.
	unhealthy int
	cluster   cluster
}

// cluster is the budget that all pools share. Only our own retirements count against it,
// because a node that is out in one pool for good must not hold up the others.
type cluster struct {
	budget, out, settling int
}

// pool is a Pool while it is being planned.
type pool struct {
	Pool
	members    []*Entry
	candidates []candidate
	spaced     int       // the number of spaced candidates
	taken      []instant // starts that others must keep their distance from
	awaited    map[string]bool
	// bad is the first of its late records whose replacement has come and cannot run pods, or nil.
	bad *fleet.Replacement
	// pause is the pause that holds the pool, or nil.
	pause *fleet.Steering
	// settling counts the replaced nodes whose moved pods have not recovered yet.
	settling int
	// measured is how long its retirements have used the budget, or 0 if none has been measured.
	measured instant
	// byLastStart are its candidates that have a deadline ahead, in the order of their last starts.
	byLastStart []*candidate
	// busy and stuck are the forecast's view of the budget.
	busy  busyUntil
	stuck []string
	// warnedOfTaint means that this plan has a warning of a taint that holds the pool.
	warnedOfTaint bool
	// scheduledBy is when the scheduler will have looked at the placeholders of the nodes that are due.
	scheduledBy instant
	// otherOwner is the installation that the whole pool is left to, and sharedWith
	// one that owns some node that we would otherwise act on.
	otherOwner, sharedWith string
}

// Plan plans for all nodes.
func (pl *Planner) Plan(in Input) *Result {
	in.Ledger.Replacements = MatchReplacements(in.Ledger.Replacements, in.Nodes)
	p := &pass{Planner: pl, Input: in, now: at(in.Now), next: never}
	p.res = &Result{Now: in.Now, Settings: pl.settings, Ledger: in.Ledger, Entries: make([]Entry, len(in.Nodes))}

	p.res.PendingReplacements = map[string]bool{}
	for _, pending := range PendingReplacements(in.Ledger.Replacements, in.Nodes) {
		p.res.PendingReplacements[pending.Node.Name] = true
	}

	pools := p.groupByPool()
	for _, pool := range pools {
		pool.candidates, pool.otherOwner = make([]candidate, 0, len(pool.members)), p.otherOwner(pool)
		for _, e := range pool.members {
			p.collect(pool, e)
		}
		p.findTaintedPeers(pool)
	}
	p.setClusterBudget(pools)
	p.space(pools)
	for _, pool := range pools {
		p.setLastStarts(pool)
		p.startEmptyNodes(pool)
		p.prepare(pool)
	}
	p.admit(pools)
	p.forecast(pools)
	for _, pool := range pools {
		p.markAhead(pool)
		p.warnAtRisk(pool)
		pool.Out += pool.settling
		p.warnPool(pool)
		p.res.Pools = append(p.res.Pools, pool.Pool)
	}
	p.warnCluster()
	p.wakeAt(p.next.time())
	return p.res
}

// defaultClusterBudget applies unless a pool's own budget is larger.
var defaultClusterBudget = Share{Value: 10, Percent: true}

func (p *pass) setClusterBudget(pools []*pool) {
	size, largest := 0, 0
	for _, pool := range pools {
		size += pool.Size
		for i := range pool.candidates {
			largest = max(largest, pool.candidates[i].policy.MaxUnavailable.Of(pool.Size))
		}
	}
	if p.cluster.budget = p.settings.ClusterMaxUnavailable.Of(size); p.cluster.budget == 0 {
		p.cluster.budget = max(defaultClusterBudget.Of(size), largest)
	}
}

// groupByPool sorts the nodes into pools and counts what is out.
func (p *pass) groupByPool() []*pool {
	byName := map[string]*pool{}
	var pools []*pool
	find := func(name string, policy *Policy) *pool {
		if byName[name] == nil {
			byName[name] = &pool{Pool: Pool{Name: name, Policy: policy}, awaited: map[string]bool{}, measured: secondLongest(p.Ledger.Turnarounds[name])}
			pools = append(pools, byName[name])
			if steering := p.Ledger.Steering.For(name, p.Now); steering.PausedAt(p.Now) {
				byName[name].pause = new(steering)
			}
		}
		return byName[name]
	}
	var last *pool
	for i, n := range p.Nodes {
		p.res.Entries[i] = Entry{Node: n, expected: never}
		if last == nil || last.Name != n.Pool {
			last = find(n.Pool, p.settings.For(n))
		}
		last.members = append(last.members, &p.res.Entries[i])
		if seen := n.State.EstafetteSeen; !seen.IsZero() && seen.Add(estafetteHold).After(p.estafetteUntil) {
			p.estafetteUntil = seen.Add(estafetteHold)
		}
	}
	for _, r := range p.Ledger.Replacements {
		if r.By == "" {
			p.countAwaited(find(r.Pool, &p.settings.Default), r)
		} else if pool := byName[r.Pool]; pool != nil && len(r.Moved) > 0 {
			pool.settling++
			p.cluster.settling++
		}
	}
	for _, o := range p.Ledger.Recent {
		if pool := byName[o.Pool]; pool != nil && (o.Result == fleet.Recycled || o.Result == fleet.Undrained) {
			pool.taken = append(pool.taken, at(o.Started))
		}
	}
	for _, pool := range pools {
		p.countMembers(pool)
		p.unhealthy += pool.Unhealthy
	}
	slices.SortFunc(pools, func(a, b *pool) int { return cmp.Compare(a.Name, b.Name) })
	return pools
}

// countAwaited counts a deleted VM as out until its replacement has come.
func (p *pass) countAwaited(pool *pool, r fleet.Replacement) {
	n := Named(p.Nodes, r.Node)
	late := r.Late(p.Now)
	if stillLeaving(r, n) {
		if late && takenOverUnchecked(r, n) {
			pool.Late++
		}
		return
	}
	pool.Awaited++
	pool.awaited[r.Node] = true
	if late {
		pool.Late++
		if pool.bad == nil && r.Problem != "" {
			pool.bad = new(r)
		}
	} else {
		p.cluster.out++
	}
	p.wakeAt(r.Due)
	if n == nil || n.Pool != r.Pool || onlyFinalizersLeft(n) {
		pool.Size++
		pool.Out++
		// Otherwise repairs whose replacements never come could empty the pool.
		if late || r.Kind == fleet.Unhealthy {
			pool.Unhealthy++
		}
	}
}

func (p *pass) countMembers(pool *pool) {
	for _, e := range pool.members {
		n := e.Node
		if e.out = p.out(pool, n); onlyFinalizersLeft(n) {
			continue
		}
		if p.beingRetired(n) && !pool.awaited[n.Name] {
			p.cluster.out++
		}
		if p.besideOldNode(n) {
			// It is no member yet, but a retirement of its own uses the budget.
			if n.Retiring() && n.State.Retirement.Kind != fleet.ExtraVM || p.Starting[n.Name] && !p.unwanted(n) {
				pool.Out++
			}
			continue
		}
		pool.Size++
		if n.Scope.Managed {
			pool.Managed++
		}
		if e.out {
			pool.Out++
		}
		if _, _, unhealthy := p.settings.For(n).Repair.due(n); unhealthy {
			pool.Unhealthy++
		}
	}
	pool.Budget = pool.Policy.MaxUnavailable.Of(pool.Size)
}

// out reports whether a node counts against its pool's budget.
func (p *pass) out(pool *pool, n *fleet.Node) bool {
	unusable := !n.Ready || n.NetworkUnavailable || p.res.PendingReplacements[n.Name]
	return n.Retiring() || unusable || n.Cordoned && !n.CordonedAhead() || n.Removing && !reusedDespiteFinalizers(n) || p.Starting[n.Name] || pool.awaited[n.Name]
}

// beingRetired reports whether a node counts against the cluster's budget.
func (p *pass) beingRetired(n *fleet.Node) bool {
	return (n.Retiring() && n.Phase() != fleet.Waiting || p.Starting[n.Name]) && p.settings.Owns(n)
}

// wakeAt notes an instant at which the plan changes by itself.
func (p *pass) wakeAt(t time.Time) {
	if t.After(p.Now) && (p.res.Next.IsZero() || t.Before(p.res.Next)) {
		p.res.Next = t
	}
}

// wakeAtInstant is wakeAt without the cost of a time.Time, for what is noted of every node.
func (p *pass) wakeAtInstant(t instant) {
	if t > p.now {
		p.next = min(p.next, t)
	}
}

// Named finds a node in a list that is sorted by name.
func Named(nodes []*fleet.Node, name string) *fleet.Node {
	i, found := slices.BinarySearchFunc(nodes, name, func(n *fleet.Node, name string) int { return cmp.Compare(n.Name, name) })
	if !found {
		return nil
	}
	return nodes[i]
}
