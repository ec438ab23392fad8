package e2e

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

func TestTheSoftPauseThatAHardOneOffersLosesNoNode(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.Add(rig.Machine{Name: "young", Age: time.Hour, Pool: "web"})
	controller := r.StartForCommands("CLUSTER_MAX_UNAVAILABLE=2")
	until := fromNow(2 * time.Hour).Format(time.RFC3339)
	if harmless := r.RunAsOperator("pause", "--until", until); strings.Contains(harmless, "--soft") {
		t.Errorf("a pause that loses no node offers --soft:\n%s", harmless)
	}

	r.Add(due("old"))
	r.AwaitPhase("old", fleet.Planned)
	warning, offered, _ := strings.Cut(r.RunAsOperator("pause", "--until", until), "run: node-recycler ")
	assert.Contains(t, warning, "1 node will expire meanwhile")
	assert.Contains(t, r.RunAsOperator(strings.Fields(offered)...), "Paused softly until", "This replaces the hard pause")
	controller.AwaitEnd("old", fleet.Recycled)

	assert.Contains(t, r.RunAsOperator("recycle", "young"), "paused", "node-recycler resume")
	assert.Contains(t, r.RunAsOperator("plan"), "PAUSED softly until")
	r.WantInService("young")
	assert.Equal(t, "the output", r.RunAsOperator("resume"), "Resumed.\n")
	controller.AwaitEnd("young", fleet.Recycled)
}

func TestASoftPauseLetsADrainGoOnAndOutlivesAResumeByHand(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.Add(rig.Machine{Name: "db-1", Age: time.Hour, Pool: "db"})
	r.AddBlockedPod("db", "db-1")
	controller := r.StartForCommands()
	r.RunAsOperator("recycle", "db-1")
	r.AwaitBlocked("db-1")
	assert.Contains(t, r.RunAsOperator("pause", "--soft", "--pool", "db"), "Paused pool db softly")

	byHand := []byte(`{"data":{"steering":"resume"}}`)
	testenv.Must(r.Admin.CoreV1().ConfigMaps(rig.Namespace).Patch(t.Context(), r.ConfigMap().Name, types.MergePatchType, byHand, metav1.PatchOptions{}))(t)
	r.Eventually("the controller to see the resume", func() bool { return r.Ledger().AckedSteering == "resume" })
	assert.Contains(t, r.RunAsOperator("plan"), "PAUSED in pool db softly")

	r.SetPDB("db", 1)
	controller.AwaitEnd("db-1", fleet.Recycled)
	r.WantCordons("db-1")
}
