// Package windows turns rules such as "Mon-Fri 22:00-06:00; Sat, Sun" into a
// calendar of allowed time: a whitelist minus a blacklist, in one time zone.
//
//	09:00 - 12:00, 22:00 - 02:00        every day; the second wraps midnight
//	Mon-Fri 22:00-06:00; Sat, Sun       rules end at ";" or a new line; no hours means all day
//	2026-12-24..2027-01-02              dates, both ends included
//	cron(0 2 1 * *) for 4h              opens at each firing
//
// A range includes its start and excludes its end, and one that wraps belongs
// to the day it starts on. Hours follow the wall clock: a repeated hour counts
// both times and a skipped one is absent. A cron window opens once per firing
// and its length is elapsed time.
//
// The package owns that grammar and its meaning. It knows nothing of nodes or
// clouds, and never reads the clock or the process's own time zone.
package windows

import (
	"slices"
	"time"
)

// Span is a range of time that includes Start and excludes End.
type Span struct{ Start, End time.Time }

// Rule tells a person how one rule was read.
type Rule struct {
	List    string // "whitelist", "blacklist" or, after [Calendar.Avoiding], "avoid"
	Text    string // as typed
	Meaning string // in plain words
}

// SettingError is the error of [Parse] and [Calendar.Avoiding].
type SettingError struct {
	Setting string // WHITELIST_HOURS, BLACKLIST_HOURS, AVOID_HOURS or TIMEZONE
	Err     error
}

func (e *SettingError) Error() string { return e.Setting + ": " + e.Err.Error() }

// Calendar is the allowed time. Make one with [Parse]. It is immutable and
// safe for concurrent use.
type Calendar struct {
	whitelist, blacklist, avoided []rule
	loc                           *time.Location
}

// Parse reads a whitelist, a blacklist and the IANA name of the zone that both
// are written in. An empty whitelist allows all time, an empty blacklist
// forbids none, and an empty zone is UTC. Where the lists overlap, the
// blacklist wins.
//
// Rules that are ambiguous or could never open are refused. The error names
// the setting (WHITELIST_HOURS, BLACKLIST_HOURS or TIMEZONE), the piece at
// fault and a way to write it. The result never depends on today's date.
func Parse(whitelist, blacklist, zone string) (*Calendar, error) {
	var c Calendar
	var err error
	c.whitelist, err = parseList(whitelistName, whitelist)
	if err != nil {
		return nil, whitelistName.refuse(err)
	}
	c.blacklist, err = parseList(blacklistName, blacklist)
	if err != nil {
		return nil, blacklistName.refuse(err)
	}
	c.loc, err = parseZone(zone)
	if err != nil {
		return nil, &SettingError{"TIMEZONE", err}
	}
	if err := c.checkOpens(); err != nil {
		return nil, err
	}
	return &c, nil
}

// Avoiding returns a calendar that allows the time of c, except for the hours in a list of rules.
// They are written like a blacklist, but are only a preference, so they may leave no time at all.
// An error names AVOID_HOURS. If the list holds no rule, the result is c itself.
func (c *Calendar) Avoiding(hours string) (*Calendar, error) {
	rules, err := parseList(avoidName, hours)
	if err != nil {
		return nil, avoidName.refuse(err)
	}
	if len(rules) == 0 {
		return c, nil
	}
	preferred := *c
	preferred.avoided = slices.Concat(c.avoided, rules)
	if err := checkDatedRules(rules, c.loc); err != nil {
		return nil, err
	}
	return &preferred, nil
}

// Allowed reports whether t is in allowed time.
func (c *Calendar) Allowed(t time.Time) bool {
	return len(c.allowed(interval{t.Unix(), t.Unix() + 1})) > 0
}

// Spans returns the allowed time in [from, to): in order, merged where windows
// touch or overlap, clipped to both ends, and in UTC.
func (c *Calendar) Spans(from, to time.Time) []Span {
	if !from.Before(to) {
		return nil
	}
	within := interval{from.Unix(), to.Unix()}
	if to.Nanosecond() > 0 {
		within.end++
	}
	var spans []Span
	for _, iv := range c.allowed(within) {
		span := Span{utc(iv.start), utc(iv.end)}
		// Rules work in whole seconds, but from and to may have fractions of a second.
		if span.Start.Before(from) {
			span.Start = from.UTC()
		}
		if span.End.After(to) {
			span.End = to.UTC()
		}
		spans = append(spans, span)
	}
	return spans
}

// WindowsPerYear is an upper bound on the windows that the rules of all lists open in one year.
// The time and memory that [Calendar.Spans] needs for a year grow with it.
func (c *Calendar) WindowsPerYear() int {
	return windowsPerYear(slices.Concat(c.whitelist, c.blacklist, c.avoided))
}

// Location returns the zone that the rules are written in.
func (c *Calendar) Location() *time.Location { return c.loc }

// Rules returns the whitelist's rules, then the blacklist's and then the avoided ones, as written.
func (c *Calendar) Rules() []Rule {
	var rules []Rule
	for _, r := range slices.Concat(c.whitelist, c.blacklist, c.avoided) {
		rules = append(rules, Rule{List: string(r.list), Text: r.text, Meaning: r.meaning()})
	}
	return rules
}

func (c *Calendar) allowed(within interval) []interval {
	return c.without(c.avoided, c.allowedOrAvoided(within), within)
}

func (c *Calendar) allowedOrAvoided(within interval) []interval {
	open := []interval{within}
	if len(c.whitelist) > 0 {
		open = covered(c.whitelist, c.loc, within)
	}
	return c.without(c.blacklist, open, within)
}

func (c *Calendar) without(rules []rule, open []interval, within interval) []interval {
	if len(open) == 0 || len(rules) == 0 {
		return open
	}
	return subtract(open, covered(rules, c.loc, within))
}
