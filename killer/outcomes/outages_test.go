package outcomes

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/testenv/assert"
)

var web = fleet.WorkloadID{Namespace: "shop", Kind: fleet.KindDeployment, Name: "web"}

// life is what becomes of a pod of the workload. Times are seconds of the story, and 0 is never.
// A pod that has neither created nor ready has been Ready for an hour.
type life struct {
	name, node                        string
	created, ready, terminating, gone float64
	preStop                           bool
	sleep                             time.Duration
	// stopped is when the retirement of its node calls PodStopped.
	stopped float64
	// spare means that it calls SparePodStopped instead.
	spare bool
	// sent is when the request was sent, if that was before the answer came, and before the pod was Ready.
	sent float64
	// keepsRunning is when it calls PodKeepsRunning.
	keepsRunning float64
}

// story is what happens to one workload while the nodes "a" and "b" are retired. Both retirements end at 20 s.
type story struct {
	pods                             []life
	nodeANotReady, nodeAGone         float64
	scaledToZero                     float64
	unreadFrom, unreadUntil, lasting float64
}

const (
	retirementsEnd = 20
	tick           = 500 * time.Millisecond
)

// at returns the time of a second of the story. It is not a whole second, as the pods' timestamps are.
func at(second float64) time.Time {
	return start.Add(300*time.Millisecond + time.Duration(second*float64(time.Second)))
}

func (f *fixture) passed(second float64) bool { return second != 0 && !f.now.Before(at(second)) }

func (l life) timestamps() (created, ready time.Time) {
	if l.created == 0 && l.ready == 0 {
		return start.Add(-2 * time.Hour), start.Add(-time.Hour)
	}
	return at(l.created).Truncate(time.Second), at(l.ready).Truncate(time.Second)
}

func (l life) pod() fleet.Pod {
	created, ready := l.timestamps()
	return fleet.Pod{Namespace: "shop", Name: l.name, UID: fmt.Sprint(l.name, l.created), Workload: web, Created: created, Startup: ready.Sub(created)}
}

func (c cluster) Node(name string) *fleet.Node {
	if name == "a" && c.passed(c.story.nodeAGone) {
		return nil
	}
	return &fleet.Node{Name: name, Ready: name != "a" || !c.passed(c.story.nodeANotReady)}
}

func (c cluster) WantsPods(fleet.WorkloadID) bool { return !c.passed(c.story.scaledToZero) }

func (c cluster) WatchReplicas(_ string, ids []fleet.WorkloadID) map[fleet.WorkloadID][]fleet.Replica {
	c.watching = ids
	if c.passed(c.story.unreadFrom) && !c.passed(c.story.unreadUntil) {
		return nil
	}
	var replicas []fleet.Replica
	for _, l := range c.story.pods {
		r := fleet.Replica{Name: l.name, UID: l.pod().UID, Node: l.node, Terminating: c.passed(l.terminating), PreStop: l.preStop, Sleep: l.sleep}
		r.Created, r.ReadySince = l.timestamps()
		if l.created != 0 && !c.passed(l.ready) {
			r.ReadySince = time.Time{}
		}
		if (l.created == 0 || c.passed(l.created)) && !c.passed(l.gone) {
			replicas = append(replicas, r)
		}
	}
	return map[fleet.WorkloadID][]fleet.Replica{web: replicas}
}

func (f *fixture) expected(node string, risks ...fleet.Disruption) fleet.Expected {
	return fleet.Expected{Outcome: fleet.Outcome{ID: node, Node: node, Result: fleet.Vanished, Disruptions: risks}}
}

