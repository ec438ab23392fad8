package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

const critical = `severity="critical"`

var firing = fleet.Alerts{Firing: map[string][]string{critical: {"DatabaseDown"}}}

// softHolds each hold every planned retirement, from Monday 08:00 on and for an unknown or a long time.
var softHolds = map[string]struct {
	set func(*Input)
	why string
}{
	"an alert":          {func(in *Input) { in.Alerts = firing }, "the alert DatabaseDown is firing"},
	"unreadable alerts": {func(in *Input) { in.Alerts.Failure = "no answer" }, "the alerts cannot be read"},
	"a soft pause":      {func(in *Input) { in.Ledger.Steering = fleet.Steering{Paused: true, Soft: true} }, "paused with --soft"},
	"a roll's gap": {func(in *Input) {
		in.Ledger.Roll.Ended = on("Mon 08:00")
		for _, n := range in.Nodes {
			n.Request.Gap = 3 * day
		}
	}, "the gap after the roll's last node"},
}

func planUnder(s *Settings, set func(*Input), now string, nodes ...*fleet.Node) *Result {
	s.Default.HoldAlerts = critical
	in := Input{Snapshot: fleet.Snapshot{Nodes: nodes}, Now: on(now)}
	set(&in)
	return Plan(s, in)
}

func TestWhatASoftHoldHolds(t *testing.T) {
	rebalances := func(s *Settings, _ *fleet.Node) { s.Notices.Rebalance = true }
	forced := func(_ *Settings, n *fleet.Node) { n.Request.Force = true }
	failing := func(_ *Settings, n *fleet.Node) { n.Notices[0].Effect = fleet.Failing }
	for name, c := range map[string]struct {
		changes []change
		now     string
		held    bool
	}{
		"MAX_AGE":                                {[]change{spot, maxAge(time.Hour)}, "Mon 09:00", true},
		"MAX_AGE before the last safe start":     {[]change{maxAge(time.Hour)}, "Mon 11:49:59", true},
		"MAX_AGE at the last safe start":         {[]change{maxAge(time.Hour)}, "Mon 11:50", false},
		"an expiry that is late":                 {nil, "Mon 11:55", false},
		"an expiry whose deadline has passed":    {nil, "Mon 12:05", false},
		"a request":                              {[]change{spot, asked(false)}, "Mon 09:00", true},
		"a request with --force":                 {[]change{spot, asked(false), forced}, "Mon 09:00", true},
		"a request with --now":                   {[]change{spot, asked(true)}, "Mon 09:00", false},
		"a request, at the last safe start":      {[]change{asked(false)}, "Mon 11:50", false},
		"a repair":                               {[]change{spot, unreachableSince("Mon 08:00")}, "Mon 09:00", false},
		"a preemption":                           {[]change{spot, noticed(fleet.SpotITN, "Mon 09:02")}, "Mon 09:00", false},
		"a rebalance recommendation":             {[]change{spot, rebalances, noticed(fleet.Rebalance, "")}, "Mon 09:00", false},
		"the early drain of failing hardware":    {[]change{spot, noticed(fleet.ScheduledEvent, "Fri 12:00"), failing}, "Mon 09:00", false},
		"a scheduled event that is getting near": {[]change{spot, noticed(fleet.ScheduledEvent, "Mon 09:10")}, "Mon 09:00", false},
	} {
		for holdName, hold := range softHolds {
			s, n := settingsWith(t, "", ""), node("n", on("Sun 12:00"))
			for _, change := range c.changes {
				change(s, n)
			}
			e := planUnder(s, hold.set, c.now, n).Entries[0]
			if e.StartNow == c.held || c.held != strings.Contains(e.Note, hold.why) {
				t.Errorf("%s, with %s: want held %t, and got %q", name, holdName, c.held, e.Note)
			}
		}
	}
}

