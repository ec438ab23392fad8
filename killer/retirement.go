package killer

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const overruled = "someone uncordoned it"

// retirement is one node's task. Its progress is on the Node: every step reads
// that, asks anew what the notices call for, and does the next thing.
type retirement struct {
	*Killer
	name string
	// node is the Node as last seen retiring, which may since have gone.
	node *fleet.Node
	// doubt is a write that failed, and so may or may not have happened.
	doubt *doubt

	drainNotes
	releaseNotes
}

type doubt struct {
	retirement *fleet.Retirement
	events     []fleet.Event
}

func (r *retirement) step(ctx context.Context) (time.Time, error) {
	if err := r.resolveDoubt(ctx); err != nil {
		r.retrying(ctx, r.node, "read Node "+r.name, err)
		return finished, err
	}
	o, ordered := r.starts.take(r.name)
	if ordered {
		err := r.begin(ctx, o)
		r.starts.tried(o, err, r.now())
		r.retrying(ctx, o.Node, "start its retirement", err)
	}
	if r.doubt == nil && r.starts.settle(r.name) {
		r.replan()
	}
	if ordered {
		return r.now(), nil
	}
	next, err := r.advance(ctx)
	r.retrying(ctx, r.node, "retire it", err)
	return next, err
}

// advance takes the retirement one stage on: drain, detach, then release or wait.
func (r *retirement) advance(ctx context.Context) (time.Time, error) {
	n := r.Cluster.Node(r.name)
	if r.node != nil && (n == nil || n.UID != r.node.UID) {
		return r.outlive(ctx)
	}
	if n == nil || !n.Retiring() || n.NewerFormat {
		r.forget()
		return finished, nil
	}
	r.node = n
	stored := r.progress()
	if stored.Phase == fleet.Releasing {
		return r.release(ctx)
	}

	seen := r.sighted(n)
	if n.State.VM.Known() && seen.State.VM.ID != n.State.VM.ID {
		return r.undo(ctx, fleet.Vanished, "its VM has been replaced")
	}
	if seen != n || n.State.AckedRequest != n.Request.ID {
		marks := seen.Marks
		marks.State.AckedRequest = marks.Request.ID
		return r.now(), r.write(ctx, n, marks)
	}

	terms := r.terms()
	switch {
	case terms.Stop != "":
		return r.undo(ctx, fleet.Cancelled, terms.Stop)
	case !n.Cordoned:
		return r.recordon(ctx)
	case stored.Phase == fleet.Waiting:
		return r.wait(ctx, terms)
	case terms.Notice.Kind != stored.Kind:
		return r.restart(ctx, terms)
	case terms.CordonOnly:
		return r.park(ctx, stored, fleet.Cordoned, "Cordoned; no drain was asked for")
	case stored.Phase == fleet.Detaching:
		return r.detach(ctx, terms)
	}
	return r.drain(ctx, terms)
}

// progress returns a copy of the stored retirement, to change and save.
func (r *retirement) progress() fleet.Retirement { return *r.node.State.Retirement }

func (r *retirement) terms() plan.Terms { return r.termsFor(r.node) }

func (r *retirement) termsFor(n *fleet.Node) plan.Terms {
	terms := r.Settings.Terms(n, r.Cluster.Ledger().Steering, r.now())
	// A person's uncordon stops what we chose to do, but it cannot stop the cloud.
	if kind := terms.Notice.Kind; !n.Cordoned && (kind.Voluntary() || kind == fleet.Unhealthy) {
		return plan.Terms{Stop: overruled}
	}
	return terms
}

func (r *retirement) recordon(ctx context.Context) (time.Time, error) {
	marks, progress := r.node.Marks, r.progress()
	if marks.State.Owned.Cordon = true; progress.Phase != fleet.Draining {
		progress.Phase, progress.Started, progress.Drained = fleet.Draining, r.now(), time.Time{}
	}
	marks.Cordoned, marks.State.Retirement = true, &progress
	return r.now(), r.write(ctx, r.node, marks)
}

// restart begins the drain again, with a deadline of its own: for a more urgent
// notice, or after an outage that has used up its time.
func (r *retirement) restart(ctx context.Context, terms plan.Terms) (time.Time, error) {
	progress, notice := r.progress(), terms.Notice
	var events []fleet.Event
	if notice.Kind != progress.Kind || progress.Phase == fleet.Waiting {
		progress.Kind, progress.Source, progress.For = notice.Kind, notice.Source, notice.Deadline
		events = append(events, fleet.Event{
			Reason: fleet.ReasonStarted, Message: "Retiring: a more urgent notice has come",
			Kind: notice.Kind, Source: notice.Source, NoticeID: notice.ID, Start: r.now(), Deadline: notice.Deadline,
		})
	}
	progress.Phase, progress.Started, progress.Drained = fleet.Draining, r.now(), time.Time{}
	r.drainNotes = drainNotes{}
	return r.save(ctx, progress, events...)
}

