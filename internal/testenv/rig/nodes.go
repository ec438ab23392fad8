package rig

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
)

// Due is an age at which a preemptible VM is retired at once with the default
// settings. It is so near its deadline that the drain overrides PDBs, unless FORCE_WITHIN=0.
const Due = 24*time.Hour - 9*time.Minute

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
	r.T.Helper()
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
	r.AddNodes(r.T, nodes...)
	return vms
}

// AddNode is Add for one machine in the default pool.
func (r *Rig) AddNode(name string, age time.Duration) gce.VM {
	r.T.Helper()
	return r.Add(Machine{Name: name, Age: age})[0]
}

// Unrelated is the name of the node that AddUnrelatedNode adds, and of its pool.
const Unrelated = "unrelated"

// AddUnrelatedNode adds a node that is planned but far from due, in a pool of its
// own. AwaitReconciles needs such a node.
func (r *Rig) AddUnrelatedNode() {
	r.T.Helper()
	r.Add(Machine{Name: Unrelated, Age: time.Hour, Pool: Unrelated})
}

// AddStandardNode adds a VM that is not preemptible, so its node is not managed.
func (r *Rig) AddStandardNode(name string) {
	r.T.Helper()
	r.Add(Machine{Name: name, Age: 30 * 24 * time.Hour, Pool: "standard", VM: func(vm *gce.VM) { vm.Preemptible = false }})
}

// SetStockout sets whether a pool's group is unable to rebuild deleted VMs.
func (r *Rig) SetStockout(pool string, on bool) {
	r.Compute.UpdateGroup(pool, func(g *gce.Group) { g.Stockout = on })
}

// NodeOf builds the Node that a VM's kubelet would register.
func NodeOf(vm gce.VM) *corev1.Node {
	n := testenv.Node(vm.Name)
	n.Spec.ProviderID = vm.ProviderID()
	n.Labels = labels.Merge(vm.NodeLabels(), labels.Set{corev1.LabelHostname: vm.Name, corev1.LabelOSStable: "linux"})
	n.Annotations[testenv.InstanceAnnotation] = strconv.FormatUint(vm.ID, 10)
	return n
}

// RegisterReplacements makes every rebuilt VM register a new Node, once the old Node is gone.
func (r *Rig) RegisterReplacements() {
	ctx := r.T.Context()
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
	r.T.Helper()
	return r.FindNode(r.T, name)
}

// Cordoned reports whether the Node exists and is unschedulable.
func (r *Rig) Cordoned(name string) bool {
	r.T.Helper()
	n := r.Node(name)
	return n != nil && n.Spec.Unschedulable
}

// Excluded reports whether a Node is excluded from external load balancers.
func Excluded(n *corev1.Node) bool {
	_, ok := n.Labels[corev1.LabelNodeExcludeBalancers]
	return ok
}

// DeleteNode deletes a Node, and leaves its VM alone.
func (r *Rig) DeleteNode(name string) {
	r.T.Helper()
	assert.NoError(r.T, r.Admin.CoreV1().Nodes().Delete(r.T.Context(), name, metav1.DeleteOptions{}))
}

// State returns what the controller has stored on a Node, if anything.
func (r *Rig) State(name string) fleet.State {
	r.T.Helper()
	return StateOf(r.T, r.Node(name))
}

// StateOf is State for a Node that has been read already. The Node may be nil.
func StateOf(t testing.TB, n *corev1.Node) fleet.State {
	t.Helper()
	if n == nil || n.Annotations[fleet.StateAnnotation] == "" {
		return fleet.State{}
	}
	return testenv.Must(fleet.DecodeState(n.Annotations[fleet.StateAnnotation]))(t)
}

// Retirement returns a node's stored retirement, or the zero value if it has none.
func (r *Rig) Retirement(name string) fleet.Retirement {
	r.T.Helper()
	return *cmp.Or(r.State(name).Retirement, &fleet.Retirement{})
}

// Phase returns the stored phase of a node. It is Idle if the Node is gone.
func (r *Rig) Phase(name string) fleet.Phase {
	r.T.Helper()
	return (&fleet.Node{Marks: fleet.Marks{State: r.State(name)}}).Phase()
}

// AwaitPhase waits for a node to be in a phase, and returns its state.
func (r *Rig) AwaitPhase(name string, phase fleet.Phase) fleet.State {
	r.T.Helper()
	n := &fleet.Node{}
	r.Eventually(name+" to be "+string(phase), func() bool {
		n.State = r.State(name)
		return n.Phase() == phase
	})
	return n.State
}

