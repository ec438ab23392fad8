package sim

import (
	"slices"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

var web = App{Name: "web", Pod: fleet.Pod{Grace: 30 * time.Second}, Startup: 10 * time.Second, Exit: 2 * time.Second}

func named(name string, a App) App {
	a.Name = name
	return a
}

func guarded(a App, minAvailable int) App {
	a.MinAvailable = minAvailable
	return a
}

// fullPool adds nodes for apps. The first has this age, and the others are new.
func (s *testWorld) fullPool(size, capacity int, age time.Duration) []string {
	names := s.AddPool(Pool{Name: "n", Size: size, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Capacity: capacity})
	first := s.slots[names[0]]
	s.lives, first.node = s.lives[1:], nil
	s.startVM(first, s.now.Add(-age))
	s.register(first, first.vm.Started)
	return names
}

// timeBelow returns a counter of the time in which an app has fewer than so many pods that serve.
func (s *testWorld) timeBelow(name string, least int, serves func(*pod) bool) *time.Duration {
	const step = 500 * time.Millisecond
	var total time.Duration
	var sample func()
	sample = func() {
		if count(s.apps[name].pods, serves) < least {
			total += step
		}
		s.in(step, sample)
	}
	sample()
	return &total
}

func (s *testWorld) outageOf(name string) *time.Duration { return s.timeBelow(name, 1, (*pod).ready) }

// wantEnded checks the only ending, and returns it.
func (s *testWorld) wantEnded(result fleet.Result, warning bool) fleet.Event {
	s.t.Helper()
	ended := s.eventsOf(fleet.ReasonEnded)
	if len(ended) != 1 || ended[0].Result != result || ended[0].Warning != warning {
		s.t.Fatalf("want one ending, with the result %s and the warning %t\n%s", result, warning, s.tail(""))
	}
	return ended[0]
}

func TestALoneReplicaAndAGuardedPairOnAFullPool(t *testing.T) {
	rebuild := DefaultBoot + web.Startup + 15*time.Second
	for name, c := range map[string]struct {
		spare, surge      bool
		maxSize, addedVMs int
		outage            time.Duration
	}{
		"spare room":      {spare: true, surge: true},
		"an autoscaler":   {maxSize: 4, addedVMs: 1},
		"SURGE":           {surge: true, addedVMs: 1},
		"nothing allowed": {outage: rebuild},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorld(t, defaults(t, "", ""), 1)
			s.Settings.Default.Surge = c.surge
			s.fullPool(3, 3, 23*time.Hour+30*time.Minute)
			s.slots["n-1"].pool.MaxSize = c.maxSize
			s.AddApp(named("lone", web), "n-1")
			s.AddApp(guarded(named("pair", web), 1), "n-1", "n-1")
			s.AddApp(web, "n-2", "n-2", "n-2")
			if !c.spare {
				s.AddApp(named("other", web), "n-3", "n-3", "n-3")
			}
			lone, pair := s.outageOf("lone"), s.outageOf("pair")
			s.runTo(40 * time.Minute)

			if *lone > c.outage || *pair > c.outage || len(s.slots) != 3+c.addedVMs {
				t.Errorf("down for %s and %s, with %d VMs added\n%s", *lone, *pair, len(s.slots)-3, s.tail(""))
			}
			s.wantEnded(fleet.Recycled, c.outage > 0)
			warnings := s.eventsOf(fleet.ReasonNoRoom)
			if c.outage > 0 && (len(warnings) != 1 || len(warnings[0].Disruptions) != 3 || s.evictedAt("lone-0")-warnings[0].Time.Sub(monday) < 2*time.Minute) {
				t.Errorf("want a warning beforehand that names three pods\n%s", s.tail(""))
			}
			s.checkNothingIsLeftBehind()
		})
	}
}

