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
	Expiry:         {reason: "Expiry", voluntary: true, optional: true, deletesVM: true, spaced: true},
	Manual:         {reason: "Manual", voluntary: true, optional: true, deletesVM: true},
	ExtraVM:        {reason: "ExtraVM", voluntary: true, optional: true, deletesVM: true},
	Unhealthy:      {reason: "Unhealthy", optional: true, deletesVM: true, forces: true, urgency: 1},
	Rebalance:      {reason: "RebalanceRecommendation", fromCloud: true, voluntary: true, optional: true},
	ScheduledEvent: {reason: "ScheduledEvent", fromCloud: true, deletesVM: true, spaced: true},
	StateChange:    {reason: "StateChange", fromCloud: true, immediate: true, forces: true, skipsDelay: true, urgency: 2},
	ASGLifecycle:   {reason: "ASGLifecycle", fromCloud: true, immediate: true, forces: true, urgency: 3},
	SpotITN:        {reason: "SpotInterruption", fromCloud: true, immediate: true, forces: true, skipsDelay: true, urgency: 4},
}

// traits is a row of kinds. The methods of Kind explain its fields.
type traits struct {
	reason                                    string
	urgency                                   int
	fromCloud, voluntary, optional, immediate bool
	deletesVM, forces, spaced, skipsDelay     bool
}

// Kinds returns every kind, sorted by name.
func Kinds() []Kind { return slices.Sorted(maps.Keys(kinds)) }

// Reason is the reason of the Kubernetes Event that a retirement starts with.
func (k Kind) Reason() string { return cmp.Or(kinds[k].reason, "UnknownInterruption") }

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

// SkipsLoadBalancerDelay reports whether there is no time for LOAD_BALANCER_DELAY.
func (k Kind) SkipsLoadBalancerDelay() bool { return kinds[k].skipsDelay }
