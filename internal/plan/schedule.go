package plan

import (
	"fmt"
	"time"

	"node-recycler/internal/fleet"
)

// NodeSchedule says when one node should start.
type NodeSchedule struct {
	// Candidates has one for each live notice. The first of them that is admitted retires the node.
	Candidates []Candidate
	// Plan is what to store on the node. Only a start that was spaced among the
	// pool's others is stored; any other follows from its notice alone.
	Plan fleet.Plan
}

// Schedule returns when each of these nodes should start. They are nodes of the cluster that
// have no schedule yet, and they keep a gap from each other and from those that have one.
func Schedule(cluster *Cluster, nodes []*Node) []NodeSchedule {
	// Each notice gets its best start, as if the node were alone (beststart.go).
	choices := make([][]choice, len(nodes))
	byPool := map[*Pool][]*choice{}
	for i, n := range nodes {
		pool := cluster.pool(n.Pool)
		choices[i] = bestStarts(cluster, pool, n)
		for j := range choices[i] {
			byPool[pool] = append(byPool[pool], &choices[i][j])
		}
	}

	// A stored start stays if it is still good. Any other moves until it has a gap around it (space.go).
	space(cluster, byPool)
	schedules := make([]NodeSchedule, len(nodes))
	for i := range nodes {
		for j := range choices[i] {
			if c := &choices[i][j]; c.spaced {
				schedules[i].Plan = c.plan(cluster)
			}
		}
	}

	// From the latest deadline backwards, each start leaves time for those after it (deadlines.go).
	for pool, choices := range byPool {
		setForcedStarts(pool, choices)
		setLastSafeStarts(pool, choices, cluster.wholeNow)
	}
	setSoftHoldsEnds(cluster, choices)
	for i := range nodes {
		for j := range choices[i] {
			c := &choices[i][j]
			if c.heldPastWindow {
				schedules[i].Plan = c.plan(cluster)
			}
			c.noteNamespaces()
			schedules[i].Candidates = append(schedules[i].Candidates, c.Candidate)
		}
	}
	return schedules
}

// choice is a candidate while its start is being chosen.
type choice struct {
	Candidate
	pool   *Pool
	policy *Policy
	// The start has to lie between the candidate's earliest and this. shift says which way spacing may move it. beststart.go sets both.
	latest time.Time
	shift  shift
	// retries means that it follows a failed attempt, so it keeps only the least gap from the others.
	retries bool
	// heldPastWindow means that it gets a new start because a soft hold has kept it from the stored one.
	heldPastWindow bool
	// avoidance is nil unless a namespace on the node has avoid-hours.
	avoidance *avoidance
}

type shift uint8

const (
	fixed shift = iota
	earlier
	later
)

func (c *choice) plan(cluster *Cluster) fleet.Plan {
	return fleet.Plan{
		Kind: c.kind(), Start: c.start, For: orZero(c.target), IgnoresCalendar: c.ignoresCalendar,
		Settings: cluster.calendars.checksums[c.policy], Namespaces: c.namespacesChecksum(cluster, c.start),
	}
}

// allows reports whether it may start at t.
func (c *choice) allows(t time.Time) bool {
	return c.allowed.has(t) && !t.Before(c.earliest) && !t.After(c.latest)
}

// noticesToSchedule returns the live notices of a node that its retirement, if it has one, does not serve already.
func (c *Cluster) noticesToSchedule(n *Node) (notices []*fleet.Notice) {
	r := n.State.Retirement
	// A node that is waiting for the cloud may still expire, or need repair.
	if !n.owned || r != nil && (r.Phase != fleet.Waiting || r.Kind.Immediate()) {
		return nil
	}
	add := func(notice *fleet.Notice) {
		// A node that is waiting has had the drain that its own notice, a rebalance or an interruption asks for.
		served := r != nil && (notice.Kind == r.Kind || notice.Kind == fleet.Rebalance || notice.Kind.Immediate())
		if !served {
			notices = append(notices, notice)
		}
	}
	if n.Scope.Managed && n.role.unwanted {
		add(&extraVM)
	}
	for notice := range c.Settings.notices(n.Node, c.Now) {
		add(notice)
	}
	return notices
}

