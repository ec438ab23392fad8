package retire

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

func podsOfDifferentOwners(count, nameLength int) (pods []fleet.Pod) {
	for i := range count {
		pods = append(pods, fleet.Pod{Owner: fmt.Sprint("shop/ReplicaSet/", strings.Repeat("x", nameLength), i)})
	}
	return pods
}

func TestEveryOwnerOfAFullNodeIsStored(t *testing.T) {
	if owners := ownersOf(podsOfDifferentOwners(256, 63)); len(owners) != 256 {
		t.Errorf("%d owners of 256 are stored", len(owners))
	}
}

func TestOwnersThatDoNotFitAreReplacedAsAWhole(t *testing.T) {
	if owners := ownersOf(podsOfDifferentOwners(500, 250)); !slices.Equal(owners, []string{tooManyOwners}) {
		t.Errorf("%d owners are stored on the Node", len(owners))
	}
}

func TestTheLedgerHoldsTheOwnersOfAThousandNodesWithinItsLimit(t *testing.T) {
	var ledger fleet.Ledger
	owners := ownersOf(podsOfDifferentOwners(100, 30))
	for range 1000 {
		moved := ownersWithin(owners, roomForOwners(&ledger))
		if !slices.Equal(moved, owners) && !slices.Equal(moved, []string{tooManyOwners}) {
			t.Fatalf("a record has %d of its 100 owners", len(moved))
		}
		ledger.Replacements = append(ledger.Replacements, fleet.Replacement{Moved: moved})
	}
	if text, err := json.Marshal(ledger); err != nil || len(text) > 512<<10 {
		t.Errorf("the ledger has %d bytes, and the error is %v", len(text), err)
	}
}

// settlingCluster has a ledger and no Nodes.
type settlingCluster struct {
	Nodes
	ledger fleet.Ledger
}

func (c *settlingCluster) Snapshot() fleet.Snapshot { return fleet.Snapshot{} }
func (c *settlingCluster) Ledger() fleet.Ledger     { return c.ledger }

func (c *settlingCluster) UpdateLedger(_ context.Context, change func(*fleet.Ledger)) error {
	change(&c.ledger)
	return nil
}

func TestANodeWithTooManyOwnersKeepsItsPlaceForDrainTimeout(t *testing.T) {
	cluster := &settlingCluster{ledger: fleet.Ledger{Replacements: []fleet.Replacement{{By: "new", Moved: []string{tooManyOwners}}}}}
	settings := &plan.Settings{Default: plan.Policy{DrainTimeout: 5 * time.Minute}}
	replaced := time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)
	for _, after := range []time.Duration{0, 5*time.Minute - time.Second, 5 * time.Minute} {
		o := &Options{Settings: settings, Nodes: cluster, Ledger: cluster, Now: func() time.Time { return replaced.Add(after) }}
		err := settle(t.Context(), o, cluster.ledger.Replacements[0])
		if settling := Settling(cluster.ledger.Replacements[0]); err != nil || settling != (after < 5*time.Minute) {
			t.Errorf("after %s, settling is %t and the error is %v", after, settling, err)
		}
	}
}
