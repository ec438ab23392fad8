package report

import (
	"context"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/input"
)

// past is one page of the past retirements that match the filter, the latest first.
type past struct {
	Summary    *pastSummary
	Outcomes   []outcome
	Pager      pager
	Limitation string
}

type outcome struct {
	Node                *namedLink
	Pool, Kind          string
	Result, Class       string
	Ended               *timeText
	Took, Age, Message  string
	Disruptions         disruptions
	FoundPods, Pods     []string // those that the search finds, and the others
	MorePods, CountPods int
	PodsUnknown         bool
}

func (p *page) readHistory(recent []fleet.Outcome) history.History {
	if p.History == nil {
		return history.History{}.With(recent...)
	}
	// One read serves several requests, so a reader who leaves must not cancel it. It has its own timeout.
	return p.History(context.Background(), recent)
}

func pastOf(h history.History, f filter, c timeFormatter) past {
	found := slices.DeleteFunc(h.Find(history.Query{}), func(o fleet.Outcome) bool { return !f.covers(o.Node, o.Pool) || !f.findsOutcome(o) })
	p := past{Limitation: truncate(h.Limitation(time.Time{}, func(t time.Time) string { return c.format(t).Text }), maxText)}
	if len(found) > 0 || f.Search == "" { // totals of nothing would only hide that the search has found nothing
		p.Summary = summaryOf(h, f, c.now)
	}
	found, p.Pager = paginate(found, outcomesPerPage, f.historyPage, func(page int) string {
		f.historyPage = page
		return f.link()
	})
	for _, o := range found {
		p.Outcomes = append(p.Outcomes, outcomeOf(o, f, c))
	}
	return p
}

// describeResult gives only a clean outcome the words and the colour of a success. It leaves out
// the message of a retirement that finished, because that only repeats its disruptions.
func describeResult(o fleet.Outcome) (result, class, message string) {
	result = string(o.Result)
	lostData := func(d fleet.Disruption) bool { return d.Reason == fleet.ReasonLocalData }
	switch finished := (fleet.Outcome{Result: o.Result}).Clean(); {
	case o.Clean():
		return result, "result-" + result, ""
	case slices.ContainsFunc(o.Disruptions, lostData):
		return result + ", with local data lost", "failure", o.Message
	case finished && slices.ContainsFunc(o.Disruptions, forced):
		return result + " by force", "failure", ""
	case finished && len(o.Outages()) > 0:
		return result + ", with an outage", "failure", ""
	case finished:
		return result + ", not cleanly", "warning", ""
	case o.Result == fleet.Undrained:
		return result, "failure", ""
	case len(o.Disruptions) == 0 && (o.Result == fleet.Cancelled || o.Result == fleet.Vanished):
		return result, "", o.Message
	}
	return result, "failure", o.Message
}

func outcomeOf(o fleet.Outcome, f filter, c timeFormatter) outcome {
	shown := outcome{Node: linkTo(o.Node), Pool: o.Pool, Kind: kindTitle(o.Kind), Ended: c.format(o.Ended), Disruptions: disruptionsOf(o.Disruptions), PodsUnknown: o.PodsUnknown}
	shown.Result, shown.Class, shown.Message = describeResult(o)
	shown.Message = truncate(shown.Message, maxText)
	if !o.Started.IsZero() {
		length := input.ShortDuration(o.Ended.Sub(o.Started))
		if o.Result == fleet.Lost { // it starts with the VM, not with a retirement
			shown.Age = length
		} else {
			shown.Took = length
		}
	}

	pods, limit := history.Query{}.Pods(o), maxPods
	shown.CountPods = len(pods)
	if f.Node != "" {
		limit = len(pods)
	}
	for _, pod := range pods {
		switch {
		case slices.ContainsFunc(o.Disruptions, func(d fleet.Disruption) bool { return d.Pod == pod }):
			continue // it is listed with its disruption
		case f.Search != "" && f.finds(pod):
			shown.FoundPods = append(shown.FoundPods, pod)
		default:
			shown.Pods = append(shown.Pods, pod)
		}
	}
	others := len(shown.FoundPods) + len(shown.Pods)
	shown.FoundPods = shown.FoundPods[:min(len(shown.FoundPods), limit)]
	shown.Pods = shown.Pods[:min(len(shown.Pods), limit-len(shown.FoundPods))]
	shown.MorePods = max(others-limit, 0)
	return shown
}
