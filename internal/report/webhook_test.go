package report

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

// testWebhook is a Webhook whose retries take no time. Read its fields after flush.
type testWebhook struct {
	*Webhook
	logs   strings.Builder
	waits  []time.Duration
	mu     sync.Mutex
	counts map[string]int
}

func newTestWebhook(t *testing.T, o WebhookOptions) *testWebhook {
	t.Helper()
	r := &testWebhook{counts: map[string]int{}}
	o.Log = NewLogger(&r.logs, true, logrus.DebugLevel, "v1")
	o.Count = func(result string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.counts[result]++
	}
	var err error
	if r.Webhook, err = NewWebhook(o); err != nil {
		t.Fatal(err)
	}
	r.sleep = func(_ context.Context, d time.Duration) bool {
		r.waits = append(r.waits, d)
		return true
	}
	return r
}

// flush runs the webhook until this many messages have ended.
func (r *testWebhook) flush(t *testing.T, messages int) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx) })
	defer running.Wait()
	defer stop()
	testenv.Eventually(t, "every message to end", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.counts[delivered]+r.counts[failed]+r.counts[dropped] >= messages
	})
}

type received struct {
	*http.Request
	body string
}

// receiver answers with these statuses in turn, and then with 200.
func receiver(t *testing.T, retryAfter string, statuses ...int) (url string, requests chan received) {
	t.Helper()
	requests = make(chan received, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		turn := len(requests)
		requests <- received{r, string(body)}
		if turn < len(statuses) {
			w.Header().Set("Retry-After", retryAfter)
			w.Header().Set("Location", "/elsewhere")
			http.Error(w, r.URL.Path+r.Header.Get("Authorization"), statuses[turn])
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, requests
}

func TestOnlyStartsEndsAndProblemsThatNeedAPersonArePosted(t *testing.T) {
	url, requests := receiver(t, "")
	r := newTestWebhook(t, WebhookOptions{URL: url + "/hook", Template: "{{.Reason}}", Headers: map[string]string{"content-type": "text/plain", "X-Key": "k"}})
	for _, reason := range append([]fleet.Reason{
		fleet.ReasonPlanned, fleet.ReasonSkipped, fleet.ReasonDryRun, fleet.ReasonStarted, fleet.ReasonDrained,
		fleet.ReasonVMDeleted, fleet.ReasonNodeDeleted, fleet.ReasonUncordoned, fleet.ReasonPaused, fleet.ReasonCordonedAhead,
	}, warningReasons...) {
		r.Record(fleet.Event{Reason: reason})
	}
	r.Record(fleet.Event{Reason: fleet.ReasonDrainBlocked, Warning: true, Transient: true})
	r.Record(fleet.Event{Reason: fleet.ReasonNodeAtRisk, Warning: true, Transient: true})
	r.flush(t, 20)

	var got []string
	for range len(requests) {
		request := <-requests
		got = append(got, request.body)
		if head := request.Method + request.URL.Path + request.Header.Get("Content-Type") + request.Header.Get("X-Key"); head != "POST/hooktext/plaink" {
			t.Errorf("got a request with %s", head)
		}
	}
	want := "Started DrainBlocked MissedWindow ReplacementLate RepairBlocked PoolOverbooked NodeProblem LedgerDamaged EstafetteRunning Ended NoRoom BudgetOverridden PodsNotDrained NodeAtRisk NodeLost LocalData WorkloadDown JobInterrupted HeldByAlert AvoidHoursIgnored"
	if diff := cmp.Diff(strings.Fields(want), got); diff != "" {
		t.Error(diff)
	}
}

func TestRetries(t *testing.T) {
	for name, c := range map[string]struct {
		statuses   []int
		retryAfter string
		waits      []time.Duration // in seconds
		result     string
	}{
		"server errors back off":      {[]int{500, 502, 503}, "", []time.Duration{1, 2, 4}, delivered},
		"Retry-After is honoured":     {[]int{429}, "30", []time.Duration{30}, delivered},
		"Retry-After has a limit":     {[]int{503}, "Fri, 01 Jan 2100 00:00:00 GMT", []time.Duration{300}, delivered},
		"an invalid Retry-After":      {[]int{429}, "-5", []time.Duration{1}, delivered},
		"a refusal is final":          {[]int{403}, "1", nil, failed},
		"a redirect is not followed":  {[]int{307}, "", nil, failed},
		"it gives up after some time": {[]int{500, 500, 500, 500, 500, 500, 500}, "", []time.Duration{1, 2, 4, 8, 16, 32}, failed},
	} {
		t.Run(name, func(t *testing.T) {
			url, requests := receiver(t, c.retryAfter, c.statuses...)
			r := newTestWebhook(t, WebhookOptions{URL: url})
			e, finished := endedEvent(), 0
			e.Posted = func() { finished++ }
			r.Record(e)
			r.flush(t, 1)
			if finished != 1 {
				t.Errorf("the message was marked as posted %d times", finished)
			}
			for i := range r.waits {
				r.waits[i] /= time.Second
			}
			if !cmp.Equal(c.waits, r.waits) || len(requests) != len(c.waits)+1 || !cmp.Equal(r.counts, map[string]int{c.result: 1}) {
				t.Errorf("%d requests, waits of %d s, counts %v", len(requests), r.waits, r.counts)
			}
		})
	}
}

func TestAHungReceiverDelaysNeitherTheCallerNorTheExit(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		stop()
		<-r.Context().Done()
	}))
	defer server.Close()
	r := newTestWebhook(t, WebhookOptions{URL: server.URL})
	r.sleep = backoff.Sleep
	e, finished := endedEvent(), 0
	e.Posted = func() { finished++ }
	for range webhookQueue + 5 {
		r.Record(e)
	}
	if r.counts[dropped] != 5 {
		t.Errorf("a full queue dropped %d, want 5", r.counts[dropped])
	}
	r.Run(ctx)
	if diff := cmp.Diff(map[string]int{failed: 1, dropped: webhookQueue + 4}, r.counts); diff != "" {
		t.Error(diff)
	}
	if finished != 5 || len(r.queue) > 0 {
		t.Errorf("%d messages are marked as posted and %d are still queued, but those that were unsent at the exit are the next leader's", finished, len(r.queue))
	}
	if logs := r.logs.String(); !strings.Contains(logs, "queue was full") || !strings.Contains(logs, "unsent") {
		t.Errorf("the losses were not logged:\n%s", logs)
	}
}

