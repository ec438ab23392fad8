package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// pastMaxAge returns a world whose node n-1 is due at once, 14 hours before its deadline.
func pastMaxAge(t *testing.T, nodes, capacity int) *testWorld {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.Settings.Default.MaxAge = 10 * time.Hour
	s.fullPool(nodes, capacity, 10*time.Hour)
	return s
}

// requestAll is an operator's request for these nodes.
func (s *testWorld) requestAll(names ...string) {
	s.Settings.Default.MinAge = 0
	for _, name := range names {
		s.edit(s.slots[name], func(n *fleet.Node) { n.Request = fleet.Request{ID: "request", At: s.now} })
	}
}

func ofKind(kind string, a App) App {
	a.Kind = kind
	return a
}

// wantNoOutage checks that no app has ever been without a pod that serves.
func (s *testWorld) wantNoOutage() {
	s.t.Helper()
	for _, a := range s.allApps() {
		for _, d := range s.seenApp(a).downtimes {
			s.t.Errorf("%s was down from %s to %s\n%s", a.Name, d.start, d.end, s.tail(""))
		}
	}
}

// wantMessage checks that some event with this reason has a text, and returns the first.
func (s *testWorld) wantMessage(reason fleet.Reason, text string) fleet.Event {
	s.t.Helper()
	events := s.eventsOf(reason)
	i := slices.IndexFunc(events, func(e fleet.Event) bool { return strings.Contains(e.Message, text) })
	if i < 0 {
		s.t.Fatalf("there is no event %s with %q\n%s", reason, text, s.tail(""))
	}
	return events[i]
}

// evictedAt returns the time of the last eviction of a pod.
func (s *testWorld) evictedAt(pod string) time.Duration {
	s.t.Helper()
	for _, a := range slices.Backward(s.actsOf(actEvict)) {
		if a.pod == pod {
			return a.at
		}
	}
	s.t.Fatalf("pod %s was not evicted\n%s", pod, s.tail(""))
	return 0
}

// podsNamed returns the pods that the history names for a reason.
func (s *testWorld) podsNamed(reason fleet.Reason) (pods []string) {
	for _, o := range s.outcomes() {
		for _, d := range o.Disruptions {
			if d.Reason == reason {
				pods = append(pods, d.Pod)
			}
		}
	}
	slices.Sort(pods)
	return pods
}

func TestEachKindOfWorkloadKeepsItsPodsWhileItLeavesOneNode(t *testing.T) {
	for name, c := range map[string]struct {
		app             App
		replicas, least int
	}{
		"a lone replica":                 {web, 1, 1},
		"a pair with no PDB":             {web, 2, 2},
		"a pair with a PDB":              {guarded(web, 1), 2, 2},
		"a Deployment of eight":          {web, 8, 6},
		"a StatefulSet of three":         {ofKind(fleet.KindStatefulSet, web), 3, 2},
		"three of another kind of owner": {ofKind(otherKind, web), 3, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := pastMaxAge(t, 2, 8)
			s.AddApp(c.app, slices.Repeat([]string{"n-1"}, c.replicas)...)
			tooFew := s.timeBelow("web", c.least, (*pod).ready)
			s.runTo(5 * time.Minute)
			s.wantEnded(fleet.Recycled, false)
			if *tooFew > 0 {
				t.Errorf("fewer than %d pods were Ready for %s\n%s", c.least, *tooFew, s.tail(""))
			}
		})
	}
}

func TestAPairOnTwoNodesThatGoTogetherAlwaysHasAReadyPod(t *testing.T) {
	for _, kind := range []string{fleet.KindDeployment, fleet.KindStatefulSet, otherKind} {
		for _, lag := range []time.Duration{0, 5 * time.Second} {
			t.Run(fmt.Sprint(kind, " with a lag of ", lag), func(t *testing.T) {
				s := newTestWorld(t, defaults(t, "", ""), 1)
				s.Settings.Default.MaxUnavailable, s.faults.lag = plan.Share{Value: 2}, lag
				s.fullPool(4, 2, 0)
				s.AddApp(ofKind(kind, web), "n-1", "n-2")
				s.requestAll("n-1", "n-2")
				s.afterEach(actDetach, func() {
					if count(s.apps["web"].pods, func(p *pod) bool { return p.Detached && !p.Terminating() }) > 1 {
						t.Errorf("more pods are detached than maxSurge allows\n%s", s.tail(""))
					}
				})
				s.runTo(10 * time.Minute)
				s.wantRecycled(2)
				s.wantNoOutage()
				if cordons := s.actsOf(actCordon); cordons[1].at-cordons[0].at > time.Second {
					t.Errorf("the drains did not start together: %v", cordons)
				}
			})
		}
	}
}

