package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

var nodeProblems = []nodeProblem{noNetwork, startupTaint, brokenDaemonSet}

// repairNodes is a person who repairs a pool's template and its nodes.
func (s *testWorld) repairNodes(pool *Pool) {
	pool.problem = ""
	for _, slot := range pool.slots {
		if slot.vm != nil && slot.vm.problem != "" {
			slot.vm.problem = ""
			s.edit(slot, slot.describe)
			s.startDaemonSetPods(slot)
		}
	}
}

// request is an operator's recycle command.
func (s *testWorld) request(request fleet.Request, names ...string) {
	for _, name := range names {
		slot := s.slots[name]
		request.ID, request.At = s.newID("request"), s.now
		s.urgent[slot.vm.ID] = s.urgent[slot.vm.ID] || request.Now
		s.edit(slot, func(n *fleet.Node) { n.Request = request })
	}
}

// spotPool adds nodes that have no deadline.
func (s *testWorld) spotPool(p Pool) (*Pool, []string) {
	p.Name, p.Zones, p.Class, p.Scope, p.Age = "n", []string{"a"}, fleet.Spot, managed, time.Hour
	p.Taints, p.DaemonSets = []string{"spot=true:NoSchedule"}, []string{"logs", brokenDaemonSetName}
	names := s.AddPool(p)
	return s.slots[names[0]].pool, names
}

func (s *testWorld) wantRecycled(want int) {
	s.t.Helper()
	if got := s.Report().Recycled; got != want {
		s.t.Fatalf("%d VMs were deleted, want %d\n%s", got, want, s.tail(""))
	}
}

// wantHalt checks that the last warning of a halt names a node and its problem.
func (s *testWorld) wantHalt(node string, f nodeProblem) {
	s.t.Helper()
	late := s.eventsOf(fleet.ReasonReplacementLate)
	if len(late) == 0 {
		s.t.Fatalf("no warning of a halt\n%s", s.tail(""))
	}
	if got := late[len(late)-1].Message; !strings.Contains(got, "node "+node) || !strings.Contains(got, string(f)) {
		s.t.Fatalf("the warning does not name node %s and %s: %s", node, f, got)
	}
}

func TestABadReplacementHaltsThePoolUntilItIsRepaired(t *testing.T) {
	for _, f := range nodeProblems {
		for _, keepsNodes := range []bool{false, true} {
			t.Run(fmt.Sprint(f, " on the old Node: ", keepsNodes), func(t *testing.T) {
				s := newTestWorld(t, defaults(t, "", ""), 1)
				pool, names := s.spotPool(Pool{Size: 3, KeepsNodes: keepsNodes})
				pool.problem = f
				s.runTo(time.Minute)
				s.request(fleet.Request{}, names...)
				s.runTo(time.Hour)
				s.wantRecycled(1)
				s.wantHalt("n-1", f)
				if warnings := s.eventsOf(fleet.ReasonReplacementLate); len(warnings) != 1 {
					t.Errorf("%d warnings", len(warnings))
				}
				s.repairNodes(pool)
				s.runTo(2 * time.Hour)
				s.wantRecycled(3)
				s.checkNothingIsLeftBehind()
			})
		}
	}
}

func TestABadReplacementHaltsThePoolDespiteACrashAtAnyRequest(t *testing.T) {
	t.Parallel()
	for _, f := range []fault{crashBefore, crashAfter} {
		for nth := range 40 {
			s := newTestWorld(t, defaults(t, "", ""), 1)
			pool, names := s.spotPool(Pool{Size: 2})
			pool.problem = brokenDaemonSet
			s.runTo(time.Minute)
			s.request(fleet.Request{}, names...)
			requests := 0
			s.chooseFault = func(request) fault {
				if requests++; requests == nth+1 {
					return f
				}
				return noFault
			}
			s.runTo(20 * time.Minute)
			s.wantRecycled(1)
			s.wantHalt("n-1", brokenDaemonSet)
		}
	}
}

func TestABadReplacementHaltsThePoolBeforeANewLeaderHasEndedTheOldRetirement(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.Settings.Default.MaxUnavailable, s.downtime = plan.Share{Value: 2}, 20*time.Minute
	pool, _ := s.spotPool(Pool{Size: 4, KeepsNodes: true})
	pool.problem = startupTaint
	s.runTo(time.Minute)
	s.request(fleet.Request{}, "n-1")
	s.failRequests("get operation", crashBefore)
	s.runTo(10 * time.Minute)
	s.request(fleet.Request{}, "n-2")
	s.failRequests("get operation", failure)
	s.runTo(25 * time.Minute)
	if cordons := s.actsOf(actCordon); len(s.crashes) != 1 || len(cordons) != 1 {
		t.Errorf("after %d kills, the cordons are %v\n%s", len(s.crashes), cordons, s.tail(""))
	}
	if late := s.eventsOf(fleet.ReasonReplacementLate); len(late) != 1 || !strings.Contains(late[0].Message, "n-1 is not checked") {
		t.Errorf("the warnings are %v", late)
	}
}

func TestAHarmlessDifferenceHaltsNothing(t *testing.T) {
	for name, change := range map[string]func(*testWorld, *Pool){
		"none":                         func(*testWorld, *Pool) {},
		"a taint has been removed":     func(_ *testWorld, p *Pool) { p.Taints = nil },
		"a DaemonSet has been deleted": func(_ *testWorld, p *Pool) { p.DaemonSets = []string{"logs"} },
		"a DaemonSet was already broken": func(_ *testWorld, p *Pool) {
			p.problem = brokenDaemonSet
			for _, slot := range p.slots {
				slot.pods[len(slot.pods)-1].Startup = 0
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorld(t, defaults(t, "", ""), 1)
			pool, names := s.spotPool(Pool{Size: 3})
			change(s, pool)
			s.runTo(time.Minute)
			s.request(fleet.Request{}, names...)
			s.runTo(20 * time.Minute)
			s.wantRecycled(3)
			s.checkNothingIsLeftBehind()
		})
	}
}

