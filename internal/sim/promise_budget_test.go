package sim

import (
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/plan"
	"node-recycler/windows"
)

// nodeOut is a node that is out at the moment when we cordon the next one.
type nodeOut struct{ out, next *slot }

func describeNodeOut(s *testWorld, o nodeOut) string {
	return "at the cordon of " + o.next.name + ", this node is out: " + describeSlot(s, o.out)
}

func describePool(s *testWorld, a act) string {
	text := describeAct(s, a)
	for _, slot := range a.slot.pool.slots {
		if n := slot.node; n != nil {
			text += fmt.Sprintf("\n%s: Ready %t, network %t, cordoned %t, taints %q", n.Name, n.Ready, !n.NetworkUnavailable, n.Cordoned, n.Taints)
		}
	}
	return text
}

// These checks are about the promise that the pool and the cluster stay up.
var (
	poolBudgetHolds = newCheck("a voluntary cordon keeps to MAX_UNAVAILABLE", describeNodeOut,
		justWentOut, lostWithItsNode, replacedByAnother, groupScaledDown, missedBudget)
	clusterBudgetHolds = newCheck("a voluntary cordon keeps to CLUSTER_MAX_UNAVAILABLE", describeNodeOut,
		replacedByAnother, groupScaledDown, lateReplacement, outBeforeItsCordon, lastSafeStart)
	badReplacementHalts         = newCheck("a bad or late replacement halts its pool", describeNodeOut, replacedByAnother)
	onlyCordonAheadCordonsEarly = newCheck("only CORDON_AHEAD cordons without a retirement", describeAct)
	poolKeepsAnOpenNode         = newCheck("CORDON_AHEAD leaves the pool a node for new pods", describePool,
		closedNodeNotSeen)
)

var justWentOut = excuse[nodeOut]{
	name:   "the other node has only just gone out, and not by our choice",
	reason: "The cordon follows a plan that was made from the cache.",
	applies: func(s *testWorld, o nodeOut) bool {
		vm := s.seen(o.out)
		ourChoice := vm.retiring && vm.voluntary || s.unreplaced(o.out) != nil
		return !ourChoice && s.now.Sub(s.unavailableSince[o.out.name]) <= s.maxDelay()
	},
}

var lostWithItsNode = excuse[nodeOut]{
	name:   "the cloud has taken the other VM, and its Node is deleted",
	reason: "Without a Node, that cannot be told from a scale-down.",
	applies: func(s *testWorld, o nodeOut) bool {
		return o.out.node == nil && s.seen(o.out).life.Ending != Recycled
	},
}

var replacedByAnother = excuse[nodeOut]{
	name:    "another new node of the group counts as the replacement",
	reason:  "A replacement is any new node of the same group, and each counts for one deleted VM.",
	applies: func(s *testWorld, o nodeOut) bool { return s.hasOtherReplacement(s.unreplaced(o.out)) },
}

var groupScaledDown = excuse[nodeOut]{
	name:   "the autoscaler has made the group smaller since the deletion",
	reason: "A smaller group may not want the replacement, so it is no longer awaited.",
	applies: func(s *testWorld, o nodeOut) bool {
		deleted := s.unreplaced(o.out)
		return deleted != nil && s.wasScaledDown(deleted.Group, deleted.cordoned, s.now)
	},
}

var missedBudget = excuse[nodeOut]{
	name:   "ON_MISSED_BUDGET=recycle, at the last safe start",
	reason: "The node would otherwise be lost, or make another one late.",
	applies: func(s *testWorld, o nodeOut) bool {
		return s.Settings.Default.RecycleOnMissedBudget && s.cannotWait(o.next)
	},
}

var lastSafeStart = excuse[nodeOut]{
	name:    "the last safe start",
	reason:  "The cluster's budget never costs a node.",
	applies: func(s *testWorld, o nodeOut) bool { return s.cannotWait(o.next) },
}

var lateReplacement = excuse[nodeOut]{
	name:   "the other node's replacement is late",
	reason: "That halts its own pool, and must not hold up the others.",
	applies: func(s *testWorld, o nodeOut) bool {
		deleted := s.unreplaced(o.out)
		return deleted != nil && s.now.Sub(deleted.cordoned) >= s.Settings.Default.ReplacementTimeout
	},
}

var outBeforeItsCordon = excuse[nodeOut]{
	name:   "the other node was out already, and both start together",
	reason: "A node that is out needs no place in the budget to start.",
	applies: func(s *testWorld, o nodeOut) bool {
		vm := s.seen(o.out)
		return vm.wasOut && s.now.Sub(vm.cordoned) <= s.maxDelay()
	},
}

