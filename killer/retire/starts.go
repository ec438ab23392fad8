package retire

import (
	"sync"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/queue"
)

// failureMemory is how long a failure to start lengthens the next backoff.
const failureMemory = 10 * time.Minute

// Starts passes the planner's decisions to the nodes' tasks. A node uses its pool's
// budget from Admit until its cordon shows in the cache, or is known to have
// failed. The zero value is ready for concurrent use.
type Starts struct {
	mu    sync.Mutex
	nodes map[string]*start
}

type start struct {
	admission *admission // nil once the task has taken it
	starting  bool       // it uses the budget
	failures  int
	holdoff   plan.Holdoff
}

// admission is a plan's entry, and the stored Node that it was made from.
type admission struct {
	plan.Entry
	stored *fleet.Node
}

// Admit lets a node's task cordon it.
func (s *Starts) Admit(e plan.Entry, stored *fleet.Node) {
	s.with(stored.Name, func(st *start) { st.admission, st.starting = &admission{e, stored}, true })
}

// State returns the planner's input: the nodes that are starting, and those that
// have to wait after a failure.
func (s *Starts) State(now time.Time) (starting map[string]bool, holdoffs map[string]plan.Holdoff) {
	s.mu.Lock()
	defer s.mu.Unlock()
	starting, holdoffs = map[string]bool{}, map[string]plan.Holdoff{}
	for name, st := range s.nodes {
		if now.Sub(st.holdoff.Until) <= failureMemory {
			holdoffs[name] = st.holdoff
		} else if st.failures = 0; !st.starting {
			delete(s.nodes, name)
		}
		if st.starting {
			starting[name] = true
		}
	}
	return starting, holdoffs
}

func (s *Starts) with(name string, use func(*start)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.nodes == nil {
		s.nodes = map[string]*start{}
	}
	if s.nodes[name] == nil {
		s.nodes[name] = &start{}
	}
	use(s.nodes[name])
}

func (s *Starts) admitted(name string) (yes bool) {
	s.with(name, func(st *start) { yes = st.admission != nil })
	return yes
}

func (s *Starts) take(name string) (a *admission) {
	s.with(name, func(st *start) { a, st.admission = st.admission, nil })
	return a
}

// record notes how an attempt to start went.
func (s *Starts) record(a *admission, err error, now time.Time) {
	s.with(a.stored.Name, func(st *start) {
		if err == nil {
			st.failures, st.holdoff = 0, plan.Holdoff{}
			return
		}
		st.failures++
		st.holdoff = plan.Holdoff{Kind: a.Kind, Until: now.Add(queue.Backoff(st.failures, err)), Why: err.Error(), Permanent: fleet.Permanent(err)}
	})
}

// finish ends a node's use of the budget as a start, and reports whether it had one.
func (s *Starts) finish(name string) (was bool) {
	s.with(name, func(st *start) {
		if st.admission == nil {
			was, st.starting = st.starting, false
		}
	})
	return was
}
