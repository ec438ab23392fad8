package retire

import (
	"context"
	"errors"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// urgentTimeout bounds a request about a Node whose VM the cloud is taking. Its
// pods are waiting for their evictions meanwhile.
const urgentTimeout = 3 * time.Second

// urgentNotice returns the notice of a cloud that is taking the node's VM now. There
// is none after its deadline, because the pods may then be another VM's.
func (n *node) urgentNotice() (fleet.Notice, bool) { return n.urgentNoticeOf(n.nodes.Node(n.name)) }

// urgentNoticeOf is urgentNotice for any node.
func (n *node) urgentNoticeOf(target *fleet.Node) (fleet.Notice, bool) {
	notice, ok := n.settings.UrgentNotice(target, n.now())
	return notice, ok && fleet.CompareTimes(n.now(), notice.Deadline) < 0
}

func (n *node) boundIfUrgent(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := n.urgentNotice(); ok {
		return n.withTimeout(ctx, urgentTimeout)
	}
	return ctx, func() {}
}

func (n *node) noteFailure(err error) {
	n.failed = n.failed || err != nil && !errors.Is(err, fleet.ErrConflict)
}

// evictUnrecorded evicts the pods of a node whose VM the cloud is taking, when the
// stages cannot because requests about the Node fail or hang. The notice is stored
// on the Node, so a new leader does the same. It returns when to do so again, or zero.
func (r *Retirement) evictUnrecorded(ctx context.Context) time.Time {
	latest, now := r.node.nodes.Node(r.node.name), r.node.now()
	notice, urgent := r.node.urgentNotice()
	urgent = urgent && latest != nil
	failed := r.node.failed && ctx.Err() == nil
	r.node.failed = false
	recorded := urgent && latest.Cordoned && latest.Retiring() && latest.State.Retirement.Kind.Immediate()
	if !urgent {
		r.unrecordedEffects = effects{}
	}
	if !urgent && r.node.outcome.id == "" {
		clear(r.node.outcome.risked)
	}
	if !urgent || !failed && (recorded || r.unrecorded.IsZero()) {
		r.unrecorded = time.Time{}
		return time.Time{}
	}
	r.unrecorded = fleet.Earliest(r.unrecorded, now)

	n, draft := *r.node, *latest
	if stored := latest.State.Retirement; stored == nil || !stored.Kind.Immediate() {
		draft.State.Retirement = &fleet.Retirement{
			Phase: fleet.Draining, Kind: notice.Kind, Source: notice.Source, For: notice.Deadline, Started: r.unrecorded,
		}
	}
	n.Node = &draft
	terms := n.terms()
	if terms.Stop.Stopped() || terms.CordonOnly || !now.Before(terms.Deadline) {
		return time.Time{}
	}
	pods, _ := n.pods.WatchPods(ctx, n.name) // after a failure there are none, and we look again soon
	// Without a cordon, an evicted pod's replacement may be scheduled here again.
	pods = slices.DeleteFunc(terms.PodsToDrain(&draft, pods, now), func(p fleet.Pod) bool { return p.Created.After(terms.Started) })
	step := r.drain.decide(&n, terms, pods)
	// The ledger can only follow a retirement that is stored on this Node.
	if stored := r.node.Node; stored != nil && stored.UID == latest.UID && stored.Retiring() && stored.RetirementID() == r.node.outcome.id {
		r.drain.expectRequests(ctx, r.node, pods, step.Requests, terms)
	} else if r.node.outcome.id == "" {
		r.drain.noteRisks(&n, step.Requests, terms)
	}
	next := r.drain.evict(ctx, &n, step, terms)
	r.node.effects, r.unrecordedEffects = n.effects, n.effects
	return fleet.Earliest(next, n.now().Add(time.Second))
}
