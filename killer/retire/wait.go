package retire

import (
	"context"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// recheck is how often a step runs while it waits for someone else to act.
const recheck = 30 * time.Second

// waitForCloud is the stage that keeps a node cordoned when its VM is not ours to delete.
// A guard ends it, when the notice ends or the Node goes.
func waitForCloud(ctx context.Context, n *node, terms plan.Terms) (result, error) {
	// A new notice may call for a drain or a deletion after all.
	if terms.Release || n.progress().Drained.IsZero() && !terms.CordonOnly {
		return n.again(n.restartDrain(ctx, terms))
	}
	n.pods.UnwatchPods(n.name)
	if !terms.Notice.Kind.Immediate() {
		_, err := n.localData.poll(ctx, n)
		n.retrying(ctx, "check its local volumes", err)
	}
	return waitUntil(fleet.Earliest(terms.Notice.Ends, n.now().Add(recheck))), n.room.FreeRoom(ctx, n.name, nil)
}
