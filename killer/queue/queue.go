// Package queue runs step functions when they are due. Each runs on its own, so
// one that fails or hangs delays no other. It knows nothing of what they do.
package queue

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
)

// Key names a task. Tasks that are due together start in the order of their keys.
type Key struct {
	Job  int
	Name string
}

// Step does what it can without sleeping, and returns when it wants to run again,
// or Finished. After an error it runs again with backoff.
type Step func(ctx context.Context) (time.Time, error)

// Finished is what a Step returns when it has nothing left to do.
var Finished time.Time

type task struct {
	key      Key
	step     Step
	due      time.Time
	failures int
	// earliest is how soon Enqueue may make it due.
	earliest time.Time
	// An urgent task's requests go first. A background task waits until fewer than maxInBackground run.
	urgent, background bool
	// cancel is set while the step runs, and usesSlot if that counts against maxInBackground.
	cancel   context.CancelFunc
	usesSlot bool
	// enqueued and added say that Enqueue or Add was called while the step ran.
	enqueued, added bool
}

// Queue holds the tasks. Set its exported fields before the first use.
type Queue struct {
	Now func() time.Time
	// Sequential makes Run call the steps one by one, for the simulator.
	Sequential bool
	// Stepped is called after each step. again is true if the task has finished
	// although Add was called for it while the step ran.
	Stepped func(again bool)

	running sync.WaitGroup
	mu      sync.Mutex
	tasks   []*task // by key
	// inBackground counts the background steps that run, and backgroundFailures those that have failed in a row.
	// No other starts before backgroundFrom.
	inBackground, backgroundFailures int
	backgroundFrom                   time.Time
}

// maxInBackground is how many background steps run at once. Without a limit, the first
// plans of a large cluster would each have a goroutine that waits for its request.
const maxInBackground = 8

// Add adds a task that is due at once. If there is one with that key, it only leaves the background.
func (q *Queue) Add(key Key, step Step) { q.add(key, step, false) }

// AddInBackground is Add for work that can wait, and that thousands of tasks may have at once.
func (q *Queue) AddInBackground(key Key, step Step) { q.add(key, step, true) }

func (q *Queue) add(key Key, step Step, background bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i, t := q.find(key)
	if t != nil {
		t.added, t.background = true, t.background && background
		return
	}
	q.tasks = slices.Insert(q.tasks, i, &task{key: key, step: step, due: q.Now(), background: background})
}

// find returns the place of a key among the tasks, and its task or nil.
func (q *Queue) find(key Key) (int, *task) {
	i, found := slices.BinarySearchFunc(q.tasks, key, func(t *task, key Key) int {
		return cmp.Or(cmp.Compare(t.key.Job, key.Job), cmp.Compare(t.key.Name, key.Name))
	})
	if !found {
		return i, nil
	}
	return i, q.tasks[i]
}

// minRetry is the least pause of a task that keeps failing. Its own failed writes can
// be the changes that enqueue it.
const minRetry = time.Second

// Enqueue makes a task due at once. One that keeps failing is due after at most minRetry.
func (q *Queue) Enqueue(key Key) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, t := q.find(key); t != nil {
		t.due, t.enqueued = fleet.Latest(q.Now(), t.earliest), true
	}
}

// Escalate gives a task's later steps the urgent priority. A step that is running
// without it is cancelled, because it may be waiting for something slow.
func (q *Queue) Escalate(key Key) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, t := q.find(key); t != nil && !t.urgent {
		t.urgent, t.background, t.due, t.enqueued = true, false, q.Now(), true
		t.failures, t.earliest = 0, time.Time{}
		if t.cancel != nil {
			t.cancel()
		}
	}
}

// Run starts the steps that are due.
func (q *Queue) Run(ctx context.Context) {
	for _, run := range q.takeDue(ctx) {
		if q.Sequential {
			run()
		} else {
			q.running.Go(run)
		}
	}
}

// startsAt returns when a task's next step may start, or zero if another step has to end first.
func (q *Queue) startsAt(t *task) time.Time {
	switch {
	case t.cancel != nil, t.background && q.inBackground >= maxInBackground:
		return time.Time{}
	case t.background:
		return fleet.Latest(t.due, q.backgroundFrom)
	}
	return t.due
}

func (q *Queue) takeDue(ctx context.Context) (runs []func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var due []*task
	now := q.Now()
	for _, t := range q.tasks {
		if at := q.startsAt(t); at.IsZero() || at.After(now) {
			continue
		}
		due = append(due, t)
		t.usesSlot = t.background && !q.Sequential
		if t.usesSlot {
			q.inBackground++
		}
	}
	for _, t := range due {
		ctx, cancel := context.WithCancel(ctx)
		t.cancel, t.enqueued, t.added = cancel, false, false
		if t.urgent {
			ctx = fleet.WithPriority(ctx, fleet.Urgent)
		}
		runs = append(runs, func() {
			next, err := t.step(ctx)
			cancel()
			q.Stepped(q.reschedule(t, next, err))
		})
	}
	return runs
}

func (q *Queue) reschedule(t *task, next time.Time, err error) (again bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t.cancel, t.due, t.earliest = nil, next, time.Time{}
	if err == nil {
		t.failures = 0
	} else {
		t.failures++
		t.due = q.Now().Add(Backoff(t.failures, err))
	}
	if t.usesSlot {
		q.inBackground--
	}
	if t.background {
		q.paceBackground(err)
	}
	if t.failures > 1 {
		t.earliest = fleet.Earliest(t.due, q.Now().Add(minRetry))
	}
	if t.enqueued {
		t.due = fleet.Latest(q.Now(), t.earliest)
	}
	if !t.due.IsZero() {
		return false
	}
	i, _ := q.find(t.key)
	q.tasks = slices.Delete(q.tasks, i, i+1)
	return t.added
}

// paceBackground slows all background tasks down while many of them fail in a row, because the cause is then not in their own nodes.
func (q *Queue) paceBackground(err error) {
	if err == nil || errors.Is(err, fleet.ErrConflict) {
		q.backgroundFailures = 0
		return
	}
	q.backgroundFailures++
	if q.backgroundFailures >= maxInBackground {
		q.backgroundFrom = q.Now().Add(minRetry)
	}
}

// NextDue returns when Run next has a step to start, or zero if it has none.
func (q *Queue) NextDue() (next time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range q.tasks {
		next = fleet.Earliest(next, q.startsAt(t))
	}
	return next
}

// Wait returns when no step is running.
func (q *Queue) Wait() { q.running.Wait() }

// freeConflicts is how many conflicts in a row are retried at once, as they are normal.
const freeConflicts = 3

// Backoff is how long to wait after this many failures in a row.
func Backoff(failures int, err error) time.Duration {
	b := backoff.Backoff{First: time.Second, Max: 30 * time.Second}
	switch {
	case errors.Is(err, fleet.ErrConflict):
		failures -= freeConflicts
		if failures <= 0 {
			return 0
		}
	case fleet.Permanent(err):
		b.Max = 2 * time.Minute
	}
	return b.Delay(failures)
}
