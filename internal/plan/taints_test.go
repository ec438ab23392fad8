package plan

import (
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

func TestANodeWithAnExtraTaintCountsAsOut(t *testing.T) {
	const taint = "boot:NoSchedule"
	for name, c := range map[string]struct {
		change       func(s *Settings, due, peer *fleet.Node)
		goes, warned bool
	}{
		"a tainted peer":       {change: func(*Settings, *fleet.Node, *fleet.Node) {}, warned: true},
		"in another zone":      {change: func(_ *Settings, _, peer *fleet.Node) { peer.State.VM.Group = "other" }, warned: true},
		"that is starting":     {change: func(_ *Settings, _, peer *fleet.Node) { peer.State.VM.Started = on("Mon 11:58") }},
		"the same taint":       {change: func(_ *Settings, due, _ *fleet.Node) { due.Taints = []string{taint} }, goes: true},
		"a larger budget":      {change: func(s *Settings, _, _ *fleet.Node) { s.Default.MaxUnavailable = Share{Value: 2} }, goes: true},
		"recycle --now":        {change: func(_ *Settings, due, _ *fleet.Node) { due.Request.Now = true }, goes: true},
		"the deadline is near": {change: func(_ *Settings, due, _ *fleet.Node) { due.State.VM.Started = on("Sun 12:50") }, goes: true},
		"another group under POOL_LABEL": {goes: true, change: func(_ *Settings, due, peer *fleet.Node) {
			due.CustomPool, peer.CustomPool, peer.State.VM.Group = true, true, "other"
		}},
		"the same group under POOL_LABEL": {warned: true, change: func(_ *Settings, due, peer *fleet.Node) {
			due.CustomPool, peer.CustomPool = true, true
		}},
	} {
		s, due, peer := settingsWith(t, "", ""), node("due", on("Mon 01:00")), node("peer", on("Mon 02:00"))
		due.Request.ID, peer.Taints = "request", []string{taint}
		c.change(s, due, peer)
		res := planAt(s, on("Mon 12:00"), fleet.Ledger{}, due, peer)
		if goes := slices.Contains(going(res), "due"); goes != c.goes {
			t.Errorf("%s: goes = %t: %s", name, goes, res.Entries[0].Note)
		}
		if got := warned(res, fleet.ReasonNodeProblem); strings.Contains(got, "node peer has the taint "+taint) != c.warned {
			t.Errorf("%s: the warning is %q", name, got)
		}
		if risk := warned(res, fleet.ReasonNodeAtRisk); risk != "" {
			t.Errorf("%s: %s", name, risk)
		}
	}
}

func TestCordonAheadDoesNotCountOnATaintedNodeForNewPods(t *testing.T) {
	s, due, peer := settingsWith(t, "", ""), node("due", on("Sun 12:00")), node("peer", on("Mon 02:00"))
	s.Default.CordonAhead, peer.Taints = 3*time.Hour, []string{"boot:NoSchedule"}
	if e := planAt(s, on("Mon 10:00"), fleet.Ledger{}, due, peer).Entries[0]; e.Cordon || !e.KeptOpen {
		t.Errorf("Cordon is %t, and KeptOpen is %t", e.Cordon, e.KeptOpen)
	}
}

func TestCordonAheadKeepsANodeOpenIfTheRestOfItsZoneIsTainted(t *testing.T) {
	s, due, peer := settingsWith(t, "", ""), node("due", on("Sun 12:00")), node("peer", on("Mon 02:00"))
	s.Default.CordonAhead, peer.Taints = 3*time.Hour, []string{"boot:NoSchedule"}
	due.Zone, peer.Zone = "small", "small"
	entries := planAt(s, on("Mon 10:00"), fleet.Ledger{}, append(nodes(8, on("Mon 02:00"), 0), due, peer)...).Entries
	if e := entries[slices.IndexFunc(entries, func(e Entry) bool { return e.Node == due })]; e.Cordon || !e.KeptOpen {
		t.Errorf("Cordon is %t, and KeptOpen is %t", e.Cordon, e.KeptOpen)
	}
}

func TestTaintedNodesKeepToTheBudgetThemselves(t *testing.T) {
	pool := nodes(4, on("Mon 01:00"), 0)
	for _, n := range pool[1:] {
		n.Request.ID, n.Taints = "request", []string{"old:NoSchedule"}
	}
	if started := going(planAt(settingsWith(t, "", ""), on("Mon 12:00"), fleet.Ledger{}, pool...)); len(started) != 1 {
		t.Errorf("%v may start", started)
	}
}
