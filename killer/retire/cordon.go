package retire

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/vmcache"
)

// cordon is the stage that starts a retirement, unless it could not be finished.
type cordon struct {
	starts    *Starts
	preflight func(ctx context.Context, n *fleet.Node, deletesVM bool) error
	vms       *vmcache.Cache
	pods      Pods
	room      Room
	workloads Workloads
}

// run makes one attempt. After a failure the planner decides when to make the next,
// so that another node can use the budget meanwhile.
func (c *cordon) run(ctx context.Context, n *node, _ plan.Terms) (result, error) {
	a := c.starts.take(n.name)
	err := c.start(ctx, n, a)
	c.starts.record(a, err, n.now())
	n.events.Retrying(ctx, a.Node, "start its retirement", err)
	n.noteFailure(err)
	return n.again(nil)
}

// start returns nil without a cordon if something has changed since the plan was made.
func (c *cordon) start(ctx context.Context, n *node, a *admission) error {
	if _, urgent := n.urgentNotice(); urgent && !a.Kind.Immediate() {
		return nil
	}
	if err := c.preflight(ctx, a.Node, !a.Kind.FromCloud()); err != nil {
		return err
	}
	if !a.Kind.FromCloud() {
		vm, err := c.vms.Lookup(ctx, a.Node)
		switch {
		case err != nil:
			return fmt.Errorf("look up its VM: %w", err)
		case a.Node.WithVM(vm) != a.Node:
			return nil
		case !vm.Running && !vm.Assumed && a.Kind != fleet.Unhealthy:
			return errors.New("its VM is not running")
		}
		if err := plan.Deletable(a.Node, vm); err != nil {
			return err
		}
	}
	var outlook outlook
	var err error
	if !a.Kind.AlwaysForces() {
		if outlook, err = c.look(ctx, n, a); err != nil {
			return err
		}
	}
	// Waiting for a slot to send a request can be slow too, so it comes before the last check.
	c.pods.Parallel(ctx, 1, func(ctx context.Context, _ int) { err = c.write(ctx, n, a, outlook) })
	return err
}

// outlook is what the pods on a node mean for its cordon.
type outlook struct {
	pods []fleet.Pod
	// lastBackend means that excluding the node now would leave a Service without a backend.
	lastBackend bool
}

func (c *cordon) look(ctx context.Context, n *node, a *admission) (outlook, error) {
	pods, err := c.pods.WatchPods(ctx, n.name)
	if err != nil || len(pods) == 0 || a.Node.Excluded || !n.settings.For(a.Node).ExcludeFromLoadBalancers {
		return outlook{pods: pods}, err
	}
	service, err := c.workloads.LastLocalBackend(ctx, n.name, pods)
	if fleet.Permanent(err) {
		n.events.Skipped(a.Node, fleet.ReasonNodeProblem, "a look at the Services that send traffic only to local pods", err)
	} else {
		n.events.Retrying(ctx, a.Node, "read the Services of its pods", err)
	}
	// If we cannot tell just now, staying in the load balancers is the safer choice.
	return outlook{pods, service != "" || err != nil && !fleet.Permanent(err)}, nil
}

// write looks at the latest Node and the clock, and cordons the node.
func (c *cordon) write(ctx context.Context, n *node, a *admission, outlook outlook) error {
	latest, draft := n.nodes.Node(n.name), cordoned(n, a, outlook)
	switch terms := n.termsFor(draft); {
	case latest == nil || !latest.Same(a.stored):
		return nil
	case terms.Stop.Stopped():
		return errors.New(terms.Stop.String())
	case terms.MustBeEmpty && len(terms.PodsToDrain(draft, outlook.pods, n.now())) > 0:
		return errors.New("a pod has come to it")
	case !a.IgnoresCalendar && !plan.FitsWindow(n.settings.For(latest).Calendar, n.settings.DrainTimeout(latest, a.Kind), n.now()):
		return errors.New("too little of the window is left for a drain")
	}
	events := c.noteMissingRoom(a, outlook.pods, draft.State.Retirement)
	return n.write(ctx, latest, draft.Marks, append(events, a.Event(fleet.ReasonStarted, "Retiring: "+a.Note))...)
}

// cordoned returns the Node as it will be. The cordon, its ownership and the phase
// go in one write, so that no crash can leave a cordon without an owner.
func cordoned(n *node, a *admission, outlook outlook) *fleet.Node {
	draft := *a.Node
	draft.Marks = draft.Unmarked()
	exclude := n.settings.For(&draft).ExcludeFromLoadBalancers && !outlook.lastBackend
	draft.State.AckedRequest = draft.Request.ID
	draft.State.Owned = fleet.Owned{Cordon: !draft.Cordoned, Exclusion: exclude && !draft.Excluded}
	draft.State.Retirement = &fleet.Retirement{
		Phase: fleet.Draining, Kind: a.Kind, Source: a.Source, For: a.Deadline, Started: n.now(), IgnoresCalendar: a.IgnoresCalendar,
		Limit: a.Limit, Moved: ownersOf(outlook.pods), ExcludesLate: outlook.lastBackend,
	}
	draft.Cordoned, draft.Excluded = true, draft.Excluded || exclude
	return &draft
}

// noteMissingRoom records in progress the pods whose placeholders are not placed, and
// returns the warning about them.
func (c *cordon) noteMissingRoom(a *admission, pods []fleet.Pod, progress *fleet.Retirement) []fleet.Event {
	var missing []fleet.Disruption
	placeholders := c.room.Placeholders(a.Node.Name)
	for _, pod := range pods {
		if i := slices.IndexFunc(placeholders, func(p fleet.Placeholder) bool { return p.For == pod.UID && !p.Placed }); i >= 0 {
			missing = append(missing, fleet.Disruption{Reason: fleet.ReasonNoRoom, Block: fleet.Block{Pod: pod.Key()}})
			progress.NoRoomSince = fleet.Earliest(progress.NoRoomSince, placeholders[i].Created)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	progress.Disruptions = withDisruptions(nil, missing)
	e := a.Event(fleet.ReasonNoRoom, "No other node has room for "+podNames(missing)+
		", which may be down until this node is replaced. Add capacity, let an autoscaler add it, or set SURGE")
	e.Warning, e.Disruptions = true, missing
	return []fleet.Event{e}
}
