package windows

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// meaning says in plain words how the rule was read.
func (r *rule) meaning() string {
	if r.cron != nil {
		return r.cron.meaning()
	}
	var days, hours []string
	if r.weekdays != 0 {
		days = append(days, weekdaysText(r.weekdays))
	}
	for _, d := range r.dates {
		days = append(days, datesText(d))
	}
	for _, h := range r.hours {
		switch {
		case h.length() == day:
			hours = append(hours, "all day")
		case h.end > day:
			hours = append(hours, clockText(h.start)+" to "+clockText(h.end)+" the next day")
		default:
			hours = append(hours, clockText(h.start)+" to "+clockText(h.end))
		}
	}
	return joinWithAnd(days) + ", " + joinWithAnd(hours)
}

func (s *schedule) meaning() string {
	days := weekdaysText(weekdays(s.spec.Dow) & everyDay)
	if s.spec.Dom&starBit == 0 {
		monthDays := "day " + rangesText(members(s.spec.Dom), strconv.Itoa) + " of the month"
		if s.eitherDay() {
			monthDays += " and also " + days
		}
		days = monthDays
	}
	if s.spec.Month&starBit == 0 {
		days += " in " + rangesText(members(s.spec.Month), func(m int) string { return time.Month(m).String() })
	}
	return days + ", for " + lengthText(s.length) + " from " + s.firingsText()
}

func (s *schedule) firingsText() string {
	if len(s.firings) <= 4 {
		var times []string
		for _, at := range s.firings {
			times = append(times, clockText(at))
		}
		return joinWithAnd(times)
	}
	field := func(unit string, bits uint64, size int) string {
		if values := members(bits); len(values) < size {
			return unit + " " + rangesText(values, strconv.Itoa)
		}
		return "every " + unit
	}
	return field("minute", s.spec.Minute, 60) + " of " + field("hour", s.spec.Hour, 24)
}

func weekdaysText(w weekdays) string {
	if w == everyDay {
		return "every day"
	}
	// Start at Monday, or earlier if that would cut a range such as Fri-Mon in two.
	first := 8
	for w.has(time.Weekday(first%7)) && w.has(time.Weekday((first-1)%7)) {
		first--
	}
	var days []int
	for d := first; d < first+7; d++ {
		if w.has(time.Weekday(d % 7)) {
			days = append(days, d)
		}
	}
	return rangesText(days, func(d int) string { return time.Weekday(d % 7).String() })
}

func datesText(d interval) string {
	const layout = "Mon 2 Jan 2006"
	if d.length() == day {
		return utc(d.start).Format(layout)
	}
	return utc(d.start).Format(layout) + " through " + utc(d.end-day).Format(layout)
}

// rangesText lists rising values, with three or more in a row as a range.
func rangesText(values []int, name func(int) string) string {
	var parts []string
	for len(values) > 0 {
		n := 1
		for n < len(values) && values[n] == values[0]+n {
			n++
		}
		if n < 3 {
			parts, values = append(parts, name(values[0])), values[1:]
		} else {
			parts, values = append(parts, name(values[0])+" through "+name(values[n-1])), values[n:]
		}
	}
	return joinWithAnd(parts)
}

func joinWithAnd(parts []string) string {
	last := len(parts) - 1
	if last < 1 {
		return strings.Join(parts, "")
	}
	return strings.Join(parts[:last], ", ") + " and " + parts[last]
}

// lengthText uses hours for up to two days, because readers compare lengths with 24 hours.
func lengthText(seconds int64) string {
	var text string
	if seconds > 2*day {
		text, seconds = fmt.Sprintf("%dd", seconds/day), seconds%day
	}
	for i, n := range []int64{seconds / hour, seconds % hour / minute, seconds % minute} {
		if n > 0 {
			text += fmt.Sprintf("%d%c", n, "hms"[i])
		}
	}
	return text
}
