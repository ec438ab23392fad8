package sim

import (
	"errors"
	"time"

	"node-recycler/internal/fleet"
)

// callTimeout is how long a request that gets no answer takes to fail.
const callTimeout = 10 * time.Second

var (
	errInjected = errors.New("the request failed")
	errDead     = errors.New("the process has been killed")
)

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

// request is a sort of request that the controller makes.
type request struct {
	name         string
	write, cloud bool
}

// faults are how a world mistreats its controller. The zero value does not.
type faults struct {
	choose func(request) fault
	// lag is how long a change takes to reach the cache.
	lag time.Duration
	// downtime is how long a crashed controller takes to be replaced.
	downtime time.Duration
	// During an outage the API server answers nothing, and watches are broken.
	outageUntil, downUntil time.Time
	// failDeletions is how many of the next deletions end in an error.
	failDeletions int
	deleteOnly    bool
	// lookupError, if set, is the answer to every lookup.
	lookupError error

	// witness is shown each act of the controller's before it takes effect.
	witness func(act)
	// persist, if set, stands for the way to storage and back.
	persist func(fleet.State) fleet.State
}

// act is something that the controller does to the world.
type act struct {
	what  string
	slot  *slot
	marks fleet.Marks // as they will be
	pod   *pod
	grace time.Duration
}

const (
	actCordon     = "cordon"
	actUncordon   = "uncordon"
	actEvict      = "evict"
	actDeletePod  = "delete pod"
	actDeleteVM   = "delete VM"
	actDeleteNode = "delete Node"
)

// call makes one request, subject to the world's faults.
func (c *controller) call(r request, do func() error) error {
	f := noFault
	switch {
	case c.dead:
		return errDead
	case !r.cloud && c.now.Before(c.faults.outageUntil):
		return errInjected
	case c.faults.choose != nil:
		f = c.faults.choose(r)
	}
	switch f {
	case noFault:
		return do()
	case timeout:
		c.advance(c.now.Add(callTimeout))
	case lostReply:
		c.unanswered(do)
	case crashAfter:
		c.unanswered(do)
		c.crash()
	case crashBefore:
		c.crash()
	}
	return errInjected
}

// unanswered lets a request take effect without the cache learning of it.
func (c *controller) unanswered(do func() error) {
	c.deaf = true
	_ = do()
	c.deaf = false
}

// crash kills the controller, with all that it holds in memory.
func (w *World) crash() {
	if w.controller != nil {
		w.controller.dead, w.controller = true, nil
		w.faults.downUntil = w.now.Add(w.faults.downtime)
	}
}

// deliver passes a change on to the controller's watch, in order.
func (w *World) deliver(change func(*controller)) {
	c := w.controller
	if c == nil {
		return
	}
	w.At(later(w.now, w.faults.outageUntil).Add(w.faults.lag), func() { change(c) })
}

// observe counts an act against the calendar, and shows it to any witness.
func (w *World) observe(a act) {
	if w.faults.witness != nil {
		w.faults.witness(a)
	}
	s, r := a.slot, a.marks.State.Retirement
	disrupts := a.what == actCordon || a.what == actEvict || a.what == actDeleteVM || a.what == actDeletePod && a.grace > 0
	if !disrupts || s.vm == nil || s.vm.strayed || r != nil && !r.Kind.Voluntary() {
		return
	}
	if !w.Settings.For(&fleet.Node{Scope: s.pool.Scope}).Calendar.Allowed(w.now) {
		s.vm.strayed = true
		w.outside++
	}
}
