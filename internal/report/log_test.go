package report

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"
	"pgregory.net/rapid"

	"node-recycler/internal/fleet"
)

func endedEvent() fleet.Event {
	return fleet.Event{
		Time: now.In(time.FixedZone("east", 3600)), Reason: fleet.ReasonEnded, Message: "Node deleted",
		Node: &fleet.Node{Name: "node-a", Pool: "web"}, Kind: fleet.Expiry, Source: fleet.SourceAge, Result: fleet.Recycled,
		Start: in("-90s"), Deadline: in("1h"), Took: 3397 * time.Millisecond,
	}
}

func logged(asJSON bool, level logrus.Level, e fleet.Event) string {
	var out strings.Builder
	LogEvent(NewLogger(&out, asJSON, level, "v1.2.3"), e)
	return out.String()
}

func TestJSONLogHasEachFactInItsOwnField(t *testing.T) {
	var got map[string]any
	if err := json.Unmarshal([]byte(logged(true, logrus.InfoLevel, endedEvent())), &got); err != nil {
		t.Fatal(err)
	}
	want := map[string]any{
		"time": "2025-03-11T21:40:00.000Z", "severity": "info", "message": "Node deleted", "app": "node-recycler", "version": "v1.2.3",
		"host": "node-a", "pool": "web", "kind": "EXPIRY", "source": "age", "reason": "Ended", "result": "recycled",
		"start": "2025-03-11T21:38:30Z", "deadline": "2025-03-11T22:40:00Z", "seconds": 3.397,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTextLog(t *testing.T) {
	skipped := fleet.Event{Time: now, Reason: fleet.ReasonSkipped, Message: "Not due"}
	for name, c := range map[string]struct {
		level logrus.Level
		event fleet.Event
		want  string
	}{
		"the host comes first": {logrus.InfoLevel, endedEvent(), "2025-03-11T21:40:00Z INFO  Node deleted  host=node-a deadline=2025-03-11T22:40:00Z " +
			"kind=EXPIRY pool=web reason=Ended result=recycled seconds=3.397 source=age start=2025-03-11T21:38:30Z\n"},
		"a warning about a pool": {
			logrus.WarnLevel, fleet.Event{Time: now, Warning: true, Message: "Late", Pool: "a b=c"},
			"2025-03-11T21:40:00Z WARN  Late  pool=\"a b=c\"\n",
		},
		"skipped is quiet":       {logrus.InfoLevel, skipped, ""},
		"skipped shows in debug": {logrus.DebugLevel, skipped, "2025-03-11T21:40:00Z DEBUG Not due  reason=Skipped\n"},
	} {
		if got := logged(false, c.level, c.event); got != c.want {
			t.Errorf("%s:\n got %q\nwant %q", name, got, c.want)
		}
	}
}

func TestNoTextCanForgeALogLine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.Just(hostile), rapid.Just("a\r\u2028\x9b\xff"), rapid.String()).Draw(t, "text")
		var out strings.Builder
		NewLogger(&out, false, logrus.InfoLevel, text).WithField(text, text).WithError(errors.New(text)).Info(text)
		line, whole := strings.CutSuffix(out.String(), "\n")
		if !whole || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Fatalf("not one plain line: %q", out.String())
		}
	})
}

func TestTheLogNamesAPDBOnlyIfTheDisruptionDoes(t *testing.T) {
	e := fleet.Event{Time: now, Message: "Deleted", Disruptions: []fleet.Disruption{overridden}}
	if line := logged(false, logrus.InfoLevel, e); !strings.Contains(line, " pdb=db ") {
		t.Errorf("the PDB is missing from %q", line)
	}
	e.Disruptions[0].By, e.Disruptions[0].PDB = "its copy, which a disruption budget policy refuses", ""
	if line := logged(false, logrus.InfoLevel, e); strings.Contains(line, "pdb=") {
		t.Errorf("a PDB is named in %q", line)
	}
}
