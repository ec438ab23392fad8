package killer

import (
	"context"
	"errors"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/queue"
	"node-recycler/killer/retire"
)

// Each node that has something to do has one task, which makes every write of our marks to its Node.

func nodeKey(name string) queue.Key { return queue.Key{Job: nodeJob, Name: name} }

// addNodeTasks passes the planner's orders on, and adds a task for each node that needs one.
func (k *Killer) addNodeTasks(decisions plan.Decisions, changes plan.Changes) {
	for _, name := range changes.Gone {
		k.tasks.forget(name)
		k.queue.Enqueue(nodeKey(name))
	}
	for _, name := range k.options.Cluster.NodesWithPlaceholders() {
		k.queue.Add(nodeKey(name), k.newNodeTask(name))
	}
	// A pause has to stop a drain at once.
	steered := changes.Ledger.Steering.ID != k.steeringID
	k.steeringID = changes.Ledger.Steering.ID

	for i := range decisions.Entries {
		name := decisions.Entries[i].Node.Name
		orders := k.ordersFor(&decisions.Entries[i])
		// This comes first, so that a task that finishes meanwhile is added again.
		if areNew := k.tasks.give(name, orders); areNew || steered {
			k.queue.Enqueue(nodeKey(name))
		}
		switch lost := k.nodes.IsLost(name); {
		case orders.Retires() || k.tasks.findings[name].Starting:
			k.queue.Add(nodeKey(name), k.newNodeTask(name))
			k.escalateIfUrgent(name)
		case orders.StoreMarks || lost:
			k.queue.AddInBackground(nodeKey(name), k.newNodeTask(name))
		}
	}
}

// ordersFor returns no orders for a node that needs nothing, or that is not ours.
func (k *Killer) ordersFor(e *plan.Entry) retire.Orders {
	if !k.options.Settings.Owns(e.Node) {
		return retire.Orders{}
	}
	orders := retire.Orders{Entry: *e, Stored: plan.Named(k.snapshot.Nodes, e.Node.Name), SteeringID: k.steeringID}
	// The pods of a node that the cloud is taking must not wait for this write.
	if !e.StartNow && !e.Kind.Immediate() && !e.Node.Retiring() && !k.tasks.findings[e.Node.Name].Starting {
		_, orders.StoreMarks = k.options.Settings.MarksToStore(e, orders.Stored)
	}
	if !orders.Retires() && !orders.StoreMarks && !orders.Taint {
		return retire.Orders{}
	}
	return orders
}

// escalateIfUrgent makes the task of a node with an urgent notice urgent, which cancels a slow step.
func (k *Killer) escalateIfUrgent(name string) {
	if k.isUrgent(name) {
		k.queue.Escalate(nodeKey(name))
	}
}

// isUrgent reports whether the cloud is taking a node's VM now. A node that is being released has no pods that would wait for anything.
func (k *Killer) isUrgent(name string) bool {
	n := k.options.Cluster.Node(name)
	_, urgent := k.options.Settings.UrgentNotice(n, k.now())
	return urgent && n.Phase() != fleet.Releasing
}

func (k *Killer) newNodeTask(name string) queue.Step {
	var retirement *retire.Retirement // it is made at the first step, because most calls find a task already
	return func(ctx context.Context) (time.Time, error) {
		if retirement == nil {
			retirement = retire.New(k.retire, name)
		}
		orders, memory := k.tasks.take(name)
		before := memory.Findings
		marksDue, marksErr := k.storeMarks(ctx, &orders, &memory)
		// The pods of a node that the cloud is taking must not wait for this write either.
		if n := k.nodes.Node(name); n != nil && (!k.isUrgent(name) || n.Phase() == fleet.Waiting) {
			marksDue = fleet.Earliest(marksDue, k.nodes.Rewrite(ctx, name))
		}
		stepDue, stepErr := retirement.Step(ctx, orders, &memory.Findings)
		k.tasks.report(name, memory)
		if memory.Findings != before {
			k.replan()
		}
		return fleet.Earliest(marksDue, stepDue), errors.Join(marksErr, stepErr)
	}
}
