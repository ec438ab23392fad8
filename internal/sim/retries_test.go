package sim

import (
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

// A change to a node wakes its task even during a backoff. A write whose reply is lost
// is both a change and a failure, so it could be repeated without any pause.
func TestARequestThatKeepsFailingIsNotRepeatedWithoutAPause(t *testing.T) {
	// A forcing drain repeats an eviction every second. The rest allows for requests that are no retries.
	const mostInAMinute = 60 + 10
	for _, name := range []string{
		"get Node", "patch Node", "delete Node", "update ledger", "list pods", "list workloads", "list Services", "list attachments",
		"create placeholder", "delete placeholder", "evict pod", "get VM", "list VMs", "delete VM", "get operation", "get group",
	} {
		for how, f := range map[string]fault{"fails": failure, "gets no reply": lostReply} {
			t.Run(name+" "+how, func(t *testing.T) {
				s := newTestWorld(t, defaults(t, "", ""), 1)
				s.AddApp(web, s.fullPool(2, 1, due)[0])
				byMinute := map[time.Time]int{}
				s.chooseFault = func(r request) fault {
					if r.name != name {
						return noFault
					}
					byMinute[s.now.Truncate(time.Minute)]++
					return f
				}
				s.runTo(9 * time.Minute)
				if len(byMinute) == 0 {
					t.Errorf("the request was never made:\n%s", s.tail(""))
				}
				for minute, count := range byMinute {
					if count > mostInAMinute {
						t.Errorf("%d requests in the minute from %s:\n%s", count, minute, s.tail(""))
					}
				}
			})
		}
	}
}

// keepDoing calls interfere ten times a second, until a time.
func (s *testWorld) keepDoing(until time.Duration, interfere func()) {
	for after := time.Duration(0); after < until; after += 100 * time.Millisecond {
		s.At(monday.Add(after), interfere)
	}
}

func (s *testWorld) wantOneProblem(text string) {
	s.t.Helper()
	if problems := s.eventsOf(fleet.ReasonNodeProblem); len(problems) != 1 || !problems[0].Warning || !strings.Contains(problems[0].Message, text) {
		s.t.Errorf("want one warning with %q:\n%s", text, s.tail(""))
	}
}

func TestAPlaceholderThatKeepsBeingDeletedIsReplacedWithBackoffAndOneWarning(t *testing.T) {
	s := newTestWorld(t, defaults(t, "", ""), 1)
	s.AddApp(web, s.fullPool(2, 1, due-5*time.Minute)[0])
	created := 0
	s.chooseFault = func(r request) fault {
		if r.name == "create placeholder" {
			created++
		}
		return noFault
	}
	s.keepDoing(time.Minute, func() {
		if len(s.placeholders) > 0 {
			s.removePlaceholder(s.placeholders[0])
		}
	})
	s.runTo(time.Minute)
	// The first is replaced at once, and the others after 1, 2, 4, 8 and 16 seconds.
	if created != 7 {
		t.Errorf("%d placeholders were created in a minute", created)
	}
	s.runTo(20 * time.Minute)
	s.wantOneProblem("pod default/web")
	if len(s.eventsOf(fleet.ReasonRoomFound)) != 1 {
		t.Errorf("no room was found afterwards:\n%s", s.tail(""))
	}
	s.wantEnded(fleet.Recycled, false)
}

func TestATaintThatKeepsBeingRemovedIsAddedWithBackoffAndOneWarning(t *testing.T) {
	s := oldAndYoung(t)
	slot, removed := s.slots["n-01"], 0
	s.Settings.Default.PrepareAhead = 5 * time.Hour
	s.keepDoing(time.Minute, func() {
		if slot.node.Tainted {
			removed++
			s.edit(slot, func(n *fleet.Node) { n.Tainted = false })
		}
	})
	s.runTo(2 * time.Minute)
	// It is added after 0, 1, 3, 7, 15, 31 and 63 seconds.
	if removed != 6 || !slot.node.Tainted {
		t.Errorf("it was removed %d times, and the marks are now %+v", removed, slot.node.Marks)
	}
	s.wantOneProblem(fleet.SoftTaint)
}

func TestACordonThatKeepsBeingLiftedIsRepeatedWithBackoffWhileTheDrainGoesOn(t *testing.T) {
	s, slot := oneNode(t, "", time.Hour)
	s.urgent = map[string]bool{slot.vm.ID: true}
	s.place(slot, fleet.Pod{Name: "web", Grace: 30 * time.Second}, 10*time.Second)
	s.place(slot, fleet.Pod{Name: "dns", Grace: 30 * time.Second, Critical: true, Priority: systemCritical}, time.Minute)
	s.terminateWithHook(slot)
	s.keepDoing(20*time.Second, func() {
		if slot.node.Cordoned {
			s.edit(slot, func(n *fleet.Node) { n.Cordoned = false })
		}
	})
	s.runTo(35 * time.Second)
	var cordons []timedAct
	for _, seconds := range []int{0, 0, 1, 3, 7, 15, 31} {
		cordons = append(cordons, timedAct{at: time.Duration(seconds) * time.Second, what: actCordon})
	}
	s.want([]string{actCordon}, cordons...)
	s.want([]string{actEvict},
		timedAct{what: actEvict, pod: "web", grace: 30 * time.Second},
		timedAct{at: 10 * time.Second, what: actEvict, pod: "dns", grace: 30 * time.Second})
	s.wantOneProblem("uncordoning")
}
