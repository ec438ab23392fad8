// Package plan decides when each node goes: nodes, notices, calendar, budget
// and the time in; start times out. It does no I/O and never reads the clock.
package plan

import (
	"time"

	"node-recycler/internal/fleet"
)

// Preview plans for a reader who cannot ask the cloud: a node with nothing
// stored about its VM is taken at its own word.
func Preview(settings *Settings, snapshot fleet.Snapshot, now time.Time) *Result {
	res := &Result{Now: now, Settings: settings, Ledger: snapshot.Ledger}
	for _, n := range snapshot.Nodes {
		res.Entries = append(res.Entries, Entry{Node: n})
	}
	return res
}
