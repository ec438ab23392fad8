package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const (
	maxWarningsOfReason = 3
	warningsPerPage     = 50
)

// alerts are the warnings and the pauses at the top of the page, the most urgent first.
type alerts struct {
	// Open has the first warning and the first pause, and Folded the others. A page of warnings has them all in Open.
	Open, Folded alertList
	// FoldTitle counts what is folded, by reason.
	FoldTitle string
	Pager     pager
}

type alertList struct {
	Warnings []warning
	Pauses   []pause
}

type warning struct {
	Title, Pool, Message string
	Node                 *namedLink
	Deadline             *timeText
	Near                 bool // the deadline is near
	// More counts the later warnings of the same reason that are not shown. MoreLink leads to them.
	More     int
	MoreLink string
	// FirstOfMore marks the warning to which a MoreLink scrolls.
	FirstOfMore bool
}

type pause struct {
	Pool, Link      string // empty if all pools are paused
	Since, Until    *timeText
	Details, Resume string
	Soft            bool
	// Expiring counts the nodes that reach their deadline during a hard pause.
	Expiring      int
	FirstDeadline *timeText
}

func alertsOf(r *plan.Result, found []plan.Warning, f filter, c timeFormatter) alerts {
	pauses := pausesOf(r, c)
	if f.Only == onlyWarned {
		return pageOfWarnings(found, pauses, f, c)
	}
	var a alerts
	a.Open.Warnings, a.Folded.Warnings = splitFirst(firstOfEachReason(found, f, c))
	a.Open.Pauses, a.Folded.Pauses = splitFirst(pauses)
	_, folded := splitFirst(found)
	a.FoldTitle = foldTitle(folded, len(a.Folded.Pauses))
	return a
}

func splitFirst[T any](items []T) (first, others []T) {
	n := min(len(items), 1)
	return items[:n], items[n:]
}

func pageOfWarnings(found []plan.Warning, pauses []pause, f filter, c timeFormatter) alerts {
	a := alerts{Open: alertList{Pauses: pauses}}
	found, a.Pager = paginate(found, warningsPerPage, f.warningsPage, func(page int) string {
		f.warningsPage = page
		return f.link()
	})
	for i, w := range found {
		shown := warningOf(w, c)
		shown.FirstOfMore = i == maxWarningsOfReason
		a.Open.Warnings = append(a.Open.Warnings, shown)
	}
	return a
}

// firstOfEachReason keeps a few warnings of each reason, so that many warnings of one reason cannot hide another reason.
func firstOfEachReason(found []plan.Warning, f filter, c timeFormatter) (shown []warning) {
	count, last := map[fleet.Reason]int{}, map[fleet.Reason]int{}
	for _, w := range found {
		count[w.Reason]++
		if count[w.Reason] <= maxWarningsOfReason {
			last[w.Reason], shown = len(shown), append(shown, warningOf(w, c))
		}
	}
	for reason, i := range last {
		all := filter{Search: f.Search, Node: f.Node, Pool: f.Pool, ByPool: f.ByPool, Only: onlyWarned, Reason: reason}
		shown[i].More, shown[i].MoreLink = max(count[reason]-maxWarningsOfReason, 0), all.link()
	}
	return shown
}

func warningOf(w plan.Warning, c timeFormatter) warning {
	deadline := lossAt(w)
	return warning{
		Title: reasonTitle(w.Reason), Node: linkTo(nameOf(w.Node)), Pool: w.Pool, Message: truncate(w.Message, maxText),
		Deadline: c.format(deadline), Near: !deadline.IsZero() && deadline.Sub(c.now) <= nearDeadline,
	}
}

// foldTitle is like "16 more: Node at risk (15), Paused (1)". It is empty if nothing is folded.
func foldTitle(warnings []plan.Warning, pauses int) string {
	var reasons []fleet.Reason
	count := map[fleet.Reason]int{fleet.ReasonPaused: pauses}
	for _, w := range warnings {
		if count[w.Reason] == 0 {
			reasons = append(reasons, w.Reason)
		}
		count[w.Reason]++
	}
	if pauses > 0 {
		reasons = append(reasons, fleet.ReasonPaused)
	}
	if len(reasons) == 0 {
		return ""
	}
	parts := make([]string, len(reasons))
	for i, reason := range reasons {
		parts[i] = fmt.Sprintf("%s (%s)", reasonTitle(reason), number(count[reason]))
	}
	return number(len(warnings)+pauses) + " more: " + strings.Join(parts, ", ")
}

// pausesOf puts a pause of all pools first, and then the pause that costs a node the soonest.
func pausesOf(r *plan.Result, c timeFormatter) (pauses []pause) {
	firstDeadline := map[string]time.Time{}
	for _, s := range r.Ledger.Steering.InForce(r.Now) {
		p := pause{Pool: s.Pool, Soft: s.Soft, Since: c.format(s.At), Until: c.format(s.Until), Details: truncate(s.Details(), maxText), Resume: s.ResumeCommand()}
		if s.Pool == "" {
			p.Since = c.format(pausedSince(&r.Ledger))
		} else {
			p.Link = filter{Pool: s.Pool, ByPool: true}.link()
		}
		if !s.Soft {
			p.Expiring, firstDeadline[s.Pool] = r.Expiring(s.Pool, s.Until)
			p.FirstDeadline = c.format(firstDeadline[s.Pool])
		}
		pauses = append(pauses, p)
	}
	slices.SortStableFunc(pauses, func(a, b pause) int {
		return cmp.Or(boolToInt(a.Pool != "")-boolToInt(b.Pool != ""), fleet.CompareTimes(firstDeadline[a.Pool], firstDeadline[b.Pool]))
	})
	return pauses
}
