package plan

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// hours are the rules of namespaces, by name. One whose name begins with "idle" has no pods.
type hours map[string]string

func (h hours) input(now string, nodes ...*fleet.Node) Input {
	in := Input{Snapshot: fleet.Snapshot{Nodes: nodes, NamespacesOn: map[string][]string{}}, Now: on(now)}
	for _, name := range slices.Sorted(maps.Keys(h)) {
		in.Namespaces.List = append(in.Namespaces.List, fleet.Namespace{Name: name, AvoidHours: h[name]})
		for _, n := range nodes {
			if !strings.HasPrefix(name, "idle") {
				in.NamespacesOn[n.Name] = append(in.NamespacesOn[n.Name], name)
			}
		}
	}
	return in
}

func TestTheHoursOfNamespacesMoveAStart(t *testing.T) {
	const moved, within = "moved out of the avoid-hours of namespace", "within the avoid-hours of namespace"
	office := hours{"shop": "09:00-17:00"}
	operatorAvoids := func(rules string) change {
		return func(s *Settings, _ *fleet.Node) { s.Default.Preferred = settingsWith(t, "", rules).Default.Calendar }
	}
	allows := func(rules string) change {
		return func(s *Settings, _ *fleet.Node) { s.Default.Calendar = settingsWith(t, rules, "").Default.Calendar }
	}
	rebalances := func(s *Settings, _ *fleet.Node) { s.Notices.Rebalance = true }
	askedAt := func(at time.Time) change {
		return func(_ *Settings, n *fleet.Node) { n.Request = fleet.Request{ID: "request", At: at} }
	}
	// The VM is born on Sunday at 15:00, so its best start is on Monday at 14:50.
	for name, c := range map[string]struct {
		hours           hours
		changes         []change
		now, want, note string
	}{
		"its drain ends before the hours":           {office, nil, "Sun 16:00", "Mon 08:53:55", moved + " shop"},
		"hours that do not matter":                  {hours{"shop": "18:00-20:00"}, nil, "Sun 16:00", "Mon 14:50", ""},
		"a namespace with no pod on it":             {hours{"idle": "09:00-17:00"}, nil, "Sun 16:00", "Mon 14:50", ""},
		"the hours have begun":                      {office, nil, "Mon 09:30", "Mon 14:50", within + " shop"},
		"two namespaces":                            {hours{"a": "09:00-17:00", "b": "06:00-10:00"}, nil, "Sun 16:00", "Mon 05:53:55", moved + "s a, b"},
		"moving would only harm another":            {hours{"a": "09:00-17:00", "b": "17:00-09:00"}, nil, "Sun 16:00", "Mon 14:50", within + " a"},
		"it harms the fewest":                       {hours{"a": "09:00-17:00", "b": "09:00-17:00", "c": "17:00-09:00"}, nil, "Sun 16:00", "Mon 08:53:55", within + " c"},
		"a short life, once":                        {hours{"shop": "22:00-17:00"}, nil, "Sun 16:00", "Sun 21:53:55", moved},
		"no short life if others will undo it":      {hours{"shop": "22:00-17:00", "idle": "17:00-22:00"}, nil, "Sun 16:00", "Mon 14:50", within},
		"no short life for a short window":          {hours{"shop": "22:00-21:30"}, nil, "Sun 16:00", "Mon 14:50", within},
		"the operator's calendar":                   {office, []change{allows("05:00-06:00, 10:00-16:00")}, "Sun 16:00", "Mon 05:53:55", moved},
		"the operator's AVOID_HOURS":                {office, []change{operatorAvoids("07:00-09:00")}, "Sun 16:00", "Mon 06:53:55", moved},
		"MAX_AGE comes earlier":                     {office, []change{spot, maxAge(20 * time.Hour)}, "Sun 16:00", "Mon 08:53:55", moved},
		"or else later":                             {office, []change{spot, maxAge(20 * time.Hour)}, "Mon 09:30", "Mon 17:00", moved},
		"MAX_AGE waits if its deadline is far":      {hours{"shop": "09:00-12:00"}, []change{maxAge(time.Hour)}, "Mon 09:30", "Mon 12:00", moved},
		"but not until its deadline is near":        {hours{"shop": "09:00-14:45"}, []change{maxAge(time.Hour)}, "Mon 09:30", "Mon 09:30", within},
		"a request waits":                           {office, []change{spot, asked(false)}, "Mon 09:30", "Mon 17:00", moved},
		"a request waits for a week":                {hours{"shop": "Mon-Fri"}, []change{spot, askedAt(on("Mon 09:00"))}, "Mon 09:30", "Sat 00:00", moved},
		"but no longer":                             {hours{"shop": "Mon-Fri"}, []change{spot, askedAt(on("Mon 09:00").Add(-5 * day))}, "Mon 09:30", "Mon 09:30", within},
		"except for daily hours":                    {office, []change{spot, askedAt(on("Mon 09:00").Add(-30 * day))}, "Mon 09:30", "Mon 17:00", moved},
		"a request with --now":                      {office, []change{spot, asked(true)}, "Mon 09:30", "Mon 09:30", ""},
		"a scheduled event":                         {office, []change{spot, noticed(fleet.ScheduledEvent, "Tue 12:00")}, "Mon 09:30", "Tue 08:53:55", moved},
		"a rebalance recommendation does not wait":  {office, []change{spot, rebalances, noticed(fleet.Rebalance, "")}, "Mon 09:30", "Mon 09:30", ""},
		"a repair does not wait":                    {office, []change{spot, unreachableSince("Mon 09:00")}, "Mon 09:30", "Mon 09:30", ""},
		"rules that leave no time this week":        {hours{"shop": "2026-03-01..2026-03-20"}, []change{spot, asked(false)}, "Mon 09:30", "Mon 09:30", ""},
		"rules that cannot be read, beside a valid": {hours{"a": "nine to five", "b": "09:00-17:00"}, nil, "Sun 16:00", "Mon 08:53:55", moved + " b"},
	} {
		s, n := settingsWith(t, "", ""), node("n", on("Sun 15:00"))
		for _, change := range c.changes {
			change(s, n)
		}
		e := Plan(s, c.hours.input(c.now, n)).Entries[0]
		if !e.Start.Equal(on(c.want)) || !strings.Contains(e.Note, c.note) || c.note == "" && strings.Contains(e.Note, "avoid-hours") {
			t.Errorf("%s: it starts at %s (%s), want %s (%s)", name, e.Start, e.Note, c.want, c.note)
		}
		n.State.Plan = e.Plan
		if again := Plan(s, c.hours.input(c.now, n)).Entries[0]; again.Plan != e.Plan || again.Note != e.Note {
			t.Errorf("%s: the stored plan %+v becomes %+v (%s)", name, e.Plan, again.Plan, again.Note)
		}
	}
}

