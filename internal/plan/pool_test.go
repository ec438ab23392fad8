package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"node-recycler/internal/fleet"
)

func starts(res *Result) (all []string) {
	for _, e := range res.Entries {
		all = append(all, e.Start.Format("Mon 15:04"))
	}
	return all
}

func TestHowAPoolIsSpaced(t *testing.T) {
	for _, c := range []struct {
		name, whitelist, now string
		nodes                []*fleet.Node
		want                 []string
	}{
		{"three nodes of 21 hours", "", "Mon 12:00", nodes(3, on("Sun 15:00"), 0), []string{"Mon 13:50", "Mon 14:20", "Mon 14:50"}},
		{"the gap shrinks to fit", "", "Mon 14:00", nodes(4, on("Sun 15:00"), 0), []string{"Mon 14:05", "Mon 14:20", "Mon 14:35", "Mon 14:50"}},
		{"overdue nodes queue by deadline", "22:00-02:00", "Mon 21:00", nodes(3, on("Sun 12:00"), -time.Hour), []string{"Mon 22:10", "Mon 22:05", "Mon 22:00"}},
	} {
		if diff := cmp.Diff(c.want, starts(planAt(settingsWith(t, c.whitelist, ""), on(c.now), fleet.Ledger{}, c.nodes...))); diff != "" {
			t.Errorf("%s (-want +got):\n%s", c.name, diff)
		}
	}
}

func TestZonesTakeTurns(t *testing.T) {
	all := nodes(9, on("Mon 10:00"), time.Second)
	for i, n := range all {
		n.Zone = "abc"[i/3 : i/3+1]
	}
	entries := planAt(settingsWith(t, "", ""), on("Mon 12:00"), fleet.Ledger{}, all...).Entries
	slices.SortFunc(entries, func(a, b Entry) int { return a.Start.Compare(b.Start) })
	order := ""
	for _, e := range entries {
		order += e.Node.Zone
	}
	if order != "abcabcabc" {
		t.Errorf("the zones go in the order %s", order)
	}
}

func TestWhoIsAdmitted(t *testing.T) {
	awaited := func(due string) fleet.Ledger {
		return fleet.Ledger{Replacements: []fleet.Replacement{{Node: "gone", Pool: "pool", Zone: "a", Since: on("Mon 21:40"), Due: on(due)}}}
	}
	paused := fleet.Ledger{Steering: fleet.Steering{Paused: true}}
	const first, second, last = "n00000", "n00001", "n00009"
	for _, c := range []struct {
		name   string
		ledger fleet.Ledger
		last   change
		input  func(*Input)
		want   []string
	}{
		{name: "earliest deadline first", want: []string{first, second}},
		{name: "another's cordon uses budget", last: func(_ *Settings, n *fleet.Node) { n.Cordoned = true }, want: []string{first}},
		{name: "so does the autoscaler", last: func(_ *Settings, n *fleet.Node) { n.Removing = true }, want: []string{first}},
		{name: "a node that is out costs nothing more", last: func(_ *Settings, n *fleet.Node) { n.Ready = false }, want: []string{first, last}},
		{name: "another pool has its own", want: []string{first, second, last},
			last: func(s *Settings, n *fleet.Node) { n.Pool, s.ClusterMaxUnavailable = "other", Share{Value: 3} }},
		{name: "but shares the cluster's", last: func(_ *Settings, n *fleet.Node) { n.Pool = "other" }, want: []string{first, second}},
		{name: "a cordon in flight uses budget", input: func(in *Input) { in.Findings = map[string]Findings{first: {Starting: true}} }, want: []string{second}},
		{name: "a node that fails does not", want: []string{second, "n00002"},
			input: func(in *Input) {
				in.Findings = map[string]Findings{first: {StartFailure: Failure{Kind: fleet.Expiry, RetryAt: on("Mon 22:01"), Why: "no"}}}
			}},
		{name: "an awaited replacement does", ledger: awaited("Mon 22:01"), want: []string{first}},
		{name: "a late one halts the pool", ledger: awaited("Mon 22:00")},
		{name: "but not a request for now", ledger: awaited("Mon 22:00"), last: asked(true), want: []string{last}},
		{name: "a pause holds even that", ledger: paused, last: asked(true)},
		{name: "and repair", ledger: paused, last: unreachableSince("Mon 20:00")},
		{name: "but not a spot notice", ledger: paused, last: noticed(fleet.SpotITN, ""), want: []string{last}},
		{name: "nor an event whose time has come", ledger: paused, last: noticed(fleet.ScheduledEvent, "Mon 22:09"), want: []string{last}},
		{name: "a pause runs out", ledger: fleet.Ledger{Steering: fleet.Steering{Paused: true, Until: on("Mon 22:00")}}, want: []string{first, second}},
		{name: "a damaged ledger holds", ledger: fleet.Ledger{Damage: "unreadable"}},
		{name: "a stale cache holds", input: func(in *Input) { in.Stale = true }},
	} {
		s, all := settingsWith(t, "22:00-02:00", ""), nodes(10, on("Sun 12:00"), time.Minute)
		s.Default.MaxUnavailable = Share{Value: 2}
		if c.last != nil {
			c.last(s, all[9])
		}
		in := Input{Snapshot: fleet.Snapshot{Nodes: all, Ledger: c.ledger}, Now: on("Mon 22:00")}
		if c.input != nil {
			c.input(&in)
		}
		if diff := cmp.Diff(c.want, going(Plan(s, in))); diff != "" {
			t.Errorf("%s (-want +got):\n%s", c.name, diff)
		}
	}
}

