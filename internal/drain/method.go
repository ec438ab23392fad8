// Package drain decides how the pods of a node leave it: which get a copy first, which wait for their turn,
// and when each wait gives way to a deadline. It does no I/O, never reads the clock, and does not know why or
// when a node is retired.
//
// Decide (step.go) takes the terms (terms.go) and what is known (state.go), and works in three steps:
//
//  1. Each workload gets one decision, from its pods on all nodes (count.go, workload.go). method.go is the table that it follows.
//  2. The drain ends if it has run out of time, or if waiting cannot help (end.go).
//  3. Each pod whose turn has come (order.go), or whose wait has to give way (deadline.go), gets a request.
package drain

import "node-recycler/internal/fleet"

// Method is how the pods of a workload leave a node. Each is a row of the table in docs/moving-pods.md.
type Method int

// The methods.
const (
	// CopyFirst starts a copy of a pod before the pod is evicted, whenever the eviction would leave fewer
	// available pods than the Deployment's strategy or its PDB allows.
	CopyFirst Method = iota + 1
	// InTurns evicts as many pods at once as the strategy allows. The next goes when a replacement is available.
	InTurns
	// Together evicts all pods at once, except the last Ready one, which waits for a replacement.
	Together
	// AfterFinishing gives a pod time to finish, and then evicts it.
	AfterFinishing
	// AfterAllOthers evicts a DaemonSet's pod when the node has no other pod left.
	AfterAllOthers
)

// MethodOf returns how a pod leaves its node. w is its workload, and startFirst is the setting START_FIRST.
func MethodOf(pod fleet.Pod, w fleet.Workload, startFirst bool) Method {
	switch {
	case pod.EvictedLast:
		return AfterAllOthers
	case pod.RunsToEnd, pod.Workload.Kind == fleet.KindPod:
		return AfterFinishing
	case !w.HasStrategy:
		return Together
	case WhyNoCopy(w, startFirst) == "":
		return CopyFirst
	}
	return InTurns
}

// WhyNoCopy says why no copy of a workload's pod is started first. It returns "" if one can be.
func WhyNoCopy(w fleet.Workload, startFirst bool) string {
	switch {
	case w.NoCopy != "":
		return w.NoCopy
	case w.Replicas == 0:
		return "it wants no pods"
	case w.MaxSurge == 0:
		return "its maxSurge is 0"
	case w.MaxUnavailable >= w.Replicas:
		return "its maxUnavailable covers all of its replicas, so its own rollout waits for no new pod"
	case w.RollingOut:
		return "it is in the middle of a rollout"
	case w.OverQuota:
		return "a ResourceQuota allows no further pod"
	case !startFirst:
		return "START_FIRST is off"
	}
	return ""
}
