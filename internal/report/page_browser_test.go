package report

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/internal/testenv/browser"
)

func TestThePageInABrowser(t *testing.T) {
	tab := browser.Start(t)
	var latest atomic.Pointer[plan.Result]
	var down atomic.Bool
	h := handlerOf(t, ServerOptions{Page: &PageOptions{Latest: latest.Load, Refresh: 200 * time.Millisecond, Banner: hostile}})
	// Under a prefix, as with kubectl proxy.
	server := httptest.NewServer(http.StripPrefix("/proxy", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			http.Error(w, "no endpoints", http.StatusBadGateway)
			return
		}
		h.ServeHTTP(w, r)
	})))
	defer server.Close()
	address := server.URL + "/proxy/"

	// A policy violation, a script error or a failed load is a complaint.
	run := func(name string, r *plan.Result, test func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			tab.T, tab.Complaints = t, nil
			latest.Store(r)
			test(t)
			if len(tab.Complaints) > 0 {
				t.Errorf("the browser complained: %q", tab.Complaints)
			}
		})
	}
	const fitsTheScreen = "document.documentElement.scrollWidth <= innerWidth"

	run("a start is drawn in allowed time, in light and dark and on a phone", mixedFleet(t), func(*testing.T) {
		for _, screen := range []struct {
			width              int
			scheme, background string
		}{{1360, "light", "rgb(245, 246, 248)"}, {360, "dark", "rgb(14, 17, 22)"}} {
			tab.Open(address+"?q=a8tz", screen.width, screen.scheme)
			tab.Expect("getComputedStyle(document.body).backgroundColor", screen.background)
			tab.Expect(fitsTheScreen, "true")
			// 11:50 is 14 h 50 min into the 50 hours.
			tab.Expect(`(() => {
				const track = document.querySelector(".node > svg").getBoundingClientRect();
				const start = document.querySelector(".node .start").getBoundingClientRect();
				const shade = document.querySelector(".node use").getBoundingClientRect();
				return [(50 * (start.x + start.width / 2 - track.x) / track.width).toFixed(1), shade.height > 15];
			})()`, "14.8,true")
		}
	})

	run("hostile text stays text, on loading and on a refresh", nil, func(*testing.T) {
		check := func() {
			tab.Await(`document.querySelector(".blocks code")?.textContent === ` + strconv.Quote(hostile))
			tab.Expect(`[window.pwned, document.scripts.length, document.images.length]`, ",1,1")
			tab.Expect(fitsTheScreen, "true")
		}
		tab.Open(address, 360, "light")
		latest.Store(hostileFleet(t))
		check()
		tab.Open(address+"?q="+url.QueryEscape(hostile), 360, "light")
		check()
	})

	run("a refresh keeps the reader's place in 5,000 nodes", largeFleet(t, 5000, 10), func(t *testing.T) {
		tab.Open(address, 1360, "light")
		tab.Expect(`document.querySelectorAll(".node").length`, "150")
		tab.Eval(`(window.row = document.querySelectorAll(".node .name")[80]).focus()`)
		top := tab.Eval("Math.round(row.getBoundingClientRect().top / 5)")

		next := largeFleet(t, 5000, 10)
		next.Now = in("1m")
		next.Warnings = []plan.Warning{{Reason: fleet.ReasonLedgerDamaged, Message: "pushes all else down"}}
		latest.Store(next)
		tab.Await(`document.getElementById("clock").textContent.includes("22:41:00")`)
		tab.Expect(`[scrollY > 1000, document.activeElement === row, document.title]`, "true,true,⚠ node-recycler")
		tab.Expect("Math.round(row.getBoundingClientRect().top / 5)", top)
	})

	run("it says when it is out of date, and recovers", mixedFleet(t), func(*testing.T) {
		tab.Open(address, 1360, "light")
		const shown = `document.getElementById("stale").checkVisibility()`
		tab.Expect(shown, "false")
		down.Store(true)
		tab.Await(shown)
		tab.Expect(`document.querySelectorAll(".node").length`, "14")
		down.Store(false)
		tab.Await("!" + shown)
		tab.Complaints = nil // about the 502s
	})
}
