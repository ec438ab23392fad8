package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

func ownedBy(kind string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: "owner", UID: "owner", Controller: new(true)}}
	}
}

// attach gives a node a volume that stays attached until detach is called.
func (s *scene) attach(node string) (detach func()) {
	attachments := s.Admin.StorageV1().VolumeAttachments()
	testenv.Must(attachments.Create(s.t.Context(), &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: "pd.csi.storage.gke.io", NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("disk-" + node)},
		},
	}, metav1.CreateOptions{}))(s.t)
	s.EditStatus(node, func(n *corev1.Node) { n.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "disk"}} })
	return func() { must(s.t, attachments.Delete(s.t.Context(), node, metav1.DeleteOptions{})) }
}

func (s *scene) notify(node string, notice fleet.Notice) {
	s.Annotate(node, fleet.AgentNotices, testenv.Must(fleet.EncodeNotices([]fleet.Notice{notice}))(s.t))
}

func preemption(left time.Duration) fleet.Notice {
	return fleet.Notice{ID: "preempted", Kind: fleet.SpotITN, Source: fleet.SourceGCEMetadata, Deadline: time.Now().Add(left).Truncate(time.Second)}
}

func TestOrdinaryPodsGoFirstThenCriticalOnesThenOurOwn(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddBystander()
	s.AddNode("old", rig.Due)
	s.AddPod("web", "old", rig.Lingering)
	s.AddPod("metrics", "old", func(pod *corev1.Pod) { pod.Namespace = "kube-system" })
	s.AddPod("dns", "old", rig.Lingering, func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "system-cluster-critical" })
	s.AddPod("logs", "old", ownedBy("DaemonSet"))
	s.AddPod("proxy", "old", func(pod *corev1.Pod) { pod.Annotations[corev1.MirrorPodAnnotationKey] = "hash" })
	done := s.AddPod("job", "old")
	done.Status.Phase = corev1.PodSucceeded
	testenv.Must(s.Admin.CoreV1().Pods("default").UpdateStatus(t.Context(), done, metav1.UpdateOptions{}))(t)
	s.AddPod("own", "old", rig.Lingering, func(pod *corev1.Pod) { pod.Namespace = rig.Namespace })
	p := s.Start("POD_NAME=own")

	s.AwaitTerminating("web")
	p.AwaitPasses()
	sameSet(t, "the first evictions", s.Evictions(), "web 201", "metrics 201")

	s.RemovePod("web")
	s.AwaitTerminating("dns")
	p.AwaitPasses()
	equal(t, "the next", s.Evictions()[2:], []string{"dns 201"})

	s.RemovePod("dns")
	s.Eventually("our own eviction", func() bool { return slices.Contains(s.Evictions(), "own 201") })
	equal(t, "the exit code", p.Stop().Code, 0)
	successor := s.Start()
	successor.AwaitPasses()
	s.wantDeletions()

	must(t, s.Admin.CoreV1().Pods(rig.Namespace).Delete(t.Context(), "own", metav1.DeleteOptions{GracePeriodSeconds: new(int64)}))
	awaitEnd(successor, "old", fleet.Recycled)
	equal(t, "the last", s.Evictions()[3:], []string{"own 201"})
	equal(t, "pods deleted", s.deletes("pods"), nil)
	s.wantDeletions("old")
}

func TestAPodThatComesBackElsewhereUnderItsNameCountsAsGone(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddBystander()
	s.AddNode("old", rig.Due)
	s.AddPod("db-0", "old", rig.Lingering, ownedBy("StatefulSet"))
	s.AddPod("slow", "old", rig.Lingering)
	p := s.Start()

	s.AwaitTerminating("db-0")
	s.RemovePod("db-0")
	s.AddPod("db-0", "bystander", ownedBy("StatefulSet"))
	p.AwaitPasses()
	s.RemovePod("slow")
	awaitEnd(p, "old", fleet.Recycled)
	sameSet(t, "evictions", s.Evictions(), "db-0 201", "slow 201")
	equal(t, "the new pod's deletion", s.Pod("db-0").DeletionTimestamp, nil)
}

