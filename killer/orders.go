package killer

import (
	"maps"
	"slices"
	"sync"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/plan"
	"node-recycler/killer/retire"
)

// failureMemory is how long a failure to start lengthens the next backoff.
const failureMemory = 10 * time.Minute

// nodeTasks passes orders from the loop to the nodes' tasks, and findings back. A node uses its pool's
// budget from its admission until its cordon shows in the cache, or is known to have failed.
type nodeTasks struct {
	// findings are as the loop last read them. Only the loop uses them.
	findings map[string]plan.Findings

	mu     sync.Mutex
	byName map[string]*nodeTask
	// changed names the nodes that the planner has to look at again.
	changed map[string]bool
}

type nodeTask struct {
	orders retire.Orders
	nodeMemory
}

// nodeMemory is what a node's task keeps from one step to the next, even if it finishes in between.
type nodeMemory struct {
	plan.Findings
	// taints counts how often in a row we have added the soft taint.
	taints backoff.Repeats
}

func newNodeTasks() *nodeTasks {
	return &nodeTasks{findings: map[string]plan.Findings{}, byName: map[string]*nodeTask{}, changed: map[string]bool{}}
}

// give replaces a node's orders, and reports whether its task has something new to do.
func (t *nodeTasks) give(name string, orders retire.Orders) (areNew bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	task := t.byName[name]
	switch {
	case task == nil && orders.Node == nil:
		return false
	case task == nil:
		task = &nodeTask{}
		t.byName[name] = task
	case task.orders.Admitted:
		return false // the task has not taken its admission yet
	}
	old := task.orders
	orders.Admitted = orders.StartNow
	task.orders = orders
	t.remember(name, task, task.nodeMemory)
	newMarks := orders.StoreMarks && (!old.StoreMarks || old.Orders != orders.Orders || !old.Node.Same(orders.Node))
	newAnnouncement := old.Announce != orders.Announce || orders.Announce && !old.Start.Equal(orders.Start)
	return orders.StartNow || newMarks || newAnnouncement || old.Estimate != orders.Estimate || old.MakeRoom != orders.MakeRoom
}

// forget drops all about a node that is gone.
func (t *nodeTasks) forget(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byName, name)
	delete(t.findings, name)
}

// take returns what a task needs for one step. An admission is returned only once.
func (t *nodeTasks) take(name string) (retire.Orders, nodeMemory) {
	t.mu.Lock()
	defer t.mu.Unlock()
	task := t.byName[name]
	if task == nil {
		return retire.Orders{}, nodeMemory{}
	}
	orders := task.orders
	task.orders.Admitted = false
	return orders, task.nodeMemory
}

// report ends a step that began with take.
func (t *nodeTasks) report(name string, memory nodeMemory) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if task := t.byName[name]; task != nil {
		t.remember(name, task, memory)
	}
}

// remember stores a task's memory, as far as it fits the latest orders. It forgets a node that needs nothing.
func (t *nodeTasks) remember(name string, task *nodeTask, memory nodeMemory) {
	memory.Starting = memory.Starting || task.orders.Admitted
	if !task.orders.Prepares() {
		memory.Preparation = plan.Preparation{}
	}
	if memory.Findings != task.Findings {
		t.changed[name] = true
	}
	task.nodeMemory = memory
	if task.orders.Node == nil && task.Findings == (plan.Findings{}) {
		delete(t.byName, name)
	}
}

// markChanged has the planner look at a node again.
func (t *nodeTasks) markChanged(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changed[name] = true
}

// forgetOldFailures ends the failures of starts that have not been tried again.
func (t *nodeTasks) forgetOldFailures(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, task := range t.byName {
		if memory := task.nodeMemory; memory.StartFailure.Why != "" && now.Sub(memory.StartFailure.RetryAt) > failureMemory {
			memory.StartFailure = plan.Failure{}
			t.remember(name, task, memory)
		}
	}
}

// readFindings brings findings up to date, and returns the names of the nodes that have changed.
func (t *nodeTasks) readFindings() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	names := slices.Sorted(maps.Keys(t.changed))
	clear(t.changed)
	for _, name := range names {
		delete(t.findings, name)
		if task := t.byName[name]; task != nil && task.Findings != (plan.Findings{}) {
			t.findings[name] = task.Findings
		}
	}
	return names
}

// expected reports whether a node gets room or is starting.
func (t *nodeTasks) expected(name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	task := t.byName[name]
	return task != nil && (task.Starting || task.orders.MakeRoom)
}
