// Package retire takes one node out of service. It carries out what package plan
// decides, and knows nothing of other nodes, of client-go or of any cloud's SDK.
//
// This file is the whole sequence. An expiry goes through it like this:
//
//  1. While the node's start is near, its Orders say so, and each Step runs the
//     prepare stage: it looks at the pods, tells their owners, and gets room for them.
//  2. When the node is due and its pool has budget for it, the planner admits it.
//     Step runs the cordon stage, which stores the retirement on the Node.
//  3. Each later Step runs the guards, and then the stage that the stored phase
//     names: drain, detach, release.
//  4. When a stage is done, the next phase is stored. So any step can be repeated,
//     and a new leader goes on where the last one stopped.
//  5. When a guard or a stage gives a reason to stop, exit undoes what we did to the
//     node and reports the result. For an expiry that went well, the reason is NodeDeleted.
//
// The node's place in the budget stays in use after that. The release has recorded a
// fleet.Replacement in the ledger, which the planner counts until a new node is Ready
// and the last stage, Settle, has seen the moved pods recover.
package retire

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/queue"
)

// Retirement is one node's task. Its progress is stored on the Node. What the
// stages keep in memory only saves them from repeating requests and warnings.
type Retirement struct {
	options *Options
	node    *node

	prepare prepare
	cordon  cordon
	drain   drainStage
	release release
	// attempt is the start of the retirement that the stages' memory is about.
	attempt time.Time
	// unrecorded is when we first failed to record an urgent notice on the Node.
	// unrecordedEffects is what the evictions have caused since then.
	unrecorded        time.Time
	unrecordedEffects effects
}

// stage is one part of a retirement.
type stage struct {
	phase fleet.Phase
	run   func(context.Context, *node, plan.Terms) (result, error)
	// skip is true if the node's notices do not call for the stage.
	skip bool
}

// stages returns the stages in order.
func (r *Retirement) stages(terms plan.Terms) []stage {
	return []stage{
		// Get room for its pods. With nothing to prepare, delete any placeholders that are left.
		{phase: fleet.Idle, run: r.prepare.run},
		// Check that the retirement can be finished, and cordon the node.
		{phase: fleet.Planned, run: r.cordon.run},
		// Move its pods, each workload as its own rollout would.
		{phase: fleet.Draining, run: r.drain.run, skip: terms.CordonOnly},
		// Wait for volumes and load balancers to let go.
		{phase: fleet.Detaching, run: detach, skip: terms.CordonOnly},
		// Delete the VM and then the Node. That ends the retirement.
		{phase: fleet.Releasing, run: r.release.run, skip: !terms.Release && !r.release.committed(r.node)},
		// If the VM is not ours to delete, keep the node cordoned until the cloud acts.
		{phase: fleet.Waiting, run: waitForCloud},
	}
}

// result is what a guard or a stage wants next. At most one of its first four
// fields is set. The zero value, which only the guards return, is "run the stage".
type result struct {
	wake time.Time // run again then, or earlier if the node or its pods change
	done bool      // go on to the next stage
	stop plan.Stop // end the retirement
	idle bool      // end the task, as the node has no retirement
	// events are reported once the next stage's phase is stored.
	events []fleet.Event
}

func waitUntil(t time.Time) result          { return result{wake: t} }
func stopFor(reason plan.StopReason) result { return result{stop: plan.Stop{Reason: reason}} }

// New returns the task for the node with this name.
func New(o *Options, name string) *Retirement {
	r := &Retirement{options: o, node: newNode(o, name)}
	r.prepare = prepare{surge: newSurge(o)}
	r.resetStages(time.Time{})
	return r
}

// resetStages gives each stage from the cordon on what it needs, and nothing in its memory but
// what is still to be reported.
func (r *Retirement) resetStages(attempt time.Time) {
	o := r.options
	r.attempt, r.node.effects, r.unrecordedEffects = attempt, r.unrecordedEffects, effects{}
	r.cordon = cordon{preflight: o.Preflight, askAlerts: o.AskAlerts}
	r.drain = newDrain(o, r.drain.unanswered)
	r.release = release{surge: newSurge(o), newRequestID: o.NewRequestID}
}

