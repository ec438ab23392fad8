// Package outcomes is the one writer of what has happened. It gets each retirement and each
// lost node into the history and to the webhook once, wherever the process is killed. It does
// not know how a node is retired, or when one counts as lost.
//
// An outcome goes through these steps, and a new leader goes on from the one that is stored:
//
//  1. While a retirement is under way, Ledger.Open has what to report if no controller sees its end.
//  2. When it ends, the outcome moves to Ledger.Recent, and its ID is in Ledger.Unposted until the webhook has been sent.
//  3. It is added to the history. That is large, so it is written less often than the ledger.
//  4. The ledger keeps it a while longer, without its pods, for the planner and for commands.
//
// It also observes whether the workloads whose pods a retirement has stopped are left without a Ready pod. Such an
// outage is stored with the outcome from step 1 on. If it ends after the retirement, the outcome is amended.
package outcomes

import (
	"context"
	"slices"
	"sync"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/killer/events"
)

// Cluster stores the ledger and the history, and shows the pods of workloads.
type Cluster interface {
	Node(name string) *fleet.Node
	Ledger() fleet.Ledger
	UpdateLedger(ctx context.Context, change func(*fleet.Ledger)) error

	// WatchReplicas and WantsPods answer from caches. A workload is missing from the result while its pods are not known.
	WatchReplicas(watcher string, ids []fleet.WorkloadID) map[fleet.WorkloadID][]fleet.Replica
	WantsPods(id fleet.WorkloadID) bool

	history.Source
	// UpdateHistory stores what change makes of the history, if that differs. change may be called more than once.
	UpdateHistory(ctx context.Context, change func(old []byte) ([]byte, error)) error
}

// Writer holds the outcomes, and makes the ledger and the history match them. It is safe
// for concurrent use. Set its exported fields before the first use.
type Writer struct {
	Cluster Cluster
	// Cloud returns the cloud with this providerID scheme.
	Cloud func(scheme string) fleet.Cloud
	// Post queues an event for the webhook. It is nil if there is none.
	Post   func(fleet.Event)
	Now    func() time.Time
	Events events.Recorder
	// Changed is called when there is something new to store or to observe.
	Changed func()

	mu sync.Mutex
	// loaded means that the outcomes of earlier leaders have been read from the ledger.
	loaded bool
	open   []*open
	ended  []*ended // the newest last
	// outages are kept apart from the retirements under way, and are copied into those that have ended.
	outages []*outage
	// stopped holds, by UID, when pods were stopped that may still look as if they run. stopsSwept is when old ones were last dropped.
	stopped    map[string]time.Time
	stopsSwept time.Time
	// version counts the changes that the ledger needs, and stored is the last one that it has.
	version, stored int
	// ledgerFails means that the last write of the ledger has failed.
	ledgerFails bool
	// overflowed means that the ledger had no space for some outcome that the history lacks.
	overflowed bool

	// watched is by node name. watchedVersion counts its changes, and watchedStored is the last one that the history has.
	watched                       map[string][]fleet.WatchedVM
	watchedVersion, watchedStored int
	historyDue                    time.Time
}

// open is a retirement under way.
type open struct {
	fleet.Expected // without outages
	// risks are the outages that may begin if the evictions that are about to be sent take effect.
	risks []fleet.Disruption
	// followed means that a task of this process works on the retirement, and will report its end.
	followed bool
	version  int // of its last change
}

// ended is an outcome, and where it has been so far.
type ended struct {
	fleet.Outcome
	unposted, inHistory bool
	version             int // of its last change
}

// Load takes over the outcomes of earlier leaders, and posts those that they did not live to post.
// It does so once, as soon as the ledger can be read.
func (w *Writer) Load(ledger fleet.Ledger) {
	for _, e := range w.load(ledger) {
		w.Post(e)
	}
}

