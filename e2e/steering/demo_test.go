package steering

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/browser"
	"node-recycler/internal/testenv/rig"
)

func TestTheServedDemoShowsItsStoryInABrowser(t *testing.T) {
	t.Parallel()
	// The story does not wait, so the browser starts first.
	cmd, tab := exec.Command(rig.Binary(t), "demo", "--serve", "--listen", "127.0.0.1:0"), browser.Start(t)
	output := testenv.Must(os.Create(filepath.Join(t.TempDir(), "output")))(t)
	defer func() { _ = output.Close() }()
	cmd.Env, cmd.Stdout, cmd.Stderr = append(asg.Fence(), "GCE_METADATA_HOST=127.0.0.1:1"), output, output
	ended := testenv.Must(testenv.Spawn(cmd))(t)
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-ended
	})
	printed := func() string { return string(testenv.Must(os.ReadFile(output.Name()))(t)) }
	address := regexp.MustCompile(`http://127\.0\.0\.1:\d+/`)
	testenv.Eventually(t, "the address", func() bool { return address.MatchString(printed()) })

	// The page is loaded once: all else comes by its own refreshing.
	tab.Open(address.FindString(printed()), 1360, "light")
	tab.Eval("window.first = true")
	defer func() {
		if t.Failed() {
			t.Logf("the page reads:\n%s\nthe demo printed:\n%s", tab.Eval("document.body.innerText"), printed())
		}
	}()
	shows := func(selector string, parts ...string) {
		t.Helper()
		condition := "true"
		for _, part := range parts {
			condition += fmt.Sprintf(" && e.textContent.includes(%q)", part)
		}
		tab.Await(fmt.Sprintf("[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && %s)", selector, condition))
	}
	shows("#retirements .blocked", "web-1", "default/checkout-0", "blocked by disruption budget")
	shows("#banner", "Demo")
	shows("#timeline .node:has(.start):has(.deadline)", "gpu-1", "scheduled event")
	shows("#recent li", "web-1", "recycled", "Expiry")
	shows("#recent li", "batch-2", "drained", "Spot interruption")
	tab.Expect(`[window.first, document.querySelectorAll("#timeline .pool").length]`, "true,3")
	if len(tab.Complaints) > 0 {
		t.Errorf("the browser complained: %q", tab.Complaints)
	}

	if err := cmd.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	select {
	case <-ended:
	case <-time.After(testenv.Patience):
		t.Fatal("Ctrl-C does not end the demo")
	}
	if !cmd.ProcessState.Success() {
		t.Errorf("%s:\n%s", cmd.ProcessState, printed())
	}
}
