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
	var blocks []fleet.Block
	var err error
	if terms := n.termsFor(cordoned(n, a)); !terms.Stop.Stopped() && !terms.Force && !terms.CordonOnly {
		if blocks, err = c.permanentBlocks(ctx, n.name); err != nil {
			return err
		}
	}
	// Waiting for room to send a request can be slow too, so it comes before the last check.
	c.pods.Parallel(ctx, 1, func(ctx context.Context, _ int) { err = c.write(ctx, n, a, blocks) })
	return err
}

// write looks at the latest Node and the clock, and cordons the node.
func (c *cordon) write(ctx context.Context, n *node, a *admission, blocks []fleet.Block) error {
	latest, draft := n.nodes.Node(n.name), cordoned(n, a)
	switch stop := n.termsFor(draft).Stop; {
	case latest == nil || !latest.Same(a.stored):
		return nil
	case len(blocks) > 0:
		return postpone(ctx, n, a, blocks[0])
	case stop.Stopped():
		return errors.New(stop.String())
	case !a.IgnoresCalendar && !plan.FitsWindow(n.settings.For(latest).Calendar, n.settings.DrainTimeout(latest, a.Kind), n.now()):
		return errors.New("too little of the window is left for a drain")
	}
	return n.write(ctx, latest, draft.Marks, a.Event(fleet.ReasonStarted, "Retiring: "+a.Note))
}

// cordoned returns the Node as it will be. The cordon, its ownership and the phase
// go in one write, so that no crash can leave a cordon without an owner.
func cordoned(n *node, a *admission) *fleet.Node {
	draft := *a.Node
	draft.Marks = draft.Unmarked()
	exclude := n.settings.For(&draft).ExcludeFromLoadBalancers
	draft.State.AckedRequest = draft.Request.ID
	draft.State.Owned = fleet.Owned{Cordon: !draft.Cordoned, Exclusion: exclude && !draft.Excluded}
	draft.State.Retirement = &fleet.Retirement{
		Phase: fleet.Draining, Kind: a.Kind, Source: a.Source, For: a.Deadline, Started: n.now(), IgnoresCalendar: a.IgnoresCalendar,
	}
	draft.Cordoned, draft.Excluded = true, draft.Excluded || exclude
	return &draft
}

// permanentBlocks returns the pods that could not be evicted however long we waited.
func (c *cordon) permanentBlocks(ctx context.Context, node string) ([]fleet.Block, error) {
	pods, err := c.pods.ListPods(ctx, node)
	if err != nil {
		return nil, fmt.Errorf("list its pods: %w", err)
	}
	pods = slices.DeleteFunc(pods, func(p fleet.Pod) bool { return p.StaysOnNode || p.Finished || p.Terminating() })
	if len(pods) == 0 {
		return nil, nil
	}
	blocks, err := c.pods.Unevictable(ctx, node)
	if err != nil && !fleet.Permanent(err) { // if we may not list PDBs, the drain finds out
		return nil, fmt.Errorf("read its pods' PDBs: %w", err)
	}
	for _, pod := range pods {
		if pod.Protected != "" {
			blocks = append(blocks, fleet.Block{Pod: pod.Key(), By: pod.Protected})
		}
	}
	return blocks, nil
}

// postpone records a failed attempt in place of a drain that would evict the
// node's other pods and then time out.
func postpone(ctx context.Context, n *node, a *admission, block fleet.Block) error {
	marks, why := a.Node.Marks, block.String()
	var events []fleet.Event
	if last := marks.State.FailedAttempt; last == nil || last.Why != why {
		blocked := a.Event(fleet.ReasonDrainBlocked, "Not cordoned, as the drain could not succeed: "+why)
		blocked.Warning = true
		events = append(events, blocked)
	}
	marks.State.AckedRequest, marks.State.FailedAttempt = marks.Request.ID, failedAttempt(marks, a.Kind, why, n.now())
	return n.write(ctx, a.stored, marks, events...)
}
