package history

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"node-recycler/internal/fleet"
)

var (
	born           = now.Add(-48 * time.Hour)
	ignoreInternal = cmpopts.IgnoreUnexported(PodTotals{}, TakenTotals{})
)

// row is an outcome of a preemptible VM in pool web. It begins when the VM has this age, and takes a minute.
func row(node string, kind fleet.Kind, result fleet.Result, age time.Duration, pods ...string) fleet.Outcome {
	o := fleet.Outcome{
		ID: fmt.Sprint(node, result, age), Node: node, Instance: "vm-" + node, Pool: "web", Kind: kind, Result: result, Pods: pods,
		Started: born.Add(age), Ended: born.Add(age + time.Minute), VMStarted: born, VMDeadline: born.Add(24 * time.Hour),
	}
	if result == fleet.Lost {
		o.Started, o.Ended = born, born.Add(age)
	}
	return o
}

// ofRelease020 leaves out what that release did not store.
func ofRelease020(o fleet.Outcome) fleet.Outcome {
	o.ID, o.Instance, o.VMStarted, o.VMDeadline = "", "", time.Time{}, time.Time{}
	return o
}

// ofNextVM moves an outcome to the VM that gets the node's name three hours after the first has started.
func ofNextVM(o fleet.Outcome) fleet.Outcome {
	const later = 3 * time.Hour
	o.ID, o.Instance = o.ID+"next", o.Instance+"next"
	o.Started, o.Ended, o.VMStarted, o.VMDeadline = o.Started.Add(later), o.Ended.Add(later), o.VMStarted.Add(later), o.VMDeadline.Add(later)
	return o
}

func with(o fleet.Outcome, disruptions ...fleet.Disruption) fleet.Outcome {
	o.Disruptions = disruptions
	return o
}

func harm(reason fleet.Reason, pod string) fleet.Disruption {
	return fleet.Disruption{Reason: reason, Block: fleet.Block{Pod: pod}}
}

// down is an outage of the StatefulSet shop/db.
func down(pod string, age time.Duration, seconds int) fleet.Disruption {
	d := harm(fleet.ReasonWorkloadDown, pod)
	d.Workload, d.Since, d.Seconds = fleet.WorkloadID{Namespace: "shop", Kind: fleet.KindStatefulSet, Name: "db"}, born.Add(age), seconds
	return d
}

func atAge(age time.Duration) *Ages {
	return &Ages{int(age.Seconds()), int(age.Seconds()), int(age.Seconds())}
}

