package report

import (
	"time"

	"node-recycler/internal/history"
)

// maxSummaryRows is how many rows each table of the history's summary shows.
const maxSummaryRows = 10

// pastSummary is a history.Summary as the page shows it.
type pastSummary struct {
	Period     string
	Figures    []history.Figure
	Incomplete []string
	Tables     []summaryTable
}

type summaryTable struct {
	history.Table
	More int // rows that are not shown
}

// summaryOf returns nil for a search of any text, because totals are exact only for a pod, a node or a pool.
func summaryOf(h history.History, f filter, now time.Time) *pastSummary {
	if len(h.Outcomes) == 0 || f.Search != "" && f.pod == "" {
		return nil
	}
	s := h.Summarize(history.Query{Node: f.Node, Pool: f.Pool, NoPool: f.ByPool && f.Pool == "", Pod: f.pod}, now)
	shown := &pastSummary{Period: truncate(s.Period(now.Location()), maxText), Figures: s.Figures()}
	for _, sentence := range s.Incomplete {
		shown.Incomplete = append(shown.Incomplete, truncate(sentence, maxText))
	}
	for _, table := range s.Tables() {
		more := max(len(table.Rows)-maxSummaryRows, 0)
		table.Rows = table.Rows[:len(table.Rows)-more]
		for _, row := range table.Rows {
			row[0] = truncate(row[0], maxText)
		}
		shown.Tables = append(shown.Tables, summaryTable{table, more})
	}
	return shown
}
