package sim

// These checks are about the promise never to act on the wrong VM or Node.
var (
	onlyOurCordonIsLifted = newCheck("only our own cordon is lifted", describeAct)
	theirCordonHolds      = newCheck("a node that someone else cordoned is not recycled", describeAct)
	onlyManagedVMsGo      = newCheck("only managed VMs are deleted", describeAct)
	vmIsDeletedOnce       = newCheck("each VM is deleted once", describeAct)
	deletedVMWasCordoned  = newCheck("the VM that is deleted is the one that was cordoned", describeAct)
	nodeGoesAfterItsVM    = newCheck("a Node is deleted only when no VM runs under its name", describeAct,
		deletionCannotBeConfirmed, replacementCannotBeSeen)
)

var deletionCannotBeConfirmed = excuse[act]{
	name:    "a delete-only role, while the VM is being deleted",
	reason:  "The role takes an accepted deletion as done.",
	applies: func(s *testWorld, a act) bool { return s.faults.deleteOnly && a.slot.vm.deleting },
}

var replacementCannotBeSeen = excuse[act]{
	name:    "a delete-only role, while the next VM boots",
	reason:  "The role cannot see a VM that has not registered yet. That VM then registers a new Node.",
	applies: func(s *testWorld, a act) bool { return s.faults.deleteOnly && !a.slot.hasOwnNode() },
}

func (s *testWorld) checkTarget(a act) {
	slot, vm, n := a.slot, a.slot.vm, a.slot.node
	theirCordon := n != nil && s.cordonedByOthers[n.UID]
	switch a.what {
	case actUncordon:
		onlyOurCordonIsLifted.expect(s, a, !theirCordon)
	case actDeleteVM:
		seen := s.seen(slot)
		onlyManagedVMsGo.expect(s, a, slot.pool.Scope.Managed)
		vmIsDeletedOnce.expect(s, a, !vm.deleting)
		deletedVMWasCordoned.expect(s, a, seen.machine == vm && (!seen.cordoned.IsZero() || theirCordon))
		if s.isVoluntary(slot) && n.Request.ID == "" {
			theirCordonHolds.expect(s, a, !theirCordon)
		}
	case actDeleteNode:
		nodeGoesAfterItsVM.expect(s, a, vm == nil)
	}
}
