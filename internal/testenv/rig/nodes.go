package rig

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
)

// Due is an age at which a preemptible VM is retired at once with the default
// settings. So near its deadline the drain forces, unless FORCE_WITHIN=0.
const Due = 24*time.Hour - 9*time.Minute

const poolLabel = "cloud.google.com/gke-nodepool"

// Machine describes a preemptible VM and its Node. Only Name is needed.
type Machine struct {
	Name string
	Age  time.Duration // since the VM's start; the Node is always new
	Pool string        // testenv.Pool by default; also the name of the VM's group
	// VM and Node make any other change, before each is created.
	VM   func(*gce.VM)
	Node func(*corev1.Node)
}

// Add creates the VMs and then the Nodes, and returns the VMs.
func (r *Rig) Add(machines ...Machine) []gce.VM {
	r.t.Helper()
	vms, nodes := make([]gce.VM, len(machines)), make([]*corev1.Node, len(machines))
	for i, m := range machines {
		vm := gce.VM{Name: m.Name, Started: time.Now().Add(-m.Age).Truncate(time.Second), Preemptible: true, Group: cmp.Or(m.Pool, testenv.Pool)}
		if m.VM != nil {
			m.VM(&vm)
		}
		vms[i] = r.Compute.Add(vm)
		nodes[i] = NodeOf(vms[i])
		if m.Node != nil {
			m.Node(nodes[i])
		}
	}
	r.AddNodes(r.t, nodes...)
	return vms
}

// AddNode is Add for a plain machine.
func (r *Rig) AddNode(name string, age time.Duration) gce.VM {
	r.t.Helper()
	return r.Add(Machine{Name: name, Age: age})[0]
}

// AddBystander adds the node "bystander", with most of its life ahead of it and
// a pool to itself, for AwaitPasses.
func (r *Rig) AddBystander() {
	r.t.Helper()
	r.Add(Machine{Name: "bystander", Age: time.Hour, Pool: "bystanders"})
}

// NodeOf builds the Node that a VM's kubelet would register.
func NodeOf(vm gce.VM) *corev1.Node {
	n := testenv.Node(vm.Name)
	n.Spec.ProviderID = vm.ProviderID()
	n.Labels[poolLabel], n.Labels[corev1.LabelTopologyZone] = vm.Group, vm.Zone
	n.Annotations[testenv.InstanceAnnotation] = strconv.FormatUint(vm.ID, 10)
	if vm.Spot || !vm.Preemptible {
		delete(n.Labels, "cloud.google.com/gke-preemptible")
		n.Labels["cloud.google.com/gke-provisioning"] = "standard"
	}
	if vm.Spot {
		n.Labels["cloud.google.com/gke-spot"], n.Labels["cloud.google.com/gke-provisioning"] = "true", "spot"
	}
	return n
}

// Rejoin has every replacement VM register a new Node, once the old one is gone.
func (r *Rig) Rejoin() {
	ctx := r.t.Context()
	r.Compute.OnReplace(func(_, vm gce.VM) {
		for ctx.Err() == nil {
			// A request that is cancelled could still land, in the next test's cluster.
			if _, err := r.Admin.CoreV1().Nodes().Create(context.WithoutCancel(ctx), NodeOf(vm), metav1.CreateOptions{}); err == nil {
				return
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
}

// Node returns a Node, or nil if there is none.
func (r *Rig) Node(name string) *corev1.Node {
	r.t.Helper()
	n, err := r.Admin.CoreV1().Nodes().Get(r.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	r.check(err)
	return n
}

// Cordoned reports whether the Node exists and is unschedulable.
func (r *Rig) Cordoned(name string) bool {
	r.t.Helper()
	n := r.Node(name)
	return n != nil && n.Spec.Unschedulable
}

// State returns what the controller has stored on a Node, if anything.
func (r *Rig) State(name string) fleet.State {
	r.t.Helper()
	n := r.Node(name)
	if n == nil || n.Annotations[fleet.StateAnnotation] == "" {
		return fleet.State{}
	}
	return testenv.Must(fleet.DecodeState(n.Annotations[fleet.StateAnnotation]))(r.t)
}

// Phase is how far a node has come. One that is gone is Idle.
func (r *Rig) Phase(name string) fleet.Phase {
	r.t.Helper()
	return (&fleet.Node{Marks: fleet.Marks{State: r.State(name)}}).Phase()
}

// AwaitPhase waits for a node to be in a phase, and returns its state.
func (r *Rig) AwaitPhase(name string, phase fleet.Phase) fleet.State {
	r.t.Helper()
	n := &fleet.Node{}
	r.Eventually(name+" to be "+string(phase), func() bool {
		n.State = r.State(name)
		return n.Phase() == phase
	})
	return n.State
}

// Edit changes a Node's metadata and spec.
func (r *Rig) Edit(name string, change func(*corev1.Node)) {
	r.t.Helper()
	r.edit(name, change, r.Admin.CoreV1().Nodes().Update)
}

// EditStatus changes a Node's status and, as a kubelet may, its metadata.
func (r *Rig) EditStatus(name string, change func(*corev1.Node)) {
	r.t.Helper()
	r.edit(name, change, r.Admin.CoreV1().Nodes().UpdateStatus)
}

func (r *Rig) edit(name string, change func(*corev1.Node), store func(context.Context, *corev1.Node, metav1.UpdateOptions) (*corev1.Node, error)) {
	r.t.Helper()
	r.check(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		n, err := r.Admin.CoreV1().Nodes().Get(r.t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		change(n)
		_, err = store(r.t.Context(), n, metav1.UpdateOptions{})
		return err
	}))
}

// Annotate sets an annotation of a Node.
func (r *Rig) Annotate(name, key, value string) {
	r.t.Helper()
	r.Edit(name, func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, value) })
}

// Events returns the Kubernetes Events about a Node, oldest first.
func (r *Rig) Events(node string) []corev1.Event {
	r.t.Helper()
	about := metav1.ListOptions{FieldSelector: "involvedObject.kind=Node,involvedObject.name=" + node}
	events := testenv.Must(r.Admin.CoreV1().Events("").List(r.t.Context(), about))(r.t).Items
	slices.SortFunc(events, func(a, b corev1.Event) int {
		return cmp.Or(cmp.Compare(len(a.ResourceVersion), len(b.ResourceVersion)), cmp.Compare(a.ResourceVersion, b.ResourceVersion))
	})
	return events
}

// AwaitEvent waits for a Kubernetes Event about a Node.
func (r *Rig) AwaitEvent(node, reason string) (found corev1.Event) {
	r.t.Helper()
	r.Eventually("the Event "+reason+" on "+node, func() bool {
		return slices.ContainsFunc(r.Events(node), func(e corev1.Event) bool {
			found = e
			return e.Reason == reason
		})
	})
	return found
}

// Ledger returns what the controller has stored in its ConfigMap, if anything.
func (r *Rig) Ledger() fleet.Ledger {
	r.t.Helper()
	stored, err := r.Admin.CoreV1().ConfigMaps(Namespace).Get(r.t.Context(), "node-recycler", metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && stored.Data["state"] == "" {
		return fleet.Ledger{}
	}
	r.check(err)
	return testenv.Must(fleet.DecodeLedger(stored.Data["state"]))(r.t)
}
