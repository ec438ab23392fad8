//go:build linux

package realnodes

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/realnodes"
)

const (
	// bootTime is the time from a request for a VM, or the deletion of one, to the start of its kubelet.
	bootTime = 30 * time.Second
	podStart = 5 * time.Second
	// rollouts is how often the rollout is measured, to show how much the figures vary.
	rollouts = 3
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

type pool struct {
	title            string
	full, autoscaled bool
}

// A mover is a way to move the pods of the node "old". It returns what it reported.
type mover struct {
	title string
	// installs is true if the chart needs room in the cluster.
	installs bool
	move     func(c *realnodes.Cluster) string
}

// trial is a row of the table. Each runs in a cluster of its own.
type trial struct {
	pool  pool
	mover mover
}

func (t trial) String() string { return t.pool.title + ": " + t.mover.title }

func trials() []trial {
	spare := pool{title: "Has spare room"}
	autoscaled := pool{title: "Is full, with an autoscaler", full: true, autoscaled: true}
	fixed := pool{title: "Is full, with no autoscaler", full: true}

	rollout := mover{title: "`kubectl rollout restart`", move: restart}
	drain := mover{title: "`kubectl drain`", move: drainAndDelete}
	defaults := recycler("node-recycler's defaults", "{}")
	startFirst := recycler("with `startFirst`", "{startFirst: true}")
	surge := recycler("with `startFirst` and `surge`", "{startFirst: true, surge: true}")

	return append(slices.Repeat([]trial{{spare, rollout}}, rollouts),
		trial{spare, drain}, trial{spare, defaults}, trial{spare, startFirst},
		trial{autoscaled, drain}, trial{autoscaled, defaults}, trial{autoscaled, startFirst},
		trial{fixed, drain}, trial{fixed, defaults}, trial{fixed, surge},
	)
}

func restart(c *realnodes.Cluster) string {
	c.Shell("kubectl rollout restart deployment && kubectl rollout restart statefulset")
	c.Shell("kubectl rollout status deployment --timeout=5m && kubectl rollout status statefulset --timeout=5m")
	return ""
}

// drainAndDelete deletes the VM when the drain has ended. In a pool that cannot grow, a PDB keeps it from ending.
func drainAndDelete(c *realnodes.Cluster) (reported string) {
	old := c.Machine("old")
	if _, err := testenv.Output(c.Command("kubectl drain old --timeout=1m")); err != nil {
		assert.Contains(c.T, err.Error(), "global timeout reached")
		reported = "timed out"
	}
	c.Compute.Preempt("old")
	c.AwaitReplacement(old)
	return reported
}

func recycler(title, config string) mover {
	return mover{title: title, installs: true, move: func(c *realnodes.Cluster) string {
		old := c.Machine("old")
		install(c, onStandardNode+"config: "+config)
		for len(c.Compute.Deletions()) == 0 {
			if time.Since(old.VM.Started) > 24*time.Hour {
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
	c.AddNodes(realnodes.Preemptible("old", due))
	c.Deploy(workloads...)
	c.AddNodes(realnodes.Standard("standard"))
	if t.pool.full && t.mover.installs {
		c.Fill("standard", 2) // The controller then leaves less than a pod of the application needs.
	} else if t.pool.full {
		c.Fill("standard", 0)
	}
	if t.pool.autoscaled {
		c.AddNodeWhenNeeded("added", bootTime)
	}
	var clients []*realnodes.Client
	for _, w := range workloads {
		clients = append(clients, c.StartClient(w))
	}

	m.Reported = t.mover.move(c)

	c.AwaitReady(workloads...)
	for _, client := range clients {
		m.Failed = append(m.Failed, len(client.Stop().Failed))
	}
	return m
}

// BenchmarkFailedRequests moves all pods off one node, in each way and in each kind of pool, and
// prints how many requests failed. docs/workloads.md has the method.
func BenchmarkFailedRequests(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	all := trials()
	measured := realnodes.Measure(b, all, measure)
	if measured == nil {
		return
	}

	heads := []string{"The pool", "Moved by"}
	for _, shape := range shapes {
		heads = append(heads, shape.title)
	}
	heads = append(heads, "Reported as")
	fmt.Printf("\nFailed requests of %d a second, without / with a preStop hook:\n\n", realnodes.RequestsPerSecond)
	printRow(heads)
	printRow(slices.Repeat([]string{"---"}, len(heads)))
	printRow(row(all[0], measured[:rollouts]...))
	for i := rollouts; i < len(all); i++ {
		printRow(row(all[i], measured[i]))
	}
	fmt.Println()
}

func printRow(cells []string) { fmt.Printf("| %s |\n", strings.Join(cells, " | ")) }

func row(t trial, runs ...measurement) []string {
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