// play runs the story. The leader is killed at killedAt, and the next one leads from nextAt on.
func play(t *testing.T, s story, killedAt, nextAt float64) *fixture {
	f := newFixture(t)
	f.story = s
	f.Load(f.ledger)
	f.Expect(f.expected("a"))
	f.Expect(f.expected("b"))
	for f.now = at(0); !f.passed(cmp.Or(s.lasting, 70)); f.now = f.now.Add(tick) {
		if f.passed(killedAt) && !f.passed(nextAt) {
			continue
		}
		if f.now.Equal(at(nextAt)) {
			f.newLeader()
		}
		for _, l := range s.pods {
			if l.keepsRunning != 0 && f.now.Equal(at(l.keepsRunning)) {
				f.PodKeepsRunning(l.pod())
			}
			if l.stopped == 0 || !f.now.Equal(at(l.stopped)) {
				continue
			}
			pod, sent := l.pod(), f.now
			if l.sent != 0 {
				pod.Startup, sent = 0, at(l.sent)
			}
			if l.spare {
				f.SparePodStopped(l.node, pod, sent)
			} else {
				f.PodStopped(l.node, pod, sent)
			}
		}
		_, _ = f.ObserveOutages(t.Context())
		for _, node := range []string{"a", "b"} {
			if f.passed(retirementsEnd) && f.findEnded(node) == nil {
				f.Events.Emit(&fleet.Node{Name: node}, fleet.Event{Reason: fleet.ReasonEnded, OutcomeID: node, Result: fleet.Recycled, Message: "Recycled"})
			}
		}
		_, _ = f.UpdateLedger(t.Context())
		if f.passed(retirementsEnd) && f.now.Second()%10 == 0 {
			f.step()
		}
	}
	assert.Equal(t, "the error of the last write", f.Flush(t.Context()), nil)
	return f
}

func (f *fixture) eventsOf(reason fleet.Reason) []fleet.Event {
	return slices.DeleteFunc(slices.Clone(f.events), func(e fleet.Event) bool { return e.Reason != reason })
}

// storedOutcomes returns the rows of the history itself, without the ledger's.
func (f *fixture) storedOutcomes() []fleet.Outcome {
	h, err := history.Decode(f.history)
	assert.Equal(f.t, "the history's damage", err, nil)
	return h.Outcomes
}

// wantOutages checks the seconds of each WorkloadDown event, and those in the rows of the nodes "a" and "b".
func (f *fixture) wantOutages(tolerance int, events, a, b []int) {
	f.t.Helper()
	check := func(what string, got []fleet.Disruption, want []int) {
		near := func(d fleet.Disruption, seconds int) bool {
			return d.Workload == web && !d.EndUnknown && d.Seconds >= max(1, seconds-tolerance) && d.Seconds <= seconds+tolerance
		}
		if !slices.EqualFunc(got, want, near) {
			f.t.Errorf("%s: got %+v, want outages of %v s", what, got, want)
		}
	}
	var reported []fleet.Disruption
	for _, e := range f.eventsOf(fleet.ReasonWorkloadDown) {
		reported = append(reported, e.Disruptions...)
	}
	check("the events", reported, events)
	rows := f.storedOutcomes()
	if len(rows) != 2 {
		f.t.Fatalf("the history has %+v", rows)
	}
	for i, want := range [][]int{a, b} {
		check("the row of "+rows[i].Node, rows[i].Disruptions, want)
		message := "Recycled"
		for _, d := range rows[i].Disruptions {
			message += fmt.Sprintf(". Deployment shop/web had no Ready pod for %d s", d.Seconds)
		}
		assert.Equal(f.t, "the message", rows[i].Message, message)
	}
	assert.Equal(f.t, "the ledger's rows", f.ledger.Recent, rows)
}

var (
	evicted      = life{name: "old", node: "a", stopped: 1, terminating: 1, gone: 3}
	withHook     = life{name: "old", node: "a", stopped: 1, terminating: 1, gone: 9.5, preStop: true}
	evictedFromB = life{name: "other", node: "b", stopped: 5, terminating: 5, gone: 6}
)

func readyAt(second float64) life { return life{name: "new", node: "c", created: 1, ready: second} }

