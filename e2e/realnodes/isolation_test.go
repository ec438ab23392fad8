//go:build linux

package realnodes

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/realnodes"
)

// The test only asks what it may write and where it has a route. It writes and sends nothing.
func TestAClusterCannotChangeTheMachineOrReachItsNetwork(t *testing.T) {
	realnodes.Run(t, func(c *realnodes.Cluster) {
		c.AddNodes(realnodes.Preemptible("node", time.Hour))
		for _, root := range []string{"", c.Machine("node").Root()} {
			for _, path := range []string{"/etc", "/usr", "/var", "/tmp", "/sys/module", "/proc/sys/vm/swappiness", "/proc/sys/kernel/pid_max"} {
				if err := unix.Access(root+path, unix.W_OK); !errors.Is(err, unix.EROFS) {
					t.Errorf("%s is not read-only: %v", root+path, err)
				}
			}
		}
		// A node's only interface is on the cluster's bridge.
		for route := range strings.Lines(c.Shell("ip -4 route")) {
			assert.Contains(t, route, " dev cluster")
			if !strings.HasPrefix(route, "10.") {
				t.Errorf("the cluster has the route %s", route)
			}
		}
	})
}

// cgroupOfVM returns the cgroup of a VM of any cluster, or "".
func cgroupOfVM(name string) (found string) {
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasSuffix(path, name) {
			found = path
			return fs.SkipAll
		}
		return nil // Other tests' cgroups may go while they are read.
	})
	return found
}

// The test starts itself again, and kills that process and its group once its cluster runs a pod.
func TestATestThatIsKilledLeavesNothingBehind(t *testing.T) {
	const vmVariable = "VM_OF_THE_KILLED_TEST"
	realnodes.Need(t)
	if vm := os.Getenv(vmVariable); vm != "" {
		realnodes.Run(t, func(c *realnodes.Cluster) {
			c.AddNodes(realnodes.Preemptible(vm, time.Hour))
			c.Deploy(realnodes.Workload{Name: "web"})
			time.Sleep(testenv.Patience)
		})
		return
	}

	t.Parallel()
	vm := strings.ToLower(rand.Text())
	cmd := testenv.Command(append(testenv.InheritedEnv(), vmVariable+"="+vm), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	test := testenv.Launch(t, cmd)
	var cgroup string
	testenv.Eventually(t, "the VM to start", func() bool {
		if !test.Running() {
			t.Fatalf("the test has ended by itself: %v", test.Err())
		}
		cgroup = cgroupOfVM(vm)
		return cgroup != ""
	})
	testenv.Eventually(t, "a container to run", func() bool {
		containers, _ := filepath.Glob(cgroup + "/*/cgroup.procs")
		return len(containers) > 0
	})

	assert.NoError(t, unix.Kill(-test.PID(), unix.SIGKILL))

	// A cgroup can be removed only when it has no process. The cluster's mounts, files and interfaces go with its processes.
	testenv.Eventually(t, "the cluster's cgroup to be removed", func() bool {
		_, err := os.Stat(filepath.Dir(cgroup))
		return errors.Is(err, fs.ErrNotExist)
	})
}
