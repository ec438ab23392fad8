package agent_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"node-recycler/internal/agent"
	"node-recycler/internal/fleet"
)

// machine is a Node and the feeds of its metadata server, on synctest's clock.
type machine struct {
	t      *testing.T
	health *agent.Health
	logs   *logtest.Hook
	stop   func() error

	mu       sync.Mutex
	node     fleet.Node
	stored   []fleet.Notice
	requests int            // of UpdateNotices
	priority fleet.Priority // of the last one
	hangOnce bool           // the next one never finishes
	err      error
	landed   bool // a write that fails takes effect all the same
	clouds   []string
	reports  map[string]func([]fleet.Notice, error)
}

func scenario(t *testing.T, run func(*testing.T, *machine)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		run(t, &machine{t: t, node: fleet.Node{Name: "n", ProviderID: "aws:///zone/i-0a", InstanceID: "i-0a", BootID: "first"}})
	})
}

func (m *machine) with(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

func (m *machine) GetNode(context.Context, string) (*fleet.Node, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n := m.node
	return &n, m.err
}

func (m *machine) UpdateNotices(ctx context.Context, node, annotation string, change func(*fleet.Node, []fleet.Notice) []fleet.Notice) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests++
	m.priority = fleet.PriorityOf(ctx)
	if m.hangOnce {
		m.hangOnce = false
		m.mu.Unlock()
		<-ctx.Done()
		m.mu.Lock()
		return ctx.Err()
	}
	if node != "n" || annotation != fleet.AgentNotices {
		m.t.Errorf("touched %s of node %s", annotation, node)
	}
	if m.err != nil && !m.landed {
		return m.err
	}
	n := m.node
	text, err := fleet.EncodeNotices(change(&n, m.stored))
	if err == nil {
		m.stored, err = fleet.DecodeNotices(text)
	}
	return errors.Join(err, m.err)
}

func (m *machine) feeds(cloud string) (feeds []fleet.Feed) {
	m.with(func() { m.clouds = append(m.clouds, cloud) })
	if cloud != "aws" {
		return nil
	}
	for _, name := range []string{"spot", "scheduled"} {
		feeds = append(feeds, fleet.Feed{Name: name, Watch: func(ctx context.Context, report func([]fleet.Notice, error)) {
			m.with(func() { m.reports[name] = report })
			<-ctx.Done()
		}})
	}
	return feeds
}

func (m *machine) start(dryRun bool) {
	var log *logrus.Logger
	log, m.logs = logtest.NewNullLogger()
	m.health, m.reports = &agent.Health{}, map[string]func([]fleet.Notice, error){}
	ctx, cancel := context.WithCancel(m.t.Context())
	done := make(chan error, 1)
	go func() {
		done <- agent.Run(ctx, agent.Options{Node: "n", Feeds: m.feeds, Store: m, Log: log, DryRun: dryRun, Health: m.health})
	}()
	m.stop = func() error {
		cancel()
		return <-done
	}
	synctest.Wait()
}

func (m *machine) restart(boot string) {
	if err := m.stop(); err != nil {
		m.t.Fatal(err)
	}
	pass(10 * time.Second)
	m.node.BootID = boot
	m.start(false)
}

func (m *machine) say(feed string, notices ...fleet.Notice) {
	m.reports[feed](notices, nil)
	synctest.Wait()
}

func (m *machine) fail(feed string) {
	m.reports[feed](nil, errors.New("the key is hidden"))
	synctest.Wait()
}

func (m *machine) want(notices ...fleet.Notice) {
	m.t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if diff := cmp.Diff(notices, m.stored); diff != "" && len(notices)+len(m.stored) > 0 {
		m.t.Fatalf("the Node's notices (-want +got):\n%s", diff)
	}
}

