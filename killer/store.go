package killer

import (
	"context"
	"errors"
	"sync"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const (
	// storeBatch is how many plans are written before the latest pass is consulted.
	storeBatch = 64
	// rightOfWay is how long plans leave the API server to a notice that cannot wait.
	rightOfWay = 2 * time.Second
)

// unstored is an entry that its Node does not show yet.
type unstored struct {
	entry  *plan.Entry
	stored *fleet.Node
}

// backlog is the plans that are still to be written.
type backlog struct {
	mu      sync.Mutex
	waiting []unstored
	failed  map[string]stumble
	resume  time.Time
	bulky   bool // more than one batch is being written
}

func (b *backlog) giveWay(now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.resume = now.Add(rightOfWay)
}

func (b *backlog) resumesAt() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.resume
}

// marksFor returns the marks that store an entry, and whether they are news.
func marksFor(e *plan.Entry, stored *fleet.Node) (fleet.Marks, bool) {
	n := e.Node
	if n.Scope.Managed && !n.KnowsVM() {
		// There is nothing to plan from yet, and an adopted start must not be lost.
		marks := stored.Marks
		marks.State.AckedRequest = stored.Request.ID
		return marks, stored.State.AckedRequest != stored.Request.ID
	}
	marks := n.Marks
	marks.State.Plan, marks.State.AckedRequest = e.Plan, n.Request.ID
	return marks, n != stored || stored.State.Plan != e.Plan || stored.State.AckedRequest != n.Request.ID
}

// storePlans has every changed plan written, and returns when one that could
// not be is next due.
func (k *Killer) storePlans(res *plan.Result, stored []*fleet.Node, starting map[string]bool) (next time.Time) {
	b := &k.backlog
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = nil
	failed := map[string]stumble{}
	for i := range res.Entries {
		e := &res.Entries[i]
		n := e.Node
		if e.StartNow || n.Retiring() || n.NewerFormat || starting[n.Name] {
			continue
		}
		if _, news := marksFor(e, stored[i]); !news {
			continue
		}
		if s, ok := b.failed[n.Name]; ok {
			if failed[n.Name] = s; res.Now.Before(s.Until) {
				next = fleet.Earliest(next, s.Until)
				continue
			}
		}
		b.waiting = append(b.waiting, unstored{e, stored[i]})
	}
	b.failed = failed
	if len(b.waiting) > 0 {
		k.tasks.ensure(taskKey{job: storeJob}, func() stepFunc { return k.storeStep })
	}
	return next
}

func (k *Killer) storeStep(ctx context.Context) (time.Time, error) {
	b := &k.backlog
	if resume := b.resumesAt(); k.now().Before(resume) {
		return resume, nil
	}
	b.mu.Lock()
	size := min(len(b.waiting), storeBatch)
	batch := b.waiting[:size]
	b.waiting = b.waiting[size:]
	more := len(b.waiting) > 0
	bulky := more || b.bulky
	b.bulky = more
	b.mu.Unlock()
	defer clear(batch) // or the backlog would keep the Nodes' old versions alive

	errs := make([]error, size)
	k.bulk.each(size, func(i int) { errs[i] = k.store(ctx, batch[i]) })

	b.mu.Lock()
	defer b.mu.Unlock()
	failures := 0
	for i, err := range errs {
		if err == nil {
			continue
		}
		n := batch[i].stored
		b.failed[n.Name] = b.failed[n.Name].again("", err, k.now())
		if failures++; failures == 1 {
			k.retrying(ctx, n, "store the plan", err)
		}
		k.replan()
	}
	switch {
	case failures == storeBatch:
		return finished, errs[0] // the trouble is not with the nodes
	case more:
		return k.now(), nil
	case bulky:
		k.replan() // the latest plan holds a copy of every Node that was to be written
	}
	return finished, nil
}

func (k *Killer) store(ctx context.Context, u unstored) error {
	n, e := k.Cluster.Node(u.stored.Name), u.entry
	if n == nil || !n.Same(u.stored) || k.now().Before(k.backlog.resumesAt()) {
		k.replan() // which hands it out again, if it still stands
		return nil
	}
	marks, _ := marksFor(e, u.stored)
	if _, err := k.Cluster.Mark(ctx, n, marks); err != nil {
		if errors.Is(err, fleet.ErrConflict) {
			_, _ = k.Cluster.Refresh(ctx, n.Name) // or else the watch catches up
		}
		return ignoreGone(err)
	}
	if p := marks.State.Plan; !p.Start.IsZero() && p != n.State.Plan {
		event := eventFor(e, fleet.ReasonPlanned, "Planned: "+e.Note)
		k.emit(e.Node, event)
	}
	return nil
}
