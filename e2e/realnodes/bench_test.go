//go:build linux

package realnodes

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/realnodes"
)

const (
	// bootTime is the time from a request for a VM, or the deletion of one, to the start of its kubelet.
	bootTime = 30 * time.Second
	podStart = 5 * time.Second
)

// shapes are the columns of the table. Each is measured without and with a preStop hook.
var shapes = []struct {
	title string
	realnodes.Workload
}{
	{"One replica", realnodes.Workload{Name: "lone"}},
	{"Two", realnodes.Workload{Name: "pair", Replicas: 2}},
	{"Two, with a PDB", realnodes.Workload{Name: "pair-with-pdb", Replicas: 2, MinAvailable: 1}},
	{"StatefulSet of three", realnodes.Workload{Name: "members", Replicas: 3, Stateful: true}},
}

func measuredWorkloads() (workloads []realnodes.Workload) {
	for _, shape := range shapes {
		plain := shape.Workload
		plain.Startup = podStart
		hooked := plain
		hooked.Name, hooked.PreStop = plain.Name+"-with-hook", preStop
		workloads = append(workloads, plain, hooked)
	}
	return workloads
}

// A pool and a mover each have a name for -bench, and a title for the table.
type pool struct {
	name, title      string
	full, autoscaled bool
}

// A mover is a way to replace the pods that are on the node "old".
type mover struct {
	name, title string
	// move returns how the result was reported.
	move func(c *realnodes.Cluster) string
}

// trial is a row of the table. Each of its runs has a cluster of its own.
type trial struct {
	pool  pool
	mover mover
	runs  int
}

func trials() []trial {
	spare := pool{name: "Spare", title: "Has spare room"}
	autoscaled := pool{name: "Autoscaled", title: "Is full, with an autoscaler", full: true, autoscaled: true}
	fixed := pool{name: "Fixed", title: "Is full, with no autoscaler", full: true}

	rollout := mover{name: "Rollout", title: "`kubectl rollout restart`", move: restart}
	drain := drainer("kubectl drain")
	// With no room, a PDB blocks a plain drain for ever. node-recycler overrides the PDB too.
	forcedDrain := drainer("kubectl drain --disable-eviction")
	defaults := recycler("Defaults", "node-recycler's defaults", "{}")
	startFirst := recycler("StartFirst", "node-recycler with `startFirst`", "{startFirst: true}")
	surge := recycler("Surge", "node-recycler with `startFirst` and `surge`", "{startFirst: true, surge: true}")

	return []trial{
		// The two rows whose figures are close are repeated, to show how much they vary.
		{spare, rollout, 3}, {spare, drain, 1}, {spare, defaults, 1}, {spare, startFirst, 3},
		{autoscaled, drain, 1}, {autoscaled, defaults, 1}, {autoscaled, startFirst, 1},
		{fixed, forcedDrain, 1}, {fixed, defaults, 1}, {fixed, surge, 1},
	}
}

func restart(c *realnodes.Cluster) string {
	c.Shell("kubectl rollout restart deployment && kubectl rollout restart statefulset")
	c.Shell("kubectl rollout status deployment --timeout=5m && kubectl rollout status statefulset --timeout=5m")
	return ""
}

// drainer deletes the VM when the command has drained its node.
func drainer(command string) mover {
	return mover{name: "Drain", title: "`" + command + "`", move: func(c *realnodes.Cluster) string {
		c.Shell(command + " old --timeout=5m")
		c.Compute.Preempt("old")
		return ""
	}}
}

// recycler installs the chart when the VM is 9 minutes from its deadline. That leaves over a minute to wait for room.
func recycler(name, title, config string) mover {
	return mover{name: name, title: title, move: func(c *realnodes.Cluster) string {
		started := time.Now().Add(-due)
		c.Compute.Update("old", func(vm *gce.VM) { vm.Started = started })
		// With no CPU request, the controller fits on a node that is full.
		install(c, onStandardNode+"resources: {requests: {cpu: '0'}}\nconfig: "+config)
		for len(c.Compute.Deletions()) == 0 {
			if time.Since(started) > 24*time.Hour {
				c.T.Fatal("the VM has expired before it was recycled")
			}
			time.Sleep(time.Second)
		}
		var reasons []string
		for _, d := range awaitOutcome(c, "old", fleet.Expiry, fleet.Recycled).Disruptions {
			reasons = append(reasons, "`"+string(d.Reason)+"`")
		}
		if len(reasons) == 0 {
			return "clean"
		}
		slices.Sort(reasons)
		return strings.Join(slices.Compact(reasons), ", ")
	}}
}

// measurement is the result of a trial.
type measurement struct {
	// Failed has a count for each of measuredWorkloads.
	Failed   []int
	Reported string
}

func measure(c *realnodes.Cluster, t trial) (m measurement) {
	workloads := measuredWorkloads()
	c.SetBootTime(bootTime)
	c.AddNodes(realnodes.Preemptible("old", time.Hour))
	c.Deploy(workloads...)
	c.AddNodes(realnodes.Standard("standard"))
	if t.pool.full {
		c.Fill("standard")
	}
	if t.pool.autoscaled {
		c.AddNodeWhenNeeded("added", bootTime)
	}
	client := c.StartClient(workloads...)

	m.Reported = t.mover.move(c)

	for _, requests := range client.Stop() {
		m.Failed = append(m.Failed, len(requests.Failed))
	}
	return m
}

// BenchmarkFailedRequests moves all pods off one node, in each way and in each kind of pool, and
// prints how many requests failed. docs/workloads.md has the method. To measure one row:
//
//	go test -run '^$' -bench FailedRequests/Spare/Defaults -benchtime 1x ./e2e/realnodes
func BenchmarkFailedRequests(b *testing.B) {
	var rows [][]string
	for _, t := range trials() {
		var runs []measurement
		for i := range t.runs {
			b.Run(fmt.Sprintf("%s/%s/%d", t.pool.name, t.mover.name, i+1), func(b *testing.B) {
				b.ReportMetric(0, "ns/op")
				runs = append(runs, realnodes.Measure(b, func(c *realnodes.Cluster) measurement { return measure(c, t) }))
			})
		}
		if len(runs) > 0 {
			rows = append(rows, row(t, runs))
		}
	}
	printTable(rows)
}

func printTable(rows [][]string) {
	heads := []string{"The pool", "Moved by"}
	for _, shape := range shapes {
		heads = append(heads, shape.title)
	}
	heads = append(heads, "Reported as")
	fmt.Printf("\nFailed requests of %d a second, without / with a preStop hook:\n\n", realnodes.RequestsPerSecond)
	for _, cells := range slices.Insert(rows, 0, heads, slices.Repeat([]string{"---"}, len(heads))) {
		fmt.Printf("| %s |\n", strings.Join(cells, " | "))
	}
	fmt.Println()
}

func row(t trial, runs []measurement) []string {
	cells := []string{t.pool.title, t.mover.title}
	for i := range shapes {
		cells = append(cells, failedIn(runs, 2*i)+" / "+failedIn(runs, 2*i+1))
	}
	return append(cells, runs[0].Reported)
}

// failedIn returns a workload's count, or its range if the runs differ.
func failedIn(runs []measurement, workload int) string {
	var counts []int
	for _, run := range runs {
		counts = append(counts, run.Failed[workload])
	}
	if least, most := slices.Min(counts), slices.Max(counts); least != most {
		return fmt.Sprintf("%d–%d", least, most)
	}
	return fmt.Sprint(counts[0])
}
