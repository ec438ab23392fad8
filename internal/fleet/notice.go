package fleet

import "time"

// Source is what reported a notice.
type Source string

// The sources of notices.
const (
	SourceAge         Source = "age"
	SourceOperator    Source = "operator"
	SourceCondition   Source = "node-condition"
	SourceSurge       Source = "surge"
	SourceCompute     Source = "compute"
	SourceGKELabel    Source = "gke-label"
	SourceGCEMetadata Source = "gce-metadata"
	SourceIMDS        Source = "imds"
	SourceSQS         Source = "sqs"
)

// Notice is one reason to give up a node.
type Notice struct {
	// ID names the event, so that a later message about it replaces an earlier one.
	ID     string `json:"id"`
	Kind   Kind   `json:"kind"`
	Source Source `json:"source"`
	Detail string `json:"detail,omitempty"`

	Deadline time.Time `json:"deadline,omitzero"` // when the cloud acts
	Ends     time.Time `json:"ends,omitzero"`     // its stated expiry
	// Issued is the source's own time stamp, which orders the messages about one event.
	Issued time.Time `json:"issued,omitzero"`
	// Cancelled notices are kept until they end, so that a late duplicate of
	// the original cannot bring it back.
	Cancelled bool `json:"cancelled,omitempty"`

	// Seen, Instance and BootID tie a stored notice to the machine as it was
	// when the notice was first stored. Each may be empty.
	Seen     time.Time `json:"seen,omitzero"`
	Instance string    `json:"instance,omitempty"`
	BootID   string    `json:"bootID,omitempty"`

	// Group and Class are those of the VM, if the source knows them. They are for the webhook.
	Group string `json:"group,omitempty"`
	Class Class  `json:"class,omitempty"`

	// Effect is not stored. Provider.Describe derives it from the other fields.
	Effect Effect `json:"-"`
}

// Effect is what a scheduled event does to the VM, if the cloud has said so.
type Effect uint8

// The effects.
const (
	// Reboots means that the VM runs on after the event, so there is no reason to delete it.
	Reboots Effect = iota + 1
	// Failing means that its hardware may fail at any time before the event.
	Failing
	// Imminent means that the VM stops between Deadline and ImminentSpan later.
	Imminent
)

// ImminentSpan is how much later than its Deadline an Imminent event may come.
const ImminentSpan = 55 * time.Minute

// CloudGrace is the longest grace period that a pod may get if we leave the notice to the cloud.
// We never shorten a grace period to less than that.
func (notice Notice) CloudGrace() time.Duration {
	switch {
	case notice.Source != SourceCompute && notice.Source != SourceGKELabel && notice.Source != SourceGCEMetadata:
		return 0
	case notice.Kind == SpotITN:
		return 2 * time.Minute
	}
	return time.Hour
}

// Live reports whether the notice still applies to the node. It does not once it is
// cancelled or has expired, or the VM has started again.
func (notice Notice) Live(n *Node, now time.Time) bool {
	rebooted := notice.BootID != "" && notice.BootID != n.BootID
	switch {
	case notice.Cancelled, !notice.Ends.IsZero() && !now.Before(notice.Ends):
		return false
	case notice.Instance != "" && n.InstanceID != "" && notice.Instance != n.InstanceID:
		return false
	case !notice.Seen.IsZero() && n.State.VM.Started.After(notice.Seen):
		return false
	case notice.Kind == ScheduledEvent:
		// A reboot before the event does not cancel it.
		return !rebooted || now.Before(notice.Deadline)
	}
	return !rebooted
}

// MaxGap is the longest Gap of a request.
const MaxGap = 7 * 24 * time.Hour

// Request is an operator's request to recycle a node.
type Request struct {
	// ID is the annotation's text, which State.AckedRequest echoes. "" is no request.
	ID  string
	Now bool // whatever the calendar and the budget say
	// Force overrides PDBs and do-not-disrupt marks, and together with Now a pause.
	Force bool
	// Roll means that the command asked for more than one node.
	Roll bool
	// Gap is the least time from the end of the last retirement that had a Gap until the start of this one.
	Gap time.Duration
	At  time.Time // zero if it was written by hand
}

// Forces reports whether a retirement of this kind is one that the request forces.
func (r Request) Forces(kind Kind) bool { return r.Force && kind == Manual }

// IgnoresPause reports whether a retirement of this kind goes ahead during a pause because of the request.
func (r Request) IgnoresPause(kind Kind) bool { return r.Now && r.Forces(kind) }
