package sim

import (
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// longestRetirement is far more than a retirement or a replacement takes without faults.
const longestRetirement = 90 * time.Minute

// These checks are about the promise that every job is finished or undone.
var (
	noRetirementIsStuck = newCheck("no retirement is stuck", describeSlot)
	noMarkIsLeft        = newCheck("no mark of ours stays on a Node", describeSlot)
	noPodIsLeft         = newCheck("no placeholder or detached pod is left", describeSlot)
	groupHasItsSize     = newCheck("each group is back at its size", describeSlot)
	noRecordIsLeft      = newCheck("no hook, surge or outcome stays in the ledger", describeLedger)
	noExtraVMIsLeft     = newCheck("no extra VM is left", describeAddedVM, excuse[addedVM]{
		name:   "it has pods or someone else's cordon, and there was a warning",
		reason: "Such a VM may not go during a pause.",
		applies: func(s *testWorld, v addedVM) bool {
			n := v.extra.node
			return n != nil && (len(s.runningPods(v.extra)) > 0 || s.cordonedByOthers[n.UID]) && len(s.eventsAbout(n.Name, fleet.ReasonNodeProblem)) > 0
		},
	})
	noReplacementIsAwaited = newCheck("no replacement stays awaited", describeReplacement,
		excuse[fleet.Replacement]{
			name:    "no VM that works has come in its place",
			reason:  "The pool stays halted until one comes, or until someone resumes it.",
			applies: (*testWorld).isStillMissing,
		},
		excuse[fleet.Replacement]{
			name:    "a delete-only role, and the autoscaler has removed the replacement",
			reason:  "The role cannot tell a scale-down from a late replacement.",
			applies: func(s *testWorld, r fleet.Replacement) bool { return s.faults.deleteOnly && s.slots[r.Node].removed },
		},
		excuse[fleet.Replacement]{
			name:    "after a stock-out, the replacement came and the autoscaler removed it while no controller could check it",
			reason:  "A group also gets smaller when an autoscaler gives up on a VM that the cloud does not have.",
			applies: (*testWorld).cameAndWentUnseen,
		},
		excuse[fleet.Replacement]{
			name:   "the replacement has just come, and the moved pods are waited for",
			reason: "That takes up to DRAIN_TIMEOUT, however late the replacement was.",
			applies: func(s *testWorld, r fleet.Replacement) bool {
				return r.By != "" && len(r.Moved) > 0 && s.now.Sub(s.seen(s.slots[r.Node]).joined) <= s.Settings.Default.DrainTimeout+time.Minute
			},
		},
		excuse[fleet.Replacement]{
			name:   "its replacement could also count for a VM that is still missing",
			reason: "The record keeps one new node from counting twice.",
			applies: func(s *testWorld, r fleet.Replacement) bool {
				return slices.ContainsFunc(s.ledger.Replacements, func(other fleet.Replacement) bool {
					sameGroup := s.slots[other.Node].group() == s.slots[r.Node].group()
					return other.Instance != r.Instance && sameGroup && (s.isStillMissing(other) || s.cameAndWentUnseen(other))
				})
			},
		})
)

func describeLedger(s *testWorld, l fleet.Ledger) string {
	return fmt.Sprintf("hooks %+v, surges %+v, outcomes %+v, posts %q\n%s", l.Hooks, l.Surges, l.Open, l.Unposted, s.tail(""))
}

func describeReplacement(s *testWorld, r fleet.Replacement) string {
	return fmt.Sprintf("the ledger has %+v, and the Node is %+v\n%s", r, s.slots[r.Node].node, s.tail(r.Node))
}

// isStillMissing reports whether no VM with a working kubelet has joined in place of a deleted one.
func (s *testWorld) isStillMissing(r fleet.Replacement) bool {
	for vm := s.seen(s.slots[r.Node]); vm.ID != r.Instance; vm = s.predecessor(vm) {
		if !vm.kubeletDead && vm.problem == "" {
			return false
		}
	}
	return true
}

// cameAndWentUnseen reports whether the one VM that has joined in place of a deleted one, after the cloud
// had none to give, was removed by the autoscaler before a controller could check it.
func (s *testWorld) cameAndWentUnseen(r fleet.Replacement) bool {
	vm := s.seen(s.slots[r.Node])
	if r.Failure == "" || vm.ID == r.Instance || s.predecessor(vm).ID != r.Instance || vm.life.Ending != Removed {
		return false
	}
	return s.wasAway(vm.joined, vm.joined.Add(time.Minute)) && s.wasAway(vm.life.End, vm.life.End)
}

// checkEverythingIsFinished is for a time long after the last fault.
func (s *testWorld) checkEverythingIsFinished() {
	for _, slot := range s.allSlots() {
		n := slot.node
		if n == nil {
			continue
		}
		noRetirementIsStuck.expect(s, slot, !n.Retiring() || s.now.Sub(n.State.Retirement.Started) <= longestRetirement)
		if !n.Retiring() {
			noMarkIsLeft.expect(s, slot, !n.Excluded && (!n.Cordoned || s.cordonedByOthers[n.UID] || n.CordonedAhead()))
		}
	}
	noRecordIsLeft.expect(s, s.ledger, len(s.ledger.Hooks) == 0)
	noReplacementIsAwaited.expectAtMost(s, 0, slices.DeleteFunc(slices.Clone(s.ledger.Replacements), func(r fleet.Replacement) bool {
		return s.now.Sub(r.Since) <= longestRetirement
	}))
}

// checkNothingIsLeftBehind is for a time when no retirement is near.
func (s *testWorld) checkNothingIsLeftBehind() {
	extra := map[string]int{}
	for _, v := range s.surges {
		noExtraVMIsLeft.expect(s, v, !v.open())
		if v.open() {
			extra[v.extra.group()]++
		}
	}
	for _, slot := range s.allSlots() {
		hasPlaceholder := slices.ContainsFunc(s.placeholders, func(h *placeholder) bool { return h.owner == slot })
		noPodIsLeft.expect(s, slot, !hasPlaceholder && len(slot.detachedPods()) == 0)
		noMarkIsLeft.expect(s, slot, slot.node == nil || !slot.node.Tainted && !slot.node.CordonedAhead())
		if slot.pool.MaxSize == 0 {
			groupHasItsSize.expect(s, slot, s.groups[slot.group()]-extra[slot.group()] == initialSize(slot))
		}
	}
	noRecordIsLeft.expect(s, s.ledger, !slices.ContainsFunc(s.ledger.Surges, func(r fleet.Surge) bool { return !s.isExtra(s.slots[r.ExtraVM]) }))
	noReplacementIsAwaited.expectAtMost(s, 0, s.ledger.Replacements)
}
