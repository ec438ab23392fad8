package retire

import (
	"fmt"
	"time"
	"unique"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
)

// startTolerance is how far a start may move before the owners of the node's pods are told the new time.
const startTolerance = 15 * time.Minute

// ownerNotices gives each pod that a planned retirement will move one EvictionPlanned event, and another
// if that turns out to be wrong. It makes no request. The zero value has told nobody.
//
// A new leader sends all of the events again. They have the same IDs then, so each is stored only once.
type ownerNotices struct {
	// node is the Node whose pods were read last.
	node *fleet.Node
	pods []plannedPod

	// told is what the pods were told last. postponed means that they have since been told that it no longer holds.
	told      plannedEviction
	postponed bool
	// idUses counts how often each ID has been wanted, because a start can move away and come back.
	idUses map[string]int
}

type plannedEviction struct {
	id     string
	kind   fleet.Kind
	source fleet.Source
	start  time.Time
}

// plannedPod is kept for an hour for each pod of many nodes, so it is small.
type plannedPod struct {
	namespace, name, uid string
	// advice is the same for most pods.
	advice unique.Handle[string]
	// told is the ID of the last eviction that it has been told of, or empty.
	told string
}

// read takes a new list of the pods that the drain would remove.
func (o *ownerNotices) read(n *node, latest *fleet.Node, pods []fleet.Pod, workloads fleet.Workloads) {
	told := map[string]string{}
	for _, pod := range o.pods {
		told[pod.uid] = pod.told
	}
	policy := n.settings.For(latest)
	node := drain.SurveyedNode{Name: n.name, StartFirst: policy.StartFirst, DrainTimeout: policy.DrainTimeout, CordonAhead: policy.CordonAhead}
	o.node, o.pods = latest, make([]plannedPod, 0, len(pods))
	for _, pod := range pods {
		if !pod.Terminating() {
			advice := unique.Make(drain.AdviseOwner(pod, node, workloads, n.now()))
			o.pods = append(o.pods, plannedPod{namespace: pod.Namespace, name: pod.Name, uid: pod.UID, advice: advice, told: told[pod.UID]})
		}
	}
}

// tell emits the events that the node's orders call for. It returns when it has to be called again, which may be zero.
func (o *ownerNotices) tell(n *node) time.Time {
	latest := n.nodes.Node(n.name)
	switch {
	case o.node == nil || latest == nil || latest.UID != o.node.UID || latest.Removing:
		*o = ownerNotices{}
		return time.Time{}
	case n.orders.Announce:
		o.announce(n)
		return time.Time{}
	case o.told.id == "" || n.orders.StartNow:
		return time.Time{}
	}
	// If the start has moved by no more than startTolerance, it is within PREPARE_AHEAD again by this time.
	certain := o.told.start.Add(startTolerance - max(n.settings.For(latest).PrepareAhead, startTolerance))
	if n.now().Before(certain) {
		return certain
	}
	o.postpone(n)
	// Until the old start has passed it may come back, and its ID must not be used again then.
	if forget := o.told.start.Add(2 * startTolerance); n.now().Before(forget) {
		return forget
	}
	return time.Time{}
}

// announce tells the pods that do not know the start yet.
func (o *ownerNotices) announce(n *node) {
	order := &n.orders.Entry
	if !o.stillHolds(order.Start, n.now()) {
		// The stored start is the same for every leader, while their forecasts may differ a little.
		around := order.Start
		if near(order.Plan.Start, order.Start) {
			around = order.Plan.Start
		}
		o.told.id, o.told.start, o.postponed = o.newID(around), order.Start, false
	}
	o.told.kind, o.told.source = order.Kind, order.Source
	planned := fmt.Sprintf("This pod will be evicted at about %s. Its node %s is retired then, because %s. ", o.formatTime(n, order.Start), n.name, order.Kind.Why())
	messages := map[string]string{} // Equal messages share their memory while they wait to be written.
	for i := range o.pods {
		pod := &o.pods[i]
		if pod.told == o.told.id {
			continue
		}
		message := planned + pod.advice.Value()
		if pod.told != "" {
			message = "The plan has changed. " + message
		}
		if messages[message] == "" {
			messages[message] = message
		}
		pod.told = o.told.id
		o.emit(n, pod, fleet.Event{ID: o.told.id, Start: order.Start, Message: messages[message]})
	}
}

// stillHolds reports whether the time that the pods were told is right for this start. A node that is
// overdue and is expected to go at any moment has a new start in each plan, which tells nobody anything new.
func (o *ownerNotices) stillHolds(start, now time.Time) bool {
	if o.postponed || o.told.id == "" {
		return false
	}
	return near(o.told.start, start) || near(fleet.Latest(o.told.start, now), fleet.Latest(start, now))
}

func near(a, b time.Time) bool { return a.Sub(b).Abs() <= startTolerance }

func (o *ownerNotices) newID(start time.Time) string {
	if o.idUses == nil {
		o.idUses = map[string]int{}
	}
	id := start.UTC().Truncate(startTolerance).Format(time.RFC3339)
	o.idUses[id]++
	return fmt.Sprintf("%s/%d", id, o.idUses[id])
}

// postpone tells the pods, once, that the start which they know no longer holds.
func (o *ownerNotices) postpone(n *node) {
	if o.postponed {
		return
	}
	o.postponed = true
	message := fmt.Sprintf("The plan has changed. The eviction of this pod at about %s is postponed or cancelled. Another Event will give the new time when that is near.",
		o.formatTime(n, o.told.start))
	for i := range o.pods {
		if o.pods[i].told != "" {
			o.emit(n, &o.pods[i], fleet.Event{ID: o.told.id + "/postponed", Message: message})
		}
	}
}

func (o *ownerNotices) formatTime(n *node, t time.Time) string {
	return input.FormatTime(t, n.settings.For(o.node).Calendar.Location())
}

func (o *ownerNotices) emit(n *node, pod *plannedPod, e fleet.Event) {
	e.Reason, e.Kind, e.Source = fleet.ReasonEvictionPlanned, o.told.kind, o.told.source
	e.Pod = &fleet.Pod{Namespace: pod.namespace, Name: pod.name, UID: pod.uid}
	n.events.Emit(o.node, e)
}