// Step does the next thing that the node needs, and returns when to run again. After
// an error, the queue runs it again with backoff. It updates the findings.
func (r *Retirement) Step(ctx context.Context, orders Orders, findings *plan.Findings) (time.Time, error) {
	n := r.node
	n.orders, n.findings = orders, findings
	wake, err := r.advance(ctx)
	// The cloud's own controller can remove the Node during one of our writes. The next step sees that.
	nodeWent := errors.Is(err, fleet.ErrGone) && r.options.Nodes.Node(n.name) == nil
	if !nodeWent {
		n.retrying(ctx, "retire node "+n.name, err)
	}
	if err != nil {
		wake = time.Time{}
	}
	// Once the cordon shows in the cache, or is known to have failed, the planner
	// no longer needs to be told that the node is starting.
	findings.Starting = findings.Starting && n.pending != nil
	// If the cloud is taking the VM and the Node cannot be written, evict all the same.
	n.noteFailure(err)
	if next := r.evictUnrecorded(ctx); !next.IsZero() {
		return fleet.Earliest(wake, next), nil
	}
	if n.watchesReplicas && (n.Node == nil || n.Phase() != fleet.Draining) {
		r.options.Workloads.WatchReplicas(n.name, nil)
		n.watchesReplicas = false
	}
	if n.Node == nil && !findings.Starting && !orders.MakeRoom {
		r.options.Pods.UnwatchPods(n.name)
	}
	return wake, err
}

// advance runs the guards and then the current stage, and acts on the result.
func (r *Retirement) advance(ctx context.Context) (time.Time, error) {
	n := r.node
	// If our last write got no answer, first find out whether it happened.
	if err := n.confirmWrite(ctx); err != nil {
		return time.Time{}, err
	}
	phase, terms := fleet.Idle, plan.Terms{}
	var res result
	var err error
	switch {
	case n.orders.Admitted:
		phase = fleet.Planned
	case n.load():
		if started := n.progress().Started; !started.Equal(r.attempt) {
			r.resetStages(started)
			r.prepare.owners = ownerNotices{}
		}
		n.follow(ctx)
		phase, terms = n.Phase(), n.terms()
		res, err = r.guards(ctx, terms)
	default:
		n.follow(ctx)
	}

	stages := r.stages(terms)
	i := slices.IndexFunc(stages, func(s stage) bool { return s.phase == phase })
	if err == nil && res.wake.IsZero() && !res.stop.Stopped() && !stages[i].skip {
		n.expectUnseenEnd()
		res, err = stages[i].run(ctx, n, terms)
	}
	switch {
	case err != nil:
		return time.Time{}, err
	case res.idle:
		return queue.Finished, nil
	case res.stop.Stopped():
		return n.now(), r.exit(ctx, res.stop)
	case !res.wake.IsZero():
		return fleet.Earliest(res.wake, n.recordonAt()), nil
	}
	next := slices.DeleteFunc(stages[i+1:], func(s stage) bool { return s.skip })[0]
	return n.now(), r.enter(ctx, next.phase, res)
}

