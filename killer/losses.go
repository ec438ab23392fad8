package killer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/plan"
	"node-recycler/killer/events"
	"node-recycler/killer/outcomes"
	"node-recycler/killer/queue"
	"node-recycler/killer/vmcache"
)

// lossWatcher reports the nodes that the cloud takes undrained. It remembers each node as
// it was last in service, and asks the cloud about its VM when it stops being so.
type lossWatcher struct {
	settings *plan.Settings
	cluster  Cluster
	vms      *vmcache.Cache
	outcomes *outcomes.Writer
	dryRun   bool
	now      func() time.Time
	events   events.Recorder

	mu sync.Mutex
	// inService is by node name. It is nil before the first call of observe.
	inService map[string]*fleet.Node
	suspects  []*suspect
	// caughtUp means that the VMs which the last leader watched have been compared with today's.
	caughtUp bool
	// outdated has the names of the nodes whose watched VMs, which are for the next leader, may have changed.
	outdated map[string]bool
	// storeDue means that they are to be passed on now. A suspect that is cleared does not need a write of its own.
	storeDue bool
}

type suspect struct {
	// last is the node as it was last in service, and latest is nil if its Node is gone.
	last, latest *fleet.Node
	asked        bool
	// unseenSince is when we found that the node had gone while no controller ran. It is zero if we saw it go.
	unseenSince time.Time
	// vm is the cloud's last answer.
	vm fleet.VM
}

// observe takes the nodes that differ since its last call, and reports whether step has work. The first
// call has to get all nodes. cluster has the same versions of them.
// On a tick, the cloud is asked again about the VMs that it said were running.
func (w *lossWatcher) observe(changed []*fleet.Node, gone []string, cluster *plan.Cluster, tick bool) (pending bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.inService == nil {
		// A node may have been lost while no controller ran, perhaps along with the last one.
		w.inService, w.outdated = map[string]*fleet.Node{}, map[string]bool{}
		for _, n := range changed {
			if n.State.VM.Known() || n.Retiring() {
				w.inService[n.Name], w.outdated[n.Name] = n, true
			}
		}
	}
	for _, n := range changed {
		w.update(n, cluster.Ledger)
	}
	for _, name := range gone {
		if last := w.inService[name]; last != nil {
			w.suspect(last, cluster.Ledger)
		}
	}
	w.clearSuspects(func(s *suspect) bool {
		latest := cluster.Node(s.last.Name)
		if latest != nil && latest.Ready && plan.StillInService(s.last, latest) || plan.WeDeleted(s.last, latest, cluster.Ledger) {
			return true
		}
		same := latest == s.latest || latest != nil && s.latest != nil && latest.Same(s.latest)
		s.latest, s.asked = latest, s.asked && same && !tick
		pending = pending || !s.asked
		return false
	})
	// Whether a VM is watched also depends on the time.
	if tick {
		for name := range w.inService {
			w.outdated[name] = true
		}
		w.storeDue = true
	}
	return pending || w.storeDue || !w.caughtUp
}

// update takes the latest version of a node.
func (w *lossWatcher) update(n *fleet.Node, ledger fleet.Ledger) {
	last := w.inService[n.Name]
	if last != nil && !plan.StillInService(last, n) {
		// The end of a drain can show in the same version as the end of the VM.
		if n.UID == last.UID && n.Retiring() && n.State.VM.ID == last.State.VM.ID {
			last = n
		}
		w.suspect(last, ledger)
		last = nil
	}
	if n == last || last == nil && !plan.StillInService(n, n) {
		return
	}
	w.inService[n.Name] = n
	if w.watched(last) != w.watched(n) {
		w.outdated[n.Name], w.storeDue = true, true
	}
}

// clearSuspects removes the suspects for which cleared is true.
func (w *lossWatcher) clearSuspects(cleared func(*suspect) bool) {
	w.suspects = slices.DeleteFunc(w.suspects, func(s *suspect) bool {
		if !cleared(s) {
			return false
		}
		w.outdated[s.last.Name] = true
		return true
	})
}

