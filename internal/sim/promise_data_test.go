package sim

import (
	"slices"
	"strings"

	"node-recycler/internal/fleet"
)

// These checks are about the promise to keep local volumes that are in use.
var (
	localDataIsKept = newCheck("a VM with a local volume in use is not deleted", describeAct,
		excuse[act]{
			name:   "its deadline is near",
			reason: "The cloud is about to destroy the data too.",
			applies: func(s *testWorld, a act) bool {
				deadline := s.deadline(a.slot)
				return !deadline.IsZero() && deadline.Sub(s.now) <= s.Settings.Default.ForceWithin
			},
		},
		excuse[act]{
			name:    "a repair, or recycle --force",
			reason:  "An operator has asked for that.",
			applies: func(s *testWorld, a act) bool { return s.needsRepair(a.slot) || a.slot.node.Request.Force },
		})
	dataLossIsReported = newCheck("the result of a deletion names the claims that it destroyed", func(s *testWorld, v *localVolume) string {
		return v.pod.Claims[0] + ": " + describeLife(s, v.vm.life)
	})
)

func (s *testWorld) checkLocalData(a act) {
	if a.what != actDeleteVM && a.what != actRemoveVM {
		return
	}
	for _, v := range s.localVolumes {
		if v.vm == a.slot.vm {
			v.deleted = !v.disposable
			localDataIsKept.expect(s, a, v.disposable)
		}
	}
}

func (s *testWorld) checkEachDataLossWasReported() {
	for _, v := range s.localVolumes {
		if !v.deleted || s.t.Failed() {
			continue
		}
		dataLossIsReported.expect(s, v, !slices.ContainsFunc(s.eventsOf(fleet.ReasonEnded), func(e fleet.Event) bool {
			o, _ := e.Outcome()
			return saysDeleted(o) && o.Instance == v.vm.ID && (!e.Warning || !strings.Contains(e.Message, v.pod.Claims[0]))
		}))
	}
}
