package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

func simulate(t testing.TB, settings *plan.Settings, nodes int, length time.Duration) Report {
	t.Helper()
	w := New(Options{Settings: settings, Interval: time.Hour, Start: monday, Seed: 1})
	w.AddPool(Pool{Name: "n", Size: nodes, Zones: []string{"a", "b", "c"}, Class: fleet.Preemptible, Scope: managed})
	if err := w.RunUntil(t.Context(), monday.Add(length)); err != nil {
		t.Fatal(err)
	}
	return w.Report()
}

func TestTwelveDaysLoseNoNodeAndSpreadTheStarts(t *testing.T) {
	for _, c := range []struct {
		whitelist, blacklist string
		busiest              int
	}{
		{"", "", 2},
		{"02:30 - 03:30, 17:30 - 23:59 ", "00:00 - 01:30, 04:00 - 16:30 ", 5},
		{"22:00 - 02:00", "", 9},
		{"", "08:00 - 18:00", 3},
	} {
		t.Run(c.whitelist+" but "+c.blacklist, func(t *testing.T) {
			t.Parallel()
			r := simulate(t, defaults(t, c.whitelist, c.blacklist), 100, 12*day)
			got := fmt.Sprintf("%d recycled, %d outside, %d lost, mean life %s, busiest %d", r.Recycled, r.OutsideWindow, r.Expired, r.MeanLife, r.Busiest)
			t.Log(got)
			if r.OutsideWindow > 0 || r.Expired > 0 || r.MeanLife < 22*time.Hour || r.Busiest > c.busiest {
				t.Errorf("got %s; want none outside or lost, 22h or more, at most %d", got, c.busiest)
			}
		})
	}
}

func TestAGapLongerThanALifeCausesNoNeedlessRecyclingAndNoBurst(t *testing.T) {
	for _, c := range []struct {
		name, whitelist, blacklist string
		busiest                    int
	}{
		{"weekends", "Mon-Fri 09:00-17:00", "", 5},
		{"a week's freeze", "", "2026-03-09..2026-03-15", 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := simulate(t, defaults(t, c.whitelist, c.blacklist), 100, 16*day)
			var deaths []time.Time
			young := map[string]time.Time{}
			for _, life := range r.Lives {
				if life.Ending == Expired {
					deaths = append(deaths, life.End)
				}
				if life.Ending == Recycled && life.End.Sub(life.Born) < 12*time.Hour {
					if last, ok := young[life.Node]; ok && life.End.Sub(last) < day {
						t.Errorf("%s was recycled young at %s and again at %s", life.Node, last, life.End)
					}
					young[life.Node] = life.End
				}
			}
			dying := busiest(deaths, 10*time.Minute)
			t.Logf("%d recycled, %d lost, mean life %s, busiest %d, most deaths %d", r.Recycled, r.Expired, r.MeanLife, r.Busiest, dying)
			if r.OutsideWindow > 0 || r.Expired == 0 || r.Busiest > c.busiest || dying > r.Busiest+1 {
				t.Errorf("%d outside, %d lost; in ten minutes, %d starts and %d deaths", r.OutsideWindow, r.Expired, r.Busiest, dying)
			}
		})
	}
}

func TestShortWindowsRecycleEachNodeAboutOnceADay(t *testing.T) {
	for hours, most := range map[string]float64{"02:00-04:00": 1.15, "03:00-04:00": 1.2} {
		for _, nodes := range []int{1, 2, 3, 6, 9, 10, 11, 20, 30} {
			t.Run(fmt.Sprint(hours, " ", nodes), func(t *testing.T) {
				t.Parallel()
				settings := defaults(t, hours, "")
				r := simulate(t, settings, nodes, 30*day)
				t.Logf("%.3f recycles per node-day", r.RecyclesPerNodeDay)
				if r.RecyclesPerNodeDay > most || r.Expired+r.OutsideWindow > 0 {
					t.Errorf("%.3f recycles per node-day, %d lost, %d outside the window", r.RecyclesPerNodeDay, r.Expired, r.OutsideWindow)
				}
				for _, life := range r.Lives {
					if left := life.Born.Add(day).Sub(life.End); life.Ending == Recycled && left < settings.Default.SafetyMargin {
						t.Fatalf("%s was deleted only %s before its deadline, at %s", life.Node, left, life.End)
					}
				}
			})
		}
	}
}

