package sim

import (
	"context"
	"time"

	"node-recycler/internal/fleet"
)

// faults are the ways in which a test makes the world unreliable. The zero value
// has none.
type faults struct {
	// intercept, if set, makes each request in place of the controller's client.
	intercept func(ctx context.Context, c *controller, r request, send func() error) error
	// lag is how long a change takes to reach the cache.
	lag time.Duration
	// Until outageUntil the API server answers nothing, and until downUntil no controller runs.
	outageUntil, downUntil time.Time
	// alertsDownUntil is when the alerts can be read again.
	alertsDownUntil time.Time
	// failDeletions is how many of the next deletions end in an error.
	failDeletions int
	// stockOutUntil is when the cloud can start VMs again.
	stockOutUntil time.Time
	// deleteOnly is a cloud role that may do nothing but delete VMs.
	deleteOnly bool
	// skipsUnmanaged leaves the nodes that are not managed out of LookupAll, as on AWS.
	skipsUnmanaged bool
	// lookupError, if set, is the answer to every lookup.
	groupErrorsDenied error
	lookupError       error
	// claimsError, if set, is the answer to every read of a claim.
	claimsError error
	// findings are the result of every permission check.
	findings []fleet.Finding

	// observe is called with each of the controller's acts before it takes effect.
	observe func(act)
	// published, if set, is called after each change of a Node, and taken right before the cloud takes a VM.
	published, taken func(*slot)
	// appChanged, if set, is called after each change of an app or its pods.
	appChanged func(*app)
	// namespacesChanged, if set, is called when the watch shows that a node runs other annotated Namespaces.
	namespacesChanged func()
	// deletionAnswered, if set, is called when the controller learns that the cloud has accepted a deletion.
	deletionAnswered func(instance string)
	// persist, if set, encodes and decodes each state that is written.
	persist func(fleet.State) fleet.State
	// post, if set, is a webhook.
	post func(*controller, fleet.Event)
}

// request is a type of request that the controller makes.
type request struct {
	name         string
	write, cloud bool
}

// call makes one request. send is nil for one that changes nothing.
func (c *controller) call(ctx context.Context, r request, send func() error) error {
	if send == nil {
		send = func() error { return nil }
	}
	if c.faults.intercept != nil {
		return c.faults.intercept(ctx, c, r, send)
	}
	return send()
}

// act is something that the controller does to the world.
type act struct {
	what  string
	slot  *slot
	marks fleet.Marks // as they will be
	pod   *pod
	grace time.Duration
	// instance is the VM that a hook is for.
	instance string
	// shrinks means that the deletion of a VM lowers its group's size.
	shrinks bool
}

const (
	actCordon       = "cordon"
	actCordonAhead  = "cordon ahead"
	actUncordon     = "uncordon"
	actEvict        = "evict"
	actDetach       = "detach"
	actDeletePod    = "delete pod"
	actDeleteVM     = "delete VM"
	actDeleteNode   = "delete Node"
	actHeartbeat    = "send heartbeat"
	actCompleteHook = "complete hook"
)

// deliver passes a change on to the controller's watch, in order.
func (w *World) deliver(change func(*controller)) {
	c := w.controller
	if c == nil {
		return
	}
	w.At(fleet.Latest(w.now, w.faults.outageUntil).Add(w.faults.lag), func() { change(c) })
}

// observe counts an act that is outside the calendar, and shows it to the test.
func (w *World) observe(a act) {
	if w.faults.observe != nil {
		w.faults.observe(a)
	}
	s, r := a.slot, a.marks.State.Retirement
	disrupts := a.what == actCordon || a.what == actEvict || a.what == actDeleteVM || a.what == actDeletePod && a.grace > 0
	if !disrupts || s.vm == nil || s.vm.outsideWindow || r != nil && (!r.Kind.Voluntary() || r.Kind == fleet.ExtraVM && len(s.pods) == 0) {
		return
	}
	if !w.Settings.For(&fleet.Node{Scope: s.pool.Scope}).Calendar.Allowed(w.now) {
		s.vm.outsideWindow = true
		w.outside++
	}
}