var closedNodeNotSeen = excuse[act]{
	name:   "the last other node has only just stopped taking pods",
	reason: "The cordon follows a plan that was made from the cache.",
	applies: func(s *testWorld, a act) bool {
		return slices.ContainsFunc(a.slot.pool.slots, func(other *slot) bool {
			return other != a.slot && s.now.Sub(s.closedSince[other.name]) <= s.maxDelay()
		})
	},
}

func (s *testWorld) checkBudgets(a act) {
	next, policy := a.slot, &s.Settings.Default
	if a.what == actCordonAhead {
		onlyCordonAheadCordonsEarly.expect(s, a, policy.CordonAhead > 0)
	}
	if a.what == actCordonAhead && next.takesPods() {
		poolKeepsAnOpenNode.expect(s, a, slices.ContainsFunc(next.pool.slots, func(other *slot) bool { return other != next && other.takesPods() }))
	}
	// An extra VM is no member of its pool.
	if a.what != actCordon || !s.isVoluntary(next) || s.isExtra(next) || extraVMOfRemovedVM.applies(s, a) {
		return
	}
	badReplacementHalts.expectAtMost(s, 0, s.nodesOut(next, next.pool.slots, s.haltsPool))
	// A node that is out already takes no further place.
	if !next.node.Ready || next.node.NetworkUnavailable || s.unreplaced(next) != nil || s.isBadExtraVM(next) {
		return
	}
	poolBudgetHolds.expectAtMost(s, policy.MaxUnavailable.Of(s.size(next.pool))-1, s.nodesOut(next, next.pool.slots, s.isOut))
	budget := s.Settings.ClusterMaxUnavailable.Of(len(s.slots))
	if budget > 0 {
		clusterBudgetHolds.expectAtMost(s, budget-1, s.nodesOut(next, s.allSlots(), s.isOutByOurAct))
	}
}

func (s *testWorld) nodesOut(next *slot, slots []*slot, isOut func(*slot) bool) (out []nodeOut) {
	for _, other := range slots {
		if other != next && !other.removed && !s.isExtra(other) && s.seen(other) != nil && isOut(other) {
			out = append(out, nodeOut{other, next})
		}
	}
	return out
}

// size counts a pool's members. A node that the autoscaler is removing is one until its Node has gone.
func (s *testWorld) size(pool *Pool) int {
	if pool.MaxSize == 0 {
		return pool.Size
	}
	return count(pool.slots, func(slot *slot) bool { return !slot.vacant() })
}

// isOut reports whether a node uses its pool's budget.
func (s *testWorld) isOut(slot *slot) bool {
	return !s.unavailableSince[slot.name].IsZero() || s.unreplaced(slot) != nil
}

// isBadExtraVM reports whether SURGE added a slot's VM for one that we have since deleted, and it is not as good as that one.
func (s *testWorld) isBadExtraVM(slot *slot) bool {
	return slices.ContainsFunc(s.surges, func(v addedVM) bool {
		old := s.seen(v.old)
		return v.extra == slot && old.life.Ending == Recycled && old.shrank && !s.seen(slot).canReplace(old)
	})
}

// isOutByOurAct reports whether a node uses the cluster's budget.
func (s *testWorld) isOutByOurAct(slot *slot) bool {
	vm := s.seen(slot)
	return vm.retiring && vm.life.Ending == "" && s.isVoluntary(slot) || s.unreplaced(slot) != nil
}

// haltsPool reports whether we deleted a slot's VM more than REPLACEMENT_TIMEOUT ago, and no good one has come.
func (s *testWorld) haltsPool(slot *slot) bool {
	deleted := s.unreplaced(slot)
	return deleted != nil && s.now.Sub(deleted.life.End) > s.Settings.Default.ReplacementTimeout+s.maxDelay()
}

// canReplace reports whether a VM is as good as one that we deleted. A VM that had a fault sets no standard.
func (vm *seenVM) canReplace(deleted *seenVM) bool { return vm.problem == "" || !deleted.wasHealthy }

// unreplaced returns the last VM that we deleted in a slot, or nil if a good one has joined there since.
func (s *testWorld) unreplaced(slot *slot) *seenVM {
	var later []*seenVM
	for vm := s.seen(slot); vm != nil; vm = s.predecessor(vm) {
		if vm.life.Ending != Recycled || vm.shrank {
			later = append(later, vm)
			continue
		}
		if slices.ContainsFunc(later, func(other *seenVM) bool { return other.canReplace(vm) }) {
			return nil
		}
		return vm
	}
	return nil
}

