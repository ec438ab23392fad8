package report

import (
	"slices"
	"strings"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/plan"
)

// This file says what the text in the search box finds, and what to try if it finds no node.

// The words that find a state, whichever words the page shows for it. Only the whole word does.
const (
	wordBlocked = "blocked"
	wordForced  = "forced"
	wordDeleted = "deleted"
	wordHeld    = "held"
	wordAtRisk  = "at risk"
	wordFailing = "failing"
)

var stateWords = []string{wordBlocked, wordForced, wordDeleted, wordHeld, wordAtRisk, wordFailing}

func (f filter) isWord(words ...string) bool {
	return slices.Contains(words, strings.ToLower(f.Search))
}

// finds reports whether any of the texts contains the search, whatever the case. A search for
// a namespace/name finds only that pod or workload, and not those whose names start with it.
func (f filter) finds(texts ...string) bool {
	if f.pod != "" {
		return slices.ContainsFunc(texts, func(text string) bool { return history.NamesPod(f.pod, text) })
	}
	search := strings.ToLower(f.Search)
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), search) })
}

// findsKind searches the names of a kind. It leaves out Kind.Why, because its ordinary
// words, such as "operator" and "cloud", are also parts of the names of pods.
func (f filter) findsKind(k fleet.Kind) bool {
	return f.finds(string(k), kindTitle(k)) || k == fleet.SpotITN && f.finds("preempted", "preemption")
}

func (f filter) findsBlock(b fleet.Block) bool { return f.finds(b.Pod, b.By) || f.isWord(wordBlocked) }

func (f filter) findsDisruption(d fleet.Disruption) bool {
	wasBlocked := d.By != "" && (forced(d) || d.Reason == fleet.ReasonPodsNotDrained)
	return f.finds(d.Pod, d.By, reasonTitle(d.Reason)) || forced(d) && f.isWord(wordForced, wordDeleted) || wasBlocked && f.isWord(wordBlocked)
}

func (f filter) findsOutcome(o fleet.Outcome) bool {
	if f.pod != "" {
		return len(history.Query{Pod: f.pod}.Pods(o)) > 0
	}
	result, _, message := describeResult(o)
	return f.finds(o.Node, o.Pool, result, message) || f.findsKind(o.Kind) || f.finds(o.Pods...) || slices.ContainsFunc(o.Disruptions, f.findsDisruption)
}

func (f filter) findsEntry(e *plan.Entry) bool {
	switch {
	case f.finds(e.Node.Name, e.Node.Pool), f.findsKind(e.Kind):
		return true
	case f.isWord(wordHeld) && e.Hold != nil, f.isWord(wordAtRisk) && e.AtRisk, f.isWord(wordFailing) && failing(e):
		return true
	case slices.ContainsFunc(e.Node.State.LocalVolumes, func(v fleet.LocalVolume) bool { return f.finds(v.Pod) }):
		return true
	}
	ret := e.Node.State.Retirement
	return ret != nil && (f.isWord(string(ret.Phase)) || f.finds(ret.Pods...) ||
		slices.ContainsFunc(ret.Blocked, f.findsBlock) || slices.ContainsFunc(ret.Disruptions, f.findsDisruption))
}

// findsWarning searches the message too, because it may name a pod that will block a drain.
func (f filter) findsWarning(w plan.Warning) bool {
	if f.pod == "" {
		return f.finds(string(w.Reason), reasonTitle(w.Reason), w.Message)
	}
	return f.finds(strings.FieldsFunc(w.Message, func(r rune) bool { return strings.ContainsRune(" ,;:()", r) })...)
}

func (f filter) findsAdvice(a drain.Advice) bool {
	id := a.Workload
	return f.finds(id.String(), id.Namespace+"/"+id.Name, a.Risk.String(), a.Problem) || f.namesWorkload(id) || f.isWord(wordAtRisk)
}

// namesWorkload reports whether the search is the whole name of a workload, or that of one of its pods.
func (f filter) namesWorkload(id fleet.WorkloadID) bool {
	namespace, name := f.podName()
	return name != "" && (namespace == "" || namespace == id.Namespace) && history.NamesPod(id.Name, "/"+name)
}

