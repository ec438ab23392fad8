package plan

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// shortDrain is a drain that has no time to evict critical pods after the others.
	shortDrain = time.Minute
	// selfGrace is how long our own pod needs to hand over to another replica.
	selfGrace = 5 * time.Second
	// interruptedAfter is how far past its deadline a drain has to be found before
	// we conclude that no controller was working on it.
	interruptedAfter = 30 * time.Second
)

// PodsToDrain returns those of a node's pods that its drain has to remove.
func (t Terms) PodsToDrain(n *fleet.Node, pods []fleet.Pod) []fleet.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(p fleet.Pod) bool {
		// A pod that tolerates the cordon would come back after every eviction.
		cameBack := p.ToleratesCordon && p.Created.After(t.Started)
		// Only a kubelet can finish a deletion. A forcing drain still shortens its grace period.
		cannotFinish := n.Unreachable && p.Terminating() && !t.Force
		return p.StaysOnNode || p.Finished || cameBack || cannotFinish
	})
}

// Expired says why a drain that still has these pods cannot go on. A drain that
// was interrupted does not force, because pods must not lose their grace period
// to an outage of the controller.
func (t Terms) Expired(pods []fleet.Pod, now time.Time) StopReason {
	running := slices.ContainsFunc(pods, func(p fleet.Pod) bool { return !p.Terminating() })
	switch {
	case running && now.Sub(t.Deadline) > interruptedAfter:
		return Interrupted
	case !t.Force && !now.Before(t.Deadline):
		return DrainTimedOut
	}
	return 0
}

// PodRequest is what to request for one pod.
type PodRequest struct {
	Pod   fleet.Pod
	Grace time.Duration
	// Evict asks for an eviction. It is false for a pod that is terminating, and for
	// one whose annotation forbids it.
	Evict bool
	// Delete deletes the pod unless an eviction was accepted.
	Delete bool
}

// PodAttempt is how the last request for a pod went.
type PodAttempt struct {
	RetryAt time.Time
	// Final means that nothing more can be tried before RetryAt: the request was
	// accepted, or it already included the deletion.
	Final bool
}

// DrainStep is what a drain does at one moment.
type DrainStep struct {
	Requests []PodRequest
	// NextForce is when a pod that is still there next has to be deleted, and
	// NextRetry is when an earlier request is next repeated. Each may be zero.
	NextForce, NextRetry time.Time
}

// DrainStep decides what to request for which pod now. attempts are by pod UID.
func (t Terms) DrainStep(pods []fleet.Pod, attempts map[string]PodAttempt, now time.Time) DrainStep {
	var step DrainStep
	current := selfGroup
	for _, pod := range pods {
		current = min(current, t.groupOf(pod))
	}
	for _, pod := range pods {
		request := PodRequest{Pod: pod, Grace: t.grace(pod, now), Evict: !pod.Terminating() && pod.Protected == ""}
		force := t.Force && !now.Before(t.forceAt(pod))
		request.Delete = force || pod.Terminating()
		if t.Force && !request.Delete {
			step.NextForce = fleet.Earliest(step.NextForce, t.forceAt(pod))
		}

		leavesInTime := pod.Terminating() && (!t.Force || request.Grace+time.Second >= pod.DeletionGrace)
		waitsForOthers := t.groupOf(pod) > current && !request.Delete
		if leavesInTime || waitsForOthers {
			continue
		}
		if last := attempts[pod.UID]; now.Before(last.RetryAt) && (last.Final || !force) {
			step.NextRetry = fleet.Earliest(step.NextRetry, last.RetryAt)
			continue
		}
		step.Requests = append(step.Requests, request)
	}
	return step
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
		grace = t.Deadline.Sub(pod.Deletion.Add(-pod.DeletionGrace))
	} else if t.Force {
		grace = min(grace, t.Deadline.Sub(now))
	}
	return max(grace.Truncate(time.Second), time.Second)
}

// forceAt is when a forcing drain deletes a pod that it could not evict. That
// leaves the pod its grace period, or half of the drain if that is less.
func (t Terms) forceAt(pod fleet.Pod) time.Time {
	lead := min(max(t.wantedGrace(pod), time.Second), t.Deadline.Sub(t.Started)/2)
	if pod.Self {
		lead = min(lead, selfGrace)
	}
	return t.Deadline.Add(-lead)
}

// Pods are evicted in groups, so that those which the others may need go later.
const (
	ordinaryGroup = iota
	criticalGroup
	selfGroup
)

func (t Terms) groupOf(pod fleet.Pod) int {
	switch {
	case pod.Self:
		return selfGroup
	case pod.Critical && t.Deadline.Sub(t.Started) > shortDrain:
		return criticalGroup
	}
	return ordinaryGroup
}
