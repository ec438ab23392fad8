package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

func settingsFrom(t *testing.T, env map[string]string) *config.Config {
	t.Helper()
	cfg, err := config.Load(pflag.NewFlagSet("none", pflag.ContinueOnError), func(name string) string { return env[name] })
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func preemptibleNode(name string, age time.Duration) *fleet.Node {
	return &fleet.Node{
		Name: name, UID: name, ProviderID: "gce://p/z/" + name, InstanceID: "1", BootID: "boot", Created: testNow.Add(-age),
		Class: fleet.Preemptible, Pool: "web", Ready: true, Scope: fleet.Scope{Filtered: true, Managed: true},
	}
}

func TestRecycleSaysWhenItWillStartOrWhyNever(t *testing.T) {
	cfg := settingsFrom(t, map[string]string{"WHITELIST_HOURS": "22:00-23:00"})
	for _, c := range []struct {
		now    bool
		change func(n *fleet.Node, l *fleet.Ledger)
		want   string
	}{
		{false, func(*fleet.Node, *fleet.Ledger) {}, "a will be recycled on Mon 1 Mar 22:00 UTC, in 10h"},
		{true, func(*fleet.Node, *fleet.Ledger) {}, "a is being recycled now"},
		{true, func(_ *fleet.Node, l *fleet.Ledger) { l.Steering.Paused = true }, "not yet: the controller is paused until resumed"},
		{false, func(n *fleet.Node, _ *fleet.Ledger) { n.Created = testNow.Add(-20 * time.Hour) }, "refused: a would not be recycled before the cloud takes it"},
		{true, func(n *fleet.Node, _ *fleet.Ledger) { n.Created = testNow.Add(-20 * time.Hour) }, "a is being recycled now"},
		{true, func(n *fleet.Node, _ *fleet.Ledger) { n.Scope.Managed = false }, "refused: a is not managed"},
		{true, func(n *fleet.Node, _ *fleet.Ledger) { n.DoNotDisrupt = true }, "refused: a is marked do-not-disrupt"},
		{true, func(n *fleet.Node, _ *fleet.Ledger) { *n = *n.WithVM(fleet.VM{ID: "1", Started: n.Created}) }, "refused: a would not be recycled: left alone: no group"},
	} {
		snapshot := fleet.Snapshot{Nodes: []*fleet.Node{preemptibleNode("a", time.Hour)}}
		c.change(snapshot.Nodes[0], &snapshot.Ledger)
		got, err := recycleOutlook(cfg, snapshot, 0, fleet.Request{ID: "ours", Now: c.now, At: testNow})
		if err != nil {
			got = "refused: " + err.Error()
		}
		wantIn(t, got, c.want)
	}
}

func TestAWrongNodeNameSuggestsTheNearest(t *testing.T) {
	_, err := findNode([]*fleet.Node{{Name: "gke-web-1a2b"}, {Name: "gke-web-9z8y"}}, nodeName("node/GKE-web-9z8u"))
	wantIn(t, fmt.Sprint(err), `no node "gke-web-9z8u"; did you mean "gke-web-9z8y"?`)
}

func TestFollowingARequest(t *testing.T) {
	earlier := fleet.Outcome{Node: "a", Kind: fleet.Manual, Result: fleet.Recycled, Ended: testNow.Add(-time.Hour)}
	ended := func(node string, kind fleet.Kind, result fleet.Result) fleet.Outcome {
		return fleet.Outcome{Node: node, Kind: kind, Result: result, Started: testNow, Ended: testNow.Add(time.Minute), Message: "why"}
	}
	heard := func(n *fleet.Node) { n.State.AckedRequest = "ours" }
	for name, c := range map[string]struct {
		change       func(*fleet.Node) // nil if the Node is gone
		outcome      fleet.Outcome
		acknowledged bool
		want         string
	}{
		"an older request was heard": {change: func(n *fleet.Node) { n.State.AckedRequest = "older" }, want: "waiting to start"},
		"another node was recycled":  {heard, ended("b", fleet.Manual, fleet.Recycled), true, "waiting to start"},
		"an expiry was given up":     {heard, ended("a", fleet.Expiry, fleet.Failed), true, "waiting to start"},
		"gone, with no word yet":     {want: "gone: the node is gone"},
		"taken over by a new VM":     {change: func(n *fleet.Node) { n.BootID, n.Request = "new", fleet.Request{} }, want: "gone: "},
		"over before it was seen":    {nil, ended("a", fleet.Manual, fleet.Recycled), true, "done: recycled in 1m"},
		"removed by someone else":    {nil, ended("a", fleet.Manual, fleet.Vanished), false, "failed: a was not recycled: why"},
		"the window closed":          {heard, ended("a", fleet.Manual, fleet.Cancelled), true, "failed: a was not recycled: why; the request stands"},
		"withdrawn":                  {change: func(n *fleet.Node) { n.Request = fleet.Request{} }, want: "failed: a was not recycled: the request has been withdrawn"},
		"given up before":            {change: func(*fleet.Node) {}, want: "waiting to start"},
		"given up again": {
			change: func(n *fleet.Node) {
				n.State.FailedAttempt = &fleet.FailedAttempt{Kind: fleet.Manual, At: testNow, Why: "blocked"}
			},
			want: "failed: a was not recycled: blocked; the request stands",
		},
		"blocked": {
			change: func(n *fleet.Node) {
				n.State.Retirement = &fleet.Retirement{Phase: fleet.Draining, Blocked: []fleet.Block{{Pod: "shop/db-0", By: "disruption budget db"}}}
			},
			want: "draining; shop/db-0 is blocked by disruption budget db",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := &recycling{node: preemptibleNode("a", time.Hour), known: []fleet.Outcome{earlier}, request: fleet.Request{ID: "ours"}}
			w.node.State.FailedAttempt = &fleet.FailedAttempt{Kind: fleet.Manual, At: earlier.Ended}
			var n *fleet.Node
			if c.change != nil {
				n = new(*w.node)
				n.Request = w.request
				c.change(n)
			}
			ledger := fleet.Ledger{Recent: []fleet.Outcome{earlier, c.outcome}}
			if got := w.acknowledged(n, ledger); got != c.acknowledged {
				t.Errorf("acknowledged = %t", got)
			}
			s, err := w.stage(n, ledger, testNow)
			switch {
			case err != nil:
				s.text = "failed: " + err.Error()
			case s.done:
				s.text = "done: " + s.text
			case s.gone:
				s.text = "gone: " + s.text
			}
			if !strings.HasPrefix(s.text, c.want) {
				t.Errorf("got %q, want %q", s.text, c.want)
			}
		})
	}
}

