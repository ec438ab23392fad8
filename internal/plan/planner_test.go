package plan

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"node-recycler/internal/fleet"
)

// plannerOf returns a Planner that has made a forecast for ten nodes at 11:48, and has had their plans stored. The first is due at 11:50.
func plannerOf(t *testing.T) (*Planner, []*fleet.Node) {
	s, all := settingsWith(t, "", ""), nodes(10, on("Sun 12:00"), time.Hour)
	s.Default.PrepareAhead = time.Hour
	changes := Changes{Now: on("Mon 11:48")}
	for i, e := range planAt(s, changes.Now, fleet.Ledger{}, all...).Entries {
		all[i].State.Plan = e.Plan
		changes.Nodes = append(changes.Nodes, Change{Node: all[i]})
	}
	p := NewPlanner(s, true)
	p.Update(changes)
	return p, all
}

func edited(n *fleet.Node, edit func(*fleet.Node)) []Change {
	c := *n
	edit(&c)
	return []Change{{Node: &c}}
}

func TestARetirementThatGoesAsPlannedNeedsNoNewForecast(t *testing.T) {
	p, all := plannerOf(t)
	old, fresh := all[0], node("new", on("Mon 11:52"))
	awaited := fleet.Ledger{Replacements: []fleet.Replacement{{
		Node: old.Name, UID: old.UID, Instance: old.InstanceID, BootID: old.BootID, Pool: "pool", Group: "group", Since: on("Mon 11:51"), Due: on("Mon 12:06"),
	}}}
	draining := edited(old, func(n *fleet.Node) {
		n.Cordoned, n.State.Owned.Cordon, n.State.Plan = true, true, fleet.Plan{}
		n.State.Retirement = &fleet.Retirement{Phase: fleet.Draining, Kind: fleet.Expiry, Started: on("Mon 11:50")}
	})
	for _, step := range []struct {
		changes Changes
		out     int
		is      func(Entry) bool
	}{
		{Changes{Now: on("Mon 11:50")}, 0, func(e Entry) bool { return e.Node == old && e.StartNow }},
		{Changes{Now: on("Mon 11:50"), Nodes: []Change{{Node: old, Findings: Findings{Starting: true}}}}, 1, func(e Entry) bool { return e.Node == old && !e.StartNow }},
		{Changes{Now: on("Mon 11:50"), Nodes: draining}, 1, func(e Entry) bool { return e.Note == "draining" }},
		{Changes{Now: on("Mon 11:51"), Facts: Facts{Ledger: awaited}, Gone: []string{old.Name}}, 1, nil},
		{Changes{Now: on("Mon 11:52"), Facts: Facts{Ledger: awaited}, Nodes: []Change{{Node: fresh}}}, 0, func(e Entry) bool { return e.Plan.Start.Equal(on("Tue 11:42")) }},
	} {
		d := p.Update(step.changes)
		if d.Result != nil || d.Cluster.Pools[0].Out != step.out {
			t.Fatalf("at %s, %d are out, and the forecast is %+v", step.changes.Now, d.Cluster.Pools[0].Out, d.Result)
		}
		// The second node gets its taint at 11:50.
		if len(d.Entries) > 2 || step.is != nil && !step.is(d.Entries[0]) {
			t.Fatalf("at %s, the entries are %+v", step.changes.Now, d.Entries)
		}
	}
	if d := p.Update(Changes{Now: on("Mon 11:53")}); d.Result == nil {
		t.Error("there is no new forecast after five minutes")
	}
}

