package windows

import (
	"slices"
	"strings"
	"time"
)

// list is one of a calendar's two lists of rules.
type list string

const (
	allowing   list = "whitelist"
	forbidding list = "blacklist"
)

func (l list) setting() string { return strings.ToUpper(string(l)) + "_HOURS" }

// weekdays has one bit for each time.Weekday.
type weekdays uint8

const (
	everyDay weekdays = 1<<7 - 1
	weekend  weekdays = 1<<time.Saturday | 1<<time.Sunday
)

func (w weekdays) has(d time.Weekday) bool { return w&(1<<d) != 0 }

// rule is either some hours on some days, or a cron schedule.
type rule struct {
	list list
	text string
	// doubt is set when a rule has one meaning but is often written for another.
	doubt string

	weekdays weekdays
	dates    []interval // whole days on the wall clock
	hours    []interval // from the day's midnight; one that wraps ends after 24:00

	cron *schedule
}

// dated reports whether the rule holds only on its dates.
func (r *rule) dated() bool { return r.cron == nil && r.weekdays == 0 }

func (r *rule) holdsOn(date int64) bool {
	return r.weekdays.has(utc(date).Weekday()) ||
		slices.ContainsFunc(r.dates, func(d interval) bool { return d.start <= date && date < d.end })
}

// appendHours appends the instants of p at which the wall clock shows the
// rule's hours. Taking one period at a time is what makes a repeated hour count
// twice and a skipped one vanish.
func (r *rule) appendHours(out []interval, p period) []interval {
	wall := p.shift(p.offset)
	// Yesterday's hours may wrap into the period.
	for date := midnight(wall.start) - day; date < wall.end; date += day {
		if !r.holdsOn(date) {
			continue
		}
		for _, h := range r.hours {
			out = add(out, h.shift(date-p.offset).clip(p.interval))
		}
	}
	return out
}

// covered returns the instants that any of the rules holds, merged.
func covered(rules []rule, loc *time.Location, within interval) []interval {
	var out []interval
	steady := periods(loc, within)
	for i := range rules {
		r := &rules[i]
		if r.cron != nil {
			out = r.cron.appendWindows(out, loc, within)
			continue
		}
		for _, p := range steady {
			out = r.appendHours(out, p)
		}
	}
	return merge(out)
}
