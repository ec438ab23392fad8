package plan

import (
	"cmp"
	"errors"
	"time"

	"node-recycler/internal/fleet"
)

// Node is a node with all that the planner knows about it. It is never changed once it has been scheduled.
type Node struct {
	*fleet.Node
	Policy *Policy
	// scheduledUntil is when it needs a new schedule, even if it has not changed.
	scheduledUntil time.Time
	// nearFrom is from when each update has to look at it, because it competes with other nodes for the budget, for room or for a cordon.
	nearFrom time.Time

	// followsClock means that it may start at any moment, so that each update schedules it again.
	followsClock bool

	role role
	// namespaces names those that have avoid-hours, and a pod on it.
	namespaces []string
	// out means that it counts against its pool's budget.
	out bool
	// owned means that this installation may change it.
	owned bool

	*Findings
	schedule NodeSchedule
}

// Findings are what the leader has found out about a node, and has not stored on it.
type Findings struct {
	// Starting means that it has been admitted, so its cordon may have been written by now.
	Starting bool
	// StartFailure is about the last attempt to cordon it, and LookupFailure about the last lookup of its VM.
	StartFailure, LookupFailure Failure
	Preparation                 Preparation
}

// noFindings is shared by all nodes that have none, which are nearly all.
var noFindings = &Findings{}

func (f Findings) shared() *Findings {
	if f == *noFindings {
		return noFindings
	}
	return new(f)
}

// Failure is something that the leader could not do. The zero value is none.
type Failure struct {
	Why string
	// Permanent means that trying again is unlikely to help, and Denied that a permission is missing.
	Permanent, Denied bool
	// Kind is the kind of retirement that could not be started, Count times in a row. RetryAt is when it may be tried again.
	Kind    fleet.Kind
	Count   int
	RetryAt time.Time
	// Since is when the lookups began to fail.
	Since time.Time
}

// FailureOf describes an error. why is the text for people.
func FailureOf(err error, why string) Failure {
	return Failure{Why: why, Permanent: fleet.Permanent(err), Denied: errors.Is(err, fleet.ErrDenied)}
}

func (f *Findings) failure() Failure { return cmp.Or(f.StartFailure, f.LookupFailure) }

// Preparation is what the prepare stage has found out about a node.
type Preparation struct {
	// Estimated means that its pods have been read. Empty, Needs and Blocked are known only then.
	Estimated bool
	Empty     bool
	Needs     time.Duration // how long its drain is expected to take
	// Blocked is a pod that is not expected to leave when it is asked to, if there is one.
	Blocked fleet.Block

	// Since is when the wait for room began. Ready means that there is room, or that
	// we are not allowed to make any.
	Since time.Time
	Ready bool
}

// role is what the ledger says about a node.
type role struct {
	// awaited means that a VM of its name is deleted, and has not been replaced yet.
	awaited bool
	// pending means that it is a new node that does not count as a replacement yet.
	pending bool
	// besideOldNode means that SURGE added it for a node that is still there. It is no member of its pool yet.
	besideOldNode bool
	// unwanted means that SURGE added it, and that it has to go so that its group gets back to its size.
	unwanted bool
}

// rolesIn returns the roles that the ledger gives, by node name. nodes has at least those that it names, and the new ones.
func rolesIn(ledger fleet.Ledger, nodes []*fleet.Node) map[string]role {
	roles := map[string]role{}
	for _, r := range ledger.Replacements {
		if isAwaited(r, Named(nodes, r.Node)) {
			roles[r.Node] = role{awaited: true}
		}
	}
	for _, p := range PendingReplacements(ledger.Replacements, nodes) {
		roles[p.Node.Name] = role{awaited: roles[p.Node.Name].awaited, pending: true}
	}
	for _, surge := range ledger.Surges {
		extra, oldIsThere := nodesOfSurge(surge, nodes)
		for _, n := range extra {
			r := roles[n.Name]
			r.besideOldNode, r.unwanted = oldIsThere, !surge.Unwanted.IsZero()
			roles[n.Name] = r
		}
	}
	return roles
}

// newNode returns a node that is not scheduled yet.
func newNode(settings *Settings, n *fleet.Node, findings *Findings, role role) *Node {
	unusable := !n.Ready || n.NetworkUnavailable || role.pending
	cordoned := n.Cordoned && !n.CordonedAhead()
	leaving := n.Retiring() || findings.Starting || role.awaited || n.Removing && !reusedDespiteFinalizers(n)
	out, owned := unusable || cordoned || leaving, settings.Owns(n)
	return &Node{Node: n, Findings: findings, Policy: settings.For(n), role: role, out: out, owned: owned}
}

func (n *Node) unscheduled(settings *Settings, role role) *Node {
	fresh := newNode(settings, n.Node, n.Findings, role)
	fresh.namespaces = n.namespaces
	return fresh
}

func (n *Node) setSchedule(schedule NodeSchedule, now time.Time) {
	n.schedule, n.nearFrom, n.followsClock = schedule, never, n.emptiedAhead()
	timer, ahead := newTimer(now), max(n.Policy.CordonAhead, n.Policy.RoomTimeout)
	for i := range schedule.Candidates {
		c := &schedule.Candidates[i]
		n.followsClock = timer.reached(c.goesAt()) || n.followsClock
		n.nearFrom = minTime(n.nearFrom, c.start.Add(-ahead), c.deadline.Add(-ahead))
		timer.wakeAt(c.goesAt().Add(-n.Policy.PrepareAhead))
		timer.wakeAt(c.notice.Ends)
		if c.noStart != nil {
			timer.wakeAt(c.noStart.Until)
		}
	}
	timer.wakeAt(n.StartFailure.RetryAt.Add(attemptTime)) // it is then no longer published
	n.scheduledUntil = timer.next
	if n.CordonedAhead() {
		n.nearFrom = now
	}
}

// beingRetired reports whether the node counts against the cluster's budget.
func (n *Node) beingRetired() bool {
	return n.owned && (n.Starting || n.Retiring() && n.Phase() != fleet.Waiting)
}

func (n *Node) born() time.Time { return roundDown(n.StoredOrAssumedVM().Started) }
