package plan

import (
	"fmt"
	"time"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
)

const (
	removeTheMark  = "Remove the mark, or drain the node yourself"
	removeTheCause = "Remove the cause, or drain it yourself"
	runCheck       = "Run `node-recycler check`"
	unblockThePod  = "Move the pod, or raise FORCE_WITHIN if it may be deleted"
	// lastWarning is how long before the deadline any drain that still runs is warned of.
	// Every drain that goes as planned has ended by then.
	lastWarning = 20 * time.Second
	// cloudDrainWarning is how long before its deadline a node that is left to the cloud's own drain is warned of.
	cloudDrainWarning = time.Hour
)

// warnAtRisk warns of each node of a pool that the cloud is expected to take undrained.
func (p *pass) warnAtRisk(pool *pool) {
	for i := range pool.candidates {
		if c := &pool.candidates[i]; c.kind() == fleet.Expiry && c.deadline != never && c.deadline > p.now {
			if c.missed && c.entry.expected > c.deadline {
				p.warnMissed(c)
			} else {
				p.warnRisk(pool, c.entry, p.riskBeforeStart(c))
			}
		}
	}
	for _, e := range pool.members {
		n := e.Node
		draining := n.Phase() == fleet.Draining
		unknown := !n.KnowsVM() && !n.Retiring() && !e.AtRisk && !e.OtherOwnsPool
		// An assumed deadline may be too early, so a node that is still Ready after it is still at risk.
		outlivesDeadline := draining && n.State.VM.Assumed && n.Ready && !n.Deadline().IsZero()
		switch {
		case !draining && !unknown, !n.Scope.Managed, !p.settings.Owns(n), !n.Deadline().After(p.Now) && !outlivesDeadline:
		case draining:
			p.warnRisk(pool, e, p.riskInDrain(n))
		default:
			p.warnRisk(pool, e, p.lookupsFail(n))
		}
	}
}

func (p *pass) warnMissed(c *candidate) {
	c.entry.AtRisk = true
	c.pool.AtRisk++
	c.pool.Missed++
	fix := "Widen the allowed hours; hours that you would only rather not use belong in AVOID_HOURS"
	if c.entry.Node.State.FailedAttempt != nil {
		fix = removeTheCause
	}
	p.warn(fleet.ReasonMissedWindow, c.entry.Node, c.pool.Name, fmt.Sprintf(
		"The cloud takes this node at %s, so it is %s. %s", c.policy.clock(c.deadline.time()), c.note, fix))
}

func (p *pass) warnRisk(pool *pool, e *Entry, cause *obstacle) {
	if cause == nil {
		return
	}
	e.AtRisk = true
	pool.AtRisk++
	p.res.Warnings = append(p.res.Warnings, Warning{
		Reason: fleet.ReasonNodeAtRisk, Node: e.Node, Pool: pool.Name, Cause: cause.fix,
		Message: "The cloud takes this node at " + p.settings.For(e.Node).clock(e.Node.Deadline()) +
			", and it is not expected to be drained by then: " + cause.why + ". " + cause.fix,
	})
}

// riskBeforeStart says why a node will miss the deadline of its expiry c, or returns nil.
func (p *pass) riskBeforeStart(c *candidate) *obstacle {
	e, n := c.entry, c.entry.Node
	// A later start leaves less time than a drain usually takes.
	last := c.deadline - min(seconds(c.policy.DrainTimeout), c.pool.likelyTurnaround(c.policy))
	p.wakeAtInstant(last + 1)
	switch drained := n.Retiring() && !n.State.Retirement.Drained.IsZero(); {
	case n.CloudDraining != "" && !drained && p.reached(c.deadline-seconds(cloudDrainWarning)):
		return &obstacle{why: n.CloudDraining, fix: "Check that the cloud's drain is making progress, or drain it yourself"}
	case drained, n.Removing, e.OtherOwnsPool, !n.KnowsVM():
		return nil
	case e.expected <= last:
		return p.blockedAhead(c)
	case c.exempt && n.DoNotDisrupt:
		return &obstacle{why: "it is marked do-not-disrupt", fix: removeTheMark}
	case c.exempt && n.Cordoned && !n.State.Owned.Cordon:
		return &obstacle{why: "someone else has cordoned it", fix: "Uncordon it, or drain it yourself"}
	case c.exempt:
		return &obstacle{why: WhyKept(n), fix: "Drain it yourself"}
	case c.delay != nil:
		return c.delay
	case n.State.FailedAttempt != nil:
		return &obstacle{why: "the last attempt was given up: " + n.State.FailedAttempt.Why, fix: removeTheCause}
	case p.Holdoffs[n.Name].Why != "":
		return &obstacle{why: p.Holdoffs[n.Name].Why, fix: runCheck}
	}
	return &obstacle{why: "its start is too late for a whole drain", fix: "Check that the controller has been running, and that MIN_AGE and the allowed hours let it start earlier"}
}

// blockedAhead names a pod that will block the drain, if no attempt may delete it.
func (p *pass) blockedAhead(c *candidate) *obstacle {
	blocked := p.Preparations[c.entry.Node.Name].Blocked
	if blocked.Pod == "" || c.entry.Kind != fleet.Expiry || c.policy.OnDrainTimeout == Force {
		return nil
	}
	lastWindow, _ := c.permitted.around(c.permitted.before(c.deadline))
	closes := lastWindow.last + seconds(c.policy.DrainTimeout+releaseTime-drain.ReleaseTime)
	if c.policy.OnDrainTimeout == Auto && c.policy.ForceWithin > 0 && c.deadline-closes <= seconds(c.policy.ForceWithin) {
		return nil
	}
	return &obstacle{why: blocked.String(), fix: unblockThePod}
}

// riskInDrain says why a drain will not end before the VM's deadline, or returns nil.
func (p *pass) riskInDrain(n *fleet.Node) *obstacle {
	r := n.State.Retirement
	if r.Kind.Immediate() {
		return nil
	}
	if len(r.Blocked) > 0 {
		if terms := p.settings.Terms(n, p.Ledger.Steering, p.Now); terms.Last && !terms.Force {
			return &obstacle{why: r.Blocked[0].String(), fix: unblockThePod}
		}
	}
	last := n.Deadline().Add(-lastWarning)
	if n.State.VM.Assumed {
		last = last.Add(-registrationTime)
	}
	if p.reached(at(last)) {
		return &obstacle{why: "its drain has not ended", fix: "The node's other warnings say why"}
	}
	return nil
}
