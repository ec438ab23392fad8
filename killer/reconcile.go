package killer

import (
	"context"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/queue"
	"node-recycler/killer/retire"
)

// reconcile plans for all nodes, adds the tasks that the plan needs, and returns
// when it next has to run. It reads only caches, so it never waits for a request.
func (k *Killer) reconcile(now time.Time) time.Time {
	// The starts are read first, so that a cordon written meanwhile is in one or both.
	in := k.retire.Starts.Input(now)
	if in.Snapshot = k.nodes.Snapshot(); k.options.DryRun {
		in.Preparations = nil
	}
	snapshot, starting := in.Snapshot, in.Starting
	stored := slices.Clone(snapshot.Nodes)
	if k.watchingSince.IsZero() || snapshot.Stale {
		k.watchingSince = now
	}
	tick := !now.Before(k.nextTick)
	if tick {
		k.nextTick = now.Add(k.options.Interval)
		k.vms.Expire(stored, now)
	}
	nextLookup := k.addVMs(snapshot.Nodes, in.Holdoffs, now)

	res := k.planner.Plan(in)
	var gone []string
	if last := k.latest.Swap(res); last != nil {
		for i := range last.Entries {
			if name := last.Entries[i].Node.Name; plan.Named(snapshot.Nodes, name) == nil {
				gone = append(gone, name)
			}
		}
	}
	k.announcer.announce(res, tick)
	if k.losses.observe(snapshot.Nodes, gone, snapshot, tick) {
		k.queue.Add(queue.Key{Job: lossesJob}, k.losses.step)
	}
	next := fleet.Earliest(k.nextTick, res.Next, nextLookup)
	if k.options.DryRun {
		k.announcer.announceDryRun(res)
		return next
	}

	k.outcomes.Load(snapshot.Ledger)
	if k.outcomes.HasUnseenEnds() {
		k.queue.Add(queue.Key{Job: unseenEndsJob}, k.outcomes.ReportUnseenEnds)
	}
	k.addOutcomeTasks()
	k.addRetirements(res, stored, starting)
	k.addLedgerTasks(snapshot.Ledger, res.Ledger)
	if len(res.PendingReplacements) > 0 {
		k.queue.Add(queue.Key{Job: readinessJob}, (&readinessChecker{Options: k.retire}).step)
	}
	if len(k.nodes.Lost()) > 0 {
		k.addNow(queue.Key{Job: restoreJob, Name: "nodes"}, k.nodes.Step)
	}
	pending, nextWrite := k.plans.update(res, stored, starting)
	if pending {
		k.queue.Add(queue.Key{Job: storePlansJob}, k.plans.step)
	}
	return fleet.Earliest(next, nextWrite)
}

// addVMs replaces each node with one that has the latest known VM, and adds tasks
// for the lookups that are due. It returns when a failed lookup is next due.
func (k *Killer) addVMs(nodes []*fleet.Node, holdoffs map[string]plan.Holdoff, now time.Time) (next time.Time) {
	for i, n := range nodes {
		vm := k.vms.Status(n, now)
		if next = fleet.Earliest(next, vm.RetryAt); vm.Due {
			k.queue.Add(queue.Key{Job: lookupJob, Name: n.Cloud()}, func(ctx context.Context) (time.Time, error) {
				k.vms.Refresh(ctx, n.Cloud(), k.nodes.Snapshot().Nodes)
				return queue.Finished, nil
			})
		}
		if vm.Err != nil && n.Scope.Managed {
			holdoff := holdoffs[n.Name]
			if holdoff.Why == "" {
				holdoff = plan.HoldoffFor(vm.Err, "its VM cannot be looked up: "+vm.Err.Error())
			}
			holdoff.LookupsFailSince = vm.FailsSince
			holdoffs[n.Name] = holdoff
		}
		// A retirement stores changes to its VM itself, after checking that it is the same VM.
		if !n.Retiring() && k.options.Settings.Owns(n) {
			nodes[i] = k.options.Settings.Observe(vm.Apply(plan.Adopt(n, now)), k.watchingSince, now)
		}
	}
	return next
}

