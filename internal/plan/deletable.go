package plan

import (
	"fmt"

	"node-recycler/internal/fleet"
)

// Deletable confirms that a VM is the Node's own, and that its group will rebuild it.
func Deletable(n *fleet.Node, vm fleet.VM) error {
	why := notRebuilt(vm)
	switch {
	case vm.ID == "":
		why = "neither the cloud nor the Node gives its instance id; allow the role to read VMs"
	case n.InstanceID != "" && n.InstanceID != vm.ID:
		why = fmt.Sprintf("the Node says that it runs on instance %s, but its providerID leads to %s", n.InstanceID, vm.ID)
	case why == "":
		return nil
	}
	return fmt.Errorf("%w to delete its VM: %s", fleet.ErrRefused, why)
}

// notRebuilt says why deleting a VM would not lead to a new one, or returns "".
func notRebuilt(vm fleet.VM) string {
	switch {
	case vm.Group == "":
		return "no group would rebuild its VM"
	case vm.Protected:
		return "its VM has deletion protection"
	}
	return ""
}

// undeletable is notRebuilt as a plan's note, if the cloud itself has said so.
func undeletable(vm fleet.VM) string {
	if why := notRebuilt(vm); why != "" && vm.Known() && !vm.Assumed {
		return "left alone: " + why
	}
	return ""
}