func TestPauseCountsTheNodesThatExpireMeanwhile(t *testing.T) {
	spot := preemptibleNode("d", 23*time.Hour)
	spot.Class = fleet.Spot
	nodes := []*fleet.Node{preemptibleNode("a", time.Hour), preemptibleNode("b", 21*time.Hour), preemptibleNode("c", 23*time.Hour), spot}
	res := plan.Preview(&settingsFrom(t, nil).Plan, fleet.Snapshot{Nodes: nodes}, testNow)
	wantIn(t, pauseCost(res, testNow.Add(time.Minute), time.UTC), "No node will expire")
	wantIn(t, pauseCost(res, testNow.Add(4*time.Hour), time.UTC), "2 nodes will expire meanwhile", "the first on Mon 1 Mar 13:00 UTC")
	wantIn(t, pauseCost(res, time.Time{}, time.UTC), "3 nodes will expire unless you resume")
}

func TestAwaitOutlastsAFailureButNotItsPatience(t *testing.T) {
	answers := []error{errors.New("connection reset"), nil}
	err := await(t.Context(), time.Minute, func(context.Context) (bool, error) {
		answer := answers[0]
		answers = answers[1:]
		return true, answer
	})
	if err != nil || len(answers) > 0 {
		t.Errorf("got %v with %d answers left", err, len(answers))
	}
	err = await(t.Context(), time.Millisecond, func(ctx context.Context) (bool, error) {
		<-ctx.Done()
		return false, ctx.Err()
	})
	if !errors.Is(err, errTimedOut) {
		t.Errorf("a server that never answers gives %v", err)
	}
}

func TestCheckNoticesSelectorsThatSelectNothing(t *testing.T) {
	cfg := settingsFrom(t, map[string]string{"CONFIG_FILE": writeTemp(t, "pools: [{name: batch, selector: a}]")})
	var out strings.Builder
	a := &app{stdout: &out}
	findings := admin.CheckSelection(cfg, nil, []*fleet.Node{{Name: "a"}})
	if err := a.printFindings(findings); err != nil {
		t.Errorf("warnings alone fail the check: %v", err)
	}
	wantIn(t, out.String(), "warn  nodes       0 of 1 are managed", "warn  pool batch  this override applies to no node\n      fix: ")
	if err := a.printFindings(append(findings, fleet.Finding{Verdict: fleet.Failure})); err == nil {
		t.Error("a failure passes the check")
	}
}
