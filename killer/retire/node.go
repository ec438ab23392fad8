package retire

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/events"
	"node-recycler/killer/outcomes"
	"node-recycler/killer/vmcache"
)

// node is what every stage works on. It reads and writes the retirement on one
// Node, and reports its events.
type node struct {
	// Node is the Node as it was last seen retiring, or nil.
	*fleet.Node
	name string
	// orders are those of this step, and findings are what the steps have found out before the cordon.
	orders   Orders
	findings *plan.Findings
	// gone means that this Node no longer exists.
	gone bool
	// pending is a write that failed, and so may or may not have happened.
	pending *pendingWrite
	// failed means that this step has met an error other than a conflict.
	failed bool
	effects
	outcome outcome
	// watchesReplicas means that the drain has the pods of its workloads watched.
	watchesReplicas bool
	// cordonedAt is when a write of ours that cordoned the Node was answered.
	cordonedAt time.Time
	// recordons counts the times that someone has uncordoned the node, and we have cordoned it again.
	recordons backoff.Repeats

	// localData is shared by the stages.
	localData *localData

	settings    *plan.Settings
	nodes       Nodes
	pods        Pods
	workloads   Workloads
	room        Room
	ledger      Ledger
	vms         *vmcache.Cache
	outcomes    *outcomes.Writer
	cluster     func() *plan.Cluster
	events      events.Recorder
	now         func() time.Time
	withTimeout func(context.Context, time.Duration) (context.Context, context.CancelFunc)
	replan      func()
}

// effects are what a retirement's requests have done to pods.
type effects struct {
	// unsaved are the disruptions that may not be stored yet.
	unsaved []fleet.Disruption
	// stopped are the pods that have been told to stop.
	stopped []string
	// lastPods are those that may have been their workload's last, and that the outcomes do not know of yet.
	lastPods []lastPod
}

type lastPod struct {
	fleet.Pod
	stopped time.Time
}

type pendingWrite struct {
	retirement *fleet.Retirement
	events     []fleet.Event
}

func newNode(o *Options, name string) *node {
	return &node{
		name: name, localData: &localData{local: map[string]bool{}}, outcome: outcome{risked: map[string][]fleet.Disruption{}},
		settings: o.Settings, nodes: o.Nodes, pods: o.Pods, workloads: o.Workloads, room: o.Room, ledger: o.Ledger, vms: o.VMs,
		outcomes: o.Outcomes, events: o.Events, now: o.Now, withTimeout: o.WithTimeout, replan: o.Replan, cluster: o.Cluster,
	}
}

// load reads the Node from the cache, and reports whether there is a retirement
// to work on. That includes one whose Node has gone since the last step.
func (n *node) load() bool {
	latest := n.nodes.Node(n.name)
	n.gone = n.Node != nil && (latest == nil || latest.UID != n.UID)
	if n.gone {
		return true
	}
	if latest == nil || !latest.Retiring() || !n.settings.Owns(latest) {
		n.Node = nil
		return false
	}
	n.Node = latest
	return true
}

// progress returns a copy of the stored retirement, to change and save.
func (n *node) progress() fleet.Retirement {
	progress := *n.State.Retirement
	progress.Disruptions = withDisruptions(progress.Disruptions, n.unsaved)
	return progress
}

func (n *node) terms() plan.Terms { return n.termsFor(n.Node) }

func (n *node) termsFor(version *fleet.Node) plan.Terms {
	return n.cluster().Terms(version, n.ledger.Ledger().Steering, n.now())
}

// latestTerms looks at the latest Node and the clock, and makes no request. It is
// called right before each request that cannot be taken back.
func (n *node) latestTerms() plan.Terms {
	latest := n.nodes.Node(n.name)
	if latest == nil || latest.UID != n.UID || !n.settings.Owns(latest) {
		return plan.Terms{Stop: plan.Stop{Reason: plan.NodeRemoved}}
	}
	view := *latest
	view.State = n.State
	terms := n.termsFor(&view)
	terms.Release = terms.Release && latest.Cordoned
	return terms
}

// again is the result that asks for the next step at once, or with backoff after an error.
func (n *node) again(err error) (result, error) { return waitUntil(n.now()), err }

