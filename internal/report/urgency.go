package report

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// This file says what a person should look at first.

// nearDeadline is how long before its deadline a node at risk comes ahead of the retirements under way.
const nearDeadline = time.Hour

// deadlineOf returns when the cloud acts on a node, or zero. The entry's own deadline is not
// enough, because it is that of one notice, and a request to recycle the node has none.
func deadlineOf(e *plan.Entry) time.Time {
	if !e.Node.Scope.Managed {
		return e.Deadline
	}
	return fleet.Earliest(e.Deadline, e.Node.Deadline())
}

// urgency ranks a node. A lower rank comes first, and then an earlier time.
type urgency struct {
	rank int
	at   time.Time
}

func urgencyOf(e *plan.Entry, now time.Time) urgency {
	deadline := deadlineOf(e)
	switch {
	case e.AtRisk && !deadline.IsZero() && deadline.Sub(now) <= nearDeadline:
		return urgency{0, deadline}
	case failing(e):
		return urgency{1, deadline}
	case blocked(e):
		return urgency{2, deadline}
	case e.Node.Retiring():
		return urgency{3, deadline}
	}
	return urgency{4, fleet.Earliest(e.Start, deadline)}
}

// entriesByUrgency returns all entries, the most urgent first.
func entriesByUrgency(r *plan.Result) []*plan.Entry {
	type ranked struct {
		urgency
		entry *plan.Entry
	}
	entries := entriesOf(r)
	all := make([]ranked, len(entries))
	for i, e := range entries {
		all[i] = ranked{urgencyOf(e, r.Now), e}
	}
	slices.SortFunc(all, func(a, b ranked) int {
		if order := a.compare(b.urgency); order != 0 {
			return order
		}
		return strings.Compare(a.entry.Node.Name, b.entry.Node.Name)
	})
	for i := range all {
		entries[i] = all[i].entry
	}
	return entries
}

func (u urgency) compare(other urgency) int {
	return cmp.Or(u.rank-other.rank, fleet.CompareTimes(u.at, other.at))
}

// WarningsByUrgency returns the plan's warnings in the order in which every output shows them. Those about
// a node or data that the cloud will take come first, the nearest deadline first. Then come those about the
// cluster, a pool, any other node and a Namespace.
func WarningsByUrgency(r *plan.Result) []plan.Warning {
	warnings := slices.Clone(r.Warnings)
	slices.SortStableFunc(warnings, func(a, b plan.Warning) int { return urgencyOfWarning(a).compare(urgencyOfWarning(b)) })
	return warnings
}

func urgencyOfWarning(w plan.Warning) urgency {
	switch {
	case !lossAt(w).IsZero():
		return urgency{0, lossAt(w)}
	case w.Node != nil:
		return urgency{3, w.Node.Deadline()}
	case w.Namespace != nil:
		return urgency{rank: 4}
	case w.Pool != "":
		return urgency{rank: 2}
	}
	return urgency{rank: 1}
}

// lossAt returns when the cloud takes the node or the data that a warning is about. It is zero for other warnings.
func lossAt(w plan.Warning) time.Time {
	warnsOfLoss := w.Reason == fleet.ReasonNodeAtRisk || w.Reason == fleet.ReasonMissedWindow || w.Reason == fleet.ReasonLocalData
	if w.Node == nil || !warnsOfLoss {
		return time.Time{}
	}
	return w.Node.Deadline()
}
