package killer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const (
	// askAgain is the pause after an eviction that was not allowed, and
	// askSettled that after one which the cache has yet to show.
	askAgain   = 3 * time.Second
	askSettled = 20 * time.Second
	// rushed is a drain so short that there is no time for turns.
	rushed = time.Minute
	// ownGrace is what our own pod needs to hand over.
	ownGrace = 5 * time.Second
	// stubborn is how long a block lasts before it is worth a person's time.
	stubborn = 30 * time.Second
	// maxBlocks is how many blocked pods are stored for people to see.
	maxBlocks = 10
)

// drainNotes keep a drain from repeating itself. Losing them costs a request.
type drainNotes struct {
	attempts  map[string]*attempt // by pod UID
	escalated bool
}

// attempt is how asking one pod to leave has gone.
type attempt struct {
	next      time.Time
	accepted  bool
	forced    bool
	throttled int
	blockedBy string
	since     time.Time
}

// ask is a request that is about to be made of one pod.
type ask struct {
	pod   fleet.Pod
	grace time.Duration
	// insist deletes the pod if it cannot be evicted.
	insist bool

	blockedBy string
	deleted   bool
	err       error
}

// evict asks every pod whose turn it is to leave, all at once, and returns when
// there is next something to ask.
func (r *retirement) evict(ctx context.Context, pods []fleet.Pod, terms plan.Terms) time.Time {
	asks, next := r.choose(pods, terms)
	lane := r.routine
	if terms.Notice.Kind.Immediate() {
		lane = r.urgent
	}
	lane.each(len(asks), func(i int) {
		// The wait for a place in the lane may have outlasted the window.
		if stop := r.terms().Stop; stop != "" {
			asks[i].err = errors.New(stop)
			return
		}
		r.send(ctx, &asks[i])
	})
	var failure error
	for _, a := range asks {
		next = fleet.Earliest(next, r.note(a, terms))
		if a.err != nil {
			failure = fmt.Errorf("pod %s: %w", a.pod.Key(), a.err)
		}
	}
	r.retrying(ctx, r.node, "evict its pods", failure)
	return next
}

// choose decides what to ask of which pod now, and when to look again.
func (r *retirement) choose(pods []fleet.Pod, terms plan.Terms) (asks []ask, next time.Time) {
	now := r.now()
	length := terms.Deadline.Sub(r.progress().Started)
	current := turnOwn
	for _, pod := range pods {
		current = min(current, turnOf(pod, length))
	}
	for _, pod := range pods {
		a := ask{pod: pod, grace: pod.Grace}
		if terms.PodGrace > 0 {
			a.grace = terms.PodGrace
		}
		if terms.Force {
			// The last call leaves a pod its own grace, or half the drain.
			lead := min(max(a.grace, time.Second), length/2)
			if pod.Self {
				lead = min(lead, ownGrace)
			}
			lastCall := terms.Deadline.Add(-lead)
			if a.insist = !now.Before(lastCall); !a.insist && !pod.Terminating() {
				next = fleet.Earliest(next, lastCall)
			}
			a.grace = min(a.grace, terms.Deadline.Sub(now))
		}
		if pod.Terminating() {
			// The API server counts a new grace from the original deletion.
			a.grace = terms.Deadline.Sub(pod.Deletion.Add(-pod.DeletionGrace))
		}
		a.grace = max(a.grace.Truncate(time.Second), time.Second)

		switch last := r.attempts[pod.UID]; {
		case pod.Terminating() && (!terms.Force || a.grace+time.Second >= pod.DeletionGrace):
		case !pod.Terminating() && turnOf(pod, length) > current && !a.insist:
		case last != nil && now.Before(last.next) && (last.accepted || last.forced || !a.insist):
			next = fleet.Earliest(next, last.next)
		default:
			asks = append(asks, a)
		}
	}
	return asks, next
}

// turn orders the pods of a node: those that the others may need go after them.
type turn int

const (
	turnOrdinary turn = iota
	turnCritical
	turnOwn
)

func turnOf(pod fleet.Pod, drain time.Duration) turn {
	switch {
	case pod.Self:
		return turnOwn
	case pod.Critical && drain > rushed:
		return turnCritical
	}
	return turnOrdinary
}

func (r *retirement) send(ctx context.Context, a *ask) {
	switch {
	case a.pod.Terminating():
		a.err = ignoreGone(r.Cluster.DeletePod(ctx, a.pod, a.grace))
		return
	case a.pod.Protected != "":
		a.blockedBy = a.pod.Protected
	default:
		grace := a.grace
		if grace == a.pod.Grace {
			grace = 0 // its own
		}
		a.err = ignoreGone(r.Cluster.Evict(ctx, a.pod, grace))
		if blocked := (*fleet.BlockedError)(nil); errors.As(a.err, &blocked) {
			a.blockedBy, a.err = blocked.By, nil
		}
	}
	if a.insist && (a.blockedBy != "" || a.err != nil) && r.terms().Stop == "" {
		a.err = ignoreGone(r.Cluster.DeletePod(ctx, a.pod, a.grace))
		a.deleted = a.err == nil
	}
}

// note remembers and tells how an ask went, and returns when to repeat it.
func (r *retirement) note(a ask, terms plan.Terms) time.Time {
	now := r.now()
	if r.attempts == nil {
		r.attempts = map[string]*attempt{}
	}
	last := r.attempts[a.pod.UID]
	if last == nil {
		last = &attempt{since: now}
		r.attempts[a.pod.UID] = last
	}
	block := fleet.Block{Pod: a.pod.Key(), By: a.blockedBy}
	warn := func(reason fleet.Reason, message string, passing bool) {
		e := r.event(reason, message)
		e.Warning, e.Transient = true, passing
		r.emit(r.node, e)
	}
	switch {
	case a.deleted:
		warn(fleet.ReasonPodDeleted, fmt.Sprintf("Deleted pod %s with %s of grace, as it could not be evicted in time", block.Pod, a.grace), false)
	case a.blockedBy == "":
	case a.blockedBy != last.blockedBy:
		warn(fleet.ReasonDrainBlocked, "Waiting: "+describe(block), true)
	case !r.escalated && now.Sub(last.since) >= min(stubborn, terms.Deadline.Sub(r.progress().Started)/4):
		r.escalated = true
		warn(fleet.ReasonDrainBlocked, "Still waiting: "+describe(block), false)
	}

	last.accepted, last.forced = a.deleted || a.err == nil && a.blockedBy == "", a.insist
	switch {
	case last.accepted:
		last.blockedBy, last.next = "", now.Add(askSettled)
	case errors.Is(a.err, fleet.ErrRateLimited):
		last.throttled++
		last.next = now.Add(backoff(last.throttled+1, a.err))
	case a.err != nil && terms.Force:
		last.next = now.Add(time.Second)
	default:
		last.blockedBy, last.next = a.blockedBy, now.Add(askAgain)
	}
	return last.next
}

// blocked lists the pods that were not allowed to leave when last asked.
func (r *retirement) blocked(pods []fleet.Pod) []fleet.Block {
	var blocks []fleet.Block
	for _, pod := range pods {
		if last := r.attempts[pod.UID]; last != nil && last.blockedBy != "" && !pod.Terminating() && len(blocks) < maxBlocks {
			blocks = append(blocks, fleet.Block{Pod: pod.Key(), By: last.blockedBy})
		}
	}
	return blocks
}
