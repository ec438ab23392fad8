package plan

import (
	"cmp"
	"iter"
	"time"

	"node-recycler/internal/fleet"
)

// Candidate is the start that one notice of one node asks for. Only Schedule sets its fields.
type Candidate struct {
	node   *Node
	notice *fleet.Notice
	// note says why it starts then, or why it has no start.
	note string
	// noStart is the hold that leaves it without a start, or nil.
	noStart *Hold

	// start is when it becomes due, or never.
	start time.Time
	// earliest is the first start that its age and its failed attempts allow.
	earliest time.Time
	// deadline is when the cloud acts, or never. target is the deadline or the MAX_AGE that start is for.
	deadline, target time.Time
	// lastStart is the last start that is safe for its deadline, if the node were alone. lastSafeStart is
	// earlier than that if the pool's other nodes need the budget by then. Each may be never.
	lastStart, lastSafeStart time.Time
	// softHoldsEnd is when the soft holds of an expiry give way. It lies between start and lastSafeStart, or is never.
	softHoldsEnd time.Time
	// forcedAt is when a scheduled event starts, whatever holds it. It is never for any other kind.
	forcedAt time.Time

	// allowed are the starts that it chooses from. permitted has those in AVOID_HOURS too.
	allowed, permitted allowedStarts
	// operatorAllows is what allowed was before the hours of namespaces narrowed it. It is empty if they did not.
	operatorAllows  allowedStarts
	ignoresCalendar bool
	// spaced means that it is the node's one start that keeps a gap from the others, and is stored.
	spaced bool
	// missed means that no allowed start is left before the deadline.
	missed bool
	// onlyIfEmpty means that it is earlier than the node's stored start, because the node has no pods.
	onlyIfEmpty bool
}

func (c *Candidate) kind() fleet.Kind { return c.notice.Kind }

// narrowed reports whether the hours of namespaces limit its starts.
func (c *Candidate) narrowed() bool { return !c.operatorAllows.empty() }

// allowedByOperator is allowed without regard to the hours of namespaces.
func (c *Candidate) allowedByOperator() allowedStarts {
	if c.narrowed() {
		return c.operatorAllows
	}
	return c.allowed
}

func (c *Candidate) dueAt(now time.Time) bool { return !c.start.After(now) }

func (c *Candidate) forced(now time.Time) bool { return !c.forcedAt.After(now) }

func (c *Candidate) hasDeadlineAfter(now time.Time) bool {
	return !isNever(c.deadline) && c.deadline.After(now)
}

// isForDeadline reports whether it is an expiry whose start was chosen for the cloud's deadline, and not for MAX_AGE.
func (c *Candidate) isForDeadline() bool {
	return c.kind() == fleet.Expiry && c.target.Equal(c.deadline)
}

// goesAt is the candidate's start, or the cloud's deadline if it has no start.
func (c *Candidate) goesAt() time.Time {
	if c.missed {
		return c.deadline
	}
	return c.start
}

// needsBudget reports whether starting it takes a place in the budgets.
func (c *Candidate) needsBudget() bool { return !c.ignoresBudget() && !c.node.out }

func (c *Candidate) ignoresBudget() bool { return ignoresBudget(c.node.Node, c.kind()) }

func ignoresBudget(n *fleet.Node, kind fleet.Kind) bool {
	return kind.IgnoresBudget() || kind == fleet.Manual && n.Request.Now
}

// ignoresBudgetAt returns when it stops waiting for its pool's budget. It may be never.
func (c *Candidate) ignoresBudgetAt() time.Time {
	if c.kind() == fleet.Expiry && c.node.Policy.RecycleOnMissedBudget {
		return c.lastSafeStart
	}
	return c.forcedAt
}

// compareTurns orders candidates as they are admitted: by start, and the most urgent first among those that are due.
func compareTurns(a, b *Candidate, now time.Time) int {
	if order := maxTime(a.start, now).Compare(maxTime(b.start, now)); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(b.urgency(now), a.urgency(now)), cmp.Compare(a.failedRequests(), b.failedRequests()),
		a.deadline.Compare(b.deadline), a.dueSince(now).Compare(b.dueSince(now)),
		cmp.Compare(a.node.Pool, b.node.Pool))
}

// failedRequests counts the failed attempts at its request, so that a node that is blocked does not keep taking a roll's turn.
func (c *Candidate) failedRequests() int {
	if c.kind() != fleet.Manual || !c.failedBefore() {
		return 0
	}
	return c.node.State.FailedAttempt.Count
}

// dueSince returns its start as it will be at a time when it is due. Only a stored start stays in the past.
func (c *Candidate) dueSince(now time.Time) time.Time {
	if c.spaced {
		return c.start
	}
	return maxTime(c.start, now)
}

// urgency puts the candidates that ignore the budget first, so that the others see how
// much of it is really left.
func (c *Candidate) urgency(now time.Time) int {
	if c.forced(now) || c.kind() == fleet.Manual && c.ignoresCalendar {
		return 1
	}
	return 2 * c.kind().Urgency()
}

// candidatesOf yields the candidates of these nodes.
func candidatesOf(nodes []*Node) iter.Seq[*Candidate] {
	return func(yield func(*Candidate) bool) {
		for _, n := range nodes {
			for i := range n.schedule.Candidates {
				if !yield(&n.schedule.Candidates[i]) {
					return
				}
			}
		}
	}
}
