package notices

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/rig"
)

func TestARebalanceRecommendationDoesOnlyWhatWasAskedFor(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.AddBystander()
	_, nodes := w.addGroup("first", "second")
	w.AddPod("web", "first")
	w.ec2Agent("first", "spot", "--mock-delay-sec=3600") // which holds back only the interruption
	if notice := w.awaitNotice("first", fleet.AgentNotices); notice.Kind != fleet.Rebalance {
		t.Fatalf("the agent has stored %+v", notice)
	}

	controller := w.start()
	controller.AwaitPasses()
	w.wantInService("first")
	controller.Stop()

	controller = w.start("ENABLE_REBALANCE_MONITORING=true")
	controller.AwaitLog(rig.Entry{Host: "first", Kind: fleet.Rebalance, Source: fleet.SourceIMDS, Result: fleet.Cordoned})
	w.wantRunning("web")
	controller.Stop()

	controller = w.start("ENABLE_REBALANCE_DRAINING=true")
	controller.AwaitLog(rig.Entry{Host: "first", Kind: fleet.Rebalance, Result: fleet.Drained})
	w.deliver(asg.Rebalance(nodes[1].id, time.Now()))
	controller.AwaitPasses()
	w.wantInService("second") // the first has used up the budget
	if w.Pod("web") != nil || len(w.aws.Calls(asg.Terminate)) > 0 {
		t.Errorf("the pod is gone: %t; terminated %+v", w.Pod("web") == nil, w.aws.Calls(asg.Terminate))
	}
}

func TestCordonOnlyEvictsNothingAndStillCompletesTheHook(t *testing.T) {
	w := newWorld(t, rig.Options{})
	_, nodes := w.addGroup("spot", "scaled-in")
	w.AddPod("on-spot", "spot")
	w.AddPod("on-scaled-in", "scaled-in")
	controller := w.start("CORDON_ONLY=true")
	w.deliver(asg.Spot(nodes[0].id, time.Now()), w.aws.Terminating(nodes[1].group, nodes[1].id).Event(time.Now()))
	w.awaitContinue(nodes[1])
	for _, i := range nodes {
		controller.AwaitLog(rig.Entry{Host: i.node, Result: fleet.Cordoned})
		if w.wantRunning("on-" + i.node); !w.Cordoned(i.node) {
			t.Errorf("%s is not cordoned", i.node)
		}
	}
}

func TestTheHandlersVariablesKeepTheirMeaningsOrDrawAWarning(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.AddBystander()
	_, nodes := w.addGroup("spot", "stopping")
	w.AddPod("slow", "stopping", rig.Lingering, func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(600)) })
	controller := w.start("POD_TERMINATION_GRACE_PERIOD=7", "ENABLE_SPOT_INTERRUPTION_DRAINING=false", "TAINT_NODE=true")
	controller.AwaitLog(rig.Entry{Severity: "warning", Message: "TAINT_NODE is aws-node-termination-handler's and is ignored"})

	w.deliver(asg.Spot(nodes[0].id, time.Now()), asg.StateChange(nodes[1].id, "stopping", time.Now()))
	if grace := *w.AwaitTerminating("slow").DeletionGracePeriodSeconds; grace != 7 {
		t.Errorf("the pod got %d s of grace, want 7", grace)
	}
	controller.AwaitPasses()
	w.wantInService("spot")
}

func TestTheNodesGraceEndsADrainThatABudgetBlocks(t *testing.T) {
	w := newWorld(t, rig.Options{})
	node := w.addInstance("worker")
	w.AddPod("guarded", "worker", rig.Lingering)
	w.SetBudget("guarded", 0)
	controller := w.start("NODE_TERMINATION_GRACE_PERIOD=4", "DRAIN_TIMEOUT=1h")
	w.deliver(w.aws.Terminating(node.group, node.id).Event(time.Now()))

	completed := w.awaitContinue(node)
	if took := completed.Sub(w.State("worker").Retirement.Started); took < 4*time.Second {
		t.Errorf("the drain was given %s, want 4 s", took)
	}
	controller.AwaitLog(rig.Entry{Reason: fleet.ReasonPodDeleted, Message: "default/guarded"})
	if grace := *w.AwaitTerminating("guarded").DeletionGracePeriodSeconds; grace < 1 || grace > 2 {
		t.Errorf("the pod got %d s of grace, want what is left of the drain's second half", grace)
	}
}
