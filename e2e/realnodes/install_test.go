//go:build linux

package realnodes

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/realnodes"
)

// codeBlock returns the first block of code in this language that follows a heading of the manual.
func codeBlock(t testing.TB, page, heading, language string) string {
	t.Helper()
	_, section, hasHeading := strings.Cut(testenv.ReadFile(t, filepath.Join("..", "..", page)), heading+"\n")
	_, block, hasBlock := strings.Cut(section, "```"+language+"\n")
	if !hasHeading || !hasBlock {
		t.Fatalf("%s has no block of %s after %q", page, language, heading)
	}
	block, _, _ = strings.Cut(block, "\n```")
	return block
}

// zoneWhereItIsNight returns a time zone in which it is now between 01:00 and 02:00.
func zoneWhereItIsNight() string {
	hoursBehindUTC := (time.Now().UTC().Hour()-1+12)%24 - 12
	return fmt.Sprintf("Etc/GMT%+d", hoursBehindUTC)
}

func get(t testing.TB, url string) (status int, body string) {
	t.Helper()
	response, err := http.Get(url)
	assert.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, string(testenv.Must(io.ReadAll(response.Body))(t))
}

// The values and the commands are read from the manual.
func TestTheInstallationInTheReadmeWorksAsWritten(t *testing.T) {
	realnodes.Run(t, func(c *realnodes.Cluster) {
		c.AddNodes(realnodes.Preemptible("old", due))
		// No PDB protects them, and all of their pods start on the node that goes.
		pair, members := lone, lone
		pair.Name, pair.Replicas = "pair", 2
		members.Name, members.Replicas, members.Stateful = "members", 2, true
		c.Deploy(lone, pair, members)
		c.AddNodes(realnodes.Preemptible("young", time.Hour))
		old, pod, client := c.Machine("old"), podOn(c, lone, "old"), c.StartClient(lone, pair, members)

		t.Log("The dry run")
		values := strings.Replace(codeBlock(t, "README.md", "## Install", "yaml"), "YOUR_REGISTRY/node-recycler", realnodes.Repository, 1) +
			"\n" + codeBlock(t, "docs/gke.md", "## Signing in", "yaml") + "\ntimezone: " + zoneWhereItIsNight()
		c.WriteFile("values.yaml", values)
		commands := strings.Split(codeBlock(t, "README.md", "## Install", "sh"), "\n")
		assert.Equal(t, "the number of commands in the README", len(commands), 3)
		c.Shell(commands[0])
		c.Eventually("the controller's pods to run", func() bool {
			pods := c.Pods(namespace, controllers)
			return len(pods) == 2 && pods[0].Status.Phase == corev1.PodRunning && pods[1].Status.Phase == corev1.PodRunning
		})
		assert.Contains(t, c.Shell(commands[1]), "6 for gce")
		assert.Contains(t, c.Shell(commands[2]), "\nold ", "\nyoung ", "EXPIRY")
		awaitLog(c, "node-recycler", "reason="+string(fleet.ReasonDryRun))
		wantNoMarks(c)
		wantDeleted(c)

		t.Log("Going live")
		// The drain may evict a controller's pod while Helm waits for it. Its copy has room on the young node.
		c.WriteFile("values.yaml", strings.Replace(values, "dryRun: true", "", 1))
		c.Shell(codeBlock(t, "docs/install.md", "## 5. Turn off the dry run", "sh"))
		c.AwaitReplacement(old)
		outcome := awaitOutcome(c, "old", fleet.Expiry, fleet.Recycled)
		assert.Contains(t, strings.Join(outcome.Pods, " "), nameOf(pod))
		assert.Equal(t, "disruptions", outcome.Disruptions, nil)
		wantDeleted(c, "old")

		t.Log("The status page")
		c.Shell("kubectl -n node-recycler rollout status deploy/node-recycler --timeout=90s")
		forward := testenv.Launch(t, c.Command("exec "+codeBlock(t, "docs/observing.md", "# Observing", "sh")))
		c.Eventually("the status page", func() bool { return realnodes.Answers("http://localhost:9001") })
		_, page := get(t, "http://localhost:9001")
		assert.Contains(t, page, "young", "recycled")
		forward.Kill()
		fromOutside := "http://" + c.Pods(namespace, controllers)[0].Status.PodIP + ":9001"
		status, _ := get(t, fromOutside)
		assert.Equal(t, "the status of the page without port-forward", status, http.StatusForbidden)
		_, metrics := get(t, fromOutside+"/metrics")
		assert.Contains(t, metrics, "node_recycler_")

		awaitPlan(c, "old")
		// This comes before the uninstall, in which Helm deletes the controller's role while its pod still runs.
		wantOnlyWarnings(c, waitsForPDB)

		t.Log("The uninstall")
		c.Shell(codeBlock(t, "docs/upgrading.md", "## Uninstall", "sh"))
		wantNoMarks(c)
		c.Eventually("the release's objects to go", func() bool {
			const kinds = "pods,jobs,configmaps,secrets,leases,serviceaccounts,roles,clusterroles,clusterrolebindings,priorityclasses,validatingadmissionpolicies"
			return !strings.Contains(c.Shell("kubectl get -n node-recycler -o name "+kinds), "node-recycler")
		})
		wantNoFailure(t, client)
	})
}

// wantNoMarks checks that no Node is cordoned, or has a label, an annotation or a taint of ours.
func wantNoMarks(c *realnodes.Cluster) {
	c.T.Helper()
	for line := range strings.Lines(c.Shell("kubectl get nodes -o yaml")) {
		if strings.Contains(line, " "+fleet.Prefix) || strings.Contains(line, "unschedulable") {
			c.T.Errorf("a Node has %s", strings.TrimSpace(line))
		}
	}
}
