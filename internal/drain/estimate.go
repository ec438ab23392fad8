package drain

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// leastStartup is what we expect any pod to need until it is Ready, and mostStartup
	// bounds what we learn from a pod that may have been unready for other reasons.
	leastStartup, mostStartup = 10 * time.Second, 10 * time.Minute
	// longestGrace keeps a sum of grace periods from overflowing.
	longestGrace = 24 * time.Hour
	// leastPriority is the lowest at which a pod makes the cluster autoscaler add a node.
	leastPriority = -10
)

func startup(pod fleet.Pod) time.Duration { return min(max(pod.Startup, leastStartup), mostStartup) }

// MovingPods returns the pods that a drain removes and that come back on another node.
func MovingPods(pods []fleet.Pod) []fleet.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(p fleet.Pod) bool {
		return p.StaysOnNode || p.Finished || p.Terminating() || p.Pinned || p.Owner == ""
	})
}

// PodsToMakeRoomFor returns the pods that get a placeholder. An expendable pod is meant never to cost a node.
func PodsToMakeRoomFor(pods []fleet.Pod) []fleet.Pod {
	return slices.DeleteFunc(MovingPods(pods), func(p fleet.Pod) bool { return p.Priority < leastPriority })
}

// Needs estimates how long it takes to move these pods if their workloads are healthy, and no wait gives way.
// It leaves out the wait for Jobs, which gives way without harm to any workload.
func Needs(pods []fleet.Pod, workloads fleet.Workloads, startFirst bool) (total time.Duration) {
	d := &decision{Terms: Terms{StartFirst: startFirst}, State: State{Workloads: workloads}}
	byRank := map[rank]time.Duration{}
	for _, group := range byWorkload(pods) {
		r := d.findRank(group[0])
		byRank[r] = max(byRank[r], d.needs(d.workloadOf(group[0].Workload, group)))
	}
	for _, needs := range byRank {
		total += needs
	}
	return total
}

// needs estimates how long it takes until a workload's pods have left this node.
func (d *decision) needs(w *workload) (longest time.Duration) {
	for _, pod := range w.here {
		atOnce := len(w.here)
		if w.HasStrategy && !w.OneNodeOnly {
			atOnce = w.MaxUnavailable
		}
		pdb, guarded := d.Workloads.PDBs[pod.UID]
		if guarded && (pdb.AtBest > 0 || w.method == CopyFirst) {
			atOnce = min(atOnce, pdb.AtBest)
		}
		grace, start := d.wantedGrace(pod), startup(pod)+w.MinReady
		turns, turn := (len(w.here)-1)/max(atOnce, 1), min(grace, longestGrace)+start
		if w.method == CopyFirst {
			turns, turn = (len(w.here)+w.MaxSurge-1)/(atOnce+w.MaxSurge), start
		}
		longest = max(longest, grace+time.Duration(turns)*turn)
	}
	return longest
}

// FirstBlocked returns a pod that its annotation or its PDB would keep on the node, or the zero Block.
func FirstBlocked(pods []fleet.Pod, workloads fleet.Workloads, startFirst bool) fleet.Block {
	for _, pod := range pods {
		pdb, guarded := workloads.PDBs[pod.UID]
		getsCopy := MethodOf(pod, workloads.ByID[pod.Workload], startFirst) == CopyFirst && pod.Ready() && !pdb.Several
		switch {
		case pod.Terminating():
		case pod.Protected != "":
			return fleet.Block{Pod: pod.Key(), By: pod.Protected}
		case guarded && pdb.AtBest == 0 && !getsCopy:
			return fleet.Block{Pod: pod.Key(), By: "disruption budget " + pod.Namespace + "/" + pdb.Name}
		}
	}
	return fleet.Block{}
}
