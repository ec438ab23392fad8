package kube

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
)

// apiVersions are those of the built-in kinds of workload. "kubectl events --for" matches on them.
var apiVersions = map[string]string{
	fleet.KindPod: "v1", "ReplicationController": "v1", "Job": "batch/v1",
	fleet.KindDeployment: "apps/v1", fleet.KindStatefulSet: "apps/v1", "ReplicaSet": "apps/v1", "DaemonSet": "apps/v1",
}

// ownerEvents returns an Event on the workload of each pod that e reports as disrupted. They do
// not have the message of e, because that may name the pods of other namespaces.
func (c *Client) ownerEvents(e fleet.Event) (events []*corev1.Event) {
	for _, d := range e.ForOwners() {
		namespace, pod, _ := strings.Cut(d.Pod, "/")
		workload := cmp.Or(d.Workload, fleet.WorkloadID{Namespace: namespace, Kind: fleet.KindPod, Name: pod})
		e.Message = describeToOwner(d, e.Node)
		event := c.kubernetesEvent(e)
		moveTo(event, corev1.ObjectReference{
			APIVersion: apiVersions[workload.Kind], Kind: workload.Kind, Namespace: workload.Namespace, Name: workload.Name,
		})
		events = append(events, event)
	}
	return events
}

func describeToOwner(d fleet.Disruption, n *fleet.Node) string {
	node := "its node"
	if n != nil {
		node = "node " + n.Name
	}
	switch d.Reason {
	case fleet.ReasonWorkloadDown:
		return d.DescribeOutage() + ", after pod " + d.Pod + " was stopped on " + node
	case fleet.ReasonJobInterrupted:
		return "Pod " + d.Pod + " was stopped before it had finished, because it had to leave " + node
	case fleet.ReasonPodsNotDrained:
		return "Pod " + d.Pod + " was not drained from " + node + ", and stops with the VM"
	case fleet.ReasonBudgetOverridden:
		return "Pod " + d.Pod + " was deleted from " + node + " although it was blocked by " + d.By
	default:
		return "Pod " + d.Pod + " has to leave " + node + ", and no other node has room for it"
	}
}
