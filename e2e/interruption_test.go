package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

func TestASpotWarningFromBothSourcesIsOneRetirement(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	_, nodes := r.AddGroup("a", "b")
	r.AddReplica("on-a", "a", rig.SlowToExit)
	r.AddReplica("on-b", "b")
	hook := newReceiver(t, http.StatusOK)
	controller := r.StartWithoutLease(everySecond, hook.setting())

	// Node a gets the notice from the metadata server first, and from the queue during its drain.
	r.StartEC2Agent("a", "spot")
	r.AwaitTerminating("on-a")
	r.Deliver(asg.Spot(nodes[0].ID, time.Now()), asg.Spot(nodes[1].ID, time.Now()))
	r.RemovePod("on-a")
	r.AwaitDrained("a", fleet.SpotITN, fleet.SourceIMDS)
	// Node b gets it from the metadata server after it is drained.
	r.AwaitDrained("b", fleet.SpotITN, fleet.SourceSQS)
	r.StartEC2Agent("b", "spot")
	r.AwaitNotice("b", fleet.AgentNotices)
	controller.AwaitReconciles()

	r.Eventually("the webhook's messages", func() bool { return len(hook.received()) >= 4 })
	var messages []string
	for _, m := range decode[struct{ Node, Reason, Kind, Source string }](t, hook.received()) {
		messages = append(messages, strings.Join([]string{m.Node, m.Reason, m.Kind, m.Source}, " "))
	}
	assert.SameElements(t, "the webhook's messages", messages, "a Ended SPOT_ITN imds", "a Started SPOT_ITN imds", "b Ended SPOT_ITN sqs", "b Started SPOT_ITN sqs")
	if got := r.Evictions(); !slices.Equal(got, []string{"on-a 201", "on-b 201"}) || len(r.AWS.Calls(asg.Terminate)) > 0 {
		t.Errorf("evicted %v, and terminated %v", got, r.AWS.Calls(asg.Terminate))
	}
}

// A queue's notices in particular must not all be reported as one kind.
func TestKindAndSourceAreReportedInLogsMetricsEventsAndThePlan(t *testing.T) {
	r := rig.New(t, rig.Options{})
	spot, stopping, scaledIn := r.AddInstance("spot"), r.AddInstance("stopping"), r.AddInstance("scaled-in")
	event, rebalanced := r.AddInstance("event"), r.AddInstance("rebalanced")
	r.AddInstance("event-imds")
	r.AddInstance("scaled-in-imds")
	r.Edit("scaled-in-imds", func(n *corev1.Node) { delete(n.Labels, "eks.amazonaws.com/nodegroup") }) // or EKS would drain it
	controller := r.StartWithoutLease("ENABLE_REBALANCE_DRAINING=true")

	now := time.Now()
	r.Deliver(
		asg.SNS(asg.Spot(spot.ID, now)), asg.StateChange(stopping.ID, "stopping", now), asg.Rebalance(rebalanced.ID, now),
		r.AWS.Terminating(scaledIn.Group, scaledIn.ID).Direct(now),
		asg.Health{Name: "reboot", Instances: []string{event.ID}, Start: fromNow(leadTime - time.Minute)}.Event(now),
	)
	r.StartEC2Agent("event-imds", "events", "--not-before", fromNow(leadTime-time.Minute).UTC().Format(time.RFC3339))
	r.StartEC2Agent("scaled-in-imds", "asglifecycle")

	tests := []struct {
		node, reason string
		kind         fleet.Kind
		source       fleet.Source
	}{
		{"spot", "SpotInterruption", fleet.SpotITN, fleet.SourceSQS},
		{"stopping", "StateChange", fleet.StateChange, fleet.SourceSQS},
		{"scaled-in", "ASGLifecycle", fleet.ASGLifecycle, fleet.SourceSQS},
		{"event", "ScheduledEvent", fleet.ScheduledEvent, fleet.SourceSQS},
		{"rebalanced", "RebalanceRecommendation", fleet.Rebalance, fleet.SourceSQS},
		{"event-imds", "ScheduledEvent", fleet.ScheduledEvent, fleet.SourceIMDS},
		{"scaled-in-imds", "ASGLifecycle", fleet.ASGLifecycle, fleet.SourceIMDS},
	}
	for _, tt := range tests {
		r.AwaitDrained(tt.node, tt.kind, tt.source)
	}
	plan := r.Plan()
	for _, tt := range tests {
		kind, source := string(tt.kind), string(tt.source)
		controller.AwaitLog(rig.Entry{Reason: fleet.ReasonStarted, Host: tt.node, Kind: tt.kind, Source: tt.source})
		controller.Eventually("the count of "+kind+" from "+source, func() bool {
			return controller.Metric("node_recycler_retirements_total", "kind="+kind, "source="+source, "result=drained") == 1
		})
		if got := r.AwaitEvent(tt.node, tt.reason).Annotations; got[fleet.Prefix+"kind"] != kind || got[fleet.Prefix+"source"] != source {
			t.Errorf("the Event on %s has the annotations %v", tt.node, got)
		}
		if row := plan[tt.node]; row.Kind != tt.kind || row.Source != tt.source {
			t.Errorf("the plan has %+v", row)
		}
	}
}

