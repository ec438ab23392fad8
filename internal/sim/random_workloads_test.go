package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"node-recycler/internal/fleet"
)

// addRandomApps fills a pool's nodes, or leaves some room.
func (s *testWorld) addRandomApps(r, owners *rand.Rand, nodes []string, someTolerateCordon bool) {
	pool := s.slots[nodes[0]].pool
	places := slices.Repeat(nodes, pool.Capacity)
	r.Shuffle(len(places), func(i, j int) { places[i], places[j] = places[j], places[i] })
	for places = places[min(pick(r, 0, 0, 1, pool.Capacity), len(places)):]; len(places) > 0; {
		replicas := min(pick(r, 1, 1, 2, 2, 3, 5), len(places))
		spec := App{
			Name: pool.Name + "app" + strconv.Itoa(len(places)), Kind: pick(r, "", "", "", "", fleet.KindStatefulSet, otherKind), Local: r.IntN(6) == 0,
			Pod:     fleet.Pod{Grace: pick(r, 30*time.Second, 30*time.Second, 4*time.Minute), ToleratesCordon: someTolerateCordon && replicas > 1},
			Startup: pick(r, 10*time.Second, 10*time.Second, 2*time.Minute), Exit: pick(r, 2*time.Second, 25*time.Second, time.Hour),
			MinAvailable: pick(r, 0, 0, 0, 1, replicas-1, replicas-1),
		}
		s.AddApp(varied(owners, spec, replicas), places[:replicas]...)
		places = places[replicas:]
	}
}

// varied may give an app some of the less usual settings.
func varied(r *rand.Rand, a App, replicas int) App {
	a.Pod.Priority, a.PreStop = pick[int32](r, 0, 0, 0, 1000), r.IntN(3) == 0
	if a.MinAvailable == 0 && r.IntN(5) == 0 {
		a.MaxDisrupted = 1
	}
	if a.Kind != "" {
		return a
	}
	a.MinReady = pick(r, 0, 0, 0, 15*time.Second)
	switch r.IntN(10) {
	case 0:
		a.NoCopy = "it has a ReadWriteOnce volume"
	case 1:
		a.Strategy = &Strategy{MaxUnavailable: 1}
	case 2:
		a.Strategy = &Strategy{MaxUnavailable: 1, MaxSurge: 2}
	case 3:
		a.Quota = replicas
	case 4:
		a.Webhook = a.Name
	}
	return a
}

// addRandomJobs may keep a Job, or a pod with no controller, running somewhere in a pool during the faulty period.
func (s *testWorld) addRandomJobs(r *rand.Rand, pool *Pool) {
	var next func()
	next = func() {
		if s.now.After(monday.Add(faultyPeriod - 4*time.Hour)) {
			return
		}
		length := pick(r, 4*time.Minute, 20*time.Minute, 3*time.Hour)
		slot := pick(r, pool.slots...)
		if slot.takesPods() && slot.kubelet() && !slot.vm.deleting && s.used(slot) < max(pool.Capacity, 1) {
			pick(r, s.runJob, s.runJob, s.runBarePod)(slot, s.newID("batch"), length)
		}
		s.in(length, next)
	}
	if r.IntN(3) == 0 {
		next()
	}
}

// changeRandomApps has owners change their Deployments and StatefulSets in the middle of some drains.
func (s *testWorld) changeRandomApps(r *rand.Rand) {
	s.duringRetirements(r, pick(r, 0, 3, 10), func(slot *slot) {
		pods := slices.DeleteFunc(slices.Clone(slot.pods), func(p *pod) bool { return p.app == nil || !p.app.hasStrategy() || s.changing[p.app] })
		if len(pods) == 0 || s.now.Before(s.faults.outageUntil) {
			return
		}
		a := pick(r, pods...).app
		replicas, choice := a.replicas, r.IntN(5)
		s.Record(fleet.Event{Time: s.now, Node: slot.node, Message: fmt.Sprintf("(change %d of %s)", choice, a.Name)})
		switch choice {
		case 0:
			s.scale(a, 0)
		case 1:
			s.scale(a, replicas-1)
		case 2:
			s.scale(a, replicas+1)
		case 3:
			s.deleteApp(a)
		case 4:
			s.rollOut(a)
		}
		s.changing[a] = true
		s.in(pick(r, time.Minute, 30*time.Minute), func() {
			delete(s.changing, a)
			s.scale(a, replicas)
		})
	})
}
