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
)

const (
	// maxBlocks is how many blocked pods a line of progress names.
	maxBlocks = 3
	// pollTimePerNode keeps the reads for many nodes to 25 a second.
	pollTimePerNode = 40 * time.Millisecond
)

// Follow calls show whenever the progress of a request changes, until each has ended. The
// timeout applies only while the API server does not answer, or while a Node is gone
// and the controller has not recorded the outcome.
func (b *Batch) Follow(ctx context.Context, now func() time.Time, show func(node, progress string, recycled int)) error {
	var failures []error
	open, recycled := slices.Clone(b.Nodes), 0
	shown, goneSince := map[*Recycling]string{}, map[*Recycling]time.Time{}
	ended := func(r *Recycling, n *fleet.Node, ledger fleet.Ledger) bool {
		p, err := r.progress(n, ledger, now())
		if goneSince[r] = cmp.Or(goneSince[r], time.Now()); !p.gone {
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
	for len(open) > 0 {
		// The nodes are read in turns, so that the ledger is read every few seconds however many they are.
		turn := open[:min(len(open), nodesPerRead)]
		others := open[len(turn):]
		err := poll(ctx, b.timeout, func(ctx context.Context) (_ bool, err error) {
			turn, err = b.read(ctx, turn, ended)
			return true, err
		})
		open = slices.Concat(others, turn)
		switch {
		case len(open) == 0:
		case ctx.Err() != nil:
			return fmt.Errorf(`stopped waiting, but the request still applies; to withdraw it: node-recycler recycle %s --cancel`, namesOf(open))
		case err != nil:
			return fmt.Errorf("cannot follow %s any longer, but the request still applies: %w", namesOf(open), err)
		default:
			backoff.Sleep(ctx, max(pollInterval, time.Duration(min(len(open), nodesPerRead))*pollTimePerNode))
		}
	}
	return errors.Join(failures...)
}

type progress struct {
	text string
	done bool
	gone bool // the Node is gone, and only the outcome is missing
}

// progress fails if the node will not be recycled this time. n is nil if the Node is gone.
func (r *Recycling) progress(n *fleet.Node, ledger fleet.Ledger, now time.Time) (progress, error) {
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
		text := "recycled in " + input.FormatDuration(o.Ended.Sub(o.Started).Truncate(time.Second))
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
		return progress{text: "waiting" + held}, nil
	case n == nil, n.Request.ID == "" && r.hasNewVM(n):
		return progress{text: "the node is gone", gone: true}, nil
	case r.failedAgain(n):
		return progress{}, fmt.Errorf("%s was not recycled: %s%s", name, n.State.FailedAttempt.Why, retried)
	case n.Retiring():
		return progress{text: describeRetirement(n.State.Retirement, r.in.Config.Location())}, nil
	case n.Request.ID == "":
		return progress{}, fmt.Errorf("%s was not recycled: the request has been withdrawn", name)
	case r.Pause(ledger.Steering, now).PausedAt(now):
		return progress{text: "waiting: paused"}, nil
	case r.in.Config.Plan.WaitsForLocalData(n, fleet.Manual, now):
		volumes := n.State.LocalVolumes
		return progress{text: "waiting: " + fleet.DescribeLocalVolumes(volumes) + ". " + volumes[0].Advice()}, nil
	case r.RoomTimeout() > 0 && !now.Before(r.Expected.Start.Add(-r.RoomTimeout())):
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

func describeRetirement(r *fleet.Retirement, zone *time.Location) string {
	switch r.Phase {
	case fleet.Detaching:
		return "drained; waiting for volumes to detach"
	case fleet.Releasing:
		if r.DeletionFails() {
			return "deleting the VM keeps failing: " + r.Failure
		}
		return "deleting the VM"
	case fleet.Waiting:
		return "cordoned, for " + string(r.Kind)
	}
	parts := []string{"draining"}
	for _, b := range r.Blocked[:min(len(r.Blocked), maxBlocks)] {
		parts = append(parts, b.Pod+" is blocked by "+b.By)
	}
	if more := r.BlockedCount() - maxBlocks; more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	if !r.Outlook.At.IsZero() {
		parts = append(parts, r.Outlook.Describe(r.Outlook.At.In(zone).Format(time.TimeOnly)))
	}
	return strings.Join(parts, "; ")
}
