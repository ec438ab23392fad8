package killer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// announced is what has been said already, so that each thing is said once.
type announced struct {
	warnings map[warningKey]bool
	dryRun   map[string]intention
	paused   bool
}

type warningKey struct {
	reason    fleet.Reason
	pool, uid string
}

type intention struct {
	kind  fleet.Kind
	start time.Time
	begin bool
}

// emit records an event about a node, or with nil about none.
func (k *Killer) emit(n *fleet.Node, e fleet.Event) {
	e.Time, e.Node = k.now(), n
	if n != nil {
		e.Pool = n.Pool
	}
	k.Record(e)
	if e.Reason == fleet.ReasonEnded {
		k.outcomes.add(fleet.Outcome{
			Node: n.Name, Pool: n.Pool, Kind: e.Kind, Source: e.Source, Result: e.Result,
			Started: e.Start, Ended: e.Time, Message: e.Message,
		})
		k.updateLedger()
	}
}

// retrying tells of a failure, unless it is only a lost race or our own shutdown.
func (k *Killer) retrying(ctx context.Context, n *fleet.Node, doing string, err error) {
	if err == nil || ctx.Err() != nil || errors.Is(err, fleet.ErrConflict) {
		return
	}
	e := fleet.Event{Reason: fleet.ReasonRetrying, Warning: true, Transient: true, Message: fmt.Sprintf("Could not %s, and will try again: %v", doing, err)}
	if n != nil && n.Retiring() {
		e.Kind, e.Source = n.State.Retirement.Kind, n.State.Retirement.Source
	}
	k.emit(n, e)
}

func eventFor(e *plan.Entry, reason fleet.Reason, message string) fleet.Event {
	return fleet.Event{
		Reason: reason, Message: message,
		Kind: e.Kind, Source: e.Source, NoticeID: e.NoticeID, Start: e.Start, Deadline: e.Deadline,
	}
}

// announce tells of what is new in a plan.
func (k *Killer) announce(res *plan.Result, tick bool) {
	said := &k.announced
	warnings := make(map[warningKey]bool, len(res.Warnings))
	for _, w := range res.Warnings {
		key := warningKey{reason: w.Reason, pool: w.Pool}
		if w.Node != nil {
			key.uid = w.Node.UID
		}
		if warnings[key] = true; !said.warnings[key] {
			e := fleet.Event{Reason: w.Reason, Warning: true, Message: w.Message, Pool: w.Pool}
			if w.Reason == fleet.ReasonMissedWindow {
				e.Kind, e.Source, e.Deadline = fleet.Expiry, fleet.SourceAge, w.Node.State.VM.Deadline()
			}
			k.emit(w.Node, e)
		}
	}
	said.warnings = warnings

	steering := res.Ledger.Steering
	if paused := steering.PausedAt(res.Now); paused != said.paused {
		said.paused = paused
		e := fleet.Event{Reason: fleet.ReasonResumed, Message: "Resumed"}
		if paused {
			e = fleet.Event{Reason: fleet.ReasonPaused, Message: "Paused: no voluntary work and no repair", Deadline: steering.Until}
			if steering.Reason != "" {
				e.Message += " (" + steering.Reason + ")"
			}
		}
		k.emit(nil, e)
	}

	for i := 0; tick && i < len(res.Entries); i++ {
		if e := &res.Entries[i]; e.Start.After(res.Now) {
			k.emit(e.Node, eventFor(e, fleet.ReasonSkipped, "Not due yet"))
		}
	}
}

// announceDryRun tells what would be done, whenever that changes.
func (k *Killer) announceDryRun(res *plan.Result) {
	intentions := map[string]intention{}
	for i := range res.Entries {
		e := &res.Entries[i]
		if e.Start.IsZero() || e.Node.Retiring() {
			continue
		}
		intent, message := intention{kind: e.Kind, begin: e.StartNow}, "Dry run: would plan a retirement: "
		if e.Start.After(res.Now) {
			intent.start = e.Start
		} else if e.StartNow {
			message = "Dry run: would retire it now: "
		}
		if intentions[e.Node.UID] = intent; k.announced.dryRun[e.Node.UID] != intent {
			k.emit(e.Node, eventFor(e, fleet.ReasonDryRun, message+e.Note))
		}
	}
	k.announced.dryRun = intentions
}
