package report

import (
	"cmp"
	"slices"
	"time"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const workloadsPerPage = 10

// Workloads is a survey of the workloads on managed nodes. It is never changed.
type Workloads struct {
	At     time.Time
	AtRisk []drain.Advice // in the order of their risks
	Safe   int
	// Limitation says what the survey leaves out. It may be empty.
	Limitation string
}

// workloadList is one page of the workloads at risk that match the filter.
type workloadList struct {
	At         *timeText // nil until the first survey has ended
	Safe       int
	Limitation string
	Risks      []riskCount
	Rows       []workloadRow
	Pager      pager
}

type riskCount struct {
	Name, Link string
	Count      int
}

type workloadRow struct {
	Kind, Name, Risk   string
	Problem, Move, Fix string
}

func (p *page) listsWorkloads(f filter) bool { return p.Workloads != nil && f.Only == "" }

// survey returns nil if there is none yet, or if the page does not list workloads.
func (p *page) survey(f filter) *Workloads {
	if !p.listsWorkloads(f) {
		return nil
	}
	return p.Workloads()
}

// workloadsOf is given all entries, the most urgent first. Of the workloads with one risk, that on the most urgent node comes first.
func workloadsOf(survey *Workloads, entries []*plan.Entry, f filter, c timeFormatter) *workloadList {
	if survey == nil {
		return &workloadList{}
	}
	list := &workloadList{At: c.format(survey.At), Safe: survey.Safe, Limitation: truncate(survey.Limitation, maxText)}
	placeOf := make(map[string]int, len(entries))
	for i, e := range entries {
		if f.covers(e.Node.Name, e.Node.Pool) {
			placeOf[e.Node.Name] = i
		}
	}
	firstPlace := map[fleet.WorkloadID]int{}
	var found []drain.Advice
	for _, a := range survey.AtRisk {
		first := len(entries)
		for _, node := range a.Nodes {
			if place, covered := placeOf[node]; covered {
				first = min(first, place)
			}
		}
		// The survey may be older than the plan. Without a filter, a workload is listed even if its nodes have gone.
		covered := first < len(entries) || f.Node == "" && !f.ByPool
		if covered && f.findsAdvice(a) {
			found, firstPlace[a.Workload] = append(found, a), first
		}
	}
	slices.SortStableFunc(found, func(a, b drain.Advice) int {
		return cmp.Or(cmp.Compare(a.Risk, b.Risk), firstPlace[a.Workload]-firstPlace[b.Workload])
	})
	list.Risks = countRisks(found, f)
	found, list.Pager = paginate(found, workloadsPerPage, f.workloadsPage, func(page int) string {
		f.workloadsPage = page
		return f.link()
	})
	for _, a := range found {
		list.Rows = append(list.Rows, workloadRow{
			Kind: truncate(a.Workload.Kind, maxLabel), Name: truncate(a.Workload.Namespace+"/"+a.Workload.Name, maxText), Risk: a.Risk.String(),
			Problem: truncate(a.Problem, 2*maxText), Move: truncate(a.Move, maxText), Fix: truncate(a.Fix, 2*maxText),
		})
	}
	return list
}

// countRisks links each risk to the page on which its workloads begin.
func countRisks(sorted []drain.Advice, f filter) (counts []riskCount) {
	for i, a := range sorted {
		if i == 0 || a.Risk != sorted[i-1].Risk {
			f.workloadsPage = i / workloadsPerPage
			counts = append(counts, riskCount{Name: a.Risk.String(), Link: f.link()})
		}
		counts[len(counts)-1].Count++
	}
	return counts
}