var stories = map[string]struct {
	story
	events, a, b []int
}{
	"a lone pod is replaced":              {story: story{pods: []life{evicted, readyAt(13)}}, events: []int{12}, a: []int{12}},
	"it is replaced after the retirement": {story: story{pods: []life{evicted, readyAt(51)}}, events: []int{50}, a: []int{50}},
	"another pod is Ready":                {story: story{pods: []life{evicted, {name: "other", node: "c"}}}},
	"a preStop hook outlasts the start":   {story: story{pods: []life{withHook, readyAt(6)}}},
	"a preStop hook shortens the outage":  {story: story{pods: []life{withHook, readyAt(14.5)}}, events: []int{5}, a: []int{5}},
	"it is scaled to 0 during the outage": {story: story{pods: []life{evicted}, scaledToZero: 30.5}, events: []int{30}, a: []int{30}},
	"it was scaled to 0 before":           {story: story{pods: []life{evicted}, scaledToZero: 0.5}},
	"its ReplicaSet has no Deployment": {
		story:  story{pods: []life{evicted, {name: "new", node: "c", created: 1.5, ready: 13}}, scaledToZero: 0.5},
		events: []int{12}, a: []int{12},
	},
	"its ReplicaSet has no Deployment, and the first read is slow": {
		story:  story{pods: []life{evicted, readyAt(13)}, scaledToZero: 0.5, unreadFrom: 0.5, unreadUntil: 1.5},
		events: []int{12}, a: []int{12},
	},
	"the first read is slow":               {story: story{pods: []life{evicted, readyAt(13)}, unreadFrom: 0.5, unreadUntil: 40}, events: []int{12}, a: []int{12}},
	"a slow read shows another Ready pod":  {story: story{pods: []life{evicted, {name: "other", node: "c"}}, unreadFrom: 0.5, unreadUntil: 40}},
	"the watch is broken at the end":       {story: story{pods: []life{evicted, readyAt(13)}, unreadFrom: 8, unreadUntil: 40}, events: []int{12}, a: []int{12}},
	"two nodes lose their pods in turn":    {story: story{pods: []life{evicted, evictedFromB, readyAt(15)}}, events: []int{10}, b: []int{10}},
	"the other pod's node is not Ready":    {story: story{pods: []life{{name: "dead", node: "a"}, evictedFromB, readyAt(15)}, nodeANotReady: 1}, events: []int{10}, b: []int{10}},
	"the other pod is terminating as well": {story: story{pods: []life{evicted, {name: "other", node: "c", terminating: 0.5}, readyAt(13)}}, events: []int{12}, a: []int{12}},
	"the cache shows the eviction late": {
		story:  story{pods: []life{{name: "old", node: "a", stopped: 1, terminating: 1.5, gone: 9}, readyAt(13)}},
		events: []int{12}, a: []int{12},
	},
	"a StatefulSet's next pod has the same name": {
		story:  story{pods: []life{{name: "db-0", node: "a", stopped: 1, gone: 1}, {name: "db-0", node: "c", created: 1.5, ready: 13}}},
		events: []int{12}, a: []int{12},
	},
	"two pods of one node are stopped": {
		story:  story{pods: []life{evicted, {name: "other", node: "a", stopped: 1, terminating: 1}, readyAt(13)}},
		events: []int{12}, a: []int{12},
	},
	"two nodes lose their pods at once": {
		story:  story{pods: []life{evicted, {name: "other", node: "b", stopped: 1, terminating: 1}, readyAt(31)}},
		events: []int{30}, a: []int{30}, b: []int{30},
	},
	"the replacement is stopped too": {
		story:  story{pods: []life{evicted, {name: "next", node: "b", created: 1, ready: 6, stopped: 10, terminating: 10}, readyAt(30)}},
		events: []int{5, 20}, a: []int{5}, b: []int{20},
	},
	"the replacement becomes Ready while its eviction is on its way": {
		story: story{pods: []life{
			evicted, {name: "next", node: "b", created: 1, sent: 5.5, ready: 6, stopped: 6.5, terminating: 6.5, spare: true}, readyAt(30),
		}},
		events: []int{5, 24}, a: []int{5}, b: []int{24},
	},
	"a new pod is stopped too before the first read, and another served throughout": {
		story: story{
			pods:       []life{evicted, {name: "next", node: "b", created: 1, ready: 6, stopped: 10, terminating: 10}, {name: "other", node: "c"}},
			unreadFrom: 0.5, unreadUntil: 40,
		},
	},
	"two pods stop with their VM": {
		story:  story{pods: []life{{name: "old", node: "a", stopped: 20}, {name: "other", node: "a", stopped: 20}, readyAt(45)}, nodeANotReady: 60},
		events: []int{25}, a: []int{25},
	},
	"a pod stops with its VM, and looks as if it runs": {
		story:  story{pods: []life{{name: "old", node: "a", stopped: 20, preStop: true}, readyAt(45)}, nodeANotReady: 60},
		events: []int{25}, a: []int{25},
	},
}

