package steering

import (
	"slices"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

const paused = "node_recycler_paused"

func TestAPauseStopsDrainsAndRepairButNoCloudNotice(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.Add(
		rig.Machine{Name: "expiring", Age: rig.Due, Pool: "web"},
		rig.Machine{Name: "expiring-later", Age: 23 * time.Hour, Pool: "batch"},
		rig.Machine{Name: "sick", Age: time.Hour, Pool: "queue"},
		rig.Machine{Name: "preempted", Age: time.Hour, Pool: "cache"},
	)
	w.addGuarded("checkout", "expiring")
	w.AddPod("redis", "preempted")
	settings := []string{"REPAIR=true", "FORCE_WITHIN=0"}
	controller := w.start(settings...)
	w.awaitBlocked("expiring")

	w.wantText(w.run("pause", "--for", "2h", "--reason", "database <failover>"), "Paused until", "2 nodes will expire meanwhile")
	controller.AwaitLog(rig.Entry{Host: "expiring", Result: fleet.Cancelled, Message: "paused"})
	w.SetBudget("checkout", 1)
	w.EditStatus("sick", unreadyForAnHour)
	holds := func(controller *rig.Process) {
		t.Helper()
		controller.AwaitPasses()
		w.wantInService("expiring", "sick")
		if w.Pod("checkout") == nil || len(w.Deleted()) > 0 || controller.Metric(paused) != 1 {
			t.Fatalf("evicted %v and deleted %v; %s is %v", w.Evictions(), w.Deleted(), paused, controller.Metric(paused))
		}
		w.wantText(w.run("plan"), "PAUSED until", "(database <failover>)", "waiting: paused")
		_, page := controller.Get("/")
		w.wantText(page, `id="pause"`, "database &lt;failover&gt;", "2 nodes reach their deadline")
	}
	holds(controller)
	controller.Kill()
	controller = w.start(settings...)
	holds(controller)

	metadata := gce.NewMetadata()
	t.Cleanup(metadata.Close)
	metadata.Preempt()
	w.Spawn([]string{"KUBECONFIG=" + w.Account, "NODE_NAME=preempted", "GCE_METADATA_HOST=" + metadata.Host}, "agent")
	controller.AwaitLog(rig.Entry{Host: "preempted", Kind: fleet.SpotITN, Result: fleet.Drained})
	if w.Pod("redis") != nil {
		t.Error("the preempted node still has its pod")
	}

	w.wantText(w.run("resume"), "Resumed.")
	controller.AwaitLog(rig.Entry{Host: "expiring", Kind: fleet.Expiry, Result: fleet.Recycled})
	controller.AwaitLog(rig.Entry{Host: "sick", Kind: fleet.Unhealthy, Result: fleet.Recycled})
	if controller.Metric(paused) != 0 {
		t.Errorf("%s is still 1", paused)
	}
}

func TestAPauseEndsByItselfWithoutWaitingForATick(t *testing.T) {
	w := newWorld(t, rig.Options{})
	controller := w.start("INTERVAL=1h")
	ends := time.Now().Add(4 * time.Second)
	w.wantText(w.run("pause", "--for", "4s"), "No node will expire meanwhile")
	w.AddNode("expiring", rig.Due)
	if started := controller.AwaitLog(rig.Entry{Reason: fleet.ReasonStarted, Host: "expiring"}).Time; started.Before(ends) {
		t.Errorf("started at %s, in a pause until %s", started, ends)
	}
}

func TestAPauseThatNobodyAcknowledgesFailsButIsHeededLater(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.start().Stop()
	w.wantFailure(w.begin("pause", "--timeout", "2s").Wait(), "the pause is stored", "did not acknowledge")
	w.AddNode("expiring", rig.Due)
	controller := w.start()
	w.AwaitPhase("expiring", fleet.Planned)
	controller.AwaitPasses()
	w.wantInService("expiring")
}

func TestResumeClearsALateReplacement(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.Add(rig.Machine{Name: "web-1", Age: time.Hour}, rig.Machine{Name: "web-2", Age: time.Hour})
	controller := w.start("REPLACEMENT_TIMEOUT=1", "MAX_UNAVAILABLE=2")
	w.run("recycle", "web-1", "--wait")
	controller.AwaitLog(rig.Entry{Reason: fleet.ReasonReplacementLate})

	w.wantText(w.run("recycle", "web-2"), "halted by a late replacement")
	controller.AwaitPasses()
	w.wantInService("web-2")

	w.wantText(w.run("resume"), "No longer waiting for the replacement of web-1")
	controller.AwaitLog(rig.Entry{Host: "web-2", Result: fleet.Recycled})
	if deleted := w.Deleted(); !slices.Equal(deleted, []string{"web-1", "web-2"}) {
		t.Errorf("deleted %v", deleted)
	}
}
