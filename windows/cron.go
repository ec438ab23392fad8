package windows

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/robfig/cron/v3"

	"node-recycler/internal/input"
)

const (
	cronExample   = `"cron(0 2 * * *) for 4h"`
	maxCronLength = 366 * input.Day
)

// parseCron reads "cron(FIELDS) for LENGTH".
func parseCron(src source) (rule, error) {
	src = src.trim()
	open, closing := strings.Index(src.folded(), "("), strings.Index(src.folded(), ")")
	if open < 0 || closing < open {
		return rule{}, src.refuse("needs its fields in brackets; write it like %s", cronExample)
	}
	call, tail := src.cut(closing + 1)
	expr := strings.Trim(src.folded()[open+1:closing], ` "`)

	spec, err := parseSpec(expr)
	if err != nil {
		return rule{}, call.refuse("%w", err)
	}
	text := strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(tail.folded()), "for"))
	if text == "" {
		return rule{}, call.refuse(`does not say how long it stays open; add "for" and a length, such as %s`, cronExample)
	}
	length, ok := parseLength(text)
	if !ok {
		return rule{}, src.refuse(`needs a length from 1s to 366d, with its unit; write "for 90m", "for 4h" or "for 2d"`)
	}

	r := rule{cron: newSchedule(spec, length)}
	if !r.cron.everFires() {
		return rule{}, call.refuse("could never open, as none of its months has such a day; the fields are minute, hour, day, month, weekday")
	}
	if r.cron.eitherDay() {
		r.warning = `names both days of the month and weekdays, so it opens on a day that matches either; write "*" for one of them, or a rule for each`
	}
	return r, nil
}

// parseSpec gives robfig/cron only input that it reads correctly. That library panics on a zone
// without fields, reads "," as a field that never matches and "*-5" as "*", and refuses Sunday
// as 7 and ranges that wrap.
func parseSpec(expr string) (*cron.SpecSchedule, error) {
	fields := strings.Fields(strings.ReplaceAll(expr, ", ", ","))
	switch {
	case strings.Contains(expr, "tz="):
		return nil, errors.New("names a zone; leave CRON_TZ and TZ out and set TIMEZONE")
	case slices.Contains([]string{"@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"}, expr):
		return standardSpec(expr)
	case strings.HasPrefix(expr, "@"):
		return nil, fmt.Errorf("has no fixed times; write @hourly, @daily, @weekly, @monthly, @yearly or five fields, such as %s", cronExample)
	case len(fields) != len(cronFields):
		return nil, fmt.Errorf("needs five fields, not %d: minute, hour, day, month, weekday, such as %s", len(fields), cronExample)
	}
	for i, f := range cronFields {
		items := strings.Split(fields[i], ",")
		for j, item := range items {
			expanded, ok := f.expand(item)
			if !ok {
				return nil, fmt.Errorf(`has %s in its %s field; write %d to %d, "*", a list, a range or a step`, quote(item), f.name, f.low, f.high)
			}
			items[j] = expanded
		}
		fields[i] = strings.Join(items, ",")
	}
	return standardSpec(strings.Join(fields, " "))
}

func standardSpec(expr string) (*cron.SpecSchedule, error) {
	parsed, err := cron.ParseStandard(expr)
	spec, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, fmt.Errorf("is not like %s: %w", cronExample, err)
	}
	return spec, nil
}

type cronField struct {
	name      string
	low, high int
	size      int // how many distinct values: Sunday has two numbers
}

var cronFields = [...]cronField{
	{"minute", 0, 59, 60}, {"hour", 0, 23, 24}, {"day", 1, 31, 31}, {"month", 1, 12, 12}, {"weekday", 0, 7, 7},
}

// expand rewrites one item of a field as "*" or a list of numbers.
func (f cronField) expand(item string) (string, bool) {
	span, stepText, stepped := strings.Cut(item, "/")
	step := 1
	if stepped {
		var err error
		// "*/90" looks like every 90 minutes, but would fire every 60.
		step, err = strconv.Atoi(stepText)
		if err != nil || step < 1 || step > f.size {
			return "", false
		}
	}
	if span == "*" || span == "?" {
		return "*/" + strconv.Itoa(step), true
	}

	fromText, toText, ranged := strings.Cut(span, "-")
	from, ok := f.value(fromText)
	to := from
	if ok && ranged {
		to, ok = f.value(toText)
	} else if stepped {
		to = max(from, f.low+f.size-1)
	}
	if to < from {
		to += f.size
	}
	var values []string
	for v := from; v <= to; v += step {
		values = append(values, strconv.Itoa(f.low+(v-f.low)%f.size))
	}
	return strings.Join(values, ","), ok
}

