package report

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/windows"
)

var overridden = fleet.Disruption{Reason: fleet.ReasonBudgetOverridden, Block: fleet.Block{Pod: "shop/db-1", By: "disruption budget db"}, PDB: "db"}

func planWithAnOverride(t *testing.T) *plan.Result {
	t.Helper()
	calendar, err := windows.Parse("", "", "UTC")
	if err != nil {
		t.Fatal(err)
	}
	at := func(seconds int64) fleet.Outcome {
		started := time.Unix(seconds, 0)
		return fleet.Outcome{Node: "a", Pool: "web", Result: fleet.Recycled, Started: started, Ended: started, Disruptions: []fleet.Disruption{overridden}}
	}
	ledger := fleet.Ledger{Recent: []fleet.Outcome{at(100), at(200)}}
	return plan.Preview(&plan.Settings{Default: plan.Policy{Calendar: calendar}}, fleet.Snapshot{Ledger: ledger}, time.Unix(300, 0))
}

func TestMetricsNameTheNodeOfADisruptionButNoPodOrPDB(t *testing.T) {
	expectSeries(t, leading(always(planWithAnOverride(t))),
		`pod_disrupted_timestamp_seconds{node="a",pool="web",reason="BudgetOverridden"} 200`,
		`warnings_total{reason="BudgetOverridden"} 0`, `retirements_total{kind="EXPIRY",result="undrained",source="age"} 0`)
}

func TestThePageDoesNotShowAnOverrideAsACleanSuccess(t *testing.T) {
	var html strings.Builder
	p := newPage(PageOptions{Latest: always(planWithAnOverride(t))}, NewHealth())
	if err := p.template.Execute(&html, p.view(filter{})); err != nil {
		t.Fatal(err)
	}
	if text := html.String(); strings.Contains(text, "result-recycled") || !strings.Contains(text, "<code>shop/db-1</code> <span>Deleted by force, although it was blocked by disruption budget db") {
		t.Errorf("the page is\n%s", text)
	}
}

func TestTheWebhookNamesADisruptedPodAndItsPDB(t *testing.T) {
	for _, reason := range []fleet.Reason{fleet.ReasonNoRoom, fleet.ReasonBudgetOverridden, fleet.ReasonPodsNotDrained, fleet.ReasonJobInterrupted, fleet.ReasonWorkloadDown} {
		e := &fleet.Event{Reason: reason, Warning: true, Disruptions: []fleet.Disruption{overridden}}
		body, err := defaultBody(e)
		if err != nil || headline(e) == "" || !strings.Contains(string(body), `"disruptions":[{"reason":"BudgetOverridden","pod":"shop/db-1","by":"disruption budget db","pdb":"db"}]`) {
			t.Errorf("%s: the headline is %q, the body %s and the error %v", reason, headline(e), body, err)
		}
	}
}

func outageIn(namespace string) fleet.Event {
	d := fleet.Disruption{
		Reason: fleet.ReasonWorkloadDown, Block: fleet.Block{Pod: namespace + "/web-1"}, Seconds: 12,
		Workload: fleet.WorkloadID{Namespace: namespace, Kind: fleet.KindDeployment, Name: "web"},
	}
	return fleet.Event{Reason: d.Reason, Warning: true, Message: d.DescribeOutage(), Disruptions: []fleet.Disruption{d}}
}

func TestMetricsCountEachDisruptionOnceForALimitedNumberOfNamespaces(t *testing.T) {
	m := leading(always(nil))
	m.Record(outageIn("shop"))
	m.Record(outageIn("shop"))
	m.Record(fleet.Event{Reason: overridden.Reason, Disruptions: []fleet.Disruption{overridden}})
	m.Record(fleet.Event{Reason: fleet.ReasonEnded, Disruptions: outageIn("shop").Disruptions})
	for i := range maxNamespaces + 2 {
		m.Record(outageIn(fmt.Sprint("build-", i)))
	}
	expectSeries(t, m,
		`workload_disruptions_total{reason="WorkloadDown",workload_namespace="shop"} 2`,
		`workload_disruptions_total{reason="BudgetOverridden",workload_namespace="shop"} 1`,
		`workload_down_seconds_total{workload_namespace="shop"} 24`,
		`workload_down_seconds_total{workload_namespace="_other"} 36`)
}

func TestThePageShowsTheSecondsOfAnOutage(t *testing.T) {
	r := planWithAnOverride(t)
	r.Ledger.Recent[0].Disruptions = outageIn("shop").Disruptions
	var html strings.Builder
	p := newPage(PageOptions{Latest: always(r)}, NewHealth())
	if err := p.template.Execute(&html, p.view(filter{})); err != nil {
		t.Fatal(err)
	}
	if text := html.String(); !strings.Contains(text, "Workload down: Deployment shop/web had no Ready pod for 12 s") {
		t.Errorf("the page is\n%s", text)
	}
}

func TestASummaryOfOutagesNamesTheirPods(t *testing.T) {
	var held bursts
	for i := range burstPosts + 2 {
		held.holdBack(new(outageIn(fmt.Sprint("team-", i))))
	}
	const want = "2 more pods: team-5/web-1, team-6/web-1. The log has each of them. For team-5/web-1 it says: Deployment team-5/web had no Ready pod for 12 s"
	if got := held.endPeriod(); len(got) != 1 || got[0].Message != want {
		t.Errorf("the summaries are %+v", got)
	}
}
