package retire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/queue"
)

const (
	// How long to wait before a request for a pod is repeated.
	retryBlocked  = 3 * time.Second
	retryAccepted = 20 * time.Second // if the cache still shows no change
	retrySoon     = time.Second      // after an error in a forcing drain, and after a detach
	retryCopy     = 10 * time.Second // after a pod has been given back to its ReplicaSet
	// minRequestTime is the least time that a request for a pod gets.
	minRequestTime = 2 * time.Second
	// escalateAfter is how long a pod is blocked before a warning goes to the webhook.
	escalateAfter = 30 * time.Second
	// graceTolerance is how much of a grace period may be lost without a warning.
	graceTolerance = 5 * time.Second
)

// response is how a drain.Request was answered.
type response struct {
	blocker fleet.Blocker
	deleted bool
	err     error
}

// attempt is what has come of the requests for one pod.
type attempt struct {
	drain.Attempt
	throttled int
	round     int // drainStage.rounds of its owner when the pod was first seen
	// stoppedUnready is when the request was sent that has stopped the pod, if the pod has not been seen Ready.
	stoppedUnready time.Time
}

// sentRequest is a request, and when it was sent.
type sentRequest struct {
	drain.Request
	at time.Time
}

// evict sends the step's requests, all at once, and returns when the next is due.
func (d *drainStage) evict(ctx context.Context, n *node, step drain.Step, terms plan.Terms) time.Time {
	sent, responses := n.now(), make([]response, len(step.Requests))
	n.pods.Parallel(ctx, len(responses), func(ctx context.Context, i int) {
		responses[i] = d.send(ctx, n, step.Requests[i], step.NextForce)
	})
	next := fleet.Earliest(step.NextForce, step.Next)
	var failure error
	for i, request := range step.Requests {
		next = fleet.Earliest(next, d.record(n, sentRequest{request, sent}, responses[i], terms))
		if err := responses[i].err; err != nil && (!request.Detach || !fleet.Permanent(err)) {
			failure = fmt.Errorf("pod %s: %w", request.Pod.Key(), err)
		}
	}
	n.retrying(ctx, "evict its pods", failure)
	return next
}

// send makes the requests for one pod. An admission webhook can make a request
// hang, so none may run past nextForce, when another pod has to be deleted.
func (d *drainStage) send(ctx context.Context, n *node, request drain.Request, nextForce time.Time) (res response) {
	try := func(until time.Time, do func(context.Context, fleet.Pod, time.Duration) error, grace time.Duration) error {
		if stop := n.latestTerms().Stop; stop.Stopped() {
			return errors.New(stop.String())
		}
		if until.IsZero() {
			return fleet.IgnoreGone(do(ctx, request.Pod, grace))
		}
		bounded, cancel := n.withTimeout(ctx, max(until.Sub(n.now()), minRequestTime))
		defer cancel()
		return fleet.IgnoreGone(do(bounded, request.Pod, grace))
	}

	pod := request.Pod
	switch {
	case request.Detach:
		res.err = try(nextForce, func(ctx context.Context, pod fleet.Pod, _ time.Duration) error {
			return n.workloads.Detach(ctx, pod)
		}, 0)
	case request.UndoDetach:
		res.err = try(nextForce, func(ctx context.Context, pod fleet.Pod, _ time.Duration) error {
			return n.workloads.UndoDetach(ctx, pod)
		}, 0)
	case request.Evict:
		until, grace := nextForce, request.Grace
		if request.Delete {
			until = n.now()
		}
		if grace == pod.Grace {
			grace = 0 // the pod's own
		}
		res.err = try(until, n.pods.Evict, grace)
		if blocked, ok := errors.AsType[*fleet.BlockedError](res.err); ok {
			res.blocker, res.err = blocked.Blocker, nil
		} else if res.err == nil {
			return res
		}
	default:
		res.blocker.By = request.HeldBy
	}
	if request.Delete {
		res.err = try(nextForce, n.pods.DeletePod, request.Grace)
		res.deleted = res.err == nil && !pod.Terminating()
	}
	return res
}