func TestAPodThatHasLeftItsNodeDoesNotCountWhileTheWatchOfItsWorkloadLags(t *testing.T) {
	s := pastMaxAge(t, 2, 3)
	s.faults.lag = 20 * time.Second
	s.AddApp(ofKind(fleet.KindStatefulSet, web), "n-1", "n-1", "n-1")
	tooFew := s.timeBelow("web", 2, (*pod).ready)
	s.runTo(5 * time.Minute)
	s.wantEnded(fleet.Recycled, false)
	if *tooFew > 0 {
		t.Errorf("two members were away for %s\n%s", *tooFew, s.tail(""))
	}
}

func TestTheNextDrainWaitsForTheLastOfManyWorkloads(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.fullPool(3, 110, 0)
	for i := range 60 {
		s.AddApp(named(fmt.Sprintf("app%02d", i), web), "n-1")
	}
	s.AddApp(App{Name: "slow", Kind: otherKind, Pod: web.Pod, Startup: 4 * time.Minute}, "n-1", "n-2")
	s.requestAll("n-1", "n-2")
	s.runTo(15 * time.Minute)
	s.wantRecycled(2)
	s.wantNoOutage()
}

func TestAFullPoolInAStockOutWaitsAndNamesIt(t *testing.T) {
	s := pastMaxAge(t, 1, 1)
	s.Settings.Default.Surge, s.faults.stockOutUntil = true, monday.Add(3*time.Hour)
	s.AddApp(web, "n-1")
	s.runTo(3 * time.Hour)
	s.wantRecycled(0)
	if warning := s.wantMessage(fleet.ReasonNoRoom, "the zone has no capacity"); strings.Contains(warning.Message, "et SURGE") {
		t.Errorf("SURGE is set already: %s", warning.Message)
	}
	s.runTo(14 * time.Hour)
	s.wantNoOutage()
	if r := s.Report(); r.Recycled == 0 || r.Expired > 0 {
		t.Errorf("after the stock-out, the events are\n%s", s.tail(""))
	}
}

func TestAFullPoolWithNoDeadlineWaitsAndGetsAdviceThatFitsItsCloud(t *testing.T) {
	for cloud, advisesSurge := range map[string]bool{"gce": true, "aws": false} {
		t.Run(cloud, func(t *testing.T) {
			s := newTestWorld(t, defaults(t, "", ""), 1)
			s.Settings.Default.MaxAge = day
			slot := s.slots[s.AddPool(Pool{Name: "n", Size: 1, Zones: []string{"a"}, Class: fleet.Spot, Scope: managed, Age: day, Capacity: 1})[0]]
			s.edit(slot, func(n *fleet.Node) { n.ProviderID = cloud + "://sim/a/n-1" })
			s.AddApp(web, "n-1")
			s.runTo(6 * time.Hour)
			s.wantRecycled(0)
			s.wantNoOutage()
			if warning := s.wantMessage(fleet.ReasonNoRoom, noNodeFits); strings.Contains(warning.Message, "SURGE") != advisesSurge {
				t.Errorf("the warning is %q", warning.Message)
			}
		})
	}
}

func TestARequestToRecycleAtOnceTakesNoLastPodThatHasNoRoom(t *testing.T) {
	for nodes, want := range map[int]fleet.Result{1: fleet.Failed, 2: fleet.Recycled} {
		s := newTestWorld(t, defaults(t, "", ""), 1)
		s.AddApp(ofKind(fleet.KindStatefulSet, web), s.fullPool(nodes, 1, time.Hour)[0])
		s.recycle(s.slots["n-1"], fleet.Request{Now: true})
		s.runTo(6 * time.Minute)
		s.wantEnded(want, true)
		if len(s.actsOf(actEvict)) != nodes-1 {
			t.Errorf("with %d nodes, the evictions are %v", nodes, s.actsOf(actEvict))
		}
	}
}

func TestACopyStartsInRoomThatExpendablePodsHold(t *testing.T) {
	s := pastMaxAge(t, 2, 1)
	pause := named("pause", web)
	pause.Pod.Priority = -1
	s.AddApp(web, "n-1")
	s.AddApp(pause, "n-2")
	outage := s.outageOf("web")
	s.runTo(15 * time.Minute)
	s.wantEnded(fleet.Recycled, false)
	if *outage > 0 || len(s.eventsOf(fleet.ReasonNoRoom)) > 0 {
		t.Errorf("it was down for %s\n%s", *outage, s.tail(""))
	}
}

