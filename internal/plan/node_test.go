package plan

import (
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

func TestWhenOneNodeGoes(t *testing.T) {
	const evenings, notMornings = "02:30 - 03:30, 17:30 - 23:59 ", "00:00 - 01:30, 04:00 - 16:30 "
	failed := func(_ *Settings, n *fleet.Node) {
		n.State.FailedAttempt = &fleet.FailedAttempt{Count: 3, Kind: fleet.Expiry, At: on("Mon 11:50"), Why: "it timed out"}
	}
	for _, c := range []struct {
		name, whitelist, blacklist string
		born, now                  string
		changes                    []change

		kind        fleet.Kind
		start, note string
		begins      bool
	}{
		{name: "the drain ends a margin before the deadline", born: "Mon 10:00", now: "Mon 12:00", kind: fleet.Expiry, start: "Tue 09:50"},
		{name: "a node that is late starts at once", born: "Sun 12:04", now: "Mon 12:00", kind: fleet.Expiry, start: "Mon 12:00", begins: true},
		{name: "a node that is late starts when allowed", whitelist: "12:02-13:00", born: "Sun 12:04", now: "Mon 12:00", kind: fleet.Expiry, start: "Mon 12:02"},
		{name: "a VM that outlives its deadline goes when allowed", whitelist: "22:00-02:00", born: "Sun 09:00", now: "Mon 12:00", kind: fleet.Expiry, start: "Mon 22:00"},
		{name: "the drain fits the window", whitelist: "22:00-02:00", born: "Mon 10:00", now: "Mon 12:00", kind: fleet.Expiry, start: "Tue 01:53:55"},
		{name: "no start without room to drain", whitelist: "11:00-12:05", born: "Sun 13:00", now: "Mon 12:00", kind: fleet.Expiry, note: "no allowed start"},
		{name: "a window past midnight belongs to the day on which it starts", whitelist: "Mon-Fri 21:00-05:00", born: "Fri 03:05", now: "Sat 03:00", kind: fleet.Expiry, start: "Sat 03:00", begins: true},
		{name: "MIN_AGE outranks the window's end", whitelist: "11:00-12:10", born: "Mon 11:58", now: "Mon 12:00", changes: []change{maxAge(time.Hour)}, kind: fleet.Expiry, start: "Tue 11:00"},
		{name: "the Node's age is not the VM's", born: "Mon 10:00", now: "Mon 12:00", kind: fleet.Expiry, start: "Tue 09:50",
			changes: []change{func(_ *Settings, n *fleet.Node) { n.Created = n.Created.Add(-3 * day) }}},

		{name: "a stored start is kept", born: "Mon 10:00", now: "Mon 12:00", changes: []change{stored("Mon 23:00")}, kind: fleet.Expiry, start: "Mon 23:00"},
		{name: "a stored start that has passed in this window is due", born: "Mon 10:00", now: "Mon 12:00", changes: []change{stored("Mon 11:00")}, kind: fleet.Expiry, start: "Mon 11:00", begins: true},
		{name: "a stored start is not trusted in the afternoon", whitelist: evenings, blacklist: notMornings, born: "Sun 20:00", now: "Mon 15:27", changes: []change{stored("Mon 03:00")}, kind: fleet.Expiry, start: "Mon 19:50"},
		{name: "a stored start is not trusted in the morning", whitelist: evenings, blacklist: notMornings, born: "Sun 20:00", now: "Mon 10:24", changes: []change{stored("Mon 03:00")}, kind: fleet.Expiry, start: "Mon 19:50"},
		{name: "a stored start from another window is planned again", whitelist: evenings, born: "Sun 20:00", now: "Mon 17:30", changes: []change{stored("Mon 03:00")}, kind: fleet.Expiry, start: "Mon 19:50"},
		{name: "a stored start after the deadline is planned again", born: "Mon 10:00", now: "Mon 12:00", changes: []change{stored("Tue 09:58")}, kind: fleet.Expiry, start: "Tue 09:50"},
		{name: "a stored start is not used in a closed window", whitelist: "09:00-11:00", born: "Sun 20:00", now: "Mon 12:00", changes: []change{stored("Mon 10:00"), recycleMissed}, kind: fleet.Expiry, start: "Mon 19:50"},

		{name: "on a Friday a new node is left to the cloud", whitelist: "Mon-Fri 09:00-17:00", born: "Fri 10:00", now: "Fri 10:05", kind: fleet.Expiry, note: "would not live to the next window"},
		{name: "on a Friday an older node still goes", whitelist: "Mon-Fri 09:00-17:00", born: "Thu 20:00", now: "Fri 10:05", kind: fleet.Expiry, start: "Fri 16:53:55"},
		{name: "a missed window can be overridden by name", whitelist: "Mon-Fri 09:00-17:00", born: "Fri 10:00", now: "Fri 10:05", changes: []change{recycleMissed}, kind: fleet.Expiry, start: "Sat 09:50"},

		{name: "Spot has no deadline", born: "Sun 10:00", now: "Mon 12:00", changes: []change{spot}, note: "Spot VM has no 24 h limit"},
		{name: "MAX_AGE is aimed for", born: "Mon 10:00", now: "Mon 12:00", changes: []change{spot, maxAge(2 * day)}, kind: fleet.Expiry, start: "Wed 09:55"},
		{name: "MAX_AGE never misses", whitelist: "Sat", born: "Mon 10:00", now: "Mon 12:00", changes: []change{spot, maxAge(2 * day), recycleMissed}, kind: fleet.Expiry, start: "Sat 00:00"},
		{name: "MAX_AGE does not put off a deadline", born: "Mon 10:00", now: "Mon 12:00", changes: []change{maxAge(2 * day)}, kind: fleet.Expiry, start: "Tue 09:50"},
		{name: "a termination time is a deadline", born: "Mon 10:00", now: "Mon 12:00", kind: fleet.Expiry, start: "Wed 05:50",
			changes: []change{spot, func(_ *Settings, n *fleet.Node) { n.State.VM.Terminates = on("Wed 06:00") }}},
		{name: "after a failure the last start is taken", born: "Mon 10:00", now: "Mon 12:00", changes: []change{stored("Mon 11:45"), maxAge(time.Hour), failed}, kind: fleet.Expiry, start: "Tue 09:50", note: "it timed out"},
		{name: "without a deadline failures back off", born: "Mon 10:00", now: "Mon 12:00", changes: []change{spot, maxAge(time.Hour), failed}, kind: fleet.Expiry, start: "Mon 12:30"},

		{name: "another's cordon", born: "Sun 12:04", now: "Mon 12:00", changes: []change{func(_ *Settings, n *fleet.Node) { n.Cordoned = true }}, kind: fleet.Expiry, note: "cordoned by someone else"},
		{name: "do-not-disrupt", born: "Sun 12:04", now: "Mon 12:00", changes: []change{func(_ *Settings, n *fleet.Node) { n.DoNotDisrupt = true }}, kind: fleet.Expiry, note: "do-not-disrupt"},
		{name: "no group", born: "Sun 12:04", now: "Mon 12:00", changes: []change{func(_ *Settings, n *fleet.Node) { n.State.VM.Group = "" }}, kind: fleet.Expiry, note: "no group"},
		{name: "a new boot", born: "Sun 12:04", now: "Mon 12:00", changes: []change{func(_ *Settings, n *fleet.Node) { n.BootID = "other" }}, kind: fleet.Expiry, note: "not been looked up"},
		{name: "a later release's state", born: "Sun 12:04", now: "Mon 12:00", changes: []change{func(_ *Settings, n *fleet.Node) { n.NewerFormat = true }}, note: "later release"},
		{name: "not managed", born: "Sun 12:04", now: "Mon 12:00", changes: []change{unmanaged, asked(true)}, note: "NODE_SELECTOR"},
		{name: "filtered out", born: "Sun 12:04", now: "Mon 12:00", note: "FILTERS",
			changes: []change{noticed(fleet.SpotITN, ""), func(_ *Settings, n *fleet.Node) { n.Scope = fleet.Scope{} }}},

		{name: "a request waits for the window", whitelist: "22:00-02:00", born: "Mon 10:00", now: "Mon 12:00", changes: []change{asked(false)}, kind: fleet.Manual, start: "Mon 22:00"},
		{name: "a request for now does not", whitelist: "22:00-02:00", born: "Mon 11:59", now: "Mon 12:00", changes: []change{asked(true)}, kind: fleet.Manual, start: "Mon 12:00", begins: true},
		{name: "repair waits out the toleration", born: "Mon 10:00", now: "Mon 12:00", changes: []change{unreachableSince("Mon 11:40")}, kind: fleet.Unhealthy, start: "Mon 12:10"},
		{name: "a VM that has restarted gets the full toleration again", born: "Mon 11:59", now: "Mon 12:00", kind: fleet.Unhealthy, start: "Mon 12:29",
			changes: []change{unreachableSince("Mon 11:00"), func(_ *Settings, n *fleet.Node) { n.Created = on("Sun 12:00") }}},
		{name: "repair ignores windows", whitelist: "22:00-02:00", born: "Mon 10:00", now: "Mon 12:00", changes: []change{unreachableSince("Mon 11:00")}, kind: fleet.Unhealthy, start: "Mon 12:00", begins: true},
		{name: "repair can keep them", whitelist: "22:00-02:00", born: "Mon 10:00", now: "Mon 12:00", kind: fleet.Unhealthy, start: "Mon 22:00",
			changes: []change{unreachableSince("Mon 11:00"), func(s *Settings, _ *fleet.Node) { s.Default.Repair.KeepWindows = true }}},
		{name: "a condition has its own toleration", born: "Mon 10:00", now: "Mon 12:00", kind: fleet.Unhealthy, start: "Mon 12:05", note: "KernelDeadlock",
			changes: []change{func(s *Settings, n *fleet.Node) {
				s.Default.Repair.Enabled, s.Default.Repair.Conditions = true, []Toleration{{"KernelDeadlock", "True", 10 * time.Minute}, {"Disk", "True", 0}}
				n.Faults = []fleet.Fault{{Condition: "KernelDeadlock", Status: "True", Since: on("Mon 11:55")}, {Condition: "Disk", Status: "False"}}
			}}},

		{name: "a spot notice waits for nothing", whitelist: "22:00-02:00", born: "Mon 11:59", now: "Mon 12:00", changes: []change{unmanaged, noticed(fleet.SpotITN, "Mon 12:02")}, kind: fleet.SpotITN, start: "Mon 12:00", begins: true},
		{name: "an event is planned backwards", whitelist: "22:00-02:00", born: "Mon 10:00", now: "Mon 12:00", changes: []change{unmanaged, noticed(fleet.ScheduledEvent, "Fri 12:00")}, kind: fleet.ScheduledEvent, start: "Fri 01:53:55"},
		{name: "an event breaks the calendar to meet its time", whitelist: "22:00-02:00", born: "Mon 10:00", now: "Mon 12:00", changes: []change{unmanaged, noticed(fleet.ScheduledEvent, "Mon 15:00")}, kind: fleet.ScheduledEvent, start: "Mon 14:50"},
		{name: "an event can be planned forwards", whitelist: "22:00-02:00", born: "Mon 10:00", now: "Mon 12:00", kind: fleet.ScheduledEvent, start: "Mon 22:00",
			changes: []change{unmanaged, noticed(fleet.ScheduledEvent, "Fri 12:00"), func(s *Settings, _ *fleet.Node) { s.Notices.ScheduledEarly = true }}},
		{name: "an expiry comes before a later event", born: "Mon 10:00", now: "Mon 12:00", changes: []change{noticed(fleet.ScheduledEvent, "Fri 12:00")}, kind: fleet.Expiry, start: "Tue 09:50"},
		{name: "rebalance is opt-in", born: "Mon 10:00", now: "Mon 12:00", changes: []change{unmanaged, noticed(fleet.Rebalance, "")}, note: "not managed"},
		{name: "rebalance keeps to the calendar", whitelist: "22:00-02:00", born: "Mon 10:00", now: "Mon 12:00", kind: fleet.Rebalance, start: "Mon 22:00",
			changes: []change{unmanaged, noticed(fleet.Rebalance, ""), func(s *Settings, _ *fleet.Node) { s.Notices.Rebalance = true }}},
	} {
		t.Run(c.name, func(t *testing.T) {
			s, n := settingsWith(t, c.whitelist, c.blacklist), node("n", on(c.born))
			for _, change := range c.changes {
				change(s, n)
			}
			res := planAt(s, on(c.now), fleet.Ledger{}, n)
			e := res.Entries[0]
			if e.Kind != c.kind || !e.Start.Equal(on(c.start)) || e.StartNow != c.begins || !strings.Contains(e.Note, c.note) {
				t.Errorf("got %s at %s, go %t: %s\nwant %s at %s, go %t: %s", e.Kind, e.Start, e.StartNow, e.Note, c.kind, on(c.start), c.begins, c.note)
			}
			if missed := strings.HasPrefix(e.Note, "left to the cloud"); missed != e.Missed || missed != (warned(res, fleet.ReasonMissedWindow) != "") {
				t.Errorf("missed is %t, with the note %q and the warnings %v", e.Missed, e.Note, res.Warnings)
			}
			if next := nextUpdate(res.Settings, res.Now, res.Ledger, Findings{}, e.Node); e.Start.After(res.Now) && next.After(e.Start) {
				t.Errorf("would sleep until %s", next)
			}
		})
	}
}

func TestEstafettesAnnotation(t *testing.T) {
	for annotation, start := range map[string]string{
		"2026-03-02T23:00:00Z":        "Mon 23:00",
		"2026-03-03T00:00:00+01:00\n": "Mon 23:00",
		"2026-03-02T15:00:00Z":        "Tue 01:53:55", // outside the window
		"2026-03-03T23:00:00Z":        "Tue 01:53:55", // after the deadline
		"soon":                        "Tue 01:53:55",
	} {
		n := node("n", on("Mon 10:00"))
		n.State, n.Class, n.Legacy = fleet.State{}, fleet.Preemptible, annotation
		e := Preview(settingsWith(t, "22:00-02:00", ""), fleet.Snapshot{Nodes: []*fleet.Node{n}}, on("Mon 12:00")).Entries[0]
		if !e.Start.Equal(on(start)) || e.Node.Legacy != "" {
			t.Errorf("%q: got %s, leaving %q; want %s", annotation, e.Start, e.Node.Legacy, start)
		}
	}

	again, due := node("again", on("Mon 10:00")), node("due", on("Sun 12:04"))
	again.Legacy = "2026-03-02T23:00:00Z"
	res := Preview(settingsWith(t, "", ""), fleet.Snapshot{Nodes: []*fleet.Node{again, due}}, on("Mon 12:00"))
	if going(res) != nil || warned(res, fleet.ReasonEstafetteRunning) == "" {
		t.Errorf("while estafette runs, %v go, with the warnings %v", going(res), res.Warnings)
	}
}
