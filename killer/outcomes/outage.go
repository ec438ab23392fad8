package outcomes

import (
	"fmt"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// followFor is how long an outage is followed.
	followFor = time.Hour
	// firstReadWithin is how long a new leader waits for the pods of an outage that is older than followFor.
	firstReadWithin = time.Minute
	// showsWithin is how long a pod that has stopped can still look as if it runs. That takes
	// longest if it stopped with its VM, because its Node stays Ready for about a minute.
	showsWithin = 2 * time.Minute
	// accuracy is how far the length of an outage may be from what a client sees.
	accuracy = 2 * time.Second
)

// stop is a Ready pod that a retirement has stopped.
type stop struct {
	retirementID string
	pod          string // namespace/name
	uid          string // empty if the stop was read from the ledger
	at           time.Time
	// node is set if its VM may have been deleted and the stop was read from the ledger, which names only one of the pods that ran there.
	node string
	// showsBy is the time from which a pod that still runs was not stopped after all.
	showsBy time.Time
	// hookCompleted is when we let the cloud stop its VM, if a lifecycle hook held that.
	hookCompleted time.Time
	// shownUnready means that the last sight did not have the pod, or had it as not Ready.
	shownUnready bool
}

// sight is what was seen of a workload at one moment.
type sight struct {
	now time.Time
	// read is false if its pods are not known. serving are those that get requests, if they have not been stopped.
	read    bool
	serving []fleet.Replica
	wanted  bool
	// pods are all of its pods.
	pods []fleet.Replica
	// stranded are the pods that nothing has told to stop, and whose Node is not Ready.
	stranded []fleet.Replica
	// behind means that a pod is Ready on a Node that is gone, so the pods may be shown as they were some time ago.
	behind bool
	// stopped has the UIDs of all pods that have been stopped within showsWithin, whether or not an outage followed.
	stopped map[string]time.Time
	// vmDeleted reports whether the cloud has accepted the deletion of a node's VM. Unlike stopped, it includes the work of earlier leaders.
	vmDeleted func(node string) bool
}

// state is what the last sight has shown.
type state int

const (
	unread state = iota
	// lingering means that only terminating pods serve.
	lingering
	// stopping means that no pod serves, although one that was stopped still looks as if it runs.
	stopping
	down
	// avoided means that there was no outage.
	avoided
	over
)

// outage follows one workload from the stop of a pod until another pod is Ready. It may turn out that there was no outage.
type outage struct {
	workload fleet.WorkloadID
	stops    []stop // the latest last
	state    state
	// followedSince is when this process began to follow it.
	followedSince time.Time
	// lastServed and lastDown are the last times at which it was known to be lingering, and down.
	lastServed, lastDown time.Time
	// lingersUntil is when the pods that linger get SIGTERM, if that is known.
	lingersUntil time.Time
	// readyAgain is when another pod became Ready, if that pod has since been stopped too.
	readyAgain time.Time
	// presumedStopped are the UIDs of the pods that looked as if they had run throughout, at the last sight.
	presumedStopped []string
	// discounted means that the last sight had a pod that became Ready during the outage, on a VM that is being deleted.
	discounted bool
	// unwanted means that the workload has wanted no pods from the start on. Such an outage is not reported.
	unwanted bool

	// These are as in fleet.Disruption.
	since      time.Time
	seconds    int
	endUnknown bool
	// unposted means that it is over, and that the webhook has yet to be sent.
	unposted bool
}

func (o *outage) followed() bool { return o.state != avoided && o.state != over }

// start is when the last pod stopped serving, as far as is known.
func (o *outage) start() time.Time {
	start := o.lastServed
	for _, s := range o.stops {
		start = fleet.Latest(start, s.at)
	}
	return start
}

// add adds a stop, in place of any earlier one of that pod.
func (o *outage) add(s stop) {
	o.stops = slices.DeleteFunc(o.stops, func(earlier stop) bool { return earlier.pod == s.pod })
	o.stops = append(o.stops, s)
	o.since = o.start()
}

// endsWith notes that a pod which is being stopped has ended the outage, if it became Ready after the others had stopped.
// The outage may already have this stop, because the ledger does not tell a new leader which stops belong together.
func (o *outage) endsWith(pod string, ready time.Time) (ends bool) {
	earlier := *o
	earlier.stops = slices.DeleteFunc(slices.Clone(o.stops), func(s stop) bool { return s.pod == pod && !s.at.Before(ready) })
	if len(earlier.stops) == 0 || !ready.After(earlier.start()) {
		return false
	}
	o.stops, o.readyAgain = earlier.stops, ready
	return true
}

