package plan

import (
	"slices"
	"time"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
)

// minReadyTime is how long the DaemonSet pods of a new node have to be Ready. In that time
// Kubernetes creates the pods that are still missing, a kubelet that has taken over a Node
// corrects the status of the old pods, and a container that crashes at its start does so.
const minReadyTime = 10 * time.Second

// PendingReplacement is a new node that does not count as a replacement yet, and the record that it may count for.
type PendingReplacement struct {
	Node   *fleet.Node
	Record fleet.Replacement
}

// PendingReplacements returns the nodes that could replace a deleted VM and do not count yet.
func PendingReplacements(records []fleet.Replacement, nodes []*fleet.Node) (pending []PendingReplacement) {
	var open []fleet.Replacement
	taken := map[string]bool{}
	for _, r := range records {
		switch n := Named(nodes, r.Node); {
		case r.By != "":
			taken[r.By] = true
		case backUnderItsName(r, n):
			pending, taken[n.UID] = append(pending, PendingReplacement{n, r}), true
		default:
			open = append(open, r)
		}
	}
	if len(open) == 0 {
		return pending
	}
	for _, n := range createdSince(nodes, open) {
		i := slices.IndexFunc(open, func(r fleet.Replacement) bool { return couldReplace(r, n) })
		if i < 0 || taken[n.UID] || onlyFinalizersLeft(n) {
			continue
		}
		// The record goes to the end of the list, so that the next node is paired with another one.
		r := open[i]
		pending, open = append(pending, PendingReplacement{n, r}), append(slices.Delete(open, i, i+1), r)
	}
	return pending
}

// NodeProblem says why the Node shows that it cannot run the old node's pods, or returns "".
func (r PendingReplacement) NodeProblem() string {
	n, old := r.Node, r.Record.Old
	switch {
	case !n.Ready:
		return "node " + n.Name + " is not Ready"
	case n.NetworkUnavailable:
		return "node " + n.Name + " has the condition NetworkUnavailable"
	case old == nil:
		return ""
	}
	if taint := extraTaint(n, old.Taints); taint != "" {
		return "node " + n.Name + " has the taint " + taint + ", which the old node did not have"
	}
	return ""
}

// NeedsPods reports whether the node counts only after a look at its pods.
func (r PendingReplacement) NeedsPods() bool {
	return r.Record.Old != nil && len(r.Record.Old.DaemonSets) > 0
}

// PodProblem names one of the node's pods that is not Ready although its DaemonSet's pod on the
// old node was, or returns "". A DaemonSet that has no pod here is deleted or does not run here.
// A terminating pod does not matter if its DaemonSet has a Ready one here, as in a rollout with maxSurge.
func (r PendingReplacement) PodProblem(pods []fleet.Pod) string {
	ready := readyDaemonSets(pods)
	for _, pod := range pods {
		replaced := pod.Terminating() && ready.Has(pod.Owner)
		if pod.OfDaemonSet && !pod.Ready() && !replaced && r.Record.Old.DaemonSets.Has(pod.Owner) {
			return "the DaemonSet pod " + pod.Key() + " on node " + r.Node.Name + " is not Ready"
		}
	}
	return ""
}

// MinReadyTime is how long a node that NeedsPods has to be without a problem before it counts.
func (s *Settings) MinReadyTime(n *fleet.Node) time.Duration {
	return min(minReadyTime, s.For(n).ReplacementTimeout/4)
}

// StartupTime is how long a new node may be unable to run pods before that is recorded as a problem.
func (s *Settings) StartupTime(n *fleet.Node) time.Duration {
	return min(drain.NewNodeTime, s.For(n).ReplacementTimeout/4)
}

// describeOldNode returns what the replacement of a node with these pods is compared with. A node that
// is itself a bad replacement passes on what it was compared with, or its problems would count as normal.
func describeOldNode(n *fleet.Node, pods []fleet.Pod, cluster fleet.Snapshot) *fleet.OldNode {
	own := &fleet.OldNode{Taints: n.Taints, DaemonSets: readyDaemonSets(pods)}
	if !slices.ContainsFunc(cluster.Ledger.Replacements, func(r fleet.Replacement) bool { return r.Node == n.Name || isNewFor(r, n) }) {
		return own
	}
	for _, r := range PendingReplacements(MatchReplacements(cluster.Ledger.Replacements, cluster.Nodes), cluster.Nodes) {
		if r.Node.UID == n.UID && r.Record.Old != nil {
			return r.Record.Old
		}
	}
	return own
}

func readyDaemonSets(pods []fleet.Pod) (owners fleet.NameSet) {
	for _, pod := range pods {
		if pod.OfDaemonSet && pod.Ready() {
			owners = owners.With(pod.Owner)
		}
	}
	return owners
}

// ReadyPeer returns the oldest Ready node that is built like n, or nil. Kubernetes marks all pods of
// a node that is not Ready as not Ready, so only a peer can show which DaemonSets work on such nodes.
func ReadyPeer(n *fleet.Node, nodes []*fleet.Node) (oldest *fleet.Node) {
	for _, peer := range nodes {
		if peer.Ready && builtAlike(n, peer) && (oldest == nil || peer.Created.Before(oldest.Created)) {
			oldest = peer
		}
	}
	return oldest
}
