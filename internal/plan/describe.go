package plan

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
)

// This file puts a node's schedule, admission and forecast into words. Every output shows these.

// leastDelayShown keeps the small errors of the forecast out of the plan.
const leastDelayShown = time.Minute

// draft is an entry while it is being made.
type draft struct {
	Entry
	node *Node
	// shown is the candidate that the entry describes, or nil.
	shown *Candidate
	// expected is when the node will start, or never.
	expected time.Time
}

func (c *Cluster) describe(n *Node, admission Admission, expectations map[string]Expectation) draft {
	d := draft{Entry: Entry{Node: n.Node}, node: n, expected: never}
	d.Plan, d.Empty, d.MakeRoom = n.schedule.Plan, n.Preparation.Empty, admission.Room[n]
	d.OtherOwnsPool = n.owned && c.pool(n.Pool).otherOwner != ""
	start, admitted := admission.Starts[n]
	switch first := n.firstToGo(c.wholeNow); {
	case admitted:
		d.showStart(start, c.wholeNow)
	case first != nil:
		d.showWait(first, admission, expectations[n.Name], c.wholeNow)
	case n.Retiring() && n.owned:
		d.showRetirement()
	default:
		d.Note = whyNoNotice(n)
	}
	return d
}

// firstToGo returns the candidate that takes the node out of service first, or nil. A retirement
// that is under way says more about the node than a candidate that is not due yet.
func (n *Node) firstToGo(now time.Time) (first *Candidate) {
	for i := range n.schedule.Candidates {
		c := &n.schedule.Candidates[i]
		if (!n.Retiring() || c.dueAt(now)) && (first == nil || c.goesAt().Before(first.goesAt())) {
			first = c
		}
	}
	return first
}

// firstCandidate returns the candidate of this kind that starts first, or nil.
func (n *Node) firstCandidate(kind fleet.Kind) (first *Candidate) {
	for i := range n.schedule.Candidates {
		if c := &n.schedule.Candidates[i]; c.kind() == kind && (first == nil || c.start.Before(first.start)) {
			first = c
		}
	}
	return first
}

func (d *draft) show(c *Candidate) {
	d.shown, d.Kind, d.Source, d.NoticeID = c, c.kind(), c.notice.Source, c.notice.ID
	d.Start, d.Deadline, d.Note, d.Missed, d.Hold = orZero(c.start), orZero(c.deadline), c.note, c.missed, c.noStart
}

func (d *draft) showStart(start Start, now time.Time) {
	c := start.candidate
	d.show(c)
	if start.overBudget && c.kind() == fleet.Expiry {
		d.Note += "; over the pool's budget, as ON_MISSED_BUDGET=recycle"
	}
	d.expected, d.StartNow, d.OnlyIfEmpty, d.IgnoresCalendar = now, true, c.onlyIfEmpty, c.ignoresCalendar || c.forced(now)
	d.Limit, d.NoLaterTurn, d.AskAlerts = start.limit, start.noLaterTurn, start.askAlerts
}

// showWait describes a node that has not started. If its first candidate has no start, or is held
// until after another one starts, that one takes its place.
func (d *draft) showWait(first *Candidate, admission Admission, forecast Expectation, now time.Time) {
	d.expected = forecast.start
	if forecast.delays == nil {
		d.expected = maxTime(d.node.firstCandidateToStart(), now)
	}
	d.showDelayed(first, admission, forecast, now)

	next := d.node.firstCandidate(forecast.kind)
	if next == nil || next.kind() == first.kind() || isNever(forecast.start) || forecast.start.After(first.deadline) || d.node.Retiring() {
		return
	}
	if d.Start.IsZero() || d.Hold != nil || maxTime(d.Start, now).Before(next.start) {
		before := d.Entry
		d.showDelayed(next, admission, forecast, now)
		switch {
		case before.Hold == nil || before.Hold.Effect == NoStart:
			return
		case d.Hold != nil && d.Hold.Soft && d.Hold.Why == before.Hold.Why:
			d.Note = before.Note + "; it goes at its last safe start if that lasts"
		default:
			d.Note, d.Hold = d.Note+"; "+string(before.Kind)+" is "+before.Note, before.Hold
		}
	}
}

