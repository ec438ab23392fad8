// Package fleet holds the types that all other packages share: nodes, notices, stored
// state, events and errors. It imports no other package of ours, no cloud SDK and no
// Kubernetes client.
package fleet

import (
	"reflect"
	"strings"
	"time"
)

// Node is the part of a Kubernetes Node that planning and retiring need. It is shared
// between goroutines and never changed, so copy it to change it. Its times are in UTC.
type Node struct {
	Name    string
	UID     string
	Version string // resourceVersion, which writes are conditional on
	Created time.Time

	ProviderID string
	InstanceID string // as the Node itself claims it; may be empty or outdated
	BootID     string
	Pool       string // "" for the pool shared by nodes that have neither a pool label nor a known group
	Unlabelled bool   // no label names its pool
	CustomPool bool   // POOL_LABEL names its pool
	Zone       string
	Class      Class     // as the Node's labels claim it
	Terminates time.Time // as the Node's annotations claim it

	Scope Scope

	Ready bool
	// ReadySince is when it last became Ready. It is zero if it is not.
	ReadySince time.Time
	// Unreachable means Ready is Unknown: no kubelet will confirm anything.
	Unreachable bool
	// NetworkUnavailable is the condition of that name.
	NetworkUnavailable bool
	// Taints keep pods off the node. Each is written as key=value:effect. Those that only show
	// that the node is cordoned or is being removed are left out.
	Taints []string
	// Faults are Ready False or Unknown, and the other conditions that repair watches.
	Faults []Fault
	// Removing means that the autoscaler, or someone else, is deleting the node.
	Removing bool
	// CloudDraining says why the cloud's own software is draining or replacing the node. Such a node is also Removing.
	CloudDraining string
	// Undeletable says why the Node's labels rule out deleting its VM.
	Undeletable string
	// Unsupported says why nothing at all can be done to the node. Such a node is in no scope.
	Unsupported string
	// Finalizers keep a Node that has been deleted from going. It is empty for any other Node.
	Finalizers []string
	// DoNotDisrupt is a do-not-disrupt mark that has no end, and Postponed one that has.
	DoNotDisrupt bool
	Postponed    Postponement
	// Karpenter means that Karpenter has added the node. It adds none for a placeholder, because a Node owns that.
	Karpenter bool

	// Notices come from every writer's annotation and from GKE's labels.
	// They are of cloud kinds only, and may have ended: see Notice.Live.
	Notices []Notice

	Marks

	// Details are for the webhook. To save memory, only a node that is retiring has them.
	Details *Details

	// Damage says which annotation of ours could not be read and was ignored.
	Damage string
	// NewerFormat means that a later release wrote the state, so we must not change it.
	NewerFormat bool
}

// Details are a Node's labels and addresses.
type Details struct {
	Labels                                           map[string]string
	PublicHostname, PublicIP, LocalHostname, LocalIP string
}

// Scope is the result of matching a Node's labels against the settings' selectors. It is
// computed on each update, so that the cache need not keep the labels.
type Scope struct {
	Filtered bool   // passes FILTERS: cloud notices may drain it
	Managed  bool   // and matches NODE_SELECTOR: its VM may be deleted
	Override string // name of the pool override that applies; "" for none
}

// Marks are the parts of a Node that the controller writes.
type Marks struct {
	State    State
	Cordoned bool
	Excluded bool    // from external load balancers
	Tainted  bool    // with SoftTaint, which only we use
	Request  Request // can only be dropped
	Legacy   string  // estafette's annotation; can only be dropped
	// NoticeTaint is our taint of TAINT_NODE. Another program's taint with the same key is not shown.
	NoticeTaint Taint
	// OutOfService is Kubernetes' out-of-service taint.
	OutOfService bool
	ScaleDown    ScaleDown
}

// ScaleDownAnnotation keeps the cluster autoscaler from removing a node, if its value is "true".
const ScaleDownAnnotation = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

// ScaleDown is what a Node's ScaleDownAnnotation says.
type ScaleDown uint8

// The states of that annotation.
const (
	ScaleDownUnset    ScaleDown = iota
	ScaleDownDisabled           // "true", which is the only value that we write
	ScaleDownAllowed            // any other value
)

// Taint is the key and the effect of a taint. The zero value is none.
type Taint struct{ Key, Effect string }

// Postponement is a do-not-disrupt mark with a length or an end. A length counts
// from when the controller first saw the mark. The zero value is no mark.
type Postponement struct {
	For   time.Duration `json:"for,omitempty"`
	Until time.Time     `json:"until,omitzero"`
}

// Fault is a node condition in a state that counts as unhealthy.
type Fault struct {
	Condition string
	Status    string
	Since     time.Time
}

