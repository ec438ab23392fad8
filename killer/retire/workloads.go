package retire

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/queue"
)

const (
	// workloadsMaxAge is how long what we know of a pod that may block is used.
	workloadsMaxAge = time.Second
	// workloadsTimeout bounds a read, because evictions wait for it.
	workloadsTimeout = 5 * time.Second
)

// workloadCache is what a drain knows of its pods' PDBs and Deployments.
type workloadCache struct {
	api Workloads

	known map[string]fleet.OldWorkload // by pod UID
	// changing are the pods whose workloads are read again.
	changing []fleet.Pod
	readAt   time.Time
	// refused holds the pods that we were not allowed to detach.
	refused map[string]bool
}

// refresh reads the workloads that are unknown or may have changed.
func (c *workloadCache) refresh(ctx context.Context, n *node, terms plan.Terms, pods []fleet.Pod) error {
	pods = slices.DeleteFunc(slices.Clone(pods), func(p fleet.Pod) bool {
		_, known := c.known[p.UID]
		changing := slices.ContainsFunc(c.changing, func(other fleet.Pod) bool { return other.UID == p.UID })
		return p.Terminating() || known && (!changing || n.now().Sub(c.readAt) < workloadsMaxAge)
	})
	if len(pods) == 0 || terms.Notice.Kind.AlwaysForces() {
		return nil
	}
	bounded, cancel := n.withTimeout(ctx, workloadsTimeout)
	defer cancel()
	read, err := c.api.Workloads(bounded, n.name, pods, n.settings.For(n.Node).StartFirst || n.progress().StartedFirst)
	if fleet.Permanent(err) {
		n.events.Skipped(n.Node, fleet.ReasonNodeProblem, "reading the pods' PDBs or Deployments (START_FIRST)", err)
	} else if err != nil {
		return err
	}
	c.readAt = n.now()
	for _, pod := range pods {
		w := read[pod.UID]
		if c.refused[pod.UID] {
			w.Deployment = ""
		}
		c.known[pod.UID] = w
	}
	return nil
}

// reattach undoes START_FIRST on a node. Without the permission it only warns, so
// that the node is still uncordoned.
func reattach(ctx context.Context, o *Options, name string) error {
	err := o.Workloads.Reattach(ctx, name)
	if fleet.Permanent(err) {
		o.Events.Emit(o.Nodes.Node(name), fleet.Event{Reason: fleet.ReasonNodeProblem, Warning: true, Message: fmt.Sprintf(
			"Pods on %s that have the label %sdetached belong to no ReplicaSet, and have to be deleted by hand: %v", name, fleet.Prefix, err)})
		return nil
	}
	return err
}

// ReattachLeftovers returns a task for a new leader. It finds the detached pods on nodes
// whose retirement has ended without its exit, for example because someone removed its state.
func ReattachLeftovers(o *Options) queue.Step {
	return func(ctx context.Context) (time.Time, error) {
		nodes, err := o.Workloads.NodesWithDetachedPods(ctx)
		if fleet.Permanent(err) {
			return queue.Finished, nil // the permission check reports that
		}
		for _, name := range nodes {
			if n := o.Nodes.Node(name); n != nil && !n.Retiring() {
				err = errors.Join(err, reattach(ctx, o, name))
			}
		}
		o.Events.Retrying(ctx, nil, "give detached pods back to their ReplicaSets", err)
		return queue.Finished, err
	}
}