// AwaitBlocked waits until the state of a node names a pod that blocks its drain.
func (r *Rig) AwaitBlocked(name string) {
	r.T.Helper()
	r.Eventually("the drain of "+name+" to be blocked", func() bool { return len(r.Retirement(name).Blocked) > 0 })
}

// AwaitDrained waits until a node is drained and left to the cloud, and checks why.
func (r *Rig) AwaitDrained(name string, kind fleet.Kind, source fleet.Source) {
	r.T.Helper()
	got := r.AwaitPhase(name, fleet.Waiting).Retirement
	if got.Kind != kind || got.Source != source || got.Drained.IsZero() || !r.Cordoned(name) {
		r.T.Fatalf("%s has the retirement %+v, want it cordoned and drained for %s from %s", name, got, kind, source)
	}
}

// AwaitUncordoned waits until a node is uncordoned, and checks that it is in service.
func (r *Rig) AwaitUncordoned(name string) {
	r.T.Helper()
	r.Eventually(name+" to be uncordoned", func() bool { return !r.Cordoned(name) })
	r.WantInService(name)
}

// Edit changes a Node's metadata and spec.
func (r *Rig) Edit(name string, change func(*corev1.Node)) {
	r.T.Helper()
	r.edit(name, change, r.Admin.CoreV1().Nodes().Update)
}

// EditStatus changes a Node's status and, as a kubelet may, its metadata.
func (r *Rig) EditStatus(name string, change func(*corev1.Node)) {
	r.T.Helper()
	r.edit(name, change, r.Admin.CoreV1().Nodes().UpdateStatus)
}

func (r *Rig) edit(name string, change func(*corev1.Node), store func(context.Context, *corev1.Node, metav1.UpdateOptions) (*corev1.Node, error)) {
	r.T.Helper()
	assert.NoError(r.T, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		n, err := r.Admin.CoreV1().Nodes().Get(r.T.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		change(n)
		_, err = store(r.T.Context(), n, metav1.UpdateOptions{})
		return err
	}))
}

// Annotate sets an annotation of a Node.
func (r *Rig) Annotate(name, key, value string) {
	r.T.Helper()
	r.Edit(name, func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, value) })
}

// Events returns the Kubernetes Events about a Node, oldest first.
func (r *Rig) Events(node string) []corev1.Event {
	r.T.Helper()
	about := metav1.ListOptions{FieldSelector: "involvedObject.kind=Node,involvedObject.name=" + node}
	events := testenv.Must(r.Admin.CoreV1().Events("").List(r.T.Context(), about))(r.T).Items
	slices.SortFunc(events, func(a, b corev1.Event) int {
		return cmp.Or(cmp.Compare(len(a.ResourceVersion), len(b.ResourceVersion)), cmp.Compare(a.ResourceVersion, b.ResourceVersion))
	})
	return events
}

// AwaitEvent waits for a Kubernetes Event about a Node.
func (r *Rig) AwaitEvent(node, reason string) (found corev1.Event) {
	r.T.Helper()
	r.Eventually("the Event "+reason+" on "+node, func() bool {
		return slices.ContainsFunc(r.Events(node), func(e corev1.Event) bool {
			found = e
			return e.Reason == reason
		})
	})
	return found
}

// AwaitWarningIn waits for a Warning Event in a namespace whose message contains the text.
func (r *Rig) AwaitWarningIn(namespace string, reason fleet.Reason, text string) {
	r.T.Helper()
	warnings := metav1.ListOptions{FieldSelector: "type=Warning,reason=" + string(reason)}
	r.Eventually("the Warning "+string(reason)+" in namespace "+namespace+" to say "+text, func() bool {
		events := testenv.Must(r.Admin.CoreV1().Events(namespace).List(r.T.Context(), warnings))(r.T).Items
		return slices.ContainsFunc(events, func(e corev1.Event) bool { return strings.Contains(e.Message, text) })
	})
}

// ConfigMap returns the controller's ConfigMap, or an empty one if there is none.
func (r *Rig) ConfigMap() *corev1.ConfigMap {
	r.T.Helper()
	stored, err := r.Admin.CoreV1().ConfigMaps(Namespace).Get(r.T.Context(), ObjectName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.ConfigMap{}
	}
	assert.NoError(r.T, err)
	return stored
}

// Ledger returns the state that the controller has stored in its ConfigMap, if any.
func (r *Rig) Ledger() fleet.Ledger {
	r.T.Helper()
	text := r.ConfigMap().Data["state"]
	if text == "" {
		return fleet.Ledger{}
	}
	return testenv.Must(fleet.DecodeLedger(text))(r.T)
}
