package plan

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// known is one pod of a drain, with all that is known of it.
type known struct {
	name      string
	pod       fleet.Pod
	workload  fleet.OldWorkload
	attempt   PodAttempt
	lacksRoom bool
	unread    bool
}

func drainOf(pods []known) Drain {
	d := Drain{Workloads: map[string]fleet.OldWorkload{}, Attempts: map[string]PodAttempt{}, LacksRoom: map[string]bool{}}
	for _, k := range pods {
		k.pod.Name, k.pod.UID, k.pod.Grace = k.name, k.name, cmp.Or(k.pod.Grace, 30*time.Second)
		d.Pods = append(d.Pods, k.pod)
		d.Attempts[k.name], d.LacksRoom[k.name] = k.attempt, k.lacksRoom
		if !k.unread {
			d.Workloads[k.name] = k.workload
		}
	}
	return d
}

func describe(step DrainStep) string {
	var parts []string
	if step.GiveUp.Stopped() {
		parts = append(parts, "give up")
	}
	for _, r := range step.Requests {
		verb := "hold "
		switch {
		case r.Detach:
			verb = "detach "
		case r.Delete:
			verb = "force "
		case r.Evict:
			verb = "evict "
		}
		parts = append(parts, verb+r.Pod.Name)
	}
	return strings.Join(parts, ", ")
}

