package bench

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

const (
	largeFleet = 5000
	// memoryTarget is the most that a controller of largeFleet nodes should use, in MB.
	memoryTarget = 64
	// statusEvery is how often a kubelet reports a status that has not changed.
	statusEvery = 5 * time.Minute
	// probeEvery and scrapeEvery are the chart's.
	probeEvery  = 10 * time.Second
	scrapeEvery = 30 * time.Second
)

func BenchmarkSmallFleet(b *testing.B) {
	c := newCluster(b)
	nodes := c.addFleet(b, 50, 0)
	planned := c.planned(b, len(nodes))
	controller := c.start(c.controller)
	await(b, planned)
	c.rest(b, controller, nodes, 20*time.Second)
	record(b, "Memory, 50 nodes: peak, start-up included", controller.peakMB(), noTarget, megabytes)
	record(b, "Memory, 50 nodes: at rest", controller.nowMB(), noTarget, megabytes)
}

func BenchmarkFirstPlans(b *testing.B) {
	c := newCluster(b)
	nodes := c.addFleet(b, 500, 0)
	planned := c.planned(b, len(nodes))
	controller := c.start(c.controller)
	record(b, "First plans for 500 new nodes: process start to all stored", since(b, controller.Started, planned), 10, seconds)
	time.Sleep(3 * time.Second) // Repeated writes would arrive in this time.
	record(b, "First plans for 500 new nodes: writes to Nodes", countOf(c.requests(b, controller.Started), writesNode), 500, count)
}

// BenchmarkLargeFleet always measures the first plans. Its parts come after them.
func BenchmarkLargeFleet(b *testing.B) {
	c := newCluster(b)
	nodes := c.addFleet(b, largeFleet, 0)
	pods := c.addPods(b, 30, nodes[len(nodes)-1])
	metadata, _ := c.startGoogleAgent(b, nodes[len(nodes)-1])
	planned, evicted := c.planned(b, largeFleet/10, largeFleet), c.evicted(b, 1, len(pods))

	controller := c.start(c.controller)
	await(b, planned)
	preempted := time.Now()
	metadata.Preempt()
	record(b, "Preemption amid 5,000 first plans: to the first eviction", since(b, preempted, evicted), 1, seconds)
	record(b, "Preemption amid 5,000 first plans: to all 30 pods evicted", since(b, preempted, evicted), noTarget, seconds)
	c.Kubelet(b)
	record(b, "First plans for 5,000 new nodes: process start to all stored", since(b, controller.Started, planned), noTarget, seconds)
	record(b, "Memory, 5,000 nodes: peak during the first plans", controller.peakMB(), memoryTarget, megabytes)
	testenv.Eventually(b, "the last write to the preempted node", func() bool {
		state, err := fleet.DecodeState(c.Node(nodes[len(nodes)-1]).Annotations[fleet.StateAnnotation])
		return err == nil && state.VM.Known() && state.Retirement != nil && state.Retirement.Phase == fleet.Waiting
	})

	b.Run("Rest", func(b *testing.B) {
		const length = time.Minute
		began, used := time.Now(), controller.cpu(b)
		c.rest(b, controller, nodes, length)
		used = controller.cpu(b) - used
		record(b, "CPU, 5,000 nodes that each report every 5 min", 1000*used.Seconds()/time.Since(began).Seconds(), noTarget, millicores)
		record(b, "Kubernetes requests in 1 min at rest, besides watches and the lease", countOf(c.requests(b, began), isNotWatchOrLease), 0, count)
		record(b, "Memory, 5,000 nodes: at rest", controller.nowMB(), noTarget, megabytes)
		controller.visit(b, "/", "/api/v1/plan")
		record(b, "Memory, 5,000 nodes: peak, with scrapes and the status page", controller.peakMB(), memoryTarget, megabytes)
	})

	b.Run("Tick", func(b *testing.B) {
		const interval, quiet = 20 * time.Second, 3 * time.Second
		controller.Stop()
		before := len(c.Compute.Requests())
		controller := c.start(c.controller, "INTERVAL="+interval.String())
		testenv.Eventually(b, "the first lookup of the VMs", func() bool { return len(c.Compute.Requests()) > before })
		readsSoFar := func() int {
			reads := c.Compute.Requests()
			if time.Since(reads[len(reads)-1].Time) < quiet {
				b.Fatal("this machine is too busy to tell one tick from the next")
			}
			return len(reads)
		}

		// From just before one tick to just before the next.
		time.Sleep(interval - quiet)
		began, used, before := time.Now(), controller.cpu(b), readsSoFar()
		time.Sleep(interval)
		used, reads := controller.cpu(b)-used, readsSoFar()-before
		if reads == 0 {
			b.Fatal("no tick was seen")
		}
		record(b, "A tick at 5,000 nodes: Compute reads", float64(reads), 99, count)
		record(b, "A tick at 5,000 nodes: Kubernetes requests, besides watches and the lease", countOf(c.requests(b, began), isNotWatchOrLease), 0, count)
		record(b, "A tick at 5,000 nodes: CPU time", used.Seconds(), noTarget, seconds)
		record(b, "Memory, 5,000 nodes: peak over a restart and a tick", controller.peakMB(), memoryTarget, megabytes)
	})
}

func isNotWatchOrLease(r testenv.Request) bool { return r.Verb != "watch" && r.Resource != "leases" }

// rest produces the load of an idle cluster: kubelets report their status, and the
// controller is probed and scraped.
func (c *cluster) rest(b *testing.B, controller *process, nodes []string, length time.Duration) {
	b.Helper()
	reports, probes, scrapes := time.Tick(statusEvery/time.Duration(len(nodes))), time.Tick(probeEvery), time.Tick(scrapeEvery)
	controller.visit(b, "/metrics")
	for next, end := 0, time.After(length); ; {
		select {
		case now := <-reports:
			heartbeat := fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","lastHeartbeatTime":%q}]}}`, now.UTC().Format(time.RFC3339))
			testenv.Must(c.Admin.CoreV1().Nodes().Patch(b.Context(), nodes[next], types.StrategicMergePatchType, []byte(heartbeat), metav1.PatchOptions{}, "status"))(b)
			next = (next + 1) % len(nodes)
		case <-probes:
			controller.visit(b, "/healthz", "/readyz")
		case <-scrapes:
			controller.visit(b, "/metrics")
		case <-end:
			return
		}
	}
}
