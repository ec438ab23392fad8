package e2e

import (
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/helm"
	"node-recycler/internal/testenv/rig"
)

func TestALoneReplicaKeepsServingWhateverItsPDB(t *testing.T) {
	workloads := []rig.Workload{
		lone,
		{Name: "min-one", Startup: time.Second, MinAvailable: "1"},
		{Name: "min-all", Startup: time.Second, MinAvailable: "100%"},
		{Name: "max-none", Startup: time.Second, MaxUnavailable: "0"},
		{Name: "pair-min-all", Replicas: 2, Startup: time.Second, MinAvailable: "100%"},
		{Name: "pair-max-none", Replicas: 2, Startup: time.Second, MaxUnavailable: "0"},
	}
	r := sparePool(t, workloads...)
	chart, seen := r.Install(), r.WatchAvailability(workloads...)
	p := chart.Start()
	r.RunAsOperator("recycle", "old")

	wantCleanEnd(r, p, "old")
	wantNoDowntime(r, seen, workloads...)
	for _, w := range workloads {
		assert.Equal(t, "the fewest Ready pods of "+w.Name, seen.FewestReady(w), max(1, int(w.Replicas)))
	}
	r.WantNoForbiddenWrite()
}

func TestManyLoneReplicasKeepServingWithASlowAPIServer(t *testing.T) {
	workloads := rig.SmallWorkloads(12, time.Second)
	r := sparePool(t, workloads...)
	chart, seen := r.Install(), r.WatchAvailability(workloads...)
	proxy := r.Proxy(t, chart.Controller(t, "account").Env["KUBECONFIG"])
	proxy.Delay(50 * time.Millisecond)
	p := chart.Start("KUBECONFIG=" + proxy.Kubeconfig)
	r.RunAsOperator("recycle", "old")

	wantCleanEnd(r, p, "old")
	wantNoDowntime(r, seen, workloads...)
	for _, w := range workloads {
		const most = 15
		requests := slices.DeleteFunc(r.APIRequests(), func(q testenv.Request) bool { return q.Namespace != w.Namespace })
		if len(requests) > most {
			t.Fatalf("moving one pod took %d requests in its namespace, want at most %d: %+v", len(requests), most, requests)
		}
	}
}

// The placeholder has a lower priority than the pod that holds the room, so only the copy can preempt that pod.
func TestACopyStartsInRoomThatAPodOfLowPriorityHolds(t *testing.T) {
	r := oneNode(t, lone)
	r.AddPriorityClass(t, "overprovisioning", -1, corev1.PreemptLowerPriority)
	r.AddPod("pause", "spare", rig.FillsNode, func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "overprovisioning" })
	r.AddNode("spare", time.Hour)
	chart, seen := r.Install("ROOM_TIMEOUT=4"), r.WatchAvailability(lone)
	p := chart.Start()
	r.RunAsOperator("recycle", "old")

	wantCleanEnd(r, p, "old")
	wantNoDowntime(r, seen, lone)
	assert.Equal(t, "warnings", warningEvents(p), nil)
	assert.Equal(t, "the pod that held the room", r.Pod("pause"), nil)
}

