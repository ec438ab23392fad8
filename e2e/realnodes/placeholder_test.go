//go:build linux

package realnodes

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/realnodes"
)

func awaitRunningPlaceholder(c *realnodes.Cluster) corev1.Pod {
	c.T.Helper()
	var pods []corev1.Pod
	c.Eventually("a placeholder to run", func() bool {
		pods = c.Pods(namespace, fleet.Prefix+"placeholder")
		return len(pods) == 1 && testenv.PodReady(&pods[0]) && pods[0].DeletionTimestamp == nil
	})
	return pods[0]
}

func TestAPlaceholderRunsUnderTheRestrictedLevelAndGivesWay(t *testing.T) {
	realnodes.Run(t, func(c *realnodes.Cluster) {
		// The node's start is 8 minutes away, which is within ROOM_TIMEOUT.
		c.AddNodes(realnodes.Preemptible("old", 24*time.Hour-18*time.Minute))
		c.Deploy(lone)
		c.AddNodes(realnodes.Standard("standard"))
		c.Shell("kubectl create namespace node-recycler && kubectl label namespace node-recycler pod-security.kubernetes.io/enforce=restricted")
		install(c, onStandardNode)
		old, client := c.Machine("old"), c.StartClient(lone)

		placeholder := awaitRunningPlaceholder(c)
		assert.Equal(t, "the placeholder's node", placeholder.Spec.NodeName, "standard")

		// The only room that is left for a new pod is the placeholder's.
		c.Fill("standard")
		c.Shell("kubectl taint node old test=full:NoSchedule")
		newcomer := realnodes.Workload{Name: "newcomer"}
		c.Deploy(newcomer)
		assert.Contains(t, c.Shell("kubectl -n node-recycler get events --field-selector reason=Preempted"), placeholder.Name)

		c.Shell("kubectl delete deployment newcomer")
		awaitRunningPlaceholder(c)
		c.Shell("node-recycler recycle old")

		c.AwaitReplacement(old)
		assert.Equal(t, "the disruptions", awaitOutcome(c, "old", fleet.Manual, fleet.Recycled).Disruptions, nil)
		podOn(c, lone, "standard")
		assert.Equal(t, "the number of placeholders", len(c.Pods(namespace, fleet.Prefix+"placeholder")), 0)
		wantNoFailure(t, client)
		wantOnlyWarnings(c)
	})
}