func TestAPodThatFitsOnNoNodeGetsAVMAlthoughItsPlaceholderWasPlaced(t *testing.T) {
	s := pastMaxAge(t, 6, 2)
	s.Settings.Default.Surge = true
	spread := guarded(web, 6)
	spread.OnePerNode = true
	s.AddApp(spread, "n-1", "n-2", "n-3", "n-4", "n-5", "n-6")
	tooFew := s.timeBelow("web", 6, (*pod).ready)
	s.runTo(20 * time.Minute)
	s.wantEnded(fleet.Recycled, false)
	if len(s.surges) != 1 || *tooFew > 0 {
		t.Errorf("%d VMs were added, and a pod was missing for %s\n%s", len(s.surges), *tooFew, s.tail(""))
	}
	s.checkNothingIsLeftBehind()
}

func TestADetachedPodThatIsNoLongerWantedStopsOrGoesBack(t *testing.T) {
	for name, c := range map[string]struct {
		happens func(*testWorld, *app)
		stops   bool
	}{
		"its Deployment is scaled to 0": {func(s *testWorld, a *app) { s.scale(a, 0) }, true},
		"its Deployment is deleted":     {(*testWorld).deleteApp, true},
		"its Node registers again": {func(s *testWorld, _ *app) {
			s.registerAgain(s.slots["n-1"])
			s.postpone(s.slots["n-1"], monday.Add(time.Hour)) // or its next retirement would detach the pod again
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := pastMaxAge(t, 2, 1)
			s.AddApp(App{Name: "web", Pod: web.Pod, Startup: 3 * time.Minute, Exit: time.Minute}, "n-1")
			p := s.apps["web"].pods[0]
			s.runTo(time.Minute)
			if !p.Detached {
				t.Fatalf("the pod is not detached\n%s", s.tail(""))
			}
			c.happens(s, p.app)
			s.runTo(time.Minute + givenBackWithin)
			if p.Terminating() != c.stops || p.Detached && !c.stops {
				t.Errorf("the pod is %+v\n%s", p.Pod, s.tail(""))
			}
		})
	}
}

func TestAWebhookHasABackendWheneverAPodOfItsNodeIsReplaced(t *testing.T) {
	for _, noCopy := range []string{"", "its strategy is Recreate"} {
		t.Run(cmp.Or(noCopy, "it can have a copy"), func(t *testing.T) {
			s := pastMaxAge(t, 2, 2)
			injector := named("injector", web)
			injector.Webhook, injector.NoCopy = "sidecars", noCopy
			s.AddApp(injector, "n-1")
			s.AddApp(ofKind(fleet.KindStatefulSet, web), "n-1")
			s.runTo(5 * time.Minute)
			s.wantRecycled(1)
			created := s.apps["web"].pods[0].Created
			for _, d := range s.seenApp(s.apps["injector"]).downtimes {
				if created.After(d.start) && created.Before(d.end) {
					t.Errorf("the client was created at %s, while the injector was down\n%s", created, s.tail(""))
				}
			}
		})
	}
}

func TestPodsLeaveFromTheLowestPriorityUpAndADaemonSetsPodThatAsksForItLast(t *testing.T) {
	s, slot := oneNode(t, "", due)
	s.place(slot, fleet.Pod{Name: "dns", Grace: time.Minute, StaysOnNode: true, OfDaemonSet: true, EvictedLast: true}, 7*time.Second)
	s.place(slot, fleet.Pod{Name: "ingress", Grace: time.Minute, Priority: 1000}, 10*time.Second)
	s.place(slot, fleet.Pod{Name: "web", Grace: time.Minute}, 20*time.Second)
	s.runTo(10 * time.Minute)
	s.want(podActs,
		timedAct{what: actEvict, pod: "web", grace: time.Minute},
		timedAct{at: 20 * time.Second, what: actEvict, pod: "ingress", grace: time.Minute},
		timedAct{at: 30 * time.Second, what: actEvict, pod: "dns", grace: time.Minute},
		timedAct{at: 37 * time.Second, what: actDeleteVM})
}

func TestAShortJobFinishesAndWhatIsCutShortIsNamed(t *testing.T) {
	s := pastMaxAge(t, 2, 3)
	slot := s.slots["n-1"]
	s.runJob(slot, "short", 3*time.Minute)
	s.runJob(slot, "long", day)
	s.runBarePod(slot, "bare", day)
	s.runTo(10 * time.Minute)
	s.wantEnded(fleet.Recycled, true)
	if got := s.podsNamed(fleet.ReasonJobInterrupted); !slices.Equal(got, []string{"default/bare", "default/long"}) || len(s.actsOf(actEvict)) != 2 {
		t.Errorf("%v are named, and the evictions are %v\n%s", got, s.actsOf(actEvict), s.tail(""))
	}
	if waited := s.evictedAt("long") - s.actsOf(actCordon)[0].at; waited < s.Settings.Default.DrainTimeout-time.Minute {
		t.Errorf("the long Job got only %s", waited)
	}
}

