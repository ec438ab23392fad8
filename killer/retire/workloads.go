package retire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/queue"
)

const (
	// workloadsTimeout bounds a read, because the drain's deadlines do not wait for it.
	workloadsTimeout = 5 * time.Second
	// evictionShowsWithin is how long the cache of a workload's pods may take to show an eviction.
	evictionShowsWithin = time.Minute
)

// Evictions has the pods that the drains of all nodes have decided to stop or to detach, until the caches show that. Only
// one drain decides at a time, so two never count on each other's pods. The zero value is ready for concurrent use.
type Evictions struct {
	mu sync.Mutex
	// requests has the last for each pod, by its UID.
	requests map[string]sentRequest
}

// decide calls decide with a lookup of each pod's last request, and adds those of its step.
func (e *Evictions) decide(now time.Time, decide func(requested func(uid string) drain.Request) drain.Step) drain.Step {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.requests == nil {
		e.requests = map[string]sentRequest{}
	}
	maps.DeleteFunc(e.requests, func(_ string, r sentRequest) bool { return now.Sub(r.at) >= evictionShowsWithin })
	step := decide(func(uid string) drain.Request { return e.requests[uid].Request })
	for _, request := range step.Requests {
		e.requests[request.Pod.UID] = sentRequest{request, now}
	}
	return step
}

// cancel says that the last request for a pod has had no effect.
func (e *Evictions) cancel(pod fleet.Pod) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.requests, pod.UID)
}

// describeWorkloads reads the pods' workloads. After an error they are unknown, and the pods wait.
func (d *drainStage) describeWorkloads(ctx context.Context, n *node, pods []fleet.Pod) {
	bounded, cancel := n.withTimeout(ctx, workloadsTimeout)
	defer cancel()
	var err error
	d.described, err = n.workloads.DescribeWorkloads(bounded, pods)
	if fleet.Permanent(err) {
		n.events.Skipped(n.Node, fleet.ReasonNodeProblem, "reading the pods' workloads", err)
	} else if err != nil {
		n.retrying(ctx, "read its pods' workloads", err)
		d.described = fleet.Workloads{}
	}
	for id, w := range d.described.ByID {
		d.remember(id, func(h *drain.History) {
			// A workload that has been scaled down may have quota for a copy now.
			if w.Replicas < h.Replicas {
				h.NoCopy = ""
			}
			h.Replicas, h.CreateError = w.Replicas, cmp.Or(w.CreateError, h.CreateError)
		})
	}
}

// withoutCopy returns the pods that serve, and for which no copy can show whether there is room.
func (d *drainStage) withoutCopy(terms plan.Terms, pods []fleet.Pod) []fleet.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod fleet.Pod) bool {
		w, described := d.described.ByID[pod.Workload]
		method := drain.MethodOf(pod, d.history[pod.Workload].Apply(w), terms.StartFirst && !d.mayNotDetach)
		return !described || !drain.Serves(pod) || method == drain.CopyFirst
	})
}

func (d *drainStage) remember(id fleet.WorkloadID, change func(*drain.History)) {
	history := d.history[id]
	change(&history)
	d.history[id] = history
}

// decide returns the next step, whose evictions count for all drains from now on.
func (d *drainStage) decide(n *node, terms plan.Terms, pods []fleet.Pod) drain.Step {
	// The other drains know from the Node that these pods are lost, and an interruption must not wait for them to decide.
	if terms.SkipsWaits {
		d.replicas = nil
		return d.decideAgain(n, terms, pods)
	}
	return d.evictions.decide(n.now(), func(requested func(string) drain.Request) drain.Step {
		d.readReplicas(n, pods, requested)
		return d.decideAgain(n, terms, pods)
	})
}