// guards run before every stage after the cordon. The first that applies decides.
func (r *Retirement) guards(ctx context.Context, terms plan.Terms) (result, error) {
	n := r.node
	current := r.options.VMs.Apply(n.Node) // n.Node itself, unless a lookup has found a change
	// If no VM is stored, only the end of a cloud's notice shows that its VM may have gone.
	restarted := !n.progress().Kind.FromCloud() && !n.KnowsVM() || !n.State.VM.Known() && terms.Stop.Stopped()
	switch {
	// The Node is gone. We may still have a deletion of its VM to confirm.
	case n.gone:
		return r.release.afterNodeGone(ctx, n)

	// A deletion cannot be taken back, so the release has to find out how it ended.
	case r.release.committed(n):
		return result{}, nil

	// Another VM runs under the node's name.
	case n.State.VM.Known() && current.State.VM.ID != n.State.VM.ID:
		return stopFor(plan.VMReplaced), nil

	// What we know of the VM, or an operator's request, has changed, so store that first.
	// A new boot is not stored, because it would inherit the old boot's retirement.
	case (current != n.Node || n.State.AckedRequest != n.Request.ID) && !restarted:
		marks := current.Marks
		// A drain that begins to force gets its whole DRAIN_TIMEOUT. Asking again does not delay it.
		if earlier, _ := fleet.DecodeRequest(marks.State.AckedRequest); !earlier.Force && marks.Request.Forces(n.progress().Kind) && n.Phase() == fleet.Draining {
			marks.State.Retirement = new(n.progress().Restarted(n.now()))
		}
		marks.State.AckedRequest = marks.Request.ID
		return n.again(n.write(ctx, n.Node, marks))

	// The notice has ended, the window has closed, or a person has said to stop.
	case terms.Stop.Stopped():
		return result{stop: terms.Stop}, nil

	// Someone uncordoned the node, but the cloud will act all the same. A drain goes on while the next cordon has to wait.
	case !n.Cordoned && (n.Phase() != fleet.Draining || n.recordonAt().IsZero()):
		r.drain.forgetRounds()
		return n.cordonAgain(ctx)

	// A more urgent notice takes over, with a deadline of its own.
	case terms.Notice.Kind != n.progress().Kind && n.Phase() != fleet.Waiting:
		return n.again(n.restartDrain(ctx, terms))
	}
	return result{}, nil
}

// enter stores the next phase. last is the result of the stage that is left.
func (r *Retirement) enter(ctx context.Context, phase fleet.Phase, last result) error {
	n, events := r.node, last.events
	progress := n.progress().WithoutDeletion()
	progress.Phase, progress.Blocked, progress.Outlook = phase, nil, fleet.Outlook{}
	if last.done { // the wait for volumes, and then a hook's delay, count from here
		progress.Drained = n.now()
	}
	// Our work ends where the wait for the cloud begins, so the result is reported now.
	if phase == fleet.Waiting && progress.Drained.IsZero() {
		n.forgetRunningPods(ctx)
		events = append(events, n.ended(fleet.Cordoned, "Cordoned; no drain was asked for"))
	} else if phase == fleet.Waiting {
		events = append(events, n.ended(fleet.Drained, "Drained; the VM is left to the cloud"))
	}
	marks := n.Marks
	// This taint makes Kubernetes detach volumes by force, so it is only for a drained VM that is about to stop.
	if phase == fleet.Waiting && n.settings.Notices.OutOfService && progress.Kind.Immediate() && !progress.Drained.IsZero() && !marks.OutOfService {
		marks.OutOfService, progress.OwnsOutOfService = true, true
	}
	marks.State.Retirement = &progress
	return n.write(ctx, n.Node, marks, events...)
}

// exit is the only way in which a retirement ends. It removes what the retirement
// owns: detached pods, the record of a replacement that is not coming, our marks and
// the state. The next Step then deletes the placeholders, and UndoSurge any extra VM.
func (r *Retirement) exit(ctx context.Context, stop plan.Stop) error {
	n := r.node
	if len(r.drain.unanswered) > 0 {
		if pods, err := r.options.Pods.WatchPods(ctx, n.name); err == nil {
			r.drain.reportUnanswered(n, pods, n.terms())
		}
		r.drain.unanswered = nil
	}
	if result := stop.Result(); n.Phase() != fleet.Waiting && (result == fleet.Cancelled || result == fleet.Failed) {
		n.forgetRunningPods(ctx)
	}
	marks := exitMarks(n, stop, r.release.successor)
	events := exitEvents(n, stop, marks)
	// Pods outlive a Node that someone else has deleted, if its kubelet registers it again.
	if n.progress().StartedFirst && stop.Reason != plan.NodeDeleted {
		if err := reattach(ctx, r.options, n.name); err != nil {
			return fmt.Errorf("give its detached pods back to their ReplicaSets: %w", err)
		}
	}
	if n.gone {
		n.emit(events...)
		n.Node, n.gone = nil, false
		return nil
	}
	if stop.Reason != plan.NodeReused {
		if err := r.release.cancelReplacement(ctx, n); err != nil {
			return err
		}
	}
	return n.write(ctx, n.Node, marks, events...)
}
