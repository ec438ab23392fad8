package retire

import (
	"context"
	"errors"
	"fmt"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/queue"
)

const (
	// How long to wait before a request for a pod is repeated.
	retryBlocked  = 3 * time.Second
	retryAccepted = 20 * time.Second // if the cache still shows no change
	retryForcing  = time.Second      // after an error in a forcing drain
	// minRequestTime is the least time that a request for a pod gets.
	minRequestTime = 2 * time.Second
	// escalateAfter is how long a pod is blocked before a warning goes to the webhook.
	escalateAfter = 30 * time.Second
	// maxBlocks is how many blocked pods are stored for people to see.
	maxBlocks = 10
)

// response is how a plan.PodRequest was answered.
type response struct {
	blockedBy string
	deleted   bool
	err       error
}

// refusal is what has kept one pod from being evicted.
type refusal struct {
	since     time.Time // the first request
	blockedBy string
	throttled int
}

// evict sends the requests that are due, all at once, and returns when the next is.
func (d *drain) evict(ctx context.Context, n *node, pods []fleet.Pod, terms plan.Terms) time.Time {
	if d.attempts == nil {
		d.attempts, d.refusals = map[string]plan.PodAttempt{}, map[string]refusal{}
	}
	step := terms.DrainStep(pods, d.attempts, n.now())
	responses := make([]response, len(step.Requests))
	d.pods.Parallel(ctx, len(responses), func(ctx context.Context, i int) {
		responses[i] = d.send(ctx, n, step.Requests[i], step.NextForce)
	})
	next := fleet.Earliest(step.NextForce, step.NextRetry)
	var failure error
	for i, request := range step.Requests {
		next = fleet.Earliest(next, d.record(n, request, responses[i], terms))
		if err := responses[i].err; err != nil {
			failure = fmt.Errorf("pod %s: %w", request.Pod.Key(), err)
		}
	}
	n.retrying(ctx, "evict its pods", failure)
	return next
}

// send makes the requests for one pod. An admission webhook can make a request
// hang, so none may run past nextForce, when another pod has to be deleted.
func (d *drain) send(ctx context.Context, n *node, request plan.PodRequest, nextForce time.Time) (res response) {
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
	if request.Evict {
		until, grace := nextForce, request.Grace
		if request.Delete {
			until = n.now()
		}
		if grace == pod.Grace {
			grace = 0 // the pod's own
		}
		res.err = try(until, d.pods.Evict, grace)
		if blocked, ok := errors.AsType[*fleet.BlockedError](res.err); ok {
			res.blockedBy, res.err = blocked.By, nil
		} else if res.err == nil {
			return res
		}
	} else if !pod.Terminating() {
		res.blockedBy = pod.Protected
	}
	if request.Delete {
		res.err = try(nextForce, d.pods.DeletePod, request.Grace)
		res.deleted = res.err == nil && !pod.Terminating()
	}
	return res
}

// record remembers and reports a response, and returns when to repeat the request.
func (d *drain) record(n *node, request plan.PodRequest, res response, terms plan.Terms) time.Time {
	now, pod := n.now(), request.Pod
	last := d.refusals[pod.UID]
	last.since = fleet.Earliest(last.since, now)

	block := fleet.Block{Pod: pod.Key(), By: res.blockedBy}
	warn := func(reason fleet.Reason, transient bool, message string) {
		e := n.event(reason, message)
		e.Warning, e.Transient = true, transient
		n.emit(e)
	}
	switch {
	case res.deleted:
		warn(fleet.ReasonPodDeleted, false, fmt.Sprintf("Deleted pod %s with %s of grace, as it could not be evicted in time", pod.Key(), request.Grace))
	case res.blockedBy == "":
	case res.blockedBy != last.blockedBy:
		warn(fleet.ReasonDrainBlocked, true, "Waiting: "+block.String())
	case !d.escalated && now.Sub(last.since) >= min(escalateAfter, terms.Deadline.Sub(terms.Started)/4):
		d.escalated = true
		warn(fleet.ReasonDrainBlocked, false, "Still waiting: "+block.String())
	}

	accepted, pause := res.deleted || res.err == nil && res.blockedBy == "", retryBlocked
	switch {
	case accepted:
		last.blockedBy, pause = "", retryAccepted
	case errors.Is(res.err, fleet.ErrRateLimited):
		last.throttled++
		pause = queue.Backoff(last.throttled+1, res.err)
	case res.err != nil && terms.Force:
		pause = retryForcing
	default:
		last.blockedBy = res.blockedBy
	}
	d.refusals[pod.UID], d.attempts[pod.UID] = last, plan.PodAttempt{RetryAt: now.Add(pause), Final: accepted || request.Delete}
	return now.Add(pause)
}

// blocked lists the pods whose last eviction was refused.
func (d *drain) blocked(pods []fleet.Pod) []fleet.Block {
	var blocks []fleet.Block
	for _, pod := range pods {
		if by := d.refusals[pod.UID].blockedBy; by != "" && !pod.Terminating() && len(blocks) < maxBlocks {
			blocks = append(blocks, fleet.Block{Pod: pod.Key(), By: by})
		}
	}
	return blocks
}
