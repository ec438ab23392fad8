// Package killer is the controller's loop. It tells the planner whenever
// something changes, and gives the resulting work to tasks. It reaches the cluster,
// the clouds and the clock only through Options, and is not offered as a library.
//
// To follow one node out of service, read retire/retire.go.
package killer

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/events"
	"node-recycler/killer/outcomes"
	"node-recycler/killer/queue"
	"node-recycler/killer/restore"
	"node-recycler/killer/retire"
	"node-recycler/killer/vmcache"
)

const (
	// maxWait is the longest that the loop waits, so that Stuck can tell if it has stopped.
	maxWait    = 30 * time.Second
	stuckAfter = 4 * maxWait
	// Changes come in bursts, so the loop waits a moment before it reconciles. It
	// waits longer if reconciling is slow, to leave CPU time for the tasks.
	minDebounce = 10 * time.Millisecond
	maxDebounce = 100 * time.Millisecond
)

// The jobs of the queue's tasks, in the order in which they start.
const (
	alertsJob = iota
	outagesJob
	outcomesJob
	nodeJob
	hookJob
	lookupJob
	restoreJob
	ledgerJob
	settleJob
	readinessJob
	surgeJob
	groupSizesJob
	lossesJob
	unseenEndsJob
	historyJob
	publishJob
)

// Cluster is the Kubernetes side.
type Cluster interface {
	retire.Nodes
	retire.Pods
	retire.Ledger
	retire.Room
	retire.Workloads
	outcomes.Cluster
}

// Clock is the only way in which the controller reads the time or waits.
type Clock interface {
	Now() time.Time
	After(d time.Duration) <-chan time.Time
}

// Options are what a Killer works with.
type Options struct {
	Settings *plan.Settings
	// Interval is how often all VMs are looked up again.
	Interval time.Duration
	DryRun   bool

	Cluster Cluster
	Clouds  map[string]fleet.Cloud // by fleet.Node.Cloud
	Hooks   Hooks
	Clock   Clock

	// Preflight says why a retirement of this node could not be finished.
	Preflight func(ctx context.Context, n *fleet.Node, deletesVM bool) error
	// ReadAlerts asks Alertmanager or Prometheus, and has a timeout of its own. It is nil if neither is set.
	ReadAlerts func(context.Context) fleet.Alerts
	// NamespacesOn is fleet.Snapshot.NamespacesOn for one node, from a cache. NamespacesChanged has to be called
	// when its result changes. It is nil if no Namespaces are watched.
	NamespacesOn func(node string) []string
	// Record takes every event. It must not block.
	Record func(fleet.Event)
	// Post, if there is a webhook, also takes every event, and those that an earlier leader
	// did not live to post. It must not block.
	Post func(fleet.Event)
	// NewRequestID returns a random UUID.
	NewRequestID func() string

	// Sequential runs all tasks within Step, in a fixed order, for the simulator.
	Sequential bool
	// WithTimeout is context.WithTimeout, unless the simulator sets it.
	WithTimeout func(context.Context, time.Duration) (context.Context, context.CancelFunc)
}

// Killer plans and retires nodes. Everything that it holds in memory can be
// rebuilt from the Nodes and the ledger.
type Killer struct {
	options Options
	events  events.Recorder
	queue   *queue.Queue
	vms     *vmcache.Cache
	nodes   *restore.Nodes

	retire        *retire.Options
	tasks         *nodeTasks
	alerts        *alertWatcher
	ledger        *ledgerWriter
	publisher     *publisher
	restoreLedger *restore.Ledger
	losses        *lossWatcher
	outcomes      *outcomes.Writer

	wake     chan struct{}
	dirty    atomic.Bool
	cluster  atomic.Pointer[plan.Cluster]
	lastStep atomic.Int64

	// shown is the plan that Plan last made, from the cluster shownFor.
	showing  sync.Mutex
	shown    *plan.Result
	shownFor *plan.Cluster

	// Only the loop uses the rest.
	planner                             *plan.Planner
	announcer                           announcer
	steeringID                          string
	snapshot                            fleet.Snapshot
	nextReconcile, nextTick, nextLookup time.Time
	debounce                            time.Duration
	// watchingSince is since when we have seen every change to the Nodes.
	watchingSince time.Time
}

// New returns a Killer that has not done anything yet.
func New(o Options) *Killer {
	if o.WithTimeout == nil {
		o.WithTimeout = context.WithTimeout
	}
	k := &Killer{options: o, planner: plan.NewPlanner(o.Settings, !o.DryRun), tasks: newNodeTasks(), wake: make(chan struct{}, 1)}
	k.events = events.NewRecorder(k.now, k.record)
	k.announcer.events = k.events
	k.queue = &queue.Queue{Now: k.now, Sequential: o.Sequential, Stepped: k.wakeUp}
	k.vms = &vmcache.Cache{Clouds: o.Clouds, Unmanaged: o.Settings.Notices.Scheduled, Now: k.now, Events: k.events, Changed: k.replanNode, Refreshed: k.Changed}
	k.nodes = &restore.Nodes{Nodes: o.Cluster, Settings: o.Settings, Now: k.now, Events: k.events}
	k.alerts = newAlertWatcher(o.ReadAlerts, k.now, k.replan)
	k.restoreLedger = &restore.Ledger{Cache: o.Cluster, Now: k.now, Events: k.events}
	k.ledger = &ledgerWriter{cache: o.Cluster, nodes: k.nodes, now: k.now, events: k.events}
	k.outcomes = &outcomes.Writer{Cluster: o.Cluster, Cloud: k.vms.Cloud, Post: o.Post, Now: k.now, Events: k.events, Changed: k.addOutcomeTasks}
	k.losses = &lossWatcher{settings: o.Settings, cluster: o.Cluster, vms: k.vms, outcomes: k.outcomes, dryRun: o.DryRun, now: k.now, events: k.events}
	k.retire = &retire.Options{
		Settings: o.Settings, Evictions: &retire.Evictions{}, Nodes: k.nodes, Pods: o.Cluster, Room: o.Cluster, Workloads: o.Cluster,
		Ledger: o.Cluster, VMs: k.vms, Events: k.events, Outcomes: k.outcomes,
		Preflight: o.Preflight, AskAlerts: k.alerts.ask, NewRequestID: o.NewRequestID, Now: k.now, WithTimeout: o.WithTimeout, Replan: k.replan, Cluster: k.cluster.Load, Expected: k.tasks.expected,
	}
	k.publisher = &publisher{Options: k.retire}
	if !o.DryRun && o.Settings.Any(func(p *plan.Policy) bool { return p.StartFirst }) {
		k.queue.Add(queue.Key{Job: restoreJob, Name: "pods"}, retire.ReattachLeftovers(k.retire))
	}
	if o.ReadAlerts != nil {
		k.queue.Add(queue.Key{Job: alertsJob}, k.alerts.step)
	}
	k.lastStep.Store(k.now().Unix())
	return k
}