// addRetirements adds a task for each of our nodes that is being prepared, may start,
// is starting or is retiring, or that still has placeholders.
func (k *Killer) addRetirements(res *plan.Result, stored []*fleet.Node, starting map[string]bool) {
	add := func(name string) {
		var r *retire.Retirement // it is made at the first step, because most calls find a task already
		k.queue.Add(queue.Key{Job: retireJob, Name: name}, func(ctx context.Context) (time.Time, error) {
			if r == nil {
				r = retire.New(k.retire, name)
			}
			return r.Step(ctx)
		})
	}
	for name := range starting {
		add(name)
	}
	for _, name := range k.options.Cluster.NodesWithPlaceholders() {
		add(name)
	}
	for _, name := range k.retire.Starts.Prepare(res.Entries) {
		add(name)
		k.enqueue(name)
	}
	steered := res.Ledger.Steering.ID != k.steeringID
	k.steeringID = res.Ledger.Steering.ID
	for i := range res.Entries {
		e := &res.Entries[i]
		if e.StartNow {
			k.retire.Starts.Admit(*e, stored[i])
		} else if !e.Node.Retiring() && !e.Estimate && !e.MakeRoom || !k.options.Settings.Owns(e.Node) {
			continue
		}
		if add(e.Node.Name); e.StartNow || steered {
			k.enqueue(e.Node.Name)
		} else {
			k.escalate(e.Node.Name)
		}
	}
}

// enqueue has a node's task run now, if it has one.
func (k *Killer) enqueue(node string) {
	k.queue.Enqueue(queue.Key{Job: retireJob, Name: node})
	k.escalate(node)
}

// escalate makes the task of a node with an urgent notice urgent, which cancels a
// slow step. A node that is being released has no pods that would wait for that.
func (k *Killer) escalate(node string) {
	n := k.options.Cluster.Node(node)
	if _, urgent := k.options.Settings.UrgentNotice(n, k.now()); urgent && n.Phase() != fleet.Releasing {
		k.queue.Escalate(queue.Key{Job: retireJob, Name: node})
	}
}

// addLedgerTasks adds the tasks for the ledger. planned is stored with the
// replacements that the planner has matched.
func (k *Killer) addLedgerTasks(stored, planned fleet.Ledger) {
	if k.restoreLedger.Removed() {
		k.queue.Add(queue.Key{Job: restoreJob, Name: "ledger"}, k.restoreLedger.Step)
	}
	if stored.Damage != "" {
		return
	}
	if k.ledger.outdated(stored, planned) {
		k.queue.Add(queue.Key{Job: ledgerJob}, k.ledger.step)
	}
	if slices.ContainsFunc(planned.Replacements, awaitsGroup) {
		k.queue.Add(queue.Key{Job: groupSizesJob}, groupWatcher{k.retire}.step)
	}
	if slices.ContainsFunc(stored.Replacements, retire.Settling) {
		k.queue.Add(queue.Key{Job: settleJob}, retire.Settle(k.retire))
	}
	for _, surge := range stored.Surges {
		k.queue.Add(queue.Key{Job: surgeJob, Name: surge.Group + "/" + surge.ExtraVM}, retire.UndoSurge(k.retire, surge))
	}
	for _, hook := range stored.Hooks {
		task := &hookTask{
			hook: hook, nextHeartbeat: hook.Seen.Add(k.options.Settings.Notices.HeartbeatInterval), hooks: k.options.Hooks,
			settings: k.options.Settings, nodes: k.nodes, ledger: k.options.Cluster, now: k.now, events: k.events,
		}
		k.addNow(queue.Key{Job: hookJob, Name: hook.Key()}, task.step)
	}
}

// addNow adds a task, or has the one that exists run now.
func (k *Killer) addNow(key queue.Key, step queue.Step) {
	k.queue.Add(key, step)
	k.queue.Enqueue(key)
}
