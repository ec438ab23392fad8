package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

const (
	// forecastEvery is how often the test reads the plan.
	forecastEvery = 20 * time.Minute
	// podsReadEvery is how often the controller reads the pods of a node whose start is near.
	podsReadEvery = 10 * time.Minute
	// forecastTolerance is how far a start may be from the one that the plan showed. It allows for ROOM_TIMEOUT.
	forecastTolerance = 15 * time.Minute
)

// These checks compare each start that the plan shows with what then happens, in a world without
// faults. A forecast counts until an operator next changes something.
var (
	startsNoEarlier = newCheck("a node starts at most 15 minutes before the plan showed", describeForecast,
		excuse[forecast]{
			name:    "CORDON_AHEAD has emptied it",
			reason:  "Such a node goes at once.",
			applies: func(s *testWorld, f forecast) bool { return s.Settings.Default.CordonAhead > 0 && f.cordon.empty },
		},
		excuse[forecast]{
			name:   "its pods need more than DRAIN_TIMEOUT",
			reason: "They are read only PREPARE_AHEAD or CORDON_AHEAD before the start, which then moves.",
			applies: func(s *testWorld, f forecast) bool {
				return f.cordon.slowPods && s.preferredTime(f.actual, f.start) <= max(s.Settings.Default.PrepareAhead, s.Settings.Default.CordonAhead)
			},
		},
		excuse[forecast]{
			name:   "its pods need more than DRAIN_TIMEOUT, and it was expected to wait for a budget",
			reason: "The earlier start puts it ahead of the nodes that it would have waited for.",
			applies: func(_ *testWorld, f forecast) bool {
				return f.cordon.slowPods && strings.Contains(f.note, "delayed: ") && strings.Contains(f.note, "budget")
			},
		},
		tookTurns, tookTurnsInRoll,
		excuse[forecast]{
			name:   "it was waiting for a soft hold or for a namespace, and has reached its last safe start",
			reason: "That moves with each retirement that is measured, and with the new starts of the other nodes that wait.",
			applies: func(s *testWorld, f forecast) bool {
				othersWent := slices.ContainsFunc(s.cordons, func(c cordon) bool {
					return c.vm != f.vm && c.at.After(f.shown.Add(-time.Hour)) && c.at.Before(f.actual)
				})
				return f.heldSoftly && f.cordon.nearDeadline && othersWent
			},
		},
		excuse[forecast]{
			name:   "its local volume had just been marked disposable",
			reason: "The claim is read again only every 2 minutes, so the plan could not know that yet.",
			applies: func(s *testWorld, f forecast) bool {
				return slices.ContainsFunc(s.localVolumes, func(v *localVolume) bool {
					return v.vm == f.vm.machine && f.shown.After(v.markedAt) && f.shown.Sub(v.markedAt) < 2*time.Minute
				})
			},
		},
		excuse[forecast]{
			name:   "it was held past its last window, and then spaced again",
			reason: "ON_MISSED_WINDOW=recycle gives it a new start, which keeps MIN_GAP from the others. The plan does not foresee that.",
			applies: func(s *testWorld, f forecast) bool {
				policy := &s.Settings.Default
				gaps := time.Duration(s.size(f.vm.slot.pool)-1) * policy.MinGap
				return f.heldUntil.After(f.shown) && !policy.Calendar.Allowed(f.actual) && f.start.Sub(f.actual) <= gaps
			},
		})
	startsNoLater = newCheck("a node starts at most 15 minutes after the plan showed", describeForecast,
		excuse[forecast]{
			name:   "it has a local volume, and its pods had not been read yet",
			reason: "They are read only PREPARE_AHEAD before the start.",
			applies: func(s *testWorld, f forecast) bool {
				hasVolume := slices.ContainsFunc(s.localVolumes, func(v *localVolume) bool { return v.vm == f.vm.machine })
				return hasVolume && f.start.Sub(f.shown) >= s.Settings.Default.PrepareAhead
			},
		},
		excuse[forecast]{
			name:    "CORDON_AHEAD had emptied it",
			reason:  "Its early start is given up if a pod comes, or if another node needs the budget.",
			applies: func(_ *testWorld, f forecast) bool { return f.emptiedAhead },
		},
		tookTurns, tookTurnsInRoll,
		excuse[forecast]{
			name:   "it was held, and the plan showed its first chance after that",
			reason: "A node that is held past its start may be planned again, as late as its deadline allows. The plan does not foresee that.",
			applies: func(s *testWorld, f forecast) bool {
				return f.heldUntil.After(f.shown) && !f.start.Before(f.heldUntil) && s.preferredTime(f.heldUntil, f.start) <= forecastTolerance
			},
		})
)

var tookTurns = excuse[forecast]{
	name:   "it took turns with other retirements",
	reason: "The plan only estimates how long each of them waits for room and uses the budget. So each may move the start by that much allowed time.",
	applies: func(s *testWorld, f forecast) bool {
		var others time.Duration
		for _, c := range s.cordonsAround(f) {
			others += s.longestTurnaround(c.vm.slot.pool)
			if s.Settings.Default.MakeRoom && f.actual.After(f.start) {
				others += s.Settings.Default.RoomTimeout
			}
		}
		return others > 0 && s.preferredTime(f.start, f.actual) <= forecastTolerance+others
	},
}

