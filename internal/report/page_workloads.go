package report

import (
	"slices"
	"time"

	"node-recycler/internal/drain"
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

// workloadsOf returns nil if the page has no such list.
func (p *page) workloadsOf(r *plan.Result, f filter, c timeFormatter) *workloadList {
	if p.Workloads == nil || f.Only != "" {
		return nil
	}
	survey := p.Workloads()
	if survey == nil {
		return &workloadList{}
	}
	list := &workloadList{At: c.format(survey.At), Safe: survey.Safe, Limitation: truncate(survey.Limitation, maxText)}
	poolOf := make(map[string]string, len(r.Entries))
	for i := range r.Entries {
		n := r.Entries[i].Node
		poolOf[n.Name] = n.Pool
	}
	found := slices.DeleteFunc(slices.Clone(survey.AtRisk), func(a drain.Advice) bool {
		covered := slices.ContainsFunc(a.Nodes, func(node string) bool { return f.covers(node, poolOf[node]) })
		return !covered || !f.finds(a.Workload.String(), a.Workload.Namespace+"/"+a.Workload.Name, a.Risk.String(), a.Problem)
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