// Each of them would be down after "kubectl drain" too, and none may keep the drain from ending.
func TestADeploymentWhoseCopyCannotStartIsEvictedAndItsOwnerIsToldOfTheOutage(t *testing.T) {
	// A PDB with maxUnavailable allows no eviction while the only pod is detached.
	overQuota := rig.Workload{Name: "over-quota", Namespace: "capped", Startup: time.Second, MaxUnavailable: "1"}
	stopsFirst := rig.Workload{Name: "stops-first", Namespace: "locked", Startup: time.Second, Change: func(spec *appsv1.DeploymentSpec) {
		spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(1))}
	}}
	// While its old pod runs, a new one has to go to the other zone, which is full.
	spread := rig.Workload{Name: "spread", Namespace: "zonal", Startup: time.Second, Change: func(spec *appsv1.DeploymentSpec) {
		spec.Template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: spec.Selector,
		}}
	}}
	r := sparePool(t, overQuota, stopsFirst, spread)
	limitPods(r, overQuota.Namespace, 1)
	r.AddPod("fills-other-zone", "other-zone", rig.FillsNode)
	r.Add(rig.Machine{Name: "other-zone", Age: time.Hour, VM: func(vm *gce.VM) { vm.Zone = "europe-west1-c" }})
	// This shortens the wait for an autoscaler to add a node in the other zone.
	p := r.Install("ROOM_TIMEOUT=5").Start()
	r.RunAsOperator("recycle", "old")

	assert.Equal(t, "the severity of the result", p.AwaitEnd("old", fleet.Recycled).Severity, "warning")
	r.AwaitWhole(overQuota, stopsFirst, spread)
	for _, w := range []rig.Workload{overQuota, stopsFirst, spread} {
		r.AwaitWarningIn(w.Namespace, fleet.ReasonWorkloadDown, w.Name)
	}
	wantNoPodDeleted(r)
	assert.Equal(t, "copies of "+stopsFirst.Name, p.Logs(rig.Entry{Reason: fleet.ReasonStartedFirst, Message: stopsFirst.Name}), nil)
	r.WantCordons("old")
	r.WantNoForbiddenWrite()
}

// limitPods gives a namespace a ResourceQuota, and returns once that is used up.
func limitPods(r *rig.Rig, namespace string, pods int64) {
	r.T.Helper()
	quotas := r.Admin.CoreV1().ResourceQuotas(namespace)
	testenv.Must(quotas.Create(r.T.Context(), &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "pods"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(pods, resource.DecimalSI)}},
	}, metav1.CreateOptions{}))(r.T)
	r.Eventually("the quota to be used up", func() bool {
		return testenv.Must(quotas.Get(r.T.Context(), "pods", metav1.GetOptions{}))(r.T).Status.Used.Pods().Value() == pods
	})
}

// heldCopy is a drain of "old" that waits for the copy of the pod of lone, which
// does not become Ready until the test allows it.
type heldCopy struct {
	*rig.Rig
	chart      *rig.Chart
	controller *rig.Process
	seen       *rig.Availability
	original   string
}

func holdCopy(t *testing.T, settings ...string) heldCopy {
	t.Helper()
	r := sparePool(t, lone)
	h := heldCopy{Rig: r, chart: r.Install(settings...), seen: r.WatchAvailability(lone), original: r.PodsOf(lone.Name)[0].Name}
	r.Kubelets.HoldReadiness(true)
	h.controller = h.chart.Start()
	r.RunAsOperator("recycle", "old")
	h.controller.AwaitLog(rig.Entry{Reason: fleet.ReasonStartedFirst, Message: h.original})
	h.awaitPods(2)
	return h
}

func (h heldCopy) awaitPods(count int) {
	h.T.Helper()
	h.Eventually("another pod of "+lone.Name, func() bool { return len(h.PodsOf(lone.Name)) >= count })
}

// wantOriginalBack checks that the first pod is its Deployment's only pod again.
func (h heldCopy) wantOriginalBack() {
	h.T.Helper()
	wantNoDowntime(h.Rig, h.seen, lone)
	h.WantRunning(h.original)
	h.AwaitUncordoned("old")
	h.AwaitPlaceholders(0)
	h.WantNoForbiddenWrite()
}

// rollOut starts a rollout after which the old ReplicaSet is deleted.
func (h heldCopy) rollOut() {
	h.T.Helper()
	patch := []byte(`{"spec":{"revisionHistoryLimit":0,"template":{"metadata":{"annotations":{"version":"2"}}}}}`)
	testenv.Must(h.Admin.AppsV1().Deployments("default").Patch(h.T.Context(), lone.Name, types.MergePatchType, patch, metav1.PatchOptions{}))(h.T)
	h.Eventually("a pod of the new version", func() bool { return slices.ContainsFunc(h.PodsOf(lone.Name), ofNewVersion) })
}

func ofNewVersion(pod corev1.Pod) bool { return pod.Annotations["version"] == "2" }

