package testenv

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
)

// LoopbackEnv returns the environment variables that keep a program on loopback.
// Metadata servers and AWS STS point at a closed port, and so does the proxy for
// every other address, so a request fails before its host name is resolved.
func LoopbackEnv() []string {
	const closed = "127.0.0.1:1"
	const url = "http://" + closed
	return []string{
		"GCE_METADATA_HOST=" + closed, "AWS_EC2_METADATA_DISABLED=true", "AWS_ENDPOINT_URL_STS=" + url,
		"HTTPS_PROXY=" + url, "https_proxy=" + url, "HTTP_PROXY=" + url, "http_proxy=" + url, "NO_PROXY=", "no_proxy=",
	}
}

// InheritedEnv returns the environment of the test, overridden by LoopbackEnv.
// It is for tools that need PATH, HOME or their own settings.
func InheritedEnv() []string { return append(os.Environ(), LoopbackEnv()...) }

// Command builds a command whose whole environment is LoopbackEnv followed by env.
// If a variable is set twice, the last value is used.
func Command(env []string, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = append(LoopbackEnv(), env...)
	return cmd
}

// Process is a child process. It ends no later than the test process does.
type Process struct {
	Started time.Time

	cmd   *exec.Cmd
	ended chan struct{}
	// The output goes to files, because a full pipe would block the child.
	stdout, stderr *os.File
}

// Launch starts a command, and kills it when the test ends.
func Launch(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := Must(StartProcess(cmd))(t)
	t.Cleanup(p.Kill)
	return p
}

// Output runs a command to its end, and returns its standard output.
func Output(cmd *exec.Cmd) (string, error) {
	p, err := StartProcess(cmd)
	if err != nil {
		return "", err
	}
	return p.Output()
}

// Output waits until the process has exited, and returns its standard output.
func (p *Process) Output() (string, error) {
	<-p.ended
	return p.Stdout(), p.Err()
}

// Serve starts a server on a free loopback port, and returns its URL once it
// accepts connections. The caller must kill it.
func Serve(command func(port string) *exec.Cmd) (p *Process, url string, err error) {
	for range 3 { // Another process may take the port first.
		var ports []int
		if ports, err = freePorts(1); err != nil {
			break
		}
		port := strconv.Itoa(ports[0])
		if p, err = StartProcess(command(port)); err != nil {
			break
		}
		if err = p.awaitReady(func() bool { return accepts("127.0.0.1:" + port) }); err == nil {
			return p, loopback("http", ports[0]), nil
		}
		p.Kill()
	}
	return nil, "", err
}

func accepts(address string) bool {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	return err == nil && conn.Close() == nil
}

// StartProcess starts a command. The caller must kill it, or wait for it to exit.
func StartProcess(cmd *exec.Cmd) (p *Process, err error) {
	p = &Process{cmd: cmd, ended: make(chan struct{})}
	if p.stdout, err = unlinkedFile(); err != nil {
		return nil, err
	}
	if p.stderr, err = unlinkedFile(); err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = p.stdout, p.stderr
	dieWithParent(cmd)
	started := make(chan error)
	p.Started = time.Now()
	go func() {
		// The kernel kills the child when the thread that started it ends, so
		// this goroutine keeps that thread until the child has exited.
		runtime.LockOSThread()
		defer close(p.ended)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", p, err)
	}
	return p, nil
}

// unlinkedFile returns a file without a name, which needs no cleanup.
func unlinkedFile() (*os.File, error) {
	file, err := os.CreateTemp("", "testenv-")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}

// String returns the name of the program and its arguments.
func (p *Process) String() string {
	return strings.Join(append([]string{filepath.Base(p.cmd.Path)}, p.cmd.Args[1:]...), " ")
}

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return ContentOf(p.stdout) }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return ContentOf(p.stderr) }

// ContentOf returns all that an open file holds so far. It also works for a file that has been deleted.
func ContentOf(file *os.File) string {
	content, _ := io.ReadAll(io.NewSectionReader(file, 0, 1<<62))
	return string(content)
}

// PID returns the id of the process.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has not exited yet.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// ExitCode waits for the process to exit, and returns its exit code.
func (p *Process) ExitCode() int {
	<-p.ended
	return p.cmd.ProcessState.ExitCode()
}

// Err waits for the process to exit. If it failed, the error contains its output.
func (p *Process) Err() error {
	if code := p.ExitCode(); code != 0 {
		return fmt.Errorf("%s exited with code %d:\n%s%s", filepath.Base(p.cmd.Path), code, p.Stdout(), p.Stderr())
	}
	return nil
}

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL and waits for the process to exit.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.ended
}

// awaitReady returns an error with the end of the output if the process exits,
// or does not become ready in time.
func (p *Process) awaitReady(ready func() bool) error {
	if await(func() bool { return !p.Running() || ready() }) && p.Running() {
		return nil
	}
	output := p.Stdout() + p.Stderr()
	return fmt.Errorf("%s is not ready; its output ends with:\n%s", filepath.Base(p.cmd.Path), output[max(0, len(output)-2000):])
}

func freePorts(n int) ([]int, error) {
	listeners := make([]net.Listener, 0, n)
	defer func() {
		for _, l := range listeners {
			_ = l.Close()
		}
	}()
	var ports []int
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, fmt.Errorf("find a free port: %w", err)
		}
		listeners, ports = append(listeners, l), append(ports, l.Addr().(*net.TCPAddr).Port)
	}
	return ports, nil
}