func TestAnOutageLastsFromTheLastServingPodUntilTheNextReadyOne(t *testing.T) {
	for name, c := range stories {
		t.Run(name, func(t *testing.T) {
			f := play(t, c.story, 0, -1)
			f.wantOutages(0, c.events, c.a, c.b)
			assert.Equal(t, "the workloads that are still watched", len(f.watching), 0)
		})
	}
}

func TestANewLeaderAtAnyPointReportsTheSameOutagesOnce(t *testing.T) {
	for name, c := range stories {
		t.Run(name, func(t *testing.T) {
			for second := 2.0; second < 55 && !t.Failed(); second++ {
				play(t, c.story, second, second).wantOutages(1, c.events, c.a, c.b)
				if t.Failed() {
					t.Logf("the leader changed at %v s", second)
				}
			}
		})
	}
}

func TestAnOutageThatEndsWhileThereIsNoLeaderIsMeasuredByThePodsTimestamps(t *testing.T) {
	for _, killedAt := range []float64{2, 25} {
		play(t, story{pods: []life{evicted, readyAt(31)}}, killedAt, 60).wantOutages(1, []int{30}, []int{30}, nil)
	}
}

func TestAPodWhosePreStopHookSleepsServesUntilThatEnds(t *testing.T) {
	slowToExit := withHook
	slowToExit.sleep = 4 * time.Second
	play(t, story{pods: []life{slowToExit, readyAt(8)}}, 0, 0).wantOutages(0, []int{3}, []int{3}, nil)
	play(t, story{pods: []life{slowToExit, readyAt(4.5)}}, 0, 0).wantOutages(0, nil, nil, nil)
}

// No pod shows when one that is gone stopped serving, so the figure is then too high, and never too low.
func TestAPreStopHookThatEndsWhileThereIsNoLeaderCountsFromItsLastRecord(t *testing.T) {
	long := withHook
	long.gone = 40
	play(t, story{pods: []life{long, readyAt(51)}}, 38, 60).wantOutages(0, []int{15}, []int{15}, nil)
}

func TestANewLeaderKnowsAStatefulSetsNextPodThatWasCreatedBeforeTheLastWasSeenToGo(t *testing.T) {
	last := life{name: "db-0", node: "a", stopped: 1, terminating: 1, gone: 5, preStop: true}
	next := life{name: "db-0", node: "c", created: 3.5, ready: 15}
	play(t, story{pods: []life{last, next}}, 8, 8).wantOutages(1, []int{10}, []int{10}, nil)
}

func TestOutagesThatWereNotSeenOrAreShortAreStillReported(t *testing.T) {
	next := life{name: "next", node: "b", created: 1, ready: 6, stopped: 10, terminating: 10, gone: 11}
	unread := story{pods: []life{evicted, next, readyAt(30)}, unreadFrom: 0.5, unreadUntil: 40}
	play(t, unread, 0, -1).wantOutages(0, []int{5, 20}, []int{5}, []int{20})
	play(t, story{pods: []life{evicted, readyAt(1.5)}}, 0, -1).wantOutages(0, []int{1}, []int{1}, nil)
}

func TestAStoppedPodThatStillLooksAsIfItRunsDoesNotHideTheNextPodsOutage(t *testing.T) {
	for _, spare := range []bool{false, true} {
		first := life{name: "old", node: "a", stopped: 1, terminating: 3, spare: spare}
		second := life{name: "other", node: "a", stopped: 2, terminating: 3}
		play(t, story{pods: []life{first, second, readyAt(14)}}, 0, -1).wantOutages(0, []int{12}, []int{12}, nil)
	}
}

