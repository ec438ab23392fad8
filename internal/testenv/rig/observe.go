package rig

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

// Entry is one line of the log.
type Entry struct {
	Time                       time.Time
	Severity, Message, Error   string
	App, Version               string
	Host, Pool, Address, Check string
	Reason                     fleet.Reason
	Kind                       fleet.Kind
	Source                     fleet.Source
	Result                     fleet.Result
	Start, Deadline            time.Time
}

// matches compares the fields that are set in want, and part of the message.
func (e Entry) matches(want Entry) bool {
	return strings.Contains(e.Message, want.Message) && strings.Contains(e.Error, want.Error) &&
		cmp.Or(want.Severity, e.Severity) == e.Severity && cmp.Or(want.Reason, e.Reason) == e.Reason &&
		cmp.Or(want.Host, e.Host) == e.Host && cmp.Or(want.Pool, e.Pool) == e.Pool && cmp.Or(want.Kind, e.Kind) == e.Kind &&
		cmp.Or(want.Source, e.Source) == e.Source && cmp.Or(want.Result, e.Result) == e.Result
}

// Logs returns the entries so far that agree with what is set in want. For
// Message and Error, a part is enough. A line that is not JSON fails the test.
func (p *Process) Logs(want Entry) []Entry {
	p.t.Helper()
	var found []Entry
	for line := range strings.Lines(p.Stdout()) {
		if !strings.HasSuffix(line, "\n") {
			break // half written
		}
		var e Entry
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			p.t.Fatalf("the log has %q: %v", line, err)
		}
		if e.matches(want) {
			found = append(found, e)
		}
	}
	return found
}

// AwaitLog waits for the first entry that Logs would return.
func (p *Process) AwaitLog(want Entry) Entry {
	p.t.Helper()
	what := strings.Join(strings.Fields(strings.Join([]string{
		"a log entry:", want.Severity, string(want.Reason), want.Host, string(want.Kind), string(want.Result), want.Message, want.Error,
	}, " ")), " ")
	p.Eventually(what, func() bool { return len(p.Logs(want)) > 0 })
	return p.Logs(want)[0]
}

// AwaitEnd waits for the log entry that ends a node's retirement with this result.
func (p *Process) AwaitEnd(node string, result fleet.Result) Entry {
	p.t.Helper()
	return p.AwaitLog(Entry{Reason: fleet.ReasonEnded, Host: node, Result: result})
}

// URL is where the process serves, once it does.
func (p *Process) URL() string {
	p.t.Helper()
	if p.address == "" {
		p.address = p.AwaitLog(Entry{Message: "Started"}).Address
	}
	return "http://" + p.address
}

// Get fetches a path, such as /readyz.
func (p *Process) Get(path string) (status int, body string) {
	p.t.Helper()
	request := testenv.Must(http.NewRequestWithContext(p.t.Context(), http.MethodGet, p.URL()+path, nil))(p.t)
	response, err := (&http.Client{Timeout: testenv.Patience}).Do(request)
	if err != nil {
		p.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, string(testenv.Must(io.ReadAll(response.Body))(p.t))
}

// Ready reports whether /readyz passes.
func (p *Process) Ready() bool {
	p.t.Helper()
	status, _ := p.Get("/readyz")
	return status == http.StatusOK
}

// AwaitReady waits until /readyz passes.
func (p *Process) AwaitReady() {
	p.t.Helper()
	p.Eventually("/readyz to pass", p.Ready)
}

// AwaitLead waits until the process holds the lease, and returns it.
func (p *Process) AwaitLead() *Process {
	p.t.Helper()
	p.AwaitLog(Entry{Message: "Leading"})
	return p
}

// Series returns the values of a metric's series that have all of the labels,
// each written as name=value.
func (p *Process) Series(name string, labels ...string) []float64 {
	p.t.Helper()
	_, body := p.Get("/metrics")
	var values []float64
	for line := range strings.Lines(body) {
		rest, ok := strings.CutPrefix(line, name)
		if !ok || !strings.ContainsAny(rest[:1], "{ ") {
			continue
		}
		have := strings.FieldsFunc(strings.ReplaceAll(rest, `"`, ""), func(c rune) bool { return strings.ContainsRune("{,} \n", c) })
		if !slices.ContainsFunc(labels, func(label string) bool { return !slices.Contains(have, label) }) {
			values = append(values, testenv.Must(strconv.ParseFloat(have[len(have)-1], 64))(p.t))
		}
	}
	return values
}

// Metric is the sum of Series.
func (p *Process) Metric(name string, labels ...string) (sum float64) {
	p.t.Helper()
	for _, value := range p.Series(name, labels...) {
		sum += value
	}
	return sum
}

// AwaitReconciles waits until the controller has completed a whole periodic
// reconcile. Whatever it has not done by then, it has decided not to do. It needs
// INTERVAL=1, and a planned node that is not due, such as the one from AddUnrelatedNode.
func (p *Process) AwaitReconciles() {
	p.t.Helper()
	// The first one may have started earlier, and the second has ended when the third starts.
	for range 3 {
		skipped := func() float64 { return p.Metric("estafette_gke_preemptible_killer_node_totals", "status=skipped") }
		before := skipped()
		p.Eventually("a periodic reconcile, which needs a short INTERVAL", func() bool { return skipped() > before })
	}
}
