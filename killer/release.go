package killer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// settleTime is how long a VM must run on before a deletion whose outcome is
	// unknown counts as never having arrived.
	settleTime = 30 * time.Second
	// blindSettleTime is the same for a role that sees only the Node, which stays
	// Ready for a while after its VM has gone.
	blindSettleTime = 5 * time.Minute
	// patience is how long a drained node waits for a deletion that keeps
	// failing, before it is put back to work.
	patience = 30 * time.Minute

	firstPoll   = 100 * time.Millisecond
	longestPoll = 5 * time.Second
)

// errDeletionFailed is the verdict of a deletion's own operation.
var errDeletionFailed = errors.New("the deletion of its VM failed")

// releaseNotes pace the calls to the cloud. Losing them costs a request.
type releaseNotes struct {
	polls    int
	failures int
	failure  error
	since    time.Time // of the first failure
	retryAt  time.Time
	// gone is set once the VM is known, or has to be taken, to be deleted.
	gone, confirmed bool
	nodeDeleted     bool
}

// release deletes the VM, and once that is true the Node.
func (r *retirement) release(ctx context.Context) (time.Time, error) {
	if r.gone {
		return r.finish(ctx)
	}
	if r.progress().RequestID == "" && !r.mayDelete() {
		return r.stopRelease(ctx)
	}
	if r.now().Before(r.retryAt) {
		return fleet.Earliest(r.retryAt, r.now().Add(longestPoll)), nil
	}
	vm, underWay, err := r.fate(ctx)
	progress := r.progress()
	switch {
	case errors.Is(err, errDeletionFailed):
		return r.refused(ctx, err)
	case err != nil:
		return r.failed(ctx, err)
	case r.gone:
		return r.finish(ctx)
	case underWay:
		return r.nextPoll(), nil
	case progress.RequestID != "" && (progress.Operation != "" || !r.mayDelete()):
		return r.watch(ctx, vm)
	}
	return r.deleteVM(ctx, vm)
}

// mayDelete reports whether a deletion may be sent at this instant.
func (r *retirement) mayDelete() bool {
	return r.terms().Release && r.node.Cordoned && !r.outOfPatience()
}

// outOfPatience never holds for a node that the cloud is about to disturb anyway.
func (r *retirement) outOfPatience() bool {
	return r.failure != nil && !r.progress().Kind.FromCloud() && r.now().Sub(r.since) > patience
}

// fate finds out what has become of the VM: it sets r.gone, or says that the
// deletion is under way, or else returns the VM as it stands.
func (r *retirement) fate(ctx context.Context) (vm fleet.VM, underWay bool, err error) {
	n, progress := r.node, r.progress()
	if progress.Operation != "" {
		done, err := r.cloud(n.Cloud()).Poll(ctx, n, progress.Operation)
		switch {
		case done:
			r.vmGone(true)
			return vm, false, nil
		case err == nil:
			return vm, true, nil
		case errors.Is(err, fleet.ErrRefused):
			return vm, false, fmt.Errorf("%w: %w", errDeletionFailed, err)
		case !errors.Is(err, fleet.ErrGone) && !errors.Is(err, fleet.ErrDenied):
			return vm, false, fmt.Errorf("follow the deletion of its VM: %w", err)
		}
		// The operation cannot be read, so the VM itself must tell.
	}
	vm, err = r.lookup(ctx, n)
	switch {
	case errors.Is(err, fleet.ErrGone):
		r.vmGone(true)
	case err != nil:
		return vm, false, fmt.Errorf("look up its VM: %w", err)
	case vm.ID != n.State.VM.ID:
		r.vmGone(!vm.Assumed)
	case vm.Assumed && progress.Operation != "":
		r.vmGone(false)
	}
	return vm, false, nil
}

func (r *retirement) vmGone(confirmed bool) {
	r.gone, r.confirmed = true, confirmed
	switch {
	case r.progress().RequestID == "":
	case confirmed:
		r.emit(r.node, r.event(fleet.ReasonVMDeleted, "VM deleted"))
	default:
		r.emit(r.node, r.event(fleet.ReasonVMDeleted, "VM deletion accepted; the role cannot confirm it"))
	}
}

