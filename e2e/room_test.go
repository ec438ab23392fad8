package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

const (
	surge = "SURGE=true"
	// noLease lets the next controller start at once after one was killed.
	noLease = "LEADER_ELECT=false"
	// boot is how long a new VM takes to have a Ready Node.
	boot = time.Second
)

var (
	lone = rig.Workload{Name: "lone", Startup: time.Second}
	pair = rig.Workload{Name: "pair", Replicas: 2, Startup: time.Second, MinAvailable: "1"}
)

// oneNode returns a cluster whose only node, "old", runs the workloads and is not due.
func oneNode(t *testing.T, workloads ...rig.Workload) *rig.Rig {
	t.Helper()
	r := rig.New(t, rig.Options{Workloads: true, NoAccount: true})
	r.RunGroups(boot)
	r.AddNode("old", time.Hour)
	r.Deploy(workloads...)
	return r
}

// fullPool is oneNode with two more nodes, which have no room.
func fullPool(t *testing.T, workloads ...rig.Workload) *rig.Rig {
	t.Helper()
	r := oneNode(t, workloads...)
	r.AddFullNode("full-1", time.Hour)
	r.AddFullNode("full-2", time.Hour)
	return r
}

// sparePool is oneNode with another node, "spare", which is empty.
func sparePool(t *testing.T, workloads ...rig.Workload) *rig.Rig {
	t.Helper()
	r := oneNode(t, workloads...)
	r.AddNode("spare", time.Hour)
	return r
}

// makeDue ages a VM. Call it before the controller starts.
func makeDue(r *rig.Rig, name string, left time.Duration) {
	r.Compute.Update(name, func(vm *gce.VM) { vm.Started = fromNow(left - day) })
}

func wantNoDowntime(r *rig.Rig, seen *rig.Availability, workloads ...rig.Workload) {
	r.T.Helper()
	for _, w := range workloads {
		assert.Equal(r.T, "the time in which "+w.Name+" had no endpoint", seen.Downtime(w), 0)
	}
}

// warningEvents leaves out the findings of the checks at start, which have no reason.
func warningEvents(p *rig.Process) []rig.Entry {
	return slices.DeleteFunc(p.Logs(rig.Entry{Severity: "warning"}), func(e rig.Entry) bool { return e.Reason == "" })
}

// wantCleanEnd waits for a node to be recycled, and checks that no PDB was overridden.
func wantCleanEnd(r *rig.Rig, p *rig.Process, node string) {
	r.T.Helper()
	assert.Equal(r.T, "the severity of the result", p.AwaitEnd(node, fleet.Recycled).Severity, "info")
	wantNoPodDeleted(r)
}

// wantNoPodDeleted checks that pods were only evicted, except for placeholders.
func wantNoPodDeleted(r *rig.Rig) {
	r.T.Helper()
	assert.Equal(r.T, "pods deleted", slices.DeleteFunc(r.RequestsTo("delete", "pods"), func(q testenv.Request) bool { return q.Namespace == rig.Namespace }), nil)
}

func TestWorkloadsOnAFullPoolKeepServingWithSurge(t *testing.T) {
	r := fullPool(t, lone, pair)
	chart, seen := r.Install(surge), r.WatchAvailability(lone, pair)
	makeDue(r, "old", leadTime)
	p := chart.Start()

	wantCleanEnd(r, p, "old")
	wantNoDowntime(r, seen, lone, pair)
	found, cordoned := p.AwaitLog(rig.Entry{Reason: fleet.ReasonRoomFound}), p.AwaitLog(rig.Entry{Reason: fleet.ReasonStarted})
	assert.InOrder(t, "the room, then the cordon", found.Time, cordoned.Time)
	assert.Equal(t, "warnings of no room", p.Logs(rig.Entry{Reason: fleet.ReasonNoRoom}), nil)
	r.AwaitPlaceholders(0)
	r.WantNoForbiddenWrite()
	wantGroupRestored(r)
	assert.Equal(t, "VMs deleted", r.DeletedVMs(), []string{"old"})
}

// The drain could wait for five minutes, which is longer than the test does.
func TestWithNoRoomTheLastAttemptOverridesAPDBAndTellsItsOwner(t *testing.T) {
	shop := pair
	shop.Namespace = "shop"
	r := fullPool(t, lone, shop)
	chart := r.Install("ROOM_TIMEOUT=2")
	makeDue(r, "old", leadTime)
	p := chart.Start()

	ended := p.AwaitEnd("old", fleet.Recycled)
	assert.Contains(t, r.AwaitEvent("old", "NoRoom").Message, "Insufficient cpu")
	assert.InOrder(t, "the warning, then the first eviction", p.AwaitLog(rig.Entry{Reason: fleet.ReasonNoRoom}).Time, r.Writes("pods/eviction")[0].Time)
	r.AwaitWarningIn(shop.Namespace, fleet.ReasonBudgetOverridden, "disruption budget pair")
	assert.Equal(t, "the severity of the result", ended.Severity, "warning")
	assert.Contains(t, ended.Message, "default/lone-", "shop/pair-")
	r.AwaitWhole(lone, shop)
	r.AwaitPlaceholders(0)
}

func TestTheNextControllerUsesThePlaceholdersOfOneThatWasKilled(t *testing.T) {
	r := fullPool(t, pair)
	chart := r.Install(noLease)
	p := chart.Start()
	r.RunAsOperator("recycle", "old")
	r.AwaitPlaceholders(2)
	p.Kill()
	p = chart.Start(everySecond)
	p.AwaitReconciles()
	r.WantCordons()

	r.AddNode("spare", time.Hour)
	wantCleanEnd(r, p, "old")
	r.AwaitPlaceholders(0)
	assert.Equal(t, "placeholders created", len(r.RequestsTo("create", "pods")), 2)
}

