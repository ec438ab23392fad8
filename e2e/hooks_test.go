package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/rig"
)

// scaleIn begins a terminate hook for a new node, whose drain waits for RemovePod("slow").
func scaleIn(r *rig.Rig, env ...string) (rig.Instance, *rig.Process) {
	r.T.Helper()
	node := r.AddInstance("worker")
	r.AddPod("slow", "worker", rig.SlowToExit)
	controller := r.StartWithoutLease(env...)
	r.Deliver(r.AWS.Terminating(node.Group, node.ID).Event(time.Now()))
	r.AwaitTerminating("slow")
	return node, controller
}

// awaitHeartbeats waits for more heartbeats, which shows that the action is still open.
func awaitHeartbeats(r *rig.Rig, i rig.Instance, more int) {
	r.T.Helper()
	want := r.AWS.Progress(i.ID).Heartbeats + more
	r.Eventually("heartbeats", func() bool {
		p := r.AWS.Progress(i.ID)
		if p.Result != "" {
			r.T.Fatalf("the lifecycle action got %s during the drain", p.Result)
		}
		return p.Heartbeats >= want
	})
}

func TestAHookIsCompletedDespiteKillsAndFailures(t *testing.T) {
	r := rig.New(t, rig.Options{})
	node, controller := scaleIn(r, "HEARTBEAT_INTERVAL=1")
	controller.Kill() // during the drain, with the message deleted
	controller = r.StartWithoutLease("HEARTBEAT_INTERVAL=1")
	awaitHeartbeats(r, node, 2)

	r.AWS.Fail(asg.Complete, asg.Unavailable())
	r.RemovePod("slow")
	controller.Eventually("a second failure", func() bool {
		return len(controller.Logs(rig.Entry{Reason: fleet.ReasonRetrying, Message: "complete lifecycle hook"})) >= 2
	})
	controller.Kill() // after the drain
	r.DeleteNode("worker")
	r.AWS.Mend(asg.Complete)
	r.StartWithoutLease()
	r.AwaitContinue(node)
}

func TestALaunchHookIsCompletedOnceItsNodeIsReady(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.UseAWS()
	group := r.AWS.Group(1, asg.ManagedTag)
	node := rig.Instance{Name: "newcomer", ID: group.Instances()[0], Group: group.Name}
	controller := r.StartWithoutLease(everySecond, "SQS_MSG_VISIBILITY_TIMEOUT_SEC=1", "DELETE_SQS_MSG_IF_NODE_NOT_FOUND=true")
	r.Queue.Send(r.AWS.Launching(node.Group, node.ID).Event(time.Now()))
	controller.AwaitLog(rig.Entry{Message: "Leaving a message"}) // The message arrives before the Node exists.

	joining := node.Node()
	joining.Status.Conditions[0].Status = corev1.ConditionFalse
	r.AddNodes(t, joining)
	r.Deliver()
	controller.AwaitReconciles()
	if p := r.AWS.Progress(node.ID); p.Result != "" {
		t.Fatalf("the lifecycle action got %s before the node was Ready", p.Result)
	}

	r.EditStatus("newcomer", func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionTrue })
	r.AwaitContinue(node)
	r.WantInService("newcomer")
}
