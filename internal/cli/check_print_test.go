package cli

import (
	"strings"
	"testing"

	"node-recycler/internal/admin"
	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/assert"
)

func TestCheckPrintsItsProblemsFirstAndOneLineForTheRightsThatAreFine(t *testing.T) {
	fine := func(subject string) fleet.Finding { return fleet.Finding{Verdict: fleet.OK, Subject: subject} }
	report := checkReport{
		cfg: settingsFrom(t, nil),
		rights: []admin.Rights{
			{Of: "Kubernetes", Findings: []fleet.Finding{fine("get"), {Verdict: fleet.Warning, Subject: "watch"}, fine("list")}},
			{Of: "gce", Findings: []fleet.Finding{fine("delete")}},
			{Of: "the queue"},
		},
		findings: []fleet.Finding{
			fine("nodes"),
			{Verdict: fleet.Warning, Subject: "hours", Detail: "lower MIN_AGE"},
			{Verdict: fleet.Failure, Subject: "room", Detail: "SURGE cannot work", Fix: "set SURGE=false"},
		},
	}
	const problems = `FAIL  room    SURGE cannot work
      fix: set config.surge=false
warn  watch
warn  hours   lower config.minAge
ok    nodes
`
	for all, rights := range map[bool]string{
		false: "ok    rights  checks that passed: 2 for Kubernetes, 1 for gce; --all lists them\n",
		true:  "ok    get\nok    list\nok    delete\n",
	} {
		var out strings.Builder
		if err := (&app{stdout: &out}).printReport(report, all); err == nil {
			t.Error("a failure passes the check")
		}
		assert.Equal(t, "output", out.String(), problems+rights+"\n4 ok, 2 warnings, 1 failed\n")
	}
}

func TestCheckWithValuesRefusesAFIFOQueue(t *testing.T) {
	got := invoke("check", "--values", writeTemp(t, "queueURL: https://sqs.eu-west-1.amazonaws.com/1/q.fifo")).run(t)
	assert.Equal(t, "exit code", got.code, 1)
	wantIn(t, got.stdout, "FAIL  aws: queue", "fix: set queueURL to a standard queue")
}
