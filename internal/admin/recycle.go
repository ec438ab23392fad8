package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

// Recycling is an operator's request to recycle one node. To see what has become
// of the request, it compares the cluster with how it was before, and never
// compares times, because the controller's clock may differ from ours.
type Recycling struct {
	// Before is the cluster before the request, and Node is the node in it.
	Before fleet.Snapshot
	Node   *fleet.Node

	in      *Installation
	timeout time.Duration // of each wait for the controller
	request fleet.Request
	start   time.Time // when the controller is expected to start
}

// Recycling finds the node to recycle. It changes nothing.
func (in *Installation) Recycling(ctx context.Context, name string, timeout time.Duration) (*Recycling, error) {
	snapshot, err := in.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	n, err := findNode(snapshot.Nodes, name)
	if err == nil && in.ownedByAnother(n) {
		err = fmt.Errorf("%s belongs to the installation in namespace %s, not to the one in %s; pass -n %[2]s, or if that one is gone, first run: node-recycler cleanup -n %[2]s",
			name, n.State.Owner, in.Namespace())
	}
	if err != nil {
		return nil, err
	}
	return &Recycling{Before: snapshot, Node: n, in: in, timeout: timeout}, nil
}

func findNode(nodes []*fleet.Node, name string) (*fleet.Node, error) {
	var names []string
	for _, n := range nodes {
		if names = append(names, n.Name); n.Name == name {
			return n, nil
		}
	}
	if nearest := input.Nearest(name, names); nearest != "" {
		return nil, fmt.Errorf("there is no node %s; did you mean %q?", input.Quote(name), nearest)
	}
	return nil, fmt.Errorf(`there is no node %s; "node-recycler plan" lists them`, input.Quote(name))
}

// Request asks the controller to recycle the node, and returns what it will plan.
// It withdraws a request that is not acknowledged, which would otherwise delete a
// VM whenever a controller next runs.
func (r *Recycling) Request(ctx context.Context, immediately bool, now time.Time) (plan.Entry, error) {
	text, err := fleet.EncodeRequest(immediately, now)
	if err != nil {
		return plan.Entry{}, err
	}
	r.request = fleet.Request{ID: text, Now: immediately, At: now}
	entry, err := r.preview()
	if err != nil {
		return entry, err
	}
	r.start = entry.Start
	if err = r.in.SetRequest(ctx, r.Node.Name, text); goneOrDenied(err) {
		return entry, err
	}
	if err == nil {
		err = poll(ctx, r.timeout, func(ctx context.Context) (bool, error) {
			n, ledger, err := r.read(ctx)
			return r.acknowledged(n, ledger), err
		})
	}
	if err != nil {
		err = r.withdraw(context.WithoutCancel(ctx), r.in.notAcknowledged(err, r.timeout))
	}
	return entry, err
}

// RoomTimeout is the longest that the request waits for room. It is 0 if it does not wait.
func (r *Recycling) RoomTimeout() time.Duration {
	if policy := r.in.Config.Plan.For(r.Node); policy.MakeRoom && !r.request.Now {
		return policy.RoomTimeout
	}
	return 0
}

// preview returns what the controller would plan for the request. It fails if the
// node would never be recycled.
func (r *Recycling) preview() (plan.Entry, error) {
	n := *r.Node
	switch {
	case !n.Scope.Filtered:
		return plan.Entry{}, fmt.Errorf("%s is not managed, so its VM may not be deleted: it does not pass FILTERS", n.Name)
	case !n.Scope.Managed:
		return plan.Entry{}, fmt.Errorf("%s is not managed, so its VM may not be deleted: it does not match NODE_SELECTOR", n.Name)
	case n.DoNotDisrupt:
		return plan.Entry{}, fmt.Errorf("%s is marked do-not-disrupt; first remove its annotation or label %s (or karpenter.sh/do-not-disrupt)", n.Name, fleet.DoNotDisrupt)
	}
	if !n.KnowsVM() && !n.Retiring() {
		// Otherwise the planner would take the request to be for an earlier VM, and drop it.
		n = *n.WithVM(n.AssumedVM())
	}
	n.Request = r.request
	after, i := r.Before, slices.Index(r.Before.Nodes, r.Node)
	after.Nodes = slices.Clone(after.Nodes)
	after.Nodes[i] = &n

	e := plan.Preview(&r.in.Config.Plan, after, r.request.At).Entries[i]
	switch {
	case e.Missed && !r.request.Now:
		return e, fmt.Errorf("%s would not be recycled before the cloud takes it on %s (%s); --now goes outside the windows",
			n.Name, input.FormatTime(e.Deadline, r.in.Config.Location()), e.Note)
	case e.Start.IsZero() && !e.Held: // A node that waits goes when its pause or its budget lets it.
		return e, fmt.Errorf("%s would not be recycled: %s", n.Name, e.Note)
	}
	return e, nil
}

