package drain

import (
	"cmp"
	"time"

	"node-recycler/internal/fleet"
)

// State is what is known of one node's drain. Maps with a string as the key are by pod UID.
type State struct {
	// Pods are those that the drain still has to remove.
	Pods      []fleet.Pod
	Workloads fleet.Workloads
	// Replicas has the pods of their workloads on all nodes, the newest first. A workload is missing until its pods have been read.
	// A pod that any drain has asked to stop is Terminating here, and one on a node that is lost is not Ready.
	Replicas map[fleet.WorkloadID][]fleet.Replica
	// Unwanted has the workloads of detached pods that are gone or are scaled to 0. That is known even if no workload is read.
	Unwanted []fleet.WorkloadID
	// Placeholders has the last that was seen of each pod's placeholder, except those that may be wrong.
	Placeholders map[string]fleet.Placeholder
	// Surged means that SURGE has asked for one more VM for the node's group.
	Surged bool
	// StockOut is the cloud's reason why the node's group could not get one more VM.
	StockOut string
	// OtherNode means that there is a schedulable node that probably suits the controller's own pod.
	OtherNode bool

	Attempts map[string]Attempt
	History  map[fleet.WorkloadID]History
	// LastPods have been evicted although their workloads had no other available pod.
	LastPods []fleet.LastPod
	// Progressed is when a pod last left, began to get its copy, or got a node after a wait. It may be zero.
	Progressed time.Time
	// Resumed is when this process began to work on the drain, or went on after a long gap.
	Resumed time.Time
}

// Attempt is how the requests for a pod have gone.
type Attempt struct {
	// First is when the first was sent, and RetryAt when the last is to be repeated.
	First, RetryAt time.Time
	// Final means that nothing more can be tried before RetryAt: the request was
	// accepted, or it already included the deletion.
	Final bool
	// Accepted means that the pod has been told to stop.
	Accepted bool
	// Asked means that an eviction has been sent, and Blocker is what kept the pod.
	Asked   bool
	Blocker fleet.Blocker
	// PDBAllowed means that the pod had no PDB, or one that seemed to allow the last request.
	PDBAllowed bool
}

// History is what this drain has found out about a workload, and that its pods no longer show.
type History struct {
	// Size is the most pods that it has had at once.
	Size int
	// Replicas is how many pods it wanted when it was last read.
	Replicas int
	// NoCopy says why a copy was tried in vain.
	NoCopy string
	// CreateError is the last error with which its ReplicaSet failed to create a copy.
	CreateError string
	// OnOtherNodes means that one of its pods has been seen Ready on another node.
	OnOtherNodes bool
	// SeenTerminating is when one of its pods was last seen terminating.
	SeenTerminating time.Time
}

// Apply returns a workload with what has been found out about it.
func (h History) Apply(w fleet.Workload) fleet.Workload {
	w.NoCopy = cmp.Or(w.NoCopy, h.NoCopy)
	// Kubernetes does not enforce the access mode of a network volume such as NFS.
	w.OneNodeOnly = w.OneNodeOnly && !h.OnOtherNodes
	return w
}

// Step is what a drain does at one moment.
type Step struct {
	Requests []Request
	// End is set if the drain cannot go on. There are then no requests, and Cause says what kept it.
	End   End
	Cause string
	// Waiting means that the drain is not over even if it has no pods, as a replacement has no node yet.
	Waiting bool
	// KeepsSelf means that the controller's own pod may have nowhere to go, and has to stay until the VM stops.
	KeepsSelf bool

	// Shortages are the pods that wait for room on another node.
	Shortages []Shortage
	// Blocked are the pods that a person may have to look at, and Outlook is what happens unless they leave.
	Blocked []fleet.Block
	Outlook fleet.Outlook
	// Progressed is the time from which DRAIN_TIMEOUT counts, if that is later than the terms say.
	Progressed time.Time

	// NextForce is when a pod that is still there next has to be deleted, and Next
	// is when anything else is next due. Each may be zero.
	NextForce, Next time.Time
}

// End is a reason why a drain cannot go on.
type End int

// The reasons.
const (
	TimedOut End = iota + 1
	NoRoom
	// Interrupted means that no controller has worked on the drain for a while. It does not
	// force, because pods must not lose their grace period to an outage of the controller.
	Interrupted
)

// Shortage is a pod that waits because there is no room for its copy or its replacement.
type Shortage struct {
	Pod      string // namespace/name
	Workload fleet.WorkloadID
	// Why is the scheduler's message.
	Why string
	// Since is when that pod, or its placeholder, was created.
	Since time.Time
}

// Request is what to request for one pod.
type Request struct {
	Pod   fleet.Pod
	Grace time.Duration
	// Detach takes the pod from its ReplicaSet, and UndoDetach gives it back. Neither is set with Evict or Delete.
	Detach, UndoDetach bool
	// NoCopy, with UndoDetach, says why no other copy is to be tried in this drain.
	NoCopy string
	// Evict asks for an eviction. It is false for a pod that is terminating, and for one whose annotation forbids it.
	Evict bool
	// Delete deletes the pod unless an eviction was accepted.
	Delete bool

	// HeldBy says why we do not evict the pod, or would rather not. It is as in fleet.Block.
	HeldBy string
	// NoRoom means that it goes although its workload needs room that no other node has.
	NoRoom bool
	// Unfinished means that nothing will run the pod's work again as if it had not been stopped.
	Unfinished bool
	// MayBeLast means that no other available pod of its workload is known.
	MayBeLast bool
	// PDBAllows is as Attempt.PDBAllowed. TakesTurns means that a refusal is normal, and will end by itself.
	PDBAllows, TakesTurns bool
}

// Stops reports whether the request tells the pod to stop.
func (r Request) Stops() bool { return r.Evict || r.Delete }
