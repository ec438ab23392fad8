package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

func TestOrdinaryPodsAreEvictedFirstThenCriticalPodsThenTheController(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("old", rig.Due)
	r.AddPod("web", "old", rig.SlowToExit)
	r.AddPod("metrics", "old", func(pod *corev1.Pod) { pod.Namespace = "kube-system" })
	r.AddPod("dns", "old", rig.SlowToExit, func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "system-cluster-critical" })
	r.AddPod("logs", "old", ownedBy("DaemonSet"))
	r.AddPod("proxy", "old", func(pod *corev1.Pod) { pod.Annotations[corev1.MirrorPodAnnotationKey] = "hash" })
	done := r.AddPod("job", "old")
	done.Status.Phase = corev1.PodSucceeded
	testenv.Must(r.Admin.CoreV1().Pods("default").UpdateStatus(t.Context(), done, metav1.UpdateOptions{}))(t)
	r.AddPod("own", "old", rig.SlowToExit, func(pod *corev1.Pod) { pod.Namespace = rig.Namespace })
	p := r.Start("POD_NAME=own")

	r.AwaitTerminating("web")
	p.AwaitReconciles()
	assert.SameElements(t, "the first evictions", r.Evictions(), "web 201", "metrics 201")

	r.RemovePod("web")
	r.AwaitTerminating("dns")
	p.AwaitReconciles()
	assert.Equal(t, "the next", r.Evictions()[2:], []string{"dns 201"})

	r.RemovePod("dns")
	r.Eventually("our own eviction", func() bool { return slices.Contains(r.Evictions(), "own 201") })
	assert.Equal(t, "the exit code", p.Stop().Code, 0)
	successor := r.Start()
	successor.AwaitReconciles()
	r.WantVMDeletions()

	assert.NoError(t, r.Admin.CoreV1().Pods(rig.Namespace).Delete(t.Context(), "own", metav1.DeleteOptions{GracePeriodSeconds: new(int64)}))
	successor.AwaitEnd("old", fleet.Recycled)
	assert.Equal(t, "the last", r.Evictions()[3:], []string{"own 201"})
	assert.Equal(t, "pods deleted", r.RequestsTo("delete", "pods"), nil)
	r.WantVMDeletions("old")
}

func TestAPodThatComesBackElsewhereUnderItsNameCountsAsGone(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("old", rig.Due)
	r.AddPod("db-0", "old", rig.SlowToExit, ownedBy("StatefulSet"))
	r.AddPod("slow", "old", rig.SlowToExit)
	p := r.Start()

	p.AwaitLog(rig.Entry{Reason: fleet.ReasonNoRoom, Message: "the scheduler has not looked"}) // this cluster has none
	r.AwaitTerminating("db-0")
	r.RemovePod("db-0")
	r.AddPod("db-0", "unrelated", ownedBy("StatefulSet"))
	p.AwaitReconciles()
	r.RemovePod("slow")
	p.AwaitEnd("old", fleet.Recycled)
	assert.SameElements(t, "evictions", r.Evictions(), "db-0 201", "slow 201")
	assert.Equal(t, "the new pod's deletion", r.Pod("db-0").DeletionTimestamp, nil)
}

func TestARetirementWaitsForLoadBalancersAndVolumes(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Add(due("detaches"), due("sticks"))
	r.AddPod("web", "detaches")
	detach := r.AttachVolume("detaches")
	r.AttachVolume("sticks")
	const delay, bound = 2 * time.Second, 3 * time.Second
	p := r.Start("LOAD_BALANCER_DELAY="+delay.String(), "CONFIG_FILE="+testenv.WriteFile(t, "file",
		"pools: [{name: short, selector: cloud.google.com/gke-nodepool=sticks, volumeDetachTimeout: "+bound.String()+"}]"))

	started := r.AwaitPhase("detaches", fleet.Detaching).Retirement.Started
	assert.InOrder(t, "the delay, then the eviction", started.Add(delay), r.Writes("pods/eviction")[0].Time)
	ended := p.AwaitEnd("sticks", fleet.Recycled)
	assert.InOrder(t, "the bounded wait, then the deletion", ended.Start.Add(delay+bound), r.Compute.Requests(gce.Delete)[0].Time)
	r.WantVMDeletions("sticks")

	detach()
	p.AwaitEnd("detaches", fleet.Recycled)
	for _, e := range r.NodeHistory() {
		n := e.Object.(*corev1.Node)
		assert.Equal(t, n.Name+" is out of load balancers", rig.Excluded(n), n.Spec.Unschedulable)
	}
}

func TestADrainThatIsBlockedLeavesTheOtherPodsAlone(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	for _, key := range []string{fleet.DoNotDisrupt, "karpenter.sh/do-not-disrupt"} {
		m := due("exempt-" + key[:4])
		m.Node = annotated(key, "true")
		r.Add(m)
	}
	blocks := map[string][2]string{
		"ours":       {fleet.DoNotDisrupt, "true"},
		"karpenter":  {"karpenter.sh/do-not-disrupt", "true"},
		"autoscaler": {"cluster-autoscaler.kubernetes.io/safe-to-evict", "false"},
	}
	for name, annotation := range blocks {
		r.Add(due(name))
		r.AddPod(name, name, func(pod *corev1.Pod) { pod.Annotations[annotation[0]] = annotation[1] })
		r.AddPod(name+"-neighbour", name)
	}
	r.Add(due("budget"))
	r.AddPod("strict", "budget")
	r.AddPod("strict-neighbour", "budget")
	r.AddStrictPDB("strict")
	p := r.Start(neverForce)

	for name, annotation := range blocks {
		assert.Contains(t, r.AwaitEvent(name, "DrainBlocked").Message, "pod default/"+name, annotation[0])
	}
	assert.Contains(t, r.AwaitEvent("budget", "DrainBlocked").Message, "disruption budget strict")
	p.AwaitPlan("marked do-not-disrupt")
	p.AwaitReconciles()
	r.WantCordons("ours", "karpenter", "autoscaler", "budget")
	assert.Equal(t, "evictions", slices.Compact(r.Evictions()), []string{"strict 429"})

	r.Edit("exempt-node", func(n *corev1.Node) { delete(n.Annotations, fleet.DoNotDisrupt) })
	p.AwaitEnd("exempt-node", fleet.Recycled)
}

func TestSomeoneElsesUncordonStopsAVoluntaryDrain(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("old", rig.Due)
	r.AddBlockedPod("web", "old")
	p := r.Start()
	p.AwaitLog(rig.Entry{Reason: fleet.ReasonDrainBlocked, Host: "old"})

	r.Edit("old", func(n *corev1.Node) { n.Spec.Unschedulable = false })
	assert.Contains(t, p.AwaitEnd("old", fleet.Cancelled).Message, "someone uncordoned it")
	r.SetPDB("web", 1)
	p.AwaitReconciles()
	r.WantInService("old")
	r.WantCordons("old")
	r.WantVMDeletions()
	assert.Equal(t, "evictions", slices.Compact(r.Evictions()), []string{"web 429"})
}
