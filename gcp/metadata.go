package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
)

const (
	// longPoll is how long the server is asked to hold a request.
	longPoll = time.Minute
	// answerWithin is how long it may take beyond that.
	answerWithin = 5 * time.Second
	// pace is the least time from one request to the next. A preemption gives
	// 30 s, so even a failing server is asked again soon.
	pace       = 500 * time.Millisecond
	maxBackoff = 4 * pace
	// absentPace is for a key that is not there, and so cannot be waited on.
	absentPace = 20 * pace
	// quietRetries is how many 503s in a row are ordinary, as in a live migration.
	quietRetries = 2
	maxValue     = 64 << 10
)

// Feeds returns the notices of the machine's own metadata server, which is at
// GCE_METADATA_HOST if that is set. Nothing is contacted until one is watched.
func (*Cloud) Feeds() []fleet.Feed {
	m := &metadataServer{
		host: cmp.Or(os.Getenv("GCE_METADATA_HOST"), "169.254.169.254"),
		client: &http.Client{
			// No proxy: it would answer for another machine.
			Transport:     &http.Transport{DialContext: (&net.Dialer{Timeout: 2 * time.Second}).DialContext},
			CheckRedirect: refuseRedirect,
		},
	}
	return []fleet.Feed{preemptionFeed(m), maintenanceFeed(m), upcomingFeed(m)}
}

// metadataServer does not use Google's client for it, whose subscription keeps
// failures to itself and spins on a server that answers at once.
type metadataServer struct {
	host   string
	client *http.Client
}

// reading is the server's answer for one key.
type reading struct {
	key    string
	status int
	value  string
	etag   string
}

func (r reading) absent() bool { return r.status == http.StatusNotFound }

// err says why the reading holds no value, for a key that every VM has.
func (r reading) err() error {
	switch r.status {
	case http.StatusOK:
		return nil
	case http.StatusNotFound, http.StatusForbidden:
		return fmt.Errorf("the metadata server hides %s (HTTP %d), as it does under Workload Identity: run the agent with hostNetwork: true", r.key, r.status)
	}
	return fmt.Errorf("the metadata server answers HTTP %d for %s", r.status, r.key)
}

func (r reading) unexpected() error {
	return fmt.Errorf("the metadata server's %s makes no sense: %.200q", r.key, r.value)
}

// read returns the key's value: at once, or when it no longer has this etag.
func (m *metadataServer) read(ctx context.Context, key, etag string) (reading, error) {
	target, limit := "http://"+m.host+"/computeMetadata/v1/"+key, answerWithin
	if etag != "" {
		limit += longPoll
		separator := "?"
		if strings.Contains(key, "?") {
			separator = "&"
		}
		target += separator + url.Values{
			"wait_for_change": {"true"}, "last_etag": {etag}, "timeout_sec": {strconv.Itoa(int(longPoll.Seconds()))},
		}.Encode()
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return reading{}, fmt.Errorf("GCE_METADATA_HOST must be a host or host:port: %w", err)
	}
	req.Header.Set("Metadata-Flavor", "Google")
	resp, err := m.client.Do(req)
	if err != nil {
		return reading{}, fmt.Errorf("read the metadata server: %w", err)
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxValue+1))
	if err == nil && len(body) > maxValue {
		err = fmt.Errorf("it is larger than the limit of %d KiB", maxValue>>10)
	}
	if err != nil {
		return reading{}, fmt.Errorf("read the metadata server's %s: %w", key, err)
	}
	return reading{key: key, status: resp.StatusCode, value: strings.TrimSpace(string(body)), etag: resp.Header.Get("ETag")}, nil
}

// watch follows one key until ctx ends, and reports what interpret makes of it.
func (m *metadataServer) watch(ctx context.Context, key string, report func([]fleet.Notice, error), interpret func(reading) ([]fleet.Notice, error)) {
	etag, failures := "", 0
	for {
		asked := time.Now()
		var notices []fleet.Notice
		r, err := m.read(ctx, key, etag)
		if err == nil {
			notices, err = interpret(r)
		}
		if ctx.Err() != nil {
			return
		}

		wait := pace
		switch {
		case etag != "" && errors.Is(err, context.DeadlineExceeded):
			etag = "" // the poll was held too long; a plain read tells whether the server is well
		case err != nil:
			failures++
			etag, wait = "", backoff.Backoff{First: pace, Max: maxBackoff}.Delay(failures)
			if r.status != http.StatusServiceUnavailable || failures > quietRetries {
				report(nil, err)
			}
		default:
			etag, failures = r.etag, 0
			if r.status != http.StatusOK {
				etag, wait = "", absentPace
			}
			report(notices, nil)
		}
		if !backoff.Sleep(ctx, wait-time.Since(asked)) {
			return
		}
	}
}
