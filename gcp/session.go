package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/httptransport"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"

	"node-recycler/internal/fleet"
)

// maxResponse is well above a page of VMs that all have the most metadata that Google allows.
const maxResponse = 64 << 20

// session holds the connections, the credentials and the SDK's client that all requests share.
type session struct {
	endpoint string
	// metadataHost is defaultMetadataHost, except in tests.
	metadataHost string
	network      *http.Transport
	// open creates the client on its first call, and returns the same result after that.
	open atomic.Pointer[func() (*client, error)]
}

// client is the SDK's client for one set of credentials. It retries nothing. Google's newer client,
// cloud.google.com/go/compute, keeps 10 MB of protobuf descriptors in memory, and its lists ignore their context.
type client struct {
	*compute.Service
	credentials *auth.Credentials // nil for a plain http endpoint
}

func newTransport() *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     90 * time.Second,
		MaxIdleConnsPerHost: 16,
		ForceAttemptHTTP2:   true,
		// Without pings, every request would time out on the same dead connection.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
	}
}

func (s *session) anonymous() bool { return strings.HasPrefix(s.endpoint, "http://") }

// reset makes the next request load the credentials again, so that a replaced key is used
// without a restart.
func (s *session) reset() {
	open := sync.OnceValues(s.newClient)
	s.open.Store(&open)
}

// connect returns the client once it has a token. It fetches the token before the request,
// so that bad credentials can be told from a bad network.
func (s *session) connect(ctx context.Context) (*client, error) {
	// The SDK ignores ctx while it looks for credentials, and while it waits for another
	// caller's token fetch. The goroutine lets this caller return when ctx ends.
	var api *client
	done := make(chan error, 1)
	go func() {
		var err error
		api, err = (*s.open.Load())()
		if err == nil && api.credentials != nil {
			_, err = api.credentials.Token(ctx)
		}
		done <- err
	}()
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	switch {
	case err == nil:
		return api, nil
	case s.anonymous(), errors.Is(ctx.Err(), context.Canceled):
		return nil, cmp.Or(ctx.Err(), err)
	}
	return nil, fmt.Errorf("%w: %s", fleet.ErrCredentials, oneLine(err.Error()))
}

// skipMetadataProbe tells the SDK that a pod has a metadata server at host. Otherwise the SDK probes
// for one only once, and a server that was not ready then is never used. A key file still comes first.
func skipMetadataProbe(host string) {
	if os.Getenv("KUBERNETES_SERVICE_HOST") != "" && os.Getenv(metadataHostVariable) == "" {
		_ = os.Setenv(metadataHostVariable, host) // it fails only for an invalid name
	}
}

func (s *session) newClient() (api *client, err error) {
	api = &client{}
	if !s.anonymous() {
		skipMetadataProbe(s.metadataHost)
		api.credentials, err = credentials.DetectDefault(&credentials.DetectOptions{
			Scopes: []string{compute.ComputeScope, compute.CloudPlatformScope},
			Client: &http.Client{Transport: s.network, Timeout: requestTimeout},
		})
		if err != nil {
			return nil, err
		}
	}
	signed, err := httptransport.NewClient(&httptransport.Options{
		Credentials: api.credentials, DisableAuthentication: s.anonymous(), BaseRoundTripper: limitedTransport{s.network}, DisableTelemetry: true,
		// Google compresses responses only for a user agent that contains "gzip".
		Headers: http.Header{"User-Agent": {"node-recycler (gzip)"}},
	})
	if err != nil {
		return nil, err
	}
	signed.CheckRedirect = refuseRedirect
	api.Service, err = compute.NewService(context.Background(), option.WithEndpoint(s.endpoint+"/compute/v1/"), option.WithHTTPClient(signed))
	return api, err
}

// limitedTransport limits the size of a response.
type limitedTransport struct{ next http.RoundTripper }

func (t limitedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxResponse)
	}
	return resp, err
}

// refuseRedirect prevents tokens and deletions from being sent to another address.
func refuseRedirect(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