func TestASoftHoldStopsNoDrain(t *testing.T) {
	for name, hold := range softHolds {
		s, n := settingsWith(t, "", ""), node("n", on("Sun 12:00"))
		s.Default.HoldAlerts, s.Default.MaxAge = critical, time.Hour
		n.Cordoned, n.State.Owned.Cordon = true, true
		n.State.Retirement = &fleet.Retirement{Phase: fleet.Draining, Kind: fleet.Expiry, Started: on("Mon 09:00")}
		in := Input{Snapshot: fleet.Snapshot{Nodes: []*fleet.Node{n}}}
		hold.set(&in)
		changes := Changes{Now: on("Mon 09:01"), Facts: Facts{Ledger: in.Ledger, Alerts: in.Alerts}, Nodes: []Change{{Node: n}}}
		if stop := NewPlanner(s, true).Update(changes).Cluster.Terms(n, in.Ledger.Steering, changes.Now).Stop; stop.Stopped() {
			t.Errorf("%s stops the drain: %s", name, stop)
		}
	}
}

func TestHeldNodesGoFarEnoughApartForTheSlowestRetirement(t *testing.T) {
	for name, c := range map[string]struct {
		measured int64
		minGap   time.Duration
		want     []string
	}{
		"DRAIN_TIMEOUT and REPLACEMENT_TIMEOUT":          {0, time.Hour, []string{"Mon 11:10", "Mon 11:30", "Mon 11:50"}},
		"quick retirements do not shorten that":          {60, time.Hour, []string{"Mon 11:10", "Mon 11:30", "Mon 11:50"}},
		"twice as long as slow ones":                     {900, time.Hour, []string{"Mon 10:50", "Mon 11:20", "Mon 11:50"}},
		"starts that are closer than that are not moved": {0, 15 * time.Minute, []string{"Mon 11:20", "Mon 11:35", "Mon 11:50"}},
	} {
		s := settingsWith(t, "", "")
		s.Default.MinGap = c.minGap
		res := planUnder(s, func(in *Input) {
			in.Alerts, in.Ledger.Turnarounds = firing, map[string][]int64{"pool": {c.measured}}
		}, "Mon 08:00", nodes(3, on("Sun 12:00"), 0)...)
		for i, e := range res.Entries {
			if !e.Start.Equal(on(c.want[i])) || e.AtRisk {
				t.Errorf("%s: %s starts at %s (%s), want %s", name, e.Node.Name, e.Start, e.Note, c.want[i])
			}
		}
	}
}

func TestAHeldNodeGetsItsRoomBeforeTheHoldGivesWay(t *testing.T) {
	for now, want := range map[string]bool{"Mon 11:39:59": false, "Mon 11:40": true} {
		s := settingsWith(t, "", "")
		s.Default.MaxAge, s.Default.MakeRoom, s.Default.RoomTimeout = time.Hour, true, 10*time.Minute
		res := planUnder(s, func(in *Input) { in.Alerts, in.Prepares = firing, true }, now, node("n", on("Sun 12:00")))
		if e := res.Entries[0]; e.MakeRoom != want {
			t.Errorf("at %s, want room %t: %s", now, want, e.Note)
		}
	}
}

func TestAnAlertHoldsOnlyThePoolsWhoseMatchersItMatches(t *testing.T) {
	s, all := settingsWith(t, "", ""), nodes(3, on("Sun 12:00"), 0)
	s.Default.MaxAge, s.ClusterMaxUnavailable = time.Hour, Share{Value: 3}
	other, none := s.Default, s.Default
	other.HoldAlerts = `team="db"`
	s.Overrides = map[string]*Policy{"other": &other, "none": &none}
	all[1].Pool, all[1].Scope.Override, all[2].Pool, all[2].Scope.Override = "other", "other", "none", "none"

	res := planUnder(s, func(in *Input) { in.Alerts = firing }, "Mon 09:00", all...)
	if got := going(res); !slices.Equal(got, []string{"n00001", "n00002"}) {
		t.Errorf("%v start", got)
	}
	if !res.Entries[1].AskAlerts || res.Entries[2].AskAlerts {
		t.Error("the alerts are to be read again before a cordon only if one could hold it")
	}
	if got := warned(res, fleet.ReasonHeldByAlert); !strings.HasPrefix(got, "Planned retirements wait in pool pool, because the alert DatabaseDown is firing.") {
		t.Errorf("the warning is %q", got)
	}
	for _, pool := range res.Pools {
		if pool.HeldByAlert != (pool.Name == "pool") {
			t.Errorf("pool %s: HeldByAlert is %t", pool.Name, pool.HeldByAlert)
		}
	}
}

