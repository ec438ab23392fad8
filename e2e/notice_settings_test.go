package e2e

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

func TestNodeTerminationHandlerVariablesKeepTheirMeaningOrCauseAWarning(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	_, nodes := r.AddGroup("spot", "stopping")
	r.AddPod("slow", "stopping", rig.SlowToExit, grace(600))
	controller := r.StartWithoutLease("POD_TERMINATION_GRACE_PERIOD=7", "ENABLE_SPOT_INTERRUPTION_DRAINING=false", "WORKERS=10")
	controller.AwaitLog(rig.Entry{Severity: "warning", Message: "WORKERS is aws-node-termination-handler's and is ignored"})

	r.Deliver(asg.Spot(nodes[0].ID, time.Now()), asg.StateChange(nodes[1].ID, "stopping", time.Now()))
	if grace := *r.AwaitTerminating("slow").DeletionGracePeriodSeconds; grace != 7 {
		t.Errorf("the pod got %d s of grace, want 7", grace)
	}
	controller.AwaitReconciles()
	r.WantInService("spot")
}

func TestAPDBBlocksATerminateHookUntilOurHeartbeatsEnd(t *testing.T) {
	r := rig.New(t, rig.Options{})
	node := r.AddInstance("worker")
	r.AddBlockedPod("blocked", "worker", rig.SlowToExit)
	controller := r.StartWithoutLease("NODE_TERMINATION_GRACE_PERIOD=2", "DRAIN_TIMEOUT=1h", "HEARTBEAT_INTERVAL=1", "HEARTBEAT_UNTIL=8")
	r.Deliver(r.AWS.Terminating(node.Group, node.ID).Event(time.Now()))

	completed := r.AwaitContinue(node)
	assert.InOrder(t, "the end of the heartbeats, then CONTINUE", r.Notices("worker", fleet.QueueNotices)[0].Seen.Add(8*time.Second), completed)
	controller.AwaitLog(rig.Entry{Reason: fleet.ReasonBudgetOverridden, Message: "default/blocked"})
	if grace := *r.AwaitTerminating("blocked").DeletionGracePeriodSeconds; grace < 1 || grace > 4 {
		t.Errorf("the pod got %d s of grace, want what is left of the drain's second half", grace)
	}
}
