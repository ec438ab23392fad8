package retire

import (
	"context"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
	"node-recycler/killer/events"
)

// recordonsToWarn is how many times in a row a node has to be cordoned again before a warning.
const recordonsToWarn = 3

var recordonBackoff = backoff.Backoff{First: time.Second, Max: 30 * time.Second}

// recordonAt returns when a node that someone has uncordoned may be cordoned again. It
// is zero unless that has to wait.
func (n *node) recordonAt() time.Time {
	now := n.now()
	if due := n.recordons.Due(recordonBackoff, now); n.Node != nil && !n.Cordoned && now.Before(due) {
		return due
	}
	return time.Time{}
}

// cordonAgain goes back to the drain, because new pods may have been scheduled.
func (n *node) cordonAgain(ctx context.Context) (result, error) {
	if due := n.recordonAt(); !due.IsZero() {
		return waitUntil(due), nil
	}
	marks := n.Marks
	marks.Cordoned, marks.State.Owned.Cordon = true, true
	progress := n.progress()
	progress.CordonedAgain = n.now()
	if n.Phase() != fleet.Draining {
		progress = progress.Restarted(n.now())
	}
	marks.State.Retirement = &progress
	warning := n.event(fleet.ReasonNodeProblem, "Someone keeps uncordoning this node, although its VM is about to stop. It is cordoned again, with backoff. Find the tool that does it")
	warning.Warning = true
	err := n.write(ctx, n.Node, marks)
	if err == nil && n.recordons.Add(n.now()) >= recordonsToWarn && n.events.IsNew(events.Key{What: "uncordoned", Subject: n.name}) {
		n.emit(warning)
	}
	return n.again(err)
}