// withdraw replaces our request with the one that was there before, if any. It
// always returns an error, which gives the reason.
func (r *Recycling) withdraw(ctx context.Context, reason error) error {
	n, err := r.readNode(ctx)
	if n != nil && n.Request.ID == r.request.ID {
		err = r.in.SetRequest(ctx, n.Name, r.Node.Request.ID)
	}
	switch {
	case err != nil:
		return fmt.Errorf("the request may still be stored: %w, and withdrawing it failed (%w); run: node-recycler recycle %s --cancel", reason, err, r.Node.Name)
	case r.Node.Request.ID != "":
		return fmt.Errorf("the request is withdrawn, and the earlier one for %s still applies: %w", r.Node.Name, reason)
	}
	return fmt.Errorf("the request for %s is withdrawn: %w", r.Node.Name, reason)
}

// Cancel withdraws whatever request the node has, waits until the controller has
// stopped its drain, and returns the node as it is then.
func (r *Recycling) Cancel(ctx context.Context) (n *fleet.Node, err error) {
	switch {
	case r.Node.Phase() == fleet.Releasing:
		return nil, fmt.Errorf("it is too late to cancel: the VM of %s is being deleted", r.Node.Name)
	case r.Node.Request.ID == "":
		return r.Node, nil
	}
	if err := r.in.SetRequest(ctx, r.Node.Name, ""); err != nil {
		return nil, err
	}
	err = poll(ctx, r.timeout, func(ctx context.Context) (_ bool, err error) {
		n, err = r.readNode(ctx)
		draining := n != nil && n.Retiring() && n.State.Retirement.Kind == fleet.Manual
		return n == nil || n.Phase() == fleet.Releasing || n.State.AckedRequest == "" && !draining, err
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("the request is withdrawn, but %w", r.in.notAcknowledged(err, r.timeout))
	case n == nil || n.Phase() == fleet.Releasing:
		return nil, fmt.Errorf("it was too late to cancel: %s had been drained, and its deletion had begun", r.Node.Name)
	}
	return n, nil
}

// readNode returns nil if the Node is gone, or if another Node has its name.
func (r *Recycling) readNode(ctx context.Context) (*fleet.Node, error) {
	n, err := r.in.GetNode(ctx, r.Node.Name)
	if errors.Is(err, fleet.ErrGone) || err == nil && n.UID != r.Node.UID {
		return nil, nil
	}
	return n, err
}

func (r *Recycling) read(ctx context.Context) (*fleet.Node, fleet.Ledger, error) {
	n, err := r.readNode(ctx)
	if err != nil {
		return nil, fleet.Ledger{}, err
	}
	ledger, err := r.in.ReadLedger(ctx)
	return n, ledger, err
}

// outcome returns the node's latest outcome since the request, or the zero Outcome.
func (r *Recycling) outcome(ledger fleet.Ledger) fleet.Outcome {
	for _, o := range slices.Backward(ledger.Recent) {
		if o.Node == r.Node.Name && !slices.ContainsFunc(r.Before.Ledger.Recent, o.Same) {
			return o
		}
	}
	return fleet.Outcome{}
}

func (r *Recycling) acknowledged(n *fleet.Node, ledger fleet.Ledger) bool {
	result := r.outcome(ledger).Result
	return result == fleet.Recycled || result == fleet.Undrained || n != nil && n.State.AckedRequest == r.request.ID
}
