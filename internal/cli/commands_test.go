package cli

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

func settingsFrom(t *testing.T, env map[string]string) *config.Config {
	t.Helper()
	cfg, err := config.Load(pflag.NewFlagSet("none", pflag.ContinueOnError), func(name string) string { return env[name] })
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func preemptibleNode(name string, age time.Duration) *fleet.Node {
	return &fleet.Node{
		Name: name, UID: name, ProviderID: "gce://p/z/" + name, InstanceID: "1", BootID: "boot", Created: testNow.Add(-age),
		Class: fleet.Preemptible, Pool: "web", Ready: true, Scope: fleet.Scope{Filtered: true, Managed: true},
	}
}

func TestRecycleSaysWhenItWillStart(t *testing.T) {
	n := &fleet.Node{Name: nodeName("node/Web-1")}
	wantIn(t, describeStart(plan.Entry{Node: n, Start: testNow.Add(10 * time.Hour)}, testNow, time.UTC), "web-1 will be recycled on Mon 1 Mar 22:00 UTC, in 10h")
	wantIn(t, describeStart(plan.Entry{Node: n, Orders: plan.Orders{StartNow: true}}, testNow, time.UTC), "web-1 is being recycled now")
	wantIn(t, describeStart(plan.Entry{Node: n, AtRisk: true, Deadline: testNow}, testNow, time.UTC), "the cloud may take it first, on Mon 1 Mar 12:00 UTC")
	wantIn(t, describeStart(plan.Entry{Node: n, Note: "waiting: paused", Hold: &plan.Hold{Fix: "Resume it"}}, testNow, time.UTC), "web-1 will be recycled: waiting: paused. Resume it.")
}

func TestCleanupSaysWhoseNodesItLeavesAlone(t *testing.T) {
	var out strings.Builder
	(&app{stdout: &out}).printCleaned(admin.Cleaned{Skipped: map[string]int{"b": 2, "": 1}}, true)
	wantIn(t, out.String(), "Leaving 1 node alone: the marks name no owner", "Leaving 2 nodes alone: owned by the installation in namespace b")
}

func TestCleanupSaysWhatItDoesToPods(t *testing.T) {
	var out strings.Builder
	for _, dryRun := range []bool{true, false} {
		(&app{stdout: &out}).printCleaned(admin.Cleaned{Placeholders: 2, Reattached: []string{"shop/web"}, Orphans: []string{"shop/old"}}, dryRun)
	}
	wantIn(t, out.String(), "Would reattach pod shop/web", "Would delete detached pod shop/old", "Would delete 2 placeholder pods",
		"Reattached pod shop/web", "Deleted detached pod shop/old", "Deleted 2 placeholder pods")
}

func TestThePlaceholderCommandIsHiddenAndWaitsForASignal(t *testing.T) {
	if help := invoke("--help").run(t).stdout; strings.Contains(help, "placeholder") {
		t.Errorf("the help has it:\n%s", help)
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, signal := context.WithCancel(t.Context())
		exited := make(chan int, 1)
		go func() { exited <- Main(ctx, []string{"placeholder"}) }()
		if synctest.Wait(); len(exited) > 0 {
			t.Error("it exited before the signal")
		}
		if signal(); <-exited != exitOK {
			t.Error("it failed")
		}
	})
}

func TestPauseCountsTheNodesThatExpireMeanwhile(t *testing.T) {
	spot := preemptibleNode("d", 23*time.Hour)
	spot.Class = fleet.Spot
	nodes := []*fleet.Node{preemptibleNode("a", time.Hour), preemptibleNode("b", 21*time.Hour), preemptibleNode("c", 23*time.Hour), spot}
	res := plan.Preview(&settingsFrom(t, nil).Plan, fleet.Snapshot{Nodes: nodes}, testNow)
	describe := func(paused *plan.Result, pause fleet.Steering, zone *time.Location) string {
		expiring, late := lostTo(pause, paused, paused)
		return describeLost(expiring, late, pause, zone)
	}
	wantIn(t, describe(res, fleet.Steering{Until: testNow.Add(time.Minute)}, time.UTC), "No node will expire")
	wantIn(t, describe(res, fleet.Steering{Until: testNow.Add(4 * time.Hour)}, time.UTC), "2 nodes will expire meanwhile", "the first on Mon 1 Mar 13:00 UTC")
	wantIn(t, describe(res, fleet.Steering{Until: time.Time{}}, time.UTC), "3 nodes will expire unless you resume")
}

func TestCheckNoticesSelectorsThatSelectNothing(t *testing.T) {
	cfg := settingsFrom(t, map[string]string{"CONFIG_FILE": writeTemp(t, "pools: [{name: batch, selector: a}]")})
	var out strings.Builder
	a := &app{stdout: &out}
	findings := admin.CheckSelection(cfg, nil, []*fleet.Node{{Name: "a"}})
	if err := a.printReport(checkReport{cfg: cfg, findings: findings}, false); err != nil {
		t.Errorf("warnings alone fail the check: %v", err)
	}
	wantIn(t, out.String(), "warn  nodes       0 of 1 are managed", "warn  pool batch  this override applies to no node\n      fix: ")
	if err := a.printReport(checkReport{cfg: cfg, findings: append(findings, fleet.Finding{Verdict: fleet.Failure})}, false); err == nil {
		t.Error("a failure passes the check")
	}
}
