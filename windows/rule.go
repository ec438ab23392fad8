package windows

import (
	"slices"
	"strings"
	"time"
)

// list is one of a calendar's lists of rules.
type list string

const (
	whitelistName list = "whitelist"
	blacklistName list = "blacklist"
	avoidName     list = "avoid"
)

func (l list) setting() string { return strings.ToUpper(string(l)) + "_HOURS" }

func (l list) refuse(err error) error { return &SettingError{l.setting(), err} }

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
	// warning is set for a valid rule that people often write when they mean something else.
	warning string

	weekdays weekdays
	dates    []interval // whole days on the wall clock
	hours    []interval // from the day's midnight; one that wraps ends after 24:00

	cron *schedule
}

// dated reports whether the rule applies only on its dates.
func (r *rule) dated() bool { return r.cron == nil && r.weekdays == 0 }

func (r *rule) appliesOn(date int64) bool {
	return r.weekdays.has(utc(date).Weekday()) ||
		slices.ContainsFunc(r.dates, func(d interval) bool { return d.start <= date && date < d.end })
}

// appendHours appends the instants of p at which the wall clock shows the rule's hours. Because
// it takes one period at a time, a repeated hour counts twice and a skipped hour does not count.
func (r *rule) appendHours(out []interval, p period) []interval {
	wall := p.shift(p.offset)
	// Yesterday's hours may wrap into the period.
	for date := midnight(wall.start) - day; date < wall.end; date += day {
		if !r.appliesOn(date) {
			continue
		}
		for _, h := range r.hours {
			out = add(out, h.shift(date-p.offset).clip(p.interval))
		}
	}
	return out
}

// windowsPerYear counts a recurring rule as if it applied on every day.
func windowsPerYear(rules []rule) int {
	const year = 366
	total := 0
	for _, r := range rules {
		switch {
		case r.cron != nil:
			total += year * len(r.cron.windows)
		case r.dated():
			days := 0
			for _, d := range r.dates {
				days += int(d.length() / day)
			}
			total += min(days, year) * len(r.hours)
		default:
			total += year * len(r.hours)
		}
	}
	return total
}

// covered returns the instants at which any of the rules applies, merged.
func covered(rules []rule, loc *time.Location, within interval) []interval {
	var out []interval
	zonePeriods := periods(loc, within)
	for _, r := range rules {
		if r.cron != nil {
			out = r.cron.appendWindows(out, loc, within)
			continue
		}
		for _, p := range zonePeriods {
			out = r.appendHours(out, p)
		}
	}
	return merge(out)
}
