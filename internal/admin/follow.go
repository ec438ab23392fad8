package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
)

// maxBlocks is how many blocked pods a line of progress names.
const maxBlocks = 3

// Follow calls show whenever the progress of the request changes, until the node is
// recycled. The timeout applies only while the API server does not answer, or
// while the Node is gone and the controller has not recorded the outcome.
func (r *Recycling) Follow(ctx context.Context, now func() time.Time, show func(string)) error {
	var shown string
	for {
		var p progress
		var failure error
		err := poll(ctx, r.timeout, func(ctx context.Context) (bool, error) {
			n, ledger, err := r.read(ctx)
			if err != nil {
				return false, err
			}
			if p, failure = r.progress(n, ledger, now()); failure == nil && p.text != shown {
				shown = p.text
				show(shown)
			}
			return !p.gone, nil
		})
		switch {
		case failure != nil || p.done:
			return failure
		case ctx.Err() != nil:
			return fmt.Errorf(`stopped waiting, but the request still applies; to withdraw it: node-recycler recycle %s --cancel`, r.Node.Name)
		case p.gone && errors.Is(err, errTimedOut):
			return fmt.Errorf("%s is gone, but the controller has not confirmed that its VM is deleted; see its log", r.Node.Name)
		case err != nil:
			return fmt.Errorf("cannot follow %s any longer, but the request still applies: %w", r.Node.Name, err)
		}
		backoff.Sleep(ctx, pollInterval)
	}
}

type progress struct {
	text string
	done bool
	gone bool // the Node is gone, and only the outcome is missing
}

// progress fails if the node will not be recycled this time. n is nil if the Node is gone.
func (r *Recycling) progress(n *fleet.Node, ledger fleet.Ledger, now time.Time) (progress, error) {
	name, o := r.Node.Name, r.outcome(ledger)
	var retried, held string
	if n != nil && n.Request.ID != "" {
		retried = fmt.Sprintf(`; the request still applies and will be tried again, unless you run "node-recycler recycle %s --cancel"`, name)
	}
	if n != nil && len(n.Finalizers) > 0 {
		held = "; the Node is deleted, but stays until these finalizers are removed: " + strings.Join(n.Finalizers, ", ")
	}
	switch {
	case o.Result == fleet.Recycled:
		text := "recycled in " + input.FormatDuration(o.Ended.Sub(o.Started).Truncate(time.Second))
		if slices.ContainsFunc(o.Disruptions, func(d fleet.Disruption) bool { return d.Reason != fleet.ReasonNoRoom }) {
			text += ": " + o.Message
		}
		return progress{text: text + held, done: true}, nil
	case o.Result == fleet.Undrained && o.Kind == fleet.Manual:
		return progress{}, fmt.Errorf("the VM of %s is deleted, but not all of its pods were drained: %s%s", name, o.Message, held)
	case o.Result == fleet.Undrained:
		return progress{}, fmt.Errorf("%s was retired for %s, and not all of its pods were drained: %s%s", name, o.Kind, o.Message, held)
	case o.Result == fleet.Vanished, o.Result == fleet.Lost, o.Kind == fleet.Manual && (o.Result == fleet.Cancelled || o.Result == fleet.Failed):
		return progress{}, fmt.Errorf("%s was not recycled: %s%s%s", name, o.Message, held, retried)
	case held != "":
		return progress{text: "waiting" + held}, nil
	case n == nil, n.Request.ID == "" && r.hasNewVM(n):
		return progress{text: "the node is gone", gone: true}, nil
	case r.failedAgain(n):
		return progress{}, fmt.Errorf("%s was not recycled: %s%s", name, n.State.FailedAttempt.Why, retried)
	case n.Retiring():
		return progress{text: describeRetirement(n.State.Retirement)}, nil
	case n.Request.ID == "":
		return progress{}, fmt.Errorf("%s was not recycled: the request has been withdrawn", name)
	case ledger.Steering.PausedAt(now):
		return progress{text: "waiting: paused"}, nil
	case r.RoomTimeout() > 0 && !now.Before(r.start.Add(-r.RoomTimeout())):
		return progress{text: "waiting for room on other nodes, or for its turn"}, nil
	}
	return progress{text: "waiting to start"}, nil
}

// hasNewVM reports whether another VM has taken over the Node.
func (r *Recycling) hasNewVM(n *fleet.Node) bool {
	old := r.Node.State.VM
	return n.BootID != r.Node.BootID || old.Known() && n.State.VM.ID != old.ID
}

// failedAgain reports whether a requested retirement has failed since the request.
func (r *Recycling) failedAgain(n *fleet.Node) bool {
	last, old := n.State.FailedAttempt, r.Node.State.FailedAttempt
	return last != nil && last.Kind == fleet.Manual && (old == nil || !last.At.Equal(old.At))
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