func TestLoadBalancersAndVolumesGetTheirTime(t *testing.T) {
	s := stage(t, rig.Options{})
	s.Add(due("detaches"), due("sticks"))
	s.AddPod("web", "detaches")
	detach := s.attach("detaches")
	s.attach("sticks")
	const delay, bound = 2 * time.Second, 3 * time.Second
	p := s.Start("LOAD_BALANCER_DELAY="+delay.String(), "CONFIG_FILE="+writeFile(t,
		"pools: [{name: short, selector: cloud.google.com/gke-nodepool=sticks, volumeDetachTimeout: "+bound.String()+"}]"))

	started := s.AwaitPhase("detaches", fleet.Detaching).Retirement.Started
	inOrder(t, "the delay, then the eviction", started.Add(delay), s.Writes("pods/eviction")[0].Time)
	ended := awaitEnd(p, "sticks", fleet.Recycled)
	inOrder(t, "the bounded wait, then the deletion", ended.Start.Add(delay+bound), s.Compute.Requests(gce.Delete)[0].Time)
	s.wantDeletions("sticks")

	detach()
	awaitEnd(p, "detaches", fleet.Recycled)
	for _, e := range s.history() {
		n := e.Object.(*corev1.Node)
		equal(t, n.Name+" is out of load balancers", excluded(n), n.Spec.Unschedulable)
	}
}

func TestABlockedPodIsDeletedWithItsGraceLeftOnAShortNotice(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddNode("taken", time.Hour)
	const own = 6
	s.AddPod("blocked", "taken", rig.Lingering, grace(own))
	s.AddPod("leisurely", "taken", rig.Lingering, grace(3600))
	s.SetBudget("blocked", 0)
	p := s.Start()
	s.AwaitPhase("taken", fleet.Planned)
	notice := preemption(16 * time.Second)
	s.notify("taken", notice)

	for _, name := range []string{"leisurely", "blocked"} {
		pod := s.AwaitTerminating(name)
		inOrder(t, name+" ends, then the VM", pod.DeletionTimestamp.Time, notice.Deadline.Add(time.Second))
		if *pod.DeletionGracePeriodSeconds < 1 {
			t.Errorf("%s has no grace", name)
		}
		s.RemovePod(name)
	}
	deletes := s.deletes("pods")
	equal(t, "pods deleted", len(deletes), 1)
	inOrder(t, "its last call, then the deletion", notice.Deadline.Add(-own*time.Second), deletes[0].Time)
	mentions(t, s.AwaitEvent("taken", "DrainBlocked").Message, "pod default/blocked", "disruption budget blocked")
	mentions(t, s.AwaitEvent("taken", "PodDeleted").Message, "default/blocked")

	equal(t, "the kind", awaitEnd(p, "taken", fleet.Drained).Kind, fleet.SpotITN)
	equal(t, "cordoned", s.Cordoned("taken"), true)
	s.wantDeletions()
}

func TestADrainThatTimesOutUncordonsAndForcesNothing(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddNode("old", rig.Due)
	s.AddBystander()
	s.AddPod("web", "old")
	s.SetBudget("web", 0)
	p := s.Start(gentle, "DRAIN_TIMEOUT=4", "SAFETY_MARGIN=10m")

	mentions(t, awaitEnd(p, "old", fleet.Failed).Message, "timed out", "pod default/web", "disruption budget web")
	inOrder(t, "now, then the next attempt", time.Now(), s.AwaitPhase("old", fleet.Planned).Plan.Start)
	p.AwaitPasses()
	s.wantInService("old")
	s.wantCordons("old")
	s.wantDeletions()
	equal(t, "evictions", slices.Compact(s.Evictions()), []string{"web 429"})
	equal(t, "pods deleted", s.deletes("pods"), nil)
	s.AwaitEvent("old", "Uncordoned")
}

