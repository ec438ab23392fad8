package drain

import (
	"testing"

	"node-recycler/internal/fleet"
)

var (
	interruption = forcing.with(func(t *Terms) { t.SkipsWaits, t.Abrupt, t.Deadline = true, true, start.Add(2*minute) })

	dns        = spare("dns").withPod(fleet.Pod{Priority: 2_000_000_000, Critical: true})
	nodeCache  = app{name: "cache", kind: "DaemonSet", pods: "here", template: fleet.Pod{StaysOnNode: true, EvictedLast: true}}
	controller = spare("recycler").withPod(fleet.Pod{Self: true})
	strict     = operated("strict", "here").under(0, 0)
	protected  = operated("marked", "here").withPod(fleet.Pod{Protected: fleet.DoNotDisrupt})
	stopping   = operated("web", "stopping there")
)

func TestWhatOthersNeedGoesAfterThem(t *testing.T) {
	injector := statefulSet("injector", 1, "here").with(func(a *app) { a.Webhook = "sidecars" })
	justLeft := func(s *State) { s.Progressed = start }
	runRows(t, []row{
		{name: "the lowest priority goes first", apps: []app{dns, spare("web"), spare("batch").withPod(fleet.Pod{Priority: -1})}, want: "evict batch-0"},
		{name: "the next waits until it has stopped", apps: []app{dns, stopping}, want: "wait"},
		{name: "copies start at any priority", apps: []app{deployment("ingress", 1, "here").withPod(fleet.Pod{Priority: 9}), stopping}, want: "detach ingress-0"},
		{name: "and get their room before other pods' replacements", apps: []app{deployment("api", 1, "detached new"), spare("web")}, want: "wait"},
		{name: "which go once the copy has a node", apps: []app{deployment("api", 1, "detached starting"), spare("web")}, want: "evict web-0"},
		{name: "or the scheduler has not answered for long", at: 30 * second, apps: []app{deployment("api", 1, "detached new"), spare("web")}, want: "evict web-0"},
		{name: "also after a change of leader", at: 30 * second, apps: []app{deployment("api", 1, "detached new"), spare("web")}, state: func(s *State) { clear(s.Attempts) }, want: "evict web-0"},

		{name: "a webhook's last backend goes after the others", apps: []app{injector, dns}, want: "evict dns-0"},
		{name: "also after a Job", apps: []app{injector, job("report")}, want: "wait"},
		{name: "and after their replacements have been created", at: second, apps: []app{injector}, state: justLeft, want: "wait"},
		{name: "which takes a moment", at: 2 * second, apps: []app{injector}, state: justLeft, want: "evict injector-0"},
		{name: "one of several backends does not wait", apps: []app{spare("injector").with(func(a *app) { a.Webhook = "sidecars" }), spare("web")}, want: "evict injector-0, evict web-0"},

		{name: "a DaemonSet's pod goes after all others", apps: []app{nodeCache, dns}, want: "evict dns-0"},
		{name: "and only the controller's own pod after it", apps: []app{nodeCache, controller}, want: "evict cache-0"},
	})
}

func TestABlockedPodHoldsTheOthersOnlyWhileTheDrainCouldGiveUp(t *testing.T) {
	byWebhook := spare("db").under(1, 1).with(func(a *app) { a.refusedBy.By = "admission webhook db" })
	runRows(t, []row{
		{name: "a PDB that allows nothing is asked first", apps: []app{spare("web"), strict, deployment("api", 1, "here")}, want: "evict strict-0"},
		{name: "a mark holds them too", apps: []app{spare("web"), protected}, want: "hold marked-0"},
		{name: "and so does a webhook's refusal", apps: []app{spare("web"), byWebhook}, want: "evict db-0"},
		{name: "a pod whose copy is available still goes", at: 10 * second, apps: []app{deployment("api", 1, "detached ready"), strict}, want: "evict api-0, evict strict-0"},
		{name: "a PDB that only makes pods take turns holds nothing", apps: []app{spare("web"), operated("db", "here there starting").under(0, 1)}, want: "evict web-0, evict db-0"},
		{name: "in the last attempt they leave at once", terms: lastTry, apps: []app{spare("web"), strict}, want: "evict web-0, evict strict-0"},
		{name: "whatever their priority", terms: forcing, apps: []app{dns, strict}, want: "evict dns-0, evict strict-0"},
	})
}

