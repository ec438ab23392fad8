package drain

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// The tests in this file are the rows of the table in docs/moving-pods.md.

func TestADeploymentThatMaySurgeGetsACopyFirst(t *testing.T) {
	severalPDBs := deployment("web", 1, "here").with(func(a *app) { a.pdb = &fleet.PDB{Name: "a, b", Several: true} })
	runRows(t, []row{
		{name: "a lone replica gets a copy", apps: []app{deployment("web", 1, "here")}, want: "detach web-0"},
		{name: "it waits while the copy starts", apps: []app{deployment("web", 1, "detached starting")}, want: "wait"},
		{name: "and while there is none yet", apps: []app{deployment("web", 1, "detached")}, want: "wait"},
		{name: "it goes when the copy is available", at: 10 * second, apps: []app{deployment("web", 1, "detached ready")}, want: "evict web-0"},
		{name: "which takes minReadySeconds", at: 29 * second, apps: []app{deployment("web", 1, "detached ready").with(func(a *app) { a.MinReady = 20 * second })}, want: "wait"},
		{name: "and no longer", at: 30 * second, apps: []app{deployment("web", 1, "detached ready").with(func(a *app) { a.MinReady = 20 * second })}, want: "evict web-0"},

		{name: "the default strategy spares none of two", apps: []app{deployment("web", 2, "here there")}, want: "detach web-0"},
		{name: "it spares one of four", apps: []app{deployment("web", 4, "here here there there")}, want: "evict web-0, detach web-1"},
		{name: "but not while another node's pod is away", apps: []app{deployment("web", 4, "here evicted there there starting")}, want: "detach web-0"},
		{name: "a PDB that allows nothing needs a copy too", apps: []app{deployment("web", 4, "here there there there").under(0, 0)}, want: "detach web-0"},
		{name: "so does the second pod under a PDB that allows one", apps: []app{deployment("web", 8, "here here there there there there there there").under(1, 1)}, want: "evict web-0, detach web-1"},
		{name: "a pod that is not Ready needs none", apps: []app{deployment("web", 1, "unready")}, want: "evict web-0"},

		{name: "copies keep to maxSurge", apps: []app{deployment("web", 2, "here here")}, want: "detach web-0"},
		{name: "counted on all nodes", apps: []app{deployment("web", 2, "here copied starting")}, want: "wait"},
		{name: "the next starts as the last one's pod goes", at: 10 * second, apps: []app{deployment("web", 2, "here detached ready")}, want: "evict web-1, detach web-0"},
		{name: "all start at once when time is short", terms: lastTry, at: 9*minute + 10*second, apps: []app{deployment("web", 2, "here here")}, want: "detach web-0, detach web-1"},
		{name: "but not in a drain that can be tried again", at: 59*minute + 10*second, state: progressedAt(59 * minute), apps: []app{deployment("web", 2, "here here")}, want: "detach web-0"},

		{name: "a pod with several PDBs gets none, as it cannot be evicted", apps: []app{severalPDBs}, want: "evict web-0"},
		{name: "unless it will be deleted", terms: forcing, apps: []app{severalPDBs}, want: "detach web-0"},
		{name: "the same is true of a marked pod", terms: forcing, apps: []app{deployment("web", 1, "here").withPod(protected.template)}, want: "detach web-0"},
		{name: "which is still not evicted", terms: forcing, at: minute, apps: []app{deployment("web", 1, "detached ready").withPod(protected.template)}, want: "hold web-0"},

		{name: "a pod that has long been broken is not waited for", at: 10 * second, apps: []app{deployment("web", 2, "detached broken ready")}, want: "evict web-0"},
		{name: "but the copy is", apps: []app{deployment("web", 3, "detached broken there starting")}, want: "wait"},
		{name: "even if it was started long before the drain began again", apps: []app{deployment("web", 2, "detached broken there")}, want: "wait"},
		{name: "a PDB that no copy satisfies is asked, so that it is named", at: minute, apps: []app{deployment("web", 1, "detached ready").under(0, 0)}, want: "evict web-0"},
		{name: "a workload that has not been read waits", apps: []app{deployment("web", 1, "here").with(func(a *app) { a.unread = true })}, want: "wait"},
	})
}

