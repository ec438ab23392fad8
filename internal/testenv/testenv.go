// Package testenv runs a real Kubernetes control plane on loopback for tests,
// with a stand-in for the kubelets. Package realnodes adds real ones. It knows nothing of node-recycler.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"node-recycler/internal/testenv/assert"
)

// Patience is the timeout of every wait. It is long, because the machine may be busy.
const Patience = 90 * time.Second

// Need ends the test, as CannotRun does, if one of the programs is not on PATH.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	if testing.Short() {
		t.Skipf("it needs %s", strings.Join(programs, ", "))
	}
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			CannotRun(t, program+" is not on PATH")
		}
	}
}

// CannotRun skips the test. With NODE_RECYCLER_REQUIRE_TOOLS set, it fails the test instead.
func CannotRun(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("NODE_RECYCLER_REQUIRE_TOOLS") != "" {
		t.Fatalf("%s, and NODE_RECYCLER_REQUIRE_TOOLS is set", why)
	}
	t.Skip(why)
}

// Eventually waits for a condition, and fails the test if it does not come.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !await(done) {
		t.Fatalf("timed out after %s while waiting for %s", Patience, what)
	}
}

func await(done func() bool) bool {
	giveUp := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(giveUp) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// idle are the shared clusters that no test is using.
var idle struct {
	sync.Mutex
	clusters []*Cluster
}

// Shared gives the test a clean cluster of its own, and starts one only if none
// with these options is idle. The package's TestMain must call Main.
func Shared(t testing.TB, o Options) *Cluster {
	t.Helper()
	c := takeIdle(o)
	if c == nil {
		c = takeOrLaunch(t, o)
	}
	t.Cleanup(func() {
		if err := c.reset(); err != nil {
			c.stop()
			t.Errorf("reset the cluster: %v", err)
			return
		}
		idle.Lock()
		defer idle.Unlock()
		idle.clusters = append(idle.clusters, c)
	})
	return c
}

// launching lets one cluster start at a time. Several would compete for the CPU,
// and another cluster may become idle in the meantime.
var launching sync.Mutex

func takeOrLaunch(t testing.TB, o Options) *Cluster {
	t.Helper()
	launching.Lock()
	defer launching.Unlock()
	if c := takeIdle(o); c != nil {
		return c
	}
	return launch(t, o)
}

func takeIdle(o Options) *Cluster {
	idle.Lock()
	defer idle.Unlock()
	for i, c := range idle.clusters {
		if c.options == o {
			idle.clusters = append(idle.clusters[:i], idle.clusters[i+1:]...)
			return c
		}
	}
	return nil
}

// Main runs a package's tests, stops the shared clusters, and returns the exit code.
func Main(m *testing.M) int {
	code := m.Run()
	idle.Lock()
	defer idle.Unlock()
	for _, c := range idle.clusters {
		c.stop()
	}
	idle.clusters = nil
	return code
}

// Must returns a function that gives the value, or fails the test with the error:
//
//	node := testenv.Must(nodes.Get(ctx, name, opts))(t)
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		assert.NoError(t, err)
		return value
	}
}

func loopback(scheme string, port int) string { return fmt.Sprintf("%s://127.0.0.1:%d", scheme, port) }
