// Package events adds the time and the node to each fleet.Event that package killer
// and those below it emit, and keeps warnings from being repeated. It does not know where
// they go: package report turns them into logs, metrics and webhook posts.
package events

import (
	"context"
	"errors"
	"fmt"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// retryingEvery is the least time between two Retrying events of one node that are not marked as repeats.
	retryingEvery = 5 * time.Minute
	// sharedFailureEvery is how often a failure that many nodes share is reported.
	sharedFailureEvery = time.Minute
	// skippedEvery is how often a feature that cannot be used is reported.
	skippedEvery = 24 * time.Hour
)

// Recorder completes events and passes them on. Its copies share one memory of the warnings that have been given.
type Recorder struct {
	Now    func() time.Time
	sink   func(fleet.Event)
	filter *filter
}

// NewRecorder returns a Recorder that passes events to sink, which must not block.
func NewRecorder(now func() time.Time, sink func(fleet.Event)) Recorder {
	return Recorder{Now: now, sink: sink, filter: &filter{heldUntil: map[Key]time.Time{}}}
}

// Emit records an event about a node. n is nil for one about a pool or the cluster.
func (r Recorder) Emit(n *fleet.Node, e fleet.Event) {
	e.Time, e.Node = r.Now(), n
	if n != nil {
		e.Pool = n.Pool
	}
	r.sink(e)
}

// Warn emits e as a warning, unless one with the same key was emitted within period.
func (r Recorder) Warn(key Key, period time.Duration, n *fleet.Node, e fleet.Event) {
	if r.filter.due(key, period, r.Now()) {
		e.Warning = true
		r.Emit(n, e)
	}
}

// IsNew records that a problem has occurred, and reports whether that is the first time in an
// hour. So a problem that keeps occurring gets only one warning.
func (r Recorder) IsNew(key Key) bool { return r.filter.isNew(key, r.Now()) }

// Begun takes all the problems that the plan has now, and returns those that need a warning. A problem gets one when it
// begins, unless it had ended less than its duration ago. The caller must not change the map afterwards.
func (r Recorder) Begun(problems map[Key]time.Duration) map[Key]bool {
	return r.filter.begun(problems, r.Now())
}

// Retrying reports a failure, unless it is a conflict or we cancelled the work ourselves.
func (r Recorder) Retrying(ctx context.Context, n *fleet.Node, doing string, err error) {
	if !worthReporting(ctx, err) {
		return
	}
	e := fleet.Event{Reason: fleet.ReasonRetrying, Warning: true, Transient: true, Message: fmt.Sprintf("Could not %s, and will try again: %v", doing, err)}
	key := Key{What: string(fleet.ReasonRetrying)}
	if n != nil {
		key.Subject = n.Name
	}
	if n != nil && n.Retiring() {
		e.Kind, e.Source = n.State.Retirement.Kind, n.State.Retirement.Source
	}
	e.Repeat = !r.filter.due(key, retryingEvery, r.Now())
	r.Emit(n, e)
}

// RetryingShared is Retrying for work that can fail for all nodes at once. It reports one such failure a minute.
func (r Recorder) RetryingShared(ctx context.Context, n *fleet.Node, doing string, err error) {
	if worthReporting(ctx, err) && r.filter.due(Key{What: doing}, sharedFailureEvery, r.Now()) {
		r.Retrying(ctx, n, doing, err)
	}
}

func worthReporting(ctx context.Context, err error) bool {
	return err != nil && ctx.Err() == nil && !errors.Is(err, fleet.ErrConflict)
}

// Skipped warns that a feature is not used because of err, at most once a day.
func (r Recorder) Skipped(n *fleet.Node, reason fleet.Reason, feature string, err error) {
	if errors.Is(err, fleet.ErrDenied) {
		reason = fleet.ReasonLimitedRole
	}
	r.Warn(Key{What: feature}, skippedEvery, n, fleet.Event{Reason: reason, Message: fmt.Sprintf("Retirements go on without %s: %v", feature, err)})
}
