package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/plan"
)

// outcomes returns what the command "history" shows.
func (s *testWorld) outcomes() []fleet.Outcome {
	s.t.Helper()
	h, err := history.Decode(*s.history)
	if err != nil {
		s.t.Fatal(err)
	}
	return h.With(s.ledger.Recent...).Outcomes
}

func (s *testWorld) outcomesOf(vm string, results ...fleet.Result) []fleet.Outcome {
	return slices.DeleteFunc(s.outcomes(), func(o fleet.Outcome) bool {
		return o.Instance != vm || len(results) > 0 && !slices.Contains(results, o.Result)
	})
}

// The cloud's own controller removes the Node of a deleted VM, so the next leader may find no trace of the retirement.
func TestARetirementIsRecordedOnceAndWholeWhereverTheProcessIsKilled(t *testing.T) {
	play := func(t *testing.T, nth int, f fault) (requests int) {
		s, slot := oneNode(t, "", 23*time.Hour)
		s.downtime = 4 * time.Minute
		s.Settings.Default.SafetyMargin, s.Settings.Default.DrainTimeout = 15*time.Minute, 45*time.Second
		s.Settings.Default.OnDrainTimeout = plan.Force
		s.place(slot, fleet.Pod{Name: "web", Grace: 10 * time.Second}, time.Second)
		s.AddBlockedPod(slot.name, "db", "db", time.Time{})
		s.chooseFault = func(r request) fault {
			if r.write {
				requests++
			}
			if r.write && requests-1 == nth {
				return f
			}
			return noFault
		}
		vm := slot.vm.ID
		s.runTo(2 * time.Hour)

		s.checkEachOutcomeWasRecordedOnce()
		overridden := fleet.Disruption{Reason: fleet.ReasonBudgetOverridden, Block: fleet.Block{Pod: "default/db", By: "disruption budget db"}, PDB: "db"}
		// A drain that was interrupted for too long is cancelled, so there may be two outcomes.
		var pods []string
		overrides := 0
		for _, o := range s.outcomesOf(vm) {
			pods, overrides = append(pods, o.Pods...), overrides+count(o.Disruptions, func(d fleet.Disruption) bool { return d == overridden })
		}
		slices.Sort(pods)
		if len(s.outcomesOf(vm, fleet.Recycled)) != 1 || overrides != 1 || !slices.Equal(pods, []string{"default/db", "default/web"}) {
			t.Fatalf("the history has %+v\n%s", s.outcomes(), s.tail(""))
		}
		return requests
	}
	for i := range play(t, -1, noFault) {
		for _, f := range []fault{crashBefore, crashAfter} {
			t.Run(fmt.Sprintf("write %d, fault %d", i, f), func(t *testing.T) { play(t, i, f) })
		}
	}
}

func (s *testWorld) wantShortenedGraceAfterOneKill(vm, pod string) {
	s.t.Helper()
	shortened := fleet.Disruption{Reason: fleet.ReasonGraceShortened, Block: fleet.Block{Pod: pod}}
	named := func(o fleet.Outcome) bool { return slices.Contains(o.Disruptions, shortened) }
	if len(s.crashes) != 1 || !slices.ContainsFunc(s.outcomesOf(vm), named) {
		s.t.Errorf("after %d kills, the history has %+v\n%s", len(s.crashes), s.outcomes(), s.tail(""))
	}
}

func TestAnInterruptionThatShortensAGracePeriodIsNotRecordedAsCleanAfterAKill(t *testing.T) {
	for failures := range 4 {
		t.Run(fmt.Sprintf("after %d failed reads of the pods", failures), func(t *testing.T) {
			s, slot := spotWorld(t, "")
			s.downtime = 10 * time.Minute
			s.place(slot, fleet.Pod{Name: "db", Grace: 5 * time.Minute}, 5*time.Minute)
			s.runTo(time.Minute)
			vm := slot.vm.ID
			s.chooseFault = func(r request) fault {
				switch {
				case r.name == "evict pod":
					return crashAfter
				case r.name == "list pods" && failures > 0:
					failures--
					return failure
				}
				return noFault
			}
			s.Preempt(slot.name)
			s.runTo(time.Hour)

			s.wantShortenedGraceAfterOneKill(vm, "default/db")
		})
	}
}

