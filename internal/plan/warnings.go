package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

// This file is the part of Forecast that warns of problems with nodes, pools and the cluster.

// warnExtraVMAfter is how long an unwanted VM may stay without a warning.
const warnExtraVMAfter = time.Minute

func (f *forecaster) warn(warnings ...Warning) { f.Warnings = append(f.Warnings, warnings...) }

// problemsOf returns a warning for each problem that a node has.
func (c *Cluster) problemsOf(n *Node, timer *timer) (warnings []Warning) {
	add := func(reason fleet.Reason, cause, message string) {
		warnings = append(warnings, Warning{Reason: reason, Node: n.Node, Pool: n.Pool, Cause: cause, Message: message})
	}
	problem := func(message string) { add(fleet.ReasonNodeProblem, message, message) }
	for _, surge := range c.Ledger.Surges {
		if n.role.unwanted && !n.Retiring() && IsExtraVM(surge, n.Node) && timer.reached(surge.Unwanted.Add(warnExtraVMAfter)) {
			problem("SURGE added this node for the retirement of " + surge.Node +
				", which did not happen. Its group is one VM too large until this node can be retired; `node-recycler plan` shows when")
		}
	}
	if n.Damage != "" {
		problem(n.Damage)
	}
	// Most finalizers take seconds, so we warn only once the replacement has come.
	if (onlyFinalizersLeft(n.Node) || reusedDespiteFinalizers(n.Node)) && !n.role.awaited && n.owned {
		problem("The VM has been replaced and " + heldBy(n.Node) + ". " + checkTheFinalizer)
	}
	// The text of an error can differ in each attempt, so it is not the cause.
	if failure := n.failure(); failure.Permanent {
		add(fleet.ReasonNodeProblem, fmt.Sprint("failure ", failure.Kind, failure.Denied), failure.Why)
	}
	// A VM that is kept by design needs no warning, unless it has a deadline. NodeAtRisk reports that.
	if why := WhyKept(n.Node); n.Scope.Managed && n.Undeletable == "" && why != "" {
		problem("left alone: " + why)
	}
	if !n.owned && !n.NewerFormat && n.State.Owner == "" && n.Cordoned && n.State.Owned.Cordon {
		problem("node-recycler cordoned this node, but it does not pass our FILTERS and its state names no owner. " +
			"If no other installation is retiring it, run: kubectl uncordon " + n.Name)
	}
	if message := c.localDataWarning(n); message != "" {
		add(fleet.ReasonLocalData, n.State.LocalVolumes[0].Advice(), message)
	}
	return warnings
}

// localDataWarning describes a local volume on a VM that is to be deleted, or returns "".
func (c *Cluster) localDataWarning(n *Node) string {
	volumes := n.State.LocalVolumes
	deletes := func(candidate Candidate) bool {
		return candidate.kind().Voluntary() && candidate.kind().DeletesVM() && candidate.noStart == nil
	}
	if len(volumes) == 0 || n.Request.Force || !slices.ContainsFunc(n.schedule.Candidates, deletes) {
		return ""
	}
	end := c.Settings.deadlineNearAt(n.Node, c.Now)
	if end.IsZero() {
		return "The VM is not deleted, because " + fleet.DescribeLocalVolumes(volumes) + ". " + volumes[0].Advice()
	}
	return "The cloud takes this VM at " + n.Policy.clock(n.Deadline()) + ", and " + fleet.DescribeLocalVolumes(volumes) +
		". The VM is kept until " + n.Policy.clock(end) + " (FORCE_WITHIN), and may then be deleted with that data. " + volumes[0].Advice()
}

// warnOfPool warns of a pool and its nodes, and sums them up.
func (f *forecaster) warnOfPool(pool *Pool) PoolSummary {
	summary := PoolSummary{Pool: *pool, HeldByAlert: f.heldByAlert(pool)}
	summary.members, summary.tainted, summary.peerLists = nil, nil, nil // a Result is kept for longer than its Cluster
	summary.Out += f.admission.placesTaken[pool] + pool.settling
	sharedWith := ""
	for _, n := range pool.members {
		f.warn(f.problemsOf(n, f.timer)...)
		f.warnIfAtRisk(n, &summary)
		if !n.owned && !n.NewerFormat && n.Scope.Filtered && (n.Scope.Managed || len(n.Notices) > 0) {
			sharedWith = n.State.Owner
		}
		if repair := n.firstCandidate(fleet.Unhealthy); repair != nil && f.timer.reached(repair.start) {
			summary.RepairBlocked = summary.RepairBlocked || repairIsBlocked(f.subject(repair)) != nil
		}
	}
	if sharedWith != "" {
		f.warn(Warning{Reason: fleet.ReasonNodeProblem, Pool: pool.Name, Cause: sharedWith, Message: fmt.Sprintf(
			"The installation in namespace %[1]s also selects nodes of %[2]s, so this one leaves them alone. Give the two different FILTERS; or, if that one is gone, run `node-recycler cleanup -n %[1]s`",
			sharedWith, poolName(pool.Name))})
	}
	f.warnIfHalted(pool)
	if summary.RepairBlocked {
		f.warn(Warning{Reason: fleet.ReasonRepairBlocked, Pool: pool.Name, Message: fmt.Sprintf(
			"Repair in %s is blocked: %d of its %d nodes are unhealthy, and %d of the cluster's %d. Look for a common cause, or raise REPAIR_MAX_UNHEALTHY (%s)",
			poolName(pool.Name), pool.Unhealthy, pool.Size, f.Unhealthy, len(f.Nodes), pool.Policy.Repair.MaxUnhealthy)})
	}
	if advice := f.overbooked(pool); advice != "" {
		summary.Overbooked = true
		f.warn(Warning{Reason: fleet.ReasonPoolOverbooked, Pool: pool.Name, Message: advice})
	}
	return summary
}

