package events

import (
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"node-recycler/internal/fleet"
)

type fixture struct {
	Recorder
	elapsed time.Duration
	events  []fleet.Event
}

func newFixture() *fixture {
	f := &fixture{}
	now := func() time.Time { return time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC).Add(f.elapsed) }
	f.Recorder = NewRecorder(now, func(e fleet.Event) { f.events = append(f.events, e) })
	return f
}

// passes returns those of the minutes at which check is true.
func (f *fixture) passes(check func() bool, minutes ...int) []int {
	return slices.DeleteFunc(minutes, func(minute int) bool {
		f.elapsed = time.Duration(minute) * time.Minute
		return !check()
	})
}

func wantMinutes(t *testing.T, got []int, want ...int) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("it warned at the minutes %v, want %v", got, want)
	}
}

func TestAWarningIsRepeatedOnceInEachPeriod(t *testing.T) {
	f := newFixture()
	warns := func() bool {
		f.events = nil
		f.Warn(Key{What: "problem"}, 90*time.Minute, nil, fleet.Event{})
		return len(f.events) == 1 && f.events[0].Warning
	}
	wantMinutes(t, f.passes(warns, 0, 1, 89, 90, 179, 180), 0, 90, 180)
}

func TestAProblemIsNewAgainOnlyAfterAnHourWithoutIt(t *testing.T) {
	f := newFixture()
	isNew := func() bool { return f.IsNew(Key{What: "problem"}) }
	wantMinutes(t, f.passes(isNew, 0, 50, 100, 150, 210), 0, 210)
}

func TestALastingProblemHasOneWarningHoweverSeldomItIsLookedAt(t *testing.T) {
	f, key := newFixture(), Key{What: "problem", Subject: "a"}
	begins := func() bool {
		problems := map[Key]time.Duration{key: 30 * time.Minute}
		if f.elapsed == 610*time.Minute || f.elapsed == 700*time.Minute {
			clear(problems)
		}
		return f.Begun(problems)[key]
	}
	wantMinutes(t, f.passes(begins, 0, 600, 610, 639, 690, 700, 730), 0, 730)
}

func TestRetriesOfOneNodeAreMarkedAsRepeats(t *testing.T) {
	f := newFixture()
	isFirst := func(node string) bool {
		f.Retrying(t.Context(), &fleet.Node{Name: node}, "evict", errors.New("down"))
		return !f.events[len(f.events)-1].Repeat
	}
	wantMinutes(t, f.passes(func() bool { return isFirst("a") }, 0, 1, 4, 5), 0, 5)
	if !isFirst("b") {
		t.Error("the first failure of another node is marked as a repeat")
	}
}

func TestAFailureOfAllNodesIsReportedOnceAMinute(t *testing.T) {
	f := newFixture()
	f.RetryingShared(t.Context(), nil, "store the plan", fleet.ErrConflict)
	for second := range 120 {
		f.elapsed = time.Duration(second) * time.Second
		f.RetryingShared(t.Context(), &fleet.Node{Name: strconv.Itoa(second)}, "store the plan", errors.New("down"))
	}
	if len(f.events) != 2 || f.events[0].Node.Name != "0" || f.events[1].Node.Name != "60" {
		t.Errorf("the events are %+v, want those of the nodes 0 and 60", f.events)
	}
}

func TestOldWarningsAreForgotten(t *testing.T) {
	f := newFixture()
	for hour := range 100 {
		f.elapsed = time.Duration(hour) * time.Hour
		f.IsNew(Key{Subject: strconv.Itoa(hour)})
	}
	if kept := len(f.filter.heldUntil); kept > 2 {
		t.Errorf("%d keys are kept, want at most 2", kept)
	}
}