func TestSlowPodsHaveMovedBeforeTheHoursBegin(t *testing.T) {
	in := hours{"shop": "09:00-17:00"}.input("Mon 08:00", node("n", on("Sun 15:00")))
	in.Findings = map[string]Findings{"n": {Preparation: Preparation{Needs: 25 * time.Minute}}}
	if e := Plan(settingsWith(t, "", ""), in).Entries[0]; !e.Start.Equal(on("Mon 08:33:55")) {
		t.Errorf("it starts at %s (%s)", e.Start, e.Note)
	}
}

func TestAStoredStartFollowsThePodsAndTheRules(t *testing.T) {
	s, n := settingsWith(t, "", ""), node("n", on("Sun 15:00"))
	for _, step := range []struct {
		what      string
		hours     hours
		state     fleet.ReadState
		now, want string
	}{
		{"no pod", nil, fleet.Read, "Sun 16:00", "Mon 14:50"},
		{"a pod comes", hours{"shop": "09:00-17:00"}, fleet.Read, "Sun 17:00", "Mon 08:53:55"},
		{"the hours shrink", hours{"shop": "11:00-17:00"}, fleet.Read, "Sun 18:00", "Mon 10:53:55"},
		{"a new leader has not read them yet", nil, fleet.Reading, "Sun 19:00", "Mon 10:53:55"},
		{"a command may not read them", nil, fleet.Unreadable, "Sun 19:00", "Mon 10:53:55"},
		{"the pod goes", nil, fleet.Read, "Sun 20:00", "Mon 14:50"},
		{"it comes back", hours{"shop": "11:00-17:00"}, fleet.Read, "Sun 21:00", "Mon 10:53:55"},
		{"the start is due", hours{"shop": "11:00-17:00"}, fleet.Read, "Mon 10:54:30", "Mon 10:53:55"},
		{"it has waited until the hours begin", hours{"shop": "11:00-17:00"}, fleet.Read, "Mon 10:55", "Mon 14:50"},
	} {
		in := step.hours.input(step.now, n)
		in.Namespaces.State = step.state
		e := Plan(s, in).Entries[0]
		if !e.Plan.Start.Equal(on(step.want)) || step.state != fleet.Read && e.Plan != n.State.Plan {
			t.Fatalf("%s: the plan is %+v (%s), want %s", step.what, e.Plan, e.Note, step.want)
		}
		n.State.Plan = e.Plan
	}
}

