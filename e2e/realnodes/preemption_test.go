//go:build linux

package realnodes

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/realnodes"
)

// preemptiblePair starts a cluster whose Nodes outlive their VMs, with one replica on the
// node "preempted" and one on a standard node.
func preemptiblePair(c *realnodes.Cluster, values string) realnodes.Workload {
	c.T.Helper()
	c.ReuseNodes.Store(true)
	c.AddNodes(realnodes.Preemptible("preempted", 10*time.Hour), realnodes.Standard("standard"))
	web := realnodes.Workload{Name: "web", Replicas: 2, PreStop: preStop}
	c.Deploy(web)
	install(c, onStandardNode+values)
	awaitPlan(c, "preempted")
	return web
}

// awaitFullLife waits until the node is planned by the age of its new VM.
func awaitFullLife(c *realnodes.Cluster, node string) {
	c.T.Helper()
	c.Eventually("a plan for the new VM of "+node, func() bool { return time.Until(awaitPlan(c, node).Plan.Start) > 20*time.Hour })
}

func TestTheAgentReportsAPreemptionAndNoRequestFails(t *testing.T) {
	realnodes.Run(t, func(c *realnodes.Cluster) {
		web := preemptiblePair(c, "agent: {enabled: true}")
		old, pod, client := c.Machine("preempted"), podOn(c, web, "preempted"), c.StartClient(web)

		stops := time.Now().Add(30 * time.Second)
		old.Metadata.Preempt()
		c.Eventually("the drain to end", func() bool {
			retirement := stateOf(c, "preempted").Retirement
			return retirement != nil && !retirement.Drained.IsZero()
		})
		c.Compute.Preempt("preempted")

		c.AwaitReplacement(old)
		outcome := awaitOutcome(c, "preempted", fleet.SpotITN, fleet.Drained)
		assert.InOrder(t, "the end of the drain and the time at which Google stops the VM", outcome.Ended, stops)
		assert.Equal(t, "the source", outcome.Source, fleet.SourceGCEMetadata)
		assert.Equal(t, "the pods", outcome.Pods, []string{nameOf(pod)})
		assert.Equal(t, "the disruptions", outcome.Disruptions, nil)
		awaitFullLife(c, "preempted")
		c.Shell("kubectl -n node-recycler rollout status daemonset/node-recycler-agent --timeout=90s")
		c.AwaitNode("preempted")
		wantDeleted(c)
		wantNoFailure(t, client)
		wantOnlyWarnings(c)
	})
}

func TestAPreemptionWithNoNoticeIsReportedAsALoss(t *testing.T) {
	realnodes.Run(t, func(c *realnodes.Cluster) {
		web := preemptiblePair(c, "")
		old, pod, client := c.Machine("preempted"), podOn(c, web, "preempted"), c.StartClient(web)

		c.Compute.Preempt("preempted")

		c.AwaitReplacement(old)
		outcome := awaitOutcome(c, "preempted", "", fleet.Lost)
		assert.Equal(t, "the pods", outcome.Pods, []string{nameOf(pod)})
		awaitFullLife(c, "preempted")
		wantDeleted(c)
		if len(client.Stop()[0].Failed) == 0 {
			t.Error("the client saw no failure, although a pod stopped with its VM")
		}
		wantOnlyWarnings(c, "reason=NodeLost")
	})
}
