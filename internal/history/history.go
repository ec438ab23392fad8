// Package history owns the record of past retirements: its stored format, its limits, and
// searching it. It must not know a Kubernetes client, and no decision may depend on it.
package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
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

// Query selects retirements. A field that is empty selects all.
type Query struct {
	Node, Pool string
	Kind       fleet.Kind
	// Pod is a pod's name or its start, such as that of its Deployment, after an optional namespace and a slash.
	Pod   string
	Since time.Time
}

// Find returns the retirements that match, the latest first.
func (h History) Find(q Query) (found []fleet.Outcome) {
	for _, o := range slices.Backward(h.Outcomes) {
		if cmp.Or(q.Node, o.Node) == o.Node && cmp.Or(q.Pool, o.Pool) == o.Pool && cmp.Or(q.Kind, o.Kind) == o.Kind &&
			!o.Ended.Before(q.Since) && (q.Pod == "" || len(q.Pods(o)) > 0) {
			found = append(found, o)
		}
	}
	return found
}

// Pods returns those of a retirement's pods that match Pod, including any that it could not move.
func (q Query) Pods(o fleet.Outcome) []string {
	pods := slices.Clone(o.Pods)
	for _, d := range o.Disruptions {
		if !slices.Contains(pods, d.Pod) {
			pods = append(pods, d.Pod)
		}
	}
	return slices.DeleteFunc(pods, func(pod string) bool {
		if !strings.Contains(q.Pod, "/") {
			_, pod, _ = strings.Cut(pod, "/")
		}
		return q.Pod != "" && pod != q.Pod && !strings.HasPrefix(pod, strings.TrimSuffix(q.Pod, "-")+"-") && (!strings.HasSuffix(q.Pod, "/") || !strings.HasPrefix(pod, q.Pod))
	})
}
