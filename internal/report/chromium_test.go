package report

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
	"time"

	"node-recycler/internal/testbed"
)

// chromium drives a headless browser through the DevTools protocol, on a pipe.
type chromium struct {
	t        *testing.T
	commands *os.File
	pipe     *os.File
	answers  *bufio.Reader
	session  string
	id       int
	// complaints are what the browser logged: policy violations, errors, failed loads.
	complaints []string
}

type params = map[string]any

func startChromium(t *testing.T) *chromium {
	t.Helper()
	testbed.Need(t, "chromium")
	profile, err := os.MkdirTemp("", "chromium")
	if err != nil {
		t.Fatal(err)
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server", "--hide-scrollbars",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe", "--user-data-dir=" + profile,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	theirIn, commands := newPipe(t)
	answers, theirOut := newPipe(t)
	cmd := exec.Command("chromium", append(args, "about:blank")...)
	cmd.ExtraFiles = []*os.File{theirIn, theirOut}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	_, _ = theirIn.Close(), theirOut.Close()
	t.Cleanup(func() {
		_ = commands.Close() // which tells it to quit
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
		_ = os.RemoveAll(profile) // not t.TempDir, which fails if a child process still writes
	})

	c := &chromium{t: t, commands: commands, pipe: answers, answers: bufio.NewReader(answers)}
	var tab struct{ TargetID, SessionID string }
	c.call("Target.createTarget", params{"url": "about:blank"}, &tab)
	c.call("Target.attachToTarget", params{"targetId": tab.TargetID, "flatten": true}, &tab)
	c.session = tab.SessionID
	c.call("Log.enable", params{}, nil)
	c.call("Runtime.enable", params{}, nil)
	return c
}

func newPipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

func (c *chromium) call(method string, with params, result any) {
	c.t.Helper()
	if failure := c.try(method, with, result); failure != "" {
		c.t.Fatalf("%s: %s", method, failure)
	}
}

func (c *chromium) try(method string, with params, result any) (failure string) {
	c.t.Helper()
	must := func(err error) {
		if err != nil {
			c.t.Fatalf("%s: %v", method, err)
		}
	}
	c.id++
	command := params{"id": c.id, "method": method, "params": with}
	if c.session != "" {
		command["sessionId"] = c.session
	}
	text, err := json.Marshal(command)
	must(err)
	_, err = c.commands.Write(append(text, 0))
	must(err)
	must(c.pipe.SetReadDeadline(time.Now().Add(3 * time.Minute)))
	for {
		text, err := c.answers.ReadBytes(0)
		must(err)
		var message struct {
			ID                    int
			Method                string
			Params, Result, Error json.RawMessage
		}
		must(json.Unmarshal(text[:len(text)-1], &message))
		if message.Method == "Log.entryAdded" || message.Method == "Runtime.exceptionThrown" {
			c.complaints = append(c.complaints, string(message.Params))
		}
		if message.ID == c.id {
			if result != nil && message.Error == nil {
				must(json.Unmarshal(message.Result, result))
			}
			return string(message.Error)
		}
	}
}

// eval returns a script's value as text: empty if it throws, or the page is changing.
func (c *chromium) eval(script string) string {
	c.t.Helper()
	var answer struct{ Result struct{ Value string } }
	c.try("Runtime.evaluate", params{"expression": "String(" + script + ")"}, &answer)
	return answer.Result.Value
}

func (c *chromium) await(condition string) {
	c.t.Helper()
	testbed.Eventually(c.t, condition, func() bool { return c.eval(condition) == "true" })
}

func (c *chromium) expect(script, want string) {
	c.t.Helper()
	if got := c.eval(script); got != want {
		c.t.Errorf("%s\n got %q\nwant %q", script, got, want)
	}
}

func (c *chromium) open(url string, width int, scheme string) {
	c.t.Helper()
	c.call("Emulation.setDeviceMetricsOverride", params{"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false}, nil)
	c.call("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
	c.eval("window.left = true")
	c.call("Page.navigate", params{"url": url}, nil)
	c.await(`!window.left && document.readyState == "complete"`)
}
