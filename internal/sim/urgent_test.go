package sim

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// preempted returns a node with one pod, which the cloud takes at warningTime.
func preempted(t *testing.T) *testWorld {
	s, slot := oneNode(t, "", time.Hour)
	s.urgent = map[string]bool{slot.vm.ID: true}
	s.place(slot, fleet.Pod{Name: "web", Grace: 10 * time.Second}, time.Second)
	s.Preempt(slot.name)
	return s
}

func TestAnUrgentNoticeCancelsASlowLookupOnItsNode(t *testing.T) {
	s, slot := oneNode(t, "", due-time.Minute)
	s.urgent = map[string]bool{slot.vm.ID: true}
	s.place(slot, fleet.Pod{Name: "web", Grace: 10 * time.Second}, time.Second)
	s.failRequests("get VM", timeout)
	s.in(time.Minute+2*time.Second, func() { s.Preempt(slot.name) })
	s.runTo(2 * time.Minute)
	s.want(podActs, timedAct{at: time.Minute + 2*time.Second, what: actEvict, pod: "web", grace: 10 * time.Second})
}

func TestAPreemptedNodeIsDrainedAlthoughItCannotBeCordoned(t *testing.T) {
	for f, at := range map[fault]time.Duration{failure: 0, timeout: 3 * time.Second} {
		s := preempted(t)
		s.failRequests("patch Node", f)
		// The simulator runs one task at a time, so no other write may hang.
		s.edit(s.slots["n-1"], func(n *fleet.Node) { n.Scope.Managed = false })
		s.runTo(warningTime)
		s.want(podActs, timedAct{at: at, what: actEvict, pod: "web", grace: 10 * time.Second})
	}
}

func TestAPodWhoseEvictionHangsIsDeletedBeforeTheVMGoes(t *testing.T) {
	s := preempted(t)
	s.failRequests("evict pod", timeout)
	s.runTo(warningTime)
	// It is due 10 s before the deadline, and one more eviction gets 2 s.
	s.want(podActs, timedAct{at: 22 * time.Second, what: actDeletePod, pod: "web", grace: 10 * time.Second})
}

func TestATerminateHookGetsHeartbeatsAndIsCompletedAfterTheDrain(t *testing.T) {
	s, slot := oneNode(t, "", time.Hour)
	s.urgent = map[string]bool{slot.vm.ID: true}
	s.place(slot, fleet.Pod{Name: "web", Grace: 3 * time.Minute}, 150*time.Second)
	s.terminateWithHook(slot)
	s.runTo(10 * time.Minute)
	s.want([]string{actEvict, actHeartbeat, actCompleteHook, actDeleteVM},
		timedAct{what: actEvict, pod: "web", grace: 3 * time.Minute},
		timedAct{at: time.Minute, what: actHeartbeat}, timedAct{at: 2 * time.Minute, what: actHeartbeat},
		timedAct{at: 150 * time.Second, what: actCompleteHook})
	if len(s.ledger.Hooks) > 0 {
		t.Errorf("the hook is still in the ledger: %+v", s.ledger.Hooks)
	}
}

func TestAFailedPermissionCheckHoldsAnExpiryButNoCloudNotice(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.faults.findings = []fleet.Finding{{Verdict: fleet.Failure, Subject: "rbac: delete nodes", Stops: fleet.ReleaseWork}}
	s.pool(1, due)
	s.urgent = map[string]bool{s.slots["n-1"].vm.ID: true}
	s.runTo(time.Minute)
	if len(s.acts) > 0 || len(s.eventsOf(fleet.ReasonNodeProblem)) != 1 {
		t.Fatalf("want no act and one warning, got %v\n%s", s.acts, s.tail(""))
	}
	s.Preempt("n-1")
	s.runTo(time.Minute + time.Second)
	s.want(nodeActs, timedAct{at: time.Minute, what: actCordon})
}

func TestAnUrgentNoticeWithoutADeadlineWaitsOnlyBrieflyForItsCordon(t *testing.T) {
	s := preempted(t)
	s.failRequests("patch Node", timeout)
	s.edit(s.slots["n-1"], func(n *fleet.Node) {
		n.Scope.Managed, n.Notices = false, []fleet.Notice{{Kind: fleet.StateChange, Source: fleet.SourceSQS}}
	})
	s.runTo(warningTime)
	s.want(podActs, timedAct{at: 3 * time.Second, what: actEvict, pod: "web", grace: 10 * time.Second})
}

func TestAWriteThatKeepsFailingAfterAnUrgentDrainIsNotRepeatedInALoop(t *testing.T) {
	s := preempted(t)
	s.runTo(2 * time.Second)
	s.failRequests("patch Node", failure)
	s.runTo(warningTime)
	if retries := len(s.eventsOf(fleet.ReasonRetrying)); retries > 30 {
		t.Errorf("%d retries in %s", retries, warningTime)
	}
}

func TestAnExpiryDoesNotStartOnANodeThatTheCloudIsTaking(t *testing.T) {
	s, slot := oneNode(t, "", due)
	s.urgent = map[string]bool{slot.vm.ID: true}
	s.runTo(0)
	s.crash()
	s.edit(slot, func(n *fleet.Node) { n.Marks = n.Unmarked() })
	s.Preempt(slot.name)
	lookups := 0
	s.chooseFault = func(r request) fault {
		switch r.name {
		case "get VM":
			lookups++
		case "patch Node":
			return failure
		}
		return noFault
	}
	s.runTo(warningTime - time.Second)
	if lookups > 0 {
		t.Errorf("the VM was looked up %d times, which could delay the evictions", lookups)
	}
}
