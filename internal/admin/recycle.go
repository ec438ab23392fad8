package admin

import (
	"context"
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
	// Node is the node before the request.
	Node *fleet.Node
	// Expected is what the controller will plan for the request.
	Expected plan.Entry
	// Unchanged means that nothing is written to the node, because it is on its way already.
	Unchanged bool

	createdBefore time.Time // as in Selection
	in            *Installation
	timeout       time.Duration // of each wait for the controller
	request       fleet.Request
	// earlier are the outcomes from before the request.
	earlier []fleet.Outcome
	// outcome is the node's latest since the request, as far as we have seen. It is zero if there is none.
	outcome fleet.Outcome
}

// node finds a node that this installation may change.
func (in *Installation) node(nodes []*fleet.Node, name string) (*fleet.Node, error) {
	n, err := findNode(nodes, name)
	if err == nil && in.ownedByAnother(n) {
		return nil, fmt.Errorf("%s belongs to the installation in namespace %s, not to the one in %s; pass -n %[2]s, or if that one is gone, first run: node-recycler cleanup -n %[2]s",
			name, n.State.Owner, in.Namespace())
	}
	return n, err
}

func findNode(nodes []*fleet.Node, name string) (*fleet.Node, error) {
	var names []string
	for _, n := range nodes {
		if n.Name == name {
			return n, nil
		}
		names = append(names, n.Name)
	}
	if nearest := input.Nearest(name, names); nearest != "" {
		return nil, fmt.Errorf("there is no node %s; did you mean %q?", input.Quote(name), nearest)
	}
	return nil, fmt.Errorf(`there is no node %s; "node-recycler plan" lists them`, input.Quote(name))
}

// choose decides which request the node is to have: the new one, or the one that it has.
func (r *Recycling) choose(request fleet.Request) {
	r.request, r.Unchanged = request, r.hasSame(request) || r.wouldDisturb(request)
	if r.Unchanged {
		r.request = r.Node.Request
	}
}

// hasSame reports whether the controller has accepted a request with the same terms. After a failed
// attempt that is not enough, because a new request is how an operator has it tried again at once.
func (r *Recycling) hasSame(request fleet.Request) bool {
	n := r.Node
	request.ID, request.At = n.Request.ID, n.Request.At
	failed := n.State.FailedAttempt != nil && n.State.FailedAttempt.Request == n.Request.ID && !n.Retiring()
	return n.Request.ID != "" && n.Request == request && n.State.AckedRequest == n.Request.ID && !failed
}

// wouldDisturb reports whether a request for old VMs has to stay away from a retirement that is under way. It could
// reach the next VM of a node that is being deleted, or take --now or --force from a drain. Any other changes no drain.
func (r *Recycling) wouldDisturb(request fleet.Request) bool {
	n := r.Node
	if r.createdBefore.IsZero() || !n.Retiring() {
		return false
	}
	return n.Phase() == fleet.Releasing || !n.KnowsVM() || n.Request.Now && !request.Now || n.Request.Force && !request.Force
}

// checkAge fails if the node's VM may be old or new. A new VM can take over an old Node, and an old VM can register a new Node.
func (r *Recycling) checkAge() error {
	n := r.Node
	switch {
	case r.createdBefore.IsZero() || r.Unchanged:
		return nil
	case !n.KnowsVM():
		return fmt.Errorf("%s has a VM that the controller has not looked up yet, so its age is not known; run the command again later", n.Name)
	case n.State.VM.Assumed && (!n.Ready || !n.ReadySince.Before(r.createdBefore)):
		return fmt.Errorf("%s may have a new VM: the controller cannot ask the cloud when it started, and the Node has not been Ready all the time since --created-before; "+
			"if its VM is old, recycle it by name without --created-before", n.Name)
	}
	return nil
}

// store writes the request. A request for an old VM fails with fleet.ErrGone if another has taken its place since Select.
func (r *Recycling) store(ctx context.Context) error {
	if !r.createdBefore.IsZero() {
		n, err := r.readNode(ctx)
		if err != nil {
			return err
		}
		if n == nil || r.hasNewVM(n) {
			return fleet.ErrGone
		}
	}
	return r.in.Annotate(ctx, r.Node.Name, fleet.RequestAnnotation, r.request.ID)
}

