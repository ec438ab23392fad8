package sim

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"node-recycler/internal/fleet"
)

// How long things take in the simulated cloud and cluster.
const (
	deletionTime     = 20 * time.Second
	creationTime     = time.Minute     // from a group's growth to the start of the new VM
	podEvictionAfter = 5 * time.Minute // until Kubernetes deletes the pods of an unreachable node
	bootTime         = 30 * time.Second
	unreachableAfter = 50 * time.Second // until a node without a kubelet is marked
	warningTime      = 30 * time.Second // from a preemption notice to the end
)

// The defaults and the limit of Options.Boot and Options.Drain.
const (
	DefaultBoot  = 150 * time.Second
	MinBoot      = deletionTime + bootTime
	DefaultDrain = time.Minute
)

// Pool describes nodes that were created together.
type Pool struct {
	Name  string
	Size  int
	Zones []string
	Class fleet.Class
	Scope fleet.Scope
	Age   time.Duration
	// KeepsNodes makes a replacement take over the old Node, if that is still
	// there. Otherwise it registers a new one.
	KeepsNodes bool
	// Capacity is how many pods of apps fit on a node. If it is 0, each node has
	// one pod without an owner instead.
	Capacity int
	// MaxSize, if it is set, gives the pool an autoscaler.
	MaxSize int
	// Taints and DaemonSets are on each of its nodes.
	Taints, DaemonSets []string
	// problem is what is wrong with the nodes that register from now on.
	problem nodeProblem

	slots []*slot
	// pending are the pods that have no node. scheduling means that the scheduler is about to run.
	pending    []*pod
	scheduling bool
}

// slot is a name in a group, which one VM after another fills.
type slot struct {
	name, zone string
	pool       *Pool
	vm         *machine    // nil while there is none
	node       *fleet.Node // nil while there is none
	version    int
	pods       []*pod
	// attachedUntil is how long a volume stays attached.
	attachedUntil time.Time
	// noReplacement keeps the group from filling the slot again.
	noReplacement bool
	// removed means that the group has given up the slot, and lowered its size.
	removed bool
	// finalizer keeps the Node from going when it is deleted.
	finalizer string
}

type machine struct {
	// statefulPods have their volumes on this VM. Each is unscheduled whenever it is not on the node.
	statefulPods []fleet.Pod
	fleet.VM
	life     *Life
	deleting bool
	// kubeletDead means that the kubelet has died.
	kubeletDead bool
	// problem is what is wrong with its node.
	problem nodeProblem
	// outsideWindow means that it was disrupted outside its calendar.
	outsideWindow bool
}

// AddPool adds nodes, and returns their names.
func (w *World) AddPool(p Pool) []string {
	w.poolSizes += p.Size
	names := make([]string, p.Size)
	digits := len(strconv.Itoa(p.Size))
	for i := range names {
		s := &slot{name: fmt.Sprintf("%s-%0*d", p.Name, digits, i+1), zone: p.Zones[i%len(p.Zones)], pool: &p}
		names[i], w.slots[s.name], p.slots = s.name, s, append(p.slots, s)
		w.groups[s.group()]++
		w.startVM(s, w.now.Add(-p.Age))
		w.register(s, s.vm.Started)
	}
	if p.MaxSize > 0 {
		w.scaleDown(&p, nil)
	}
	return names
}

// growGroup adds a VM with this name to a pool's group in one zone.
func (w *World) growGroup(pool *Pool, name, zone string) {
	s := w.slots[name]
	if s == nil {
		s = &slot{name: name, zone: zone, pool: pool}
		w.slots[name], pool.slots = s, append(pool.slots, s)
	}
	s.removed = false
	w.groups[s.group()]++
	w.in(creationTime, func() { w.buildVM(s) })
}

func (w *World) shrinkGroup(s *slot) {
	if !s.removed {
		s.removed = true
		w.groups[s.group()]--
	}
}

func (s *slot) group() string { return s.pool.Name + "/" + s.zone }

// kubelet reports whether anything on the node can still stop a pod.
func (s *slot) kubelet() bool {
	return s.vm != nil && s.node != nil && !s.vm.kubeletDead && s.vm.ID == s.node.InstanceID
}

func (w *World) startVM(s *slot, born time.Time) {
	born = born.Truncate(time.Second)
	id := w.newID("vm")
	vm := &machine{
		VM:   fleet.VM{ID: id, Started: born, Class: s.pool.Class, Group: s.group(), Running: true},
		life: &Life{Node: s.name, VM: id, Born: born},
	}
	s.vm, w.lives = vm, append(w.lives, vm.life)
	if deadline := vm.Deadline(); !deadline.IsZero() {
		w.At(deadline, func() { w.reclaim(s, vm, Expired) })
	}
}

