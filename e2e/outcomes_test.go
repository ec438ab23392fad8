package e2e

import (
	"encoding/json"
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

// storedOutcomes returns what the command "history" shows.
func storedOutcomes(r *rig.Rig) []fleet.Outcome {
	r.T.Helper()
	var shown struct{ Retirements []fleet.Outcome }
	assert.NoError(r.T, json.Unmarshal([]byte(r.RunAsAdmin("history", "-o", "json").Stdout), &shown))
	return shown.Retirements
}

func TestARetirementIsRecordedOnceIfTheLeaderIsKilledAndItsNodeGoesBeforeTheNextLeaderRuns(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("old", time.Hour)
	r.AddReplica("web", "old", grace(1))
	r.AddReplica("db", "old", grace(1))
	r.SetPDB("db", 0)
	r.Compute.Inject(gce.Fault{Verb: gce.Delete, Hang: true, Apply: true, Times: 1})
	hook := newReceiver(t, http.StatusOK)
	first := r.StartForCommands(hook.setting(), "DRAIN_TIMEOUT=5")
	r.RunAsOperator("recycle", "old", "--force", "--now")
	r.Eventually("the cloud to accept the deletion", func() bool { return len(r.DeletedVMs()) == 1 })
	first.Kill()
	r.DeleteNode("old")

	second := r.StartForCommands(hook.setting())
	second.AwaitEnd("old", fleet.Recycled)
	r.Eventually("the ledger to record the post", func() bool {
		ledger := r.Ledger()
		return len(ledger.Recent) == 1 && len(ledger.Unposted) == 0
	})
	second.Kill()
	r.StartForCommands(hook.setting(), everySecond).AwaitReconciles()

	outcomes := storedOutcomes(r)
	assert.Equal(t, "rows in the history", len(outcomes), 1)
	assert.SameElements(t, "its pods", outcomes[0].Pods, "default/db", "default/web")
	overridden := fleet.Disruption{
		Reason: fleet.ReasonBudgetOverridden, Block: fleet.Block{Pod: "default/db", By: "disruption budget db"}, PDB: "db",
		Workload: fleet.WorkloadID{Namespace: "default", Kind: "App", Name: "db"},
	}
	assert.Equal(t, "its disruptions", outcomes[0].Disruptions, []fleet.Disruption{overridden})

	type message struct {
		ID, Reason, Result string
		Pods               []string
	}
	ends := slices.DeleteFunc(decode[message](t, hook.received()), func(m message) bool { return m.Reason != "Ended" })
	assert.Equal(t, "the posts of its end", ends, []message{{outcomes[0].ID, "Ended", "recycled", outcomes[0].Pods}})
}

func TestALostNodeThatIsBackUnderItsNameIsRecordedWithItsOldPodsOrAsNotKnown(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	names := []string{"pods-stay", "pods-gone"}
	for _, name := range names {
		r.Add(rig.Machine{Name: name, Age: 5 * time.Hour, Pool: name})
	}
	old := r.AddPod("old-pod", "pods-stay")
	controller := r.StartForCommands()
	for _, name := range names {
		r.AwaitPhase(name, fleet.Planned)
	}

	// A pod's start is stored in whole seconds.
	restart := old.Status.StartTime.Add(time.Second)
	r.Eventually("the second after the old pod's start", func() bool { return time.Now().After(restart) })
	for _, name := range names {
		r.Compute.Add(gce.VM{Name: name, Started: restart, Preemptible: true, Group: name})
		r.AddPod("new-on-"+name, name)
		r.EditStatus(name, func(n *corev1.Node) { n.Status.NodeInfo.BootID = "after the preemption" })
		controller.AwaitLog(rig.Entry{Reason: fleet.ReasonNodeLost, Host: name})
	}
	controller.Stop()

	assert.Contains(t, r.RunAsAdmin("history", "--node", "pods-gone").Stdout, "lost", "not known")
	pods := map[string][]string{}
	for _, o := range storedOutcomes(r) {
		pods[o.Node] = o.Pods
	}
	assert.Equal(t, "the pods of each lost node", pods, map[string][]string{"pods-stay": {"default/old-pod"}, "pods-gone": nil})
}
