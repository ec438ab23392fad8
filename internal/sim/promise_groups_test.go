package sim

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/windows"
)

// These checks are about SURGE, which changes the sizes of groups.
var (
	groupNeverShrinks      = newCheck("no group is made smaller than it was", describeAct)
	extraVMIsAllowed       = newCheck("a VM is added only with SURGE, and only to a managed pool", describeAct)
	extraVMIsStoredFirst   = newCheck("an extra VM is in the ledger before it is added", describeAct)
	oneExtraVMAtMost       = newCheck("a retirement gets at most one extra VM", describeAct)
	unusedExtraVMIsRetired = newCheck("a VM that has been extra for hours was cordoned", describeAddedVM,
		excuse[addedVM]{
			name:   "no long window has been open",
			reason: "An extra VM that has pods goes only in allowed time.",
			applies: func(s *testWorld, _ addedVM) bool {
				allowed := s.Settings.Default.Calendar.Spans(s.now.Add(-extraVMPatience/2), s.now)
				return !slices.ContainsFunc(allowed, func(w windows.Span) bool { return w.End.Sub(w.Start) >= time.Hour })
			},
		},
		excuse[addedVM]{
			name:    "someone else has cordoned it",
			reason:  "Such a node is left alone.",
			applies: func(s *testWorld, v addedVM) bool { return v.extra.node != nil && s.cordonedByOthers[v.extra.node.UID] },
		})
)

const extraVMPatience = 3 * time.Hour

// addedVM is the test's record of one AddVM.
type addedVM struct {
	old, extra *slot
	instance   string
	at         time.Time
}

func describeAddedVM(s *testWorld, v addedVM) string {
	return v.extra.name + " has been extra since " + v.at.Format(time.DateTime) + "\n" + s.tail("")
}

// open reports whether the group still has both VMs.
func (v addedVM) open() bool { return !v.old.removed && !v.extra.removed }

func (s *testWorld) isExtra(slot *slot) bool {
	return slices.ContainsFunc(s.surges, func(v addedVM) bool { return v.extra == slot && v.open() })
}

// initialSize is the size that a slot's group had when its pool was added.
func initialSize(of *slot) int {
	return count(of.pool.slots[:of.pool.Size], func(s *slot) bool { return s.zone == of.zone })
}

func (s *testWorld) checkGroupSize(a act) {
	if a.shrinks && a.slot.pool.MaxSize == 0 {
		groupNeverShrinks.expect(s, a, s.groups[a.slot.group()] > initialSize(a.slot))
	}
	if a.what != actAddVM {
		return
	}
	extraVMIsAllowed.expect(s, a, s.Settings.Default.Surge && a.slot.pool.Scope.Managed)
	i := slices.IndexFunc(s.ledger.Surges, func(r fleet.Surge) bool { return r.ExtraVM == a.slot.name })
	extraVMIsStoredFirst.expect(s, a, i >= 0)
	// The request does not say which node the VM is for.
	record := s.ledger.Surges[i]
	s.surges = slices.DeleteFunc(s.surges, func(v addedVM) bool { return v.extra == a.slot })
	oneExtraVMAtMost.expect(s, a, !slices.ContainsFunc(s.surges, func(v addedVM) bool { return v.instance == record.Instance && v.open() }))
	s.surges = append(s.surges, addedVM{s.slots[record.Node], a.slot, record.Instance, s.now})
}

func (s *testWorld) checkExtraVMsAreRetired() {
	for _, v := range s.surges {
		if s.now.Sub(v.at) >= extraVMPatience {
			unusedExtraVMIsRetired.expect(s, v, !v.open() || !s.lastCordon(v.extra).Before(v.at))
		}
	}
}
