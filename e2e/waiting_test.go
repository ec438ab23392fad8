package e2e

import (
	"testing"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

func TestARetirementWaitsForAVolumeWithOneListAndThenAWatch(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.Add(due("old"))
	detach := r.AttachVolume("old")
	p := r.Start("VOLUME_DETACH_TIMEOUT=5m")
	r.AwaitPhase("old", fleet.Detaching)
	p.AwaitReconciles()
	r.WantVMDeletions()

	detach()
	p.AwaitEnd("old", fleet.Recycled)
	assert.Equal(t, "ready", p.Ready(), true)
	if lists, watches := len(r.RequestsTo("list", "volumeattachments")), len(r.RequestsTo("watch", "volumeattachments")); lists > 1 || watches == 0 {
		t.Errorf("VolumeAttachments were listed %d times and watched %d times", lists, watches)
	}
}
