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

// reconcile tells the planner what has changed, adds the tasks that its decisions need, and returns
// when it next has to run. It reads only caches, so it never waits for a request.
func (k *Killer) reconcile(now time.Time) time.Time {
	tick := !now.Before(k.nextTick)
	if tick {
		k.nextTick = now.Add(k.options.Interval)
	}
	changes := k.readChanges(now, tick)
	decisions := k.planner.Update(changes)
	k.cluster.Store(decisions.Cluster)
	if decisions.Result != nil {
		k.announcer.announce(decisions.Result, tick)
		k.tasks.forgetOldFailures(now)
	}
	changed := make([]*fleet.Node, len(changes.Nodes))
	for i, change := range changes.Nodes {
		changed[i] = change.Node
	}
	if k.losses.observe(changed, changes.Gone, decisions.Cluster, tick) {
		k.queue.Add(queue.Key{Job: lossesJob}, k.losses.step)
	}

	if k.options.DryRun {
		k.announcer.announceDryRun(decisions.Result)
	} else {
		k.addNodeTasks(decisions, changes)
		k.addLedgerTasks(changes, decisions.Cluster)
	}
	return fleet.Earliest(k.nextTick, k.nextLookup, decisions.Next)
}

// readChanges returns what has changed since it was last called, and adds tasks for the lookups that are due.
func (k *Killer) readChanges(now time.Time, tick bool) plan.Changes {
	// The findings are read first, so that a cordon written meanwhile is in them, in the snapshot, or in both.
	names := k.tasks.readFindings()
	last, snapshot := k.snapshot, k.nodes.Snapshot()
	k.snapshot = snapshot
	if k.watchingSince.IsZero() || snapshot.Stale || last.Stale {
		k.watchingSince = now
	}
	if tick {
		k.vms.Expire(snapshot.Nodes, now)
	}

	changed, gone := fleet.Diff(last.Nodes, snapshot.Nodes)
	for _, name := range names {
		if n := plan.Named(snapshot.Nodes, name); n != nil && plan.Named(last.Nodes, name) == n {
			changed = append(changed, n)
		}
	}
	all := tick || fleet.CompareTimes(k.nextLookup, now) <= 0
	if all {
		changed, k.nextLookup = snapshot.Nodes, time.Time{}
	}
	// A dry run retires nothing, so only the forecast can say what would happen.
	changes := plan.Changes{Now: now, Gone: gone, Forecast: all || k.options.DryRun}
	changes.Facts = plan.Facts{Ledger: snapshot.Ledger, Stale: snapshot.Stale, Alerts: *k.alerts.latest.Load(), Namespaces: snapshot.Namespaces}
	changes.Nodes = make([]plan.Change, len(changed))
	for i, n := range changed {
		changes.Nodes[i] = k.withAllWeKnow(n, now)
	}
	return changes
}

// withAllWeKnow returns a node with its latest known VM and its findings. It has the VM looked up if that is due.
func (k *Killer) withAllWeKnow(n *fleet.Node, now time.Time) plan.Change {
	change, vm := plan.Change{Node: n, Findings: k.tasks.findings[n.Name]}, k.vms.Status(n, now)
	if k.options.NamespacesOn != nil {
		change.Namespaces = k.options.NamespacesOn(n.Name)
	}
	k.nextLookup = fleet.Earliest(k.nextLookup, vm.RetryAt)
	if vm.Due {
		cloud := n.Cloud()
		k.vms.Ask(n)
		k.addNow(queue.Key{Job: lookupJob, Name: cloud}, func(ctx context.Context) (time.Time, error) {
			k.vms.Refresh(ctx, cloud, k.nodes.Node)
			return queue.Finished, nil
		})
	}
	if vm.Err != nil && n.Scope.Managed {
		change.Findings.LookupFailure = plan.FailureOf(vm.Err, "its VM cannot be looked up: "+vm.Err.Error())
		change.Findings.LookupFailure.Since = vm.FailsSince
	}
	// A retirement stores changes to its VM itself, after checking that it is the same VM.
	if !n.Retiring() && k.options.Settings.Owns(n) {
		change.Node = k.options.Settings.Observe(vm.Apply(plan.Adopt(n, now)), k.watchingSince, now)
	}
	return change
}

// addLedgerTasks adds the tasks for what the ledger has, or lacks.
func (k *Killer) addLedgerTasks(changes plan.Changes, cluster *plan.Cluster) {
	stored := changes.Ledger
	k.outcomes.Load(stored)
	if k.outcomes.HasUnseenEnds() {
		k.queue.Add(queue.Key{Job: unseenEndsJob}, k.outcomes.ReportUnseenEnds)
	}
	k.addOutcomeTasks()
	if cluster.PendingReplacements > 0 {
		k.queue.Add(queue.Key{Job: readinessJob}, (&readinessChecker{Options: k.retire}).step)
	}
	if k.restoreLedger.Removed() {
		k.queue.Add(queue.Key{Job: restoreJob, Name: "ledger"}, k.restoreLedger.Step)
	}
	if stored.Damage != "" {
		return
	}
	if k.ledger.outdated(stored, cluster) {
		k.queue.Add(queue.Key{Job: ledgerJob}, k.ledger.step)
	}
	if mayBeOutdated(changes) {
		k.queue.Add(queue.Key{Job: publishJob}, k.publisher.step)
	}
	if slices.ContainsFunc(cluster.Ledger.Replacements, awaitsGroup) {
		k.queue.Add(queue.Key{Job: groupSizesJob}, groupWatcher{k.retire}.step)
	}
	if slices.ContainsFunc(stored.Replacements, retire.Settling) {
		k.queue.Add(queue.Key{Job: settleJob}, retire.Settle(k.retire))
	}
	for _, surge := range stored.Surges {
		k.queue.Add(queue.Key{Job: surgeJob, Name: surge.Group + "/" + surge.ExtraVM}, retire.UndoSurge(k.retire, surge))
	}
	for _, hook := range stored.Hooks {
		key := queue.Key{Job: hookJob, Name: hook.Key()}
		if slices.Contains(changes.Gone, hook.Node) || slices.ContainsFunc(changes.Nodes, func(c plan.Change) bool { return c.Node.Name == hook.Node }) {
			k.queue.Enqueue(key)
		}
		k.queue.Add(key, newHookTask(k.retire, k.options.Hooks, hook).step)
	}
}

// addNow adds a task, or has the one that exists run now.
func (k *Killer) addNow(key queue.Key, step queue.Step) {
	k.queue.Enqueue(key) // in this order, a task that finishes meanwhile is added again
	k.queue.Add(key, step)
}
