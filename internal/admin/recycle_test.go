package admin

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

var testNow = time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)

func preemptibleNode(name string, age time.Duration) *fleet.Node {
	return &fleet.Node{
		Name: name, UID: name, ProviderID: "gce://p/z/" + name, InstanceID: "1", BootID: "boot", Created: testNow.Add(-age),
		Class: fleet.Preemptible, Pool: "web", Ready: true, Scope: fleet.Scope{Filtered: true, Managed: true},
	}
}

func TestPreviewGivesTheStartOrTheReasonToRefuse(t *testing.T) {
	in := &Installation{Config: settings(t, "-w", "22:00-23:00")}
	for _, c := range []struct {
		now    bool
		change func(n *fleet.Node)
		want   string
	}{
		{false, func(*fleet.Node) {}, "starts in 10h0m0s"},
		{true, func(*fleet.Node) {}, "starts in 0s"},
		{false, func(n *fleet.Node) { n.Created = testNow.Add(-20 * time.Hour) }, "a would not be recycled before the cloud takes it"},
		{true, func(n *fleet.Node) { n.Created = testNow.Add(-20 * time.Hour) }, "starts in 0s"},
		{true, func(n *fleet.Node) { n.Scope.Managed = false }, "a is not managed"},
		{true, func(n *fleet.Node) { n.DoNotDisrupt = true }, "a is marked do-not-disrupt"},
		{true, func(n *fleet.Node) { *n = *n.WithVM(fleet.VM{ID: "1", Started: n.Created}) }, "a would not be recycled: left alone: no group would rebuild its VM. Drain it yourself"},
	} {
		n := preemptibleNode("a", time.Hour)
		c.change(n)
		e, err := preview(in, fleet.Snapshot{Nodes: []*fleet.Node{n}}, fleet.Request{Now: c.now, At: testNow})
		got := fmt.Sprint("starts in ", e.Start.Sub(testNow))
		if err != nil {
			got = err.Error()
		}
		assert.Contains(t, got, c.want)
	}
}

func TestPreviewAcceptsARequestThatWaitsForAnUnknownTime(t *testing.T) {
	n, cordoned := preemptibleNode("a", time.Hour), preemptibleNode("b", time.Hour)
	cordoned.Cordoned = true
	for want, before := range map[string]fleet.Snapshot{
		"paused":                        {Nodes: []*fleet.Node{n}, Ledger: fleet.Ledger{Steering: fleet.Steering{Paused: true}}},
		"b is cordoned by someone else": {Nodes: []*fleet.Node{n, cordoned}},
	} {
		assert.Contains(t, testenv.Must(preview(&Installation{Config: settings(t)}, before, fleet.Request{At: testNow}))(t).Note, want)
	}
}

// preview asks for the first node by its name.
func preview(in *Installation, before fleet.Snapshot, request fleet.Request) (plan.Entry, error) {
	r := &Recycling{in: in, Node: before.Nodes[0]}
	err := (&Batch{Nodes: []*Recycling{r}, in: in, before: before, named: true}).Preview(request)
	return r.Expected, err
}

func TestRecyclingRefusesANodeOfAnotherInstallation(t *testing.T) {
	c := newCluster(t)
	c.AddNodes(t, drainingNode(t, "of-a", "a", fleet.Owned{}), drainingNode(t, "of-b", "b", fleet.Owned{}), drainingNode(t, "of-nobody", "", fleet.Owned{}))
	c.install("a", "{}")
	in := c.find(c.Kubeconfig)
	_, err := in.Select(t.Context(), Selection{Names: []string{"of-a", "of-b"}}, time.Minute)
	assert.Contains(t, fmt.Sprint(err), "of-b belongs to the installation in namespace b, not to the one in a; pass -n b", "cleanup -n b")
	for _, name := range []string{"of-a", "of-nobody"} {
		testenv.Must(in.Select(t.Context(), Selection{Names: []string{name}}, time.Minute))(t)
	}
}

func TestAWrongNodeNameSuggestsTheNearest(t *testing.T) {
	_, err := findNode([]*fleet.Node{{Name: "gke-web-1a2b"}, {Name: "gke-web-9z8y"}}, "gke-web-9z8u")
	assert.Contains(t, fmt.Sprint(err), `no node "gke-web-9z8u"; did you mean "gke-web-9z8y"?`)
}