// Cloud names the cloud that the providerID picks: "gce", "aws", or whatever
// else precedes "://".
func (n *Node) Cloud() string {
	scheme, _, _ := strings.Cut(n.ProviderID, "://")
	return scheme
}

// SetPool sets the pool that the Node's labels name. If they name none, the pool is the VM's
// group, as soon as the state has one.
func (n *Node) SetPool(label string) {
	n.Pool, n.Unlabelled = label, label == ""
	if n.Unlabelled {
		n.Pool = n.State.VM.Group[strings.LastIndex(n.State.VM.Group, "/")+1:]
	}
}

// VMName is the last part of the providerID. On Compute Engine, that is the VM's name.
func (n *Node) VMName() string { return n.ProviderID[strings.LastIndex(n.ProviderID, "/")+1:] }

// Same reports whether two versions of a Node differ in nothing that we keep.
func (n *Node) Same(other *Node) bool {
	a, b := *n, *other
	a.Version, b.Version = "", ""
	return reflect.DeepEqual(&a, &b)
}

// Retiring reports whether a retirement has begun and not been undone.
func (n *Node) Retiring() bool { return n.State.Retirement != nil }

// CordonedAhead reports whether we have cordoned the node without a retirement.
func (n *Node) CordonedAhead() bool { return n.Cordoned && n.State.Owned.Ahead }

// PostponedUntil returns the end of the node's do-not-disrupt mark, or zero if it has none with an end.
func (n *Node) PostponedUntil(now time.Time) time.Time {
	if end := n.EndOfDurationMark(now); end.After(n.Postponed.Until) {
		return end
	}
	return n.Postponed.Until
}

// EndOfDurationMark returns the end of a do-not-disrupt mark that gives a duration, or zero.
// The duration counts from when we first saw the mark.
func (n *Node) EndOfDurationMark(now time.Time) time.Time {
	switch n.Postponed.For {
	case 0:
		return time.Time{}
	case n.State.Postponed.For:
		return n.State.Postponed.Until
	}
	return now.Add(n.Postponed.For).UTC().Truncate(time.Second)
}

// Phase is the node's phase, also if it is not retiring.
func (n *Node) Phase() Phase {
	switch {
	case n.Retiring():
		return n.State.Retirement.Phase
	case !n.State.Plan.Start.IsZero():
		return Planned
	}
	return Idle
}

// Unmarked returns the node's marks without its plan, its retirement and the marks that we
// own. Someone else's cordon, exclusion or ScaleDownAnnotation stays.
func (n *Node) Unmarked() Marks {
	m := n.Marks
	m.Cordoned = m.Cordoned && !m.State.Owned.Cordon
	m.Excluded = m.Excluded && !m.State.Owned.Exclusion
	m.OutOfService = m.OutOfService && (m.State.Retirement == nil || !m.State.Retirement.OwnsOutOfService)
	if m.State.Owned.ScaleDown && m.ScaleDown == ScaleDownDisabled {
		m.ScaleDown = ScaleDownUnset
	}
	m.State.Retirement, m.State.Plan, m.State.Owned, m.Tainted, m.NoticeTaint = nil, Plan{}, Owned{}, false, Taint{}
	return m
}

// WithScaleDownDisabled returns the marks that n is to get, with our ScaleDownAnnotation among them. Someone else's
// value stays as it is. If someone has removed ours, it is not added again, so that two programs do not undo each other.
func (n *Node) WithScaleDownDisabled(m Marks) Marks {
	switch {
	case n.State.Owned.ScaleDown && n.ScaleDown != ScaleDownAllowed:
		m.ScaleDown, m.State.Owned.ScaleDown = n.ScaleDown, true
	case n.ScaleDown == ScaleDownUnset:
		m.ScaleDown, m.State.Owned.ScaleDown = ScaleDownDisabled, true
	}
	return m
}

// Snapshot is the cluster as the cache knows it, our own writes included.
type Snapshot struct {
	Nodes  []*Node // sorted by name; the slice is the caller's
	Ledger Ledger
	// Stale means that a watch is broken, so others' changes may be missing.
	Stale bool
	// HasLeader means that another process is acting on the cluster, so Ledger.Published is current.
	HasLeader bool

	Namespaces Namespaces
	// NamespacesOn has, by node name, the sorted names of those Namespaces that have a pod on the node which a
	// drain would move. It is only for plan.Preview, because the leader asks its cache for one node at a time.
	NamespacesOn map[string][]string
}

// IsTrue reports whether the value of a label or an annotation means "true".
func IsTrue(value string) bool { return strings.EqualFold(strings.TrimSpace(value), "true") }
