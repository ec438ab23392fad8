package retire

import (
	"context"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/events"
	"node-recycler/killer/outcomes"
	"node-recycler/killer/vmcache"
)

// Options are what all retirements share. The methods of its interfaces are safe
// for concurrent use, are bounded in time, return as soon as their context ends,
// and wrap the errors of package fleet.
type Options struct {
	Settings  *plan.Settings
	Evictions *Evictions
	Nodes     Nodes
	Pods      Pods
	Room      Room
	Workloads Workloads
	Ledger    Ledger
	VMs       *vmcache.Cache
	Events    events.Recorder
	Outcomes  *outcomes.Writer

	// Preflight says why a retirement of this node could not be finished.
	Preflight func(ctx context.Context, n *fleet.Node, deletesVM bool) error
	// AskAlerts returns an answer that is newer than the call.
	AskAlerts    func(context.Context) fleet.Alerts
	NewRequestID func() string
	Now          func() time.Time
	WithTimeout  func(context.Context, time.Duration) (context.Context, context.CancelFunc)
	// Cluster returns the cluster as the planner last counted it.
	Cluster func() *plan.Cluster
	// Expected reports whether a node gets room or is starting.
	Expected func(node string) bool
	// Replan tells the loop that something has changed.
	Replan func()
}

// Nodes is a cache of Nodes. The result of each call shows in it at once, and it
// never goes back to an older version.
type Nodes interface {
	// Snapshot returns all Nodes, and the ledger.
	Snapshot() fleet.Snapshot
	// Stale is as in fleet.Snapshot.
	Stale() bool
	// Node returns nil if there is none of that name.
	Node(name string) *fleet.Node
	// Refresh reads a Node from the API server. It may fail with fleet.ErrGone.
	Refresh(ctx context.Context, name string) (*fleet.Node, error)
	// Mark changes the marks of n to want in one write, or fails with
	// fleet.ErrConflict if the Node is no longer at n.Version. The state is
	// always written, and removed if it is empty. A Request or Legacy that is
	// empty in want is removed.
	Mark(ctx context.Context, n *fleet.Node, want fleet.Marks) (*fleet.Node, error)
	// DeleteNode deletes n if it still has its UID and Version.
	DeleteNode(ctx context.Context, n *fleet.Node) error
}

// Ledger is a cache of the ledger.
type Ledger interface {
	Ledger() fleet.Ledger
	// UpdateLedger applies change to a copy of the latest ledger and stores the
	// result, if it differs or has been removed. change may be called more than once.
	UpdateLedger(ctx context.Context, change func(*fleet.Ledger)) error
}

// Pods reaches the pods of the few nodes that are being drained.
type Pods interface {
	// ListPods reads a node's pods from the API server.
	ListPods(ctx context.Context, node string) ([]fleet.Pod, error)
	// PollPods is like ListPods, but is cheap enough to repeat, and may lag a little.
	PollPods(ctx context.Context, node string) ([]fleet.Pod, error)
	// WatchPods returns a node's pods from a cache. The first call fills that
	// and starts a watch, which reports changes until UnwatchPods.
	WatchPods(ctx context.Context, node string) ([]fleet.Pod, error)
	UnwatchPods(node string)
	// Attached returns, from a cache, the volumes that are still attached to the node,
	// except those of pods that stay on it.
	Attached(ctx context.Context, node string) ([]string, error)
	// ReadClaims describes claims, by namespace/name, that pods on the node use. The result has
	// every claim even if there is an error: one that could not be read is marked Unreadable.
	ReadClaims(ctx context.Context, node string, claims []string) (map[string]fleet.Claim, error)
	// UnscheduledClaims returns the pods that have claims and no node, and describes their claims
	// as ReadClaims does. Here a claim is Local only if its volume is on this node.
	UnscheduledClaims(ctx context.Context, node string) ([]fleet.Pod, map[string]fleet.Claim, error)

	// Evict sends one eviction for the pod with this UID. A grace of 0 leaves the
	// pod its own. It fails with *fleet.BlockedError if a PDB refuses, and with
	// fleet.ErrGone if the pod is gone or another has its name.
	Evict(ctx context.Context, pod fleet.Pod, grace time.Duration) error
	// DeletePod deletes the pod with this UID, whatever its PDB says. Here a grace
	// of 0 removes the object without waiting for the kubelet.
	DeletePod(ctx context.Context, pod fleet.Pod, grace time.Duration) error

	// Parallel calls request for 0 to n-1 concurrently, and returns when all the
	// calls have. Each call starts only when the limit on requests in flight has
	// room for it at the priority of ctx. The requests that it makes with the
	// context that it is given are then sent without any further wait. Once ctx
	// has ended, the remaining calls start at once, so that they can fail.
	Parallel(ctx context.Context, n int, request func(ctx context.Context, i int))
}

