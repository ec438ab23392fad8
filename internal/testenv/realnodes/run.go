//go:build linux

package realnodes

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"node-recycler/internal/testenv"
)

const (
	// roleVariable tells the test binary which of the package's processes it is.
	roleVariable   = "REALNODES_ROLE"
	roleSupervisor = "supervisor"
	roleCluster    = "cluster"
	roleNode       = "node"

	// caseVariable is the index of the case that a cluster runs.
	caseVariable = "REALNODES_CASE"
	// programsVariable is the directory that has the built programs.
	programsVariable = "REALNODES_PROGRAMS"
	// resultPrefix starts the line in which a cluster prints its result.
	resultPrefix = "result of the scenario: "
)

// clustersAtOnce is how many clusters run together. A scenario mostly waits, but starting its nodes takes CPU time.
const clustersAtOnce = 3

var freeClusters = make(chan struct{}, clustersAtOnce)

// Main runs a package's tests, or one of the processes that they start. Call it from TestMain.
func Main(m *testing.M) int {
	var err error
	switch os.Getenv(roleVariable) {
	case roleSupervisor:
		err = supervise()
	case roleNode:
		err = runNode(os.Args[1])
	default:
		_ = flag.Set("test.parallel", strconv.Itoa(clustersAtOnce))
		return m.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// Run marks the test as parallel, and runs the scenario in a new cluster that has no nodes yet.
// The test function runs twice, so it should do nothing else than check its needs and call Run.
func Run(t *testing.T, scenario func(*Cluster)) {
	t.Helper()
	t.Parallel()
	Measure(t, []string{"the scenario"}, func(c *Cluster, _ string) struct{} {
		scenario(c)
		return struct{}{}
	})
}

// Measure runs the scenario in a new cluster for each case, and returns the results in the
// same order. They travel as JSON. In the processes that run the clusters, it returns nil.
func Measure[Case, Result any](t testing.TB, cases []Case, scenario func(*Cluster, Case) Result) []Result {
	t.Helper()
	if os.Getenv(roleVariable) == roleCluster {
		i := testenv.Must(strconv.Atoi(os.Getenv(caseVariable)))(t)
		result := scenario(newCluster(t), cases[i])
		fmt.Printf("\n%s%s\n", resultPrefix, testenv.Must(json.Marshal(result))(t))
		return nil
	}

	need(t)
	programs := testenv.Must(buildPrograms())(t)
	results := make([]Result, len(cases))
	var running sync.WaitGroup
	for i := range cases {
		freeClusters <- struct{}{}
		running.Go(func() {
			defer func() { <-freeClusters }()
			output, err := testenv.Output(clusterCommand(t, i, programs))
			if err != nil {
				t.Errorf("%v: %v", cases[i], err)
				return
			}
			if testing.Verbose() {
				t.Log(output)
			}
			_, result, _ := strings.Cut(output, resultPrefix)
			if err := json.NewDecoder(strings.NewReader(result)).Decode(&results[i]); err != nil {
				t.Errorf("%v has no result: %v\n%s", cases[i], err, output)
			}
		})
	}
	running.Wait()
	if t.Failed() {
		t.FailNow()
	}
	return results
}

func need(t testing.TB) {
	t.Helper()
	testenv.Need(t, "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "helm",
		"kubelet", "kube-proxy", "nft", "ip", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "ptp", "host-local", "loopback")
	if os.Geteuid() != 0 {
		testenv.CannotRun(t, "real nodes need root")
	}
}

// clusterCommand runs this test or benchmark again, in a cluster's namespaces.
func clusterCommand(t testing.TB, i int, programs string) *exec.Cmd {
	only := "^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"
	args := []string{"-test.run=" + only}
	if _, isBenchmark := t.(*testing.B); isBenchmark {
		args = []string{"-test.run=^$", "-test.bench=" + only, "-test.benchtime=1x"}
	}
	cmd := self(roleSupervisor, append(args, fmt.Sprintf("-test.v=%t", testing.Verbose()), "-test.timeout=15m")...)
	cmd.Env = append(cmd.Env, caseVariable+"="+strconv.Itoa(i), programsVariable+"="+programs)
	// The supervisor has to clean up if this process is killed.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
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
