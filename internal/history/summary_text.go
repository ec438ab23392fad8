package history

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"node-recycler/internal/input"
)

// This file has the words of a summary, which the command and the status page share.

// Figure is one total. Detail may be empty.
type Figure struct {
	Title  string
	Count  int
	Detail string
}

// Table has a name in the first cell of each row, and figures in the others.
type Table struct {
	Header []string
	Rows   [][]string
}

// Period says in a sentence what the summary covers.
func (s Summary) Period(zone *time.Location) string {
	text := fmt.Sprintf("From %s to %s (%s)", input.FormatTime(s.From, zone), input.FormatTime(s.To, zone), input.ShortDuration(max(s.To.Sub(s.From), 0)))
	if len(s.Only) > 0 {
		text += ", only for " + strings.Join(s.Only, " and ")
	}
	return text + "."
}

// Figures returns the totals of all pools.
func (s Summary) Figures() []Figure {
	t, taken := s.Total, s.Total.NodesTaken
	ifAny := func(n int, text string) string {
		if n == 0 {
			return ""
		}
		return text
	}
	ages := ""
	if taken.Ages != nil {
		ages = taken.Ages.describe()
	}
	figures := []Figure{
		{"Nodes replaced", t.NodesReplaced, ""},
		{"Pods moved", t.PodsMoved, ""},
		{"Workloads down", t.WorkloadsDown, ifAny(t.Outages, fmt.Sprintf("for %s in total, in %s", seconds(t.DownSeconds), input.Plural(t.Outages, "outage")))},
		{"Jobs cut short", t.JobPodsCutShort, ifAny(t.JobPodsCutShort, "counted in pods, including those with no controller")},
		{"PDBs overridden", t.PDBOverrides, ifAny(t.PDBOverrides, "counted in pods")},
		{"Pods lost", t.PodsLost, ifAny(t.PodsLost, "stopped with their VM")},
		{"Nodes that the cloud took", taken.total(), ifAny(taken.total(), fmt.Sprintf("%d of them not drained safely", taken.Lost))},
		{"Early preemptions", taken.EarlyPreemptions, ages},
		{"Missed deadlines", taken.MissedDeadlines, ""},
	}
	if taken.Other > 0 {
		figures = append(figures, Figure{"Other causes", taken.Other, "maintenance, Auto Scaling or a stopped instance"})
	}
	if taken.Unknown > 0 {
		figures = append(figures, Figure{"Unknown cause", taken.Unknown, "preempted early or at the deadline"})
	}
	return figures
}

func (t TakenTotals) total() int { return t.EarlyPreemptions + t.MissedDeadlines + t.Other + t.Unknown }

func (a Ages) describe() string {
	if a.Youngest == a.Oldest {
		return "at the age of " + age(a.Median)
	}
	return fmt.Sprintf("at ages from %s to %s, with a median of %s", age(a.Youngest), age(a.Oldest), age(a.Median))
}

// Tables returns those that have rows.
func (s Summary) Tables() (tables []Table) {
	podHeader := []string{"Pods moved", "Pods lost", "Outages", "Time down", "Jobs cut short", "PDBs overridden"}
	nodes := Table{Header: []string{"Pool", "Nodes replaced", "Early preemptions", "Their median age", "Missed deadlines", "Other or unknown cause"}}
	pods := Table{Header: append([]string{"Pool"}, podHeader...)}
	for _, p := range s.Pools {
		name, taken, median := cmp.Or(p.Pool, "(no pool)"), p.NodesTaken, "-"
		if taken.Ages != nil {
			median = age(taken.Ages.Median)
		}
		nodes.Rows = append(nodes.Rows, []string{
			name, strconv.Itoa(p.NodesReplaced), strconv.Itoa(taken.EarlyPreemptions), median, strconv.Itoa(taken.MissedDeadlines), strconv.Itoa(taken.Other + taken.Unknown),
		})
		pods.Rows = append(pods.Rows, p.row(name))
	}
	namespaces := Table{Header: append([]string{"Namespace"}, podHeader...)}
	for _, n := range s.Namespaces {
		namespaces.Rows = append(namespaces.Rows, n.row(n.Namespace))
	}
	workloads := Table{Header: []string{"Workload", "Outages", "Time down", "Longest outage"}}
	for _, w := range s.Workloads {
		workloads.Rows = append(workloads.Rows, []string{w.String(), strconv.Itoa(w.Outages), seconds(w.DownSeconds), seconds(w.LongestSeconds)})
	}
	for _, table := range []Table{nodes, pods, namespaces, workloads} {
		if len(table.Rows) > 0 {
			tables = append(tables, table)
		}
	}
	return tables
}

func (t PodTotals) row(name string) []string {
	return []string{
		name, strconv.Itoa(t.PodsMoved), strconv.Itoa(t.PodsLost), strconv.Itoa(t.Outages), seconds(t.DownSeconds),
		strconv.Itoa(t.JobPodsCutShort), strconv.Itoa(t.PDBOverrides),
	}
}

// describe names each filter but Since, in words that complete "only for ...".
func (q Query) describe() []string {
	filters := []string{}
	add := func(wanted bool, text string) {
		if wanted {
			filters = append(filters, text)
		}
	}
	add(q.Node != "", "node "+q.Node)
	add(q.Pool != "", "pool "+q.Pool)
	add(q.NoPool, "nodes in no pool")
	add(q.Kind != "", "kind "+string(q.Kind))
	add(q.Pod != "", "the pods of "+q.Pod)
	return filters
}

func seconds(n int) string { return input.FormatDuration(time.Duration(n) * time.Second) }

func age(seconds int) string { return input.ShortDuration(time.Duration(seconds) * time.Second) }
