package outcomes

import (
	"context"
	"maps"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/killer/queue"
)

// Observer is the name under which the pods of outages are watched.
const Observer = ""

// outagePoll is how often outages are observed if nothing changes, which shows a broken watch and the end of a time limit.
const outagePoll = 5 * time.Second

// PodStopped says that a retirement has told a pod to stop, or leaves it to stop with its VM, and does
// not know of another available pod of its workload. It is only for a pod that drain.Serves accepts.
func (w *Writer) PodStopped(retirementID string, pod fleet.Pod, at time.Time) {
	defer w.Changed()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.rememberStop(pod, at)
	o := w.findOutage(pod.Workload)
	// A pod that became Ready after the others had stopped has ended their outage.
	ready := pod.Created.Add(pod.Startup)
	if o != nil && o.endsWith(pod.Key(), ready) {
		o = nil
	}
	if o == nil {
		o = w.newOutage(pod.Workload)
	}
	if !o.lastDown.IsZero() {
		at = o.since // the pod was already seen not to serve
	}
	before := o.entries()
	o.add(stop{retirementID: retirementID, pod: pod.Key(), uid: pod.UID, at: at, showsBy: at.Add(showsWithin)})
	w.amend(changedRetirements(before, o.entries()))
}

// SparePodStopped says that a retirement has told a pod to stop while its workload had another. If that
// one is stopped next, the watch may still show this one as running, and it must not hide the outage.
func (w *Writer) SparePodStopped(retirementID string, pod fleet.Pod, at time.Time) {
	if ended := w.rememberSpare(pod, at); !ended.IsZero() {
		w.PodStopped(retirementID, pod, ended)
	}
}

// rememberSpare returns the end of an outage of the pod's workload, if that came after the request was sent.
// The pod may then have become Ready while the request was on its way, and have been the last one after all.
func (w *Writer) rememberSpare(pod fleet.Pod, at time.Time) (ended time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.rememberStop(pod, at)
	for _, o := range w.outages {
		end := o.since.Add(time.Duration(o.seconds) * time.Second)
		if o.workload == pod.Workload && o.state == over && !pod.Ready() && end.After(at) {
			ended = fleet.Latest(ended, end)
		}
	}
	return ended
}

// PodKeepsRunning takes back a call of PodStopped, for a pod whose VM has not been deleted after all.
func (w *Writer) PodKeepsRunning(pod fleet.Pod) {
	defer w.Changed()
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.stopped, pod.UID)
	w.withdrawOutages(pod)
	o := w.findOutage(pod.Workload)
	if o == nil {
		return
	}
	// Either something else has stopped the pod, or the watch had not yet shown it as Ready. The next sight tells which.
	if !o.lastDown.IsZero() {
		o.doubtStop(pod.UID)
		return
	}
	before := o.entries()
	o.stops = slices.DeleteFunc(o.stops, func(s stop) bool { return s.uid == pod.UID })
	if len(o.stops) == 0 {
		o.state = avoided
	}
	w.amend(changedRetirements(before, o.entries()))
}

// withdrawOutages takes the outages that are over out of their outcomes, if this pod has served throughout them.
func (w *Writer) withdrawOutages(pod fleet.Pod) {
	for _, o := range w.outages {
		if o.state == over && slices.Contains(o.presumedStopped, pod.UID) {
			before := o.entries()
			o.state = avoided
			w.amend(changedRetirements(before, nil))
		}
	}
}

// noteHookCompleted remembers that the cloud may stop a node's VM from now on.
func (w *Writer) noteHookCompleted(node string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, o := range w.outages {
		for i, s := range o.stops {
			if outcome, _ := w.findOutcome(s.retirementID); outcome.Node == node {
				o.stops[i].hookCompleted = w.Now()
			}
		}
	}
}

func (w *Writer) rememberStop(pod fleet.Pod, at time.Time) {
	if w.stopped == nil {
		w.stopped = map[string]time.Time{}
	}
	if at.Sub(w.stopsSwept) >= showsWithin {
		w.forgetStops(at)
	}
	w.stopped[pod.UID] = at
}

