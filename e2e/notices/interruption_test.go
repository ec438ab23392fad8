package notices

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

// receiver returns a webhook's URL, and its messages as "node reason kind source".
func receiver(t *testing.T) (url string, received func() []string) {
	var mu sync.Mutex
	var messages []string
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var m struct{ Node, Reason, Kind, Source string }
		if err := json.NewDecoder(r.Body).Decode(&m); err != nil {
			t.Errorf("webhook: %v", err)
		}
		mu.Lock()
		defer mu.Unlock()
		messages = append(messages, strings.Join([]string{m.Node, m.Reason, m.Kind, m.Source}, " "))
	}))
	t.Cleanup(server.Close)
	return server.URL, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Sorted(slices.Values(messages))
	}
}

func TestASpotWarningFromBothSourcesIsOneRetirement(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.AddBystander()
	_, nodes := w.addGroup("a", "b")
	w.AddPod("on-a", "a", rig.Lingering)
	w.AddPod("on-b", "b")
	url, received := receiver(t)
	controller := w.start("WEBHOOK_URL=" + url)

	// One hears from the metadata first, and from the queue during its drain.
	w.ec2Agent("a", "spot")
	w.AwaitTerminating("on-a")
	w.deliver(asg.Spot(nodes[0].id, time.Now()), asg.Spot(nodes[1].id, time.Now()))
	w.RemovePod("on-a")
	w.awaitDrained("a", fleet.SpotITN, fleet.SourceIMDS)
	// The other hears from the metadata once it is drained.
	w.awaitDrained("b", fleet.SpotITN, fleet.SourceSQS)
	w.ec2Agent("b", "spot")
	w.awaitNotice("b", fleet.AgentNotices)
	controller.AwaitPasses()

	w.Eventually("the webhook's messages", func() bool { return len(received()) >= 4 })
	want := []string{"a Ended SPOT_ITN imds", "a Started SPOT_ITN imds", "b Ended SPOT_ITN sqs", "b Started SPOT_ITN sqs"}
	if diff := cmp.Diff(want, received()); diff != "" {
		t.Errorf("the webhook's messages (-want +got):\n%s", diff)
	}
	if got := w.Evictions(); !slices.Equal(got, []string{"on-a 201", "on-b 201"}) || len(w.aws.Calls(asg.Terminate)) > 0 {
		t.Errorf("evicted %v, and terminated %v", got, w.aws.Calls(asg.Terminate))
	}
}

// A queue's notices in particular must not all be reported as one kind.
func TestKindAndSourceAreToldApartEverywhere(t *testing.T) {
	w := newWorld(t, rig.Options{})
	spot, stopping, scaledIn := w.addInstance("spot"), w.addInstance("stopping"), w.addInstance("scaled-in")
	event, rebalanced := w.addInstance("event"), w.addInstance("rebalanced")
	w.addInstance("event-imds")
	w.addInstance("scaled-in-imds")
	controller := w.start("ENABLE_REBALANCE_DRAINING=true")

	now := time.Now()
	w.deliver(
		asg.SNS(asg.Spot(spot.id, now)), asg.StateChange(stopping.id, "stopping", now), asg.Rebalance(rebalanced.id, now),
		w.aws.Terminating(scaledIn.group, scaledIn.id).Direct(now),
		asg.Health{Name: "reboot", Instances: []string{event.id}, Start: in(lead - time.Minute)}.Event(now),
	)
	w.ec2Agent("event-imds", "events", "--not-before", in(lead-time.Minute).UTC().Format(time.RFC3339))
	w.ec2Agent("scaled-in-imds", "asglifecycle")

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
		w.awaitDrained(tt.node, tt.kind, tt.source)
	}
	plan := w.plan()
	for _, tt := range tests {
		kind, source := string(tt.kind), string(tt.source)
		controller.AwaitLog(rig.Entry{Reason: fleet.ReasonStarted, Host: tt.node, Kind: tt.kind, Source: tt.source})
		controller.Eventually("the count of "+kind+" from "+source, func() bool {
			return controller.Metric(retirements, "kind="+kind, "source="+source, "result=drained") == 1
		})
		if got := w.AwaitEvent(tt.node, tt.reason).Annotations; got[fleet.Prefix+"kind"] != kind || got[fleet.Prefix+"source"] != source {
			t.Errorf("the Event on %s has the annotations %v", tt.node, got)
		}
		if row := plan[tt.node]; row.Kind != tt.kind || row.Source != tt.source {
			t.Errorf("the plan has %+v", row)
		}
	}
}

