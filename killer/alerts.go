package killer

import (
	"context"
	"sync/atomic"
	"time"

	"node-recycler/internal/fleet"
)

// alertsEvery is the time from one answer about the alerts until they are read again.
const alertsEvery = 30 * time.Second

// alertWatcher has the latest answer about the alerts. It makes one request at a time, so the answers come in order.
type alertWatcher struct {
	read    func(context.Context) fleet.Alerts
	now     func() time.Time
	changed func()

	latest atomic.Pointer[fleet.Alerts]
	// turn is full during a request. sent counts the requests, and answered is the number of the one that latest is from.
	turn     chan struct{}
	sent     atomic.Int64
	answered int64
}

// newAlertWatcher takes nil for read if there are no alerts to read.
func newAlertWatcher(read func(context.Context) fleet.Alerts, now func() time.Time, changed func()) *alertWatcher {
	w := &alertWatcher{read: read, now: now, changed: changed, turn: make(chan struct{}, 1)}
	w.latest.Store(&fleet.Alerts{Pending: read != nil})
	return w
}

func (w *alertWatcher) step(ctx context.Context) (time.Time, error) {
	w.ask(ctx)
	return w.now().Add(alertsEvery), nil
}

// ask returns the answer to a request that was sent after the call began. Many nodes that start together share one.
func (w *alertWatcher) ask(ctx context.Context) fleet.Alerts {
	before, cancelled := w.sent.Load(), fleet.Alerts{Pending: true}
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return cancelled
	}
	if w.answered > before || w.read == nil {
		return *w.latest.Load()
	}
	number := w.sent.Add(1)
	alerts := w.read(ctx)
	if ctx.Err() != nil {
		return cancelled
	}
	w.answered = number
	if last := w.latest.Swap(&alerts); !last.Equal(alerts) {
		w.changed()
	}
	return alerts
}
