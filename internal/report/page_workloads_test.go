package report

import (
	"fmt"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/browser"
)

func TestThePageListsHundredsOfWorkloadsAtRisk(t *testing.T) {
	r := resultOf(t, expiring("web-1", "web", "1h", "2h"), expiring("db-1", "db", "2h", "3h"))
	survey := &Workloads{At: in("-2m"), Safe: 1200, AtRisk: []drain.Advice{{
		Workload: fleet.WorkloadID{Namespace: "data", Kind: hostile, Name: hostile}, Nodes: []string{"db-1"},
		Risk: drain.RiskStrictPDB, Problem: hostile, Move: hostile, Fix: hostile,
	}}}
	for i := range 300 {
		survey.AtRisk = append(survey.AtRisk, drain.Advice{
			Workload: fleet.WorkloadID{Namespace: "shop", Kind: fleet.KindStatefulSet, Name: fmt.Sprintf("cache-%03d", i)}, Nodes: []string{"web-1"},
			Risk: drain.RiskSingleReplica, Problem: "It is down.", Move: "It is evicted.", Fix: "Run two replicas.",
		})
	}
	var latest atomic.Pointer[Workloads]
	s := &site{Chromium: browser.Start(t)}
	server := httptest.NewServer(handlerOf(t, ServerOptions{Page: &PageOptions{Latest: always(r), Workloads: latest.Load, Refresh: 50 * time.Millisecond}}))
	defer server.Close()
	const rows = `document.querySelectorAll(".workloads .name").length`

	s.Open(server.URL, phone, "light")
	s.AwaitText("#workloads", "The workloads are being read")
	latest.Store(survey)
	s.AwaitText("#workloads", "1–10 of 301 at risk, and 1,200 safe, as read at 22:38", "300 single replica", "shop/cache-000", "It is evicted.", "Run two replicas.")
	s.Expect(rows, "10")
	s.Expect(`document.querySelector(".workloads .name").textContent === `+strconv.Quote("data/"+hostile), "true")
	s.Expect(`[window.pwned, document.scripts.length, document.images.length]`, ",1,1")
	s.Expect(fitsTheScreen, "true")

	s.follow("#workloads [rel=next]")
	s.AwaitText("#workloads", "11–20 of 301", "shop/cache-009")
	s.search("cache-299")
	s.Expect(rows, "1")
	s.Open(server.URL+"/?pool=db", desktop, "light")
	s.Expect(rows, "1")

	latest.Store(&Workloads{At: in("0s"), Limitation: "not checked: pods is forbidden"})
	s.AwaitText("#workloads", "Workloads were not checked: pods is forbidden.")
	s.Expect(`document.querySelectorAll(".workloads").length`, "0")
}
