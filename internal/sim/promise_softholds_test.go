package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// These checks are about the soft holds, and the hours of namespaces.
var (
	alertHolds = newCheck("no planned retirement starts while an alert fires or the alerts cannot be read", describeAct,
		deadlineIsNear, emptyExtraVM, extraVMOfRemovedVM)
	softPauseHolds = newCheck("no planned retirement starts in a soft pause", describeAct,
		deadlineIsNear, pauseNotSeen, emptyExtraVM, extraVMOfRemovedVM)
	gapHolds = newCheck("a node of a roll starts its gap after the last one was replaced", describeAct,
		deadlineIsNear, emptyExtraVM, extraVMOfRemovedVM)
)

var deadlineIsNear = excuse[act]{
	name:   "the node has reached its last safe start",
	reason: "Each node that has a deadline may need the budgets for the longest that a retirement can take, in allowed time.",
	applies: func(s *testWorld, a act) bool {
		policy, deadline := &s.Settings.Default, s.deadline(a.slot)
		if deadline.IsZero() {
			return false
		}
		needed := policy.SafetyMargin + s.longestDrain(a.slot)
		for _, other := range s.allSlots() {
			if s.seen(other) != nil && !s.deadline(other).IsZero() {
				// The nodes were planned MIN_GAP apart, and a hold may not be able to delay any of them.
				needed += max(policy.MinGap, policy.DrainTimeout+policy.ReplacementTimeout, 2*s.longestTurnaround(other.pool))
			}
		}
		return allowedTime(policy.Calendar, s.now, deadline) <= needed
	},
}

func (s *testWorld) checkSoftHolds(a act) {
	if a.what != actCordon || !s.isVoluntary(a.slot) {
		return
	}
	if s.Settings.Default.HoldAlerts != "" {
		alertHolds.expect(s, a, !s.alertsHold())
	}
	if s.steering.Soft {
		softPauseHolds.expect(s, a, !s.holdsNow(s.steering))
	}
	if gap := a.slot.node.Request.Gap; gap > 0 {
		gapHolds.expect(s, a, !slices.ContainsFunc(s.vms, func(vm *seenVM) bool { return vm.slot != a.slot && s.endedWithin(vm, gap) }))
	}
}

func (s *testWorld) alertsHold() bool {
	return len(s.alerts) > 0 || s.now.Before(s.faults.alertsDownUntil)
}

// endedWithin reports whether a VM of a roll is being retired, or was deleted so recently that a gap has not passed.
func (s *testWorld) endedWithin(vm *seenVM, gap time.Duration) bool {
	switch {
	case !vm.inRoll:
		return false
	case vm.life.Ending == Recycled:
		return s.now.Sub(vm.life.End) < gap
	}
	return vm.life.Ending == "" && vm.retiring && vm.slot.node != nil && vm.slot.node.Phase() == fleet.Draining && vm.slot.node.Request.Gap > 0
}

var teamHours = []string{"09:00-17:00", "Mon-Fri 07:00-23:00", "16:00-02:00", "00:00-06:00, 12:00-13:00", "Tue", "00:00-24:00", "at night"}

// addRandomSoftHolds has alerts fire, operators pause with --soft and ask for rolls, and teams annotate their namespaces.
// Each hold ends within the faulty period.
func (s *testWorld) addRandomSoftHolds(r *rand.Rand, pools []*Pool) {
	s.Settings.Default.HoldAlerts = `severity="critical"`
	hold := func(slot *slot) {
		end := fleet.Earliest(s.now.Add(pick(r, time.Minute, time.Hour, 6*time.Hour, 30*time.Hour)), monday.Add(faultyPeriod)).Truncate(time.Second)
		choice := r.IntN(5)
		if !end.After(s.now) || s.now.Before(s.faults.outageUntil) || slot.node == nil {
			return
		}
		s.Record(fleet.Event{Time: s.now, Node: slot.node, Message: fmt.Sprintf("(soft hold %d until %s)", choice, end.Format(time.DateTime))})
		s.noteSurpriseInAlerts()
		switch choice {
		case 0, 1:
			s.SetAlerts("DatabaseDown")
			s.At(end, func() { s.SetAlerts(); s.noteSurpriseInAlerts() })
		case 2:
			s.faults.alertsDownUntil = end
			s.At(end, s.noteSurpriseInAlerts)
		case 3:
			s.steer(s.steering.With(fleet.Steering{Paused: true, Soft: true, At: s.now, Until: end}))
		case 4:
			s.roll(slot.pool, pick(r, time.Minute, 20*time.Minute))
		}
	}
	for range pick(r, 2, 5) {
		slot := pick(r, pick(r, pools...).slots...)
		s.in(someTime(r), func() { hold(slot) })
	}
	s.duringRetirements(r, pick(r, 0, 2), hold)
	for range pick(r, 0, 3, 6) {
		namespace, rules := pick(r, teams...), pick(r, teamHours...)
		s.in(pick(r, 0, someTime(r)), func() { s.SetAvoidHours(namespace, rules); s.noteSurprise() })
	}
	// No plan can foresee which namespaces a node will run.
	s.faults.namespacesChanged = s.noteSurprise
}

