package report

import (
	"errors"
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// expectText checks that the page's text contains these pieces, in this order.
func expectText(t *testing.T, h http.Handler, target string, pieces ...string) {
	t.Helper()
	_, body := get(h, target)
	text := html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(body, " "))
	text = strings.Join(strings.Fields(text), " ")
	rest := text
	for _, piece := range pieces {
		var found bool
		if _, rest, found = strings.Cut(rest, piece); !found {
			t.Errorf("%s: %q is missing or out of order in\n%.3000s", target, piece, text)
			return
		}
	}
}

func TestThePageShowsProblemsFirst(t *testing.T) {
	r := mixedFleet(t)
	r.Ledger.Steering = fleet.Steering{Paused: true, At: in("-10m"), Until: in("2h30m"), Reason: "incident", By: "alice"}
	health := NewHealth()
	health.Stuck = func() error { return errors.New("no pass for 20m") }
	h := handlerOf(t, ServerOptions{Health: health, Page: &PageOptions{Latest: always(r), Banner: "Dry run"}})
	expectText(t, h, "/",
		"Dry run", "Tue 11 Mar 22:40:00 Europe/Berlin",
		"Failing: loop no pass for 20m", "Missed window gke-prod-batch-91c4e7aa-x0fr Deadline in 7h20m",
		"All pools are paused since 22:30 until Wed 01:10 (incident), asked for by alice", "node-recycler resume ends", "2 nodes reach their deadline",
		"Next retirement in 42m gke-prod-web-5d8f1c2b-b7rn", "Open until Wed 03:00", "3 1 blocked 8 planned",
		"Under way gke-prod-web-5d8f1c2b-4kx9", "data/redis-1 blocked by disruption budget redis",
		"Next 48 hours", "web 7 nodes paused 2 out · budget 2", "b7rn 23:22 23:40", "batch 4 nodes", "system 3 nodes, none managed",
		"History 3 past retirements", "22:02 recycled", "took 1m48s", "21:25 failed", "the drain timed out")
}

func TestAnEmptyPageSaysWhy(t *testing.T) {
	expectText(t, pageOf(t, nil), "/", "Waiting for the first plan")
	expectText(t, pageOf(t, resultOf(t)), "/", "No nodes", "node-recycler check")
	expectText(t, pageOf(t, resultOf(t, idle("a", "", ""))), "/", "No node is managed", "NODE_SELECTOR", "No pool")
	expectText(t, pageOf(t, mixedFleet(t)), "/?q=nothing", "Showing 0 of 14", "No past retirement matches")
	if status, _ := get(pageOf(t, nil), "/api/v1/plan"); status != http.StatusServiceUnavailable {
		t.Errorf("the API gave %d before the first plan", status)
	}
}

func TestFilters(t *testing.T) {
	r := mixedFleet(t)
	r.Entries = append(r.Entries, idle("stray", "", ""))
	for target, want := range map[string]string{
		"/?q=+B7RN+":                     "Showing 1 of 15",
		"/?q=spot":                       "Showing 1 of 15 nodes and 1 past retirement that match",
		"/?q=redis-1":                    "Showing 1 of 15",
		"/?node=gke-prod":                "Showing 0 of 15",
		"/?history=9223372036854775807":  "3 past retirements",
		"/?pool=web":                     "Showing 7 of 15",
		"/?pool=":                        "Showing 1 of 15 nodes in no pool",
		"/?only=retiring":                "Showing 3 of 15",
		"/?only=retiring&pool=batch":     "Showing 1 of 15",
		"/?only=warned":                  "Showing 1 of 15",
		"/?page=9223372036854775807":     "stray",
		"/?page=-1&only=nonsense&q=%zz;": "stray",
	} {
		expectText(t, pageOf(t, r), target, want)
	}
}

