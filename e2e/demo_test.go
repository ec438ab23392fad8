package e2e

import (
	"os"
	"regexp"
	"testing"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/browser"
	"node-recycler/internal/testenv/rig"
)

func TestTheServedDemoShowsItsRetirementsInABrowser(t *testing.T) {
	t.Parallel()
	// The demo does not wait for a visitor, so the browser starts first.
	rig.Binary(t)
	tab := browser.Start(t)
	demo := rig.Launch(t, []string{"LOG_FORMAT="}, "demo", "--serve", "--listen", "127.0.0.1:0")
	printed := func() string { return demo.Stdout() + demo.Stderr() }
	address := regexp.MustCompile(`http://127\.0\.0\.1:\d+/`)
	testenv.Eventually(t, "the address", func() bool { return address.MatchString(printed()) })

	// The page is loaded once: it must fetch every later change by itself.
	tab.Open(address.FindString(printed()), 1360, "light")
	tab.Eval("window.first = true")
	defer func() {
		if t.Failed() {
			t.Logf("the page reads:\n%s", tab.Eval("document.body.innerText"))
		}
	}()
	// The first retirement begins about six seconds into the demo.
	tab.AwaitText("#retirements .blocked", "web-1", "default/checkout-0", "blocked by disruption budget", "If that lasts")
	tab.AwaitText("#banner", "Demo")
	tab.AwaitText("#next", "web-2", "Expiry")
	tab.AwaitText("#timeline .node:has(.start):has(.deadline)", "gpu-1", "scheduled event")
	// The ledger drops the pods of a retirement when the next one ends. The history has to keep them.
	tab.AwaitText("#history li", "web-2")
	tab.Expect(`document.querySelector("#history li:last-child").textContent.includes("default/checkout-0")`, "true")
	tab.Expect(`[window.first, document.querySelectorAll("#timeline .pool").length]`, "true,3")
	if len(tab.Complaints) > 0 {
		t.Errorf("the browser logged errors: %q", tab.Complaints)
	}

	demo.Signal(os.Interrupt)
	assert.Equal(t, "the exit code after Ctrl-C", demo.Wait().Code, 0)
}
