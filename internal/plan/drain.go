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
	// stuckAfter is how long past its deletion time a pod is taken to be unable to leave.
	stuckAfter = time.Minute
	// holdSlack is how much more than its grace period is left for a pod that waited for others.
	holdSlack = 2 * time.Second
)

// PodsToDrain returns those of a node's pods that its drain has to remove.
func (t Terms) PodsToDrain(n *fleet.Node, pods []fleet.Pod, now time.Time) []fleet.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(p fleet.Pod) bool {
		// A pod that tolerates the cordon would come back after every eviction.
		cameBack := p.ToleratesCordon && p.Created.After(t.Started) && !t.MustBeEmpty
		// Only a kubelet can finish a deletion. A forcing drain still shortens its grace period.
		cannotFinish := p.Terminating() && (n.Unreachable && !t.Force || now.Sub(p.Deletion) >= stuckAfter)
		return p.StaysOnNode || p.Finished || cameBack || cannotFinish
	})
}

// Expired says why a drain that still has these pods cannot go on. A drain that
// was interrupted does not force, because pods must not lose their grace period
// to an outage of the controller.
func (t Terms) Expired(pods []fleet.Pod, now time.Time) StopReason {
	// Pods that are leaving are waited for, and so are those that go after them. While one
	// that we have evicted is leaving, the others of its PDB are only waiting for their turn.
	evicted := slices.ContainsFunc(pods, func(p fleet.Pod) bool {
		return p.Terminating() && !p.Deletion.Add(-p.DeletionGrace).Before(t.Started.Truncate(time.Second))
	})
	first := t.firstGroup(pods, t.usualGroup)
	blocked := slices.ContainsFunc(pods, func(p fleet.Pod) bool { return !p.Terminating() && t.usualGroup(p) == first })
	running := slices.ContainsFunc(pods, func(p fleet.Pod) bool { return !p.Terminating() })
	end := t.Deadline
	if blocked && !evicted {
		end = fleet.Earliest(end, t.Timeout)
	}
	switch {
	case running && now.Sub(end) > interruptedAfter:
		return Interrupted
	case !t.Force && !now.Before(end):
		return DrainTimedOut
	}
	return 0
}

// Drain is what is known of the pods that a drain has to remove. Its maps are by pod UID.
type Drain struct {
	Pods      []fleet.Pod
	Workloads map[string]fleet.OldWorkload
	Attempts  map[string]PodAttempt
	// LacksRoom says, for each pod that has had a placeholder, whether that was not placed.
	LacksRoom map[string]bool
}

// PodRequest is what to request for one pod.
type PodRequest struct {
	Pod   fleet.Pod
	Grace time.Duration
	// Detach takes the pod from its ReplicaSet, and is never set with Evict or Delete.
	Detach bool
	// Evict asks for an eviction. It is false for a pod that is terminating, for one
	// whose annotation forbids it, and while the pod's copy is waited for.
	Evict bool
	// Delete deletes the pod unless an eviction was accepted.
	Delete bool
	// HeldBy says why we do not evict the pod, or would rather not. It is as in fleet.Block.
	HeldBy string
	// NoRoom means that it goes without the copy that it needs, as there is no room for one.
	NoRoom bool
}

// PodAttempt is how the last request for a pod went.
type PodAttempt struct {
	RetryAt time.Time
	// Final means that nothing more can be tried before RetryAt: the request was
	// accepted, or it already included the deletion.
	Final bool
	// Asked means that an eviction has been sent, and BlockedBy is what kept the pod.
	Asked     bool
	BlockedBy string
}

// DrainStep is what a drain does at one moment.
type DrainStep struct {
	Requests []PodRequest
	// Hard are the pods that may block, whose workloads have to be read again.
	Hard []fleet.Pod
	// GiveUp is set if waiting cannot help, and the drain may not force.
	GiveUp Stop
	// NextForce is when a pod that is still there next has to be deleted, and Next
	// is when anything else is next due. Each may be zero.
	NextForce, Next time.Time
}