// maxMissingNamed is how many nodes without a replacement one warning names.
const maxMissingNamed = 5

// warnIfHalted warns of a pool's replacements that have not come, and of one that cannot run pods.
func (f *forecaster) warnIfHalted(pool *Pool) {
	warn := func(cause, message string) {
		f.warn(Warning{Reason: fleet.ReasonReplacementLate, Pool: pool.Name, Cause: cause, Message: message})
	}
	if r := pool.bad; r != nil {
		warn(r.Problem, fmt.Sprintf("The replacement for %s cannot run pods: %s. Voluntary work in %s is halted. %s", r.Node, r.Problem, poolName(pool.Name), checkTheNode))
	}
	var names []string
	why := "within REPLACEMENT_TIMEOUT"
	for _, r := range f.Ledger.Replacements {
		if r.Pool != pool.Name || !r.Late(f.Now) {
			continue
		}
		n := f.Node(r.Node)
		if takenOverUnchecked(r, n) {
			warn("unchecked "+r.Node, fmt.Sprintf(
				"The replacement for %s is not checked until the deletion of the old VM is confirmed. Voluntary work in %s is halted until then", r.Node, poolName(pool.Name)))
		}
		if !isAwaited(r, n) || r.Problem != "" || len(names) == maxMissingNamed {
			continue
		}
		names = append(names, r.Node)
		if r.Failure != "" {
			why = "(the cloud says: " + r.Failure + ")"
		}
	}
	if len(names) > 0 {
		// The cloud's reason may come after the first warning, so it is the cause.
		warn(why, fmt.Sprintf("No replacement has come for %s %s, so voluntary work in %s is halted. %s", strings.Join(names, ", "), why, poolName(pool.Name), checkTheGroup))
	}
}

// overbooked says what to change if a pool's deadlines cannot all be met within its
// budget, either on every day or with the starts that are planned now.
func (f *forecaster) overbooked(pool *Pool) string {
	var sample *Candidate
	var starts []time.Time
	for c := range candidatesOf(pool.members) {
		if c.spaced && c.kind() == fleet.Expiry && !isNever(c.deadline) && !c.start.Before(f.wholeNow) {
			sample, starts = c, append(starts, c.start)
		}
	}
	if sample == nil {
		return ""
	}
	policy := sample.node.Policy
	budget, turnaround := max(policy.MaxUnavailable.Of(pool.Size), 1), pool.turnaround(policy)
	total, usable := time.Duration(len(starts))*turnaround, max(sample.usable(f.wholeNow), time.Second)
	if need := total / time.Duration(budget); len(starts) > budget && need > usable {
		return fmt.Sprintf(
			"The %d nodes of %s may not fit their windows: %d at a time, they need about %d minutes and have %d. Widen the allowed hours, or raise MAX_UNAVAILABLE to %d",
			len(starts), poolName(pool.Name), budget, need/time.Minute, usable/time.Minute, min(int((total+usable-1)/usable), len(starts)))
	}
	slices.SortFunc(starts, time.Time.Compare)
	for i := budget; i < len(starts); i++ {
		if starts[i].Sub(starts[i-budget]) < divide(turnaround, 2) {
			return fmt.Sprintf(
				"More nodes of %s must start around %s than its budget of %d allows, so the cloud may stop some before they are drained. Widen the allowed hours, or raise MAX_UNAVAILABLE",
				poolName(pool.Name), policy.clock(starts[i]), budget)
		}
	}
	return ""
}

func (f *forecaster) warnOfCluster() {
	for _, pause := range f.Ledger.Steering.InForce(f.Now) {
		f.timer.wakeAt(pause.Until)
	}
	f.warnOfAlerts()
	f.warnOfNamespaces()
	if f.Ledger.Damage != "" {
		f.warn(Warning{Reason: fleet.ReasonLedgerDamaged, Message: f.Ledger.Damage})
	}
	if !f.timer.reached(f.estafetteUntil) {
		f.warn(Warning{Reason: fleet.ReasonEstafetteRunning, Message: "estafette-gke-preemptible-killer is still annotating nodes, so voluntary work is on hold until " +
			f.Settings.Default.clock(f.estafetteUntil) + ". Uninstall it"})
	}
}