// podName splits a search that could be the name of a pod. Otherwise both are empty.
func (f filter) podName() (namespace, name string) {
	if f.pod == "" {
		return "", plainName.FindString(strings.ToLower(f.Search))
	}
	namespace, name, _ = strings.Cut(f.pod, "/")
	return namespace, plainName.FindString(name)
}

// matches are the nodes and the warnings that a filter selects, the most urgent first.
type matches struct {
	entries  []*plan.Entry
	warnings []plan.Warning
	// workloads are those at risk that the search names. Their nodes are among the entries.
	workloads []drain.Advice
}

// match is given all entries, the most urgent first. The survey may be nil.
func (f filter) match(r *plan.Result, all []*plan.Entry, survey *Workloads) (m matches) {
	found := make(map[string]bool, len(all))
	for _, e := range all {
		found[e.Node.Name] = f.findsEntry(e)
	}
	for _, open := range r.Ledger.Open {
		found[open.Node] = found[open.Node] || f.finds(open.Pods...)
	}
	if survey != nil {
		m.workloads = slices.DeleteFunc(slices.Clone(survey.AtRisk), func(a drain.Advice) bool { return !f.namesWorkload(a.Workload) })
	}
	for _, a := range m.workloads {
		for _, node := range a.Nodes {
			found[node] = true
		}
	}

	warned := map[string]bool{}
	m.warnings = slices.DeleteFunc(WarningsByUrgency(r), func(w plan.Warning) bool {
		if f.Reason != "" && w.Reason != f.Reason {
			return true
		}
		// A warning about a pool or the cluster is shown whichever nodes are asked for.
		return w.Node != nil && (!f.covers(w.Node.Name, w.Node.Pool) || !found[w.Node.Name] && !f.findsWarning(w))
	})
	for _, w := range m.warnings {
		warned[nameOf(w.Node)] = true
	}
	m.entries = slices.DeleteFunc(slices.Clone(all), func(e *plan.Entry) bool {
		n := e.Node
		selected := warned[n.Name] || found[n.Name] && f.Only != onlyWarned
		return !selected || !f.covers(n.Name, n.Pool) || f.Only == onlyRetiring && !n.Retiring()
	})
	return m
}

// searchHelp explains the result of a search.
type searchHelp struct {
	// Workload is the workload at risk whose nodes are shown, as of SurveyAt.
	Workload string
	SurveyAt *timeText

	// NoNode means that no node matches. Command then prints the node of a running pod, if the search may be one.
	NoNode  bool
	Command string
	// SameWorkload is a search for the pod's workload, if the history has other pods of it.
	SameWorkload *namedLink
	Words        []namedLink
}

func searchHelpOf(f filter, m matches, survey *Workloads, h history.History, c timeFormatter) (help searchHelp) {
	if len(m.workloads) == 1 {
		id := m.workloads[0].Workload
		help.Workload, help.SurveyAt = truncate(id.Namespace+"/"+id.Name, maxText), c.format(survey.At)
	}
	if f.Search == "" || len(m.entries) > 0 {
		return help
	}
	help.NoNode = true
	for _, word := range stateWords {
		help.Words = append(help.Words, namedLink{word, filter{Search: word}.link()})
	}
	namespace, name := f.podName()
	hasPod := func(name string) bool { return len(h.Find(history.Query{Pod: name})) > 0 }
	foundAsOtherText := slices.ContainsFunc(h.Outcomes, f.findsOutcome) && !hasPod(strings.ToLower(f.Search))
	if name == "" || f.isWord(stateWords...) || foundAsOtherText {
		return help
	}

	help.Command = "kubectl get pods -A -o wide | grep " + name
	prefix := ""
	if namespace != "" {
		help.Command, prefix = "kubectl get pods -n "+namespace+" -o wide | grep "+name, namespace+"/"
	}
	// The shortest name that fits is that of the Deployment, and not that of its ReplicaSet.
	for i, r := range name {
		if workload := prefix + name[:i]; r == '-' && i > 0 && history.NamesPod(name[:i], "/"+name) && hasPod(workload) {
			help.SameWorkload = &namedLink{workload, filter{Search: workload}.link()}
			break
		}
	}
	return help
}
