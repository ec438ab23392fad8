package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

// Selection names nodes in one of three ways.
type Selection struct {
	Names          []string
	Selector, Pool string
	// CreatedBefore leaves out the nodes whose VM started at this time or later. It is zero for no limit.
	CreatedBefore time.Time
}

// Batch is the nodes of one recycle command. The controller takes them in turn, within the budget.
type Batch struct {
	Nodes []*Recycling
	// Skipped says why nodes that a selector or a pool has selected are left out.
	Skipped []error
	// Newer counts the nodes that Selection.CreatedBefore has left out. Missing are the names that
	// no node has any more, and whose VM the history shows to have ended. Only CreatedBefore accepts those.
	Newer   int
	Missing []error
	// Roll is what the controller will plan for all of Nodes. Its Left is 0 if the request is not for a roll.
	Roll plan.Roll

	in      *Installation
	before  fleet.Snapshot
	named   bool
	several bool // more than one node was selected, whatever its age
	timeout time.Duration
}

// Select finds the nodes to recycle. It changes nothing.
func (in *Installation) Select(ctx context.Context, s Selection, timeout time.Duration) (*Batch, error) {
	snapshot, err := in.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	names := s.Names
	switch {
	case s.Selector != "":
		names, err = in.NodeNames(ctx, s.Selector)
		if err == nil && len(names) == 0 {
			err = fmt.Errorf("no node matches the selector %q", s.Selector)
		}
	case s.Pool != "":
		err = CheckPool(snapshot.Nodes, s.Pool)
		for _, n := range snapshot.Nodes {
			if n.Pool == s.Pool {
				names = append(names, n.Name)
			}
		}
	}
	if err != nil {
		return nil, err
	}
	var past history.History
	if len(s.Names) > 0 && !s.CreatedBefore.IsZero() {
		past = history.Read(ctx, in, snapshot.Ledger.Recent)
	}
	b := in.batchOf(snapshot, past, names, s, timeout)
	return b, b.refusal()
}

func (in *Installation) batchOf(snapshot fleet.Snapshot, past history.History, names []string, s Selection, timeout time.Duration) *Batch {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	b := &Batch{in: in, before: snapshot, named: len(s.Names) > 0, several: len(names) > 1, timeout: timeout}
	byAge := !s.CreatedBefore.IsZero()
	for _, name := range names {
		n, err := in.node(snapshot.Nodes, name)
		switch {
		case byAge && plan.Named(snapshot.Nodes, name) == nil && showsEnd(past, name):
			b.Missing = append(b.Missing, err)
		case err != nil:
			b.Skipped = append(b.Skipped, err)
		case byAge && n.State.VM.Known() && !n.State.VM.Started.Before(s.CreatedBefore):
			b.Newer++
		default:
			b.Nodes = append(b.Nodes, &Recycling{Node: n, createdBefore: s.CreatedBefore, earlier: snapshot.Ledger.Recent, in: in, timeout: timeout})
		}
	}
	return b
}

// showsEnd reports whether the history shows that a VM of the node was deleted, or taken by the cloud.
func showsEnd(past history.History, node string) bool {
	ended := func(o fleet.Outcome) bool { return o.Result == fleet.Recycled || o.Replaced() || o.Taken() }
	return slices.ContainsFunc(past.Find(history.Query{Node: node}), ended)
}

// refusal fails if a node that was asked for by name is skipped, or if all are.
func (b *Batch) refusal() error {
	if b.named || len(b.Nodes) == 0 {
		return errors.Join(b.Skipped...)
	}
	return nil
}

// keep skips the nodes for which check fails.
func (b *Batch) keep(check func(*Recycling) error) {
	b.Nodes = slices.DeleteFunc(b.Nodes, func(r *Recycling) bool {
		err := check(r)
		if err != nil {
			b.Skipped = append(b.Skipped, err)
		}
		return err != nil
	})
}

// Preview works out what the controller would plan for a request, and sorts the nodes by their starts. It changes nothing.
func (b *Batch) Preview(request fleet.Request) (err error) {
	request.Roll = b.several
	request.ID, err = fleet.EncodeRequest(request)
	if err != nil {
		return err
	}
	after := b.before
	after.Nodes = slices.Clone(after.Nodes)
	index := func(r *Recycling) int { return slices.Index(b.before.Nodes, r.Node) }
	b.keep(func(r *Recycling) error {
		r.choose(request)
		n, err := r.requested()
		if err == nil {
			after.Nodes[index(r)] = n
		}
		return err
	})
	requested := len(b.Nodes)
	res := plan.Preview(&b.in.Config.Plan, after, request.At)
	b.keep(func(r *Recycling) error { return r.expect(res.Entries[index(r)]) })
	if len(b.Nodes) > 0 && len(b.Nodes) < requested {
		return b.Preview(request) // The others may go sooner without the nodes that were just skipped.
	}
	b.Roll = b.rollIn(res.Rolls)
	slices.SortStableFunc(b.Nodes, func(a, b *Recycling) int { return fleet.CompareTimes(a.Expected.Start, b.Expected.Start) })
	return b.refusal()
}

