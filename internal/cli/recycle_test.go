package cli

import (
	"strings"
	"testing"
	"time"

	"node-recycler/internal/admin"
	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
)

func TestNowOrForceOnSeveralNodesNeedsAYes(t *testing.T) {
	for _, c := range []struct {
		recycleOptions
		nodes         int
		answer, asked string
		goesOn        bool
	}{
		{recycleOptions{}, 2, "", "", true},
		{recycleOptions{now: true, force: true}, 1, "", "", true},
		{recycleOptions{now: true, force: true, yes: true}, 2, "", "", true},
		{recycleOptions{now: true}, 2, "y\n", "these 2 nodes at once", true},
		{recycleOptions{now: true}, 2, "\n", "these 2 nodes at once", false},
		{recycleOptions{force: true}, 2, " Yes\r\n", "overrides the PDBs", true},
		{recycleOptions{force: true}, 2, "", "overrides the PDBs", false},
	} {
		var batch admin.Batch
		for range c.nodes {
			batch.Nodes = append(batch.Nodes, &admin.Recycling{Node: &fleet.Node{Name: "n"}})
		}
		var asked strings.Builder
		err := (&app{stdin: strings.NewReader(c.answer), stderr: &asked}).confirm(t.Context(), &batch, c.recycleOptions)
		if wantIn(t, asked.String(), c.asked); (err == nil) != c.goesOn {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestRecycleWarnsWhenARollLosesItsGap(t *testing.T) {
	n := &fleet.Node{}
	n.Request = fleet.Request{ID: "earlier", Gap: 30 * time.Minute}
	batch := &admin.Batch{Nodes: []*admin.Recycling{{Node: n}, {Node: n}, {Node: n, Unchanged: true}, {Node: &fleet.Node{}}}}
	for gap, want := range map[time.Duration]string{
		0:                "warning: this command removes the gap of 30m from 2 nodes; to keep that gap, run the command with --gap 30m\n",
		time.Minute:      "warning: this command shortens the gap of 30m to 1m for 2 nodes; to keep that gap, run the command with --gap 30m\n",
		30 * time.Minute: "",
		time.Hour:        "",
	} {
		var stderr strings.Builder
		(&app{stderr: &stderr}).warnOfLostGap(batch, gap)
		assert.Equal(t, gap.String(), stderr.String(), want)
	}
}
