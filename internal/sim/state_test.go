package sim

import (
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

func TestStateThatAnotherToolKeepsChangingIsRewrittenWithBackoffAndOneWarning(t *testing.T) {
	for name, change := range map[string]func(*fleet.State){
		"removed":          func(state *fleet.State) { *state = fleet.State{} },
		"an outdated copy": func(state *fleet.State) { state.Plan.Start = monday.Add(-day) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorld(t, defaults(t, "", ""), 1)
			names := s.pool(5, time.Hour)
			s.runTo(time.Second)
			plan := s.slots["n-1"].node.State.Plan
			for i := range 600 {
				s.in(time.Duration(i)*100*time.Millisecond, func() {
					for _, name := range names {
						s.edit(s.slots[name], func(n *fleet.Node) { change(&n.State) })
					}
				})
			}
			s.runTo(10 * time.Minute)
			// Each node has its first plan, and then rewrites after 0, 1, 3, 7, 15, 31 and 63 s.
			if s.writes != 5*8 || len(s.eventsOf(fleet.ReasonNodeProblem)) != 1 || len(s.acts) > 0 || s.slots["n-1"].node.State.Plan != plan {
				t.Errorf("%d writes, the acts %v and the plan %+v\n%s", s.writes, s.acts, s.slots["n-1"].node.State.Plan, s.tail(""))
			}
		})
	}
}

func TestADrainGoesOnWhileItsStateKeepsBeingRemoved(t *testing.T) {
	s, slot := oneNode(t, "", due)
	s.place(slot, fleet.Pod{Name: "web", Grace: time.Minute}, time.Minute)
	for i := range 75 {
		s.in(time.Duration(i+1)*time.Second, func() { s.removeState(slot) })
	}
	s.runTo(5 * time.Minute)
	s.want(nodeActs, timedAct{what: actCordon}, timedAct{at: time.Minute, what: actDeleteVM})
	if ended := s.eventsOf(fleet.ReasonEnded); len(ended) != 1 || ended[0].Result != fleet.Recycled || len(s.eventsOf(fleet.ReasonNodeProblem)) != 1 {
		t.Errorf("want one warning and one recycled node:\n%s", s.tail(""))
	}
}

func TestOurCordonIsUndoneIfItsStateWasRemovedWhileNoControllerRan(t *testing.T) {
	s, slot := oneNode(t, "00:00-00:10", 12*time.Hour)
	s.place(slot, fleet.Pod{Name: "web", Grace: time.Minute}, time.Minute)
	s.runTo(4 * time.Minute)
	s.want(nodeActs, timedAct{at: 3*time.Minute + 55*time.Second, what: actCordon})
	s.downtime = 10 * time.Minute
	s.crash()
	s.removeState(slot)
	s.runTo(time.Hour)
	if n, told := slot.node, s.eventsOf(fleet.ReasonUncordoned); n.Cordoned || n.Excluded || len(told) != 1 || !told[0].Warning {
		t.Errorf("the marks are %+v\n%s", n.Marks, s.tail(""))
	}
}

func TestARemovedLedgerIsWrittenAgainWithOneWarning(t *testing.T) {
	s, _ := oneNode(t, "", due)
	s.steer(fleet.Steering{Paused: true})
	for i := range 3 {
		s.in(time.Duration(i+1)*time.Minute, func() { s.ledger.Removed = true; s.publishLedger() })
	}
	s.runTo(5 * time.Minute)
	if s.ledger.Removed || len(s.acts) > 0 || len(s.eventsOf(fleet.ReasonLedgerDamaged)) != 1 {
		t.Errorf("the ledger is %+v\n%s", s.ledger, s.tail(""))
	}
}

