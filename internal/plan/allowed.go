package plan

import (
	"slices"
	"sort"
	"sync"
	"time"

	"node-recycler/windows"
)

const (
	// horizon is how far ahead the calendar is read. It is more than the longest MAX_AGE.
	horizon = 400 * day
	// releaseTime is what a retirement needs in its window besides its drain.
	releaseTime = 5 * time.Second
	// windowEndMargin keeps a planned start before the last possible one, so that a change
	// of leader or a slow API server does not make us miss the window.
	windowEndMargin = time.Minute
)

// interval is the seconds from first to last, both included.
type interval struct{ first, last time.Time }

// intervals are disjoint and in order.
type intervals []interval

// from returns the index of the first interval that has not ended before t.
func (s intervals) from(t time.Time) int {
	return sort.Search(len(s), func(i int) bool { return !s[i].last.Before(t) })
}

// around returns the interval that holds t.
func (s intervals) around(t time.Time) (interval, bool) {
	if i := s.from(t); i < len(s) && !s[i].first.After(t) {
		return s[i], true
	}
	return interval{}, false
}

// allowedStarts are the intervals in which a retirement may start: the calendar's
// spans, each cut short by the time that a retirement needs.
type allowedStarts struct{ intervals }

// always is for a retirement that ignores the calendar.
var always = allowedStarts{intervals{{longAgo, never}}}

// calendars remembers what follows from the settings alone. It is safe for concurrent use.
type calendars struct {
	checksums map[*Policy]uint32

	mu      sync.Mutex
	day     time.Time
	allowed map[allowedKey]allowedStarts
}

type allowedKey struct {
	calendar *windows.Calendar
	drain    time.Duration
}

// allowedStarts reads each calendar once a day.
func (c *calendars) allowedStarts(calendar *windows.Calendar, drain time.Duration, now time.Time) allowedStarts {
	c.mu.Lock()
	defer c.mu.Unlock()
	if today := now.Truncate(day); !c.day.Equal(today) {
		c.day, c.allowed = today, map[allowedKey]allowedStarts{}
	}
	key := allowedKey{calendar, drain}
	allowed, ok := c.allowed[key]
	if !ok {
		allowed = readCalendar(calendar, drain, c.day.Add(-2*day), c.day.Add(horizon-2*day))
		c.allowed[key] = allowed
	}
	return allowed
}

func readCalendar(calendar *windows.Calendar, drain time.Duration, from, to time.Time) (allowed allowedStarts) {
	for _, span := range calendar.Spans(from, to) {
		s := interval{roundUp(span.Start), roundDown(span.End.Add(-drain - releaseTime))}
		if span.Start.Equal(from) {
			s.first = longAgo
		}
		if !s.first.After(s.last) {
			allowed.intervals = append(allowed.intervals, s)
		}
	}
	return allowed
}

func between(first, last time.Time) allowedStarts {
	if last.Before(first) {
		return allowedStarts{}
	}
	return allowedStarts{intervals{{first, last}}}
}

func (o allowedStarts) empty() bool { return len(o.intervals) == 0 }

func (o allowedStarts) has(t time.Time) bool {
	_, found := o.around(t)
	return found
}

// and returns the starts that both allow.
func (o allowedStarts) and(other allowedStarts) (both allowedStarts) {
	for _, a := range other.intervals {
		for _, b := range o.intervals[o.from(a.first):] {
			if b.first.After(a.last) {
				break
			}
			both.intervals = append(both.intervals, interval{maxTime(a.first, b.first), minTime(a.last, b.last)})
		}
	}
	return both
}

// followedBy returns the starts of both. Those of next begin no earlier than the last of o.
func (o allowedStarts) followedBy(next allowedStarts) allowedStarts {
	all, i := slices.Concat(o.intervals, next.intervals), len(o.intervals)
	if i > 0 && i < len(all) && all[i-1].last.Equal(all[i].first) {
		all = slices.Replace(all, i-1, i+1, interval{all[i-1].first, all[i].last})
	}
	return allowedStarts{all}
}

// shortenedBy returns the starts for a drain that takes this much longer.
func (o allowedStarts) shortenedBy(extra time.Duration) (shorter allowedStarts) {
	if extra <= 0 {
		return o
	}
	for _, s := range o.intervals {
		shorter.intervals = append(shorter.intervals, between(s.first, roundDown(s.last.Add(-extra))).intervals...)
	}
	return shorter
}

// after returns the first start from t on, or never.
func (o allowedStarts) after(t time.Time) time.Time {
	i := o.from(t)
	if i == len(o.intervals) {
		return never
	}
	return maxTime(t, o.intervals[i].first)
}

// before returns the last start up to t that is worth planning, or longAgo.
func (o allowedStarts) before(t time.Time) time.Time {
	i := o.from(t)
	if i == len(o.intervals) || o.intervals[i].first.After(t) {
		i--
	}
	if i < 0 {
		return longAgo
	}
	s := o.intervals[i]
	return minTime(t, maxTime(s.first, s.last.Add(-windowEndMargin)))
}

// usable returns how much of the time from t to t+length allows a start.
func (o allowedStarts) usable(t time.Time, length time.Duration) (total time.Duration) {
	end := t.Add(length)
	for _, s := range o.intervals[o.from(t):] {
		if !s.first.Before(end) {
			break
		}
		total += minTime(s.last.Add(time.Second), end).Sub(maxTime(s.first, t))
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
