package testenv

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

type process struct {
	name  string
	log   string
	cmd   *exec.Cmd
	ended <-chan struct{}
}

func spawn(dir, name string, args ...string) (*process, error) {
	p := &process{name: name, log: filepath.Join(dir, name+".log"), cmd: exec.Command(name, args...)}
	log, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	p.cmd.Stdout, p.cmd.Stderr = log, log
	if p.ended, err = Spawn(p.cmd); err != nil {
		return nil, err
	}
	return p, nil
}

// Spawn starts a child that ends no later than the test process does. The
// channel is closed once it has been waited for.
func Spawn(cmd *exec.Cmd) (<-chan struct{}, error) {
	dieWithParent(cmd)
	started, ended := make(chan error), make(chan struct{})
	go func() {
		// To the kernel the parent is this thread, so it must last.
		runtime.LockOSThread()
		defer close(ended)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", filepath.Base(cmd.Path), err)
	}
	return ended, nil
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.ended
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// awaitReady fails with the end of the log if the process ends or stays unready.
func (p *process) awaitReady(ready func() bool) error {
	if await(func() bool { return !p.running() || ready() }) && p.running() {
		return nil
	}
	log, _ := os.ReadFile(p.log)
	return fmt.Errorf("%s did not become ready; its log ends:\n%s", p.name, log[max(0, len(log)-2000):])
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
