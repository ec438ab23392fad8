package plan

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/windows"
)

// Settings are the operator's choices for planning and retiring.
type Settings struct {
	// Installation is the controller's namespace, which is stored as the owner of
	// the state that it writes. If it is empty, the owner of a state is ignored.
	Installation string

	Default Policy
	// Overrides are whole policies, by the name in fleet.Scope.
	Overrides map[string]*Policy
	Notices   NoticePolicy
	// ClusterMaxUnavailable limits our retirements across all pools. The zero value
	// is 10% of the cluster, or the largest pool's budget if that is more.
	ClusterMaxUnavailable Share
}

// For returns the policy that applies to a node.
func (s *Settings) For(n *fleet.Node) *Policy {
	if p, ok := s.Overrides[n.Scope.Override]; ok {
		return p
	}
	return &s.Default
}

// Any reports whether the default policy or any override has a property.
func (s *Settings) Any(has func(*Policy) bool) bool {
	return slices.ContainsFunc(s.Policies(), has)
}

// Policies returns the default policy and the overrides, in no order.
func (s *Settings) Policies() []*Policy {
	return append(slices.Collect(maps.Values(s.Overrides)), &s.Default)
}

// checksums returns, for each policy, a checksum of the settings that a start depends on.
func (s *Settings) checksums() map[*Policy]uint32 {
	sums := map[*Policy]uint32{}
	for _, p := range s.Policies() {
		sums[p] = crc32.ChecksumIEEE(fmt.Append(nil,
			p.PreferredCalendar().Rules(), p.Calendar.Location(), p.MaxAge, p.MinAge, p.SafetyMargin, p.MinGap, p.MaxUnavailable,
			p.DrainTimeout, p.ForceWithin, s.ClusterMaxUnavailable, s.Notices.ScheduledEarly, s.Notices.DrainTimeout))
	}
	return sums
}

// Policy holds the settings that can differ from pool to pool.
type Policy struct {
	Calendar *windows.Calendar
	// Preferred is Calendar without AVOID_HOURS. It is nil if that is not set.
	Preferred *windows.Calendar

	MaxAge       time.Duration // 0 for none
	MinAge       time.Duration
	SafetyMargin time.Duration
	MinGap       time.Duration

	MaxUnavailable     Share
	ReplacementTimeout time.Duration
	// RecycleOnMissedWindow is ON_MISSED_WINDOW=recycle.
	RecycleOnMissedWindow bool
	// RecycleOnMissedBudget is ON_MISSED_BUDGET=recycle.
	RecycleOnMissedBudget bool

	// HoldAlerts is HOLD_ALERTS, as a key of fleet.Alerts.Firing. It is empty if no alert holds these nodes.
	HoldAlerts string

	// PrepareAhead is how long before its start a node is tainted and its pods are looked at,
	// and CordonAhead how long before its start it is cordoned. Each is 0 for never.
	PrepareAhead time.Duration
	CordonAhead  time.Duration
	MakeRoom     bool
	RoomTimeout  time.Duration
	Surge        bool
	StartFirst   bool

	DrainTimeout   time.Duration
	OnDrainTimeout OnDrainTimeout
	ForceWithin    time.Duration

	ExcludeFromLoadBalancers bool
	LoadBalancerDelay        time.Duration // between the cordon and the first eviction
	VolumeDetachTimeout      time.Duration // 0 for no wait

	Repair RepairPolicy
}

// PreferredCalendar returns the calendar without AVOID_HOURS, whether or not that is set.
func (p *Policy) PreferredCalendar() *windows.Calendar { return cmp.Or(p.Preferred, p.Calendar) }

// OnDrainTimeout says which drains force.
type OnDrainTimeout string

// The values of ON_DRAIN_TIMEOUT.
const (
	Auto  OnDrainTimeout = "auto"  // those near a cloud deadline, and repairs
	Force OnDrainTimeout = "force" // all
	Abort OnDrainTimeout = "abort" // as Auto, but never a voluntary one
)

// RepairPolicy says when an unhealthy node is replaced.
type RepairPolicy struct {
	Enabled      bool
	After        time.Duration // the toleration of Ready False or Unknown
	Conditions   []Toleration  // of other conditions, or of Ready in one status
	MaxUnhealthy Share
	KeepWindows  bool
}

// Toleration is how long a node condition may have a status.
type Toleration struct {
	Condition string
	Status    string
	After     time.Duration
}

// NoticePolicy says what is done about the clouds' notices.
type NoticePolicy struct {
	// Each of these turns on the draining for one kind.
	Spot, Scheduled, Lifecycle, Rebalance bool
	// RebalanceCordon only cordons on a rebalance recommendation.
	RebalanceCordon bool
	// QueueAlways exempts the queue from Spot, Scheduled and Lifecycle, as in
	// aws-node-termination-handler's queue mode.
	QueueAlways bool
	CordonOnly  bool
	// ScheduledEarly plans a scheduled event for the first allowed time.
	ScheduledEarly bool

	// TaintEffect is that of the taint of TAINT_NODE, or "" for no taint.
	TaintEffect string
	// OutOfService taints a node that is drained and about to stop.
	OutOfService bool

	DrainTimeout time.Duration // for cloud notices; 0 for the policy's own
	PodGrace     time.Duration // for cloud notices; 0 for each pod's own

	HookDelay         time.Duration // between a drain's end and CONTINUE
	HeartbeatInterval time.Duration
	HeartbeatUntil    time.Duration // 0 for a drain's time plus heartbeatOvertime
}

// Share is a count of nodes, or a percentage of a pool.
type Share struct {
	Value   int
	Percent bool
}

// Of returns the share of a pool of this size, rounded up.
func (s Share) Of(size int) int {
	if s.Percent {
		return (size*s.Value + 99) / 100
	}
	return s.Value
}

func (s Share) String() string {
	if s.Percent {
		return strconv.Itoa(s.Value) + "%"
	}
	return strconv.Itoa(s.Value)
}