func TestWhatTheForecastHasNotExpectedBringsANewOneAtOnce(t *testing.T) {
	late := fleet.Replacement{Node: "gone", Pool: "pool", Since: on("Mon 11:48"), Due: on("Mon 11:49")}
	for name, c := range map[string]struct {
		edit     func(*fleet.Node)
		findings Findings
		changes  Changes
	}{
		"a pause":                  {changes: Changes{Facts: Facts{Ledger: fleet.Ledger{Steering: fleet.Steering{ID: "pause", Paused: true}}}}},
		"a damaged ConfigMap":      {changes: Changes{Facts: Facts{Ledger: fleet.Ledger{Damage: "bad"}}}},
		"a late replacement":       {changes: Changes{Facts: Facts{Ledger: fleet.Ledger{Replacements: []fleet.Replacement{late}}}}},
		"a broken watch":           {changes: Changes{Facts: Facts{Stale: true}}},
		"an alert":                 {changes: Changes{Facts: Facts{Alerts: fleet.Alerts{Failure: "no answer"}}}},
		"the hours of a namespace": {changes: Changes{Facts: Facts{Namespaces: fleet.Namespaces{List: []fleet.Namespace{{Name: "shop"}}}}}},
		"someone else's cordon":    {edit: func(n *fleet.Node) { n.Cordoned = true }},
		"a node that is not Ready": {edit: func(n *fleet.Node) { n.Ready = false }},
		"a postponement":           {edit: func(n *fleet.Node) { n.Postponed.Until = on("Tue 09:00") }},
		"a request":                {edit: func(n *fleet.Node) { n.Request.ID = "request" }},
		"a cloud's notice":         {edit: func(n *fleet.Node) { noticed(fleet.ScheduledEvent, "Fri 12:00")(nil, n) }},
		"a damaged annotation":     {edit: func(n *fleet.Node) { n.Damage = "bad" }},
		"an earlier deadline":      {edit: func(n *fleet.Node) { n.State.VM.Terminates = on("Mon 13:00") }},
		"a failed lookup":          {findings: Findings{LookupFailure: Failure{Why: "no answer"}}},
		"a blocked pod":            {findings: Findings{Preparation: Preparation{Blocked: fleet.Block{Pod: "default/db-0"}}}},
		"slow pods":                {findings: Findings{Preparation: Preparation{Needs: time.Hour}}},
	} {
		p, all := plannerOf(t)
		if c.edit == nil {
			c.edit = func(*fleet.Node) {}
		}
		c.changes.Now, c.changes.Nodes = on("Mon 11:49"), edited(all[5], c.edit)
		c.changes.Nodes[0].Findings = c.findings
		if p.Update(c.changes).Result == nil {
			t.Errorf("%s brings no forecast", name)
		}
		// The same holds when it ends.
		if p.Update(Changes{Now: on("Mon 11:49:30"), Nodes: []Change{{Node: all[5]}}}).Result == nil {
			t.Errorf("the end of %s brings no forecast", name)
		}
	}
}

func TestANodeGoesOverABudgetOnlyAfterANewForecast(t *testing.T) {
	s, all := settingsWith(t, "", ""), nodes(7, on("Sun 12:00"), 0)
	s.Default.RecycleOnMissedBudget, all[6].Cordoned = true, true
	changes := Changes{Now: on("Mon 10:58")}
	for i, e := range planAt(s, on("Mon 08:00"), fleet.Ledger{}, all...).Entries {
		all[i].State.Plan = e.Plan
		changes.Nodes = append(changes.Nodes, Change{Node: all[i]})
	}
	if got := going(planAt(s, on("Mon 11:00"), fleet.Ledger{}, all...)); len(got) != 1 {
		t.Fatalf("with all nodes, %v start", got)
	}
	p := NewPlanner(s, false)
	p.Update(changes)
	// Without these two, the others have 20 minutes more.
	p.Update(Changes{Now: on("Mon 10:59"), Gone: []string{all[4].Name, all[5].Name}})
	for _, e := range p.Update(Changes{Now: on("Mon 11:00")}).Entries {
		if e.StartNow {
			t.Errorf("%s starts: %s", e.Node.Name, e.Note)
		}
	}
}

func TestThePlannerWakesUpWhenAHoldThatLeavesANodeAloneEnds(t *testing.T) {
	withRule(t, voluntary, Hold{Why: "a backup is running", Until: on("Mon 11:52"), Effect: NoStart})
	if next := nextUpdate(settingsWith(t, "", ""), on("Mon 11:51"), fleet.Ledger{}, Findings{}, node("held", on("Sun 12:00"))); !next.Equal(on("Mon 11:52")) {
		t.Errorf("it sleeps until %s", next)
	}
}

