package drain

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

func progressedAt(d time.Duration) func(*State) {
	return func(s *State) { s.Progressed = start.Add(d) }
}

func TestWhenADrainTimesOut(t *testing.T) {
	blocked, long := strict.refused(), fleet.Pod{Grace: 30 * minute}
	leftEarlier := func(s *State) { s.Pods[0].DeletionGrace = time.Hour }
	slowCopy := deployment("web", 1, "detached starting").withPod(fleet.Pod{Startup: 6 * minute})
	runRows(t, []row{
		{name: "a blocked pod is asked for DRAIN_TIMEOUT", at: 5*minute - second, apps: []app{blocked}, want: "evict strict-0"},
		{name: "and no longer", at: 5 * minute, apps: []app{blocked}, want: "time out"},
		{name: "that counts from the last pod that left", at: 6*minute - second, apps: []app{blocked}, state: progressedAt(minute), want: "evict strict-0"},
		{name: "and not while one that we evicted is stopping", at: 20 * minute, apps: []app{stopping.withPod(long), blocked}, want: "evict strict-0"},
		{name: "one that was already stopping does not count", at: 5 * minute, apps: []app{stopping.withPod(long), blocked}, state: leftEarlier, want: "time out"},
		{name: "but it is waited for", at: 20 * minute, apps: []app{stopping.withPod(long), dns}, state: leftEarlier, want: "wait"},
		{name: "a copy that is known to be slow gets longer", at: 9*minute - second, apps: []app{slowCopy}, state: progressedAt(0), want: "wait"},
		{name: "but not for ever", at: 9 * minute, apps: []app{slowCopy}, state: progressedAt(0), want: "time out"},
		{name: "the deadline ends any drain that may not force", terms: lastTry, at: 10 * minute, apps: []app{stopping.withPod(long)}, want: "time out"},
		{name: "one that forces goes on", terms: forcing, at: 10*minute + 30*second, apps: []app{blocked}, want: "force strict-0"},
		{name: "unless no controller was running", terms: forcing, at: 10*minute + 31*second, apps: []app{blocked}, want: "start again"},
	})
}

// Whatever time the outlook gives, the drain ends at that time and not before.
func TestTheOutlookIsWhatThenHappens(t *testing.T) {
	blocked := strict.refused()
	for _, c := range []struct {
		row
		want time.Duration // 0 if no time can be given
	}{
		{row{name: "a blocked pod", apps: []app{blocked}}, 5 * minute},
		{row{name: "after another has left", at: minute, apps: []app{blocked}, state: progressedAt(minute)}, 6 * minute},
		{row{name: "a slow start", at: minute, state: progressedAt(0),
			apps: []app{statefulSet("db", 2, "starting here").withPod(fleet.Pod{Startup: 6 * minute})}}, 9 * minute},
		{row{name: "no room", terms: voluntary.afterWaitForRoom(), apps: []app{deployment("web", 1, "detached pending")}}, 3 * minute},
		{row{name: "the last attempt", terms: lastTry, apps: []app{blocked}}, 10 * minute},
		{row{name: "while another pod is stopping", apps: []app{blocked, stopping}}, 0},
		{row{name: "while another pod's copy starts", apps: []app{blocked, deployment("web", 1, "detached starting")}}, 0},
	} {
		outlook := c.decide().Outlook
		if got := fleet.Latest(start, outlook.At).Sub(start); got != c.want || outlook.Blocked == 0 {
			t.Errorf("%s: the outlook is %+v, want the end after %s", c.name, outlook, c.want)
		}
		if c.want == 0 {
			continue
		}
		before, then := c.row, c.row
		before.at, then.at = c.want-second, c.want
		if before.decide().End != 0 || then.decide().End == 0 {
			t.Errorf("%s: the drain does not end after %s", c.name, c.want)
		}
	}

	closes := start.Add(4 * minute)
	if got := (row{terms: voluntary.with(func(t *Terms) { t.Closes = closes }), apps: []app{blocked, stopping}}).decide().Outlook; !got.At.Equal(closes) {
		t.Errorf("the window closes at %s, but the outlook is %+v", closes, got)
	}
	want := fleet.Outlook{Blocked: 1, Deletes: fleet.Block{Pod: "shop/strict-0", By: blocked.refusedBy.By}, At: start.Add(570 * second)}
	if got := (row{terms: forcing, apps: []app{blocked}}).decide().Outlook; got != want {
		t.Errorf("the outlook of a forcing drain is %+v, want %+v", got, want)
	}
}

func TestAnOrdinaryWaitIsNotShownAsBlocked(t *testing.T) {
	waiting := []app{deployment("web", 1, "detached starting")}
	for _, c := range []struct {
		row
		want int
	}{
		{row{name: "a copy that has just begun to start", at: 29 * second, apps: waiting}, 0},
		{row{name: "one that takes longer", at: 30 * second, apps: waiting}, 1},
		{row{name: "a wait that will give way", terms: lastTry, at: 5 * minute, apps: waiting}, 0},
	} {
		if got := c.decide().Blocked; len(got) != c.want {
			t.Errorf("%s: the blocked pods are %v", c.name, got)
		}
	}
}