func (f cronField) value(text string) (int, bool) {
	if d, ok := weekdayNamed(text); ok && f.name == "weekday" {
		return int(d), true
	}
	if m, ok := monthNamed(text); ok && f.name == "month" {
		return int(m), true
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < f.low || n > f.high {
		return 0, false
	}
	return n, true
}

// parseLength reads a duration as every other setting does, and returns whole seconds.
// A bare number under 60 is refused as a missing unit.
func parseLength(text string) (int64, bool) {
	shortest := time.Second
	if !strings.ContainsFunc(text, unicode.IsLetter) {
		shortest = time.Minute
	}
	d, err := input.Duration(text)
	return int64(d.Round(time.Second) / time.Second), err == nil && shortest <= d && d <= maxCronLength
}

// starBit is how robfig/cron marks a field that was written as "*".
const starBit = 1 << 63

// schedule is a cron rule. It takes its fields from robfig/cron but not its
// firings: that library's Next drops a skipped time, fires twice at a repeated
// one, and gives up after five years.
type schedule struct {
	spec    *cron.SpecSchedule
	length  int64
	firings []int64    // in one day, from its midnight
	windows []interval // what those firings open, merged
}

func newSchedule(spec *cron.SpecSchedule, length int64) *schedule {
	s := &schedule{spec: spec, length: length}
	for _, h := range members(spec.Hour) {
		for _, m := range members(spec.Minute) {
			at := int64(h*hour + m*minute)
			s.firings = append(s.firings, at)
			s.windows = add(s.windows, interval{at, at + length})
		}
	}
	return s
}

// members lists the values in a cron field.
func members(field uint64) []int {
	var values []int
	for v := range 60 {
		if field&(1<<v) != 0 {
			values = append(values, v)
		}
	}
	return values
}

// eitherDay reports whether both day fields are restricted. Cron then fires on
// a day that matches either.
func (s *schedule) eitherDay() bool { return (s.spec.Dom|s.spec.Dow)&starBit == 0 }

// weekly reports whether the schedule is the same in every week.
func (s *schedule) weekly() bool { return s.spec.Dom&s.spec.Month&starBit != 0 }

func (s *schedule) firesOn(date int64) bool {
	t := utc(date)
	_, month, dayOfMonth := t.Date()
	if s.spec.Month&(1<<month) == 0 {
		return false
	}
	dom, dow := s.spec.Dom&(1<<dayOfMonth) != 0, s.spec.Dow&(1<<t.Weekday()) != 0
	if s.eitherDay() {
		return dom || dow
	}
	return dom && dow
}

func (s *schedule) everFires() bool {
	for date := referenceYears.start; date < referenceYears.end; date += day {
		if s.firesOn(date) {
			return true
		}
	}
	return false
}

// appendWindows appends the open instants of within. A firing happens when the
// wall clock first reaches or passes its time, which is the first of a repeated
// time and the end of the gap for a skipped one.
func (s *schedule) appendWindows(out []interval, loc *time.Location, within interval) []interval {
	// Start before any clock change that could move a relevant firing. The largest known change is one day.
	zonePeriods := periods(loc, interval{within.start - s.length - 2*day, within.end})
	reached := zonePeriods[0].start + zonePeriods[0].offset
	for _, p := range zonePeriods {
		wall := p.shift(p.offset)
		for date := midnight(reached); date < wall.end; date += day {
			switch {
			case !s.firesOn(date):
				continue
			case date >= max(reached, wall.start) && date+day <= wall.end: // an ordinary day
				for _, w := range s.windows {
					out = add(out, w.shift(date-p.offset).clip(within))
				}
			default:
				for _, at := range s.firings {
					at += date
					if reached <= at && at < wall.end {
						opens := max(at-p.offset, p.start)
						out = add(out, interval{opens, opens + s.length}.clip(within))
					}
				}
			}
		}
		reached = max(reached, wall.end)
	}
	return out
}
