package plan

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// clockSlack allows for the API server's clock, which also rounds to whole seconds.
const clockSlack = 2 * time.Second

// ExpectReplacement returns the record to store before a node's VM is deleted. pods are those
// still on the node, and on its ReadyPeer if it is not Ready. groupSize is the group's target
// size now, or 0 if that is not known.
func (s *Settings) ExpectReplacement(n *fleet.Node, pods []fleet.Pod, cluster fleet.Snapshot, groupSize int, now time.Time) fleet.Replacement {
	retirement := n.State.Retirement
	r := fleet.Replacement{
		Node: n.Name, UID: n.UID, BootID: n.State.BootID, Instance: n.State.VM.ID, Kind: retirement.Kind,
		Pool: n.Pool, Zone: n.Zone, Cloud: n.Cloud(), Group: n.State.VM.Group, Size: groupSize,
		Since: now, Due: now.Add(s.For(n).ReplacementTimeout), Moved: retirement.Moved,
		Old: describeOldNode(n, pods, cluster), HasGap: n.Request.Gap > 0,
	}
	if n.State.VM.Assumed {
		r.Group = "" // the cloud has not named it
	}
	if !retirement.Kind.AlwaysForces() { // a repair says little about a planned retirement
		r.Started = retirement.Started
	}
	if len(r.Moved) > 0 {
		r.MovedAt = retirement.Started.Add(-clockSlack)
	}
	var own fleet.Surge
	for _, surge := range cluster.Ledger.Surges {
		// The deletion does not lower the size if the group lacks the extra VM, which an autoscaler may have removed.
		isExtra := func(other *fleet.Node) bool { return IsExtraVM(surge, other) }
		missing := surge.Instance == r.Instance && !retirement.Shrinks && !slices.ContainsFunc(cluster.Nodes, isExtra)
		if surge.Group == r.Group && !missing {
			r.Size = max(r.Size-1, 0)
		}
		if retirement.Shrinks && surge.Instance == r.Instance {
			own, r.Since = surge, surge.Since // its replacement is the extra VM
		}
	}
	for _, peer := range createdSince(cluster.Nodes, []fleet.Replacement{r}) {
		if isNewFor(r, peer) && !IsExtraVM(own, peer) {
			r.Peers = append(r.Peers, peer.UID)
		}
	}
	return r
}

// MatchReplacements returns the records without those whose replacement can run pods and whose
// moved pods have recovered. Each new node counts for one deleted VM only. A node whose pods
// have to be looked at counts only if it is in passed.
func MatchReplacements(records []fleet.Replacement, nodes []*fleet.Node, passed ...PendingReplacement) []fleet.Replacement {
	if len(records) == 0 {
		return nil
	}
	counts := func(r fleet.Replacement, n *fleet.Node) bool {
		replacement := PendingReplacement{n, r}
		same := func(other PendingReplacement) bool {
			return other.Node.UID == n.UID && other.Node.BootID == n.BootID && other.Record.SameVM(r)
		}
		return replacement.NodeProblem() == "" && (!replacement.NeedsPods() || slices.ContainsFunc(passed, same))
	}
	records = slices.Clone(records)
	taken := map[string]bool{}
	for i, r := range records {
		// A managed instance group brings a VM back under its old name. It counts for no other record.
		if n := Named(nodes, r.Node); r.By == "" && backUnderItsName(r, n) {
			taken[n.UID] = true
			if counts(r, n) {
				records[i].By = n.UID
			}
		}
		taken[records[i].By] = true
	}
	fresh := createdSince(nodes, records)
	var open []fleet.Replacement
	for i, r := range records {
		if r.By != "" {
			continue
		}
		j := slices.IndexFunc(fresh, func(n *fleet.Node) bool {
			return !taken[n.UID] && n.Ready && couldReplace(r, n) && counts(r, n)
		})
		if j < 0 || stillLeaving(r, Named(nodes, r.Node)) {
			open = append(open, r)
			continue
		}
		records[i].By, taken[fresh[j].UID] = fresh[j].UID, true
	}
	forgetSolvedProblems(records)
	freshByUID := map[string]*fleet.Node{}
	for _, n := range fresh {
		freshByUID[n.UID] = n
	}
	return slices.DeleteFunc(records, func(r fleet.Replacement) bool {
		n := freshByUID[r.By]
		return Settled(r) && (n == nil || !slices.ContainsFunc(open, func(o fleet.Replacement) bool {
			return couldReplace(o, n) || isNewFor(o, n) && n.Scope.Managed && !n.KnowsVM()
		}))
	})
}

