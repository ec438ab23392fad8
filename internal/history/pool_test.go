package history

import (
	"testing"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
)

func TestAPoolThatNoRowHasIsPointedOut(t *testing.T) {
	h := History{Outcomes: []fleet.Outcome{{Pool: "web"}, {}, {Pool: "db"}, {Pool: "web"}}}
	assert.Equal(t, "a mistyped pool", h.DescribeMissingPool("wbe"), `no row of the history has the pool "wbe"; its pools are: db, web`)
	assert.Equal(t, "an empty history", History{}.DescribeMissingPool("web"), `no row of the history has the pool "web"`)
	assert.Equal(t, "a pool with rows", h.DescribeMissingPool("db"), "")
	assert.Equal(t, "all pools", History{}.DescribeMissingPool(""), "")
}
