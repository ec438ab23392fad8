package killer

import (
	"context"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/events"
	"node-recycler/killer/queue"
	"node-recycler/killer/retire"
)

// ledgerWriter keeps the ledger's replacements, the progress of a roll and the acknowledgement of steering up to date.
type ledgerWriter struct {
	cache  retire.Ledger
	nodes  retire.Nodes
	now    func() time.Time
	events events.Recorder
}

// outdated reports whether step has something to write.
func (w *ledgerWriter) outdated(stored fleet.Ledger, planned *plan.Cluster) bool {
	same := slices.EqualFunc(stored.Replacements, planned.Ledger.Replacements, func(a, b fleet.Replacement) bool {
		return a.By == b.By && (a.Started.IsZero() || !plan.Settled(a))
	})
	return !same || stored.AckedSteering != stored.Steering.ID || stored.Roll.Out != planned.RollIsOut()
}

// step records replacements that have come and the progress of a roll, and acknowledges a pause or a resume.
func (w *ledgerWriter) step(ctx context.Context) (time.Time, error) {
	if w.cache.Ledger().Damage != "" {
		return queue.Finished, nil // the plan warns of that
	}
	now, nodes := w.now(), w.nodes.Snapshot().Nodes
	err := w.cache.UpdateLedger(ctx, func(l *fleet.Ledger) {
		if l.AckedSteering != l.Steering.ID {
			l.AckedSteering, l.AckedSteeringAt = l.Steering.ID, now
			// A resume also ends the wait for late replacements.
			l.Replacements = slices.DeleteFunc(l.Replacements, func(r fleet.Replacement) bool { return r.Late(now) && l.Steering.Resumed(r.Pool) })
		}
		plan.RecordReplacements(l, nodes, now)
		out := plan.RollIsOut(l.Replacements, nodes)
		if l.Roll.Out && !out {
			l.Roll.Ended = now
		}
		l.Roll.Out = out
	})
	w.events.Retrying(ctx, nil, "update the ConfigMap", err)
	return queue.Finished, err
}
