package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

// addOverdue adds a node whose stored start passed long ago.
func (s *scene) addOverdue(name string, age time.Duration) gce.VM {
	vm := s.AddNode(name, age)
	state := fleet.State{
		VM:     fleet.VM{ID: strconv.FormatUint(vm.ID, 10), Started: vm.Started, Class: fleet.Preemptible},
		BootID: s.Node(name).Status.NodeInfo.BootID,
		Plan:   fleet.Plan{Kind: fleet.Expiry, Start: time.Now().Add(-age / 2).Truncate(time.Second), For: vm.Started.Add(day)},
	}
	s.Annotate(name, fleet.StateAnnotation, testenv.Must(fleet.EncodeState(state))(s.t))
	return vm
}

func TestABlacklistedHourHoldsAgainstAStoredStart(t *testing.T) {
	s := stage(t, rig.Options{})
	s.addOverdue("old", day-4*time.Minute)
	s.AddBystander()
	s.AddPod("web", "old")
	p := s.Start("BLACKLIST_HOURS=" + hours(-time.Hour, time.Hour))

	p.AwaitPasses()
	s.wantNoHarm()
	equal(t, "the Event", s.AwaitEvent("old", "MissedWindow").Type, "Warning")
	equal(t, "nodes that miss their window", p.Metric("node_recycler_missed_window_nodes"), 1)
	equal(t, "open windows", p.Series("node_recycler_window_open", "pool="+testenv.Pool), []float64{0})
}

func TestAStartThatPassedOutsideTheWindowsIsPlannedAgain(t *testing.T) {
	for _, clock := range []string{"15:27", "10:24"} {
		t.Run(clock, func(t *testing.T) {
			s := stage(t, rig.Options{})
			// The real clock cannot be set, so the rules are turned instead.
			now := time.Now().UTC()
			at := func(hour string) time.Time {
				return now.Add(testenv.Must(time.Parse("15:04", hour))(t).Sub(testenv.Must(time.Parse("15:04", clock))(t))).Truncate(time.Minute)
			}
			rules := func(a, b, c, d string) string {
				return fmt.Sprintf("%s - %s, %s - %s ", at(a).Format("15:04"), at(b).Format("15:04"), at(c).Format("15:04"), at(d).Format("15:04"))
			}
			s.addOverdue("old", 16*time.Hour)
			s.AddPod("web", "old")
			p := s.Start("WHITELIST_HOURS="+rules("02:30", "03:30", "17:30", "23:59"), "BLACKLIST_HOURS="+rules("00:00", "01:30", "04:00", "16:30"))

			p.AwaitLog(rig.Entry{Reason: fleet.ReasonPlanned, Host: "old"})
			p.AwaitPasses()
			s.wantNoHarm()
			start := s.State("old").Plan.Start
			inOrder(t, "the window opens, then the start", at("17:30"), start)
			inOrder(t, "the start, then the window closes", start, at("23:59"))
		})
	}
}

func TestNodesBornTogetherGetSeparateStarts(t *testing.T) {
	s := stage(t, rig.Options{})
	born := time.Now().Add(-21 * time.Hour).Truncate(time.Second)
	names := []string{"a", "b", "c"}
	for _, name := range names {
		s.Add(rig.Machine{Name: name, VM: func(vm *gce.VM) { vm.Started = born }})
	}
	plans := func(p *rig.Process) (starts []time.Time) {
		p.AwaitPasses()
		for _, name := range names {
			starts = append(starts, s.AwaitPhase(name, fleet.Planned).Plan.Start)
		}
		equal(t, "the exit code", p.Stop().Code, 0)
		return starts
	}
	starts := plans(s.Start())
	sorted := slices.SortedFunc(slices.Values(starts), time.Time.Compare)
	inOrder(t, "the first gap", sorted[0].Add(30*time.Minute), sorted[1])
	inOrder(t, "the second gap", sorted[1].Add(30*time.Minute), sorted[2])
	inOrder(t, "the last start, then the margin", sorted[2], born.Add(day-lead))

	writes := len(s.Writes("nodes"))
	equal(t, "starts after a restart", plans(s.Start()), starts)
	equal(t, "writes to Nodes after a restart", s.Writes("nodes")[writes:], nil)
	s.wantNoHarm()
}

