package report

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// scrape returns the series whose names contain part, once Prometheus's own parser has taken the whole.
func scrape(t *testing.T, m http.Handler, part string) []string {
	t.Helper()
	_, body := get(m, "/metrics")
	parser := expfmt.NewTextParser(model.LegacyValidation)
	if _, err := parser.TextToMetricFamilies(strings.NewReader(body)); err != nil {
		t.Fatalf("%v\n%s", err, body)
	}
	var series []string
	for line := range strings.Lines(body) {
		if name := line[:strings.IndexAny(line, "{ ")]; name != "#" && strings.Contains(name, part) {
			series = append(series, strings.TrimPrefix(strings.TrimSpace(line), metricPrefix))
		}
	}
	return series
}

func expectSeries(t *testing.T, m http.Handler, want ...string) {
	t.Helper()
	all := "\n" + strings.Join(scrape(t, m, ""), "\n") + "\n"
	for _, series := range want {
		if !strings.Contains(all, "\n"+series+"\n") {
			t.Errorf("no series %s", series)
		}
	}
}

func leading(latest func() *plan.Result) *Metrics {
	m := NewMetrics("v1.2.3", latest)
	m.SetLeader(true)
	return m
}

func TestCountersStartAtZero(t *testing.T) {
	expectSeries(t, leading(always(nil)),
		`retirements_total{kind="EXPIRY",result="failed",source="age"} 0`,
		`retirements_total{kind="SPOT_ITN",result="drained",source="sqs"} 0`,
		`drain_duration_seconds_count{kind="MANUAL"} 0`,
		`warnings_total{reason="MissedWindow"} 0`,
		`api_requests_total{api="gce",result="error"} 0`,
		`queue_messages_total{result="error"} 0`,
		`webhook_deliveries_total{result="failed"} 0`,
		`estafette_gke_preemptible_killer_node_totals{status="annotated"} 0`,
		`estafette_gke_preemptible_killer_node_totals{status="skipped"} 0`,
		`estafette_gke_preemptible_killer_node_totals{status="killed"} 0`,
		`estafette_gke_preemptible_killer_node_totals{status="failed"} 0`,
		`build_info{version="v1.2.3"} 1`, `leader 1`)
}

func TestAnAgentHasNoneOfTheControllersSeries(t *testing.T) {
	m := NewAgentMetrics("v1")
	m.Observe(fleet.Call{API: "kubernetes"})
	want := []string{`api_requests_total{api="kubernetes",result="ok"} 1`, `build_info{version="v1"} 1`}
	if diff := cmp.Diff(want, scrape(t, m, "node_")); diff != "" {
		t.Error(diff)
	}
	if len(scrape(t, m, "go_goroutines")) != 1 {
		t.Error("the Go runtime's metrics are missing")
	}
}

func TestEventsAndCallsAreCounted(t *testing.T) {
	m := leading(always(nil))
	for _, e := range []fleet.Event{
		endedEvent(),
		{Reason: fleet.ReasonPlanned}, {Reason: fleet.ReasonSkipped}, {Reason: fleet.ReasonSkipped},
		{Reason: fleet.ReasonDrained, Kind: fleet.Expiry, Took: 42 * time.Second},
		{Reason: fleet.ReasonRetrying, Warning: true},
		{Reason: fleet.ReasonEnded, Kind: fleet.Manual, Source: fleet.SourceOperator, Result: fleet.Failed},
		{Reason: fleet.ReasonEnded, Kind: hostile, Source: "\xff", Result: fleet.Drained},
	} {
		m.Record(e)
	}
	for _, err := range []error{nil, nil, fmt.Errorf("get: %w", fleet.ErrDenied), fleet.ErrRateLimited, errors.New("down"), context.Canceled} {
		m.Observe(fleet.Call{API: "aws", Err: err})
	}
	m.CountQueueMessage("stored")
	m.CountDelivery(delivered)

	expectSeries(t, m,
		`retirements_total{kind="EXPIRY",result="recycled",source="age"} 1`,
		`retirements_total{kind="other",result="drained",source="other"} 1`,
		`drain_duration_seconds_sum{kind="EXPIRY"} 42`,
		`warnings_total{reason="Retrying"} 1`,
		`api_requests_total{api="aws",result="ok"} 2`,
		`api_requests_total{api="aws",result="denied"} 1`,
		`api_requests_total{api="aws",result="rate_limited"} 1`,
		`api_requests_total{api="aws",result="error"} 1`,
		`queue_messages_total{result="stored"} 1`,
		`webhook_deliveries_total{result="delivered"} 1`,
		`estafette_gke_preemptible_killer_node_totals{status="annotated"} 1`,
		`estafette_gke_preemptible_killer_node_totals{status="skipped"} 2`,
		`estafette_gke_preemptible_killer_node_totals{status="killed"} 1`,
		`estafette_gke_preemptible_killer_node_totals{status="failed"} 2`)
}

