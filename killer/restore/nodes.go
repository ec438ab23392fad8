package restore

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/events"
	"node-recycler/killer/retire"
)

// Nodes wraps the cache of Nodes. It is safe for concurrent use.
type Nodes struct {
	retire.Nodes
	Settings *plan.Settings
	Now      func() time.Time
	Events   events.Recorder

	// mu is held while the cache is read, so that a Node from before one of our own
	// writes is never compared with a record from after it.
	mu      sync.Mutex
	records map[string]*record // by node name
	// lost names the Nodes that lacked our state when they were last read.
	lost map[string]bool
	// viewed are the Nodes of the last snapshot, as the cache had them.
	viewed []*fleet.Node
}

type record struct {
	// trusted is the last version of the Node whose state we accepted.
	trusted *fleet.Node
	// unanswered are the states of our latest writes, which may have happened.
	unanswered []fleet.State
	// writes counts our writes.
	writes   int
	rewrites backoff.Repeats
}

// maxUnanswered is how many unanswered writes are remembered for one node.
const maxUnanswered = 8

// view returns n with the state that we trust.
func (s *Nodes) view(n *fleet.Node) *fleet.Node {
	if n == nil {
		return nil
	}
	if s.records == nil {
		s.records, s.lost = map[string]*record{}, map[string]bool{}
	}
	r := s.records[n.Name]
	if r == nil || r.trusted.UID != n.UID {
		r = &record{trusted: n}
		s.records[n.Name] = r
	}
	if n == r.trusted || s.accepts(r, n) {
		r.trusted = n
		delete(s.lost, n.Name)
		return n
	}
	s.lost[n.Name] = true
	restored := *n
	restored.State = r.trusted.State
	return &restored
}

// accepts reports whether the state on n may replace the one that we remember.
func (s *Nodes) accepts(r *record, n *fleet.Node) bool {
	old := r.trusted.State
	switch {
	case old.Empty(), !s.Settings.Owns(r.trusted), sameState(old, n.State):
		return true
	case n.NewerFormat, n.State.Owner != "" && n.State.Owner != s.Settings.Installation:
		return true // another release or installation has taken over
	case old.Owner != s.Settings.Installation && !n.State.Empty():
		return true // any installation may write state that has no owner
	case old.Retirement == nil && n.Retiring() && n.Cordoned:
		return true // the last leader's final write came late; without it, its cordon would never be undone
	}
	return slices.ContainsFunc(r.unanswered, func(sent fleet.State) bool { return sameState(sent, n.State) })
}

// sameState compares states as they are stored. Without a retirement, Owned is
// read from the Node's managed fields, and so changes with the marks themselves.
func sameState(a, b fleet.State) bool {
	if a.Retirement == nil {
		a.Owned = b.Owned
	}
	if reflect.DeepEqual(&a, &b) {
		return true
	}
	textA, _ := fleet.EncodeState(a)
	textB, _ := fleet.EncodeState(b)
	return textA == textB || a.Empty() && b.Empty()
}

// Node is the cache's, with the state that we trust.
func (s *Nodes) Node(name string) *fleet.Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.view(s.Nodes.Node(name))
}

// Snapshot is the cache's, with the states that we trust.
func (s *Nodes) Snapshot() fleet.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshot := s.Nodes.Snapshot()
	changed, gone := fleet.Diff(s.viewed, snapshot.Nodes)
	s.viewed = append(s.viewed[:0], snapshot.Nodes...)
	for _, n := range changed {
		s.view(n)
	}
	for _, name := range gone {
		delete(s.records, name)
	}
	for name := range s.lost {
		i, found := slices.BinarySearchFunc(snapshot.Nodes, name, func(n *fleet.Node, name string) int { return cmp.Compare(n.Name, name) })
		if found {
			snapshot.Nodes[i] = s.view(snapshot.Nodes[i])
		} else {
			delete(s.lost, name)
		}
	}
	return snapshot
}

// Refresh is the cache's, with the state that we trust.
func (s *Nodes) Refresh(ctx context.Context, name string) (*fleet.Node, error) {
	if _, err := s.Nodes.Refresh(ctx, name); err != nil {
		return nil, err
	}
	if n := s.Node(name); n != nil {
		return n, nil
	}
	return nil, fleet.ErrGone
}

// Mark is the cache's. It remembers what it writes.
func (s *Nodes) Mark(ctx context.Context, n *fleet.Node, want fleet.Marks) (*fleet.Node, error) {
	s.mu.Lock()
	r := cmp.Or(s.records[n.Name], &record{}) // without a record the Node is gone, and the write fails
	r.unanswered = append(r.unanswered[max(len(r.unanswered)-maxUnanswered, 0):], want.State)
	r.writes++
	write := r.writes
	s.mu.Unlock()

	written, err := s.Nodes.Mark(ctx, n, want)

	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && !sameState(want.State, written.State) { // an admission webhook has changed it
		restored := *written
		restored.State = want.State
		written = &restored
	}
	// Writes are conditional, so once the latest has succeeded no earlier one can happen.
	if err == nil && write == r.writes {
		r.trusted, r.unanswered = written, nil
	}
	return written, err
}

// IsLost reports whether a Node lacked our state when it was last read.
func (s *Nodes) IsLost(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lost[name]
}

// Rewrite writes a node's state again if it is lost, and its backoff allows. It returns when to look at the node again, or zero.
func (s *Nodes) Rewrite(ctx context.Context, name string) time.Time {
	n, due := s.startRewrite(name)
	if n != nil {
		_, err := s.Mark(fleet.WithPriority(ctx, fleet.Background), n, n.Marks)
		s.Events.Retrying(ctx, n, "restore its state", fleet.IgnoreGone(err))
	}
	return due
}

// startRewrite returns the node if its state is to be written now, and when to look at it again.
func (s *Nodes) startRewrite(name string) (*fleet.Node, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, now := s.view(s.Nodes.Node(name)), s.Now()
	r := s.records[name]
	if n == nil || !s.lost[name] {
		return nil, time.Time{}
	}
	if due := r.rewrites.Due(rewriteBackoff, now); now.Before(due) {
		return nil, due
	}
	r.rewrites.Add(now)
	// The plan warns of an annotation that cannot be read.
	if n.Damage == "" && s.Events.IsNew(events.Key{What: fleet.StateAnnotation}) {
		s.Events.Emit(n, fleet.Event{Reason: fleet.ReasonNodeProblem, Warning: true, Message: "Someone else removed or changed the annotation " +
			fleet.StateAnnotation + " on this node, and perhaps on others. It is written again, with backoff. Make the tool that manages Node annotations ignore " + fleet.Prefix + "*"})
	}
	return n, r.rewrites.Due(rewriteBackoff, now)
}