// decideAgain decides from the replicas that were read last.
func (d *drainStage) decideAgain(n *node, terms plan.Terms, pods []fleet.Pod) drain.Step {
	state := drain.State{
		Pods: pods, Workloads: d.described, Replicas: d.replicas, History: d.history, Progressed: d.progressed, Resumed: d.resumed,
		LastPods: n.State.Retirement.LastPods, Placeholders: d.room.believed(n, pods), StockOut: d.room.stockOut, Attempts: map[string]drain.Attempt{},
	}
	state.Surged = d.room.surge.recordOf(n.Node) != nil
	for _, pod := range pods {
		if pod.Detached && !n.workloads.WantsPods(pod.Workload) {
			state.Unwanted = append(state.Unwanted, pod.Workload)
		}
		state.Attempts[pod.UID] = d.attempts[pod.UID].Attempt
		state.OtherNode = state.OtherNode || pod.Self && hasOtherNode(n, terms)
	}
	terms.StartFirst = terms.StartFirst && !d.mayNotDetach
	return drain.Decide(terms.Terms, state, n.now())
}

// readReplicas reads the pods of the workloads that have to wait for each other, and corrects what the cache cannot know.
func (d *drainStage) readReplicas(n *node, pods []fleet.Pod, requested func(uid string) drain.Request) {
	ids := map[fleet.WorkloadID]bool{}
	for _, pod := range pods {
		if drain.NeedsReplicas(pod) {
			ids[pod.Workload] = true
		}
	}
	for _, last := range n.State.Retirement.LastPods {
		ids[last.Workload] = true
	}
	sorted := slices.SortedFunc(maps.Keys(ids), func(a, b fleet.WorkloadID) int { return strings.Compare(a.String(), b.String()) })
	n.watchesReplicas = true
	d.replicas = map[fleet.WorkloadID][]fleet.Replica{}
	lost := map[string]bool{n.name: false, "": false}
	for id, cached := range n.workloads.WatchReplicas(n.name, sorted) {
		history, size := d.history[id], 0
		replicas := cached[:0]
		for _, r := range cached {
			if _, known := lost[r.Node]; !known {
				lost[r.Node] = isLost(n, n.nodes.Node(r.Node))
			}
			if !r.Terminating {
				size++
			}
			history.OnOtherNodes = history.OnOtherNodes || r.Ready() && r.Node != n.name
			if r.Terminating && lost[r.Node] && !isReady(n.nodes.Node(r.Node)) {
				continue // no kubelet will finish it, so it does not show that a replacement is coming
			}
			// The list of this node's pods shows whether a request has had its effect, for as long as it has the pod.
			stopped := requested(r.UID).Stops() && !slices.ContainsFunc(pods, func(p fleet.Pod) bool { return p.UID == r.UID })
			r.Terminating = r.Terminating || stopped || r.Ready() && lost[r.Node]
			r.Detached = r.Detached || requested(r.UID).Detach
			if r.Terminating {
				history.SeenTerminating = n.now()
			}
			replicas = append(replicas, r)
		}
		history.Size = max(history.Size, size)
		d.replicas[id], d.history[id] = replicas, history
	}
}

func isReady(n *fleet.Node) bool { return n != nil && n.Ready }

// isLost reports whether the pods of another node have stopped, or are about to whatever their workloads need.
func isLost(n *node, other *fleet.Node) bool {
	if !isReady(other) || other.Removing {
		return true
	}
	if _, urgent := n.urgentNoticeOf(other); urgent {
		return true
	}
	r := other.State.Retirement
	return r != nil && (r.Kind.AlwaysForces() || r.Phase == fleet.Detaching || r.Phase == fleet.Releasing)
}

// hasOtherNode reports whether there is a schedulable node that probably suits the controller's own pod.
func hasOtherNode(n *node, terms plan.Terms) bool {
	return slices.ContainsFunc(n.nodes.Snapshot().Nodes, func(other *fleet.Node) bool {
		// A taint or the pod's node selector may keep it off other pools. They count only if the cloud is taking the VM now.
		suits := other.Pool == n.Pool || terms.Notice.Kind.Immediate()
		return other.Name != n.name && other.Ready && !other.Cordoned && suits
	})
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