// watched is zero for a node that a later leader need not know of.
func (w *lossWatcher) watched(n *fleet.Node) fleet.WatchedVM {
	if n == nil {
		return fleet.WatchedVM{}
	}
	return w.settings.Watched(n, w.now())
}

// suspect notes that a node is no longer in service.
func (w *lossWatcher) suspect(last *fleet.Node, ledger fleet.Ledger) {
	delete(w.inService, last.Name)
	w.outdated[last.Name], w.storeDue = true, true
	if w.settings.CouldBeLost(last, w.now()) && !plan.WeDeleted(last, last, ledger) {
		w.suspects = append(w.suspects, &suspect{last: last})
	}
}

// step asks the clouds about the suspects' VMs, and reports those that are gone.
func (w *lossWatcher) step(ctx context.Context) (time.Time, error) {
	ctx = fleet.WithPriority(ctx, fleet.Background)
	readErr := w.catchUp(ctx)
	lost, lookupErr := w.findLost(ctx)
	events := make([]fleet.Event, len(lost))
	w.cluster.Parallel(ctx, len(lost), func(ctx context.Context, i int) { events[i] = w.lostEvent(ctx, lost[i]) })
	for i, e := range events {
		w.events.Emit(lost[i].last, e)
	}
	w.storeWatched()
	return queue.Finished, errors.Join(readErr, lookupErr)
}

// catchUp is for a new leader. It suspects the VMs that the last leader watched and that no Node
// has any longer, and clears the suspects whose end that leader has reported.
func (w *lossWatcher) catchUp(ctx context.Context) error {
	if w.caughtUp { // only step changes it
		return nil
	}
	var past history.History
	var err error
	if !w.dryRun {
		var data []byte
		data, err = w.cluster.ReadHistory(ctx)
		past, _ = history.Decode(data) // its writer warns of damage
	}
	reported := slices.Concat(past.Outcomes, w.outcomes.Known(), w.cluster.Ledger().Recent)

	w.mu.Lock()
	defer w.mu.Unlock()
	for _, vm := range past.Watched {
		last := plan.AsWatched(vm)
		sameVM := func(n *fleet.Node) bool {
			return n != nil && n.Name == last.Name && n.State.VM.ID == vm.ID && n.State.VM.Started.Equal(vm.Started)
		}
		latest := w.cluster.Node(vm.Node)
		// If the Node has gone since the last plan, the next one makes it a suspect.
		followed := sameVM(w.inService[vm.Node]) || slices.ContainsFunc(w.suspects, func(s *suspect) bool { return sameVM(s.last) })
		if !sameVM(latest) && !followed {
			w.suspects = append(w.suspects, &suspect{last: last, latest: latest, unseenSince: w.now()})
			w.outdated[last.Name] = true
		}
	}
	w.clearSuspects(func(s *suspect) bool { return plan.EndWasReported(s.last, reported) })
	w.caughtUp = err == nil || fleet.Permanent(err)
	if w.caughtUp {
		return nil
	}
	return err
}

// findLost asks about the suspects that are due, and removes and returns those that were lost.
func (w *lossWatcher) findLost(ctx context.Context) (lost []*suspect, failure error) {
	byCloud := map[string][]*fleet.Node{}
	unanswered := map[*fleet.Node]bool{}
	w.mu.Lock()
	slices.SortStableFunc(w.suspects, func(a, b *suspect) int { return cmp.Compare(a.last.Name, b.last.Name) })
	for _, s := range w.suspects {
		if !s.asked {
			s.asked, unanswered[s.last] = true, true
			byCloud[s.last.Cloud()] = append(byCloud[s.last.Cloud()], s.last)
		}
	}
	w.mu.Unlock()

	answer := func(last *fleet.Node, vm fleet.VM, err error) {
		delete(unanswered, last)
		w.mu.Lock()
		defer w.mu.Unlock()
		i := slices.IndexFunc(w.suspects, func(s *suspect) bool { return s.last == last })
		if i < 0 {
			return
		}
		s := w.suspects[i]
		if fleet.IgnoreGone(err) != nil && !fleet.Permanent(err) {
			s.asked, failure = false, err
			return
		}
		s.vm = vm
		isLost, settled := w.judge(s, err)
		if isLost {
			lost = append(lost, s)
		}
		if isLost || settled {
			w.clearSuspects(func(other *suspect) bool { return other == s })
			w.storeDue = true
		}
	}
	for cloud, nodes := range byCloud {
		w.vms.Cloud(cloud).LookupAll(ctx, nodes, answer)
		for _, n := range nodes {
			// The cloud is not asked about a node that we do not manage, so its Node has to decide.
			if unanswered[n] {
				answer(n, fleet.VM{}, cmp.Or(ctx.Err(), fleet.ErrDenied))
			}
		}
	}
	return lost, failure
}

