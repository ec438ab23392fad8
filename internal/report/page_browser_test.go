package report

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/plan"
	"node-recycler/internal/testenv/browser"
)

const (
	desktop, phone = 1360, 390

	fitsTheScreen = "document.documentElement.scrollWidth <= innerWidth"
	rowNames      = `[...document.querySelectorAll(".node .name")].map(e => e.textContent)`
	pastNames     = `[...document.querySelectorAll("#history .name")].map(e => e.textContent)`
	isStale       = `document.getElementById("stale").checkVisibility()`
)

// site is a status page under a path prefix, as with kubectl proxy, and a tab to look at it.
type site struct {
	*browser.Chromium
	address string
	health  *Health
	handler atomic.Pointer[http.Handler]
	latest  atomic.Pointer[plan.Result]
	history atomic.Pointer[history.History]
}

// start serves the page of a controller that has just started.
func (s *site) start() {
	s.health = NewHealth()
	s.serve(handlerOf(s.T, ServerOptions{Health: s.health, Page: &PageOptions{
		Latest: s.latest.Load, Refresh: 50 * time.Millisecond,
		History: func(_ context.Context, recent []fleet.Outcome) history.History {
			return s.history.Load().With(recent...)
		},
	}}))
}

func (s *site) serve(h http.Handler) { s.handler.Store(&h) }

// show opens the page of a plan at a phone's width.
func (s *site) show(r *plan.Result, query string) {
	s.T.Helper()
	s.latest.Store(r)
	s.Open(s.address+query, phone, "light")
}

// follow clicks the first link that a selector matches, and waits for the new page.
func (s *site) follow(selector string) {
	s.T.Helper()
	s.Navigate(func() { s.Eval(fmt.Sprintf("document.querySelector(%q).click()", selector)) })
}

// search types over the text of the search box, and presses Enter.
func (s *site) search(text string) {
	s.T.Helper()
	s.Eval(`[document.querySelector("input").focus(), document.activeElement.select()]`)
	s.Type(text)
	s.Navigate(func() { s.Press(browser.Enter) })
}

// newSite starts a browser. Its function runs a subtest on a controller that has just started.
func newSite(t *testing.T) (*site, func(name string, test func(t *testing.T))) {
	t.Helper()
	s := &site{Chromium: browser.Start(t)}
	server := httptest.NewServer(http.StripPrefix("/proxy", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		(*s.handler.Load()).ServeHTTP(w, r)
	})))
	t.Cleanup(server.Close)
	s.address = server.URL + "/proxy/"

	return s, func(name string, test func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			s.T, s.Complaints = t, nil
			s.latest.Store(nil)
			s.history.Store(&history.History{})
			s.start()
			defer func() {
				if t.Failed() {
					t.Logf("the page reads:\n%.3000s", s.Eval("document.body.innerText"))
				}
			}()
			test(t)
			s.Expect(fitsTheScreen, "true")
			// A policy violation, a script error or a failed load is a complaint.
			if len(s.Complaints) > 0 {
				t.Errorf("the browser complained: %q", s.Complaints)
			}
		})
	}
}