func TestAPreemptionEvictsAFullNodeAtOnceWhateverTheCalendarSays(t *testing.T) {
	const size = 110
	w := newWorld(t, rig.Options{NoKubelet: true}) // so no eviction can have waited for a pod to leave
	w.AddBystander()
	w.AddNode("full", time.Hour)
	pods := make([]*corev1.Pod, size)
	for i := range pods {
		pods[i] = testenv.Running(testenv.Pod(fmt.Sprint("pod-", i), "full"))
		pods[i].Spec.TerminationGracePeriodSeconds = new(int64(600))
	}
	w.AddPods(t, pods...)
	metadata := w.metadata()
	w.gceAgent("full", metadata)
	controller := w.start("WHITELIST_HOURS=" + in(3*time.Hour).UTC().Format("15:04") + "-" + in(5*time.Hour).UTC().Format("15:04"))

	w.Eventually("a long poll", func() bool { return metadata.Requests(gce.Preempted) >= 2 })
	controller.AwaitPasses()
	if asked := metadata.Requests(gce.Preempted); asked > 3 { // a poll lasts a minute
		t.Errorf("the agent has asked %d times while nothing changed", asked)
	}
	w.wantInService("full")

	metadata.Preempt()
	var left []corev1.Pod
	w.Eventually("every pod to be terminating", func() bool {
		left = testenv.Must(w.Admin.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{}))(t).Items
		return !slices.ContainsFunc(left, func(p corev1.Pod) bool { return p.DeletionTimestamp == nil })
	})
	for _, pod := range left {
		if grace := *pod.DeletionGracePeriodSeconds; grace < 1 || grace > 30 {
			t.Errorf("%s got %d s of grace, with 30 s of notice", pod.Name, grace)
		}
	}
	if evictions := w.Evictions(); len(left) != size || len(evictions) != size {
		t.Errorf("%d pods are left after %d evictions, want %d of each", len(left), len(evictions), size)
	}
	controller.AwaitLog(rig.Entry{Reason: fleet.ReasonStarted, Host: "full", Kind: fleet.SpotITN, Source: fleet.SourceGCEMetadata})
	if asked := w.Compute.Requests(gce.Delete); len(asked) > 0 {
		t.Errorf("asked to delete a VM that the cloud is taking: %+v", asked)
	}
}

func TestHiddenMetadataIsReportedAndNeverReadAsNoNotice(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.AddBystander()
	w.addStandard("gpu")
	metadata := w.metadata()
	metadata.Announce(windowAt(in(lead - time.Minute)))
	agent := w.gceAgent("gpu", metadata)
	controller := w.start()
	w.awaitDrained("gpu", fleet.ScheduledEvent, fleet.SourceGCEMetadata)

	hidden := func(agent *rig.Process) {
		t.Helper()
		for _, feed := range []string{"gce-preemption", "gce-maintenance", "gce-upcoming-maintenance"} {
			agent.AwaitLog(rig.Entry{Severity: "error", Message: feed, Error: "Workload Identity: run the agent with hostNetwork: true"})
		}
		controller.AwaitPasses()
		if agent.Ready() || !w.Cordoned("gpu") {
			t.Fatalf("the agent is ready: %t; the node is cordoned: %t", agent.Ready(), w.Cordoned("gpu"))
		}
	}
	metadata.Hide(true)
	hidden(agent)
	agent.Kill()
	agent = w.gceAgent("gpu", metadata) // which has never seen the keys
	hidden(agent)

	metadata.Announce(gce.Maintenance{})
	metadata.Hide(false)
	w.awaitUncordoned("gpu")
	agent.Eventually("the agent to be ready", agent.Ready)
}
