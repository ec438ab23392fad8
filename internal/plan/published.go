package plan

import (
	"time"

	"node-recycler/internal/fleet"
)

// This file turns the leader's findings into what it publishes, and that back into findings for Preview.

// attemptTime is how long an attempt to start may take.
const attemptTime = 30 * time.Second

// HasProblem reports whether the findings may be worth publishing.
func (f *Findings) HasProblem() bool { return f.failure().Why != "" || f.Preparation.Blocked.Pod != "" }

// Problems returns, by fleet.Node.ProblemKey, the findings that change what a plan shows.
func (c *Cluster) Problems() map[string]fleet.Problems {
	byKey := map[string]fleet.Problems{}
	for _, n := range c.active {
		if !n.HasProblem() {
			continue
		}
		if p := c.problemsToPublish(n); p != (fleet.Problems{}) {
			byKey[n.ProblemKey()] = p.WithoutName(n.Name)
		}
	}
	return byKey
}

func (c *Cluster) problemsToPublish(n *Node) (p fleet.Problems) {
	start, lookup := n.StartFailure, n.LookupFailure
	// The next attempt may itself fail, so the failure is left out only a while after that was due.
	if start.Permanent || c.Now.Sub(start.RetryAt) < attemptTime {
		p.Start = fleet.Problem{Why: start.Why, Permanent: start.Permanent, Kind: start.Kind}
	}

	// A short outage changes nothing for a VM that is known already.
	long := !lookup.Since.IsZero() && c.Now.Sub(lookup.Since) >= shortOutage
	if long || lookup.Permanent || !n.KnowsVM() {
		p.Lookup = fleet.Problem{Why: lookup.Why, Permanent: lookup.Permanent, Long: long}
	}
	if expiry := n.firstCandidate(fleet.Expiry); expiry != nil && expiry.hasDeadlineAfter(c.wholeNow) && expiry.staysBlocked() {
		p.Blocked = n.Preparation.Blocked
	}
	return p
}

// findingsFrom returns findings that hold a node as the leader's own do. A start that fails has no RetryAt, so its hold has no end.
func findingsFrom(p fleet.Problems) Findings {
	findings := Findings{
		StartFailure:  Failure{Why: p.Start.Why, Permanent: p.Start.Permanent, Kind: p.Start.Kind},
		LookupFailure: Failure{Why: p.Lookup.Why, Permanent: p.Lookup.Permanent},
		Preparation:   Preparation{Blocked: p.Blocked},
	}
	if p.Lookup.Long {
		findings.LookupFailure.Since = longAgo
	}
	return findings
}
