package report

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/plan"
)

// endsOfVMs are a recycled node, an early preemption and a missed deadline. Each of the last two has two outcomes.
func endsOfVMs() []fleet.Outcome {
	born := in("-30h")
	row := func(node string, kind fleet.Kind, result fleet.Result, started, ended string) fleet.Outcome {
		return fleet.Outcome{
			ID: node + string(result), Node: node, Instance: node, Pool: "web", Kind: kind, Result: result,
			Started: in(started), Ended: in(ended), VMStarted: born, VMDeadline: born.Add(24 * time.Hour),
		}
	}
	return []fleet.Outcome{
		row("early", fleet.SpotITN, fleet.Drained, "-28h", "-27h59m"), row("early", fleet.SpotITN, fleet.Lost, "-30h", "-27h58m"),
		row("recycled", fleet.Expiry, fleet.Failed, "-9h", "-8h55m"), row("recycled", fleet.Expiry, fleet.Recycled, "-8h", "-7h55m"),
		row("late", fleet.SpotITN, fleet.Drained, "-6h", "-5h59m"), row("late", fleet.Expiry, fleet.Lost, "-30h", "-5h58m"),
	}
}

func TestTheMetricsCountNodesAsTheSummaryDoes(t *testing.T) {
	m := leading(always(nil))
	for _, o := range endsOfVMs() {
		m.Record(o.Event())
	}
	total := history.History{Outcomes: endsOfVMs()}.Summarize(history.Query{}, now).Total
	expectSeries(t, m,
		fmt.Sprint(`nodes_replaced_total{pool="web"} `, total.NodesReplaced),
		fmt.Sprint(`nodes_taken_total{cause="early_preemption",pool="web"} `, total.NodesTaken.EarlyPreemptions),
		fmt.Sprint(`nodes_taken_total{cause="missed_deadline",pool="web"} `, total.NodesTaken.MissedDeadlines),
		fmt.Sprint(`nodes_lost_total{pool="web"} `, total.NodesTaken.Lost),
		`early_preemption_age_seconds_count 1`, `early_preemption_age_seconds_sum 7200`)
}

func TestANewLeaderDoesNotCountAVMThatTheLastOneHasCounted(t *testing.T) {
	r := resultOf(t, expiring("a", "web", "1h", "2h"))
	r.Ledger.Recent = endsOfVMs()[:1]
	m := NewMetrics("v1", always(r))
	const none = `nodes_taken_total{cause="early_preemption",pool="web"} 0`
	expectSeries(t, m, none)
	m.SetLeader(true)
	m.Record(endsOfVMs()[1].Event())
	expectSeries(t, m, none, `nodes_lost_total{pool="web"} 1`)
}

func TestTheMetricsTellTheHoldsApart(t *testing.T) {
	r := resultOf(t, expiring("a", "web", "1h", "2h"), expiring("b", "batch", "1h", "2h"))
	r.Ledger.Steering = fleet.Steering{Paused: true, Soft: true, At: now, Pools: []fleet.Steering{
		{Pool: "web", Paused: true, At: time.Unix(100, 0)}, {Pool: "batch", Paused: true, Soft: true, At: now},
	}}
	r.Pools[0].HeldByAlert, r.Alerts.Failure = true, "no answer in time"
	m := leading(always(r))
	if diff := cmp.Diff([]string{
		`paused 0`, `pool_paused{pool="batch"} 0`, `pool_paused{pool="web"} 1`, `pool_paused_since_timestamp_seconds{pool="web"} 100`,
		`pool_soft_paused{pool="batch"} 1`, `pool_soft_paused{pool="web"} 1`,
	}, scrape(t, m, "paused")); diff != "" {
		t.Error(diff)
	}
	m.Record(fleet.Event{Reason: fleet.ReasonEvictionPlanned, Node: r.Entries[0].Node})
	expectSeries(t, m, `pool_held_by_alert{pool="web"} 1`, `pool_held_by_alert{pool="batch"} 0`, `alerts_unreadable 1`,
		`warnings_total{reason="HeldByAlert"} 0`, `warnings_total{reason="AvoidHoursIgnored"} 0`, `evictions_planned_total{pool="web"} 1`)
}

