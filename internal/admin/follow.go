package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

const (
	// The cluster is read every second, or less often if it is large: every five seconds for 1,000 nodes.
	followInterval        = time.Second
	followIntervalPerNode = 5 * time.Millisecond
)

// Follow calls show whenever the progress of a request changes, until each has ended. The
// timeout applies only while the API server does not answer, or while a Node is gone
// and the controller has not recorded the outcome.
func (b *Batch) Follow(ctx context.Context, now func() time.Time, show func(node, progress string, recycled int)) error {
	var failures []error
	open, recycled := slices.Clone(b.Nodes), 0
	shown, goneSince := map[*Recycling]string{}, map[*Recycling]time.Time{}
	ended := func(r *Recycling, snapshot fleet.Snapshot, res *plan.Result) bool {
		r.noteOutcome(snapshot.Ledger)
		p, err := r.progress(r.ifSame(plan.Named(snapshot.Nodes, r.Node.Name)), res.Entry(r.Node.Name))
		goneSince[r] = cmp.Or(goneSince[r], time.Now())
		if !p.gone {
			delete(goneSince, r)
		} else if time.Since(goneSince[r]) >= b.timeout {
			err = fmt.Errorf("%s is gone, but the controller has not confirmed that its VM is deleted; see its log", r.Node.Name)
		}
		if p.done {
			recycled++
		}
		if err != nil {
			failures, p.text = append(failures, err), "not recycled"
		}
		if p.text != shown[r] && (err == nil || len(b.Nodes) > 1) {
			shown[r] = p.text
			show(r.Node.Name, p.text, recycled)
		}
		return p.done || err != nil
	}
	for {
		var snapshot fleet.Snapshot
		err := poll(ctx, b.timeout, func(ctx context.Context) (_ bool, err error) {
			snapshot, err = b.in.Snapshot(ctx)
			return true, err
		})
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf(`stopped waiting, but the request still applies; to withdraw it: node-recycler recycle %s --cancel`, namesOf(open))
		case err != nil:
			return fmt.Errorf("cannot follow %s any longer, but the request still applies: %w", namesOf(open), err)
		}
		res := plan.Preview(&b.in.Config.Plan, snapshot, now())
		open = slices.DeleteFunc(open, func(r *Recycling) bool { return ended(r, snapshot, res) })
		if len(open) == 0 {
			return errors.Join(failures...)
		}
		backoff.Sleep(ctx, max(followInterval, time.Duration(len(snapshot.Nodes))*followIntervalPerNode))
	}
}

type progress struct {
	text string
	done bool
	gone bool // the Node is gone, and only the outcome is missing
}

// progress fails if the node will not be recycled this time. n is nil if the Node is gone, and e is its entry in the plan.
func (r *Recycling) progress(n *fleet.Node, e plan.Entry) (progress, error) {
	name, o := r.Node.Name, r.outcome
	var retried, held string
	if n != nil && n.Request.ID != "" {
		retried = fmt.Sprintf(`; the request still applies and will be tried again, unless you run "node-recycler recycle %s --cancel"`, name)
	}
	if n != nil && len(n.Finalizers) > 0 {
		held = "; the Node is deleted, but stays until these finalizers are removed: " + strings.Join(n.Finalizers, ", ")
	}
	switch {
	case o.Result == fleet.Recycled:
		text := "recycled in " + input.ShortDuration(o.Took())
		if !o.Clean() {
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
		return progress{text: e.Describe()}, nil
	case n == nil, n.Request.ID == "" && r.hasNewVM(n):
		return progress{text: "the node is gone", gone: true}, nil
	case r.failedAgain(n):
		return progress{}, fmt.Errorf("%s was not recycled: %s%s", name, n.State.FailedAttempt.Why, retried)
	case n.Request.ID == "" && !n.Retiring() && r.request.ID == "":
		return progress{}, fmt.Errorf("%s was not recycled: the retirement that was under way has stopped; run the command again", name)
	case n.Request.ID == "" && !n.Retiring():
		return progress{}, fmt.Errorf("%s was not recycled: the request has been withdrawn", name)
	}
	return progress{text: e.Describe()}, nil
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
