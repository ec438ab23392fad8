package sim

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// faultyPeriod is how long faults and operators disturb a random world.
const faultyPeriod = 2 * day

var calendars = [][2]string{
	{"", ""}, {"22:00 - 02:00", ""}, {"", "08:00 - 18:00"}, {"Mon-Fri 09:00-17:00", ""},
	{"02:30 - 03:30, 17:30 - 23:59", "00:00 - 01:30, 04:00 - 16:30"}, {"cron(0 */3 * * *) for 7m", ""},
	{"", "2026-03-03"}, {"06:00-06:20; Tue", "12:00-13:00"},
}

func pick[T any](r *rand.Rand, options ...T) T { return options[r.IntN(len(options))] }

// randomWorld returns the world of one seed, with everything scheduled that will disturb it.
func randomWorld(t *testing.T, seed uint64) (*testWorld, []*Pool) {
	// With several sources, a new kind of choice does not change all the others.
	r := rand.New(rand.NewPCG(seed, 1))
	extras := rand.New(rand.NewPCG(seed, 2))
	people := rand.New(rand.NewPCG(seed, 3))
	owners := rand.New(rand.NewPCG(seed, 4))
	hours := pick(r, calendars...)
	settings := defaults(t, hours[0], hours[1])
	policy := &settings.Default
	policy.MaxUnavailable = pick(r, plan.Share{Value: 1}, plan.Share{Value: 2}, plan.Share{Value: 34, Percent: true})
	policy.OnDrainTimeout = pick(r, plan.Auto, plan.Auto, plan.Force, plan.Abort)
	policy.MaxAge = pick(r, 0, 0, 7*time.Hour, 30*time.Hour)
	policy.MinGap = pick(r, 0, 30*time.Minute)
	policy.RecycleOnMissedWindow = r.IntN(6) == 0
	policy.LoadBalancerDelay = pick(r, 0, 20*time.Second)
	policy.Repair.Enabled = r.IntN(2) == 0
	policy.ForceWithin = pick(r, time.Hour, time.Hour, 10*time.Minute)
	policy.MakeRoom, policy.Surge, policy.StartFirst = r.IntN(5) > 0, r.IntN(2) == 0, r.IntN(4) > 0
	policy.CordonAhead, policy.RecycleOnMissedBudget = pick(r, 0, 0, 3*time.Hour), r.IntN(6) == 0
	settings.ClusterMaxUnavailable = pick(r, plan.Share{}, plan.Share{}, plan.Share{Value: 1})
	if r.IntN(5) == 0 {
		avoid(t, policy, hours[0], hours[1], pick(r, "Tue", "23:00-01:00, 10:00-12:00"))
	}

	s := newTestWorld(t, settings, seed)
	if *onlySeed != 0 {
		t.Cleanup(func() {
			t.Logf("%q, %+v, deleteOnly:%t lag:%s\n%s", hours, *policy, s.faults.deleteOnly, s.faults.lag, strings.Join(s.eventLog(""), "\n"))
		})
	}
	s.faults.deleteOnly = r.IntN(10) == 0
	var pools []*Pool
	for i := range 1 + r.IntN(2) {
		pool := Pool{
			Name: "p" + strconv.Itoa(i), Size: 1 + r.IntN(7), Zones: []string{"a", "b"}[:1+r.IntN(2)],
			Class: pick(r, fleet.Preemptible, fleet.Preemptible, fleet.Spot), Age: time.Duration(r.IntN(23*60)) * time.Minute,
			Scope: fleet.Scope{Filtered: true, Managed: r.IntN(8) > 0}, KeepsNodes: r.IntN(2) == 0,
			Capacity: pick(r, 0, 1, 2, 3),
		}
		if extras.IntN(2) == 0 {
			pool.Taints, pool.DaemonSets = []string{"spot=true:NoSchedule"}, []string{"logs", brokenDaemonSetName}
		}
		if pool.Capacity > 0 && r.IntN(3) == 0 {
			pool.MaxSize = 2*pool.Size + 1
		}
		names := s.AddPool(pool)
		s.addRandomApps(r, owners, names, people.IntN(4) == 0)
		pools = append(pools, s.slots[names[0]].pool)
	}
	s.faultless = r.IntN(4) == 0
	if s.faultless {
		s.watchForecast()
	} else {
		s.injectFaults(r, pools)
		s.breakTemplate(extras, pick(extras, pools...))
	}
	s.addRandomVolumes(extras, pools)
	s.addRandomHolds(people, pools)
	for _, pool := range pools {
		s.addRandomJobs(owners, pool)
	}
	s.changeRandomApps(owners)
	if soft := rand.New(rand.NewPCG(seed, 5)); soft.IntN(3) == 0 {
		s.addRandomSoftHolds(soft, pools)
	}
	return s, pools
}

// someTime returns a random part of the faulty period.
func someTime(r *rand.Rand) time.Duration { return time.Duration(r.Int64N(int64(faultyPeriod))) }

// breakTemplate may spoil a pool's template at a random time.
func (s *testWorld) breakTemplate(r *rand.Rand, pool *Pool) {
	f := pick(r, nodeProblems...)
	if r.IntN(3) == 0 && (f != brokenDaemonSet || len(pool.DaemonSets) > 0) {
		s.in(time.Duration(r.Int64N(int64(faultyPeriod/2))), func() { pool.problem = f })
	}
}

// addRandomVolumes may put local volumes on nodes at random times, and mark some as disposable later.
func (s *testWorld) addRandomVolumes(r *rand.Rand, pools []*Pool) {
	for range pick(r, 0, 0, 2, 6) {
		slot, markAfter := pick(r, pick(r, pools...).slots...), someTime(r)
		s.in(someTime(r), func() {
			if slot.takesPods() && slot.kubelet() && !slot.vm.deleting {
				v := s.addLocalVolume(slot)
				s.in(markAfter, func() { s.markDisposable(v) })
			}
		})
	}
}

// addRandomHolds may have an operator postpone nodes and pause pools. Each hold ends within the faulty period.
func (s *testWorld) addRandomHolds(r *rand.Rand, pools []*Pool) {
	hold := func(slot *slot) {
		end := s.now.Add(pick(r, 20*time.Minute, 3*time.Hour, 12*time.Hour)).Truncate(time.Second)
		switch {
		case end.After(monday.Add(faultyPeriod)), s.now.Before(s.faults.outageUntil), slot.node == nil:
		case r.IntN(3) == 0:
			s.pause(slot.pool.Name, end)
		default:
			s.postpone(slot, end)
		}
	}
	holds := pick(r, 0, 2, 6)
	if s.faultless {
		holds += 4 // only these worlds show what a hold does to the forecast
	}
	for range holds {
		slot := pick(r, pick(r, pools...).slots...)
		s.in(someTime(r), func() { hold(slot) })
	}
	s.duringRetirements(r, pick(r, 0, 0, 2), hold)
}
