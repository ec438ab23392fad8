package killer

import (
	"maps"
	"sync"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// forgetStumble is how long a failure counts against the next attempt.
const forgetStumble = 10 * time.Minute

// order is a plan's entry, and the Node as it was stored when that was made.
type order struct {
	plan.Entry
	stored *fleet.Node
}

// stumble is a run of failures on one node.
type stumble struct {
	plan.Holdoff
	count int
}

func (s stumble) again(kind fleet.Kind, err error, now time.Time) stumble {
	s.count++
	s.Holdoff = plan.Holdoff{Kind: kind, Until: now.Add(backoff(s.count, err)), Why: err.Error(), Permanent: lasting(err)}
	return s
}

// starts passes orders from the loop to the nodes' tasks. A node holds its
// place in the budget from its order until its cordon shows in the cache, or is
// known not to have been written. One that fails gives the place up meanwhile.
type starts struct {
	mu       sync.Mutex
	orders   map[string]order
	starting map[string]bool
	stumbles map[string]stumble
}

func (s *starts) state(now time.Time) (starting map[string]bool, troubles map[string]plan.Holdoff) {
	s.mu.Lock()
	defer s.mu.Unlock()
	troubles = map[string]plan.Holdoff{}
	for name, stumble := range s.stumbles {
		if now.Sub(stumble.Until) > forgetStumble {
			delete(s.stumbles, name)
		} else {
			troubles[name] = stumble.Holdoff
		}
	}
	return maps.Clone(s.starting), troubles
}

func (s *starts) order(o order) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.orders == nil {
		s.orders, s.starting, s.stumbles = map[string]order{}, map[string]bool{}, map[string]stumble{}
	}
	s.orders[o.Node.Name], s.starting[o.Node.Name] = o, true
}

func (s *starts) take(name string) (order, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o, ok := s.orders[name]
	delete(s.orders, name)
	return o, ok
}

// tried notes how an order went.
func (s *starts) tried(o order, err error, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if name := o.Node.Name; err == nil {
		delete(s.stumbles, name)
	} else {
		s.stumbles[name] = s.stumbles[name].again(o.Kind, err, now)
	}
}

// settle ends a node's hold on the budget, and reports whether it had one.
func (s *starts) settle(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ordered := s.orders[name]; ordered || !s.starting[name] {
		return false
	}
	delete(s.starting, name)
	return true
}