func TestAStatefulSetOnOneNodeMovesOneMemberAtATimeFromAnEarlierStart(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.fullPool(2, 3, 23*time.Hour)
	s.AddApp(App{Name: "db", Kind: fleet.KindStatefulSet, Pod: web.Pod, Startup: 6 * time.Minute, Exit: 20 * time.Second, MinAvailable: 2}, "n-1", "n-1", "n-1")
	withoutQuorum := s.timeBelow("db", 2, (*pod).ready)
	s.runTo(70 * time.Minute)
	if ended := s.wantEnded(fleet.Recycled, false); *withoutQuorum > 0 || !ended.Start.Before(monday.Add(45*time.Minute)) {
		t.Errorf("there was no quorum for %s\n%s", *withoutQuorum, s.tail(""))
	}
}

func TestAStatefulSetThatIsTooSlowIsOverriddenOneMemberAfterAnother(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.fullPool(2, 3, due)
	s.AddApp(App{Name: "db", Kind: fleet.KindStatefulSet, Pod: web.Pod, Startup: time.Hour, Exit: 20 * time.Second, MinAvailable: 2}, "n-1", "n-1", "n-1")
	s.runTo(15 * time.Minute)
	deleted := s.actsOf(actDeletePod)
	if len(deleted) != 2 || deleted[1].at-deleted[0].at < 30*time.Second || deleted[1].at < 8*time.Minute {
		t.Errorf("the deletions are %v", deleted)
	}
	s.wantEnded(fleet.Recycled, true)
	if len(s.podsNamed(fleet.ReasonBudgetOverridden)) != 2 || len(s.eventsOf(fleet.ReasonBudgetOverridden)) != 2 {
		t.Errorf("want two overrides reported\n%s", s.tail(""))
	}
}

func TestACopyThatNeedsLongerThanTheDrainTimeoutIsWaitedFor(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.Settings.Default.MaxAge = 12 * time.Hour
	s.AddApp(App{Name: "slow", Pod: web.Pod, Startup: 6 * time.Minute}, s.fullPool(2, 1, 12*time.Hour)[0])
	s.runTo(15 * time.Minute)
	s.wantEnded(fleet.Recycled, false)
}

func TestTheNextDrainWaitsForTheMovedPodsWithinABound(t *testing.T) {
	replaced := 2*time.Second + DefaultBoot
	for startup, want := range map[time.Duration]time.Duration{4 * time.Minute: 4 * time.Minute, time.Hour: replaced + 5*time.Minute} {
		s := newTestWorld(t, defaults(t, "", ""), 1)
		s.AddApp(App{Name: "db", Kind: fleet.KindStatefulSet, Pod: web.Pod, Startup: startup, Exit: web.Exit}, s.fullPool(2, 2, 0)...)
		s.requestAll("n-1", "n-2")
		s.runTo(20 * time.Minute)
		if cordons := s.actsOf(actCordon); len(cordons) != 2 || cordons[1].at < want || cordons[1].at > want+15*time.Second {
			t.Errorf("startup %s: the cordons are %v, want the second at %s\n%s", startup, cordons, want, s.tail(""))
		}
		if warned := len(s.eventsOf(fleet.ReasonNodeProblem)) > 0; warned != (startup == time.Hour) {
			t.Errorf("startup %s: warned is %t\n%s", startup, warned, s.tail(""))
		}
	}
}

func TestTheWaitForRoomCostsNoNodeItsWindowOrItsDeadline(t *testing.T) {
	for name, c := range map[string]struct {
		hours string
		nodes int
		age   time.Duration
	}{
		"a short window":               {"00:00-00:08", 1, 12 * time.Hour},
		"a close deadline":             {"", 1, due},
		"the deadlines of other nodes": {"", 4, 23*time.Hour + 25*time.Minute},
		"the window of other nodes":    {"00:00-00:30", 3, 12 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorld(t, defaults(t, c.hours, ""), 1)
			s.Settings.Default.RoomTimeout = time.Hour
			for _, node := range s.AddPool(Pool{Name: "n", Size: c.nodes, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Age: c.age, Capacity: 1}) {
				s.AddApp(named("web-on-"+node, web), node)
			}
			s.runTo(13 * time.Hour)
			if r := s.Report(); r.Recycled < c.nodes || r.Expired > 0 || len(s.eventsOf(fleet.ReasonNoRoom)) != r.Recycled {
				t.Errorf("%d were recycled, and %d lost\n%s", r.Recycled, r.Expired, s.tail(""))
			}
		})
	}
}

