package killer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"node-recycler/internal/fleet"
)

// job is a sort of task. Tasks that are due together start in this order.
type job int

const (
	retireJob job = iota
	hookJob
	surveyJob
	storeJob
	ledgerJob
	groupsJob
)

type taskKey struct {
	job  job
	name string
}

// stepFunc does what it can without waiting, and returns when it wants to be
// called again: the zero time if it is finished. After an error it is called
// again with backoff.
type stepFunc func(ctx context.Context) (time.Time, error)

// finished is what a stepFunc returns when it has nothing left to do.
var finished time.Time

type task struct {
	key      taskKey
	step     stepFunc
	due      time.Time
	failures int
	running  bool
	hurried  bool // while running
	wanted   bool // while running
}

// tasks runs step functions when they are due, each on its own, so that one
// that fails or hangs delays no other.
type tasks struct {
	clock      Clock
	sequential bool
	stepped    func()
	// missed is called if a task finished just as it was asked for again.
	missed  func()
	running sync.WaitGroup

	mu  sync.Mutex
	all map[taskKey]*task
}

// ensure adds a task, due at once, unless there is one with that key.
func (ts *tasks) ensure(key taskKey, create func() stepFunc) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t, ok := ts.all[key]; ok {
		t.wanted = true
		return
	}
	ts.all[key] = &task{key: key, step: create(), due: ts.clock.Now()}
}

// hurry makes a task due at once, even one that is backing off.
func (ts *tasks) hurry(key taskKey) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t, ok := ts.all[key]; ok {
		t.due, t.hurried = ts.clock.Now(), true
	}
}

func (ts *tasks) launch(ctx context.Context) {
	var due []*task
	ts.mu.Lock()
	now := ts.clock.Now()
	for _, t := range ts.all {
		if !t.running && !t.due.After(now) {
			t.running, t.hurried, t.wanted = true, false, false
			due = append(due, t)
		}
	}
	ts.mu.Unlock()
	slices.SortFunc(due, func(a, b *task) int {
		return cmp.Or(cmp.Compare(a.key.job, b.key.job), cmp.Compare(a.key.name, b.key.name))
	})
	for _, t := range due {
		if ts.sequential {
			ts.run(ctx, t)
		} else {
			ts.running.Go(func() { ts.run(ctx, t) })
		}
	}
}

func (ts *tasks) run(ctx context.Context, t *task) {
	next, err := t.step(ctx)
	defer ts.stepped()
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.running = false
	now := ts.clock.Now()
	if err != nil {
		t.failures++
		next = now.Add(backoff(t.failures, err))
	} else {
		t.failures = 0
	}
	switch {
	case t.hurried:
		t.due = now
	case next.IsZero():
		delete(ts.all, t.key)
		if t.wanted {
			ts.missed()
		}
	default:
		t.due = next
	}
}

func (ts *tasks) nextDue() time.Time {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	var next time.Time
	for _, t := range ts.all {
		if !t.running {
			next = fleet.Earliest(next, t.due)
		}
	}
	return next
}

// backoff is the pause after so many failures in a row. Losing a race for an
// object is normal, and costs nothing unless it keeps happening.
func backoff(failures int, err error) time.Duration {
	longest := 30 * time.Second
	switch {
	case errors.Is(err, fleet.ErrConflict):
		if failures -= 3; failures <= 0 {
			return 0
		}
	case lasting(err):
		longest = 2 * time.Minute
	}
	return min(time.Second<<min(failures-1, 8), longest)
}

// lasting reports whether an error is a definite no.
func lasting(err error) bool {
	return errors.Is(err, fleet.ErrRefused) || errors.Is(err, fleet.ErrDenied)
}

func ignoreGone(err error) error {
	if errors.Is(err, fleet.ErrGone) {
		return nil
	}
	return err
}
