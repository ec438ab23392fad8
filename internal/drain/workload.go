package drain

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// preemptionTime is how long the scheduler may call a new pod unschedulable before it has preempted another for it.
	preemptionTime = 10 * time.Second

	forCopy        = "its copy, which is not available yet"
	forReplacement = "another pod of its workload, which is not available yet"
	forReading     = "its workload, which has not been read yet"
)

// action is what a pod's workload lets happen to the pod now.
type action int

const (
	evict action = iota
	detach
	undoDetach
	// wait means that it waits for a pod that is on its way, and waitForRoom for one that has no node.
	wait
	waitForRoom
)

// move is the decision for one pod.
type move struct {
	pod    fleet.Pod
	of     *workload
	action action
	// why completes "it waits for". With undoDetach, it is the reason to try no other copy.
	why string
	// noRoom is set with waitForRoom.
	noRoom Shortage
}

// workload is the state of one workload across all nodes.
type workload struct {
	fleet.Workload
	History
	id     fleet.WorkloadID
	method Method
	// here are its pods on this node that have not been told to stop.
	here []fleet.Pod
	// known means that it and its pods have been read.
	known bool

	// available has the UIDs of the pods that serve, and have done so for minReadySeconds.
	available map[string]bool
	// owned and detached count its pods that are not terminating. Of those that are not available,
	// broken counts the old ones, and starting the new ones for which a node is found or is still being looked for.
	owned, detached, broken, starting int
	// unscheduled means that the scheduler has yet to look at one of its pods.
	unscheduled bool
	// pending is a pod for which the scheduler has found no node.
	pending     *fleet.Replica
	terminating bool
	// next is when a Ready pod becomes available.
	next time.Time
}

// workloadOf counts the pods of the workload that these pods of the node belong to.
func (d *decision) workloadOf(id fleet.WorkloadID, here []fleet.Pod) *workload {
	spec, described := d.Workloads.ByID[id]
	replicas, listed := d.Replicas[id]
	w := &workload{Workload: spec, History: d.History[id], id: id, here: here, known: described && listed, available: map[string]bool{}}
	w.Workload.NoCopy = cmp.Or(spec.NoCopy, w.History.NoCopy)
	if len(here) > 0 {
		w.method = MethodOf(here[0], w.Workload, d.StartFirst)
	}
	for _, r := range replicas {
		// The node's own pods are the newer source, because they show our requests at once.
		if i := slices.IndexFunc(d.Pods, func(p fleet.Pod) bool { return p.UID == r.UID }); i >= 0 {
			r.Detached, r.Terminating = d.Pods[i].Detached, r.Terminating || d.leaving(d.Pods[i])
		}
		d.count(w, r)
	}
	return w
}

func (d *decision) count(w *workload, r fleet.Replica) {
	switch {
	case r.Terminating:
		w.terminating = true
		return
	case r.Detached:
		w.detached++
	default:
		w.owned++
	}
	isNew := r.Created.After(d.Started.Add(-mostStartup))
	switch availableAt := r.ReadySince.Add(w.MinReady); {
	case r.Ready() && (w.MinReady == 0 || !d.now.Before(availableAt)):
		w.available[r.UID] = true
	case r.Ready():
		w.starting++
		w.next = fleet.Earliest(w.next, availableAt)
	case r.Detached:
	case !isNew:
		w.broken++
	case r.Unschedulable == "":
		w.starting++
		w.unscheduled = w.unscheduled || r.Node == ""
	}
	// A copy may find a node although an old pod of its Deployment has none.
	if r.Unschedulable != "" && (isNew || w.method != CopyFirst) && (w.pending == nil || r.Created.After(w.pending.Created)) {
		w.pending = &r
	}
}

// inMotion reports whether the workload is expected to have another available pod soon.
func (w *workload) inMotion() bool { return w.starting > 0 || w.terminating && w.pending == nil }

