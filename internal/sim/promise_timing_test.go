package sim

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// These checks are about when a node may be disturbed: the calendar, MIN_AGE, pauses and postponements.
var (
	windowsHold = newCheck("a voluntary act is in a window", describeAct,
		missedWindow, emptyExtraVM, extraVMOfRemovedVM, justTakenOver)
	drainFitsWindow = newCheck("a voluntary retirement starts with time to drain", describeAct,
		missedWindow, emptyExtraVM, extraVMOfRemovedVM)
	minAgeHolds = newCheck("no node expires before MIN_AGE", describeAct)
	pauseHolds  = newCheck("a pause of all pools holds", describeAct,
		pauseNotSeen, emptyExtraVM)
	poolPauseHolds = newCheck("the pause of one pool holds", describeAct,
		pauseNotSeen, emptyExtraVM, extraVMOfRemovedVM)
	postponementHolds = newCheck("a postponed node is left alone", describeAct,
		postponementNotSeen)
)

var missedWindow = excuse[act]{
	name:   "ON_MISSED_WINDOW=recycle, near the deadline",
	reason: "No allowed start is left before the deadline, so the pool's nodes go one after another just before it.",
	applies: func(s *testWorld, a act) bool {
		policy, deadline := &s.Settings.Default, s.deadline(a.slot)
		if !policy.RecycleOnMissedWindow || deadline.IsZero() {
			return false
		}
		lastStart := deadline.Add(-policy.SafetyMargin - policy.DrainTimeout)
		for _, window := range policy.Calendar.Spans(s.now, lastStart.Add(policy.DrainTimeout)) {
			if window.End.Sub(window.Start) > policy.DrainTimeout+time.Minute {
				return false
			}
		}
		// Each start blocks the time on both sides of it. Those are the starts of the nodes
		// with a deadline nearby, and one in a window that opens just too late for this node.
		turn := 2 * max(policy.MinGap, s.longestTurnaround(a.slot.pool))
		early := lastStart.Sub(s.now) - s.longestDrain(a.slot)
		nearby := count(s.vms, func(vm *seenVM) bool {
			return vm.slot != a.slot && vm.Deadline().After(s.now) && vm.Deadline().Before(deadline.Add(early+turn))
		})
		return early <= time.Duration(nearby+1)*turn
	},
}

var emptyExtraVM = excuse[act]{
	name:    "an extra VM that has no pods",
	reason:  "Removing it disturbs nothing.",
	applies: func(s *testWorld, a act) bool { return s.isExtra(a.slot) && len(s.runningPods(a.slot)) == 0 },
}

var extraVMOfRemovedVM = excuse[act]{
	name:   "the cordon of an empty VM that was extra until the autoscaler removed the old one",
	reason: "The group's VMs are listed only after the cordon, which is then lifted.",
	applies: func(s *testWorld, a act) bool {
		return a.what == actCordon && len(s.runningPods(a.slot)) == 0 && slices.ContainsFunc(s.surges, func(v addedVM) bool {
			old := s.seen(v.old).life
			return v.extra == a.slot && v.old.removed && old.Ending == Removed && s.lastCordon(a.slot).Before(old.End)
		})
	},
}

var justTakenOver = excuse[act]{
	name:    "the watch has not shown the replacement yet",
	reason:  "Until then, its pods look like those of the VM that was being drained.",
	applies: func(s *testWorld, a act) bool { return a.pod != nil && s.wasJustTakenOver(a.slot) },
}

var pauseNotSeen = excuse[act]{
	name:    "the watch has not shown the pause yet",
	reason:  "The controller reads pauses from its cache.",
	applies: func(s *testWorld, _ act) bool { return s.isUnseen(s.steered) },
}

var postponementNotSeen = excuse[act]{
	name:   "a pod is evicted before the watch has shown the mark",
	reason: "A cordon is a conditional write, and the Node is read before a deletion. An eviction has only the cache.",
	applies: func(s *testWorld, a act) bool {
		return a.pod != nil && s.isUnseen(s.postponedAt[a.slot.name])
	},
}

// wasJustTakenOver reports whether a VM has replaced one that was being drained, and the watch has not shown it yet.
func (s *testWorld) wasJustTakenOver(slot *slot) bool {
	vm := s.seen(slot)
	old := s.predecessor(vm)
	return old != nil && old.retiring && s.isUnseen(vm.joined)
}

func disturbsNode(a act) bool {
	return a.what == actCordon || a.what == actDetach || a.what == actEvict || a.what == actDeleteVM || a.what == actDeletePod && a.grace > 0
}

func (s *testWorld) checkTiming(a act) {
	if !disturbsNode(a) && a.what != actCordonAhead || s.cloudCallsFor(a.slot) {
		return
	}
	if !a.slot.node.Request.Now {
		s.checkPause(a)
	}
	if a.what == actCordonAhead || s.needsRepair(a.slot) {
		return
	}
	n, policy := a.slot.node, s.Settings.For(&fleet.Node{Scope: a.slot.pool.Scope})
	if !n.Postponed.Until.IsZero() && !n.Request.Force {
		postponementHolds.expect(s, a, !s.now.Before(n.Postponed.Until))
	}
	if n.Request.Now {
		return
	}
	windowsHold.expect(s, a, policy.Calendar.Allowed(s.now))
	if a.what != actCordon {
		return
	}
	if policy.Calendar.Allowed(s.now) {
		drainFitsWindow.expect(s, a, policy.Calendar.Allowed(s.now.Add(policy.DrainTimeout)))
	}
	if n.Request.ID == "" && !s.isExtra(a.slot) && !extraVMOfRemovedVM.applies(s, a) {
		minAgeHolds.expect(s, a, s.now.Sub(a.slot.vm.Started) >= policy.MinAge)
	}
}

// checkPause counts an act only if there has been a pause for it.
func (s *testWorld) checkPause(a act) {
	if s.steering.Paused && !s.steering.Soft {
		pauseHolds.expect(s, a, !s.holdsNow(s.steering))
	}
	for _, pause := range s.steering.Pools {
		if pause.Pool == a.slot.pool.Name {
			poolPauseHolds.expect(s, a, !s.holdsNow(pause))
		}
	}
}

func (s *testWorld) holdsNow(pause fleet.Steering) bool {
	return pause.Until.IsZero() || s.now.Before(pause.Until)
}
