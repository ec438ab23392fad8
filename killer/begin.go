package killer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// begin cordons a node that the planner has admitted, unless a last look shows
// that the retirement could not be finished. Returning nil without a cordon
// means that something has changed, and the planner should decide again.
func (r *retirement) begin(ctx context.Context, o order) error {
	n, release := o.Node, !o.Kind.FromCloud()
	if err := r.Preflight(ctx, n, release); err != nil {
		return err
	}
	if release {
		vm, err := r.lookup(ctx, n)
		switch {
		case err != nil:
			return fmt.Errorf("look up its VM: %w", err)
		case n.WithVM(vm) != n:
			return nil
		case !vm.Running && !vm.Assumed && o.Kind != fleet.Unhealthy:
			return errors.New("its VM is not running")
		}
		if err := deletable(n, vm); err != nil {
			return err
		}
	}

	terms := r.termsFor(r.draft(o))
	var blocks []fleet.Block
	if terms.Stop == "" && !terms.Force && !terms.CordonOnly {
		var err error
		if blocks, err = r.sureBlocks(ctx, n.Name); err != nil {
			return err
		}
	}

	// All that took time, and the cluster has not stood still.
	current := r.Cluster.Node(n.Name)
	if current == nil || !current.Same(o.stored) {
		return nil
	}
	if len(blocks) > 0 {
		return r.putOff(ctx, current, o, blocks[0])
	}
	draft := r.draft(o)
	if stop := r.termsFor(draft).Stop; stop != "" {
		return errors.New(stop)
	}
	if !o.IgnoresCalendar && !plan.HasRoom(r.Settings.For(n).Calendar, r.Settings.DrainTimeout(n, o.Kind), r.now()) {
		return errors.New("too little of the window is left for a drain")
	}
	started := eventFor(&o.Entry, fleet.ReasonStarted, "Retiring: "+o.Note)
	return r.write(ctx, current, draft.Marks, started)
}

// draft returns the node as it will be once cordoned. Cordon, ownership and
// phase go in one write, so no crash can leave a cordon without an owner.
func (r *retirement) draft(o order) *fleet.Node {
	n := *o.Node
	n.Marks = n.Unmarked()
	exclude := r.Settings.For(&n).ExcludeFromLoadBalancers
	n.State.AckedRequest = n.Request.ID
	n.State.Retirement = &fleet.Retirement{
		Phase: fleet.Draining, Kind: o.Kind, Source: o.Source, For: o.Deadline, Started: r.now(), IgnoresCalendar: o.IgnoresCalendar,
	}
	n.State.Owned = fleet.Owned{Cordon: !n.Cordoned, Exclusion: exclude && !n.Excluded}
	n.Cordoned, n.Excluded = true, n.Excluded || exclude
	return &n
}

// sureBlocks returns the pods that no amount of waiting would get off a node.
func (r *retirement) sureBlocks(ctx context.Context, node string) ([]fleet.Block, error) {
	pods, err := r.Cluster.ListPods(ctx, node)
	if err != nil {
		return nil, fmt.Errorf("list its pods: %w", err)
	}
	pods = slices.DeleteFunc(pods, func(p fleet.Pod) bool { return p.StaysOnNode || p.Finished || p.Terminating() })
	if len(pods) == 0 {
		return nil, nil
	}
	blocks, err := r.Cluster.Unevictable(ctx, node)
	if err != nil && !lasting(err) { // without the right to look, the drain finds out
		return nil, fmt.Errorf("read its pods' disruption budgets: %w", err)
	}
	for _, pod := range pods {
		if pod.Protected != "" {
			blocks = append(blocks, fleet.Block{Pod: pod.Key(), By: pod.Protected})
		}
	}
	return blocks, nil
}

// putOff records a setback instead of a drain that would only disturb the
// node's other pods and then time out.
func (r *retirement) putOff(ctx context.Context, current *fleet.Node, o order, block fleet.Block) error {
	marks, why := o.Node.Marks, describe(block)
	var events []fleet.Event
	if last := marks.State.FailedAttempt; last == nil || last.Why != why {
		blocked := eventFor(&o.Entry, fleet.ReasonDrainBlocked, "Not cordoned, as the drain could not succeed: "+why)
		blocked.Warning = true
		events = append(events, blocked)
	}
	marks.State.AckedRequest, marks.State.FailedAttempt = marks.Request.ID, r.setback(marks, o.Kind, why)
	return r.write(ctx, current, marks, events...)
}

func describe(b fleet.Block) string { return "pod " + b.Pod + " is blocked by " + b.By }

// deletable confirms that a VM is the Node's own, and that it will come back.
func deletable(n *fleet.Node, vm fleet.VM) error {
	var why string
	switch {
	case vm.ID == "":
		why = "neither the cloud nor the Node gives its instance id; allow the role to read VMs"
	case n.InstanceID != "" && n.InstanceID != vm.ID:
		why = fmt.Sprintf("the Node says that it runs on instance %s, but its providerID leads to %s", n.InstanceID, vm.ID)
	case vm.Group == "":
		why = "no group would rebuild it"
	case vm.Protected:
		why = "it has deletion protection"
	default:
		return nil
	}
	return fmt.Errorf("%w to delete its VM: %s", fleet.ErrRefused, why)
}