func TestACopyIsNeverWorseThanAPlainEviction(t *testing.T) {
	waiting := deployment("web", 1, "detached")
	spread := deployment("web", 1, "detached pending").with(func(a *app) { a.SpreadsByZone = true })
	runRows(t, []row{
		{name: "scaled to 0", apps: []app{waiting.with(func(a *app) { a.Replicas = 0 })}, want: "give back web-0"},
		{name: "a rollout begins", apps: []app{waiting.with(func(a *app) { a.RollingOut = true })}, want: "give back web-0"},
		{name: "the quota is full", apps: []app{waiting.with(func(a *app) { a.OverQuota, a.CreateError = true, "quota" })}, want: "give back web-0"},
		{name: "it is then evicted", apps: []app{deployment("web", 1, "here").with(func(a *app) { a.history.NoCopy = "quota" })}, want: "evict web-0"},
		{name: "no pod can be created at all", apps: []app{waiting.with(func(a *app) { a.CreateError = "denied" })}, want: "give back web-0"},
		{name: "it is then not evicted, as nothing would replace it", apps: []app{deployment("web", 1, "here").with(func(a *app) { a.CreateError = "denied" })}, want: "wait"},
		{name: "its own spread keeps the copy from room that is there", at: 3 * minute, apps: []app{spread.withRoom(placed)}, want: "give back web-0"},
		{name: "an autoscaler first gets time to add a node in another zone", at: 3*minute - second, apps: []app{spread.withRoom(placed)}, want: "wait"},
		{name: "that is not assumed without room", at: 3 * minute, apps: []app{spread.withRoom(unplaced)}, want: "wait"},
		{name: "a rollout moves its own pods", apps: []app{deployment("web", 1, "here starting").with(func(a *app) { a.RollingOut = true })}, want: "wait"},
		{name: "a placeholder's failure stops no copy", terms: voluntary.afterWaitForRoom(), apps: []app{deployment("web", 1, "here").withRoom(unplaced)}, want: "detach web-0"},
	})
	if step := (row{apps: []app{waiting.with(func(a *app) { a.OverQuota = true })}}).decide(); step.Requests[0].NoCopy == "" {
		t.Error("a copy would be tried again under a full quota")
	}
}

func TestAWorkloadThatCanHaveNoCopyMovesInTurns(t *testing.T) {
	noCopy := func(a *app) { a.NoCopy = "it has opted out" }
	runRows(t, []row{
		{name: "one member goes", apps: []app{statefulSet("db", 3, "here here here")}, want: "evict db-0"},
		{name: "the next waits while it stops", apps: []app{statefulSet("db", 3, "stopping here here")}, want: "wait"},
		{name: "and while its replacement starts", apps: []app{statefulSet("db", 3, "starting here here")}, want: "wait"},
		{name: "then it goes", at: 10 * second, apps: []app{statefulSet("db", 3, "ready here here")}, want: "evict db-1"},
		{name: "it takes turns with another node", apps: []app{statefulSet("db", 3, "evicted here there")}, want: "wait"},
		{name: "it waits for a broken member", apps: []app{statefulSet("db", 3, "broken here there")}, want: "wait"},
		{name: "and so do the node's other pods", apps: []app{statefulSet("db", 3, "broken here there"), spare("web")}, want: "wait"},
		{name: "except in the last attempt", terms: lastTry, apps: []app{statefulSet("db", 3, "broken here there"), dns}, want: "evict dns-0"},
		{name: "the lower priority gets the first turn", apps: []app{statefulSet("db", 2, "here here")}, state: func(s *State) { s.Pods[0].Priority = 1 }, want: "evict db-1"},
		{name: "a broken member here goes at once", apps: []app{statefulSet("db", 3, "unready here there")}, want: "evict db-0"},
		{name: "the strategy may allow more", apps: []app{statefulSet("db", 5, "here here here there there").with(func(a *app) { a.MaxUnavailable = 2 })}, want: "evict db-0, evict db-1"},
		{name: "a lone pod goes", apps: []app{statefulSet("db", 1, "here")}, want: "evict db-0"},

		{name: "a Deployment goes at least one at a time", apps: []app{deployment("web", 2, "here here").with(noCopy)}, want: "evict web-0"},
		{name: "as it does with maxSurge 0", apps: []app{deployment("web", 2, "here here").with(func(a *app) { a.MaxSurge, a.MaxUnavailable = 0, 1 })}, want: "evict web-0"},
		{name: "or without START_FIRST", terms: voluntary.with(func(t *Terms) { t.StartFirst = false }), apps: []app{deployment("web", 2, "here here")}, want: "evict web-0"},
		{name: "all go if its own rollout stops all", apps: []app{deployment("web", 2, "here here").with(func(a *app) { a.MaxUnavailable = 2 })}, want: "evict web-0, evict web-1"},
		{name: "or if they share a disk", apps: []app{deployment("web", 2, "here here").with(noCopy).with(func(a *app) { a.OneNodeOnly = true })}, want: "evict web-0, evict web-1"},
		{name: "but not if several nodes have been seen to use it", apps: []app{deployment("web", 2, "here evicted").with(noCopy).with(func(a *app) { a.OneNodeOnly, a.history.OnOtherNodes = true, true })}, want: "wait"},
	})
}

