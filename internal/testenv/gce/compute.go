// Package gce stands in for Google Compute Engine's API and for a VM's metadata
// server, on loopback, for tests and benchmarks. It speaks the wire format by
// itself: it must know neither Google's SDK nor the code that it tests.
package gce

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"
)

// Where a VM is, unless it says otherwise.
const (
	Project       = "shop"
	ProjectNumber = "123456789012"
	Zone          = "europe-west1-b"
)

// VM is one instance. Only Name is needed, and it is unique across zones.
type VM struct {
	Name, Project, Zone string
	ID                  uint64
	Status              string    // RUNNING by default
	Created             time.Time // Started by default, or else now
	Started             time.Time // zero leaves out lastStartTimestamp
	Terminates          time.Time

	// A Spot VM reports preemptible too, as real ones may.
	Preemptible, Spot bool
	Protected         bool
	FlexStart         bool
	// PreemptionNotice is how long before the shutdown its metadata shows a preemption.
	PreemptionNotice time.Duration
	// Migrates means onHostMaintenance is MIGRATE, and not TERMINATE.
	Migrates    bool
	Maintenance Maintenance

	// Group names the group that owns the VM, and is "" if it stands alone.
	Group string
	// CreatedBy is the created-by item, if that is not to follow from Group.
	CreatedBy string
	// ScriptBytes is the size of its start-up script: large on GKE.
	ScriptBytes int
}

// ProviderID is what the VM's Node would say. Use it on what Add returns.
func (vm VM) ProviderID() string { return fmt.Sprintf("gce://%s/%s/%s", vm.Project, vm.Zone, vm.Name) }

// NodeLabels are the labels that GKE gives the VM's Node. Use it on what Add returns.
func (vm VM) NodeLabels() map[string]string {
	const prefix = "cloud.google.com/gke-"
	labels := map[string]string{prefix + "nodepool": vm.Group, prefix + "provisioning": "standard", "topology.kubernetes.io/zone": vm.Zone}
	switch {
	case vm.Spot:
		labels[prefix+"spot"], labels[prefix+"provisioning"] = "true", "spot"
	case vm.Preemptible:
		labels[prefix+"preemptible"], labels[prefix+"provisioning"] = "true", "preemptible"
	}
	return labels
}

// Maintenance is an announced window, or none if Start is zero.
type Maintenance struct{ Start, End time.Time }

// Deletion is a VM that was really deleted through the API.
type Deletion struct {
	VM              VM
	RequestID       string
	Requested, Done time.Time
	// Shrunk means that its group's size was lowered, so that it is not rebuilt.
	Shrunk bool
}

// Compute is the API. Its methods are safe for concurrent use, from hooks too.
type Compute struct {
	// URL is the value for GCP_ENDPOINT.
	URL string

	server *httptest.Server
	routes *http.ServeMux
	closed chan struct{}
	hooks  sync.WaitGroup

	mu         sync.Mutex
	stopped    bool
	serial     uint64
	vms        map[string]*VM
	groups     map[string]*Group
	unbuilt    map[string]*unbuilt
	leaving    map[uint64]bool // the ids of VMs that their group is deleting
	operations map[string]*operation
	role       []string
	faults     []*Fault
	requests   []Request
	deletions  []Deletion

	deletionTime time.Duration
	groupTime    time.Duration
	held         bool
	failure      *operationError
	namesOnly    bool
	onCreate     func(VM)
	onDelete     func(VM)
	onReplace    func(old, replacement VM)
}

// NewCompute starts an API with no VMs, that grants FullRole and whose
// operations take 50 ms. Close it when done.
func NewCompute() *Compute {
	c := &Compute{
		closed: make(chan struct{}), role: FullRole(), deletionTime: 50 * time.Millisecond, groupTime: 10 * time.Millisecond,
		unbuilt: map[string]*unbuilt{}, leaving: map[uint64]bool{},
		vms: map[string]*VM{}, groups: map[string]*Group{}, operations: map[string]*operation{},
	}
	c.routes = c.newRoutes()
	c.server = httptest.NewServer(c)
	c.URL = c.server.URL
	return c
}

