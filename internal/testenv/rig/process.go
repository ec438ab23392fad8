package rig

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/helm"
)

// logTail is how much of a process's output a failed test shows.
const logTail = 12 << 10

// Process is one run of the binary. It is killed when the test ends.
type Process struct {
	*testenv.Process
	// Name is its POD_NAME, if it has one.
	Name string

	t       testing.TB
	address string
}

// Result is the exit code and the output of a command.
type Result struct {
	Code           int
	Stdout, Stderr string
}

func (r Result) String() string { return fmt.Sprintf("exit %d\n%s%s", r.Code, r.Stdout, r.Stderr) }

// placeholderClass is the PriorityClass of the placeholders of a controller that Start has started.
const placeholderClass = "placeholder"

// Start starts a controller with the chart's RBAC and a PriorityClass for placeholders. It has the
// product's defaults, except these NAME=value settings, of which the last is used.
func (r *Rig) Start(env ...string) *Process {
	r.T.Helper()
	r.controllers++
	defaults := []string{"KUBECONFIG=" + r.Account, fmt.Sprintf("POD_NAME=controller-%d", r.controllers), "POD_NAMESPACE=" + Namespace}
	defaults = append(defaults, "PLACEHOLDER_PRIORITY_CLASS="+placeholderClass)
	if r.AWS != nil {
		defaults = append(append(defaults, r.AWS.Env()...), "QUEUE_URL="+r.Queue.URL)
	}
	return r.Spawn(append(defaults, env...))
}

// StartWithoutLease is Start without leader election, so that the next controller
// need not wait for a Lease to expire. It returns once the controller is leading.
func (r *Rig) StartWithoutLease(env ...string) *Process {
	r.T.Helper()
	return r.Start(append([]string{"LEADER_ELECT=false"}, env...)...).AwaitLead()
}

// StartForCommands is StartWithoutLease, and then waits until commands can find
// the controller and it has planned. It needs the node of AddUnrelatedNode.
func (r *Rig) StartForCommands(env ...string) *Process {
	r.T.Helper()
	p := r.StartWithoutLease(env...)
	p.Eventually("the published settings and a first plan", func() bool {
		return r.ConfigMap().Data["settings"] != "" && r.State(Unrelated).VM.Known()
	})
	return p
}

// StartContainer starts the binary as one of the chart's containers, with these variables added.
func (r *Rig) StartContainer(c helm.Container, env ...string) *Process {
	r.T.Helper()
	return r.Spawn(append(c.Environ(), env...), c.Args...)
}

// Spawn is Launch with the endpoint of the Compute stand-in.
func (r *Rig) Spawn(env []string, args ...string) *Process {
	r.T.Helper()
	return Launch(r.T, append([]string{"GCP_ENDPOINT=" + r.Compute.URL}, env...), args...)
}

// Launch starts the binary with these variables and arguments. It inherits no
// variable from the test. It logs JSON, and listens on a free loopback port.
func Launch(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	defaults := []string{"HOME=" + t.TempDir(), "LOG_FORMAT=json", "GORACE=atexit_sleep_ms=0"}
	cmd := testenv.Command(slices.Concat(defaults, env, []string{"METRICS_LISTEN_ADDRESS=127.0.0.1:0"}), Binary(t), args...)
	p := &Process{Process: testenv.Launch(t, cmd), t: t}
	for _, pair := range env {
		if name, ok := strings.CutPrefix(pair, "POD_NAME="); ok {
			p.Name = name
		}
	}
	t.Cleanup(p.checkOutput)
	return p
}

// checkOutput fails the test if the process crashed or found a data race, and
// shows the output if the test has failed.
func (p *Process) checkOutput() {
	p.Kill()
	stdout, stderr := p.Stdout(), p.Stderr()
	for _, sign := range []string{"WARNING: DATA RACE", "panic: ", "fatal error: "} {
		if strings.Contains(stderr, sign) {
			p.t.Errorf("the binary reported %q", sign)
		}
	}
	if p.t.Failed() {
		p.t.Logf("output of %s (%s):\n%s%s", p, p.Name, stdout[max(0, len(stdout)-logTail):], stderr[:min(len(stderr), logTail)])
	}
}

// Wait waits for the process to exit.
func (p *Process) Wait() Result {
	p.t.Helper()
	testenv.Eventually(p.t, "the process to exit", func() bool { return !p.Running() })
	return Result{p.ExitCode(), p.Stdout(), p.Stderr()}
}

// Stop sends SIGTERM and waits.
func (p *Process) Stop() Result {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Eventually waits for a condition, but fails at once if the process exits first.
func (p *Process) Eventually(what string, done func() bool) {
	p.t.Helper()
	testenv.Eventually(p.t, what, func() bool {
		p.t.Helper()
		running := p.Running()
		if done() {
			return true
		}
		if !running {
			p.t.Fatalf("the process exited while we waited for %s", what)
		}
		return false
	})
}
