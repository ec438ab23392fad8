package admin

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/plan"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

func TestCreatedBeforeAsksOnlyForOldVMsAndDisturbsNothing(t *testing.T) {
	limit := testNow.Add(-time.Hour)
	same := fleet.Request{ID: "earlier", Gap: time.Minute, At: limit}
	asked := func(n *fleet.Node, r fleet.Request) { n.Request, n.State.AckedRequest = r, r.ID }
	retiring := func(n *fleet.Node, phase fleet.Phase) {
		n.Cordoned, n.State.Owned.Cordon = true, true
		n.State.Retirement = &fleet.Retirement{Kind: fleet.Manual, Phase: phase, Started: testNow.Add(-time.Minute)}
	}
	for name, c := range map[string]struct {
		change func(*fleet.Node)
		want   string
	}{
		"an old VM":                   {func(*fleet.Node) {}, "asked"},
		"a new VM in an old Node":     {func(n *fleet.Node) { n.State.VM.Started = limit }, "newer"},
		"a new Node, not looked up":   {func(n *fleet.Node) { n.State, n.Created = fleet.State{}, testNow }, "has not looked up yet"},
		"an old Node, not looked up":  {func(n *fleet.Node) { n.State = fleet.State{} }, "has not looked up yet"},
		"booted since its lookup":     {func(n *fleet.Node) { n.BootID = "another" }, "has not looked up yet"},
		"assumed, and always Ready":   {func(n *fleet.Node) { n.State.VM.Assumed = true }, "asked"},
		"assumed, and Ready again":    {func(n *fleet.Node) { n.State.VM.Assumed, n.ReadySince = true, testNow }, "cannot ask the cloud"},
		"assumed, and not Ready":      {func(n *fleet.Node) { n.State.VM.Assumed, n.Ready, n.ReadySince = true, false, time.Time{} }, "cannot ask the cloud"},
		"asked for on the same terms": {func(n *fleet.Node) { asked(n, same) }, "unchanged"},
		"asked for with another gap":  {func(n *fleet.Node) { asked(n, fleet.Request{ID: "earlier", Gap: time.Hour}) }, "asked"},
		"never acknowledged":          {func(n *fleet.Node) { n.Request = same }, "asked"},
		"its attempt has failed": {func(n *fleet.Node) {
			asked(n, same)
			n.State.FailedAttempt = &fleet.FailedAttempt{Count: 1, Kind: fleet.Manual, At: testNow, Request: same.ID}
		}, "asked"},
		"being drained":          {func(n *fleet.Node) { asked(n, same); retiring(n, fleet.Draining) }, "unchanged"},
		"being drained by force": {func(n *fleet.Node) { asked(n, fleet.Request{ID: "force", Force: true}); retiring(n, fleet.Draining) }, "unchanged"},
		"being deleted":          {func(n *fleet.Node) { retiring(n, fleet.Releasing) }, "unchanged"},
	} {
		t.Run(name, func(t *testing.T) {
			n := preemptibleNode("a", 2*time.Hour)
			n = n.WithVM(fleet.VM{ID: "1", Started: n.Created, Group: "web"})
			n.ReadySince = n.Created
			c.change(n)
			in := &Installation{Config: settings(t)}
			b := in.batchOf(fleet.Snapshot{Nodes: []*fleet.Node{n}}, history.History{}, []string{"a"}, Selection{Pool: "web", CreatedBefore: limit}, time.Second)
			err := b.Preview(fleet.Request{Gap: time.Minute, At: testNow})
			got := "asked"
			switch {
			case err != nil:
				got = err.Error()
			case b.Newer == 1:
				got = "newer"
			case b.Nodes[0].Unchanged:
				got = "unchanged"
			}
			assert.Contains(t, got, c.want)
		})
	}
}

func TestOnlyCreatedBeforeExcusesANameThatHasGoneAndOnlyIfItWasRecycled(t *testing.T) {
	in := &Installation{Config: settings(t)}
	past := history.History{Outcomes: []fleet.Outcome{{Node: "recycled", Result: fleet.Recycled}, {Node: "lost", Result: fleet.Lost}, {Node: "failed", Result: fleet.Failed}}}
	for name, excused := range map[string]bool{"recycled": true, "lost": true, "failed": false, "mistyped": false} {
		s := Selection{Names: []string{name}}
		assert.Contains(t, fmt.Sprint(in.batchOf(fleet.Snapshot{}, past, s.Names, s, time.Second).refusal()), "there is no node")
		s.CreatedBefore = testNow
		b := in.batchOf(fleet.Snapshot{}, past, s.Names, s, time.Second)
		assert.Equal(t, name+" is refused", b.refusal() != nil, !excused)
		assert.Equal(t, name+" counts as recycled", len(b.Missing) == 1, excused)
	}
}

func TestARequestForAnOldVMIsNotStoredOnItsSuccessor(t *testing.T) {
	c := newCluster(t)
	c.AddNodes(t, drainingNode(t, "a", "", fleet.Owned{}))
	c.install("a", "{}")
	in := c.find(c.Kubeconfig)
	b := testenv.Must(in.Select(t.Context(), Selection{Names: []string{"a"}, CreatedBefore: time.Now().Add(time.Hour)}, time.Second))(t)
	b.Nodes[0].request.ID = "true"

	assert.NoError(t, c.Admin.CoreV1().Nodes().Delete(t.Context(), "a", metav1.DeleteOptions{}))
	c.AddNodes(t, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
	assert.Equal(t, "it has gone", errors.Is(b.Nodes[0].store(t.Context()), fleet.ErrGone), true)
	assert.Equal(t, "the request", testenv.Must(in.GetNode(t.Context(), "a"))(t).Request.ID, "")
}

func TestTheOutcomeOfADeletionThatWasUnderWayEndsTheWait(t *testing.T) {
	n := preemptibleNode("a", time.Hour)
	n.State.Retirement = &fleet.Retirement{Phase: fleet.Releasing, Started: testNow}
	ledger := fleet.Ledger{Recent: []fleet.Outcome{{Node: "a", Result: fleet.Recycled, Started: testNow, Ended: testNow.Add(time.Minute)}}}
	r := &Recycling{Node: n, earlier: ledger.Recent}
	r.noteOutcome(ledger)
	assert.Equal(t, "done", testenv.Must(r.progress(nil, plan.Entry{}))(t).done, true)
}
