package killer

import (
	"context"
	"slices"
	"sync"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/events"
	"node-recycler/killer/queue"
	"node-recycler/killer/retire"
	"node-recycler/killer/vmcache"
)

const (
	// maxRecent is how many outcomes the ledger keeps. People read them, and the
	// planner keeps new starts apart from theirs.
	maxRecent = 50
	// groupPoll is how often the size of a group with an awaited replacement is read.
	groupPoll = 30 * time.Second
)

// ledgerWriter keeps the ledger up to date with what has happened.
type ledgerWriter struct {
	cache  retire.Ledger
	nodes  retire.Nodes
	vms    *vmcache.Cache
	now    func() time.Time
	events events.Recorder

	mu       sync.Mutex
	unstored []fleet.Outcome
}

func (w *ledgerWriter) addOutcome(e fleet.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unstored = appendRecent(w.unstored, fleet.Outcome{
		Node: e.Node.Name, Pool: e.Pool, Kind: e.Kind, Source: e.Source, Result: e.Result, Started: e.Start, Ended: e.Time, Message: e.Message,
		Disruptions: e.Disruptions,
	})
}

func (w *ledgerWriter) outcomes() []fleet.Outcome {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.unstored)
}

func appendRecent(list []fleet.Outcome, outcome fleet.Outcome) []fleet.Outcome {
	list = append(list, outcome)
	return list[max(len(list)-maxRecent, 0):]
}

// outdated reports whether step has something to write.
func (w *ledgerWriter) outdated(stored, planned fleet.Ledger) bool {
	same := slices.EqualFunc(stored.Replacements, planned.Replacements, func(a, b fleet.Replacement) bool {
		return a.By == b.By && (a.Started.IsZero() || !plan.Settled(a))
	})
	return !same || stored.AckedSteering != stored.Steering.ID || len(w.outcomes()) > 0
}

// step records replacements that have come and retirements that have ended, and
// acknowledges a pause or a resume.
func (w *ledgerWriter) step(ctx context.Context) (time.Time, error) {
	if w.cache.Ledger().Damage != "" {
		return queue.Finished, nil // the plan warns of that
	}
	now, nodes, outcomes := w.now(), w.nodes.Snapshot().Nodes, w.outcomes()
	err := w.cache.UpdateLedger(ctx, func(l *fleet.Ledger) {
		if l.AckedSteering != l.Steering.ID {
			l.AckedSteering, l.AckedSteeringAt = l.Steering.ID, now
			if !l.Steering.Paused { // a resume also ends the wait for late replacements
				l.Replacements = slices.DeleteFunc(l.Replacements, func(r fleet.Replacement) bool { return r.Late(now) })
			}
		}
		plan.RecordReplacements(l, nodes, now)
		for _, outcome := range outcomes {
			if !slices.ContainsFunc(l.Recent, outcome.Same) {
				l.Recent = appendRecent(l.Recent, outcome)
			}
		}
	})
	w.events.Retrying(ctx, nil, "update the ConfigMap", err)
	if err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.unstored = slices.DeleteFunc(w.unstored, func(outcome fleet.Outcome) bool { return slices.ContainsFunc(outcomes, outcome.Same) })
	}
	return queue.Finished, err
}

func awaitsGroup(r fleet.Replacement) bool { return r.By == "" && r.Group != "" }

// readyIn counts the nodes of a group that are Ready and staying. The Node of a deleted VM
// looks Ready for a while, so it does not count while its replacement is awaited.
func readyIn(group string, cluster fleet.Snapshot) (ready int) {
	for _, n := range cluster.Nodes {
		awaited := slices.ContainsFunc(cluster.Ledger.Replacements, func(r fleet.Replacement) bool { return r.By == "" && r.Node == n.Name })
		if vm := n.State.VM; vm.Group == group && !awaited && !vm.Assumed && n.KnowsVM() && n.Ready && !n.Retiring() && !n.Removing {
			ready++
		}
	}
	return ready
}

// checkGroupSizes stops waiting for replacements that their group no longer wants. Either
// its size has fallen, or it has all its nodes, although none of them counts as the replacement.
func (w *ledgerWriter) checkGroupSizes(ctx context.Context) (time.Time, error) {
	next, checked := queue.Finished, map[string]bool{}
	for _, r := range w.cache.Ledger().Replacements {
		if !awaitsGroup(r) || checked[r.Group] {
			continue
		}
		next = w.now().Add(groupPoll)
		if w.now().Before(fleet.Earliest(r.Since.Add(groupPoll), r.Due)) {
			next = fleet.Earliest(next, r.Due)
			continue
		}
		checked[r.Group] = true
		size, err := w.vms.Cloud(r.Cloud).GroupSize(ctx, r.Group)
		if r.Size == 0 && fleet.Permanent(err) {
			continue // the role may not read groups
		}
		cluster := w.nodes.Snapshot()
		// A group that is gone has the size 0.
		if err = fleet.IgnoreGone(err); err == nil && size < r.Size {
			err = w.cache.UpdateLedger(ctx, func(l *fleet.Ledger) { l.Replacements = plan.DropUnwanted(l.Replacements, r.Group, size) })
		} else if err == nil && readyIn(r.Group, cluster) >= size {
			err = w.cache.UpdateLedger(ctx, func(l *fleet.Ledger) {
				plan.RecordReplacements(l, cluster.Nodes, w.now())
				l.Replacements = slices.DeleteFunc(l.Replacements, func(o fleet.Replacement) bool { return o.By == "" && o.SameVM(r) })
			})
		}
		w.events.Retrying(ctx, nil, "check the size of group "+r.Group, err)
	}
	return next, nil
}
