package cli

import (
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
)

func TestPausePromisesOnlyTheNodesThatASoftPauseSaves(t *testing.T) {
	const age = 22*time.Hour + 30*time.Minute
	settings := &settingsFrom(t, nil).Plan
	free, marked, inDB := preemptibleNode("free", age), preemptibleNode("marked", age), preemptibleNode("db", age)
	marked.DoNotDisrupt, inDB.Pool = true, "db"
	pausedDB := fleet.Steering{}.With(fleet.Steering{Paused: true, Pool: "db", At: testNow})
	effects := func(soft bool, nodes ...*fleet.Node) (line, offer string) {
		pause := fleet.Steering{Paused: true, Soft: soft, At: testNow, Until: testNow.Add(3 * time.Hour)}
		snapshot := fleet.Snapshot{Nodes: nodes, Ledger: fleet.Ledger{Steering: pausedDB.With(pause)}}
		lines, offer := describeEffects(settings, snapshot, []fleet.Steering{pause}, time.UTC)
		return lines[0], offer
	}

	_, offer := effects(false, free)
	assert.Equal(t, "the offer", offer, "A soft pause would drain each of them at its last safe start.")
	_, offer = effects(false, free, marked, inDB)
	wantIn(t, offer, "would drain only 1 of these 3 nodes")
	line, _ := effects(true, free)
	assert.Equal(t, "a soft pause with no node at risk", strings.Contains(line, "undrained"), false)
	for _, lost := range []*fleet.Node{marked, inDB} {
		line, offer = effects(false, lost)
		wantIn(t, line, "1 node will expire meanwhile")
		assert.Equal(t, "the offer for "+lost.Name, offer, "")
		line, _ = effects(true, lost)
		wantIn(t, line, "No retirement is expected", "For other reasons than this pause, the cloud is expected to take 1 node undrained; the first on Mon 1 Mar 13:30 UTC")
	}
}
