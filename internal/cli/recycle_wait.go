package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
)

// maxBlocks is how many blocked pods a line of progress names.
const maxBlocks = 3

// recycling tells what has become of a request. It compares with what was there
// before, never with a time: the controller's clock is not ours.
type recycling struct {
	node    *fleet.Node // as it was before the request
	known   []fleet.Outcome
	request fleet.Request
}

// sameNode reads a node again. It is nil if that Node is gone, or another has its name.
func (r *remote) sameNode(ctx context.Context, old *fleet.Node) (*fleet.Node, error) {
	n, err := r.GetNode(ctx, old.Name)
	if errors.Is(err, fleet.ErrGone) || err == nil && n.UID != old.UID {
		return nil, nil
	}
	return n, err
}

func (r *remote) look(ctx context.Context, old *fleet.Node) (*fleet.Node, fleet.Ledger, error) {
	n, err := r.sameNode(ctx, old)
	if err != nil {
		return nil, fleet.Ledger{}, err
	}
	ledger, err := r.ReadLedger(ctx)
	return n, ledger, err
}

// outcome returns the node's latest outcome since the request, if there is one.
func (w *recycling) outcome(ledger fleet.Ledger) (fleet.Outcome, bool) {
	for _, o := range slices.Backward(ledger.Recent) {
		same := func(old fleet.Outcome) bool { return old.Node == o.Node && old.Ended.Equal(o.Ended) }
		if o.Node == w.node.Name && !slices.ContainsFunc(w.known, same) {
			return o, true
		}
	}
	return fleet.Outcome{}, false
}

func (w *recycling) acknowledged(n *fleet.Node, ledger fleet.Ledger) bool {
	o, _ := w.outcome(ledger)
	return o.Result == fleet.Recycled || n != nil && n.State.AckedRequest == w.request.ID
}

// stage is where a request stands.
type stage struct {
	text string
	done bool
	// gone means that the node has left, so that only the outcome is missing.
	gone bool
}

// stage fails if the request has come to nothing. n is nil if the Node is gone.
func (w *recycling) stage(n *fleet.Node, ledger fleet.Ledger, now time.Time) (stage, error) {
	name := w.node.Name
	o, _ := w.outcome(ledger)
	var standing string
	if n != nil && n.Request.ID != "" {
		standing = fmt.Sprintf(`; the request stands and will be tried again, unless you run "node-recycler recycle %s --cancel"`, name)
	}
	switch {
	case o.Result == fleet.Recycled:
		return stage{text: "recycled in " + roughly(o.Ended.Sub(o.Started)), done: true}, nil
	case o.Result == fleet.Vanished, o.Kind == fleet.Manual && (o.Result == fleet.Cancelled || o.Result == fleet.Failed):
		return stage{}, fmt.Errorf("%s was not recycled: %s%s", name, o.Message, standing)
	case n == nil, n.Request.ID == "" && w.replaced(n):
		return stage{text: "the node is gone", gone: true}, nil
	case w.setBack(n):
		return stage{}, fmt.Errorf("%s was not recycled: %s%s", name, n.State.FailedAttempt.Why, standing)
	case n.Retiring():
		return stage{text: describeRetirement(n.State.Retirement)}, nil
	case n.Request.ID == "":
		return stage{}, fmt.Errorf("%s was not recycled: the request has been withdrawn", name)
	case ledger.Steering.PausedAt(now):
		return stage{text: "waiting: paused"}, nil
	}
	return stage{text: "waiting to start"}, nil
}

// replaced reports whether another VM has taken over the Node.
func (w *recycling) replaced(n *fleet.Node) bool {
	old := w.node.State.VM
	return n.BootID != w.node.BootID || old.Known() && n.State.VM.ID != old.ID
}

func (w *recycling) setBack(n *fleet.Node) bool {
	s, old := n.State.FailedAttempt, w.node.State.FailedAttempt
	return s != nil && s.Kind == fleet.Manual && (old == nil || !s.At.Equal(old.At))
}

func describeRetirement(r *fleet.Retirement) string {
	switch r.Phase {
	case fleet.Detaching:
		return "drained; waiting for volumes to detach"
	case fleet.Releasing:
		return "deleting the VM"
	case fleet.Waiting:
		return "cordoned, for " + string(r.Kind)
	}
	parts := []string{"draining"}
	for _, b := range r.Blocked[:min(len(r.Blocked), maxBlocks)] {
		parts = append(parts, b.Pod+" is blocked by "+b.By)
	}
	if more := len(r.Blocked) - maxBlocks; more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(parts, "; ")
}

// follow prints each stage until the last. It waits as long as the request does,
// but only for patience on a cluster that does not answer.
func (a *app) follow(ctx context.Context, r *remote, w *recycling, patience time.Duration) error {
	var shown string
	for {
		var s stage
		var failure error
		err := await(ctx, patience, func(ctx context.Context) (bool, error) {
			n, ledger, err := r.look(ctx, w.node)
			if err != nil {
				return false, err
			}
			if s, failure = w.stage(n, ledger, a.now()); failure == nil && s.text != shown {
				shown = s.text
				printf(a.stdout, "%s  %s\n", a.now().In(r.cfg.Location()).Format(time.TimeOnly), safe(shown))
			}
			return !s.gone, nil
		})
		switch {
		case failure != nil || s.done:
			return failure
		case ctx.Err() != nil:
			return fmt.Errorf(`stopped waiting, but the request stands; to withdraw it: node-recycler recycle %s --cancel`, w.node.Name)
		case s.gone && errors.Is(err, errTimedOut):
			return fmt.Errorf("%s is gone, but the controller has not confirmed that its VM is deleted; see its log", w.node.Name)
		case err != nil:
			return fmt.Errorf("lost sight of %s, though the request stands: %w", w.node.Name, err)
		}
		time.Sleep(pollInterval)
	}
}