func TestWhatIsQueuedAtShutdownIsStillSent(t *testing.T) {
	url, requests := receiver(t, "")
	r := newTestWebhook(t, WebhookOptions{URL: url})
	r.Record(endedEvent())
	r.Record(endedEvent())
	ctx, stop := context.WithCancel(t.Context())
	stop()
	r.Run(ctx)
	if len(requests) != 2 {
		t.Errorf("got %d messages, want 2", len(requests))
	}
}

func TestPostsGoThroughTheProxy(t *testing.T) {
	proxy, requests := receiver(t, "")
	target, direct := receiver(t, "")
	r := newTestWebhook(t, WebhookOptions{URL: target + "/hook", Proxy: proxy})
	r.Record(endedEvent())
	r.flush(t, 1)
	if len(direct) != 0 || len(requests) != 1 || (<-requests).RequestURI != target+"/hook" {
		t.Error("the post did not go through the proxy")
	}
}

func TestSecretsStayOutOfLogs(t *testing.T) {
	echoing, _ := receiver(t, "", 400)
	untrusted := httptest.NewUnstartedServer(nil)
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	hangingUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangingUp.Close()
	closed := httptest.NewServer(nil)
	closed.Close()

	for url, want := range map[string]string{
		echoing: "400 Bad Request", untrusted.URL: "TLS certificate", hangingUp.URL: "connection", closed.URL: "connection refused",
	} {
		r := newTestWebhook(t, WebhookOptions{URL: url + "/s3cret?key=s3cret", Headers: map[string]string{"Authorization": "s3cret"}})
		r.Record(endedEvent())
		r.flush(t, 1)
		if logs := r.logs.String(); !strings.Contains(logs, want) || strings.Contains(logs, "s3cret") || strings.Contains(logs, "127.0.0.1") {
			t.Errorf("want %q and no secret in\n%s", want, logs)
		}
	}
}

func TestABadTemplateIsRefusedWithoutQuotingSecrets(t *testing.T) {
	const url = "http://127.0.0.1:1/s3cret"
	for _, c := range []struct {
		options WebhookOptions
		want    string
	}{
		{WebhookOptions{URL: url, Template: `{"a":"{{.Kind"}`}, "WEBHOOK_TEMPLATE: template: body:1"},
		{WebhookOptions{URL: url, Template: `{"a":"{{.Nodename}}"}`}, "field Nodename"},
		{WebhookOptions{URL: url, Template: `{"a":"{{.Kind | shout}}"}`}, `"shout" not defined`},
		{WebhookOptions{URL: url, Template: `{"a":"{{index .Pods 0}}"}`}, "WEBHOOK_TEMPLATE: for a LedgerDamaged message"},
		{WebhookOptions{URL: url, Template: `Node {{.NodeName}} goes`}, "set another Content-Type"},
		{WebhookOptions{URL: url, Template: `"{{range 100000}}{{$.Summary}}{{end}}"`}, "longer than the limit"},
	} {
		if _, err := NewWebhook(c.options); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, want %q and no secret", err, c.want)
		}
	}
}