// mustStay is how many of the workload's pods have to be available after an eviction.
func (w *workload) mustStay() int {
	var least int
	switch {
	case w.OneNodeOnly:
		return 0 // no replacement can start until all of these pods have gone
	case w.method == Together:
		least = min(max(w.Size, w.owned)-1, 1)
	case w.method == CopyFirst, w.RollingOut:
		least = w.Replicas - w.MaxUnavailable
	case w.MaxUnavailable >= w.Replicas:
		return 0 // its new pods may need something that the old ones hold
	default:
		least = w.Replicas - max(w.MaxUnavailable, 1)
	}
	return max(least, 0)
}

// decide returns a move for each of the workload's pods on this node.
func (d *decision) decide(w *workload) []move {
	moves := make([]move, len(w.here))
	// A pod that has its copy goes before one that would need another.
	slices.SortStableFunc(w.here, func(a, b fleet.Pod) int { return compareBools(b.Detached, a.Detached) })
	left := tally{available: len(w.available), detached: w.detached}
	for i, pod := range w.here {
		m := move{pod: pod, of: w}
		switch {
		case d.SkipsWaits, w.method == AfterFinishing, w.method == AfterAllOthers, pod.Protected != "":
		case !w.known:
			m.action, m.why = wait, forReading
		case pod.Detached:
			m = d.decideDetached(m, &left)
		case !pod.Ready():
		case w.method == CopyFirst:
			m = d.decideCopy(m, &left)
		default:
			m = d.decideTurn(m, &left)
		}
		moves[i] = m
	}
	return moves
}

// tally is what the moves so far have left of a workload.
type tally struct{ available, detached int }

// without returns how many pods are available once this one has gone.
func (t tally) without(m move) int {
	if m.of.available[m.pod.UID] {
		return t.available - 1
	}
	return t.available
}

// evicts counts an eviction against the workload and the PDB.
func (d *decision) evicts(m move, left *tally) move {
	left.available = left.without(m)
	if m.pod.Detached {
		left.detached--
	}
	if pdb, ok := d.Workloads.PDBs[m.pod.UID]; ok {
		d.underPDB[m.pod.Namespace+"/"+pdb.Name]++
	}
	return m
}

// pdbAllows reports whether the pod's PDB allows its eviction as well as those that have been decided.
func (d *decision) pdbAllows(pod fleet.Pod) bool {
	pdb, ok := d.Workloads.PDBs[pod.UID]
	return !ok || pdb.Allowed > d.underPDB[pod.Namespace+"/"+pdb.Name]
}

// decideCopy is for a Ready pod that can have a copy, and has none yet.
func (d *decision) decideCopy(m move, left *tally) move {
	w := m.of
	spared := left.without(m) >= w.mustStay()
	switch {
	case spared && d.pdbAllows(m.pod) && !d.stockOutFor(m.pod), d.Workloads.PDBs[m.pod.UID].Several:
		return d.evicts(m, left)
	case w.Workload.CreateError != "":
		m.action, m.why = wait, cannotCreate(w.Workload.CreateError)
	case w.pending != nil && w.starting == 0 && d.expectsNoRoom(w.shortage(m.pod.Key())):
		return d.waits(m, forCopy) // one more copy would find no node either
	case left.detached < w.MaxSurge, d.reached(d.finishBy().Add(-d.needs(w) - holdSlack)):
		m.action = detach
		left.detached++
	default:
		return d.waits(m, forCopy)
	}
	return m
}

func cannotCreate(err string) string { return "its copy, which its ReplicaSet cannot create: " + err }

