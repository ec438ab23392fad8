package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

const second, minute = time.Second, time.Minute

var start = time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)

// app is a workload in a test. Its pods are written as words, and named after it and their place in that list.
//
//	here         Ready on the node that is drained
//	detached     the same, and detached
//	unready      on that node, and not Ready
//	stopping     on that node, and evicted at the start
//	there        Ready on another node
//	evicted      on another node, and told to stop
//	copied       Ready on another node, and detached
//	new          created at the start, and the scheduler has not looked at it
//	starting     created at the start, and on another node
//	ready        the same, and Ready 10 s later
//	pending      created at the start, and unschedulable
//	broken       on another node, and not Ready for days
type app struct {
	name, kind, pods string
	fleet.Workload
	// template has the fields that its pods share.
	template fleet.Pod
	pdb      *fleet.PDB
	// room is what its pods' placeholders show, if they have any.
	room    *fleet.Placeholder
	history History
	// refusedBy is what has refused the eviction of its pods.
	refusedBy fleet.Blocker
	unread    bool
}

var (
	placed   = &fleet.Placeholder{Bound: true, Placed: true, Created: start.Add(-10 * minute)}
	unplaced = &fleet.Placeholder{Unschedulable: true, Why: "no CPU", Created: start.Add(-10 * minute)}
)

// deployment has Kubernetes' default strategy.
func deployment(name string, replicas int, pods string) app {
	w := fleet.Workload{HasStrategy: true, Replicas: replicas, MaxUnavailable: replicas / 4, MaxSurge: (replicas + 3) / 4}
	return app{name: name, kind: fleet.KindDeployment, pods: pods, Workload: w}
}

func statefulSet(name string, replicas int, pods string) app {
	w := fleet.Workload{HasStrategy: true, Replicas: replicas, MaxUnavailable: 1, NoCopy: "it is a StatefulSet"}
	return app{name: name, kind: fleet.KindStatefulSet, pods: pods, Workload: w}
}

func operated(name, pods string) app { return app{name: name, kind: "Cluster", pods: pods} }

// spare is a workload whose pod here can go at any time.
func spare(name string) app { return operated(name, "here there") }

func job(name string) app {
	return app{name: name, kind: "Job", pods: "here", template: fleet.Pod{RunsToEnd: true}}
}

func (a app) with(change func(*app)) app {
	change(&a)
	return a
}

func (a app) under(allowed, atBest int) app {
	a.pdb = &fleet.PDB{Name: a.name, Allowed: allowed, AtBest: atBest}
	return a
}

func (a app) refused() app {
	a.refusedBy = fleet.BlockedByPDB(a.name)
	return a
}

func (a app) withRoom(room *fleet.Placeholder) app {
	a.room = room
	return a
}

func (a app) withPod(template fleet.Pod) app {
	a.template = template
	return a
}

func stateOf(apps ...app) State {
	s := State{
		Workloads: fleet.Workloads{ByID: map[fleet.WorkloadID]fleet.Workload{}, PDBs: map[string]fleet.PDB{}},
		Replicas:  map[fleet.WorkloadID][]fleet.Replica{}, History: map[fleet.WorkloadID]History{},
		Placeholders: map[string]fleet.Placeholder{}, Attempts: map[string]Attempt{},
	}
	for _, a := range apps {
		id := fleet.WorkloadID{Namespace: "shop", Kind: a.kind, Name: a.name}
		s.Workloads.ByID[id], s.History[id], s.Replicas[id] = a.Workload, a.history, []fleet.Replica{}
		for i, word := range strings.Fields(a.pods) {
			r := replicaOf(fmt.Sprint(a.name, "-", i), word)
			s.Replicas[id] = append(s.Replicas[id], r)
			if r.Node == "drained" {
				a.addPod(&s, id, r)
			}
		}
		slices.SortStableFunc(s.Replicas[id], fleet.NewestFirst)
		if a.unread {
			delete(s.Replicas, id)
		}
	}
	return s
}