func TestWhenRepairIsBlocked(t *testing.T) {
	for _, c := range []struct {
		name                        string
		size, pools, long, recently int
		limit                       Share
		want                        int
	}{
		{"one of four", 4, 1, 1, 0, Share{20, true}, 1},
		{"two of four", 4, 1, 2, 0, Share{20, true}, 0},
		{"those within their toleration count", 4, 1, 1, 1, Share{20, true}, 0},
		{"the threshold can be raised", 4, 1, 2, 0, Share{50, true}, 2},
		{"three quarters of a cluster of small pools", 8, 8, 6, 0, Share{20, true}, 0},
		{"a whole cluster, whatever the threshold", 4, 1, 4, 0, Share{100, true}, 0},
	} {
		s, all := settingsWith(t, "", ""), nodes(c.size, on("Mon 10:00"), 0)
		s.Default.Repair.MaxUnhealthy = c.limit
		for i, n := range all {
			n.Pool = fmt.Sprint(i % c.pools)
			if i < c.long {
				unreachableSince("Mon 11:00")(s, n)
			} else if i < c.long+c.recently {
				unreachableSince("Mon 11:59")(s, n)
			}
		}
		res := planAt(s, on("Mon 12:00"), fleet.Ledger{}, all...)
		if got, warning := len(going(res)), warned(res, fleet.ReasonRepairBlocked); got != c.want || (warning == "") != (c.want > 0) {
			t.Errorf("%s: %d are repaired, want %d; the warning is %q", c.name, got, c.want, warning)
		}
	}
}

func TestAPoolThatCannotFitIsToldWhatToChange(t *testing.T) {
	s := settingsWith(t, "02:00-03:00", "")
	s.Default.MaxUnavailable = Share{Value: 2}
	all := nodes(50, on("Mon 10:00"), 0)
	if got := warned(planAt(s, on("Mon 12:00"), fleet.Ledger{}, all...), fleet.ReasonPoolOverbooked); !strings.Contains(got, "raise MAX_UNAVAILABLE to 10") {
		t.Errorf("the advice is %q", got)
	}
	s.Default.MaxUnavailable = Share{Value: 10}
	if got := warned(planAt(s, on("Mon 12:00"), fleet.Ledger{}, all...), fleet.ReasonPoolOverbooked); got != "" {
		t.Errorf("after following the advice: %q", got)
	}
}

func TestEveryPlanKeepsTheRulesAndIsStable(t *testing.T) {
	hours := []string{"", "22:00-02:00", "Mon-Fri 09:00-17:00", "cron(0 */3 * * *) for 7m", "06:00-06:20; Tue"}
	rapid.Check(t, func(r *rapid.T) {
		s := settingsWith(t, rapid.SampledFrom(hours).Draw(r, "hours"), "")
		policy := &s.Default
		policy.MaxAge = rapid.SampledFrom([]time.Duration{0, 5 * time.Hour}).Draw(r, "maxAge")
		now := on("Mon 00:00").Add(time.Duration(rapid.IntRange(0, 7*86400).Draw(r, "now")) * time.Second)
		all := nodes(rapid.IntRange(1, 60).Draw(r, "nodes"), now, 0)
		for _, n := range all {
			n.State.VM.Started = now.Add(-time.Duration(rapid.IntRange(0, 86399).Draw(r, "age")) * time.Second)
			n.Zone = rapid.SampledFrom([]string{"a", "b"}).Draw(r, "zone")
		}
		res := planAt(s, now, fleet.Ledger{}, all...)
		if got := len(going(res)); got > res.Pools[0].Budget {
			r.Fatalf("%d go at once", got)
		}
		for i, e := range res.Entries {
			switch {
			case e.Start.IsZero() && !e.AtRisk, e.Missed && !e.Start.IsZero():
				r.Fatalf("%s has no start and no warning, or a start that it misses", e.Node.Name)
			case e.Start.IsZero():
			case !FitsWindow(policy.Calendar, policy.DrainTimeout, e.Start), e.Start.Before(now):
				r.Fatalf("%s starts outside the window, at %s", e.Node.Name, e.Start)
			case e.Start.Sub(e.Born()) < policy.MinAge, !e.Start.Before(e.Deadline):
				r.Fatalf("%s, born %s, starts at %s", e.Node.Name, e.Born(), e.Start)
			}
			all[i].State.Plan = e.Plan
		}
		for i, e := range planAt(s, now, fleet.Ledger{}, all...).Entries {
			if e.Plan != all[i].State.Plan {
				r.Fatalf("%s moved from %+v to %+v", e.Node.Name, all[i].State.Plan, e.Plan)
			}
		}
	})
}

// BenchmarkPlan plans one pool from nothing, and again once the starts are stored.
func BenchmarkPlan(b *testing.B) {
	for _, size := range []int{5000, 50000} {
		s, now := settingsWith(b, "", "08:00-18:00"), on("Tue 00:00")
		all := nodes(size, on("Mon 06:00"), 18*time.Hour/time.Duration(size))
		for i, n := range all {
			n.Zone = "abc"[i%3 : i%3+1]
		}
		for _, state := range []string{"new", "stored"} {
			in := Input{Snapshot: fleet.Snapshot{Nodes: all}, Now: now}
			b.Run(fmt.Sprintf("%d/%s", size, state), func(b *testing.B) {
				for b.Loop() {
					Plan(s, in)
				}
			})
			for i, e := range Plan(s, in).Entries {
				all[i].State.Plan = e.Plan
			}
		}
	}
}
