//go:build linux

package realnodes

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/yaml"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
)

// Cluster is a control plane, a cloud, and the real nodes that are the cloud's VMs.
type Cluster struct {
	*testenv.Cluster
	T       testing.TB
	Compute *gce.Compute
	// ReuseNodes keeps the Node of a VM that has gone, so that the rebuilt VM takes it over.
	// Otherwise the Node and its pods are deleted first. GKE does either, depending on its version.
	ReuseNodes atomic.Bool
	// HoldStartups keeps the application's new containers from listening, and so from becoming Ready.
	HoldStartups atomic.Bool

	computeURL, metadataHost, startupURL string
	computeCertificate                   []byte
	logs                                 podLogs

	mu       sync.Mutex
	images   []string
	machines []*Machine
}

// newCluster must be called in the first process of the cluster's namespaces.
func newCluster(t testing.TB) *Cluster {
	t.Helper()
	assert.NoError(t, mountCluster())
	assert.NoError(t, createBridge())
	c := &Cluster{T: t, Cluster: testenv.Start(t, testenv.Options{Controllers: true, Scheduler: true, Audit: true, NodeAddress: bridgeAddress})}
	c.startCloud()
	c.startKubeProxy()
	c.answerStartups()

	chart := filepath.Join(os.Getenv(programsVariable), "..", "..", "chart")
	assert.NoError(t, os.Symlink(chart, filepath.Join(clusterDir, "chart")))
	var metadata struct{ AppVersion string }
	assert.NoError(t, yaml.Unmarshal([]byte(testenv.ReadFile(t, filepath.Join(chart, "Chart.yaml"))), &metadata))
	c.AddImage(metadata.AppVersion, builtProgram("node-recycler"))
	c.addImage(appImage, nil, builtProgram("app"), "app")

	c.every(250*time.Millisecond, c.syncNodes)
	c.every(250*time.Millisecond, func(context.Context) { c.logs.openNew() })
	t.Cleanup(func() {
		if t.Failed() || testing.Verbose() {
			t.Log(c.describe())
		}
	})
	return c
}

// every calls do again and again, until the test ends.
func (c *Cluster) every(interval time.Duration, do func(context.Context)) {
	var running sync.WaitGroup
	c.T.Cleanup(running.Wait)
	running.Go(func() { wait.UntilWithContext(c.T.Context(), do, interval) })
}

// Eventually waits for a condition, and fails the test if it does not become true.
func (c *Cluster) Eventually(what string, done func() bool) {
	c.T.Helper()
	testenv.Eventually(c.T, what, done)
}

// Command builds a shell command as the cluster's administrator would type it. It runs in a
// directory that has ./chart and the files of WriteFile, and node-recycler is on its PATH.
func (c *Cluster) Command(line string) *exec.Cmd {
	cmd := testenv.Command([]string{
		"PATH=" + os.Getenv(programsVariable) + ":" + os.Getenv("PATH"), "HOME=" + clusterDir, "TMPDIR=" + clusterDir,
		"KUBECONFIG=" + c.Kubeconfig, "NO_PROXY=" + testenv.ClusterNetwork,
	}, "sh", "-c", line)
	cmd.Dir = clusterDir
	return cmd
}

// Shell runs a Command to its end and returns its standard output, or ends the test.
func (c *Cluster) Shell(line string) string {
	c.T.Helper()
	output, err := testenv.Output(c.Command(line))
	if err != nil {
		c.T.Fatalf("%s: %v", line, err)
	}
	return strings.TrimSpace(output)
}

// WriteFile writes a file into the directory of Command.
func (c *Cluster) WriteFile(name, content string) {
	c.T.Helper()
	assert.NoError(c.T, os.WriteFile(filepath.Join(clusterDir, name), []byte(content), 0o644))
}