func TestAPoolCanHaveAHardAndASoftPause(t *testing.T) {
	hard := fleet.Steering{Paused: true, Pool: "pool", At: on("Mon 08:00"), Until: on("Mon 13:00")}
	both := func(in *Input) { in.Ledger.Steering = fleet.Steering{Paused: true, Soft: true}.With(hard) }
	if e := planUnder(settingsWith(t, "", ""), both, "Mon 11:55", node("n", on("Sun 12:00"))).Entries[0]; e.StartNow || !e.AtRisk {
		t.Errorf("the hard pause does not hold: %s", e.Note)
	}
}

func TestTheForecastOfARoll(t *testing.T) {
	s, all := settingsWith(t, "", ""), nodes(4, on("Sun 12:00"), 0)
	s.Default.MaxUnavailable = Share{Value: 1}
	for _, n := range all[:3] {
		n.State.VM.Class, n.Request = fleet.Spot, fleet.Request{ID: "roll", Roll: true, Gap: 2 * time.Hour}
	}
	ledger := fleet.Ledger{Turnarounds: map[string][]int64{"pool": {600}}}
	res := planAt(s, on("Mon 09:00"), ledger, all...)
	// The node that is not part of the roll goes in one of its gaps.
	for i, want := range []string{"Mon 09:00", "Mon 11:10", "Mon 13:20", "Mon 11:50"} {
		if e := res.Entries[i]; !e.Start.Equal(on(want)) || e.AtRisk {
			t.Errorf("%s starts at %s (%s), want %s", e.Node.Name, e.Start, e.Note, want)
		}
	}
	if want := (Roll{Request: all[0].Request, Left: 3, Ends: on("Mon 13:30")}); !slices.Equal(res.Rolls, []Roll{want}) {
		t.Errorf("the rolls are %+v", res.Rolls)
	}

	all[2].DoNotDisrupt = true
	if got := fmt.Sprint(planAt(s, on("Mon 09:00"), ledger, all...).Rolls); got != fmt.Sprint([]Roll{{Request: all[0].Request, Left: 3, Held: 1}}) {
		t.Errorf("with a node that is left alone, the rolls are %s", got)
	}
}

func TestOneNodeOfARollGetsRoomAndStartsWhateverTheBudget(t *testing.T) {
	s, all := settingsWith(t, "", ""), nodes(3, on("Sun 12:00"), 0)
	s.Default.MaxUnavailable, s.Default.MakeRoom, s.Default.RoomTimeout = Share{Value: 3}, true, 10*time.Minute
	for _, n := range all {
		n.Request = fleet.Request{ID: "roll", Gap: time.Minute}
	}
	in := Input{Snapshot: fleet.Snapshot{Nodes: all}, Now: on("Mon 09:00")}
	if got := going(Plan(s, in)); len(got) != 1 {
		t.Errorf("%v start", got)
	}
	in.Prepares = true
	if got := slices.DeleteFunc(Plan(s, in).Entries, func(e Entry) bool { return !e.MakeRoom }); len(got) != 1 {
		t.Errorf("%d nodes get room", len(got))
	}
}

func TestARequestThatIsHeldNamesItsHoldOnce(t *testing.T) {
	s, n := settingsWith(t, "", ""), node("n", on("Sun 12:00"))
	s.Default.MaxAge = 20 * time.Hour
	asked(false)(s, n)
	e := planUnder(s, softHolds["an alert"].set, "Mon 06:00", n).Entries[0]
	if e.Note != "waiting: the alert DatabaseDown is firing; it goes at its last safe start if that lasts" || !e.Start.Equal(on("Mon 11:50")) {
		t.Errorf("it starts at %s: %s", e.Start, e.Note)
	}
}

func TestANodeThatCanWaitLeavesTheBudgetToOneThatCannot(t *testing.T) {
	for now, starts := range map[string]bool{"Mon 11:40": true, "Mon 11:41": false, "Mon 11:50": true} {
		s, all := settingsWith(t, "", ""), nodes(2, on("Sun 12:00"), 0)
		all[0].Postponed.Until = on("Mon 11:55")
		spot(s, all[1])
		asked(false)(s, all[1])
		if e := planAt(s, on(now), fleet.Ledger{}, all...).Entries[1]; e.StartNow != starts {
			t.Errorf("at %s: %s", now, e.Note)
		}
	}
}

