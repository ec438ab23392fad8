package report

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

func planJSON(t *testing.T, r *plan.Result) string {
	t.Helper()
	var out strings.Builder
	if err := WritePlanJSON(&out, r); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestPlanJSONIsSoonestFirstWithNullForNone(t *testing.T) {
	r := resultOf(t, idle("a", "", "not managed"), retiring(expiring("d", "web", "-1m", "5h"), fleet.Draining),
		expiring("c", "web", "1h0.5s", "2h"), expiring("b", "web", "", "3h"), held("e", "web", "4h"))
	r.Entries[2].Start = r.Entries[2].Start.In(time.FixedZone("east", 3600))
	r.Entries[4].Hold = &plan.Hold{Why: "paused", Fix: "Resume it", Until: r.Now.Add(5 * time.Hour)}
	r.Ledger.Steering.Paused = true
	r.Warnings = []plan.Warning{{Reason: fleet.ReasonLedgerDamaged, Message: "unreadable"}}

	want := `{
  "now": "2025-03-11T21:40:00Z",
  "paused": true,
  "pauses": [
    {"pool":null,"until":null,"by":null,"reason":null,"soft":false}
  ],
  "rolls": [],
  "warnings": [
    {"reason":"LedgerDamaged","node":null,"pool":null,"message":"unreadable"}
  ],
  "nodes": [
    {"name":"d","pool":"web","kind":"EXPIRY","source":"age","phase":"draining","deadline":"2025-03-12T02:40:00Z","start":"2025-03-11T21:39:00Z","note":null,"atRisk":false,"hold":null},
    {"name":"c","pool":"web","kind":"EXPIRY","source":"age","phase":"planned","deadline":"2025-03-11T23:40:00Z","start":"2025-03-11T22:40:00Z","note":null,"atRisk":false,"hold":null},
    {"name":"b","pool":"web","kind":"EXPIRY","source":"age","phase":"idle","deadline":"2025-03-12T00:40:00Z","start":null,"note":null,"atRisk":false,"hold":null},
    {"name":"e","pool":"web","kind":"EXPIRY","source":"age","phase":"planned","deadline":"2025-03-12T01:40:00Z","start":null,"note":"waiting: paused","atRisk":true,"hold":{"why":"paused","fix":"Resume it","until":"2025-03-12T02:40:00Z"}},
    {"name":"a","pool":null,"kind":null,"source":null,"phase":"idle","deadline":null,"start":null,"note":"not managed","atRisk":false,"hold":null}
  ]
}
`
	if diff := cmp.Diff(want, planJSON(t, r)); diff != "" {
		t.Error(diff)
	}
	if _, served := get(pageOf(t, r), "/api/v1/plan"); served != want {
		t.Errorf("/api/v1/plan differs:\n%s", served)
	}
	if r.Entries[0].Node.Name != "a" {
		t.Error("the shared result was sorted")
	}
}

func TestPlanJSONStaysValid(t *testing.T) {
	var got struct{ Nodes []struct{ Name string } }
	if err := json.Unmarshal([]byte(planJSON(t, resultOf(t))), &got); err != nil || got.Nodes == nil {
		t.Errorf("no nodes: got %v, %v; want an empty list", got, err)
	}
	if err := json.Unmarshal([]byte(planJSON(t, hostileFleet(t))), &got); err != nil || got.Nodes[0].Name != hostile {
		t.Errorf("a hostile name: got %q, %v", got, err)
	}
}

func TestPlanJSONReportsAFailedWrite(t *testing.T) {
	reader, writer := io.Pipe()
	_ = reader.Close()
	if err := WritePlanJSON(writer, mixedFleet(t)); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}