func TestNodesBornTogetherThatEachHaveAProtectedPodAreAllRecycled(t *testing.T) {
	for _, hours := range []string{"", "00:00-23:30"} {
		for _, age := range []time.Duration{0, 23 * time.Hour, 23*time.Hour + 25*time.Minute} {
			s := newTestWorld(t, defaults(t, hours, ""), 1)
			s.Settings.Default.MaxUnavailable = plan.Share{Value: 1}
			for _, name := range s.pool(3, age) {
				s.place(s.slots[name], fleet.Pod{Name: "job", Grace: 30 * time.Second, Protected: fleet.DoNotDisrupt}, time.Second)
			}
			s.runTo(day - age + time.Minute)
			if r := s.Report(); r.Recycled != 3 || r.Expired > 0 {
				t.Errorf("hours %q, age %s: %d were recycled, and %d lost\n%s", hours, age, r.Recycled, r.Expired, s.tail(""))
			}
		}
	}
}

func TestANodeStaysInTheLoadBalancersWhileItHasTheLastLocalBackend(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.Settings.Default.LoadBalancerDelay = 20 * time.Second
	s.fullPool(2, 2, due)
	ingress := guarded(web, 1)
	ingress.Local = true
	s.AddApp(ingress, "n-1", "n-1")
	outage := s.timeBelow("web", 1, func(p *pod) bool { return p.ready() && !p.slot.node.Excluded })
	for !s.slots["n-1"].node.Excluded && len(s.actsOf(actDeleteVM)) == 0 && s.now.Before(monday.Add(time.Hour)) {
		s.runTo(s.now.Sub(monday) + time.Second)
	}
	excluded := s.now.Sub(monday)
	s.runTo(excluded + 10*time.Minute)
	if deleted := s.actsOf(actDeleteVM); *outage > 0 || len(deleted) != 1 || deleted[0].at-excluded < 19*time.Second {
		t.Errorf("no backend for %s; excluded at %s, and deleted at %v\n%s", *outage, excluded, deleted, s.tail(""))
	}
}

// The controller's pod can run only in its own pool, as with a node selector or when the other pool has a taint.
func TestAPoolOfOneNodeThatRunsTheControllerEndsWithASchedulableNode(t *testing.T) {
	for _, c := range []struct{ makeRoom, keepsNodes, otherPool bool }{
		{}, {makeRoom: true}, {keepsNodes: true}, {makeRoom: true, keepsNodes: true}, {otherPool: true}, {makeRoom: true, otherPool: true},
	} {
		s := newTestWorld(t, defaults(t, "", ""), 1)
		s.Settings.Default.MakeRoom = c.makeRoom
		self := named("recycler", web)
		self.Pod.Self = true
		s.AddApp(self, s.fullPool(1, 2, due)...)
		s.slots["n-1"].pool.KeepsNodes = c.keepsNodes
		if c.otherPool {
			s.AddPool(Pool{Name: "other", Size: 1, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Capacity: 2})
		}
		// The controller runs only while its pod does, and stops before it can delete the Node.
		s.failRequests("delete Node", failure)
		for s.now.Before(monday.Add(30 * time.Minute)) {
			if count(s.apps["recycler"].pods, (*pod).ready) == 0 {
				s.crash()
				s.faults.downUntil = s.now.Add(2 * time.Second)
			}
			s.runTo(s.now.Sub(monday) + time.Second)
		}
		if !s.slots["n-1"].takesPods() || s.controller == nil || s.Report().Recycled != 1 {
			t.Errorf("%+v: the Node is %+v\n%s", c, s.slots["n-1"].node, s.tail(""))
		}
	}
}

