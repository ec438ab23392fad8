package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const savedNodes = `apiVersion: v1
kind: List
items:
- kind: Node
  metadata: {name: a-plain, creationTimestamp: "2027-02-20T12:00:00Z"}
  status: {conditions: [{type: Ready, status: "True"}]}
- kind: Node
  metadata:
    name: b-young
    creationTimestamp: "2027-03-01T10:00:00Z"
    labels: {cloud.google.com/gke-preemptible: "true", cloud.google.com/gke-nodepool: web}
  spec: {providerID: "gce://p/z/b-young"}
  status: {conditions: [{type: Ready, status: "True"}]}
- kind: Node
  metadata:
    name: c-old
    creationTimestamp: "2027-02-28T15:00:00Z"
    labels: {cloud.google.com/gke-preemptible: "true", cloud.google.com/gke-nodepool: batch}
  spec: {providerID: "gce://p/z/c-old"}
  status: {conditions: [{type: Ready, status: "True"}]}
`

func TestPlanListsTheSoonestFirstInTheUsersZone(t *testing.T) {
	got := invocation{args: []string{"plan", "-f", "-", "--timezone", "Asia/Tokyo"}, stdin: savedNodes}.run(t)
	lines := strings.Split(got.stdout, "\n")
	if got.code != exitOK || len(lines) < 6 {
		t.Fatalf("got %+v", got)
	}
	for i, want := range [][]string{
		{"NODE POOL AGE KIND SOURCE START DEADLINE WHY"},
		{"c-old batch 21h EXPIRY age Mon 1 Mar 23:", "Tue 2 Mar 00:00"},
		{"b-young web 2h EXPIRY age Tue 2 Mar 18:", "Tue 2 Mar 19:00"},
		{"a-plain - 9d - - - - not managed"},
		{},
		{"3 nodes: 2 managed, 2 planned. Times are in Asia/Tokyo"},
	} {
		wantIn(t, strings.Join(strings.Fields(lines[i]), " "), want...)
	}
}

func TestPlanAsJSONKeepsWarningsOffStandardOutput(t *testing.T) {
	got := invocation{
		args: []string{"plan", "-f", writeTemp(t, savedNodes), "-o", "json", "--now", "13:00", "--filters", "cloud.google.com/gke-nodepool: web"},
		env:  map[string]string{"WHITELIST_HOURS": "02:00-03:00", "KUBE_API_QPS": "true"},
	}.run(t)
	var result struct {
		Now   string
		Nodes []struct{ Name, Start string }
	}
	if err := json.Unmarshal([]byte(got.stdout), &result); err != nil {
		t.Fatalf("%v in %+v", err, got)
	}
	if n := result.Nodes; result.Now != "2027-03-01T13:00:00Z" || n[0].Name != "b-young" || !strings.HasPrefix(n[0].Start, "2027-03-02T02:") || n[1].Start != "" {
		t.Errorf("got %+v", result)
	}
	wantIn(t, got.stderr, "warning: KUBE_API_QPS")
}

func TestPlanPutsPauseAndWarningsOnTopAndEscapesClusterText(t *testing.T) {
	const controlText = "x\x1b[2J\n\t\u202e"
	node := &fleet.Node{Name: "a", Pool: controlText, Created: testNow}
	res := &plan.Result{
		Now: testNow, Entries: []plan.Entry{{Node: node, Note: controlText}},
		Ledger: fleet.Ledger{Steering: fleet.Steering{Paused: true, Until: testNow.Add(time.Hour), Reason: controlText}},
	}
	for i := range maxWarningsPerReason + 2 {
		res.Warnings = append(res.Warnings, plan.Warning{Reason: fleet.ReasonMissedWindow, Node: node, Message: fmt.Sprint(i, controlText)})
	}
	var out strings.Builder
	if err := printPlan(&out, res, time.UTC); err != nil {
		t.Fatal(err)
	}
	wantIn(t, "^"+out.String(), `^PAUSED until Mon 1 Mar 13:00 UTC (x\x1b[2J\n\t\u202e)`, "MissedWindow on a: 4x", "and 2 more, which -o json lists\n\nNODE")
	if strings.ContainsAny(out.String(), "\x1b\t\u202e") {
		t.Errorf("control characters got through: %q", out.String())
	}
}

func TestPlanMarksAndCountsNodesThatWaitOrAreAtRisk(t *testing.T) {
	res := &plan.Result{Now: testNow, Entries: []plan.Entry{
		{Note: "waiting: paused", Hold: &plan.Hold{}, AtRisk: true},
		{Note: "waiting: paused", Hold: &plan.Hold{}},
		{Note: "left to the cloud", AtRisk: true, Missed: true},
		{Note: "reaches MAX_AGE", Start: testNow},
	}}
	for i := range res.Entries {
		res.Entries[i].Node = &fleet.Node{Name: fmt.Sprint("n", i), Created: testNow, Scope: fleet.Scope{Managed: true}}
	}
	var out strings.Builder
	if err := printPlan(&out, res, time.UTC); err != nil {
		t.Fatal(err)
	}
	wantIn(t, out.String(), "  AT RISK: waiting: paused\n", "  waiting: paused\n", "  left to the cloud\n",
		"4 nodes: 4 managed, 1 planned, 2 waiting, 1 at risk, 1 left to the cloud.")
}
