package e2e

import (
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

const paused = "node_recycler_paused"

func TestAPauseStopsDrainsAndRepairButNoCloudNotice(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.Add(
		rig.Machine{Name: "expiring", Age: rig.Due, Pool: "web"},
		rig.Machine{Name: "expiring-later", Age: 23 * time.Hour, Pool: "batch"},
		rig.Machine{Name: "unhealthy", Age: time.Hour, Pool: "queue"},
		rig.Machine{Name: "preempted", Age: time.Hour, Pool: "cache"},
	)
	r.AddBlockedPod("checkout", "expiring")
	r.AddPod("redis", "preempted")
	settings := []string{"REPAIR=true", "FORCE_WITHIN=0"}
	controller := r.StartForCommands(settings...)
	r.AwaitBlocked("expiring")

	assert.Contains(t, r.RunAsOperator("pause", "--for", "2h", "--reason", "database <failover>"), "Paused until", "2 nodes will expire meanwhile")
	controller.AwaitLog(rig.Entry{Host: "expiring", Result: fleet.Cancelled, Message: "paused"})
	r.SetPDB("checkout", 1)
	r.EditStatus("unhealthy", notReadyForAnHour)
	holds := func(controller *rig.Process) {
		t.Helper()
		controller.Eventually("the plan to hold the repair", func() bool {
			row := controller.Plan()["unhealthy"]
			return row.Kind == fleet.Unhealthy && strings.Contains(row.Note, "paused")
		})
		r.WantInService("expiring", "unhealthy")
		if r.Pod("checkout") == nil || len(r.DeletedVMs()) > 0 || controller.Metric(paused) != 1 {
			t.Fatalf("evicted %v and deleted %v; %s is %v", r.Evictions(), r.DeletedVMs(), paused, controller.Metric(paused))
		}
		assert.Contains(t, r.RunAsOperator("plan"), "PAUSED until", "(database <failover>)", "waiting: paused")
		_, page := controller.Get("/")
		assert.Contains(t, page, `id="pause"`, "database &lt;failover&gt;", "2 nodes reach their deadline")
	}
	holds(controller)
	controller.Kill()
	controller = r.StartForCommands(settings...)
	holds(controller)

	metadata := r.Metadata()
	metadata.Preempt()
	r.Spawn([]string{"KUBECONFIG=" + r.Account, "NODE_NAME=preempted", "GCE_METADATA_HOST=" + metadata.Host}, "agent")
	controller.AwaitLog(rig.Entry{Host: "preempted", Kind: fleet.SpotITN, Result: fleet.Drained})
	if r.Pod("redis") != nil {
		t.Error("the preempted node still has its pod")
	}

	assert.Contains(t, r.RunAsOperator("resume"), "Resumed.")
	controller.AwaitLog(rig.Entry{Host: "expiring", Kind: fleet.Expiry, Result: fleet.Recycled})
	controller.AwaitLog(rig.Entry{Host: "unhealthy", Kind: fleet.Unhealthy, Result: fleet.Recycled})
	if controller.Metric(paused) != 0 {
		t.Errorf("%s is still 1", paused)
	}
}

func TestAPauseEndsWithoutWaitingForTheNextInterval(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	controller := r.StartForCommands()
	ends := time.Now().Add(4 * time.Second)
	assert.Contains(t, r.RunAsOperator("pause", "--for", "4s"), "No node will expire meanwhile")
	r.AddNode("expiring", rig.Due)
	if started := controller.AwaitLog(rig.Entry{Reason: fleet.ReasonStarted, Host: "expiring"}).Time; started.Before(ends) {
		t.Errorf("started at %s, in a pause until %s", started, ends)
	}
}

func TestAnUnacknowledgedPauseFailsButAppliesToTheNextController(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.StartForCommands().Stop()
	r.StartAsOperator("pause", "--timeout", "2s").WantFailure("the pause is stored", "did not acknowledge")
	r.AddNode("expiring", rig.Due)
	controller := r.StartForCommands()
	r.AwaitPhase("expiring", fleet.Planned)
	controller.AwaitPlan("waiting: paused")
	r.WantInService("expiring")
}

func TestResumeClearsALateReplacement(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.Add(rig.Machine{Name: "web-1", Age: time.Hour}, rig.Machine{Name: "web-2", Age: time.Hour})
	controller := r.StartForCommands("REPLACEMENT_TIMEOUT=1", "MAX_UNAVAILABLE=2")
	r.RunAsOperator("recycle", "web-1", "--wait")
	controller.AwaitLog(rig.Entry{Reason: fleet.ReasonReplacementLate})

	assert.Contains(t, r.RunAsOperator("recycle", "web-2"), "halted by a late replacement")
	r.WantInService("web-2")

	assert.Contains(t, r.RunAsOperator("resume"), "No longer waiting for the replacement of web-1")
	controller.AwaitLog(rig.Entry{Host: "web-2", Result: fleet.Recycled})
	assert.Equal(t, "VMs deleted", r.DeletedVMs(), []string{"web-1", "web-2"})
}

func TestPauseAndResumeTakeSeveralPools(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.Add(rig.Machine{Name: "web-1", Pool: "web", Age: time.Hour}, rig.Machine{Name: "data-1", Pool: "data", Age: time.Hour})
	r.StartForCommands()
	assert.Contains(t, r.StartAsOperator("pause", "--pool", "unrelated", "--pool", "wbe").Wait().String(), "exit 2")

	assert.Contains(t, r.RunAsOperator("pause", "--pool", "web", "--pool", "data"), "Paused pool web", "Paused pool data")
	assert.Contains(t, r.RunAsOperator("plan"), "PAUSED in pool web", "PAUSED in pool data")
	// The refused command paused nothing, or this would say what is still paused.
	assert.Equal(t, "the output", r.RunAsOperator("resume", "--pool", "web", "--pool", "data"), "Resumed pool data.\nResumed pool web.\n")
}