func (w *Writer) load(ledger fleet.Ledger) (unposted []fleet.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.loaded || ledger.Damage != "" {
		return nil
	}
	w.loaded = true
	var earlier []*ended
	for _, o := range ledger.Recent {
		if w.findEnded(o.ID) != nil {
			continue
		}
		entry := &ended{Outcome: o}
		earlier = append(earlier, entry)
		w.adopt(o.ID, o.Node, o.Outages(), true)
		if w.Post != nil && slices.Contains(ledger.Unposted, o.ID) {
			event := o.Event()
			event.Posted = w.awaitPost(&entry.unposted)
			unposted = append(unposted, event)
		}
	}
	w.ended = append(earlier, w.ended...)
	for _, expected := range ledger.Open {
		if w.findOpen(expected.ID) == nil && w.findEnded(expected.ID) == nil {
			w.adopt(expected.ID, expected.Node, expected.Outages(), expected.Deletes != "")
			expected.Outcome = expected.WithOutages(nil)
			w.open = append(w.open, &open{Expected: expected})
		}
	}
	for _, o := range w.outages {
		if w.Post != nil && o.state == over && !o.unposted && slices.Contains(ledger.Unposted, o.id()) {
			unposted = append(unposted, w.outageEvent(o))
		}
	}
	return unposted
}

// Record keeps the outcome of an event that has one, adds its outages to the event, and sets the event's Posted.
// It returns false if that outcome has been reported before, and the event is then to be dropped.
func (w *Writer) Record(e *fleet.Event) (isNew bool) {
	if e.Reason == fleet.ReasonHookCompleted && e.Node != nil {
		w.noteHookCompleted(e.Node.Name)
	}
	outcome, ok := e.Outcome()
	if !ok {
		return true
	}
	if w.followsOutageOf(outcome.ID) {
		w.reportOutages()
	}
	defer w.Changed()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.findEnded(outcome.ID) != nil {
		return false
	}
	outcome = outcome.WithOutages(w.outagesOf(outcome.ID))
	e.Message, e.Disruptions = outcome.Message, outcome.Disruptions
	e.Warning = e.Warning || len(e.Disruptions) > 0
	w.version++
	entry := &ended{Outcome: outcome, version: w.version}
	if w.Post != nil {
		e.Posted = w.awaitPost(&entry.unposted)
	}
	w.open = slices.DeleteFunc(w.open, func(o *open) bool { return o.ID == outcome.ID })
	w.ended = append(w.ended, entry)
	w.forgetOld()
	return true
}

// awaitPost marks an outcome or an outage as unposted, and returns the function that ends that.
func (w *Writer) awaitPost(unposted *bool) (posted func()) {
	*unposted = true
	return func() {
		defer w.Changed()
		w.mu.Lock()
		defer w.mu.Unlock()
		*unposted = false
		w.version++
	}
}

const (
	// The last minKept outcomes are kept, and all those of the last keptFor, in which "recycle --wait" sees them.
	minKept = 50
	keptFor = 5 * time.Minute
	// maxKept is the most that are kept while the history cannot be written.
	maxKept = 2000
)

func (w *Writer) forgetOld() {
	surplus, overLimit := len(w.ended)-minKept, len(w.ended)-maxKept
	now := w.Now()
	w.ended = slices.DeleteFunc(w.ended, func(e *ended) bool {
		surplus--
		overLimit--
		return overLimit >= 0 || surplus >= 0 && now.Sub(fleet.Latest(e.Ended, e.Amended)) > keptFor && !w.needed(e)
	})
	w.forgetOutages(now)
}

// needed reports whether a new leader would have work with an outcome.
func (w *Writer) needed(e *ended) bool { return e.unposted || !e.inHistory || w.awaitsOutage(e.ID) }

// Known returns the outcomes that the history may lack, including those that are only expected.
func (w *Writer) Known() (known []fleet.Outcome) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.ended {
		known = append(known, e.Outcome)
	}
	for _, o := range w.open {
		known = append(known, o.Outcome)
	}
	return known
}

// findOutcome returns the outcome of a retirement, or the one that is expected.
func (w *Writer) findOutcome(id string) (_ fleet.Outcome, ok bool) {
	if e := w.findEnded(id); e != nil {
		return e.Outcome, true
	}
	if o := w.findOpen(id); o != nil {
		return o.Outcome, true
	}
	return fleet.Outcome{}, false
}

func (w *Writer) findOpen(id string) *open {
	i := slices.IndexFunc(w.open, func(o *open) bool { return o.ID == id })
	if i < 0 {
		return nil
	}
	return w.open[i]
}

func (w *Writer) findEnded(id string) *ended {
	i := slices.IndexFunc(w.ended, func(e *ended) bool { return id != "" && e.ID == id })
	if i < 0 {
		return nil
	}
	return w.ended[i]
}