// rollIn joins the rolls that have a node of the batch. There are several if some nodes keep an earlier request.
func (b *Batch) rollIn(rolls []plan.Roll) (joined plan.Roll) {
	for _, roll := range rolls {
		if !slices.ContainsFunc(b.Nodes, func(r *Recycling) bool { return r.request.ID == roll.Request.ID }) {
			continue
		}
		if joined.Left == 0 {
			joined.Request = roll.Request
		}
		joined.Request.Gap = max(joined.Request.Gap, roll.Request.Gap)
		joined.Left, joined.Held, joined.Ends = joined.Left+roll.Left, joined.Held+roll.Held, fleet.Latest(joined.Ends, roll.Ends)
	}
	if joined.Held > 0 {
		joined.Ends = time.Time{}
	}
	return joined
}

// Request stores the request of Preview on each node that needs it, and skips those that have gone meanwhile. It withdraws
// the requests that are not acknowledged, which would otherwise delete a VM whenever a controller next runs.
func (b *Batch) Request(ctx context.Context) (err error) {
	var stored []*Recycling
	gone := map[*Recycling]error{}
	skip := func(r *Recycling) { gone[r] = fmt.Errorf("%s has gone", r.Node.Name) }
	for _, r := range b.Nodes {
		if r.Unchanged {
			continue
		}
		err = r.store(ctx)
		if !goneOrDenied(err) {
			stored = append(stored, r)
		}
		if errors.Is(err, fleet.ErrGone) {
			skip(r)
			err = nil
		} else if err != nil {
			break
		}
	}
	open := slices.Clone(stored)
	if err == nil {
		err = poll(ctx, b.timeout, func(ctx context.Context) (_ bool, err error) {
			open, err = b.unacknowledged(ctx, open, skip)
			return len(open) == 0, err
		})
	}
	b.keep(func(r *Recycling) error { return gone[r] })
	if len(b.Nodes) == 0 {
		return b.refusal()
	}
	if err == nil || len(open) == 0 {
		return err
	}
	reason := b.in.notAcknowledged(err, b.timeout)
	var failures []error
	for _, r := range open {
		failures = append(failures, r.revert(context.WithoutCancel(ctx), reason))
	}
	if inForce := slices.DeleteFunc(stored, func(r *Recycling) bool { return gone[r] != nil || slices.Contains(open, r) }); len(inForce) > 0 {
		failures = append(failures, fmt.Errorf("the other requests still apply; to withdraw them: node-recycler recycle %s --cancel", namesOf(inForce)))
	}
	return errors.Join(failures...)
}

// unacknowledged returns those of open whose request has not been acknowledged. It calls gone for one whose Node has gone before that.
func (b *Batch) unacknowledged(ctx context.Context, open []*Recycling, gone func(*Recycling)) (left []*Recycling, err error) {
	for i, r := range open {
		n, err := r.readNode(ctx)
		if err == nil && (n == nil || n.Request.ID == "") {
			// The whole retirement may be over already.
			var ledger fleet.Ledger
			ledger, err = b.in.ReadLedger(ctx)
			r.noteOutcome(ledger)
		}
		switch {
		case err != nil:
			return append(left, open[i:]...), err
		case r.acknowledged(n):
			continue
		case n == nil:
			gone(r)
		default:
			left = append(left, r)
		}
	}
	return left, nil
}

func namesOf(nodes []*Recycling) string {
	names := make([]string, len(nodes))
	for i, r := range nodes {
		names[i] = r.Node.Name
	}
	return strings.Join(names, " ")
}

// CheckPool fails if no node is in the pool.
func CheckPool(nodes []*fleet.Node, pool string) error {
	var pools []string
	for _, n := range nodes {
		pools = append(pools, n.Pool)
	}
	if slices.Contains(pools, pool) {
		return nil
	}
	pools = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(pools))), func(name string) bool { return name == "" })
	return input.Errorf("--pool: no node is in a pool named %s; the pools are: %s", input.Quote(pool), strings.Join(pools, ", "))
}
