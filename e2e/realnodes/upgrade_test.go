//go:build linux

package realnodes

import (
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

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
		c.AddNodes(realnodes.Preemptible("old", time.Hour))
		c.Deploy(lone)
		c.AddNodes(realnodes.Standard("standard"))
		installChart(c, filepath.Join(filepath.Dir(binary), "chart"), onStandardNode+"config: {startFirst: true}")
		awaitPlan(c, "old")
		old, pod, client := c.Machine("old"), podOn(c, lone, "old"), c.StartClient(lone)
		oldController := c.Pods(namespace, controllers)[0]

		c.HoldStartups.Store(true)
		c.Shell(released + " recycle old")
		awaitLog(c, oldController.Name, "reason="+string(fleet.ReasonStartedFirst))
		started := stateOf(c, "old").Retirement.Started

		c.Shell(codeBlock(t, "docs/upgrading.md", "## Upgrade", "sh"))
		c.Eventually("the old controller's pod to go", func() bool {
			return !slices.ContainsFunc(c.Pods(namespace, controllers), func(p corev1.Pod) bool { return p.UID == oldController.UID })
		})
		leads := awaitLog(c, c.Pods(namespace, controllers)[0].Name, "Leading").Time
		// A drain decides as soon as it has read the workload's pods.
		c.Eventually("the new leader to watch the workload's pods, and then to renew its lease twice", func() bool {
			requests := c.Requests(t)
			watch := slices.IndexFunc(requests, func(q testenv.Request) bool {
				return q.Verb == "watch" && q.Resource == "pods" && q.Namespace == pod.Namespace && q.Time.After(leads)
			})
			notARenewal := func(q testenv.Request) bool {
				return q.Verb != "update" || q.Resource != "leases" || q.Namespace != namespace
			}
			return watch >= 0 && len(slices.DeleteFunc(requests[watch:], notARenewal)) >= 2
		})
		if !c.Node("old").Spec.Unschedulable || podOn(c, lone, "old").DeletionTimestamp != nil {
			t.Fatal("the drain did not wait for the copy")
		}
		c.HoldStartups.Store(false)

		c.AwaitReplacement(old)
		outcome := awaitOutcome(c, "old", fleet.Manual, fleet.Recycled)
		assert.Equal(t, "the start of the retirement", outcome.Started, started)
		assert.Equal(t, "the pods", outcome.Pods, []string{nameOf(pod)})
		assert.Equal(t, "the disruptions", outcome.Disruptions, nil)
		wantDeleted(c, "old")
		wantNoFailure(t, client)
		// Helm changes the role before it replaces the pod, and only the old release gets Deployments.
		wantOnlyWarnings(c, "(START_FIRST): get deployment")
	})
}
