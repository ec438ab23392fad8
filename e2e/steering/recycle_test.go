package steering

import (
	"slices"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

func TestRecycleWaitsForTheControllersWindowUnlessToldNow(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.AddNode("web-1", time.Hour)
	w.Compute.UpdateGroup(testenv.Pool, func(g *gce.Group) { g.RebuildAfter = time.Hour })
	w.AddPod("shop", "web-1")
	settings, opens := closedWindow()
	controller := w.start(settings...)

	w.wantText(w.run("recycle", "web-1"), "web-1 will be recycled on", opens.Format("15:04"))
	if row := w.planOf("web-1"); row.Kind != fleet.Manual || !row.Start.Equal(opens) {
		t.Errorf("the plan has %+v, want a manual start at %s", row, opens)
	}
	controller.AwaitPasses()
	w.wantInService("web-1")

	w.wantText(w.run("recycle", "web-1", "--cancel"), "is withdrawn")
	if row := w.planOf("web-1"); row.Kind != fleet.Expiry {
		t.Errorf("after --cancel the plan has %+v", row)
	}

	w.wantText(w.run("recycle", "node/web-1", "--now", "--wait"), "is being recycled now", "recycled in")
	if deleted, evicted := w.Deleted(), w.Evictions(); !slices.Equal(deleted, []string{"web-1"}) || !slices.Equal(evicted, []string{"shop 201"}) || w.Node("web-1") != nil {
		t.Errorf("evicted %v and deleted %v; the Node is gone: %t", evicted, deleted, w.Node("web-1") == nil)
	}
	controller.AwaitLog(rig.Entry{Host: "web-1", Kind: fleet.Manual, Source: fleet.SourceOperator, Result: fleet.Recycled})
}

func TestCancelStopsADrainAndTheCommandThatWaitsForIt(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.AddNode("web-1", time.Hour)
	w.addGuarded("checkout", "web-1")
	controller := w.start()
	waiting := w.begin("recycle", "web-1", "--wait")
	w.awaitBlocked("web-1")
	controller.AwaitPasses()
	_, page := controller.Get("/")
	w.wantText(page, "<code>default/checkout</code>", "blocked by disruption budget")

	w.wantText(w.run("recycle", "web-1", "--cancel"), "is withdrawn")
	w.wantInService("web-1")
	result := waiting.Wait()
	w.wantFailure(result, "web-1 was not recycled")
	w.wantText(result.Stdout, "draining; default/checkout is blocked by disruption budget")

	w.SetBudget("checkout", 1)
	controller.AwaitPasses()
	if w.Pod("checkout") == nil || len(w.Deleted()) > 0 {
		t.Errorf("the retirement went on: evicted %v, deleted %v", w.Evictions(), w.Deleted())
	}
}

func TestARecycleThatCannotHappenSaysWhyAndLeavesNothingBehind(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.Add(
		rig.Machine{Name: "web-1", Age: time.Hour},
		rig.Machine{Name: "database", Age: time.Hour, VM: func(vm *gce.VM) { vm.Preemptible = false }},
		rig.Machine{Name: "theirs", Age: time.Hour, Pool: "theirs"},
	)
	w.wantFailure(w.begin("recycle", "web-1").Wait(), "no node-recycler controller found")

	filters := "FILTERS=kubernetes.io/hostname: bystander, web-1, database"
	controller := w.start(filters)
	w.wantFailure(w.begin("recycle", "web-l").Wait(), `there is no node "web-l"; did you mean "web-1"?`)
	w.wantFailure(w.begin("recycle", "database").Wait(), "does not match NODE_SELECTOR")
	w.wantFailure(w.begin("recycle", "theirs").Wait(), "does not pass FILTERS")
	controller.Stop()
	w.wantFailure(w.begin("recycle", "web-1", "--now", "--timeout", "3s").Wait(), "is withdrawn", "kubectl -n "+rig.Namespace+" get pods")

	w.start(filters).AwaitPasses()
	w.wantInService("web-1", "database", "theirs")
	if asked := w.Compute.Requests(gce.Delete); len(asked) > 0 {
		t.Errorf("asked to delete %+v", asked)
	}
}

func TestTheClustersRBACDecidesWhoMaySteer(t *testing.T) {
	w := newWorld(t, rig.Options{})
	controller := w.start()
	w.laptop = w.AccountWithout("patch", "nodes")
	w.wantFailure(w.begin("recycle", "bystander", "--now").Wait(), "forbidden")
	w.laptop = w.AccountWithout("patch", "configmaps")
	w.wantFailure(w.begin("pause").Wait(), "forbidden")

	controller.AwaitPasses()
	w.wantInService("bystander")
	if controller.Metric(paused) != 0 {
		t.Error("the controller is paused")
	}
}
