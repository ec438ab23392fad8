package killer

import (
	"testing"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/retire"
)

func ordersOf(orders plan.Orders) retire.Orders {
	return retire.Orders{Entry: plan.Entry{Node: &fleet.Node{Name: "n"}, Orders: orders}}
}

// The simulator runs no step while the loop does, so it cannot show this.
func TestAStepThatBeganBeforeAnAdmissionDoesNotFreeItsPlaceInTheBudget(t *testing.T) {
	tasks := newNodeTasks()
	tasks.give("n", ordersOf(plan.Orders{MakeRoom: true}))
	_, memory := tasks.take("n")
	tasks.give("n", ordersOf(plan.Orders{StartNow: true}))
	tasks.report("n", memory)
	tasks.readFindings()
	if !tasks.findings["n"].Starting {
		t.Error("the node does not count as starting")
	}

	tasks.give("n", retire.Orders{})
	first, _ := tasks.take("n")
	second, _ := tasks.take("n")
	if !first.Admitted || second.Admitted {
		t.Errorf("the next step is admitted: %t; the one after it: %t", first.Admitted, second.Admitted)
	}
}

func TestWhatWasFoundAboutANodeDoesNotPassToTheNextOfItsName(t *testing.T) {
	tasks := newNodeTasks()
	tasks.give("n", ordersOf(plan.Orders{Estimate: true}))
	_, memory := tasks.take("n")
	memory.Preparation.Empty = true
	tasks.report("n", memory)
	tasks.give("n", retire.Orders{})
	tasks.readFindings()
	if len(tasks.findings)+len(tasks.byName) > 0 {
		t.Errorf("the findings are %+v", tasks.findings)
	}
}

func TestANodeThatGoesBeforeItsTaskHasTakenItsAdmissionIsForgotten(t *testing.T) {
	tasks := newNodeTasks()
	tasks.give("n", ordersOf(plan.Orders{StartNow: true, MakeRoom: true}))
	tasks.forget("n")
	if orders, _ := tasks.take("n"); orders.Node != nil || tasks.expected("n") {
		t.Errorf("its orders are %+v", orders)
	}
}
