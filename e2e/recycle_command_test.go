package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

func TestRecycleWaitsForTheControllersWindowUnlessToldNow(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("web-1", time.Hour)
	r.Compute.UpdateGroup(testenv.Pool, func(g *gce.Group) { g.RebuildAfter = time.Hour })
	r.AddPod("shop", "web-1")
	settings, opens := closedWindow()
	controller := r.StartForCommands(settings...)

	assert.Contains(t, r.RunAsOperator("recycle", "web-1"), "web-1 will be recycled on", opens.Format("15:04"))
	if row := r.Plan()["web-1"]; row.Kind != fleet.Manual || !row.Start.Equal(opens) {
		t.Errorf("the plan has %+v, want a manual start at %s", row, opens)
	}
	r.WantInService("web-1")

	assert.Contains(t, r.RunAsOperator("recycle", "web-1", "--cancel"), "is withdrawn")
	if row := r.Plan()["web-1"]; row.Kind != fleet.Expiry {
		t.Errorf("after --cancel the plan has %+v", row)
	}

	assert.Contains(t, r.RunAsOperator("recycle", "node/web-1", "--now", "--wait"), "is being recycled now", "recycled in")
	if deleted, evicted := r.DeletedVMs(), r.Evictions(); !slices.Equal(deleted, []string{"web-1"}) || !slices.Equal(evicted, []string{"shop 201"}) || r.Node("web-1") != nil {
		t.Errorf("evicted %v and deleted %v; the Node is gone: %t", evicted, deleted, r.Node("web-1") == nil)
	}
	controller.AwaitLog(rig.Entry{Host: "web-1", Kind: fleet.Manual, Source: fleet.SourceOperator, Result: fleet.Recycled})
}

func TestCancelStopsADrainAndTheCommandThatWaitsForIt(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("web-1", time.Hour)
	r.AddBlockedPod("checkout", "web-1")
	controller := r.StartForCommands()
	waiting := r.StartAsOperator("recycle", "web-1", "--wait")
	r.AwaitBlocked("web-1")
	controller.Eventually("the page and the command to name the blocked pod", func() bool {
		_, page := controller.Get("/")
		return strings.Contains(page, "<code>default/checkout</code>") && strings.Contains(page, "blocked by disruption budget") &&
			strings.Contains(waiting.Stdout(), "draining: default/checkout is blocked by disruption budget")
	})

	assert.Contains(t, r.RunAsOperator("recycle", "web-1", "--cancel"), "is withdrawn")
	r.WantInService("web-1")
	waiting.WantFailure("web-1 was not recycled")
	r.WantRunning("checkout")
	r.WantVMDeletions()
}

func TestARecycleThatCannotHappenSaysWhyAndLeavesNothingBehind(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.Add(
		rig.Machine{Name: "web-1", Age: time.Hour},
		rig.Machine{Name: "database", Age: time.Hour, VM: func(vm *gce.VM) { vm.Preemptible = false }},
		rig.Machine{Name: "theirs", Age: time.Hour, Pool: "theirs"},
	)
	r.StartAsOperator("recycle", "web-1").WantFailure("no node-recycler controller found")

	controller := r.StartForCommands("FILTERS=kubernetes.io/hostname: unrelated, web-1, database")
	r.StartAsOperator("recycle", "web-l").WantFailure(`there is no node "web-l"; did you mean "web-1"?`)
	r.StartAsOperator("recycle", "database").WantFailure("does not match NODE_SELECTOR")
	r.StartAsOperator("recycle", "theirs").WantFailure("does not pass FILTERS")
	controller.Stop()
	r.StartAsOperator("recycle", "web-1", "--now", "--timeout", "3s").WantFailure("is withdrawn", "kubectl -n "+rig.Namespace+" get pods")

	for _, n := range r.Nodes() {
		assert.Equal(t, "the request on "+n.Name, n.Annotations[fleet.RequestAnnotation], "")
	}
	r.WantInService("web-1", "database", "theirs")
	if asked := r.Compute.Requests(gce.Delete); len(asked) > 0 {
		t.Errorf("asked to delete %+v", asked)
	}
}

func TestRBACDecidesWhoMayRecycleAndPause(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.StartForCommands()
	r.StartCommand(r.AccountWithout("patch", "nodes"), "recycle", "unrelated", "--now").WantFailure("forbidden")
	r.StartCommand(r.AccountWithout("patch", "configmaps"), "pause").WantFailure("forbidden")

	assert.Equal(t, "the request", r.Node("unrelated").Annotations[fleet.RequestAnnotation], "")
	assert.Equal(t, "the stored pause", r.ConfigMap().Data["steering"], "")
}