// decideDetached is for a pod whose copy has been asked for.
func (d *decision) decideDetached(m move, left *tally) move {
	w := m.of
	// A pod that has long been broken would keep the count low however many copies start.
	least := max(min(w.Replicas-w.MaxUnavailable, w.Replicas-w.broken), 1)
	hasCopy := w.Replicas > 0 && left.without(m) >= least
	allStarted := w.owned >= w.Replicas && w.starting == 0 && w.pending == nil
	switch {
	case hasCopy && d.pdbAllows(m.pod):
		return d.evicts(m, left)
	case w.method != CopyFirst, w.Workload.CreateError != "":
		m.action = undoDetach
		if w.OverQuota {
			m.why = WhyNoCopy(w.Workload, true)
		}
	case hasCopy && allStarted, !m.pod.Ready() && w.owned >= w.Replicas:
		return d.evicts(m, left) // there is nothing more to wait for, and a refusal names the PDB
	case w.SpreadsByZone && w.pending != nil && d.Placeholders[m.pod.UID].Placed && d.reached(w.pending.Created.Add(preemptionTime)):
		m.action, m.why = undoDetach, "its topology spread leaves no node for a copy while the old pod runs"
	default:
		return d.waits(m, forCopy)
	}
	return m
}

// decideTurn is for a Ready pod that can have no copy.
func (d *decision) decideTurn(m move, left *tally) move {
	w := m.of
	if placeholder, ok := d.lacksRoom(m); ok {
		m.action, m.why = waitForRoom, noRoom(placeholder.Why)
		m.noRoom = Shortage{Pod: m.pod.Key(), Workload: w.id, Why: placeholder.Why, Since: placeholder.Created}
		return m
	}
	if left.without(m) < w.mustStay() {
		return d.waits(m, forReplacement)
	}
	return d.evicts(m, left)
}

// lacksRoom returns the pod's placeholder, if that shows that the workload cannot leave this node. That
// is so if a replacement has to run before the last of these pods goes, and none of them has found room.
func (d *decision) lacksRoom(m move) (fleet.Placeholder, bool) {
	w, placeholder := m.of, d.Placeholders[m.pod.UID]
	elsewhere, someRoom := len(w.available), w.starting > 0
	for _, pod := range w.here {
		someRoom = someRoom || !d.Placeholders[pod.UID].Unschedulable
		if w.available[pod.UID] {
			elsewhere--
		}
	}
	needsRoom := elsewhere < max(w.mustStay(), 1) || d.pdbNeedsRoom(m) || d.StockOut != ""
	return placeholder, needsRoom && !someRoom
}

// pdbNeedsRoom reports whether the pod's PDB lets the last of these pods go only after a new one is Ready.
func (d *decision) pdbNeedsRoom(m move) bool {
	pdb, ok := d.Workloads.PDBs[m.pod.UID]
	allowed := pdb.AtBest
	if m.of.pending != nil {
		allowed = pdb.Allowed
	}
	under := 0
	for _, pod := range m.of.here {
		if d.Workloads.PDBs[pod.UID].Name == pdb.Name {
			under++
		}
	}
	canAllow := pdb.AtBest > 0 || m.of.method == CopyFirst && !pdb.Several
	return ok && canAllow && allowed < under
}

// stockOutFor reports whether the pod has no room, and would get none from this VM's replacement either.
func (d *decision) stockOutFor(pod fleet.Pod) bool {
	return d.StockOut != "" && d.Placeholders[pod.UID].Unschedulable
}

// waits makes the pod wait for another of its workload. That is a wait for room if the only one that could come has no node.
func (d *decision) waits(m move, why string) move {
	m.action, m.why = wait, why
	if w := m.of; w.pending != nil && w.starting == 0 {
		m.action, m.why = waitForRoom, noRoom(w.pending.Unschedulable)
		m.noRoom = w.shortage(m.pod.Key())
	}
	return m
}

// shortage describes the lack of room that the workload's pending pod shows.
func (w *workload) shortage(pod string) Shortage {
	return Shortage{Pod: pod, Workload: w.id, Why: w.pending.Unschedulable, Since: w.pending.Created}
}

func noRoom(why string) string {
	if why == "" {
		return "a lack of room on other nodes"
	}
	return "a lack of room on other nodes (" + why + ")"
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
