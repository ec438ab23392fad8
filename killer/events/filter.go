package events

import (
	"maps"
	"sync"
	"time"
)

// quietPeriod is how long something must not have happened before it is new again.
const quietPeriod = time.Hour

// Key says which warnings are repeats of each other.
type Key struct {
	// What names the problem.
	What string
	// Subject is what has the problem, such as a Node's UID. It is empty if one warning is enough for the whole cluster.
	Subject string
}

// filter remembers which warnings have been given. It is safe for concurrent use.
type filter struct {
	mu sync.Mutex
	// heldUntil is when each warning may be given again.
	heldUntil map[Key]time.Time
	// lasting are the problems that have not ended, each with the time for which it is held after its end.
	lasting   map[Key]time.Duration
	nextSweep time.Time
}

// due reports whether period has passed since it last returned true for this key.
func (f *filter) due(key Key, period time.Duration, now time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.held(key, now) {
		return false
	}
	f.hold(key, period, now)
	return true
}

// isNew reports whether quietPeriod has passed since it was last called with this key.
func (f *filter) isNew(key Key, now time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	held := f.held(key, now)
	f.hold(key, quietPeriod, now)
	return !held
}

// begun replaces the lasting problems, and returns those that are no repeats.
func (f *filter) begun(lasting map[Key]time.Duration, now time.Time) map[Key]bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for key, period := range f.lasting {
		if _, lasts := lasting[key]; !lasts {
			f.hold(key, period, now)
		}
	}
	begun := map[Key]bool{}
	for key := range lasting {
		if !f.held(key, now) {
			begun[key] = true
		}
	}
	f.lasting = lasting
	return begun
}

func (f *filter) held(key Key, now time.Time) bool {
	_, lasts := f.lasting[key]
	return lasts || now.Before(f.heldUntil[key])
}

func (f *filter) hold(key Key, period time.Duration, now time.Time) {
	f.heldUntil[key] = now.Add(period)
	if now.After(f.nextSweep) {
		f.nextSweep = now.Add(quietPeriod)
		maps.DeleteFunc(f.heldUntil, func(_ Key, until time.Time) bool { return !now.Before(until) })
	}
}
