package report

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
)

func pageWithHistory(t testing.TB, h history.History) http.Handler {
	t.Helper()
	read := func(context.Context, []fleet.Outcome) history.History { return h }
	return handlerOf(t, ServerOptions{Page: &PageOptions{Latest: always(mixedFleet(t)), History: read}})
}

func TestTheHistoryIsSearchedByWhatItShows(t *testing.T) {
	h := pageWithHistory(t, history.History{Outcomes: pastRetirements(16)})
	for query, want := range map[string]int{
		"q=preempt": 1, "q=Preempted": 1, "q=spot+interruption": 1, "q=SPOT_ITN": 1, "q=manual": 16,
		"q=render": 1, "q=shop/checkout": 1, "q=overridden": 1, "q=by+force": 1,
		"q=batch": 1, "pool=web": 16, "q=web-1": 8, "node=web-1": 1, "pool=batch&q=manual": 0, "pool=": 0,
		"q=operator": 0, "q=node": 0,
	} {
		_, body := get(h, "/?"+query)
		if got := strings.Count(body, "<li data-key="); got != want {
			t.Errorf("%s finds %d past retirements, want %d", query, got, want)
		}
	}
}

func TestTheHistorySaysWhatItLacks(t *testing.T) {
	expectText(t, pageWithHistory(t, history.History{CutAt: in("-192h")}), "/?q=nothing", "No past retirement matches", "The history is cut at 3 Mar 22:40")
	expectText(t, pageWithHistory(t, history.History{Problem: "denied"}), "/", "the history cannot be read: denied")

	o := pastRetirements(0)[0]
	for i := range fleet.MaxDisruptions {
		o.Disruptions = append(o.Disruptions, fleet.Disruption{Reason: fleet.ReasonBudgetOverridden, Block: checkout(i)})
	}
	expectText(t, pageWithHistory(t, history.History{Outcomes: []fleet.Outcome{o}}), "/", "shop/checkout-9", "There may be more")

	lost := fleet.Outcome{Node: "web-1", Result: fleet.Lost, Ended: in("-1h"), PodsUnknown: true}
	expectText(t, pageWithHistory(t, history.History{Outcomes: []fleet.Outcome{lost}}), "/", "pods not known")
}

func TestOnlyACleanOutcomeHasTheWordsAndTheColourOfASuccess(t *testing.T) {
	for _, c := range []struct {
		result      fleet.Result
		disruption  fleet.Reason
		text, class string
	}{
		{fleet.Recycled, "", "recycled", "result-recycled"},
		{fleet.Recycled, fleet.ReasonBudgetOverridden, "recycled by force", "failure"},
		{fleet.Drained, fleet.ReasonPodDeleted, "drained by force", "failure"},
		{fleet.Drained, fleet.ReasonGraceShortened, "drained, not cleanly", "warning"},
		{fleet.Recycled, fleet.ReasonWorkloadDown, "recycled, with an outage", "failure"},
		{fleet.Recycled, fleet.ReasonJobInterrupted, "recycled, not cleanly", "warning"},
		{fleet.Undrained, fleet.ReasonPodsNotDrained, "undrained", "failure"},
		{fleet.Cancelled, "", "cancelled", ""},
		{fleet.Cancelled, fleet.ReasonBudgetOverridden, "cancelled", "failure"},
		{fleet.Lost, "", "lost", "failure"},
	} {
		o := fleet.Outcome{Result: c.result}
		if c.disruption != "" {
			o.Disruptions = []fleet.Disruption{{Reason: c.disruption}}
		}
		if text, class, _ := describeResult(o); text != c.text || class != c.class {
			t.Errorf("%s with %q is shown as %q in class %q, want %q in class %q", c.result, c.disruption, text, class, c.text, c.class)
		}
	}
}

// BenchmarkServeAWeekOfHistory includes decoding the history, which each request does.
func BenchmarkServeAWeekOfHistory(b *testing.B) {
	week := history.History{Outcomes: pastRetirements(700)}
	for i := range week.Outcomes {
		for pod := range 24 {
			week.Outcomes[i].Pods = append(week.Outcomes[i].Pods, fmt.Sprintf("team/app-%d-7d9c6b5f4-%05d", pod, i))
		}
	}
	data, err := week.Encode(now)
	if err != nil {
		b.Fatal(err)
	}
	h := handlerOf(b, ServerOptions{Page: &PageOptions{Latest: always(largeFleet(b, 100, 3)), History: func(_ context.Context, recent []fleet.Outcome) history.History {
		stored, _ := history.Decode(data)
		return stored.With(recent...)
	}}})
	b.ReportAllocs()
	for b.Loop() {
		get(h, "/?q=app-3")
	}
}
