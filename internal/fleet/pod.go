package fleet

import "time"

// Pod is a pod on a node that is being drained, or soon will be.
type Pod struct {
	Namespace string
	Name      string
	UID       string
	Labels    map[string]string
	Created   time.Time
	Started   time.Time     // when a kubelet took it on; zero until one has
	Grace     time.Duration // its own terminationGracePeriodSeconds
	// Startup is how long it took from its creation to Ready. It is 0 if it is not Ready.
	Startup time.Duration
	// Owner names its controller, in a short form that only the Kubernetes adapter
	// reads. It is the same for the pod's replacement, and empty if there is no controller.
	Owner string
	// Workload is what it belongs to. That is its Deployment if it has one, and the pod itself if it has no controller.
	Workload WorkloadID
	Priority int32

	// Deletion is the deletionTimestamp of a pod that is terminating, and
	// DeletionGrace the grace that it was given.
	Deletion      time.Time
	DeletionGrace time.Duration

	StaysOnNode     bool // a DaemonSet's pod, a mirror pod or a placeholder, which is never evicted
	OfDaemonSet     bool
	EvictedLast     bool // a DaemonSet's pod with the autoscaler's enable-ds-eviction, which is evicted although it StaysOnNode
	RunsToEnd       bool // its restartPolicy is not Always, as a Job's is not, so it finishes by itself
	Pending         bool // its phase is Pending, so no PDB guards it
	Finished        bool // Succeeded or Failed
	Disrupted       bool // it has the condition DisruptionTarget, as when its node's shutdown has stopped it
	Critical        bool // system-cluster-critical or system-node-critical
	Self            bool // the pod that this process runs in
	ToleratesCordon bool
	// Pinned means that its node selector or affinity names this node, so it cannot move.
	Pinned bool
	// Constrained means that it needs something of a node that a placeholder cannot ask for: pod affinity or
	// anti-affinity, a topology spread, a host port or a resource claim.
	Constrained bool
	// NoCopy says what in the pod itself rules out a copy of it. DescribeWorkloads passes it on to its Workload.
	NoCopy string
	// Detached means that we have taken it from its ReplicaSet, so that a copy starts first.
	Detached bool
	// Protected is the annotation that asks not to disrupt the pod, if any.
	Protected string
	// ProtectedUntil is when that protection ends. It is zero if it has no end.
	ProtectedUntil time.Time
	// Claims are the namespace/names of its PersistentVolumeClaims, without those of ephemeral volumes.
	Claims     []string
	DataPolicy DataPolicy
}

// Key is the pod's namespace/name.
func (p Pod) Key() string { return p.Namespace + "/" + p.Name }

// Ready reports whether the pod's Ready condition is true.
func (p Pod) Ready() bool { return p.Startup > 0 }

// Terminating reports whether the pod has been asked to leave.
func (p Pod) Terminating() bool { return !p.Deletion.IsZero() }

// Placeholder is a pod of ours that holds room on another node for a pod that will move.
type Placeholder struct {
	For     string // the UID of that pod
	Created time.Time
	// Bound means that the scheduler has given it a node. Placed means that this
	// node is also Ready, is not cordoned, and has no placeholders for its own pods.
	Bound, Placed bool
	// Problem says why it has to be replaced. It completes "the placeholder ...".
	Problem string
	// Unschedulable means that the scheduler has found no node for it, and Why is the scheduler's message.
	Unschedulable bool
	Why           string
}

// Block is a pod that cannot be evicted, and the reason.
type Block struct {
	Pod string `json:"pod"` // namespace/name
	// By completes "blocked by ...": "disruption budget web", or an annotation. It is only for people to read.
	By string `json:"by"`
}

func (b Block) String() string { return "pod " + b.Pod + " is blocked by " + b.By }

// Blocker is what keeps a pod from being evicted. The zero value is nothing.
type Blocker struct {
	By string // as in Block
	// IsPDB means that it is one or several PDBs. PDB is the name, if there is one and that is known.
	IsPDB bool
	PDB   string
}

// BlockedByPDB describes the PDB with this name.
func BlockedByPDB(name string) Blocker {
	return Blocker{By: "disruption budget " + name, IsPDB: true, PDB: name}
}

// Disruption is one pod that a retirement could not move safely.
type Disruption struct {
	// Reason is ReasonNoRoom, ReasonBudgetOverridden, ReasonPodDeleted,
	// ReasonGraceShortened, ReasonPodsNotDrained, ReasonLocalData, ReasonJobInterrupted or ReasonWorkloadDown.
	Reason Reason `json:"reason"`
	Block         // By is empty if nothing blocked the pod
	// PDB names the PDB that blocked the pod, if that is known. In what 0.1.0 and 0.2.0 stored, only By names it.
	PDB string `json:"pdb,omitempty"`
	// Workload is the pod's. It is zero in what 0.2.0 stored.
	Workload WorkloadID `json:"workload,omitzero"`
	// Since and Seconds are only for ReasonWorkloadDown. The workload had no Ready pod from Since on, for
	// Seconds. Seconds is 0 until the end of that has been seen.
	Since   time.Time `json:"since,omitzero"`
	Seconds int       `json:"seconds,omitempty"`
	// EndUnknown means that the workload is no longer followed. Seconds is then how long it was seen to be down.
	EndUnknown bool `json:"endUnknown,omitempty"`
}

// MaxDisruptions is how many disruptions of each reason are stored for one
// retirement. Events and logs name all of them.
const MaxDisruptions = 10