func TestAPreemptionEvictsAFullNodeAtOnceOutsideTheWindows(t *testing.T) {
	const size = 110
	r := rig.New(t, rig.Options{NoKubelet: true}) // No pod exits, so no eviction can wait for an earlier one.
	r.AddUnrelatedNode()
	r.AddNode("full", time.Hour)
	pods := make([]*corev1.Pod, size)
	for i := range pods {
		pods[i] = testenv.Running(testenv.Pod(fmt.Sprint("pod-", i), "full"))
		pods[i].Spec.TerminationGracePeriodSeconds = new(int64(600))
	}
	r.AddPods(t, pods...)
	metadata := r.Metadata()
	r.StartGCEAgent("full", metadata)
	controller := r.StartWithoutLease("WHITELIST_HOURS=" + hours(3*time.Hour, 5*time.Hour))

	r.Eventually("a long poll", func() bool { return metadata.Requests(gce.Preempted) >= 2 })
	r.AwaitPhase(rig.Unrelated, fleet.Planned)
	r.WantInService("full")

	metadata.Preempt()
	var left []corev1.Pod
	r.Eventually("every pod to be terminating", func() bool {
		left = testenv.Must(r.Admin.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{}))(t).Items
		return !slices.ContainsFunc(left, func(p corev1.Pod) bool { return p.DeletionTimestamp == nil })
	})
	for _, pod := range left {
		if grace := *pod.DeletionGracePeriodSeconds; grace != 120 {
			t.Errorf("%s got %d s of grace, and not the most that GKE gives", pod.Name, grace)
		}
	}
	if evictions := r.Evictions(); len(left) != size || len(evictions) != size {
		t.Errorf("%d pods are left after %d evictions, want %d of each", len(left), len(evictions), size)
	}
	controller.AwaitLog(rig.Entry{Reason: fleet.ReasonStarted, Host: "full", Kind: fleet.SpotITN, Source: fleet.SourceGCEMetadata})
	if asked := metadata.Requests(gce.Preempted); asked > 4 { // a poll lasts a minute
		t.Errorf("the agent has asked %d times, and there was only one change", asked)
	}
	if asked := r.Compute.Requests(gce.Delete); len(asked) > 0 {
		t.Errorf("asked to delete a VM that the cloud is taking: %+v", asked)
	}
}

func TestHiddenMetadataIsReportedAndMakesTheAgentNotReady(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddStandardNode("gpu")
	metadata := r.Metadata()
	metadata.Announce(windowAt(fromNow(leadTime - time.Minute)))
	agent := r.StartGCEAgent("gpu", metadata)
	r.StartWithoutLease()
	r.AwaitDrained("gpu", fleet.ScheduledEvent, fleet.SourceGCEMetadata)

	metadata.Hide(true)
	for _, feed := range []string{"gce-preemption", "gce-maintenance", "gce-upcoming-maintenance"} {
		agent.AwaitLog(rig.Entry{Severity: "error", Message: feed, Error: "Workload Identity: run the agent with hostNetwork: true"})
	}
	if agent.Ready() || !r.Cordoned("gpu") {
		t.Fatalf("the agent is ready: %t; the node is cordoned: %t", agent.Ready(), r.Cordoned("gpu"))
	}

	metadata.Announce(gce.Maintenance{})
	metadata.Hide(false)
	r.AwaitUncordoned("gpu")
	agent.AwaitReady()
}
