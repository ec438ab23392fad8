package sim

import (
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// lastWarning is how long before a deadline the controller warns of a drain that has not ended.
const lastWarning = 20 * time.Second

// These checks are about the promise to get there first, or to say so.
var (
	lossIsWarnedOf = newCheck("a node that expires undrained was warned of first", describeLoss,
		excuse[loss]{
			name:    "no controller could work when the last warning was due",
			reason:  "Until then, the node could still be drained in time.",
			applies: func(_ *testWorld, l loss) bool { return l.unattended },
		},
		excuse[loss]{
			name:   "the cloud had given notice of an interruption, and the API server answered nothing at the deadline",
			reason: "That drain had begun, and warns of each request that fails.",
			applies: func(s *testWorld, l loss) bool {
				return s.urgent[l.vm.ID] && s.isInOutage(l.vm.life.End)
			},
		},
		podsCameAfterDrain)
	lossIsReported = newCheck("without faults, a node that expires undrained is reported once", describeLoss,
		podsCameAfterDrain,
		excuse[loss]{
			name:    "a delete-only role, and we were retiring it when its Node showed the loss",
			reason:  "The role cannot see that the VM has gone, so it takes its own deletion for the cause.",
			applies: func(s *testWorld, l loss) bool { return s.faults.deleteOnly && l.vm.retiring },
		})
	reportedLossIsTrue = newCheck("a node that is reported lost was taken by the cloud", describeLossReport,
		excuse[lossReport]{
			name:   "the autoscaler removed it while no controller could watch the Nodes",
			reason: "The controller never saw the autoscaler's mark on the Node, or was killed before it could store that.",
			applies: func(s *testWorld, r lossReport) bool {
				removed := r.vm.life.End
				return r.vm.life.Ending == Removed && (s.isInOutage(removed) || s.wasDown(removed, removed.Add(time.Minute)))
			},
		},
		excuse[lossReport]{
			name:   "a delete-only role, and a dead kubelet in the last 5 minutes before the deadline",
			reason: "The role cannot see that the VM still runs.",
			applies: func(s *testWorld, r lossReport) bool {
				return s.faults.deleteOnly && r.vm.kubeletDead && r.at.Sub(r.vm.seemsStarted) >= fleet.PreemptibleLife-5*time.Minute
			},
		})
)

var podsCameAfterDrain = excuse[loss]{
	name:    "its only running pods came in spite of our cordon",
	reason:  "A node that has been drained, and is left to the cloud, is not looked at again.",
	applies: func(_ *testWorld, l loss) bool { return l.onlyLatePods },
}

// loss is a managed VM that the cloud took undrained at its deadline.
type loss struct {
	vm *seenVM
	// unattended means that the controller was down, or waited for a request, in the last seconds.
	unattended bool
	// onlyLatePods means that each of its running pods came while it was cordoned.
	onlyLatePods bool
}

func describeLoss(s *testWorld, l loss) string { return describeLife(s, l.vm.life) }

// lossReport is one NodeLost.
type lossReport struct {
	vm *seenVM
	at time.Time
}

func describeLossReport(s *testWorld, r lossReport) string {
	return "reported at " + r.at.Format(time.DateTime) + ": " + describeLife(s, r.vm.life)
}

func describeLife(s *testWorld, life *Life) string {
	end := fleet.Earliest(life.End, s.now).Add(10 * time.Minute)
	return fmt.Sprintf("%s of %s ended as %q at %s\n%s", life.VM, life.Node, life.Ending, life.End.Format(time.DateTime), s.eventsUntil(life.Node, end))
}

// noteLoss takes each VM that the cloud takes.
func (s *testWorld) noteLoss(slot *slot) {
	s.noteVMTaken(slot)
	life := slot.vm.life
	if life.Ending != Expired || !life.Undrained || !slot.pool.Scope.Managed {
		return
	}
	s.losses = append(s.losses, loss{
		vm:           s.seen(slot),
		unattended:   s.controller == nil || s.now.Sub(s.hungUntil) < lastWarning,
		onlyLatePods: !slices.ContainsFunc(s.runningPods(slot), func(p *pod) bool { return !s.cameDespiteCordon(p) }),
	})
}

func (s *testWorld) checkEachLossWasReported() {
	atRisk, lost := s.eventsOf(fleet.ReasonNodeAtRisk), s.eventsOf(fleet.ReasonNodeLost)
	for _, l := range s.losses {
		about := func(e fleet.Event) bool { return e.Node.State.VM.ID == l.vm.ID }
		lossIsWarnedOf.expect(s, l, slices.ContainsFunc(atRisk, func(e fleet.Event) bool { return about(e) && e.Time.Before(l.vm.life.End) }))
		if s.faultless && s.now.Sub(l.vm.life.End) > 5*time.Minute {
			lossIsReported.expect(s, l, count(lost, about) == 1)
		}
	}
	for _, vm := range s.vms {
		for _, e := range lost {
			if e.Node.State.VM.ID == vm.ID {
				reportedLossIsTrue.expect(s, lossReport{vm, e.Time}, vm.life.Ending == Expired || vm.life.Ending == Preempted)
			}
		}
	}
}
