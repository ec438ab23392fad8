package notices

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/rig"
)

func (w *world) deleteNode(name string) {
	w.t.Helper()
	if err := w.Admin.CoreV1().Nodes().Delete(w.t.Context(), name, metav1.DeleteOptions{}); err != nil {
		w.t.Fatal(err)
	}
}

// scaleIn begins a terminate hook for a new node, whose drain waits for RemovePod("slow").
func (w *world) scaleIn(env ...string) (instance, *rig.Process) {
	w.t.Helper()
	node := w.addInstance("worker")
	w.AddPod("slow", "worker", rig.Lingering)
	controller := w.start(env...)
	w.deliver(w.aws.Terminating(node.group, node.id).Event(time.Now()))
	w.AwaitTerminating("slow")
	return node, controller
}

// awaitHeartbeats waits for more of them, which shows that the action is still open.
func (w *world) awaitHeartbeats(i instance, more int) {
	w.t.Helper()
	want := w.aws.Progress(i.id).Heartbeats + more
	w.Eventually("heartbeats", func() bool {
		p := w.aws.Progress(i.id)
		if p.Result != "" {
			w.t.Fatalf("the action got %s during the drain", p.Result)
		}
		return p.Heartbeats >= want
	})
}

// awaitContinue returns when the action was completed, once nothing is owed any more.
func (w *world) awaitContinue(i instance) time.Time {
	w.t.Helper()
	w.Eventually("the action to be completed", func() bool { return w.aws.Progress(i.id).Result != "" })
	w.Eventually("the ledger to owe nothing", func() bool { return len(w.Ledger().Hooks) == 0 })
	p := w.aws.Progress(i.id)
	if p.Result != "CONTINUE" {
		w.t.Fatalf("the action got %s", p.Result)
	}
	return p.Completed
}

func TestATerminateHookGetsHeartbeatsUntilTheDrainEnds(t *testing.T) {
	w := newWorld(t, rig.Options{})
	node, _ := w.scaleIn("HEARTBEAT_INTERVAL=1")
	w.awaitHeartbeats(node, 3)
	w.RemovePod("slow")
	w.awaitContinue(node)
	if completions, terminations := w.aws.Calls(asg.Complete), w.aws.Calls(asg.Terminate); len(completions) != 1 || len(terminations) > 0 {
		t.Errorf("completed %+v, and terminated %+v", completions, terminations)
	}
}

func TestTheEndOfTheDrainItselfCompletesTheHook(t *testing.T) {
	w := newWorld(t, rig.Options{})
	// No timer that could do it instead runs out while the test waits.
	node, _ := w.scaleIn("INTERVAL=1h", "HEARTBEAT_INTERVAL=1h", "DRAIN_TIMEOUT=1h")
	w.RemovePod("slow")
	w.awaitContinue(node)
	w.AwaitEvent("worker", string(fleet.ReasonHookCompleted))
}

func TestTheDelayIsCountedFromTheEndOfTheDrain(t *testing.T) {
	w := newWorld(t, rig.Options{})
	node, _ := w.scaleIn("COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS=3", "HEARTBEAT_INTERVAL=1")
	w.awaitHeartbeats(node, 2)
	emptied := time.Now()
	w.RemovePod("slow")
	if waited := w.awaitContinue(node).Sub(emptied); waited < 3*time.Second {
		t.Errorf("completed %s after the drain", waited)
	}
}

func TestAHookIsCompletedDespiteKillsAndFailures(t *testing.T) {
	w := newWorld(t, rig.Options{})
	node, controller := w.scaleIn("HEARTBEAT_INTERVAL=1")
	controller.Kill() // during the drain, with the message deleted
	controller = w.start("HEARTBEAT_INTERVAL=1")
	w.awaitHeartbeats(node, 2)

	w.aws.Fail(asg.Complete, asg.Unavailable())
	w.RemovePod("slow")
	controller.Eventually("a second failure", func() bool {
		return len(controller.Logs(rig.Entry{Reason: fleet.ReasonRetrying, Message: "complete lifecycle hook"})) >= 2
	})
	controller.Kill() // after the drain
	w.deleteNode("worker")
	w.aws.Mend(asg.Complete)
	w.start()
	w.awaitContinue(node)
}

func TestAHookIsCompletedWhenItsNodeVanishesDuringTheDrain(t *testing.T) {
	w := newWorld(t, rig.Options{})
	node, controller := w.scaleIn("INTERVAL=1h", "HEARTBEAT_INTERVAL=1h")
	w.deleteNode("worker")
	w.awaitContinue(node)
	controller.AwaitLog(rig.Entry{Host: "worker", Kind: fleet.ASGLifecycle, Result: fleet.Vanished})
}

func TestALaunchHookIsCompletedOnceItsNodeIsReady(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.AddBystander()
	w.useAWS()
	group := w.aws.Group(1, asg.ManagedTag)
	node := instance{"newcomer", group.Instances()[0], group.Name}
	controller := w.start("SQS_MSG_VISIBILITY_TIMEOUT_SEC=1", "DELETE_SQS_MSG_IF_NODE_NOT_FOUND=true")
	w.queue.Send(w.aws.Launching(node.group, node.id).Event(time.Now()))
	controller.AwaitLog(rig.Entry{Message: "Leaving a message"}) // it comes before the Node does

	joining := node.asNode()
	joining.Status.Conditions[0].Status = corev1.ConditionFalse
	w.AddNodes(t, joining)
	w.deliver()
	controller.AwaitPasses()
	if p := w.aws.Progress(node.id); p.Result != "" {
		t.Fatalf("the action got %s before the node was Ready", p.Result)
	}

	w.EditStatus("newcomer", func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionTrue })
	w.awaitContinue(node)
	w.wantInService("newcomer")
}