// judge says whether a suspect was lost. Otherwise, settled means that it will not turn out to be.
func (w *lossWatcher) judge(s *suspect, lookupErr error) (lost, settled bool) {
	// A retirement may have deleted the VM since the last plan.
	if plan.WeDeleted(s.last, w.cluster.Node(s.last.Name), w.cluster.Ledger()) {
		return false, true
	}
	if s.unseenSince.IsZero() {
		// If the VM runs, it has rebooted, or someone has deleted its Node.
		return plan.Lost(s.last, s.latest, s.vm, lookupErr, w.now()), s.asked && (s.latest == nil || s.latest.Ready)
	}
	// Its group may still be building the VM that takes its name.
	waited := w.now().Sub(s.unseenSince) >= w.settings.Default.ReplacementTimeout
	return plan.LostUnseen(s.last, s.latest, s.vm, lookupErr, s.unseenSince), waited || s.vm.Running
}

// lostEvent names the pods that were lost with the node, as far as their objects still exist.
func (w *lossWatcher) lostEvent(ctx context.Context, s *suspect) fleet.Event {
	e := w.settings.LostEvent(s.last, cmp.Or(s.unseenSince, w.now()))
	if !s.unseenSince.IsZero() {
		e.Message = "Lost: its VM ended while no controller was running, so we did not drain it"
	}
	pods, err := w.cluster.ListPods(ctx, s.last.Name)
	// The Node is read after the pods, so that it shows any new boot that they are of.
	names, known := plan.LostPods(s.last, w.cluster.Node(s.last.Name), s.vm, pods)
	e.Pods, e.PodsUnknown = names, !known || err != nil
	for _, o := range w.outcomes.Known() {
		// A drain knows all of the node's pods, also those that it has removed.
		if s.last.Retiring() && o.ID == s.last.RetirementID() && len(o.Pods) > 0 {
			e.Pods, e.PodsUnknown = slices.Compact(slices.Sorted(slices.Values(slices.Concat(names, o.Pods)))), o.PodsUnknown
		}
	}
	return e
}

// storeWatched passes on the VMs whose loss a later leader would have to report.
func (w *lossWatcher) storeWatched() {
	watched := w.takeOutdated()
	if watched != nil && !w.dryRun {
		w.outcomes.Watch(watched)
	}
}

// takeOutdated returns the watched VMs of each outdated node, or nil if they are not due.
// A name can have a suspect, and also a VM in service.
func (w *lossWatcher) takeOutdated() map[string][]fleet.WatchedVM {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.caughtUp || !w.storeDue {
		return nil
	}
	watched := make(map[string][]fleet.WatchedVM, len(w.outdated))
	add := func(n *fleet.Node) {
		if vm := w.watched(n); vm.Node != "" {
			watched[vm.Node] = append(watched[vm.Node], vm)
		}
	}
	for name := range w.outdated {
		watched[name] = nil
		add(w.inService[name])
	}
	for _, s := range w.suspects {
		if w.outdated[s.last.Name] {
			add(s.last)
		}
	}
	w.outdated, w.storeDue = map[string]bool{}, false
	return watched
}
