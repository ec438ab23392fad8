package cli

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/testenv/assert"
)

func exampleSummary() history.Summary {
	at := func(hour int) time.Time { return time.Date(2026, 3, 2, hour, 0, 0, 0, time.UTC) }
	down := fleet.Disruption{
		Reason: fleet.ReasonWorkloadDown, Block: fleet.Block{Pod: "shop/db-0"}, Since: at(3), Seconds: 72,
		Workload: fleet.WorkloadID{Namespace: "shop", Kind: fleet.KindStatefulSet, Name: "db"},
	}
	return history.History{Outcomes: []fleet.Outcome{
		{ID: "1", Node: "a", Pool: "web", Kind: fleet.Expiry, Result: fleet.Recycled, Ended: at(3), Pods: []string{"shop/db-0", "shop/web"}, Disruptions: []fleet.Disruption{down}},
		{ID: "2", Node: "b", Pool: "batch", Kind: fleet.SpotITN, Result: fleet.Drained, VMStarted: at(0), Started: at(4), Ended: at(4), Pods: []string{"\x1b[2J/render"}, PodsUnknown: true},
	}}.Summarize(history.Query{}, at(12))
}

func TestTheSummaryAsText(t *testing.T) {
	var out strings.Builder
	assert.NoError(t, printSummary(&out, exampleSummary(), time.UTC))
	assert.Equal(t, "the text", out.String(), `From Mon 2 Mar 03:00 UTC to Mon 2 Mar 12:00 UTC (9h).

Nodes replaced             1
Pods moved                 3
Workloads down             1  for 1m12s in total, in 1 outage
Jobs cut short             0
PDBs overridden            0
Pods lost                  0
Nodes that the cloud took  1  0 of them not drained safely
Early preemptions          1  at the age of 4h
Missed deadlines           0

These totals may be too low:
- Some or all of the pods of 1 node are not known, and are not counted.

POOL   NODES REPLACED  EARLY PREEMPTIONS  THEIR MEDIAN AGE  MISSED DEADLINES  OTHER OR UNKNOWN CAUSE
batch  0               1                  4h                0                 0
web    1               0                  -                 0                 0

POOL   PODS MOVED  PODS LOST  OUTAGES  TIME DOWN  JOBS CUT SHORT  PDBS OVERRIDDEN
batch  1           0          0        0s         0               0
web    2           0          1        1m12s      0               0

NAMESPACE  PODS MOVED  PODS LOST  OUTAGES  TIME DOWN  JOBS CUT SHORT  PDBS OVERRIDDEN
shop       2           0          1        1m12s      0               0
\x1b[2J    1           0          0        0s         0               0

WORKLOAD             OUTAGES  TIME DOWN  LONGEST OUTAGE
StatefulSet shop/db  1        1m12s      1m12s
`)
}

func TestTheSummaryAsJSON(t *testing.T) {
	text, err := json.Marshal(exampleSummary())
	assert.NoError(t, err)
	assert.Contains(t, string(text),
		`{"from":"2026-03-02T03:00:00Z","to":"2026-03-02T12:00:00Z","only":[],"incomplete":["Some or all`,
		`"total":{"nodesReplaced":1,"nodesTaken":{"earlyPreemptions":1,"missedDeadlines":0,"other":0,"unknown":0,"lost":0,`+
			`"earlyPreemptionAges":{"youngestSeconds":14400,"medianSeconds":14400,"oldestSeconds":14400}},`+
			`"podsMoved":3,"podsLost":0,"workloadsDown":1,"outages":1,"downSeconds":72,"jobPodsCutShort":0,"pdbOverrides":0}`,
		`"pools":[{"pool":"batch","nodesReplaced":0,`, `"namespaces":[{"namespace":"shop","podsMoved":2,`,
		`"workloadsDown":[{"namespace":"shop","kind":"StatefulSet","name":"db","outages":1,"downSeconds":72,"longestSeconds":72}]`)
}