func replicaOf(name, word string) fleet.Replica {
	old := start.Add(-72 * time.Hour)
	r, ok := map[string]fleet.Replica{
		"here":     {Node: "drained", Created: old, ReadySince: old},
		"detached": {Node: "drained", Created: old, ReadySince: old, Detached: true},
		"unready":  {Node: "drained", Created: old},
		"stopping": {Node: "drained", Created: old, ReadySince: old, Terminating: true},
		"there":    {Node: "other", Created: old, ReadySince: old},
		"evicted":  {Node: "other", Created: old, ReadySince: old, Terminating: true},
		"copied":   {Node: "other", Created: old, ReadySince: old, Detached: true},
		"new":      {Created: start},
		"starting": {Node: "other", Created: start},
		"ready":    {Node: "other", Created: start, ReadySince: start.Add(10 * second)},
		"pending":  {Created: start, Unschedulable: "no CPU"},
		"broken":   {Node: "other", Created: old},
	}[word]
	if !ok {
		panic("unknown kind of pod: " + word)
	}
	r.Name, r.UID = name, name
	return r
}

func (a app) addPod(s *State, id fleet.WorkloadID, r fleet.Replica) {
	pod := a.template
	pod.Namespace, pod.Name, pod.UID, pod.Workload, pod.Created, pod.Detached = id.Namespace, r.Name, r.UID, id, r.Created, r.Detached
	pod.Grace, pod.Startup = cmp.Or(pod.Grace, 30*second), cmp.Or(pod.Startup, 10*second)
	if !r.Ready() {
		pod.Startup = 0
	}
	if r.Terminating {
		pod.Deletion, pod.DeletionGrace = start.Add(pod.Grace), pod.Grace
	}
	s.Pods = append(s.Pods, pod)
	if a.pdb != nil {
		s.Workloads.PDBs[pod.UID] = *a.pdb
	}
	if a.room != nil {
		s.Placeholders[pod.UID] = *a.room
	}
	if r.Detached {
		s.Attempts[pod.UID] = Attempt{First: start}
	}
	if a.refusedBy.By != "" {
		s.Attempts[pod.UID] = Attempt{First: start, Asked: true, Blocker: a.refusedBy}
	}
}

// The terms of three drains with the default settings. One may give up after 5 minutes. The other two end after 10.
var (
	voluntary = Terms{Started: start, Timeout: start.Add(5 * minute), Deadline: start.Add(time.Hour), StartFirst: true, DrainTimeout: 5 * minute, RoomTimeout: 10 * minute}
	lastTry   = voluntary.with(func(t *Terms) { t.Timeout, t.Deadline, t.MustFinish = time.Time{}, start.Add(10*minute), true })
	forcing   = lastTry.with(func(t *Terms) { t.Force = true })
)

func (t Terms) with(change func(*Terms)) Terms {
	change(&t)
	return t
}

// afterWaitForRoom returns the terms of a drain whose placeholders have had no node for ROOM_TIMEOUT.
func (t Terms) afterWaitForRoom() Terms {
	t.NoRoomSince = unplaced.Created
	return t
}

// row is a line of a table: what a drain does with these workloads, some time after its start.
type row struct {
	name  string
	terms Terms // voluntary if it is not given
	at    time.Duration
	apps  []app
	state func(*State)
	want  string
}

func (r row) decide() Step {
	state := stateOf(r.apps...)
	if r.state != nil {
		r.state(&state)
	}
	return Decide(cmp.Or(r.terms, voluntary), state, start.Add(r.at))
}

func runRows(t *testing.T, rows []row) {
	t.Helper()
	for _, r := range rows {
		if got := summary(r.decide()); got != r.want {
			t.Errorf("%s:\n got %q\nwant %q", r.name, got, r.want)
		}
	}
}

func summary(step Step) string {
	var parts []string
	for _, r := range step.Requests {
		verb := "hold"
		switch {
		case r.Detach:
			verb = "detach"
		case r.UndoDetach:
			verb = "give back"
		case r.Delete:
			verb = "force"
		case r.Evict && r.NoRoom:
			verb = "evict without room"
		case r.Evict && r.HeldBy != "":
			verb = "evict early"
		case r.Evict:
			verb = "evict"
		}
		parts = append(parts, verb+" "+r.Pod.Name)
	}
	if step.KeepsSelf {
		parts = append(parts, "keep our own pod")
	}
	if step.End != 0 {
		parts = append(parts, map[End]string{TimedOut: "time out", NoRoom: "give up for lack of room", Interrupted: "start again"}[step.End])
	}
	return cmp.Or(strings.Join(parts, ", "), "wait")
}