func TestNodesThatDoNotFitOutsideTheHoursGoWithinThem(t *testing.T) {
	s, all := settingsWith(t, "08:30-12:00", ""), nodes(8, on("Sun 12:00"), 0)
	res := Plan(s, hours{"shop": "09:00-17:00"}.input("Mon 08:00", all...))
	var starts []time.Time
	for _, e := range res.Entries {
		starts = append(starts, e.Start)
		if e.AtRisk || e.Hold != nil || e.Start.After(on("Mon 08:55")) != strings.Contains(e.Note, "within the avoid-hours") {
			t.Errorf("%s starts at %s (%s)", e.Node.Name, e.Start, e.Note)
		}
	}
	if slices.SortFunc(starts, time.Time.Compare); !starts[1].Before(on("Mon 08:55")) || !starts[3].After(on("Mon 08:55")) {
		t.Errorf("the starts are %v", starts)
	}
}

func TestRulesThatAreIgnoredDrawAWarning(t *testing.T) {
	for name, c := range map[string]struct {
		whitelist string
		hours     hours
		want      string
	}{
		"good rules":                         {"", hours{"shop": "Mon-Fri"}, ""},
		"bad rules":                          {"", hours{"idle": "25:00-26:00"}, `of namespace idle is ignored: "25:00`},
		"a part of each hour":                {"", hours{"shop": "cron(0 * * * *) for 10m"}, ""},
		"too many windows":                   {"", hours{"shop": "cron(*/8 * * * *) for 1m"}, "more than 30 windows"},
		"all the time":                       {"", hours{"idle": "00:00-24:00"}, "leaves no time"},
		"all of the operator's time":         {"22:00-02:00", hours{"shop": "20:00-06:00"}, "leaves no time"},
		"too little for a drain":             {"22:00-02:00", hours{"shop": "22:03-06:00"}, "leaves no time"},
		"the operator has no time this week": {"2026-04-01", hours{"shop": "09:00-17:00"}, ""},
	} {
		res := Plan(settingsWith(t, c.whitelist, ""), c.hours.input("Mon 08:00", node("n", on("Sun 12:00"))))
		if got := warned(res, fleet.ReasonAvoidHoursIgnored); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: the warning is %q, want %q", name, got, c.want)
		}
	}
}

func TestNothingPlannedStartsBeforeTheNamespacesAreRead(t *testing.T) {
	for state, starts := range map[fleet.ReadState]bool{fleet.Reading: false, fleet.Unreadable: true, fleet.Read: true} {
		s, n := settingsWith(t, "", ""), node("n", on("Sun 15:00"))
		asked(false)(s, n)
		in := hours{}.input("Mon 09:30", n)
		in.Namespaces.State = state
		if e := Plan(s, in).Entries[0]; e.StartNow != starts {
			t.Errorf("in state %d: %s", state, e.Note)
		}
	}
}

func TestANodeThatANamespaceHasMovedAheadOfAnotherIsHeldUntilAfterIt(t *testing.T) {
	s := settingsWith(t, "", "")
	s.Default.HoldAlerts = critical
	in := hours{"shop": "09:00-17:00"}.input("Mon 08:00", node("moved", on("Sun 15:00")), node("other", on("Sun 10:00")))
	in.Alerts = firing
	delete(in.NamespacesOn, "other")
	for i, want := range []string{"Mon 14:50", "Mon 09:50"} {
		if e := Plan(s, in).Entries[i]; !e.Start.Equal(on(want)) {
			t.Errorf("%s starts at %s (%s), want %s", e.Node.Name, e.Start, e.Note, want)
		}
	}
}