func TestNodesThatWereHeldPastTheirWindowArePlannedAgainAtTheSlowestPace(t *testing.T) {
	s, all := settingsWith(t, "", ""), nodes(6, on("Sun 13:10"), 0)
	s.Default.Preferred = settingsWith(t, "", "10:00-12:00").Default.Calendar
	for _, n := range all {
		n.State.Plan = fleet.Plan{Kind: fleet.Expiry, Start: on("Mon 09:00"), For: on("Mon 13:10")}
	}
	for range 2 { // The second time, the new starts are stored.
		var starts []time.Time
		for i, e := range planUnder(s, softHolds["an alert"].set, "Mon 10:00", all...).Entries {
			all[i].State.Plan, starts = e.Plan, append(starts, e.Plan.Start)
		}
		if slices.SortFunc(starts, time.Time.Compare); !starts[0].Equal(on("Mon 11:20")) || starts[5].After(on("Mon 13:00")) {
			t.Errorf("the starts are %v", starts)
		}
	}
}

func TestTheHeldNodesOfSeveralPoolsTakeTurnsInTheClustersBudget(t *testing.T) {
	s, all := settingsWith(t, "", ""), nodes(3, on("Sun 12:00"), 0)
	s.Default.MaxAge, s.ClusterMaxUnavailable = 20*time.Hour, Share{Value: 1}
	for _, n := range all {
		n.Pool = n.Name
	}
	var starts []time.Time
	for _, e := range planUnder(s, softHolds["an alert"].set, "Mon 06:00", all...).Entries {
		starts = append(starts, e.Start)
	}
	if slices.SortFunc(starts, time.Time.Compare); !slices.Equal(starts, []time.Time{on("Mon 11:10"), on("Mon 11:30"), on("Mon 11:50")}) {
		t.Errorf("the starts are %v", starts)
	}
}

func TestAScheduledEventKeepsToTheCalendarWhileTheExpiryBeforeItIsHeld(t *testing.T) {
	s, n := settingsWith(t, "09:00-17:00", ""), node("n", on("Sun 12:00"))
	for _, change := range []change{spot, maxAge(time.Hour), noticed(fleet.ScheduledEvent, "Tue 03:00")} {
		change(s, n)
	}
	if e := planUnder(s, softHolds["an alert"].set, "Mon 16:54", n).Entries[0]; !e.StartNow || e.IgnoresCalendar {
		t.Errorf("it starts at %s: %s", e.Start, e.Note)
	}
}

func TestANodeThatHasFailedLetsTheRestOfItsRollGoFirst(t *testing.T) {
	s, all := settingsWith(t, "", ""), nodes(2, on("Sun 12:00"), time.Hour)
	for _, n := range all {
		n.Request = fleet.Request{ID: "roll", Gap: 8 * time.Hour}
	}
	all[0].State.FailedAttempt = &fleet.FailedAttempt{Count: 1, Kind: fleet.Manual, At: on("Mon 01:00"), Request: "roll"}
	if got := going(planAt(s, on("Mon 09:00"), fleet.Ledger{}, all...)); !slices.Equal(got, []string{all[1].Name}) {
		t.Errorf("%v start", got)
	}
}

func TestARollHasNoEndWhileItsReplacementIsLate(t *testing.T) {
	n := node("n", on("Sun 12:00"))
	n.State.VM.Class, n.Request = fleet.Spot, fleet.Request{ID: "roll", Gap: time.Minute}
	late := fleet.Replacement{Node: "gone", Pool: "other", HasGap: true, Since: on("Mon 08:00"), Due: on("Mon 08:15")}
	res := planAt(settingsWith(t, "", ""), on("Mon 09:00"), fleet.Ledger{Replacements: []fleet.Replacement{late}}, n)
	if e := res.Entries[0]; !e.Held() || !strings.Contains(e.Note, "is late") || res.Rolls[0].Held != 1 {
		t.Errorf("it starts at %s (%s), and the roll is %+v", e.Start, e.Note, res.Rolls)
	}
}
