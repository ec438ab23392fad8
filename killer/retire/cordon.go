package retire

import (
	"context"
	"errors"
	"fmt"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/queue"
)

// cordon is the stage that starts a retirement, unless it could not be finished.
type cordon struct {
	preflight func(ctx context.Context, n *fleet.Node, deletesVM bool) error
	askAlerts func(context.Context) fleet.Alerts
}

// run makes one attempt. After a failure the planner decides when to make the next,
// so that another node can use the budget meanwhile.
func (c *cordon) run(ctx context.Context, n *node, _ plan.Terms) (result, error) {
	a := &n.orders
	if a.Kind == fleet.ExtraVM || a.OnlyIfEmpty {
		n.findings.Preparation = plan.Preparation{} // if this attempt does not remove it, its pods have to be read again
	}
	err := c.start(ctx, n, a)
	n.findings.StartFailure = startFailure(n, err)
	n.events.Retrying(ctx, a.Node, "start its retirement", err)
	n.noteFailure(err)
	return n.again(nil)
}

// startFailure describes an attempt that has ended with err, which may be nil.
func startFailure(n *node, err error) plan.Failure {
	if err == nil {
		return plan.Failure{}
	}
	failure := plan.FailureOf(err, err.Error())
	failure.Kind, failure.Count = n.orders.Kind, n.findings.StartFailure.Count+1
	failure.RetryAt = n.now().Add(queue.Backoff(failure.Count, err))
	return failure
}

// start returns nil without a cordon if something has changed since the plan was made.
func (c *cordon) start(ctx context.Context, n *node, a *Orders) error {
	if _, urgent := n.urgentNotice(); urgent && !a.Kind.Immediate() {
		return nil
	}
	if err := c.preflight(ctx, a.Node, !a.Kind.FromCloud()); err != nil {
		return err
	}
	if !a.Kind.FromCloud() {
		vm, err := n.vms.Lookup(ctx, a.Node)
		switch {
		case err != nil:
			return fmt.Errorf("look up its VM: %w", err)
		case a.Node.WithVM(vm) != a.Node:
			return nil
		case !vm.Running && !vm.Assumed && a.Kind != fleet.Unhealthy && !a.Node.Request.Forces(a.Kind):
			return errors.New("its VM is not running")
		}
		if err := plan.Deletable(a.Node, vm); err != nil {
			return err
		}
	}
	var onNode podsAtCordon
	var err error
	if !a.Kind.AlwaysForces() {
		if onNode, err = c.readPods(ctx, n, a); err != nil {
			return err
		}
	}
	if n.settings.ProtectsLocalData(a.Node, a.Kind, n.now()) {
		if changed, err := n.localData.checkBeforeCordon(ctx, n, a, onNode.pods); changed || err != nil {
			return err
		}
	}
	if a.AskAlerts && c.askAlerts(ctx).Hold(n.settings.For(a.Node).HoldAlerts) {
		return nil
	}
	// Waiting for a slot to send a request can be slow too, so it comes before the last check.
	n.pods.Parallel(ctx, 1, func(ctx context.Context, _ int) { err = c.write(ctx, n, a, onNode) })
	return err
}

// podsAtCordon is what the pods on a node mean for its cordon.
type podsAtCordon struct {
	pods []fleet.Pod
	// lastBackend means that excluding the node now would leave a Service without a backend.
	lastBackend bool
}

func (c *cordon) readPods(ctx context.Context, n *node, a *Orders) (podsAtCordon, error) {
	pods, err := n.pods.WatchPods(ctx, n.name)
	if err != nil || len(pods) == 0 || a.Node.Excluded || !n.settings.For(a.Node).ExcludeFromLoadBalancers {
		return podsAtCordon{pods: pods}, err
	}
	service, err := n.workloads.LastLocalBackend(ctx, pods)
	if fleet.Permanent(err) {
		n.events.Skipped(a.Node, fleet.ReasonNodeProblem, "reading the Services that send traffic only to local pods", err)
	} else {
		n.events.Retrying(ctx, a.Node, "read the Services of its pods", err)
	}
	// If we cannot tell just now, staying in the load balancers is the safer choice.
	return podsAtCordon{pods, service != "" || err != nil && !fleet.Permanent(err)}, nil
}

// write looks at the latest Node and the clock, and cordons the node.
func (c *cordon) write(ctx context.Context, n *node, a *Orders, onNode podsAtCordon) error {
	latest, draft := n.nodes.Node(n.name), cordoned(n, a, onNode)
	terms := n.termsFor(draft)
	hasPods := len(terms.PodsToDrain(draft, onNode.pods, n.now())) > 0
	switch {
	case latest == nil || !latest.Same(a.Stored):
		return nil
	case terms.Stop.Stopped():
		return errors.New(terms.Stop.String())
	case a.OnlyIfEmpty && hasPods:
		return nil // it keeps its planned start
	case terms.MustBeEmpty && hasPods:
		return errors.New("a pod was scheduled on it")
	case !a.IgnoresCalendar && !plan.FitsWindow(n.settings.For(latest).Calendar, n.settings.DrainTimeout(latest, a.Kind), n.now()):
		return errors.New("too little of the window is left for a drain")
	}
	// The autoscaler would evict the pods that the drain waits for. A node whose VM we do
	// not delete may stay empty for days afterwards, so the autoscaler may remove that one.
	if terms.Release && hasPods {
		draft.Marks = a.Node.WithScaleDownDisabled(draft.Marks)
	}
	draft.State.Retirement.NoRoomSince = noRoomSince(n, n.room.Placeholders(n.name))
	return n.write(ctx, latest, draft.Marks, a.Event(fleet.ReasonStarted, "Retiring: "+a.Note))
}

// cordoned returns the Node as it will be. The cordon, its ownership and the phase
// go in one write, so that no crash can leave a cordon without an owner.
func cordoned(n *node, a *Orders, onNode podsAtCordon) *fleet.Node {
	draft := *a.Node
	draft.Marks = draft.Unmarked()
	draft.Tainted = a.Node.Tainted // removing it would cost a request
	exclude := n.settings.For(&draft).ExcludeFromLoadBalancers && !onNode.lastBackend
	if a.Kind != fleet.Unhealthy {
		draft.State.Unhealthy = nil // it is not kept up to date during a retirement
	}
	draft.State.AckedRequest = draft.Request.ID
	draft.State.Owned = fleet.Owned{Cordon: !draft.Cordoned, Exclusion: exclude && !draft.Excluded}
	draft.State.Retirement = &fleet.Retirement{
		Phase: fleet.Draining, Kind: a.Kind, Source: a.Source, For: a.Deadline, Started: n.now(), IgnoresCalendar: a.IgnoresCalendar,
		NoticeID: a.NoticeID, Limit: a.Limit, NoLaterTurn: a.NoLaterTurn, Moved: ownersOf(onNode.pods), ExcludesLate: onNode.lastBackend,
	}
	draft.Cordoned, draft.Excluded = true, draft.Excluded || exclude
	draft.NoticeTaint = a.Kind.Taint(n.settings.Notices.TaintEffect)
	return &draft
}
