package report

import (
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/internal/testenv/assert"
)

func TestRollsAreDescribedWithTheirEndOrWhyItIsNotKnown(t *testing.T) {
	r := mixedFleet(t)
	r.Rolls = []plan.Roll{
		{Request: fleet.Request{Gap: 30 * time.Minute, At: in("-1h")}, Left: 3, Ends: in("2h")},
		{Left: 1, Held: 1},
	}
	_, page := get(pageOf(t, r), "/")
	assert.Contains(t, page,
		"The roll of Tue 11 Mar 21:40 CET has 3 nodes left, with a gap of 30m. It should end around Wed 12 Mar 00:40 CET.",
		"The roll has 1 node left. Its end is not known, because 1 node is held for an unknown time.")
	assert.Contains(t, planJSON(t, r),
		`{"requested":"2025-03-11T20:40:00Z","gapSeconds":1800,"left":3,"held":0,"ends":"2025-03-11T23:40:00Z"}`,
		`{"requested":null,"gapSeconds":0,"left":1,"held":1,"ends":null}`)

	many := DescribeRolls(slices.Repeat(r.Rolls, 500), time.UTC)
	assert.Equal(t, "the lines after the first rolls", many[maxRolls:], []string{"The plan as JSON lists all 1,000 rolls."})
}

func TestThePageAndTheJSONTellSoftHoldsFromAHardPause(t *testing.T) {
	r := mixedFleet(t)
	r.Ledger.Steering = fleet.Steering{Paused: true, Soft: true}
	r.Pools[0].HeldByAlert = true
	_, page := get(pageOf(t, r), "/")
	assert.Contains(t, page, "All pools are paused softly", "still goes at its last safe start", ">paused softly</span>", ">held by alert</span>")
	assert.Equal(t, "it warns of deadlines", strings.Contains(page, "deadline meanwhile"), false)
	assert.Contains(t, planJSON(t, r), `"soft":true`)
}