func TestLostNodesAreCountedByPoolFromZero(t *testing.T) {
	r := resultOf(t, expiring("a", "web", "1h", "2h"), expiring("b", "batch", "1h", "2h"))
	m := NewMetrics("v1", always(r))
	expectSeries(t, m, `nodes_lost_total{pool="web"} 0`, `warnings_total{reason="NodeLost"} 0`, `warnings_total{reason="NodeAtRisk"} 0`)
	for _, n := range []*fleet.Node{r.Entries[0].Node, r.Entries[0].Node, {Name: "last", Pool: "gone\xff"}} {
		m.Record(fleet.Event{Reason: fleet.ReasonNodeLost, Warning: true, Node: n})
	}
	expectSeries(t, m, `nodes_lost_total{pool="web"} 2`, `nodes_lost_total{pool="batch"} 0`, "nodes_lost_total{pool=\"gone\uFFFD\"} 1", `warnings_total{reason="NodeLost"} 3`)
}

func TestMovedPodsAreCountedByPoolFromZero(t *testing.T) {
	r := resultOf(t, expiring("a", "web", "1h", "2h"), expiring("b", "batch", "1h", "2h"))
	m := NewMetrics("v1", always(r))
	expectSeries(t, m, `pods_moved_total{pool="web"} 0`)
	for _, reason := range []fleet.Reason{fleet.ReasonPodEviction, fleet.ReasonPodDeleted, fleet.ReasonPodEviction} {
		m.Record(fleet.Event{Reason: reason, Node: r.Entries[0].Node})
	}
	expectSeries(t, m, `pods_moved_total{pool="web"} 2`, `pods_moved_total{pool="batch"} 0`, `nodes_lost_total{pool="web"} 0`)
}

func TestThePauseOfOnePoolHasItsOwnGauges(t *testing.T) {
	r := resultOf(t, expiring("a", "web", "1h", "2h"), expiring("b", "batch", "1h", "2h"))
	r.Ledger.Steering.Pools = []fleet.Steering{
		{Pool: "web", Paused: true, At: time.Unix(100, 0)},
		{Pool: "batch", Paused: true, At: time.Unix(200, 0), Until: now},
		{Pool: "empty", Paused: true, At: time.Unix(300, 0)},
	}
	m := leading(always(r))
	if diff := cmp.Diff([]string{
		`paused 0`, `pool_paused{pool="batch"} 0`, `pool_paused{pool="web"} 1`,
		`pool_paused_since_timestamp_seconds{pool="empty"} 300`, `pool_paused_since_timestamp_seconds{pool="web"} 100`,
		`pool_soft_paused{pool="batch"} 0`, `pool_soft_paused{pool="web"} 0`,
	}, scrape(t, m, "paused")); diff != "" {
		t.Error(diff)
	}
	r.Ledger.Steering.Paused = true
	expectSeries(t, m, `pool_paused{pool="batch"} 1`)
}

func TestGaugesShowTheFailuresOfRetirementsThatAreStillNeeded(t *testing.T) {
	failed := func(name string, attempt fleet.FailedAttempt) plan.Entry {
		e := expiring(name, "web", "1h", "2h")
		e.Node.State.FailedAttempt = &attempt
		return e
	}
	refused := retiring(expiring("refused", "web", "-1m", "1h"), fleet.Releasing)
	refused.Node.State.Retirement.FailingSince = time.Unix(100, 0)
	m := leading(always(resultOf(t, refused, retiring(expiring("deleting", "web", "-1m", "1h"), fleet.Releasing),
		failed("blocked", fleet.FailedAttempt{Count: 2, Kind: fleet.Expiry}),
		failed("uncordoned", fleet.FailedAttempt{Count: 1, Kind: fleet.Expiry, Uncordoned: true}),
		failed("no-longer-asked-for", fleet.FailedAttempt{Count: 3, Kind: fleet.Manual}))))
	if diff := cmp.Diff([]string{
		`deletion_failing_since_timestamp_seconds{node="refused",pool="web"} 100`, `failed_attempts{node="blocked",pool="web"} 2`,
	}, scrape(t, m, "_fail")); diff != "" {
		t.Error(diff)
	}
}

