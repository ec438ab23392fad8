package plan

import (
	"cmp"
	"fmt"
	"time"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
)

// This file is the part of Forecast that finds the nodes that the cloud is expected to take undrained.

const (
	removeTheCause = "Remove the cause, or drain it yourself"
	unblockThePod  = "Move the pod, or raise FORCE_WITHIN if it may be deleted"
	// lastWarning is how long before the deadline any drain that still runs is warned of.
	// Every drain that goes as planned has ended by then.
	lastWarning = 20 * time.Second
	// cloudDrainWarning is how long before its deadline a node that is left to the cloud's own drain is warned of.
	cloudDrainWarning = time.Hour
)

// warnIfAtRisk warns of a node that is at risk, and counts it in its pool's summary.
func (f *forecaster) warnIfAtRisk(n *Node, pool *PoolSummary) {
	if !n.Scope.Managed || !n.owned {
		return
	}
	var cause *Hold
	switch expiry := n.firstCandidate(fleet.Expiry); {
	case n.Phase() == fleet.Draining:
		cause = f.riskInDrain(n, f.timer)
	case pool.otherOwner != "":
		return
	case !n.KnowsVM() && !n.Retiring() && n.Deadline().After(f.Now):
		cause = lookupsKeepFailing(&Subject{Node: n, Notice: &expiring, Cluster: f.Cluster})
	case expiry != nil && f.isDueAfterAssumedDeadline(expiry):
		cause = f.riskBeforeStart(expiry)
	case expiry == nil || !expiry.hasDeadlineAfter(f.wholeNow):
		return
	case expiry.missed && f.expectedOrNever(n).After(expiry.deadline):
		f.warnOfMissedWindow(expiry, pool)
		return
	default:
		cause = f.riskBeforeStart(expiry)
	}
	if cause == nil {
		return
	}
	f.AtRisk[n] = true
	pool.AtRisk++
	f.warn(Warning{
		Reason: fleet.ReasonNodeAtRisk, Node: n.Node, Pool: n.Pool, Cause: cause.Fix,
		Message: "The cloud takes this node at " + n.Policy.clock(n.Deadline()) + ", and it is not expected to be drained by then: " + cause.Why + ". " + cause.Fix,
	})
}

// isDueAfterAssumedDeadline reports whether an expiry should have started, and the cloud may take its VM at any moment.
func (f *forecaster) isDueAfterAssumedDeadline(c *Candidate) bool {
	n := c.node
	passed := n.State.VM.Assumed && !c.deadline.After(f.wholeNow)
	return passed && n.Ready && !n.Retiring() && c.dueAt(f.wholeNow)
}

func (f *forecaster) expectedOrNever(n *Node) time.Time { return orNever(f.expected[n]) }

func (f *forecaster) warnOfMissedWindow(c *Candidate, pool *PoolSummary) {
	n := c.node
	f.AtRisk[n] = true
	pool.AtRisk++
	pool.Missed++
	fix := "Widen the allowed hours; hours that you would only rather not use belong in AVOID_HOURS"
	if n.State.FailedAttempt != nil {
		fix = removeTheCause
	}
	f.warn(Warning{
		Reason: fleet.ReasonMissedWindow, Node: n.Node, Pool: n.Pool,
		Message: fmt.Sprintf("The cloud takes this node at %s, so it is %s. %s", n.Policy.clock(c.deadline), c.note, fix),
	})
}

// riskBeforeStart says why a node will miss the deadline of its expiry c, or returns nil.
func (f *forecaster) riskBeforeStart(c *Candidate) *Hold {
	n := c.node
	// A later start leaves less time than a drain usually takes.
	last := c.deadline.Add(-min(n.Policy.DrainTimeout, f.pool(n.Pool).likelyTurnaround(n.Policy)))
	f.timer.wakeAt(last.Add(time.Second))
	drained := n.Retiring() && !n.State.Retirement.Drained.IsZero()
	cloudDrainIsLate := n.CloudDraining != "" && f.timer.reached(c.deadline.Add(-cloudDrainWarning))
	switch {
	case drained, n.Removing && !cloudDrainIsLate, !n.KnowsVM():
		return nil
	case !f.expectedOrNever(n).After(last):
		return f.blockedAhead(c)
	}
	if hold := cmp.Or(c.noStart, f.Expectations[n.Name].delays[c.kind()]); hold != nil {
		return hold
	}
	switch {
	case n.State.FailedAttempt != nil:
		return &Hold{Why: "the last attempt was given up: " + n.State.FailedAttempt.Why, Fix: removeTheCause}
	case n.failure().Why != "":
		return &Hold{Why: n.failure().Why, Fix: runCheck}
	}
	return &Hold{Why: "its start is too late for a whole drain", Fix: "Check that the controller has been running, and that MIN_AGE and the allowed hours let it start earlier"}
}

// blockedAhead names a pod that will block the drain of an expiry, if no attempt may delete it.
func (f *forecaster) blockedAhead(c *Candidate) *Hold {
	goesFirst := len(c.node.schedule.Candidates) == 1 || f.Expectations[c.node.Name].kind == fleet.Expiry
	if !goesFirst || !c.staysBlocked() {
		return nil
	}
	return &Hold{Why: c.node.Preparation.Blocked.String(), Fix: unblockThePod}
}

// staysBlocked reports whether a pod will block the drain of this expiry, and no attempt may delete it.
func (c *Candidate) staysBlocked() bool {
	policy := c.node.Policy
	if c.node.Preparation.Blocked.Pod == "" || policy.OnDrainTimeout == Force {
		return false
	}
	lastWindow, _ := c.permitted.around(c.permitted.before(c.deadline))
	closes := lastWindow.last.Add(policy.DrainTimeout + releaseTime - drain.ReleaseTime)
	lastAttemptForces := policy.OnDrainTimeout == Auto && policy.ForceWithin > 0 && c.deadline.Sub(closes) <= policy.ForceWithin
	return !lastAttemptForces
}

// riskInDrain says why a drain will not end before the VM's deadline, or returns nil.
func (c *Cluster) riskInDrain(n *Node, timer *timer) *Hold {
	r, deadline := n.State.Retirement, n.Deadline()
	// An assumed deadline may be too early, so a node that is still Ready after it is still at risk.
	mayOutliveDeadline := n.State.VM.Assumed && n.Ready
	if r.Kind.Immediate() || deadline.IsZero() || !deadline.After(c.Now) && !mayOutliveDeadline {
		return nil
	}
	if len(r.Blocked) > 0 {
		if terms := c.terms(n.Node); terms.Last && !terms.Force {
			return &Hold{Why: r.Blocked[0].String(), Fix: unblockThePod}
		}
	}
	last := deadline.Add(-lastWarning)
	if n.State.VM.Assumed {
		last = last.Add(-registrationTime)
	}
	if timer.reached(last) {
		return &Hold{Why: "its drain has not ended", Fix: "The node's other warnings say why"}
	}
	return nil
}
