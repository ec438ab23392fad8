package drain

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

func TestHowLongADrainIsExpectedToTake(t *testing.T) {
	slow := fleet.Pod{Startup: 3 * minute}
	for _, c := range []struct {
		name string
		apps []app
		want time.Duration
	}{
		{"no pods", nil, 0},
		{"pods that go together", []app{operated("a", "here here here"), spare("b")}, 30 * second},
		{"a copy", []app{deployment("web", 1, "here")}, 40 * second},
		{"a pod that its strategy spares", []app{deployment("web", 4, "here there there there")}, 30 * second},
		{"two copies, one after the other", []app{deployment("web", 2, "here here").withPod(slow)}, 390 * second},
		{"three turns", []app{statefulSet("db", 3, "here here here").withPod(slow)}, 450 * second},
		{"two turns under a PDB", []app{operated("db", "here here here").withPod(slow).under(2, 2)}, 4 * minute},
		{"two priorities", []app{spare("web"), dns}, minute},
	} {
		s := stateOf(c.apps...)
		if got := Needs(s.Pods, s.Workloads, true); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestWhichPodIsExpectedToBlock(t *testing.T) {
	for want, apps := range map[string][]app{
		"":              {deployment("web", 1, "here").under(0, 0), statefulSet("db", 2, "here here").under(1, 1)},
		"shop/strict-0": {spare("web"), strict},
		"shop/marked-0": {protected},
	} {
		s := stateOf(apps...)
		if got := FirstBlocked(s.Pods, s.Workloads, true); got.Pod != want {
			t.Errorf("got %v, want %q", got, want)
		}
	}
}

func TestAnExpendablePodGetsNoPlaceholder(t *testing.T) {
	pods := []fleet.Pod{{Name: "kept", Owner: "a", Priority: -10}, {Name: "expendable", Owner: "b", Priority: -11}}
	if got := PodsToMakeRoomFor(pods); len(got) != 1 || got[0].Name != "kept" {
		t.Errorf("got %v", got)
	}
}
