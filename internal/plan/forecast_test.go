package plan

import (
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

func cordoned(_ *Settings, n *fleet.Node) { n.Cordoned = true }

func TestWhichStartTheForecastShows(t *testing.T) {
	pausedUntil := func(until string) fleet.Ledger {
		return fleet.Ledger{Steering: fleet.Steering{Paused: true, Until: on(until)}}
	}
	for name, c := range map[string]struct {
		node, neighbour change
		ledger          fleet.Ledger
		start, risk     string
	}{
		"nothing holds it":                 {start: "Mon 11:50"},
		"a pause ends before the start":    {ledger: pausedUntil("Mon 11:00"), start: "Mon 11:50"},
		"a pause ends after the start":     {ledger: pausedUntil("Mon 11:52"), start: "Mon 11:52"},
		"a pause ends too late to drain":   {ledger: pausedUntil("Mon 11:58"), start: "Mon 11:58", risk: "paused. Run `node-recycler resume`"},
		"a pause ends after the deadline":  {ledger: pausedUntil("Mon 13:00"), risk: "paused"},
		"a pause has no end":               {ledger: pausedUntil(""), risk: "paused"},
		"the ConfigMap is damaged":         {ledger: fleet.Ledger{Damage: "bad"}, risk: "damaged"},
		"a neighbour is cordoned":          {neighbour: cordoned, risk: "b is cordoned by someone else. Uncordon"},
		"a neighbour is about to be fixed": {neighbour: unreachableSince("Mon 08:40"), start: "Mon 11:50"},
		"a neighbour has just stopped being Ready": {start: "Mon 11:50", neighbour: func(s *Settings, n *fleet.Node) {
			unreachableSince("Mon 08:59")(s, n)
			s.Default.Repair.Enabled = false
		}},
		"a neighbour is not Ready, and will not be repaired": {risk: "b is not Ready", neighbour: func(s *Settings, n *fleet.Node) {
			unreachableSince("Mon 08:40")(s, n)
			s.Default.Repair.Enabled = false
		}},
		"a neighbour is cordoned, but it may go over budget": {
			neighbour: cordoned, start: "Mon 11:50", node: func(s *Settings, _ *fleet.Node) { s.Default.RecycleOnMissedBudget = true },
		},
		"it is marked do-not-disrupt":       {node: func(_ *Settings, n *fleet.Node) { n.DoNotDisrupt = true }, risk: "do-not-disrupt. Remove the mark"},
		"it is postponed by two hours":      {node: func(_ *Settings, n *fleet.Node) { n.Postponed.For = 2 * time.Hour }, start: "Mon 11:50"},
		"it is postponed past its deadline": {node: func(_ *Settings, n *fleet.Node) { n.Postponed.For = 4 * time.Hour }, risk: "until Mon 2 Mar 13:00"},
	} {
		s, a, b := settingsWith(t, "", ""), node("a", on("Sun 12:00")), node("b", on("Mon 08:00"))
		if c.node != nil {
			c.node(s, a)
		}
		if c.neighbour != nil {
			c.neighbour(s, b)
		}
		res := planAt(s, on("Mon 09:00"), c.ledger, a, b)
		res.Warnings = slices.DeleteFunc(res.Warnings, func(w Warning) bool { return w.Node != a })
		e, risk := res.Entries[0], warned(res, fleet.ReasonNodeAtRisk)
		if !e.Start.Equal(on(c.start)) || e.AtRisk != (c.risk != "") || !strings.Contains(risk, c.risk) {
			t.Errorf("%s: it starts at %s (%s), with the warning %q", name, e.Start, e.Note, risk)
		}
	}
}

func TestAPostponedNodeDoesNotDelayTheForecastOfTheOthers(t *testing.T) {
	for name, c := range map[string]struct {
		change change
		kind   fleet.Kind
		start  string
	}{
		"it is postponed": {func(*Settings, *fleet.Node) {}, fleet.Expiry, "Thu 12:00"},
		"a scheduled event comes before the postponement ends": {noticed(fleet.ScheduledEvent, "Wed 12:00"), fleet.ScheduledEvent, "Wed 11:50"},
	} {
		s, a, b := settingsWith(t, "", ""), node("a", on("Sun 12:00")), node("b", on("Sun 15:00"))
		spot(s, a)
		spot(s, b)
		s.Default.MaxAge, a.Postponed.Until = day, on("Thu 12:00")
		c.change(s, a)
		res := planAt(s, on("Mon 09:00"), fleet.Ledger{}, a, b)
		if e := res.Entries[0]; e.Kind != c.kind || !e.Start.Equal(on(c.start)) {
			t.Errorf("%s: the postponed node has %s at %s (%s)", name, e.Kind, e.Start, e.Note)
		}
		if e := res.Entries[1]; !e.Start.Equal(on("Mon 14:55")) {
			t.Errorf("%s: the other node starts at %s (%s)", name, e.Start, e.Note)
		}
		s.Default.PrepareAhead = time.Hour
		if entries := planAt(s, on("Mon 13:55"), fleet.Ledger{}, a, b).Entries; entries[0].Taint || !entries[1].Taint {
			t.Errorf("%s: an hour before that, the postponed node's taint is %t, and the other's is %t", name, entries[0].Taint, entries[1].Taint)
		}
	}
}

func TestANodeThatAHoldKeepsPastItsLastWindowIsShownJustBeforeItsDeadline(t *testing.T) {
	s, n := settingsWith(t, "02:00-03:00", ""), node("a", on("Sun 12:00"))
	s.Default.RecycleOnMissedWindow, n.Postponed.Until = true, on("Mon 04:00")
	if e := planAt(s, on("Mon 01:00"), fleet.Ledger{}, n).Entries[0]; !e.Start.Equal(on("Mon 11:50")) {
		t.Errorf("it starts at %s (%s)", e.Start, e.Note)
	}
}

func TestAStoredStartIsKeptUntilASettingChanges(t *testing.T) {
	s, n := settingsWith(t, "", ""), node("a", on("Mon 08:00"))
	spot(s, n)
	noticed(fleet.ScheduledEvent, "Sat 12:00")(s, n)
	n.State.Plan = planAt(s, on("Mon 09:00"), fleet.Ledger{}, n).Entries[0].Plan
	n.State.Plan.Start = on("Fri 12:00")
	if e := planAt(s, on("Mon 09:00"), fleet.Ledger{}, n).Entries[0]; !e.Start.Equal(on("Fri 12:00")) {
		t.Errorf("under the same settings, it starts at %s", e.Start)
	}
	s.Notices.ScheduledEarly = true
	if e := planAt(s, on("Mon 09:00"), fleet.Ledger{}, n).Entries[0]; !e.StartNow {
		t.Errorf("with SCHEDULED_EVENT_START=early, it starts at %s", e.Start)
	}
}

func TestRepairCountsFromTheFirstUnhealthyStatus(t *testing.T) {
	s, all := settingsWith(t, "", ""), nodes(5, on("Mon 08:00"), 0)
	for _, since := range []string{"Mon 09:00", "Mon 09:20", "Mon 09:29"} {
		unreachableSince(since)(s, all[0])
		all[0] = s.Observe(all[0], on("Mon 08:00"), on(since))
	}
	if e := planAt(s, on("Mon 09:30"), fleet.Ledger{}, all...).Entries[0]; !e.StartNow || e.Kind != fleet.Unhealthy {
		t.Errorf("it starts at %s: %s", e.Start, e.Note)
	}
	all[0].Ready, all[0].Faults = true, nil
	if recovered := s.Observe(all[0], on("Mon 08:00"), on("Mon 09:31")); len(recovered.State.Unhealthy) > 0 {
		t.Errorf("a Ready node keeps %v", recovered.State.Unhealthy)
	}
}

func TestWhichNodesAreMarkedAhead(t *testing.T) {
	for name, c := range map[string]struct {
		now    string
		change change
		want   string // for each node: nothing, a taint, a cordon, or both
	}{
		"long before":                  {"Mon 07:00", nil, "---"},
		"the first start is 3h away":   {"Mon 07:50", nil, "c--"},
		"one node stays open":          {"Mon 09:30", nil, "cc-"},
		"the first start is near":      {"Mon 10:00", nil, "bc-"},
		"all starts are near":          {"Mon 10:49", nil, "bb-"},
		"a person has uncordoned it":   {"Mon 10:00", func(_ *Settings, n *fleet.Node) { n.State.AheadUndone = true }, "tcc"},
		"a Karpenter node":             {"Mon 10:00", func(_ *Settings, n *fleet.Node) { n.Karpenter = true }, "cc-"},
		"CORDON_AHEAD is off":          {"Mon 10:00", func(s *Settings, _ *fleet.Node) { s.Default.CordonAhead = 0 }, "t--"},
		"PREPARE_AHEAD is off as well": {"Mon 10:00", func(s *Settings, _ *fleet.Node) { s.Default.CordonAhead, s.Default.PrepareAhead = 0, 0 }, "---"},
	} {
		s, all := settingsWith(t, "", ""), nodes(3, on("Sun 12:00"), 0)
		if s.Default.PrepareAhead, s.Default.CordonAhead = time.Hour, 3*time.Hour; c.change != nil {
			c.change(s, all[0])
		}
		res, got := planAt(s, on(c.now), fleet.Ledger{}, all...), ""
		for _, e := range res.Entries {
			got += map[[2]bool]string{{false, false}: "-", {true, false}: "t", {false, true}: "c", {true, true}: "b"}[[2]bool{e.Taint, e.Cordon}]
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestOneSlowRetirementDoesNotChangeTheTurnaround(t *testing.T) {
	var ledger fleet.Ledger
	for i, seconds := range []int{999, 999, 200, 210, 5000, 190, 220, 205, 215, 195} {
		started := on("Mon 09:00").Add(time.Duration(i) * 2 * time.Hour)
		fresh := node("new", started.Add(time.Minute))
		ledger.Replacements = []fleet.Replacement{{Node: "old", UID: "uid-old", Pool: "pool", Zone: "a", Started: started, Since: started, Due: started.Add(90 * time.Minute)}}
		RecordReplacements(&ledger, []*fleet.Node{fresh}, started.Add(time.Duration(seconds)*time.Second))
		RecordReplacements(&ledger, []*fleet.Node{fresh}, started.Add(90*time.Minute))
	}
	if got := secondLongest(ledger.Turnarounds["pool"]); got != 220*time.Second {
		t.Errorf("the turnaround is %s, from %v", got, ledger.Turnarounds)
	}
}

func TestWhenAVMCountsAsLost(t *testing.T) {
	last := node("a", on("Mon 08:00"))
	unready, successor := *last, node("b", on("Mon 09:00"))
	unready.Ready = false
	answer := func(id, started string, running bool) fleet.VM {
		return fleet.VM{ID: id, Started: on(started), Running: running}
	}
	denied := fleet.ErrDenied
	for name, c := range map[string]struct {
		latest *fleet.Node
		vm     fleet.VM
		err    error
		now    string
		want   bool
	}{
		"it runs":                            {&unready, answer("vm-a", "Mon 08:00", true), nil, "Mon 09:00", false},
		"it runs without a Node":             {nil, answer("vm-a", "Mon 08:00", true), nil, "Mon 09:00", false},
		"it has stopped":                     {&unready, answer("vm-a", "Mon 08:00", false), nil, "Mon 09:00", true},
		"it was started again":               {&unready, answer("vm-a", "Mon 08:59", true), nil, "Mon 09:00", true},
		"it was rebuilt":                     {&unready, answer("vm-b", "Mon 08:59", true), nil, "Mon 09:00", true},
		"it is gone":                         {&unready, fleet.VM{}, fleet.ErrGone, "Mon 09:00", true},
		"unknown, and only not Ready":        {&unready, fleet.VM{}, denied, "Mon 09:00", false},
		"unknown, and not Ready at 24 hours": {&unready, fleet.VM{}, denied, "Tue 08:01", true},
		"unknown, and another Node has come": {successor, fleet.VM{}, denied, "Mon 09:00", true},
		"unknown, and its Node is gone":      {nil, fleet.VM{}, denied, "Mon 09:00", true},
	} {
		if got := Lost(last, c.latest, c.vm, c.err, on(c.now)); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestALateReplacementIsNotMeasured(t *testing.T) {
	started := on("Mon 09:00")
	ledger := fleet.Ledger{Replacements: []fleet.Replacement{{Node: "old", UID: "uid-old", Pool: "pool", Zone: "a", Started: started, Since: started, Due: on("Mon 09:15")}}}
	RecordReplacements(&ledger, []*fleet.Node{node("new", on("Mon 12:00"))}, on("Mon 12:01"))
	if len(ledger.Replacements) > 0 || len(ledger.Turnarounds) > 0 {
		t.Errorf("the ledger is %+v", ledger)
	}
}

func TestOfTwoMarksWithAnEndTheLaterCounts(t *testing.T) {
	s, n := settingsWith(t, "", ""), node("n", on("Mon 08:00"))
	n.Postponed = fleet.Postponement{For: time.Hour, Until: on("Mon 20:00")}
	n = s.Observe(n, on("Mon 08:00"), on("Mon 09:00"))
	if got := n.PostponedUntil(on("Mon 11:00")); !got.Equal(on("Mon 20:00")) {
		t.Errorf("with both marks, it ends at %s", got)
	}
	n.Postponed.Until = time.Time{}
	if got := n.PostponedUntil(on("Mon 11:00")); !got.Equal(on("Mon 10:00")) {
		t.Errorf("with the duration alone, it ends at %s", got)
	}
}

func TestADrainIsWarnedOfBeforeTheRealDeadlineOfAVMThatIsOlderThanItsNode(t *testing.T) {
	s, n := settingsWith(t, "", ""), node("n", on("Mon 08:00"))
	n.Cordoned, n.State.VM.Assumed = true, true
	n.State.Retirement = &fleet.Retirement{Phase: fleet.Draining, Kind: fleet.Expiry, Started: on("Tue 07:50")}
	for now, want := range map[string]bool{"Tue 07:57": false, "Tue 07:58": true} {
		if got := planAt(s, on(now), fleet.Ledger{}, n).Entries[0].AtRisk; got != want {
			t.Errorf("at %s, AtRisk is %t", now, got)
		}
	}
}

func TestADrainOnAVMThatWasNeverLookedUpIsAtRiskOnlyNearItsEstimatedDeadline(t *testing.T) {
	s, n := settingsWith(t, "", ""), node("n", on("Mon 08:00"))
	n.Created, n.Class, n.Cordoned = on("Mon 08:00"), fleet.Preemptible, true
	n.State = fleet.State{Retirement: &fleet.Retirement{Phase: fleet.Draining, Kind: fleet.ScheduledEvent, Started: on("Mon 09:00")}}
	for now, want := range map[time.Time]bool{on("Mon 09:01"): false, on("Tue 08:00").Add(-10 * time.Second): true} {
		if got := planAt(s, now, fleet.Ledger{}, n).Entries[0].AtRisk; got != want {
			t.Errorf("at %s, AtRisk is %t", now, got)
		}
	}
}
