package sim

import (
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/windows"
)

const (
	day = 24 * time.Hour
	// maxWrites is far more than any test needs.
	maxWrites = 5000
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // a simulation allocates a lot and keeps little
	m.Run()
}

// monday is when every test starts.
var monday = time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)

var managed = fleet.Scope{Filtered: true, Managed: true}

// defaults are the documented default settings, with these hours.
func defaults(t testing.TB, whitelist, blacklist string) *plan.Settings {
	t.Helper()
	calendar, err := windows.Parse(whitelist, blacklist, "UTC")
	if err != nil {
		t.Fatal(err)
	}
	return &plan.Settings{
		Installation: "ops",
		Default: plan.Policy{
			Calendar: calendar, MinAge: 10 * time.Minute, SafetyMargin: 5 * time.Minute, MinGap: 30 * time.Minute,
			MaxUnavailable: plan.Share{Value: 10, Percent: true}, ReplacementTimeout: 15 * time.Minute,
			PrepareAhead: time.Hour, MakeRoom: true, StartFirst: true, RoomTimeout: 10 * time.Minute,
			DrainTimeout: 5 * time.Minute, OnDrainTimeout: plan.Auto, ForceWithin: time.Hour,
			ExcludeFromLoadBalancers: true, VolumeDetachTimeout: time.Minute,
			Repair: plan.RepairPolicy{After: 30 * time.Minute, MaxUnhealthy: plan.Share{Value: 20, Percent: true}},
		},
		Notices: plan.NoticePolicy{Spot: true, Scheduled: true, Lifecycle: true, HeartbeatInterval: time.Minute},
	}
}

// avoid sets AVOID_HOURS on a policy that has these hours.
func avoid(t testing.TB, policy *plan.Policy, whitelist, blacklist, avoided string) {
	t.Helper()
	policy.Preferred = defaults(t, whitelist, strings.TrimPrefix(blacklist+"; "+avoided, "; ")).Default.Calendar
}

// testWorld is a World in which any broken promise fails the test.
type testWorld struct {
	*World
	t      testing.TB
	events []fleet.Event
	acts   []timedAct
	writes int
	// chooseFault, if set, picks the fault for each request.
	chooseFault func(request) fault
	// downtime is how long a crashed controller takes to be replaced.
	downtime time.Duration
	observations
	tally tally
}

type timedAct struct {
	at    time.Duration // since monday
	what  string
	node  string
	pod   string
	grace time.Duration
}

func newTestWorld(t testing.TB, settings *plan.Settings, seed uint64) *testWorld {
	s := &testWorld{t: t, observations: newObservations(), tally: tally{}}
	s.World = New(Options{Settings: settings, Interval: 10 * time.Minute, Start: monday, Seed: seed, Record: func(e fleet.Event) {
		if e.Reason != fleet.ReasonSkipped {
			s.events = append(s.events, e)
		}
	}})
	s.faults.intercept, s.faults.published, s.faults.taken = s.send, s.noteNode, s.noteLoss
	s.faults.appChanged = s.noteApp
	s.faults.deletionAnswered = func(instance string) { s.answeredDeletions[instance] = true }
	s.keepOutcomes()
	s.faults.persist = func(state fleet.State) fleet.State {
		if s.writes++; s.writes > maxWrites {
			t.Fatalf("%s: so many writes are a loop: %+v %+v %+v\n%s", s.now, state.Plan, state.Retirement, state.FailedAttempt, s.tail(""))
		}
		text, err := fleet.EncodeState(state)
		if err == nil {
			state, err = fleet.DecodeState(text)
		}
		if err != nil {
			t.Fatal(err)
		}
		return state
	}
	s.faults.observe = func(a act) {
		s.checkAct(a)
		s.noteAct(a)
	}
	t.Cleanup(s.checkEachHarmWasReported)
	t.Cleanup(s.checkOutages)
	t.Cleanup(s.checkEachDataLossWasReported)
	return s
}

// pool adds preemptible nodes of an age.
func (s *testWorld) pool(size int, age time.Duration) []string {
	return s.AddPool(Pool{Name: "n", Size: size, Zones: []string{"a"}, Class: fleet.Preemptible, Scope: managed, Age: age})
}

// runTo lets the time pass until so long after monday's start.
func (s *testWorld) runTo(d time.Duration) {
	s.t.Helper()
	if err := s.RunUntil(s.t.Context(), monday.Add(d)); err != nil {
		s.t.Fatalf("%v\n%s", err, s.tail(""))
	}
}

func (s *testWorld) actsOf(what string) []timedAct {
	return slices.DeleteFunc(slices.Clone(s.acts), func(a timedAct) bool { return a.what != what })
}

func (s *testWorld) eventsOf(reason fleet.Reason) []fleet.Event {
	return slices.DeleteFunc(slices.Clone(s.events), func(e fleet.Event) bool { return e.Reason != reason })
}

func (s *testWorld) tail(node string) string { return s.eventsUntil(node, s.now) }

// eventsUntil returns the last events up to a time.
func (s *testWorld) eventsUntil(node string, end time.Time) string {
	lines := slices.DeleteFunc(s.eventLog(node), func(line string) bool { return line[:len(time.DateTime)] > end.Format(time.DateTime) })
	return strings.Join(lines[max(len(lines)-25, 0):], "\n")
}

// eventLog returns the events about a node, or with "" about anything.
func (s *testWorld) eventLog(node string) (lines []string) {
	for _, e := range s.events {
		if name := e.Pool; node == "" || e.Node == nil || e.Node.Name == node {
			if e.Node != nil {
				name = e.Node.Name
			}
			lines = append(lines, e.Time.Format(time.DateTime)+" "+name+" "+string(e.Kind)+" "+e.Message)
		}
	}
	return lines
}
