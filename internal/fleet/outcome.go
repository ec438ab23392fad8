package fleet

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"time"
)

// Result is how a retirement ended.
type Result string

// The results of a retirement.
const (
	Recycled  Result = "recycled"  // the VM is deleted
	Drained   Result = "drained"   // the node is empty, and its VM is left to the cloud
	Undrained Result = "undrained" // as Recycled or Drained, but some pods could not be told to stop
	Cordoned  Result = "cordoned"  // only a cordon was asked for
	Cancelled Result = "cancelled" // the notice ended, the window closed, or a person said stop
	Failed    Result = "failed"    // the drain or the deletion had to be given up
	Vanished  Result = "vanished"  // someone else removed the node first
	Lost      Result = "lost"      // the cloud took the VM undrained; it is the result of an Outcome, never of a retirement
)

// Outcome is a retirement that has ended, or a node that was lost.
type Outcome struct {
	// ID is the same whichever leader reports the outcome. It is empty in what 0.2.0 stored.
	ID       string    `json:"id,omitempty"`
	Node     string    `json:"node"`
	Instance string    `json:"instance,omitempty"`
	Pool     string    `json:"pool,omitempty"`
	Kind     Kind      `json:"kind"`
	Source   Source    `json:"source"`
	Result   Result    `json:"result"`
	Started  time.Time `json:"started"`
	Ended    time.Time `json:"ended"`
	Message  string    `json:"message,omitempty"`
	// VMStarted and VMDeadline are those of the node's VM. Both are zero in what 0.2.0 stored.
	VMStarted  time.Time `json:"vmStarted,omitzero"`
	VMDeadline time.Time `json:"vmDeadline,omitzero"`
	// Amended is when its outages last changed, if they did after it had ended.
	Amended time.Time `json:"amended,omitzero"`

	Disruptions []Disruption `json:"disruptions,omitempty"`
	// Pods are the namespace/names of the pods that were moved or lost.
	Pods []string `json:"pods,omitempty"`
	// PodsUnknown means that the node may have had pods that Pods lacks.
	PodsUnknown bool `json:"podsUnknown,omitempty"`
	// OutagesCut means that the ledger had no space for some of its outages. The history may have them.
	OutagesCut bool `json:"outagesCut,omitempty"`
}

// Expected is what to report of a retirement if no controller sees its end. It has no Ended.
type Expected struct {
	Outcome
	// Deletes is the providerID of the VM, if the outcome is right only once that VM is gone.
	Deletes string `json:"deletes,omitempty"`
}

// WatchedVM is what a later leader needs to tell that a node was lost before it began to lead.
type WatchedVM struct {
	Node       string    `json:"node"`
	Pool       string    `json:"pool,omitempty"`
	ProviderID string    `json:"providerID"`
	ID         string    `json:"id,omitempty"`
	Started    time.Time `json:"started"`
	Deadline   time.Time `json:"deadline,omitzero"`
	Assumed    bool      `json:"assumed,omitempty"`
}

// RetirementID is the ID that the outcome of the node's retirement gets. It is empty if there is no retirement.
func (n *Node) RetirementID() string {
	r := n.State.Retirement
	if r == nil {
		return ""
	}
	return outcomeID(n.UID, cmp.Or(r.FirstStarted, r.Started))
}

// LossID is the ID that the outcome gets if the node's VM is lost.
func (n *Node) LossID() string {
	vm := n.StoredOrAssumedVM()
	if vm.Assumed {
		vm.ID += n.BootID // its start is not known, and a VM that is started again keeps its id
	}
	return outcomeID(n.Name+"/"+vm.ID, vm.Started)
}

func outcomeID(subject string, start time.Time) string {
	sum := sha256.Sum256(fmt.Append(nil, subject, "/", start.UnixNano()))
	return fmt.Sprintf("%x", sum[:8])
}

// Same reports whether two outcomes are of the same retirement or loss.
func (o Outcome) Same(other Outcome) bool {
	if o.ID != "" {
		return o.ID == other.ID
	}
	return o.Node == other.Node && o.Ended.Equal(other.Ended)
}

// Took is the length of the retirement. It is 0 for a lost node, whose Started is that of its VM.
func (o Outcome) Took() time.Duration {
	if o.Result == Lost {
		return 0
	}
	return o.Ended.Sub(o.Started)
}

// Clean reports whether the retirement did what it was for, and moved every pod safely.
func (o Outcome) Clean() bool {
	return len(o.Disruptions) == 0 && (o.Result == Recycled || o.Result == Drained || o.Result == Cordoned)
}

// Outcome returns what to remember of an event that ends a retirement or reports a lost node.
func (e Event) Outcome() (o Outcome, ok bool) {
	if e.Reason != ReasonEnded && e.Reason != ReasonNodeLost {
		return o, false
	}
	vm := e.Node.StoredOrAssumedVM()
	return Outcome{
		ID: e.OutcomeID, Node: e.Node.Name, Instance: cmp.Or(e.Node.State.VM.ID, e.Node.InstanceID), Pool: e.Node.Pool,
		Kind: e.Kind, Source: e.Source, Result: e.Result, Started: e.Start, Ended: e.Time, Message: e.Message,
		VMStarted: vm.Started, VMDeadline: vm.Deadline(), Disruptions: e.Disruptions, Pods: e.Pods, PodsUnknown: e.PodsUnknown,
	}, true
}

// Event returns the event that reports a stored outcome. Its Node has only what the outcome has.
func (o Outcome) Event() Event {
	vm := VM{ID: o.Instance, Started: o.VMStarted, Terminates: o.VMDeadline}
	e := Event{
		OutcomeID: o.ID, Time: o.Ended, Reason: ReasonEnded, Message: o.Message, Pool: o.Pool,
		Node:    &Node{Name: o.Node, Pool: o.Pool, Marks: Marks{State: State{VM: vm}}},
		Warning: o.Result == Failed || o.Result == Lost || len(o.Disruptions) > 0,
		Kind:    o.Kind, Source: o.Source, Result: o.Result, Start: o.Started, Took: o.Took(),
		Disruptions: o.Disruptions, Pods: o.Pods, PodsUnknown: o.PodsUnknown,
	}
	if o.Result == Lost {
		e.Reason = ReasonNodeLost
	}
	return e
}
