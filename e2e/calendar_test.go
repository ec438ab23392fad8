package e2e

import (
	"fmt"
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

	p.AwaitReconciles()
	r.WantNoDisruption()
	assert.Equal(t, "the Event", r.AwaitEvent("old", "MissedWindow").Type, "Warning")
	assert.Equal(t, "nodes that miss their window", p.Metric("node_recycler_missed_window_nodes"), 1)
	assert.Equal(t, "open windows", p.Series("node_recycler_window_open", "pool="+testenv.Pool), []float64{0})
}

func TestAStartThatPassedOutsideTheWindowsIsPlannedAgain(t *testing.T) {
	t.Parallel()
	for _, clock := range []string{"15:27", "10:24"} {
		t.Run(clock, func(t *testing.T) {
			r := rig.New(t, rig.Options{})
			// The real clock cannot be set, so the rules are shifted instead.
			now := time.Now().UTC()
			at := func(hour string) time.Time {
				return now.Add(testenv.Must(time.Parse("15:04", hour))(t).Sub(testenv.Must(time.Parse("15:04", clock))(t))).Truncate(time.Minute)
			}
			rules := func(a, b, c, d string) string {
				return fmt.Sprintf("%s - %s, %s - %s ", at(a).Format("15:04"), at(b).Format("15:04"), at(c).Format("15:04"), at(d).Format("15:04"))
			}
			addOverdue(r, "old", 16*time.Hour)
			r.AddPod("web", "old")
			p := r.Start("WHITELIST_HOURS="+rules("02:30", "03:30", "17:30", "23:59"), "BLACKLIST_HOURS="+rules("00:00", "01:30", "04:00", "16:30"))

			p.AwaitLog(rig.Entry{Reason: fleet.ReasonPlanned, Host: "old"})
			p.AwaitReconciles()
			r.WantNoDisruption()
			start := r.State("old").Plan.Start
			assert.InOrder(t, "the window opens, then the start", at("17:30"), start)
			assert.InOrder(t, "the start, then the window closes", start, at("23:59"))
		})
	}
}

func TestOverdueNodesGoEarliestFirstWhenTheWindowOpens(t *testing.T) {
	r := rig.New(t, rig.Options{})
	// Each replacement has a Node of its own.
	r.SetStockout(testenv.Pool, true)
	var want []string
	for i := range 4 {
		name := "node-" + strconv.Itoa(i*3%4)
		r.AddNode(name, day-5*time.Minute-time.Duration(i)*10*time.Second)
		want = append(want, name)
	}
	opens := time.Now().Add(6 * time.Second).Truncate(time.Second)
	p := r.Start("BLACKLIST_HOURS="+daily(opens.Add(-20*time.Hour), opens), "INTERVAL=10m")

	for i, name := range want {
		p.AwaitEnd(name, fleet.Recycled)
		assert.Equal(t, "VMs deleted while a replacement is awaited", r.DeletedVMs(), want[:i+1])
		r.Add(rig.Machine{Name: "new-" + name})
	}
	names, most := r.Cordons()
	assert.Equal(t, "cordons", names, want)
	assert.Equal(t, "the most cordoned at once", most, 1)
	assert.InOrder(t, "the window opens, then the first start", opens, p.Logs(rig.Entry{Reason: fleet.ReasonStarted})[0].Time)
}

func TestALateReplacementHaltsThePoolUntilItComes(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("first", rig.Due)
	r.AddNode("second", time.Hour)
	r.AddNode("third", time.Hour)
	r.SetStockout(testenv.Pool, true)
	r.RegisterReplacements()
	p := r.Start("MAX_UNAVAILABLE=3", "REPLACEMENT_TIMEOUT=1s")

	assert.Equal(t, "the warning", p.AwaitLog(rig.Entry{Reason: fleet.ReasonReplacementLate, Pool: testenv.Pool}).Severity, "warning")
	r.Compute.Update("second", func(vm *gce.VM) { vm.Started = time.Now().Add(-rig.Due) })
	p.AwaitPlan("halted by a late replacement")
	p.AwaitReconciles()
	r.WantCordons("first")
	assert.Equal(t, "late replacements", p.Metric("node_recycler_replacements_late", "pool="+testenv.Pool), 1)

	r.SetStockout(testenv.Pool, false)
	p.AwaitEnd("second", fleet.Recycled)
	r.WantVMDeletions("first", "second")
}

func TestAPoolUsesItsOwnHoursFromTheFile(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Add(due("web"), due("batch"))
	r.AddUnrelatedNode()
	p := r.StartCommand(r.Account, "--config", testenv.WriteFile(t, "file", `
interval: 1
whitelistHours: `+hours(2*time.Hour, 4*time.Hour)+`
pools:
  - name: batch
    selector: cloud.google.com/gke-nodepool=batch
    whitelistHours: `+hours(-time.Hour, time.Hour)+"\n"))

	p.AwaitEnd("batch", fleet.Recycled)
	p.AwaitReconciles()
	r.WantCordons("batch")
	r.WantVMDeletions("batch")
	assert.Equal(t, "open windows", p.Metric("node_recycler_window_open"), 1)
}