func TestAnInterruptionWhoseCordonFailsAtFirstStillOverridesAPDB(t *testing.T) {
	s, slot := spotWorld(t, "")
	s.place(slot, fleet.Pod{Name: "db", Grace: 10 * time.Second}, time.Second).pdb = "db"
	s.runTo(time.Minute)
	s.failRequests("patch Node", failure)
	s.Preempt(slot.name)
	s.runTo(time.Minute + 10*time.Second)
	s.chooseFault = nil
	s.runTo(10 * time.Minute)
	if len(s.actsOf(actDeletePod)) != 1 {
		t.Errorf("the acts are %v\n%s", s.acts, s.tail(""))
	}
}

func TestAnEvictionThatFailedAndWasThenRefusedIsNotBlamedForALaterOutage(t *testing.T) {
	s := pastMaxAge(t, 2, 1)
	s.AddApp(guarded(ofKind(fleet.KindStatefulSet, web), 1), "n-1")
	s.failRequests("evict pod", failure)
	s.runTo(10 * time.Second)
	s.chooseFault = nil
	s.runTo(time.Minute)
	p := s.apps["web"].pods[0]
	s.terminate(p.slot, p, p.Grace)
	s.runTo(5 * time.Minute)
	s.wantEnded(fleet.Recycled, false)
}

func TestAPodOnAVMWhoseDeletionFailsIsNotReportedAsDown(t *testing.T) {
	s := pastMaxAge(t, 2, 3)
	slow := named("slow", web)
	slow.Exit = 25 * time.Second
	s.AddApp(slow, "n-1")
	s.runUntilFirst(actEvict, time.Second)
	tolerant := web
	tolerant.Pod.ToleratesCordon = true
	s.AddApp(tolerant, "n-1")
	s.faults.failDeletions = 1
	s.runUntilFirst(actDeleteVM, 0)
	s.failRequests("get VM", failure) // so the deletion is not tried again
	s.runUntilFirst(actDeleteVM, deletionTime+10*time.Second)
	s.apps["web"].Pod.ToleratesCordon, s.apps["web"].replicas = false, 2
	s.reconcile(s.apps["web"])
	s.runUntilFirst(actDeleteVM, time.Minute)
	ofWeb := func(e fleet.Event) bool { return e.Disruptions[0].Workload.Name == "web" }
	if len(s.actsOf(actDeleteVM)) != 1 || slices.ContainsFunc(s.eventsOf(fleet.ReasonWorkloadDown), ofWeb) {
		t.Errorf("want one deletion and no outage\n%s", s.tail(""))
	}
}

func TestANewPodOfTheSameNameDoesNotHideWhatAKilledLeaderDidToTheOldOne(t *testing.T) {
	s, slot := spotWorld(t, "")
	slot.pool.KeepsNodes, s.downtime = true, 20*time.Minute
	db := fleet.Pod{Name: "db-0", Grace: 5 * time.Minute}
	s.place(slot, db, 5*time.Minute)
	s.runTo(time.Minute)
	vm := slot.vm.ID
	s.failRequests("evict pod", crashAfter)
	s.Preempt(slot.name)
	s.runTo(15 * time.Minute)
	s.chooseFault = nil
	s.place(slot, db, time.Second)
	s.runTo(time.Hour)

	s.wantShortenedGraceAfterOneKill(vm, "default/db-0")
}

func TestADeletionThatIsConfirmedOnlyAfterALongOutageIsRecordedAsRecycled(t *testing.T) {
	s, slot := oneNode(t, "", 23*time.Hour)
	vm := slot.vm.ID
	s.chooseFault = func(r request) fault {
		if r.name != "delete VM" {
			return noFault
		}
		s.outage(40 * time.Minute)
		return lostReply
	}
	s.runTo(2 * time.Hour)
	if got := s.outcomesOf(vm); len(got) != 1 || got[0].Result != fleet.Recycled {
		t.Errorf("the history has %+v\n%s", got, s.tail(""))
	}
}

