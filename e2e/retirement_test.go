package e2e

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

func TestReplicasMoveOneAtATimeAndTheVMIsDeletedBeforeTheNode(t *testing.T) {
	r := rig.New(t, rig.Options{Workloads: true})
	ctx := t.Context()
	r.AddNode("old", day-4*time.Minute)
	r.SetStockout(testenv.Pool, true)
	web := testenv.Deployment("web", 2)
	web.Spec.Template.Annotations[testenv.ReadyAfter] = "2s"
	changes := r.Watch("pods")
	testenv.Must(r.Admin.AppsV1().Deployments("default").Create(ctx, web, metav1.CreateOptions{}))(t)
	budgets := r.Admin.PolicyV1().PodDisruptionBudgets("default")
	testenv.Must(budgets.Create(ctx, testenv.Budget("web", 1), metav1.CreateOptions{}))(t)
	r.Eventually("both replicas to be ready", func() bool {
		return testenv.Must(budgets.Get(ctx, "web", metav1.GetOptions{}))(t).Status.DisruptionsAllowed == 1
	})
	r.AddNode("spare", time.Hour)

	p := r.Start("WHITELIST_HOURS=" + hours(-time.Hour, time.Hour))
	p.AwaitEnd("old", fleet.Recycled)

	assert.Equal(t, "where replicas were ready", readyReplicas(t, changes), []string{"old", "old old", "old old spare", "old spare", "old spare spare", "spare spare"})
	var accepted []testenv.Request
	for _, q := range r.Writes("pods/eviction") {
		if q.Code == 201 {
			accepted = append(accepted, q)
		}
	}
	assert.Equal(t, "evictions accepted", len(accepted), 2)
	for _, q := range r.RequestsTo("delete", "pods") {
		assert.Contains(t, q.Name, "placeholder")
	}
	r.WantCordons("old")
	r.WantVMDeletions("old")
	deletion := r.Compute.Deletions()[0]
	assert.InOrder(t, "the last eviction, then the VM", accepted[len(accepted)-1].Time, deletion.Requested)
	assert.InOrder(t, "the VM, then the Node", deletion.Done, r.RequestsTo("delete", "nodes")[0].Time)
	assert.Equal(t, "the Node", r.Node("old"), nil)
}

// readyReplicas follows pods until two are ready on the spare node, and returns
// the nodes of the ready ones at each change.
func readyReplicas(t *testing.T, changes watch.Interface) []string {
	t.Helper()
	defer time.AfterFunc(testenv.Patience, changes.Stop).Stop()
	ready, steps := map[string]string{}, []string{""}
	for e := range changes.ResultChan() {
		pod, ok := e.Object.(*corev1.Pod)
		if !ok {
			break
		}
		delete(ready, pod.Name)
		if pod.Namespace != rig.Namespace && testenv.PodReady(pod) && pod.DeletionTimestamp == nil && e.Type != watch.Deleted {
			ready[pod.Name] = pod.Spec.NodeName
		}
		step := strings.Join(slices.Sorted(maps.Values(ready)), " ")
		if steps = append(steps, step); step == "spare spare" {
			break
		}
	}
	return slices.Compact(steps)[1:]
}

func TestARetirementShowsInEventsLogsAndMetrics(t *testing.T) {
	r := rig.New(t, rig.Options{})
	vm := r.Add(due("old"))[0]
	r.SetStockout("old", true)
	r.AddUnrelatedNode()
	r.AddReplica("web", "old", rig.SlowToExit)
	p := r.Start(noScheduler)

	r.AwaitTerminating("web")
	p.Eventually("the node's series", func() bool {
		return p.Metric("node_recycler_retirement_started_timestamp_seconds", "node=old", "phase=draining") > 0
	})
	assert.Equal(t, "its deadline", p.Series("node_recycler_node_deadline_timestamp_seconds", "node=old"), []float64{float64(vm.Started.Add(day).Unix())})
	assert.Equal(t, "open windows", p.Metric("node_recycler_window_open", "pool=old"), 1)
	assert.Equal(t, "deletions logged too early", p.Logs(rig.Entry{Message: "Node deleted"}), nil)

	r.RemovePod("web")
	deleted := p.AwaitLog(rig.Entry{Message: "Node deleted"})
	deleted.Time, deleted.Start, deleted.Version = time.Time{}, time.Time{}, ""
	assert.Equal(t, "the log entry", deleted, rig.Entry{
		Severity: "info", Message: "Node deleted", App: "node-recycler", Host: "old", Pool: "old",
		Reason: fleet.ReasonNodeDeleted, Kind: fleet.Expiry, Source: fleet.SourceAge, Deadline: vm.Started.Add(day),
	})

	for _, reason := range []string{"Expiry", "Drained", "VMDeleted", "NodeDeleted", "Ended"} {
		r.AwaitEvent("old", reason) // They are written in parallel.
	}
	var reasons []string
	for _, e := range r.Events("old") {
		reasons = append(reasons, e.Type+" "+e.Reason)
	}
	assert.SameElements(t, "Events", reasons, "Normal Expiry", "Normal Drained", "Normal VMDeleted", "Normal NodeDeleted", "Normal Ended")

	p.Eventually("the node's series to go", func() bool {
		_, metrics := p.Get("/metrics")
		return strings.Contains(metrics, `node="unrelated"`) && !strings.Contains(metrics, `node="old"`)
	})
	assert.Equal(t, "retirements", p.Metric("node_recycler_retirements_total"), 1)
	assert.Equal(t, "recycled", p.Metric("node_recycler_retirements_total", "kind=EXPIRY", "source=age", "result=recycled"), 1)
	assert.Equal(t, "drains", p.Metric("node_recycler_drain_duration_seconds_count", "kind=EXPIRY"), 1)
}

func TestADeleteOnlyRoleUsesTheAgeAndInstanceIDOfTheNode(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Compute.SetRole(gce.DeleteOnlyRole())
	vm := r.AddNode("old", 0)
	r.SetStockout(testenv.Pool, true)
	r.Backdate(t, "old", time.Now().Add(-rig.Due))
	p := r.Start()

	p.AwaitEnd("old", fleet.Recycled)
	r.WantVMDeletions("old")
	assert.Equal(t, "the VM named", r.Compute.Requests(gce.Delete)[0].Target, strconv.FormatUint(vm.ID, 10))
	assert.Equal(t, "the Node", r.Node("old"), nil)
	warnings := slices.DeleteFunc(p.Logs(rig.Entry{Severity: "warning"}), func(e rig.Entry) bool { return e.Reason == fleet.ReasonLimitedRole })
	assert.Equal(t, "warnings of the role", len(p.Logs(rig.Entry{Reason: fleet.ReasonLimitedRole})), 1)
	assert.Equal(t, "other warnings", warnings, nil)
	assert.Equal(t, "ready", p.Ready(), true)
}

func TestADryRunWritesNothing(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Add(due("old"))
	r.AddUnrelatedNode()
	r.AddPod("web", "old")
	p := r.Start("DRY_RUN=true", everySecond)

	p.AwaitLog(rig.Entry{Reason: fleet.ReasonDryRun, Host: "old", Message: "would retire it now"})
	p.AwaitLog(rig.Entry{Reason: fleet.ReasonDryRun, Host: "unrelated", Message: "would plan"})
	p.AwaitReconciles()
	assert.Equal(t, "the exit code", p.Stop().Code, 0)
	assert.Equal(t, "writes", r.Writes(), nil)
	r.WantVMDeletions()
}
