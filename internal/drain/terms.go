package drain

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// stuckAfter is how long past its deletion time a pod is taken to be unable to leave.
const stuckAfter = time.Minute

// Terms are what a node's notices and settings require of its drain right now.
type Terms struct {
	// The drain began at Started, and ends by Deadline.
	Started, Deadline time.Time
	// Timeout is when a drain that is blocked gives up, to be tried again later. It is zero if it may not do that.
	Timeout time.Time
	// Closes is when the window closes, if that stops the drain.
	Closes time.Time
	// CordonedAgain is as in fleet.Retirement.
	CordonedAgain time.Time
	// Limit is when other nodes need this node's place in the budget. It may be zero.
	Limit time.Time

	// MustFinish means that there is no later attempt, so the drain's own waits give way when its end is near.
	MustFinish bool
	// Force means that PDBs and do-not-disrupt marks give way too.
	Force bool
	// SkipsWaits means that the node is lost whatever we do, so no pod waits for its workload.
	SkipsWaits bool
	// Abrupt means that the VM stops within minutes, so a do-not-disrupt mark cannot save a pod.
	Abrupt bool
	// MustBeEmpty means that the node may go only if it has no pod to evict.
	MustBeEmpty bool

	// These are the settings START_FIRST, DRAIN_TIMEOUT and ROOM_TIMEOUT.
	StartFirst                bool
	DrainTimeout, RoomTimeout time.Duration
	// NoRoomSince is when the wait for room began, if there was none at the cordon.
	NoRoomSince time.Time

	// PodGrace, if set, is used in place of each pod's own grace period.
	PodGrace time.Duration
	// LeastGrace is how much of its grace period a pod keeps, even if that ends after Deadline.
	LeastGrace time.Duration
	// WaitsForGrace means that the cloud waits for pods that are stopping at Deadline.
	WaitsForGrace bool
}

// PodsToDrain returns those of a node's pods that keep it from being empty.
func (t Terms) PodsToDrain(n *fleet.Node, pods []fleet.Pod, now time.Time) []fleet.Pod {
	return slices.DeleteFunc(t.PodsToEvict(n, pods, now), func(p fleet.Pod) bool { return p.EvictedLast })
}

// PodsToEvict is like PodsToDrain, but includes the DaemonSet pods that ask to be evicted.
func (t Terms) PodsToEvict(n *fleet.Node, pods []fleet.Pod, now time.Time) []fleet.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(p fleet.Pod) bool {
		isNew := p.Created.After(fleet.Latest(t.Started, t.CordonedAgain))
		stays := p.StaysOnNode && (!p.EvictedLast || isNew || n.Unreachable || t.MustBeEmpty)
		// A pod that tolerates the cordon would come back after every eviction.
		cameBack := p.ToleratesCordon && isNew && !t.MustBeEmpty
		// Only a kubelet can finish a deletion. A forcing drain still shortens its grace period.
		cannotFinish := p.Terminating() && (n.Unreachable && !t.Force || now.Sub(p.Deletion) >= stuckAfter)
		return stays || p.Finished || cameBack || cannotFinish
	})
}

// StillStopping returns the pods that a forcing drain waits for after its deadline, because
// they have kept their grace period.
func (t Terms) StillStopping(pods []fleet.Pod, now time.Time) []fleet.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(p fleet.Pod) bool {
		return t.LeastGrace == 0 || !p.Deletion.After(now) || p.DeletionGrace > t.LeastGrace+time.Second && p.Deletion.After(t.Deadline.Add(t.LeastGrace))
	})
}

func (t Terms) wantedGrace(pod fleet.Pod) time.Duration {
	if t.PodGrace > 0 {
		return t.PodGrace
	}
	return pod.Grace
}

// grace is the grace period to request. It is never 0, which would remove the
// pod object while its containers still run.
func (t Terms) grace(pod fleet.Pod, now time.Time) time.Duration {
	grace := t.wantedGrace(pod)
	if pod.Terminating() {
		// The API server counts a new grace period from the first deletion.
		grace = max(t.Deadline.Sub(pod.Deletion.Add(-pod.DeletionGrace)), t.LeastGrace)
	} else if t.Force {
		grace = min(grace, max(t.Deadline.Sub(now), t.LeastGrace))
	}
	return max(grace.Truncate(time.Second), time.Second)
}
