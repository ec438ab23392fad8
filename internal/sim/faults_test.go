package sim

import (
	"context"
	"errors"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/windows"
)

// callTimeout is how long a request that gets no answer takes to fail.
const callTimeout = 10 * time.Second

var errInjected = errors.New("the request failed")

// fault is a way in which one request goes wrong.
type fault int

const (
	noFault fault = iota
	failure
	timeout
	lostReply
	crashBefore
	crashAfter
)

// send makes one of the controller's requests, with the fault that the test chooses.
func (s *testWorld) send(ctx context.Context, c *controller, r request, send func() error) error {
	f := noFault
	switch {
	case c.dead:
		return errInjected
	case ctx.Err() != nil, !r.cloud && s.now.Before(s.faults.outageUntil):
		f = failure
	case s.chooseFault != nil:
		f = s.chooseFault(r)
	}
	s.noteRequest(r, f)
	switch f {
	case noFault:
		return send()
	case timeout:
		s.hang(ctx)
	case lostReply, crashAfter:
		c.replyLost = true
		_ = send()
		c.replyLost = false
	}
	if f == crashBefore || f == crashAfter {
		s.crash()
	}
	return errInjected
}

// hang lets time pass until a request times out or is cancelled.
func (s *testWorld) hang(ctx context.Context) {
	deadline, _ := ctx.Value(deadlineKey{}).(time.Time)
	deadline = fleet.Earliest(deadline, s.now.Add(callTimeout))
	s.hungUntil = deadline
	s.hangs = append(s.hangs, windows.Span{Start: s.now, End: deadline})
	for ctx.Err() == nil && len(s.timers) > 0 && s.timers[0].at.Before(deadline) {
		s.advance(s.timers[0].at)
	}
	if ctx.Err() == nil {
		s.advance(deadline)
	}
}

// failRequests gives every request of one name a fault.
func (s *testWorld) failRequests(name string, f fault) {
	s.chooseFault = func(r request) fault {
		if r.name == name {
			return f
		}
		return noFault
	}
}

// crash kills the controller, with everything that it holds in memory.
func (s *testWorld) crash() {
	if s.controller != nil {
		s.crashes = append(s.crashes, s.now)
		s.noteCrash()
		s.controller.dead, s.controller = true, nil
		s.faults.downUntil = s.now.Add(s.downtime)
	}
}

// outage makes the API server unreachable for a while.
func (s *testWorld) outage(d time.Duration) {
	s.outages = append(s.outages, windows.Span{Start: s.now, End: s.now.Add(d)})
	s.faults.outageUntil = fleet.Latest(s.faults.outageUntil, s.now.Add(d))
	s.publishLedger()
}

// steer is an operator's pause or resume.
func (s *testWorld) steer(steering fleet.Steering) {
	steering.ID = s.newID("steering")
	s.ledger.Steering = steering
	s.publishLedger()
	s.noteSteering(steering)
}

// pause is an operator's pause of one pool, or with "" of all. Other pauses stay.
func (s *testWorld) pause(pool string, until time.Time) {
	s.steer(s.steering.With(fleet.Steering{Paused: true, Pool: pool, At: s.now, Until: until}))
}

// postpone is an operator's postponement of a node.
func (s *testWorld) postpone(slot *slot, until time.Time) {
	s.Record(fleet.Event{Time: s.now, Node: slot.node, Message: "(postponed until " + until.Format(time.DateTime) + ")"})
	s.postponedAt[slot.name] = s.now
	s.noteSurprise()
	s.edit(slot, func(n *fleet.Node) { n.Postponed.Until = until })
}

// killKubelet leaves a node's VM running without a kubelet.
func (w *World) killKubelet(name string) {
	if s := w.slots[name]; s.vm != nil {
		id := s.vm.ID
		s.vm.kubeletDead = true
		w.in(unreachableAfter, func() { w.markUnreachable(s, id) })
	}
}

// deleteNodeAndVM is the cloud taking a VM, and its controller deleting the Node at once.
func (w *World) deleteNodeAndVM(s *slot) {
	w.reclaim(s, s.vm, Preempted)
	w.publish(s, nil)
}

// removeState is another tool removing our annotation. Like the real reader, it
// still shows which marks are ours, which the Node's managed fields record.
func (s *testWorld) removeState(slot *slot) {
	s.edit(slot, func(n *fleet.Node) {
		n.State = fleet.State{Owned: fleet.Owned{Cordon: n.Cordoned && n.State.Owned.Cordon, Exclusion: n.State.Owned.Exclusion}}
	})
}

// hookTimeout is how long a lifecycle action lasts after its last heartbeat.
const hookTimeout = 5 * time.Minute

// terminateWithHook has the group terminate a VM, once its lifecycle hook is
// completed or has timed out. It stores what the queue reader would.
func (w *World) terminateWithHook(s *slot) {
	vm, expires := s.vm, w.now.Add(hookTimeout)
	hook := fleet.Hook{Instance: vm.ID, Node: s.name, Name: "drain", Token: w.newID("token"), Seen: w.now}
	end := func() {
		delete(w.lifecycleActions, hook.Key())
		w.reclaim(s, vm, Preempted)
	}
	expire := func() {
		if !w.now.Before(expires) {
			end()
		}
	}
	if w.lifecycleActions == nil {
		w.lifecycleActions = map[string]func(string){}
	}
	w.lifecycleActions[hook.Key()] = func(answer string) {
		if answer == actCompleteHook {
			end()
		}
		expires = w.now.Add(hookTimeout)
		w.At(expires, expire)
	}
	w.At(expires, expire)
	w.edit(s, func(n *fleet.Node) {
		n.Notices = []fleet.Notice{{
			ID: "hook", Kind: fleet.ASGLifecycle, Source: fleet.SourceSQS, Ends: w.now.Add(time.Hour), Seen: w.now, Instance: vm.ID, BootID: n.BootID,
		}}
	})
	w.ledger = w.ledger.Clone()
	w.ledger.Hooks = append(w.ledger.Hooks, hook)
	w.publishLedger()
}

// registerAgain is someone deleting a Node, and its kubelet registering a new one before the pods are collected.
func (w *World) registerAgain(s *slot) {
	w.edit(s, func(n *fleet.Node) {
		n.UID, n.Created, n.Marks = w.newID("node"), w.now.Truncate(time.Second), fleet.Marks{}
	})
}
