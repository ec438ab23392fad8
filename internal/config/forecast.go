package config

import (
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

// This file estimates what a policy will do to preemptible nodes. It asks the planner for the starts,
// but guesses how long a retirement takes, so a test in package sim compares its warnings with the simulator's results.

const (
	// usualRebirth is the time from a node's start until the VM that replaces it starts, and
	// usualTurnaround the time until the next node can use its place in the budget.
	usualRebirth    = 3 * time.Minute
	usualTurnaround = 4 * time.Minute

	// A preemptible node needs about one recycle a day. The average is taken over ratePeriod.
	maxRecyclesPerDay = 1.25
	ratePeriod        = 8 * week
)

// CalendarWarningsOf returns the warnings about one policy that depend on the date, from now on.
func CalendarWarningsOf(p *plan.Policy, now time.Time) []string {
	warnings := p.PreferredCalendar().Warnings(now, p.DrainTimeout)
	alone := plan.NewAlone(p, now)
	f := forecast{Policy: p, now: now, life: p.AgeAtLastSafeStart(), alone: alone, allowed: alone.Windows()}
	for _, w := range []string{f.gapWarning(), f.minAgeWarning(), f.rateWarning()} {
		if w != "" {
			warnings = append(warnings, w)
		}
	}
	return warnings
}

type forecast struct {
	*plan.Policy
	now     time.Time
	life    time.Duration // of a preemptible node, at its latest start
	alone   plan.Alone
	allowed []plan.Window
}

// shortGaps returns the index of each window that opens after now, at most 24 hours after the one
// before it. The calendar has its own warning about a longer gap.
func (f *forecast) shortGaps() (indexes []int) {
	for i := 1; i < len(f.allowed); i++ {
		if opens := f.allowed[i].Start; opens.After(f.now) && opens.Before(f.now.Add(year)) {
			// A window that is too short for a drain ends a gap for the calendar, but not for a node.
			if closed := f.allowed[i-1].End; opens.Sub(closed) <= day || len(f.Calendar.Spans(closed, closed.Add(day))) > 0 {
				indexes = append(indexes, i)
			}
		}
	}
	return indexes
}

// gapWarning looks for gaps that a whole pool cannot get through. To do so, each of its nodes must
// be replaced so late that the new one lives until the next window.
func (f *forecast) gapWarning() string {
	// A budget that is a count gives no limit without the size of the pool. The planner warns then.
	needed := 1
	if share := f.MaxUnavailable; share.Percent {
		needed = (100 + share.Value - 1) / share.Value
	}
	gaps := slices.DeleteFunc(f.shortGaps(), func(i int) bool { return f.turnsBefore(i, needed) >= needed })
	if len(gaps) == 0 {
		return ""
	}
	const advice = "widen the allowed hours, or move the hours that are only a preference to AVOID_HOURS"
	turns := f.turnsBefore(gaps[0], needed)
	if turns == 0 {
		return f.gapsText(gaps) + ": a preemptible VM from the last start before the gap cannot wait that long and keep SAFETY_MARGIN and DRAIN_TIMEOUT, so the cloud may take it; " + advice
	}
	return fmt.Sprintf("%s: in a pool of more than about %d, not every preemptible node can be replaced late enough to wait that long, so the cloud may take some; raise MAX_UNAVAILABLE to %d%%, %s",
		f.gapsText(gaps), turns, (100+turns-1)/turns, advice)
}

// turnsBefore counts the retirements in a row whose replacements live until window i opens. It
// stops counting once there are enough.
func (f *forecast) turnsBefore(i, enough int) (turns int) {
	from := f.allowed[i].Start.Add(-f.life - usualRebirth)
	for i--; i >= 0 && turns < enough && !f.allowed[i].LastStart.Before(from); i-- {
		w := f.allowed[i]
		turns += 1 + int(w.LastStart.Sub(fleet.Latest(w.Start, from))/usualTurnaround)
	}
	return turns
}

// minAgeWarning looks for gaps before which a node is too young to be replaced, and after which it
// is too old.
func (f *forecast) minAgeWarning() string {
	if f.MinAge >= f.life {
		return "" // policyWarnings has one
	}
	gaps := slices.DeleteFunc(f.shortGaps(), func(i int) bool {
		longest := f.life - f.allowed[i].Start.Sub(f.allowed[i-1].LastStart)
		// With no more time than this, the fault is the gap's.
		return longest >= f.MinAge || longest < 3*usualTurnaround
	})
	if len(gaps) == 0 {
		return ""
	}
	return fmt.Sprintf("%s: with a MIN_AGE of %s, some preemptible nodes are too young before the gap and cannot wait that long, so the cloud may take them; lower MIN_AGE or widen the allowed hours",
		f.gapsText(gaps), input.FormatDuration(f.MinAge))
}

// gapsText describes the gap before the first of these windows.
func (f *forecast) gapsText(gaps []int) string {
	closes, opens := f.allowed[gaps[0]-1].End, f.allowed[gaps[0]].Start
	text := fmt.Sprintf("no retirement can start for %s from %s", input.FormatDuration(opens.Sub(closes)),
		closes.In(f.Calendar.Location()).Format("Mon 2 Jan 2006 15:04 MST"))
	if len(gaps) > 1 {
		text += fmt.Sprintf(" (and %d more within a year)", len(gaps)-1)
	}
	return text
}

// rateWarning says if nodes are recycled much more often than the cloud's limit requires.
func (f *forecast) rateWarning() string {
	if f.MaxAge != 0 && f.MaxAge < tinyMaxAge {
		return "" // policyWarnings has one
	}
	advice := "widen the allowed hours, or lower SAFETY_MARGIN and DRAIN_TIMEOUT"
	if f.Preferred != nil {
		advice = "shorten AVOID_HOURS, " + advice
	}
	if firstLimit(f.Policy).life < f.life {
		advice = "raise MAX_AGE, " + advice
	}
	if rate := f.recyclesPerDay(); rate > maxRecyclesPerDay {
		return fmt.Sprintf("each node will be recycled about %.1f times a day, although once is enough for a preemptible VM; %s", rate, advice)
	}
	return ""
}

// recyclesPerDay follows one preemptible node and its replacements.
func (f *forecast) recyclesPerDay() float64 {
	recycles := 0
	for born := f.now; born.Sub(f.now) < ratePeriod; {
		end := born.Add(fleet.PreemptibleLife)
		if start := f.alone.Start(born); !start.IsZero() && start.Before(end) {
			end = start
			recycles++
		}
		born = end.Add(usualRebirth)
	}
	return float64(recycles) / float64(ratePeriod/day)
}
