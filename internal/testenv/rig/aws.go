package rig

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/asg"
)

// UseAWS starts the AWS stand-in with a queue. Controllers that start later read that queue.
func (r *Rig) UseAWS() {
	r.T.Helper()
	if r.AWS == nil {
		r.AWS = asg.Start(r.T)
		r.Queue = r.AWS.Queue()
	}
}

// Instance is an EC2 instance, with the names of its Node and its Auto Scaling group.
type Instance struct{ Name, ID, Group string }

// Node builds the Node that the instance's kubelet would register.
func (i Instance) Node() *corev1.Node {
	n := testenv.Node(i.Name)
	n.Annotations, n.Spec.ProviderID = nil, asg.ProviderID(i.ID)
	n.Labels = map[string]string{"eks.amazonaws.com/nodegroup": i.Group, corev1.LabelTopologyZone: asg.Zone, corev1.LabelHostname: i.Name}
	return n
}

// AddGroup creates an Auto Scaling group that has the managed tag, with an
// instance and a Node for each name.
func (r *Rig) AddGroup(names ...string) (asg.Group, []Instance) {
	r.T.Helper()
	r.UseAWS()
	group := r.AWS.Group(len(names), asg.ManagedTag)
	instances, nodes := make([]Instance, len(names)), make([]*corev1.Node, len(names))
	for i, id := range group.Instances() {
		instances[i] = Instance{names[i], id, group.Name}
		nodes[i] = instances[i].Node()
	}
	r.AddNodes(r.T, nodes...)
	return group, instances
}

// AddInstance is AddGroup for a group of one.
func (r *Rig) AddInstance(name string) Instance {
	r.T.Helper()
	_, instances := r.AddGroup(name)
	return instances[0]
}

// Deliver sends messages, and waits until the queue is empty.
func (r *Rig) Deliver(messages ...string) {
	r.T.Helper()
	r.Queue.Send(messages...)
	r.Eventually("the queue to be empty", func() bool { return r.Queue.Len() == 0 })
}

// AwaitContinue waits until the instance's lifecycle action is completed with
// CONTINUE and the ledger has no hook left. It returns the time of the completion.
func (r *Rig) AwaitContinue(i Instance) time.Time {
	r.T.Helper()
	r.Eventually("the lifecycle action to be completed", func() bool { return r.AWS.Progress(i.ID).Result != "" })
	r.Eventually("the ledger to have no hook", func() bool { return len(r.Ledger().Hooks) == 0 })
	progress := r.AWS.Progress(i.ID)
	if progress.Result != "CONTINUE" {
		r.T.Fatalf("the lifecycle action got %s, want CONTINUE", progress.Result)
	}
	return progress.Completed
}
