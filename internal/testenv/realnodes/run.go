//go:build linux

package realnodes

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

const (
	// roleVariable tells the test binary which of the package's processes it is.
	roleVariable   = "REALNODES_ROLE"
	roleSupervisor = "supervisor"
	roleCluster    = "cluster"
	roleNode       = "node"

	// programsVariable is the directory that has the built programs.
	programsVariable = "REALNODES_PROGRAMS"
	// resultPrefix starts the line in which a cluster prints its result.
	resultPrefix = "result of the scenario: "
)

// defaultParallel is how many tests run together, unless -parallel says otherwise.
// A scenario mostly waits, but starting its nodes takes CPU time.
const defaultParallel = "3"

// Main runs a package's tests, or one of the processes that they start. Call it from TestMain.
func Main(m *testing.M) int {
	var err error
	switch os.Getenv(roleVariable) {
	case roleSupervisor:
		err = supervise()
	case roleNode:
		err = runNode(os.Args[1])
	default:
		_ = flag.Set("test.parallel", defaultParallel)
		return m.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// Run marks the test as parallel, and runs the scenario in a new cluster that has no nodes yet.
// The test function runs again in that cluster's process, so it should do nothing else than check its needs.
func Run(t *testing.T, scenario func(*Cluster)) {
	t.Helper()
	t.Parallel()
	wait := Start(t, func(c *Cluster) struct{} {
		scenario(c)
		return struct{}{}
	})
	wait(t)
}

// Start is Run for a benchmark. It returns at once, with a function that waits for the scenario's result,
// which travels as JSON. That function may be called after t has ended, with the benchmark that started t.
func Start[Result any](t testing.TB, scenario func(*Cluster) Result) (wait func(testing.TB) Result) {
	t.Helper()
	if os.Getenv(roleVariable) == roleCluster {
		result := scenario(newCluster(t))
		fmt.Printf("\n%s%s\n", resultPrefix, testenv.Must(json.Marshal(result))(t))
		return func(testing.TB) Result { return result }
	}

	Need(t)
	cluster := testenv.Must(testenv.StartProcess(clusterCommand(t)))(t)
	return func(t testing.TB) (result Result) {
		t.Helper()
		output := testenv.Must(cluster.Output())(t)
		if testing.Verbose() {
			t.Log(output)
		}
		_, printed, _ := strings.Cut(output, resultPrefix)
		if err := json.NewDecoder(strings.NewReader(printed)).Decode(&result); err != nil {
			t.Fatalf("the scenario has no result: %v\n%s", err, output)
		}
		return result
	}
}

// Need ends the test, as testenv.CannotRun does, if real nodes cannot run here.
// Otherwise it builds their programs. Run and Start call it.
func Need(t testing.TB) {
	t.Helper()
	testenv.Need(t, "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "helm",
		"kubelet", "kube-proxy", "nft", "ip", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "ptp", "host-local", "loopback")
	if err := mayIsolate(); err != nil {
		testenv.CannotRun(t, err.Error())
	}
	assert.NoError(t, buildPrograms())
}

// clusterCommand runs this test or benchmark again, in a cluster's namespaces.
func clusterCommand(t testing.TB) *exec.Cmd {
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	args := []string{"-test.run=" + only}
	if _, isBenchmark := t.(*testing.B); isBenchmark {
		args = []string{"-test.run=^$", "-test.bench=" + only, "-test.benchtime=1x"}
	}
	cmd := self(roleSupervisor, append(args, fmt.Sprintf("-test.v=%t", testing.Verbose()))...)
	// The supervisor has to clean up if this process, or its whole group, is killed.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM, Setpgid: true}
	return cmd
}

// self builds a command that starts the test binary in a role.
func self(role string, args ...string) *exec.Cmd {
	return testenv.Command(append(testenv.InheritedEnv(), roleVariable+"="+role, "NO_PROXY="+testenv.ClusterNetwork), "/proc/self/exe", args...)
}

// run runs a program of the machine to its end. The error contains its output.
func run(program string, args ...string) error {
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, output)
	}
	return nil
}
