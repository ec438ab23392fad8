//go:build linux

package realnodes

import (
	"fmt"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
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
	name, title string
	// leaving are the VMs on which all pods start. The first is named "old".
	leaving          []gce.VM
	full, autoscaled bool
}

// A mover is a way to replace the pods that are on these nodes.
type mover struct {
	name, title string
	move        func(c *realnodes.Cluster, nodes []string)
	// recycles means that it is node-recycler, so that there is a history.
	recycles bool
}

// trial is a row of the table. Each of its runs has a cluster of its own.
type trial struct {
	pool  pool
	mover mover
	runs  int
	// idles means that it does nothing for ROOM_TIMEOUT, so the trials after it run meanwhile.
	idles bool
}

func trials() []trial {
	old, second := realnodes.Preemptible("old", time.Hour), realnodes.Preemptible("second", time.Hour)
	spare := pool{name: "Spare", title: "Has spare room", leaving: []gce.VM{old}}
	twoNodes := pool{name: "TwoNodes", title: "Has spare room, and two nodes go together", leaving: []gce.VM{old, second}}
	autoscaled := pool{name: "Autoscaled", title: "Is full, with an autoscaler", leaving: []gce.VM{old}, full: true, autoscaled: true}
	fixed := pool{name: "Fixed", title: "Is full, with no autoscaler", leaving: []gce.VM{old}, full: true}
	fixedSpot := fixed
	fixedSpot.leaving = []gce.VM{realnodes.Spot("old")}

	rollout := mover{name: "Rollout", title: "`kubectl rollout restart`", move: restart}
	drain := drainer("kubectl drain")
	// With no room, a PDB blocks a plain drain for ever. At the deadline, node-recycler overrides the PDB too.
	forcedDrain := drainer("kubectl drain --disable-eviction")
	// This leaves over a minute to wait for room before the cordon.
	const left = 9 * time.Minute
	defaults := recycler("Defaults", "node-recycler", "{}", left)
	budgetOfTwo := recycler("BudgetOfTwo", "node-recycler with `maxUnavailable: 2`", "{maxUnavailable: 2}", left)
	surge := recycler("Surge", "node-recycler with `surge`", "{surge: true}", left)
	// No room will come, so this is only just enough for DRAIN_TIMEOUT and the VM's deletion.
	atDeadline := recycler("Deadline", "node-recycler, at the cloud's deadline", "{}", 6*time.Minute)
	noDeadline := mover{name: "NoDeadline", title: "node-recycler, with no deadline", move: requestRecycling, recycles: true}

	return []trial{
		// The two rows whose figures are close are repeated, to show how much they vary.
		{pool: spare, mover: rollout, runs: 3},
		{pool: spare, mover: drain, runs: 1},
		{pool: spare, mover: defaults, runs: 3},
		{pool: twoNodes, mover: budgetOfTwo, runs: 1},
		{pool: autoscaled, mover: drain, runs: 1},
		{pool: autoscaled, mover: defaults, runs: 1},
		{pool: fixed, mover: surge, runs: 1},
		// In the two rows after this one, the failures depend on the VM's start, and hardly on the machine's load.
		{pool: fixedSpot, mover: noDeadline, runs: 1, idles: true},
		{pool: fixed, mover: atDeadline, runs: 1},
		{pool: fixed, mover: forcedDrain, runs: 1},
	}
}

func restart(c *realnodes.Cluster, _ []string) {
	c.Shell("kubectl rollout restart deployment && kubectl rollout restart statefulset")
	c.Shell("kubectl rollout status deployment --timeout=5m && kubectl rollout status statefulset --timeout=5m")
}

// drainer deletes each VM when the command has drained its node.
func drainer(command string) mover {
	return mover{name: "Drain", title: "`" + command + "`", move: func(c *realnodes.Cluster, nodes []string) {
		for _, node := range nodes {
			c.Shell(command + " " + node + " --timeout=5m")
			c.Compute.Preempt(node)
		}
	}}
}

// installToMeasure gives the controller no CPU request, so that it fits on a node that is full.
func installToMeasure(c *realnodes.Cluster, config string) {
	install(c, onStandardNode+"resources: {requests: {cpu: '0'}}\nconfig: "+config)
}

