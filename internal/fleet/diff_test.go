package fleet

import (
	"slices"
	"testing"
)

func TestDiffFindsTheNodesThatAreNewChangedOrGone(t *testing.T) {
	a, b, c, d := &Node{Name: "a"}, &Node{Name: "b"}, &Node{Name: "c"}, &Node{Name: "d"}
	otherB := &Node{Name: "b"}
	for _, want := range []struct {
		before, after, changed []*Node
		gone                   []string
	}{
		{before: []*Node{a, b}, after: []*Node{a, b}},
		{after: []*Node{a, b}, changed: []*Node{a, b}},
		{before: []*Node{a, b}, gone: []string{"a", "b"}},
		{before: []*Node{a, b, d}, after: []*Node{otherB, c, d}, changed: []*Node{otherB, c}, gone: []string{"a"}},
	} {
		if changed, gone := Diff(want.before, want.after); !slices.Equal(changed, want.changed) || !slices.Equal(gone, want.gone) {
			t.Errorf("got %v and %v, want %+v", changed, gone, want)
		}
	}
}
