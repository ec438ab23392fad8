package fleet

import (
	"maps"
	"slices"
	"time"
)

// Ledger is the state that has to outlive a Node. It is stored in one ConfigMap.
type Ledger struct {
	// Steering is written by operators, under a key of its own.
	Steering Steering `json:"-"`
	// Damage says why the ledger could not be read, and what to do about it.
	// Voluntary work and repair wait, and nothing overwrites it.
	Damage string `json:"-"`
	// Removed means that someone has deleted the ConfigMap or our key in it. The
	// ledger is then the last one that was seen, and the next update stores it whole.
	Removed bool `json:"-"`

	// AckedSteering acknowledges the Steering with this ID, first seen at AckedSteeringAt.
	AckedSteering   string    `json:"heeded,omitempty"`
	AckedSteeringAt time.Time `json:"heededAt,omitzero"`

	Replacements []Replacement `json:"replacements,omitempty"`
	Surges       []Surge       `json:"surges,omitempty"`
	Hooks        []Hook        `json:"hooks,omitempty"`
	// Open are the retirements under way, and Recent the latest that have ended, the newest last.
	// Unposted are the IDs of those in Recent, and of the outages, that the webhook has yet to be sent.
	Open     []Expected `json:"open,omitempty"`
	Recent   []Outcome  `json:"recent,omitempty"`
	Unposted []string   `json:"unposted,omitempty"`
	// Turnarounds are, by pool, for how many seconds its last retirements used its budget.
	Turnarounds map[string][]int64 `json:"turnarounds,omitempty"`
	Roll        RollProgress       `json:"roll,omitzero"`
	// Published is replaced whole, and never changed.
	Published Published `json:"published,omitzero"`
}

// RollProgress is about the retirements whose Request has a Gap.
type RollProgress struct {
	// Out means that one of them is under way, or that its replacement or its pods are awaited.
	Out bool `json:"out,omitempty"`
	// Ended is when Out last ended.
	Ended time.Time `json:"ended,omitzero"`
}

// Clone returns a copy that can be changed without changing l.
func (l Ledger) Clone() Ledger {
	l.Replacements = slices.Clone(l.Replacements)
	l.Surges = slices.Clone(l.Surges)
	l.Hooks = slices.Clone(l.Hooks)
	l.Open, l.Recent, l.Unposted = slices.Clone(l.Open), slices.Clone(l.Recent), slices.Clone(l.Unposted)
	l.Turnarounds = maps.Clone(l.Turnarounds) // a pool's list is replaced, and never changed
	return l
}

// Replacement records a VM that we have deleted, or are about to, and that its group
// should rebuild.
type Replacement struct {
	Node     string    `json:"node"`
	UID      string    `json:"uid"`
	BootID   string    `json:"bootID,omitempty"`
	Instance string    `json:"instance"`
	Kind     Kind      `json:"kind"`
	Pool     string    `json:"pool,omitempty"`
	Zone     string    `json:"zone,omitempty"`
	Since    time.Time `json:"since"`
	Due      time.Time `json:"due"` // if no replacement has come by then, the pool is halted
	// Started is the start of the retirement. It is cleared once its turnaround is recorded.
	Started time.Time `json:"started,omitzero"`
	// HasGap means that the node's Request had a Gap.
	HasGap bool `json:"hasGap,omitempty"`
	// Peers are the UIDs of Nodes that existed before the deletion, but are too new for
	// their creation time to show that.
	Peers []string `json:"peers,omitempty"`

	Cloud string `json:"cloud"`
	Group string `json:"group,omitempty"`
	// Size is the group's target size before the deletion; 0 if unknown.
	Size int `json:"size,omitempty"`
	// Failure is the cloud's reason why the group could not get the replacement.
	Failure string `json:"failure,omitempty"`

	// Old is what the replacement is compared with. It is nil in a record from 0.2.0 or earlier,
	// whose replacement only has to be Ready and have its network.
	Old *OldNode `json:"old,omitempty"`
	// Problem names the last new node that was found unable to run pods, and says why. ProblemUID is that Node's UID.
	Problem    string `json:"problem,omitempty"`
	ProblemUID string `json:"problemUID,omitempty"`

	// By is the UID of the Node that replaced it. The record is kept for as
	// long as another could mistake that Node for its own replacement.
	By string `json:"by,omitempty"`

	// Moved are the owners of the pods that the drain moved, from MovedAt on. The
	// node keeps its place in the budget until they have recovered, or until SettleBy.
	Moved    []string  `json:"moved,omitempty"`
	MovedAt  time.Time `json:"movedAt,omitzero"`
	SettleBy time.Time `json:"settleBy,omitzero"`
}

// Late reports whether the replacement is still awaited after it was due.
func (r Replacement) Late(now time.Time) bool { return r.By == "" && !now.Before(r.Due) }

// SameVM reports whether two records are for the same deleted VM.
func (r Replacement) SameVM(other Replacement) bool {
	return r.UID == other.UID && r.Instance == other.Instance
}

// Surge records a VM that we have added to a group, or are about to. The group is
// one VM too large for as long as it has both OldVM and ExtraVM.
type Surge struct {
	// Node, UID and Instance say whose retirement it is for.
	Node     string `json:"node"`
	UID      string `json:"uid"`
	Instance string `json:"instance"`
	Pool     string `json:"pool,omitempty"`

	Cloud   string `json:"cloud"`
	Group   string `json:"group"`
	OldVM   string `json:"oldVM"` // a name, as Node.VMName returns it
	ExtraVM string `json:"extraVM"`

	// RequestID is cleared once the request is known to have arrived, because the cloud
	// would ignore a later request with the same id.
	RequestID string `json:"requestID"`
	// Since is when the VM was first asked for, and Sent when it last was.
	Since time.Time `json:"since"`
	Sent  time.Time `json:"sent"`
	// Unwanted is when we found that the extra VM's node has to be retired instead.
	Unwanted time.Time `json:"unwanted,omitzero"`
}

// Same reports whether two records are for the same extra VM.
func (s Surge) Same(other Surge) bool { return s.Group == other.Group && s.ExtraVM == other.ExtraVM }

// Hook is an Auto Scaling lifecycle action that we have to complete.
type Hook struct {
	Instance string    `json:"instance"`
	Node     string    `json:"node,omitempty"`
	Region   string    `json:"region,omitempty"`
	Group    string    `json:"group"`
	Name     string    `json:"name"`
	Token    string    `json:"token,omitempty"`
	Launch   bool      `json:"launch,omitempty"` // else it is a terminate hook
	Seen     time.Time `json:"seen"`
}

// How long Auto Scaling can wait for a lifecycle action.
const (
	HookLife = 48 * time.Hour
	// LaunchHookLife is the longest without heartbeats, which a launch does not get.
	LaunchHookLife = 2 * time.Hour
)

// Expires is when the action is sure to have timed out.
func (h Hook) Expires() time.Time {
	if h.Launch {
		return h.Seen.Add(LaunchHookLife)
	}
	return h.Seen.Add(HookLife)
}

// Key is the same for every message about one lifecycle action.
func (h Hook) Key() string { return h.Instance + "/" + h.Name + "/" + h.Token }