// forgetStops drops the stops that every cache shows by now.
func (w *Writer) forgetStops(now time.Time) {
	w.stopsSwept = now
	maps.DeleteFunc(w.stopped, func(_ string, at time.Time) bool { return now.Sub(at) >= showsWithin })
}

// findOutage returns the outage of a workload that is not known to have ended, or nil.
func (w *Writer) findOutage(workload fleet.WorkloadID) *outage {
	i := slices.IndexFunc(w.outages, func(o *outage) bool { return o.workload == workload && o.followed() && o.readyAgain.IsZero() })
	if i < 0 {
		return nil
	}
	return w.outages[i]
}

func (w *Writer) newOutage(workload fleet.WorkloadID) *outage {
	o := &outage{workload: workload, followedSince: w.Now()}
	w.outages = append(w.outages, o)
	return o
}

// adopt takes over a retirement's stored outages. Unless its VM may have been deleted, a pod that runs was never stopped.
func (w *Writer) adopt(retirementID, node string, stored []fleet.Disruption, vmDeleted bool) {
	for _, d := range stored {
		s := stop{retirementID: retirementID, pod: d.Pod, at: d.Since}
		if vmDeleted {
			s.node, s.showsBy = node, d.Since.Add(showsWithin)
		}
		isOver := d.Seconds > 0 || d.EndUnknown
		o := w.findOutage(d.Workload)
		if o == nil || isOver {
			o = w.newOutage(d.Workload)
		}
		o.add(s)
		if isOver {
			o.state, o.seconds, o.endUnknown = over, d.Seconds, d.EndUnknown
		}
	}
}

// FollowsOutages reports whether ObserveOutages has work.
func (w *Writer) FollowsOutages() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.outages, (*outage).followed)
}

// ObserveOutages reports the outages that have ended. It reads only caches. It is a queue.Step.
func (w *Writer) ObserveOutages(context.Context) (time.Time, error) {
	w.reportOutages()
	if !w.FollowsOutages() {
		return queue.Finished, nil
	}
	return w.Now().Add(outagePoll), nil
}

func (w *Writer) reportOutages() {
	events, changed := w.observe()
	for _, e := range events {
		w.Events.Emit(e.Node, e)
	}
	if changed {
		w.Changed()
	}
}

// observe returns the events of the outages that have ended, and whether there is something new to store.
func (w *Writer) observe() (events []fleet.Event, changed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	workloads := w.followedWorkloads()
	if len(workloads) == 0 {
		return nil, false
	}
	replicas := w.Cluster.WatchReplicas(Observer, workloads)
	now, retirements := w.Now(), map[string]bool{}
	w.forgetStops(now)
	for _, o := range w.outages {
		if !o.followed() {
			continue
		}
		pods, read := replicas[o.workload]
		// A ReplicaSet goes on creating pods if its Deployment was deleted without them.
		wanted := w.Cluster.WantsPods(o.workload) || slices.ContainsFunc(pods, func(r fleet.Replica) bool { return !r.Terminating })
		behind := slices.ContainsFunc(pods, func(r fleet.Replica) bool { return r.Ready() && w.Cluster.Node(r.Node) == nil })
		before := o.entries()
		o.observe(sight{
			now: now, read: read, pods: pods, serving: w.serving(pods), stranded: w.stranded(pods),
			wanted: wanted, behind: behind, stopped: w.stopped, vmDeleted: w.vmDeleted,
		})
		maps.Copy(retirements, changedRetirements(before, o.entries()))
		if o.state == over {
			events = append(events, w.outageEvent(o))
		}
	}
	w.outages = slices.DeleteFunc(w.outages, func(o *outage) bool { return o.state == avoided })
	w.amend(retirements)
	if left := w.followedWorkloads(); len(left) < len(workloads) {
		w.Cluster.WatchReplicas(Observer, left)
	}
	return events, len(retirements) > 0
}

func (w *Writer) followedWorkloads() (workloads []fleet.WorkloadID) {
	listed := map[fleet.WorkloadID]bool{}
	for _, o := range w.outages {
		if o.followed() && !listed[o.workload] {
			listed[o.workload] = true
			workloads = append(workloads, o.workload)
		}
	}
	return workloads
}

