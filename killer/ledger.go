package killer

import (
	"context"
	"slices"
	"sync"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const (
	// maxRecent is how many outcomes the ledger keeps for people to see.
	maxRecent = 50
	// groupPoll is how often the group of an awaited VM has its size read.
	groupPoll = 30 * time.Second
)

// outcomes are those that the ledger does not have yet.
type outcomes struct {
	mu   sync.Mutex
	list []fleet.Outcome
}

func (o *outcomes) add(outcome fleet.Outcome) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.list = lastOf(append(o.list, outcome))
}

func (o *outcomes) peek() []fleet.Outcome {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.list)
}

func (o *outcomes) drop(stored []fleet.Outcome) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.list = slices.DeleteFunc(o.list, func(outcome fleet.Outcome) bool { return slices.Contains(stored, outcome) })
}

func lastOf(list []fleet.Outcome) []fleet.Outcome { return list[max(len(list)-maxRecent, 0):] }

// keepLedger hands out the work that the ledger calls for, given how the
// planner has found that it should read.
func (k *Killer) keepLedger(stored, settled fleet.Ledger) {
	if stored.Damage != "" {
		return
	}
	same := slices.EqualFunc(stored.Replacements, settled.Replacements, func(a, b fleet.Replacement) bool { return a.By == b.By })
	if !same || stored.AckedSteering != stored.Steering.ID || len(k.outcomes.peek()) > 0 {
		k.updateLedger()
	}
	if slices.ContainsFunc(settled.Replacements, mayShrink) {
		k.tasks.ensure(taskKey{job: groupsJob}, func() stepFunc { return k.groupsStep })
	}
	for _, hook := range stored.Hooks {
		key := taskKey{hookJob, hook.Key()}
		k.tasks.ensure(key, func() stepFunc { return (&answer{Killer: k, hook: hook, beat: hook.Seen}).step })
		k.tasks.hurry(key)
	}
}

func (k *Killer) updateLedger() {
	k.tasks.ensure(taskKey{job: ledgerJob}, func() stepFunc { return k.ledgerStep })
}

// ledgerStep records replacements that have come and retirements that have
// ended, and acknowledges a pause or a resume.
func (k *Killer) ledgerStep(ctx context.Context) (time.Time, error) {
	if k.Cluster.Ledger().Damage != "" {
		return finished, nil // the plan warns of that
	}
	now, nodes, outcomes := k.now(), k.Cluster.Snapshot().Nodes, k.outcomes.peek()
	err := k.Cluster.UpdateLedger(ctx, func(l *fleet.Ledger) {
		if l.AckedSteering != l.Steering.ID {
			l.AckedSteering, l.AckedSteeringAt = l.Steering.ID, now
			if !l.Steering.Paused {
				l.Replacements = slices.DeleteFunc(l.Replacements, func(r fleet.Replacement) bool { return r.By == "" && !now.Before(r.Due) })
			}
		}
		l.Replacements = plan.MatchReplacements(l.Replacements, nodes)
		for _, outcome := range outcomes {
			if !slices.Contains(l.Recent, outcome) {
				l.Recent = lastOf(append(l.Recent, outcome))
			}
		}
	})
	if err == nil {
		k.outcomes.drop(outcomes)
	}
	k.retrying(ctx, nil, "update the ConfigMap", err)
	return finished, err
}

func mayShrink(r fleet.Replacement) bool { return r.By == "" && r.Size > 0 }

// groupsStep stops waiting for VMs that their group no longer wants.
func (k *Killer) groupsStep(ctx context.Context) (time.Time, error) {
	next, asked := finished, map[string]bool{}
	for _, r := range k.Cluster.Ledger().Replacements {
		if !mayShrink(r) || asked[r.Group] {
			continue
		}
		next = k.now().Add(groupPoll)
		if k.now().Before(fleet.Earliest(r.Since.Add(groupPoll), r.Due)) {
			next = fleet.Earliest(next, r.Due)
			continue
		}
		asked[r.Group] = true
		size, err := k.cloud(r.Cloud).GroupSize(ctx, r.Group)
		// A group that is gone wants none at all.
		if err = ignoreGone(err); err == nil && size < r.Size {
			err = k.Cluster.UpdateLedger(ctx, func(l *fleet.Ledger) { l.Replacements = plan.DropUnwanted(l.Replacements, r.Group, size) })
		}
		k.retrying(ctx, nil, "check the size of group "+r.Group, err)
	}
	return next, nil
}
