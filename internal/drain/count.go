package drain

import (
	"time"

	"node-recycler/internal/fleet"
)

const (
	// pdbLag is how long a PDB's status may take to count a pod that has become Ready.
	pdbLag = 10 * time.Second
	// creationTime is how long a controller may take to create a replacement once the old pod has gone.
	creationTime = 10 * time.Second
)

// workload is the state of one workload across all nodes.
type workload struct {
	fleet.Workload
	history History
	id      fleet.WorkloadID
	method  Method
	// here are its pods on this node that have not been told to stop.
	here []fleet.Pod
	// known means that it and its pods have been read.
	known bool

	// available has the UIDs of the pods that serve, and have done so for minReadySeconds.
	available map[string]bool
	// owned and detached count its pods that are not terminating. Of the owned ones that are not available,
	// broken counts the old ones, and starting the new ones for which a node is found or is still being looked for.
	owned, detached, broken, starting int
	// unscheduled means that the scheduler has yet to look at one of its pods.
	unscheduled bool
	// pending is a pod for which the scheduler has found no node.
	pending *fleet.Replica
	// replacing means that one of its pods is terminating, or has gone a moment ago.
	replacing bool
	// justReady means that its PDB may not have counted all of its Ready pods yet.
	justReady bool
}

// workloadOf counts the pods of the workload that these pods of the node belong to.
func (d *decision) workloadOf(id fleet.WorkloadID, here []fleet.Pod) *workload {
	spec, described := d.Workloads.ByID[id]
	replicas, listed := d.Replicas[id]
	w := &workload{Workload: d.History[id].Apply(spec), history: d.History[id], id: id, here: here, known: described && listed, available: map[string]bool{}}
	if len(here) > 0 {
		w.method = MethodOf(here[0], w.Workload, d.StartFirst)
	}
	// The detached pods are counted first, and then the others from the newest on.
	for _, detached := range []bool{true, false} {
		for _, r := range replicas {
			// The node's own pods are the newer source, because they show our requests at once.
			if pod, ok := d.podsByUID[r.UID]; ok {
				r.Detached, r.Terminating = pod.Detached, r.Terminating || d.leaving(pod)
			}
			if r.Detached == detached {
				d.count(w, r)
			}
		}
	}
	if !w.replacing && !w.history.SeenTerminating.IsZero() {
		w.replacing = !d.reached(w.history.SeenTerminating.Add(creationTime))
	}
	return w
}

func (d *decision) count(w *workload, r fleet.Replica) {
	switch {
	case r.Terminating:
		w.replacing = true
		return
	case r.Detached:
		w.detached++
	default:
		w.owned++
	}
	// A pod that starts on this node shows no room on another.
	_, leavesToo := d.podsByUID[r.UID]
	if r.Ready() {
		w.justReady = w.justReady || d.now.Sub(r.ReadySince) < pdbLag
		if w.MinReady == 0 || d.reached(r.ReadySince.Add(w.MinReady)) {
			w.available[r.UID] = true
		} else if !leavesToo {
			w.starting++
		}
		return
	}
	// The newest pods are the copies, however long they have been waited for.
	isNew := r.Created.After(d.Started.Add(-mostStartup)) || w.owned <= w.detached
	if !isNew && !r.Detached {
		w.broken++
	}
	if isNew && !r.Detached && !leavesToo && r.Unschedulable == "" {
		w.starting++
		w.unscheduled = w.unscheduled || r.Node == ""
	}
	// A copy may find a node although an old pod of its Deployment has none.
	if r.Unschedulable != "" && (isNew || w.method != CopyFirst) && (w.pending == nil || r.Created.After(w.pending.Created)) {
		w.pending = new(r)
	}
}

// inMotion reports whether the workload is expected to have another available pod soon.
func (w *workload) inMotion() bool { return w.starting > 0 || w.replacing && w.pending == nil }

// availableElsewhere counts the available pods that are not waiting to leave this node.
func (w *workload) availableElsewhere() int {
	elsewhere := len(w.available)
	for _, pod := range w.here {
		if w.available[pod.UID] {
			elsewhere--
		}
	}
	return elsewhere
}

// mustStay is how many of the workload's pods have to be available after an eviction.
func (w *workload) mustStay() int {
	switch {
	case w.OneNodeOnly:
		return 0 // no replacement can start until all of these pods have gone
	case w.method == Together && (w.replacing || max(w.history.Size, w.owned) > 1):
		return 1
	case w.method == Together:
		return 0
	case w.method == CopyFirst, w.RollingOut:
		return max(w.Replicas-w.MaxUnavailable, 0)
	}
	return max(w.Replicas-max(w.MaxUnavailable, 1), 0)
}

// shortage describes the lack of room that the workload's pending pod shows.
func (w *workload) shortage(pod string) Shortage {
	return Shortage{Pod: pod, Workload: w.id, Why: w.pending.Unschedulable, Since: w.pending.Created}
}
