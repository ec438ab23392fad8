package plan

import (
	"iter"
	"time"

	"node-recycler/internal/fleet"
)

// notices yields the live notices of a node that the settings act on. An
// unhealthy node has its notice from the start of its toleration.
func (s *Settings) notices(n *fleet.Node, now time.Time) iter.Seq[*fleet.Notice] {
	return func(yield func(*fleet.Notice) bool) {
		if !n.Scope.Filtered {
			return
		}
		stored := [2][]fleet.Notice{n.Notices}
		if n.KnowsVM() {
			stored[1] = n.State.VM.Notices
		}
		for _, list := range stored {
			for i := range list {
				if notice := &list[i]; s.Notices.ActsOn(notice.Kind, notice.Source) && notice.Live(n, now) && !yield(notice) {
					return
				}
			}
		}
		if !n.Scope.Managed {
			return
		}
		policy := s.For(n)
		if n.Retiring() && n.State.Retirement.Kind == fleet.ExtraVM && !yield(&extraVM) {
			return
		}
		if n.Request.ID != "" && !yield(&requested) {
			return
		}
		if policy.Repair.Enabled && policy.Repair.watches(n) && !yield(&unhealthy) {
			return
		}
		if vm := &n.State.VM; vm.Known() && (policy.MaxAge > 0 || !vm.Deadline().IsZero()) {
			yield(&expiring)
		}
	}
}

// These notices are derived from the Node, and are never stored.
var (
	requested = fleet.Notice{Kind: fleet.Manual, Source: fleet.SourceOperator}
	unhealthy = fleet.Notice{Kind: fleet.Unhealthy, Source: fleet.SourceCondition}
	extraVM   = fleet.Notice{Kind: fleet.ExtraVM, Source: fleet.SourceSurge}
	expiring  = fleet.Notice{Kind: fleet.Expiry, Source: fleet.SourceAge}
)

// ActsOn reports whether notices of a cloud kind are acted on.
func (p *NoticePolicy) ActsOn(kind fleet.Kind, source fleet.Source) bool {
	exempt := p.QueueAlways && source == fleet.SourceSQS
	switch kind {
	case fleet.SpotITN:
		return p.Spot || exempt
	case fleet.ScheduledEvent:
		return p.Scheduled || exempt
	case fleet.ASGLifecycle:
		return p.Lifecycle || exempt
	case fleet.Rebalance:
		return p.Rebalance || p.RebalanceCordon
	}
	return kind == fleet.StateChange
}

// cordonsOnly reports whether the settings ask for no drain on a kind of notice.
func (p *NoticePolicy) cordonsOnly(kind fleet.Kind) bool {
	return kind.FromCloud() && p.CordonOnly || kind == fleet.Rebalance && !p.Rebalance
}

// DrainTimeout is how long the drain for a kind of notice may take on a node.
func (s *Settings) DrainTimeout(n *fleet.Node, kind fleet.Kind) time.Duration {
	if kind.FromCloud() && s.Notices.DrainTimeout > 0 {
		return s.Notices.DrainTimeout
	}
	return s.For(n).DrainTimeout
}

// toleration returns how long a fault may last, if repair watches it.
func (r *RepairPolicy) toleration(f fleet.Fault) (after time.Duration, watched bool) {
	after, watched = r.After, f.Condition == "Ready"
	for _, t := range r.Conditions {
		if t.Condition == f.Condition && t.Status == f.Status {
			after, watched = t.After, true
		}
	}
	return after, watched
}

// watches reports whether the node has a fault that repair watches.
func (r *RepairPolicy) watches(n *fleet.Node) bool {
	_, _, found := r.due(n)
	return found
}

// due returns the node's fault whose toleration runs out first, and when.
func (r *RepairPolicy) due(n *fleet.Node) (fault fleet.Fault, when time.Time, found bool) {
	for _, f := range n.Faults {
		after, watched := r.toleration(f)
		f.Since = faultStart(n, f)
		since := f.Since
		if started := n.State.VM.Started; started.After(since) && started.After(n.Created) {
			since = started // a restarted VM gets the full toleration again
		}
		if end := since.Add(after); watched && (!found || end.Before(when)) {
			fault, when, found = f, end, true
		}
	}
	return fault, when, found
}

// UrgentNotice returns a live notice that the cloud is taking the node's VM now.
func (s *Settings) UrgentNotice(n *fleet.Node, now time.Time) (fleet.Notice, bool) {
	if n != nil && s.Owns(n) {
		for notice := range s.notices(n, now) {
			if notice.Kind.Immediate() {
				return *notice, true
			}
		}
	}
	return fleet.Notice{}, false
}
