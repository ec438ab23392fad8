package outcomes

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/killer/queue"
)

// ledgerSpace is how much of the ledger the outcomes may take. The rest is kept for the
// records that retirements depend on. It holds the names of about 5,000 pods.
const ledgerSpace = 256 << 10

// LedgerOutdated reports whether UpdateLedger has work.
func (w *Writer) LedgerOutdated() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.loaded && w.stored < w.version
}

// LedgerFails reports whether the last write has failed. If Await has succeeded since UpdateLedger failed, that need not back off any longer.
func (w *Writer) LedgerFails() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.ledgerFails
}

// UpdateLedger stores the outcomes in the ledger. It is a queue.Step.
func (w *Writer) UpdateLedger(ctx context.Context) (time.Time, error) {
	if !w.LedgerOutdated() || w.Cluster.Ledger().Damage != "" { // the plan warns of damage
		return queue.Finished, nil
	}
	err := w.writeLedger(ctx)
	w.Events.Retrying(ctx, nil, "record the latest retirements", err)
	return queue.Finished, err
}

func (w *Writer) writeLedger(ctx context.Context) error {
	var written int
	err := w.Cluster.UpdateLedger(ctx, func(l *fleet.Ledger) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.loaded {
			written = w.version
			w.fill(l)
		}
	})
	w.mu.Lock()
	w.ledgerFails = err != nil
	if err == nil {
		w.stored = max(w.stored, written)
	}
	w.mu.Unlock()
	if err != nil {
		return fmt.Errorf("update the ConfigMap: %w", err)
	}
	w.Changed()
	return nil
}

// fill puts the outcomes into a ledger. If they do not all fit, the retirements under way come first, then the outcomes
// that are still needed, then the outages of both, then the pods of the retirements under way, and then all the rest.
func (w *Writer) fill(l *fleet.Ledger) {
	left := space(ledgerSpace)
	l.Open = nil
	for _, o := range w.open {
		expected := o.Expected
		expected.Outcome = o.WithOutages(slices.Concat(w.earlierStops(o.ID), w.outagesOf(o.ID), w.openRisks(o)))
		if left.takeOutcome(expected.Outcome) {
			l.Open = append(l.Open, expected)
		}
	}

	// recent has the outcomes that fit, as they are stored.
	recent, cut := map[*ended]*fleet.Outcome{}, map[*ended]bool{}
	take := func(needed bool) (taken []*ended) {
		for _, e := range slices.Backward(w.ended) {
			if w.needed(e) == needed && left.takeOutcome(e.Outcome) {
				recent[e] = new(e.Outcome)
				taken = append(taken, e)
			}
		}
		return taken
	}
	needed := take(true)
	for i := range l.Open {
		left.takeOutages(&l.Open[i].Outcome)
	}
	for _, e := range needed {
		cut[e] = !left.takeOutages(recent[e])
	}
	for i := range l.Open {
		left.takePods(&l.Open[i].Outcome)
	}
	for _, e := range take(false) {
		recent[e].Pods = nil
		left.takeOutages(recent[e])
	}

	l.Recent, l.Unposted, w.overflowed = nil, nil, false
	for _, e := range w.ended {
		o, fits := recent[e]
		whole := fits && left.takePods(o) && !cut[e]
		w.overflowed = w.overflowed || !whole && !e.inHistory
		if fits {
			l.Recent = append(l.Recent, *o)
		}
		if fits && e.unposted {
			l.Unposted = append(l.Unposted, o.ID)
		}
	}
	for _, o := range w.outages {
		if o.unposted && left.take(len(o.id())) {
			l.Unposted = append(l.Unposted, o.id())
		}
	}
}

// space is a number of bytes.
type space int

func (s *space) take(size int) (fits bool) {
	if space(size) > *s {
		return false
	}
	*s -= space(size)
	return true
}

// takeOutcome takes the space for an outcome without its pods, and with one outage at most.
func (s *space) takeOutcome(o fleet.Outcome) (fits bool) {
	return s.take(sizeWithoutPods(withOneOutage(o)))
}

// takeOutages takes the space for an outcome's other outages. If there is none, it removes them.
func (s *space) takeOutages(o *fleet.Outcome) (fits bool) {
	if len(o.Outages()) <= 1 {
		return true
	}
	short := withOneOutage(*o)
	if s.take(sizeWithoutPods(*o) - sizeWithoutPods(short)) {
		return true
	}
	*o = short
	return false
}

// withOneOutage keeps the first of an outcome's outages, so that it is still not clean.
func withOneOutage(o fleet.Outcome) fleet.Outcome {
	outages := o.Outages()
	o.OutagesCut = o.OutagesCut || len(outages) > 1
	return o.WithOutages(outages[:min(len(outages), 1)])
}

func sizeWithoutPods(o fleet.Outcome) int {
	o.Pods = nil
	text, _ := json.Marshal(o) // an outcome has only types that can be encoded
	return len(text)
}

// takePods takes the space for an outcome's pods. If there is none, it removes them.
func (s *space) takePods(o *fleet.Outcome) (fits bool) {
	size := 0
	for _, pod := range o.Pods {
		size += len(pod) + len(`"",`)
	}
	if s.take(size) {
		return true
	}
	o.Pods, o.PodsUnknown = nil, true
	return false
}
