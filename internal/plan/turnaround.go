package plan

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// rebuildTime is our guess at how long a group takes to replace a VM.
	rebuildTime = 5 * time.Minute
	// longDrain is the longest drain that is assumed without a measurement.
	longDrain = time.Hour
	// keptTurnarounds is how many measurements are stored for each pool.
	keptTurnarounds = 8
)

// turnaround is how long one retirement is expected to use the pool's budget. It is the
// second longest of the last few, so that one outage does not change every plan. Until
// the pool has had a retirement, it is a cautious guess.
func (pool *Pool) turnaround(policy *Policy) time.Duration {
	return cmp.Or(pool.measured, min(policy.DrainTimeout, longDrain)+rebuildTime)
}

// likelyTurnaround is like turnaround, but its guess is not cautious, because that would cause false warnings.
func (pool *Pool) likelyTurnaround(policy *Policy) time.Duration {
	return cmp.Or(pool.measured, divide(pool.turnaround(policy), 2))
}

// secondLongest takes seconds, as the ledger stores them.
func secondLongest(turnarounds []int64) time.Duration {
	if len(turnarounds) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(turnarounds))
	return time.Duration(min(sorted[max(len(sorted)-2, 0)], inSeconds(longestDrain))) * time.Second
}

// inSeconds rounds up.
func inSeconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

// pace is the least gap between starts that a pool's budget can sustain.
func (pool *Pool) pace(policy *Policy) time.Duration {
	return pace(pool.turnaround(policy), policy.MaxUnavailable.Of(pool.Size))
}

// slowestTurnaround is turnaround if the drain takes all of its time, and the replacement comes just before it
// would halt the pool. That may well happen during the incident that an alert or a soft pause is about.
func (pool *Pool) slowestTurnaround(policy *Policy) time.Duration {
	return max(min(policy.DrainTimeout, longDrain)+policy.ReplacementTimeout, 2*pool.measured)
}

func (pool *Pool) slowestPace(policy *Policy) time.Duration {
	return pace(pool.slowestTurnaround(policy), policy.MaxUnavailable.Of(pool.Size))
}

func pace(turnaround time.Duration, budget int) time.Duration {
	return time.Duration(inSeconds(turnaround/time.Duration(max(budget, 1)))) * time.Second
}

// RecordReplacements updates the ledger with the replacements that have come, and with
// the turnaround of each retirement that no longer uses its pool's budget. passed is as in MatchReplacements.
func RecordReplacements(l *fleet.Ledger, nodes []*fleet.Node, now time.Time, passed ...PendingReplacement) {
	matched := MatchReplacements(l.Replacements, nodes, passed...)
	for _, r := range l.Replacements {
		i := slices.IndexFunc(matched, r.SameVM)
		// A late replacement shows an outage, which says nothing about the next retirement.
		// So does a first look at the moved pods that comes as late as that.
		late := r.Late(now) || r.SettleBy.IsZero() && now.After(r.Due)
		if r.Started.IsZero() || !late && i >= 0 && !Settled(matched[i]) {
			continue
		}
		if i >= 0 {
			matched[i].Started = time.Time{}
		}
		if late {
			continue
		}
		if l.Turnarounds == nil {
			l.Turnarounds = map[string][]int64{}
		}
		maps.DeleteFunc(l.Turnarounds, func(pool string, _ []int64) bool {
			return !slices.ContainsFunc(nodes, func(n *fleet.Node) bool { return n.Pool == pool })
		})
		all := slices.Concat(l.Turnarounds[r.Pool], []int64{inSeconds(fleet.Earliest(now, r.SettleBy).Sub(r.Started))})
		l.Turnarounds[r.Pool] = all[max(len(all)-keptTurnarounds, 0):]
	}
	l.Replacements = matched
}

// Settled reports whether a node has been replaced, and its moved pods are no longer waited for.
func Settled(r fleet.Replacement) bool { return r.By != "" && len(r.Moved) == 0 }
