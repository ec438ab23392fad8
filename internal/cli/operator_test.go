package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

func TestFlagsOfPauseAndRecycleThatMakeNoSenseAreRefusedWithoutACluster(t *testing.T) {
	for want, in := range map[string]invocation{
		"--for and --until":                     invoke("pause", "--for", "1h", "--until", "22:00"),
		`"soon" is not a time`:                  invoke("pause", "--until", "soon"),
		`"--created-before" flag: write a time`: invoke("recycle", "a", "--created-before", ""),
		"--gap starts them one at a time":       invoke("recycle", "a", "--gap", "1m", "--now"),
		"leave out --gap":                       invoke("recycle", "a", "--gap", "1m", "--cancel"),
		"and --created-before":                  invoke("recycle", "a", "--created-before", "now", "--cancel"),
		"the limit of 7d":                       invoke("recycle", "a", "--gap", "8d"),
	} {
		got := in.run(t)
		assert.Equal(t, want, got.code, 2)
		wantIn(t, got.stderr, want)
	}
}

func TestUntilMustBeAheadAndCreatedBeforeMustHavePassed(t *testing.T) {
	tokyo := time.FixedZone("JST", 9*60*60) // testNow is 21:00 there
	var stderr strings.Builder
	a := &app{stderr: &stderr, now: func() time.Time { return testNow }}
	assert.Equal(t, "the end", testenv.Must(a.endOfPause(pauseOptions{until: "22:00"}, testNow, tokyo))(t), testNow.Add(time.Hour))
	_, err := a.endOfPause(pauseOptions{until: "20:00"}, testNow, tokyo)
	wantIn(t, fmt.Sprint(err), "--until Mon 1 Mar 20:00 JST has passed")

	for text, warning := range map[timeFlag]string{"2027-03-01 20:00": "", "20:00": "pass --created-before 2027-03-01T20:00:00+09:00", "-1h": "new VMs could be recycled"} {
		stderr.Reset()
		assert.Equal(t, string(text), testenv.Must(a.readCreatedBefore(text, tokyo))(t), testNow.Add(-time.Hour))
		assert.Equal(t, string(text)+" draws a warning", stderr.Len() > 0, warning != "")
		wantIn(t, stderr.String(), warning)
	}
	_, err = a.readCreatedBefore("22:00", tokyo)
	wantIn(t, fmt.Sprint(err), "Mon 1 Mar 22:00 JST is in the future")
}

func TestOnlyAHardPauseThatCostsANodeSaysThatItLosesNodes(t *testing.T) {
	settings := &settingsFrom(t, map[string]string{"WHITELIST_HOURS": "14:00-16:00"}).Plan
	for _, c := range []struct {
		hours int
		soft  bool
		want  string
		loses bool
	}{
		{1, false, "No node will expire meanwhile.", false},
		{5, false, "too little allowed time is left for 1 node, which the cloud will take with no planned drain; the first on Mon 1 Mar 20:00 UTC", true},
		{9, false, "1 node will expire meanwhile", true},
		{1, true, "No retirement is expected to start meanwhile.", false},
		{9, true, "1 node will be retired meanwhile; the first on Mon 1 Mar 15:", false},
	} {
		pause := fleet.Steering{Paused: true, Soft: c.soft, At: testNow, Until: testNow.Add(time.Duration(c.hours) * time.Hour)}
		snapshot := fleet.Snapshot{Nodes: []*fleet.Node{preemptibleNode("a", 16*time.Hour)}, Ledger: fleet.Ledger{Steering: pause}}
		lines, offer := describeEffects(settings, snapshot, []fleet.Steering{pause}, time.UTC)
		wantIn(t, lines[0], c.want)
		assert.Equal(t, c.want, offer != "", c.loses)
	}
}

func TestTheOfferedSoftPauseHasTheSameScopeAndCluster(t *testing.T) {
	o := pauseOptions{pools: []string{"db", "web"}, flags: pflag.NewFlagSet("pause", pflag.ContinueOnError)}
	o.flags.String("reason", "", "")
	config.AddFlags(o.flags)
	assert.NoError(t, o.flags.Parse([]string{"--reason", "Ann's $test", "-n", "ops", "--context", "prod", "--webhook-url", "https://secret"}))
	assert.Equal(t, "the command", o.softCommand(testNow, time.UTC),
		`node-recycler pause --soft --pool db --pool web --until 2027-03-01T12:00:00Z --context prod --namespace ops --reason 'Ann'\''s $test'`)
}

func TestPauseSaysWhatItReplacesAndWhichHardPauseStillApplies(t *testing.T) {
	hard, soft := fleet.Steering{Paused: true, At: testNow, By: "ann"}, fleet.Steering{Paused: true, Soft: true, At: testNow}
	softDB := fleet.Steering{Paused: true, Soft: true, At: testNow, Pool: "db"}
	for _, c := range []struct {
		before, pause fleet.Steering
		want          string
	}{
		{hard, hard, "Paused until resumed, asked for by ann."},
		{hard, soft, "Paused softly until resumed. This replaces the hard pause until resumed, asked for by ann.\n" + softPauseRule},
		{soft, hard, "Paused until resumed, asked for by ann. This is a hard pause, and replaces the soft pause until resumed."},
		{hard, softDB, "Paused pool db softly until resumed.\n" + softPauseRule + "\nBut the controller is still paused until resumed, asked for by ann. " +
			`"node-recycler resume" ends that. That pause is hard, so it holds nodes past their last safe start.`},
	} {
		assert.Equal(t, "the output", strings.Join(describePaused([]fleet.Steering{c.pause}, c.before, c.before.With(c.pause), time.UTC), "\n"), c.want)
	}
}

func TestPlanBeginsWithSoftPausesAndRolls(t *testing.T) {
	res := &plan.Result{Now: testNow, Ledger: fleet.Ledger{Steering: fleet.Steering{Paused: true, Soft: true}}, Rolls: []plan.Roll{{Left: 2, Held: 2}}}
	var out strings.Builder
	assert.NoError(t, printPlan(&out, res, time.UTC))
	wantIn(t, out.String(), "PAUSED softly until resumed. "+softPauseRule+"\nThe roll has 2 nodes left.")
}

func TestOnlyTheControllerAndCheckReadTheVariablesOfTheAlertsServer(t *testing.T) {
	for _, name := range []string{"ALERTMANAGER_URL", "PROMETHEUS_URL", "ALERTS_HEADERS"} {
		for command, reads := range map[string]bool{"run": true, "check": true, "pause": false, "plan": false, "history": false} {
			got := invocation{args: []string{command}, env: map[string]string{name: "prometheus:9090"}}.run(t)
			assert.Equal(t, command+" refuses "+name, strings.Contains(got.stderr, name), reads)
		}
	}
}
