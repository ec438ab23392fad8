package outcomes

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/killer/queue"
)

const (
	// writeRate is how many bytes of history are written in a second, on average. Each write is the
	// whole history, so a large one is written less often: about every four minutes at its limit.
	writeRate = 4 << 10
	// overflowPoll is how often the wait for that checks whether the ledger is out of space.
	overflowPoll = 5 * time.Second
)

// Watch replaces the watched VMs of some nodes, by name. The first call has to have all
// nodes. They are stored with the history, for the next leader.
func (w *Writer) Watch(byNode map[string][]fleet.WatchedVM) {
	defer w.Changed()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watched == nil {
		w.watched = map[string][]fleet.WatchedVM{}
		w.watchedVersion++
	}
	for node, vms := range byNode {
		if slices.Equal(w.watched[node], vms) {
			continue
		}
		w.watchedVersion++
		w.watched[node] = vms
		if len(vms) == 0 {
			delete(w.watched, node)
		}
	}
}

func sortedVMs(byNode map[string][]fleet.WatchedVM) []fleet.WatchedVM {
	vms := slices.Concat(slices.Collect(maps.Values(byNode))...)
	slices.SortFunc(vms, func(a, b fleet.WatchedVM) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), a.Started.Compare(b.Started))
	})
	return vms
}

// HistoryOutdated reports whether UpdateHistory has work.
func (w *Writer) HistoryOutdated() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.watchedDue() || slices.ContainsFunc(w.ended, w.dueForHistory)
}

// watchedDue reports whether the VMs in service are to be stored. A VM that is lost has
// to stay among them until its outcome is stored, so they wait for any outcome that waits.
func (w *Writer) watchedDue() bool {
	return w.watchedStored < w.watchedVersion && !slices.ContainsFunc(w.ended, func(e *ended) bool { return !e.inHistory && !w.dueForHistory(e) })
}

// dueForHistory reports whether an outcome is to be added to the history. A new leader does not report
// a loss that the history has. So an outcome waits until it has been posted, or the ledger says that it has not.
// One whose outage is still followed waits for the ledger too, because a new leader amends only the outcomes that it finds there.
func (w *Writer) dueForHistory(e *ended) bool {
	return !e.inHistory && (e.version <= w.stored || !e.unposted && !w.awaitsOutage(e.ID))
}

// UpdateHistory adds the new outcomes to the history, as often as writeRate allows. It is a queue.Step.
func (w *Writer) UpdateHistory(ctx context.Context) (time.Time, error) {
	w.mu.Lock()
	due, overflowed := w.historyDue, w.overflowed
	w.mu.Unlock()
	if now := w.Now(); now.Before(due) && !overflowed {
		return fleet.Earliest(due, now.Add(overflowPoll)), nil
	}
	err := w.writeHistory(ctx)
	if fleet.Permanent(err) || errors.Is(err, fleet.ErrNewerFormat) {
		w.Events.Skipped(nil, fleet.ReasonLedgerDamaged, "the history, so only the last ones are remembered", err)
	} else {
		w.Events.Retrying(ctx, nil, "store the history", err)
	}
	return queue.Finished, err
}

func (w *Writer) writeHistory(ctx context.Context) error {
	if !w.HistoryOutdated() {
		return nil
	}
	w.mu.Lock()
	added := slices.DeleteFunc(slices.Clone(w.ended), func(e *ended) bool { return !w.dueForHistory(e) })
	watchedVersion, storesWatched := w.watchedVersion, w.watchedDue()
	outcomes := make([]fleet.Outcome, len(added))
	for i, e := range added {
		outcomes[i] = e.Outcome
	}
	version := w.version
	w.mu.Unlock()

	var size int
	var damage error
	err := w.Cluster.UpdateHistory(ctx, func(old []byte) ([]byte, error) {
		var h history.History
		h, damage = history.Decode(old)
		if errors.Is(damage, fleet.ErrNewerFormat) {
			return nil, damage
		}
		h = h.With(outcomes...)
		if damage != nil {
			h.CutAt = w.Now().Add(-time.Second) // any earlier retirement may be missing
		}
		w.mu.Lock()
		// If they have changed meanwhile, they may not fit these outcomes. The next write stores them.
		if storesWatched && w.watchedVersion == watchedVersion {
			h.Watched = sortedVMs(w.watched)
		}
		w.mu.Unlock()
		if len(old) == 0 && len(h.Outcomes)+len(h.Watched) == 0 {
			return nil, nil
		}
		data, err := h.Encode(w.Now())
		size = len(data)
		return data, err
	})
	if err != nil {
		return err
	}
	if damage != nil {
		w.Events.Emit(nil, fleet.Event{Reason: fleet.ReasonLedgerDamaged, Warning: true, Message: "The stored history is damaged, and only the part that can be read is kept: " + damage.Error()})
	}

	defer w.Changed()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range added {
		e.inHistory = e.version <= version // it may have been amended meanwhile
	}
	if storesWatched {
		w.watchedStored = watchedVersion
	}
	w.historyDue, w.overflowed = w.Now().Add(time.Duration(size)*time.Second/writeRate), false
	return nil
}

// Flush stores all that is not stored yet, for a leader that is stopping.
func (w *Writer) Flush(ctx context.Context) error {
	_, err := w.UpdateLedger(ctx)
	return errors.Join(err, w.writeHistory(ctx))
}