func TestAPodWhoseVMIsNotDeletedAfterAllHasNoOutage(t *testing.T) {
	s := story{pods: []life{{name: "old", node: "a", stopped: 1}}, lasting: showsWithin.Seconds() + 5}
	play(t, s, 0, -1).wantOutages(0, nil, nil, nil)
}

func TestAWorkloadThatWasServedThroughoutHasNoOutage(t *testing.T) {
	for name, s := range map[string]story{
		"the deletion of the VM fails": {pods: []life{{name: "old", node: "a", stopped: 1, keepsRunning: 5}, readyAt(13)}},
		"another pod becomes Ready on the VM that still runs": {
			pods:    []life{{name: "old", node: "a", stopped: 1}, {name: "next", node: "a", created: 1, ready: 13}},
			lasting: showsWithin.Seconds() + 5,
		},
		"the other pod is stopped too before the first read, once a new one is Ready": {
			pods:       []life{evicted, readyAt(13), {name: "other", node: "b", stopped: 39, terminating: 41, spare: true}},
			unreadFrom: 0.5, unreadUntil: 40,
		},
	} {
		t.Run(name, func(t *testing.T) { play(t, s, 0, -1).wantOutages(0, nil, nil, nil) })
	}
}

func TestAWatchThatShowsAnotherPodOnlyAfterTheNodeHasGoneShowsNoOutage(t *testing.T) {
	late := life{name: "other", node: "c", created: 15, ready: -5}
	s := story{pods: []life{{name: "old", node: "a", stopped: 1, terminating: 20}, late}, nodeAGone: 3}
	play(t, s, 0, -1).wantOutages(0, nil, nil, nil)
}

func TestAPodThatTheWatchShowsAsReadyOnlyAfterItsEvictionServesDuringItsPreStopHook(t *testing.T) {
	late := life{name: "old", node: "a", created: 4, ready: -5, stopped: 1, terminating: 6, gone: 9.5, preStop: true}
	play(t, story{pods: []life{late, readyAt(14.5)}}, 0, -1).wantOutages(0, []int{5}, []int{5}, nil)
}

func TestAnOutageIsTakenOutOfTheOutcomeIfAnotherPodsVMIsNotDeletedAfterAll(t *testing.T) {
	other := life{name: "other", node: "b", stopped: 0.5, keepsRunning: 30}
	s := story{pods: []life{other, {name: "spare", node: "c", terminating: 1}, evicted, readyAt(13)}}
	play(t, s, 0, -1).wantOutages(0, []int{12}, nil, nil)
}

func TestANewLeaderThatStopsTheReplacementAgainKeepsTheFirstOutage(t *testing.T) {
	next := life{name: "next", node: "a", created: 1, ready: 6}
	f := newFixture(t)
	f.story = story{pods: []life{evicted, next}}
	f.Load(f.ledger)
	f.Expect(f.expected("a"))
	f.PodStopped("a", evicted.pod(), at(1))
	f.PodStopped("a", next.pod(), at(10))
	f.step()

	f.now = at(25)
	f.newLeader()
	f.PodStopped("a", next.pod(), f.now)
	_, _ = f.ObserveOutages(t.Context())
	events := f.eventsOf(fleet.ReasonWorkloadDown)
	if len(events) != 1 || events[0].Took != 5*time.Second {
		t.Errorf("want an outage of 5 s, got %+v", events)
	}
}

func TestAnOutageIsAmendedIfTheLeaderIsKilledBeforeTheLedgerHasItsOutcome(t *testing.T) {
	f := newFixture(t)
	f.story = story{pods: []life{evicted, readyAt(13)}}
	f.Load(f.ledger)
	f.Expect(f.expected("a"))
	f.PodStopped("a", evicted.pod(), at(1))
	f.step()
	f.now = at(5)
	f.Record(f.ended("a"))
	_, _ = f.UpdateHistory(t.Context())

	f.now = at(20)
	f.newLeader()
	f.Record(f.ended("a"))
	f.step()
	assert.Equal(t, "the seconds", f.storedOutcomes()[0].Outages()[0].Seconds, 12)
}