func TestAShortWindowLosesNoNodeOfAPoolWithApps(t *testing.T) {
	for name, capacity := range map[string]int{"with spare room": 6, "that is full": 4} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newTestWorld(t, defaults(t, "03:00-04:00", ""), 1)
			nodes := s.AddPool(Pool{Name: "n", Size: 10, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Capacity: capacity})
			for i, node := range nodes {
				s.AddApp(named("lone-"+node, web), node)
				s.AddApp(named("three-"+node, web), node, nodes[(i+1)%len(nodes)], nodes[(i+2)%len(nodes)])
			}
			s.runTo(3 * day)
			if r := s.Report(); r.Expired > 0 || r.Recycled < 3*len(nodes) {
				t.Errorf("%d were recycled, and %d lost\n%s", r.Recycled, r.Expired, s.tail(""))
			}
		})
	}
}

func TestADrainTimeoutOfADayCausesNoNeedlessRecycling(t *testing.T) {
	settings := defaults(t, "", "")
	settings.Default.DrainTimeout = day
	if r := simulate(t, settings, 6, 10*day); r.RecyclesPerNodeDay > 1.15 || r.Expired > 0 {
		t.Errorf("%.2f recycles per node-day, %d lost", r.RecyclesPerNodeDay, r.Expired)
	}
}

func TestAvoidedHoursAreUsedOnlyToSaveANode(t *testing.T) {
	const office = "Mon-Fri 08:00-18:00"
	for avoided, needed := range map[string]bool{"2026-03-05..2026-03-10": true, "00:00-06:00": false} {
		settings := defaults(t, "", office)
		avoid(t, &settings.Default, "", office, avoided)
		r := simulate(t, settings, 10, 12*day)
		used := count(r.Lives, func(l Life) bool { return l.Ending == Recycled && !settings.Default.Preferred.Allowed(l.Start) })
		if r.Expired+r.OutsideWindow > 0 || r.RecyclesPerNodeDay > 1.2 || used > 0 != needed {
			t.Errorf("avoiding %s: %d lost, %d in office hours, %d in avoided hours, %.2f per node-day", avoided, r.Expired, r.OutsideWindow, used, r.RecyclesPerNodeDay)
		}
	}
}

func TestPoolsTakeTurns(t *testing.T) {
	for name, pool := range map[string]Pool{
		"born together": {Class: fleet.Preemptible, Age: 20 * time.Hour},
		"past MAX_AGE":  {Class: fleet.Spot, Age: 3 * day},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorld(t, defaults(t, "", ""), 1)
			s.Settings.Default.MaxAge = 2 * day
			for _, pool.Name = range []string{"a", "b", "c"} {
				pool.Size, pool.Zones, pool.Scope = 1, []string{"a"}, managed
				s.AddPool(pool)
			}
			s.runTo(5 * time.Hour)
			lives := slices.DeleteFunc(s.Report().Lives, func(l Life) bool { return l.Ending != Recycled })
			slices.SortFunc(lives, func(a, b Life) int { return a.Start.Compare(b.Start) })
			if len(lives) != 3 || lives[1].Start.Before(lives[0].End.Add(DefaultBoot)) || lives[2].Start.Before(lives[1].End.Add(DefaultBoot)) {
				t.Errorf("want each to start after the last one's replacement is Ready\n%s", s.tail(""))
			}
		})
	}
}

func TestTheClustersBudgetCostsNoNodeItsDeadline(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.Settings.ClusterMaxUnavailable = plan.Share{Value: 1}
	for i := range 8 {
		s.AddPool(Pool{Name: fmt.Sprint("p", i), Size: 1, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Age: due - 5*time.Minute})
	}
	s.runTo(time.Hour)
	if r := s.Report(); r.Recycled != 8 || len(s.eventsOf(fleet.ReasonNodeAtRisk)) > 0 {
		t.Errorf("the events are\n%s", s.tail(""))
	}
}

func BenchmarkAMonthOf100Nodes(b *testing.B) {
	for b.Loop() {
		simulate(b, defaults(b, "22:00 - 02:00", ""), 100, 30*day)
	}
}
