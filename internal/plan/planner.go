package plan

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// forecastEvery is how old the forecast may get while nothing unusual happens.
const forecastEvery = 5 * time.Minute

// Planner keeps a plan up to date. It schedules only the nodes that have changed, and admits only those whose
// start is near. It plans for all nodes every few minutes, and at once after a change that the forecast has not
// expected (routine.go). It is not safe for concurrent use, but the Clusters that it returns are.
type Planner struct {
	// cluster is the last one. Before the first update it has no nodes.
	cluster *Cluster
	// active and resting are its nodes, for the next update.
	active       []*Node
	resting      resting
	roles        map[string]role
	expectations map[string]Expectation
	nextForecast time.Time
}

// NewPlanner returns a Planner that knows no nodes. prepares is as in Input.
func NewPlanner(settings *Settings, prepares bool) *Planner {
	return &Planner{cluster: &Cluster{Settings: settings, prepares: prepares, calendars: &calendars{checksums: settings.checksums()}}}
}

// Changes are what has happened since the last update.
type Changes struct {
	Now time.Time
	Facts
	// Nodes are those that are new or have changed, and Gone names those that no longer exist.
	Nodes []Change
	Gone  []string
	// Forecast asks for a new forecast, even if none is due.
	Forecast bool
}

// Change is the latest of one node.
type Change struct {
	Node     *fleet.Node
	Findings Findings
	// Namespaces is as in fleet.Snapshot.NamespacesOn.
	Namespaces []string
}

// Decisions are the result of an update.
type Decisions struct {
	Cluster *Cluster
	// Entries has at least the nodes that have changed, and those whose orders may have.
	Entries []Entry
	// Result is nil unless there is a new forecast.
	Result *Result
	// Next is when the next update is due, if nothing changes before that.
	Next time.Time
}

// Update brings the plan up to date.
func (p *Planner) Update(changes Changes) Decisions {
	// An old record may be for a replacement that rests.
	all := changes.Forecast || !changes.Now.Before(p.nextForecast) ||
		fleet.CompareTimes(earliestReplacement(changes.Ledger.Replacements), p.resting.createdBefore) < 0
	cluster, fresh := p.apply(changes, all)
	if !all && p.scheduleIfRoutine(cluster, fresh, changes) {
		// The last safe starts may be out of date, so only a new plan lets a node go over a budget.
		if admission := Admit(cluster, cluster.near()); !admission.exceedsBudget {
			p.cluster, p.active = cluster, cluster.active
			return cluster.decide(fresh, admission, p.expectations, p.nextForecast)
		}
	}
	decisions, outlook := cluster.planAll(changes.Now)
	p.cluster, p.expectations = decisions.Cluster, outlook.Expectations
	p.nextForecast = fleet.Earliest(changes.Now.Add(forecastEvery), outlook.Next)
	p.resting, p.active = p.cluster.splitResting(p.nextForecast)
	return decisions
}

// apply returns the cluster after the changes, not counted yet, and those of its nodes that need a schedule.
// With all, no node rests, and planAll has to follow.
func (p *Planner) apply(changes Changes, all bool) (cluster *Cluster, fresh []*Node) {
	settings, nodes, active := p.cluster.Settings, slices.Clone(p.cluster.Nodes), slices.Clone(p.active)
	if all || len(changes.Ledger.Surges) > 0 { // a surge names VMs, so its nodes have to be searched for
		active, p.resting.pools = slices.Clone(nodes), nil
	}
	// put replaces the node of a name, or with nil removes it. It is active from then on.
	put := func(name string, n *Node) {
		var old, oldActive *Node
		nodes, old = replaceNode(nodes, name, n)
		active, oldActive = replaceNode(active, name, n)
		if old != oldActive {
			p.resting.remove(old)
		}
	}
	for _, name := range changes.Gone {
		put(name, nil)
	}
	for _, change := range changes.Nodes {
		n := newNode(settings, change.Node, change.Findings.shared(), p.roles[change.Node.Name])
		n.namespaces = change.Namespaces
		put(n.Name, n)
	}
	for _, r := range changes.Ledger.Replacements {
		if i, found := findNode(nodes, r.Node); found {
			put(r.Node, nodes[i])
		}
	}

	facts, plain := changes.Facts, make([]*fleet.Node, len(active))
	for i, n := range active {
		plain[i] = n.Node
	}
	facts.Ledger.Replacements = MatchReplacements(facts.Ledger.Replacements, plain)
	p.roles = rolesIn(facts.Ledger, plain)
	for _, n := range active {
		role := p.roles[n.Name]
		if role != n.role || !all && (n.followsClock || !n.scheduledUntil.After(changes.Now)) {
			fresh = append(fresh, n.unscheduled(settings, role))
			put(n.Name, fresh[len(fresh)-1])
		}
	}
	return p.cluster.with(nodes, active, facts, changes.Now), fresh
}