// forgetSolvedProblems clears each problem whose node now counts as a replacement, for whichever record.
func forgetSolvedProblems(records []fleet.Replacement) {
	for i, r := range records {
		if r.Problem == "" {
			continue
		}
		counts := func(other fleet.Replacement) bool { return other.By == r.ProblemUID }
		if r.By != "" || slices.ContainsFunc(records, counts) {
			records[i].Problem, records[i].ProblemUID = "", ""
		}
	}
}

// earliestReplacement returns the earliest creation of a node that could count for one of the records. It is zero if there are none.
func earliestReplacement(records []fleet.Replacement) (earliest time.Time) {
	for _, r := range records {
		earliest = fleet.Earliest(earliest, r.Since.Add(-clockSlack))
	}
	return earliest
}

// createdSince returns the nodes that are not older than the oldest of the records.
func createdSince(nodes []*fleet.Node, records []fleet.Replacement) (fresh []*fleet.Node) {
	earliest := earliestReplacement(records)
	for _, n := range nodes {
		if !n.Created.Before(earliest) {
			fresh = append(fresh, n)
		}
	}
	return fresh
}

// DropUnwanted removes one of a group's records for each VM by which its target size has
// fallen. It keeps those whose VM the group could not get, and those whose replacement could not
// run pods, because an autoscaler removes such a node. It also keeps those whose replacement
// has come under the old name and is still to be checked, because the group has given up another VM.
func DropUnwanted(records []fleet.Replacement, nodes []*fleet.Node, group string, size int) []fleet.Replacement {
	var kept []fleet.Replacement
	dropped := 0
	for _, r := range records {
		n := Named(nodes, r.Node)
		hasCome := r.By != "" || backUnderItsName(r, n) || takenOverUnchecked(r, n)
		if !hasCome && r.Failure == "" && r.Problem == "" && r.Group == group && r.Size > size {
			if r.Size-dropped > size {
				dropped++
				continue
			}
			r.Size = size
		}
		kept = append(kept, r)
	}
	return kept
}

// stillLeaving reports whether the record's own retirement is still under way.
func stillLeaving(r fleet.Replacement, n *fleet.Node) bool {
	return n != nil && n.UID == r.UID && n.Retiring() && n.State.VM.ID == r.Instance && !onlyFinalizersLeft(n)
}

// takenOverUnchecked reports whether a replacement runs on a Node whose old retirement has not ended.
// It is checked only after that end, which an outage can delay.
func takenOverUnchecked(r fleet.Replacement, n *fleet.Node) bool {
	return stillLeaving(r, n) && r.BootID != "" && n.BootID != r.BootID
}

// onlyFinalizersLeft reports whether a Node is deleted along with its VM, and
// exists only because of its finalizers. It is no longer part of its pool.
func onlyFinalizersLeft(n *fleet.Node) bool {
	return len(n.Finalizers) > 0 && n.Retiring() && n.State.Retirement.RequestID != ""
}

// reusedDespiteFinalizers reports whether a replacement under the same name runs
// on the deleted Node of the VM before it. It takes pods like any other node.
func reusedDespiteFinalizers(n *fleet.Node) bool {
	return len(n.Finalizers) > 0 && n.State.VM.Started.After(n.Created)
}

// backUnderItsName reports whether the Node with the record's name, which may be nil, runs on another VM.
func backUnderItsName(r fleet.Replacement, n *fleet.Node) bool {
	if n == nil {
		return false
	}
	booted := n.BootID != r.BootID || r.BootID == "" && (n.UID != r.UID || n.InstanceID != r.Instance)
	return booted && !stillLeaving(r, n)
}

func isNewFor(r fleet.Replacement, n *fleet.Node) bool {
	return n.Name != r.Node && !n.Created.Before(r.Since.Add(-clockSlack))
}

// couldReplace reports whether a node is a new one of the record's group, in any zone. If a
// group cannot be known, the pool stands for it. On GKE a pool has one group in each zone.
func couldReplace(r fleet.Replacement, n *fleet.Node) bool {
	switch {
	case !isNewFor(r, n) || slices.Contains(r.Peers, n.UID):
		return false
	case r.Group != "" && n.Scope.Managed && !n.State.VM.Assumed:
		return n.State.VM.Group == r.Group
	}
	return n.Pool == r.Pool && (n.Zone == r.Zone || r.Cloud == "aws")
}
