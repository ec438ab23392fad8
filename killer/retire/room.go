package retire

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/killer/events"
)

const (
	// stockOutPoll is how often the cloud is asked why the extra VM of a surge has not come.
	stockOutPoll = 15 * time.Second
	// freeRoomTimeout is the longest that evictions wait for the deletion of their placeholders.
	freeRoomTimeout = 2 * time.Second
)

// drainRoom is what a drain knows of the room for its pods, and what it does to get more.
type drainRoom struct {
	surge surge

	// seen has, by pod UID, the last that was seen of each placeholder. They are deleted during the drain.
	seen map[string]fleet.Placeholder
	// freed has the pods whose placeholders we have deleted.
	freed    map[string]bool
	replacer replacer
	// refused means that no placeholder may be created.
	refused bool
	// expendable means that pods run which a real pod can preempt and a placeholder cannot.
	expendable, expendableRead bool
	// stockOut is the cloud's reason why the extra VM has not come.
	stockOut     string
	stockOutRead time.Time
}

func newDrainRoom(o *Options) drainRoom {
	return drainRoom{surge: newSurge(o), seen: map[string]fleet.Placeholder{}, freed: map[string]bool{}}
}

// besideKarpenter reports whether a real pod may get a node from Karpenter, which adds none for a placeholder.
func besideKarpenter(n *node) bool {
	return slices.ContainsFunc(n.nodes.Snapshot().Nodes, func(other *fleet.Node) bool { return other.Karpenter })
}

// noRoomSince returns when the first of the placeholders was created that show a lack of room, or zero.
func noRoomSince(n *node, placeholders []fleet.Placeholder) (since time.Time) {
	for _, p := range placeholders {
		if p.Unschedulable {
			since = fleet.Earliest(since, p.Created)
		}
	}
	if since.IsZero() || besideKarpenter(n) {
		return time.Time{}
	}
	return since
}

// read looks at the placeholders, and if one has no node, at what else decides whether there is room.
func (r *drainRoom) read(ctx context.Context, n *node, pods, noCopy []fleet.Pod, hasShortage bool) {
	bounded, cancel := n.withTimeout(ctx, workloadsTimeout)
	defer cancel()
	n.retrying(ctx, "get room for its pods", r.makeMissing(bounded, n, pods, noCopy))
	for _, p := range n.room.Placeholders(n.name) {
		if p.Problem == "" {
			r.seen[p.For] = p
		}
	}
	unplaced := slices.ContainsFunc(pods, func(pod fleet.Pod) bool { return r.seen[pod.UID].Unschedulable })
	if unplaced && !r.expendableRead {
		var err error
		r.expendable, err = n.workloads.HasExpendablePods(bounded)
		r.expendableRead = err == nil || fleet.Permanent(err)
		n.retrying(ctx, "look for pods of a negative priority", err)
	}
	if (unplaced || hasShortage) && n.now().Sub(r.stockOutRead) >= stockOutPoll {
		r.stockOutRead = n.now()
		why, err := r.surge.failure(bounded, n.Node)
		if err == nil {
			r.stockOut = why
		} else if !fleet.Permanent(err) {
			n.retrying(ctx, "ask why its extra VM has not come", err)
		}
	}
}

// makeMissing makes a placeholder for each pod whose own no longer proves any room, because it was preempted or its node
// takes no pods. A drain may also have begun with no wait for room. Then the pods in noCopy get their first.
func (r *drainRoom) makeMissing(ctx context.Context, n *node, pods, noCopy []fleet.Pod) error {
	if r.refused || n.Karpenter || !n.settings.For(n.Node).MakeRoom {
		return nil
	}
	current := n.room.Placeholders(n.name)
	missing := slices.DeleteFunc(drain.PodsToMakeRoomFor(pods), func(pod fleet.Pod) bool {
		_, had := r.seen[pod.UID]
		wanted := had || slices.ContainsFunc(noCopy, func(other fleet.Pod) bool { return other.UID == pod.UID })
		return !wanted || pod.Detached || r.freed[pod.UID] || slices.ContainsFunc(current, func(p fleet.Placeholder) bool { return p.For == pod.UID && p.Problem == "" })
	})
	var err error
	if due, _ := r.replacer.due(n, n.Node, missing, current); len(due) > 0 {
		err = n.room.MakeRoom(ctx, n.Node, due)
		r.replacer.record(due, err)
	}
	if fleet.Permanent(err) {
		n.events.Skipped(n.Node, fleet.ReasonNoRoom, "placeholders (MAKE_ROOM)", err)
		r.refused, err = true, nil
	}
	// Until the new one shows, the pod counts as having one that the scheduler has not looked at.
	for _, pod := range missing {
		if r.seen[pod.UID].Unschedulable {
			continue
		}
		r.seen[pod.UID] = fleet.Placeholder{For: pod.UID, Created: n.now()}
		if r.refused {
			delete(r.seen, pod.UID)
		}
	}
	return err
}

// believed returns the placeholders, without the failures that say nothing about a real pod. If an
// earlier attempt has taken a workload down and found no room, anything but proof of room counts as a failure.
func (r *drainRoom) believed(n *node, pods []fleet.Pod) map[string]fleet.Placeholder {
	believed := maps.Clone(r.seen)
	failed := func(_ string, p fleet.Placeholder) bool { return p.Unschedulable }
	anyFailed := slices.ContainsFunc(pods, func(pod fleet.Pod) bool { return believed[pod.UID].Unschedulable })
	if anyFailed && (r.expendable || besideKarpenter(n)) {
		maps.DeleteFunc(believed, failed)
	}
	earlier := n.State.FailedAttempt
	if earlier == nil || earlier.Request != n.Request.ID {
		return believed
	}
	for _, pod := range pods {
		p := r.seen[pod.UID]
		if slices.Contains(earlier.NoRoomFor, pod.Workload) && (!p.Placed || pod.Constrained) {
			believed[pod.UID] = fleet.Placeholder{For: pod.UID, Created: earlier.At, Unschedulable: true, Why: p.Why}
		}
	}
	return believed
}

