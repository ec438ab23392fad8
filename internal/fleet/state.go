package fleet

import (
	"cmp"
	"time"
)

// State is what the controller stores on a Node.
type State struct {
	// Owner is the installation that wrote the state, named by its namespace. It
	// is empty if no installation has a plan for the node, or if 0.1.0 wrote it.
	Owner string `json:"owner,omitempty"`
	Owned Owned  `json:"owned,omitzero"`

	VM     VM     `json:"vm,omitzero"`
	BootID string `json:"bootID,omitempty"` // the Node's boot id when VM was looked up

	Plan          Plan           `json:"plan,omitzero"`
	Retirement    *Retirement    `json:"retirement,omitempty"`
	FailedAttempt *FailedAttempt `json:"setback,omitempty"`

	// AheadUndone means that a person has removed a cordon that we made ahead of the start.
	AheadUndone bool `json:"aheadUndone,omitempty"`
	// Postponed is the length of the Node's do-not-disrupt mark, and the end that follows from it.
	Postponed Postponement `json:"postponed,omitzero"`
	// Unhealthy has the start of each fault. A condition's own time starts again with every change of its status.
	Unhealthy []FaultStart `json:"unhealthy,omitempty"`
	// LocalVolumes are those that were found on the VM ahead of a retirement or during one.
	LocalVolumes []LocalVolume `json:"localVolumes,omitempty"`

	// AckedRequest acknowledges the Request with this ID.
	AckedRequest string `json:"heard,omitempty"`
	// EstafetteSeen is when estafette last annotated the node after we had planned it.
	EstafetteSeen time.Time `json:"rival,omitzero"`
}

// Owned records which of a Node's marks we made. Only these are ever undone.
type Owned struct {
	Cordon    bool `json:"cordon,omitempty"`
	Exclusion bool `json:"exclusion,omitempty"` // from external load balancers
	ScaleDown bool `json:"scaleDown,omitempty"` // the ScaleDownAnnotation
	// Ahead means that the cordon is meant to exist without a retirement.
	Ahead bool `json:"ahead,omitempty"`
}

// FaultStart says since when a node condition has been a fault without a break.
type FaultStart struct {
	Condition string    `json:"condition"`
	Since     time.Time `json:"since"`
	// Changed is the condition's last transition that we saw.
	Changed time.Time `json:"changed"`
}

// Empty reports whether there is nothing to store.
func (s State) Empty() bool {
	return !s.VM.Known() && s.Plan == Plan{} && s.Retirement == nil && s.FailedAttempt == nil &&
		s.Owned == Owned{} && s.AckedRequest == "" && s.EstafetteSeen.IsZero() && s.Postponed == Postponement{} && len(s.LocalVolumes) == 0
}

// Plan is a stored start. It is only a preference, as the clock is checked before every
// request.
type Plan struct {
	Kind  Kind      `json:"kind,omitempty"`
	Start time.Time `json:"start,omitzero"`
	// For is the deadline or target age that Start was chosen for.
	For time.Time `json:"for,omitzero"`
	// IgnoresCalendar means that Start was chosen without regard to the calendar.
	IgnoresCalendar bool `json:"unbound,omitempty"`
	// Settings is a checksum of the settings that Start was chosen under. It is 0 if that is not known.
	Settings uint32 `json:"settings,omitempty"`
	// Namespaces is a checksum of the avoid-hours that Start lies within or was moved out of. It is 0 if there are none.
	Namespaces uint32 `json:"namespaces,omitempty"`
}

// Phase is how far a node has come.
type Phase string

// The phases. Only those from Draining on are stored, in a Retirement.
const (
	Idle      Phase = "idle"
	Planned   Phase = "planned"
	Draining  Phase = "draining"  // cordoned; pods are leaving
	Detaching Phase = "detaching" // pods are gone; their volumes are not
	Releasing Phase = "releasing" // the VM, then the Node, is being deleted
	Waiting   Phase = "waiting"   // cordoned until the cloud acts or the notice ends
)

var storedPhases = []Phase{Draining, Detaching, Releasing, Waiting}

