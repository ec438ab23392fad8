package asg

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"time"
)

// startLimit is generous, as moto takes long to load on a busy machine.
const startLimit = 2 * time.Minute

// server is a program that listens on loopback.
type server struct {
	url  string
	stop func()
}

// serve starts a program on a free port, and waits until it accepts connections.
func serve(program string, env []string, args func(port string) []string) (s server, err error) {
	for range 3 { // another process may take the port first
		if s, err = serveOnce(program, env, args); err == nil {
			break
		}
	}
	return s, err
}

func serveOnce(program string, env []string, args func(port string) []string) (server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return server{}, err
	}
	address := listener.Addr().String()
	_, port, err := net.SplitHostPort(address)
	if err = errors.Join(err, listener.Close()); err != nil {
		return server{}, err
	}

	output := &tail{}
	cmd := exec.Command(program, args(port)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), output, output
	cmd.WaitDelay = time.Second
	dieWithParent(cmd)
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// The child dies with the thread that started it, so nobody else may end that.
		runtime.LockOSThread()
		defer close(exited)
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	if err := <-started; err != nil {
		return server{}, fmt.Errorf("start %s: %w", program, err)
	}
	stop := func() {
		_ = cmd.Process.Kill()
		<-exited
	}

	for limit := time.Now().Add(startLimit); time.Now().Before(limit); {
		if conn, err := net.DialTimeout("tcp", address, time.Second); err == nil {
			_ = conn.Close()
			return server{url: "http://" + address, stop: stop}, nil
		}
		select {
		case <-exited:
			return server{}, fmt.Errorf("%s exited:\n%s", program, output.text)
		case <-time.After(20 * time.Millisecond):
		}
	}
	stop()
	return server{}, fmt.Errorf("%s did not listen within %s:\n%s", program, startLimit, output.text)
}

// tail keeps the end of a program's output, to be read once it has exited.
type tail struct{ text []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-4096):]
	return len(p), nil
}
