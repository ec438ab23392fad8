package sim

import (
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// loneMember returns a world with two Spot nodes of this capacity. The first is past MAX_AGE and has the
// only pod of StatefulSet db, and the second has a pod of web. It also returns the time for which db is down.
func loneMember(t *testing.T, capacity int, webhook string) (*testWorld, *time.Duration) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.Settings.Default.MaxAge, s.Settings.Default.StartFirst = 12*time.Hour, true
	s.AddPool(Pool{Name: "n", Size: 2, Zones: []string{"a"}, Class: fleet.Spot, Scope: managed, Capacity: capacity})
	first := s.slots["n-1"]
	s.lives, first.node = s.lives[1:], nil
	s.startVM(first, s.now.Add(-12*time.Hour))
	s.register(first, first.vm.Started)
	db := named("db", web)
	db.Kind, db.Webhook = fleet.KindStatefulSet, webhook
	s.AddApp(db, "n-1")
	s.AddApp(web, "n-2")
	return s, s.outageOf("db")
}

// runUntilFirst runs until an act of one sort has happened, and then for a while longer.
func (s *testWorld) runUntilFirst(what string, then time.Duration) {
	for len(s.actsOf(what)) == 0 && s.now.Before(monday.Add(time.Hour)) {
		s.runTo(s.now.Sub(monday) + time.Second)
	}
	s.runTo(s.now.Sub(monday) + then)
}

// A pod of a negative priority in another pool makes the drain doubt the placeholder, which is right here.
func TestALastPodWhoseReplacementFindsNoRoomComesBackAndIsNotEvictedAgain(t *testing.T) {
	for name, meanwhile := range map[string]func(*testWorld){
		"undisturbed":             func(*testWorld) {},
		"with a change of leader": (*testWorld).crash,
	} {
		t.Run(name, func(t *testing.T) {
			s, outage := loneMember(t, 1, "")
			s.AddPool(Pool{Name: "other", Size: 1, Zones: []string{"a"}, Capacity: 1})
			filler := named("filler", web)
			filler.Pod.Priority = -1
			s.AddApp(filler, "other-1")
			s.runUntilFirst(actEvict, 30*time.Second)
			meanwhile(s)
			s.runTo(3 * time.Hour)
			if len(s.actsOf(actEvict)) != 1 || len(s.actsOf(actCordon)) < 2 || len(s.actsOf(actDeleteVM)) > 0 || *outage > 4*time.Minute {
				t.Errorf("db was down for %s\n%s", *outage, s.tail(""))
			}
		})
	}
}

func TestAPlaceholderThatIsPreemptedDuringTheDrainIsNoProofOfRoom(t *testing.T) {
	s, outage := loneMember(t, 3, "sidecars") // as a webhook's backend, db waits for the slow pod
	slow := named("slow", web)
	slow.Startup = time.Minute
	s.AddApp(slow, "n-1")
	s.runUntilFirst(actCordon, 20*time.Second)
	s.apps["web"].replicas = 2
	s.reconcile(s.apps["web"])
	s.runTo(12 * time.Minute)
	if s.wantEnded(fleet.Failed, true); *outage > 0 {
		t.Errorf("db was down for %s\n%s", *outage, s.tail(""))
	}
}

func TestALastPodWhoseEvictionFailsNeedsNewProofOfRoom(t *testing.T) {
	s, outage := loneMember(t, 2, "")
	s.chooseFault = func(r request) fault {
		if r.name != "evict pod" || s.apps["web"].replicas > 1 {
			return noFault
		}
		s.scale(s.apps["web"], 2) // its new pod takes the room that has just been freed
		return failure
	}
	s.runTo(12 * time.Minute)
	if s.wantEnded(fleet.Failed, true); *outage > 0 {
		t.Errorf("db was down for %s\n%s", *outage, s.tail(""))
	}
}

func TestALastPodWhoseQuotaAllowsNoCopyStaysIfThereIsNoRoom(t *testing.T) {
	s := pastMaxAge(t, 2, 1)
	limited := named("limited", web)
	limited.Quota = 1
	s.AddApp(limited, "n-1")
	s.AddApp(web, "n-2")
	s.edit(s.slots["n-1"], func(n *fleet.Node) { n.Request = fleet.Request{ID: "request", Now: true, At: s.now} })
	s.runTo(6 * time.Minute)
	if len(s.actsOf(actDetach)) == 0 || len(s.actsOf(actEvict)) > 0 {
		t.Errorf("the acts are %v\n%s", s.acts, s.tail(""))
	}
}
