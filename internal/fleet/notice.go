package fleet

import "time"

// Source is who saw it.
type Source string

// The sources of notices.
const (
	SourceAge         Source = "age"
	SourceOperator    Source = "operator"
	SourceCondition   Source = "node-condition"
	SourceCompute     Source = "compute"
	SourceGKELabel    Source = "gke-label"
	SourceGCEMetadata Source = "gce-metadata"
	SourceIMDS        Source = "imds"
	SourceSQS         Source = "sqs"
)

// Notice is one reason to give up a node.
type Notice struct {
	// ID names the event, so that a later word on it replaces an earlier one.
	ID     string `json:"id"`
	Kind   Kind   `json:"kind"`
	Source Source `json:"source"`
	Detail string `json:"detail,omitempty"`

	Deadline time.Time `json:"deadline,omitzero"` // when the cloud acts
	Ends     time.Time `json:"ends,omitzero"`     // its stated expiry
	// Issued is the source's own time stamp, which orders words on one event.
	Issued time.Time `json:"issued,omitzero"`
	// Cancelled notices are kept until they end, so that a late duplicate of
	// the original cannot bring it back.
	Cancelled bool `json:"cancelled,omitempty"`

	// Seen, Instance and BootID tie a stored notice to the machine as it was
	// when the notice was first stored. Each may be empty.
	Seen     time.Time `json:"seen,omitzero"`
	Instance string    `json:"instance,omitempty"`
	BootID   string    `json:"bootID,omitempty"`
}

// Live reports whether the notice still applies to the node: it has not been
// cancelled or expired, and the VM has not started anew since.
func (c Notice) Live(n *Node, now time.Time) bool {
	rebooted := c.BootID != "" && c.BootID != n.BootID
	switch {
	case c.Cancelled, !c.Ends.IsZero() && !now.Before(c.Ends):
		return false
	case c.Instance != "" && n.InstanceID != "" && c.Instance != n.InstanceID:
		return false
	case !c.Seen.IsZero() && n.State.VM.Started.After(c.Seen):
		return false
	case c.Kind == ScheduledEvent:
		// A reboot ahead of the event does not call it off.
		return !rebooted || now.Before(c.Deadline)
	}
	return !rebooted
}

// Request is an operator's wish to recycle a node.
type Request struct {
	// ID is the annotation's text, which State.AckedRequest echoes. "" is no request.
	ID  string
	Now bool      // whatever the calendar and the budget say
	At  time.Time // zero if it was written by hand
}
