package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
)

var errLedgerFull = fmt.Errorf("%w: the ledger would be larger than its limit of %d KiB", fleet.ErrRefused, maxLedger>>10)

// knownLedger is the ConfigMap, together with what someone has removed from it.
type knownLedger struct {
	stored   *corev1.ConfigMap // nil if there is none
	ledger   fleet.Ledger
	settings string
}

// next returns what is known once the ConfigMap has become cm, which may be nil.
func (old knownLedger) next(cm *corev1.ConfigMap) knownLedger {
	before, after := cmp.Or(old.stored, &corev1.ConfigMap{}), cmp.Or(cm, &corev1.ConfigMap{})
	now := knownLedger{cm, readLedger(after), cmp.Or(after.Data[SettingsKey], old.settings)}
	replaced := old.stored != nil && after.UID != before.UID
	wasReadable := before.Data[stateKey] != "" && old.ledger.Damage == ""
	if after.Data[stateKey] != "" || !replaced && !wasReadable && !old.ledger.Removed {
		return now
	}

	// A pause that is removed on its own, later than the state, is a resume.
	steering := now.ledger.Steering
	if resumed := old.ledger.Removed && !replaced && before.Data[steeringKey] != ""; steering.ID == "" && !resumed {
		steering = old.ledger.Steering
	}
	if old.ledger.Damage == "" {
		now.ledger = old.ledger
	}
	now.ledger.Steering, now.ledger.Removed = steering, true
	return now
}

func sameData(a, b *corev1.ConfigMap) bool { return a.UID == b.UID && maps.Equal(a.Data, b.Data) }

// knownLedger must also be called on each change, so that it sees every version.
func (k *Cluster) knownLedger() knownLedger {
	k.knownMu.Lock()
	defer k.knownMu.Unlock()
	if cm := k.configMap.get(k.ledgerKey()); cm != k.known.stored {
		k.known = k.known.next(cm)
	}
	return k.known
}

// Ledger is the cached ledger. Clone it to change it.
func (k *Cluster) Ledger() fleet.Ledger { return k.knownLedger().ledger }

// ledgerQueue lets one goroutine write for all the callers who are waiting. If
// 200 retirements each wrote for itself, most of their writes would conflict.
type ledgerQueue struct {
	mu      sync.Mutex
	waiting []*ledgerUpdate
	writing bool

	// mayLag means that a write has failed, so the cache may be behind. Only the writer uses it.
	mayLag bool
}

type ledgerUpdate struct {
	ctx      context.Context
	change   func(*fleet.Ledger)
	changing sync.Mutex
	done     chan error
}

// UpdateLedger applies change to a copy of the latest ledger and stores the
// result, if it differs or the ledger is Removed. change may be called more than
// once, and from another goroutine, but never after UpdateLedger has returned.
// If ctx ends first, the change may or may not be stored. A ledger that is
// damaged, or would grow too large, gives fleet.ErrRefused.
func (k *Cluster) UpdateLedger(ctx context.Context, change func(*fleet.Ledger)) error {
	q, update := &k.ledgerQueue, &ledgerUpdate{ctx: ctx, change: change, done: make(chan error, 1)}
	q.mu.Lock()
	q.waiting = append(q.waiting, update)
	if !q.writing {
		q.writing = true
		go func() {
			for batch := q.nextBatch(); len(batch) > 0; batch = q.nextBatch() {
				k.writeBatch(batch)
			}
		}()
	}
	q.mu.Unlock()

	select {
	case err := <-update.done:
		return err
	case <-ctx.Done():
		update.changing.Lock()
		defer update.changing.Unlock()
		return fmt.Errorf("update the ledger: %w", ctx.Err())
	}
}

func (q *ledgerQueue) nextBatch() []*ledgerUpdate {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := slices.DeleteFunc(q.waiting, func(u *ledgerUpdate) bool { return u.ctx.Err() != nil })
	q.waiting, q.writing = nil, len(batch) > 0
	return batch
}

// writeBatch is urgent, because any of its callers may be. It stops early only
// if all of them have given up.
func (k *Cluster) writeBatch(batch []*ledgerUpdate) {
	ctx, cancel := context.WithCancel(fleet.WithPriority(context.Background(), fleet.Urgent))
	defer cancel()
	go func() {
		defer cancel()
		for _, update := range batch {
			select {
			case <-update.ctx.Done():
			case <-ctx.Done():
			}
		}
	}()

	err := OnConflict(ctx, func() error { return k.writeLedger(ctx, batch) })
	for i, update := range batch {
		if errors.Is(err, errLedgerFull) && len(batch) > 1 {
			k.writeBatch(batch[i : i+1]) // Updates that fit must not fail with the one that does not.
		} else if update.ctx.Err() == nil {
			update.done <- err
		}
	}
}

func (k *Cluster) writeLedger(ctx context.Context, batch []*ledgerUpdate) error {
	if k.ledgerQueue.mayLag || !closed(k.configMap.synced) {
		if _, err := k.configMap.list(ctx, ""); err != nil {
			return err
		}
		k.ledgerQueue.mayLag = false
	}
	known := k.knownLedger()
	text, err := changedLedger(known.ledger, batch)
	if err != nil || text == "" {
		return err
	}
	data := map[string]string{stateKey: text}
	if known.ledger.Removed {
		data, err = steeringData(known.ledger.Steering)
		if err != nil {
			return err
		}
		data[stateKey], data[SettingsKey] = text, known.settings
		maps.DeleteFunc(data, func(_, text string) bool { return text == "" })
	}
	cm, err := k.writeConfigMap(ctx, known.stored, data)
	if err != nil {
		k.ledgerQueue.mayLag = true
		return err
	}
	k.configMap.put(cm)
	return nil
}

// changedLedger returns the text to store, or "" if there is nothing to store.
func changedLedger(old fleet.Ledger, batch []*ledgerUpdate) (string, error) {
	if old.Damage != "" {
		return "", fmt.Errorf("%w: %s", fleet.ErrRefused, old.Damage)
	}
	next := old.Clone()
	for _, update := range batch {
		update.changing.Lock()
		if update.ctx.Err() == nil {
			update.change(&next)
		}
		update.changing.Unlock()
	}
	before, errBefore := fleet.EncodeLedger(old)
	after, errAfter := fleet.EncodeLedger(next)
	switch err := cmp.Or(errBefore, errAfter); {
	case err != nil, after == before && !old.Removed:
		return "", err
	case len(after) > maxLedger && len(after) > len(before):
		return "", errLedgerFull
	}
	return after, nil
}
