package e2e

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

func warningsCounted(p *rig.Process, reason fleet.Reason) float64 {
	return p.Metric("node_recycler_warnings_total", "reason="+string(reason))
}

func TestAPersonsCordonThatWillCostAnotherNodeItsDeadlineIsReported(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("old", 23*time.Hour)
	for i := range 9 {
		r.AddNode(fmt.Sprint("web-", i), time.Hour)
	}
	controller := r.StartForCommands()
	r.AwaitPhase("old", fleet.Planned)
	assert.Equal(t, "warnings before the cordon", warningsCounted(controller, fleet.ReasonNodeAtRisk), 0)

	r.Edit("web-3", func(n *corev1.Node) { n.Spec.Unschedulable = true })
	atRisk := rig.Entry{Severity: "warning", Reason: fleet.ReasonNodeAtRisk, Host: "old"}
	assert.Contains(t, controller.AwaitLog(atRisk).Message, "web-3")
	assert.Contains(t, r.AwaitEvent("old", "NodeAtRisk").Message, "web-3")
	controller.AwaitReconciles()
	assert.Equal(t, "warnings about the node", len(controller.Logs(atRisk)), 1)
	assert.Equal(t, "warnings counted", warningsCounted(controller, fleet.ReasonNodeAtRisk), float64(len(controller.Logs(rig.Entry{Reason: fleet.ReasonNodeAtRisk}))))
	assert.Equal(t, "its start in the plan", r.Plan()["old"].Start, time.Time{})

	r.Edit("web-3", func(n *corev1.Node) { n.Spec.Unschedulable = false })
	r.Eventually("the plan to have a start again", func() bool { return !controller.Plan()["old"].Start.IsZero() })
}

func TestANodeThatTheCloudTakesIsReportedOnceWithoutAnAgent(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.RegisterReplacements()
	lost := []string{"stopped", "deleted", "rebuilt"}
	for _, name := range lost {
		r.Add(rig.Machine{Name: name, Age: 5 * time.Hour, Pool: name})
		r.AddPod("on-"+name, name)
	}
	r.Add(due("recycled"), rig.Machine{Name: "only-unready", Age: 5 * time.Hour})
	first := r.StartWithoutLease()
	first.AwaitEnd("recycled", fleet.Recycled)

	setCondition(r, "only-unready", corev1.NodeReady, corev1.ConditionUnknown, 0)
	r.Compute.Update("stopped", func(vm *gce.VM) { vm.Status = "TERMINATED" })
	setCondition(r, "stopped", corev1.NodeReady, corev1.ConditionUnknown, 0)
	r.Compute.Remove("deleted")
	r.DeleteNode("deleted")
	r.Compute.Add(gce.VM{Name: "rebuilt", Started: fromNow(0), Preemptible: true, Group: "rebuilt"})
	setCondition(r, "rebuilt", corev1.NodeReady, corev1.ConditionUnknown, 0)
	for _, name := range lost {
		r.AwaitEvent(name, "NodeLost")
	}
	// The Node of a stopped VM is deleted later, which is not a second loss.
	r.DeleteNode("rebuilt")
	first.AwaitReconciles()
	assert.Equal(t, "losses counted", warningsCounted(first, fleet.ReasonNodeLost), 3)
	first.Kill()

	second := r.StartWithoutLease()
	second.AwaitReconciles()
	r.DeleteNode("stopped")
	second.AwaitReconciles()
	var reported []string
	for _, controller := range []*rig.Process{first, second} {
		for _, e := range controller.Logs(rig.Entry{Severity: "warning", Reason: fleet.ReasonNodeLost}) {
			reported = append(reported, e.Host)
		}
	}
	assert.SameElements(t, "nodes reported as lost", reported, lost...)
}
