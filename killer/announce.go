package killer

import (
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/events"
)

// announcer turns what is new in a plan into events. It remembers what it has
// reported, so that each thing is reported once.
type announcer struct {
	events   events.Recorder
	warnings map[warningKey]bool
	dryRun   map[string]dryRunPlan // by Node UID
	paused   bool
}

type warningKey struct {
	reason    fleet.Reason
	pool, uid string
}

type dryRunPlan struct {
	kind  fleet.Kind
	start time.Time
	begin bool
}

// announce reports new warnings and a pause or a resume. On a tick it also reports
// each node that is not due yet.
func (a *announcer) announce(res *plan.Result, tick bool) {
	warnings := make(map[warningKey]bool, len(res.Warnings))
	for _, w := range res.Warnings {
		key := warningKey{reason: w.Reason, pool: w.Pool}
		if w.Node != nil {
			key.uid = w.Node.UID
		}
		if warnings[key] = true; !a.warnings[key] {
			e := fleet.Event{Reason: w.Reason, Warning: true, Message: w.Message, Pool: w.Pool}
			if w.Reason == fleet.ReasonMissedWindow {
				e.Kind, e.Source, e.Deadline = fleet.Expiry, fleet.SourceAge, w.Node.State.VM.Deadline()
			}
			a.events.Emit(w.Node, e)
		}
	}
	a.warnings = warnings

	steering := res.Ledger.Steering
	if paused := steering.PausedAt(res.Now); paused != a.paused {
		a.paused = paused
		e := fleet.Event{Reason: fleet.ReasonResumed, Message: "Resumed"}
		if paused {
			e = fleet.Event{Reason: fleet.ReasonPaused, Message: "Paused: no voluntary work and no repair", Deadline: steering.Until}
			if steering.Reason != "" {
				e.Message += " (" + steering.Reason + ")"
			}
		}
		a.events.Emit(nil, e)
	}

	for i := 0; tick && i < len(res.Entries); i++ {
		if e := &res.Entries[i]; e.Start.After(res.Now) {
			a.events.Emit(e.Node, e.Event(fleet.ReasonSkipped, "Not due yet"))
		}
	}
}

// announceDryRun reports what would be done, whenever that changes.
func (a *announcer) announceDryRun(res *plan.Result) {
	plans := map[string]dryRunPlan{}
	for i := range res.Entries {
		e := &res.Entries[i]
		if e.Start.IsZero() || e.Node.Retiring() {
			continue
		}
		p, message := dryRunPlan{kind: e.Kind, begin: e.StartNow}, "Dry run: would plan a retirement: "
		if e.Start.After(res.Now) {
			p.start = e.Start
		} else if e.StartNow {
			message = "Dry run: would retire it now: "
		}
		if plans[e.Node.UID] = p; a.dryRun[e.Node.UID] != p {
			a.events.Emit(e.Node, e.Event(fleet.ReasonDryRun, message+e.Note))
		}
	}
	a.dryRun = plans
}
