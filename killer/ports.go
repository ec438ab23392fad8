package killer

import (
	"context"
	"time"

	"node-recycler/internal/fleet"
)

// Cluster is the Kubernetes side. Its methods are safe for concurrent use, each
// request is bounded in time, and errors wrap those of package fleet.
type Cluster interface {
	Nodes
	Pods

	// Parallel calls request for 0 to n-1 concurrently, and returns when all the
	// calls have. Each call starts only when the limit on requests in flight has
	// room for it at the priority of ctx. The requests that it makes with the
	// context that it is given are then sent without any further wait. Once ctx
	// has ended, the remaining calls start at once, so that they can fail.
	Parallel(ctx context.Context, n int, request func(ctx context.Context, i int))

	// UpdateLedger applies change to a copy of the latest ledger and stores the
	// result, if it differs. change may be called more than once.
	UpdateLedger(ctx context.Context, change func(*fleet.Ledger)) error
}

// Nodes is a cache of Nodes in which the result of every call below shows at
// once, and which never goes back in time.
type Nodes interface {
	// Snapshot's Nodes may lag in their Version alone: write from Node's.
	Snapshot() fleet.Snapshot
	// Ledger is Snapshot().Ledger, without the cost of listing the nodes.
	Ledger() fleet.Ledger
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

// Pods reaches the pods of the few nodes that are being drained.
type Pods interface {
	// ListPods reads a node's pods from the API server.
	ListPods(ctx context.Context, node string) ([]fleet.Pod, error)
	// WatchPods returns a node's pods from a cache. The first call fills that
	// and starts a watch, which reports changes until UnwatchPods.
	WatchPods(ctx context.Context, node string) ([]fleet.Pod, error)
	UnwatchPods(node string)

	// Evict asks, once, for the pod with this UID to leave. A grace of 0 leaves
	// the pod its own. It fails with *fleet.BlockedError if a budget says no,
	// and with fleet.ErrGone if the pod is gone or another has its name.
	Evict(ctx context.Context, pod fleet.Pod, grace time.Duration) error
	// DeletePod deletes the pod with this UID, whatever its budget says. Here a
	// grace of 0 is 0: it drops the object without waiting for the kubelet.
	DeletePod(ctx context.Context, pod fleet.Pod, grace time.Duration) error

	// Unevictable returns the node's pods that their budgets can never let go.
	Unevictable(ctx context.Context, node string) ([]fleet.Block, error)
	// Attached returns the volumes that are still attached to the node, except
	// those of pods that go with it.
	Attached(ctx context.Context, node string) ([]string, error)
}

// Hooks answers lifecycle actions. Both methods fail with fleet.ErrGone if the
// action has been completed or has expired.
type Hooks interface {
	Heartbeat(ctx context.Context, hook fleet.Hook) error
	Complete(ctx context.Context, hook fleet.Hook) error
}

// Clock is the only way in which this package tells or passes time.
type Clock interface {
	Now() time.Time
	After(d time.Duration) <-chan time.Time
}
