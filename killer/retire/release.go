package retire

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/queue"
)

const (
	// giveUpAfter is how long a drained node waits for a deletion that keeps
	// failing, before it is uncordoned.
	giveUpAfter = 30 * time.Minute
	// unconfirmedWait is how long a VM has to keep running before we conclude that
	// a deletion which got no answer never arrived.
	unconfirmedWait = 30 * time.Second
	// unconfirmedWaitAssumed is the same for a role that sees only the Node, which
	// stays Ready for a while after its VM has gone.
	unconfirmedWaitAssumed = 5 * time.Minute
)

var pollBackoff = backoff.Backoff{First: 200 * time.Millisecond, Max: 5 * time.Second}

// release is the stage that deletes the VM, and once that is confirmed the Node.
//
// Two stored fields say how far the deletion has come. RequestID is written before
// it is sent, so it may be under way. Operation is written when it was accepted.
type release struct {
	surge        surge
	newRequestID func() string

	polls, failures int
	retryAt         time.Time
	// unsent means that we made the stored RequestID, and have sent nothing under it.
	unsent bool
	// lastPods are those that the outcomes take to have stopped with the VM.
	lastPods []fleet.Pod
	// gone is the status that showed the VM to be gone, once one has.
	gone        vmStatus
	nodeDeleted bool
	// nodeGoneAt is when we first saw that the Node is gone.
	nodeGoneAt time.Time
	// successor is the VM that has taken over the Node, if one has.
	successor fleet.VM
}

// committed reports whether the VM is gone, or a deletion of it may be under way.
func (r *release) committed(n *node) bool {
	return n.Node != nil && (r.gone != vmExists || n.progress().RequestID != "" && !r.unsent)
}

func (r *release) run(ctx context.Context, n *node, _ plan.Terms) (result, error) {
	progress := n.progress()
	switch {
	case r.gone != vmExists:
		return r.deleteNode(ctx, n)
	case !r.committed(n) && r.gaveUp(n):
		return result{stop: plan.Stop{Reason: plan.ReleaseFailed, Detail: progress.Failure}}, nil
	case n.now().Before(r.retryAt):
		return waitUntil(fleet.Earliest(r.retryAt, n.now().Add(pollBackoff.Max))), nil
	}

	status, vm, err := r.status(ctx, n)
	restarted := vm.Started.After(progress.Started)
	switch {
	case errors.Is(err, errOperationFailed):
		return r.fail(ctx, n, err, progress.WithoutDeletion())
	case err != nil:
		return r.fail(ctx, n, err, progress)
	case status == vmDeleting:
		return r.poll(n), nil
	case status != vmExists:
		r.recordGone(n, status)
		return r.deleteNode(ctx, n)
	case r.committed(n) && (progress.Operation != "" || restarted || !r.mayDelete(n)):
		return r.awaitUnconfirmed(ctx, n, vm)
	case restarted:
		return stopFor(plan.VMRestarted), nil
	}
	return r.deleteVM(ctx, n, vm)
}

// mayDelete looks at the latest Node and the clock, and makes no request.
func (r *release) mayDelete(n *node) bool { return n.latestTerms().Release && !r.gaveUp(n) }

// gaveUp is never true for a node that the cloud is about to stop or restart anyway,
// or before this process has made an attempt of its own.
func (r *release) gaveUp(n *node) bool {
	progress := n.progress()
	return r.failures > 0 && !progress.FailingSince.IsZero() && !progress.Kind.FromCloud() && n.now().Sub(progress.FailingSince) > giveUpAfter
}

// confirm is the last check before a deletion is sent.
func (r *release) confirm(n *node) error {
	switch {
	case !r.mayDelete(n):
		return errNotAllowed
	case n.progress().Kind.Voluntary() && n.nodes.Stale():
		return errors.New("the API server cannot be watched, so the Node may have changed")
	}
	r.unsent = false
	return nil
}

var errNotAllowed = errors.New("the deletion is no longer allowed")