func TestAnotherControllersPodsGoTogetherExceptTheLast(t *testing.T) {
	ofThree := func(a *app) { a.history.Size = 3 }
	runRows(t, []row{
		{name: "all but one go", apps: []app{operated("kafka", "here here here")}, want: "evict kafka-0, evict kafka-1"},
		{name: "all go if one runs elsewhere", apps: []app{operated("kafka", "here here there")}, want: "evict kafka-0, evict kafka-1"},
		{name: "the last waits for a replacement", apps: []app{operated("kafka", "starting starting here")}, want: "wait"},
		{name: "also before that has been created", apps: []app{operated("kafka", "here").with(ofThree)}, want: "wait"},
		{name: "or while another node's pod is stopping", apps: []app{operated("kafka", "evicted here")}, want: "wait"},
		{name: "or has just gone", at: 9 * second, apps: []app{operated("kafka", "here").with(func(a *app) { a.history.SeenTerminating = start })}, want: "wait"},
		{name: "and then goes", at: 10 * second, apps: []app{operated("kafka", "ready starting here")}, want: "evict kafka-2"},
		{name: "a lone pod goes", apps: []app{operated("kafka", "here")}, want: "evict kafka-0"},
	})
}

func TestAJobGetsTimeToFinish(t *testing.T) {
	bare := app{name: "shell", kind: fleet.KindPod, pods: "here"}
	runRows(t, []row{
		{name: "it runs on while others go", apps: []app{job("report"), spare("web")}, want: "evict web-0"},
		{name: "for DRAIN_TIMEOUT", at: 5*minute - second, apps: []app{job("report")}, want: "wait"},
		{name: "and is then evicted", at: 5 * minute, apps: []app{job("report")}, want: "evict report-0"},
		{name: "again, if that fails", at: 5*minute + 3*second, apps: []app{job("report")},
			state: func(s *State) { s.Attempts["report-0"] = Attempt{First: start.Add(5 * minute), Asked: true} }, want: "evict report-0"},
		{name: "or earlier, to stop before the window closes", terms: voluntary.with(func(t *Terms) { t.Closes = start.Add(5*minute + 5*second) }), at: 268 * second, apps: []app{job("report")}, want: "evict report-0"},
		{name: "or before other nodes need the budget", terms: voluntary.with(func(t *Terms) { t.Limit = start.Add(2 * minute) }), at: 88 * second, apps: []app{job("report")}, want: "evict report-0"},
		{name: "a pod with no controller goes last", apps: []app{bare, spare("web")}, want: "evict web-0"},
		{name: "it is not waited for if it never finishes", apps: []app{bare}, want: "evict shell-0"},
		{name: "but is if it does", apps: []app{bare.withPod(fleet.Pod{RunsToEnd: true})}, want: "wait"},
	})
	for _, r := range []row{{at: 5 * minute, apps: []app{job("report")}}, {apps: []app{bare}}} {
		if request := r.decide().Requests[0]; !request.Unfinished || request.MayBeLast {
			t.Errorf("want %s reported as unfinished and not as down, got %+v", request.Pod.Name, request)
		}
	}
}