func TestGaugesDescribeThePlan(t *testing.T) {
	r := resultOf(t, retiring(expiring("a", "web", "-1m", "1h"), fleet.Draining), expiring("b", "web", "1h", "2h"), idle("c", "", ""), expiring("d", "batch", "", "3h"))
	web := &r.Pools[0]
	web.Budget, web.Missed, web.Awaited, web.Late, web.Overbooked = 5, 4, 3, 2, true
	web.AtRisk = 6
	r.Pools[1].RepairBlocked = true
	r.Ledger = fleet.Ledger{Steering: fleet.Steering{ID: "pause", Paused: true}, AckedSteering: "pause", AckedSteeringAt: in("-1h")}

	expectSeries(t, leading(always(r)),
		`window_open{pool="web"} 1`, `window_open{pool="batch"} 0`,
		`nodes{phase="draining",pool="web"} 1`, `nodes{phase="planned",pool="web"} 1`, `nodes{phase="idle",pool="web"} 0`, `nodes{phase="idle",pool=""} 1`,
		`pool_budget{pool="web"} 5`, `missed_window_nodes{pool="web"} 4`, `replacements_awaited{pool="web"} 3`, `replacements_late{pool="web"} 2`,
		`at_risk_nodes{pool="web"} 6`, `pool_out{pool="web"} 1`, `pool_overbooked{pool="web"} 1`, `repair_blocked{pool="web"} 0`, `repair_blocked{pool=""} 1`,
		fmt.Sprint(`node_planned_start_timestamp_seconds{kind="EXPIRY",node="b",pool="web",source="age"} `, float64(in("1h").Unix())),
		fmt.Sprint(`node_deadline_timestamp_seconds{kind="EXPIRY",node="d",pool="batch",source="age"} `, float64(in("3h").Unix())),
		fmt.Sprint(`retirement_started_timestamp_seconds{kind="EXPIRY",node="a",phase="draining",pool="web",source="age"} `, float64(in("-1m").Unix())),
		`paused 1`, fmt.Sprint(`paused_since_timestamp_seconds `, float64(in("-1h").Unix())))

	r.Ledger.Steering.Until = now
	if diff := cmp.Diff([]string{"paused 0"}, scrape(t, leading(always(r)), metricPrefix+"paused")); diff != "" {
		t.Errorf("after the pause has run out: %s", diff)
	}
}

func TestSeriesDisappearWithTheirNodeTheirPoolOrTheLease(t *testing.T) {
	r := resultOf(t, expiring("old-node", "old-pool", "1h", "2h"))
	m := leading(func() *plan.Result { return r })
	mentions := func(text string) bool { return strings.Contains(strings.Join(scrape(t, m, ""), "\n"), text) }
	if !mentions("old-node") {
		t.Fatal("the node has no series")
	}
	r = resultOf(t, expiring("new-node", "new-pool", "1h", "2h"))
	if mentions("old-") || !mentions("new-node") {
		t.Error("the series did not follow the plan")
	}
	m.SetLeader(false)
	if mentions("new-node") || mentions("pool_budget") || mentions("paused") {
		t.Error("a standby serves gauges of the plan")
	}
	expectSeries(t, m, "leader 0")
}

func TestLabelsFromTheClusterAreEscapedAndBounded(t *testing.T) {
	r := hostileFleet(t)
	r.Entries = append(r.Entries, expiring("\xff"+strings.Repeat("é", 5000), hostile, "1h", "2h"))
	series := scrape(t, leading(always(r)), "node_deadline")
	if len(series) != 2 || !strings.Contains(series[1], `kind="other"`) || !strings.Contains(series[1], `source="other"`) || len(series[0]) > 600 {
		t.Errorf("got %q", series)
	}
}