func TestOverdueNodesGoEarliestFirstWhenTheWindowOpens(t *testing.T) {
	s := stage(t, rig.Options{})
	// Each replacement has a Node of its own.
	s.stockout(testenv.Pool, true)
	var want []string
	for i := range 10 {
		name := "node-" + strconv.Itoa(i*7%10)
		s.AddNode(name, day-5*time.Minute-time.Duration(i)*10*time.Second)
		want = append(want, name)
	}
	opens := time.Now().Add(6 * time.Second).Truncate(time.Second)
	p := s.Start("BLACKLIST_HOURS="+daily(opens.Add(-20*time.Hour), opens), "INTERVAL=10m")

	for i, name := range want {
		awaitEnd(p, name, fleet.Recycled)
		equal(t, "VMs deleted while a replacement is awaited", s.Deleted(), want[:i+1])
		s.Add(rig.Machine{Name: "new-" + name})
	}
	names, most := s.cordons()
	equal(t, "cordons", names, want)
	equal(t, "the most cordoned at once", most, 1)
	inOrder(t, "the window opens, then the first start", opens, p.Logs(rig.Entry{Reason: fleet.ReasonStarted})[0].Time)
}

func TestALateReplacementHaltsThePoolUntilItComes(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddBystander()
	s.AddNode("first", rig.Due)
	s.AddNode("second", time.Hour)
	s.AddNode("third", time.Hour)
	s.stockout(testenv.Pool, true)
	s.Rejoin()
	p := s.Start("MAX_UNAVAILABLE=3", "REPLACEMENT_TIMEOUT=1s")

	equal(t, "the warning", p.AwaitLog(rig.Entry{Reason: fleet.ReasonReplacementLate, Pool: testenv.Pool}).Severity, "warning")
	s.Compute.Update("second", func(vm *gce.VM) { vm.Started = time.Now().Add(-rig.Due) })
	s.awaitNote(p, "halted by a late replacement")
	p.AwaitPasses()
	s.wantCordons("first")
	equal(t, "late replacements", p.Metric("node_recycler_replacements_late", "pool="+testenv.Pool), 1)

	s.stockout(testenv.Pool, false)
	awaitEnd(p, "second", fleet.Recycled)
	s.wantDeletions("first", "second")
}

func TestAPoolKeepsToItsOwnHoursFromTheFile(t *testing.T) {
	s := stage(t, rig.Options{})
	s.Add(due("web"), due("batch"))
	s.AddBystander()
	p := s.Spawn([]string{"KUBECONFIG=" + s.Account}, "--config", writeFile(t, `
interval: 1
whitelistHours: `+hours(2*time.Hour, 4*time.Hour)+`
pools:
  - name: batch
    selector: cloud.google.com/gke-nodepool=batch
    whitelistHours: `+hours(-time.Hour, time.Hour)+"\n"))

	awaitEnd(p, "batch", fleet.Recycled)
	p.AwaitPasses()
	s.wantCordons("batch")
	s.wantDeletions("batch")
	equal(t, "open windows", p.Metric("node_recycler_window_open"), 1)
}

func TestNothingMoreIsSentOnceTheWindowHasClosed(t *testing.T) {
	s := stage(t, rig.Options{})
	const age = day - 4*time.Minute
	for _, name := range []string{"refused", "under-way", "unknown"} {
		s.Add(rig.Machine{Name: name, Age: age, Pool: name})
		s.stockout(name, true)
	}
	s.Compute.HoldOperations()
	s.Compute.Inject(gce.Fault{Verb: gce.Delete, VM: "refused", Status: 400, Reason: "invalid"})
	mend := s.Compute.Inject(gce.Fault{Verb: gce.Delete, VM: "unknown", Drop: true})
	closes := time.Now().Add(25 * time.Second).Truncate(time.Second)
	p := s.Start("WHITELIST_HOURS="+daily(closes.Add(-time.Hour), closes), "DRAIN_TIMEOUT=2", "MIN_AGE=1h")

	mentions(t, awaitEnd(p, "refused", fleet.Cancelled).Message, "the window has closed")
	mend()
	s.Compute.ReleaseOperations()
	awaitEnd(p, "under-way", fleet.Recycled)
	awaitEnd(p, "unknown", fleet.Cancelled)

	s.wantInService("refused")
	s.wantInService("unknown")
	s.wantCordons("refused", "under-way", "unknown")
	equal(t, "VMs deleted", s.Deleted(), []string{"under-way"})
	for _, q := range s.Compute.Requests(gce.Delete) {
		inOrder(t, "the deletion of "+q.VM+", then the close", q.Time, closes.Add(time.Second))
	}
}