func TestOneKindOfWarningCannotHideAnother(t *testing.T) {
	r := largeFleet(t, 2000, 1)
	for _, e := range r.Entries {
		r.Warnings = append(r.Warnings, plan.Warning{Reason: fleet.ReasonMissedWindow, Node: e.Node, Message: "late"})
	}
	r.Warnings = append(r.Warnings, plan.Warning{Reason: fleet.ReasonLedgerDamaged, Message: "unreadable"})
	expectText(t, pageOf(t, r), "/", "and 1,997 more like this", "Ledger damaged unreadable")
	expectText(t, pageOf(t, r), "/?q=1999", "Missed window gke-prod-pool-000-5d8f1c2b-1999", "Ledger damaged")
}

func TestEveryNodeOfALargeFleetCanBeReachedThroughSmallPages(t *testing.T) {
	rows := regexp.MustCompile(`class="who"><a [^>]*>([^<]*)`)
	links := regexp.MustCompile(`href="(\?[^"#]*)[^"]*">(?:Show all of this pool|Next)`)
	for _, size := range [][2]int{{5000, 3}, {900, 60}, {400, 400}} {
		h := pageOf(t, largeFleet(t, size[0], size[1]))
		seen := map[string]bool{}
		for queue := []string{""}; len(queue) > 0; queue = queue[1:] {
			_, body := get(h, "/"+queue[0])
			if len(body) > 250<<10 {
				t.Fatalf("%q is %d bytes", queue[0], len(body))
			}
			for _, m := range rows.FindAllStringSubmatch(body, -1) {
				seen[m[1]] = true
			}
			for _, m := range links.FindAllStringSubmatch(body, -1) {
				queue = append(queue, html.UnescapeString(m[1]))
			}
		}
		if len(seen) != size[0] {
			t.Errorf("%d nodes in %d pools: reached %d", size[0], size[1], len(seen))
		}
	}
}

func TestEachRowIsShadedByItsOwnCalendar(t *testing.T) {
	r := resultOf(t, expiring("a", "batch", "11h20m", "12h20m"), expiring("b", "web", "60h", "61h"))
	got := newPage(PageOptions{Latest: always(r)}, NewHealth()).view(filter{}).Timeline
	a, b := got.Pools[0].Rows[0], got.Pools[1].Rows[0]

	// The scale begins at 21:00, and an hour is 2%.
	if diff := cmp.Diff([]bar{{"24.00%", "16.00%"}, {"72.00%", "16.00%"}}, got.Calendars[a.Calendar].Preferred); diff != "" {
		t.Errorf("09:00-17:00: %s", diff)
	}
	if diff := cmp.Diff([]bar{{"0.00%", "12.00%"}, {"14.00%", "4.00%"}}, got.Calendars[b.Calendar].Preferred[:2]); diff != "" {
		t.Errorf("21:00-06:00 without 03:00-04:00: %s", diff)
	}
	if got.Now != "3.33%" || a.StartX != "26.00%" || a.DeadlineX != "28.00%" || a.Later {
		t.Errorf("now at %s, and %+v", got.Now, a)
	}
	if b.StartX != "" || !b.Later {
		t.Errorf("a start beyond the scale: %+v", b)
	}
}

func TestThePageShowsAvoidedTime(t *testing.T) {
	r := resultOf(t, expiring("a", "web", "1h", "2h"))
	var err error
	if r.Settings.Default.Preferred, err = r.Settings.Default.Calendar.Avoiding("00:00-03:00"); err != nil {
		t.Fatal(err)
	}
	expectText(t, pageOf(t, r), "/", "Allowed time Avoided time", "Never 03:00-04:00 Avoided 00:00-03:00")
	_, body := get(pageOf(t, r), "/")
	avoided, preferred := strings.Index(body, `"avoided" x="0.00%" width="12.00%"`), strings.Index(body, `"allowed" x="0.00%" width="6.00%"`)
	if avoided < 0 || preferred < avoided {
		t.Errorf("21:00-00:00 is not drawn over 21:00-03:00 in\n%s", body)
	}
}

