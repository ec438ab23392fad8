package bench

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"node-recycler/internal/testenv"
)

// These two need no cluster, so they live beside what they measure. They are run
// from here to get into the table.

func BenchmarkPlanner(b *testing.B) {
	figure := benchmarkIn(b, "internal/plan", "BenchmarkPlan", "1s")
	for _, state := range []string{"new", "stored"} {
		record(b, "Planning 5,000 nodes in memory, "+state+" plans", figure("/5000/"+state, "ns/op")/1e6, 50, milliseconds)
	}
}

func BenchmarkFlatness(b *testing.B) {
	figure := benchmarkIn(b, "internal/sim", "BenchmarkManyRetirements", "1x")
	// A leak of one pointer for each retirement would be seven times this target.
	record(b, "100,000 simulated retirements: heap growth after the first 10,000", figure("", "heap-growth-kB"), 100, kilobytes)
	record(b, "100,000 simulated retirements: goroutine growth", figure("", "goroutine-growth"), 0, count)
}

// benchmarkIn runs another package's benchmark, and returns a way to read its figures.
func benchmarkIn(b *testing.B, pkg, name, benchtime string) func(sub, unit string) float64 {
	b.Helper()
	out := testenv.Must(testenv.Output(testenv.Command(testenv.InheritedEnv(),
		"go", "test", "-vet=off", "-run=^$", "-bench=^"+name+"$", "-benchtime="+benchtime, "node-recycler/"+pkg)))(b)
	return func(sub, unit string) float64 {
		for line := range strings.Lines(out) {
			words := strings.Fields(line)
			if at := slices.Index(words, unit); at > 0 && strings.HasPrefix(line, name+sub) {
				return testenv.Must(strconv.ParseFloat(words[at-1], 64))(b)
			}
		}
		b.Fatalf("%s%s reports no %s: %s", name, sub, unit, out)
		return 0
	}
}
