// Package plan decides when each node is retired, and on what terms (terms.go).
// It does no I/O and never reads the clock.
//
// Four functions each answer one question about a Cluster (cluster.go):
//
//   - Schedule: when should this node start?
//   - Holds: what keeps it from starting, until when, and what would help?
//   - Admit: which of the nodes that are due start now?
//   - Forecast: what will really happen, and what is at risk?
//
// Plan calls them for all nodes. The leader has a Planner, which calls each only when its answer may have changed.
package plan

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// Input is everything that a plan depends on, besides the settings.
type Input struct {
	fleet.Snapshot
	Now    time.Time
	Alerts fleet.Alerts
	// Findings are by node name.
	Findings map[string]Findings
	// Prepares means that a controller reads the nodes' pods and gets room for them. Otherwise neither is waited for.
	Prepares bool
}

// Plan plans for all nodes. The same input always gives the same result.
func Plan(settings *Settings, in Input) *Result {
	changes := Changes{Now: in.Now, Facts: Facts{in.Ledger, in.Stale, in.Alerts, in.Namespaces}}
	for _, n := range in.Nodes {
		changes.Nodes = append(changes.Nodes, Change{n, in.Findings[n.Name], in.NamespacesOn[n.Name]})
	}
	return NewPlanner(settings, in.Prepares).Update(changes).Result
}

// Preview plans as the leader does, but from what is stored, and without access to the cloud.
// For a node whose VM is not stored yet, it uses the age and the labels of the Node.
//
// A wait for room needs no publishing: under a leader, a node that is due and that nothing else holds is waiting for room.
func Preview(settings *Settings, snapshot fleet.Snapshot, now time.Time) *Result {
	in := Input{Snapshot: snapshot, Now: now, Findings: map[string]Findings{}, Prepares: snapshot.HasLeader}
	if snapshot.HasLeader {
		in.Alerts = snapshot.Ledger.Published.Alerts
	}
	in.Nodes = make([]*fleet.Node, len(snapshot.Nodes))
	published := snapshot.Ledger.Published.ByKey()
	for i, n := range snapshot.Nodes {
		if snapshot.HasLeader && len(published) > 0 {
			in.Findings[n.Name] = findingsFrom(published[n.ProblemKey()].WithName(n.Name))
		}
		n = Adopt(n, now)
		lookupFails := in.Findings[n.Name].LookupFailure.Why != ""
		if n.Scope.Managed && !n.KnowsVM() && !n.Retiring() && !lookupFails {
			n = n.WithVM(n.AssumedVM())
		}
		in.Nodes[i] = n
	}
	return Plan(settings, in)
}

// Named finds a node in a list that is sorted by name.
func Named(nodes []*fleet.Node, name string) *fleet.Node {
	i, found := slices.BinarySearchFunc(nodes, name, func(n *fleet.Node, name string) int { return cmp.Compare(n.Name, name) })
	if !found {
		return nil
	}
	return nodes[i]
}
