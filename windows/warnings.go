package windows

import (
	"fmt"
	"slices"
	"time"
)

const (
	lookAhead = 366 * day
	// lookBack is how far back to search for the start of the current window or gap.
	lookBack = 32 * day
)

// Warnings lists what is valid but probably not wanted: rules that are easily
// misread, dates that have passed, and, in the year after now, windows too
// short for a drain and gaps longer than a preemptible VM's 24 hours.
// Avoided hours count as part of a window, and it is a warning if no other time is left.
func (c *Calendar) Warnings(now time.Time, drain time.Duration) []string {
	var warnings []string
	_, offset := now.In(c.loc).Zone()
	for _, r := range slices.Concat(c.whitelist, c.blacklist, c.avoided) {
		if r.warning != "" {
			warnings = append(warnings, fmt.Sprintf("%s: %s %s", r.list.setting(), quote(r.text), r.warning))
		}
		if passed := r.passedDates(now.Unix() + int64(offset)); len(passed) > 0 {
			warnings = append(warnings, passedWarning(r.list, passed))
		}
	}

	view := interval{now.Unix() - lookBack, now.Unix() + lookAhead}
	open := c.allowedOrAvoided(view)
	hasEnded := func(iv interval) bool { return iv.end <= now.Unix() }
	fitsDrain := func(w interval) bool { return !hasEnded(w) && float64(w.length()) > drain.Seconds() }
	if slices.ContainsFunc(open, fitsDrain) && !slices.ContainsFunc(c.without(c.avoided, open, view), fitsDrain) {
		warnings = append(warnings, fmt.Sprintf(
			"AVOID_HOURS: %s leaves no time for a drain in the next year, so only a cloud's deadline retires a node, and then in avoided time; shorten it", listText(c.avoided)))
	}
	gaps := slices.DeleteFunc(subtract([]interval{view}, open), func(g interval) bool { return hasEnded(g) || g.length() <= day })
	short := slices.DeleteFunc(open, func(w interval) bool {
		// A retirement needs a little more than the drain, so equal is too short.
		return hasEnded(w) || w.start == view.start || w.end == view.end || float64(w.length()) > drain.Seconds()
	})
	if len(short) > 0 {
		warnings = append(warnings, fmt.Sprintf(
			"the window at %s lasts %s, too short for a drain of %s%s: no retirement starts in it; widen it or lower DRAIN_TIMEOUT",
			c.instantText(short[0].start), lengthText(short[0].length()), lengthText(int64(drain.Seconds())), moreText(len(short)-1)))
	}
	if len(gaps) > 0 {
		warnings = append(warnings, c.gapWarning(gaps, view, now))
	}
	return warnings
}

// passedDates returns the dates whose last hours ended by this wall-clock time.
func (r *rule) passedDates(wall int64) []interval {
	var closes int64
	for _, h := range r.hours {
		closes = max(closes, h.end)
	}
	return slices.DeleteFunc(slices.Clone(r.dates), func(d interval) bool { return d.end-day+closes > wall })
}

func passedWarning(l list, passed []interval) string {
	dates := utc(passed[0].start).Format(time.DateOnly)
	if passed[0].length() > day {
		dates += ".." + utc(passed[0].end-day).Format(time.DateOnly)
	}
	if len(passed) > 1 {
		return fmt.Sprintf("%s: %s and %d more in its rule have passed; remove them or check the year", l.setting(), dates, len(passed)-1)
	}
	return fmt.Sprintf("%s: %s has passed; remove it or check the year", l.setting(), dates)
}

func (c *Calendar) gapWarning(gaps []interval, view interval, now time.Time) string {
	var when string
	switch first := gaps[0]; {
	case first.end == view.end && first.start <= now.Unix():
		when = "in the next year"
	case first.end == view.end:
		when = "from " + c.instantText(first.start) + " to the end of the next 12 months"
	case first.start == view.start:
		when = "until " + c.instantText(first.end)
	default:
		when = "for " + lengthText(first.length()) + " from " + c.instantText(first.start)
	}
	return fmt.Sprintf("no time is allowed %s%s: a gap longer than 24h leaves preemptible VMs to the cloud; add a window, or move the hours that are only a preference to AVOID_HOURS",
		when, moreText(len(gaps)-1))
}

func (c *Calendar) instantText(at int64) string {
	return time.Unix(at, 0).In(c.loc).Format("Mon 2 Jan 2006 15:04 MST")
}

func moreText(n int) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf(" (and %d more within a year)", n)
}