func (h heldCopy) wantRolledOut() {
	h.T.Helper()
	h.Eventually("the rollout to end", func() bool {
		pods := h.PodsOf(lone.Name)
		return len(pods) == 1 && ofNewVersion(pods[0])
	})
	wantNoDowntime(h.Rig, h.seen, lone)
}

func TestACopyThatNeverBecomesReadyLeavesTheDeploymentWhole(t *testing.T) {
	h := holdCopy(t, "DRAIN_TIMEOUT=4")
	assert.Contains(t, h.controller.AwaitEnd("old", fleet.Failed).Message, h.original)
	h.wantOriginalBack()
}

func TestARolloutWhileACopyStartsLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	t.Run("the drain goes on", func(t *testing.T) {
		h := holdCopy(t)
		h.rollOut()
		h.Kubelets.HoldReadiness(false)
		wantCleanEnd(h.Rig, h.controller, "old")
		h.wantRolledOut()
	})
	t.Run("the drain is cancelled", func(t *testing.T) {
		h := holdCopy(t)
		h.rollOut()
		h.RunAsOperator("recycle", "old", "--cancel")
		h.Eventually("the pod to be given back or removed", func() bool {
			pod := h.Pod(h.original)
			return pod == nil || metav1.GetControllerOf(pod) != nil
		})
		h.Kubelets.HoldReadiness(false)
		h.wantRolledOut()
	})
}

func TestADetachedPodStopsWhenItsDeploymentIsScaledToZeroOrDeleted(t *testing.T) {
	// Their PDBs refuse to let the detached pods be evicted.
	scaled, deleted := rig.Workload{Name: "scaled", MinAvailable: "1"}, rig.Workload{Name: "deleted", MinAvailable: "1"}
	r := sparePool(t, scaled, deleted)
	r.Kubelets.HoldReadiness(true)
	p := r.Install().Start()
	r.RunAsOperator("recycle", "old")
	r.Eventually("both copies", func() bool { return len(r.PodsOf(scaled.Name)) == 2 && len(r.PodsOf(deleted.Name)) == 2 })

	deployments, toZero := r.Admin.AppsV1().Deployments("default"), []byte(`{"spec":{"replicas":0}}`)
	testenv.Must(deployments.Patch(t.Context(), scaled.Name, types.MergePatchType, toZero, metav1.PatchOptions{}))(t)
	assert.NoError(t, deployments.Delete(t.Context(), deleted.Name, metav1.DeleteOptions{}))

	// The drain would wait for a copy for longer than the test does.
	assert.Equal(t, "the severity of the result", p.AwaitEnd("old", fleet.Recycled).Severity, "info")
	r.Eventually("all of their pods to go", func() bool { return len(r.PodsOf(scaled.Name))+len(r.PodsOf(deleted.Name)) == 0 })
	r.WantNoForbiddenWrite()
}

func TestTheNextControllerTakesOverADetachedPod(t *testing.T) {
	t.Parallel()
	t.Run("and evicts it once its copy is Ready", func(t *testing.T) {
		h := holdCopy(t, noLease)
		h.controller.Kill()
		p := h.chart.Start(everySecond)
		p.AwaitReconciles()
		h.WantRunning(h.original)
		h.Kubelets.HoldReadiness(false)
		wantCleanEnd(h.Rig, p, "old")
		wantNoDowntime(h.Rig, h.seen, lone)
	})
	t.Run("and gives it back if the Node has lost its state", func(t *testing.T) {
		h := holdCopy(t, noLease)
		h.controller.Kill()
		h.Edit("old", func(n *corev1.Node) {
			n.Spec.Unschedulable = false
			delete(n.Labels, corev1.LabelNodeExcludeBalancers)
			delete(n.Annotations, fleet.StateAnnotation)
			delete(n.Annotations, fleet.RequestAnnotation)
		})
		h.chart.Start()
		h.wantOriginalBack()
	})
}

func TestAnUninstallGivesADetachedPodBack(t *testing.T) {
	h := holdCopy(t)
	h.controller.Stop()
	h.chart.Uninstall(t, func(hook helm.Container) {
		assert.Contains(t, h.StartContainer(hook).Wait().String(), "exit 0")
	})
	h.wantOriginalBack()
}
