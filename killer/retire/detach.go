package retire

import (
	"context"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// detachPoll is how often the cache of VolumeAttachments is read.
const detachPoll = time.Second

// detach is the stage that gives the evicted pods' volumes time to detach. A disk
// that is still attached when its VM is deleted takes minutes to become free.
type detach struct{ pods Pods }

func (d *detach) run(ctx context.Context, n *node, terms plan.Terms) (result, error) {
	progress, now := n.progress(), n.now()
	limit := fleet.Earliest(progress.Drained.Add(n.settings.For(n.Node).VolumeDetachTimeout), terms.Deadline)
	if now.Before(limit) && !n.Unreachable {
		volumes, err := d.pods.Attached(ctx, n.name)
		n.retrying(ctx, "read its volume attachments", err)
		if len(volumes) > 0 || err != nil && !fleet.Permanent(err) {
			return waitUntil(fleet.Earliest(now.Add(detachPoll), limit)), nil
		}
	}
	drained := n.event(fleet.ReasonDrained, "Drained")
	drained.Took = now.Sub(progress.Started)
	return result{done: true, events: []fleet.Event{drained}}, nil
}