// recycler installs the chart when the VMs have this much time left until their deadline.
func recycler(name, title, config string, left time.Duration) mover {
	return mover{name: name, title: title, recycles: true, move: func(c *realnodes.Cluster, nodes []string) {
		deadline := time.Now().Add(left)
		for _, node := range nodes {
			c.Compute.Update(node, func(vm *gce.VM) { vm.Started = deadline.Add(-24 * time.Hour) })
		}
		installToMeasure(c, config)
		pollUntil(c, deadline, "the deletion of the VMs", func() bool { return len(c.Compute.Deletions()) == len(nodes) })

		for _, node := range nodes {
			started := awaitOutcome(c, node, fleet.Expiry, fleet.Recycled).Started
			if started.After(c.Compute.Deletions()[0].Requested) {
				c.T.Fatalf("the nodes did not go together: %s was cordoned after the first VM's deletion", node)
			}
		}
	}}
}

// requestRecycling asks for a node to be recycled, and returns when the first attempt has ended.
func requestRecycling(c *realnodes.Cluster, nodes []string) {
	installToMeasure(c, "{}")
	for _, node := range nodes {
		c.Eventually("the VM of "+node+" to be known", func() bool { return stateOf(c, node).VM.Known() })
		c.Shell("node-recycler recycle " + node)
	}
	pollUntil(c, time.Now().Add(20*time.Minute), "the end of an attempt", func() bool { return len(history(c)) >= len(nodes) })
}

// pollUntil is for a wait that is longer than testenv.Patience.
func pollUntil(c *realnodes.Cluster, limit time.Time, what string, done func() bool) {
	c.T.Helper()
	for !done() {
		if time.Now().After(limit) {
			c.T.Fatalf("timed out while waiting for %s", what)
		}
		time.Sleep(5 * time.Second)
	}
}

// measurement is the result of one run of a trial.
type measurement struct {
	// Failed and FewestServing have a count for each of measuredWorkloads.
	Failed, FewestServing []int
	// Reported is what node-recycler has said of the result.
	Reported string
}

func measure(c *realnodes.Cluster, t trial) (m measurement) {
	workloads := measuredWorkloads()
	var nodes []string
	for _, vm := range t.pool.leaving {
		nodes = append(nodes, vm.Name)
	}
	c.SetBootTime(bootTime)
	c.AddNodes(t.pool.leaving...)
	c.Deploy(workloads...)
	wantSpreadOver(c, nodes, workloads)
	c.AddNodes(realnodes.Standard("standard"))
	if t.pool.full {
		c.Fill("standard")
	}
	if t.pool.autoscaled {
		c.AddNodeWhenNeeded("added", bootTime)
	}
	pods, client := c.RecordPods(c.T), c.StartClient(workloads...)

	t.mover.move(c, nodes)

	seen := client.Stop()
	changes := pods.Changes()
	for _, requests := range seen {
		m.Failed = append(m.Failed, len(requests.Failed))
		m.FewestServing = append(m.FewestServing, testenv.FewestServing(changes, requests.Workload))
	}
	if t.mover.recycles {
		m.Reported = describeResult(c, seen)
	}
	return m
}

// wantSpreadOver ends the run unless each workload is on as many of the nodes as it can be.
func wantSpreadOver(c *realnodes.Cluster, nodes []string, workloads []realnodes.Workload) {
	c.T.Helper()
	for _, w := range workloads {
		pods, used := c.PodsOf(w), map[string]bool{}
		for _, pod := range pods {
			used[pod.Spec.NodeName] = true
		}
		if want := min(len(pods), len(nodes)); len(used) != want {
			c.T.Fatalf("the pods of %s are on %d nodes, want %d", w.Name, len(used), want)
		}
	}
}

// BenchmarkFailedRequests moves all pods off their nodes, in each way and in each kind of pool, and
// prints how many requests failed. docs/performance.md has the method. To measure one row:
//
//	go test -run '^$' -bench FailedRequests/Spare/Defaults -benchtime 1x -timeout 30m ./e2e/realnodes
func BenchmarkFailedRequests(b *testing.B) {
	all := trials()
	results := make([][]measurement, len(all))
	var idling []func()
	for i, t := range all {
		for run := range t.runs {
			b.Run(fmt.Sprintf("%s/%s/%d", t.pool.name, t.mover.name, run+1), func(sub *testing.B) {
				sub.ReportMetric(0, "ns/op")
				wait := realnodes.Start(sub, func(c *realnodes.Cluster) measurement { return measure(c, t) })
				if t.idles {
					idling = append(idling, func() { results[i] = append(results[i], wait(b)) })
					return
				}
				results[i] = append(results[i], wait(sub))
			})
		}
	}
	// The other rows are printed even if one that has idled fails.
	defer printTable(all, results)
	for _, wait := range idling {
		wait()
	}
}