func (m *machine) logged(text string) int {
	return len(slices.DeleteFunc(m.logs.AllEntries(), func(e *logrus.Entry) bool { return !strings.Contains(e.Message, text) }))
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func spot() fleet.Notice {
	return fleet.Notice{ID: "spot", Kind: fleet.SpotITN, Deadline: time.Now().Add(2 * time.Minute), Ends: time.Now().Add(12 * time.Minute)}
}

func maintenance(in time.Duration) fleet.Notice {
	return fleet.Notice{ID: "scheduled/a", Kind: fleet.ScheduledEvent, Deadline: time.Now().Add(in), Ends: time.Now().Add(in + 6*time.Hour)}
}

func seenNow(c fleet.Notice, boot string) fleet.Notice {
	c.Seen, c.Instance, c.BootID = time.Now(), "i-0a", boot
	return c
}

func TestAChangeIsWrittenAtOnceAndNothingAtRest(t *testing.T) {
	scenario(t, func(t *testing.T, m *machine) {
		m.start(false)
		m.say("spot")
		if m.health.Err() == nil {
			t.Error("ready before every feed has answered")
		}
		for range 24 {
			m.say("spot")
			m.say("scheduled")
			pass(time.Hour)
		}
		if m.requests != 1 || m.health.Err() != nil {
			t.Errorf("a quiet day took %d requests; health: %v", m.requests, m.health.Err())
		}

		first := seenNow(spot(), "first")
		for range 5 {
			m.say("spot", spot())
			m.want(first)
			pass(time.Second)
		}
		m.say("spot")
		m.want()
		pass(time.Hour)
		if m.requests != 3 {
			t.Errorf("a notice that came and went took %d requests", m.requests-1)
		}
	})
}

func TestAMovedEventKeepsItsFirstSighting(t *testing.T) {
	scenario(t, func(_ *testing.T, m *machine) {
		m.start(false)
		want := seenNow(maintenance(time.Hour), "first")
		m.say("scheduled", maintenance(time.Hour))
		pass(time.Minute)
		later := maintenance(48 * time.Hour)
		m.say("scheduled", later)
		want.Deadline, want.Ends = later.Deadline, later.Ends
		m.want(want)
	})
}

func TestARestartDoesNotPutOffAWarningThatStatesNoTime(t *testing.T) {
	scenario(t, func(_ *testing.T, m *machine) {
		warning := func(in time.Duration) fleet.Notice {
			return fleet.Notice{ID: "scheduled", Kind: fleet.ScheduledEvent, Deadline: time.Now().Add(in)}
		}
		m.start(false)
		want := seenNow(warning(time.Hour), "first")
		m.say("scheduled", warning(time.Hour))
		pass(40 * time.Minute)
		m.restart("first")
		m.say("scheduled", warning(time.Hour))
		m.want(want)

		// An event that is put off by more than a warning's length has really moved.
		want.Deadline = warning(2 * time.Hour).Deadline
		m.say("scheduled", warning(2*time.Hour))
		m.want(want)
	})
}

func TestAFailingFeedKeepsItsNoticesAcrossARestart(t *testing.T) {
	scenario(t, func(t *testing.T, m *machine) {
		m.start(false)
		warning, event := seenNow(spot(), "first"), seenNow(maintenance(time.Hour), "first")
		m.say("spot", spot())
		m.say("scheduled", maintenance(time.Hour))
		m.fail("scheduled")
		m.want(warning, event)

		m.restart("first")
		m.say("spot", spot())
		for range 100 {
			m.fail("scheduled")
			pass(time.Second)
		}
		m.want(warning, event)
		if err := m.health.Err(); err == nil || err.Error() != "feed scheduled: the key is hidden" || m.logged("is failing") != 1 {
			t.Errorf("health is %v, logged %d times", err, m.logged("is failing"))
		}

		m.say("scheduled")
		m.want(warning)
		if m.health.Err() != nil || m.logged("No longer failing") != 1 {
			t.Errorf("after recovery, health is %v", m.health.Err())
		}
	})
}

func TestARebootEndsAllButMaintenanceThatIsStillToCome(t *testing.T) {
	scenario(t, func(t *testing.T, m *machine) {
		m.start(false)
		event := maintenance(time.Hour)
		first := seenNow(event, "first")
		m.say("spot", spot())
		m.say("scheduled", event)

		m.restart("second")
		m.want(first)
		second := seenNow(event, "second")
		m.say("scheduled", event)
		m.want(second)

		pass(time.Hour)
		m.restart("third")
		pass(time.Second)
		m.say("scheduled", event)
		if slices.ContainsFunc(m.stored, func(c fleet.Notice) bool { return c.Live(&m.node, time.Now()) }) {
			t.Errorf("the event that rebooted the machine would drain it again: %+v", m.stored)
		}
	})
}

func TestAStandingNoticeIsPutBack(t *testing.T) {
	scenario(t, func(_ *testing.T, m *machine) {
		m.start(false)
		event := maintenance(time.Hour)
		m.say("scheduled", event)
		m.with(func() { m.stored = nil })
		pass(time.Minute)
		m.want(seenNow(event, "first"))
	})
}

func TestAFailedWriteIsRetriedWithBackoff(t *testing.T) {
	scenario(t, func(t *testing.T, m *machine) {
		m.start(false)
		m.say("scheduled")
		m.with(func() { m.err = errors.New("timeout") })
		m.say("spot", spot())
		pass(time.Minute)
		if m.health.Err() == nil || m.requests < 10 || m.requests > 20 {
			t.Errorf("%d requests in a minute; health: %v", m.requests, m.health.Err())
		}

		// A write that seemed to fail must still be undone when the notice ends.
		m.with(func() { m.landed = true })
		pass(5 * time.Second)
		if len(m.stored) != 1 {
			t.Fatalf("stored %v", m.stored)
		}
		m.with(func() { m.err = nil })
		m.say("spot")
		m.want()
		if err := m.health.Err(); err != nil {
			t.Error(err)
		}
	})
}

func TestNoCloudIsAskedUntilTheNodeNamesOne(t *testing.T) {
	scenario(t, func(t *testing.T, m *machine) {
		m.node.ProviderID = ""
		m.start(false)
		pass(time.Minute)
		if err := m.health.Err(); len(m.clouds) != 0 || err == nil || !strings.Contains(err.Error(), "no providerID") {
			t.Errorf("asked %v; health: %v", m.clouds, err)
		}
		m.with(func() { m.node.ProviderID = "aws:///zone/i-0a" })
		pass(5 * time.Second)
		if !slices.Equal(m.clouds, []string{"aws"}) {
			t.Errorf("asked %v", m.clouds)
		}
	})
}

func TestWhatNoRetryWouldMendFailsAtTheStart(t *testing.T) {
	for want, spoil := range map[string]func(*machine){
		"set NODE_NAME":          func(m *machine) { m.err = fleet.ErrGone },
		"get and patch on nodes": func(m *machine) { m.err = fleet.ErrDenied },
		`providerID "kind://n"`:  func(m *machine) { m.node.ProviderID = "kind://n" },
	} {
		scenario(t, func(t *testing.T, m *machine) {
			spoil(m)
			m.start(false)
			if err := m.stop(); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		})
	}
}

func TestADryRunOnlyLogs(t *testing.T) {
	scenario(t, func(t *testing.T, m *machine) {
		m.start(true)
		m.say("spot", spot())
		pass(time.Hour)
		if lines := m.logged("Notice reported (dry run"); lines != 1 || m.requests != 0 {
			t.Errorf("logged %d times, and tried %d writes", lines, m.requests)
		}
	})
}

func TestTooManyEventsNeverCrowdOutAWarning(t *testing.T) {
	scenario(t, func(t *testing.T, m *machine) {
		m.start(false)
		var events []fleet.Notice
		for k := range 100 {
			c := maintenance(time.Second)
			c.ID = fmt.Sprint("scheduled/", k)
			events = append(events, c)
		}
		m.say("scheduled", events...)
		m.say("spot", spot())
		if len(m.stored) != fleet.MaxNotices || m.stored[0].ID != "spot" {
			t.Errorf("stored %d notices, first %+v", len(m.stored), m.stored[0])
		}
	})
}

func TestAnUrgentNoticeDoesNotWaitForASlowWriteOrASilentFeed(t *testing.T) {
	scenario(t, func(t *testing.T, m *machine) {
		m.hangOnce = true // the write at the start
		m.start(false)
		if m.priority != fleet.Normal {
			t.Errorf("a write without an urgent notice has priority %d", m.priority)
		}
		m.say("spot", spot())
		m.want(seenNow(spot(), "first"))
		if m.priority != fleet.Urgent || m.logged("is failing") != 0 {
			t.Errorf("the priority is %d, and %d failures were logged", m.priority, m.logged("is failing"))
		}
	})
}

func TestTheWriteOfAnUrgentNoticeIsNotCancelledByLaterReports(t *testing.T) {
	scenario(t, func(t *testing.T, m *machine) {
		m.start(false)
		m.with(func() { m.hangOnce, m.requests = true, 0 })
		for range 3 {
			m.say("spot", spot())
			m.say("scheduled", maintenance(time.Hour))
			pass(time.Second)
		}
		if m.requests != 1 {
			t.Errorf("the write was started %d times", m.requests)
		}
	})
}
