//go:build linux

package realnodes

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
)

// Preemptible describes a preemptible VM of the default pool that started this long ago.
func Preemptible(name string, age time.Duration) gce.VM {
	return gce.VM{Name: name, Group: testenv.Pool, Preemptible: true, Started: time.Now().Add(-age).Truncate(time.Second)}
}

// Spot describes a Spot VM of the default pool, which has no deadline.
func Spot(name string) gce.VM {
	vm := Preemptible(name, time.Hour)
	vm.Spot = true
	return vm
}

// Standard describes a VM that is not preemptible, so that its node is not managed.
func Standard(name string) gce.VM {
	return gce.VM{Name: name, Group: "standard", Started: time.Now().Add(-time.Hour).Truncate(time.Second)}
}

// AddNodes creates the VMs, and waits until their nodes can run pods.
func (c *Cluster) AddNodes(vms ...gce.VM) {
	c.T.Helper()
	for _, vm := range vms {
		c.powerOn(c.Compute.Add(vm))
	}
	for _, vm := range vms {
		c.AwaitNode(vm.Name)
	}
}

// AwaitNode waits until the Node belongs to the VM that has this name now, and can run pods.
func (c *Cluster) AwaitNode(name string) *corev1.Node {
	c.T.Helper()
	var n *corev1.Node
	c.Eventually("node "+name+" to be Ready and schedulable", func() bool {
		vm, _ := c.Compute.VM(name)
		n = c.Node(name)
		return n != nil && vm.Status == "RUNNING" && n.Annotations[testenv.InstanceAnnotation] == strconv.FormatUint(vm.ID, 10) &&
			ready(n) && !n.Spec.Unschedulable && !slices.ContainsFunc(n.Spec.Taints, keepsPodsOff)
	})
	return n
}

// AwaitReplacement waits until a VM has been rebuilt, and its node can run pods.
func (c *Cluster) AwaitReplacement(old *Machine) *corev1.Node {
	c.T.Helper()
	c.Eventually("the VM "+old.VM.Name+" to be rebuilt", func() bool { return c.Machine(old.VM.Name) != old })
	return c.AwaitNode(old.VM.Name)
}

func keepsPodsOff(taint corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }

func ready(n *corev1.Node) bool {
	return slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// Node returns a Node, or nil if there is none.
func (c *Cluster) Node(name string) *corev1.Node {
	c.T.Helper()
	return c.FindNode(c.T, name)
}

// syncNodes stands in for GKE's control plane. It annotates each Node with the id of its VM,
// and deletes a Node that is not Ready and has no VM. After an error, the next call tries again.
func (c *Cluster) syncNodes(ctx context.Context) {
	api := c.Admin.CoreV1().Nodes()
	nodes, err := api.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	for _, n := range nodes.Items {
		if _, exists := c.Compute.VM(n.Name); !exists && !ready(&n) && !c.ReuseNodes.Load() {
			_ = api.Delete(ctx, n.Name, *metav1.NewPreconditionDeleteOptions(string(n.UID)))
			continue
		}
		m := c.findMachine(func(m *Machine) bool { return m.bootID == n.Status.NodeInfo.BootID })
		if m != nil && n.Annotations[testenv.InstanceAnnotation] != strconv.FormatUint(m.VM.ID, 10) {
			patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:"%d"}}}`, n.UID, testenv.InstanceAnnotation, m.VM.ID)
			_, _ = api.Patch(ctx, n.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
	}
}

// removeNode deletes a Node and its pods, as GKE does when a new VM has the Node's name.
func (c *Cluster) removeNode(name string) {
	err := c.Admin.CoreV1().Nodes().Delete(context.WithoutCancel(c.T.Context()), name, metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		c.T.Error(err)
	}
	c.RemovePodsOn(c.T, name)
}
