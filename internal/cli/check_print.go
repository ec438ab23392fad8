package cli

import (
	"fmt"
	"slices"
	"strings"

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
)

// maxSubject is the greatest width of the column of subjects.
const maxSubject = 45

// checkReport is all that check has found with some settings.
type checkReport struct {
	cfg      *config.Config
	rights   []admin.Rights
	findings []fleet.Finding // about everything else
}

// rows returns the failures, then the warnings, and then the rest. Unless all is set, the rights that are fine share the last row.
func (r checkReport) rows(all bool) []fleet.Finding {
	var problems, fine []fleet.Finding
	var counts []string
	for _, rights := range r.rights {
		before := len(fine)
		for _, f := range rights.Findings {
			if f.Verdict == fleet.OK {
				fine = append(fine, f)
			} else {
				problems = append(problems, f)
			}
		}
		if len(fine) > before {
			counts = append(counts, fmt.Sprintf("%d for %s", len(fine)-before, rights.Of))
		}
	}
	if !all && len(fine) > 0 {
		fine = []fleet.Finding{{Verdict: fleet.OK, Subject: "rights", Detail: "checks that passed: " + strings.Join(counts, ", ") + "; --all lists them"}}
	}
	// A missing right comes before the other problems, because it may be their cause.
	rows := slices.Concat(problems, r.findings, fine)
	order := []fleet.Verdict{fleet.Failure, fleet.Warning, fleet.OK}
	slices.SortStableFunc(rows, func(a, b fleet.Finding) int { return slices.Index(order, a.Verdict) - slices.Index(order, b.Verdict) })
	return rows
}

// printReport fails if any finding is a failure.
func (a *app) printReport(r checkReport, all bool) error {
	rows, width := r.rows(all), 0
	for _, f := range rows {
		width = max(width, min(len(f.Subject), maxSubject))
	}
	for _, f := range rows {
		if f.Verdict != fleet.OK && f.Fix == "" { // then the detail says what to do
			f.Detail = r.cfg.InChartTerms(f.Detail)
		}
		printf(a.stdout, "%s\n", strings.TrimSpace(fmt.Sprintf("%-4s  %-*s  %s", f.Verdict, width, escape(f.Subject), escape(f.Detail))))
		if f.Fix != "" {
			printf(a.stdout, "      fix: %s\n", escape(r.cfg.InChartTerms(f.Fix)))
		}
	}

	verdicts := map[fleet.Verdict]int{}
	for _, f := range r.rows(true) {
		verdicts[f.Verdict]++
	}
	printf(a.stdout, "\n%d ok, %s, %d failed\n", verdicts[fleet.OK], plural(verdicts[fleet.Warning], "warning"), verdicts[fleet.Failure])
	if failed := verdicts[fleet.Failure]; failed > 0 {
		return fmt.Errorf("%s failed", plural(failed, "check"))
	}
	return nil
}