func TestAnOutageWhoseEndIsNotSeenSaysSo(t *testing.T) {
	for want, c := range map[string]struct {
		story
		killedAt, nextAt float64
	}{
		"had no Ready pod for at least 3600 s, and was not seen to recover": {story: story{lasting: 3610}, nextAt: -1},
		"may have had no Ready pod, for a time that could not be observed":  {story: story{lasting: 3610, unreadFrom: 0.5}, nextAt: -1},
		"may have had no Ready pod":                                         {story{scaledToZero: 30}, 25, 60},
	} {
		c.pods = []life{evicted}
		f := play(t, c.story, c.killedAt, c.nextAt)
		f.newLeader()
		events, row := f.eventsOf(fleet.ReasonWorkloadDown), f.storedOutcomes()[0]
		if len(events) != 1 || !strings.Contains(events[0].Message, want) || !strings.Contains(row.Message, want) || f.FollowsOutages() {
			t.Errorf("want %q once, got the events %+v and the row %+v", want, events, row)
		}
	}
}

func TestTheEndOfARetirementIsAWarningWhileItsOutageLasts(t *testing.T) {
	f := play(t, story{pods: []life{evicted}}, 0, -1)
	ended := f.eventsOf(fleet.ReasonEnded)
	if !ended[0].Warning || len(ended[0].Disruptions) != 1 || ended[1].Warning {
		t.Errorf("the events are %+v", ended)
	}
	assert.Equal(t, "the message", ended[0].Message, "Recycled. Deployment shop/web has not yet been seen with another Ready pod")

	f.now = f.now.Add(2 * keptFor)
	for i := range 2 * minKept {
		f.Record(f.ended(fmt.Sprint("n", i)))
	}
	f.step()
	if f.ledger.Recent[0].ID != "a" || f.ledger.Recent[1].ID == "b" {
		t.Errorf("the ledger's oldest outcomes are %s and %s, want only the one whose outage lasts", f.ledger.Recent[0].ID, f.ledger.Recent[1].ID)
	}
}

func TestARiskIsFollowedOnlyIfTheDrainDoesNotLiveToSayWhatBecameOfIt(t *testing.T) {
	risk := fleet.Disruption{Reason: fleet.ReasonWorkloadDown, Block: fleet.Block{Pod: "shop/old"}, Workload: web, Since: at(1)}
	for name, c := range map[string]struct {
		old  life
		then func(*fixture)
		want int
	}{
		"the drain goes on":                  {evicted, func(*fixture) {}, 0},
		"the drain abandons it":              {evicted, func(f *fixture) { f.Abandon("a") }, 12},
		"a new leader finds the pod gone":    {evicted, (*fixture).newLeader, 12},
		"a new leader finds that it runs on": {life{name: "old", node: "a"}, (*fixture).newLeader, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.story.pods, f.now = []life{c.old, readyAt(13)}, at(1)
			f.Load(f.ledger)
			f.Expect(f.expected("a", risk))
			f.now = at(5)
			f.Expect(f.expected("a", risk))
			f.step()
			c.then(f)
			assert.Equal(t, "the expected disruptions", f.Expected("a").Disruptions, nil)

			f.now = at(30)
			e := f.ended("a")
			f.Record(e)
			seconds := 0
			for _, d := range e.Disruptions {
				seconds += d.Seconds
			}
			if seconds != c.want || e.Warning != (c.want > 0) {
				t.Errorf("the result has %+v, want %d s", e.Disruptions, c.want)
			}
		})
	}
}

func TestANewLeaderPostsAnOutageThatTheLastOneDidNotLiveToPost(t *testing.T) {
	var posts []fleet.Event
	f := newFixture(t)
	f.Post = func(e fleet.Event) { posts = append(posts, e) }
	f.story.pods, f.now = []life{evicted, readyAt(13)}, at(30)
	f.Load(f.ledger)
	f.Expect(f.expected("a"))
	f.PodStopped("a", evicted.pod(), at(1))
	_, _ = f.ObserveOutages(t.Context())
	f.step()

	f.newLeader()
	first := f.eventsOf(fleet.ReasonWorkloadDown)[0]
	if len(posts) != 1 || posts[0].OutcomeID != first.OutcomeID || posts[0].Message != first.Message || posts[0].Node.Name != "a" {
		t.Fatalf("after the event %+v, the posts are %+v", first, posts)
	}
	posts[0].Posted()
	f.step()
	f.newLeader()
	assert.Equal(t, "the number of posts", len(posts), 1)
}

