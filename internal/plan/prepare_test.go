package plan

import (
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

func roomSettings(t *testing.T, hours string) *Settings {
	t.Helper()
	s := settingsWith(t, hours, "")
	s.Default.MakeRoom, s.Default.RoomTimeout, s.Default.PrepareAhead = true, 10*time.Minute, time.Hour
	return s
}

func planWith(s *Settings, now string, found Preparation, ledger fleet.Ledger, nodes ...*fleet.Node) *Result {
	return Plan(s, Input{Snapshot: fleet.Snapshot{Nodes: nodes, Ledger: ledger}, Now: on(now), Prepares: true, Findings: map[string]Findings{nodes[0].Name: {Preparation: found}}})
}

func stepsOf(e Entry) string {
	var steps []string
	for i, yes := range []bool{e.Estimate, e.MakeRoom, e.StartNow} {
		if yes {
			steps = append(steps, []string{"estimate", "room", "start"}[i])
		}
	}
	return strings.Join(steps, " ")
}

func TestWhenANodeIsPreparedAndHowLongItWaitsForRoom(t *testing.T) {
	since := func(text string) Preparation { return Preparation{Since: on(text)} }
	// The node's deadline is Monday 12:00, so its start is 11:50.
	for _, c := range []struct {
		name, hours, now string
		found            Preparation
		changes          []change
		otherBorn        string
		ledger           fleet.Ledger
		want, next       string
	}{
		{name: "long before", now: "Mon 10:00", next: "Mon 10:50"},
		{name: "PREPARE_AHEAD before", now: "Mon 10:50", want: "estimate", next: "Mon 11:40"},
		{name: "ROOM_TIMEOUT before", now: "Mon 11:40", want: "estimate room"},
		{name: "room does not start it early", now: "Mon 11:45", found: Preparation{Since: on("Mon 11:40"), Ready: true}, want: "estimate room"},
		{name: "no room does not start it late", now: "Mon 11:50", found: since("Mon 11:40"), want: "estimate room start"},
		{name: "a late wait may use half of SAFETY_MARGIN", now: "Mon 11:51", found: since("Mon 11:50"), want: "estimate room", next: "Mon 11:52:30"},
		{name: "and no more", now: "Mon 11:52:30", found: since("Mon 11:50"), want: "estimate room start"},
		{name: "room ends it", now: "Mon 11:51", found: Preparation{Since: on("Mon 11:50"), Ready: true}, want: "estimate room start"},
		{name: "so does another node's deadline", now: "Mon 11:51", found: since("Mon 11:50"), otherBorn: "Sun 12:10", want: "estimate room start"},
		{name: "a request waits ROOM_TIMEOUT", now: "Mon 09:00", changes: []change{asked(false)}, want: "estimate room", next: "Mon 09:10"},
		{name: "within its window", hours: "09:00-09:10", now: "Mon 09:00", changes: []change{spot, asked(false)}, want: "estimate room", next: "Mon 09:03:55"},
		{name: "a failed request holds no room during its backoff", now: "Mon 09:00", want: "estimate", next: "Mon 09:09", changes: []change{asked(false), func(_ *Settings, n *fleet.Node) {
			n.State.FailedAttempt = &fleet.FailedAttempt{Count: 1, Kind: fleet.Manual, At: on("Mon 09:00"), Request: n.Request.ID}
		}}},
		{name: "a request for now does not wait", now: "Mon 09:00", changes: []change{asked(true)}, want: "start"},
		{name: "nor a repair", now: "Mon 09:00", changes: []change{unreachableSince("Mon 08:00")}, want: "start"},
		{name: "nor a preemption", now: "Mon 09:00", changes: []change{noticed(fleet.SpotITN, "Mon 09:01")}, want: "start"},
		{name: "Karpenter's node gets no room", now: "Mon 11:50", changes: []change{func(_ *Settings, n *fleet.Node) { n.Karpenter = true }}, want: "estimate start"},
		{name: "a pause makes no room", now: "Mon 11:45", ledger: fleet.Ledger{Steering: fleet.Steering{Paused: true}}, want: "estimate"},
	} {
		s, all := roomSettings(t, c.hours), []*fleet.Node{node("a", on("Sun 12:00"))}
		if s.Default.MinGap = 0; c.otherBorn != "" {
			all = append(all, node("b", on(c.otherBorn)))
		}
		for _, change := range c.changes {
			change(s, all[0])
		}
		res := planWith(s, c.now, c.found, c.ledger, all...)
		next := nextUpdate(s, res.Now, c.ledger, Findings{Preparation: c.found}, all...)
		if got := stepsOf(res.Entries[0]); got != c.want || c.next != "" && !next.Equal(fleet.Earliest(on(c.next), res.Now.Add(forecastEvery))) {
			t.Errorf("%s: got %q until %s (%s), want %q until %s", c.name, got, next, res.Entries[0].Note, c.want, c.next)
		}
	}
}

func TestOnlyAsManyNodesGetRoomAsTheBudgetCanTake(t *testing.T) {
	s, all := roomSettings(t, ""), nodes(3, on("Mon 08:00"), 0)
	for _, n := range all {
		asked(false)(s, n)
	}
	for i, e := range planWith(s, "Mon 09:00", Preparation{}, fleet.Ledger{}, all...).Entries {
		if e.StartNow || e.MakeRoom != (i == 0) {
			t.Errorf("%s: %q (%s)", e.Node.Name, stepsOf(e), e.Note)
		}
	}
}

func TestANodeThatFailsToStartDoesNotKeepOthersFromGettingRoom(t *testing.T) {
	s, all := roomSettings(t, ""), nodes(2, on("Mon 08:00"), 0)
	for _, n := range all {
		asked(false)(s, n)
	}
	res := Plan(s, Input{
		Snapshot: fleet.Snapshot{Nodes: all}, Now: on("Mon 09:00"), Prepares: true,
		Findings: map[string]Findings{all[0].Name: {
			Preparation:  Preparation{Since: on("Mon 08:30")},
			StartFailure: Failure{Kind: fleet.Manual, RetryAt: on("Mon 09:01"), Why: "its VM is not running"},
		}},
	})
	if e := res.Entries[1]; !e.MakeRoom {
		t.Errorf("the second node: %s", e.Note)
	}
}

func TestANodeWhosePodsNeedLongerStartsEarlierWithinItsWindow(t *testing.T) {
	for hours, want := range map[string]string{"": "Mon 11:35", "11:45-13:00": "Mon 11:45"} {
		n := node("a", on("Sun 12:00"))
		n.State.Plan = fleet.Plan{Kind: fleet.Expiry, Start: on("Mon 11:50"), For: on("Mon 12:00")}
		if e := planWith(roomSettings(t, hours), "Mon 10:50", Preparation{Estimated: true, Needs: 20 * time.Minute}, fleet.Ledger{}, n).Entries[0]; !e.Start.Equal(on(want)) {
			t.Errorf("hours %q: it starts at %s (%s), want %s", hours, e.Start, e.Note, want)
		}
	}
}

func TestMovedPodsHoldTheBudgetButCostNoDeadline(t *testing.T) {
	settling := fleet.Ledger{Replacements: []fleet.Replacement{{Node: "old", Pool: "pool", By: "uid-new", Moved: []string{"web"}}}}
	for now, want := range map[string]string{"Mon 11:45": "estimate", "Mon 11:50": "estimate room", "Mon 11:52:30": "estimate room start"} {
		if e := planWith(roomSettings(t, ""), now, Preparation{Ready: true}, settling, node("a", on("Sun 12:00"))).Entries[0]; stepsOf(e) != want {
			t.Errorf("at %s: got %q (%s), want %q", now, stepsOf(e), e.Note, want)
		}
	}
}

func TestAnUnwantedExtraVMGoesAtOnceOnlyIfItIsEmpty(t *testing.T) {
	old, extra := node("old", on("Sun 23:00")), node("extra", on("Mon 08:00"))
	old.ProviderID = "gce://project/zone/gke-prod-web-5f1c9a02-b7rn"
	name := ExtraVMName(old)
	if extra.ProviderID = "gce://project/zone/" + name; !strings.HasPrefix(name, "gke-prod-web-5f1c9a02-r") || len(name) != len(old.VMName())+2 {
		t.Errorf("the extra VM is named %s", name)
	}
	ledger := fleet.Ledger{
		Steering: fleet.Steering{Paused: true},
		Surges:   []fleet.Surge{{Cloud: "gce", Group: "group", OldVM: old.VMName(), ExtraVM: name, Unwanted: on("Mon 08:30")}},
	}
	for _, empty := range []bool{true, false} {
		res := planWith(roomSettings(t, "22:00-23:00"), "Mon 09:00", Preparation{Estimated: true, Empty: empty}, ledger, extra, old)
		if e := res.Entries[0]; e.Kind != fleet.ExtraVM || e.StartNow != empty || res.Pools[0].Size != 1 || !strings.Contains(warned(res, fleet.ReasonNodeProblem), "too large") {
			t.Errorf("empty %t: %+v in %+v, with the warnings %v", empty, e, res.Pools[0], res.Warnings)
		}
	}
}

func TestAnExtraVMIsAMemberOnceTheOldNodeHasGone(t *testing.T) {
	extra, due := node("extra", on("Mon 08:00")), node("due", on("Sun 12:00"))
	extra.ProviderID, extra.Cordoned = "gce://project/zone/extra", true
	ledger := fleet.Ledger{Surges: []fleet.Surge{{Cloud: "gce", Group: "group", OldVM: "old", ExtraVM: "extra"}}}
	res := planWith(roomSettings(t, ""), "Mon 11:50", Preparation{}, ledger, due, extra)
	if pool := res.Pools[0]; pool.Size != 2 || res.Entries[0].StartNow {
		t.Errorf("the cordoned node does not use the budget of %+v: %+v", pool, res.Entries[0])
	}
}

func TestAnExtraVMThatStartsNowIsNotAtRisk(t *testing.T) {
	old, extra := node("old", on("Mon 01:00")), node("extra", on("Mon 08:00"))
	old.ProviderID, extra.ProviderID = "gce://p/a/old", "gce://p/a/extra"
	ledger := fleet.Ledger{Surges: []fleet.Surge{{Cloud: "gce", Group: "group", OldVM: "old", ExtraVM: "extra", Unwanted: on("Mon 08:30")}}}
	res := planAt(settingsWith(t, "", ""), on("Mon 09:00"), ledger, extra, old)
	if risk := warned(res, fleet.ReasonNodeAtRisk); !res.Entries[0].StartNow || risk != "" {
		t.Errorf("StartNow is %t, with the warning %q", res.Entries[0].StartNow, risk)
	}
}

func TestOneNodesSlowPodsDoNotBringForwardTheOtherZones(t *testing.T) {
	all := nodes(3, on("Sun 12:00"), 0)
	all[1].Zone, all[2].Zone = "b", "c"
	for _, e := range planWith(roomSettings(t, ""), "Mon 04:00", Preparation{Estimated: true, Needs: 7 * day}, fleet.Ledger{}, all...).Entries[1:] {
		if e.Plan.Start.Before(on("Mon 10:00")) {
			t.Errorf("%s starts at %s", e.Node.Name, e.Plan.Start)
		}
	}
}

func TestSlowPodsTakeANodeFurtherOutOfTheHoursOnlyIfThatGivesThemAllTheirTime(t *testing.T) {
	for needs, want := range map[time.Duration]string{20 * time.Minute: "Mon 11:35", 7 * day: "Mon 11:50"} {
		s := roomSettings(t, "02:00-03:00")
		s.Default.RecycleOnMissedWindow = true
		if e := planWith(s, "Mon 09:00", Preparation{Estimated: true, Needs: needs}, fleet.Ledger{}, node("a", on("Sun 12:00"))).Entries[0]; !e.Start.Equal(on(want)) {
			t.Errorf("if they need %s, it starts at %s", needs, e.Start)
		}
	}
}

func TestANewNodeThatMayBeInServiceDoesNotStartBeforeItCountsAsAReplacement(t *testing.T) {
	s, n := settingsWith(t, "", ""), node("new", on("Mon 09:00"))
	asked(false)(s, n)
	record := fleet.Replacement{Node: "old", Pool: "pool", Group: "group", Since: on("Mon 08:59"), Due: on("Mon 09:14"), Old: &fleet.OldNode{}}
	record.Old.DaemonSets = record.Old.DaemonSets.With("cni")
	if e := planAt(s, on("Mon 09:01"), fleet.Ledger{Replacements: []fleet.Replacement{record}}, n).Entries[0]; e.StartNow {
		t.Errorf("it starts: %s", e.Note)
	}
}

func TestPodsAreToldOfARetirementThatIsExpectedSoon(t *testing.T) {
	cordonOnly := func(s *Settings, _ *fleet.Node) { s.Notices.CordonOnly = true }
	postponed := func(_ *Settings, n *fleet.Node) { n.Postponed.Until = on("Mon 14:00") }
	for name, c := range map[string]struct {
		changes []change
		now     string
		want    bool
	}{
		"too early":                  {nil, "Mon 10:49:59", false},
		"PREPARE_AHEAD before":       {nil, "Mon 10:50", true},
		"a request":                  {[]change{spot, asked(false)}, "Mon 09:00", true},
		"a request that is held":     {[]change{spot, asked(false), postponed}, "Mon 09:00", false},
		"a scheduled event":          {[]change{spot, noticed(fleet.ScheduledEvent, "Mon 10:00")}, "Mon 09:00", true},
		"one that moves no pod":      {[]change{spot, cordonOnly, noticed(fleet.ScheduledEvent, "Mon 10:00")}, "Mon 09:00", false},
		"a repair may not be needed": {[]change{spot, unreachableSince("Mon 08:50")}, "Mon 09:00", false},
	} {
		s, n := settingsWith(t, "", ""), node("n", on("Sun 12:00"))
		s.Default.PrepareAhead, s.Default.MakeRoom, s.Default.RoomTimeout = time.Hour, true, 10*time.Minute
		for _, change := range c.changes {
			change(s, n)
		}
		e := Plan(s, Input{Snapshot: fleet.Snapshot{Nodes: []*fleet.Node{n}}, Now: on(c.now), Prepares: true}).Entries[0]
		if e.Announce != c.want || e.Announce && !e.Estimate {
			t.Errorf("%s: got %+v (%s)", name, e.Orders, e.Note)
		}
	}
}
