//go:build linux

package realnodes

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/realnodes"
)

func TestAPoolThatRunsTheControllerIsRolledCompletely(t *testing.T) {
	realnodes.Run(t, func(c *realnodes.Cluster) {
		names := []string{"a", "b", "c"}
		c.AddNodes(realnodes.Preemptible("a", time.Hour), realnodes.Preemptible("b", time.Hour), realnodes.Preemptible("c", time.Hour))
		web := realnodes.Workload{Name: "web", Replicas: 2, MinAvailable: 1, PreStop: preStop}
		c.Deploy(web)
		install(c, "")
		for _, name := range names {
			awaitPlan(c, name)
		}
		client := c.StartClient(web)

		c.Shell("timeout 5m node-recycler recycle --wait --pool " + testenv.Pool)

		for _, name := range names {
			assert.Equal(t, "the disruptions on "+name, awaitOutcome(c, name, fleet.Manual, fleet.Recycled).Disruptions, nil)
			c.AwaitNode(name)
		}
		wantDeleted(c, names...)
		// With a budget of one, each node has to be back before the next one is cordoned.
		deletions := c.Compute.Deletions()
		for i, next := range deletions[1:] {
			back := c.Node(deletions[i].VM.Name)
			ready := slices.IndexFunc(back.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
			// A drain takes at least 5 s.
			cordoned := next.Requested.Add(-5 * time.Second)
			assert.InOrder(t, back.Name+" being Ready again and the cordon of "+next.VM.Name, back.Status.Conditions[ready].LastTransitionTime.Time, cordoned)
		}
		wantNoFailure(t, client)
		wantOnlyWarnings(c, waitsForPDB)
	})
}

// The rebuilt VM takes over the old Node. If our cordon were still on it, no controller could ever run again to lift it.
func TestTheOnlyNodeIsRecycledAndComesBackSchedulable(t *testing.T) {
	realnodes.Run(t, func(c *realnodes.Cluster) {
		c.ReuseNodes.Store(true)
		c.AddNodes(realnodes.Preemptible("only", due))
		web := realnodes.Workload{Name: "web"}
		c.Deploy(web)
		old, uid, pod, client := c.Machine("only"), c.Node("only").UID, podOn(c, web, "only"), c.StartClient(web)

		c.Compute.UpdateGroup(testenv.Pool, func(g *gce.Group) { g.Stockout = true })
		// Helm cannot wait for the controller's pods here, because the drain may evict one before it is Ready.
		c.Shell(installCommand(c, "./chart", "config: {roomTimeout: 3s}"))
		c.Eventually("the VM to be deleted", func() bool { return len(c.Compute.Deletions()) > 0 })
		// Kubernetes evicts the pods of a node that has been away for 5 minutes. Until then, the new kubelet would start them again.
		c.RemovePodsOn(t, "only")
		stillAway := time.Now()
		c.Compute.UpdateGroup(testenv.Pool, func(g *gce.Group) { g.Stockout = false })

		assert.Equal(t, "the Node's UID", c.AwaitReplacement(old).UID, uid)
		if len(client.Stop()[0].Failed) == 0 {
			t.Error("the client saw no failure, although the only node was gone")
		}
		outcome := awaitOutcome(c, "only", fleet.Expiry, fleet.Recycled)
		if !slices.ContainsFunc(outcome.Disruptions, func(d fleet.Disruption) bool { return d.Reason == fleet.ReasonNoRoom && d.Pod == nameOf(pod) }) {
			t.Errorf("the disruptions are %+v, want NoRoom for %s", outcome.Disruptions, nameOf(pod))
		}
		// A pod that starts on the VM while that is being deleted does not end the outage.
		ended := awaitEndsOfOutages(c)[0].Disruptions
		if !slices.ContainsFunc(ended, func(d fleet.Disruption) bool {
			return d.Reason == fleet.ReasonWorkloadDown && d.Workload.Name == web.Name && d.Since.Add(time.Duration(d.Seconds)*time.Second).After(stillAway)
		}) {
			t.Errorf("the disruptions are %+v, want WorkloadDown for %s until after %s", ended, web.Name, stillAway)
		}
		awaitFullLife(c, "only")
		c.AwaitNode("only")
		wantDeleted(c, "only")
		wantOnlyWarnings(c, "reason=NoRoom", "reason=WorkloadDown", "Had no room", "single replica", waitsForPDB)
	})
}