// hasOtherReplacement reports whether a VM under another name has replaced a deleted one, which may be nil.
// Each VM that joins replaces the one whose name it has, or else the first of its group that is still awaited.
func (s *testWorld) hasOtherReplacement(deleted *seenVM) bool {
	if deleted == nil {
		return false
	}
	group := slices.DeleteFunc(slices.Clone(s.vms), func(vm *seenVM) bool { return vm.Group != deleted.Group })
	awaited := slices.DeleteFunc(slices.Clone(group), func(vm *seenVM) bool {
		givenUp := vm != deleted && s.wasScaledDown(vm.Group, vm.cordoned, vm.life.End.Add(s.Boot))
		return vm.life.Ending != Recycled || vm.shrank || givenUp
	})
	slices.SortStableFunc(awaited, func(a, b *seenVM) int { return a.life.End.Compare(b.life.End) })
	for _, vm := range group {
		replaces := func(old *seenVM) bool { return old != vm && vm.joined.After(old.cordoned) && vm.canReplace(old) }
		i := slices.IndexFunc(awaited, func(old *seenVM) bool { return old.slot == vm.slot && replaces(old) })
		if i < 0 {
			i = slices.IndexFunc(awaited, replaces)
		}
		if i >= 0 {
			awaited = slices.Delete(awaited, i, i+1)
		}
	}
	return !slices.Contains(awaited, deleted)
}

// wasScaledDown reports whether a group gave up a VM between two times.
func (s *testWorld) wasScaledDown(group string, from, to time.Time) bool {
	return slices.ContainsFunc(s.vms, func(vm *seenVM) bool {
		return vm.Group == group && vm.life.Ending == Removed && vm.life.End.After(from) && !vm.life.End.After(to)
	})
}

// cannotWait reports whether a node has reached its last safe start. That is so if the allowed time
// before its deadline, or before a later one in its pool, is all needed for the nodes that are due by then.
func (s *testWorld) cannotWait(next *slot) bool {
	policy, own := &s.Settings.Default, s.deadline(next)
	if own.IsZero() {
		return false
	}
	members := slices.DeleteFunc(slices.Clone(next.pool.slots), func(slot *slot) bool { return !slot.hasOwnNode() })
	slices.SortFunc(members, func(a, b *slot) int { return s.deadline(a).Compare(s.deadline(b)) })
	var needed time.Duration
	for _, slot := range members {
		needed += s.longestTurnaround(next.pool) + s.longestDrain(slot)
		deadline := s.deadline(slot)
		if !deadline.Before(own) && timeForDrains(policy, s.now, deadline.Add(-policy.SafetyMargin)) <= needed {
			return true
		}
	}
	return false
}

// timeForDrains is the allowed time without the windows that are too short for a drain to start in them.
func timeForDrains(policy *plan.Policy, from, to time.Time) (usable time.Duration) {
	for _, window := range policy.Calendar.Spans(from, to) {
		if length := window.End.Sub(window.Start); length >= policy.DrainTimeout {
			usable += length
		}
	}
	return usable
}

func allowedTime(calendar *windows.Calendar, from, to time.Time) (allowed time.Duration) {
	for _, window := range calendar.Spans(from, to) {
		allowed += window.End.Sub(window.Start)
	}
	return allowed
}

// longestTurnaround is the longest that one of a pool's retirements has used the budget, or is assumed to.
// After the replacement has joined, the moved pods are waited for during DRAIN_TIMEOUT.
func (s *testWorld) longestTurnaround(pool *Pool) time.Duration {
	longest := 5 * time.Minute
	for _, vm := range s.vms {
		if vm.slot.pool == pool && vm.life.Ending == Recycled && !vm.cordoned.IsZero() {
			longest = max(longest, vm.life.End.Sub(vm.cordoned)+s.Boot)
		}
	}
	return longest + s.Settings.Default.DrainTimeout
}

// longestDrain is how much longer than DRAIN_TIMEOUT a node's pods may take, if they have to go one after another.
func (s *testWorld) longestDrain(slot *slot) time.Duration {
	var total time.Duration
	for _, p := range s.runningPods(slot) {
		total += p.Grace + p.Startup
	}
	return max(total-s.Settings.Default.DrainTimeout, 0)
}
