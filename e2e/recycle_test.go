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
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

func TestReplicasMoveOneAtATimeThenTheVMGoesThenTheNode(t *testing.T) {
	s := stage(t, rig.Options{Workloads: true})
	ctx := t.Context()
	s.AddNode("old", day-4*time.Minute)
	s.stockout(testenv.Pool, true)
	web := testenv.Deployment("web", 2)
	web.Spec.Template.Annotations[testenv.ReadyAfter] = "2s"
	changes := s.watch("pods")
	testenv.Must(s.Admin.AppsV1().Deployments("default").Create(ctx, web, metav1.CreateOptions{}))(t)
	budgets := s.Admin.PolicyV1().PodDisruptionBudgets("default")
	testenv.Must(budgets.Create(ctx, testenv.Budget("web", 1), metav1.CreateOptions{}))(t)
	s.Eventually("both replicas to be ready", func() bool {
		return testenv.Must(budgets.Get(ctx, "web", metav1.GetOptions{}))(t).Status.DisruptionsAllowed == 1
	})
	s.AddNode("spare", time.Hour)

	p := s.Start("WHITELIST_HOURS=" + hours(-time.Hour, time.Hour))
	awaitEnd(p, "old", fleet.Recycled)

	equal(t, "where replicas were ready", readyReplicas(t, changes), []string{"old", "old old", "old", "old spare", "spare", "spare spare"})
	var accepted []testenv.Request
	for _, q := range s.Writes("pods/eviction") {
		if q.Code == 201 {
			accepted = append(accepted, q)
		}
	}
	equal(t, "evictions accepted", len(accepted), 2)
	equal(t, "pods deleted", s.deletes("pods"), nil)
	s.wantCordons("old")
	s.wantDeletions("old")
	deletion := s.Compute.Deletions()[0]
	inOrder(t, "the last eviction, then the VM", accepted[len(accepted)-1].Time, deletion.Requested)
	inOrder(t, "the VM, then the Node", deletion.Done, s.deletes("nodes")[0].Time)
	equal(t, "the Node", s.Node("old"), nil)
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
		if testenv.PodReady(pod) && pod.DeletionTimestamp == nil && e.Type != watch.Deleted {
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
	s := stage(t, rig.Options{})
	vm := s.Add(due("old"))[0]
	s.stockout("old", true)
	s.AddBystander()
	s.AddPod("web", "old", rig.Lingering)
	p := s.Start()

	s.AwaitTerminating("web")
	p.Eventually("the node's series", func() bool {
		return p.Metric("node_recycler_retirement_started_timestamp_seconds", "node=old", "phase=draining") > 0
	})
	equal(t, "its deadline", p.Series("node_recycler_node_deadline_timestamp_seconds", "node=old"), []float64{float64(vm.Started.Add(day).Unix())})
	equal(t, "open windows", p.Metric("node_recycler_window_open", "pool=old"), 1)
	equal(t, "deletions told of early", p.Logs(rig.Entry{Message: "Node deleted"}), nil)

	s.RemovePod("web")
	deleted := p.AwaitLog(rig.Entry{Message: "Node deleted"})
	deleted.Time, deleted.Start, deleted.Version = time.Time{}, time.Time{}, ""
	equal(t, "the log entry", deleted, rig.Entry{
		Severity: "info", Message: "Node deleted", App: "node-recycler", Host: "old", Pool: "old",
		Reason: fleet.ReasonNodeDeleted, Kind: fleet.Expiry, Source: fleet.SourceAge, Deadline: vm.Started.Add(day),
	})

	s.AwaitEvent("old", "Ended")
	var reasons []string
	for _, e := range s.Events("old") {
		reasons = append(reasons, e.Type+" "+e.Reason)
	}
	sameSet(t, "Events", reasons, "Normal Expiry", "Normal Drained", "Normal VMDeleted", "Normal NodeDeleted", "Normal Ended")

	p.AwaitPasses()
	equal(t, "retirements", p.Metric("node_recycler_retirements_total"), 1)
	equal(t, "recycled", p.Metric("node_recycler_retirements_total", "kind=EXPIRY", "source=age", "result=recycled"), 1)
	equal(t, "drains", p.Metric("node_recycler_drain_duration_seconds_count", "kind=EXPIRY"), 1)
	_, metrics := p.Get("/metrics")
	mentions(t, metrics, `node="bystander"`)
	if strings.Contains(metrics, `node="old"`) {
		t.Errorf("series have outlived their node:\n%s", metrics)
	}
}

func TestAReplacementUnderTheSameNameStartsAfresh(t *testing.T) {
	reboot := func(s *scene, vm gce.VM) {
		s.EditStatus(vm.Name, func(n *corev1.Node) {
			n.Status.NodeInfo.BootID = string(uuid.NewUUID())
			n.Annotations[testenv.InstanceAnnotation] = strconv.FormatUint(vm.ID, 10)
		})
	}
	rebuild := func(s *scene) (vm gce.VM) {
		s.stockout(testenv.Pool, false)
		s.Eventually("the replacement", func() (ok bool) {
			vm, ok = s.Compute.VM("old")
			return ok && len(s.Deleted()) == 1 && vm.Status == "RUNNING"
		})
		return vm
	}
	for name, test := range map[string]struct {
		replace      func(*scene, *rig.Process) gce.VM
		nodesDeleted int
	}{
		"with a new Node": {nodesDeleted: 1, replace: func(s *scene, p *rig.Process) gce.VM {
			s.Compute.ReleaseOperations()
			awaitEnd(p, "old", fleet.Recycled)
			vm := rebuild(s)
			s.AddNodes(s.t, rig.NodeOf(vm))
			return vm
		}},
		"onto the old, cordoned Node": {replace: func(s *scene, _ *rig.Process) gce.VM {
			mend := s.Compute.Inject(gce.Fault{Hang: true, Verb: gce.GetOperation})
			defer mend()
			s.Compute.ReleaseOperations()
			vm := rebuild(s)
			reboot(s, vm)
			return vm
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := stage(t, rig.Options{})
			s.AddNode("old", rig.Due)
			s.stockout(testenv.Pool, true)
			s.Compute.HoldOperations()
			p := s.Start()
			s.Eventually("the deletion to be accepted", func() bool { return s.retirement("old").Operation != "" })

			vm := test.replace(s, p)
			s.Eventually("a fresh plan", func() bool { return s.State("old").Plan.For.Equal(vm.Started.Add(day).Truncate(time.Second)) })
			s.Eventually("the replacement to count", func() bool { return len(s.Ledger().Replacements) == 0 })
			p.AwaitPasses()
			s.wantInService("old")
			s.wantDeletions("old")
			equal(t, "Nodes deleted", len(s.deletes("nodes")), test.nodesDeleted)
			equal(t, "deletions told of", len(p.Logs(rig.Entry{Message: "Node deleted"})), test.nodesDeleted)
		})
	}
}

func TestTheVMDecidesTheDeadline(t *testing.T) {
	s := stage(t, rig.Options{})
	vms := s.Add(
		rig.Machine{Name: "restarted", Age: 2 * time.Hour, VM: func(vm *gce.VM) { vm.Created = time.Now().Add(-3 * day) }},
		rig.Machine{Name: "spot", Age: 3 * day, VM: func(vm *gce.VM) { vm.Spot = true }},
		rig.Machine{Name: "on-demand", Age: rig.Due, VM: func(vm *gce.VM) { vm.Preemptible = false }},
	)
	s.Backdate(t, "restarted", time.Now().Add(-3*day))
	p := s.Start()
	planned := s.AwaitPhase("restarted", fleet.Planned).Plan
	equal(t, "the start", planned.Start, vms[0].Started.Add(day-lead))
	p.AwaitPasses()

	s.wantNoHarm()
	equal(t, "the Spot node's plan", s.State("spot").Plan, fleet.Plan{})
	equal(t, "the on-demand node's state", s.Node("on-demand").Annotations[fleet.StateAnnotation], "")
	mentions(t, s.Command("plan").String(), "exit 0", "a Spot VM has no 24 h limit")
}

func TestADeleteOnlyRoleWorksFromTheNodesOwnWord(t *testing.T) {
	s := stage(t, rig.Options{})
	s.Compute.SetRole(gce.DeleteOnlyRole())
	vm := s.AddNode("old", 0)
	s.stockout(testenv.Pool, true)
	s.Backdate(t, "old", time.Now().Add(-rig.Due))
	p := s.Start()

	awaitEnd(p, "old", fleet.Recycled)
	s.wantDeletions("old")
	equal(t, "the VM named", s.Compute.Requests(gce.Delete)[0].Target, strconv.FormatUint(vm.ID, 10))
	equal(t, "the Node", s.Node("old"), nil)
	warnings := slices.DeleteFunc(p.Logs(rig.Entry{Severity: "warning"}), func(e rig.Entry) bool { return e.Reason == fleet.ReasonLimitedRole })
	equal(t, "warnings of the role", len(p.Logs(rig.Entry{Reason: fleet.ReasonLimitedRole})), 1)
	equal(t, "other warnings", warnings, nil)
	equal(t, "ready", p.Ready(), true)
}

func TestADryRunWritesNothing(t *testing.T) {
	s := stage(t, rig.Options{})
	s.Add(due("old"))
	s.AddBystander()
	s.AddPod("web", "old")
	p := s.Start("DRY_RUN=true")

	p.AwaitLog(rig.Entry{Reason: fleet.ReasonDryRun, Host: "old", Message: "would retire it now"})
	p.AwaitLog(rig.Entry{Reason: fleet.ReasonDryRun, Host: "bystander", Message: "would plan"})
	p.AwaitPasses()
	equal(t, "the exit code", p.Stop().Code, 0)
	equal(t, "writes", s.Writes(), nil)
	s.wantDeletions()
}
