package gcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/httptransport"
	compute "cloud.google.com/go/compute/apiv1"

	"node-recycler/internal/fleet"
)

// session is what all requests share: connections and credentials.
type session struct {
	endpoint string
	network  func() *http.Transport

	mu         sync.Mutex
	creds      *auth.Credentials
	authorized http.RoundTripper
}

func newNetwork() *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     90 * time.Second,
		MaxIdleConnsPerHost: parallelZones * few,
		ForceAttemptHTTP2:   true,
		// Without pings, every request would go on timing out on one dead connection.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
	}
}

func (s *session) anonymous() bool { return strings.HasPrefix(s.endpoint, "http://") }

// transport returns the way to the API. It fetches the token ahead of the
// request, so that bad credentials can be told from a bad network.
func (s *session) transport(ctx context.Context) (http.RoundTripper, error) {
	if s.anonymous() {
		return s.network(), nil
	}
	creds, transport, err := s.signIn()
	if err == nil {
		_, err = creds.Token(ctx)
	}
	switch {
	case err == nil:
		return transport, nil
	case errors.Is(ctx.Err(), context.Canceled):
		return nil, ctx.Err()
	}
	return nil, fmt.Errorf("%w: %s", fleet.ErrCredentials, oneLine(err.Error()))
}

func (s *session) signIn() (*auth.Credentials, http.RoundTripper, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.creds != nil {
		return s.creds, s.authorized, nil
	}
	creds, err := credentials.DetectDefault(&credentials.DetectOptions{
		Scopes: compute.DefaultAuthScopes(),
		Client: &http.Client{Transport: s.network(), Timeout: requestTimeout},
	})
	if err != nil {
		return nil, nil, err
	}
	client, err := httptransport.NewClient(&httptransport.Options{
		Credentials: creds, BaseRoundTripper: s.network(), DisableTelemetry: true,
	})
	if err != nil {
		return nil, nil, err
	}
	s.creds, s.authorized = creds, client.Transport
	return s.creds, s.authorized, nil
}

// forget makes the next request look for credentials anew, so that a key that
// has been replaced is picked up without a restart.
func (s *session) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.creds, s.authorized = nil, nil
}

// refuseRedirect keeps tokens and deletions from going to any other address.
func refuseRedirect(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