func TestASummaryCountsNothingTwice(t *testing.T) {
	const hour, deadline = time.Hour, 24 * time.Hour
	overridden := harm(fleet.ReasonBudgetOverridden, "shop/db-0")
	for name, c := range map[string]struct {
		rows []fleet.Outcome
		want Totals
	}{
		"an attempt that is retried": {[]fleet.Outcome{
			with(row("a", fleet.Expiry, fleet.Failed, hour, "shop/db-0"), overridden),
			with(row("a", fleet.Expiry, fleet.Recycled, 2*hour, "shop/db-0", "shop/web"), overridden),
		}, Totals{NodesReplaced: 1, PodTotals: PodTotals{PodsMoved: 2, PDBOverrides: 1}}},
		"two VMs of one name": {[]fleet.Outcome{
			row("a", fleet.Expiry, fleet.Recycled, hour, "shop/db-0"), ofNextVM(row("a", fleet.Expiry, fleet.Recycled, hour, "shop/db-0")),
		}, Totals{NodesReplaced: 2, PodTotals: PodTotals{PodsMoved: 2}}},
		"an extra VM, which gets no replacement": {[]fleet.Outcome{row("a", fleet.ExtraVM, fleet.Recycled, hour)}, Totals{}},
		"a deleted VM with a pod that was not drained": {[]fleet.Outcome{
			with(row("a", fleet.Expiry, fleet.Undrained, hour, "shop/db-0", "shop/web"), harm(fleet.ReasonPodsNotDrained, "shop/web")),
		}, Totals{NodesReplaced: 1, PodTotals: PodTotals{PodsMoved: 1, PodsLost: 1}}},
		"an outage that two retirements share, and a second one": {[]fleet.Outcome{
			with(row("a", fleet.Expiry, fleet.Recycled, hour, "shop/db-0"), down("shop/db-0", hour, 0)),
			with(row("b", fleet.Expiry, fleet.Recycled, hour, "shop/db-1"), down("shop/db-1", hour, 12)),
			with(row("c", fleet.Expiry, fleet.Recycled, hour, "shop/db-2"), down("shop/db-2", hour, 12), down("shop/db-2", 2*hour, 30)),
		}, Totals{NodesReplaced: 3, PodTotals: PodTotals{PodsMoved: 3, WorkloadsDown: 1, Outages: 2, DownSeconds: 42}}},
		"an interruption that was drained and is also a loss": {[]fleet.Outcome{
			with(row("a", fleet.SpotITN, fleet.Drained, hour, "jobs/render"), harm(fleet.ReasonJobInterrupted, "jobs/render")),
			row("a", fleet.SpotITN, fleet.Lost, hour+2*time.Minute, "jobs/render", "jobs/late"),
		}, Totals{NodesTaken: TakenTotals{EarlyPreemptions: 1, Lost: 1, Ages: atAge(hour)}, PodTotals: PodTotals{PodsMoved: 1, PodsLost: 1, JobPodsCutShort: 1}}},
		"a loss that is reported before its drain has ended": {[]fleet.Outcome{
			row("a", fleet.SpotITN, fleet.Lost, hour), row("a", fleet.SpotITN, fleet.Vanished, hour-time.Second),
		}, Totals{NodesTaken: TakenTotals{EarlyPreemptions: 1, Lost: 1, Ages: atAge(hour)}}},
		"a loss that is reported after the next VM's first attempt": {[]fleet.Outcome{
			row("a", fleet.SpotITN, fleet.Drained, hour), ofNextVM(row("a", fleet.Manual, fleet.Failed, hour)), row("a", fleet.SpotITN, fleet.Lost, 5*hour),
		}, Totals{NodesTaken: TakenTotals{EarlyPreemptions: 1, Lost: 1, Ages: atAge(hour)}}},
		"a deadline with a notice and a loss, one with only a notice, and one with only a loss": {[]fleet.Outcome{
			row("a", fleet.SpotITN, fleet.Drained, deadline), row("a", fleet.Expiry, fleet.Lost, deadline+2*time.Minute),
			row("b", fleet.SpotITN, fleet.Drained, deadline-time.Minute), row("c", fleet.Expiry, fleet.Lost, deadline),
		}, Totals{NodesTaken: TakenTotals{MissedDeadlines: 3, Lost: 2}}},
		"early preemptions with and without a notice": {[]fleet.Outcome{
			row("a", fleet.SpotITN, fleet.Drained, hour), ofNextVM(row("a", "", fleet.Lost, 2*hour)),
			row("b", "", fleet.Lost, 4*hour), row("c", fleet.SpotITN, fleet.Drained, 9*hour),
		}, Totals{NodesTaken: TakenTotals{EarlyPreemptions: 4, Lost: 2, Ages: &Ages{3600, 3 * 3600, 9 * 3600}}}},
		"a scale-in, a notice that ended, and a drain after which the VM may run on": {[]fleet.Outcome{
			row("a", fleet.ASGLifecycle, fleet.Drained, hour), row("b", fleet.SpotITN, fleet.Cancelled, hour), row("c", fleet.Rebalance, fleet.Drained, hour),
		}, Totals{NodesTaken: TakenTotals{Other: 1}}},
		"rows of release 0.2.0": {[]fleet.Outcome{
			ofRelease020(row("a", fleet.SpotITN, fleet.Drained, hour, "shop/db-0")), ofRelease020(ofNextVM(row("a", "", fleet.Lost, hour, "shop/db-0"))),
			ofRelease020(row("b", fleet.SpotITN, fleet.Drained, deadline)), ofRelease020(row("b", fleet.Expiry, fleet.Lost, deadline+2*time.Minute)),
		}, Totals{NodesTaken: TakenTotals{EarlyPreemptions: 1, MissedDeadlines: 1, Unknown: 1, Lost: 2, Ages: atAge(hour)}, PodTotals: PodTotals{PodsMoved: 1, PodsLost: 1}}},
	} {
		s := History{}.With(c.rows...).Summarize(Query{}, now)
		if diff := cmp.Diff(c.want, s.Total, ignoreInternal); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
		if diff := cmp.Diff([]PoolTotals{{"web", c.want}}, s.Pools, ignoreInternal); diff != "" {
			t.Errorf("%s: the pool: %s", name, diff)
		}
	}
}

func TestASummaryCountsOnlyWhatItsQuerySelects(t *testing.T) {
	noPool := with(row("b", fleet.Manual, fleet.Recycled, 2*time.Hour, "shop/db-1"), down("shop/db-1", time.Hour, 12))
	noPool.Pool = ""
	h := History{}.With(
		with(row("a", fleet.Expiry, fleet.Recycled, time.Hour, "shop/db-0", "shop/db-backup-0", "bank/api"),
			down("shop/db-0", time.Hour, 12), harm(fleet.ReasonBudgetOverridden, "bank/api")),
		noPool,
	)
	for q, want := range map[Query]string{
		{}:                               "2 nodes, 4 pods, 12 s, 1 overrides, for []",
		{Pool: "web"}:                    "1 nodes, 3 pods, 12 s, 1 overrides, for [pool web]",
		{NoPool: true}:                   "1 nodes, 1 pods, 12 s, 0 overrides, for [nodes in no pool]",
		{Node: "b", Kind: fleet.Manual}:  "1 nodes, 1 pods, 12 s, 0 overrides, for [node b kind MANUAL]",
		{Since: born.Add(2 * time.Hour)}: "1 nodes, 1 pods, 12 s, 0 overrides, for []",
		{Pod: "shop/db"}:                 "2 nodes, 2 pods, 12 s, 0 overrides, for [the pods of shop/db]",
		{Pod: "bank/"}:                   "1 nodes, 1 pods, 0 s, 1 overrides, for [the pods of bank/]",
	} {
		s := h.Summarize(q, now)
		if got := fmt.Sprintf("%d nodes, %d pods, %d s, %d overrides, for %v", s.Total.NodesReplaced, s.Total.PodsMoved, s.Total.DownSeconds, s.Total.PDBOverrides, s.Only); got != want {
			t.Errorf("%+v: got %s, want %s", q, got, want)
		}
	}
	if pools := h.Summarize(Query{}, now).Pools; pools[0].DownSeconds+pools[1].DownSeconds != 12 {
		t.Errorf("the pools do not add up to the total: %+v", pools)
	}
}