func TestEachWaitGivesWayAsTheDeadlineComesNear(t *testing.T) {
	members, slow := statefulSet("db", 3, "starting here here"), operated("web", "stopping there").withPod(fleet.Pod{Grace: 10 * minute})
	blocked := operated("db", "here here here there").under(0, 0).refused()
	runRows(t, []row{
		{name: "the order holds", terms: lastTry, at: 567 * second, apps: []app{dns, slow}, want: "wait"},
		{name: "until the pod needs the time", terms: lastTry, at: 568 * second, apps: []app{dns, slow}, want: "evict dns-0"},
		{name: "a copy is waited for", terms: lastTry, at: 567 * second, apps: []app{deployment("web", 1, "detached starting")}, want: "wait"},
		{name: "until only the grace period is left", terms: lastTry, at: 568 * second, apps: []app{deployment("web", 1, "detached starting")}, want: "evict early web-0"},
		{name: "members keep their turns", terms: lastTry, at: 527 * second, apps: []app{members}, want: "wait"},
		{name: "and then go one by one", terms: lastTry, at: 528 * second, apps: []app{members}, want: "evict early db-1"},
		{name: "a drain that can be tried again gives up instead", at: 5 * minute, apps: []app{members}, want: "time out"},

		{name: "a PDB holds until the last moment", terms: forcing, at: 489 * second, apps: []app{blocked}, want: "evict db-0, evict db-1, evict db-2"},
		{name: "then its pods go one by one", terms: forcing, at: 490 * second, apps: []app{blocked}, want: "force db-0, evict db-1, evict db-2"},
		{name: "also those that have not been asked yet", terms: forcing, at: 530 * second, apps: []app{members.under(0, 1)},
			state: func(s *State) {
				s.Attempts["db-1"] = Attempt{Asked: true, Blocker: fleet.BlockedByPDB("db")}
			}, want: "force db-1"},
		{name: "a mark is overridden only by force", terms: lastTry, at: 590 * second, apps: []app{protected}, want: "hold marked-0"},
		{name: "which deletes the pod", terms: forcing, at: 570 * second, apps: []app{protected}, want: "force marked-0"},
	})
}

func TestAnInterruptionWaitsForNoWorkload(t *testing.T) {
	unread := func(s *State) { s.Replicas, s.Workloads = nil, fleet.Workloads{} }
	all := []app{deployment("web", 1, "here"), statefulSet("db", 2, "here here"), deployment("api", 1, "detached"), job("report"), protected, dns, nodeCache}
	runRows(t, []row{
		{name: "all go at once, but critical pods after them", terms: interruption, apps: all, state: unread,
			want: "evict web-0, evict db-0, evict db-1, evict api-0, evict report-0, evict early marked-0"},
		{name: "unless the notice is short", terms: interruption.with(func(t *Terms) { t.Deadline = start.Add(30 * second) }), apps: []app{spare("web"), dns, controller}, state: unread,
			want: "evict web-0, evict dns-0"},
		{name: "a critical pod keeps its grace period", terms: interruption, at: 88 * second, apps: []app{operated("web", "stopping").withPod(fleet.Pod{Grace: 2 * minute}), dns}, state: unread,
			want: "evict dns-0"},
		{name: "a detached pod that its PDB keeps goes back if its Deployment wants no pods", terms: interruption, apps: []app{deployment("api", 0, "detached").refused()},
			state: func(s *State) { s.Unwanted = []fleet.WorkloadID{s.Pods[0].Workload} }, want: "give back api-0"},
	})
}

func TestTheControllersOwnPodGoesOnlyIfItCanRunElsewhere(t *testing.T) {
	self := fleet.Pod{Self: true}
	lone := statefulSet("recycler", 1, "here").withPod(self)
	runRows(t, []row{
		{name: "it gets a copy like any other", apps: []app{deployment("recycler", 1, "here").withPod(self), stopping}, want: "detach recycler-0"},
		{name: "it goes if another replica runs", apps: []app{controller}, want: "evict recycler-0"},
		{name: "or if its placeholder is placed", apps: []app{lone.withRoom(placed)}, want: "evict recycler-0"},
		{name: "or if it has none and another node is schedulable", apps: []app{lone}, state: func(s *State) { s.OtherNode = true }, want: "evict recycler-0"},
		{name: "otherwise it stays", apps: []app{lone}, want: "keep our own pod"},
		{name: "also when its wait gives way", terms: forcing.afterWaitForRoom(), at: 3 * minute,
			apps: []app{deployment("recycler", 1, "detached pending").withPod(self)}, state: func(s *State) { s.OtherNode = true }, want: "keep our own pod"},
	})
}
