package sim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/internal/testenv/assert"
)

var missingPermission = []fleet.Finding{{Verdict: fleet.Failure, Subject: "rbac: delete nodes", Stops: fleet.ReleaseWork}}

// preview plans from what is stored, as a command does.
func (s *testWorld) preview(hasLeader bool) *plan.Result {
	snapshot := s.controller.Snapshot()
	snapshot.HasLeader = hasLeader
	return plan.Preview(s.Settings, snapshot, s.now)
}

// shown returns all that a plan says of its nodes.
func shown(res *plan.Result) string {
	var lines []string
	for _, e := range res.Entries {
		lines = append(lines, fmt.Sprint(e.Node.Name, " ", e.Start, " at risk: ", e.AtRisk, " ", e.Describe()))
	}
	for _, w := range res.Warnings {
		lines = append(lines, w.Message)
	}
	return strings.Join(lines, "\n")
}

// countPublishing counts the times that the published problems change from now on.
func (s *testWorld) countPublishing() *int {
	count, last := 0, fmt.Sprint(s.ledger.Published)
	s.chooseFault = func(request) fault {
		if now := fmt.Sprint(s.ledger.Published); now != last {
			count, last = count+1, now
		}
		return noFault
	}
	return &count
}

func TestAPreviewShowsTheLeadersHoldsInItsWords(t *testing.T) {
	for name, c := range map[string]struct {
		before func(*testWorld)
		at     time.Duration
		want   string
	}{
		"a permission is missing": {
			func(s *testWorld) { s.faults.findings = missingPermission },
			53 * time.Minute, "waiting: refused to start, as a check has failed: rbac: delete nodes",
		},
		"the VM was never looked up": {
			func(s *testWorld) { s.faults.lookupError = errInjected },
			time.Minute, "its VM cannot be looked up: the request failed",
		},
		"lookups have failed for long": {
			func(s *testWorld) { s.in(time.Minute, func() { s.faults.lookupError = errInjected }) },
			40 * time.Minute, "waiting: its VM cannot be looked up: the request failed. Run `node-recycler check`",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorld(t, defaults(t, "", ""), 1)
			s.pool(1, 23*time.Hour)
			c.before(s)
			s.runTo(c.at)
			assert.Contains(t, shown(s.Plan()), c.want)
			assert.Equal(t, "the preview", shown(s.preview(true)), shown(s.Plan()))
			if without := shown(s.preview(false)); strings.Contains(without, c.want) {
				t.Errorf("with no leader the preview still has:\n%s", without)
			}
		})
	}
}

func TestPublishedProblemsAreNotShownForAnotherNodeOrVM(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.pool(1, 23*time.Hour)
	s.faults.findings = missingPermission
	s.runTo(53 * time.Minute)
	for name, change := range map[string]func(*fleet.Node){
		"the same":     func(*fleet.Node) {},
		"another Node": func(n *fleet.Node) { n.UID = "other" },
		"another VM":   func(n *fleet.Node) { n.BootID = "other" },
	} {
		n := *s.controller.nodes[0]
		change(&n)
		res := plan.Preview(s.Settings, fleet.Snapshot{Nodes: []*fleet.Node{&n}, Ledger: s.ledger, HasLeader: true}, s.now)
		assert.Equal(t, "the problem is shown for "+name, strings.Contains(shown(res), "rbac"), name == "the same")
	}
}

func TestANewLeaderReplacesThePublishedProblems(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.pool(1, time.Hour)
	s.faults.lookupError = errInjected
	s.runTo(time.Minute)
	assert.Equal(t, "published groups", len(s.ledger.Published.Groups), 1)
	s.faults.lookupError = nil
	s.crash()
	s.runTo(time.Minute + time.Second)
	assert.Equal(t, "published groups", len(s.ledger.Published.Groups), 0)
}

func TestAHealthyFleetPublishesNothing(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.pool(10, 20*time.Hour)
	changes := s.countPublishing()
	s.runTo(day)
	assert.Equal(t, "VMs deleted", len(s.actsOf(actDeleteVM)) >= 10, true)
	assert.Equal(t, "changes", *changes, 0)
}

func TestAnErrorWhoseTextAlwaysDiffersIsPublishedOnlyEveryFewMinutes(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.pool(3, time.Hour)
	changes := s.countPublishing()
	for i := range 600 {
		s.faults.lookupError = fmt.Errorf("request %d failed", i)
		s.runTo(time.Duration(i) * time.Second)
	}
	if *changes < 1 || *changes > 2 {
		t.Errorf("the published problems changed %d times in ten minutes", *changes)
	}
}

func TestAPreviewShowsAPodThatWillBlockTheDrain(t *testing.T) {
	settings := defaults(t, "", "")
	settings.Default.OnDrainTimeout = plan.Abort
	s := newTestWorld(t, settings, 1)
	s.AddBlockedPod(s.pool(1, 23*time.Hour)[0], "db-0", "db", time.Time{})
	s.runTo(10 * time.Minute)
	assert.Contains(t, shown(s.Plan()), "is blocked by")
	assert.Equal(t, "the preview", shown(s.preview(true)), shown(s.Plan()))
}

func TestAPreviewShowsANodeThatWaitsForRoom(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	nodes := s.fullPool(2, 1, 23*time.Hour)
	s.AddApp(web, nodes...)
	s.runTo(time.Minute)
	s.request(fleet.Request{}, nodes[1])
	s.runTo(2 * time.Minute)
	assert.Contains(t, shown(s.Plan()), "waiting: making room for its pods")
	assert.Equal(t, "the preview", shown(s.preview(true)), shown(s.Plan()))
}