// requested returns the node as it will be with the request. It fails if that could never be carried out.
func (r *Recycling) requested() (*fleet.Node, error) {
	n := *r.Node
	switch {
	case n.Unsupported != "":
		return nil, fmt.Errorf("%s cannot be recycled: %s", n.Name, n.Unsupported)
	case !n.Scope.Filtered:
		return nil, fmt.Errorf("%s is not managed, so its VM may not be deleted: it does not pass FILTERS", n.Name)
	case !n.Scope.Managed:
		return nil, fmt.Errorf("%s is not managed, so its VM may not be deleted: it does not match NODE_SELECTOR", n.Name)
	case n.DoNotDisrupt && !r.request.Force:
		return nil, fmt.Errorf("%s is marked do-not-disrupt; pass --force, or remove its annotation or label %s (or karpenter.sh/do-not-disrupt)", n.Name, fleet.DoNotDisrupt)
	}
	if err := r.checkAge(); err != nil {
		return nil, err
	}
	if !n.KnowsVM() && !n.Retiring() {
		// Otherwise the planner would take the request to be for an earlier VM, and drop it.
		n = *n.WithVM(n.AssumedVM())
	}
	n.Request = r.request
	return &n, nil
}

// expect notes the node's entry in the plan. It fails if the node would never be recycled.
func (r *Recycling) expect(e plan.Entry) error {
	r.Expected = e
	switch {
	case e.Missed && !r.request.Now:
		return fmt.Errorf("%s would not be recycled before the cloud takes it on %s (%s); --now goes outside the windows",
			e.Node.Name, input.FormatTime(e.Deadline, r.in.Config.Location()), e.Note)
	case e.Start.IsZero() && !e.Held(): // A node that waits goes when its pause or its budget lets it.
		return fmt.Errorf("%s would not be recycled: %s", e.Node.Name, e.Describe())
	}
	return nil
}

// revert replaces our request with the one that was there before, if any. It
// always returns an error, which gives the reason.
func (r *Recycling) revert(ctx context.Context, reason error) error {
	n, err := r.readNode(ctx)
	if n != nil && n.Request.ID == r.request.ID {
		err = r.in.Annotate(ctx, n.Name, fleet.RequestAnnotation, r.Node.Request.ID)
	}
	switch {
	case err != nil:
		return fmt.Errorf("the request may still be stored: %w, and withdrawing it failed (%w); run: node-recycler recycle %s --cancel", reason, err, r.Node.Name)
	case r.Node.Request.ID != "":
		return fmt.Errorf("the request is withdrawn, and the earlier one for %s still applies: %w", r.Node.Name, reason)
	}
	return fmt.Errorf("the request for %s is withdrawn: %w", r.Node.Name, reason)
}

// Withdraw removes whatever request the node has.
func (r *Recycling) Withdraw(ctx context.Context) error {
	switch {
	case r.Node.Phase() == fleet.Releasing:
		return fmt.Errorf("it is too late to cancel: the VM of %s is being deleted", r.Node.Name)
	case r.Node.Request.ID == "":
		return nil
	}
	return r.in.Annotate(ctx, r.Node.Name, fleet.RequestAnnotation, "")
}

// AwaitWithdrawal waits until the controller has stopped the node's drain, and returns the node as it is then.
func (r *Recycling) AwaitWithdrawal(ctx context.Context) (n *fleet.Node, err error) {
	if r.Node.Request.ID == "" {
		return r.Node, nil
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

// readNode returns nil if the Node is gone.
func (r *Recycling) readNode(ctx context.Context) (*fleet.Node, error) {
	n, err := r.in.GetNode(ctx, r.Node.Name)
	return r.ifSame(n), fleet.IgnoreGone(err)
}

// ifSame returns nil for another Node that has the same name.
func (r *Recycling) ifSame(n *fleet.Node) *fleet.Node {
	if n == nil || n.UID != r.Node.UID {
		return nil
	}
	return n
}

// noteOutcome remembers the node's latest outcome, because the ledger keeps it for only a few minutes.
func (r *Recycling) noteOutcome(ledger fleet.Ledger) {
	for _, o := range ledger.Recent {
		// A deletion that was under way may have had its outcome before the command began.
		ofDeletion := r.Node.Phase() == fleet.Releasing && o.Ended.After(r.Node.State.Retirement.Started)
		if o.Node == r.Node.Name && (ofDeletion || !slices.ContainsFunc(r.earlier, o.Same)) {
			r.outcome = o
		}
	}
}

func (r *Recycling) acknowledged(n *fleet.Node) bool {
	result := r.outcome.Result
	return result == fleet.Recycled || result == fleet.Undrained || n != nil && n.State.AckedRequest == r.request.ID
}
