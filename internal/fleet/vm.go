package fleet

import (
	"slices"
	"time"
)

// PreemptibleLife is how long Google lets a preemptible VM run.
const PreemptibleLife = 24 * time.Hour

// Class is how a VM was bought.
type Class string

// The classes of VM. The zero value is an ordinary, on-demand one.
const (
	Standard    Class = ""
	Preemptible Class = "preemptible"
	Spot        Class = "spot"
)

// VM is what the cloud says of the machine behind a Node. Its times are in UTC.
type VM struct {
	ID         string    `json:"id,omitempty"`
	Started    time.Time `json:"started,omitzero"` // its last start
	Class      Class     `json:"class,omitempty"`
	Terminates time.Time `json:"terminates,omitzero"`
	// Group is the cloud's own reference to the group that would rebuild the VM.
	Group     string   `json:"group,omitempty"`
	Protected bool     `json:"protected,omitempty"` // against deletion
	Notices   []Notice `json:"notices,omitempty"`
	// NotRebuilt says why its group would not rebuild it.
	NotRebuilt string `json:"notRebuilt,omitempty"`
	// ExtraWarning is how much longer than usual the VM runs after a preemption notice.
	ExtraWarning time.Duration `json:"extraWarning,omitempty"`
	// Assumed means that the cloud could not be asked, so the fields come from the Node.
	Assumed bool `json:"assumed,omitempty"`

	// Running is false while the VM is being created, stopped or deleted. It is not stored,
	// so it is valid only right after a lookup.
	Running bool `json:"-"`
}

// Known reports whether the VM has been looked up or assumed.
func (vm VM) Known() bool { return !vm.Started.IsZero() }

func (vm *VM) same(other *VM) bool {
	return vm.ID == other.ID && vm.Started.Equal(other.Started) && vm.Class == other.Class &&
		vm.Terminates.Equal(other.Terminates) && vm.Group == other.Group && vm.Protected == other.Protected &&
		vm.NotRebuilt == other.NotRebuilt && vm.ExtraWarning == other.ExtraWarning && vm.Assumed == other.Assumed && slices.Equal(vm.Notices, other.Notices)
}

// Deadline is when the cloud will take the VM, or zero if it has not said.
func (vm VM) Deadline() time.Time {
	if vm.Class == Preemptible {
		return Earliest(vm.Started.Add(PreemptibleLife), vm.Terminates)
	}
	return vm.Terminates
}

// AssumedVM describes the VM from the Node's own age, instance id, labels and pool.
func (n *Node) AssumedVM() VM {
	return VM{
		ID: n.InstanceID, Started: n.Created, Class: n.Class,
		Terminates: n.Terminates, Group: n.Pool, Assumed: true,
	}
}

// StoredOrAssumedVM returns the VM in the node's state, or the assumed one if it has never been looked up.
func (n *Node) StoredOrAssumedVM() VM {
	if n.State.VM.Known() {
		return n.State.VM
	}
	return n.AssumedVM()
}

// Deadline is that of the node's stored or assumed VM.
func (n *Node) Deadline() time.Time { return n.StoredOrAssumedVM().Deadline() }

// KnowsVM reports whether the state describes the machine that runs now.
func (n *Node) KnowsVM() bool { return n.State.VM.Known() && n.State.BootID == n.BootID }

// WithVM returns the node with vm recorded in its state, or n itself if that
// changes nothing. Whatever was planned or asked for another VM is dropped.
func (n *Node) WithVM(vm VM) *Node {
	old := &n.State.VM
	if n.State.BootID == n.BootID && old.same(&vm) {
		return n
	}
	vm.Running = false
	c := *n
	if old.Known() && old.ID != vm.ID {
		c.State.Plan, c.State.FailedAttempt, c.State.AckedRequest, c.Request = Plan{}, nil, "", Request{}
		c.State.AheadUndone, c.State.Unhealthy, c.State.LocalVolumes = false, nil, nil
	}
	c.State.VM, c.State.BootID = vm, n.BootID
	if c.Unlabelled {
		c.SetPool("")
	}
	return &c
}
