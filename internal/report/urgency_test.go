package report

import (
	"strings"
	"testing"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/internal/testenv/assert"
)

func TestNodesAreOrderedByUrgency(t *testing.T) {
	r := resultOf(t,
		idle("a-idle", "web", ""), held("b-held-for-long", "web", "20h"), expiring("c-planned", "web", "3h", "4h"), held("d-held", "web", "2h"),
		retiring(expiring("e-draining", "web", "-9m", "2h"), fleet.Draining), retiring(expiring("f-preempted", "web", "-5s", "25s"), fleet.Draining),
		blockedBy("g-blocked", 1, fleet.Outlook{}), denied("h-failing"), held("i-nearly-lost", "web", "10m"),
	)
	var got []string
	for _, e := range entriesByUrgency(r) {
		got = append(got, e.Node.Name[:1])
	}
	assert.Equal(t, "the order", strings.Join(got, ""), "ihgfedcba")
}

func TestThePageAndTheJSONOrderWarningsByUrgency(t *testing.T) {
	r := resultOf(t, held("a", "web", "20h"), held("b", "web", "5m"))
	a, b := r.Entries[0].Node, r.Entries[1].Node
	r.Warnings = []plan.Warning{
		{Reason: fleet.ReasonAvoidHoursIgnored, Namespace: &fleet.Namespace{}, Message: "sixth"},
		{Reason: fleet.ReasonNodeProblem, Node: b, Message: "fifth"},
		{Reason: fleet.ReasonPoolOverbooked, Pool: "web", Message: "fourth"},
		{Reason: fleet.ReasonLedgerDamaged, Message: "third"},
		{Reason: fleet.ReasonNodeAtRisk, Node: a, Message: "second"},
		{Reason: fleet.ReasonMissedWindow, Node: b, Message: "first"},
	}
	for _, target := range []string{"/", "/?only=warned", "/api/v1/plan"} {
		expectText(t, pageOf(t, r), target, "first", "second", "third", "fourth", "fifth", "sixth")
	}
}

func TestPausesAndWorkloadsAreOrderedByTheirMostUrgentNode(t *testing.T) {
	r := resultOf(t, held("a", "api", "20h"), held("b", "web", "5m"))
	r.Ledger.Steering.Pools = []fleet.Steering{{Pool: "api", Paused: true}, {Pool: "web", Paused: true}}
	survey := &Workloads{At: now, AtRisk: []drain.Advice{adviceOn("later", "a"), adviceOn("sooner", "a", "b")}}
	h := handlerOf(t, ServerOptions{Page: &PageOptions{Latest: always(r), Workloads: func() *Workloads { return survey }}})
	expectText(t, h, "/", "Pool web is paused", "at 22:45", "1 more: Paused (1)", "Pool api is paused", "shop/sooner", "shop/later")
}

func TestAHeldRequestShowsTheDeadlineOfItsVM(t *testing.T) {
	requested, ordinary := held("a", "web", "3h"), idle("b", "web", "")
	requested.Kind, requested.Deadline = fleet.Manual, ordinary.Deadline
	ordinary.Hold = requested.Hold
	expectText(t, pageOf(t, resultOf(t, requested, ordinary)), "/",
		"on hold a · deadline at Wed 01:40 , in 3h", "a At risk deadline in 3h", "b Held no cloud deadline")
}

func TestEveryWarningOfAReasonCanBeReached(t *testing.T) {
	r := largeFleet(t, 120, 2)
	for _, e := range r.Entries {
		r.Warnings = append(r.Warnings, plan.Warning{Reason: fleet.ReasonNodeAtRisk, Node: e.Node}, plan.Warning{Reason: fleet.ReasonNodeProblem, Node: e.Node})
	}
	const link = "?only=warned&amp;pool=pool-001&amp;reason=NodeAtRisk"
	_, body := get(pageOf(t, r), "/?pool=pool-001")
	assert.Equal(t, "the link keeps the pool", strings.Contains(body, link+`#more">and 57 more like this`), true)
	expectText(t, pageOf(t, r), "/?only=warned&pool=pool-001&reason=NodeAtRisk&warnings=2", "that have the warning NodeAtRisk", "51–60 of 60")
}