func (n *Node) firstCandidateToStart() time.Time {
	first := never
	for i := range n.schedule.Candidates {
		first = minTime(first, n.schedule.Candidates[i].start)
	}
	return first
}

// showDelayed describes a candidate, and what it waits for now or is expected to wait for.
func (d *draft) showDelayed(c *Candidate, admission Admission, forecast Expectation, now time.Time) {
	d.show(c)
	expected, delay := never, forecast.delays[c.kind()]
	if forecast.kind == c.kind() {
		expected = forecast.start
	}
	if found := d.node.Preparation; d.MakeRoom && !found.Since.IsZero() && !found.Ready {
		d.Note += "; making room for its pods"
	}
	switch wait := admission.Waits[c]; {
	case delay != nil && (isNever(expected) || c.dueAt(now)):
		d.Start, d.Hold, d.Note = orZero(expected), delay, delay.Note()
	case wait != nil:
		d.Hold, d.Note = wait, wait.Note()
	case delay != nil && expected.Sub(c.start) >= leastDelayShown:
		d.Start, d.Hold = expected, delay
		d.Note += "; delayed: " + delay.Why
	}
}

func (d *draft) showRetirement() {
	r := d.node.State.Retirement
	d.Kind, d.Source, d.Start, d.Deadline = r.Kind, r.Source, r.Started, r.For
	d.Note = describeProgress(d.node.Node, d.node.Policy)
}

func describeProgress(n *fleet.Node, policy *Policy) string {
	r := n.State.Retirement
	switch {
	case r.Phase == fleet.Detaching:
		return "waiting for volumes to detach"
	case r.Phase == fleet.Waiting:
		return "cordoned until the cloud acts or the notice ends"
	case r.Phase == fleet.Releasing && onlyFinalizersLeft(n):
		return "recycled; " + heldBy(n)
	case r.Phase == fleet.Releasing && r.DeletionFails():
		return "deleting the VM keeps failing: " + r.Failure
	case r.Phase == fleet.Releasing:
		return "deleting the VM"
	}
	note := "draining"
	if len(r.Blocked) > 0 {
		note = fmt.Sprintf("draining: %s is blocked by %s", r.Blocked[0].Pod, r.Blocked[0].By)
	}
	if count := r.BlockedCount(); count > 1 {
		note += fmt.Sprintf(" (%d pods are blocked)", count)
	}
	if !r.Outlook.At.IsZero() {
		note += "; " + r.Outlook.Describe(policy.clock(r.Outlook.At))
	}
	return note
}

// whyNoNotice says why nothing is planned for a node.
func whyNoNotice(n *Node) string {
	switch {
	case n.NewerFormat:
		return "left alone: a later release of node-recycler wrote its state"
	case !n.owned && n.Scope.Filtered:
		return "left alone: " + managedBy(n.State.Owner)
	case n.Unsupported != "":
		return "left alone: " + n.Unsupported
	case n.CloudDraining != "":
		return "left alone: " + n.CloudDraining
	case !n.Scope.Filtered:
		return "not managed: does not pass FILTERS"
	case !n.Scope.Managed:
		return "not managed: does not match NODE_SELECTOR"
	case WhyKept(n.Node) != "":
		return "left alone: " + WhyKept(n.Node)
	case !n.KnowsVM():
		return unknownVM(n)
	case n.State.VM.Class == fleet.Spot:
		return "left alone: a Spot VM has no 24 h limit; set MAX_AGE to recycle it"
	}
	return "left alone: its VM has no deadline; set MAX_AGE to recycle it"
}

func unknownVM(n *Node) string { return cmp.Or(n.failure().Why, "its VM has not been looked up yet") }

func heldBy(n *fleet.Node) string {
	return "its Node is deleted, but is held by finalizer " + strings.Join(n.Finalizers, ", ")
}

// clock formats a time for people, in the calendar's time zone.
func (p *Policy) clock(t time.Time) string {
	return input.FormatTime(t, p.Calendar.Location())
}

// maxNamed is how many things one message names.
const maxNamed = 3

func nameSome(names []string) string {
	if len(names) > maxNamed {
		return strings.Join(names[:maxNamed], ", ") + ", and more"
	}
	return strings.Join(names, ", ")
}

func poolName(name string) string {
	if name == "" {
		return "the pool of unlabelled nodes"
	}
	return "pool " + name
}
