package report

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
)

// The results of a message.
const (
	delivered = "delivered"
	failed    = "failed"
	dropped   = "dropped" // never tried: the queue was full, or the process ended
)

const (
	webhookQueue    = 1000
	webhookAttempts = 7
	webhookTimeout  = 10 * time.Second
	maxRetryAfter   = 5 * time.Minute
)

// WebhookOptions say where messages go and what they look like. URL, Headers
// and Proxy may hold secrets: no part of them is ever logged or put in an error.
type WebhookOptions struct {
	URL      string
	Headers  map[string]string
	Format   string // "slack", "teams" or "google-chat"; with "auto" or "", the URL's host decides
	Template string // "" for the body of Format
	Proxy    string // "" for HTTPS_PROXY and the like
	Log      *logrus.Entry
	// Count is called once with the result of each message. Only Record and Run use Log and Count.
	Count func(result string)
}

// Webhook posts a message when a retirement starts, ends or needs a person.
type Webhook struct {
	url    string
	header http.Header
	render func(*fleet.Event) ([]byte, error)
	client *http.Client
	log    *logrus.Entry
	count  func(result string)
	// sleep is backoff.Sleep, except in tests.
	sleep func(context.Context, time.Duration) bool

	bursts bursts
	// period is burstPeriod, except in tests.
	period time.Duration

	queue    chan *fleet.Event
	overflow atomic.Int64 // dropped, and not yet logged
}

// NewWebhook checks the template, and contacts nothing. Package config has checked the other options.
func NewWebhook(o WebhookOptions) (*Webhook, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: 30 * time.Second}
	if o.Proxy != "" {
		transport.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(o.Proxy) }
	}
	header := http.Header{"Content-Type": {"application/json"}, "User-Agent": {app}}
	for name, value := range o.Headers {
		header.Set(name, value)
	}

	w := &Webhook{
		url: o.URL, header: header, render: bodyFor(o.Format, o.URL), log: o.Log, count: o.Count, sleep: backoff.Sleep, period: burstPeriod,
		queue: make(chan *fleet.Event, webhookQueue),
		client: &http.Client{
			Transport: transport, Timeout: webhookTimeout,
			// A redirect would lose the body, or send our headers to another host.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	if strings.TrimSpace(o.Template) != "" {
		t, err := parseBodyTemplate(o.Template, strings.Contains(strings.ToLower(header.Get("Content-Type")), "json"))
		if err != nil {
			return nil, fmt.Errorf("WEBHOOK_TEMPLATE: %w", err)
		}
		w.render = t.render
	}
	return w, nil
}

// Record queues a message if the Event is one that is posted. It never waits.
func (w *Webhook) Record(e fleet.Event) {
	if e.Transient || headline(&e) == "" || w.bursts.holdBack(&e) {
		return
	}
	e.Pods = slices.Clone(e.Pods)
	w.enqueue(&e)
}

func (w *Webhook) enqueue(events ...*fleet.Event) {
	for _, e := range events {
		select {
		case w.queue <- e:
		default:
			w.overflow.Add(1)
			w.count(dropped)
			finish(e)
		}
	}
}

// finish says that an event need not be posted by the next leader.
func finish(e *fleet.Event) {
	if e.Posted != nil {
		e.Posted()
	}
}

// Run delivers messages in order until ctx ends, and then for at most two more seconds. It may then be called again.
func (w *Webhook) Run(ctx context.Context) {
	defer w.client.CloseIdleConnections()
	sending, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(shutdownTimeout, cancel) })()

	periods := time.NewTicker(w.period)
	defer periods.Stop()

	for stopping := false; !stopping || len(w.queue) > 0 && sending.Err() == nil; {
		select {
		case e := <-w.queue:
			w.deliver(sending, e)
		case <-periods.C:
			w.enqueue(w.bursts.endPeriod()...)
		case <-ctx.Done():
		}
		stopping = ctx.Err() != nil
		if stopping {
			w.enqueue(w.bursts.endPeriod()...)
		}
		if n := w.overflow.Swap(0); n > 0 {
			w.log.WithField("messages", n).Warn("The webhook's queue was full, so messages were dropped")
		}
	}
	if left := len(w.queue); left > 0 {
		for range left {
			<-w.queue
			w.count(dropped)
		}
		w.log.WithField("messages", left).Warn("Stopping with webhook messages unsent")
	}
}

func (w *Webhook) deliver(ctx context.Context, e *fleet.Event) {
	body, err := w.render(e)
	if err != nil {
		err = fmt.Errorf("WEBHOOK_TEMPLATE: %w", err)
	} else {
		err = w.send(ctx, body)
	}
	if err == nil || ctx.Err() == nil {
		finish(e)
	}
	if err != nil {
		w.log.WithError(err).WithFields(logrus.Fields{"host": nameOf(e.Node), "event": string(e.Reason)}).Warn("A webhook message was not delivered")
		w.count(failed)
		return
	}
	w.count(delivered)
}

func (w *Webhook) send(ctx context.Context, body []byte) error {
	retry := backoff.Backoff{First: time.Second, Max: time.Minute}
	for attempt := 1; ; attempt++ {
		status, after, err := w.post(ctx, body)
		if err == nil {
			if status/100 == 2 {
				return nil
			}
			// Leave out the response body, because it may repeat secrets from the request.
			err = fmt.Errorf("the answer was %d %s", status, http.StatusText(status))
			if status != http.StatusTooManyRequests && status < 500 {
				return err
			}
		}
		if attempt == webhookAttempts {
			return fmt.Errorf("after %d attempts: %w", attempt, err)
		}
		w.log.WithError(err).Debug("A webhook message will be tried again")
		if !w.sleep(ctx, max(retry.Delay(attempt), after)) {
			return fmt.Errorf("stopping: %w", err)
		}
	}
}

func (w *Webhook) post(ctx context.Context, body []byte) (status int, after time.Duration, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return 0, 0, withoutAddress(err)
	}
	request.Header = w.header.Clone()
	if host := w.header.Get("Host"); host != "" {
		request.Host = host
	}
	response, err := w.client.Do(request)
	if err != nil {
		return 0, 0, withoutAddress(err)
	}
	defer func() { _ = response.Body.Close() }()
	_, _ = io.CopyN(io.Discard, response.Body, 4<<10) // so that the connection can be used again
	return response.StatusCode, retryAfter(response.Header.Get("Retry-After"), time.Now()), nil
}

func retryAfter(value string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if at, err := http.ParseTime(value); err == nil {
		return min(at.Sub(now), maxRetryAfter)
	}
	return 0
}

// withoutAddress describes an error without its original text. The errors of net/http contain
// the URL and the host, and for some services the host is the secret.
func withoutAddress(err error) error {
	var (
		dns         *net.DNSError
		certificate *tls.CertificateVerificationError
		errno       syscall.Errno
		network     net.Error
	)
	switch {
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case errors.As(err, &dns):
		return errors.New("the host name could not be resolved")
	case errors.As(err, &certificate):
		return errors.New("the TLS certificate is not trusted, has expired or is for another host")
	case errors.Is(err, http.ErrSchemeMismatch):
		return http.ErrSchemeMismatch
	case errors.As(err, &errno):
		return errno
	case errors.As(err, &network) && network.Timeout():
		return errors.New("no answer in time")
	}
	return errors.New("the connection failed before there was an answer")
}
