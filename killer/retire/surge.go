package retire

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/vmcache"
)

const (
	// surgeUnusedFor is how long a surge has to be unused before it is undone. A new
	// leader needs a moment to find that it is still in use.
	surgeUnusedFor = 10 * time.Second
	// surgeArrival is how long a VM that we asked for may take to show in its group.
	surgeArrival = 2 * time.Minute
)

// surge gives a group one more VM for a retirement, and restores the group's size.
//
// A fleet.Surge is in the ledger before the VM is asked for, and stays until the group
// has lost the old VM or the extra one. The release removes the old one. If that does
// not happen, the task from UndoSurge has one of them removed.
type surge struct {
	nodes        Nodes
	ledger       Ledger
	vms          *vmcache.Cache
	preflight    func(ctx context.Context, n *fleet.Node, deletesVM bool) error
	newRequestID func() string

	// done means that the VM has been added for the present wait, or cannot be.
	done bool
}

func newSurge(o *Options) surge {
	return surge{nodes: o.Nodes, ledger: o.Ledger, vms: o.VMs, preflight: o.Preflight, newRequestID: o.NewRequestID}
}

func (s *surge) cloud(scheme string) (fleet.Surger, error) {
	if cloud, ok := s.vms.Cloud(scheme).(fleet.Surger); ok {
		return cloud, nil
	}
	return nil, fmt.Errorf("%w: only Google's managed instance groups are given an extra VM", fleet.ErrRefused)
}

// addVM adds the VM for a node that has found no room.
func (s *surge) addVM(ctx context.Context, n *node, order *plan.Entry) error {
	// To add a VM in order to remove an extra one would leave the group as large as before.
	if s.done || !order.Node.Scope.Managed || !order.Kind.DeletesVM() || order.Kind.Surplus() {
		return nil
	}
	// One deletion must not seem to end two surges, so a VM is named in only one record.
	if slices.ContainsFunc(s.ledger.Ledger().Surges, func(other fleet.Surge) bool {
		earlier := other.OldVM == order.Node.VMName() && other.Instance != order.Node.State.VM.ID
		return other.Group == order.Node.State.VM.Group && (earlier || plan.IsExtraVM(other, order.Node))
	}) {
		return nil
	}
	added, err := s.add(ctx, order.Node, n.now())
	switch {
	case fleet.Permanent(err):
		n.events.Skipped(order.Node, fleet.ReasonNodeProblem, "an extra VM (SURGE)", err)
	case err != nil:
		return fmt.Errorf("add a VM to its group: %w", err)
	case added != "":
		n.events.Emit(order.Node, order.Event(fleet.ReasonVMAdded, "Added VM "+added+" to its group, as there is no room for its pods"))
	}
	s.done = true
	return nil
}

// add returns the name of the VM, if this call added it.
func (s *surge) add(ctx context.Context, n *fleet.Node, now time.Time) (string, error) {
	cloud, err := s.cloud(n.Cloud())
	if err != nil {
		return "", err
	}
	vm := n.State.VM
	if err := cmp.Or(plan.Deletable(n, vm), s.preflight(ctx, n, true)); err != nil {
		return "", err
	}
	record := fleet.Surge{
		Node: n.Name, UID: n.UID, Instance: vm.ID, Pool: n.Pool, Cloud: n.Cloud(), Group: vm.Group,
		OldVM: n.VMName(), ExtraVM: plan.ExtraVMName(n), RequestID: s.newRequestID(), Since: now,
	}
	members, err := cloud.GroupVMs(ctx, record.Group)
	if err != nil || slices.Contains(members, record.ExtraVM) || !slices.Contains(members, record.OldVM) {
		return "", err
	}
	err = s.ledger.UpdateLedger(ctx, func(l *fleet.Ledger) {
		if i := slices.IndexFunc(l.Surges, record.Same); i >= 0 {
			// If its request may still arrive, the same one is sent again.
			id := cmp.Or(l.Surges[i].RequestID, record.RequestID)
			record = l.Surges[i]
			record.RequestID = id
		}
		record.Sent, record.Unwanted = now, time.Time{}
		l.Surges = append(slices.DeleteFunc(l.Surges, record.Same), record)
	})
	if err != nil {
		return "", err
	}
	return record.ExtraVM, cloud.AddVM(ctx, record.Group, record.ExtraVM, record.RequestID)
}

// recordOf returns the surge that was made for a node's VM, or nil.
func (s *surge) recordOf(n *fleet.Node) *fleet.Surge {
	records := s.ledger.Ledger().Surges
	if i := slices.IndexFunc(records, func(r fleet.Surge) bool { return r.UID == n.UID && r.Instance == n.State.VM.ID }); i >= 0 {
		return &records[i]
	}
	return nil
}

// failure returns the cloud's reason why the VM that was added for a node has not come, or "".
func (s *surge) failure(ctx context.Context, n *fleet.Node) (string, error) {
	record := s.recordOf(n)
	if record == nil {
		return "", nil
	}
	if _, extra := s.nodesOf(*record); extra != nil {
		return "", nil
	}
	return s.vms.Cloud(record.Cloud).GroupFailure(ctx, record.Group, record.Sent)
}

// shrinks reports whether the deletion of a node's VM has to lower its group's size.
func (s *surge) shrinks(ctx context.Context, n *node) (bool, error) {
	for _, record := range s.ledger.Ledger().Surges {
		isExtra := n.progress().Kind == fleet.ExtraVM && plan.IsExtraVM(record, n.Node)
		if !isExtra && record.Instance != n.State.VM.ID {
			continue
		}
		// Only one of the two may lower the size. The extra VM's retirement has begun for that purpose.
		old, extra := s.nodesOf(record)
		if isExtra && shrinking(old) || !isExtra && extra != nil && extra.Retiring() && extra.State.Retirement.Kind == fleet.ExtraVM {
			return false, nil
		}
		hasOld, hasExtra, err := s.members(ctx, record)
		if fleet.Permanent(err) && !isExtra {
			return false, nil // the task from UndoSurge warns of that
		}
		return hasOld && hasExtra, err
	}
	return false, nil
}

func shrinking(n *fleet.Node) bool { return n != nil && n.Retiring() && n.State.Retirement.Shrinks }

func (s *surge) members(ctx context.Context, record fleet.Surge) (hasOld, hasExtra bool, err error) {
	cloud, err := s.cloud(record.Cloud)
	if err != nil {
		return false, false, err
	}
	members, err := cloud.GroupVMs(ctx, record.Group)
	return slices.Contains(members, record.OldVM), slices.Contains(members, record.ExtraVM), fleet.IgnoreGone(err)
}

// nodesOf returns the Nodes of the VMs with the two names. Each may be nil.
func (s *surge) nodesOf(record fleet.Surge) (old, extra *fleet.Node) {
	for _, n := range s.nodes.Snapshot().Nodes {
		switch n.VMName() {
		case record.OldVM:
			old = n
		case record.ExtraVM:
			extra = n
		}
	}
	return old, extra
}