// isOf reports whether a Ready pod of the workload is the one that was stopped.
func (s stop) isOf(namespace string, r fleet.Replica) bool {
	if s.uid != "" {
		return s.uid == r.UID
	}
	if s.node != "" && s.node == r.Node && !r.ReadySince.After(s.at) {
		return true
	}
	// A StatefulSet's next pod has the same name, and may have been created before the watch showed that the last had gone.
	existed := r.Created.Before(s.at.Add(-showsWithin)) || !r.ReadySince.After(s.at)
	return s.pod == namespace+"/"+r.Name && existed
}

// observe moves the outage to the state that a sight shows.
func (o *outage) observe(s sight) {
	// If the last sight has shown the pods, whatever has changed since then has changed just now.
	watched := o.state != unread
	// A pod on a VM that is being deleted does not count. If that deletion fails, the pod has served since it became Ready.
	wasDiscounted := o.discounted
	o.discounted = slices.ContainsFunc(s.serving, func(r fleet.Replica) bool { return s.vmDeleted(r.Node) && r.ReadySince.After(o.start()) })
	if o.state == lingering {
		o.lastServed = fleet.Earliest(s.now, o.lingersUntil)
	}
	if o.state == down {
		o.lastDown = s.now
	}
	o.forgetEarlySights(s)
	o.notePresumedStopped(s)
	o.dropStopsWithoutEffect(s)
	o.noteLaterStops(s)
	s.serving, o.lingersUntil = stillServing(s)
	next, ready := o.classify(s)
	if next == lingering {
		o.lastServed = s.now
	}
	start, seenDown := o.start(), !o.lastDown.IsZero()
	// A new leader counts from since. While the start keeps moving, that follows in steps, because each is a write.
	if next != lingering || start.Sub(o.since) >= outagePoll {
		o.since = start
	}

	// Until the pods have been read, one may have served throughout.
	recovered := !ready.IsZero() && (s.read || seenDown)
	expired := s.now.Sub(start) >= followFor && (s.read || s.now.Sub(o.followedSince) >= firstReadWithin)
	justBegun := s.now.Sub(start) < accuracy
	o.unwanted = !s.wanted && !seenDown && (justBegun || o.unwanted)
	switch {
	case len(o.stops) == 0,
		recovered && !seenDown && !ready.After(start),
		o.unwanted && !justBegun:
		o.state = avoided
	case o.unwanted:
		o.state = unread // a ReplicaSet with no Deployment may be about to create a pod
	case recovered && (!watched || wasDiscounted && !o.discounted):
		o.end(ready)
	case recovered, !s.wanted && watched:
		o.end(s.now)
	case !s.wanted:
		o.giveUp()
	default:
		o.state = next
		if next == down {
			o.lastDown = s.now
		}
		if expired {
			o.giveUp()
		}
	}
}

// stillServing leaves out the pods whose preStop sleep has ended, because a kubelet reports only seconds later that they have stopped.
// It also returns when the sleep of the other terminating pods ends, or zero if that is not known for each.
func stillServing(s sight) (serving []fleet.Replica, until time.Time) {
	known := true
	for _, r := range s.serving {
		stopped, byUs := s.stopped[r.UID]
		end := stopped.Add(r.Sleep)
		sleeps := r.Terminating && byUs && r.Sleep > 0
		if sleeps && !s.now.Before(end) {
			continue
		}
		serving = append(serving, r)
		known = known && (sleeps || !r.Terminating)
		if sleeps {
			until = fleet.Latest(until, end)
		}
	}
	if !known {
		return serving, time.Time{}
	}
	return serving, until
}

// forgetEarlySights forgets that the workload was seen down, if the watch shows only now
// that a pod was Ready before it was stopped. The earlier sights were then from before the stop.
func (o *outage) forgetEarlySights(s sight) {
	if !s.read {
		return
	}
	for i, own := range o.stops {
		wasReady := slices.ContainsFunc(s.pods, func(r fleet.Replica) bool {
			return own.isOf(o.workload.Namespace, r) && r.Ready() && !r.ReadySince.After(own.at)
		})
		if wasReady && own.shownUnready {
			o.lastDown = time.Time{}
		}
		o.stops[i].shownUnready = !wasReady
	}
}

// notePresumedStopped remembers the pods that have served throughout, unless they have stopped with their VM.
func (o *outage) notePresumedStopped(s sight) {
	o.presumedStopped = nil
	for _, r := range s.serving {
		if o.lastDown.IsZero() && !r.Terminating && !r.ReadySince.After(o.start()) {
			o.presumedStopped = append(o.presumedStopped, r.UID)
		}
	}
}

