package e2e

import (
	"strconv"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

// addOverdue adds a node whose stored start passed long ago.
func addOverdue(r *rig.Rig, name string, age time.Duration) gce.VM {
	vm := r.AddNode(name, age)
	state := fleet.State{
		VM:     fleet.VM{ID: strconv.FormatUint(vm.ID, 10), Started: vm.Started, Class: fleet.Preemptible},
		BootID: r.Node(name).Status.NodeInfo.BootID,
		Plan:   fleet.Plan{Kind: fleet.Expiry, Start: time.Now().Add(-age / 2).Truncate(time.Second), For: vm.Started.Add(day)},
	}
	r.Annotate(name, fleet.StateAnnotation, testenv.Must(fleet.EncodeState(state))(r.T))
	return vm
}

func TestAStoredStartIsNotUsedInABlacklistedHour(t *testing.T) {
	r := rig.New(t, rig.Options{})
	addOverdue(r, "old", day-4*time.Minute)
	r.AddUnrelatedNode()
	r.AddPod("web", "old")
	p := r.Start("BLACKLIST_HOURS=" + hours(-time.Hour, time.Hour))

	assert.Equal(t, "the Event", r.AwaitEvent("old", "MissedWindow").Type, "Warning")
	r.WantNoDisruption()
	assert.Equal(t, "nodes that miss their window", p.Metric("node_recycler_missed_window_nodes"), 1)
	assert.Equal(t, "open windows", p.Series("node_recycler_window_open", "pool="+testenv.Pool), []float64{0})
}

func TestAPoolUsesItsOwnHoursFromTheFile(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Add(due("web"), due("batch"))
	r.AddUnrelatedNode()
	p := r.StartCommand(r.Account, "--config", testenv.WriteFile(t, "file", `
whitelistHours: `+hours(2*time.Hour, 4*time.Hour)+`
pools:
  - name: batch
    selector: cloud.google.com/gke-nodepool=batch
    whitelistHours: `+hours(-time.Hour, time.Hour)+"\n"))

	p.AwaitEnd("batch", fleet.Recycled)
	r.WantCordons("batch")
	r.WantVMDeletions("batch")
	assert.Equal(t, "open windows", p.Metric("node_recycler_window_open"), 1)
}
