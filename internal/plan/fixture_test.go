package plan

import (
	"fmt"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/windows"
)

// on reads a time in the week that begins on Monday 2 March 2026, such as "Tue 09:30".
func on(text string) time.Time {
	if text == "" {
		return time.Time{}
	}
	days := map[string]int{"Sun": -1, "Mon": 0, "Tue": 1, "Wed": 2, "Thu": 3, "Fri": 4, "Sat": 5}
	var hour, minute, second int
	_, _ = fmt.Sscanf(text[4:], "%d:%d:%d", &hour, &minute, &second)
	return time.Date(2026, 3, 2+days[text[:3]], hour, minute, second, 0, time.UTC)
}

func settingsWith(t testing.TB, whitelist, blacklist string) *Settings {
	t.Helper()
	calendar, err := windows.Parse(whitelist, blacklist, "UTC")
	if err != nil {
		t.Fatal(err)
	}
	return &Settings{
		Default: Policy{
			Calendar: calendar, MinAge: 10 * time.Minute, SafetyMargin: 5 * time.Minute, MinGap: 30 * time.Minute,
			MaxUnavailable: Share{10, true}, ReplacementTimeout: 15 * time.Minute,
			DrainTimeout: 5 * time.Minute, OnDrainTimeout: Auto, ForceWithin: time.Hour,
			Repair: RepairPolicy{After: 30 * time.Minute, MaxUnhealthy: Share{20, true}},
		},
		Notices: NoticePolicy{Spot: true, Scheduled: true, Lifecycle: true},
	}
}

// change is one way in which a case differs from the usual.
type change func(*Settings, *fleet.Node)

// node returns a healthy, managed node on a preemptible VM.
func node(name string, born time.Time) *fleet.Node {
	n := &fleet.Node{
		Name: name, UID: "uid-" + name, Created: born, InstanceID: "vm-" + name, BootID: "boot-" + name,
		Pool: "pool", Zone: "a", Ready: true, Scope: fleet.Scope{Filtered: true, Managed: true},
	}
	return n.WithVM(fleet.VM{ID: n.InstanceID, Started: born, Class: fleet.Preemptible, Group: "group"})
}

// nodes returns so many, born a step apart, in the order of their names.
func nodes(count int, born time.Time, step time.Duration) []*fleet.Node {
	all := make([]*fleet.Node, count)
	for i := range all {
		all[i] = node(fmt.Sprintf("n%05d", i), born.Add(time.Duration(i)*step).Truncate(time.Second))
	}
	return all
}

func planAt(s *Settings, now time.Time, ledger fleet.Ledger, nodes ...*fleet.Node) *Result {
	return Plan(s, Input{Snapshot: fleet.Snapshot{Nodes: nodes, Ledger: ledger}, Now: now})
}

// nextUpdate returns when the planner wants to look at these nodes again.
func nextUpdate(s *Settings, now time.Time, ledger fleet.Ledger, found Findings, nodes ...*fleet.Node) time.Time {
	changes := Changes{Now: now, Facts: Facts{Ledger: ledger}}
	for _, n := range nodes {
		changes.Nodes = append(changes.Nodes, Change{Node: n})
	}
	changes.Nodes[0].Findings = found
	return NewPlanner(s, true).Update(changes).Next
}

func going(res *Result) (names []string) {
	for _, e := range res.Entries {
		if e.StartNow {
			names = append(names, e.Node.Name)
		}
	}
	return names
}

func warned(res *Result, reason fleet.Reason) string {
	for _, w := range res.Warnings {
		if w.Reason == reason {
			return w.Message
		}
	}
	return ""
}

func spot(_ *Settings, n *fleet.Node)          { n.State.VM.Class = fleet.Spot }
func unmanaged(_ *Settings, n *fleet.Node)     { n.Scope.Managed = false }
func recycleMissed(s *Settings, _ *fleet.Node) { s.Default.RecycleOnMissedWindow = true }

func maxAge(d time.Duration) change { return func(s *Settings, _ *fleet.Node) { s.Default.MaxAge = d } }

func stored(start string) change {
	return func(_ *Settings, n *fleet.Node) { n.State.Plan = fleet.Plan{Kind: fleet.Expiry, Start: on(start)} }
}

func noticed(kind fleet.Kind, deadline string) change {
	return func(_ *Settings, n *fleet.Node) {
		n.Notices = append(n.Notices, fleet.Notice{Kind: kind, Source: fleet.SourceSQS, Deadline: on(deadline)})
	}
}

func asked(now bool) change {
	return func(_ *Settings, n *fleet.Node) { n.Request = fleet.Request{ID: "request", Now: now} }
}

func unreachableSince(since string) change {
	return func(s *Settings, n *fleet.Node) {
		s.Default.Repair.Enabled = true
		n.Ready, n.Faults = false, []fleet.Fault{{Condition: "Ready", Status: "Unknown", Since: on(since)}}
	}
}
