//go:build linux

package realnodes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// clusterDir has all files of a cluster. It is in memory, and its nodes see it too.
const clusterDir = "/run/cluster"

// mount is one call of mount(2). Its target is created if it is missing.
type mount struct {
	source, target, filesystem string
	flags                      uintptr
}

func inMemory(target string) mount { return mount{"tmpfs", target, "tmpfs", 0} }

func bind(source, target string) mount { return mount{source, target, "", unix.MS_BIND} }

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		_ = os.MkdirAll(m.target, 0o755) // It fails for a file, and any other failure shows in the mount.
		if err := unix.Mount(m.source, m.target, m.filesystem, m.flags, ""); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

// enterNamespaces gives the first process of new namespaces its own /proc and /sys. It may
// write to nothing of the machine, and to no kernel setting except those of its own network.
func enterNamespaces() error {
	if os.Getpid() != 1 {
		return errors.New("this process is not in namespaces of its own; unset " + roleVariable)
	}
	readOnly := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, readOnly); err != nil {
		return fmt.Errorf("make the machine's files read-only, which needs Linux 5.12: %w", err)
	}
	return mountAll(
		mount{"proc", "/proc", "proc", 0},
		bind("/proc/sys/net", "/proc/sys/net"),
		mount{"/proc/sys", "/proc/sys", "", unix.MS_BIND | unix.MS_REC},
		mount{"", "/proc/sys", "", unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY},
		mount{"sysfs", "/sys", "sysfs", unix.MS_RDONLY},
		mount{"cgroup2", "/sys/fs/cgroup", "cgroup2", 0},
	)
}

func mountCluster() error {
	if err := enterNamespaces(); err != nil {
		return err
	}
	if err := mountAll(inMemory("/run")); err != nil {
		return err
	}
	return errors.Join(os.Mkdir(clusterDir, 0o755), os.Setenv("TMPDIR", clusterDir), os.Setenv("HOME", clusterDir))
}

// kubeletSettings are the kernel's settings that a kubelet insists on writing.
var kubeletSettings = []string{
	"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
}

// mountNode gives a node an empty disk. Its logs are kept in its directory, for the test to read.
func mountNode(dir string) error {
	if err := enterNamespaces(); err != nil {
		return err
	}
	mounts := []mount{
		{"", "/run", "", unix.MS_BIND | unix.MS_REMOUNT}, // The cluster's files are writable again.
		inMemory("/run/containerd"), inMemory("/run/netns"), inMemory("/var/lib"), bind(filepath.Join(dir, "log"), "/var/log"),
		// With the machine's boot id, a replacement would look like the VM that it replaces.
		bind(filepath.Join(dir, "boot-id"), "/proc/sys/kernel/random/boot_id"),
	}
	if err := mountAll(mounts...); err != nil {
		return err
	}
	for _, setting := range kubeletSettings {
		plainFile := filepath.Join(dir, filepath.Base(setting))
		if err := os.WriteFile(plainFile, []byte("0\n"), 0o644); err != nil {
			return err
		}
		if err := mountAll(bind(plainFile, filepath.Join("/proc/sys", setting))); err != nil {
			return err
		}
	}
	// containerd needs shared mounts. They are shared only within the node, because they were private.
	return mountAll(mount{"", "/", "", unix.MS_SHARED | unix.MS_REC})
}
