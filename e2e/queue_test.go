package e2e

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/rig"
)

const queueMessages = "node_recycler_queue_messages_total"

func TestAMalformedMessageIsCountedLoggedAndBlocksNothing(t *testing.T) {
	r := rig.New(t, rig.Options{})
	node := r.AddInstance("worker")
	now := time.Now()
	spot := asg.Spot(node.ID, now)
	malformed := []string{"hello", "{}", "[1]", spot[:len(spot)/2], asg.SNS("hello"), asg.Spot("worker", now), asg.StateChange(node.ID, "asleep", now)}
	ignored := []string{asg.Trial(node.Group), asg.StateChange(node.ID, "running", now)}
	r.Queue.Send(malformed...)
	r.Queue.Send(ignored...)
	// Each delivery is counted, so no message may come back while it is still being handled.
	controller := r.StartWithoutLease("SQS_MSG_VISIBILITY_TIMEOUT_SEC=60")
	r.Deliver(spot)

	r.AwaitDrained("worker", fleet.SpotITN, fleet.SourceSQS)
	for result, want := range map[string]int{"malformed": len(malformed), "ignored": len(ignored), "stored": 1} {
		controller.Eventually("the count of "+result, func() bool { return controller.Metric(queueMessages, "result="+result) == float64(want) })
	}
	if logged := controller.Logs(rig.Entry{Severity: "warning", Message: "malformed"}); len(logged) != len(malformed) {
		t.Errorf("logged %+v", logged)
	}
}

func TestMessagesAboutOthersInstancesAreLeftAndTheirHooksUnanswered(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	gone := r.AddInstance("gone")
	r.DeleteNode("gone")
	theirs := r.AWS.Group(1, asg.ManagedTag)
	id, now := theirs.Instances()[0], time.Now()
	r.Queue.Send(asg.Spot(gone.ID, now), asg.Spot(id, now), r.AWS.Terminating(theirs.Name, id).Event(now))

	controller := r.StartWithoutLease("SQS_MSG_VISIBILITY_TIMEOUT_SEC=1")
	controller.Eventually("each message to come back", func() bool { return controller.Metric(queueMessages, "result=left") >= 6 })
	if logged := controller.Logs(rig.Entry{Message: "Leaving a message"}); len(logged) != 3 || r.Queue.Len() != 3 {
		t.Errorf("%d messages are on the queue, and the log has %+v", r.Queue.Len(), logged)
	}
	controller.Stop()

	r.StartWithoutLease("SQS_MSG_VISIBILITY_TIMEOUT_SEC=1", "DELETE_SQS_MSG_IF_NODE_NOT_FOUND=true")
	r.Deliver()
	if answers := append(r.AWS.Calls(asg.Complete), r.AWS.Calls(asg.Heartbeat)...); len(answers) > 0 || len(r.Ledger().Hooks) > 0 {
		t.Errorf("answered %+v, and the ledger has the hooks %+v", answers, r.Ledger().Hooks)
	}
}

func TestOnlyInstancesWithTheManagedTagAreDrained(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	usual := r.AddInstance("usual")
	custom, untagged := rig.Instance{Name: "custom", Group: "custom"}, rig.Instance{Name: "untagged", Group: "untagged"}
	custom.ID, untagged.ID = r.AWS.Group(1, "team/drain").Instances()[0], r.AWS.Group(1).Instances()[0]
	r.AddNodes(t, custom.Node(), untagged.Node())

	waiting := []string{"usual", "custom", "untagged"}
	for _, setting := range []string{"MANAGED_TAG=", "MANAGED_TAG=team/drain", "CHECK_TAG_BEFORE_DRAINING=false"} {
		controller := r.StartWithoutLease(setting)
		for _, i := range []rig.Instance{usual, custom, untagged} {
			r.Deliver(asg.StateChange(i.ID, "stopping", time.Now()))
		}
		r.AwaitDrained(waiting[0], fleet.StateChange, fleet.SourceSQS)
		if waiting = waiting[1:]; len(waiting) > 0 {
			controller.AwaitLog(rig.Entry{Severity: "warning", Message: "lacks the tag"})
			controller.Eventually("the count of untagged nodes", func() bool { return controller.Metric("node_recycler_queue_nodes", "tagged=false") == 2 })
		}
		r.WantInService(waiting...)
		controller.Stop()
		// moto keeps the stopped controller's long poll open, and would give it the next message.
		r.Queue = r.AWS.Queue()
	}
}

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
