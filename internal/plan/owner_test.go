package plan

import (
	"slices"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

func TestWhichInstallationKeepsAPool(t *testing.T) {
	for _, c := range []struct {
		name         string
		owners, want []string // before and after installation "m" has stored its plans
		warns        bool
	}{
		{"state from before there were owners is adopted", []string{"", ""}, []string{"m", "m"}, false},
		{"a newcomer takes no node of the pool", []string{"z", ""}, []string{"z", ""}, true},
		{"the one with fewer nodes gives them up", []string{"z", "z", "m"}, []string{"z", "z", ""}, true},
		{"the one with more nodes takes those that are free", []string{"a", "m", "m", ""}, []string{"a", "m", "m", "m"}, true},
		{"a tie goes to the first name", []string{"m", "a"}, []string{"", "a"}, true},
		{"which may be ours", []string{"z", "m", ""}, []string{"z", "m", "m"}, true},
	} {
		s, all := settingsWith(t, "", ""), nodes(len(c.owners), on("Mon 10:00"), time.Hour)
		s.Installation = "m"
		for i, owner := range c.owners {
			all[i].State.Owner = owner
		}
		res := planAt(s, on("Mon 18:00"), fleet.Ledger{}, all...)
		got := slices.Clone(c.owners)
		for i, n := range all {
			if marks, _ := s.MarksToStore(&res.Entries[i], n); s.Owns(n) {
				got[i] = marks.State.Owner
			}
			if planned := !res.Entries[i].Start.IsZero(); planned != (got[i] == "m") {
				t.Errorf("%s: node %d has the owner %q, and planned is %t", c.name, i, got[i], planned)
			}
		}
		if !slices.Equal(got, c.want) || (warned(res, fleet.ReasonNodeProblem) != "") != c.warns {
			t.Errorf("%s: the owners are %q, and the warnings %v", c.name, got, res.Warnings)
		}
	}
}

func TestStateWithoutAnOwnerIsLeftAloneOutsideOurFilters(t *testing.T) {
	s, n := settingsWith(t, "", ""), node("n", on("Mon 10:00"))
	s.Installation, n.Scope = "m", fleet.Scope{}
	n.Cordoned, n.State.Owned.Cordon, n.State.Retirement = true, true, &fleet.Retirement{Phase: fleet.Draining}
	if res := planAt(s, on("Mon 12:00"), fleet.Ledger{}, n); s.Owns(n) || warned(res, fleet.ReasonNodeProblem) == "" {
		t.Errorf("owned is %t, with the warnings %v", s.Owns(n), res.Warnings)
	}
	if n.State.Owner = "m"; !s.Owns(n) {
		t.Error("our own state is not ours to undo once the node has left our FILTERS")
	}
}

func TestOurMarksAreUndoneOnANodeThatHasNoRetirement(t *testing.T) {
	s, n := settingsWith(t, "", ""), node("n", on("Mon 10:00"))
	spot(s, n)
	n.Cordoned, n.Excluded, n.State.Owned = true, true, fleet.Owned{Cordon: true}
	marks, changed := s.MarksToStore(&planAt(s, on("Mon 12:00"), fleet.Ledger{}, n).Entries[0], n)
	if !changed || marks.Cordoned || !marks.Excluded {
		t.Errorf("changed is %t, and the marks are %+v; want only the cordon undone", changed, marks)
	}
}
