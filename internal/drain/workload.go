package drain

import (
	"cmp"
	"slices"

	"node-recycler/internal/fleet"
)

const (
	forCopy        = "its copy, which is not available yet"
	forReplacement = "another pod of its workload, which is not available yet"
	forPlaceholder = "its placeholder, which has no node yet"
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
	// why completes "it waits for".
	why string
	// awaitsPlaceholder means that it waits for the scheduler to look at its placeholder.
	awaitsPlaceholder bool
	// noCopy may be set with undoDetach, as in Request.
	noCopy string
	// noRoom is set with waitForRoom.
	noRoom Shortage
}

// decide returns a move for each of the workload's pods on this node.
func (d *decision) decide(w *workload) []move {
	moves := make([]move, len(w.here))
	// A pod that has its copy goes before one that would need another. Otherwise they get their turns in the order in which they leave.
	slices.SortStableFunc(w.here, func(a, b fleet.Pod) int {
		return cmp.Or(compareBools(b.Detached, a.Detached), cmp.Compare(a.Priority, b.Priority))
	})
	left := tally{available: len(w.available), detached: w.detached}
	for i, pod := range w.here {
		moves[i] = d.decidePod(move{pod: pod, of: w}, &left)
	}
	return moves
}

func (d *decision) decidePod(m move, left *tally) move {
	w := m.of
	// A pod that will be deleted in spite of its mark gets a copy first, if it can have one.
	keptByMark := m.pod.Protected != "" && (!d.Force || w.method != CopyFirst)
	switch {
	case d.SkipsWaits && m.pod.Detached && d.Attempts[m.pod.UID].Blocker.IsPDB && slices.Contains(d.Unwanted, w.id):
		m.action = undoDetach // its ReplicaSet deletes it, and asks no PDB
		return m
	case d.SkipsWaits, !NeedsReplicas(m.pod), keptByMark:
		return m
	case !w.known:
		m.action, m.why = wait, forReading
		return m
	case m.pod.Detached:
		return d.decideDetached(m, left)
	case !m.pod.Ready():
		return m
	case w.method == CopyFirst:
		return d.decideCopy(m, left)
	}
	return d.decideTurn(m, left)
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
	spared := left.without(m) >= w.mustStay() && d.pdbAllows(m.pod) && !d.stockOutFor(m.pod)
	// No copy makes a pod with several PDBs evictable.
	inVain := d.Workloads.PDBs[m.pod.UID].Several && !d.Force
	switch {
	case spared, inVain:
		return d.evicts(m, left)
	case w.CreateError != "":
		m.action, m.why = wait, cannotCreate(w.CreateError)
	case w.pending != nil && w.starting == 0 && d.expectsNoRoom(w.shortage(m.pod.Key())):
		return d.waits(m, forCopy) // one more copy would find no node either
	case left.detached < w.MaxSurge, d.MustFinish && d.reached(d.finishBy().Add(-d.needs(w)-holdSlack)):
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
	// An old pod that is not Ready would keep the count low however many copies start.
	least := max(min(w.Replicas-w.MaxUnavailable, w.Replicas-w.broken), 1)
	hasCopy := w.Replicas > 0 && left.without(m) >= least
	allStarted := w.owned >= w.Replicas && w.starting == 0 && w.pending == nil
	switch {
	case hasCopy && d.pdbAllows(m.pod):
		return d.evicts(m, left)
	case w.method != CopyFirst, w.CreateError != "":
		m.action = undoDetach
		if w.OverQuota {
			m.noCopy = WhyNoCopy(w.Workload, true)
		}
	case hasCopy && allStarted, !m.pod.Ready() && w.owned >= w.Replicas:
		return d.evicts(m, left) // there is nothing more to wait for, and a refusal names the PDB
	case w.SpreadsByZone && w.pending != nil && d.Placeholders[m.pod.UID].Placed && d.reached(w.pending.Created.Add(d.newNodeTime())):
		m.action, m.noCopy = undoDetach, "its topology spread leaves no node for a copy while the old pod runs"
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
	if left.without(m) == 0 && d.awaitsPlaceholder(m.pod) {
		m.action, m.why, m.awaitsPlaceholder = wait, forPlaceholder, true
		return m
	}
	return d.evicts(m, left)
}

// awaitsPlaceholder reports whether the scheduler has yet to say if there is room for a pod. That is so if its placeholder was made during the drain.
func (d *decision) awaitsPlaceholder(pod fleet.Pod) bool {
	placeholder, ok := d.Placeholders[pod.UID]
	return ok && !placeholder.Bound && !placeholder.Unschedulable && !d.reached(placeholder.Created.Add(schedulingTime))
}

// lacksRoom returns the pod's placeholder, if that shows that the workload cannot leave this node. That
// is so if a replacement has to run before the last of these pods goes, and none of them has found room.
func (d *decision) lacksRoom(m move) (fleet.Placeholder, bool) {
	w, placeholder := m.of, d.Placeholders[m.pod.UID]
	someRoom := w.starting > 0 || slices.ContainsFunc(w.here, func(pod fleet.Pod) bool { return !d.Placeholders[pod.UID].Unschedulable })
	needsRoom := w.availableElsewhere() < max(w.mustStay(), 1) || d.pdbNeedsRoom(m) || d.StockOut != ""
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
