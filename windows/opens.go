package windows

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// referenceYears is 2001 to 2028. In 28 years every date meets every weekday,
// so recurring rules that do not open in them never will.
var referenceYears = interval{978307200, 978307200 + (28*365+7)*day}

// checkOpens refuses a calendar, or a dated rule, that could never open.
func (c *Calendar) checkOpens() error {
	for _, r := range slices.Concat(c.white, c.black) {
		alone := Calendar{white: []rule{r}, loc: c.loc}
		if r.dated() && !alone.opensOnDates() {
			return fmt.Errorf("%s: %s could never open, as the clocks in %s skip that time; choose other hours", r.list.setting(), quote(r.text), c.loc)
		}
	}
	if c.opensRegularly() || c.opensOnDates() {
		return nil
	}
	if len(c.white) == 0 {
		return fmt.Errorf("BLACKLIST_HOURS: %s leaves no allowed time; shorten it, or use the pause command to stop for a while", listText(c.black))
	}
	return fmt.Errorf("BLACKLIST_HOURS: %s covers all of WHITELIST_HOURS %s, so no time is allowed; shorten the blacklist or widen the whitelist", listText(c.black), listText(c.white))
}

// opensRegularly leaves dates aside, since they pass. It leaves clock changes
// aside too: an hour a year that slips between two cron windows is no opening.
func (c *Calendar) opensRegularly() bool {
	regular := Calendar{white: recurring(c.white), black: recurring(c.black), loc: time.UTC}
	if len(c.white) > 0 && len(regular.white) == 0 {
		return false
	}
	search := referenceYears
	if !slices.ContainsFunc(slices.Concat(c.white, c.black), func(r rule) bool { return r.cron != nil && !r.cron.weekly() }) {
		search.end = search.start + 7*day
	}
	return regular.opensIn(search)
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
	for _, r := range c.white {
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

// opensIn searches in growing steps, to stop early and hold little.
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
