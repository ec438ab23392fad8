package plan

import (
	"cmp"
	"fmt"

	"node-recycler/internal/fleet"
)

// Deletable confirms that a VM is the Node's own, and that its group will rebuild it.
func Deletable(n *fleet.Node, vm fleet.VM) error {
	why := notRebuilt(n, vm)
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

// notRebuilt says why deleting a VM would not lead to a new one, or would stop other VMs. Otherwise it returns "".
func notRebuilt(n *fleet.Node, vm fleet.VM) string {
	switch {
	case n.Undeletable != "" || vm.NotRebuilt != "":
		return cmp.Or(n.Undeletable, vm.NotRebuilt)
	case vm.Group == "":
		return "no group would rebuild its VM"
	case vm.Protected:
		return "its VM has deletion protection"
	}
	return ""
}

// WhyKept says why a node's VM must not be deleted, if its labels or the cloud have said so.
func WhyKept(n *fleet.Node) string {
	if vm := n.State.VM; vm.Known() && !vm.Assumed {
		return notRebuilt(n, vm)
	}
	return n.Undeletable
}
