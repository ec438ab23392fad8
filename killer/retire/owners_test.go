package retire

import (
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/internal/testenv/assert"
	"node-recycler/killer/events"
	"node-recycler/windows"
)

// elevenInTokyo is when each test begins. PREPARE_AHEAD is one hour, so a start at noon is just near enough.
var elevenInTokyo = time.Date(2027, 3, 1, 2, 0, 0, 0, time.UTC)

// ownersTest is one leader's task for the node "a". Its times are minutes after elevenInTokyo.
type ownersTest struct {
	Nodes
	t      *testing.T
	latest *fleet.Node
	n      *node
	owners ownerNotices
	now    time.Time
	events []fleet.Event
}

func minutes(n int) time.Time { return elevenInTokyo.Add(time.Duration(n) * time.Minute) }

func newOwnersTest(t *testing.T, pods ...string) *ownersTest {
	calendar, err := windows.Parse("", "", "Asia/Tokyo")
	assert.NoError(t, err)
	o := &ownersTest{t: t, latest: &fleet.Node{Name: "a", UID: "a"}, now: elevenInTokyo}
	now := func() time.Time { return o.now }
	o.n = newNode(&Options{
		Settings: &plan.Settings{Default: plan.Policy{Calendar: calendar, PrepareAhead: time.Hour}}, Nodes: o, Now: now,
		Events: events.NewRecorder(now, func(e fleet.Event) { o.events = append(o.events, e) }),
	}, "a")
	o.read(pods...)
	return o
}

func (o *ownersTest) Node(string) *fleet.Node { return o.latest }

func (o *ownersTest) read(names ...string) {
	pods := []fleet.Pod{{Name: "terminating", Deletion: o.now}}
	for _, name := range names {
		pods = append(pods, fleet.Pod{Namespace: "shop", Name: name, UID: name})
	}
	o.owners.read(o.n, o.latest, pods, fleet.Workloads{})
}

func startsAt(minute int) plan.Entry {
	return plan.Entry{Kind: fleet.Expiry, Start: minutes(minute), Orders: plan.Orders{Announce: true}}
}

// step checks that each event of one step, written as "pod: message", begins with what is wanted.
func (o *ownersTest) step(minute int, order plan.Entry, want ...string) (wake time.Time) {
	o.t.Helper()
	before := len(o.events)
	o.now, o.n.orders.Entry = minutes(minute), order
	wake = o.owners.tell(o.n)
	var got []string
	for i, e := range o.events[before:] {
		text := e.Pod.Name + ": " + e.Message
		if i < len(want) && strings.HasPrefix(text, want[i]) {
			text = want[i]
		}
		got = append(got, text)
	}
	assert.Equal(o.t, "events at "+o.now.Format(time.TimeOnly), got, want)
	return wake
}

func (o *ownersTest) wantDifferentIDs() {
	o.t.Helper()
	ids := map[string]bool{}
	for _, e := range o.events {
		ids[e.ID] = true
	}
	assert.Equal(o.t, "different IDs", len(ids), len(o.events))
}

const (
	atNoon    = "This pod will be evicted at about Mon 1 Mar 12:00 JST. Its node a is retired then, because its VM is near its deadline or MAX_AGE. Its controller's"
	changedTo = "web: The plan has changed. This pod will be evicted at about Mon 1 Mar "
	postponed = "web: The plan has changed. The eviction of this pod at about Mon 1 Mar 12:00 JST is postponed or cancelled."
)

func TestEachPodIsToldOnceAlsoIfItArrivesLater(t *testing.T) {
	o := newOwnersTest(t, "web")
	o.step(0, plan.Entry{Start: minutes(120)})
	o.step(0, startsAt(60), "web: "+atNoon)
	o.read("web", "late")
	o.step(10, startsAt(60), "late: "+atNoon)
	o.read("web", "late")
	o.step(20, startsAt(75))
	o.step(30, startsAt(45))
	o.step(45, plan.Entry{Start: minutes(45), Orders: plan.Orders{StartNow: true}})
}

func TestLeadersWhoseForecastsDifferALittleUseTheSameID(t *testing.T) {
	idOf := func(forecast int) string {
		o, order := newOwnersTest(t, "web"), startsAt(forecast)
		order.Plan.Start = minutes(58)
		o.step(5, order, "web: This pod")
		return o.events[0].ID
	}
	assert.Equal(t, "the second leader's ID", idOf(63), idOf(58))
}

func TestAStartThatMovesFarIsToldAgainAlsoWhenItComesBack(t *testing.T) {
	o := newOwnersTest(t, "web")
	o.step(0, startsAt(60), "web: "+atNoon)
	o.step(5, startsAt(44), changedTo+"11:44 JST")
	o.step(10, startsAt(60), changedTo+"12:00 JST")
	requested := startsAt(60)
	requested.Kind = fleet.Manual
	o.step(15, requested)
	o.wantDifferentIDs()
}

func TestANodeThatIsOverdueIsNotToldAgainAndAgain(t *testing.T) {
	o := newOwnersTest(t, "web")
	o.step(0, startsAt(60), "web: "+atNoon)
	o.step(80, startsAt(82))
	o.step(100, startsAt(102))
	o.step(110, startsAt(140), changedTo+"13:20 JST")
}

func TestAStartThatIsHeldIsToldAsPostponedAndThenToldAgain(t *testing.T) {
	o := newOwnersTest(t, "web")
	o.step(0, startsAt(60), "web: "+atNoon)
	assert.Equal(t, "until when the task remembers it", o.step(20, plan.Entry{}, postponed), minutes(90))
	o.step(25, plan.Entry{})
	o.step(30, startsAt(60), changedTo+"12:00 JST")
	assert.Equal(t, "the next step, once the start is long past", o.step(90, plan.Entry{}, postponed), time.Time{})
	o.wantDifferentIDs()
}

func TestAStartThatSlipsJustOutOfPrepareAheadIsNotPostponed(t *testing.T) {
	o := newOwnersTest(t, "web")
	o.step(0, startsAt(60), "web: "+atNoon)
	assert.Equal(t, "when it looks again", o.step(1, plan.Entry{}), minutes(15))
	o.step(5, startsAt(65))
}

func TestThePodsOfANodeThatHasGoneAreToldNothing(t *testing.T) {
	o := newOwnersTest(t, "web")
	o.step(0, startsAt(60), "web: "+atNoon)
	o.latest = nil
	assert.Equal(t, "the next step", o.step(20, plan.Entry{}), time.Time{})
}