func TestADrainThatIsSureToBlockIsNotBegun(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddBystander()
	for _, key := range []string{fleet.DoNotDisrupt, "karpenter.sh/do-not-disrupt"} {
		m := due("exempt-" + key[:4])
		m.Node = annotated(key, "true")
		s.Add(m)
	}
	blocks := map[string][2]string{
		"ours":       {fleet.DoNotDisrupt, "true"},
		"karpenter":  {"karpenter.sh/do-not-disrupt", "true"},
		"autoscaler": {"cluster-autoscaler.kubernetes.io/safe-to-evict", "false"},
	}
	for name, annotation := range blocks {
		s.Add(due(name))
		s.AddPod(name, name, func(pod *corev1.Pod) { pod.Annotations[annotation[0]] = annotation[1] })
		s.AddPod(name+"-neighbour", name)
	}
	s.Add(due("budget"))
	s.AddPod("strict", "budget")
	s.addStrictBudget("strict")
	p := s.Start(gentle)

	for name, annotation := range blocks {
		mentions(t, s.AwaitEvent(name, "DrainBlocked").Message, "Not cordoned", "pod default/"+name, annotation[0])
	}
	mentions(t, s.AwaitEvent("budget", "DrainBlocked").Message, "Not cordoned", "disruption budget strict")
	s.awaitNote(p, "marked do-not-disrupt")
	p.AwaitPasses()
	s.wantNoHarm()

	s.Edit("exempt-node", func(n *corev1.Node) { delete(n.Annotations, fleet.DoNotDisrupt) })
	awaitEnd(p, "exempt-node", fleet.Recycled)
}

// addStrictBudget adds a disruption budget that can never allow an eviction.
func (s *scene) addStrictBudget(app string) {
	budget := testenv.Budget(app, 0)
	budget.Spec.MaxUnavailable, budget.Spec.MinAvailable = budget.Spec.MinAvailable, nil
	testenv.Must(s.Admin.PolicyV1().PodDisruptionBudgets(budget.Namespace).Create(s.t.Context(), budget, metav1.CreateOptions{}))(s.t)
}

func TestSomeoneElsesCordonIsTheirsAndUsesUpTheBudget(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddBystander()
	s.Add(rig.Machine{Name: "theirs", Age: rig.Due, Node: func(n *corev1.Node) { n.Spec.Unschedulable = true }})
	s.AddNode("next", rig.Due)
	s.AddPod("web", "theirs")
	p := s.Start()

	s.awaitNote(p, "cordoned by someone else")
	s.awaitNote(p, "budget (MAX_UNAVAILABLE) is used up")
	p.AwaitPasses()
	s.wantCordons("theirs")
	equal(t, "the exit code", p.Stop().Code, 0)

	p = s.Start("MAX_UNAVAILABLE=2")
	awaitEnd(p, "next", fleet.Recycled)
	p.AwaitPasses()
	s.wantDeletions("next")
	equal(t, "evictions", s.Evictions(), nil)
	equal(t, "their cordon", s.Cordoned("theirs"), true)
}

func TestSomeoneElsesUncordonStopsAVoluntaryDrain(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddBystander()
	s.AddNode("old", rig.Due)
	s.AddPod("web", "old")
	s.SetBudget("web", 0)
	p := s.Start()
	p.AwaitLog(rig.Entry{Reason: fleet.ReasonDrainBlocked, Host: "old"})

	s.Edit("old", func(n *corev1.Node) { n.Spec.Unschedulable = false })
	mentions(t, awaitEnd(p, "old", fleet.Cancelled).Message, "someone uncordoned it")
	s.SetBudget("web", 1)
	p.AwaitPasses()
	s.wantInService("old")
	s.wantCordons("old")
	s.wantDeletions()
	equal(t, "evictions", slices.Compact(s.Evictions()), []string{"web 429"})
}
