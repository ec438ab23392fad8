package killer

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// clusterWithLedger is a Cluster that has a ledger, and no Nodes.
type clusterWithLedger struct {
	Cluster
	ledger fleet.Ledger
}

func (c clusterWithLedger) Ledger() fleet.Ledger { return c.ledger }

func (c clusterWithLedger) Node(string) *fleet.Node { return nil }

// A repair can delete the VM of a suspect between the last plan and the cloud's answer.
func TestAVMThatWeHaveJustDeletedIsNotLost(t *testing.T) {
	now := time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)
	last := (&fleet.Node{Name: "a", UID: "uid-a"}).WithVM(fleet.VM{ID: "vm-a", Started: now.Add(-time.Hour)})
	for deleted, want := range map[string]bool{"vm-a": false, "vm-b": true} {
		ledger := fleet.Ledger{Replacements: []fleet.Replacement{{UID: last.UID, Instance: deleted}}}
		w := &lossWatcher{cluster: clusterWithLedger{ledger: ledger}, now: func() time.Time { return now }}
		if lost, _ := w.judge(&suspect{last: last, asked: true}, fleet.ErrGone); lost != want {
			t.Errorf("after the deletion of %s, lost is %t", deleted, lost)
		}
	}
}