func TestARetirementThatStopsIsRecordedWithItsReasonAndOnlyThePodsThatMoved(t *testing.T) {
	for _, f := range []fault{noFault, crashAfter} {
		s, slot := oneNode(t, "", 23*time.Hour)
		s.place(slot, fleet.Pod{Name: "web", Grace: 3 * time.Minute}, 2*time.Minute)
		s.place(slot, fleet.Pod{Name: "dns", Grace: time.Minute, Critical: true, Priority: systemCritical}, time.Second)
		s.runTo(51 * time.Minute)
		s.steer(fleet.Steering{Paused: true})
		s.failRequests("patch Node", f)
		s.runTo(52 * time.Minute)
		s.chooseFault = nil
		s.runTo(55 * time.Minute)

		s.checkEachOutcomeWasRecordedOnce()
		if got := s.outcomes(); len(got) != 1 || got[0].Message != "Retirement stopped: paused" || !slices.Equal(got[0].Pods, []string{"default/web"}) {
			t.Errorf("fault %d: the history has %+v\n%s", f, got, s.tail(""))
		}
	}
}

func TestANodeThatSomeoneDeletesBeforeItsVMIsNotRecordedAsRecycled(t *testing.T) {
	s, slot := oneNode(t, "", 23*time.Hour)
	s.downtime = time.Minute
	s.failRequests("delete VM", crashBefore)
	s.runTo(50*time.Minute + 30*time.Second)
	s.publish(slot, nil)
	s.runTo(55 * time.Minute)
	if got := s.outcomes(); len(s.crashes) != 1 || len(got) != 1 || got[0].Result != fleet.Vanished {
		t.Errorf("the history has %+v\n%s", got, s.tail(""))
	}
}

func TestALostNodeIsRecordedWithThePodsThatRanThereOrAsNotKnown(t *testing.T) {
	// comeBack has a new VM run under the name at once. The old pods' objects stay, as they do for a while in a cluster.
	comeBack := func(s *testWorld, slot *slot, keepsPods bool) {
		old := slices.Clone(slot.pods)
		s.reclaim(slot, slot.vm, Preempted)
		s.in(20*time.Second, func() {
			s.startVM(slot, s.now)
			s.register(slot, s.now)
			if keepsPods {
				slot.pods = append(slot.pods, old...)
			}
		})
	}
	for name, c := range map[string]struct {
		happens    func(*testWorld, *slot)
		keepsNodes bool
		pods       []string // nil if they are not known
	}{
		"it stays away":                {happens: func(s *testWorld, slot *slot) { s.reclaim(slot, slot.vm, Preempted) }, pods: []string{"default/web"}},
		"it is back with a new Node":   {happens: func(s *testWorld, slot *slot) { comeBack(s, slot, true) }, pods: []string{"default/web"}},
		"it is back with its old Node": {happens: func(s *testWorld, slot *slot) { comeBack(s, slot, true) }, keepsNodes: true, pods: []string{"default/web"}},
		"its pods are gone already":    {happens: func(s *testWorld, slot *slot) { comeBack(s, slot, false) }},
		"its pods cannot be read": {happens: func(s *testWorld, slot *slot) {
			s.failRequests("list pods", failure)
			s.reclaim(slot, slot.vm, Preempted)
		}},
		"it is replaced while no controller runs": {happens: func(s *testWorld, slot *slot) {
			s.crash()
			s.reclaim(slot, slot.vm, Preempted)
		}},
		"it is replaced after the next leader has begun": {happens: func(s *testWorld, slot *slot) {
			s.crash()
			s.faults.stockOutUntil = s.now.Add(15 * time.Minute)
			s.deleteNodeAndVM(slot)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s, slot := spotWorld(t, "")
			slot.pool.KeepsNodes, s.downtime = c.keepsNodes, 10*time.Minute
			s.place(slot, fleet.Pod{Name: "web", Grace: time.Minute}, time.Second)
			s.runTo(time.Minute)
			c.happens(s, slot)
			s.in(30*time.Minute, s.crash)
			s.runTo(time.Hour)

			s.checkEachOutcomeWasRecordedOnce()
			got := s.outcomes()
			if len(got) != 1 || got[0].Result != fleet.Lost || !slices.Equal(got[0].Pods, c.pods) || got[0].PodsUnknown != (c.pods == nil) {
				t.Errorf("the history has %+v\n%s", got, s.tail(""))
			}
		})
	}
}