var teams = []string{"default", "shop", "search"}

// roll asks for each node of a pool that has no request yet.
func (s *testWorld) roll(pool *Pool, gap time.Duration) {
	for _, slot := range pool.slots {
		if slot.hasOwnNode() && pool.Scope.Managed && slot.node.Request.ID == "" && !slot.node.Retiring() {
			s.recycle(slot, fleet.Request{Roll: true, Gap: gap})
		}
	}
}

// noteSurpriseInAlerts is for a change that the controller finds only when it next asks.
func (s *testWorld) noteSurpriseInAlerts() {
	s.noteSurprise()
	s.surprises = append(s.surprises, s.now.Add(time.Minute))
}

// TestPromisesOfSoftHolds plays each world twice. If it loses no node without soft holds, it must lose none with them.
func TestPromisesOfSoftHolds(t *testing.T) {
	// In the first two, a node is held past its window. In the others, a node that can wait is due just before one that cannot.
	compared, worlds := 0, []uint64{110, 423, 222, 990}
	for seed := range *seeds / 10 {
		worlds = append(worlds, seed+1)
	}
	if *onlySeed != 0 {
		worlds = []uint64{*onlySeed}
	}
	for _, seed := range slices.Compact(slices.Sorted(slices.Values(worlds))) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			if playCalmWorld(t, seed, false).Report().Expired > 0 {
				return
			}
			compared++
			s := playCalmWorld(t, seed, true)
			for _, life := range s.Report().Lives {
				if life.Ending == Expired {
					t.Fatalf("with %s to boot and %+v: %s", s.Boot, s.Settings.Default, describeLife(s, &life))
				}
			}
		})
	}
	if t.Logf("compared %d worlds", compared); *onlySeed == 0 && compared < len(worlds)/2 {
		t.Error("too few worlds lose no node without soft holds")
	}
}

// playCalmWorld plays a world with no faults, whose VMs may take nearly REPLACEMENT_TIMEOUT to boot.
func playCalmWorld(t *testing.T, seed uint64, withSoftHolds bool) *testWorld {
	r := rand.New(rand.NewPCG(seed, 6))
	hours := pick(r, calendars[0], calendars[0], calendars[1], calendars[2], calendars[4])
	settings := defaults(t, hours[0], hours[1])
	policy := &settings.Default
	policy.MaxUnavailable, policy.MaxAge = pick(r, plan.Share{Value: 1}, plan.Share{Value: 25, Percent: true}), pick(r, 0, 0, 7*time.Hour, 16*time.Hour)
	if r.IntN(4) == 0 {
		avoid(t, policy, hours[0], hours[1], "23:00-01:00, 10:00-12:00")
	}
	s := newTestWorld(t, settings, seed)
	s.Boot = pick(r, 2*time.Minute, 5*time.Minute, 12*time.Minute)
	var pools []*Pool
	for i := range 1 + r.IntN(2) {
		size, age := 1+r.IntN(10), time.Duration(r.IntN(18*60))*time.Minute
		names := s.AddPool(Pool{Name: "p" + strconv.Itoa(i), Size: size, Zones: []string{"a", "b"}, Class: fleet.Preemptible, Scope: managed, Age: age, Capacity: 3, MaxSize: size + 1})
		for j, name := range names {
			s.AddApp(App{Name: name + "app", Pod: fleet.Pod{Namespace: teams[j%len(teams)], Grace: 30 * time.Second}, Startup: 20 * time.Second, Exit: 10 * time.Second}, name)
		}
		pools = append(pools, s.slots[names[0]].pool)
	}
	if withSoftHolds {
		s.addRandomSoftHolds(r, pools)
		if r.IntN(3) == 0 { // the first retirements have not been measured yet
			s.SetAlerts("AlwaysFiring")
		}
	}
	if *onlySeed != 0 {
		t.Cleanup(func() { t.Logf("%q, %+v\n%s", hours, *policy, strings.Join(s.eventLog(""), "\n")) })
	}
	s.runTo(faultyPeriod + 12*time.Hour)
	return s
}
