package sim

import (
	"slices"
	"strconv"
	"time"

	"node-recycler/internal/fleet"
)

// unneededTime is how long a node has to be empty before the autoscaler removes it.
const unneededTime = 10 * time.Minute

func (p *Pool) targetSize() int { return count(p.slots, func(s *slot) bool { return !s.removed }) }

// scaleUp adds VMs for the pods that would not fit on the nodes that are coming.
func (w *World) scaleUp(pool *Pool, unplaced int) {
	unplaced -= pool.Capacity * count(pool.slots, func(s *slot) bool { return !s.removed && s.node == nil })
	for ; unplaced > 0 && pool.targetSize() < pool.MaxSize; unplaced -= pool.Capacity {
		i := len(pool.slots)
		w.growGroup(pool, pool.Name+"-"+strconv.Itoa(i+1), pool.Zones[i%len(pool.Zones)])
	}
}

// scaleDown removes the newest of the nodes that were empty at its last run and still are.
func (w *World) scaleDown(pool *Pool, wereEmpty []*slot) {
	empty := slices.DeleteFunc(slices.Clone(pool.slots), func(s *slot) bool { return !s.takesPods() || !s.kubelet() || s.vm.deleting || w.used(s) > 0 })
	for _, s := range slices.Backward(empty) {
		if slices.Contains(wereEmpty, s) && pool.targetSize() > pool.Size {
			w.edit(s, func(n *fleet.Node) { n.Removing = true })
			w.shrinkGroup(s)
			w.deleteVM(s, Removed)
		}
	}
	w.in(unneededTime, func() { w.scaleDown(pool, empty) })
}
