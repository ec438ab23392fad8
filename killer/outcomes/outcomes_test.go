package outcomes

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/killer/events"
)

// fixture is a Writer, and the cluster that it writes to.
type fixture struct {
	*Writer
	t          *testing.T
	now        time.Time
	ledger     fleet.Ledger
	history    []byte
	historyErr error
	warnings   []string
	events     []fleet.Event
	story      story
	watching   []fleet.WorkloadID
}

var start = time.Date(2026, 3, 9, 0, 0, 0, 0, time.UTC)

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, now: start}
	f.Writer = f.newWriter(nil)
	return f
}

func (f *fixture) newWriter(post func(fleet.Event)) *Writer {
	now := func() time.Time { return f.now }
	sink := func(e fleet.Event) {
		f.Record(&e)
		f.events, f.warnings = append(f.events, e), append(f.warnings, e.Message)
	}
	return &Writer{Cluster: cluster{f}, Post: post, Now: now, Changed: func() {}, Events: events.NewRecorder(now, sink)}
}

// newLeader replaces the Writer with one that knows only what is stored.
func (f *fixture) newLeader() {
	f.Writer = f.newWriter(f.Post)
	f.Load(f.ledger)
}

type cluster struct{ *fixture }

func (c cluster) Ledger() fleet.Ledger { return c.ledger }

func (c cluster) UpdateLedger(_ context.Context, change func(*fleet.Ledger)) error {
	change(&c.ledger)
	return nil
}

func (c cluster) ReadHistory(context.Context) ([]byte, error) { return c.history, c.historyErr }

func (c cluster) UpdateHistory(_ context.Context, change func([]byte) ([]byte, error)) error {
	if c.historyErr != nil {
		return c.historyErr
	}
	data, err := change(c.history)
	if err == nil {
		c.history = data
	}
	return err
}

// ended returns the event that ends the retirement of a node with 110 pods.
func (f *fixture) ended(node string) *fleet.Event {
	e := &fleet.Event{Reason: fleet.ReasonEnded, OutcomeID: node, Node: &fleet.Node{Name: node}, Result: fleet.Recycled, Time: f.now}
	for i := range 110 {
		e.Pods = append(e.Pods, fmt.Sprintf("team-%d/service-checkout-7d9c6f5b8d-%s", i, node))
	}
	return e
}

// step runs both of the writer's tasks once.
func (f *fixture) step() {
	_, _ = f.UpdateLedger(f.t.Context())
	_, _ = f.UpdateHistory(f.t.Context())
}

func (f *fixture) shown() history.History {
	return history.Read(f.t.Context(), cluster{f}, f.ledger.Recent)
}

func TestHundredsOfRetirementsAtOnceLeaveSpaceInTheLedgerAndAllReachTheHistoryWhole(t *testing.T) {
	f := newFixture(t)
	f.Load(f.ledger)
	f.Record(f.ended("first"))
	f.step() // the next write of the history is not due for a while

	for i := range 500 {
		o, _ := f.ended(fmt.Sprint("n", i)).Outcome()
		f.Expect(fleet.Expected{Outcome: o})
	}
	f.step()
	text, _ := fleet.EncodeLedger(f.ledger)
	withoutPods := func(o fleet.Expected) bool { return len(o.Pods) == 0 && !o.PodsUnknown }
	if len(text) > ledgerSpace*11/10 || len(f.ledger.Open) != 500 || slices.ContainsFunc(f.ledger.Open, withoutPods) {
		t.Errorf("%d retirements take %d KiB, or one has no pods and does not say so", len(f.ledger.Open), len(text)>>10)
	}

	for i := range 500 {
		f.Record(f.ended(fmt.Sprint("n", i)))
	}
	f.step()
	got := f.shown().Outcomes
	if len(got) != 501 || slices.ContainsFunc(got, func(o fleet.Outcome) bool { return len(o.Pods) != 110 }) {
		t.Errorf("the history has %d retirements, or one lacks pods", len(got))
	}
	// "recycle --wait" reads them from the ledger.
	if len(f.ledger.Recent) != 501 {
		t.Errorf("the ledger has %d retirements", len(f.ledger.Recent))
	}
	f.now = f.now.Add(keptFor + time.Second)
	f.Record(f.ended("last"))
	if f.step(); len(f.ledger.Recent) != minKept {
		t.Errorf("later, the ledger has %d retirements", len(f.ledger.Recent))
	}
}

