package sim

import (
	"fmt"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
)

func TestTheSummaryTellsAnEarlyPreemptionFromAMissedDeadline(t *testing.T) {
	notice := func(s *testWorld, slot *slot) { s.Preempt(slot.name) }
	noNotice := func(s *testWorld, slot *slot) { s.reclaim(slot, slot.vm, Preempted) }
	for name, c := range map[string]struct {
		age, grace time.Duration
		take       func(*testWorld, *slot)
		want       string
	}{
		"drained on its notice":         {3 * time.Hour, time.Second, notice, "1 early at 3h, 0 missed, 0 lost; 1 pods moved, 0 lost"},
		"drained with too little grace": {3 * time.Hour, 5 * time.Minute, notice, "1 early at 3h, 0 missed, 1 lost; 1 pods moved, 0 lost"},
		"with no notice":                {3 * time.Hour, time.Second, noNotice, "1 early at 3h, 0 missed, 1 lost; 0 pods moved, 1 lost"},
		"a deadline with a notice":      {24*time.Hour - 2*time.Minute, time.Second, notice, "0 early at 0h, 1 missed, 1 lost; 1 pods moved, 0 lost"},
		"a deadline with no notice":     {24*time.Hour - 2*time.Minute, time.Second, func(*testWorld, *slot) {}, "0 early at 0h, 1 missed, 1 lost; 0 pods moved, 1 lost"},
	} {
		t.Run(name, func(t *testing.T) {
			s, slot := oneNode(t, "12:00 - 14:00", c.age)
			s.place(slot, fleet.Pod{Name: "db", Grace: c.grace}, c.grace)
			s.runTo(time.Minute)
			c.take(s, slot)
			s.runTo(time.Hour)

			total := history.History{Outcomes: s.outcomes()}.Summarize(history.Query{}, s.now).Total
			taken, hours := total.NodesTaken, 0
			if taken.Ages != nil {
				hours = taken.Ages.Median / 3600
			}
			got := fmt.Sprintf("%d early at %dh, %d missed, %d lost; %d pods moved, %d lost", taken.EarlyPreemptions, hours, taken.MissedDeadlines, taken.Lost, total.PodsMoved, total.PodsLost)
			if got != c.want {
				t.Errorf("got %s, want %s, from %+v", got, c.want, s.outcomes())
			}
		})
	}
}