// deleteVM writes down what it is about to do, and does it.
func (r *retirement) deleteVM(ctx context.Context, vm fleet.VM) (time.Time, error) {
	if err := deletable(r.node, vm); err != nil {
		return r.failed(ctx, err)
	}
	size := 0
	if !vm.Assumed {
		// Without it, a group that shrinks is taken for one that is late.
		size, _ = r.cloud(r.node.Cloud()).GroupSize(ctx, vm.Group)
	}
	// This write is also the proof that our view of the Node is current.
	progress := r.progress()
	if progress.UnconfirmedSince = (time.Time{}); progress.RequestID == "" {
		progress.RequestID = r.NewRequestID()
	}
	if _, err := r.save(ctx, progress); err != nil {
		return finished, err
	}
	awaited := r.Settings.ExpectReplacement(r.node, r.Cluster.Snapshot().Nodes, size, r.now())
	err := r.Cluster.UpdateLedger(ctx, func(l *fleet.Ledger) {
		// An earlier attempt may have got through, and its replacement have come.
		if i := slices.IndexFunc(l.Replacements, r.awaits); i >= 0 {
			l.Replacements[i].Due = awaited.Due
		} else {
			l.Replacements = append(l.Replacements, awaited)
		}
	})
	if err != nil {
		return r.failed(ctx, fmt.Errorf("record the awaited replacement: %w", err))
	}
	if !r.mayDelete() {
		return r.now(), nil
	}

	progress.Operation, err = r.cloud(r.node.Cloud()).Delete(ctx, r.node, fleet.Deletion{InstanceID: vm.ID, RequestID: progress.RequestID, Confirm: func() error { return nil }})
	switch {
	case err == nil:
		r.polls = 0
		return r.save(ctx, progress)
	case errors.Is(err, fleet.ErrGone) && vm.Assumed && !vm.Running:
		r.vmGone(false)
		return r.now(), nil
	case lasting(err):
		return r.refused(ctx, fmt.Errorf("delete its VM: %w", err))
	}
	return r.failed(ctx, fmt.Errorf("delete its VM: %w", err))
}

// failed backs off. The outcome is unknown, so the request id stays.
func (r *retirement) failed(ctx context.Context, err error) (time.Time, error) {
	r.retrying(ctx, r.node, "release it", err)
	r.failures++
	r.since = fleet.Earliest(r.since, r.now())
	r.failure, r.retryAt = err, r.now().Add(backoff(r.failures, err))
	return r.now(), nil
}

// refused drops a request that has definitely failed: sent again under the
// same id, it would only return the same failure.
func (r *retirement) refused(ctx context.Context, err error) (time.Time, error) {
	_, _ = r.failed(ctx, err)
	progress := r.progress()
	progress.RequestID, progress.Operation, progress.UnconfirmedSince = "", "", time.Time{}
	return r.save(ctx, progress)
}

// watch sends nothing, and waits to see whether a deletion did arrive.
func (r *retirement) watch(ctx context.Context, vm fleet.VM) (time.Time, error) {
	progress, limit := r.progress(), settleTime
	if !vm.Running {
		limit = patience
	} else if vm.Assumed {
		limit = blindSettleTime
	}
	switch {
	case progress.UnconfirmedSince.IsZero():
		progress.UnconfirmedSince = r.now()
		return r.save(ctx, progress)
	case r.now().Sub(progress.UnconfirmedSince) < limit:
		return r.nextPoll(), nil
	}
	return r.refused(ctx, errors.New("its VM is still there after the deletion"))
}

func (r *retirement) nextPoll() time.Time {
	r.polls++
	return r.now().Add(min(firstPoll<<min(r.polls, 8), longestPoll))
}

// stopRelease ends a release that has no deletion outstanding, and may send none.
func (r *retirement) stopRelease(ctx context.Context) (time.Time, error) {
	switch terms := r.terms(); {
	case terms.Stop != "":
		return r.undo(ctx, fleet.Cancelled, terms.Stop)
	case !r.node.Cordoned:
		return r.recordon(ctx)
	case terms.Release && r.outOfPatience():
		return r.undo(ctx, fleet.Failed, r.failure.Error())
	case terms.Release:
		return r.now(), nil // what stood in the way has just gone
	}
	return r.park(ctx, r.progress(), fleet.Drained, "Drained; the VM is the cloud's to deal with")
}

// awaits reports whether a record is of this retirement's VM.
func (r *retirement) awaits(record fleet.Replacement) bool {
	return record.UID == r.node.UID && record.Instance == r.node.State.VM.ID
}

// stopAwaiting takes back the record of a deletion that did not happen.
func (r *retirement) stopAwaiting(ctx context.Context) error {
	ledger := r.Cluster.Ledger()
	if ledger.Damage != "" || r.progress().Phase != fleet.Releasing && !slices.ContainsFunc(ledger.Replacements, r.awaits) {
		return nil
	}
	err := r.Cluster.UpdateLedger(ctx, func(l *fleet.Ledger) { l.Replacements = slices.DeleteFunc(l.Replacements, r.awaits) })
	if err != nil && !lasting(err) {
		return fmt.Errorf("take back the awaited replacement: %w", err)
	}
	return nil
}
