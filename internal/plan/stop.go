package plan

import (
	"cmp"

	"node-recycler/internal/fleet"
)

// Stop says why a retirement ends. The zero value means that it goes on.
type Stop struct {
	Reason StopReason
	// Detail, if set, is shown to people in place of the reason's own text.
	Detail string
}

// StopReason is one of the ways in which a retirement can end.
type StopReason int

// The reasons to stop. stopReasons describes each.
const (
	NodeDeleted StopReason = iota + 1
	NodeReused
	NodeRemoved
	VMReplaced
	VMRestarted
	NoticeEnded
	WindowClosed
	Held
	Uncordoned
	Interrupted
	DrainTimedOut
	NoRoom
	ReleaseFailed
)

var stopReasons = map[StopReason]struct {
	result fleet.Result
	text   string
}{
	NodeDeleted:   {fleet.Recycled, "its Node is deleted"},
	NodeReused:    {fleet.Recycled, "its replacement has taken over the Node"},
	NodeRemoved:   {fleet.Vanished, "someone else removed the node"},
	VMReplaced:    {fleet.Vanished, "its VM has been replaced"},
	VMRestarted:   {fleet.Cancelled, "the VM has restarted"},
	NoticeEnded:   {fleet.Cancelled, "its notice has ended"},
	WindowClosed:  {fleet.Cancelled, "the window has closed"},
	Held:          {fleet.Cancelled, "the node is held"},
	Uncordoned:    {fleet.Cancelled, "someone uncordoned it"},
	Interrupted:   {fleet.Cancelled, "the drain was interrupted for too long"},
	DrainTimedOut: {fleet.Failed, "the drain timed out"},
	NoRoom:        {fleet.Failed, "no other node has room for its pods"},
	ReleaseFailed: {fleet.Failed, "its VM could not be deleted"},
}

// Stopped reports whether there is a reason to stop.
func (s Stop) Stopped() bool { return s.Reason != 0 }

// Result is how the end of the retirement is counted.
func (s Stop) Result() fleet.Result { return stopReasons[s.Reason].result }

func (s Stop) String() string { return cmp.Or(s.Detail, stopReasons[s.Reason].text) }