func TestALostNodeIsNotRecordedWithPodsThatHadFinishedBefore(t *testing.T) {
	s, slot := spotWorld(t, "")
	s.runTo(time.Minute)
	finished := func(name string, disrupted bool) *pod {
		p := s.place(slot, fleet.Pod{Name: name, Grace: time.Minute}, time.Second)
		p.Finished, p.Disrupted = true, disrupted
		return p
	}
	finished("completed-job", false)
	finished("stopped-by-this-shutdown", true)
	finished("stopped-with-an-earlier-vm", true).Started = slot.vm.Started.Add(-5 * time.Hour)
	s.runTo(30 * time.Minute)
	s.reclaim(slot, slot.vm, Preempted)
	s.runTo(time.Hour)
	if got := s.outcomes(); len(got) != 1 || !slices.Equal(got[0].Pods, []string{"default/stopped-by-this-shutdown"}) {
		t.Errorf("the history has %+v", got)
	}
}

func TestAnEarlierOutcomeUnderTheSameNameDoesNotHideALoss(t *testing.T) {
	for name, earlier := range map[string]func(*testWorld, *slot){
		"a loss that was reported after the next VM had started": func(s *testWorld, slot *slot) {
			s.crash()
			s.reclaim(slot, slot.vm, Preempted)
		},
		"a drain for a reboot": func(s *testWorld, slot *slot) {
			s.urgent[slot.vm.ID] = true
			s.announce(slot, fleet.Reboots, time.Hour)
		},
	} {
		s, slot := spotWorld(t, "")
		s.downtime = 10 * time.Minute
		s.runTo(time.Minute)
		earlier(s, slot)
		s.runTo(5 * time.Hour)
		vm := slot.vm.ID
		s.crash()
		s.reclaim(slot, slot.vm, Preempted)
		s.runTo(7 * time.Hour)
		if len(s.outcomesOf(vm, fleet.Lost)) != 1 {
			t.Errorf("after %s, the history has %+v", name, s.outcomes())
		}
	}
}

func TestALossIsFoundAgainIfTheLeaderIsKilledBeforeItCanWriteTheLedger(t *testing.T) {
	s, slot := spotWorld(t, "")
	s.downtime = 10 * time.Minute
	s.runTo(time.Minute)
	s.failRequests("update ledger", failure)
	s.reclaim(slot, slot.vm, Preempted)
	for len(s.eventsOf(fleet.ReasonNodeLost)) == 0 {
		s.runTo(s.now.Sub(monday) + postTime/10)
	}
	s.runTo(s.now.Sub(monday) + postTime/2)
	s.crash()
	s.chooseFault = nil
	s.runTo(time.Hour)
	s.checkEachOutcomeWasRecordedOnce()
	if got := s.outcomes(); len(got) != 1 || got[0].Result != fleet.Lost {
		t.Errorf("the history has %+v", got)
	}
}

func TestAScaleDownWhileNoControllerRunsIsNoLoss(t *testing.T) {
	s, slot := oneNode(t, "", 20*time.Hour)
	s.downtime = 10 * time.Minute
	s.runTo(time.Minute)
	s.crash()
	s.shrinkGroup(slot)
	s.deleteVM(slot, Removed)
	s.in(5*time.Hour, s.crash) // its deadline has passed by then
	s.runTo(6 * time.Hour)
	if got := s.outcomes(); len(got) > 0 {
		t.Errorf("the history has %+v", got)
	}
}

// AWS is not asked about the instances of nodes that are not managed.
func TestTheLossOfANodeThatTheCloudIsNotAskedAboutIsReported(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.faults.skipsUnmanaged = true
	slot := s.slots[s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Spot, Scope: fleet.Scope{Filtered: true}, Age: time.Hour})[0]]
	s.urgent[slot.vm.ID] = true
	s.place(slot, fleet.Pod{Name: "db", Grace: 5 * time.Minute}, 5*time.Minute)
	s.runTo(time.Minute)
	vm := slot.vm.ID
	s.Preempt(slot.name)
	s.runTo(time.Hour)
	if got := s.outcomesOf(vm, fleet.Lost); len(got) != 1 || !slices.Equal(got[0].Pods, []string{"default/app", "default/db"}) {
		t.Errorf("the history has %+v\n%s", s.outcomes(), s.tail(""))
	}
}
