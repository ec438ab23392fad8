package report

import "node-recycler/internal/fleet"

// Limits that keep the page small, whatever the size of the fleet. Links lead
// to what they leave out.
const (
	maxRetirements  = 12
	maxBlocks       = 5
	outcomesPerPage = 25
	maxPods         = 4
	maxText         = 600
)

// view is all that the template shows.
type view struct {
	Banner, Version string
	RefreshMillis   int64
	Filter          filter
	Failures        []failure

	// The rest is empty before the first plan.
	Now, ShortNow, Zone string
	Stale               string // why the plan is out of date, if it is
	Nodes               int
	Alerts              alerts
	Help                searchHelp
	Rolls               []string
	Summary             overview

	Retirements     []retirement
	MoreRetirements int
	Timeline        timeline
	Workloads       *workloadList
	History         past
}

// failure is a part of the controller that does not work.
type failure struct{ Title, Message string }

func (p *page) view(f filter) *view {
	v := &view{Banner: p.Banner, Version: p.Version, RefreshMillis: p.Refresh.Milliseconds(), Filter: f}
	for _, part := range append(p.health.readiness(), p.health.liveness()) {
		if part.verdict == fleet.Failure {
			v.Failures = append(v.Failures, failure{Title: part.name, Message: part.detail})
		}
	}
	r, stale := p.currentOrLast()
	if r == nil {
		return v
	}
	zone := r.Settings.Default.Calendar.Location()
	c := timeFormatter{r.Now.In(zone)}
	all, survey, past := entriesByUrgency(r), p.survey(f), p.readHistory(r.Ledger.Recent)
	found := f.match(r, all, survey)

	v.Now, v.ShortNow, v.Zone = c.now.Format("Mon 2 Jan 15:04:05"), c.now.Format("Mon 15:04"), zone.String()
	v.Stale, v.Nodes = stale, len(r.Entries)
	v.Alerts, v.Summary = alertsOf(r, found.warnings, f, c), overviewOf(r, f, c)
	v.Help = searchHelpOf(f, found, survey, past, c)
	v.Rolls = DescribeRolls(r.Rolls, zone)
	v.Retirements, v.MoreRetirements = retirementsOf(found.entries, c)
	v.Timeline = timelineOf(r, found.entries, f, c)
	if p.listsWorkloads(f) {
		v.Workloads = workloadsOf(survey, all, f, c)
	}
	v.History = pastOf(past, f, c)
	return v
}