func TestWithNoRoomADrainWaitsUnlessItMustFinish(t *testing.T) {
	lone, members := statefulSet("db", 1, "here").withRoom(unplaced), statefulSet("db", 3, "here here here").withRoom(unplaced)
	copyPending := deployment("web", 1, "detached pending")
	waited := voluntary.afterWaitForRoom()
	pressed := lastTry.with(func(t *Terms) { t.Limit = start.Add(minute) })
	stockOut := func(s *State) { s.StockOut = "the zone has no VMs" }
	down := statefulSet("db", 1, "pending")
	wasLast := func(s *State) {
		s.LastPods = []fleet.LastPod{{Pod: "shop/db-0", Workload: fleet.WorkloadID{Namespace: "shop", Kind: down.kind, Name: down.name}}}
	}
	runRows(t, []row{
		{name: "a lone pod stays, and so do the others", terms: waited, apps: []app{lone, spare("web")}, want: "give up for lack of room"},
		{name: "no member goes if the last could not", terms: waited, apps: []app{members}, want: "give up for lack of room"},
		{name: "one of several that are spread out goes", terms: waited, apps: []app{statefulSet("db", 3, "here there there").withRoom(unplaced)}, want: "evict db-0"},
		{name: "but not in a stock-out", terms: waited, apps: []app{statefulSet("db", 3, "here there there").withRoom(unplaced)}, state: stockOut, want: "give up for lack of room"},
		{name: "no pod goes while the scheduler has yet to look at a lone pod's placeholder", apps: []app{lone.withRoom(&fleet.Placeholder{Created: start}), spare("web")}, want: "wait"},
		{name: "a lone pod that is not available yet stays too", terms: waited, apps: []app{lone.with(func(a *app) { a.MinReady = 100 * time.Hour })}, want: "give up for lack of room"},
		{name: "a pending copy gets time for a new node", terms: waited, at: 3*minute - second, apps: []app{copyPending, spare("api")}, want: "wait"},
		{name: "and no more", terms: waited, at: 3 * minute, apps: []app{copyPending}, want: "give up for lack of room"},
		{name: "with no wait before the cordon, it gets DRAIN_TIMEOUT", at: 5*minute - second, apps: []app{copyPending}, want: "wait"},
		{name: "and then gives up", at: 5 * minute, apps: []app{copyPending}, want: "give up for lack of room"},
		{name: "a pending replacement of a last pod keeps the VM", at: 5 * minute, apps: []app{down}, state: wasLast, want: "give up for lack of room"},
		{name: "and holds the next lone pod", apps: []app{down, statefulSet("queue", 1, "here")}, state: wasLast, want: "wait"},
		{name: "a lone pod waits for the answer to a new placeholder", apps: []app{lone.withRoom(&fleet.Placeholder{Created: start})}, want: "wait"},

		{name: "the last attempt goes on", terms: lastTry.afterWaitForRoom(), apps: []app{lone}, want: "evict without room db-0"},
		{name: "it waits for no autoscaler once other nodes need the budget", terms: pressed, at: minute, apps: []app{copyPending}, want: "evict without room web-0"},
		{name: "but does wait for the VM of a surge", terms: pressed, at: minute, apps: []app{copyPending}, state: func(s *State) { s.Surged = true }, want: "wait"},
		{name: "a pod that has no room goes last", terms: lastTry.afterWaitForRoom(), apps: []app{lone, job("report"), spare("web")}, want: "evict web-0"},
		{name: "in a stock-out, at the last moment", terms: forcing.afterWaitForRoom(), at: 567 * second, apps: []app{lone}, state: stockOut, want: "wait"},
		{name: "which leaves it its grace period", terms: forcing.afterWaitForRoom(), at: 568 * second, apps: []app{lone}, state: stockOut, want: "evict without room db-0"},
		{name: "it takes nothing down if a PDB then keeps the VM", terms: lastTry.afterWaitForRoom(), apps: []app{members.under(1, 1), spare("web")}, want: "give up for lack of room"},
		{name: "a forcing drain asks that PDB", terms: forcing.afterWaitForRoom(), apps: []app{members.under(1, 1)},
			want: "evict without room db-0, evict without room db-1, evict without room db-2"},
		{name: "and overrides it once a real pod has found no room", terms: forcing.afterWaitForRoom(), at: 3 * minute,
			apps: []app{statefulSet("db", 2, "pending here").withRoom(unplaced).under(0, 1).refused()}, want: "force db-1"},
		{name: "but never on a placeholder's word", terms: forcing.afterWaitForRoom(), at: 3 * minute,
			apps: []app{statefulSet("db", 2, "here here").withRoom(unplaced).under(0, 1).refused()}, want: "evict without room db-0, evict without room db-1"},
	})
	for pods, want := range map[string]bool{"pending": true, "evicted": true, "starting": false} {
		down.pods = pods
		if got := (row{apps: []app{down}, state: wasLast}).decide().Waiting; got != want {
			t.Errorf("with a replacement that is %s, the drain waits: %t", pods, got)
		}
	}
}

func TestWhichEvictionsMayLeaveAWorkloadWithNoPod(t *testing.T) {
	for _, c := range []struct {
		row
		want bool
	}{
		{row{name: "a lone pod", apps: []app{statefulSet("db", 1, "here")}}, true},
		{row{name: "all pods at once", apps: []app{deployment("web", 2, "here here").with(func(a *app) { a.MaxUnavailable = 2 })}}, true},
		{row{name: "any pod in an interruption", terms: interruption, apps: []app{spare("web")}}, true},
		{row{name: "one of two", apps: []app{spare("web")}}, false},
		{row{name: "a pod that was not Ready", apps: []app{statefulSet("db", 1, "unready")}}, false},
	} {
		if got := c.decide().Requests[0].MayBeLast; got != c.want {
			t.Errorf("%s: got %t", c.name, got)
		}
	}
}

func TestOnlyAPodThatNeedsAReplacementServes(t *testing.T) {
	for name, c := range map[string]struct {
		pod  fleet.Pod
		want bool
	}{
		"a server":               {fleet.Pod{}, true},
		"a terminating pod":      {fleet.Pod{Deletion: start}, false},
		"a Job's pod":            {fleet.Pod{RunsToEnd: true}, false},
		"our own pod":            {fleet.Pod{Self: true}, false},
		"one with no controller": {fleet.Pod{Workload: fleet.WorkloadID{Kind: fleet.KindPod}}, false},
	} {
		c.pod.Startup = second
		if got := Serves(c.pod); got != c.want {
			t.Errorf("%s: Serves is %t", name, got)
		}
	}
}