// Run works until ctx ends, and returns once no request is in flight.
func (k *Killer) Run(ctx context.Context) {
	defer k.queue.Wait()
	for ctx.Err() == nil {
		next := k.Step(ctx)
		select {
		case <-ctx.Done():
		case <-k.wake:
		case <-k.options.Clock.After(min(next.Sub(k.now()), maxWait)):
		}
	}
}

// Flush stores the outcomes that are not stored yet. Call it after Run, while no other replica can lead.
func (k *Killer) Flush(ctx context.Context) error { return k.outcomes.Flush(ctx) }

// Step does what is due, and returns when it next has to be called.
func (k *Killer) Step(ctx context.Context) time.Time {
	now := k.now()
	k.lastStep.Store(now.Unix())
	if !now.Before(k.nextReconcile) {
		k.dirty.Store(false)
		k.nextReconcile = k.reconcile(now)
		k.debounce = min(max(4*k.now().Sub(now), minDebounce), maxDebounce)
	}
	k.queue.Run(ctx)
	if k.dirty.Load() {
		k.nextReconcile = fleet.Earliest(k.nextReconcile, k.now().Add(k.debounce))
	}
	return fleet.Earliest(k.nextReconcile, k.queue.NextDue())
}

// Changed tells the loop that a Node has changed, or with "" something else.
func (k *Killer) Changed(node string) {
	k.restoreLedger.Removed() // it remembers a removal that another write may repair before the next plan
	k.queue.Enqueue(nodeKey(node))
	k.escalateIfUrgent(node)
	k.replan()
}

// NamespacesChanged tells the loop that the result of Options.NamespacesOn has changed for a node.
// A change of fleet.Snapshot.Namespaces needs only Changed("").
func (k *Killer) NamespacesChanged(node string) { k.replanNode(node) }

// PodsChanged tells a node's drain, or outcomes.Observer, that the pods that it watches have changed.
func (k *Killer) PodsChanged(watcher string) {
	key := nodeKey(watcher)
	if watcher == outcomes.Observer {
		key = queue.Key{Job: outagesJob}
	}
	k.queue.Enqueue(key)
	k.wakeUp(false)
}

// Plan returns the plan as of now, or nil before the first.
func (k *Killer) Plan() *plan.Result {
	k.showing.Lock()
	defer k.showing.Unlock()
	cluster := k.cluster.Load()
	if cluster == nil {
		return nil
	}
	if cluster != k.shownFor {
		k.shown, k.shownFor = cluster.Plan(k.now()), cluster
	}
	// It is still current, because the loop has a new cluster whenever the plan would change.
	res := *k.shown
	res.Now = k.now()
	return &res
}

// Stuck returns an error if the loop has stopped running.
func (k *Killer) Stuck() error {
	if silent := k.now().Sub(time.Unix(k.lastStep.Load(), 0)); silent > stuckAfter {
		return fmt.Errorf("the loop has not run for %s", silent.Round(time.Second))
	}
	return nil
}

func (k *Killer) now() time.Time { return k.options.Clock.Now().UTC() }

func (k *Killer) replan() { k.wakeUp(true) }

// replanNode is for a change that the node's own object does not show.
func (k *Killer) replanNode(name string) {
	k.tasks.markChanged(name)
	k.replan()
}

// wakeUp wakes the loop, so that it starts what is due and perhaps plans again.
func (k *Killer) wakeUp(replan bool) {
	if replan {
		k.dirty.Store(true)
	}
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

func (k *Killer) record(e fleet.Event) {
	if !k.options.DryRun && !k.outcomes.Record(&e) {
		return
	}
	k.options.Record(e)
	if k.options.Post != nil {
		k.options.Post(e)
	}
}

// addOutcomeTasks has the outages observed, and the ledger and the history written if they lack something.
func (k *Killer) addOutcomeTasks() {
	if k.outcomes.FollowsOutages() {
		k.addNow(queue.Key{Job: outagesJob}, k.outcomes.ObserveOutages)
		k.wakeUp(false)
	}
	if k.outcomes.LedgerOutdated() && k.options.Cluster.Ledger().Damage == "" {
		k.queue.Add(queue.Key{Job: outcomesJob}, k.outcomes.UpdateLedger)
		if !k.outcomes.LedgerFails() {
			k.queue.Enqueue(queue.Key{Job: outcomesJob})
		}
		k.wakeUp(false)
	}
	if k.outcomes.HistoryOutdated() {
		k.queue.Add(queue.Key{Job: historyJob}, k.outcomes.UpdateHistory)
		k.wakeUp(false)
	}
}
