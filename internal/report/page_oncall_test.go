package report

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/plan"
)

// endangered is the real planner's plan for 16 nodes. web-9 is the last by pool and by name, and has
// four minutes left. The others have from 9 to 23 hours, and the first by name has the most.
func endangered(t testing.TB, steering fleet.Steering, cordoned bool) *plan.Result {
	t.Helper()
	var entries []plan.Entry
	for i := range 15 {
		pool := []string{"api", "web"}[i/12]
		e := expiring(fmt.Sprintf("%s-%02d", pool, i), pool, "", fmt.Sprint(23-i, "h"))
		e.Node.Cordoned = cordoned
		entries = append(entries, e)
	}
	return preview(t, steering, nodesOf(append(entries, expiring("web-9", "web", "", "4m"))...))
}

// onFirstScreen is true if all of an element can be seen without scrolling, on a phone that shows its address bar.
func onFirstScreen(selector string) string {
	return fmt.Sprintf(`(e => e.checkVisibility() && e.getBoundingClientRect().bottom + scrollY <= 660)(document.querySelector(%q))`, selector)
}

func TestThePageAsAnOnCallEngineerUsesIt(t *testing.T) {
	s, run := newSite(t)
	atBothWidths := func(name string, test func(t *testing.T, width int)) {
		for _, width := range []int{desktop, phone} {
			run(fmt.Sprintf("%s, at %d px", name, width), func(t *testing.T) { test(t, width) })
		}
	}
	open := func(r *plan.Result, query string, width int) {
		s.latest.Store(r)
		s.Open(s.address+query, width, "light")
	}
	const (
		warned     = `[...document.querySelectorAll(".alert.warning .name")].filter(e => e.checkVisibility()).map(e => e.textContent)`
		firstAlert = `document.querySelector(".alert").innerText.replace(/\s+/g, " ")`
		searchBox  = `document.querySelector("input").value`
	)
	paused := fleet.Steering{Paused: true, At: in("-1h"), Reason: "incident", By: "alice"}

	atBothWidths("the node that is minutes from its deadline comes first, and the first screen says what goes next", func(t *testing.T, width int) {
		pools := fleet.Steering{Pools: []fleet.Steering{{Pool: "api", Paused: true}, {Pool: "db", Paused: true}, {Pool: "web", Paused: true}}}
		for _, r := range []*plan.Result{endangered(t, paused, false), endangered(t, pools, false), endangered(t, fleet.Steering{}, true)} {
			open(r, "", width)
			s.Expect(firstAlert+`.match(/web-9 Deadline in 4m/)`, "web-9 Deadline in 4m")
			s.Expect(rowNames+".slice(0, 5)", "web-9,web-14,web-13,web-12,api-11")
			s.Expect(`document.querySelector("#next").innerText.match(/web-9|deadline at 22:44, in 4m/g)`, "web-9,deadline at 22:44, in 4m")
			s.Expect(onFirstScreen("#next"), "true")
			s.Expect("document.body.innerText.includes('`')", "false")
		}
	})

	run("a phone folds the warnings, and a refresh leaves them as the reader has put them", func(t *testing.T) {
		open(endangered(t, paused, false), "", phone)
		s.Expect(warned, "web-9")
		s.Eval(`document.querySelector("summary").click()`)
		s.Expect(warned, "web-9,web-14,web-13")
		later := endangered(t, paused, false)
		later.Now = in("1m")
		s.latest.Store(later)
		s.AwaitText("#clock", "22:41:00")
		s.Expect(warned, "web-9,web-14,web-13")
	})

	atBothWidths("the link to 13 more warnings shows those 13", func(t *testing.T, width int) {
		open(endangered(t, paused, false), "", width)
		s.Expect(`document.querySelector(".alert .more").textContent`, "and 13 more like this")
		s.follow(".alert .more")
		s.Expect(warned+".length", "16")
		s.Expect(`document.querySelector(":target .name").textContent`, "web-12")
	})

	atBothWidths("a search for a running pod says why it finds nothing, and what to do", func(t *testing.T, width int) {
		s.history.Store(&history.History{Outcomes: pastRetirements(3)})
		open(mixedFleet(t), "", width)
		s.search("shop/cart-7d9c6b5f4-zzzzz")
		s.Expect(`document.querySelector("#scope code")?.textContent`, "kubectl get pods -n shop -o wide | grep cart-7d9c6b5f4-zzzzz")
		s.Expect(onFirstScreen("#scope code"), "true")
		if t.Failed() {
			return
		}
		s.follow("#same-workload")
		s.Expect(pastNames, "web-3,web-2,web-1")
	})

	atBothWidths("forced, deleted and blocked find what they name", func(t *testing.T, width int) {
		s.history.Store(&history.History{Outcomes: pastRetirements(3)})
		open(resultOf(t, blockedBy("web-7", 1, fleet.Outlook{}), expiring("web-8", "web", "1h", "2h")), "", width)
		for word, nodes := range map[string]string{"forced": "", "Deleted": "", "blocked": "web-7"} {
			s.search(word)
			s.Expect(rowNames, nodes)
			s.Expect(pastNames, "web-2")
		}
	})

	atBothWidths("after Back, the search box matches the results", func(t *testing.T, width int) {
		open(mixedFleet(t), "", width)
		s.search("b7rn")
		s.search("h3mc")
		for _, back := range []struct{ address, want string }{{"?q=b7rn", "b7rn,1"}, {"", ",14"}} {
			s.Eval("history.back()")
			s.Await(fmt.Sprintf(`location.search == %q && document.readyState == "complete"`, back.address))
			// The browser fills in the box after it has loaded the page. A refresh comes later than that.
			s.Eval(`document.getElementById("planned").replaceChildren("old")`)
			s.Await(`document.getElementById("planned").textContent != "old"`)
			s.Expect("["+searchBox+", "+rowNames+".length]", back.want)
		}
	})

	atBothWidths("a link that gets the focus is not under the axis or under the red bar", func(t *testing.T, width int) {
		open(largeFleet(t, 100, 1), "", width)
		s.health.Observe(fleet.Call{API: kubernetesAPI, Err: errors.New("connection refused")})
		s.Await(isStale)
		for _, top := range []string{"4", "innerHeight - 24"} {
			s.Expect(`(() => {
				const link = document.querySelectorAll(".node .name")[50];
				scrollBy(0, link.getBoundingClientRect().top - (`+top+`));
				link.blur();
				link.focus();
				const box = link.getBoundingClientRect();
				return document.elementFromPoint(box.x + 5, box.y + 5) === link;
			})()`, "true")
		}
	})

	run("the tab's title says that the page is out of date", func(t *testing.T) {
		open(mixedFleet(t), "", phone)
		s.serve(http.NotFoundHandler())
		s.Await(isStale)
		s.Expect("document.title", "Out of date · node-recycler")

		s.start()
		s.Await("!" + isStale)
		s.Expect("document.title", "⚠ node-recycler")

		s.health.Observe(fleet.Call{API: kubernetesAPI, Err: errors.New("connection refused")})
		s.Await(isStale)
		s.Expect("document.title", "Out of date · node-recycler")
		s.Complaints = nil // about the 404s
	})

	run("a hidden tab is not refreshed, so its title says how old it is", func(t *testing.T) {
		open(mixedFleet(t), "", desktop)
		s.Eval(`Object.defineProperty(document, "hidden", {value: true, configurable: true})`)
		s.Await(`document.title == "As of Tue 22:40 · ⚠ node-recycler"`)
		s.Eval(`[delete document.hidden, document.dispatchEvent(new Event("visibilitychange"))]`)
		s.Await(`document.title == "⚠ node-recycler"`)
	})
}