func TestInWhichOrderPodsLeave(t *testing.T) {
	start := on("Mon 12:00")
	refused := PodAttempt{Asked: true, BlockedBy: "disruption budget db"}
	pair, spent := fleet.OldWorkload{PDB: "db", Allowed: 1, AtBest: 1}, fleet.OldWorkload{PDB: "db", AtBest: 1}
	pending := fleet.OldWorkload{PDB: "db", AtBest: 1, Unschedulable: true}
	web, strict := known{name: "web"}, known{name: "strict", workload: fleet.OldWorkload{PDB: "strict"}}
	lone, detached := fleet.OldWorkload{Deployment: "lone"}, fleet.Pod{Detached: true}
	three := []known{{name: "db-0", workload: spent, attempt: refused}, {name: "db-1", workload: spent, attempt: refused}, {name: "db-2", workload: spent, attempt: refused}}

	for _, c := range []struct {
		name          string
		kind          fleet.Kind
		force, noRoom bool
		at            time.Duration
		pods          []known
		want          string
	}{
		{name: "a pod that is blocked now goes first", pods: []known{web, strict, {name: "a", workload: pair}, {name: "b", workload: pair}}, want: "evict strict"},
		{name: "so does a protected pod", pods: []known{web, {name: "job", pod: fleet.Pod{Protected: fleet.DoNotDisrupt}}}, want: "hold job"},
		{name: "then pods that take turns", pods: []known{web, {name: "a", workload: pair}, {name: "b", workload: pair}}, want: "evict a, evict b"},
		{name: "a PDB that allows all of them holds nothing", pods: []known{web, {name: "a", workload: pair}}, want: "evict web, evict a"},
		{name: "a pod that has been asked is asked again", pods: []known{strict, {name: "a", workload: pair, attempt: PodAttempt{Asked: true}}}, want: "evict strict, evict a"},
		{name: "a hard pod that is leaving holds nothing", pods: []known{web, {name: "a", workload: spent, pod: fleet.Pod{Deletion: start}}}, want: "evict web"},
		{name: "an urgent notice asks all at once", kind: fleet.SpotITN, force: true, pods: []known{web, strict}, want: "evict web, evict strict"},
		{name: "a forcing drain begins all hard pods together", force: true, pods: []known{web, strict, {name: "lone", workload: lone}}, want: "evict strict, detach lone"},
		{name: "and holds the others only while their grace fits", force: true, at: 9*time.Minute + 28*time.Second, pods: []known{web, strict}, want: "evict web, evict strict"},

		{name: "a last Ready pod starts first", pods: []known{web, {name: "lone", workload: lone}}, want: "detach lone"},
		{name: "one of several does not", pods: []known{{name: "a", workload: fleet.OldWorkload{Deployment: "a", Elsewhere: 1}}}, want: "evict a"},
		{name: "unless its PDB never allows", pods: []known{{name: "a", workload: fleet.OldWorkload{Deployment: "a", Elsewhere: 1, PDB: "a"}}}, want: "detach a"},
		{name: "a copy that came to this node gets no copy", pods: []known{{name: "a", workload: lone, pod: fleet.Pod{Created: start.Add(time.Second)}}}, want: "evict a"},
		{name: "the copy is waited for", pods: []known{web, {name: "lone", pod: detached, workload: lone}}, want: "hold lone"},
		{name: "until it is available", pods: []known{web, {name: "lone", pod: detached, workload: fleet.OldWorkload{Deployment: "lone", Elsewhere: 1}}}, want: "evict web, evict lone"},
		{name: "or the time has run out", force: true, at: 9*time.Minute + 30*time.Second, pods: []known{{name: "lone", pod: detached, workload: lone}}, want: "force lone"},

		{name: "without room no copy is started", noRoom: true, pods: []known{{name: "lone", workload: lone, lacksRoom: true}}, want: "evict lone"},
		{name: "or waited for", noRoom: true, pods: []known{{name: "lone", pod: detached, workload: fleet.OldWorkload{Deployment: "lone", Unschedulable: true}, lacksRoom: true}}, want: "evict lone"},
		{name: "unless that pod had room", noRoom: true, pods: []known{{name: "lone", pod: detached, workload: fleet.OldWorkload{Deployment: "lone", Unschedulable: true}}}, want: "hold lone"},
		{name: "a copy that cannot be read is waited for", pods: []known{{name: "lone", pod: detached, unread: true}}, want: "hold lone"},
		{name: "an urgent notice neither starts nor waits for one", kind: fleet.SpotITN, force: true,
			pods: []known{{name: "a", pod: detached, workload: lone}, {name: "b", workload: lone}}, want: "evict a, evict b"},
		{name: "a pending pod is waited for while room may come", force: true, pods: []known{web, {name: "b", workload: pending, lacksRoom: true}}, want: "evict b"},
		{name: "without room its PDB is overridden", force: true, noRoom: true, pods: []known{web, {name: "b", workload: pending, lacksRoom: true}}, want: "evict web, force b"},
		{name: "but not long before a slow pod has gone", force: true, noRoom: true,
			pods: []known{{name: "slow", pod: fleet.Pod{Grace: 8 * time.Minute}}, {name: "b", workload: pending, lacksRoom: true}}, want: "evict slow, evict b"},
		{name: "and never on a guess", force: true, noRoom: true, pods: []known{{name: "a", workload: pair, lacksRoom: true}, {name: "b", workload: pair, lacksRoom: true}}, want: "evict a, evict b"},
		{name: "but not while another pod keeps the VM", force: true, noRoom: true, pods: []known{web, strict, {name: "b", workload: pending, lacksRoom: true}}, want: "evict strict, evict b"},
		{name: "a drain that may not force gives up", noRoom: true, pods: []known{web, {name: "b", workload: pending, lacksRoom: true}}, want: "give up"},
		{name: "before it evicts any pod", noRoom: true, pods: []known{{name: "a", workload: pair, lacksRoom: true}, {name: "b", workload: pair, lacksRoom: true}}, want: "give up"},
		{name: "unless they can take another pod's room", noRoom: true, pods: []known{web, {name: "a", workload: pair, lacksRoom: true}, {name: "b", workload: pair, lacksRoom: true}}, want: "evict a, evict b"},

		{name: "a PDB holds until the last moment", force: true, at: 8*time.Minute + 9*time.Second, pods: three, want: "evict db-0, evict db-1, evict db-2"},
		{name: "then its pods go one by one", force: true, at: 8*time.Minute + 10*time.Second, pods: three, want: "force db-0, evict db-1, evict db-2"},
		{name: "each with time to be replaced", force: true, at: 8*time.Minute + 50*time.Second, pods: three[1:], want: "force db-1, evict db-2"},
	} {
		terms := Terms{Notice: fleet.Notice{Kind: c.kind}, Force: c.force, NoRoom: c.noRoom, Started: start, Deadline: start.Add(10 * time.Minute)}
		if got := describe(terms.DrainStep(drainOf(c.pods), start.Add(c.at))); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestHowLongADrainIsExpectedToTake(t *testing.T) {
	slow := known{pod: fleet.Pod{Startup: 3 * time.Minute}, workload: fleet.OldWorkload{PDB: "db", AtBest: 1}}
	members := func(count, atBest int) (pods []known) {
		for i := range count {
			slow.name, slow.workload.AtBest = strings.Repeat("a", i+1), atBest
			pods = append(pods, slow)
		}
		return pods
	}
	for want, pods := range map[time.Duration][]known{
		0:                              nil,
		30 * time.Second:               members(3, 0),
		40 * time.Second:               {{name: "lone", workload: fleet.OldWorkload{Deployment: "lone"}}},
		4 * time.Minute:                members(3, 2),
		7*time.Minute + 30*time.Second: members(3, 1),
	} {
		if d := drainOf(pods); DrainNeeds(d.Pods, d.Workloads) != want {
			t.Errorf("%+v: got %s, want %s", pods, DrainNeeds(d.Pods, d.Workloads), want)
		}
	}
}
