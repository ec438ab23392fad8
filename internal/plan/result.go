package plan

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// Result is the plan for all nodes. It is never changed once it is made.
type Result struct {
	Now      time.Time
	Settings *Settings
	Ledger   fleet.Ledger
	Alerts   fleet.Alerts

	Entries  []Entry       // by name, one for each node
	Pools    []PoolSummary // by name
	Warnings []Warning
	Rolls    []Roll // the oldest first
}

// Roll is the nodes that one recycle command has asked for, and that have not been recycled yet.
// Its request has Roll or a Gap.
type Roll struct {
	Request fleet.Request
	Left    int
	// Ends is when the last of them is expected to have been replaced. It is zero if Held of them wait for an unknown time.
	Ends time.Time
	Held int
}

// Entry returns the entry of the node with this name. It has no Node if there is none.
func (r *Result) Entry(name string) Entry {
	i, found := slices.BinarySearchFunc(r.Entries, name, func(e Entry, name string) int { return cmp.Compare(e.Node.Name, name) })
	if !found {
		return Entry{}
	}
	return r.Entries[i]
}

// Expiring counts the managed nodes that the cloud will take by a time unless we retire
// them, and returns the first deadline. An empty pool means all, and the zero time no limit.
func (r *Result) Expiring(pool string, until time.Time) (count int, first time.Time) {
	for i := range r.Entries {
		n := r.Entries[i].Node
		deadline := n.State.VM.Deadline()
		if n.Scope.Managed && (pool == "" || n.Pool == pool) && n.Phase() != fleet.Releasing && !deadline.IsZero() && fleet.CompareTimes(deadline, until) <= 0 {
			count, first = count+1, fleet.Earliest(first, deadline)
		}
	}
	return count, first
}

// Entry says what will happen to one node, and why.
type Entry struct {
	Node *fleet.Node
	// Kind and Source are those of the notice that comes first, or empty if there is none.
	Kind   fleet.Kind
	Source fleet.Source
	// Deadline is when the cloud acts; zero if it has not said that it will.
	Deadline time.Time
	// Start is when the retirement began or is expected to. It is zero if none is planned, or if
	// something holds the node for an unknown time. It may lie in the past for a node that is due.
	Start time.Time
	// Note says why, in a few words for a person.
	Note string
	// Hold is what delays the node or leaves it alone, if Note names that. Otherwise it is nil.
	Hold *Hold
	// Missed means that no allowed start is left before the deadline.
	Missed bool
	// AtRisk means that the cloud is expected to take the node undrained. A warning says why.
	AtRisk bool
	// NoticeID is the ID of the notice that sets the start, if it has one.
	NoticeID string

	Orders
}

// Orders are what a node's task is to do now.
type Orders struct {
	// Plan is what to store on the node.
	Plan fleet.Plan
	// OtherOwnsPool means that the node's pool is left to another installation.
	OtherOwnsPool bool
	// Taint and Cordon are the marks that steer new pods away before the start.
	Taint, Cordon bool
	// Empty means that its pods have been read, and that a drain would have none to remove.
	Empty bool
	// KeptOpen means that it is not cordoned only because new pods need a node to go to.
	KeptOpen bool
	// Estimate means that its drain is to be estimated, and MakeRoom that its pods are to get placeholders.
	Estimate, MakeRoom bool
	// Announce means that its retirement is expected within PREPARE_AHEAD, so that its pods are to be told. Estimate is then set too.
	Announce bool

	// StartNow means that the retirement may begin now. The fields below are set only then.
	StartNow bool
	// OnlyIfEmpty means that the start has been brought forward because the node has no pods.
	OnlyIfEmpty bool
	// AskAlerts means that an alert would hold this start, so the alerts have to be read again before the cordon.
	AskAlerts bool
	// These are for fleet.Retirement.
	IgnoresCalendar, NoLaterTurn bool
	Limit                        time.Time
}

// Describe returns the note, and what would help if the node is held. Every output shows a node's state in these words.
func (e Entry) Describe() string {
	if e.Hold == nil || e.Hold.Fix == "" {
		return e.Note
	}
	return e.Note + ". " + e.Hold.Fix
}

// Held reports whether the node has no start only because it waits for an unknown time.
func (e Entry) Held() bool { return e.Hold != nil && e.Hold.Effect != NoStart && e.Start.IsZero() }

// Born is when the node's VM last started, or else when the Node was created.
func (e Entry) Born() time.Time { return e.Node.StoredOrAssumedVM().Started }

// Event returns an event about the entry's notice.
func (e Entry) Event(reason fleet.Reason, message string) fleet.Event {
	return fleet.Event{Reason: reason, Message: message, Kind: e.Kind, Source: e.Source, NoticeID: e.NoticeID, Start: e.Start, Deadline: e.Deadline}
}

// PoolSummary is a pool with what the forecast expects of it. Its Out includes the nodes that
// start now, and those whose moved pods have not recovered yet.
type PoolSummary struct {
	Pool
	Missed int // nodes that have no allowed start before their deadline
	AtRisk int // nodes that the cloud is expected to take undrained, for any reason

	RepairBlocked bool
	Overbooked    bool
	// HeldByAlert means that an alert holds its voluntary retirements, or that the alerts cannot be read.
	HeldByAlert bool
}

// Warning is something in a plan that a person should know.
type Warning struct {
	Reason fleet.Reason
	Node   *fleet.Node // nil if it is about a pool or the cluster
	Pool   string
	// Namespace is nil unless it is about a Namespace's annotation.
	Namespace *fleet.Namespace
	Message   string
	// Cause tells warnings of one reason and node apart. Each is reported on its own.
	Cause string
}