// free deletes the placeholders of the pods that have left or are about to. A real pod
// pushes a placeholder out only if it fits nowhere else, so it has to find the room free.
func (r *drainRoom) free(ctx context.Context, n *node, pods []fleet.Pod, requests []drain.Request) {
	for _, request := range requests {
		if request.Detach || request.Delete || request.Evict && request.PDBAllows {
			r.freed[request.Pod.UID] = true
		}
	}
	keep := slices.DeleteFunc(slices.Clone(pods), func(pod fleet.Pod) bool { return pod.Terminating() || pod.Detached || r.freed[pod.UID] })
	bounded, cancel := n.withTimeout(ctx, freeRoomTimeout)
	defer cancel()
	n.retrying(ctx, "delete its placeholders", n.room.FreeRoom(bounded, n.name, keep))
}

// holdAgain lets a pod that stays after all get a new placeholder, because another pod may have taken the room that was freed for it.
func (r *drainRoom) holdAgain(pod fleet.Pod) {
	delete(r.freed, pod.UID)
	r.replacer.deletedByUs(pod)
}

// addVM gives the node's group one more VM under SURGE. It reports whether it has done that now, and when to call it again.
func (r *drainRoom) addVM(ctx context.Context, n *node, terms plan.Terms, shortages []drain.Shortage) (added bool, again time.Time) {
	if len(shortages) == 0 || r.surge.done || !terms.Release || !n.settings.For(n.Node).Surge {
		return false, time.Time{}
	}
	if due := firstShortage(shortages).Add(surgeAfter); n.now().Before(due) {
		return false, due
	}
	progress := n.progress()
	hadSurge := r.surge.recordOf(n.Node) != nil
	entry := plan.Entry{Node: n.Node, Kind: progress.Kind, Source: progress.Source, NoticeID: progress.NoticeID, Start: progress.Started, Deadline: progress.For}
	n.retrying(ctx, "get room for its pods", r.surge.addVM(ctx, n, &entry))
	return !hadSurge && r.surge.recordOf(n.Node) != nil, time.Time{}
}

func firstShortage(shortages []drain.Shortage) (since time.Time) {
	for _, s := range shortages {
		since = fleet.Earliest(since, s.Since)
	}
	return since
}

// warn reports the pods that have no room, once an autoscaler has had its time or the wait ends.
func (r *drainRoom) warn(n *node, terms plan.Terms, step drain.Step) {
	ends := step.End == drain.NoRoom || step.KeepsSelf || slices.ContainsFunc(step.Requests, func(r drain.Request) bool { return r.NoRoom })
	waited := n.now().Sub(fleet.Earliest(terms.NoRoomSince, firstShortage(step.Shortages))) >= drain.NewNodeTime
	// The scheduler calls a pod unschedulable for a moment, before it preempts another for it.
	certain := n.now().Sub(firstShortage(step.Shortages)) >= surgeAfter
	if len(step.Shortages) == 0 || !ends && (!waited || !certain) {
		return
	}
	var pods []fleet.Disruption
	for _, s := range step.Shortages {
		if n.events.IsNew(events.Key{What: "no room for pod " + s.Pod, Subject: n.RetirementID()}) {
			pods = append(pods, fleet.Disruption{Reason: fleet.ReasonNoRoom, Block: fleet.Block{Pod: s.Pod}, Workload: s.Workload})
		}
	}
	if len(pods) == 0 {
		return
	}
	message := "No other node has room for " + podNames(pods) + ". "
	if why := step.Shortages[0].Why; why != "" {
		message += "The scheduler says: " + strings.TrimRight(why, ". ") + ". "
	}
	then := "The node waits, unless you run `node-recycler recycle --force` for it"
	if terms.MustFinish {
		then = "The drain cannot be put off, so without room these workloads may be down until this node is replaced"
	}
	e := n.event(fleet.ReasonNoRoom, message+r.advice(n, terms)+". "+then)
	e.Warning, e.Disruptions = true, pods
	n.emit(e)
}

// advice says what would give the node's pods room, in this cloud and under these settings.
func (r *drainRoom) advice(n *node, terms plan.Terms) string {
	_, noSurge := r.surge.cloud(n.Cloud())
	switch {
	case r.stockOut != "":
		return "SURGE could not get one more VM, and the cloud says: " + r.stockOut + ". Add capacity in another zone or of another machine type"
	case n.Karpenter:
		return "Check the limits and the requirements of Karpenter's NodePools"
	case n.Cloud() == "aws":
		return "Add a node to its Auto Scaling group, or raise the group's maximum size so that an autoscaler can"
	case noSurge != nil || !terms.Release:
		return "Add a node, or let an autoscaler add one"
	case !n.settings.For(n.Node).Surge:
		return "Add a node, let an autoscaler add one, or set SURGE"
	case r.surge.recordOf(n.Node) == nil:
		return "SURGE could not add a VM, and an earlier warning says why. Add a node"
	}
	return "The one VM that SURGE adds, in this node's zone, has not given them room. Add a node that suits them"
}