func TestProgressSaysWhatHasBecomeOfARequest(t *testing.T) {
	earlier := fleet.Outcome{Node: "a", Kind: fleet.Manual, Result: fleet.Recycled, Ended: testNow.Add(-time.Hour)}
	ended := func(node string, kind fleet.Kind, result fleet.Result) fleet.Outcome {
		return fleet.Outcome{Node: node, Kind: kind, Result: result, Started: testNow, Ended: testNow.Add(time.Minute), Message: "why"}
	}
	disrupted := func(reason fleet.Reason) fleet.Outcome {
		o := ended("a", fleet.Manual, fleet.Recycled)
		o.Disruptions = []fleet.Disruption{{Reason: reason}}
		return o
	}
	acked := func(n *fleet.Node) { n.State.AckedRequest = "ours" }
	held := func(n *fleet.Node) {
		n.State.Retirement, n.Finalizers = &fleet.Retirement{Phase: fleet.Releasing}, []string{"example.com/a", "example.com/b"}
	}
	const asInThePlan = "the plan's note. Its fix"
	const finalizers = "; the Node is deleted, but stays until these finalizers are removed: example.com/a, example.com/b"
	for name, c := range map[string]struct {
		change       func(*fleet.Node) // nil if the Node is gone
		outcome      fleet.Outcome
		acknowledged bool
		want         string
	}{
		"an older request was acknowledged": {change: func(n *fleet.Node) { n.State.AckedRequest = "older" }, want: asInThePlan},
		"another node was recycled":         {acked, ended("b", fleet.Manual, fleet.Recycled), true, asInThePlan},
		"an expiry was given up":            {acked, ended("a", fleet.Expiry, fleet.Failed), true, asInThePlan},
		"gone, with no outcome yet":         {want: "gone: the node is gone"},
		"taken over by a new VM":            {change: func(n *fleet.Node) { n.BootID, n.Request = "new", fleet.Request{} }, want: "gone: "},
		"over before it was seen":           {nil, ended("a", fleet.Manual, fleet.Recycled), true, "done: recycled in 1m"},
		"a PDB was overridden":              {nil, disrupted(fleet.ReasonBudgetOverridden), true, "done: recycled in 1m: why"},
		"a workload was down":               {held, disrupted(fleet.ReasonWorkloadDown), true, "done: recycled in 1m: why" + finalizers},
		"pods were not drained":             {nil, ended("a", fleet.Manual, fleet.Undrained), true, "failed: the VM of a is deleted, but not all of its pods were drained: why"},
		"removed by someone else":           {nil, ended("a", fleet.Manual, fleet.Vanished), false, "failed: a was not recycled: why"},
		"taken by the cloud":                {nil, ended("a", "", fleet.Lost), false, "failed: a was not recycled: why"},
		"the window closed":                 {acked, ended("a", fleet.Manual, fleet.Cancelled), true, "failed: a was not recycled: why; the request still applies"},
		"withdrawn":                         {change: func(n *fleet.Node) { n.Request = fleet.Request{} }, want: "failed: a was not recycled: the request has been withdrawn"},
		"held by finalizers":                {change: held, want: asInThePlan},
		"recycled, but still held":          {held, ended("a", fleet.Manual, fleet.Recycled), true, "done: recycled in 1m" + finalizers},
		"given up before":                   {change: func(*fleet.Node) {}, want: asInThePlan},
		"given up again": {
			change: func(n *fleet.Node) {
				n.State.FailedAttempt = &fleet.FailedAttempt{Kind: fleet.Manual, At: testNow, Why: "blocked"}
			},
			want: "failed: a was not recycled: blocked; the request still applies",
		},
		"withdrawn, but still draining": {
			change: func(n *fleet.Node) {
				n.Request, n.State.Retirement = fleet.Request{}, &fleet.Retirement{Phase: fleet.Draining}
			},
			want: asInThePlan,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := &Recycling{in: &Installation{Config: settings(t)}, Node: preemptibleNode("a", time.Hour), earlier: []fleet.Outcome{earlier}, request: fleet.Request{ID: "ours"}}
			r.Node.State.FailedAttempt = &fleet.FailedAttempt{Kind: fleet.Manual, At: earlier.Ended}
			var n *fleet.Node
			if c.change != nil {
				n = new(*r.Node)
				n.Request = r.request
				c.change(n)
			}
			ledger := fleet.Ledger{Recent: []fleet.Outcome{earlier, c.outcome}}
			r.noteOutcome(ledger)
			// The ledger may have dropped the outcome by the time the Node is read.
			ledger.Recent = nil
			r.noteOutcome(ledger)
			if got := r.acknowledged(n); got != c.acknowledged {
				t.Errorf("acknowledged = %t", got)
			}
			p, err := r.progress(n, plan.Entry{Note: "the plan's note", Hold: &plan.Hold{Fix: "Its fix"}})
			switch {
			case err != nil:
				p.text = "failed: " + err.Error()
			case p.done:
				p.text = "done: " + p.text
			case p.gone:
				p.text = "gone: " + p.text
			}
			if !strings.HasPrefix(p.text, c.want) {
				t.Errorf("got %q, want %q", p.text, c.want)
			}
		})
	}
}

func TestARequestWaitsForRoomUnlessItIsForNow(t *testing.T) {
	in, before := &Installation{Config: settings(t)}, fleet.Snapshot{Nodes: []*fleet.Node{preemptibleNode("a", time.Hour)}, HasLeader: true}
	assert.Equal(t, "the state", testenv.Must(preview(in, before, fleet.Request{At: testNow}))(t).Describe(), "waiting: making room for its pods")
	assert.Equal(t, "it starts with --now", testenv.Must(preview(in, before, fleet.Request{Now: true, At: testNow}))(t).StartNow, true)
}

func TestABatchSkipsANodeThatHasGoneAndNamesTheRequestsThatStillApply(t *testing.T) {
	c := newCluster(t)
	c.AddNodes(t, drainingNode(t, "ignored", "", fleet.Owned{}), drainingNode(t, "gone", "", fleet.Owned{}), drainingNode(t, "taken", "", fleet.Owned{}))
	c.install("a", "{}")
	in := c.find(c.Kubeconfig)
	b := testenv.Must(in.Select(t.Context(), Selection{Names: []string{"gone", "ignored", "taken"}}, time.Second))(t)
	for _, r := range b.Nodes {
		r.request.ID = "now"
	}
	acknowledged := testenv.Must(fleet.EncodeState(fleet.State{AckedRequest: "now"}))(t)
	assert.NoError(t, in.Annotate(t.Context(), "taken", fleet.StateAnnotation, acknowledged))
	assert.NoError(t, c.Admin.CoreV1().Nodes().Delete(t.Context(), "gone", metav1.DeleteOptions{}))

	assert.Contains(t, fmt.Sprint(b.Request(t.Context())), "the request for ignored is withdrawn", "still apply; to withdraw them: node-recycler recycle taken --cancel")
	assert.Equal(t, "skipped", fmt.Sprint(b.Skipped), "[gone has gone]")
}
