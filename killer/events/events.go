// Package events adds the time and the node to each fleet.Event that package killer
// and those below it emit. It does not know where they go: package report turns them
// into logs, metrics and webhook posts.
package events

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"node-recycler/internal/fleet"
)

// Recorder completes events and passes them to Sink, which must not block.
type Recorder struct {
	Now  func() time.Time
	Sink func(fleet.Event)
	// Skips holds when Skipped last warned of each feature.
	Skips *sync.Map
}

// Emit records an event about a node. n is nil for one about a pool or the cluster.
func (r Recorder) Emit(n *fleet.Node, e fleet.Event) {
	e.Time, e.Node = r.Now(), n
	if n != nil {
		e.Pool = n.Pool
	}
	r.Sink(e)
}

// Retrying reports a failure, unless it is a conflict or we cancelled the work ourselves.
func (r Recorder) Retrying(ctx context.Context, n *fleet.Node, doing string, err error) {
	if err == nil || ctx.Err() != nil || errors.Is(err, fleet.ErrConflict) {
		return
	}
	e := fleet.Event{Reason: fleet.ReasonRetrying, Warning: true, Transient: true, Message: fmt.Sprintf("Could not %s, and will try again: %v", doing, err)}
	if n != nil && n.Retiring() {
		e.Kind, e.Source = n.State.Retirement.Kind, n.State.Retirement.Source
	}
	r.Emit(n, e)
}

// Skipped warns that a feature is not used because of err, at most once a day.
func (r Recorder) Skipped(n *fleet.Node, reason fleet.Reason, feature string, err error) {
	if last, ok := r.Skips.Load(feature); ok && r.Now().Sub(last.(time.Time)) < 24*time.Hour {
		return
	} else if other, _ := r.Skips.Swap(feature, r.Now()); other != last {
		return // another node has just warned of it
	}
	if errors.Is(err, fleet.ErrDenied) {
		reason = fleet.ReasonLimitedRole
	}
	r.Emit(n, fleet.Event{Reason: reason, Warning: true, Message: fmt.Sprintf("Retirements go on without %s: %v", feature, err)})
}