// record remembers and reports a response, and returns when to repeat the request.
func (d *drainStage) record(n *node, request sentRequest, res response, terms plan.Terms) time.Time {
	if request.UndoDetach || res.err != nil && (request.Detach || request.MayBeLast) {
		d.room.holdAgain(request.Pod)
	}
	a := d.attempts[request.Pod.UID]
	var pause time.Duration
	switch {
	case request.Detach:
		pause = d.recordDetach(n, request.Pod, res.err)
	case request.UndoDetach:
		pause = d.recordUndoDetach(request.Request, res.err)
	default:
		pause = d.recordEviction(n, request, res, &a, terms)
	}
	a.First, a.RetryAt, a.Final = cmp.Or(a.First, n.now()), n.now().Add(pause), a.Accepted || request.Delete
	d.attempts[request.Pod.UID] = a
	return a.RetryAt
}

func (d *drainStage) recordEviction(n *node, request sentRequest, res response, a *attempt, terms plan.Terms) (pause time.Duration) {
	pod := request.Pod
	a.Asked, a.PDBAllowed = a.Asked || request.Evict, request.PDBAllows
	accepted := res.deleted || res.err == nil && res.blocker.By == ""
	// If an eviction is refused, so was an earlier one that got no answer. A deletion may still arrive.
	mayBeDeleted := slices.ContainsFunc(d.unanswered, func(r sentRequest) bool { return r.Pod.UID == pod.UID && r.Delete })
	if accepted || res.err != nil || request.Evict && !mayBeDeleted {
		d.forgetUnanswered(pod)
	}
	switch {
	case accepted:
		d.reportStopped(n, request, res.deleted, cmp.Or(res.blocker, a.Blocker), terms)
		if !pod.Ready() && !pod.Terminating() {
			a.stoppedUnready = request.at
		}
		a.Blocker, a.Accepted = fleet.Blocker{}, true
		d.rounds[pod.Owner], d.progressed = max(d.rounds[pod.Owner], a.round+1), n.now()
		return retryAccepted
	case res.err == nil:
		if !terms.SkipsWaits {
			d.evictions.cancel(pod)
		}
		// A later leader could not tell that the workload was never down.
		if risked, ok := n.outcome.risked[pod.Key()]; ok {
			n.outcome.risked[pod.Key()] = slices.DeleteFunc(risked, func(d fleet.Disruption) bool { return d.Reason == fleet.ReasonWorkloadDown })
		}
		d.reportBlock(n, request.Request, res.blocker, *a, terms)
		a.Blocker = res.blocker
		return retryBlocked
	}
	d.unanswered, a.Blocker = append(d.unanswered, request), cmp.Or(res.blocker, a.Blocker)
	switch {
	case errors.Is(res.err, fleet.ErrRateLimited):
		a.throttled++
		return queue.Backoff(a.throttled+1, res.err)
	case terms.Force:
		return retrySoon
	}
	return retryBlocked
}

func (d *drainStage) forgetUnanswered(pod fleet.Pod) {
	d.unanswered = slices.DeleteFunc(d.unanswered, func(r sentRequest) bool { return r.Pod.UID == pod.UID })
}

func (d *drainStage) recordDetach(n *node, pod fleet.Pod, err error) (pause time.Duration) {
	switch {
	case err == nil:
		d.forgetUnanswered(pod) // it still runs, so no earlier request has stopped it
		n.emit(n.event(fleet.ReasonStartedFirst, "Starting a copy of pod "+pod.Key()+" before it is evicted"))
		// A copy that is tried again and again must not keep the drain from timing out.
		if d.history[pod.Workload].CreateError == "" {
			d.progressed = n.now()
		}
	case fleet.Permanent(err):
		n.events.Skipped(n.Node, fleet.ReasonNodeProblem, "starting copies first (START_FIRST)", err)
		d.mayNotDetach = d.mayNotDetach || errors.Is(err, fleet.ErrDenied)
		d.remember(pod.Workload, func(h *drain.History) { h.NoCopy = "its pod may not be detached" })
		return 0
	}
	return retrySoon
}

func (d *drainStage) recordUndoDetach(request drain.Request, err error) (pause time.Duration) {
	if err != nil {
		return retryBlocked
	}
	d.remember(request.Pod.Workload, func(h *drain.History) { h.NoCopy = cmp.Or(request.NoCopy, h.NoCopy) })
	return retryCopy
}