func TestInTheLastAttemptAPDBThatCannotBeMetHoldsNoOtherPod(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.fullPool(2, 3, due)
	s.AddApp(named("ingress", web), "n-1")
	s.AddApp(guarded(ofKind(fleet.KindStatefulSet, named("db", web)), 1), "n-1")
	s.runTo(15 * time.Minute)
	s.wantEnded(fleet.Recycled, true)
	if after := s.evictedAt("ingress-0") - s.actsOf(actCordon)[0].at; after > web.Startup+2*time.Second {
		t.Errorf("the ingress left %s after the cordon\n%s", after, s.tail(""))
	}
	if got := s.podsNamed(fleet.ReasonBudgetOverridden); !slices.Equal(got, []string{"default/db-0"}) {
		t.Errorf("the overrides are %v", got)
	}
}

func TestReplicasThatTolerateTheCordonAndComeBackAreNamed(t *testing.T) {
	s := pastMaxAge(t, 2, 3)
	s.AddApp(named("other", web), "n-2")
	tolerant := web
	tolerant.Pod.ToleratesCordon = true
	s.AddApp(tolerant, "n-1", "n-1")
	// The scheduler prefers the emptier node, once no taint of ours is on it.
	s.Settings.Default.PrepareAhead = 0
	s.runTo(10 * time.Minute)
	var stopped []string
	for p := range s.stoppedWithVM {
		stopped = append(stopped, p.Key())
	}
	slices.Sort(stopped)
	s.wantEnded(fleet.Undrained, true)
	if got := s.podsNamed(fleet.ReasonPodsNotDrained); len(stopped) == 0 || !slices.Equal(got, stopped) {
		t.Errorf("%v stopped with the VM, and %v are named\n%s", stopped, got, s.tail(""))
	}
}

func TestAPodWhoseQuotaAllowsNoCopyIsEvictedAsWithoutStartFirstAndItsOutageIsReported(t *testing.T) {
	s := pastMaxAge(t, 2, 1)
	limited := web
	limited.Quota, limited.MaxDisrupted = 1, 1
	s.AddApp(limited, "n-1")
	s.runTo(10 * time.Minute)
	s.wantEnded(fleet.Recycled, true)
	if got := s.podsNamed(fleet.ReasonWorkloadDown); len(got) != 1 || len(s.actsOf(actDetach)) != 1 || s.evictedAt("web-0") > 5*time.Second {
		t.Errorf("%v are named as down, and the acts are %v\n%s", got, s.acts, s.tail(""))
	}
}

func TestADrainGivesUpWhenItSaidThatItWould(t *testing.T) {
	for name, c := range map[string]struct {
		hours string
		set   func(*testWorld)
	}{
		"a pod starts slowly": {set: func(s *testWorld) {
			s.AddApp(App{Name: "db", Kind: fleet.KindStatefulSet, Pod: web.Pod, Startup: 8 * time.Minute, MinAvailable: 1}, "n-1", "n-1")
			s.apps["db"].Startup = day
		}},
		"a pod stops slowly": {set: func(s *testWorld) {
			s.AddApp(App{Name: "db", Kind: fleet.KindStatefulSet, Pod: fleet.Pod{Grace: 8 * time.Minute}, Startup: time.Second, Exit: day, MinAvailable: 1}, "n-1", "n-1")
			s.apps["db"].Startup = day
		}},
		"the window closes first": {hours: "00:00-00:08, 06:00-07:00", set: func(s *testWorld) {
			s.AddApp(App{Name: "db", Kind: fleet.KindStatefulSet, Pod: web.Pod, Startup: 8 * time.Minute, MinAvailable: 1}, "n-1", "n-1")
			s.apps["db"].Startup = day
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorld(t, defaults(t, c.hours, ""), 1)
			s.Settings.Default.MaxAge = 10 * time.Hour
			slot := s.slots[s.fullPool(2, 2, 10*time.Hour)[0]]
			c.set(s)
			var said []time.Time
			for len(s.actsOf(actUncordon)) == 0 && s.now.Before(monday.Add(time.Hour)) {
				if r := slot.node.State.Retirement; r != nil && !r.Outlook.At.IsZero() {
					said = append(said, r.Outlook.At)
				}
				s.runTo(s.now.Sub(monday) + time.Second)
			}
			if len(said) == 0 || slices.ContainsFunc(said, func(at time.Time) bool { return at.Sub(s.now).Abs() > 2*time.Second }) {
				t.Errorf("it gave up at %s, and had said %v\n%s", s.now, slices.Compact(said), s.tail(""))
			}
		})
	}
}