// save stores the retirement's progress.
func (n *node) save(ctx context.Context, progress fleet.Retirement, events ...fleet.Event) error {
	marks := n.Marks
	marks.State.Retirement = &progress
	return n.write(ctx, n.Node, marks, events...)
}

// restartDrain begins the drain again, with a new deadline.
func (n *node) restartDrain(ctx context.Context, terms plan.Terms) error {
	progress, notice := n.progress().Restarted(n.now()), terms.Notice
	if notice.Kind == progress.Kind && n.Phase() != fleet.Waiting {
		return n.save(ctx, progress)
	}
	progress.Kind, progress.Source, progress.For, progress.NoticeID = notice.Kind, notice.Source, notice.Deadline, notice.ID
	marks := n.Marks
	marks.State.Retirement, marks.NoticeTaint = &progress, cmp.Or(notice.Kind.Taint(n.settings.Notices.TaintEffect), marks.NoticeTaint)
	return n.write(ctx, n.Node, marks, fleet.Event{
		Reason: fleet.ReasonStarted, Message: "Retiring: a more urgent notice has come",
		Kind: notice.Kind, Source: notice.Source, NoticeID: notice.ID, Start: progress.Started, Deadline: notice.Deadline,
	})
}

// write changes the marks, unless the Node has changed since from was read. It
// reports the events only once the write is known to have happened.
func (n *node) write(ctx context.Context, from *fleet.Node, marks fleet.Marks, events ...fleet.Event) error {
	// After a write that ends the retirement, the Node no longer shows how it ended.
	for _, e := range events {
		if e.Reason == fleet.ReasonEnded {
			n.expect(e, "")
			n.awaitExpected(ctx)
		}
	}
	// A change in fields that we do not read, such as a heartbeat, is no conflict.
	if latest := n.nodes.Node(n.name); latest != nil && latest.Same(from) {
		from = latest
	}
	if marks.State.Retirement != nil {
		marks.State.Owner = n.settings.Installation
	}
	bounded, cancel := n.boundIfUrgent(ctx)
	defer cancel()
	written, err := n.nodes.Mark(bounded, from, marks)
	if marks.Cordoned && !from.Cordoned {
		n.cordonedAt = n.now()
	}
	if err != nil {
		n.pending = &pendingWrite{marks.State.Retirement, events}
		return fmt.Errorf("update the Node: %w", err)
	}
	n.written(ctx, written, events)
	return nil
}

// confirmWrite asks the API server whether the pending write has happened.
func (n *node) confirmWrite(ctx context.Context) error {
	if n.pending == nil {
		return nil
	}
	bounded, cancel := n.boundIfUrgent(ctx)
	defer cancel()
	latest, err := n.nodes.Refresh(bounded, n.name)
	if fleet.IgnoreGone(err) != nil {
		return fmt.Errorf("read the Node: %w", err)
	}
	if err == nil && (n.Node == nil || n.UID == latest.UID) && n.settings.Owns(latest) && samePhase(latest.State.Retirement, n.pending.retirement) {
		n.written(ctx, latest, n.pending.events)
	}
	n.pending = nil
	n.replan()
	return nil
}

func samePhase(a, b *fleet.Retirement) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Phase == b.Phase && a.Started.Equal(b.Started)
}

func (n *node) written(ctx context.Context, latest *fleet.Node, events []fleet.Event) {
	var pods []string
	for _, e := range events {
		if e.Reason == fleet.ReasonStarted {
			onNode, _ := n.pods.WatchPods(ctx, n.name) // the drain reports any failure
			pods = ranOn(onNode)
			e.Pods = pods
		}
		n.events.Emit(cmp.Or(e.Node, latest), e)
	}
	n.Node = nil
	if latest.Retiring() {
		n.Node = latest
	}
	n.follow(ctx)
	n.outcome.add(pods...)
	n.expectUnseenEnd()
	n.replan()
}

func (n *node) event(reason fleet.Reason, message string) fleet.Event {
	p := n.progress()
	return fleet.Event{Reason: reason, Message: message, Kind: p.Kind, Source: p.Source, NoticeID: p.NoticeID, Start: p.Started, Deadline: p.For}
}

func (n *node) emit(events ...fleet.Event) {
	for _, e := range events {
		n.events.Emit(n.Node, e)
	}
}

func (n *node) retrying(ctx context.Context, doing string, err error) {
	n.events.Retrying(ctx, n.Node, doing, err)
}