// replaceNode changes a list that is sorted by name. It returns the list, and the node that had this name, or nil.
func replaceNode(nodes []*Node, name string, n *Node) ([]*Node, *Node) {
	i, found := findNode(nodes, name)
	switch {
	case !found && n == nil:
		return nodes, nil
	case !found:
		return slices.Insert(nodes, i, n), nil
	}
	old := nodes[i]
	if n == nil {
		return slices.Delete(nodes, i, i+1), old
	}
	nodes[i] = n
	return nodes, old
}

// Plan plans again for all nodes, and changes nothing.
func (c *Cluster) Plan(now time.Time) *Result {
	decisions, _ := c.planAll(now)
	return decisions.Result
}

func (c *Cluster) planAll(now time.Time) (Decisions, Outlook) {
	nodes := make([]*Node, len(c.Nodes))
	for i, n := range c.Nodes {
		nodes[i] = n.unscheduled(c.Settings, n.role)
	}
	cluster := c.with(nodes, nodes, c.Facts, now)
	cluster.count(resting{})
	cluster.setSchedules(nodes, Schedule(cluster, nodes), nil)
	admission := Admit(cluster, cluster.near())
	outlook := Forecast(cluster, admission)

	decisions := cluster.decide(nodes, admission, outlook.Expectations, fleet.Earliest(now.Add(forecastEvery), outlook.Next))
	for i, n := range nodes {
		decisions.Entries[i].AtRisk = outlook.AtRisk[n]
	}
	decisions.Result = &Result{
		Now: now, Settings: c.Settings, Ledger: c.Ledger, Alerts: c.Alerts,
		Entries: decisions.Entries, Pools: outlook.Summaries, Warnings: outlook.Warnings, Rolls: outlook.Rolls,
	}
	return decisions, outlook
}

// setSchedules gives the cluster's fresh nodes their schedules. others are the last starts of its other nodes.
func (c *Cluster) setSchedules(fresh []*Node, schedules []NodeSchedule, others lastStarts) {
	for i, n := range fresh {
		n.setSchedule(schedules[i], c.Now)
	}
	c.lastStarts = others.with(fresh)
	for _, n := range fresh {
		if early, ok := c.earlyStart(n); ok {
			n.schedule.Candidates = append(n.schedule.Candidates, early)
		}
	}
}

// near returns the nodes whose start is near.
func (c *Cluster) near() (near []*Node) {
	for _, n := range c.active {
		if !n.nearFrom.After(c.Now) {
			near = append(near, n)
		}
	}
	return near
}

// decide returns the entries of the nodes that are fresh or near, by name. latest is when the next update is due at the latest.
func (c *Cluster) decide(fresh []*Node, admission Admission, expectations map[string]Expectation, latest time.Time) Decisions {
	timer := &timer{now: c.Now, next: fleet.Earliest(latest, admission.Next)}
	for _, r := range c.Ledger.Replacements {
		timer.wakeAt(r.Due)
	}
	drafts := make([]draft, 0, len(fresh))
	for _, n := range c.active {
		timer.wakeAt(n.scheduledUntil)
		timer.wakeAt(n.nearFrom)
		isFresh, isNear := len(fresh) > 0 && n == fresh[0], !n.nearFrom.After(c.Now)
		if isFresh {
			fresh = fresh[1:]
		}
		if isFresh || isNear {
			drafts = append(drafts, c.describe(n, admission, expectations))
		}
	}
	c.markAhead(drafts, admission, timer)
	entries := make([]Entry, len(drafts))
	for i := range drafts {
		entries[i] = drafts[i].Entry
	}
	return Decisions{Cluster: c, Entries: entries, Next: timer.next}
}
