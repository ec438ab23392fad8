package fleet

import "time"

// This file says what outcomes show of the end of a VM. The history's summary and the metrics both count by it.

// Cause says why the cloud took a VM.
type Cause string

// The causes.
const (
	// EarlyPreemption is a VM that went before its deadline, or that had none. Without a
	// notice, a VM that someone else has stopped or deleted looks the same.
	EarlyPreemption Cause = "early_preemption"
	// MissedDeadline is a VM that was still in service at its deadline.
	MissedDeadline Cause = "missed_deadline"
	// OtherCause is maintenance, a termination by Auto Scaling, or an instance that was stopped.
	OtherCause Cause = "other"
	// UnknownCause is a preemption whose outcome does not have the VM's deadline.
	UnknownCause Cause = "unknown"
)

// AtDeadline is how near to a VM's deadline its end must be to count as caused by that.
const AtDeadline = 5 * time.Minute

// noticesOfOneEnd is the longest time between two notices that are about the same end of a VM.
const noticesOfOneEnd = time.Hour

// Replaced reports whether we deleted the VM, so that a new one takes its place.
// Undrained does not say whether the VM was deleted, but only a cloud's notice can leave it to the cloud.
func (o Outcome) Replaced() bool {
	deleted := o.Result == Recycled || o.Result == Undrained && o.Kind.DeletesVM() && !o.Kind.FromCloud()
	return deleted && !o.Kind.Surplus()
}

// Taken reports whether the cloud took the VM: it was lost, or we acted on a notice that it was going.
// One VM can have several such outcomes. SameVM finds them.
func (o Outcome) Taken() bool {
	return o.Result == Lost || o.Kind.Immediate() && o.Result != Recycled && o.Result != Cancelled && o.Result != Failed
}

// Cause is only for an outcome that is Taken.
func (o Outcome) Cause() Cause {
	switch {
	case o.Kind == Expiry:
		return MissedDeadline
	case o.Result != Lost && !o.VMDeadline.IsZero() && !o.Started.Before(o.VMDeadline.Add(-AtDeadline)):
		return MissedDeadline // Compute Engine announces a deadline as a preemption
	case o.Kind == ScheduledEvent, o.Kind == StateChange, o.Kind == ASGLifecycle:
		return OtherCause
	case o.Result != Lost && o.VMStarted.IsZero():
		return UnknownCause
	}
	return EarlyPreemption
}

// VMAge is how long a VM that is Taken had run when its notice came, or when its loss was found.
func (o Outcome) VMAge() (age time.Duration, known bool) {
	started, taken := o.VMStarted, o.Started
	if o.Result == Lost {
		started, taken = o.Started, o.Ended
	}
	if started.IsZero() || taken.Before(started) {
		return 0, false
	}
	return taken.Sub(started), true
}

// SameVM reports whether a later outcome is about the same run of the same VM. A node's name
// comes back with its next VM, and a VM that is stopped and started again keeps its id.
func (o Outcome) SameVM(later Outcome) bool {
	hasInstances := o.Instance != "" && later.Instance != ""
	switch {
	case o.Node != later.Node, hasInstances && o.Instance != later.Instance, o.Replaced():
		return false
	case o.Result == Lost:
		return later.Result != Lost && !later.Replaced() && later.beganDuring(o)
	case later.Result == Lost:
		return o.beganDuring(later)
	case o.Taken() && later.Started.Sub(o.Ended) > noticesOfOneEnd:
		return false
	case hasInstances && !o.VMStarted.IsZero() && !later.VMStarted.IsZero():
		return o.VMStarted.Equal(later.VMStarted)
	}
	// The outcomes do not name their VMs, but these results leave the VM running.
	return o.Result == Failed || o.Result == Cancelled || o.Result == Cordoned
}

// beganDuring reports whether a retirement began while a VM that was lost was running.
func (o Outcome) beganDuring(lost Outcome) bool {
	return !o.Started.Before(lost.Started) && !o.Started.After(lost.Ended)
}
