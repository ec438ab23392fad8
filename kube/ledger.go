package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
)

var errLedgerFull = fmt.Errorf("%w: the ledger would be larger than its limit of %d KiB", fleet.ErrRefused, MaxLedger>>10)

// ledgerQueue lets one caller at a time write, for all who are waiting. Each on
// their own, 200 retirements would do little but conflict.
type ledgerQueue struct {
	mu      sync.Mutex
	waiting []*ledgerChange

	turn chan struct{}
	// unsure means that the cache may lack a write. It goes with the turn.
	unsure bool
}

type ledgerChange struct {
	apply func(*fleet.Ledger)
	done  chan error
}

func (q *ledgerQueue) add(change *ledgerChange) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, change)
}

func (q *ledgerQueue) takeAll() []*ledgerChange {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := q.waiting
	q.waiting = nil
	return batch
}

// withdraw reports false if the change is being written already.
func (q *ledgerQueue) withdraw(change *ledgerChange) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiting, change)
	if i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
	return i >= 0
}

// Ledger is the cached ledger. Clone it to change it.
func (k *Cluster) Ledger() fleet.Ledger {
	if s := k.ledger.get(k.ledgerKey()); s != nil {
		return s.ledger
	}
	return fleet.Ledger{}
}

// UpdateLedger applies change to a copy of the latest ledger and stores the
// result, if it differs. change may be called more than once, and from another
// goroutine, but never after UpdateLedger has returned. A ledger that is
// damaged, or would outgrow MaxLedger, gives fleet.ErrRefused.
func (k *Cluster) UpdateLedger(ctx context.Context, change func(*fleet.Ledger)) error {
	q, mine := &k.ledgerQueue, &ledgerChange{apply: change, done: make(chan error, 1)}
	q.add(mine)
	select {
	case err := <-mine.done:
		return err
	case q.turn <- struct{}{}:
		// Whoever writes does so under their own ctx, so it must be a live one.
		if ctx.Err() == nil && len(mine.done) == 0 {
			k.writeBatch(ctx, q.takeAll())
		}
		<-q.turn
	case <-ctx.Done():
	}
	if q.withdraw(mine) {
		return fmt.Errorf("update the ledger: %w", ctx.Err())
	}
	return <-mine.done
}

func (k *Cluster) writeBatch(ctx context.Context, batch []*ledgerChange) {
	err := onConflict(ctx, func() error { return k.writeLedger(ctx, batch) })
	if errors.Is(err, errLedgerFull) && len(batch) > 1 {
		// Those that fit, or make room, must not fail with the one that does not.
		for i := range batch {
			k.writeBatch(ctx, batch[i:i+1])
		}
		return
	}
	for _, change := range batch {
		change.done <- err
	}
}

func (k *Cluster) writeLedger(ctx context.Context, batch []*ledgerChange) error {
	if k.ledgerQueue.unsure || !closed(k.ledger.synced) {
		if _, err := k.ledger.list(ctx, ""); err != nil {
			return err
		}
		k.ledgerQueue.unsure = false
	}
	stored := k.ledger.get(k.ledgerKey())
	var old fleet.Ledger
	if stored != nil {
		old = stored.ledger
	}
	text, err := changedLedger(old, batch)
	if err != nil || text == "" {
		return err
	}

	var cm *corev1.ConfigMap
	if stored == nil {
		cm, err = k.createConfigMap(ctx, stateKey, text)
	} else {
		cm, err = k.patchConfigMap(ctx, patch{Metadata: patchMetadata{Version: stored.version}, Data: edits{stateKey: &text}})
	}
	if err != nil {
		k.ledgerQueue.unsure = true
		if errors.Is(err, fleet.ErrGone) {
			return fmt.Errorf("configmap %s was deleted: %w", k.ledgerKey(), fleet.ErrConflict)
		}
		return err
	}
	k.ledger.put(cm)
	return nil
}

// changedLedger returns the text to store, or "" if nothing has changed.
func changedLedger(old fleet.Ledger, batch []*ledgerChange) (string, error) {
	if old.Damage != "" {
		return "", fmt.Errorf("%w: %s", fleet.ErrRefused, old.Damage)
	}
	next := old.Clone()
	for _, change := range batch {
		change.apply(&next)
	}
	before, err := fleet.EncodeLedger(old)
	if err != nil {
		return "", err
	}
	after, err := fleet.EncodeLedger(next)
	switch {
	case err != nil || after == before:
		return "", err
	case len(after) > MaxLedger && len(after) > len(before):
		return "", errLedgerFull
	}
	return after, nil
}