// Close stops the server and waits for running hooks. No hook starts after it.
func (c *Compute) Close() {
	c.locked(func() {
		if !c.stopped {
			c.stopped = true
			close(c.closed)
		}
	})
	c.server.Close()
	c.hooks.Wait()
}

func (c *Compute) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// Add creates a VM, or replaces the one of that name, and returns it with its
// defaults and id filled in. A new name raises its group's target size.
func (c *Compute) Add(vm VM) VM {
	c.mu.Lock()
	defer c.mu.Unlock()
	if vm.Group != "" && c.vms[vm.Name] == nil {
		c.group(vm.Group).TargetSize++
	}
	return c.create(vm)
}

func (c *Compute) create(vm VM) VM {
	c.serial++
	// Real ids are too large for a float64, and this one is for an int64 too.
	vm.ID = cmp.Or(vm.ID, 9_300_000_000_000_000_000+c.serial)
	vm.Project, vm.Zone, vm.Status = cmp.Or(vm.Project, Project), cmp.Or(vm.Zone, Zone), cmp.Or(vm.Status, "RUNNING")
	vm.Created = cmp.Or(vm.Created, vm.Started, time.Now())
	c.vms[vm.Name] = &vm
	delete(c.unbuilt, vm.Name)
	if vm.Group != "" {
		c.group(vm.Group).template = vm
	}
	return vm
}

// VM returns the VM that has this name now.
func (c *Compute) VM(name string) (vm VM, ok bool) {
	ok = c.Update(name, func(found *VM) { vm = *found })
	return vm, ok
}

// Update changes a VM, if there is one. change must not call c.
func (c *Compute) Update(name string, change func(*VM)) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	vm, ok := c.vms[name]
	if ok {
		change(vm)
	}
	return ok
}

// Remove takes a VM away as the autoscaler does: its group shrinks, nothing is
// rebuilt, and no hook is called, and Deletions does not list it. It also takes
// away a member that the group has yet to create or rebuild.
func (c *Compute) Remove(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if vm := c.vms[name]; vm != nil && vm.Group != "" && !c.leaving[vm.ID] {
		c.group(vm.Group).TargetSize--
	} else if member := c.unbuilt[name]; member != nil {
		c.group(member.vm.Group).TargetSize--
	}
	delete(c.vms, name)
	delete(c.unbuilt, name)
}

// Preempt takes a VM away as Google does, and its group rebuilds it. It calls
// the hooks as a deletion does, but Deletions does not list it.
func (c *Compute) Preempt(name string) { c.locked(func() { c.destroy(*c.vms[name]) }) }

// destroy removes a VM, and has its group rebuild it unless the group is removing it.
// The caller must hold the lock.
func (c *Compute) destroy(vm VM) {
	delete(c.vms, vm.Name)
	var member *unbuilt
	if vm.Group != "" && !c.leaving[vm.ID] {
		member = &unbuilt{vm: vm, action: recreating}
		c.unbuilt[vm.Name] = member
	}
	hook := c.onDelete
	c.after(0, func() {
		if hook != nil {
			hook(vm)
		}
		if member != nil {
			c.locked(func() { c.buildLater(member) })
		}
	})
}

// OnDelete calls hook once a VM is gone, and before its replacement comes.
func (c *Compute) OnDelete(hook func(VM)) { c.locked(func() { c.onDelete = hook }) }

// OnReplace calls hook once a group has rebuilt a VM.
func (c *Compute) OnReplace(hook func(old, replacement VM)) { c.locked(func() { c.onReplace = hook }) }

// Deletions returns the VMs that were really deleted, in the order they went.
func (c *Compute) Deletions() []Deletion {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.deletions)
}

// DeletedNames returns the names of the VMs in Deletions.
func (c *Compute) DeletedNames() []string {
	var names []string
	for _, d := range c.Deletions() {
		names = append(names, d.VM.Name)
	}
	return names
}

// after runs do later without the lock, unless c is closed first. The caller must hold the lock.
func (c *Compute) after(d time.Duration, do func()) {
	if c.stopped {
		return
	}
	c.hooks.Go(func() {
		select {
		case <-c.closed:
		case <-time.After(d):
			do()
		}
	})
}