// register is what a kubelet does when it starts.
func (w *World) register(s *slot, created time.Time) {
	n := fleet.Node{
		Name: s.name, UID: w.newID("node"), Created: created.Truncate(time.Second), ProviderID: "gce://sim/" + s.zone + "/" + s.name,
		Pool: s.pool.Name, Zone: s.zone, Class: s.pool.Class, Scope: s.pool.Scope,
	}
	if s.node != nil && s.pool.KeepsNodes {
		n = *s.node
	}
	n.InstanceID, n.BootID = s.vm.ID, w.newID("boot")
	n.Ready, n.ReadySince, n.Unreachable, n.Faults = true, created.Truncate(time.Second), false, nil
	s.vm.problem = s.pool.problem
	s.describe(&n)
	w.removePods(s)
	w.publish(s, &n)
	w.addDefaultPod(s)
	w.addDaemonSetPods(s, w.now.Sub(s.vm.Started) == bootTime)
}

// reclaim is the cloud taking a VM.
func (w *World) reclaim(s *slot, vm *machine, ending Ending) {
	if s.vm == vm && !vm.deleting {
		vm.life.Ending, vm.life.End = ending, w.now
		vm.life.Undrained = slices.ContainsFunc(s.pods, func(p *pod) bool { return !p.StaysOnNode && !p.Terminating() })
		if w.faults.taken != nil {
			w.faults.taken(s)
		}
		w.stopVM(s, w.Boot-bootTime)
	}
}

// deleteVM begins the deletion of a slot's VM.
func (w *World) deleteVM(s *slot, ending Ending) {
	vm := s.vm
	vm.deleting, vm.Running = true, false
	vm.life.Ending, vm.life.End = ending, w.now
	w.in(deletionTime, func() {
		if s.vm == vm {
			w.stopVM(s, w.Boot-bootTime-deletionTime)
		}
	})
}

// stopVM ends a slot's VM, and has its group build the next.
func (w *World) stopVM(s *slot, rebuild time.Duration) {
	id := s.vm.ID
	s.vm = nil
	w.appsChangedOn(s)
	w.in(unreachableAfter, func() { w.markUnreachable(s, id) })
	w.in(rebuild, func() { w.buildVM(s) })
}

// buildVM fills an empty slot, as soon as the cloud has a VM to give.
func (w *World) buildVM(s *slot) {
	switch {
	case s.noReplacement || s.removed || s.vm != nil:
	case w.now.Before(w.faults.stockOutUntil):
		w.groupFailed[s.group()] = w.now
		w.At(w.faults.stockOutUntil, func() { w.buildVM(s) })
	default:
		w.startVM(s, w.now)
		vm := s.vm
		w.in(bootTime, func() {
			if s.vm == vm && !s.removed {
				w.register(s, w.now)
			}
		})
	}
}

func (w *World) markUnreachable(s *slot, id string) {
	if s.removed && s.vm == nil && s.node != nil {
		w.publish(s, nil) // the cloud's own controller deletes the Node
	}
	if s.node == nil || s.node.InstanceID != id || s.node.Unreachable {
		return
	}
	w.edit(s, func(n *fleet.Node) {
		n.Ready, n.ReadySince, n.Unreachable = false, time.Time{}, true
		n.Faults = []fleet.Fault{{Condition: "Ready", Status: "Unknown", Since: w.now}}
	})
	w.appsChangedOn(s)
	w.in(podEvictionAfter, func() {
		for _, p := range slices.Clone(s.pods) {
			if p.app != nil && s.node.InstanceID == id {
				w.terminate(s, p, p.Grace)
			}
		}
	})
}

// edit changes a Node as someone other than the controller.
func (w *World) edit(s *slot, change func(*fleet.Node)) {
	if s.node != nil {
		n := *s.node
		change(&n)
		w.publish(s, &n)
	}
}

// publish stores a Node, or with nil its absence, and lets the watch report it.
func (w *World) publish(s *slot, n *fleet.Node) {
	s.version++
	version := s.version
	s.node = n
	if n != nil {
		n.Version = strconv.Itoa(version)
	} else {
		w.removePods(s)
	}
	if w.faults.published != nil {
		w.faults.published(s)
	}
	w.scheduleSoon(s.pool)
	w.deliver(func(c *controller) {
		if c.cache(s.name, n, version) {
			c.killer.Changed(s.name)
		}
	})
}
