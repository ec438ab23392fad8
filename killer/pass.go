package killer

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// pass plans for the whole fleet, hands out the work, and returns when it next
// has to run. It does no I/O.
func (k *Killer) pass(now time.Time) time.Time {
	tick := !now.Before(k.nextTick)
	if tick {
		k.nextTick = now.Add(k.Interval)
	}

	// In this order, so that a cordon which lands meanwhile shows in one or both.
	starting, troubles := k.starts.state(now)
	snapshot := k.Cluster.Snapshot()
	stored := slices.Clone(snapshot.Nodes)
	nextSurvey := k.survey(snapshot.Nodes, troubles, tick, now)

	res := k.planner.Plan(plan.Input{Snapshot: snapshot, Now: now, Starting: starting, Holdoffs: troubles})
	k.latest.Store(res)
	k.announce(res, tick)
	next := fleet.Earliest(k.nextTick, res.Next, nextSurvey)
	if k.DryRun {
		k.announceDryRun(res)
		return next
	}

	k.dispatch(res, stored, starting)
	k.keepLedger(snapshot.Ledger, res.Ledger)
	return fleet.Earliest(next, k.storePlans(res, stored, starting))
}

// dispatch gives a task to each node that may begin, is beginning, or is retiring
// already, whoever began it.
func (k *Killer) dispatch(res *plan.Result, stored []*fleet.Node, starting map[string]bool) {
	ensure := func(name string) taskKey {
		key := taskKey{retireJob, name}
		k.tasks.ensure(key, func() stepFunc { return (&retirement{Killer: k, name: name}).step })
		return key
	}
	for name := range starting {
		ensure(name)
	}
	steered := res.Ledger.Steering.ID != k.steering
	k.steering = res.Ledger.Steering.ID
	for i := range res.Entries {
		e := &res.Entries[i]
		if !e.StartNow && (!e.Node.Retiring() || e.Node.NewerFormat) {
			continue
		}
		if e.StartNow {
			k.starts.order(order{*e, stored[i]})
			if e.Kind.Immediate() {
				k.backlog.giveWay(res.Now)
			}
		}
		if key := ensure(e.Node.Name); e.StartNow || steered {
			k.tasks.hurry(key)
		}
	}
}