func TestThePageShowsHeldNodesNodesAtRiskAndLostNodes(t *testing.T) {
	r := resultOf(t, held("a", "web", "1h"), held("b", "web", "20h"))
	r.Entries[1].AtRisk, r.Pools[0].AtRisk = false, 1
	r.Warnings = []plan.Warning{{Reason: fleet.ReasonNodeAtRisk, Node: r.Entries[0].Node, Message: "Run resume"}}
	r.Ledger.Recent = []fleet.Outcome{{Node: "c", Result: fleet.Lost, Started: in("-25h"), Ended: in("-1h"), Message: "taken undrained"}}
	expectText(t, pageOf(t, r), "/", "Node at risk a Deadline in 1h. Run resume", "Next retirement on hold a · deadline at 23:40 , in 1h Expiry · waiting: paused", "2 held", "Managed nodes 2 1 at risk",
		"web 2 nodes 1 at risk", "a At risk deadline in 1h waiting: paused", "b Held deadline in 20h waiting: paused", "21:40 lost c 1d old taken undrained")
}

func TestANodeThatIsDueButWaitsHasNoCountdown(t *testing.T) {
	e := expiring("a", "web", "-3m", "1h")
	e.Hold, e.Note = &plan.Hold{}, "waiting: for moved pods"
	expectText(t, pageOf(t, resultOf(t, e)), "/", "Next retirement waiting a · deadline at 23:40 , in 1h Expiry · waiting: for moved pods")
}

func TestAPoolWhoseNodesHaveDifferentSettingsSaysWhoseWindowItShows(t *testing.T) {
	r := resultOf(t, expiring("a", "batch", "1h", "2h"), expiring("b", "batch", "1h", "2h"))
	r.Entries[1].Node.Scope.Override = ""
	expectText(t, pageOf(t, r), "/?pool=batch", "Window of a; other nodes have their own settings Closed")
	expectText(t, pageOf(t, r), "/?node=b", "Window of b Open")
}

func TestADeletionThatTheCloudHasAcceptedIsNoLongerFailing(t *testing.T) {
	e := denied("a")
	e.Node.State.Retirement.Operation = "operation-1"
	expectText(t, pageOf(t, resultOf(t, e)), "/", "Under way 1 0 planned", "An earlier attempt failed: delete its VM")
}

func TestTicksFollowTheWallClock(t *testing.T) {
	for _, c := range []struct{ zone, now, want string }{
		{"Europe/Berlin", "2025-03-29T21:00:00Z", "Sun 30 at 6.00%, Mon 31 at 52.00%"},   // a day of 23 hours
		{"America/Santiago", "2025-09-07T01:00:00Z", "Sun 7 at 8.00%, Mon 8 at 54.00%"},  // a day without a midnight
		{"Asia/Kathmandu", "2025-03-11T12:00:00Z", "Wed 12 at 14.50%, Thu 13 at 62.50%"}, // 5:45 off UTC
	} {
		at, err := time.Parse(time.RFC3339, c.now)
		if err != nil {
			t.Fatal(err)
		}
		var days []string
		for _, tick := range newScale(at.In(calendar(t, "", "", c.zone).Location())).ticks() {
			if tick.Class == "day" {
				days = append(days, tick.Label+" at "+tick.X)
			}
		}
		if got := strings.Join(days, ", "); got != c.want {
			t.Errorf("%s: got %s, want %s", c.zone, got, c.want)
		}
	}
}

// counter is a response that keeps only its size.
type counter struct {
	httptest.ResponseRecorder
	size int
}

func (c *counter) Write(p []byte) (int, error) { c.size += len(p); return len(p), nil }

func BenchmarkServe5000Nodes(b *testing.B) {
	latest := always(largeFleet(b, 5000, 10))
	h := handlerOf(b, ServerOptions{Metrics: leading(latest), Page: &PageOptions{Latest: latest}})
	for name, path := range map[string]string{"page": "/", "plan": "/api/v1/plan", "metrics": "/metrics"} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			var w counter
			for b.Loop() {
				w = counter{}
				h.ServeHTTP(&w, portForward.request(http.MethodGet, path))
			}
			b.ReportMetric(float64(w.size), "B/response")
		})
	}
}
