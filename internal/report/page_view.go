package report

import (
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// Limits that keep the page small, whatever the size of the fleet. Links lead
// to what they leave out.
const (
	maxAlertsOfReason = 3
	maxRetirements    = 12
	maxBlocks         = 5
	outcomesPerPage   = 25
	maxPods           = 4
	maxText           = 600
)

// view is all that the template shows.
type view struct {
	Banner, Version string
	RefreshMillis   int64
	Filter          filter
	Failures        []alert

	// The rest is empty before the first plan.
	Now, Zone string
	Stale     string // why the plan is out of date, if it is
	Nodes     int
	Pauses    []pause
	Warnings  []alert
	Rolls     []string
	Summary   overview

	Retirements     []retirement
	MoreRetirements int
	Timeline        timeline
	Workloads       *workloadList
	History         past
}

type alert struct {
	Title, Pool, Message string
	Node                 *nodeLink
	More                 int // of the same reason, not shown
}

type pause struct {
	Pool, Link      string // empty if all pools are paused
	Since, Until    *timeText
	Details, Resume string
	Soft            bool
	Expiring        int // nodes that reach their deadline during a hard pause
}

func (p *page) view(f filter) *view {
	v := &view{Banner: p.Banner, Version: p.Version, RefreshMillis: p.Refresh.Milliseconds(), Filter: f}
	for _, part := range append(p.health.readiness(), p.health.liveness()) {
		if part.verdict == fleet.Failure {
			v.Failures = append(v.Failures, alert{Title: part.name, Message: part.detail})
		}
	}
	r, stale := p.currentOrLast()
	if r == nil {
		return v
	}
	zone := r.Settings.Default.Calendar.Location()
	c := timeFormatter{r.Now.In(zone)}
	entries := f.entries(r)

	v.Now, v.Zone, v.Stale, v.Nodes = c.now.Format("Mon 2 Jan 15:04:05"), zone.String(), stale, len(r.Entries)
	v.Pauses, v.Warnings, v.Summary = pausesOf(r, c), warningsOf(r, f), overviewOf(r, f, c)
	v.Rolls = DescribeRolls(r.Rolls, zone)
	v.Retirements, v.MoreRetirements = retirementsOf(entries, c)
	v.Timeline = timelineOf(r, entries, f, c)
	v.Workloads = p.workloadsOf(r, f, c)
	v.History = pastOf(p.readHistory(r.Ledger.Recent), f, c)
	return v
}

func pausesOf(r *plan.Result, c timeFormatter) (pauses []pause) {
	for _, s := range r.Ledger.Steering.InForce(r.Now) {
		p := pause{Pool: s.Pool, Soft: s.Soft, Since: c.format(s.At), Until: c.format(s.Until), Details: truncate(s.Details(), maxText), Resume: s.ResumeCommand()}
		if s.Pool == "" {
			p.Since = c.format(pausedSince(&r.Ledger))
		} else {
			p.Link = filter{Pool: s.Pool, ByPool: true}.link()
		}
		if !s.Soft {
			p.Expiring, _ = r.Expiring(s.Pool, s.Until)
		}
		pauses = append(pauses, p)
	}
	return pauses
}

// warningsOf returns the first few warnings of each reason, so that many warnings of one reason
// cannot hide another reason. Warnings about a pool or the cluster are never filtered out.
func warningsOf(r *plan.Result, f filter) []alert {
	var reasons []fleet.Reason
	groups := map[fleet.Reason][]alert{}
	for _, w := range r.Warnings {
		if w.Node != nil && (!f.covers(w.Node.Name, w.Node.Pool) || !f.finds(w.Node.Name, w.Node.Pool)) {
			continue
		}
		group := groups[w.Reason]
		if group == nil {
			reasons = append(reasons, w.Reason)
		}
		if len(group) == maxAlertsOfReason {
			group[len(group)-1].More++
			continue
		}
		groups[w.Reason] = append(group, alert{Title: reasonTitle(w.Reason), Node: linkTo(nameOf(w.Node)), Pool: w.Pool, Message: truncate(w.Message, maxText)})
	}
	var alerts []alert
	for _, reason := range reasons {
		alerts = append(alerts, groups[reason]...)
	}
	return alerts
}
