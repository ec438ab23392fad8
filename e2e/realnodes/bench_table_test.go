//go:build linux

package realnodes

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/realnodes"
)

// describeResult returns what the history and the Events say, and how well that agrees with what the client saw.
func describeResult(c *realnodes.Cluster, seen []realnodes.Requests) string {
	outcomes := awaitEndsOfOutages(c)
	if !slices.ContainsFunc(outcomes, func(o fleet.Outcome) bool { return !o.Clean() }) {
		return "clean"
	}
	var results, reasons []string
	for _, o := range outcomes {
		results = append(results, "`"+string(o.Result)+"`")
		for _, d := range o.Disruptions {
			reasons = append(reasons, "`"+string(d.Reason)+"`")
		}
	}
	if c.Shell("kubectl get events -o name --field-selector type=Warning,reason="+string(fleet.ReasonNoRoom)) != "" {
		reasons = append(reasons, "`"+string(fleet.ReasonNoRoom)+"`")
	}
	slices.Sort(reasons)
	text := strings.Join(slices.Compact(slices.Concat(results, reasons)), ", ")
	if len(c.Compute.Deletions()) == 0 {
		return text + "; the VM stays"
	}
	return fmt.Sprintf("%s; each outage within %.1f s of what the client saw", text, largestDifference(c, outcomes, seen).Seconds())
}

// largestDifference compares each workload's reported outage with the client's. An outage that is not reported counts in full.
func largestDifference(c *realnodes.Cluster, outcomes []fleet.Outcome, seen []realnodes.Requests) (largest time.Duration) {
	for _, requests := range seen {
		reported, observed := reportedOutage(outcomes, requests.Workload), requests.LongestOutage()
		c.T.Logf("%s: an outage of %s is reported, and the client saw %s", requests.Workload, reported, observed)
		largest = max(largest, (reported - observed).Abs())
	}
	return largest
}

func printTable(trials []trial, results [][]measurement) {
	heads := []string{"The pool", "Moved by"}
	for _, shape := range shapes {
		heads = append(heads, shape.title)
	}
	heads = append(heads, "Its fewest members that served", "Reported as")
	rows := [][]string{heads, slices.Repeat([]string{"---"}, len(heads))}
	for i, runs := range results {
		if len(runs) > 0 {
			rows = append(rows, row(trials[i], runs))
		}
	}

	fmt.Printf("\nFailed requests of %d a second, without / with a preStop hook:\n\n", realnodes.RequestsPerSecond)
	for _, cells := range rows {
		fmt.Printf("| %s |\n", strings.Join(cells, " | "))
	}
	fmt.Println()
}

func row(t trial, runs []measurement) []string {
	var failed, serving [][]int
	var reported []string
	for _, run := range runs {
		failed, serving = append(failed, run.Failed), append(serving, run.FewestServing)
		reported = append(reported, run.Reported)
	}
	cells := []string{t.pool.title, t.mover.title}
	for i, shape := range shapes {
		cells = append(cells, cell(failed, i))
		if shape.Stateful {
			cells = append(cells, cell(serving, i))
		}
	}
	return append(cells, strings.Join(slices.Compact(reported), ", or "))
}

// cell returns the counts of a shape, without and with a preStop hook.
func cell(runs [][]int, shape int) string {
	return countIn(runs, 2*shape) + " / " + countIn(runs, 2*shape+1)
}

// countIn returns a workload's count, or its range if the runs differ.
func countIn(runs [][]int, workload int) string {
	var counts []int
	for _, run := range runs {
		counts = append(counts, run[workload])
	}
	if least, most := slices.Min(counts), slices.Max(counts); least != most {
		return fmt.Sprintf("%d–%d", least, most)
	}
	return fmt.Sprint(counts[0])
}
