package bench

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

const (
	// retireEvery is the pace of a large fleet whose VMs each live for a day.
	retireEvery = 24 * time.Hour / largeFleet
	// retirements is how many are measured.
	retirements = 6
	// firstDue is the age at which the default settings retire a VM.
	firstDue = 24*time.Hour - 10*time.Minute
	// busyNodes is how many of the oldest nodes have pods: those that come within PREPARE_AHEAD
	// of their start during the run. The controller does not look at the pods of any other.
	busyNodes = int((time.Hour + 4*time.Minute) / retireEvery)
	// deployments is how many there are. Each has as many pods as there are busy nodes, and so has one StatefulSet.
	deployments = 6
	// rebuild is the time from the deletion of a VM to a Ready Node.
	rebuild = 30 * time.Second
)

// BenchmarkRecycling measures a large fleet whose ages are spread over a day, under the default settings.
func BenchmarkRecycling(b *testing.B) {
	c := installIn(b, rig.NewForWorkloadBenchmark, "{replicaCount: 0, agent: {enabled: false}}")
	busy := c.addPartOfFleet(b, largeFleet, 0, busyNodes, 0)
	c.deployWithVolumes(b, rig.Workload{Name: "db", Replicas: int32(busyNodes), MaxUnavailable: "10%"})
	for i := range deployments {
		c.Deploy(rig.Workload{Name: fmt.Sprint("web-", i), Replicas: int32(busyNodes), MaxUnavailable: "10%"})
	}
	others := c.addPartOfFleet(b, largeFleet, busyNodes, largeFleet, 0)
	c.attachVolumes(b, others)
	first := c.spreadAges(b, append(busy, others...))

	planned := c.planned(b, largeFleet)
	controller := c.start(c.controller)
	await(b, planned)
	// The measurement begins with a cordon, so that it holds whole retirements.
	c.rest(b, controller, others, retireEvery-time.Since(first)%retireEvery)

	began, used := time.Now(), controller.cpu(b)
	deleted, computeRequests := len(c.Compute.Deletions()), len(c.Compute.Requests())
	c.rest(b, controller, others, retirements*retireEvery)
	used, took := controller.cpu(b)-used, time.Since(began)
	deleted, computeRequests = len(c.Compute.Deletions())-deleted, len(c.Compute.Requests())-computeRequests
	requests := c.requests(b, began)

	made := func(verb, resource string) float64 {
		return countOf(requests, func(r testenv.Request) bool { return r.Verb == verb && r.Resource == resource })
	}
	evictions, placeholders, volumeReads := made("create", "pods/eviction"), made("create", "pods"), made("get", "persistentvolumes")
	if deleted == 0 || evictions == 0 || placeholders == 0 || volumeReads == 0 {
		b.Errorf("the fleet is not recycling: %d deletions, %.0f evictions, %.0f placeholders, %.0f reads of volumes", deleted, evictions, placeholders, volumeReads)
	}
	const row = "Recycling 5,000 nodes: "
	each := 1 / float64(max(deleted, 1))
	record(b, row+"peak memory, first plans included", controller.peakMB(), noTarget, megabytes)
	record(b, row+"CPU, status reports and scrapes included", 1000*used.Seconds()/took.Seconds(), noTarget, millicores)
	record(b, fmt.Sprintf("%sretirements in %.0f s", row, took.Seconds()), float64(deleted), noTarget, count)
	record(b, row+"Kubernetes requests a retirement, besides the lease", each*countOf(requests, func(r testenv.Request) bool { return r.Resource != "leases" }), noTarget, count)
	record(b, row+"of those, evictions", each*evictions, noTarget, count)
	record(b, row+"of those, placeholders created", each*placeholders, noTarget, count)
	record(b, row+"Compute requests a retirement", each*float64(computeRequests), noTarget, count)
}

// spreadAges makes the VMs due one after another, and has their groups rebuild them. It returns when the first is due.
func (c *cluster) spreadAges(b *testing.B, names []string) time.Time {
	first := time.Now()
	for i, name := range names {
		var group string
		c.Compute.Update(name, func(vm *gce.VM) { vm.Started, group = first.Add(time.Duration(i)*retireEvery-firstDue), vm.Group })
		c.Compute.UpdateGroup(group, func(g *gce.Group) { g.RebuildAfter = rebuild })
	}
	c.Compute.OnReplace(func(_, vm gce.VM) {
		_, err := c.Admin.CoreV1().Nodes().Create(b.Context(), nodeOf(vm), metav1.CreateOptions{})
		failUnlessEnded(b, err)
	})
	return first
}

// failUnlessEnded is for a stand-in that works in the background, whose requests are cancelled at the end.
func failUnlessEnded(b *testing.B, err error) {
	if err != nil && b.Context().Err() == nil {
		b.Error(err)
	}
}
