package kube

import (
	"context"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

func TestEventsAreRecordedOnTheNodeOrTheConfigMap(t *testing.T) {
	f, ctx := newFixture(t, "a"), t.Context()
	ok(t, f.client.PublishSettings(ctx, "{}"))
	n, r := must(f.client.GetNode(ctx, "a"))(t), f.client.Events(ctx)
	r.flush = time.Minute
	r.Record(fleet.Event{Node: n, Reason: fleet.ReasonPlanned})
	r.Record(fleet.Event{Node: n, Reason: fleet.ReasonStarted, Kind: fleet.SpotITN, Source: fleet.SourceSQS, Message: "Draining"})
	r.Record(fleet.Event{Node: n, Reason: fleet.ReasonRetrying, Warning: true, Message: "First"})
	r.Record(fleet.Event{Node: n, Reason: fleet.ReasonRetrying, Warning: true, Repeat: true, Message: "Again"})
	r.Record(fleet.Event{Reason: fleet.ReasonReplacementLate, Warning: true, Pool: "p", Message: "Late"})
	r.Close()
	r.Record(fleet.Event{Node: n, Reason: fleet.ReasonEnded})

	var got []string
	for _, e := range must(f.Admin.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "source=" + Name}))(t).Items {
		got = append(got, strings.Join([]string{e.InvolvedObject.Kind, e.Type, e.Reason, e.Annotations["node-recycler/kind"], e.Message}, "|"))
	}
	slices.Sort(got)
	equal(t, "events", got, []string{
		"ConfigMap|Warning|ReplacementLate||Late (pool p)",
		"Node|Normal|SpotInterruption|SPOT_ITN|Draining (kind SPOT_ITN, source sqs)",
		"Node|Warning|Retrying||First",
	})

	t.Run("kubectl describe", func(t *testing.T) {
		testenv.Need(t, "kubectl")
		out := string(must(exec.CommandContext(ctx, "kubectl", "--kubeconfig", f.Kubeconfig, "--cache-dir", t.TempDir(), "-n", home, "describe", "node/a", "configmap/"+Name).Output())(t))
		if !strings.Contains(out, "SpotInterruption") || !strings.Contains(out, "ReplacementLate") {
			t.Errorf("an Event is missing from:\n%s", out)
		}
	})
}

func TestRecordingNeverWaitsForTheServer(t *testing.T) {
	f := newFixture(t)
	f.proxy.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
	r, done := f.client.Events(t.Context()), make(chan struct{})
	go func() {
		defer close(done)
		for range 2 * eventQueue {
			r.Record(fleet.Event{Node: &fleet.Node{Name: "a"}, Reason: fleet.ReasonDrained})
		}
		r.Close()
	}()
	f.await("recording and closing to end", done)
}

func TestPodsEventsDoNotCrowdOutThoseOfNodes(t *testing.T) {
	f := newFixture(t)
	f.hold("POST /api/v1/namespaces/shop/events")
	r, node := f.client.Events(t.Context()), &fleet.Node{Name: "a"}
	r.flush = 0
	defer r.Close()
	for range podEventQueue + 10 {
		r.Record(fleet.Event{Node: node, Pod: &fleet.Pod{Namespace: "shop", Name: "web"}, Reason: fleet.ReasonDrained})
	}
	r.Record(fleet.Event{Node: node, Reason: fleet.ReasonDrained})
	f.eventually("the node's Event", func() bool { return f.count("create", "events") > 0 })
	equal(t, "warnings", f.warnings(), []string{"Dropping Kubernetes Events: the API server is not keeping up"})
}

func TestARefusedEventIsAWarningOnceUntilAnotherIsRecorded(t *testing.T) {
	f := newFixture(t)
	r := f.client.Events(t.Context())
	defer r.Close()
	for _, name := range []string{"missing-1", "missing-2", "default", "missing-3"} {
		r.write(t.Context(), f.client.kubernetesEvent(fleet.Event{
			Node: &fleet.Node{Name: "a"}, Pod: &fleet.Pod{Namespace: name, Name: name}, Reason: fleet.ReasonDrained, Time: noon,
		}))
	}
	equal(t, "warnings", f.warnings(), []string{"Event Drained on missing-1 was not recorded", "Event Drained on missing-3 was not recorded"})
}

