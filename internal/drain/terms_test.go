package drain

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

func TestTheGracePeriodThatIsRequested(t *testing.T) {
	slow := spare("web").withPod(fleet.Pod{Grace: time.Hour})
	for _, c := range []struct {
		row
		want time.Duration
	}{
		{row{name: "a pod keeps its own", apps: []app{slow}}, time.Hour},
		{row{name: "a setting replaces it", terms: voluntary.with(func(t *Terms) { t.PodGrace = 20 * second }), apps: []app{slow}}, 20 * second},
		{row{name: "it is never 0", apps: []app{slow}, state: func(s *State) { s.Pods[0].Grace = 0 }}, second},
		{row{name: "a forcing drain caps it", terms: forcing, at: minute, apps: []app{slow}}, 9 * minute},
		{row{name: "and gives a second after the deadline", terms: forcing, at: 10 * minute, apps: []app{slow}}, second},
		{row{name: "it shortens one from the first deletion", terms: forcing, at: minute, apps: []app{stopping.withPod(slow.template)}}, 10 * minute},
	} {
		if got := c.decide().Requests; len(got) != 1 || got[0].Grace != c.want {
			t.Errorf("%s: the requests are %+v, want %s", c.name, got, c.want)
		}
	}
}

func TestWhenARequestIsRepeated(t *testing.T) {
	last := func(a Attempt) func(*State) {
		a.Asked, a.RetryAt = true, start.Add(time.Hour)
		return func(s *State) { s.Attempts["web-0"] = a }
	}
	web, refused := spare("web"), Attempt{Blocker: fleet.BlockedByPDB("web")}
	runRows(t, []row{
		{name: "not before its pause ends", apps: []app{web.under(0, 1)}, state: last(refused), want: "wait"},
		{name: "unless its PDB now allows it", apps: []app{web.under(1, 1)}, state: last(refused), want: "evict web-0"},
		{name: "or it is time to force", terms: forcing, at: 570 * second, apps: []app{web.under(0, 1)}, state: last(refused), want: "force web-0"},
		{name: "a deletion is not repeated early", terms: forcing, at: 570 * second, apps: []app{web}, state: last(Attempt{Final: true, PDBAllowed: true}), want: "wait"},
		{name: "an accepted eviction counts before the cache shows it", apps: []app{statefulSet("web", 2, "here here")}, state: last(Attempt{Accepted: true}), want: "wait"},
	})
	if got := (row{apps: []app{web.under(0, 1)}, state: func(s *State) { s.Attempts["web-0"] = Attempt{Asked: true, RetryAt: start.Add(3 * second)} }}).decide().Next; !got.Equal(start.Add(3 * second)) {
		t.Errorf("the drain looks again at %s", got)
	}
}

func TestWhichPodsADrainRemoves(t *testing.T) {
	for name, c := range map[string]struct {
		pod                        fleet.Pod
		unreachable, force, drains bool
	}{
		"an ordinary pod":                       {drains: true},
		"a DaemonSet's pod":                     {pod: fleet.Pod{StaysOnNode: true}},
		"one that asks to be evicted":           {pod: fleet.Pod{StaysOnNode: true, EvictedLast: true}, drains: true},
		"the next pod of that DaemonSet":        {pod: fleet.Pod{StaysOnNode: true, EvictedLast: true, Created: start.Add(time.Second)}},
		"a finished pod":                        {pod: fleet.Pod{Finished: true}},
		"a pod that was bound after the cordon": {pod: fleet.Pod{Created: start.Add(time.Second)}, drains: true},
		"a pod that tolerates the cordon":       {pod: fleet.Pod{ToleratesCordon: true, Created: start}, drains: true},
		"its replacement on the same node":      {pod: fleet.Pod{ToleratesCordon: true, Created: start.Add(time.Second)}},
		"a terminating pod":                     {pod: fleet.Pod{Deletion: start}, drains: true},
		"one that is long past its deletion":    {pod: fleet.Pod{Deletion: start.Add(-time.Minute)}},
		"one that no kubelet will finish":       {pod: fleet.Pod{Deletion: start}, unreachable: true},
		"the same in a forcing drain":           {pod: fleet.Pod{Deletion: start}, unreachable: true, force: true, drains: true},
	} {
		pods := Terms{Started: start, Force: c.force}.PodsToEvict(&fleet.Node{Unreachable: c.unreachable}, []fleet.Pod{c.pod}, start)
		if got := len(pods) == 1; got != c.drains {
			t.Errorf("%s: removed is %t", name, got)
		}
	}
}

func TestANodeThatMustBeEmptyIsNotEmptyWithANewPodThatToleratesTheCordon(t *testing.T) {
	pods := []fleet.Pod{{ToleratesCordon: true, Created: start.Add(time.Second)}}
	if got := (Terms{Started: start, MustBeEmpty: true}).PodsToDrain(&fleet.Node{}, pods, start); len(got) != 1 {
		t.Errorf("the pods are %v", got)
	}
}