// bestStarts returns a choice for each of the node's notices. A node keeps only one start apart from those of
// the other nodes: the first among its expiry and its scheduled events.
func bestStarts(cluster *Cluster, pool *Pool, n *Node) []choice {
	notices := cluster.noticesToSchedule(n)
	choices := make([]choice, len(notices))
	var first *choice
	for i, notice := range notices {
		c := &choices[i]
		*c = bestStart(cluster, pool, n, notice)
		if c.kind().Spaced() && !isNever(c.start) && (first == nil || c.start.Before(first.start)) {
			first = c
		}
	}
	if first != nil {
		first.spaced = true
	}
	for i := range choices {
		choices[i].avoidNamespaceHours(cluster)
	}
	return choices
}

func bestStart(cluster *Cluster, pool *Pool, n *Node, notice *fleet.Notice) choice {
	kind, now := notice.Kind, cluster.wholeNow
	c := choice{pool: pool, policy: n.Policy, latest: never, Candidate: Candidate{
		node: n, notice: notice, allowed: always, permitted: always,
		start: never, deadline: deadlineFor(n, notice), target: never, lastStart: never, lastSafeStart: never, softHoldsEnd: never, forcedAt: never,
	}}
	c.noStart = firstWith(cluster.holds(&c.Candidate), NoStart)
	if c.noStart == nil && !kind.FromCloud() && !n.KnowsVM() {
		c.noStart = &Hold{Why: unknownVM(n)}
	}
	if c.noStart != nil {
		c.note = c.noStart.Note()
		return c
	}

	drain := cluster.Settings.DrainTimeout(n.Node, kind)
	// An extra VM that has no pods can go at any time, because that disturbs nothing.
	emptyExtra := kind == fleet.ExtraVM && n.Preparation.Empty
	if followsCalendar(n.Node, kind, n.Policy) && !emptyExtra || kind == fleet.ScheduledEvent {
		c.permitted = cluster.calendars.allowedStarts(n.Policy.Calendar, drain, now)
		c.allowed = cluster.calendars.allowedStarts(n.Policy.PreferredCalendar(), drain, now)
	} else {
		c.ignoresCalendar = true
	}
	c.earliest = maxTime(now, c.retryAfterFailure(now))

	switch kind {
	case fleet.Expiry:
		c.beforeExpiry(now)
	case fleet.ScheduledEvent:
		c.beforeScheduledEvent(cluster.Settings, now)
	case fleet.Unhealthy:
		fault, when, _ := n.Policy.Repair.due(n.Node)
		c.earliest = maxTime(c.earliest, roundUp(when))
		c.soonest(fmt.Sprintf("%s has been %s since %s", fault.Condition, fault.Status, n.Policy.clock(fault.Since)))
	default:
		c.soonest(kind.Note())
	}
	if notice.Detail != "" {
		c.note += " (" + notice.Detail + ")"
	}
	waitsForRetry := c.start.After(now) && c.start.Equal(c.earliest)
	if last := n.State.FailedAttempt; last != nil && (last.Kind == kind || waitsForRetry) {
		c.note += "; the last attempt was given up: " + last.Why
	}
	c.allowForSlowPods(n.Preparation.Needs, drain)
	return c
}

// deadlineFor returns when the cloud acts, or never. A notice that does not come from the cloud has the deadline of the VM.
func deadlineFor(n *Node, notice *fleet.Notice) time.Time {
	deadline := notice.Deadline
	if deadline.IsZero() && !notice.Kind.FromCloud() {
		deadline = n.State.VM.Deadline()
	}
	if deadline.IsZero() {
		return never
	}
	return roundDown(deadline)
}

// followsCalendar reports whether every step of a retirement has to be in a window.
func followsCalendar(n *fleet.Node, kind fleet.Kind, policy *Policy) bool {
	switch kind {
	case fleet.Manual:
		return !n.Request.Now
	case fleet.Unhealthy:
		return policy.Repair.KeepWindows
	}
	return kind.Voluntary()
}
