package sim

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// BenchmarkADay plays what `simulate --days 1` does. It fails if the cost does not follow the number of nodes.
func BenchmarkADay(b *testing.B) {
	const mostForTenTimesTheNodes, mostForLargestFleet = 15, time.Minute
	play := func(nodes int) time.Duration {
		began := time.Now()
		w := New(Options{Settings: defaults(b, "", ""), Interval: 10 * time.Minute, Start: monday, Seed: 1})
		w.AddPool(Pool{Name: "n", Size: nodes, Zones: []string{"a", "b", "c"}, Class: fleet.Preemptible, Scope: managed})
		if err := w.RunUntil(b.Context(), monday.Add(day)); err != nil {
			b.Fatal(err)
		}
		if r := w.Report(); r.Recycled < nodes || r.Expired > 0 {
			b.Fatalf("of %d nodes, %d were recycled and %d expired", nodes, r.Recycled, r.Expired)
		}
		return time.Since(began)
	}
	// The smaller runs are short, so each size takes the best of a few.
	best := func(nodes int) time.Duration { return min(play(nodes), play(nodes), play(nodes)) }
	for b.Loop() {
		small, medium, large := best(100), best(1000), play(5000)
		b.ReportMetric(small.Seconds(), "s/100-nodes")
		b.ReportMetric(medium.Seconds(), "s/1000-nodes")
		b.ReportMetric(large.Seconds(), "s/5000-nodes")
		if medium > mostForTenTimesTheNodes*small || large > mostForLargestFleet {
			b.Errorf("a day takes %s for 100 nodes, %s for 1,000 and %s for 5,000", small, medium, large)
		}
	}
}