func TestAnotherInstallationsNodesAreLeftAlone(t *testing.T) {
	for name, c := range map[string]struct {
		scope    fleet.Scope
		warnings int
	}{"outside our FILTERS": {}, "selected by both": {managed, 1}} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorld(t, defaults(t, "", ""), 1)
			s.AddPool(Pool{Name: "n", Size: 3, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: c.scope, Age: due})
			s.edit(s.slots["n-1"], func(n *fleet.Node) {
				n.Cordoned, n.State = true, fleet.State{Owner: "other", Owned: fleet.Owned{Cordon: true}}
				n.State.Retirement = &fleet.Retirement{Phase: fleet.Draining, Kind: fleet.Expiry, Started: monday}
			})
			s.edit(s.slots["n-2"], func(n *fleet.Node) {
				n.State = fleet.State{Owner: "other", Plan: fleet.Plan{Kind: fleet.Expiry, Start: monday}}
			})
			s.Settings.Default.MaxUnavailable.Value = 100
			s.runTo(5 * time.Minute)
			warnings := s.eventsOf(fleet.ReasonNodeProblem)
			// The one write records the VM of n-3, which nobody owns.
			if len(s.acts) > 0 || s.writes > c.warnings || len(warnings) != c.warnings || s.slots["n-3"].node.State.Owner != "" {
				t.Fatalf("%d writes and the acts %v\n%s", s.writes, s.acts, s.tail(""))
			}
			if note := s.Plan().Entries[2].Note; c.warnings > 0 && !strings.Contains(note, "namespace other") {
				t.Errorf("the note is %q", note)
			}
		})
	}
}

func TestAPoolGoesOnWhileAFinalizerHoldsARecycledNode(t *testing.T) {
	for name, sameName := range map[string]bool{"a replacement with a new name": false, "a replacement on the old Node": true} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorld(t, defaults(t, "", ""), 1)
			s.faults.observe = nil // the checks expect every VM to come back in its own slot
			s.AddPool(Pool{Name: "n", Size: 2, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Age: 23 * time.Hour, KeepsNodes: true})
			held := s.slots["n-1"]
			held.finalizer, held.noReplacement = "example.com/backup", !sameName
			if !sameName {
				s.in(25*time.Minute, func() {
					added := &slot{name: "n-3", zone: "a", pool: held.pool}
					s.slots[added.name] = added
					s.startVM(added, s.now)
					s.register(added, s.now)
				})
			}
			s.runTo(58 * time.Minute)
			warnings := s.eventsOf(fleet.ReasonNodeProblem)
			if s.Report().Recycled != 2 || len(warnings) != 1 || !strings.Contains(warnings[0].Message+s.Plan().Entries[0].Note, held.finalizer) {
				t.Errorf("want both recycled, and the finalizer named:\n%s", s.tail(""))
			}
		})
	}
}

func TestARemovedLedgerIsReportedEvenIfAnotherWriteRestoresItFirst(t *testing.T) {
	s, _ := oneNode(t, "", time.Hour)
	s.in(time.Minute, func() {
		s.ledger.Removed = true
		s.publishLedger()
		s.in(time.Millisecond, func() { _ = s.controller.UpdateLedger(t.Context(), func(*fleet.Ledger) {}) })
	})
	s.runTo(2 * time.Minute)
	if len(s.eventsOf(fleet.ReasonLedgerDamaged)) != 1 {
		t.Errorf("want one warning:\n%s", s.tail(""))
	}
}

func TestADrainGoesOnAlthoughAWebhookRemovesTheStateFromEachWrite(t *testing.T) {
	s, slot := oneNode(t, "", due)
	s.place(slot, fleet.Pod{Name: "web", Grace: time.Minute}, time.Minute)
	count := s.faults.persist
	s.faults.persist = func(state fleet.State) fleet.State { return fleet.State{Owned: count(state).Owned} }
	s.runTo(2 * time.Minute)
	if len(s.actsOf(actEvict)) != 1 || len(s.actsOf(actDeleteVM)) != 1 || len(s.eventsOf(fleet.ReasonNodeProblem)) != 1 {
		t.Errorf("want one eviction, one deletion and one warning, got %v\n%s", s.acts, s.tail(""))
	}
}
