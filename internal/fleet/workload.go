package fleet

import "time"

// The kinds of workload that the drain tells apart.
const (
	KindDeployment  = "Deployment"
	KindStatefulSet = "StatefulSet"
	// KindPod is a pod with no controller, which is a workload of its own.
	KindPod = "Pod"
)

// WorkloadID names a workload, which is all the pods of one controller.
type WorkloadID struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
}

// String returns a text such as "Deployment shop/web".
func (id WorkloadID) String() string { return id.Kind + " " + id.Namespace + "/" + id.Name }

// Workloads is what the controllers, the PDBs and the Services of some pods mean for their eviction.
type Workloads struct {
	// ByID lacks no workload of those pods.
	ByID map[WorkloadID]Workload
	// PDBs are by the pod's UID. A pod has none here if the API server would evict it whatever its PDB allows.
	PDBs map[string]PDB
}

// Workload is what a workload asks for.
type Workload struct {
	// HasStrategy means that it is a Deployment or a StatefulSet that could be read. Only then are the three
	// numbers set. Percentages are rounded as its own controller rounds them. Under Recreate, MaxUnavailable
	// is Replicas. For a StatefulSet it is at least 1. If it does not exist or is being deleted, all three are 0.
	HasStrategy                        bool
	Replicas, MaxUnavailable, MaxSurge int
	// MinReady is its minReadySeconds.
	MinReady time.Duration
	// RollingOut means that a Deployment has pods of an earlier template, and its rollout is neither paused nor past its deadline.
	RollingOut bool

	// NoCopy says why a second copy of a pod must not or cannot be started, for example "its strategy is Recreate".
	// It is empty only for a Deployment. It does not cover RollingOut, CreateError or the setting START_FIRST.
	NoCopy string
	// OneNodeOnly means that its pods share a volume that only one node can use at a time.
	OneNodeOnly bool
	// CreateError is why its ReplicaSet has failed to create a pod, and OverQuota means that a ResourceQuota is the cause.
	CreateError string
	OverQuota   bool
	// SpreadsByZone means that its pods have a DoNotSchedule spread over something other than the
	// hostname, in which a detached pod still counts. That pod can then keep its own copy from being scheduled.
	SpreadsByZone bool

	// Webhook names an admission webhook configuration whose Service selects its pods, if there is one.
	Webhook string
}

// PDB is what a pod's PodDisruptionBudget allows.
type PDB struct {
	// Name has no namespace. If several PDBs select the pod, it has all their names, separated by commas.
	Name    string
	Several bool
	// Allowed is how many evictions it allows now, and AtBest how many it would if all of its pods
	// were healthy and none were detached. Both are 0 if there are Several.
	Allowed, AtBest int
	// TooFewPods means that its minAvailable is more than all of its pods, so that not even a copy makes it allow an eviction.
	TooFewPods bool
}

// Replica is a pod of a workload, on any node or on none. It has not finished.
type Replica struct {
	Name, UID string
	Node      string // empty until it is scheduled
	Created   time.Time
	// ReadySince is zero unless its Ready condition is true.
	ReadySince time.Time
	// Unschedulable is the scheduler's message, if it has found no node for the pod, not even by preemption.
	Unschedulable string

	Terminating bool
	// Detached means that an installation of ours has taken it from its ReplicaSet.
	Detached bool
	// PreStop means that it has a preStop hook. Without one, it is taken to stop serving as soon as it is terminating.
	PreStop bool
	// Sleep is how long its preStop hooks take, if all of them only sleep. It is taken to stop serving then.
	Sleep time.Duration
}

// Ready reports whether the pod's Ready condition is true.
func (r Replica) Ready() bool { return !r.ReadySince.IsZero() }

// NewestFirst orders replicas by their creation.
func NewestFirst(a, b Replica) int { return b.Created.Compare(a.Created) }
