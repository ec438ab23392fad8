package rig

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/asg"
)

// logTail is how much of a process's output a failed test shows.
const logTail = 12 << 10

// Process is one run of the binary. It is killed when the test ends.
type Process struct {
	// Name is its POD_NAME, if it has one.
	Name string

	t              testing.TB
	cmd            *exec.Cmd
	ended          <-chan struct{}
	stdout, stderr string // paths
	address        string
}

// Result is what a command left behind.
type Result struct {
	Code           int
	Stdout, Stderr string
}

func (r Result) String() string { return fmt.Sprintf("exit %d\n%s%s", r.Code, r.Stdout, r.Stderr) }

// Start starts a controller under the chart's RBAC, with the product's defaults
// but for INTERVAL=1 and these NAME=value settings, of which the last wins.
func (r *Rig) Start(env ...string) *Process {
	r.t.Helper()
	r.pods++
	pod := []string{"KUBECONFIG=" + r.Account, fmt.Sprintf("POD_NAME=controller-%d", r.pods), "POD_NAMESPACE=" + Namespace, "INTERVAL=1"}
	return r.Spawn(append(pod, env...))
}

// Command runs a command to its end, as the cluster's administrator.
func (r *Rig) Command(args ...string) Result {
	r.t.Helper()
	return r.Spawn([]string{"KUBECONFIG=" + r.Kubeconfig}, args...).Wait()
}

// Spawn starts the binary with these arguments and variables. It inherits none,
// and is given only the stand-in's endpoint, JSON logs, a port on loopback and a
// fence that keeps it from reaching anything else.
func (r *Rig) Spawn(env []string, args ...string) *Process {
	r.t.Helper()
	dir := r.t.TempDir()
	p := &Process{t: r.t, cmd: exec.Command(r.binary, args...), stdout: filepath.Join(dir, "stdout"), stderr: filepath.Join(dir, "stderr")}
	p.cmd.Env = slices.Concat(asg.Fence(), []string{
		"HOME=" + dir, "GCE_METADATA_HOST=127.0.0.1:1", "GCP_ENDPOINT=" + r.Compute.URL, "LOG_FORMAT=json", "GORACE=atexit_sleep_ms=0",
	}, env, []string{"METRICS_LISTEN_ADDRESS=127.0.0.1:0"})
	for _, pair := range env {
		if name, ok := strings.CutPrefix(pair, "POD_NAME="); ok {
			p.Name = name
		}
	}
	stdout, stderr := testenv.Must(os.Create(p.stdout))(r.t), testenv.Must(os.Create(p.stderr))(r.t)
	defer func() { _, _ = stdout.Close(), stderr.Close() }()
	p.cmd.Stdout, p.cmd.Stderr = stdout, stderr
	p.ended = testenv.Must(testenv.Spawn(p.cmd))(r.t)
	r.t.Cleanup(p.finish)
	return p
}

func (p *Process) finish() {
	p.Kill()
	stdout, stderr := p.read(p.stdout), p.read(p.stderr)
	for _, sign := range []string{"WARNING: DATA RACE", "panic: ", "fatal error: "} {
		if bytes.Contains(stderr, []byte(sign)) {
			p.t.Errorf("the binary reported %q", sign)
		}
	}
	if p.t.Failed() {
		p.t.Logf("output of %s %v:\n%s%s", p.Name, p.cmd.Args[1:], stdout[max(0, len(stdout)-logTail):], stderr[:min(len(stderr), logTail)])
	}
}

func (p *Process) read(path string) []byte { return testenv.Must(os.ReadFile(path))(p.t) }

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// Wait waits for the process to exit.
func (p *Process) Wait() Result {
	p.t.Helper()
	testenv.Eventually(p.t, "the process to exit", func() bool { return !p.Running() })
	return Result{p.cmd.ProcessState.ExitCode(), string(p.read(p.stdout)), string(p.read(p.stderr))}
}

// Stop sends SIGTERM and waits.
func (p *Process) Stop() Result {
	p.t.Helper()
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill sends SIGKILL and waits.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.ended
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
