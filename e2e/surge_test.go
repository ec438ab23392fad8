package e2e

import (
	"testing"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

// fullPoolSize is the size of the group of fullPool.
const fullPoolSize = 3

// shortRoomTimeout leaves 10 s for a placeholder to be found unschedulable, and 5 s more until a VM is asked for.
const shortRoomTimeout = "ROOM_TIMEOUT=15"

// wantGroupRestored is wantGroupAtItsSize, once the ledger has no surge left.
func wantGroupRestored(r *rig.Rig) {
	r.T.Helper()
	r.Eventually("the surge to be over", func() bool { return len(r.Ledger().Surges) == 0 })
	wantGroupAtItsSize(r)
}

// wantGroupAtItsSize also checks that only one VM was asked for, and that no placeholder stays.
func wantGroupAtItsSize(r *rig.Rig) {
	r.T.Helper()
	assert.Equal(r.T, "the size of the group", r.GroupSize(), fullPoolSize)
	added := map[string]bool{}
	for _, q := range r.Compute.Requests(gce.CreateMembers) {
		added[q.VM] = true
	}
	assert.Equal(r.T, "VMs asked for", len(added), 1)
	r.AwaitPlaceholders(0)
}

// startSurge has a controller add a VM for the pods of "old", and returns the VM's name.
func startSurge(r *rig.Rig) (p *rig.Process, extra string) {
	r.T.Helper()
	p = r.Install(surge).Start()
	r.RunAsOperator("recycle", "old")
	p.Eventually("the group to grow", func() bool { return r.GroupSize() > fullPoolSize })
	return p, r.Ledger().Surges[0].ExtraVM
}

// withholdNodes keeps a VM that is added from registering its Node.
func withholdNodes(r *rig.Rig) { r.Compute.OnCreate(nil) }

func TestACancelledRequestRemovesTheExtraVMAndANewRequestAddsItAgain(t *testing.T) {
	r := fullPool(t, pair)
	withholdNodes(r)
	p, extra := startSurge(r)
	r.RunAsOperator("recycle", "old", "--cancel")

	p.AwaitLog(rig.Entry{Reason: fleet.ReasonVMRemoved, Message: extra})
	wantGroupAtItsSize(r)
	r.WantInService("old")

	r.RunAsOperator("recycle", "old")
	p.Eventually("the group to grow for a new request", func() bool { return r.GroupSize() > fullPoolSize })
}

func TestSurgeWithoutItsCloudPermissionWarnsOnceAndTheFullPoolKeepsItsNode(t *testing.T) {
	r := fullPool(t, lone)
	r.Compute.SetRole(gce.RoleWithout(gce.CreateMembers))
	chart, seen := r.Install(surge, shortRoomTimeout, "DRAIN_TIMEOUT=4"), r.WatchAvailability(lone)
	p := chart.Start()
	r.RunAsOperator("recycle", "old")

	p.AwaitEnd("old", fleet.Failed)
	wantLimitedRole(t, p, "SURGE")
	assert.Contains(t, r.AwaitEvent("old", "NoRoom").Message, "Insufficient cpu")
	r.AwaitUncordoned("old")
	wantNoDowntime(r, seen, lone)
	assert.Equal(t, "evictions", r.Evictions(), nil)
	r.WantVMDeletions()
	assert.Equal(t, "the size of the group", r.GroupSize(), fullPoolSize)
}
