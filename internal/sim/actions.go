package sim

import (
	"time"

	"node-recycler/internal/fleet"
)

// Preempt has the cloud give notice, as an agent would report it, and then take the VM.
func (w *World) Preempt(name string) {
	s := w.slots[name]
	vm := s.vm
	if vm == nil || s.node == nil {
		return
	}
	deadline := w.now.Add(warningTime)
	w.edit(s, func(n *fleet.Node) {
		n.Notices = []fleet.Notice{{
			ID: "preemption", Kind: fleet.SpotITN, Source: fleet.SourceGCEMetadata,
			Deadline: deadline, Ends: deadline.Add(10 * time.Minute), Seen: w.now, Instance: vm.ID, BootID: n.BootID,
		}}
	})
	w.At(deadline, func() { w.reclaim(s, vm, Preempted) })
}

// ScheduleMaintenance has Compute announce an hour's maintenance of a VM's
// host, or with the zero time call it off.
func (w *World) ScheduleMaintenance(name string, start time.Time) {
	if vm := w.slots[name].vm; vm != nil {
		vm.Notices = nil
		if !start.IsZero() {
			vm.Notices = []fleet.Notice{{
				ID: "maintenance", Kind: fleet.ScheduledEvent, Source: fleet.SourceCompute, Deadline: start, Ends: start.Add(time.Hour),
			}}
		}
	}
}

// AddBlockedPod adds a pod whose PDB refuses its eviction until a time.
func (w *World) AddBlockedPod(name, podName, budget string, until time.Time) {
	if s := w.slots[name]; s.node != nil {
		p := w.addPod(s, fleet.Pod{Name: podName, Grace: 30 * time.Second})
		p.pdb, p.blockedUntil = budget, until
		if !until.IsZero() {
			w.At(until, func() { w.podsChanged(s) })
		}
	}
}
