package e2e

import (
	"encoding/json"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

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
