package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"node-recycler/internal/fleet"
)

// injectFaults schedules random faults for the faulty period.
func (s *testWorld) injectFaults(r *rand.Rand, pools []*Pool) {
	s.faults.lag = pick(r, 0, time.Second, 20*time.Second)
	s.downtime = pick(r, 0, 15*time.Second, 20*time.Minute)
	odds := pick(r, 8, 40, 1000)
	s.chooseFault = func(req request) fault {
		if r.IntN(odds) > 0 {
			return noFault
		}
		if req.write {
			return pick(r, failure, timeout, lostReply, lostReply, crashBefore, crashAfter)
		}
		return pick(r, failure, timeout)
	}
	s.duringRetirements(r, r.IntN(12), func(slot *slot) { s.disturb(r, slot) })
	for range r.IntN(20) {
		s.in(someTime(r), func() {
			s.disturb(r, pick(r, slices.DeleteFunc(slices.Clone(pick(r, pools...).slots), (*slot).vacant)...))
		})
	}
}

// duringRetirements calls disturb soon after a few of the controller's acts, because a random time seldom hits a retirement.
func (s *testWorld) duringRetirements(r *rand.Rand, times int, disturb func(*slot)) {
	observe := s.faults.observe
	s.faults.observe = func(a act) {
		observe(a)
		if times > 0 && s.now.Before(monday.Add(faultyPeriod-time.Hour)) && r.IntN(4) == 0 {
			times--
			s.in(time.Duration(r.IntN(40))*time.Second, func() { disturb(a.slot) })
		}
	}
}

func (s *testWorld) disturb(r *rand.Rand, slot *slot) {
	vm, n := slot.vm, slot.node
	if vm == nil || n == nil || vm.ID != n.InstanceID {
		return
	}
	minutes := func(most int) time.Duration { return time.Duration(1+r.IntN(most)) * time.Minute }
	choice := r.IntN(19)
	s.Record(fleet.Event{Time: s.now, Node: n, Message: "(disturbance " + strconv.Itoa(choice) + ")"})
	switch choice {
	case 0:
		s.urgent[vm.ID] = true
		s.Preempt(slot.name)
	case 1:
		s.reclaim(slot, vm, Preempted) // with no warning
	case 2:
		s.AddBlockedPod(slot.name, fmt.Sprint("guarded-", len(s.events)), "db", pick(r, time.Time{}, s.now.Add(minutes(24*60))))
	case 3:
		spec := pick(r, fleet.Pod{Protected: "do-not-disrupt"}, fleet.Pod{Critical: true, Priority: systemCritical}, fleet.Pod{StaysOnNode: true})
		spec.Name, spec.Grace = fmt.Sprint("odd-", len(s.events)), pick(r, time.Second, 7*day)
		s.addPod(slot, spec).exit = minutes(20)
	case 4:
		s.killKubelet(slot.name)
	case 5:
		s.outage(minutes(30))
	case 6:
		s.crash()
	case 7:
		if !s.faults.deleteOnly { // such a role takes an accepted deletion as done
			s.faults.failDeletions += 1 + r.IntN(3)
		}
	case 8:
		// An uncordon that is undone before the controller sees it leaves no trace.
		if !n.Cordoned && !n.Retiring() {
			s.cordonByHand(slot.name)
		} else if n.Retiring() && n.State.Retirement.Phase == fleet.Draining {
			delete(s.cordonedByOthers, n.UID)
			s.edit(slot, func(n *fleet.Node) { n.Cordoned = false })
		}
	case 9:
		if !s.now.Before(s.faults.outageUntil) {
			s.pause("", s.now.Add(minutes(120)))
		}
	case 10:
		s.ScheduleMaintenance(slot.name, s.now.Add(minutes(100)))
		s.noticed[vm.ID] = append(s.noticed[vm.ID], vm.Notices...)
	case 11:
		s.edit(slot, func(n *fleet.Node) { n.Request = fleet.Request{ID: s.newID("request"), Now: true, At: s.now} })
	case 12:
		slot.attachedUntil = s.now.Add(minutes(3))
	case 13:
		s.edit(slot, func(*fleet.Node) {}) // a heartbeat
	case 14:
		s.urgent[vm.ID] = true
		s.terminateWithHook(slot)
	case 15:
		// With a cordon, only a controller that has seen the state knows how far it had come.
		if !n.Cordoned && !s.faults.deleteOnly {
			s.removeState(slot)
		}
	case 16:
		s.faults.findings = []fleet.Finding{{Verdict: fleet.Failure, Subject: "rbac: delete nodes", Stops: fleet.ReleaseWork}}
		s.in(minutes(30), func() { s.faults.findings = nil })
	case 17:
		s.faults.stockOutUntil = s.now.Add(minutes(40))
	case 18:
		s.deleteNodeAndVM(slot)
	}
}