func TestABadExtraVMHaltsThePool(t *testing.T) {
	for _, f := range nodeProblems {
		s := newTestWorld(t, defaults(t, "", ""), 1)
		s.Settings.Default.Surge = true
		pool, names := s.spotPool(Pool{Size: 3, Capacity: 1})
		// Its strategy lets the first node go although the extra VM takes no pod.
		s.AddApp(App{Name: "web", Strategy: &Strategy{MaxUnavailable: 1}, Pod: web.Pod, Startup: web.Startup, Exit: web.Exit}, names...)
		pool.problem = f
		s.runTo(time.Minute)
		s.request(fleet.Request{}, names...)
		s.runTo(2 * time.Hour)
		s.wantRecycled(1)
		s.wantHalt(s.surges[0].extra.name, f)
	}
}

func TestAPoolStaysHaltedWhenTheAutoscalerRemovesTheBadReplacement(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	pool, names := s.spotPool(Pool{Size: 3})
	pool.problem = startupTaint
	s.runTo(time.Minute)
	s.request(fleet.Request{}, names...)
	s.runTo(14 * time.Minute)
	s.shrinkGroup(s.slots["n-1"])
	s.deleteVM(s.slots["n-1"], Removed)
	s.runTo(2 * time.Hour)
	s.wantRecycled(1)
	s.wantHalt("n-1", startupTaint)
}

func TestRecyclingABadReplacementEndsTheHaltOnlyIfTheNextIsGood(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	pool, names := s.spotPool(Pool{Size: 3})
	pool.problem = startupTaint
	s.runTo(time.Minute)
	s.request(fleet.Request{}, names...)
	s.runTo(30 * time.Minute)
	s.request(fleet.Request{Now: true}, "n-1")
	s.runTo(time.Hour)
	s.wantRecycled(2)
	if slices.ContainsFunc(s.ledger.Replacements, func(r fleet.Replacement) bool { return r.By != "" }) || len(s.ledger.Replacements) != 2 {
		t.Fatalf("the second bad node counts as a replacement: %+v", s.ledger.Replacements)
	}
	pool.problem = ""
	s.request(fleet.Request{Now: true}, "n-1")
	s.runTo(2 * time.Hour)
	s.wantRecycled(5)
	s.checkNothingIsLeftBehind()
}

func TestAScaleDownHaltsNothingIfItRemovesAReplacementThatWasStillStarting(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	pool, names := s.spotPool(Pool{Size: 3})
	pool.problem = startupTaint
	s.runTo(time.Minute)
	s.request(fleet.Request{}, names...)
	s.runTo(6 * time.Minute)
	slot := s.slots["n-1"]
	if slot.vm.problem == "" {
		t.Fatalf("the replacement has not come\n%s", s.tail(""))
	}
	pool.problem = ""
	s.shrinkGroup(slot)
	s.deleteVM(slot, Removed)
	s.runTo(time.Hour)
	s.wantRecycled(3)
}

func TestAScaleDownHaltsNothingIfItRemovesAReplacementWhosePodsCouldNotBeRead(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	_, names := s.spotPool(Pool{Size: 3})
	s.runTo(time.Minute)
	s.request(fleet.Request{}, names...)
	for len(s.eventsOf(fleet.ReasonEnded)) == 0 {
		s.runTo(s.now.Sub(monday) + time.Second)
	}
	s.failRequests("list pods", failure)
	s.runTo(14 * time.Minute)
	s.shrinkGroup(s.slots["n-1"])
	s.deleteVM(s.slots["n-1"], Removed)
	s.runTo(15 * time.Minute)
	s.chooseFault = nil
	s.runTo(time.Hour)
	s.wantRecycled(3)
}

func TestTheLastWorkingNodeStaysWhenPreemptedNodesComeBackTainted(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	pool, names := s.spotPool(Pool{Size: 3})
	pool.problem = startupTaint
	s.runTo(time.Minute)
	for _, name := range names[:2] {
		s.reclaim(s.slots[name], s.slots[name].vm, Preempted)
	}
	s.runTo(time.Hour)
	s.request(fleet.Request{}, names[2])
	s.runTo(2 * time.Hour)
	s.wantRecycled(0)
	s.wantOneProblem("node n-1 has the taint " + string(startupTaint))
	s.repairNodes(pool)
	s.runTo(3 * time.Hour)
	s.wantRecycled(1)
}

func TestTheReplacementOfAnUnreachableNodeIsComparedWithAReadyPeer(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.Settings.Default.Repair.Enabled = true
	pool, _ := s.spotPool(Pool{Size: 3})
	pool.problem = brokenDaemonSet
	s.runTo(time.Minute)
	s.killKubelet("n-1")
	// Kubernetes marks the pods of an unreachable node as not Ready.
	for _, p := range s.slots["n-1"].pods {
		p.Startup = 0
	}
	s.runTo(2 * time.Hour)
	s.wantHalt("n-1", brokenDaemonSet)
}

func TestThePodsOfABadReplacementAreListedAboutOnceAMinute(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	pool, _ := s.spotPool(Pool{Size: 2})
	pool.problem = brokenDaemonSet
	s.runTo(time.Minute)
	s.request(fleet.Request{}, "n-1")
	s.runTo(time.Hour)
	lists := 0
	s.chooseFault = func(r request) fault {
		if r.name == "list pods" {
			lists++
		}
		return noFault
	}
	s.runTo(2 * time.Hour)
	if lists < 45 || lists > 60 {
		t.Errorf("%d lists in an hour", lists)
	}
}