func TestNothingIsLostWhileTheLedgerOrTheHistoryCannotBeUsed(t *testing.T) {
	f := newFixture(t)
	f.ledger.Damage, f.history, f.historyErr = "damaged", []byte("damaged"), fleet.ErrDenied
	f.Load(f.ledger)
	f.Record(f.ended("during"))
	f.step()
	f.step()
	if len(f.warnings) != 1 || len(f.ledger.Recent) > 0 {
		t.Fatalf("the ledger has %+v, after the warnings %q", f.ledger.Recent, f.warnings)
	}

	f.ledger, f.historyErr = fleet.Ledger{Recent: []fleet.Outcome{{Node: "of-0.2.0", Ended: f.now.Add(-time.Hour)}}}, nil
	f.Load(f.ledger)
	f.step()
	h, err := history.Decode(f.history)
	if err != nil || len(h.Outcomes) != 2 || len(f.ledger.Recent) != 2 || len(f.warnings) != 2 || !strings.Contains(f.warnings[1], "history is damaged") {
		t.Fatalf("the history has %+v (%v), after the warnings %q", h, err, f.warnings)
	}
	f.Record(f.ended("after"))
	if err := f.Flush(t.Context()); err != nil || len(f.shown().Outcomes) != 3 {
		t.Errorf("the history has %d retirements (%v)", len(f.shown().Outcomes), err)
	}
}

func TestAHistoryInANewerFormatIsLeftAlone(t *testing.T) {
	var newer bytes.Buffer
	zip := gzip.NewWriter(&newer)
	_, _ = zip.Write([]byte(`{"v":2}`))
	_ = zip.Close()
	f := newFixture(t)
	f.history = newer.Bytes()
	f.Record(f.ended("a"))
	if f.step(); !bytes.Equal(f.history, newer.Bytes()) || len(f.warnings) != 1 {
		t.Errorf("it was changed, or the warnings are %q", f.warnings)
	}
}

func TestAnUnpostedOutcomeReachesTheHistoryOnlyOnceTheLedgerHasIt(t *testing.T) {
	f := newFixture(t)
	f.Post = func(fleet.Event) {}
	f.Load(f.ledger)
	f.Record(f.ended("lost"))
	if _, err := f.UpdateHistory(t.Context()); err != nil || len(f.history) > 0 {
		t.Errorf("the history was written before the ledger (%v), so a new leader would never post the outcome", err)
	}
	f.step()
	if len(f.ledger.Unposted) != 1 || len(f.history) == 0 {
		t.Errorf("%q are unposted, and the history has %d bytes", f.ledger.Unposted, len(f.history))
	}
}

func TestARetirementUnderWayHasSpaceInTheLedgerWhileTheHistoryCannotBeWritten(t *testing.T) {
	f := newFixture(t)
	f.historyErr = fleet.ErrDenied
	f.Load(f.ledger)
	for i := range maxKept {
		f.Record(f.ended(fmt.Sprint("n", i)))
	}
	o, _ := f.ended("under-way-with-a-name-that-is-longer-than-the-others").Outcome()
	f.Expect(fleet.Expected{Outcome: o})
	f.step()
	if len(f.ledger.Open) != 1 || len(f.ledger.Recent) == maxKept {
		t.Errorf("the ledger has %d retirements under way, and %d that have ended", len(f.ledger.Open), len(f.ledger.Recent))
	}
}