func TestTheControllerMovesToAnotherPoolAlthoughItsPlaceholderThereWasPreempted(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.fullPool(2, 2, due)
	s.edit(s.slots["n-2"], func(n *fleet.Node) { n.Pool = "other" })
	self := named("recycler", web)
	self.Pod.Self = true
	s.AddApp(self, "n-1")
	s.AddApp(web, "n-1")
	s.afterEach(actEvict, func() {
		for _, h := range slices.Clone(s.placeholders) {
			s.removePlaceholder(h)
		}
	})
	s.runTo(5 * time.Minute)
	s.wantEnded(fleet.Recycled, false)
}

func TestAPreemptionDoesNotWaitForTheRequestsThatPrepareItsNode(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.fullPool(2, 3, 23*time.Hour+39*time.Minute)
	s.AddApp(web, "n-1")
	s.urgent = map[string]bool{s.slots["n-1"].vm.ID: true}
	s.failRequests("create placeholder", timeout)
	const notice = time.Minute + 2*time.Second
	s.in(notice, func() { s.Preempt("n-1") })
	s.runTo(2 * time.Minute)
	if evictions := s.actsOf(actEvict); len(evictions) != 1 || evictions[0].at > notice+time.Second {
		t.Errorf("the evictions are %v\n%s", evictions, s.tail(""))
	}
}

func TestAPlaceholderIsReplacedWhenItsNodeIsPreempted(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.fullPool(3, 1, 23*time.Hour+30*time.Minute)
	s.AddApp(web, "n-1")
	s.runTo(13 * time.Minute)
	lost := s.placeholders[0].host
	s.Preempt(lost.name)
	s.runTo(14 * time.Minute)
	if len(s.placeholders) != 1 || !s.placeholders[0].host.takesPods() || len(s.eventsOf(fleet.ReasonNoRoom)) > 0 {
		t.Errorf("want a placeholder on another node than %s, and no warning\n%s", lost.name, s.tail(""))
	}
}

// worldWithExtraVM returns a world in which the extra VM of a surge has just joined, and has no pods.
func worldWithExtraVM(t *testing.T) (s *testWorld, extra *slot) {
	s = newTestWorld(t, defaults(t, "", ""), 1)
	surging(s)
	s.runTo(42*time.Minute + 30*time.Second)
	return s, s.surges[0].extra
}

func TestAnExtraVMThatWeDeleteWhileItIsNotReadyIsNotReportedAsLost(t *testing.T) {
	s, extra := worldWithExtraVM(t)
	s.killKubelet(extra.name)
	s.pauseAt(44*time.Minute, time.Hour)
	s.runTo(55 * time.Minute)
	s.wantRecycled(1)
	if len(s.eventsOf(fleet.ReasonNodeLost)) > 0 {
		t.Errorf("the events are\n%s", s.tail(""))
	}
}

func TestTheNextLeaderDoesNotDeleteAnExtraVMThatHasGotAPod(t *testing.T) {
	s, extra := worldWithExtraVM(t)
	s.downtime = time.Minute
	s.pauseAt(43*time.Minute, time.Hour)
	s.chooseFault = func(r request) fault {
		if r.name != "delete VM" || len(s.crashes) > 0 {
			return noFault
		}
		s.place(extra, fleet.Pod{Name: "late", Grace: time.Minute, ToleratesCordon: true}, time.Second)
		return crashBefore
	}
	s.runTo(55 * time.Minute)
	s.wantRecycled(0)
	if len(s.crashes) != 1 || extra.node.Cordoned {
		t.Errorf("after %d kills, the events are\n%s", len(s.crashes), s.tail(""))
	}
}
