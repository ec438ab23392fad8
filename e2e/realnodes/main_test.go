//go:build linux

package realnodes

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/realnodes"
	"node-recycler/internal/testenv/rig"
)

func TestMain(m *testing.M) { os.Exit(realnodes.Main(m)) }

const (
	namespace   = "node-recycler"
	controllers = "app.kubernetes.io/component=controller"

	// due is an age at which a preemptible VM is retired at once, with the default settings.
	due = rig.Due
	// preStop is long enough for kube-proxy to drop a pod before it stops listening, even on a busy machine.
	preStop = 4 * time.Second

	// waitsForPDB is in the warning of a drain that has come before a PDB has counted a new pod.
	waitsForPDB = "is blocked by disruption budget"

	// onStandardNode are values that keep the controller off the nodes that go.
	onStandardNode = "replicaCount: 1\nnodeSelector: {cloud.google.com/gke-nodepool: standard}\n"
)

// lone starts more slowly than its preStop hook lasts, so it loses requests unless its copy starts first.
var lone = realnodes.Workload{Name: "lone", Startup: preStop + 2*time.Second, PreStop: preStop}

// install installs the chart with these values, and waits until its pods are Ready.
func install(c *realnodes.Cluster, values string) {
	c.T.Helper()
	installChart(c, "./chart", values)
}

func installChart(c *realnodes.Cluster, chart, values string) {
	c.T.Helper()
	c.Shell(installCommand(c, chart, values) + " --wait=legacy --timeout=90s")
}

// installCommand writes the values to a file, and returns the command that installs the chart with them.
func installCommand(c *realnodes.Cluster, chart, values string) string {
	c.WriteFile("values.yaml", "image: {repository: "+realnodes.Repository+"}\n"+values)
	return "helm install node-recycler " + chart + " -n node-recycler --create-namespace -f values.yaml"
}

// awaitPlan waits until the controller has stored its state on a Node, and returns that state.
func awaitPlan(c *realnodes.Cluster, node string) (state fleet.State) {
	c.T.Helper()
	c.Eventually("a plan for "+node, func() bool {
		state = stateOf(c, node)
		return !state.Plan.Start.IsZero()
	})
	return state
}

// stateOf returns what the controller has stored on a Node, if anything.
func stateOf(c *realnodes.Cluster, node string) fleet.State {
	c.T.Helper()
	return rig.StateOf(c.T, c.Node(node))
}

// history returns what "node-recycler history" lists with these flags.
func history(c *realnodes.Cluster, flags ...string) []fleet.Outcome {
	c.T.Helper()
	var listed struct{ Retirements []fleet.Outcome }
	assert.NoError(c.T, json.Unmarshal([]byte(c.Shell("node-recycler history -o json "+strings.Join(flags, " "))), &listed))
	return listed.Retirements
}

// awaitOutcome waits until the history lists a node, and checks that it has one row with this result.
func awaitOutcome(c *realnodes.Cluster, node string, kind fleet.Kind, result fleet.Result) fleet.Outcome {
	c.T.Helper()
	var rows []fleet.Outcome
	c.Eventually("the history of "+node, func() bool {
		rows = history(c, "--node", node)
		return len(rows) > 0
	})
	if len(rows) != 1 || rows[0].Kind != kind || rows[0].Result != result {
		c.T.Fatalf("the history of %s is %+v, want one row with %s and %s", node, rows, kind, result)
	}
	return rows[0]
}

// awaitEndsOfOutages returns the history, once each outage in it has its length.
func awaitEndsOfOutages(c *realnodes.Cluster) (outcomes []fleet.Outcome) {
	c.T.Helper()
	goesOn := func(d fleet.Disruption) bool { return d.Reason == fleet.ReasonWorkloadDown && d.Seconds == 0 }
	c.Eventually("the end of each outage to be recorded", func() bool {
		outcomes = history(c)
		return !slices.ContainsFunc(outcomes, func(o fleet.Outcome) bool { return slices.ContainsFunc(o.Disruptions, goesOn) })
	})
	return outcomes
}

// reportedOutage returns the longest WorkloadDown of a workload, or 0 if it has none.
func reportedOutage(outcomes []fleet.Outcome, workload string) (longest time.Duration) {
	for _, o := range outcomes {
		for _, d := range o.Disruptions {
			if d.Reason == fleet.ReasonWorkloadDown && d.Workload.Name == workload {
				longest = max(longest, time.Duration(d.Seconds)*time.Second)
			}
		}
	}
	return longest
}

// wantDeleted checks which VMs have been deleted, in any order.
func wantDeleted(c *realnodes.Cluster, want ...string) {
	c.T.Helper()
	assert.SameElements(c.T, "deleted VMs", c.Compute.DeletedNames(), want...)
}

// wantNoFailure stops the client, and checks that each of its requests was answered.
func wantNoFailure(t testing.TB, client *realnodes.Client) {
	t.Helper()
	for _, requests := range client.Stop() {
		if len(requests.Failed) > 0 {
			t.Error(requests)
		}
	}
}

// podOn returns the pod of a workload that is on a node, or ends the test.
func podOn(c *realnodes.Cluster, w realnodes.Workload, node string) corev1.Pod {
	c.T.Helper()
	pods := slices.DeleteFunc(c.PodsOf(w), func(pod corev1.Pod) bool { return pod.Spec.NodeName != node })
	if len(pods) != 1 {
		c.T.Fatalf("%s has %d pods on %s, want 1", w.Name, len(pods), node)
	}
	return pods[0]
}

func nameOf(pod corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

// awaitLog waits for a line that a pod has written, and that contains the text. The pod's name may be only its start.
func awaitLog(c *realnodes.Cluster, pod, text string) (found realnodes.LogLine) {
	c.T.Helper()
	c.Eventually(pod+" to log "+text, func() bool {
		lines := c.Logs()
		i := slices.IndexFunc(lines, func(line realnodes.LogLine) bool {
			return strings.HasPrefix(line.Pod, pod) && strings.Contains(line.Text, text)
		})
		if i >= 0 {
			found = lines[i]
		}
		return i >= 0
	})
	return found
}

// wantOnlyWarnings checks that each warning or error of node-recycler's pods contains one of these texts,
// and that the API server has not forbidden any of their writes.
func wantOnlyWarnings(c *realnodes.Cluster, texts ...string) {
	c.T.Helper()
	awaitLog(c, "node-recycler", " INFO ") // This shows that levels are still written in this way.
	for _, line := range c.Logs() {
		serious := strings.Contains(line.Text, " WARN ") || strings.Contains(line.Text, " ERROR ")
		expected := slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(line.Text, text) })
		if line.Namespace == namespace && serious && !expected {
			c.T.Errorf("%s logged: %s", line.Pod, line.Text)
		}
	}
	testenv.WantNoneForbidden(c.T, c.Requests(c.T))
}
