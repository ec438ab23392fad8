package e2e

import (
	"testing"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

func TestAPodThatComesBackElsewhereUnderItsNameCountsAsGone(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("old", rig.Due)
	r.AddPod("db-0", "old", rig.SlowToExit, ownedBy("StatefulSet"))
	r.AddPod("slow", "old", rig.SlowToExit)
	p := r.Start()

	p.AwaitLog(rig.Entry{Reason: fleet.ReasonNoRoom, Message: "the scheduler has not looked"}) // this cluster has none
	r.AwaitTerminating("db-0")
	r.RemovePod("db-0")
	r.AddPod("db-0", "unrelated", ownedBy("StatefulSet"))
	r.RemovePod("slow")
	p.AwaitEnd("old", fleet.Recycled)
	assert.SameElements(t, "evictions", r.Evictions(), "db-0 201", "slow 201")
	assert.Equal(t, "the new pod's deletion", r.Pod("db-0").DeletionTimestamp, nil)
}