func TestASummarySaysWhyItMayBeTooLow(t *testing.T) {
	changed := func(change func(*fleet.Outcome)) History {
		o := row("a", fleet.Expiry, fleet.Recycled, time.Hour, "shop/db-0")
		change(&o)
		return History{Outcomes: []fleet.Outcome{o}}
	}
	whole := changed(func(*fleet.Outcome) {})
	podsUnknown := changed(func(o *fleet.Outcome) { o.PodsUnknown = true })
	unended := down("shop/db-0", time.Hour, 3600)
	unended.EndUnknown = true
	for _, c := range []struct {
		History
		Query
		want string
	}{
		{whole, Query{}, ""},
		{History{}, Query{}, ""},
		{History{CutAt: now.Add(-MaxAge - time.Hour)}, Query{}, ""},
		{History{CutAt: born}, Query{Since: born.Add(time.Hour)}, ""},
		{podsUnknown, Query{Pool: "other"}, ""},
		{History{CutAt: born}, Query{}, "is cut at Sat 7 Mar 00:00 UTC"},
		{History{CutAt: now.Add(-MaxAge - time.Hour)}, Query{Since: now.AddDate(0, -1, 0)}, "is cut at"},
		{History{Problem: "denied"}, Query{}, "cannot be read: denied"},
		{whole, Query{Since: born}, "no row before Sat 7 Mar 01:01 UTC"},
		{podsUnknown, Query{}, "pods of 1 node are not known"},
		{podsUnknown, Query{Pod: "bank/api"}, "pods of 1 node are not known"},
		{changed(func(o *fleet.Outcome) { o.Result = fleet.Vanished }), Query{}, "For 1 pod, it is not known"},
		{changed(func(o *fleet.Outcome) { o.Result = fleet.Lost }), Query{}, "missing for 1 node that the cloud took undrained"},
		{changed(func(o *fleet.Outcome) { o.OutagesCut = true }), Query{}, "no space to store all the outages of 1 node"},
		{changed(func(o *fleet.Outcome) { *o = with(*o, down("shop/db-0", time.Hour, 0)) }), Query{}, "leave out 1 possible outage"},
		{changed(func(o *fleet.Outcome) { *o = with(*o, unended) }), Query{}, "The end of 1 outage was not observed"},
		{changed(func(o *fleet.Outcome) { o.Kind, o.Result = fleet.ScheduledEvent, fleet.Undrained }), Query{}, "whether the VM was deleted"},
		{changed(func(o *fleet.Outcome) { *o = ofRelease020(*o) }), Query{}, "Release 0.2.0 or earlier recorded 1 node"},
		{changed(func(o *fleet.Outcome) {
			for i := range fleet.MaxDisruptions {
				o.Disruptions = append(o.Disruptions, harm(fleet.ReasonJobInterrupted, fmt.Sprint("jobs/render-", i)))
			}
		}), Query{}, "only the first 10"},
	} {
		got := c.Summarize(c.Query, now).Incomplete
		if len(got) != min(len(c.want), 1) || !strings.Contains(strings.Join(got, ""), c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestASummarysPeriodBeginsNoEarlierThanTheHistory(t *testing.T) {
	rows := []fleet.Outcome{row("a", fleet.Expiry, fleet.Recycled, time.Hour)}
	for _, c := range []struct{ cut, since, want time.Time }{
		{want: rows[0].Ended},
		{since: born, want: rows[0].Ended},
		{cut: born, want: born},
		{cut: born, since: born.Add(-time.Hour), want: born},
		{cut: born, since: now.Add(-time.Hour), want: now.Add(-time.Hour)},
	} {
		if s := (History{Outcomes: rows, CutAt: c.cut}).Summarize(Query{Since: c.since}, now); !s.From.Equal(c.want) || !s.To.Equal(now) {
			t.Errorf("%+v: %s", c, s.Period(time.UTC))
		}
	}
}

func BenchmarkSummarizeAWeekOf100FullNodes(b *testing.B) {
	h := week(100, 110)
	for b.Loop() {
		h.Summarize(Query{}, now)
	}
}
