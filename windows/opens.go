package windows

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// referenceYears is 2001 to 2028. In 28 years every date falls on every weekday, so a recurring
// rule that does not open in these years never opens.
var referenceYears = interval{978307200, 978307200 + (28*365+7)*day}

// checkOpens refuses a calendar, or a dated rule, that could never open.
func (c *Calendar) checkOpens() error {
	if err := checkDatedRules(slices.Concat(c.whitelist, c.blacklist), c.loc); err != nil {
		return err
	}
	if c.opensWithoutDates() || c.opensOnDates() {
		return nil
	}
	if len(c.whitelist) == 0 {
		return blacklistName.refuse(fmt.Errorf("%s leaves no allowed time; shorten it, or use the pause command to stop for a while", listText(c.blacklist)))
	}
	return blacklistName.refuse(fmt.Errorf("%s covers all of WHITELIST_HOURS %s, so no time is allowed; shorten the blacklist or widen the whitelist", listText(c.blacklist), listText(c.whitelist)))
}

func checkDatedRules(rules []rule, loc *time.Location) error {
	for _, r := range rules {
		alone := Calendar{whitelist: []rule{r}, loc: loc}
		if r.dated() && !alone.opensOnDates() {
			return r.list.refuse(fmt.Errorf("%s could never open, as the clocks in %s skip that time; choose other hours", quote(r.text), loc))
		}
	}
	return nil
}

// opensWithoutDates ignores dates, because they pass. It also ignores clock changes, because one
// hour a year between two cron windows is not a usable window.
func (c *Calendar) opensWithoutDates() bool {
	undated := Calendar{whitelist: recurring(c.whitelist), blacklist: recurring(c.blacklist), loc: time.UTC}
	if len(c.whitelist) > 0 && len(undated.whitelist) == 0 {
		return false
	}
	search := referenceYears
	if !slices.ContainsFunc(slices.Concat(c.whitelist, c.blacklist), func(r rule) bool { return r.cron != nil && !r.cron.weekly() }) {
		search.end = search.start + 7*day
	}
	return undated.opensIn(search)
}

func recurring(rules []rule) []rule {
	var out []rule
	for _, r := range rules {
		if !r.dated() {
			r.dates = nil
			out = append(out, r)
		}
	}
	return out
}

// opensOnDates searches the dates in the whitelist, up to 28 years of them.
func (c *Calendar) opensOnDates() bool {
	var dates []interval
	for _, r := range c.whitelist {
		for _, d := range r.dates {
			dates = append(dates, interval{d.start - day, d.end + 2*day}) // any offset, and hours that wrap
		}
	}
	left := referenceYears.length()
	for _, d := range merge(dates) {
		d.end = min(d.end, d.start+left)
		if c.opensIn(d) {
			return true
		}
		left -= d.length()
	}
	return false
}

// opensIn searches in growing steps, so that it can stop early and uses little memory.
func (c *Calendar) opensIn(search interval) bool {
	for step := int64(8 * day); search.length() > 0; step = min(2*step, 512*day) {
		if len(c.allowed(interval{search.start, search.start + step}.clip(search))) > 0 {
			return true
		}
		search.start += step
	}
	return false
}

func listText(rules []rule) string {
	texts := make([]string, len(rules))
	for i, r := range rules {
		texts[i] = r.text
	}
	return quote(strings.Join(texts, "; "))
}
