package windows

import (
	"time"

	"github.com/robfig/cron/v3"
)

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
			case date >= max(reached, wall.start) && date+day <= wall.end: // an ordinary day
				for _, w := range s.windows {
					out = add(out, w.shift(date-p.offset).clip(within))
				}
			default:
				for _, at := range s.firings {
					if at += date; reached <= at && at < wall.end {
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
