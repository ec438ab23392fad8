package sim

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/internal/testenv/assert"
	"node-recycler/windows"
)

// spotNodeDueAt returns a world whose one node has no deadline, and whose start is so long after monday's.
func spotNodeDueAt(t *testing.T, start time.Duration) *testWorld {
	settings := defaults(t, "", "")
	settings.Default.MaxAge, settings.Default.HoldAlerts = 12*time.Hour+start+settings.Default.DrainTimeout, `severity="critical"`
	s := newTestWorld(t, settings, 1)
	s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Spot, Scope: managed, Age: 12 * time.Hour})
	return s
}

func TestAnAlertThatFiresJustBeforeTheCordonHoldsTheNodeUntilItEnds(t *testing.T) {
	const start = time.Hour + 10*time.Second
	s := spotNodeDueAt(t, start)
	s.At(monday.Add(start-time.Second), func() { s.SetAlerts("DatabaseDown") })
	s.runTo(2 * time.Hour)

	stored := fleet.Snapshot{Nodes: []*fleet.Node{s.slots["n-1"].node}, Ledger: s.ledger, HasLeader: true}
	shown := plan.Preview(s.Settings, stored, s.now).Entries[0]
	if !strings.Contains(shown.Note, "DatabaseDown") || shown.Describe() != s.Plan().Entries[0].Describe() || len(s.eventsOf(fleet.ReasonHeldByAlert)) != 1 {
		t.Errorf("a command shows %q\n%s", shown.Describe(), s.tail(""))
	}

	s.SetAlerts()
	s.runTo(2*time.Hour + 10*time.Minute)
	if cordons := s.actsOf(actCordon); len(cordons) != 1 || cordons[0].at < 2*time.Hour || cordons[0].at > 2*time.Hour+time.Minute {
		t.Errorf("the cordons are %v\n%s", cordons, s.tail(""))
	}
	if !s.ledger.Published.Alerts.Equal(fleet.Alerts{}) {
		t.Errorf("the ledger still has %+v", s.ledger.Published.Alerts)
	}
}

func TestADrainGoesOnWhenAnAlertFires(t *testing.T) {
	s := spotNodeDueAt(t, time.Hour)
	s.AddBlockedPod("n-1", "db", "db", monday.Add(time.Hour+3*time.Minute))
	s.At(monday.Add(time.Hour+time.Minute), func() { s.SetAlerts("DatabaseDown") })
	if s.runTo(time.Hour + 10*time.Minute); len(s.actsOf(actDeleteVM)) != 1 || len(s.actsOf(actUncordon)) != 0 {
		t.Errorf("want the VM deleted\n%s", s.tail(""))
	}
}

func TestAGapCountsFromWhenThePodsAreReadyAndOutlastsTheLeader(t *testing.T) {
	const gap, startup = 30 * time.Minute, 4 * time.Minute
	settings := defaults(t, "", "")
	settings.Default.MaxUnavailable, settings.Default.MakeRoom = plan.Share{Value: 3}, false
	s := newTestWorld(t, settings, 1)
	names := s.AddPool(Pool{Name: "n", Size: 3, Zones: []string{"a"}, Class: fleet.Spot, Scope: managed, Age: day, Capacity: 2})
	s.AddApp(App{Name: "kafka", Kind: fleet.KindStatefulSet, Pod: fleet.Pod{Grace: time.Minute}, Startup: startup, Exit: 10 * time.Second}, names...)
	s.runTo(time.Minute)
	s.roll(s.slots[names[0]].pool, gap)
	s.At(monday.Add(20*time.Minute), s.crash)
	s.runTo(time.Hour)
	expected := s.Plan().Rolls[0]
	s.runTo(3 * time.Hour)

	cordons := s.actsOf(actCordon)
	if len(cordons) != 3 {
		t.Fatalf("the cordons are %v\n%s", cordons, s.tail(""))
	}
	for i, cordon := range cordons[1:] {
		if apart := cordon.at - cordons[i].at; apart < startup+gap || apart > 2*startup+gap+5*time.Minute {
			t.Errorf("the starts are %s apart\n%s", apart, s.tail(""))
		}
	}
	if expected.Left != 1 || expected.Ends.Sub(s.ledger.Roll.Ended).Abs() > 5*time.Minute {
		t.Errorf("the plan showed %+v, and the roll ended at %s", expected, s.ledger.Roll.Ended)
	}
}

// With -v, this prints the figures of docs/planning.md.
func TestTheHoursOfThreeTeamsCauseNoNeedlessRecycling(t *testing.T) {
	for name, c := range map[string]struct {
		hours [3]string
		// mostInHours is the percentage of evictions that may be within the hours of the pod's own team.
		mostInHours int
	}{
		"leave three hours a day": {[3]string{"Mon-Fri 08:00-18:00", "14:00-24:00", "00:00-05:00"}, 2},
		"cover the whole day":     {[3]string{"01:00-09:00", "09:00-17:00", "17:00-01:00"}, 25},
		"are 16 hours each":       {[3]string{"00:00-16:00", "08:00-24:00", "16:00-08:00"}, 60},
	} {
		for _, podsPerNode := range []int{1, 4} {
			t.Run(fmt.Sprint("the hours ", name, ", pods on each node: ", podsPerNode), func(t *testing.T) {
				r, inHours := playMonthOfTeams(t, c.hours, podsPerNode)
				t.Logf("%.2f recycles a node-day, and %d%% of evictions within the hours", r.RecyclesPerNodeDay, inHours)
				if r.RecyclesPerNodeDay > 1.3 || r.Expired > 0 || inHours > c.mostInHours {
					t.Errorf("%d nodes were lost, and at most %d%% of evictions may be within the hours", r.Expired, c.mostInHours)
				}
			})
		}
	}
}

// playMonthOfTeams also returns the percentage of evictions that were within the hours of the pod's own team.
func playMonthOfTeams(t *testing.T, hours [3]string, podsPerNode int) (_ Report, inHours int) {
	w := New(Options{Settings: defaults(t, "", ""), Interval: time.Hour, Start: monday, Seed: 1})
	nodes := w.AddPool(Pool{Name: "n", Size: 10, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Age: time.Hour, Capacity: podsPerNode + 1})
	for i := range len(nodes) * podsPerNode {
		pod := fleet.Pod{Namespace: pick(w.rand, teams...), Grace: 30 * time.Second}
		w.AddApp(App{Name: "app" + strconv.Itoa(i), Pod: pod, Startup: 20 * time.Second, Exit: 10 * time.Second}, nodes[i%len(nodes)])
	}
	outside := map[string]*windows.Calendar{}
	for i, team := range teams {
		w.SetAvoidHours(team, hours[i])
		outside[team] = defaults(t, "", hours[i]).Default.Calendar
	}
	evictions := map[bool]int{}
	w.faults.observe = func(a act) {
		if a.what == actEvict {
			evictions[outside[a.pod.Namespace].Allowed(w.now)]++
		}
	}
	assert.NoError(t, w.RunUntil(t.Context(), monday.Add(30*day)))
	return w.Report(), 100 * evictions[false] / (evictions[false] + evictions[true])
}
