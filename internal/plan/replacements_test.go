package plan

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"node-recycler/internal/fleet"
)

func TestWhatCountsAsAReplacement(t *testing.T) {
	s, now := settingsWith(t, "", ""), on("Mon 12:00")
	leaving := func(name string) *fleet.Node {
		n := node(name, on("Sun 12:10"))
		n.State.Retirement = &fleet.Retirement{Phase: fleet.Releasing}
		return n
	}
	with := func(n *fleet.Node, change func(*fleet.Node)) *fleet.Node { change(n); return n }
	peer := node("peer", now)
	for _, c := range []struct {
		name  string
		nodes []*fleet.Node
		open  []string
	}{
		{"nothing", nil, []string{"a", "b"}},
		{"a node that was there already", []*fleet.Node{node("old", on("Mon 11:00")), peer}, []string{"a", "b"}},
		{"one new node counts for one", []*fleet.Node{node("new", on("Mon 12:02"))}, []string{"b"}},
		{"two for two", []*fleet.Node{node("new1", now), node("new2", on("Mon 12:02"))}, nil},
		{"one that is not Ready", []*fleet.Node{with(node("new", on("Mon 12:02")), func(n *fleet.Node) { n.Ready = false })}, []string{"a", "b"}},
		{"one of the group in another zone", []*fleet.Node{with(node("new", on("Mon 12:02")), func(n *fleet.Node) { n.Zone = "z" })}, []string{"b"}},
		{"one of another group in the pool", []*fleet.Node{with(node("new", on("Mon 12:02")), func(n *fleet.Node) { n.State.VM.Group = "other" })}, []string{"a", "b"}},
		{"the old name on a new Node", []*fleet.Node{with(node("b", on("Mon 12:02")), func(n *fleet.Node) { n.UID, n.BootID = "2", "2" })}, []string{"a"}},
		{"the old Node with a new boot", []*fleet.Node{with(node("b", on("Sun 12:10")), func(n *fleet.Node) { n.BootID = "2" })}, []string{"a"}},
		{"the old Node, still showing Ready", []*fleet.Node{node("b", on("Sun 12:10"))}, []string{"a", "b"}},
		{"a new node while the old is still leaving", []*fleet.Node{leaving("a"), node("new", on("Mon 12:02"))}, []string{"a"}},
	} {
		records := []fleet.Replacement{s.ExpectReplacement(leaving("a"), nil, fleet.Snapshot{Nodes: []*fleet.Node{peer}}, 0, now), s.ExpectReplacement(leaving("b"), nil, fleet.Snapshot{Nodes: []*fleet.Node{peer}}, 0, now)}
		// Matching again must not let a node count twice.
		records = MatchReplacements(MatchReplacements(records, c.nodes), c.nodes)
		var open []string
		for _, r := range records {
			if r.By == "" {
				open = append(open, r.Node)
			}
		}
		if diff := cmp.Diff(c.open, open); diff != "" || open == nil && len(records) > 0 {
			t.Errorf("%s: %d records, open (-want +got):\n%s", c.name, len(records), diff)
		}
	}
}

