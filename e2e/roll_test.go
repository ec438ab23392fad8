package e2e

import (
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

func TestARollKeepsItsGapAndCanBeAskedForAgain(t *testing.T) {
	const gap = 4 * time.Second
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.RegisterReplacements()
	r.Compute.UpdateGroup("kafka", func(g *gce.Group) { g.RebuildAfter = time.Second })
	brokers := []string{"kafka-1", "kafka-2", "kafka-3"}
	for _, name := range brokers {
		r.Add(rig.Machine{Name: name, Age: time.Hour, Pool: "kafka"})
	}
	r.AddBlockedPod("broker", "kafka-1")
	controller := r.StartForCommands("MAX_UNAVAILABLE=3", "CLUSTER_MAX_UNAVAILABLE=3")
	for _, name := range brokers {
		r.AwaitPhase(name, fleet.Planned)
	}
	roll := []string{"recycle", "-l", "cloud.google.com/gke-nodepool=kafka", "--created-before", fromNow(-time.Minute).Format(time.RFC3339), "--gap", gap.String()}
	const progress = "has 3 nodes left, with a gap of 4s. It should end around"

	assert.Contains(t, r.RunAsOperator(roll...), progress)
	r.AwaitBlocked("kafka-1")
	assert.Contains(t, r.RunAsOperator("plan"), progress, "--gap")
	controller.Eventually("the page to show the roll", func() bool {
		_, page := controller.Get("/")
		return strings.Contains(page, progress)
	})

	request, started := r.State("kafka-1").AckedRequest, r.Retirement("kafka-1").Started
	waiting := r.StartAsOperator(append(roll, "--wait")...)
	waiting.Eventually("the second command to follow the drain", func() bool { return strings.Contains(waiting.Stdout(), "[0/3] kafka-1: draining") })
	for _, name := range brokers {
		assert.Equal(t, "the request on "+name, r.Node(name).Annotations[fleet.RequestAnnotation], request)
	}
	assert.Equal(t, "the start of the drain", r.Retirement("kafka-1").Started, started)
	r.SetPDB("broker", 1)
	assert.Contains(t, waiting.Wait().String(), "exit 0", "kafka-1 is being retired already", progress, "[3/3] ")

	starts := controller.Logs(rig.Entry{Reason: fleet.ReasonStarted})
	assert.Equal(t, "starts", len(starts), 3)
	for i, start := range starts[1:] {
		replaced := r.Node(starts[i].Host).CreationTimestamp.Time
		if start.Time.Sub(replaced) < gap {
			t.Errorf("%s started at %s, and %s was replaced at %s", start.Host, start.Time, starts[i].Host, replaced)
		}
	}

	r.AwaitPhase(starts[2].Host, fleet.Planned)
	assert.Contains(t, r.RunAsOperator(roll...), "Nothing is left to recycle")
	for _, name := range brokers {
		assert.Equal(t, "the request on the new "+name, r.Node(name).Annotations[fleet.RequestAnnotation], "")
	}
	assert.Equal(t, "VMs deleted", len(r.DeletedVMs()), 3)
}
