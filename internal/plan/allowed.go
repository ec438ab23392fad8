package plan

import (
	"math"
	"sort"
	"time"

	"node-recycler/windows"
)

// instant is a time in Unix seconds. It is much cheaper to compare than a time.Time.
type instant int64

const (
	distantPast instant = math.MinInt64 / 2
	never       instant = math.MaxInt64 / 2

	day = 24 * time.Hour
	// horizon is how far ahead the calendar is read. It is more than the longest MAX_AGE.
	horizon = 400 * day
	// releaseTime is what a retirement needs in its window besides its drain.
	releaseTime = 5 * time.Second
	// windowEndMargin keeps a planned start before the last possible one, so that a change
	// of leader or a slow API server does not make us miss the window.
	windowEndMargin = time.Minute
)

func at(t time.Time) instant { return instant(t.Unix()) }

// notBefore is like at, but rounds up.
func notBefore(t time.Time) instant { return at(t.Add(time.Second - 1)) }

// orNever is like notBefore, but reads the zero time as never.
func orNever(t time.Time) instant {
	if t.IsZero() {
		return never
	}
	return notBefore(t)
}

func seconds(d time.Duration) instant { return instant((d + time.Second - 1) / time.Second) }

func (i instant) time() time.Time {
	if i == never {
		return time.Time{}
	}
	return time.Unix(int64(i), 0).UTC()
}

// interval is the instants from first to last, both included.
type interval struct{ first, last instant }

// intervals are disjoint and in order.
type intervals []interval

// from returns the index of the first interval that has not ended before t.
func (s intervals) from(t instant) int {
	return sort.Search(len(s), func(i int) bool { return s[i].last >= t })
}

// around returns the interval that holds t.
func (s intervals) around(t instant) (interval, bool) {
	if i := s.from(t); i < len(s) && s[i].first <= t {
		return s[i], true
	}
	return interval{}, false
}

// allowedStarts are the intervals in which a retirement may start: the calendar's
// spans, each cut short by the time that a retirement needs.
type allowedStarts struct{ intervals }

// always is for a retirement that ignores the calendar.
var always = allowedStarts{intervals{{distantPast, never}}}

type allowedKey struct {
	calendar *windows.Calendar
	drain    time.Duration
}

func (p *pass) allowedStartsFor(calendar *windows.Calendar, drain time.Duration) allowedStarts {
	if today := p.now - p.now%seconds(day); p.allowed == nil || p.day != today {
		p.day, p.allowed = today, map[allowedKey]allowedStarts{}
	}
	key := allowedKey{calendar, drain}
	o, ok := p.allowed[key]
	if !ok {
		from := p.day.time().Add(-2 * day)
		for _, span := range calendar.Spans(from, from.Add(horizon)) {
			s := interval{notBefore(span.Start), at(span.End) - seconds(drain+releaseTime)}
			if span.Start.Equal(from) {
				s.first = distantPast
			}
			if s.first <= s.last {
				o.intervals = append(o.intervals, s)
			}
		}
		p.allowed[key] = o
	}
	return o
}

// after returns the first start from t on, or never.
func (o allowedStarts) after(t instant) instant {
	i := o.from(t)
	if i == len(o.intervals) {
		return never
	}
	return max(t, o.intervals[i].first)
}

// before returns the last start up to t that is worth planning, or distantPast.
func (o allowedStarts) before(t instant) instant {
	i := o.from(t)
	if i == len(o.intervals) || o.intervals[i].first > t {
		i--
	}
	if i < 0 {
		return distantPast
	}
	s := o.intervals[i]
	return min(t, max(s.first, s.last-seconds(windowEndMargin)))
}

// usable counts the seconds from t to t+length in which a retirement may start.
func (o allowedStarts) usable(t, length instant) instant {
	var total instant
	for _, s := range o.intervals[o.from(t):] {
		if s.first >= t+length {
			break
		}
		total += min(s.last+1, t+length) - max(s.first, t)
	}
	return total
}

// FitsWindow reports whether a drain that starts now ends, with its release,
// before the window closes.
func FitsWindow(calendar *windows.Calendar, drain time.Duration, now time.Time) bool {
	from := now.Truncate(time.Second)
	to := from.Add(drain + releaseTime)
	spans := calendar.Spans(from, to)
	return len(spans) == 1 && spans[0].Start.Equal(from) && spans[0].End.Equal(to)
}
