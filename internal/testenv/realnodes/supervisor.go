//go:build linux

package realnodes

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// cgroupPrefix starts the name of each cluster's cgroup.
	cgroupPrefix = "node-recycler-test-"
	// longestScenario is when a cluster is killed, because its scenario must have hung.
	longestScenario = 15 * time.Minute

	namespaces = unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWCGROUP
)

// mayIsolate returns an error unless this process may create a cgroup and namespaces. In most containers, even root may not.
func mayIsolate() error {
	cgroup, err := ownCgroup()
	if err != nil {
		return err
	}
	probe := exec.Command("true")
	probe.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	if err := errors.Join(unix.Access(cgroup, unix.W_OK), probe.Run()); err != nil {
		return fmt.Errorf("real nodes need root, with the right to create cgroups and namespaces: %w", err)
	}
	return nil
}

// supervise runs a cluster in new namespaces and a new cgroup. The cgroup is the only thing
// that would outlive the cluster, so this process removes it, also after a signal.
func supervise() (err error) {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)

	parent, err := ownCgroup()
	if err != nil {
		return err
	}
	cgroup, err := os.MkdirTemp(parent, cgroupPrefix)
	if err != nil {
		return fmt.Errorf("real nodes need a cgroup of their own: %w", err)
	}
	defer func() { err = errors.Join(err, removeCgroup(cgroup)) }()

	cmd := self(roleCluster, os.Args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if cmd.SysProcAttr, err = isolatedIn(cgroup); err != nil {
		return err
	}
	runtime.LockOSThread() // The cluster is killed when the thread that started it ends.
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("real nodes need namespaces of their own: %w", err)
	}
	go func() {
		select {
		case <-stop:
		case <-time.After(longestScenario):
			fmt.Fprintln(os.Stderr, "The scenario has not ended within", longestScenario)
		}
		_ = cmd.Process.Kill()
	}()
	// Wait returns only when the kernel has ended every process of the PID namespace.
	return cmd.Wait()
}

// isolatedIn makes a child the first process of new namespaces, in this cgroup.
// The cgroup stays open until this process ends.
func isolatedIn(cgroup string) (*syscall.SysProcAttr, error) {
	fd, err := unix.Open(cgroup, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the cgroup %s: %w", cgroup, err)
	}
	return &syscall.SysProcAttr{Cloneflags: namespaces, UseCgroupFD: true, CgroupFD: fd, Pdeathsig: syscall.SIGKILL}, nil
}

// ownCgroup returns the directory of this process's cgroup, in version 2 of cgroups.
func ownCgroup() (string, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	_, path, _ := strings.Cut("\n"+string(memberships), "\n0::")
	path, _, _ = strings.Cut(path, "\n")
	for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var fs unix.Statfs_t
		if unix.Statfs(mount, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC {
			return filepath.Join(mount, path), nil
		}
	}
	return "", errors.New("real nodes need cgroup2 to be mounted at /sys/fs/cgroup or /sys/fs/cgroup/unified")
}

// removeCgroup removes an empty cgroup and those below it. Their files go with them.
func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroup(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(err, os.Remove(dir))
}