// dropStopsWithoutEffect forgets the stops of pods that still run.
func (o *outage) dropStopsWithoutEffect(s sight) {
	o.stops = slices.DeleteFunc(o.stops, func(stopped stop) bool {
		runs := func(r fleet.Replica) bool { return !r.Terminating && stopped.isOf(o.workload.Namespace, r) }
		return !s.now.Before(stopped.showsBy) && slices.ContainsFunc(s.serving, runs)
	})
}

// doubtStop has a pod's stop forgotten as soon as the pod is seen to run.
func (o *outage) doubtStop(uid string) {
	for i, s := range o.stops {
		if s.uid == uid {
			o.stops[i].showsBy = time.Time{}
		}
	}
}

// noteLaterStops moves the start past the stops of other pods that served until then,
// and past the completion of a lifecycle hook if a pod turns out to have stopped only with its VM.
func (o *outage) noteLaterStops(s sight) {
	for _, r := range s.serving {
		if o.lastDown.IsZero() && !r.ReadySince.After(o.start()) {
			o.lastServed = fleet.Latest(o.lastServed, s.stopped[r.UID])
		}
	}
	for _, own := range o.stops {
		// A StatefulSet's next pod has the same name, and may have no node yet.
		isOwn := func(r fleet.Replica) bool {
			return own.isOf(o.workload.Namespace, r) && r.Node != "" && r.Created.Before(own.at)
		}
		if o.lastDown.IsZero() && slices.ContainsFunc(s.stranded, isOwn) {
			o.lastServed = fleet.Latest(o.lastServed, own.hookCompleted)
		}
	}
}

// sharesVM reports whether a pod has become Ready beside a stopped one that still runs. Their VM has then not stopped yet, and takes both with it.
func (o *outage) sharesVM(r fleet.Replica, s sight) bool {
	return r.ReadySince.After(o.start()) && slices.ContainsFunc(s.serving, func(other fleet.Replica) bool {
		return other.Node == r.Node && !other.Terminating && o.hasStopped(other)
	})
}

func (o *outage) hasStopped(r fleet.Replica) bool {
	return slices.ContainsFunc(o.stops, func(own stop) bool { return own.isOf(o.workload.Namespace, r) })
}

// classify returns when the first other pod became Ready, or zero and the state of a workload that has no such pod.
func (o *outage) classify(s sight) (_ state, ready time.Time) {
	var lingers, looksRunning bool
	ready = o.readyAgain
	for _, r := range s.serving {
		_, stoppedLately := s.stopped[r.UID]
		partOfOutage := o.hasStopped(r) || o.sharesVM(r, s)
		stopped := stoppedLately || partOfOutage
		servedThroughout := o.lastDown.IsZero() && (partOfOutage || !r.ReadySince.After(o.start()))
		switch {
		case s.vmDeleted(r.Node), stopped && (!r.Terminating || !o.lastDown.IsZero()):
			looksRunning = true
		case r.Terminating && servedThroughout:
			lingers = true
		default:
			ready = fleet.Earliest(ready, r.ReadySince, s.now) // a node's clock may be ahead of ours
		}
	}
	switch {
	case !s.read:
		return unread, ready
	case lingers:
		return lingering, ready
	case looksRunning, s.behind:
		return stopping, ready
	}
	return down, ready
}

func (o *outage) end(at time.Time) {
	o.state = over
	o.seconds = max(1, int(at.Sub(o.since).Round(time.Second)/time.Second))
}

// giveUp ends the outage with the time for which it was seen, if it was seen at all.
func (o *outage) giveUp() {
	o.state, o.endUnknown = over, true
	if !o.lastDown.IsZero() {
		o.end(o.lastDown)
	}
}

// entries returns, by retirement, what the outage adds to its outcome.
func (o *outage) entries() map[string]fleet.Disruption {
	if o.state == avoided || o.unwanted {
		return nil
	}
	entries := map[string]fleet.Disruption{}
	for _, s := range o.stops {
		entries[s.retirementID] = fleet.Disruption{
			Reason: fleet.ReasonWorkloadDown, Block: fleet.Block{Pod: s.pod}, Workload: o.workload,
			Since: o.since, Seconds: o.seconds, EndUnknown: o.endUnknown,
		}
	}
	return entries
}

// involves reports whether a retirement has stopped one of the pods.
func (o *outage) involves(retirementID string) bool {
	return slices.ContainsFunc(o.stops, func(s stop) bool { return s.retirementID == retirementID })
}

// lastRetirement is the ID of the retirement that has stopped the last pod. The outage's one event names its node.
func (o *outage) lastRetirement() string { return o.stops[len(o.stops)-1].retirementID }

// id is the same whichever leader reports the outage.
func (o *outage) id() string {
	return fmt.Sprintf("%s/%s/%s/%s/%d", o.lastRetirement(), o.workload.Namespace, o.workload.Kind, o.workload.Name, o.since.Unix())
}