// park leaves the node cordoned, for the cloud to take or the notice to end.
func (r *retirement) park(ctx context.Context, progress fleet.Retirement, result fleet.Result, message string, events ...fleet.Event) (time.Time, error) {
	progress.Phase, progress.Blocked = fleet.Waiting, nil
	return r.save(ctx, progress, append(events, r.ended(result, message))...)
}

func (r *retirement) wait(ctx context.Context, terms plan.Terms) (time.Time, error) {
	if terms.Release || r.progress().Drained.IsZero() && !terms.CordonOnly {
		return r.restart(ctx, terms)
	}
	r.Cluster.UnwatchPods(r.name)
	return fleet.Earliest(terms.Notice.Ends, r.now().Add(pulse)), nil
}

// undo takes our marks off a node that is staying.
func (r *retirement) undo(ctx context.Context, result fleet.Result, why string) (time.Time, error) {
	n, progress := r.node, r.progress()
	if err := r.stopAwaiting(ctx); err != nil {
		return finished, err
	}
	marks := n.Unmarked()
	if result == fleet.Failed || why == overruled {
		marks.State.FailedAttempt = r.setback(marks, progress.Kind, why)
	}
	if why == overruled {
		marks.State.FailedAttempt.Uncordoned, marks.Request = true, fleet.Request{}
	}
	var events []fleet.Event
	if n.Cordoned && !marks.Cordoned {
		events = append(events, r.event(fleet.ReasonUncordoned, "Uncordoned: "+why))
	}
	if progress.Phase != fleet.Waiting {
		events = append(events, r.ended(result, "Retirement stopped: "+why))
	}
	return r.now(), r.write(ctx, n, marks, events...)
}

func (r *retirement) setback(marks fleet.Marks, kind fleet.Kind, why string) *fleet.FailedAttempt {
	s := &fleet.FailedAttempt{Count: 1, Kind: kind, At: r.now(), Why: why, Request: marks.Request.ID}
	if last := marks.State.FailedAttempt; last != nil && last.Request == s.Request {
		s.Count += last.Count
	}
	return s
}

// forget drops all that belonged to a retirement that is over.
func (r *retirement) forget() {
	r.Cluster.UnwatchPods(r.name)
	r.node, r.drainNotes, r.releaseNotes = nil, drainNotes{}, releaseNotes{}
}

// save stores the retirement's progress, and asks for the next step at once.
func (r *retirement) save(ctx context.Context, progress fleet.Retirement, events ...fleet.Event) (time.Time, error) {
	marks := r.node.Marks
	marks.State.Retirement = &progress
	return r.now(), r.write(ctx, r.node, marks, events...)
}

// write changes a node's marks, if nothing else has changed it, and then tells
// of the events.
func (r *retirement) write(ctx context.Context, n *fleet.Node, marks fleet.Marks, events ...fleet.Event) error {
	// The kubelet's heartbeats are no reason for a conflict.
	if latest := r.Cluster.Node(n.Name); latest != nil && latest.Same(n) {
		n = latest
	}
	written, err := r.Cluster.Mark(ctx, n, marks)
	if err != nil {
		r.doubt = &doubt{marks.State.Retirement, events}
		return fmt.Errorf("update the Node: %w", err)
	}
	r.wrote(ctx, written, events)
	return nil
}

func (r *retirement) wrote(ctx context.Context, n *fleet.Node, events []fleet.Event) {
	for _, e := range events {
		if e.Reason == fleet.ReasonStarted {
			r.drainNotes, r.releaseNotes = drainNotes{}, releaseNotes{}
			e.Pods = r.podNames(ctx)
		}
		r.emit(cmp.Or(e.Node, n), e)
	}
	if n.Retiring() {
		r.node = n
	} else {
		r.forget()
	}
	r.replan()
}

// resolveDoubt finds out, from the API server itself, what a failed write did.
func (r *retirement) resolveDoubt(ctx context.Context) error {
	if r.doubt == nil {
		return nil
	}
	n, err := r.Cluster.Refresh(ctx, r.name)
	if ignoreGone(err) != nil {
		return err
	}
	if err == nil && (r.node == nil || r.node.UID == n.UID) && sameStage(n.State.Retirement, r.doubt.retirement) {
		r.wrote(ctx, n, r.doubt.events)
	}
	r.doubt = nil
	r.replan()
	return nil
}

func sameStage(a, b *fleet.Retirement) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Phase == b.Phase && a.Started.Equal(b.Started)
}

func (r *retirement) event(reason fleet.Reason, message string) fleet.Event {
	p := r.progress()
	return fleet.Event{Reason: reason, Message: message, Kind: p.Kind, Source: p.Source, Start: p.Started, Deadline: p.For}
}

func (r *retirement) ended(result fleet.Result, message string) fleet.Event {
	e := r.event(fleet.ReasonEnded, message)
	e.Node = r.node // with the VM that was retired, and not its replacement
	e.Result, e.Took, e.Warning = result, r.now().Sub(e.Start), result == fleet.Failed
	return e
}
