package plan

import (
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// withRule adds a row to the table of holds until the test ends. It holds the node that is named "held".
func withRule(t *testing.T, appliesTo scope, hold Hold) {
	before := rules
	t.Cleanup(func() { rules = before })
	rules = append(slices.Clone(rules), rule{appliesTo, func(s *Subject) *Hold {
		if s.Node.Name != "held" {
			return nil
		}
		return new(hold)
	}})
}

func TestOneRowInTheTableIsObeyedByAdmissionTheForecastAndTheGuards(t *testing.T) {
	for name, c := range map[string]struct {
		hold Hold
		// start is what the plan shows at 09:00. The node's own start is at 11:50, and its deadline at 12:00.
		start                     string
		atRisk, admitted, stopped bool
	}{
		"it has no known end":      {hold: Hold{}, atRisk: true},
		"it stops drains":          {hold: Hold{StopsDrain: true}, atRisk: true, stopped: true},
		"it ends before the start": {hold: Hold{Until: on("Mon 11:00"), StopsDrain: true}, start: "Mon 11:50", admitted: true},
		"it ends after the start":  {hold: Hold{Until: on("Mon 11:53")}, start: "Mon 11:53"},
		"it is soft":               {hold: Hold{Soft: true, StopsDrain: true}, start: "Mon 11:50", admitted: true},
		"it is brief":              {hold: Hold{Effect: DelaysBriefly}, start: "Mon 11:50"},
		"it leaves the node alone": {hold: Hold{Effect: NoStart}, atRisk: true},
		"it makes the start fail":  {hold: Hold{Effect: FailsStart}, atRisk: true, admitted: true},
	} {
		t.Run(name, func(t *testing.T) {
			c.hold.Why, c.hold.Fix = "a backup is running", "End the backup"
			withRule(t, ourChoice, c.hold)
			s, n := settingsWith(t, "", ""), node("held", on("Sun 12:00"))

			res := planAt(s, on("Mon 09:00"), fleet.Ledger{}, n)
			e, risk := res.Entries[0], warned(res, fleet.ReasonNodeAtRisk)
			if !e.Start.Equal(on(c.start)) || strings.HasSuffix(risk, "a backup is running. End the backup") != c.atRisk {
				t.Errorf("the forecast is %s (%s), with the warning %q", e.Start, e.Note, risk)
			}
			e = planAt(s, on("Mon 11:51"), fleet.Ledger{}, n).Entries[0]
			if e.StartNow != c.admitted || strings.Contains(e.Note, "a backup is running") == c.admitted {
				t.Errorf("when it is due, StartNow is %t: %s", e.StartNow, e.Note)
			}
			n.Cordoned, n.State.Owned.Cordon = true, true
			n.State.Retirement = &fleet.Retirement{Phase: fleet.Draining, Kind: fleet.Expiry, Started: on("Mon 11:50")}
			if stop := NewPlanner(s, true).cluster.Terms(n, fleet.Steering{}, on("Mon 11:51")).Stop; stop.Stopped() != c.stopped {
				t.Errorf("the drain's guards say %q", stop)
			}
		})
	}
}

func TestWhichRetirementsEachScopeHolds(t *testing.T) {
	failing := func(s *Settings, n *fleet.Node) {
		noticed(fleet.ScheduledEvent, "Fri 12:00")(s, n)
		n.Notices[0].Effect = fleet.Failing
	}
	retirements := []struct {
		name   string
		change change
	}{
		{"expiry", maxAge(time.Hour)},
		{"recycle", asked(false)},
		{"now", asked(true)},
		{"force", func(_ *Settings, n *fleet.Node) { n.Request = fleet.Request{ID: "request", Force: true} }},
		{"repair", unreachableSince("Mon 08:00")},
		{"failing", failing},
		{"event", func(s *Settings, n *fleet.Node) {
			noticed(fleet.ScheduledEvent, "Fri 12:00")(s, n)
			s.Notices.ScheduledEarly = true
		}},
		{"imminent", noticed(fleet.ScheduledEvent, "Mon 09:05")},
		{"spot", noticed(fleet.SpotITN, "")},
	}
	for appliesTo, want := range map[scope]string{
		everyKind:    "expiry recycle now force repair failing event imminent spot",
		notUrgent:    "expiry recycle now force repair failing event",
		optional:     "expiry recycle now force repair",
		ourChoice:    "expiry recycle now force repair failing",
		withinBudget: "expiry recycle force failing",
		voluntary:    "expiry recycle now failing",
	} {
		t.Run(want, func(t *testing.T) {
			withRule(t, appliesTo, Hold{Why: "a backup is running"})
			var held []string
			for _, r := range retirements {
				s, n := settingsWith(t, "", ""), node("held", on("Mon 07:00"))
				spot(s, n)
				r.change(s, n)
				if !planAt(s, on("Mon 09:00"), fleet.Ledger{}, n).Entries[0].StartNow {
					held = append(held, r.name)
				}
			}
			if got := strings.Join(held, " "); got != want {
				t.Errorf("it holds %q", got)
			}
		})
	}
}

func TestARequestThatIsHeldUntilAfterTheNodesExpiryIsStillShown(t *testing.T) {
	withRule(t, voluntary, Hold{Why: "a backup is running", Until: on("Tue 00:00"), Soft: true})
	s, n := settingsWith(t, "", ""), node("held", on("Sun 12:00"))
	asked(false)(s, n)
	if e := planAt(s, on("Mon 09:00"), fleet.Ledger{}, n).Entries[0]; !e.Start.Equal(on("Mon 11:50")) || !strings.HasSuffix(e.Note, "MANUAL is waiting: a backup is running") {
		t.Errorf("it starts at %s: %s", e.Start, e.Note)
	}
}

func TestTheHoldThatLastsLongestIsShown(t *testing.T) {
	s, n := settingsWith(t, "", ""), node("n", on("Mon 08:00"))
	asked(false)(s, n)
	n.Postponed.Until = on("Mon 11:00")
	for pauseEnds, want := range map[string]string{"Mon 10:00": "marked do-not-disrupt until", "Mon 12:00": "paused", "": "paused"} {
		e := planAt(s, on("Mon 09:00"), fleet.Ledger{Steering: fleet.Steering{Paused: true, Until: on(pauseEnds)}}, n).Entries[0]
		if e.Hold == nil || !strings.HasPrefix(e.Hold.Why, want) {
			t.Errorf("with a pause until %q: %s", pauseEnds, e.Note)
		}
	}
}

func TestTheBackoffAfterAFailedStartCoversTheNodesOtherReasonsToGo(t *testing.T) {
	s, n := settingsWith(t, "", ""), node("n", on("Sun 12:00"))
	asked(false)(s, n)
	failed := Findings{StartFailure: Failure{Why: "no answer", Kind: fleet.Manual, RetryAt: on("Mon 11:51")}}
	in := Input{Snapshot: fleet.Snapshot{Nodes: []*fleet.Node{n}}, Now: on("Mon 11:50"), Findings: map[string]Findings{"n": failed}}
	if e := Plan(s, in).Entries[0]; e.StartNow {
		t.Errorf("it starts at once for %s", e.Kind)
	}
	noticed(fleet.ScheduledEvent, "Mon 12:00")(s, n)
	if e := Plan(s, in).Entries[0]; !e.StartNow || e.Kind != fleet.ScheduledEvent {
		t.Errorf("the scheduled event waits too: %s", e.Note)
	}
}