// Retirement is the progress of taking one node out of service.
type Retirement struct {
	Phase  Phase     `json:"phase"`
	Kind   Kind      `json:"kind"`
	Source Source    `json:"source"`
	For    time.Time `json:"for,omitzero"` // the notice's deadline when it began
	// NoticeID is the ID of that notice, if it has one.
	NoticeID string `json:"noticeID,omitempty"`
	// Started is the start of the drain, and Drained its end.
	Started time.Time `json:"started"`
	Drained time.Time `json:"drained,omitzero"`
	// FirstStarted is the start of the first drain, if the drain has been started again.
	FirstStarted time.Time `json:"firstStarted,omitzero"`
	// CordonedAgain is when we last cordoned the node during this drain, after someone had uncordoned it.
	CordonedAgain time.Time `json:"cordonedAgain,omitzero"`
	// IgnoresCalendar means that the retirement was allowed to start outside a window.
	IgnoresCalendar bool `json:"unbound,omitempty"`

	// Limit is when a drain that takes longer than DRAIN_TIMEOUT has to end, so that
	// the other nodes of the pool meet their deadlines. It is zero if there is none.
	Limit time.Time `json:"limit,omitzero"`
	// NoLaterTurn means that the node's own deadline leaves it no turn after those nodes.
	NoLaterTurn bool `json:"noLaterTurn,omitempty"`
	// Progressed is when a pod last left, if the drain would have timed out otherwise.
	Progressed time.Time `json:"progressed,omitzero"`
	// NoRoomSince is when we began to wait for room, if there was none at the cordon.
	NoRoomSince time.Time `json:"noRoomSince,omitzero"`
	// Moved are the owners of the pods that were on the node at the cordon.
	Moved []string `json:"moved,omitempty"`
	// ExcludesLate means that the node stays in the load balancers until it is drained.
	ExcludesLate bool `json:"excludesLate,omitempty"`
	// StartedFirst is stored before the first pod is detached.
	StartedFirst bool `json:"startedFirst,omitempty"`

	// LastPods are stored before their evictions. The VM is kept until each of their workloads has a pod on another node.
	LastPods []LastPod `json:"lastPods,omitempty"`

	// OwnsOutOfService means that we have added the out-of-service taint.
	OwnsOutOfService bool `json:"ownsOutOfService,omitempty"`

	// Pods are those that 0.2.0 had told to stop. They are now kept in Ledger.Open.
	Pods        []string     `json:"pods,omitempty"`
	Blocked     []Block      `json:"blocked,omitempty"`
	Disruptions []Disruption `json:"disruptions,omitempty"`
	// Outlook is set while Blocked is.
	Outlook Outlook `json:"outlook,omitzero"`

	// RequestID is stored before a deletion is sent, and kept for as long as
	// the outcome is unknown. Operation is the cloud's handle once we have it.
	RequestID string `json:"requestID,omitempty"`
	Operation string `json:"operation,omitempty"`
	// Shrinks means that the deletion lowers the size of a group that SURGE has raised.
	Shrinks bool `json:"shrinks,omitempty"`
	// UnconfirmedSince is when we stopped sending a deletion whose outcome is unknown.
	UnconfirmedSince time.Time `json:"halted,omitzero"`
	// FailingSince is when the release first failed, and Failure is the reason.
	FailingSince time.Time `json:"failingSince,omitzero"`
	Failure      string    `json:"failure,omitempty"`
}

// LastPod is a pod that is evicted although its workload has no other available pod.
type LastPod struct {
	Pod      string     `json:"pod"` // namespace/name
	Workload WorkloadID `json:"workload"`
}

// Outlook is what a blocked drain does next, unless its pods leave.
type Outlook struct {
	// Blocked counts the blocked pods, of which Retirement.Blocked names only the first.
	Blocked int `json:"blocked"`
	// Deletes is the pod that is deleted at the time At. If it is zero, the drain gives up then.
	Deletes Block     `json:"deletes,omitzero"`
	At      time.Time `json:"at"`
}

// Describe says what happens next. when is At as the reader should see it.
func (o Outlook) Describe(when string) string {
	if o.Deletes.Pod == "" {
		return "the drain gives up at " + when
	}
	return o.Deletes.Pod + " is deleted at " + when + " despite " + o.Deletes.By
}

// Restarted returns the retirement at the start of a new drain. A retirement that is waiting
// has reported its outcome, so its new drain gets another.
func (r Retirement) Restarted(now time.Time) Retirement {
	first := cmp.Or(r.FirstStarted, r.Started)
	if r.Phase == Waiting {
		first = time.Time{}
	}
	return Retirement{
		Phase: Draining, Kind: r.Kind, Source: r.Source, For: r.For, Started: now, FirstStarted: first, IgnoresCalendar: r.IgnoresCalendar,
		Limit: r.Limit, NoLaterTurn: r.NoLaterTurn, NoRoomSince: r.NoRoomSince, Moved: r.Moved, ExcludesLate: r.ExcludesLate,
		StartedFirst: r.StartedFirst, LastPods: r.LastPods, Disruptions: r.Disruptions, NoticeID: r.NoticeID, Pods: r.Pods, OwnsOutOfService: r.OwnsOutOfService,
	}
}

// BlockedCount is the number of blocked pods. For a retirement that 0.1.0 stored, it counts only those that are named.
func (r Retirement) BlockedCount() int { return max(len(r.Blocked), r.Outlook.Blocked) }

// DeletionFails reports whether the last request to delete the VM failed, and no later one has been accepted.
func (r Retirement) DeletionFails() bool { return r.Failure != "" && r.Operation == "" }

// WithoutDeletion forgets a deletion that has definitely failed. Sending it again
// under the same RequestID would only return the same failure.
func (r Retirement) WithoutDeletion() Retirement {
	r.RequestID, r.Operation, r.Shrinks, r.UnconfirmedSince = "", "", false, time.Time{}
	return r
}

// FailedAttempt records the retirements of this VM that had to be given up.
type FailedAttempt struct {
	Count int       `json:"count"`
	Kind  Kind      `json:"kind"`
	At    time.Time `json:"at"`
	Why   string    `json:"why"`
	// Request is the ID of the Request at that time. A new one is tried at once.
	Request string `json:"request,omitempty"`
	// NoRoomFor are the workloads whose last pod was evicted by an attempt that then found no room.
	// That is not done again without proof of room.
	NoRoomFor []WorkloadID `json:"noRoomFor,omitempty"`
	// Uncordoned means that a person removed our cordon.
	Uncordoned bool `json:"overruled,omitempty"`
}
