// Package restore puts our state back when someone else removes or rewrites it.
// Until then it shows the rest of the controller the state that it remembers, so
// that a retirement goes on. It does not know what the state means for a node.
package restore

import (
	"context"
	"sync/atomic"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
	"node-recycler/killer/events"
	"node-recycler/killer/queue"
	"node-recycler/killer/retire"
)

var rewriteBackoff = backoff.Backoff{First: time.Second, Max: 10 * time.Minute}

// Ledger restores the ConfigMap, whose last contents the cache keeps.
type Ledger struct {
	Cache  retire.Ledger
	Now    func() time.Time
	Events events.Recorder

	// removed is set until Step has dealt with a removal, which any other write also repairs.
	removed  atomic.Bool
	rewrites backoff.Repeats
}

// Removed reports whether Step has to run. It must be called on each change of the ledger.
func (l *Ledger) Removed() bool {
	if l.Cache.Ledger().Removed {
		l.removed.Store(true)
	}
	return l.removed.Load()
}

// Step warns of a removed ConfigMap, and writes it again. It is a queue.Step.
func (l *Ledger) Step(ctx context.Context) (time.Time, error) {
	now := l.Now()
	if !l.Removed() {
		return queue.Finished, nil
	}
	if due := l.rewrites.Due(rewriteBackoff, now); now.Before(due) {
		return due, nil
	}
	l.rewrites.Add(now)
	if l.Events.IsNew(events.Key{What: "ConfigMap removed"}) {
		l.Events.Emit(nil, fleet.Event{Reason: fleet.ReasonLedgerDamaged, Warning: true, Message: "Someone deleted the controller's ConfigMap, or our state in it. " +
			"It is written again, with any pause and the awaited replacements. Make the tool that manages the namespace ignore it"})
	}
	l.Events.Retrying(ctx, nil, "restore the ConfigMap", l.Cache.UpdateLedger(ctx, func(*fleet.Ledger) {}))
	l.removed.Store(false)
	return l.Now(), nil
}
