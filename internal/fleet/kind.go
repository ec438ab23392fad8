package fleet

import (
	"cmp"
	"maps"
	"slices"
)

// Kind is what happened to a node. It never depends on which source reported it.
type Kind string

// The kinds of notice.
const (
	Expiry         Kind = "EXPIRY"
	Manual         Kind = "MANUAL"
	Unhealthy      Kind = "UNHEALTHY"
	ExtraVM        Kind = "EXTRA_VM" // SURGE added it for a retirement that did not happen
	ScheduledEvent Kind = "SCHEDULED_EVENT"
	Rebalance      Kind = "REBALANCE_RECOMMENDATION"
	SpotITN        Kind = "SPOT_ITN"
	StateChange    Kind = "STATE_CHANGE"
	ASGLifecycle   Kind = "ASG_LIFECYCLE"
)

// kinds is everything in which one kind of retirement differs from another,
// apart from how its start is chosen and which settings turn it on.
var kinds = map[Kind]traits{
	Expiry:         {reason: "Expiry", why: "its VM is near its deadline or MAX_AGE", voluntary: true, optional: true, deletesVM: true, spaced: true},
	Manual:         {reason: "Manual", why: "an operator asked to recycle it", note: "asked for by an operator", voluntary: true, optional: true, deletesVM: true},
	ExtraVM:        {reason: "ExtraVM", why: "its extra VM is no longer needed", note: "SURGE added it for a retirement that did not happen", voluntary: true, optional: true, deletesVM: true, surplus: true},
	Unhealthy:      {reason: "Unhealthy", why: "it is unhealthy", optional: true, deletesVM: true, forces: true, urgency: 1},
	Rebalance:      {reason: "RebalanceRecommendation", why: "the cloud recommends leaving it", fromCloud: true, voluntary: true, optional: true, taint: "rebalance-recommendation"},
	ScheduledEvent: {reason: "ScheduledEvent", why: "the cloud has scheduled maintenance", fromCloud: true, deletesVM: true, spaced: true, taint: "scheduled-maintenance"},
	StateChange:    {reason: "StateChange", why: "its instance is stopping", fromCloud: true, immediate: true, forces: true, abrupt: true, urgency: 2},
	ASGLifecycle:   {reason: "ASGLifecycle", why: "its Auto Scaling group is terminating it", fromCloud: true, immediate: true, forces: true, hook: true, urgency: 3, taint: "asg-lifecycle-termination"},
	SpotITN:        {reason: "SpotInterruption", why: "the cloud is preempting its spot VM", fromCloud: true, immediate: true, forces: true, abrupt: true, urgency: 4, taint: "spot-itn"},
}

// traits is a row of kinds. The methods of Kind explain its fields.
type traits struct {
	reason, why, note, taint                  string
	urgency                                   int
	fromCloud, voluntary, optional, immediate bool
	deletesVM, forces, spaced, abrupt         bool
	surplus, hook                             bool
}

// Kinds returns every kind, sorted by name.
func Kinds() []Kind { return slices.Sorted(maps.Keys(kinds)) }

// Reason is the reason of the Kubernetes Event that a retirement starts with.
func (k Kind) Reason() string { return cmp.Or(kinds[k].reason, "UnknownInterruption") }

// Why completes "the node is retired because ...".
func (k Kind) Why() string { return cmp.Or(kinds[k].why, "of "+string(k)) }

// Note says in a plan why a retirement starts as soon as it may.
func (k Kind) Note() string {
	if k.Immediate() {
		return "the cloud is taking it"
	}
	return cmp.Or(kinds[k].note, k.Why())
}

// IgnoresBudget reports whether the retirement starts however many nodes of its pool are out.
func (k Kind) IgnoresBudget() bool { return kinds[k].forces || kinds[k].surplus }

// Urgency decides which of a node's notices its retirement follows: the highest.
func (k Kind) Urgency() int { return kinds[k].urgency }

// FromCloud reports whether a cloud sends the notice. Only such kinds may be
// stored in a notices annotation, and they also apply to nodes that are not managed.
func (k Kind) FromCloud() bool { return kinds[k].fromCloud }

// Voluntary reports whether the calendar and the pool's budget apply.
func (k Kind) Voluntary() bool { return kinds[k].voluntary }

// Optional reports whether the retirement is our own choice, so that a pause or
// a person's uncordon stops it.
func (k Kind) Optional() bool { return kinds[k].optional }

// Immediate reports whether the cloud is taking the VM now, so that the
// retirement starts at once and its requests are urgent.
func (k Kind) Immediate() bool { return kinds[k].immediate }

// DeletesVM reports whether the retirement ends by deleting the VM, where that is allowed.
func (k Kind) DeletesVM() bool { return kinds[k].deletesVM }

// AlwaysForces reports whether the drain overrides PDBs, whatever the settings say.
// Such a drain has no time to get room first, or to look at the pods' workloads.
func (k Kind) AlwaysForces() bool { return kinds[k].forces }

// Spaced reports whether the start is stored, and kept apart from the others in its pool.
func (k Kind) Spaced() bool { return kinds[k].spaced }

// Abrupt reports whether the VM stops within minutes, whatever we do. There is no time
// for LOAD_BALANCER_DELAY, and a pod's do-not-disrupt mark cannot save it.
func (k Kind) Abrupt() bool { return kinds[k].abrupt }

// Surplus reports whether the VM is one too many, so that it is deleted only to shrink its group, and gets no replacement.
func (k Kind) Surplus() bool { return kinds[k].surplus }

// HasHook reports whether a lifecycle hook holds the VM, so that it stops as soon as we complete that.
func (k Kind) HasHook() bool { return kinds[k].hook }

// Taint returns the taint that aws-node-termination-handler uses for the kind. It is the zero
// Taint if there is none, or if effect is empty.
func (k Kind) Taint(effect string) Taint {
	if kinds[k].taint == "" || effect == "" {
		return Taint{}
	}
	return Taint{NoticeTaintPrefix + kinds[k].taint, effect}
}