func TestARequestWaitsForAFirstLookupThatFails(t *testing.T) {
	s, n := settingsWith(t, "", ""), node("n", on("Mon 08:00"))
	asked(false)(s, n)
	n.State.VM = fleet.VM{}
	in := Input{Snapshot: fleet.Snapshot{Nodes: []*fleet.Node{n}}, Now: on("Mon 09:00"), Findings: map[string]Findings{"n": {LookupFailure: Failure{Why: "no answer"}}}}
	if e := Plan(s, in).Entries[0]; !e.Held() || e.Hold.Why != "no answer" {
		t.Errorf("its note is %q, and its hold %+v", e.Note, e.Hold)
	}
}

// Between two forecasts most nodes are not looked at, so this compares the counts and the starts with those of a new plan.
func TestAnUpdateCountsAndAdmitsAsAPlanForAllNodesWould(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		s, all := settingsWith(t, "", ""), nodes(12, on("Sun 12:00"), 10*time.Minute)
		s.Default.MaxUnavailable, s.Default.MinGap = Share{Value: 25, Percent: true}, 0
		for i, n := range all {
			n.Pool = "ab"[i%2 : i%2+1]
		}
		p, changes := NewPlanner(s, false), Changes{Now: on("Mon 11:30")}
		for _, n := range all {
			changes.Nodes = append(changes.Nodes, Change{Node: n})
		}
		for step := range 30 {
			d := p.Update(changes)
			want, _ := d.Cluster.planAll(changes.Now)
			counts := func(c *Cluster) string {
				text := fmt.Sprint(c.Budget, c.Out, c.Unhealthy, c.PendingReplacements, len(c.Ledger.Replacements))
				for _, pool := range c.Pools {
					text += fmt.Sprint(" ", pool.Name, pool.Size, pool.Managed, pool.Budget, pool.Out, pool.Awaited, pool.Late, len(pool.tainted))
				}
				return text
			}
			matched := MatchReplacements(changes.Ledger.Replacements, all)
			if got := counts(d.Cluster); got != counts(want.Cluster) || len(matched) != len(d.Cluster.Ledger.Replacements) {
				r.Fatalf("step %d: got %s, want %s with %d records", step, got, counts(want.Cluster), len(matched))
			}
			if got := going(&Result{Entries: d.Entries}); !slices.Equal(got, going(want.Result)) {
				r.Fatalf("step %d: %v start, want %v", step, got, going(want.Result))
			}

			changes = Changes{Now: changes.Now.Add(time.Duration(rapid.IntRange(0, 90).Draw(r, "seconds")) * time.Second), Facts: d.Cluster.Facts}
			i := rapid.IntRange(0, len(all)-1).Draw(r, "node")
			n := *all[i]
			switch rapid.IntRange(0, 6).Draw(r, "change") {
			case 0:
				if len(all) > 6 {
					since := changes.Now.Add(-rapid.SampledFrom([]time.Duration{0, 8 * time.Minute}).Draw(r, "recorded late"))
					record := fleet.Replacement{Node: n.Name, UID: n.UID, Pool: n.Pool, Group: "group", Since: since, Due: since.Add(time.Hour)}
					changes.Ledger.Replacements = append(slices.Clone(changes.Ledger.Replacements), record)
					changes.Gone, all = []string{n.Name}, slices.Delete(all, i, i+1)
				}
				continue
			case 1:
				pool := n.Pool
				n = *node(fmt.Sprintf("z%02d", step), changes.Now)
				n.Pool, i, all = pool, len(all), append(all, nil)
			case 2:
				n.Ready = !n.Ready
			case 3:
				n.Taints = []string{"broken=true:NoSchedule"}
			case 4:
				n.Scope.Managed = !n.Scope.Managed
			}
			all[i], changes.Nodes = &n, []Change{{Node: &n}}
		}
	})
}
