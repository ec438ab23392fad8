//go:build linux

package realnodes

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/realnodes"
)

// No kubelet confirms that the pod has stopped, and its StatefulSet starts no other until the pod's object has gone.
func TestADeadKubeletIsRepairedDespiteAWeekOfGrace(t *testing.T) {
	realnodes.Run(t, func(c *realnodes.Cluster) {
		c.AddNodes(realnodes.Preemptible("dead", time.Hour), realnodes.Standard("standard"))
		db := realnodes.Workload{Name: "db", Replicas: 2, Stateful: true, Grace: 7 * 24 * time.Hour}
		c.Deploy(db)
		install(c, onStandardNode+"config: {repair: true, repairAfter: 10s}")
		awaitPlan(c, "dead")
		old, pod, client := c.Machine("dead"), podOn(c, db, "dead"), c.StartClient(db)

		old.KillKubelet()

		c.Eventually("the object of "+pod.Name+" to go", func() bool {
			return !slices.ContainsFunc(c.PodsOf(db), func(p corev1.Pod) bool { return p.UID == pod.UID })
		})
		if realnodes.Answers(realnodes.URLOf(pod)) {
			t.Errorf("%s still runs after its object has gone, so two pods may have its name", pod.Name)
		}
		c.AwaitReplacement(old)
		assert.Equal(t, "the pods", awaitOutcome(c, "dead", fleet.Unhealthy, fleet.Recycled).Pods, []string{nameOf(pod)})
		wantDeleted(c, "dead")
		wantNoFailure(t, client)
		wantOnlyWarnings(c, "no kubelet answers on its node", "Given less than their grace period")
	})
}

func TestAPodThatIgnoresSIGTERMGetsItsGracePeriodAndNoMore(t *testing.T) {
	realnodes.Run(t, func(c *realnodes.Cluster) {
		const grace = 20 * time.Second
		c.AddNodes(realnodes.Preemptible("old", time.Hour), realnodes.Standard("standard"))
		web := realnodes.Workload{Name: "web", Replicas: 2, Grace: grace, IgnoresSIGTERM: true}
		c.Deploy(web)
		// A grace period is waited for even if it is longer than the drain's timeout.
		install(c, onStandardNode+"drainTimeout: 10s")
		awaitPlan(c, "old")
		old, pod, client := c.Machine("old"), podOn(c, web, "old"), c.StartClient(web)

		c.Shell("node-recycler recycle old")

		told := awaitLog(c, pod.Name, "got SIGTERM").Time
		assert.Equal(t, "the seconds of grace", *podOn(c, web, "old").DeletionGracePeriodSeconds, int64(grace.Seconds()))
		c.Eventually(pod.Name+" to be killed", func() bool { return !realnodes.Answers(realnodes.URLOf(pod)) })
		killed := time.Now()
		c.AwaitReplacement(old)
		wantDeleted(c, "old")

		// The kubelet counts in whole seconds. A drain that had missed the pod's end would wait a minute more.
		earliest, latest := told.Add(grace-time.Second), told.Add(grace+15*time.Second)
		for what, at := range map[string]time.Time{"the pod's end": killed, "the VM's deletion": c.Compute.Deletions()[0].Requested} {
			if at.Before(earliest) || at.After(latest) {
				t.Errorf("%s came %s after SIGTERM, want it at the end of the grace period of %s", what, at.Sub(told), grace)
			}
		}
		assert.Equal(t, "the disruptions", awaitOutcome(c, "old", fleet.Manual, fleet.Recycled).Disruptions, nil)
		wantNoFailure(t, client)
		wantOnlyWarnings(c)
	})
}