// DrainStep decides what to request for which pod now.
func (t Terms) DrainStep(d Drain, now time.Time) DrainStep {
	var step DrainStep
	o := t.order(d)
	first := t.firstGroup(d.Pods, o.group)
	step.Hard = slices.DeleteFunc(slices.Clone(d.Pods), func(p fleet.Pod) bool { return o.group(p) > hardGroup })
	hopeless := func(p fleet.Pod) bool { return o.needsThisVM(p) || o.willNeedThisVM(p) }
	if i := slices.IndexFunc(step.Hard, hopeless); i >= 0 && !t.Force {
		step.GiveUp = Stop{NoRoom, "the PDB of pod " + step.Hard[i].Key() + " lets it go only if another node has room"}
		return step
	}
	// If every hard pod needs this VM's replacement, waiting for them cannot help. They go so
	// that they end together with the other pods, which keeps their outage the shortest.
	var allEnd time.Time
	if len(step.Hard) > 0 && !slices.ContainsFunc(step.Hard, func(p fleet.Pod) bool { return !o.needsThisVM(p) }) {
		allEnd, first = o.othersEnd(now), max(first, ordinaryGroup)
	}

	for _, pod := range d.Pods {
		last, group, forceAt := d.Attempts[pod.UID], o.group(pod), o.forceAt(pod)
		if group <= hardGroup && !allEnd.IsZero() {
			forceAt = fleet.Earliest(forceAt, allEnd.Add(-t.wantedGrace(pod)))
		}
		force := t.Force && !now.Before(forceAt)
		request := o.request(pod, force, now)
		if t.Force && !request.Delete {
			step.NextForce = fleet.Earliest(step.NextForce, forceAt)
		}

		waitsForOthers := group > first && !last.Asked && !request.Delete
		if waitsForOthers && t.Force && group == ordinaryGroup {
			// It does not wait for so long that it loses any of its grace period.
			until := t.Deadline.Add(-t.wantedGrace(pod) - holdSlack)
			if waitsForOthers = now.Before(until); waitsForOthers {
				step.Next = fleet.Earliest(step.Next, until)
			}
		}
		switch {
		case pod.Terminating() && (!t.Force || request.Grace+time.Second >= pod.DeletionGrace):
			step.Next = fleet.Earliest(step.Next, pod.Deletion.Add(stuckAfter))
		case waitsForOthers:
		case now.Before(last.RetryAt) && (last.Final || !force):
			step.Next = fleet.Earliest(step.Next, last.RetryAt)
		default:
			step.Requests = append(step.Requests, request)
		}
	}
	return step
}

// Outlook says what a drain does next about its blocked pods. progressed is when a pod last left.
func (t Terms) Outlook(d Drain, progress fleet.Retirement, progressed time.Time) (outlook fleet.Outlook) {
	o := t.order(d)
	for _, pod := range d.Pods {
		by := d.Attempts[pod.UID].BlockedBy
		if by == "" || pod.Terminating() {
			continue
		}
		if outlook.Blocked++; t.Force && fleet.CompareTimes(o.forceAt(pod), outlook.At) < 0 {
			outlook.Deletes, outlook.At = fleet.Block{Pod: pod.Key(), By: by}, o.forceAt(pod)
		}
	}
	if outlook.Blocked > 0 && !t.Force {
		if outlook.At = t.Deadline; !t.Timeout.IsZero() {
			unstored := max(progressed.Sub(fleet.Latest(t.Started, progress.Progressed)), 0)
			outlook.At = fleet.Earliest(t.Deadline, t.Timeout.Add(unstored))
		}
	}
	outlook.At = outlook.At.Truncate(time.Second)
	return outlook
}

// request returns what to ask of a pod whose turn it is.
func (o *order) request(pod fleet.Pod, force bool, now time.Time) PodRequest {
	r := PodRequest{Pod: pod, Grace: o.grace(pod, now), Delete: force || pod.Terminating()}
	switch {
	case pod.Terminating():
	case pod.Protected != "":
		r.HeldBy, r.Evict = pod.Protected, o.Notice.Kind.Abrupt()
	case o.startsFirst(pod) && !force:
		r.Detach = true
	case o.awaitsCopy(pod):
		r.HeldBy, r.Evict = "its copy, which is not available yet", force
	default:
		r.Evict, r.NoRoom = true, o.noRoomFor(pod) && (o.lacksCopy(pod) || needsCopy(pod, o.Workloads[pod.UID]))
	}
	return r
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

// StillStopping returns the pods that a forcing drain waits for after its deadline, because
// they have kept their grace period.
func (t Terms) StillStopping(pods []fleet.Pod, now time.Time) []fleet.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(p fleet.Pod) bool {
		return t.LeastGrace == 0 || !p.Deletion.After(now) || p.DeletionGrace > t.LeastGrace+time.Second && p.Deletion.After(t.Deadline.Add(t.LeastGrace))
	})
}
