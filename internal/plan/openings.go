package plan

import (
	"math"
	"sort"
	"time"

	"node-recycler/windows"
)

// instant is a time in Unix seconds. Starts are whole seconds, and spacing
// 50,000 of them is mostly comparing them.
type instant int64

const (
	longAgo instant = math.MinInt64 / 2
	never   instant = math.MaxInt64 / 2

	day = 24 * time.Hour
	// horizon is how far ahead the calendar is read: past the longest MAX_AGE.
	horizon = 400 * day
	// releaseTime is what a retirement needs in its window besides its drain.
	releaseTime = 5 * time.Second
	// cushion keeps planned starts clear of the last possible one, so that a
	// change of leader or a slow API does not cost the window.
	cushion = time.Minute
)

func at(t time.Time) instant { return instant(t.Unix()) }

// notBefore rounds up where at rounds down.
func notBefore(t time.Time) instant { return at(t.Add(time.Second - 1)) }

func seconds(d time.Duration) instant { return instant((d + time.Second - 1) / time.Second) }

func (i instant) time() time.Time {
	if i == never {
		return time.Time{}
	}
	return time.Unix(int64(i), 0).UTC()
}

// stretch is the instants from first to last, both included.
type stretch struct{ first, last instant }

// stretches are disjoint and in order.
type stretches []stretch

// from returns the index of the first stretch that has not ended before t.
func (s stretches) from(t instant) int {
	return sort.Search(len(s), func(i int) bool { return s[i].last >= t })
}

// around returns the stretch that holds t.
func (s stretches) around(t instant) (stretch, bool) {
	if i := s.from(t); i < len(s) && s[i].first <= t {
		return s[i], true
	}
	return stretch{}, false
}

// openings are the stretches in which a retirement may start: the calendar's
// spans, each cut short by the time that a retirement needs.
type openings struct{ stretches }

// always is the openings of a retirement that the calendar does not bind.
var always = openings{stretches{{longAgo, never}}}

type openingsKey struct {
	calendar *windows.Calendar
	drain    time.Duration
}

func (p *pass) openingsFor(calendar *windows.Calendar, drain time.Duration) openings {
	if today := p.now - p.now%seconds(day); p.openings == nil || p.day != today {
		p.day, p.openings = today, map[openingsKey]openings{}
	}
	key := openingsKey{calendar, drain}
	o, ok := p.openings[key]
	if !ok {
		from := p.day.time().Add(-2 * day)
		for _, span := range calendar.Spans(from, from.Add(horizon)) {
			s := stretch{notBefore(span.Start), at(span.End) - seconds(drain+releaseTime)}
			if span.Start.Equal(from) {
				s.first = longAgo
			}
			if s.first <= s.last {
				o.stretches = append(o.stretches, s)
			}
		}
		p.openings[key] = o
	}
	return o
}

// after returns the first start from t on, or never.
func (o openings) after(t instant) instant {
	i := o.from(t)
	if i == len(o.stretches) {
		return never
	}
	return max(t, o.stretches[i].first)
}

// before returns the last start up to t that is worth planning, or longAgo.
func (o openings) before(t instant) instant {
	i := o.from(t)
	if i == len(o.stretches) || o.stretches[i].first > t {
		i--
	}
	if i < 0 {
		return longAgo
	}
	s := o.stretches[i]
	return min(t, max(s.first, s.last-seconds(cushion)))
}

// usable is how many of the seconds from t on, for so long, are starts.
func (o openings) usable(t, length instant) instant {
	var total instant
	for _, s := range o.stretches[o.from(t):] {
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