func TestThousandsOfOutagesLeaveSpaceInTheLedgerAndAllReachTheHistory(t *testing.T) {
	const nodes, workloads = 40, 110
	f := newFixture(t)
	f.Load(f.ledger)
	for n := range nodes {
		node := fmt.Sprint("n", n)
		f.Expect(f.expected(node))
		for i := range workloads {
			name := fmt.Sprint(node, "-", i)
			f.PodStopped(node, fleet.Pod{Namespace: "shop", Name: name, Workload: fleet.WorkloadID{Namespace: "shop", Kind: fleet.KindDeployment, Name: name}}, f.now)
		}
	}
	f.step()
	text, _ := fleet.EncodeLedger(f.ledger)
	isClean := func(o fleet.Expected) bool { return len(o.Disruptions) == 0 }
	if len(text) > ledgerSpace*11/10 || len(f.ledger.Open) != nodes || slices.ContainsFunc(f.ledger.Open, isClean) {
		t.Errorf("%d retirements take %d KiB, or one has no outage", len(f.ledger.Open), len(text)>>10)
	}

	for n := range nodes {
		f.Record(f.ended(fmt.Sprint("n", n)))
	}
	f.step()
	f.now = f.now.Add(followFor)
	_, _ = f.ObserveOutages(t.Context())
	f.step()
	for _, o := range f.shown().Outcomes {
		if len(o.Disruptions) != workloads || !o.Disruptions[workloads-1].EndUnknown || !strings.HasSuffix(o.Message, "lists all 110 outages") {
			t.Fatalf("%s has %d outages, and the message %q", o.Node, len(o.Disruptions), o.Message)
		}
	}
}

// endWithOutages ends retirements that have each stopped the pods of many workloads, which cannot be read.
func (f *fixture) endWithOutages(nodes, workloads int) {
	for n := range nodes {
		node := fmt.Sprint("n", n)
		for i := range workloads {
			name := fmt.Sprint(node, "-", i)
			f.PodStopped(node, fleet.Pod{Namespace: "shop", Name: name, Workload: fleet.WorkloadID{Namespace: "shop", Kind: fleet.KindDeployment, Name: name}}, f.now)
		}
		f.Record(f.ended(node))
	}
}

func TestANewLeaderKeepsTheOutagesInTheHistoryThatTheLedgerHadNoSpaceFor(t *testing.T) {
	const nodes, workloads = 20, 100
	f := newFixture(t)
	f.Load(f.ledger)
	f.endWithOutages(nodes, workloads)
	assert.Equal(t, "the error of the write", f.Flush(t.Context()), nil)
	f.newLeader()
	f.now = f.now.Add(followFor)
	_, _ = f.ObserveOutages(t.Context())
	assert.Equal(t, "the error of the write", f.Flush(t.Context()), nil)
	assert.Equal(t, "the rows", len(f.storedOutcomes()), nodes)
	for _, o := range slices.Concat(f.storedOutcomes(), f.shown().Outcomes) {
		if len(o.Disruptions) != workloads || !o.Disruptions[0].EndUnknown || !strings.HasSuffix(o.Message, "lists all 100 outages") {
			t.Fatalf("%s has %d outages, and the message %q", o.Node, len(o.Disruptions), o.Message)
		}
	}
}

func TestTheWorkOfEndingOutagesGrowsInProportionToTheirNumber(t *testing.T) {
	allocated := func(workloads int) uint64 {
		f := newFixture(t)
		f.endWithOutages(1, workloads)
		f.now = f.now.Add(followFor)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		events, _ := f.observe()
		runtime.ReadMemStats(&after)
		assert.Equal(t, "the events", len(events), workloads)
		return after.TotalAlloc - before.TotalAlloc
	}
	few, many := allocated(50), allocated(500)
	if many > 20*few {
		t.Errorf("50 outages allocate %d bytes, and 500 allocate %d", few, many)
	}
}
