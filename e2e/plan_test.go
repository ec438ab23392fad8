package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

// withoutNow returns the lines of a plan, except the one that says when it was made.
func withoutNow(plan string) []string {
	return slices.DeleteFunc(strings.Split(plan, "\n"), func(line string) bool { return strings.HasPrefix(line, `  "now":`) })
}

func TestTheLeaderTheStandbyAndTheCommandGiveTheSamePlan(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	for i := range 4 {
		r.AddNode(fmt.Sprint("web-", i), 10*time.Hour)
	}
	maintenance := gce.Maintenance{Start: time.Now().Add(72 * time.Hour), End: time.Now().Add(76 * time.Hour)}
	r.Add(
		rig.Machine{Name: "too-late", Age: 23 * time.Hour},
		rig.Machine{Name: "stuck", Age: time.Hour, Pool: "batch"},
		rig.Machine{Name: "gpu", Pool: "gpu", Age: time.Hour, VM: func(vm *gce.VM) { vm.Preemptible, vm.Maintenance = false, maintenance }},
		rig.Machine{Name: "database", Pool: "data", Age: time.Hour, VM: func(vm *gce.VM) { vm.Preemptible = false }},
	)
	r.AddBlockedPod("checkout", "stuck")
	settings, _ := closedWindow()
	settings = append(settings, everySecond, "LEADER_ELECT=true", "MIN_GAP=7m", "DRAIN_TIMEOUT=8m")
	leader := r.StartForCommands(settings...)
	standby := r.Start(settings...)
	standby.AwaitLog(rig.Entry{Message: "Standing by"})
	r.RunAsOperator("recycle", "stuck", "--now")
	r.AwaitBlocked("stuck")
	r.AwaitPhase("gpu", fleet.Planned)
	leader.AwaitReconciles()

	want := r.RunAsOperator("plan", "-o", "json")
	assert.Contains(t, want, `"reason":"MissedWindow"`, `"kind":"EXPIRY"`, `"kind":"SCHEDULED_EVENT"`, `"phase":"draining"`, `"kind":null`)
	for name, replica := range map[string]*rig.Process{"leader": leader, "standby": standby} {
		_, got := replica.Get("/api/v1/plan")
		assert.Equal(t, "the plan of the "+name, withoutNow(got), withoutNow(want))
		_, page := replica.Get("/")
		assert.Contains(t, page, "Asia/Tokyo", "Missed window", "<code>default/checkout</code>")
	}
	if len(standby.Logs(rig.Entry{Message: "Leading"})) > 0 {
		t.Error("the standby has led")
	}
	if own := r.RunAsOperator("plan", "-o", "json", "-w", "Mon-Sun"); strings.Contains(own, "MissedWindow") {
		t.Errorf("a setting given to the command does not override the controller's:\n%s", own)
	}
}

func TestAPoolIsNamedByPoolLabelThenByTheCloudsLabelThenByTheGroup(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.Add(
		rig.Machine{Name: "labelled", Age: time.Hour, Pool: "web", Node: func(n *corev1.Node) { n.Labels["example.com/team"] = "shop" }},
		rig.Machine{Name: "on-gke", Age: time.Hour, Pool: "web"},
		rig.Machine{Name: "self-managed", Age: time.Hour, Pool: "workers", Node: func(n *corev1.Node) { delete(n.Labels, "cloud.google.com/gke-nodepool") }},
	)
	controller := r.StartForCommands("POOL_LABEL=example.com/team")
	want := map[string]string{"labelled": "shop", "on-gke": "web", "self-managed": "workers"}
	for name := range want {
		r.AwaitPhase(name, fleet.Planned)
	}
	controller.Eventually("the plan to know the group", func() bool { return controller.Plan()["self-managed"].Pool == "workers" })

	saved := testenv.WriteFile(t, "nodes.json", string(testenv.Must(json.Marshal(r.Nodes()))(t)))
	for from, plan := range map[string]map[string]rig.PlanRow{
		"the controller": controller.Plan(), "the command": r.Plan(), "a file": r.Plan("-f", saved, "--pool-label", "example.com/team"),
	} {
		for name, pool := range want {
			assert.Equal(t, "the pool of "+name+" in the plan from "+from, plan[name].Pool, pool)
		}
	}
}

func TestTheCommandsAndTheStandbyShowTheLeadersMissingPermission(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("web-1", time.Hour)
	settings := []string{"LEADER_ELECT=true", "KUBECONFIG=" + r.AccountWithout("delete", "nodes")}
	leader := r.StartForCommands(settings...)
	standby := r.Start(settings...)
	waiting := r.StartAsOperator("recycle", "web-1", "--wait")

	const problem = "a check has failed: rbac: delete nodes"
	standby.AwaitPlan(problem)
	row := standby.Plan()["web-1"]
	want := row.Note + ". Run `node-recycler check`"
	leader.Eventually("the leader to have the standby's row", func() bool { return leader.Plan()["web-1"] == row })
	leader.Eventually("recycle --wait to say so", func() bool { return strings.Contains(waiting.Stdout(), want) })
	assert.Contains(t, r.RunAsOperator("plan"), want)
	assert.Contains(t, r.RunAsOperator("plan", "-o", "json"), `"fix":"Run `+"`node-recycler check`")
	_, page := standby.Get("/?node=web-1")
	assert.Contains(t, page, problem, "Run <code>node-recycler check</code>")

	standby.Stop()
	leader.Stop()
	if plan := r.RunAsAdmin("plan").Stdout; !strings.Contains(plan, "web-1") || strings.Contains(plan, problem) {
		t.Errorf("with no leader, the plan is:\n%s", plan)
	}
}
