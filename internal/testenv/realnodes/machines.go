//go:build linux

package realnodes

import (
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/uuid"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
)

//go:embed config
var configFiles embed.FS

var configTemplates = template.Must(template.ParseFS(configFiles, "config/*"))

// Machine is a VM that has been started. A VM that is rebuilt is a new Machine.
type Machine struct {
	VM gce.VM
	// Metadata is the VM's metadata server.
	Metadata *gce.Metadata

	bootID  string
	spec    nodeSpec
	process *testenv.Process
}

// Root returns the directory under which the test sees the VM's files.
func (m *Machine) Root() string { return fmt.Sprintf("/proc/%d/root", m.process.PID()) }

// KillKubelet leaves the VM and its pods running without a kubelet.
func (m *Machine) KillKubelet() { m.process.Signal(killKubelet) }

// Machine returns the latest Machine of this name, or nil.
func (c *Cluster) Machine(name string) *Machine {
	return c.findMachine(func(m *Machine) bool { return m.VM.Name == name })
}

// findMachine returns the latest Machine that matches, or nil.
func (c *Cluster) findMachine(matches func(*Machine) bool) *Machine {
	for _, m := range slices.Backward(c.allMachines()) {
		if matches(m) {
			return m
		}
	}
	return nil
}

func (c *Cluster) allMachines() []*Machine {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.machines)
}

// powerOff kills all processes of a VM at once.
func (c *Cluster) powerOff(vm gce.VM) {
	if m := c.findMachine(func(m *Machine) bool { return m.VM.ID == vm.ID }); m != nil {
		m.process.Kill()
	}
}

// powerOn starts the processes of a VM. Its kubelet registers the Node a few seconds later.
func (c *Cluster) powerOn(vm gce.VM) {
	if !c.ReuseNodes.Load() {
		c.removeNode(vm.Name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	m, err := c.startMachine(vm, len(c.machines)+1)
	if err != nil {
		c.T.Errorf("start the VM %s: %v", vm.Name, err)
		return
	}
	c.machines = append(c.machines, m)
}

// startMachine starts the cluster's nth VM. The caller must hold the lock.
func (c *Cluster) startMachine(vm gce.VM, n int) (*Machine, error) {
	ptp, err := exec.LookPath("ptp")
	if err != nil {
		return nil, err
	}
	name := fmt.Sprintf("vm-%d-%s", n, vm.Name)
	m := &Machine{VM: vm, Metadata: gce.NewMetadata(), bootID: string(uuid.NewUUID()), spec: nodeSpec{
		Name: vm.Name, ProviderID: vm.ProviderID(), Labels: labels.FormatLabels(vm.NodeLabels()), Dir: filepath.Join(clusterDir, name),
		Kubeconfig: c.Kubeconfig, CNIPlugins: filepath.Dir(ptp), PauseImage: appImage, Images: slices.Clone(c.images),
	}}
	m.spec.Address, m.spec.PodNetwork = addressesOf(n)

	cgroup := filepath.Join("/sys/fs/cgroup", name)
	if err := errors.Join(m.spec.writeConfig(), os.WriteFile(m.spec.path("boot-id"), []byte(m.bootID), 0o644), os.Mkdir(cgroup, 0o755)); err != nil {
		return nil, err
	}
	cmd := self(roleNode, m.spec.Dir)
	if cmd.SysProcAttr, err = isolatedIn(cgroup); err != nil {
		return nil, err
	}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if m.process, err = testenv.StartProcess(cmd); err != nil {
		return nil, err
	}
	return m, errors.Join(connect(n, m.process.PID()), json.NewEncoder(stdin).Encode(m.spec))
}

// writeConfig creates the node's directory, with a file for each template.
func (s nodeSpec) writeConfig() error {
	if err := os.MkdirAll(s.path("log"), 0o755); err != nil {
		return err
	}
	for _, config := range configTemplates.Templates() {
		var text strings.Builder
		if err := config.Execute(&text, s); err != nil {
			return err
		}
		if err := os.WriteFile(s.path(config.Name()), []byte(text.String()), 0o644); err != nil {
			return err
		}
	}
	return nil
}