// serving returns the pods that get requests. If all Ready pods are terminating, kube-proxy goes on using them.
func (w *Writer) serving(pods []fleet.Replica) (serving []fleet.Replica) {
	for _, r := range pods {
		if !r.Ready() || r.Terminating && !r.PreStop {
			continue
		}
		if n := w.Cluster.Node(r.Node); n != nil && n.Ready {
			serving = append(serving, r)
		}
	}
	return serving
}

func (w *Writer) stranded(pods []fleet.Replica) []fleet.Replica {
	return slices.DeleteFunc(slices.Clone(pods), func(r fleet.Replica) bool {
		n := w.Cluster.Node(r.Node)
		return r.Terminating || n != nil && n.Ready
	})
}

func (w *Writer) vmDeleted(node string) bool {
	n := w.Cluster.Node(node)
	return n != nil && n.Retiring() && n.State.Retirement.Operation != ""
}

// changedRetirements returns the IDs whose entries differ.
func changedRetirements(before, after map[string]fleet.Disruption) map[string]bool {
	changed := map[string]bool{}
	for _, entries := range []map[string]fleet.Disruption{before, after} {
		for id := range entries {
			if before[id] != after[id] {
				changed[id] = true
			}
		}
	}
	return changed
}

// amend has the ledger and the outcomes of these retirements follow their outages.
func (w *Writer) amend(retirements map[string]bool) {
	if len(retirements) == 0 {
		return
	}
	w.version++
	for _, underWay := range w.open {
		if retirements[underWay.ID] {
			underWay.version = w.version // Await has to wait for it
		}
	}
	for _, e := range w.ended {
		if retirements[e.ID] {
			e.Outcome = e.WithOutages(w.outagesOf(e.ID))
			e.Amended, e.inHistory, e.version = w.Now(), false, w.version
		}
	}
}

func (w *Writer) outagesOf(retirementID string) (outages []fleet.Disruption) {
	for _, o := range w.outages {
		if o.state != avoided && !o.unwanted && o.involves(retirementID) {
			outages = append(outages, o.entries()[retirementID])
		}
	}
	return outages
}

// followsOutageOf reports whether one of a retirement's outages may have changed since it was last observed.
func (w *Writer) followsOutageOf(retirementID string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.outages, func(o *outage) bool { return o.followed() && o.involves(retirementID) })
}

// awaitsOutage reports whether a new leader would have work with one of a retirement's outages.
func (w *Writer) awaitsOutage(retirementID string) bool {
	return slices.ContainsFunc(w.outages, func(o *outage) bool { return (o.followed() || o.unposted) && o.involves(retirementID) })
}

// outageEvent returns the event of an outage that is over, and marks the outage as unposted if there is a webhook.
func (w *Writer) outageEvent(o *outage) fleet.Event {
	d := o.entries()[o.lastRetirement()]
	length := time.Duration(d.Seconds) * time.Second
	e := fleet.Event{
		OutcomeID: o.id(), Time: d.Since.Add(length), Reason: fleet.ReasonWorkloadDown, Warning: true,
		Message: d.DescribeOutage() + ", after pod " + d.Pod + " was stopped", Took: length, Disruptions: []fleet.Disruption{d},
	}
	if outcome, ok := w.findOutcome(o.lastRetirement()); ok {
		e.Node, e.Pool, e.Kind, e.Source = outcome.Event().Node, outcome.Pool, outcome.Kind, outcome.Source
	}
	if w.Post != nil {
		e.Posted = w.awaitPost(&o.unposted)
	}
	return e
}

// forgetOutages drops the old outages that no outcome has.
func (w *Writer) forgetOutages(now time.Time) {
	kept := map[string]bool{}
	for _, e := range w.ended {
		kept[e.ID] = true
	}
	for _, o := range w.open {
		kept[o.ID] = true
	}
	w.outages = slices.DeleteFunc(w.outages, func(o *outage) bool {
		needed := o.followed() || slices.ContainsFunc(o.stops, func(s stop) bool { return kept[s.retirementID] })
		return !needed && now.Sub(o.since) > followFor
	})
}