var tookTurnsInRoll = excuse[forecast]{
	name:   "it waited for the other nodes of a roll",
	reason: "The plan expects one attempt of the usual length for each of them. Each may move the start by its turnaround and the gap.",
	applies: func(s *testWorld, f forecast) bool {
		turn := f.gap + s.longestTurnaround(f.vm.slot.pool) + s.Settings.Default.RoomTimeout
		attempts := count(s.cordons, func(c cordon) bool {
			return c.vm != f.vm && c.vm.inRoll && c.at.After(f.shown.Add(-turn)) && c.at.Before(f.actual)
		})
		return f.gap > 0 && s.preferredTime(f.start, f.actual) <= forecastTolerance+time.Duration(max(attempts, f.othersInRoll))*turn
	},
}

// cordonsAround returns the starts of other VMs that were near the actual start. For a node
// that was late, it adds those since shortly before the start that the plan showed.
func (s *testWorld) cordonsAround(f forecast) []cordon {
	return slices.DeleteFunc(slices.Clone(s.cordons), func(c cordon) bool {
		near := func(t time.Time) bool { return s.preferredTime(c.at, t) <= 2*forecastTolerance }
		ahead := f.actual.After(f.start) && c.at.Before(f.actual) && (c.at.After(f.start) || near(f.start))
		return c.vm == f.vm || !ahead && !near(f.actual)
	})
}

// preferredTime returns the allowed time outside AVOID_HOURS between two times, in either order.
func (s *testWorld) preferredTime(a, b time.Time) time.Duration {
	policy := &s.Settings.Default
	return allowedTime(cmp.Or(policy.Preferred, policy.Calendar), fleet.Earliest(a, b), fleet.Latest(a, b))
}

// cordon is the start of one retirement.
type cordon struct {
	vm *seenVM
	at time.Time
	// empty means that the node had no pod to evict, and slowPods that its pods could need more than DRAIN_TIMEOUT.
	empty, slowPods bool
	// nearDeadline means that a soft hold could have kept it no longer.
	nearDeadline bool
}

// forecast is the start that the plan showed for a VM at one time.
type forecast struct {
	vm    *seenVM
	shown time.Time
	// start is the VM's deadline if the plan showed no start before that.
	start time.Time
	note  string
	// emptiedAhead means that the node was then cordoned ahead, and had no pod to evict.
	emptiedAhead bool
	// heldUntil is the end of the last pause or postponement that there was for it then.
	heldUntil time.Time
	// heldSoftly means that an alert or a soft pause was in force then, or that it ran a pod of a namespace that has hours.
	heldSoftly bool
	// gap is that of its request, and othersInRoll counts the other nodes whose request had one then.
	gap          time.Duration
	othersInRoll int

	// cordon is the start that followed, if there was one while the forecast counted.
	// actual is its time, or else the end of the wait for it.
	cordon cordon
	actual time.Time
}

func describeForecast(s *testWorld, f forecast) string {
	return fmt.Sprintf("at %s, the plan showed %s for %s (%s). It was waited for until %s\n%s", f.shown.Format(time.DateTime),
		f.start.Format(time.DateTime), f.vm.slot.name, f.note, f.actual.Format(time.DateTime), s.eventsUntil("", f.actual))
}

// watchForecast reads the plan again and again.
func (s *testWorld) watchForecast() {
	s.in(forecastEvery, func() {
		entries := s.Plan().Entries
		for _, e := range entries {
			slot, start := s.slots[e.Node.Name], cmp.Or(e.Start, e.Deadline)
			if vm := s.seen(slot); slot.hasOwnNode() && !vm.retiring && !s.isExtra(slot) && !start.IsZero() {
				s.forecasts = append(s.forecasts, forecast{
					vm: vm, shown: s.now, start: fleet.Latest(start, s.now), note: e.Note,
					emptiedAhead: slot.node.Cordoned && len(s.runningPods(slot)) == 0, heldUntil: s.heldUntil(slot),
					heldSoftly: s.alertsHold() || s.steering.Soft && s.holdsNow(s.steering) || len(s.namespacesOn(slot)) > 0,
					gap:        slot.node.Request.Gap, othersInRoll: count(entries, func(other plan.Entry) bool { return other.Node != e.Node && other.Node.Request.Gap > 0 }),
				})
			}
		}
		s.watchForecast()
	})
}

func (s *testWorld) heldUntil(slot *slot) time.Time {
	end := fleet.Latest(slot.node.Postponed.Until, s.steering.Until)
	for _, pause := range s.steering.Pools {
		if pause.Pool == slot.pool.Name {
			end = fleet.Latest(end, pause.Until)
		}
	}
	return end
}

func (s *testWorld) noteSurprise() { s.surprises = append(s.surprises, s.now) }

// noteSurpriseInPods is for a change that the controller finds only when it next reads a node's pods.
func (s *testWorld) noteSurpriseInPods() {
	s.noteSurprise()
	s.surprises = append(s.surprises, s.now.Add(podsReadEvery))
}

func (s *testWorld) checkForecasts() {
	for _, f := range s.forecasts {
		f.actual = fleet.Earliest(s.now, f.vm.life.End)
		for _, t := range s.surprises {
			if !t.Before(f.shown) {
				f.actual = fleet.Earliest(f.actual, t)
			}
		}
		i := slices.IndexFunc(s.cordons, func(c cordon) bool { return c.vm == f.vm && !c.at.Before(f.shown) && c.at.Before(f.actual) })
		if i >= 0 {
			f.cordon, f.actual = s.cordons[i], s.cordons[i].at
			startsNoEarlier.expect(s, f, f.start.Sub(f.actual) <= forecastTolerance)
		}
		if i >= 0 || f.actual.After(f.start) {
			startsNoLater.expect(s, f, f.actual.Sub(f.start) <= forecastTolerance)
		}
	}
}