func TestAPoolsFirstDeadlineAtRiskIsThatOfANodeThatCanStillBeSaved(t *testing.T) {
	r := planned(t, fleet.Steering{Paused: true}, func(web []*fleet.Node) { web[0].Ready = false })
	r.Warnings = append(r.Warnings, plan.Warning{Reason: fleet.ReasonMissedWindow, Node: &fleet.Node{Pool: "db", Ready: true, Terminates: now}})
	if diff := cmp.Diff([]string{
		fmt.Sprint(`at_risk_deadline_timestamp_seconds{pool="db"} `, float64(in("5h").Unix())),
		fmt.Sprint(`at_risk_deadline_timestamp_seconds{pool="web"} `, float64(in("3h").Unix())),
	}, scrape(t, leading(always(r)), "at_risk_deadline")); diff != "" {
		t.Error(diff)
	}
}

func TestPlannedEvictionsTakeNoPlaceInTheWebhooksQueue(t *testing.T) {
	w, err := NewWebhook(WebhookOptions{Count: func(result string) { t.Errorf("a message was %s", result) }})
	if err != nil {
		t.Fatal(err)
	}
	for range 2 * webhookQueue {
		w.Record(fleet.Event{Reason: fleet.ReasonEvictionPlanned, Pod: &fleet.Pod{}})
	}
	if len(w.queue) > 0 {
		t.Errorf("%d messages are queued", len(w.queue))
	}
}

func TestManyHoldsAndIgnoredHoursArePostedAsSummaries(t *testing.T) {
	var held bursts
	for i := range burstPosts + 2 {
		held.holdBack(&fleet.Event{Reason: fleet.ReasonHeldByAlert, Message: fmt.Sprint("alert ", i)})
		held.holdBack(&fleet.Event{Reason: fleet.ReasonAvoidHoursIgnored, Namespace: &fleet.Namespace{Name: fmt.Sprint("team-", i)}})
	}
	got := held.endPeriod()
	if len(got) != 2 || got[0].Message != "2 more warnings. The log has each of them. The first says: alert 5" || !strings.HasPrefix(got[1].Message, "2 more namespaces: team-5, team-6.") {
		t.Errorf("the summaries are %+v", got)
	}
}

func TestThePageSummarizesTheHistoryThatItsFilterSelects(t *testing.T) {
	h := pageWithHistory(t, history.History{Outcomes: pastRetirements(30)})
	expectText(t, h, "/", "(19h59m).", "Nodes replaced 30", "Pods moved 182", "PDBs overridden 1", "Unknown cause 1", "may be too low", "Namespace", "shop 181")
	expectText(t, h, "/?pool=batch", "only for pool batch", "Nodes replaced 0", "Pods moved 1")
	expectText(t, h, "/?pool=", "only for nodes in no pool", "Pods moved 0")
	expectText(t, h, "/?q=shop/cart", "only for the pods of shop/cart", "Pods moved 30")
	if _, body := get(h, "/?q=cart"); strings.Contains(body, "Nodes replaced") {
		t.Error("a search for any text shows totals that it has not narrowed")
	}
}

func TestThePagesSearchForAWorkloadDoesNotFindOneWithALongerName(t *testing.T) {
	h := pageWithHistory(t, history.History{Outcomes: []fleet.Outcome{
		{Node: "a", Result: fleet.Recycled, Pods: []string{"shop/solo-7d9c6b5f4-x2k4q"}},
		{Node: "b", Result: fleet.Failed, Pods: []string{"shop/solo-spread-7d9c6b5f4-x2k4q"}, Message: "pod shop/solo-spread-7d9c6b5f4-x2k4q"},
	}})
	for search, want := range map[string]int{"shop/solo": 1, "Shop/Solo": 1, "shop/solo-spread": 1, "shop/": 2, "solo": 2} {
		if _, body := get(h, "/?q="+search); strings.Count(body, "<li data-key=") != want {
			t.Errorf("%s does not find %d past retirements", search, want)
		}
	}
}
