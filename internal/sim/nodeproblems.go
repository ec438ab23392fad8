package sim

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// nodeProblem is a way in which a node is Ready and cannot run pods. The zero value is none.
type nodeProblem string

// Each problem is named by the text that a warning about it has to have.
const (
	noNetwork       nodeProblem = "NetworkUnavailable"
	startupTaint    nodeProblem = "node.cilium.io/agent-not-ready=true:NoExecute"
	brokenDaemonSet nodeProblem = "default/" + brokenDaemonSetName

	brokenDaemonSetName = "cni"
)

// How long after a node's registration its DaemonSet pods are created, and are Ready.
const daemonSetsCreated, daemonSetsReady = 4 * time.Second, 20 * time.Second

// describe sets what a Node shows of its pool's taints and its VM's problem.
func (s *slot) describe(n *fleet.Node) {
	n.NetworkUnavailable, n.Taints = s.vm.problem == noNetwork, s.pool.Taints
	if s.vm.problem == startupTaint {
		n.Taints = append(slices.Clone(n.Taints), string(startupTaint))
	}
}

// addDaemonSetPods gives a node its pool's DaemonSet pods. On a node that has just booted, they take time.
func (w *World) addDaemonSetPods(s *slot, booted bool) {
	vm := s.vm
	after := func(d time.Duration, change func()) {
		if !booted {
			change()
			return
		}
		w.in(d, func() {
			if s.vm == vm && s.node != nil {
				change()
			}
		})
	}
	for _, name := range s.pool.DaemonSets {
		after(daemonSetsCreated, func() {
			id := fleet.WorkloadID{Namespace: "default", Kind: "DaemonSet", Name: name}
			w.addPod(s, fleet.Pod{Name: name + "-" + s.name, Owner: name, Workload: id, StaysOnNode: true, OfDaemonSet: true})
		})
	}
	if len(s.pool.DaemonSets) > 0 {
		after(daemonSetsReady, func() { w.startDaemonSetPods(s) })
	}
}

func (w *World) startDaemonSetPods(s *slot) {
	for _, p := range s.pods {
		if p.OfDaemonSet && (s.vm.problem != brokenDaemonSet || p.Owner != brokenDaemonSetName) {
			p.Startup = daemonSetsReady
		}
	}
	w.podsChanged(s)
}