func TestThePageInABrowser(t *testing.T) {
	s, run := newSite(t)

	run("a start is drawn in allowed time, in light and dark and on a phone", func(t *testing.T) {
		s.latest.Store(mixedFleet(t))
		for _, screen := range []struct {
			width              int
			scheme, background string
		}{{desktop, "light", "rgb(245, 246, 248)"}, {360, "dark", "rgb(14, 17, 22)"}} {
			s.Open(s.address+"?q=a8tz", screen.width, screen.scheme)
			s.Expect("getComputedStyle(document.body).backgroundColor", screen.background)
			s.Expect(fitsTheScreen, "true")
			// 11:50 is 14 h 50 min into the 50 hours.
			s.Expect(`(() => {
				const track = document.querySelector(".node > svg").getBoundingClientRect();
				const start = document.querySelector(".node .start").getBoundingClientRect();
				const shade = document.querySelector(".node use").getBoundingClientRect();
				return [(50 * (start.x + start.width / 2 - track.x) / track.width).toFixed(1), shade.height > 15];
			})()`, "14.8,true")
		}
	})

	run("hostile text stays text, on loading and on a refresh", func(t *testing.T) {
		check := func() {
			s.Await(`document.querySelector(".blocks code")?.textContent === ` + strconv.Quote(hostile))
			s.Expect(`[window.pwned, document.scripts.length, document.images.length]`, ",1,1")
			s.Expect(fitsTheScreen, "true")
		}
		s.serve(handlerOf(t, ServerOptions{Page: &PageOptions{Latest: s.latest.Load, Refresh: 50 * time.Millisecond, Banner: hostile}}))
		s.show(nil, "")
		s.latest.Store(hostileFleet(t))
		check()
		text := url.QueryEscape(hostile)
		s.show(hostileFleet(t), "?q="+text+"&node="+text+"&pool="+text)
		check()
	})

	run("a blocked drain says what happens next, and counts all of its pods", func(t *testing.T) {
		s.show(resultOf(t,
			blockedBy("web-1", 25, fleet.Outlook{Deletes: checkout(1), At: in("12s")}), blockedBy("web-2", 1, fleet.Outlook{At: in("1m")}),
		), "")
		s.AwaitText("article", "web-1", "25 pods are blocked", "shop/checkout-1 is deleted at 22:40 (in 12s) despite disruption budget checkout", "and 20 more")
		s.AwaitText("article", "web-2", "1 pod is blocked", "the drain gives up at 22:41 (in 1m)")
		s.follow("article .more")
		s.AwaitText("article", "25 pods are blocked", "shop/checkout-9", "and 15 more")
	})

	run("a VM deletion that is refused shows its error", func(t *testing.T) {
		s.show(resultOf(t, blockedBy("web-1", 1, fleet.Outlook{}), denied("web-2")), "")
		s.AwaitText("article.failure:first-child", "web-2", "Failing since 22:39", "403 Required 'compute.instances.delete'")
		s.AwaitText(".summary", "1 failing")
		s.AwaitText(".node.failure", "web-2 Failing")
		s.Expect("document.title", "⚠ node-recycler")
	})

	run("the next retirement is the one that really goes next", func(t *testing.T) {
		unchanged := func([]*fleet.Node) {}
		s.show(planned(t, fleet.Steering{}, unchanged), "")
		s.AwaitText("#next", "in 10m", "web-1 at 22:50", "Expiry · ahead of the cloud's deadline")

		s.latest.Store(planned(t, fleet.Steering{Paused: true}, unchanged))
		s.AwaitText("#next", "on hold", "waiting: paused")

		s.latest.Store(planned(t, fleet.Steering{Paused: true, Until: in("1h")}, unchanged))
		s.AwaitText("#next", "web-2 at Wed 01:30")

		s.latest.Store(planned(t, fleet.Steering{}, func(web []*fleet.Node) { web[1].Cordoned = true }))
		s.AwaitText(".node", "web-1", "budget (MAX_UNAVAILABLE) is used up")
		s.AwaitText("#next", "db-1 at Wed 03:30")

		s.latest.Store(planned(t, fleet.Steering{Pools: []fleet.Steering{{Pool: "web", Paused: true, At: in("-5m"), Reason: "sale", By: "alice"}}}, unchanged))
		s.AwaitText(".alert.paused", "Pool web is paused since 22:35 (sale), asked for by alice", "node-recycler resume --pool web", "2 nodes reach")
		s.AwaitText("#next", "db-1 at Wed 03:30")
		s.Expect(`[...document.querySelectorAll(".pool:has(header .paused) h3")].map(e => e.textContent)`, "web")
	})

	run("a preemption and 16 later retirements can all be found", func(t *testing.T) {
		s.history.Store(&history.History{Outcomes: pastRetirements(16)})
		s.show(resultOf(t, idle("db-1", "db", "")), "")
		s.Expect(pastNames+".length", "17")
		s.AwaitText("#history li", "web-2", "recycled by force", "took 1m48s", "shop/checkout-1 Deleted by force, although it was blocked by disruption budget checkout")
		const colour = `getComputedStyle(document.querySelector('#history [data-key^="%s "] .tag')).color`
		s.Expect(fmt.Sprintf(colour, "web-1"), "rgb(10, 117, 97)")
		s.Expect(fmt.Sprintf(colour, "web-2"), "rgb(200, 48, 60)")
		for _, text := range []string{"preempt", "spot"} {
			s.search(text)
			s.Expect(pastNames, "batch-1")
		}
		s.search("search-7d9c6b5f4-00007")
		s.Expect(pastNames, "web-7")
		s.AwaitText("#history mark", "shop/search-7d9c6b5f4-00007")
		s.follow("#history .more")
		s.Expect(`document.querySelectorAll("#history .pods code").length`, "6")
	})

	run("a long history says how much it shows and where it is cut, and leads to the rest", func(t *testing.T) {
		s.history.Store(&history.History{Outcomes: pastRetirements(30), CutAt: in("-21h")})
		s.show(resultOf(t, idle("db-1", "db", "")), "?q=manual")
		s.AwaitText("#history", "1–25 of 30 past retirements", "The history is cut at 01:40")
		s.follow("#history [rel=next]")
		s.Expect(pastNames, "web-5,web-4,web-3,web-2,web-1")
	})

	run("a pool's link gives its own window, and a node's link gives that node alone", func(t *testing.T) {
		s.history.Store(&history.History{Outcomes: pastRetirements(16)})
		s.show(resultOf(t, expiring("web-1", "web", "1h", "2h"), expiring("web-10", "web", "2h", "3h"), expiring("batch-1", "batch", "11h", "12h")), "")
		s.AwaitText("#window", "Default window", "Open")
		s.follow(".pool[data-key=batch] h3 a")
		s.AwaitText("#window", "Window of pool batch", "Closed", "until Wed 09:00", "Allowed 09:00-17:00 in Europe/Berlin")
		s.AwaitText("#next", "batch-1")
		s.follow(".scope a:last-child")
		s.follow("#next .name")
		s.Expect("["+rowNames+", "+pastNames+"]", "web-1,web-1")
	})

	run("clearing the search box clears the filter", func(t *testing.T) {
		s.show(mixedFleet(t), "")
		for _, key := range []browser.Key{browser.Escape, browser.Backspace} {
			s.search("b7rn")
			s.Expect(rowNames+".length", "1")
			s.Eval(`[document.querySelector("input").focus(), document.activeElement.select()]`)
			s.Press(key)
			s.Await(rowNames + ".length == 14")
			s.Expect("[location.search, document.activeElement.name]", ",q")
		}
	})

	run("the focus stays on its node when rows change places, and when its card goes", func(t *testing.T) {
		const focused = `[document.activeElement.textContent, document.activeElement === link]`
		a, b := expiring("a", "web", "1h", "9h"), expiring("b", "web", "2h", "9h")
		s.show(resultOf(t, a, b, expiring("c", "web", "3h", "9h")), "")
		s.Eval(`(window.link = document.querySelectorAll(".node .name")[2]).focus()`)
		s.latest.Store(resultOf(t, a, b, denied("c")))
		s.Await(rowNames + ` == "c,a,b"`)
		s.Expect(focused, "c,true")

		s.Eval(`document.querySelector("article .name").focus()`)
		s.latest.Store(resultOf(t, a, b, expiring("c", "web", "3h", "9h")))
		s.Await(rowNames + ` == "a,b,c"`)
		s.Expect(focused, "c,true")
	})

	run("a refresh keeps the reader's place in 5,000 nodes", func(t *testing.T) {
		s.latest.Store(largeFleet(t, 5000, 10))
		s.Open(s.address, desktop, "light")
		s.Expect(rowNames+".length", "150")
		s.Eval(`(window.row = document.querySelectorAll(".node .name")[80]).focus()`)
		top := s.Eval("Math.round(row.getBoundingClientRect().top / 5)")

		next := largeFleet(t, 5000, 10)
		next.Now = in("1m")
		next.Warnings = []plan.Warning{{Reason: fleet.ReasonLedgerDamaged, Message: "pushes all else down"}}
		s.latest.Store(next)
		s.AwaitText("#clock", "22:41:00")
		s.Expect(`[scrollY > 1000, document.activeElement === row, document.title]`, "true,true,⚠ node-recycler")
		s.Expect("Math.round(row.getBoundingClientRect().top / 5)", top)
	})

	keepsTheLastPlan := func(why string) {
		s.T.Helper()
		s.AwaitText("#stale", why, "This is the last plan, from Tue 11 Mar 22:40:00")
		s.Expect(rowNames+".length", "14")
	}

	run("the last plan stays while Kubernetes cannot be reached, even for a new reader", func(t *testing.T) {
		s.Open("about:blank", phone, "light")
		s.latest.Store(mixedFleet(t))
		get(*s.handler.Load(), "/readyz")

		s.health.Observe(fleet.Call{API: kubernetesAPI, Err: errors.New("connection refused")})
		fromOldCache := mixedFleet(t)
		fromOldCache.Now = in("5m")
		s.show(fromOldCache, "")
		keepsTheLastPlan("cannot reach Kubernetes")
		s.AwaitText(".alert.failure", "connection refused")

		s.latest.Store(nil) // as after a lost lease
		s.health.Observe(fleet.Call{API: kubernetesAPI})
		keepsTheLastPlan("is reading the cluster again")

		s.latest.Store(fromOldCache)
		s.AwaitText("#clock", "22:45:00")
		s.Expect(isStale, "false")
	})

	run("the last plan stays while the controller does not answer, and while it restarts", func(t *testing.T) {
		s.show(mixedFleet(t), "")
		s.Expect(isStale, "false")
		s.serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no endpoints", http.StatusBadGateway) }))
		keepsTheLastPlan("does not answer")

		s.latest.Store(nil)
		s.start()
		keepsTheLastPlan("has no plan yet")

		s.latest.Store(mixedFleet(t))
		s.Await("!" + isStale)
		s.Complaints = nil // about the 502s
	})
}