func TestAGroupThatShrinksByOneDropsOneRecord(t *testing.T) {
	records := []fleet.Replacement{{Node: "a", Group: "g", Size: 5}, {Node: "b", Group: "g", Size: 5}, {Node: "c", Group: "other", Size: 5}}
	want := []fleet.Replacement{{Node: "b", Group: "g", Size: 4}, {Node: "c", Group: "other", Size: 5}}
	if diff := cmp.Diff(want, DropUnwanted(DropUnwanted(records, nil, "g", 4), nil, "g", 4)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAGroupThatShrinksKeepsTheRecordOfAReplacementThatHasComeUnderTheOldName(t *testing.T) {
	for _, c := range []struct {
		name, bootID   string
		retiring, kept bool
	}{
		{"the old boot", "old", false, false},
		{"a new boot", "new", false, true},
		{"a new boot, before the old retirement has ended", "new", true, true},
	} {
		n := node("a", on("Sun 12:10"))
		n.BootID = c.bootID
		if c.retiring {
			n.State.Retirement = &fleet.Retirement{Phase: fleet.Releasing}
		}
		records := []fleet.Replacement{{Node: "a", UID: n.UID, BootID: "old", Instance: n.State.VM.ID, Group: "g", Size: 5}}
		if kept := len(DropUnwanted(records, []*fleet.Node{n}, "g", 4)) > 0; kept != c.kept {
			t.Errorf("%s: the record is kept: %t", c.name, kept)
		}
	}
}

func TestTheTermsOfARetirement(t *testing.T) {
	mode := func(m OnDrainTimeout) change {
		return func(s *Settings, _ *fleet.Node) { s.Default.OnDrainTimeout = m }
	}
	type terms struct {
		Kind                       fleet.Kind
		Stop                       string
		Release, Force, CordonOnly bool
		Length                     time.Duration
	}
	const full, untilTheClose = 5 * time.Minute, 5*time.Minute + 30*time.Second
	alwaysOpen := func(s *Settings, _ *fleet.Node) { s.Default.Calendar = settingsWith(t, "", "").Default.Calendar }
	for _, c := range []struct {
		name, born, now string
		kind            fleet.Kind
		changes         []change
		want            terms
	}{
		{"the last attempt, far from the deadline", "Mon 10:00", "Mon 12:00", fleet.Expiry, nil, terms{Kind: fleet.Expiry, Release: true, Length: untilTheClose}},
		{"the window closes within FORCE_WITHIN", "Sun 13:02", "Mon 12:00", fleet.Expiry, nil, terms{Kind: fleet.Expiry, Release: true, Force: true, Length: untilTheClose}},
		{"FORCE_WITHIN=0", "Sun 12:03", "Mon 12:00", fleet.Expiry, []change{func(s *Settings, _ *fleet.Node) { s.Default.ForceWithin = 0 }},
			terms{Kind: fleet.Expiry, Release: true, Length: 3 * time.Minute}},
		{"another attempt fits", "Sun 12:12", "Mon 12:00", fleet.Expiry, []change{alwaysOpen}, terms{Kind: fleet.Expiry, Release: true, Length: full}},
		{"none fits", "Sun 12:11", "Mon 12:00", fleet.Expiry, []change{alwaysOpen}, terms{Kind: fleet.Expiry, Release: true, Force: true, Length: 10*time.Minute + 30*time.Second}},
		{"none fits any longer", "Sun 12:20", "Mon 12:14", fleet.Expiry, []change{alwaysOpen}, terms{Kind: fleet.Expiry, Release: true, Force: true, Length: 19*time.Minute + 30*time.Second}},
		{"other nodes need the budget", "Sun 12:40", "Mon 12:00", fleet.Expiry,
			[]change{alwaysOpen, func(_ *Settings, n *fleet.Node) { n.State.Retirement.Limit = on("Mon 12:08") }},
			terms{Kind: fleet.Expiry, Release: true, Force: true, Length: 8 * time.Minute}},
		{"a pod has left meanwhile", "Mon 10:00", "Mon 12:05", fleet.Expiry,
			[]change{alwaysOpen, func(_ *Settings, n *fleet.Node) { n.State.Retirement.Progressed = on("Mon 12:03") }},
			terms{Kind: fleet.Expiry, Release: true, Length: 8 * time.Minute}},
		{"a terminate hook that we hold", "Mon 10:00", "Mon 12:00", fleet.ASGLifecycle,
			[]change{noticed(fleet.ASGLifecycle, ""), func(_ *Settings, n *fleet.Node) { n.Notices[0].Seen = on("Mon 12:00") }},
			terms{Kind: fleet.ASGLifecycle, Force: true, Length: 20 * time.Minute}},
		{"with the time that it has", "Sun 12:03", "Mon 12:00", fleet.Expiry, nil, terms{Kind: fleet.Expiry, Release: true, Force: true, Length: 3 * time.Minute}},
		{"force", "Mon 10:00", "Mon 12:00", fleet.Expiry, []change{mode(Force)}, terms{Kind: fleet.Expiry, Release: true, Force: true, Length: full}},
		{"abort", "Sun 12:10", "Mon 12:00", fleet.Expiry, []change{mode(Abort)}, terms{Kind: fleet.Expiry, Release: true, Length: full}},
		{"a guess at the age does not force", "Sun 01:00", "Mon 12:00", fleet.Expiry, []change{func(_ *Settings, n *fleet.Node) { n.State.VM.Assumed = true }},
			terms{Kind: fleet.Expiry, Release: true, Length: full}},
		{"a closed window", "Mon 10:00", "Mon 12:06", fleet.Expiry, nil, terms{Stop: "the window has closed"}},
		{"which a request for now outlasts", "Mon 10:00", "Mon 12:06", fleet.Manual, []change{asked(true)}, terms{Kind: fleet.Manual, Release: true, Length: full}},
		{"a VM that has restarted under its id", "Mon 12:01", "Mon 12:02", fleet.Expiry, nil, terms{Stop: "the VM has restarted"}},
		{"a preemption that ends with a new boot", "Mon 10:00", "Mon 12:00", fleet.SpotITN,
			[]change{noticed(fleet.SpotITN, "Mon 12:00:30"), func(_ *Settings, n *fleet.Node) { n.Notices[0].BootID, n.BootID = "first", "second" }},
			terms{Stop: "the VM has restarted"}},
		{"a withdrawn request", "Mon 10:00", "Mon 12:00", fleet.Manual, nil, terms{Stop: "its notice has ended"}},
		{"a node that recovers", "Mon 10:00", "Mon 12:00", fleet.Unhealthy, nil, terms{Stop: "its notice has ended"}},
		{"a spot notice takes over", "Mon 10:00", "Mon 12:00", fleet.Expiry, []change{mode(Abort), noticed(fleet.SpotITN, "Mon 12:02")},
			terms{Kind: fleet.SpotITN, Force: true, Length: 2 * time.Minute}},
		{"a preemption just after 24 hours", "Sun 11:59:58", "Mon 12:00", fleet.SpotITN, []change{noticed(fleet.SpotITN, "Mon 12:00:30")},
			terms{Kind: fleet.SpotITN, Force: true, Length: 30 * time.Second}},
		{"an event on a managed node", "Mon 10:00", "Mon 12:00", fleet.ScheduledEvent, []change{noticed(fleet.ScheduledEvent, "Mon 15:00")},
			terms{Kind: fleet.ScheduledEvent, Release: true, Length: full}},
		{"an event on any other", "Mon 10:00", "Mon 12:00", fleet.ScheduledEvent, []change{unmanaged, noticed(fleet.ScheduledEvent, "Mon 15:00")},
			terms{Kind: fleet.ScheduledEvent, Length: full}},
		{"an event that is postponed", "Mon 10:00", "Mon 12:00", fleet.ScheduledEvent, []change{noticed(fleet.ScheduledEvent, "Fri 15:00")}, terms{Stop: "its notice has ended"}},
		{"CORDON_ONLY", "Mon 10:00", "Mon 12:00", fleet.ScheduledEvent,
			[]change{noticed(fleet.ScheduledEvent, "Mon 15:00"), func(s *Settings, _ *fleet.Node) { s.Notices.CordonOnly = true }},
			terms{Kind: fleet.ScheduledEvent, CordonOnly: true, Length: full}},
	} {
		s, n := settingsWith(t, "12:00-12:06", ""), node("n", on(c.born))
		n.Cordoned, n.State.Retirement = true, &fleet.Retirement{Phase: fleet.Draining, Kind: c.kind, Started: on("Mon 12:00"), For: on("Mon 15:00")}
		n.State.Owned.Cordon = true
		for _, change := range c.changes {
			change(s, n)
		}
		full := NewPlanner(s, false).cluster.Terms(n, fleet.Steering{}, on(c.now))
		got := terms{full.Notice.Kind, full.Stop.String(), full.Release, full.Force, full.CordonOnly, fleet.Earliest(full.Timeout, full.Deadline).Sub(full.Evict)}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", c.name, diff)
		}
	}
}

func TestATurnaroundDoesNotIncludeAnOutageOfTheController(t *testing.T) {
	for _, c := range []struct {
		name     string
		now      string
		settleBy time.Time
		want     []int64
	}{
		{"the moved pods are Ready at the first look", "Mon 12:08", time.Time{}, []int64{8 * 60}},
		{"the first look comes after an outage", "Mon 12:30", time.Time{}, nil},
		{"the outage begins during the wait for them", "Mon 12:30", on("Mon 12:13"), []int64{13 * 60}},
	} {
		ledger := fleet.Ledger{Replacements: []fleet.Replacement{
			{Node: "a", Pool: "p", By: "new", Started: on("Mon 12:00"), Since: on("Mon 12:05"), Due: on("Mon 12:20"), SettleBy: c.settleBy},
		}}
		RecordReplacements(&ledger, nil, on(c.now))
		if diff := cmp.Diff(c.want, ledger.Turnarounds["p"]); diff != "" {
			t.Errorf("%s (-want +got):\n%s", c.name, diff)
		}
	}
}

func TestTheStoredGroupSizeLeavesOutOnlyAnExtraVMThatTheGroupHas(t *testing.T) {
	for _, c := range []struct {
		name             string
		shrinks, hasNode bool
		want             int
	}{
		{"the deletion lowers the size", true, false, 2},
		{"the extra VM's own retirement lowers the size", false, true, 2},
		{"the group does not have the extra VM", false, false, 3},
	} {
		old, extra := node("a", on("Sun 12:10")), node("extra", on("Mon 11:50"))
		old.State.VM.Group, old.State.Retirement = "g", &fleet.Retirement{Kind: fleet.ScheduledEvent, Shrinks: c.shrinks}
		extra.ProviderID = "gce://project/zone/extra"
		var cluster fleet.Snapshot
		cluster.Ledger.Surges = []fleet.Surge{{Cloud: extra.Cloud(), Group: "g", Instance: old.State.VM.ID, ExtraVM: "extra"}}
		if c.hasNode {
			extra.State.VM.Group = "g"
			cluster.Nodes = []*fleet.Node{extra}
		}
		if got := settingsWith(t, "", "").ExpectReplacement(old, nil, cluster, 3, on("Mon 12:00")).Size; got != c.want {
			t.Errorf("%s: the size is %d, want %d", c.name, got, c.want)
		}
	}
}
