package e2e

import (
	"testing"
	"time"

	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/rig"
)

func TestNodeTerminationHandlerVariablesKeepTheirMeaningOrCauseAWarning(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	_, nodes := r.AddGroup("spot", "stopping")
	r.AddPod("slow", "stopping", rig.SlowToExit, grace(600))
	controller := r.StartWithoutLease("POD_TERMINATION_GRACE_PERIOD=7", "ENABLE_SPOT_INTERRUPTION_DRAINING=false", "WORKERS=10")
	controller.AwaitLog(rig.Entry{Severity: "warning", Message: "WORKERS is aws-node-termination-handler's and is ignored"})

	// The spot warning is stored first, so the plan that drains the other node has seen it.
	r.Deliver(asg.Spot(nodes[0].ID, time.Now()))
	r.Deliver(asg.StateChange(nodes[1].ID, "stopping", time.Now()))
	if grace := *r.AwaitTerminating("slow").DeletionGracePeriodSeconds; grace != 7 {
		t.Errorf("the pod got %d s of grace, want 7", grace)
	}
	r.WantInService("spot")
}
