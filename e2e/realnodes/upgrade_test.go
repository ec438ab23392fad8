//go:build linux

package realnodes

import (
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/realnodes"
)

// released is the binary of the last release. hack/tools.sh builds it, and leaves its chart beside it.
const released = "node-recycler-0.2.0"

// The old release has detached the only replica, and the new one has to wait for the copy.
func TestAnUpgradeInTheMiddleOfADrainFinishesIt(t *testing.T) {
	testenv.Need(t, released)
	realnodes.Run(t, func(c *realnodes.Cluster) {
		binary := testenv.Must(filepath.EvalSymlinks(testenv.Must(exec.LookPath(released))(t)))(t)
		c.AddImage("0.2.0", binary)
		web := realnodes.Workload{Name: "web", PreStop: preStop}
		c.AddNodes(realnodes.Preemptible("old", time.Hour))
		c.Deploy(web)
		c.AddNodes(realnodes.Standard("standard"))
		installChart(c, filepath.Join(filepath.Dir(binary), "chart"), onStandardNode+"config: {startFirst: true}")
		awaitPlan(c, "old")
		old, pod, client := c.Machine("old"), podOn(c, web, "old"), c.StartClient(web)
		oldController := c.Pods(namespace, controllers)[0]

		c.HoldStartups.Store(true)
		c.Shell(released + " recycle old")
		awaitLog(c, oldController.Name, "reason="+string(fleet.ReasonStartedFirst))
		started := stateOf(c, "old").Retirement.Started

		c.Shell(codeBlock(t, "docs/install.md", "## Upgrade", "sh"))
		c.Eventually("the old controller's pod to go", func() bool { return len(c.Pods(namespace, controllers)) == 1 })
		awaitLog(c, c.Pods(namespace, controllers)[0].Name, "Leading")
		if !c.Node("old").Spec.Unschedulable || podOn(c, web, "old").DeletionTimestamp != nil {
			t.Fatal("the drain did not wait for the copy during the upgrade")
		}
		c.HoldStartups.Store(false)

		c.AwaitReplacement(old)
		outcome := awaitOutcome(c, "old", fleet.Manual, fleet.Recycled)
		assert.Equal(t, "the start of the retirement", outcome.Started, started)
		assert.Equal(t, "the pods", outcome.Pods, []string{nameOf(pod)})
		assert.Equal(t, "the disruptions", outcome.Disruptions, nil)
		wantDeleted(c, "old")
		wantNoFailure(t, client)
		wantOnlyWarnings(c)
	})
}
