package retire

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// expectTimeout is the longest that a pod or an uncordon waits for the ledger.
	expectTimeout = 2 * time.Second
	// urgentExpectTimeout is the same on a VM that is going now.
	urgentExpectTimeout = 250 * time.Millisecond
)

// outcome is what a retirement's result needs, besides what is stored on the Node. The Node
// can go at any time, so the ledger has the result that is expected so far, and a new leader starts from that.
type outcome struct {
	id string
	// instance is the VM that the Node named when the retirement began. The next VM may take over the Node before the retirement ends.
	instance string
	// pods are those that the drain has found on the node. podsUnknown means that there may have been more.
	pods        []string
	podsUnknown bool
	// risked are, by pod, the disruptions that our requests cause if they take effect.
	risked map[string][]fleet.Disruption
}

// follow makes n.outcome that of the node's retirement, or of none. If an earlier leader was
// killed before it could record the effect of its requests, follow finds that out from the pods.
func (n *node) follow(ctx context.Context) {
	id := ""
	if n.Node != nil && n.Phase() != fleet.Waiting {
		id = n.RetirementID()
	}
	if id == n.outcome.id {
		return
	}
	n.outcomes.Abandon(n.outcome.id)
	// Risks that belong to no retirement are those of an interruption that has evicted pods before its cordon.
	if n.outcome.id != "" {
		clear(n.outcome.risked)
	}
	expected := n.outcomes.Expected(id)
	n.outcome = outcome{id: id, pods: expected.Pods, podsUnknown: expected.PodsUnknown, risked: n.outcome.risked}
	if id == "" {
		return
	}
	stored := n.State.Retirement
	n.outcome.instance = cmp.Or(expected.Instance, n.InstanceID)
	n.outcome.add(stored.Pods...)
	unconfirmed := slices.DeleteFunc(slices.Clone(expected.Disruptions), func(d fleet.Disruption) bool {
		// Lost data is never stored, because it follows from the result.
		return slices.Contains(stored.Disruptions, d) || d.Reason == fleet.ReasonLocalData
	})
	if len(unconfirmed) == 0 {
		return
	}
	// If the pods cannot be read, none counts as running, so that the result is not wrongly clean.
	pods, _ := n.pods.WatchPods(ctx, n.name)
	// Nor does a pod that came later, because a StatefulSet's new pod has the name of the one that was stopped.
	pods = slices.DeleteFunc(slices.Clone(pods), func(p fleet.Pod) bool { return p.Created.After(stored.Started) })
	for _, d := range unconfirmed {
		if !runs(pods, d.Pod) {
			n.disrupted("The last leader stopped before it could report this"+describeDisruptions([]fleet.Disruption{d}), d)
		}
	}
}

func runs(pods []fleet.Pod, key string) bool {
	return slices.ContainsFunc(pods, func(p fleet.Pod) bool { return p.Key() == key && !p.Terminating() })
}

func (o *outcome) add(pods ...string) {
	for _, pod := range pods {
		if !slices.Contains(o.pods, pod) {
			o.pods = append(slices.Clip(o.pods), pod)
		}
	}
}

// ranOn returns the names of those of a node's pods that move or stop when it goes.
func ranOn(pods []fleet.Pod) (keys []string) {
	for _, pod := range pods {
		if !pod.StaysOnNode && !pod.Finished {
			keys = append(keys, pod.Key())
		}
	}
	return keys
}

// ended returns the event that reports the retirement's result.
func (n *node) ended(result fleet.Result, message string) fleet.Event {
	return n.endedWith(result, message, n.progress().Disruptions)
}

func (n *node) endedWith(result fleet.Result, message string, disruptions []fleet.Disruption) fleet.Event {
	if result == fleet.Recycled {
		message, disruptions = withLostData(message, disruptions, n.State.LocalVolumes)
	}
	e := n.event(fleet.ReasonEnded, message+describeDisruptions(disruptions))
	e.Node = n.Node // it has the VM that was retired, and a later version may not
	if !n.State.VM.Known() && n.outcome.instance != "" {
		e.Node = new(*n.Node)
		e.Node.InstanceID = n.outcome.instance
	}
	e.OutcomeID, e.Result, e.Took = n.RetirementID(), result, n.now().Sub(e.Start)
	// A retirement that disturbed a workload is never reported as a clean success.
	e.Disruptions, e.Warning = disruptions, result == fleet.Failed || len(disruptions) > 0
	if (result == fleet.Recycled || result == fleet.Drained) && len(withReason(disruptions, fleet.ReasonPodsNotDrained)) > 0 {
		e.Result = fleet.Undrained
	}
	all := n.outcome
	all.add(n.stopped...)
	e.Pods, e.PodsUnknown = all.pods, all.podsUnknown
	return e
}

// forgetRunningPods leaves only the pods that have moved, for a retirement after which the others go on running.
func (n *node) forgetRunningPods(ctx context.Context) {
	pods, err := n.pods.WatchPods(ctx, n.name)
	n.outcome.podsUnknown = n.outcome.podsUnknown || err != nil
	n.outcome.pods = slices.DeleteFunc(slices.Clone(n.outcome.pods), func(pod string) bool { return err != nil || runs(pods, pod) })
}

// mayBeDown has the outcomes find out whether a pod that has stopped leaves its workload with no Ready pod.
func (n *node) mayBeDown(pod fleet.Pod, stopped time.Time) {
	n.lastPods = append(slices.Clip(n.lastPods), lastPod{pod, stopped})
	n.observeLastPods()
}

// observeLastPods passes lastPods on, as soon as there is a retirement whose outcome they can belong to.
func (n *node) observeLastPods() {
	if n.outcome.id == "" {
		return
	}
	for _, pod := range n.lastPods {
		n.outcomes.PodStopped(n.outcome.id, pod.Pod, pod.stopped)
	}
	n.lastPods = nil
}

// expectUnseenEnd sets what to report if the Node goes from here on, and no controller sees it.
func (n *node) expectUnseenEnd() {
	if n.outcome.id == "" {
		return
	}
	defer n.observeLastPods() // an outage is stored with the expected outcome, so that comes first
	progress := n.progress()
	if progress.RequestID != "" {
		n.expect(n.ended(fleet.Recycled, "Recycled: the VM is deleted"), n.ProviderID)
		return
	}
	disruptions := progress.Disruptions
	for _, pod := range slices.Sorted(maps.Keys(n.outcome.risked)) {
		disruptions = withDisruptions(disruptions, n.outcome.risked[pod])
	}
	n.expect(n.endedWith(fleet.Vanished, "Retirement ended: someone else removed the node, or our state on it", disruptions), "")
}

func (n *node) expect(end fleet.Event, deletes string) {
	o, _ := end.Outcome()
	n.outcomes.Expect(fleet.Expected{Outcome: o, Deletes: deletes})
}

// awaitExpected gives the ledger a moment to store what is expected. If it does not, it
// is tried again in the background, and the retirement goes on.
func (n *node) awaitExpected(ctx context.Context) {
	timeout := expectTimeout
	if _, urgent := n.urgentNotice(); urgent || n.progress().Kind.Immediate() {
		timeout = urgentExpectTimeout
	}
	bounded, cancel := n.withTimeout(ctx, timeout)
	defer cancel()
	_ = n.outcomes.Await(bounded, n.outcome.id)
}
