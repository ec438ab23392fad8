package killer

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/events"
)

// announcer turns what is new in a plan into events.
type announcer struct {
	events events.Recorder
	dryRun map[string]dryRunPlan // by Node UID
	// paused has the pools whose pauses are in force, and "" for the pause of all.
	paused []pause
}

type pause struct {
	pool string
	soft bool
}

// riskMemory is how long a NodeAtRisk is not repeated after the risk has ended. A forecast
// can go back and forth, for example while an upgrade cordons one node after another.
const riskMemory = time.Hour

type dryRunPlan struct {
	kind  fleet.Kind
	start time.Time
	begin bool
}

// announce reports new warnings and a pause or a resume. On a tick it also reports
// each node that is not due yet.
func (a *announcer) announce(res *plan.Result, tick bool) {
	a.announceWarnings(res)

	a.announcePauses(res.Ledger.Steering.InForce(res.Now))

	for i := 0; tick && i < len(res.Entries); i++ {
		if e := &res.Entries[i]; e.Start.After(res.Now) || e.Plan.Start.After(res.Now) {
			a.events.Emit(e.Node, e.Event(fleet.ReasonSkipped, "Not due yet"))
		}
	}
}

func (a *announcer) announcePauses(pauses []fleet.Steering) {
	before := a.paused
	a.paused = nil
	for _, s := range pauses {
		a.paused = append(a.paused, pause{s.Pool, s.Soft})
		message := "Paused: no voluntary work and no repair"
		if s.Soft {
			message = "Paused with --soft: each planned retirement waits until its last safe start"
		}
		if !slices.Contains(before, pause{s.Pool, s.Soft}) {
			a.events.Emit(nil, fleet.Event{Reason: fleet.ReasonPaused, Message: message + s.Details(), Pool: s.Pool, Deadline: s.Until})
		}
	}
	for _, ended := range before {
		if !slices.ContainsFunc(a.paused, func(p pause) bool { return p.pool == ended.pool }) {
			a.events.Emit(nil, fleet.Event{Reason: fleet.ReasonResumed, Message: "Resumed", Pool: ended.pool})
		}
	}
}

func (a *announcer) announceWarnings(res *plan.Result) {
	problems := make(map[events.Key]time.Duration, len(res.Warnings))
	for _, w := range res.Warnings {
		var memory time.Duration
		if w.Reason == fleet.ReasonNodeAtRisk {
			memory = riskMemory
		}
		problems[keyOf(w)] = memory
	}
	begun := a.events.Begun(problems)
	for _, w := range res.Warnings {
		if !begun[keyOf(w)] {
			continue
		}
		e := fleet.Event{Reason: w.Reason, Warning: true, Message: w.Message, Pool: w.Pool, Namespace: w.Namespace}
		if isRisk(w) {
			e.Kind, e.Source, e.Deadline = fleet.Expiry, fleet.SourceAge, w.Node.Deadline()
		}
		// A missed window is one of the risks, so it has both reasons. It is posted only once.
		a.events.Emit(w.Node, e)
		if w.Reason == fleet.ReasonMissedWindow {
			e.Reason, e.Transient = fleet.ReasonNodeAtRisk, true
			a.events.Emit(w.Node, e)
		}
	}
}

func isRisk(w plan.Warning) bool {
	return w.Reason == fleet.ReasonMissedWindow || w.Reason == fleet.ReasonNodeAtRisk
}

func keyOf(w plan.Warning) events.Key {
	key := events.Key{What: string(w.Reason) + "/" + w.Cause, Subject: w.Pool}
	switch {
	case isRisk(w): // the next VM on the same Node has a deadline of its own
		key.Subject += "/" + w.Node.Name + "/" + cmp.Or(w.Node.State.VM.ID, w.Node.UID)
	case w.Node != nil:
		key.Subject += "/" + w.Node.Name + "/" + w.Node.UID
	case w.Namespace != nil:
		key.Subject += "/" + w.Namespace.Name + "/" + w.Namespace.UID
	}
	return key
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
			p.start = e.Plan.Start // the forecast moves with the clock, because nothing is retired
		} else if e.StartNow {
			message = "Dry run: would retire it now: "
		}
		plans[e.Node.UID] = p
		if a.dryRun[e.Node.UID] != p {
			a.events.Emit(e.Node, e.Event(fleet.ReasonDryRun, message+e.Note))
		}
	}
	a.dryRun = plans
}
