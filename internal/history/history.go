// Package history owns the record of past retirements: its stored format, its limits, searching
// it, and its totals. It must not know a Kubernetes client, and no decision may depend on it.
package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
)

// History is the retirements that have ended, and the nodes that were lost.
type History struct {
	Outcomes []fleet.Outcome // oldest first
	// CutAt is the end of the last retirement that was dropped because of its age or
	// the size limit. It is zero if none was.
	CutAt time.Time
	// Watched are the VMs that were in service when the history was written.
	Watched []fleet.WatchedVM
	// Problem says why only the ledger's last retirements are known. It is not stored.
	Problem string
}

// With returns the history with those of more that it lacks and has not dropped, and with their amendments.
func (h History) With(more ...fleet.Outcome) History {
	h.Outcomes = slices.Clone(h.Outcomes)
	for _, o := range more {
		i := slices.IndexFunc(h.Outcomes, o.Same)
		if i < 0 && o.Ended.After(h.CutAt) {
			h.Outcomes = append(h.Outcomes, o)
		}
		if i >= 0 && !o.Amended.IsZero() && !o.Amended.Before(h.Outcomes[i].Amended) {
			h.Outcomes[i] = amended(h.Outcomes[i], o)
		}
	}
	slices.SortStableFunc(h.Outcomes, func(a, b fleet.Outcome) int { return a.Ended.Compare(b.Ended) })
	return h
}

// amended returns the stored outcome with the outages of a later copy. It keeps the pods and the outages that the ledger had no space for.
func amended(stored, later fleet.Outcome) fleet.Outcome {
	stored.Amended = later.Amended
	if !later.OutagesCut {
		stored.Message, stored.Disruptions = later.Message, later.Disruptions
		return stored
	}
	outages := stored.Outages()
	for _, d := range later.Outages() {
		i := slices.IndexFunc(outages, func(known fleet.Disruption) bool { return known.Workload == d.Workload })
		if i >= 0 {
			outages[i] = d
		}
	}
	return stored.WithOutages(outages)
}

// Limitation says what the history lacks of the time from since on. It may be empty.
func (h History) Limitation(since time.Time, format func(time.Time) string) string {
	if h.Problem != "" {
		return "Only the last retirements are known, and maybe not their pods, because the history cannot be read: " + h.Problem
	}
	if h.CutAt.IsZero() || h.CutAt.Before(since) {
		return ""
	}
	return fmt.Sprintf("The history is cut at %s: it keeps %d days, within %d KiB.", format(h.CutAt), MaxAge/(24*time.Hour), MaxSize>>10)
}

// DescribeMissingPool says that no row has the pool, and which pools the rows have. It is empty if a row has the pool, or if pool is empty.
func (h History) DescribeMissingPool(pool string) string {
	var pools []string
	for _, o := range h.Outcomes {
		if o.Pool != "" {
			pools = append(pools, o.Pool)
		}
	}
	if pool == "" || slices.Contains(pools, pool) {
		return ""
	}
	text := "no row of the history has the pool " + input.Quote(pool)
	if len(pools) == 0 {
		return text
	}
	slices.Sort(pools)
	return text + "; its pools are: " + strings.Join(slices.Compact(pools), ", ")
}

// Query selects retirements. A field that is empty selects all.
type Query struct {
	Node, Pool string
	// NoPool selects the nodes that are in no pool.
	NoPool bool
	Kind   fleet.Kind
	// Pod is the name of a pod or of its workload, as NamesPod takes it.
	Pod   string
	Since time.Time
}

// Find returns the retirements that match, the latest first.
func (h History) Find(q Query) (found []fleet.Outcome) {
	for _, o := range slices.Backward(h.Outcomes) {
		if q.selects(o) {
			found = append(found, o)
		}
	}
	return found
}

func (q Query) selects(o fleet.Outcome) bool {
	return q.selectsNode(o) && (q.Pod == "" || len(q.Pods(o)) > 0)
}

// selectsNode applies every field but Pod.
func (q Query) selectsNode(o fleet.Outcome) bool {
	inPool := cmp.Or(q.Pool, o.Pool) == o.Pool && (!q.NoPool || o.Pool == "")
	return inPool && cmp.Or(q.Node, o.Node) == o.Node && cmp.Or(q.Kind, o.Kind) == o.Kind && !o.Ended.Before(q.Since)
}

// selectsDisruption also finds a workload whose pods have unusual names, because a disruption names its workload.
func (q Query) selectsDisruption(d fleet.Disruption) bool {
	return NamesPod(q.Pod, d.Pod) || q.Pod == d.Workload.Name || q.Pod == d.Workload.Namespace+"/"+d.Workload.Name
}

// Pods returns those of a retirement's pods that match Pod, including any that it could not move.
func (q Query) Pods(o fleet.Outcome) []string {
	pods := slices.DeleteFunc(slices.Clone(o.Pods), func(pod string) bool { return !NamesPod(q.Pod, pod) })
	for _, d := range o.Disruptions {
		if q.selectsDisruption(d) && !slices.Contains(pods, d.Pod) {
			pods = append(pods, d.Pod)
		}
	}
	return pods
}