func TestWithNoPriorityClassThereAreNoPlaceholdersAndOneWarning(t *testing.T) {
	r := sparePool(t, rig.Workload{Name: "web", Replicas: 2})
	p := r.Install().Start("PLACEHOLDER_PRIORITY_CLASS=")
	r.RunAsOperator("recycle", "old")

	wantCleanEnd(r, p, "old")
	assert.Equal(t, "placeholders created", len(r.RequestsTo("create", "pods")), 0)
	if warnings := warningEvents(p); len(warnings) != 1 || !strings.Contains(warnings[0].Message, "PLACEHOLDER_PRIORITY_CLASS") {
		t.Errorf("the warnings are %+v, want one that names the setting", warnings)
	}
}

func TestAPlaceholderThatCannotRunIsReplacedWithBackoffAndOneWarning(t *testing.T) {
	t.Parallel()
	for cause, held := range map[string]bool{"OutOfcpu": false, "being removed": true} {
		t.Run(cause, func(t *testing.T) {
			r := sparePool(t, lone)
			r.Kubelets.SetDead("spare", true) // The test acts as its kubelet.
			// A pod that fits nowhere else keeps the wait for room going.
			r.Edit("old", func(n *corev1.Node) { n.Labels["only"] = "old" })
			r.AddPod("picky", "old", ownedBy("Other"), func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{"only": "old"} })
			if held {
				r.Edit("spare", func(n *corev1.Node) { n.Finalizers = []string{"example.com/hold"} })
				assert.NoError(t, r.Admin.CoreV1().Nodes().Delete(t.Context(), "spare", metav1.DeleteOptions{}))
			}
			p := r.Install("MAX_UNAVAILABLE=2").Start() // A Node that is being removed uses the budget.
			r.RunAsOperator("recycle", "old")

			// The warning follows the fourth replacement. With the two first placeholders, that makes six.
			const created = 6
			r.Eventually("a warning, or too many placeholders", func() bool {
				for _, pod := range r.Placeholders() {
					if !held && pod.Spec.NodeName != "" {
						pod.Status.Phase, pod.Status.Reason = corev1.PodFailed, cause
						// If the pod has changed meanwhile, the next round rejects it.
						_, _ = r.Admin.CoreV1().Pods(pod.Namespace).UpdateStatus(t.Context(), &pod, metav1.UpdateOptions{})
					}
				}
				return len(warningEvents(p)) > 0 || len(r.RequestsTo("create", "pods")) > 2*created
			})
			if got := len(r.RequestsTo("create", "pods")); got > created+1 {
				t.Fatalf("%d placeholders were created, want about %d", got, created)
			}
			assert.Equal(t, "warnings", len(warningEvents(p)), 1)
			assert.Contains(t, warningEvents(p)[0].Message, "default/lone-", "node spare", cause)
		})
	}
}

// minimalAccount returns a kubeconfig whose role lacks the rights of every optional feature.
func minimalAccount(r *rig.Rig) string {
	rule := func(group, resource string, verbs ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
	}
	named := func(rule rbacv1.PolicyRule) rbacv1.PolicyRule {
		rule.ResourceNames = []string{rig.ObjectName}
		return rule
	}
	r.Grant(r.T, rig.Namespace, rig.ObjectName, []rbacv1.PolicyRule{
		rule("", "nodes", "get", "list", "watch", "patch", "delete"),
		rule("", "pods", "list", "watch", "delete"),
		rule("", "pods/eviction", "create"),
		rule("policy", "poddisruptionbudgets", "list", "watch"),
		rule("storage.k8s.io", "volumeattachments", "list", "watch"),
		rule("", "persistentvolumeclaims", "get"),
		rule("", "events", "create"),
	}, []rbacv1.PolicyRule{
		rule("", "configmaps", "create"),
		named(rule("", "configmaps", "get", "list", "watch", "patch")),
		rule("coordination.k8s.io", "leases", "create"),
		named(rule("coordination.k8s.io", "leases", "get", "update")),
	})
	return r.KubeconfigFor(r.T, rig.Namespace, rig.ObjectName)
}

// wantLimitedRole checks that each of the parts is in exactly one LimitedRole warning.
func wantLimitedRole(t *testing.T, p *rig.Process, parts ...string) {
	t.Helper()
	for _, part := range parts {
		assert.Equal(t, "warnings about "+part, len(p.Logs(rig.Entry{Severity: "warning", Reason: fleet.ReasonLimitedRole, Message: part})), 1)
	}
}

func TestARoleWithoutOptionalRightsWarnsOnceAndRecycles(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		account  func(*rig.Rig) string
		warnings []string
	}{
		"none of them":             {minimalAccount, []string{"MAKE_ROOM", "reading the pods' workloads"}},
		"no right to detach a pod": {func(r *rig.Rig) string { return r.AccountWithout("patch", "pods") }, []string{"START_FIRST"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := sparePool(t, lone, pair)
			r.Account = test.account(r)
			r.Compute.SetRole(gce.RoleWithout(gce.CreateMembers))
			seen := r.WatchAvailability(pair)
			makeDue(r, "old", leadTime)

			p := r.Start(surge)
			p.AwaitEnd("old", fleet.Recycled)
			wantLimitedRole(t, p, test.warnings...)
			assert.Equal(t, "ready", p.Ready(), true)
			wantNoPodDeleted(r)
			wantNoDowntime(r, seen, pair)
			// It can have no copy.
			p.AwaitLog(rig.Entry{Reason: fleet.ReasonWorkloadDown, Message: "Deployment default/lone"})
		})
	}
}
