package plan

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// Pods leave in groups. Those that may block go first, so that a drain which has to
// give up has disturbed no other pod. Those that the others may need go last.
const (
	blockedGroup = iota // it cannot be evicted now
	hardGroup           // it has to wait for its copy, or for its turn under a PDB
	ordinaryGroup
	criticalGroup
	selfGroup
)

// order decides in which order the pods of a drain leave.
type order struct {
	Terms
	Drain
	// These count the running pods under each PDB, and those detached from each Deployment.
	underPDB, detached map[string]int
}

func (t Terms) order(d Drain) *order {
	detached := slices.DeleteFunc(slices.Clone(d.Pods), func(p fleet.Pod) bool { return !p.Detached })
	return &order{
		Terms: t, Drain: d,
		underPDB: countBy(d.Pods, func(p fleet.Pod) string { return d.Workloads[p.UID].PDB }),
		detached: countBy(detached, func(p fleet.Pod) string { return d.Workloads[p.UID].Deployment }),
	}
}

// countBy counts the pods that are not terminating, by a key.
func countBy(pods []fleet.Pod, key func(fleet.Pod) string) map[string]int {
	counts := map[string]int{}
	for _, pod := range pods {
		if !pod.Terminating() {
			counts[key(pod)]++
		}
	}
	return counts
}

func (t Terms) firstGroup(pods []fleet.Pod, group func(fleet.Pod) int) int {
	first := selfGroup
	for _, pod := range pods {
		first = min(first, group(pod))
	}
	return first
}

// usualGroup is the group of a pod that nothing blocks.
func (t Terms) usualGroup(pod fleet.Pod) int {
	switch {
	case pod.Self:
		return selfGroup
	case pod.Critical && t.Deadline.Sub(t.Started) > shortDrain:
		return criticalGroup
	}
	return ordinaryGroup
}

func (o *order) group(pod fleet.Pod) int {
	w := o.Workloads[pod.UID]
	switch {
	case pod.Terminating() || pod.Self || o.Notice.Kind.AlwaysForces():
		return o.usualGroup(pod)
	case pod.Protected != "":
	case o.startsFirst(pod) || o.awaitsCopy(pod):
		return hardGroup
	case w.PDB != "" && w.Allowed == 0, o.Attempts[pod.UID].Asked && o.Attempts[pod.UID].BlockedBy != "":
	case w.PDB != "" && w.Allowed < o.underPDB[w.PDB]:
		return hardGroup
	default:
		return o.usualGroup(pod)
	}
	if o.Force {
		return hardGroup // this drain will not give up, so all that take long begin together
	}
	return blockedGroup
}

// needsCopy reports whether a pod's Deployment would have no Ready pod without it,
// or has a PDB that can never allow its eviction.
func needsCopy(pod fleet.Pod, w fleet.OldWorkload) bool {
	// The copy of a pod that tolerates the cordon could start on the same node.
	return w.Deployment != "" && !pod.Detached && !pod.ToleratesCordon && (w.Elsewhere == 0 || w.PDB != "" && w.AtBest == 0)
}

// noRoomFor reports whether the pod's placeholder found no node, and we expect none to come.
func (o *order) noRoomFor(pod fleet.Pod) bool { return o.NoRoom && o.LacksRoom[pod.UID] }

func (o *order) startsFirst(pod fleet.Pod) bool {
	return needsCopy(pod, o.Workloads[pod.UID]) && !o.noRoomFor(pod) && !pod.Created.After(o.Started) && !o.Notice.Kind.AlwaysForces()
}

// lacksCopy reports whether a detached pod's copy is not known to be available.
func (o *order) lacksCopy(pod fleet.Pod) bool {
	w, known := o.Workloads[pod.UID]
	return pod.Detached && (!known || w.Deployment != "" && w.Elsewhere < o.detached[w.Deployment])
}

func (o *order) awaitsCopy(pod fleet.Pod) bool {
	cannotStart := o.noRoomFor(pod) && o.Workloads[pod.UID].Unschedulable
	return o.lacksCopy(pod) && !cannotStart && !o.Notice.Kind.AlwaysForces()
}

// needsThisVM reports whether only the replacement of this VM could satisfy a pod's PDB.
func (o *order) needsThisVM(pod fleet.Pod) bool {
	w := o.Workloads[pod.UID]
	return o.noRoomFor(pod) && w.PDB != "" && pod.Protected == "" && w.Unschedulable
}

// willNeedThisVM foresees that, for a PDB whose pods have to take turns although no pod of the
// node has room. A critical pod makes room for itself, by preempting others.
func (o *order) willNeedThisVM(pod fleet.Pod) bool {
	w := o.Workloads[pod.UID]
	someRoom := slices.Contains(slices.Collect(maps.Values(o.LacksRoom)), false)
	return o.noRoomFor(pod) && !someRoom && !pod.Critical && 0 < w.AtBest && w.AtBest < o.underPDB[w.PDB]
}

// othersEnd returns when the pods that are not hard will have gone, if they are told to stop now.
func (o *order) othersEnd(now time.Time) time.Time {
	end := now
	for _, pod := range o.Pods {
		if o.group(pod) > hardGroup {
			end = fleet.Latest(end, cmp.Or(pod.Deletion, now.Add(o.wantedGrace(pod))))
		}
	}
	return end
}

// forceAt is when a forcing drain deletes a pod that it could not evict. That
// leaves the pod its grace period, or half of the drain if that is less. The pods
// that one PDB blocks go one after another, if their replacements have room.
func (o *order) forceAt(pod fleet.Pod) time.Time {
	length := o.Deadline.Sub(o.Started)
	lead := min(max(o.wantedGrace(pod), time.Second), length/2)
	if pod.Self {
		lead = min(lead, selfGrace)
	}
	if o.waitsForGrace {
		lead = 0 // the hook is held for the pod's grace period too
	}
	by := o.Attempts[pod.UID].BlockedBy
	if _, byPDB := (fleet.Block{By: by}).ByPDB(); !byPDB || o.noRoomFor(pod) {
		return o.Deadline.Add(-lead)
	}
	var all, later int
	for _, other := range o.Pods {
		if !other.Terminating() && other.Namespace == pod.Namespace && o.Attempts[other.UID].BlockedBy == by {
			if all++; other.Name > pod.Name {
				later++
			}
		}
	}
	turn := min(o.wantedGrace(pod)+startup(pod), (length-lead)/time.Duration(2*max(all, 1)))
	return o.Deadline.Add(-lead - time.Duration(later)*turn)
}
