package bench

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

func BenchmarkManyWorkloads(b *testing.B) {
	const size = 100
	c := installIn(b, rig.NewForWorkloadBenchmark, "{replicaCount: 0, logFormat: json, agent: {enabled: false}}")
	workloads := rig.SmallWorkloads(size, 5*time.Second)
	c.AddNode("old", time.Hour)
	c.Deploy(workloads...)
	c.AddNode("spare", time.Hour)
	pods := c.RecordPods(b)
	proxy := c.Proxy(b, c.controller.Env["KUBECONFIG"])
	proxy.Delay(50 * time.Millisecond)

	c.Compute.Update("old", func(vm *gce.VM) { vm.Started = time.Now().Add(-rig.Due) })
	controller := c.start(c.controller, "KUBECONFIG="+proxy.Kubeconfig)
	cordoned := controller.AwaitLog(rig.Entry{Reason: fleet.ReasonStarted}).Time
	controller.AwaitEnd("old", fleet.Recycled)
	deleted := c.Compute.Deletions()[0].Requested
	requests := countOf(c.requests(b, controller.Started), func(r testenv.Request) bool { return r.Resource != "leases" })

	c.AwaitWhole(workloads...)
	changes := pods.Changes()
	var down float64
	for _, w := range workloads {
		if testenv.FewestServing(changes, w.Name) == 0 {
			down++
		}
	}
	const row = "100 lone replicas in 100 namespaces, 50 ms a request: "
	record(b, row+"Deployments that were down", down, 0, count)
	record(b, row+"process start to VM deletion", deleted.Sub(controller.Started).Seconds(), noTarget, seconds)
	record(b, row+"of that, from the cordon on", deleted.Sub(cordoned).Seconds(), noTarget, seconds)
	record(b, row+"Kubernetes requests a pod, besides the lease", requests/size, noTarget, unit{decimals: 1})
}
