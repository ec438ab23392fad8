package aws_test

import (
	"context"
	"slices"
	"sync"

	"node-recycler/internal/fleet"
)

// store is a cluster in memory, whose Nodes hold only the queue's notices.
type store struct {
	mu     sync.Mutex
	nodes  []*fleet.Node
	ledger fleet.Ledger
	stale  bool

	noticeErr, ledgerErr error
	// hang is a node whose writes never finish.
	hang string
	// priorities has the priority of each write of notices.
	priorities []fleet.Priority
}

func (s *store) with(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *store) notices(instance string) (notices []fleet.Notice) {
	s.with(func() {
		for _, n := range s.nodes {
			if n.InstanceID == instance {
				notices = n.Notices
			}
		}
	})
	return notices
}

func (s *store) hooks() (hooks []fleet.Hook) {
	s.with(func() { hooks = s.ledger.Hooks })
	return hooks
}

func (s *store) Snapshot() (snapshot fleet.Snapshot) {
	s.with(func() { snapshot = fleet.Snapshot{Nodes: slices.Clone(s.nodes), Ledger: s.ledger, Stale: s.stale} })
	return snapshot
}

func (s *store) UpdateLedger(_ context.Context, change func(*fleet.Ledger)) (err error) {
	s.with(func() {
		if err = s.ledgerErr; err == nil {
			l := s.ledger.Clone()
			change(&l)
			s.ledger = l
		}
	})
	return err
}

func (s *store) UpdateNotices(ctx context.Context, node, annotation string, change func(*fleet.Node, []fleet.Notice) []fleet.Notice) error {
	s.mu.Lock()
	s.priorities = append(s.priorities, fleet.PriorityOf(ctx))
	if node == s.hang {
		s.mu.Unlock()
		<-ctx.Done()
		return ctx.Err()
	}
	defer s.mu.Unlock()
	if s.noticeErr != nil {
		return s.noticeErr
	}
	k := slices.IndexFunc(s.nodes, func(n *fleet.Node) bool { return n.Name == node })
	if k < 0 || annotation != fleet.QueueNotices {
		return fleet.ErrGone
	}
	n := *s.nodes[k]
	text, err := fleet.EncodeNotices(change(s.nodes[k], n.Notices))
	if err != nil {
		return err
	}
	n.Notices, err = fleet.DecodeNotices(text)
	s.nodes[k] = &n
	return err
}
