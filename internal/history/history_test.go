package history

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"

	"github.com/google/go-cmp/cmp"
)

var now = time.Date(2026, 3, 9, 0, 0, 0, 0, time.UTC)

// week has a week of a fleet whose nodes are recycled every 23 hours. Its pods are named as those of Deployments are.
func week(nodes, pods int) (h History) {
	random := rand.New(rand.NewPCG(1, 2))
	suffix := func(length int) string {
		const letters = "bcdfghjklmnpqrstvwxz2456789"
		text := make([]byte, length)
		for i := range text {
			text[i] = letters[random.IntN(len(letters))]
		}
		return string(text)
	}
	deployments := make([]string, 300)
	for i := range deployments {
		deployments[i] = fmt.Sprintf("team-%d/service-%s-%s-", i%20, suffix(6), suffix(10))
	}
	for ended := now.Add(-7 * 24 * time.Hour); ended.Before(now); ended = ended.Add(23 * time.Hour / time.Duration(nodes)) {
		o := fleet.Outcome{
			Node: "gke-production-preemptible-1a2b3c4d-" + suffix(4), Pool: "preemptible", Kind: fleet.Expiry, Source: fleet.SourceAge, Result: fleet.Recycled,
			Started: ended.Add(-time.Minute), Ended: ended, Message: "Recycled: the VM is deleted, and its Node is deleted",
		}
		for range pods {
			o.Pods = append(o.Pods, deployments[random.IntN(len(deployments))]+suffix(5))
		}
		h.Outcomes = append(h.Outcomes, o)
	}
	return h
}

func stored(t *testing.T, h History, at time.Time) History {
	t.Helper()
	data, err := h.Encode(at)
	if err != nil || len(data) > MaxSize {
		t.Fatalf("%d bytes, %v", len(data), err)
	}
	t.Logf("%d retirements take %d KiB", len(h.Outcomes), len(data)>>10)
	if h, err = Decode(data); err != nil {
		t.Fatal(err)
	}
	return h
}

func TestAWeekOf100FullNodesIsKeptWhole(t *testing.T) {
	h := week(100, 110)
	if got := stored(t, h, now); !reflect.DeepEqual(got, h) || got.Limitation(time.Time{}, time.Time.String) != "" {
		t.Errorf("%d of %d retirements are kept", len(got.Outcomes), len(h.Outcomes))
	}
}

func TestTheOldestAreDroppedAndTheCutIsReported(t *testing.T) {
	for name, c := range map[string]struct {
		History
		at time.Time
	}{"for size": {week(150, 110), now}, "for age": {week(3, 1), now.Add(72 * time.Hour)}} {
		got := stored(t, c.History, c.at)
		dropped := len(c.Outcomes) - len(got.Outcomes)
		if dropped == 0 || dropped > len(c.Outcomes)/2 || !got.CutAt.Equal(c.Outcomes[dropped-1].Ended) {
			t.Fatalf("%s: %d of %d are dropped, up to %s", name, dropped, len(c.Outcomes), got.CutAt)
		}
		if got.Limitation(got.CutAt, time.Time.String) == "" || got.Limitation(now, time.Time.String) != "" || len(got.With(c.Outcomes[0]).Outcomes) != len(got.Outcomes) {
			t.Errorf("%s: the cut is not reported for just the time before it, or does not hold", name)
		}
	}
}

func TestFind(t *testing.T) {
	h := History{}.With(
		fleet.Outcome{Node: "web-10", Pool: "web", Kind: fleet.SpotITN, Ended: now.Add(time.Hour), Pods: []string{"shop/checkout-7d9c6b5f4-x2k4q", "bank/db-10"}},
		fleet.Outcome{Node: "web-1", Pool: "web", Kind: fleet.Expiry, Ended: now, Pods: []string{"shop/db-1"}},
		fleet.Outcome{Node: "db-1", Pool: "db", Kind: fleet.Expiry, Ended: now.Add(2 * time.Hour), Disruptions: []fleet.Disruption{{Block: fleet.Block{Pod: "shop/stuck"}}}},
	)
	for q, want := range map[Query]string{
		{}: "db-1 web-10 web-1", {Node: "web-1"}: "web-1", {Pool: "web"}: "web-10 web-1", {Kind: fleet.SpotITN}: "web-10", {Since: now.Add(time.Hour)}: "db-1 web-10",
		{Pod: "shop/db-1"}: "web-1", {Pod: "db-1"}: "web-1", {Pod: "db"}: "web-10 web-1", {Pod: "shop/checkout"}: "web-10", {Pod: "bank/"}: "web-10",
		{Pod: "shop/stuck"}: "db-1", {Pod: "bank/checkout"}: "",
	} {
		var got []string
		for _, o := range h.Find(q) {
			got = append(got, o.Node)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%+v finds %v, want %s", q, got, want)
		}
	}
}

func zipped(text string) []byte {
	var data bytes.Buffer
	zip := gzip.NewWriter(&data)
	_, _ = zip.Write([]byte(text))
	_ = zip.Close()
	return data.Bytes()
}

func TestASmallHistoryThatUnpacksToALargeOneIsRefused(t *testing.T) {
	for name, text := range map[string]string{
		"rows":        strings.Repeat(`{"node":"n"}`, 1_000_000),
		"pods":        `{"node":"n","pods":[` + strings.Repeat(`"",`, 2_000_000) + `""]}`,
		"disruptions": `{"node":"n","disruptions":[` + strings.Repeat(`{},`, 500_000) + `{}]}`,
		"text":        `{"node":"` + strings.Repeat("n", maxText) + `"}`,
	} {
		if h, err := Decode(zipped(`{"v":1}` + text)); !errors.Is(err, errTooLarge) || len(h.Outcomes) > 0 {
			t.Errorf("%s: %d retirements, and the error %v", name, len(h.Outcomes), err)
		}
	}
}

func TestTheWatchedVMsOfALargeFleetLeaveSpaceForItsRetirements(t *testing.T) {
	h := week(10, 110)
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		name, started := fmt.Sprintf("gke-production-preemptible-1a2b3c4d-%04x", random.IntN(1<<16)), now.Add(-time.Duration(random.IntN(86400))*time.Second)
		h.Watched = append(h.Watched, fleet.WatchedVM{
			Node: name, Pool: "preemptible", ProviderID: "gce://production/europe-west1-b/" + name, ID: fmt.Sprint(random.Uint64()), Started: started, Deadline: started.Add(24 * time.Hour),
		})
	}
	if got := stored(t, h, now); !reflect.DeepEqual(got, h) {
		t.Errorf("%d retirements and %d VMs are kept", len(got.Outcomes), len(got.Watched))
	}
}

func TestTheHistoryThatRelease020WroteIsReadWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/release-0.2.0/history-v1.jsonl.gz")
	if err != nil {
		t.Fatal(err)
	}
	got, err := Decode(stored)
	minute := func(m int) time.Time { return time.Date(2026, 3, 2, 0, m, 0, 0, time.UTC) }
	o := fleet.Outcome{
		Node: "node", Pool: "pool", Kind: fleet.ScheduledEvent, Source: fleet.SourceSQS, Result: fleet.Recycled,
		Started: minute(1), Ended: minute(2), Message: "message", Pods: []string{"pods"},
		Disruptions: []fleet.Disruption{{Reason: fleet.ReasonBudgetOverridden, Block: fleet.Block{Pod: "pod", By: "by"}}},
	}
	inLedger := o
	inLedger.Pods = nil
	if diff := cmp.Diff(History{Outcomes: []fleet.Outcome{o}, CutAt: minute(3)}, got.With(inLedger)); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
}
