package plan

import "time"

const day = 24 * time.Hour

// The planner compares and subtracts many times that may be missing. So inside it, these
// two stand for them. What it takes and returns has the zero time instead.
var (
	longAgo = time.Unix(0, 0).UTC()
	never   = time.Date(9000, 1, 1, 0, 0, 0, 0, time.UTC)
)

func isNever(t time.Time) bool { return !t.Before(never) }

// orNever rounds a time up, and reads the zero time as never.
func orNever(t time.Time) time.Time {
	if t.IsZero() {
		return never
	}
	return roundUp(t)
}

func orZero(t time.Time) time.Time {
	if isNever(t) {
		return time.Time{}
	}
	return t
}

// Starts are planned in whole seconds.

func roundDown(t time.Time) time.Time { return time.Unix(t.Unix(), 0).UTC() }

func roundUp(t time.Time) time.Time { return roundDown(t.Add(time.Second - 1)) }

// divide rounds down to whole seconds.
func divide(d time.Duration, by int) time.Duration {
	return (d / time.Duration(by)).Truncate(time.Second)
}

func minTime(first time.Time, others ...time.Time) time.Time {
	for _, t := range others {
		if t.Before(first) {
			first = t
		}
	}
	return first
}

func maxTime(last time.Time, others ...time.Time) time.Time {
	for _, t := range others {
		if t.After(last) {
			last = t
		}
	}
	return last
}

// timer tells a function whether a time has come, and remembers the first one that has not.
// That is when the function's answer may change.
type timer struct{ now, next time.Time }

func newTimer(now time.Time) *timer { return &timer{now: now, next: never} }

func (t *timer) reached(at time.Time) bool {
	at = roundDown(at)
	t.wakeAt(at)
	return !at.After(t.now)
}

func (t *timer) wakeAt(at time.Time) {
	if at.Before(t.next) && at.After(t.now) {
		t.next = at
	}
}