// deleteVM stores what it is about to do, and then does it.
func (r *release) deleteVM(ctx context.Context, n *node, vm fleet.VM) (result, error) {
	progress, cloud := n.progress(), n.vms.Cloud(n.Cloud())
	if err := plan.Deletable(n.Node, vm); err != nil {
		return r.fail(ctx, n, err, progress)
	}
	groupSize := 0
	if !vm.Assumed {
		// If the size is unknown, a group that shrinks looks like a late replacement.
		groupSize, _ = cloud.GroupSize(ctx, vm.Group)
	}
	if committed, extra := r.committed(n), progress.Kind.Surplus(); !committed || extra {
		shrinks, err := r.surge.shrinks(ctx, n)
		if !committed {
			progress.Shrinks = shrinks
		}
		switch {
		case err != nil:
			return r.fail(ctx, n, fmt.Errorf("list the VMs of its group: %w", err), progress)
		case !shrinks && committed:
			// The group has lost the old VM since the first request, so this one is needed now.
			return r.awaitUnconfirmed(ctx, n, vm)
		case !shrinks && extra:
			return stopFor(plan.NoticeEnded), nil
		}
	}
	pods, err := n.pods.WatchPods(ctx, n.name)
	if err != nil {
		return r.fail(ctx, n, fmt.Errorf("read its pods: %w", err), n.progress())
	}
	if terms := n.terms(); terms.MustBeEmpty {
		late := terms.PodsToDrain(n.Node, pods, n.now())
		if len(late) > 0 && r.committed(n) {
			return r.awaitUnconfirmed(ctx, n, vm)
		}
		if len(late) > 0 {
			return result{stop: notEmpty(late[0])}, nil
		}
	}
	// A pod that stays on the node, or that has come despite the cordon, may have a local volume.
	changed, err := n.localData.checkInRetirement(ctx, n, pods, r.committed(n))
	if changed {
		return n.again(err)
	}
	if err != nil {
		return r.fail(ctx, n, err, n.progress())
	}
	r.reportRunningPods(ctx, n, pods)
	r.reportLastPods(ctx, n, vm)
	progress.Disruptions = n.progress().Disruptions
	progress.UnconfirmedSince = time.Time{}
	if progress.RequestID == "" {
		progress.RequestID, r.unsent = r.newRequestID(), true
	}
	if err := n.save(ctx, progress); err != nil {
		if r.unsent {
			r.withdrawLastPods(n)
		}
		return result{}, err
	}
	// The Node may go with its VM, so the outcome has to be in the ledger first.
	if err := n.outcomes.Await(ctx, n.outcome.id); err != nil && !fleet.Permanent(err) {
		return r.fail(ctx, n, err, progress)
	}
	if err := r.expectReplacement(ctx, n, pods, groupSize); err != nil {
		return r.fail(ctx, n, err, progress)
	}
	// All of that can be slow, and the watch can lag, so the Node is read once more.
	if _, err := n.nodes.Refresh(ctx, n.name); fleet.IgnoreGone(err) != nil {
		return r.fail(ctx, n, fmt.Errorf("read the Node: %w", err), progress)
	}

	r.reportLastPods(ctx, n, vm)
	deletion := fleet.Deletion{InstanceID: vm.ID, RequestID: progress.RequestID, Confirm: func() error { return r.confirm(n) }}
	if progress.Shrinks {
		deletion.Shrink = vm.Group
	}
	operation, err := cloud.Delete(ctx, n.Node, deletion)
	switch {
	case err == nil:
		progress.Operation, r.polls = operation, 0
		return n.again(saveAcceptedDeletion(ctx, n, progress, pods))
	case errors.Is(err, errNotAllowed):
		return n.again(nil)
	case errors.Is(err, fleet.ErrGone) && vm.Assumed && !vm.Running:
		r.recordGone(n, vmAssumedGone)
		return n.again(nil)
	case fleet.Permanent(err):
		progress = progress.WithoutDeletion()
	}
	return r.fail(ctx, n, fmt.Errorf("delete its VM: %w", err), progress)
}

// saveAcceptedDeletion stores the progress. If our own pod stops with the VM, it also lifts our
// cordon: a replacement that takes over the Node would inherit that, and the controller could never start again.
func saveAcceptedDeletion(ctx context.Context, n *node, progress fleet.Retirement, pods []fleet.Pod) error {
	marks := n.Marks
	marks.State.Retirement = &progress
	stopsUs := slices.ContainsFunc(pods, func(p fleet.Pod) bool { return p.Self && !p.Terminating() })
	if stopsUs && marks.State.Owned.Cordon {
		marks.Cordoned = false
	}
	return n.write(ctx, n.Node, marks)
}

// awaitUnconfirmed sends nothing, and waits to see whether an earlier deletion arrived.
func (r *release) awaitUnconfirmed(ctx context.Context, n *node, vm fleet.VM) (result, error) {
	progress, limit := n.progress(), unconfirmedWait
	if !vm.Running {
		limit = giveUpAfter
	} else if vm.Assumed {
		limit = unconfirmedWaitAssumed
	}
	switch {
	case progress.UnconfirmedSince.IsZero():
		progress.UnconfirmedSince = n.now()
		return n.again(n.save(ctx, progress))
	case n.now().Sub(progress.UnconfirmedSince) < limit:
		return r.poll(n), nil
	}
	return r.fail(ctx, n, errors.New("its VM is still there after the deletion"), progress.WithoutDeletion())
}

// fail backs off, and stores progress. The time of the first failure is stored too,
// so that a change of leader does not restart the time until we give up.
func (r *release) fail(ctx context.Context, n *node, err error, progress fleet.Retirement) (result, error) {
	n.retrying(ctx, "release it", err)
	if r.unsent || progress.RequestID == "" {
		r.withdrawLastPods(n)
	}
	r.failures++
	r.retryAt = n.now().Add(queue.Backoff(r.failures, err))
	if !progress.FailingSince.IsZero() && progress.RequestID == n.progress().RequestID {
		return n.again(nil)
	}
	progress.FailingSince = fleet.Earliest(progress.FailingSince, n.now())
	if progress.Failure == "" || fleet.Permanent(err) {
		progress.Failure = err.Error()
	}
	return n.again(n.save(ctx, progress))
}

func (r *release) poll(n *node) result {
	r.polls++
	return waitUntil(n.now().Add(pollBackoff.Delay(r.polls)))
}
