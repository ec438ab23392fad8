package sim

import (
	"fmt"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

func simulate(t testing.TB, whitelist, blacklist string, nodes int, length time.Duration) Report {
	t.Helper()
	w := New(Options{Settings: defaults(t, whitelist, blacklist), Interval: time.Hour, Start: monday, Seed: 1})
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
			r := simulate(t, c.whitelist, c.blacklist, 100, 12*day)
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
			r := simulate(t, c.whitelist, c.blacklist, 100, 16*day)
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

func BenchmarkAMonthOf100Nodes(b *testing.B) {
	for b.Loop() {
		simulate(b, "22:00 - 02:00", "", 100, 30*day)
	}
}
