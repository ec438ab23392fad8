package fleet

import "time"

// Reason says what an Event is about.
type Reason string

// Things that happen in the normal course.
const (
	ReasonPlanned         Reason = "Planned"       // a new start was stored
	ReasonSkipped         Reason = "Skipped"       // a tick found a planned node not yet due
	ReasonDryRun          Reason = "DryRun"        // what would have been done
	ReasonStarted         Reason = "Started"       // has Pods; to Kubernetes it is Kind.Reason()
	ReasonDrained         Reason = "Drained"       // has Took
	ReasonPodEviction     Reason = "PodEviction"   // has Pod, which has been evicted or deleted
	ReasonVMDeleted       Reason = "VMDeleted"     // the cloud has confirmed it
	ReasonNodeDeleted     Reason = "NodeDeleted"   // the message is "Node deleted"
	ReasonCordonedAhead   Reason = "CordonedAhead" // by CORDON_AHEAD; no pod is evicted yet
	ReasonUncordoned      Reason = "Uncordoned"
	ReasonEnded           Reason = "Ended" // has Result and Took
	ReasonHookCompleted   Reason = "LifecycleActionCompleted"
	ReasonRoomFound       Reason = "RoomFound"       // every placeholder is placed; has Took
	ReasonStartedFirst    Reason = "StartedFirst"    // a pod is detached, so that its copy starts
	ReasonVMAdded         Reason = "VMAdded"         // SURGE has added a VM to the node's group
	ReasonVMRemoved       Reason = "VMRemoved"       // a VM without a Node is removed, to restore its group's size
	ReasonEvictionPlanned Reason = "EvictionPlanned" // has Pod, whose node goes at Start
	ReasonPaused          Reason = "Paused"
	ReasonResumed         Reason = "Resumed"
)

// Things that a person may have to look at.
const (
	ReasonRetrying          Reason = "Retrying" // a step failed; the message has the error
	ReasonDrainBlocked      Reason = "DrainBlocked"
	ReasonPodDeleted        Reason = "PodDeleted" // a forcing drain deleted a blocked pod
	ReasonNoRoom            Reason = "NoRoom"
	ReasonBudgetOverridden  Reason = "BudgetOverridden" // a PDB blocked the pod that was deleted
	ReasonGraceShortened    Reason = "GraceShortened"
	ReasonPodsNotDrained    Reason = "PodsNotDrained" // they were still running when the drain had to end
	ReasonWorkloadDown      Reason = "WorkloadDown"   // a workload had no Ready pod; its Disruption says for how long
	ReasonJobInterrupted    Reason = "JobInterrupted" // a Job's pod, or one with no controller, was stopped before it had finished
	ReasonLocalData         Reason = "LocalData"      // a local volume keeps the VM; in a Disruption, it was lost
	ReasonMissedWindow      Reason = "MissedWindow"
	ReasonNodeAtRisk        Reason = "NodeAtRisk" // the cloud is expected to take it undrained; has Deadline
	ReasonNodeLost          Reason = "NodeLost"   // the cloud has taken it undrained
	ReasonReplacementLate   Reason = "ReplacementLate"
	ReasonRepairBlocked     Reason = "RepairBlocked"
	ReasonPoolOverbooked    Reason = "PoolOverbooked"
	ReasonNodeProblem       Reason = "NodeProblem" // damaged or contested state, or a VM that cannot be looked up or deleted
	ReasonLedgerDamaged     Reason = "LedgerDamaged"
	ReasonLimitedRole       Reason = "LimitedRole"
	ReasonEstafetteRunning  Reason = "EstafetteRunning"
	ReasonHeldByAlert       Reason = "HeldByAlert"       // an alert holds a pool, or the alerts cannot be read
	ReasonAvoidHoursIgnored Reason = "AvoidHoursIgnored" // has Namespace
)

// Event is something that the controller did or found. Logs, Kubernetes Events,
// metrics and webhooks are all made from Events.
type Event struct {
	Time    time.Time
	Reason  Reason
	Warning bool
	// Transient marks a warning that usually ends by itself, so it is not sent to the
	// webhook.
	Transient bool
	// Repeat marks a failure that closely follows another of the same node. It is logged and counted, but gets no Kubernetes Event.
	Repeat  bool
	Message string

	Node *Node // nil if it is about a pool, the cluster or a Node that is gone
	Pool string
	Pod  *Pod // nil unless it is about one pod that was moved
	// Namespace is nil unless it is about a Namespace's annotation. Its Kubernetes Event is then in that namespace.
	Namespace *Namespace

	Kind     Kind
	Source   Source
	NoticeID string
	Start    time.Time
	Deadline time.Time
	Result   Result
	Took     time.Duration
	Pods     []string
	// Disruptions are those that this event reports. ReasonEnded has those that were stored.
	Disruptions []Disruption

	// ID is only for ReasonEvictionPlanned. It is the same for each repetition of one event, also from another leader.
	ID string

	// The rest is only for ReasonEnded, ReasonNodeLost and ReasonWorkloadDown. OutcomeID and PodsUnknown
	// are as in Outcome, except that an outage has an ID of its own.
	OutcomeID   string
	PodsUnknown bool
	// Posted, if set, is to be called when the webhook has sent the event or has given up on it.
	// If the process ends before that, the next leader posts it.
	Posted func()
}

// ForOwners returns the disruptions that the owners of their workloads are told of. It returns
// none for ReasonEnded, because each of those has an event of its own.
func (e Event) ForOwners() []Disruption {
	switch e.Reason {
	case ReasonWorkloadDown, ReasonJobInterrupted, ReasonPodsNotDrained, ReasonBudgetOverridden, ReasonNoRoom:
		return e.Disruptions
	default:
		return nil
	}
}