func TestAnEventThatIsRaisedDuringShutdownIsRecorded(t *testing.T) {
	f := newFixture(t)
	ctx, stop := context.WithCancel(t.Context())
	r := f.client.Events(ctx)
	r.flush = time.Minute
	stop()
	time.Sleep(100 * time.Millisecond) // Anything that the end of ctx starts has time to run.
	r.Record(fleet.Event{Node: &fleet.Node{Name: "a"}, Reason: fleet.ReasonDrained})
	r.Close()
	equal(t, "events", f.count("create", "events"), 1)
}

func TestTheOwnerOfADisruptedWorkloadGetsAWarningThatNamesNoOtherNamespace(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	r, node := f.client.Events(ctx), &fleet.Node{Name: "a"}
	r.flush = time.Minute
	record := func(reason fleet.Reason, disruptions ...fleet.Disruption) {
		r.Record(fleet.Event{Node: node, Reason: reason, Warning: true, Message: "About kube-public/job-1 and others", Disruptions: disruptions})
	}
	of := func(reason fleet.Reason, kind, name string) fleet.Disruption {
		return fleet.Disruption{
			Reason: reason, Block: fleet.Block{Pod: "kube-system/" + name + "-0", By: "disruption budget db"}, Seconds: 12,
			Workload: fleet.WorkloadID{Namespace: "kube-system", Kind: kind, Name: name},
		}
	}
	down := of(fleet.ReasonWorkloadDown, fleet.KindDeployment, "web")
	record(down.Reason, down)
	record(fleet.ReasonEnded, down)
	record(fleet.ReasonBudgetOverridden, of(fleet.ReasonBudgetOverridden, fleet.KindStatefulSet, "db"))
	record(fleet.ReasonNoRoom, of(fleet.ReasonNoRoom, "Rollout", "api"))
	record(fleet.ReasonJobInterrupted, of(fleet.ReasonJobInterrupted, "Job", "report"))
	record(fleet.ReasonPodsNotDrained,
		fleet.Disruption{Reason: fleet.ReasonPodsNotDrained, Block: fleet.Block{Pod: "kube-system/bare"}},
		fleet.Disruption{Reason: fleet.ReasonPodsNotDrained, Block: fleet.Block{Pod: "kube-public/job-1"}})
	r.Close()

	var got []string
	for _, e := range must(f.Admin.CoreV1().Events("kube-system").List(ctx, metav1.ListOptions{FieldSelector: "source=" + Name}))(t).Items {
		got = append(got, strings.Join([]string{e.InvolvedObject.Kind, e.InvolvedObject.Name, e.Type, e.Reason, e.Message}, "|"))
	}
	slices.Sort(got)
	equal(t, "events", got, []string{
		"Deployment|web|Warning|WorkloadDown|Deployment kube-system/web had no Ready pod for 12 s, after pod kube-system/web-0 was stopped on node a",
		"Job|report|Warning|JobInterrupted|Pod kube-system/report-0 was stopped before it had finished, because it had to leave node a",
		"Pod|bare|Warning|PodsNotDrained|Pod kube-system/bare was not drained from node a, and stops with the VM",
		"Rollout|api|Warning|NoRoom|Pod kube-system/api-0 has to leave node a, and no other node has room for it",
		"StatefulSet|db|Warning|BudgetOverridden|Pod kube-system/db-0 was deleted from node a although it was blocked by disruption budget db",
	})

	t.Run("kubectl events", func(t *testing.T) {
		testenv.Need(t, "kubectl")
		out := string(must(exec.CommandContext(ctx, "kubectl", "--kubeconfig", f.Kubeconfig, "--cache-dir", t.TempDir(), "-n", "kube-system", "events", "--for", "deployment/web").Output())(t))
		if !strings.Contains(out, "WorkloadDown") {
			t.Errorf("the Event is missing from:\n%s", out)
		}
	})
}