// Room keeps the placeholders of the nodes that will soon be drained. It calls the
// loop's Changed with a node's name whenever one of that node's placeholders changes.
type Room interface {
	// Placeholders returns, from a cache, those that hold room for a node's pods.
	Placeholders(node string) []fleet.Placeholder
	// NodesWithPlaceholders returns, from the cache, the nodes that have any.
	NodesWithPlaceholders() []string
	// MakeRoom gives each of the node's pods a placeholder, unless it has one. It
	// replaces one that has failed, or is bound but not placed.
	// It makes no request if there is nothing to do. It fails with fleet.ErrDenied if
	// RBAC refuses, and with fleet.ErrRefused if a quota or an admission rule does,
	// or if there is no PriorityClass that keeps placeholders from preempting pods.
	MakeRoom(ctx context.Context, n *fleet.Node, pods []fleet.Pod) error
	// FreeRoom deletes a node's placeholders, except those for the pods in keep. It
	// makes no request if there is nothing to do.
	FreeRoom(ctx context.Context, node string, keep []fleet.Pod) error
}

// Workloads reads what the pods of a node belong to, and starts their copies first.
type Workloads interface {
	// DescribeWorkloads describes the workloads and the PDBs of these pods. It answers from caches, and makes
	// requests only when it first needs something. If it may not read something, it returns the rest
	// together with fleet.ErrDenied.
	DescribeWorkloads(ctx context.Context, pods []fleet.Pod) (fleet.Workloads, error)
	// WatchReplicas returns, from a cache, a copy of the pods of these workloads on all nodes, the newest first.
	// It never waits: a workload is missing until its pods have been read. Each call replaces what is watched for this node, and a change
	// in any of that is reported like one of the node's own pods.
	WatchReplicas(node string, ids []fleet.WorkloadID) map[fleet.WorkloadID][]fleet.Replica
	// WantsPods is false only if a cache shows that a workload is gone or is scaled to 0. It makes no request.
	WantsPods(id fleet.WorkloadID) bool
	// HasExpendablePods reports whether some pod runs that a real pod can preempt, and a placeholder cannot.
	HasExpendablePods(ctx context.Context) (bool, error)
	// Detach takes a pod from its ReplicaSet, in one request. It fails with
	// fleet.ErrGone if the pod is gone, and with fleet.ErrConflict if it has changed.
	Detach(ctx context.Context, pod fleet.Pod) error
	// UndoDetach gives one pod back as Reattach does. WatchPods shows that at once.
	UndoDetach(ctx context.Context, pod fleet.Pod) error
	// Reattach gives the node's detached pods back to their ReplicaSets. It deletes one
	// whose ReplicaSet no longer exists, which nothing else would ever do.
	Reattach(ctx context.Context, node string) error
	// NodesWithDetachedPods asks the API server which nodes have such pods.
	NodesWithDetachedPods(ctx context.Context) ([]string, error)
	// LastLocalBackend names a Service that sends external traffic only to local pods,
	// and whose Ready pods on nodes in the load balancers are all among these pods.
	// It returns "" if there is none.
	LastLocalBackend(ctx context.Context, pods []fleet.Pod) (service string, err error)
	// HasLoadBalancers reports whether the cluster has a Service of type LoadBalancer or NodePort.
	HasLoadBalancers(ctx context.Context) (bool, error)
	// Recovering names a pod of one of these owners that was created at since or later,
	// and is not Ready yet. It ignores Jobs, and returns "" if there is no such pod.
	Recovering(ctx context.Context, owners []string, since time.Time) (pod string, err error)
}
